/* Computing the mask of tokens that a parser state allows. */
#ifndef KERF_TEXT_GRAMMAR_MASKS_H
#define KERF_TEXT_GRAMMAR_MASKS_H

#include "text/grammar/earley.h"
#include "text/grammar/token_trie.h"

/* Writes a bit for each token id. `ranges` is scratch. A failure is left in `states->error`. */
void kerf_mask_compute(uint64_t *bits, kerf_earley *states, kerf_earley_state state, const kerf_token_trie *trie,
                       const kerf_markers *markers, kerf_list *ranges);

#endif
