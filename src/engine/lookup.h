/* Drafts from a sequence's own past: what followed the last time that it ended as it does now. */
#ifndef KERF_ENGINE_LOOKUP_H
#define KERF_ENGINE_LOOKUP_H

#include "engine/pace.h"

enum { KERF_MATCH_CLASSES = 7 };

typedef struct {
    uint32_t *slots; /* by an n-gram's hash, the position after its latest occurrence; or 0 */
    uint32_t mask;
    uint32_t seen;            /* tokens taken in */
    uint32_t source, matched; /* the `matched` tokens before `source` equal the last ones seen; 0 for no match */
    /* By the length of the match. Every token of the reply tests a guess, drafted or not, so these are learned free. */
    kerf_odds odds[KERF_MATCH_CLASSES];
} kerf_lookup;

/* False if memory ran out; free it either way. */
bool kerf_lookup_init(kerf_lookup *lookup, uint32_t token_limit);
void kerf_lookup_free(kerf_lookup *lookup);

/* Takes in the tokens that are new since the last call, in constant time each. */
void kerf_lookup_follow(kerf_lookup *lookup, const int32_t *tokens, uint32_t count, uint32_t prompt_count);

/* Writes `offer->length` tokens after those seen, and their chances, or sets the length to 0. */
void kerf_lookup_draft(const kerf_lookup *lookup, int32_t *tokens, kerf_offer *offer);

#endif
