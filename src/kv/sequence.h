/* One sequence's KV pages in every cache group and its state's slots, and how it uses the prefix cache. */
#ifndef KERF_KV_SEQUENCE_H
#define KERF_KV_SEQUENCE_H

#include "circuit/graph.h"
#include "kv/slots.h"

/* The pages and slots of one executor. */
typedef struct {
    kerf_page_pool pools[KERF_CACHE_GROUPS];
    uint32_t windows[KERF_CACHE_GROUPS];
    uint32_t most_pages[KERF_CACHE_GROUPS]; /* that one sequence holds at once */
    uint32_t group_count, page_positions;
    bool shares;           /* the prefix cache is on */
    uint32_t page_overlap; /* tokens past a page that its contents depend on */
    kerf_slots slots;
    uint32_t stride, sequences; /* for kv/saved_states.h */
} kerf_kv;

static inline bool kerf_kv_saves_states(const kerf_kv *kv) { return kv->shares && kv->slots.pool.count > 0; }

void kerf_kv_free(kerf_kv *kv);

/* Empties the prefix cache. */
void kerf_kv_clear_cache(kerf_kv *kv);

/* The positions of a prompt whose rows come from an image. Its bytes are part of the key of the page where it starts.
 */
typedef struct {
    uint32_t position, end;
    uint32_t rope_lag; /* of the spans that follow it */
    kerf_page_key key; /* of its size and its pixels */
} kerf_image_run;

/* Page i holds positions from i * page_positions. In group g the sequence holds pages [first[g], end). */
typedef struct {
    const int32_t *tokens;
    uint32_t prompt_count;
    uint32_t *pages[KERF_CACHE_GROUPS];
    uint32_t first[KERF_CACHE_GROUPS], end;
    uint32_t computed;   /* positions whose keys and values are written */
    uint32_t reused;     /* pages that came from the cache */
    kerf_page_key *keys; /* the salt's, and then one for each of the first `keyed` pages */
    uint32_t keyed;
    uint32_t usable, matched; /* pages that it could have reused, and those of them that were cached */
    kerf_held_slots state;
    uint32_t mark, fork, latest;  /* places of kv/saved_states.h; 0 for none */
    uint32_t saved;               /* the page at which its current stride began */
    uint32_t adapter;             /* as in its spans */
    const kerf_image_run *images; /* by position; they are set before any other use */
    uint32_t image_count;
} kerf_sequence;

/* `tokens` may grow to `token_limit`, and `salt` may be NULL. False if memory ran out; free it either way. */
bool kerf_sequence_init(kerf_sequence *sequence, const kerf_kv *kv, const int32_t *tokens, uint32_t prompt_count,
                        uint32_t token_limit, const char *salt);
void kerf_sequence_free(kerf_sequence *sequence);

/* Before any other use. It then shares pages only with sequences that have the same `serial`. */
static inline void kerf_sequence_set_adapter(kerf_sequence *s, uint32_t adapter, uint64_t serial) {
    const kerf_page_key salted = s->keys[0];
    kerf_page_key_chain(&s->keys[0], &salted, &serial, sizeof serial);
    s->adapter = adapter;
}

/* A page's key, which is computed at its first use. */
const kerf_page_key *kerf_sequence_key(kerf_sequence *s, const kerf_kv *kv, uint32_t page);

/* How many of its images end at or before `position`, and how many begin before it. */
uint32_t kerf_sequence_images_before(const kerf_sequence *s, uint32_t position);
uint32_t kerf_sequence_images_begun(const kerf_sequence *s, uint32_t position);

/* Starts a sequence that holds nothing from the longest cached prefix of at most `most` positions. */
void kerf_sequence_attach(kerf_sequence *sequence, kerf_kv *kv, uint32_t most);

/* How many more pages of a group it must take to run up to `end`. */
uint32_t kerf_sequence_lacking(const kerf_sequence *sequence, const kerf_kv *kv, uint32_t group, uint32_t end);

/* Whether `other`, by running up to `other_end`, will cache the page that a sequence just attached needs next; or
   is on its way to a saved state that it could start from. */
bool kerf_sequence_follows(const kerf_sequence *sequence, const kerf_sequence *other, const kerf_kv *kv,
                           uint32_t other_end);

/* Takes the pages for `rows` more positions. False, and nothing is taken, if there are too few. */
bool kerf_sequence_grow(kerf_sequence *sequence, kerf_kv *kv, uint32_t rows);

/* Its pages and slots, for `rows` from `position`. The span points into the sequence. */
kerf_span kerf_sequence_span(const kerf_sequence *sequence, uint32_t position, uint32_t rows);

/* After those rows ran: offers the pages that they filled to the cache, and lets go of those behind a window. */
void kerf_sequence_advance(kerf_sequence *sequence, kerf_kv *kv, uint32_t rows);

/* Gives back the pages that it took for rows which it did not advance over. */
void kerf_sequence_trim(kerf_sequence *sequence, kerf_kv *kv);

/* Takes all of its prefixes out of the cache. */
void kerf_sequence_uncache(const kerf_sequence *sequence, kerf_kv *kv);

void kerf_sequence_release(kerf_sequence *sequence, kerf_kv *kv);

#endif
