/* One reply's way through a grammar, and the tokens that may come next. A mask depends on the tokens so far and on
   nothing else. Nothing is allocated after kerf_guide_new. */
#ifndef KERF_TEXT_GRAMMAR_GUIDE_H
#define KERF_TEXT_GRAMMAR_GUIDE_H

#include "text/grammar/lexicon.h"

typedef struct kerf_guide kerf_guide;

/* The finished grammar and the lexicon must outlive it. NULL if memory ran out. */
kerf_guide *kerf_guide_new(const kerf_grammar *grammar, kerf_spot start, const kerf_lexicon *lexicon);
void kerf_guide_free(kerf_guide *guide);

/* By id, 1 for each token that may come next and 0 for the others, valid until the guide is next used. */
const uint8_t *kerf_guide_mask(kerf_guide *guide);

/* Fails if the token does not fit, or nests too deeply; the guide is then of no more use. */
kerf_status kerf_guide_advance(kerf_guide *guide, int32_t token, kerf_error *err);

#endif
