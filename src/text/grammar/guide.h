/* One reply's way through a grammar, and the tokens that may come next. A mask depends on the tokens so far and on
   nothing else. A guide is for one thread at a time; the guides of one grammar share a cache, under a lock. */
#ifndef KERF_TEXT_GRAMMAR_GUIDE_H
#define KERF_TEXT_GRAMMAR_GUIDE_H

#include "text/grammar/lexicon.h"

enum { KERF_MASK_CACHE_BYTES = 8 << 20 }; /* past this a cache forgets all but the states that its guides are in */

typedef struct kerf_mask_cache kerf_mask_cache;
typedef struct kerf_guide kerf_guide;

/* For kerf_grammar_finish and kerf_grammar_free. */
kerf_mask_cache *kerf_mask_cache_new(const kerf_grammar *grammar);
void kerf_mask_cache_free(kerf_mask_cache *cache);

/* What a grammar and its cache hold now. Any thread may ask, and none waits. */
size_t kerf_grammar_memory(const kerf_grammar *grammar);

/* The finished grammar and the lexicon must outlive it, and all of a grammar's guides have one lexicon. NULL if memory
   ran out. */
kerf_guide *kerf_guide_new(const kerf_grammar *grammar, kerf_spot start, const kerf_lexicon *lexicon);
void kerf_guide_free(kerf_guide *guide);

/* Forgets what it has read, but not a lack of memory or a limit that it has met. */
void kerf_guide_restart(kerf_guide *guide, kerf_spot start);

/* By id, 1 for each token that may come next and 0 for the others, valid until the guide is next used. If it cannot be
   computed, all are 1 and kerf_guide_advance fails with the reason. */
const uint8_t *kerf_guide_mask(kerf_guide *guide);

/* The same, as a bit for each id, from the lowest bit of the first word on. */
const uint64_t *kerf_guide_bits(kerf_guide *guide);

/* Fails if the token does not fit, after which the guide can only be restarted. Any other failure is final. */
kerf_status kerf_guide_advance(kerf_guide *guide, int32_t token, kerf_error *err);

/* The same for bytes. */
bool kerf_guide_read(kerf_guide *guide, kerf_str bytes);

#endif
