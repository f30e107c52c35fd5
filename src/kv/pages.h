/* One cache group's KV pages: who holds each, and which prefix it can serve again. */
#ifndef KERF_KV_PAGES_H
#define KERF_KV_PAGES_H

#include <stdbool.h>

#include "base/common.h"

#define KERF_NO_PAGE UINT32_MAX

/* Names a page's tokens, all tokens before them, and the salt. */
typedef struct {
    uint8_t bytes[32];
} kerf_page_key;

/* The key of `data` after `before`. The hash is cryptographic, since one user's prompt must not pass for another's. */
void kerf_page_key_chain(kerf_page_key *out, const kerf_page_key *before, const void *data, size_t size);

/* A page is untouched, held, cached (it has a key and no holder) or free. */
typedef struct {
    struct kerf_page *pages; /* one more than `count`: the last heads the ring of cached pages */
    uint32_t *buckets;
    uint32_t count, touched, held, cached;
    uint32_t cache_limit; /* once this many are touched, cached pages are evicted before more are */
    uint32_t first_free;
    uint64_t evictions;
} kerf_page_pool;

/* False if memory ran out; free it either way. */
bool kerf_page_pool_init(kerf_page_pool *pool, uint32_t count, uint32_t cache_limit);
void kerf_page_pool_free(kerf_page_pool *pool);

static inline uint32_t kerf_page_pool_available(const kerf_page_pool *pool) { return pool->count - pool->held; }

/* One must be available. A free page comes first, then an untouched one, then the one cached longest ago. */
uint32_t kerf_page_pool_take(kerf_page_pool *pool);

/* Adds a holder to a page that is held, or that kerf_page_pool_find gave. */
void kerf_page_pool_hold(kerf_page_pool *pool, uint32_t page);
void kerf_page_pool_release(kerf_page_pool *pool, uint32_t page);
uint32_t kerf_page_pool_holders(const kerf_page_pool *pool, uint32_t page);

/* Gives a full page its key. False if it has one, or another page has this one. */
bool kerf_page_pool_publish(kerf_page_pool *pool, uint32_t page, const kerf_page_key *key);
bool kerf_page_pool_has_key(const kerf_page_pool *pool, uint32_t page);
uint32_t kerf_page_pool_find(const kerf_page_pool *pool, const kerf_page_key *key);

/* Takes away a page's key, if it has one. */
void kerf_page_pool_forget(kerf_page_pool *pool, uint32_t page);

/* Frees the pages that were cached longest ago, until at most `most` are cached. */
void kerf_page_pool_evict_down_to(kerf_page_pool *pool, uint32_t most);

#endif
