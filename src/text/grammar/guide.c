#include "text/grammar/guide.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "text/grammar/masks.h"

struct kerf_mask_cache {
    pthread_mutex_t lock;
    kerf_states states;      /* a state's value is the id of its mask */
    kerf_intern_table masks; /* packed */
    size_t byte_limit;
    atomic_size_t bytes; /* as the lock was last released */
    kerf_guide *guides;
    kerf_list scratch;
};

struct kerf_guide {
    const kerf_grammar *grammar;
    const kerf_lexicon *lexicon;
    kerf_guide *next, **link; /* in the cache's list */
    kerf_state state;         /* under the lock, since another guide may renumber it */
    kerf_history history;     /* only if the grammar has distinct texts */
    kerf_error error;
    uint8_t *mask;
    uint64_t *bits, *mask_bits; /* of the state, and of what `mask` holds */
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
    kerf_states_free(&cache->states);
    kerf_intern_free(&cache->masks);
    free(cache->scratch.items);
    free(cache);
}

static size_t bytes_of(const kerf_mask_cache *cache) {
    return kerf_states_bytes(&cache->states) + kerf_intern_bytes(&cache->masks);
}

size_t kerf_grammar_memory(const kerf_grammar *grammar) {
    return grammar->capacity * sizeof *grammar->nodes + (grammar->cache ? atomic_load(&grammar->cache->bytes) : 0);
}

static bool collect(kerf_mask_cache *cache) {
    kerf_list *kept = &cache->scratch;
    kept->count = kept->failed = 0;
    for (const kerf_guide *guide = cache->guides; guide; guide = guide->next) kerf_list_push(kept, guide->state);
    if (kept->failed || !kerf_states_collect(&cache->states, kept->items, kept->count)) return false;
    size_t i = 0;
    for (kerf_guide *guide = cache->guides; guide; guide = guide->next) guide->state = kept->items[i++];
    kerf_intern_free(&cache->masks);
    cache->byte_limit = KERF_MASK_CACHE_BYTES + kerf_states_bytes(&cache->states);
    return true;
}

/* Locks the cache. Within it, the states hold the guide's error. */
static kerf_states *enter(kerf_guide *guide) {
    kerf_mask_cache *cache = guide->grammar->cache;
    pthread_mutex_lock(&cache->lock);
    cache->states.work = KERF_STATE_WORK_LIMIT;
    cache->states.error.status = guide->error.status;
    return &cache->states;
}

static void leave(kerf_guide *guide) {
    kerf_mask_cache *cache = guide->grammar->cache;
    if (guide->error.status == KERF_OK && cache->states.error.status != KERF_OK) guide->error = cache->states.error;
    if (bytes_of(cache) > cache->byte_limit && !collect(cache)) (void)kerf_fail_memory(&guide->error);
    atomic_store_explicit(&cache->bytes, bytes_of(cache), memory_order_relaxed);
    pthread_mutex_unlock(&cache->lock);
}

static kerf_history *history_of(kerf_guide *guide) { return guide->grammar->distinct_count ? &guide->history : NULL; }

void kerf_guide_restart(kerf_guide *guide, kerf_spot start) {
    guide->history.symbols.count = 0;
    guide->bits_are_current = false;
    kerf_states *states = enter(guide);
    guide->state = kerf_states_start(states, start, history_of(guide));
    leave(guide);
}

kerf_guide *kerf_guide_new(const kerf_grammar *grammar, kerf_spot start, const kerf_lexicon *lexicon) {
    kerf_guide *guide = malloc(sizeof *guide);
    if (!guide) return NULL;
    kerf_mask_cache *cache = grammar->cache;
    *guide = (kerf_guide){.grammar = grammar,
                          .lexicon = lexicon,
                          .link = &cache->guides,
                          .history.starts = calloc(grammar->distinct_count + 1, sizeof(uint32_t)),
                          .mask = calloc(lexicon->size, 1),
                          .bits = calloc(lexicon->size / 8, 1),
                          .mask_bits = calloc(lexicon->size / 8, 1)};
    pthread_mutex_lock(&cache->lock);
    guide->next = cache->guides;
    if (guide->next) guide->next->link = &guide->next;
    cache->guides = guide;
    pthread_mutex_unlock(&cache->lock);
    const bool allocated = guide->history.starts && guide->mask && guide->bits && guide->mask_bits;
    if (allocated) kerf_guide_restart(guide, start);
    if (allocated && guide->error.status != KERF_E_MEMORY) return guide;
    kerf_guide_free(guide);
    return NULL;
}

void kerf_guide_free(kerf_guide *guide) {
    if (!guide) return;
    pthread_mutex_lock(&guide->grammar->cache->lock);
    *guide->link = guide->next;
    if (guide->next) guide->next->link = guide->link;
    pthread_mutex_unlock(&guide->grammar->cache->lock);
    void *const arrays[] = {
        guide->history.symbols.items, guide->history.starts, guide->mask, guide->bits, guide->mask_bits, guide};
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

static void find_bits(kerf_guide *guide, kerf_states *states) {
    kerf_mask_cache *cache = guide->grammar->cache;
    const size_t count = guide->lexicon->size / 64;
    uint32_t id = states->states.entries[guide->state].value;
    if (id) {
        unpack(guide->bits, count, kerf_intern_words(&cache->masks, id), kerf_intern_size(&cache->masks, id));
        return;
    }
    kerf_mask_compute(guide->bits, states, guide->state, guide->lexicon, guide->grammar->markers, &cache->scratch);
    if (states->error.status != KERF_OK) return;
    id = states->states.entries[guide->state].value = pack(cache, guide->bits, (uint32_t)count);
    if (!id) (void)kerf_fail_memory(&states->error);
}

const uint64_t *kerf_guide_bits(kerf_guide *guide) {
    if (!guide->bits_are_current && guide->error.status == KERF_OK) {
        find_bits(guide, enter(guide));
        leave(guide);
    }
    if (guide->error.status != KERF_OK) memset(guide->bits, UINT8_MAX, guide->lexicon->size / 8);
    guide->bits_are_current = true;
    return guide->bits;
}

/* Byte i of the result is bit i of `bits`. */
static uint64_t spread(uint8_t bits) {
    return ((bits * UINT64_C(0x0101010101010101) & UINT64_C(0x8040201008040201)) + UINT64_C(0x7f7f7f7f7f7f7f7f)) >> 7 &
           UINT64_C(0x0101010101010101);
}

const uint8_t *kerf_guide_mask(kerf_guide *guide) {
    const uint64_t *bits = kerf_guide_bits(guide);
    uint64_t *shown = guide->mask_bits;
    uint8_t *mask = guide->mask;
    for (size_t i = 0, count = guide->lexicon->size / 64; i < count; i++) {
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
static bool read_symbols(kerf_guide *guide, kerf_str bytes, unsigned symbol) {
    kerf_states *states = enter(guide);
    kerf_history *history = history_of(guide);
    kerf_state state = guide->state;
    if (bytes.size == 0) state = kerf_states_step(states, state, symbol, history);
    for (size_t i = 0; i < bytes.size && state != KERF_STATE_DEAD; i++) {
        const uint8_t byte = (uint8_t)bytes.data[i];
        state = history ? kerf_states_step(states, state, byte, history) : kerf_states_next(states, state, byte);
    }
    if (state != KERF_STATE_DEAD && state != guide->state) {
        guide->state = state;
        guide->bits_are_current = false;
    }
    leave(guide);
    return state != KERF_STATE_DEAD && guide->error.status == KERF_OK;
}

bool kerf_guide_read(kerf_guide *guide, kerf_str bytes) { return bytes.size == 0 || read_symbols(guide, bytes, 0); }

static bool read_token(kerf_guide *guide, int32_t token) {
    const kerf_markers *markers = guide->grammar->markers;
    if (kerf_lexicon_is_end(guide->lexicon, token)) return read_symbols(guide, kerf_str_of(""), KERF_SYMBOL_END);
    for (uint32_t i = 0; i < markers->count; i++)
        if (markers->ids[i] == token) return read_symbols(guide, kerf_str_of(""), KERF_SYMBOL_MARKER + i);
    const kerf_str text = kerf_lexicon_bytes(guide->lexicon, token);
    return text.size > 0 && read_symbols(guide, text, 0);
}

kerf_status kerf_guide_advance(kerf_guide *guide, int32_t token, kerf_error *err) {
    if (read_token(guide, token)) return KERF_OK;
    if (guide->error.status != KERF_OK) return kerf_fail(err, guide->error.status, "%s", guide->error.message);
    return kerf_fail(err, KERF_E_ARGUMENT, "token %d does not fit the reply's structure", token);
}
