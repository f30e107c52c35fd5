#include "text/grammar/matcher.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "text/grammar/masks.h"

struct kerf_mask_cache {
    pthread_mutex_t lock;
    kerf_earley states;      /* a state's value is the id of its mask */
    kerf_intern_table masks; /* packed */
    size_t byte_limit;
    atomic_size_t bytes; /* as the lock was last released */
    kerf_matcher *matchers;
    kerf_list scratch;
};

struct kerf_matcher {
    const kerf_grammar *grammar;
    const kerf_token_trie *trie;
    kerf_matcher *next, **link; /* in the cache's list */
    kerf_earley_state state;    /* under the lock, since another matcher may renumber it */
    kerf_history history;       /* only if the grammar has distinct texts */
    kerf_error error;
    uint8_t *mask;
    uint64_t *bits, *mask_bits; /* the current state's mask, and the one that `mask` was last expanded from */
    bool bits_are_current;
};

kerf_mask_cache *kerf_mask_cache_new(const kerf_grammar *grammar) {
    kerf_mask_cache *cache = calloc(1, sizeof *cache);
    if (!cache) return NULL;
    pthread_mutex_init(&cache->lock, NULL);
    cache->states.nodes = grammar->nodes;
    cache->byte_limit = KERF_MASK_CACHE_BYTES;
    return cache;
}

void kerf_mask_cache_free(kerf_mask_cache *cache) {
    if (!cache) return;
    pthread_mutex_destroy(&cache->lock);
    kerf_earley_free(&cache->states);
    kerf_intern_free(&cache->masks);
    free(cache->scratch.items);
    free(cache);
}

static size_t bytes_of(const kerf_mask_cache *cache) {
    return kerf_earley_bytes(&cache->states) + kerf_intern_bytes(&cache->masks);
}

size_t kerf_grammar_memory(const kerf_grammar *grammar) {
    return grammar->capacity * sizeof *grammar->nodes + (grammar->cache ? atomic_load(&grammar->cache->bytes) : 0);
}

static bool collect(kerf_mask_cache *cache) {
    kerf_list *kept = &cache->scratch;
    kept->count = kept->failed = 0;
    for (const kerf_matcher *matcher = cache->matchers; matcher; matcher = matcher->next)
        kerf_list_push(kept, matcher->state);
    if (kept->failed || !kerf_earley_collect(&cache->states, kept->items, kept->count)) return false;
    size_t i = 0;
    for (kerf_matcher *matcher = cache->matchers; matcher; matcher = matcher->next) matcher->state = kept->items[i++];
    kerf_intern_free(&cache->masks);
    cache->byte_limit = KERF_MASK_CACHE_BYTES + kerf_earley_bytes(&cache->states);
    return true;
}

/* Locks the cache. Until `leave`, the shared parser's `error` is this matcher's. */
static kerf_earley *enter(kerf_matcher *matcher) {
    kerf_mask_cache *cache = matcher->grammar->cache;
    pthread_mutex_lock(&cache->lock);
    cache->states.work = KERF_EARLEY_WORK_LIMIT;
    cache->states.error.status = matcher->error.status;
    return &cache->states;
}

static void leave(kerf_matcher *matcher) {
    kerf_mask_cache *cache = matcher->grammar->cache;
    if (matcher->error.status == KERF_OK && cache->states.error.status != KERF_OK) matcher->error = cache->states.error;
    if (bytes_of(cache) > cache->byte_limit && !collect(cache)) (void)kerf_fail_memory(&matcher->error);
    atomic_store_explicit(&cache->bytes, bytes_of(cache), memory_order_relaxed);
    pthread_mutex_unlock(&cache->lock);
}

static kerf_history *history_of(kerf_matcher *matcher) {
    return matcher->grammar->distinct_count ? &matcher->history : NULL;
}

void kerf_matcher_restart(kerf_matcher *matcher, kerf_node_id start) {
    matcher->history.symbols.count = 0;
    matcher->bits_are_current = false;
    kerf_earley *states = enter(matcher);
    matcher->state = kerf_earley_start(states, start, history_of(matcher));
    leave(matcher);
}

kerf_matcher *kerf_matcher_new(const kerf_grammar *grammar, kerf_node_id start, const kerf_token_trie *trie) {
    kerf_matcher *matcher = malloc(sizeof *matcher);
    if (!matcher) return NULL;
    kerf_mask_cache *cache = grammar->cache;
    *matcher = (kerf_matcher){.grammar = grammar,
                              .trie = trie,
                              .link = &cache->matchers,
                              .history.starts = calloc(grammar->distinct_count + 1, sizeof(uint32_t)),
                              .mask = calloc(trie->size, 1),
                              .bits = calloc(trie->size / 8, 1),
                              .mask_bits = calloc(trie->size / 8, 1)};
    pthread_mutex_lock(&cache->lock);
    matcher->next = cache->matchers;
    if (matcher->next) matcher->next->link = &matcher->next;
    cache->matchers = matcher;
    pthread_mutex_unlock(&cache->lock);
    const bool allocated = matcher->history.starts && matcher->mask && matcher->bits && matcher->mask_bits;
    if (allocated) kerf_matcher_restart(matcher, start);
    if (allocated && matcher->error.status != KERF_E_MEMORY) return matcher;
    kerf_matcher_free(matcher);
    return NULL;
}

void kerf_matcher_free(kerf_matcher *matcher) {
    if (!matcher) return;
    pthread_mutex_lock(&matcher->grammar->cache->lock);
    *matcher->link = matcher->next;
    if (matcher->next) matcher->next->link = matcher->link;
    pthread_mutex_unlock(&matcher->grammar->cache->lock);
    void *const arrays[] = {matcher->history.symbols.items,
                            matcher->history.starts,
                            matcher->mask,
                            matcher->bits,
                            matcher->mask_bits,
                            matcher};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
}

/* Most masks have few tokens, so a packed one is a list of runs of words that are not zero: each is a start, a count
   and the words. Returns its id, or 0 if memory ran out. */
static uint32_t pack(kerf_mask_cache *cache, const uint64_t *bits, uint32_t count) {
    kerf_list *packed = &cache->scratch;
    if (!KERF_RESERVE(packed->items, packed->capacity, 2 * count + 4)) return 0;
    size_t size = 0;
    for (uint32_t start = 0, end = 0; start < count; start = end + 1) {
        for (end = start; end < count && bits[end];) end++;
        if (end == start) continue;
        packed->items[size++] = start;
        packed->items[size++] = end - start;
        memcpy(packed->items + size, bits + start, (end - start) * sizeof *bits);
        size += 2 * (end - start);
    }
    return kerf_intern(&cache->masks, packed->items, size);
}

static void unpack(uint64_t *bits, size_t count, const uint32_t *packed, size_t size) {
    memset(bits, 0, count * sizeof *bits);
    for (size_t at = 0; at < size; at += 2 + 2 * packed[at + 1])
        memcpy(bits + packed[at], packed + at + 2, packed[at + 1] * sizeof *bits);
}

static void find_bits(kerf_matcher *matcher, kerf_earley *states) {
    kerf_mask_cache *cache = matcher->grammar->cache;
    const size_t count = matcher->trie->size / 64;
    uint32_t id = states->states.entries[matcher->state].value;
    if (id) {
        unpack(matcher->bits, count, kerf_intern_words(&cache->masks, id), kerf_intern_size(&cache->masks, id));
        return;
    }
    kerf_mask_compute(matcher->bits, states, matcher->state, matcher->trie, matcher->grammar->markers, &cache->scratch);
    if (states->error.status != KERF_OK) return;
    id = states->states.entries[matcher->state].value = pack(cache, matcher->bits, (uint32_t)count);
    if (!id) (void)kerf_fail_memory(&states->error);
}

const uint64_t *kerf_matcher_bits(kerf_matcher *matcher) {
    if (!matcher->bits_are_current && matcher->error.status == KERF_OK) {
        find_bits(matcher, enter(matcher));
        leave(matcher);
    }
    if (matcher->error.status != KERF_OK) memset(matcher->bits, UINT8_MAX, matcher->trie->size / 8);
    matcher->bits_are_current = true;
    return matcher->bits;
}

/* Byte i of the result is bit i of `bits`. */
static uint64_t spread(uint8_t bits) {
    return ((bits * UINT64_C(0x0101010101010101) & UINT64_C(0x8040201008040201)) + UINT64_C(0x7f7f7f7f7f7f7f7f)) >> 7 &
           UINT64_C(0x0101010101010101);
}

const uint8_t *kerf_matcher_mask(kerf_matcher *matcher) {
    const uint64_t *bits = kerf_matcher_bits(matcher);
    uint64_t *shown = matcher->mask_bits;
    uint8_t *mask = matcher->mask;
    for (size_t i = 0, count = matcher->trie->size / 64; i < count; i++) {
        const uint64_t word = bits[i];
        if (word == shown[i]) continue;
        shown[i] = word;
        if (word == 0 || word == UINT64_MAX) {
            memset(mask + 64 * i, word != 0, 64);
            continue;
        }
        for (size_t j = 0; j < 64; j += 8) memcpy(mask + 64 * i + j, &(uint64_t){spread((uint8_t)(word >> j))}, 8);
    }
    return mask;
}

/* Reads the bytes, or `symbol` if there are none. */
static bool read_symbols(kerf_matcher *matcher, kerf_str bytes, unsigned symbol) {
    kerf_earley *states = enter(matcher);
    kerf_history *history = history_of(matcher);
    kerf_earley_state state = matcher->state;
    if (bytes.size == 0) state = kerf_earley_step(states, state, symbol, history);
    for (size_t i = 0; i < bytes.size && state != KERF_EARLEY_DEAD; i++) {
        const uint8_t byte = (uint8_t)bytes.data[i];
        state = history ? kerf_earley_step(states, state, byte, history) : kerf_earley_next(states, state, byte);
    }
    if (state != KERF_EARLEY_DEAD && state != matcher->state) {
        matcher->state = state;
        matcher->bits_are_current = false;
    }
    leave(matcher);
    return state != KERF_EARLEY_DEAD && matcher->error.status == KERF_OK;
}

bool kerf_matcher_read(kerf_matcher *matcher, kerf_str bytes) {
    return bytes.size == 0 || read_symbols(matcher, bytes, 0);
}

static bool read_token(kerf_matcher *matcher, int32_t token) {
    const kerf_markers *markers = matcher->grammar->markers;
    if (kerf_token_trie_is_end(matcher->trie, token)) return read_symbols(matcher, kerf_str_of(""), KERF_SYMBOL_END);
    for (uint32_t i = 0; i < markers->count; i++)
        if (markers->ids[i] == token) return read_symbols(matcher, kerf_str_of(""), KERF_SYMBOL_MARKER + i);
    const kerf_str text = kerf_token_trie_bytes(matcher->trie, token);
    return text.size > 0 && read_symbols(matcher, text, 0);
}

kerf_status kerf_matcher_advance(kerf_matcher *matcher, int32_t token, kerf_error *err) {
    if (read_token(matcher, token)) return KERF_OK;
    if (matcher->error.status != KERF_OK) return kerf_fail_again(err, &matcher->error);
    return kerf_fail(err, KERF_E_ARGUMENT, "token %d does not fit the reply's structure", token);
}
