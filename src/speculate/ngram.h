/* Drafts from a sequence's own past: the tokens that followed its last few, where those occurred before. */
#ifndef KERF_SPECULATE_NGRAM_H
#define KERF_SPECULATE_NGRAM_H

#include "speculate/cost.h"

enum { KERF_MATCH_CLASSES = 7, KERF_OCCURRED_WORDS = 1024 };

typedef struct {
    uint32_t mask;
    uint32_t seen;            /* tokens taken in */
    uint32_t source, matched; /* the `matched` tokens before `source` equal the last ones seen; 0 for no match */
    /* By the length of the match. Every token of the reply tests a guess, drafted or not, so these are learned free. */
    kerf_acceptance acceptance[KERF_MATCH_CLASSES];
    uint64_t occurred[KERF_OCCURRED_WORDS]; /* a bit for each token seen, which other tokens may share */
    bool ends_with_new; /* the last token is the first of its kind, so whatever comes next, nothing will match */
    uint32_t slots[];   /* by an n-gram's hash, the position after its latest occurrence; or 0 */
} kerf_ngram;

/* The caller frees it. NULL if memory runs out. */
kerf_ngram *kerf_ngram_new(uint32_t token_limit);

/* Takes in the tokens that are new since the last call, in constant time each on average. `count` is at
   most the `token_limit`. */
void kerf_ngram_follow(kerf_ngram *ngram, const int32_t *tokens, uint32_t count, uint32_t prompt_count);

/* Writes `proposal->length` tokens after those seen, and their chances, or sets the length to 0. */
void kerf_ngram_draft(const kerf_ngram *ngram, int32_t *tokens, kerf_proposal *proposal);

#endif
