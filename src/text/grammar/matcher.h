/* Follows one reply through a grammar, and gives the tokens that may come next. A mask depends on the tokens so far and
   on nothing else. A matcher is for one thread at a time; the matchers of one grammar share a cache, under a lock. */
#ifndef KERF_TEXT_GRAMMAR_MATCHER_H
#define KERF_TEXT_GRAMMAR_MATCHER_H

#include "text/grammar/token_trie.h"

enum { KERF_MASK_CACHE_BYTES = 8 << 20 }; /* past this a cache forgets all but the states that its matchers are in */

typedef struct kerf_mask_cache kerf_mask_cache;
typedef struct kerf_matcher kerf_matcher;

/* For kerf_grammar_finish and kerf_grammar_free. */
kerf_mask_cache *kerf_mask_cache_new(const kerf_grammar *grammar);
void kerf_mask_cache_free(kerf_mask_cache *cache);

/* The bytes that a grammar and its cache hold now. It takes no lock, so any thread may call it. */
size_t kerf_grammar_memory(const kerf_grammar *grammar);

/* The finished grammar and the trie must outlive the result, and all of a grammar's matchers have one trie. NULL if
   memory ran out. */
kerf_matcher *kerf_matcher_new(const kerf_grammar *grammar, kerf_node_id start, const kerf_token_trie *trie);
void kerf_matcher_free(kerf_matcher *matcher);

/* Starts again at `start`. An earlier lack of memory, or a passed limit, stays in force. */
void kerf_matcher_restart(kerf_matcher *matcher, kerf_node_id start);

/* By id, 1 for each token that may come next and 0 for the others, valid until the matcher is next used. If it cannot
   be computed, all are 1 and kerf_matcher_advance fails with the reason. */
const uint8_t *kerf_matcher_mask(kerf_matcher *matcher);

/* The same, as a bit for each id, from the lowest bit of the first word on. */
const uint64_t *kerf_matcher_bits(kerf_matcher *matcher);

/* Fails if the token does not fit, after which the matcher can only be restarted. Any other failure is final. */
kerf_status kerf_matcher_advance(kerf_matcher *matcher, int32_t token, kerf_error *err);

/* Advances over bytes. False if they do not fit, or on any other failure. */
bool kerf_matcher_read(kerf_matcher *matcher, kerf_str bytes);

#endif
