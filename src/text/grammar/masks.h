/* The tokens that a state allows. */
#ifndef KERF_TEXT_GRAMMAR_MASKS_H
#define KERF_TEXT_GRAMMAR_MASKS_H

#include "text/grammar/lexicon.h"
#include "text/grammar/states.h"

/* Writes a bit for each of the lexicon's ids. `ranges` is scratch. A failure is left in the states' error. */
void kerf_mask_compute(uint64_t *bits, kerf_states *states, kerf_state state, const kerf_lexicon *lexicon,
                       const kerf_markers *markers, kerf_list *ranges);

#endif
