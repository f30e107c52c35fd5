#include "kv/pages.h"

#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>

/* Chains hold a page's index plus one, so that zeroed memory is an empty table and is not touched until it is used. */
struct kerf_page {
    kerf_page_key key;
    bool keyed;
    uint32_t holders;
    uint32_t chain;        /* the next in its bucket, or among the free */
    uint32_t older, newer; /* among the cached */
};

void kerf_page_key_chain(kerf_page_key *out, const kerf_page_key *before, const void *data, size_t size) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof before->bytes, before->bytes);
    sha256_update(&hash, size, data);
    sha256_digest(&hash, sizeof out->bytes, out->bytes);
}

bool kerf_page_pool_init(kerf_page_pool *pool, uint32_t count, uint32_t cache_limit) {
    *pool = (kerf_page_pool){.pages = calloc((size_t)count + 1, sizeof *pool->pages),
                             .buckets = calloc(count, sizeof *pool->buckets),
                             .count = count,
                             .cache_limit = KERF_MIN(cache_limit, count)};
    if (!pool->pages || !pool->buckets) return false;
    pool->pages[count].older = pool->pages[count].newer = count;
    return true;
}

void kerf_page_pool_free(kerf_page_pool *pool) {
    free(pool->pages);
    free(pool->buckets);
}

static uint32_t *bucket_of(const kerf_page_pool *pool, const kerf_page_key *key) {
    uint64_t hash = 0;
    memcpy(&hash, key->bytes, sizeof hash);
    return &pool->buckets[hash % pool->count];
}

static void push_free(kerf_page_pool *pool, uint32_t page) {
    pool->pages[page].chain = pool->first_free;
    pool->first_free = page + 1;
}

static void push_cached(kerf_page_pool *pool, uint32_t page) {
    struct kerf_page *head = &pool->pages[pool->count];
    pool->pages[page].older = head->older;
    pool->pages[page].newer = pool->count;
    pool->pages[head->older].newer = page;
    head->older = page;
    pool->cached++;
}

static void remove_cached(kerf_page_pool *pool, uint32_t page) {
    const struct kerf_page *p = &pool->pages[page];
    pool->pages[p->older].newer = p->newer;
    pool->pages[p->newer].older = p->older;
    pool->cached--;
}

uint32_t kerf_page_pool_take(kerf_page_pool *pool) {
    if (!pool->first_free && (pool->touched < pool->cache_limit || pool->cached == 0)) push_free(pool, pool->touched++);
    if (!pool->first_free) kerf_page_pool_evict_down_to(pool, pool->cached - 1);
    const uint32_t page = pool->first_free - 1;
    pool->first_free = pool->pages[page].chain;
    pool->pages[page].holders = 1;
    pool->held++;
    return page;
}

void kerf_page_pool_hold(kerf_page_pool *pool, uint32_t page) {
    if (pool->pages[page].holders++ > 0) return;
    remove_cached(pool, page);
    pool->held++;
}

void kerf_page_pool_release(kerf_page_pool *pool, uint32_t page) {
    if (--pool->pages[page].holders > 0) return;
    pool->held--;
    if (pool->pages[page].keyed)
        push_cached(pool, page);
    else
        push_free(pool, page);
}

uint32_t kerf_page_pool_holders(const kerf_page_pool *pool, uint32_t page) { return pool->pages[page].holders; }

bool kerf_page_pool_has_key(const kerf_page_pool *pool, uint32_t page) { return pool->pages[page].keyed; }

uint32_t kerf_page_pool_find(const kerf_page_pool *pool, const kerf_page_key *key) {
    for (uint32_t link = *bucket_of(pool, key); link; link = pool->pages[link - 1].chain)
        if (memcmp(&pool->pages[link - 1].key, key, sizeof *key) == 0) return link - 1;
    return KERF_NO_PAGE;
}

bool kerf_page_pool_publish(kerf_page_pool *pool, uint32_t page, const kerf_page_key *key) {
    struct kerf_page *p = &pool->pages[page];
    if (p->keyed || kerf_page_pool_find(pool, key) != KERF_NO_PAGE) return false;
    uint32_t *bucket = bucket_of(pool, key);
    p->key = *key;
    p->keyed = true;
    p->chain = *bucket;
    *bucket = page + 1;
    return true;
}

void kerf_page_pool_forget(kerf_page_pool *pool, uint32_t page) {
    struct kerf_page *p = &pool->pages[page];
    if (!p->keyed) return;
    uint32_t *link = bucket_of(pool, &p->key);
    while (*link != page + 1) link = &pool->pages[*link - 1].chain;
    *link = p->chain;
    p->keyed = false;
    if (p->holders > 0) return;
    remove_cached(pool, page);
    push_free(pool, page);
}

void kerf_page_pool_evict_down_to(kerf_page_pool *pool, uint32_t most) {
    for (; pool->cached > most; pool->evictions++) kerf_page_pool_forget(pool, pool->pages[pool->count].newer);
}
