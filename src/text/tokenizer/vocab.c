#include "text/tokenizer/vocab.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/os/clock.h"

enum { MERGE_PARTS = 3, MERGE_BATCH = 32 };

/* In `merge_text`: the left part is [start, middle), and the right part [middle, end). */
typedef struct kerf_merge_bounds {
    uint32_t start, middle, end;
} merge_bounds;

static void free_waiting_merges(kerf_vocab *vocab) {
    kerf_buffer_free(&vocab->merge_text);
    free(vocab->merge_bounds);
    vocab->merge_bounds = NULL;
}

void kerf_vocab_free(kerf_vocab *vocab) {
    free_waiting_merges(vocab);
    kerf_buffer_free(&vocab->text);
    free(vocab->tokens);
    free(vocab->index);
    free(vocab->merges);
}

kerf_status kerf_vocab_set(kerf_vocab *vocab, int64_t id, kerf_str text, kerf_error *err) {
    if (id < 0 || id >= KERF_TOKEN_ID_LIMIT)
        return kerf_fail(err, id < 0 ? KERF_E_FORMAT : KERF_E_LIMIT, "the id %lld of '%.*s' is outside 0 to %d",
                         (long long)id, KERF_STR_SHOWN(text), KERF_TOKEN_ID_LIMIT - 1);
    if (text.size > KERF_TOKEN_SIZE_LIMIT || vocab->text.size > KERF_VOCAB_TEXT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "token %lld passes the limit of %d bytes a token, or %d in all",
                         (long long)id, KERF_TOKEN_SIZE_LIMIT, KERF_VOCAB_TEXT_LIMIT);
    if (!KERF_RESERVE(vocab->tokens, vocab->capacity, (size_t)id + 1)) return kerf_fail_memory(err);
    while (vocab->count <= (size_t)id) vocab->tokens[vocab->count++] = (kerf_token){0};
    const kerf_str known = kerf_vocab_text(vocab, (size_t)id);
    if (kerf_str_equal(known, text)) return KERF_OK;
    if (known.size)
        return kerf_fail(err, KERF_E_FORMAT, "the id %lld is given to both '%.*s' and '%.*s'", (long long)id,
                         KERF_STR_SHOWN(known), KERF_STR_SHOWN(text));
    vocab->tokens[id] = (kerf_token){.start = (uint32_t)vocab->text.size, .size = (uint16_t)text.size};
    kerf_buffer_append(&vocab->text, text.data, text.size);
    return vocab->text.failed ? kerf_fail_memory(err) : KERF_OK;
}

kerf_status kerf_vocab_add_merge(kerf_vocab *vocab, kerf_str left, kerf_str right, kerf_error *err) {
    const size_t start = vocab->merge_text.size, middle = start + left.size, end = middle + right.size;
    if (vocab->merge_count == KERF_TOKEN_ID_LIMIT || end > KERF_VOCAB_TEXT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the merges pass the limit of %d, or of %d bytes", KERF_TOKEN_ID_LIMIT,
                         KERF_VOCAB_TEXT_LIMIT);
    kerf_buffer_append(&vocab->merge_text, left.data, left.size);
    kerf_buffer_append(&vocab->merge_text, right.data, right.size);
    if (vocab->merge_text.failed || !KERF_RESERVE(vocab->merge_bounds, vocab->merge_capacity, vocab->merge_count + 1))
        return kerf_fail_memory(err);
    vocab->merge_bounds[vocab->merge_count++] = (merge_bounds){(uint32_t)start, (uint32_t)middle, (uint32_t)end};
    return KERF_OK;
}

/* Scales a hash to a table of fewer than 2^32 slots. */
static size_t scaled(uint64_t hash, size_t slots) { return (size_t)((hash >> 32) * slots >> 32); }

static size_t text_home(const kerf_vocab *vocab, kerf_str text) {
    return scaled(XXH3_64bits_withSeed(text.data, text.size, vocab->seed), vocab->index_size);
}

static uint32_t *text_slot(const kerf_vocab *vocab, kerf_str text, size_t at) {
    while (vocab->index[at] && !kerf_str_equal(kerf_vocab_text(vocab, vocab->index[at] - 1), text))
        if (++at == vocab->index_size) at = 0;
    return &vocab->index[at];
}

static size_t merge_home(const kerf_vocab *vocab, int32_t left, int32_t right) {
    return scaled(kerf_mix64(((uint64_t)left << 32 | (uint64_t)right) ^ vocab->seed), vocab->merge_slots);
}

static kerf_merge *merge_slot(const kerf_vocab *vocab, int32_t left, int32_t right) {
    size_t at = merge_home(vocab, left, right);
    while (vocab->merges[at].rank && (vocab->merges[at].left != left || vocab->merges[at].right != right))
        if (++at == vocab->merge_slots) at = 0;
    return &vocab->merges[at];
}

/* Loading is bound by cache misses, so a batch takes each step together, and its misses overlap. */
static kerf_status index_merges(kerf_vocab *vocab, size_t first, size_t count, kerf_error *err) {
    const kerf_str text = kerf_str_in(&vocab->merge_text);
    kerf_str parts[MERGE_BATCH * MERGE_PARTS];
    size_t homes[KERF_COUNT(parts)];
    int32_t ids[KERF_COUNT(parts)] = {0};
    for (size_t i = 0; i < count * MERGE_PARTS; i++) {
        const merge_bounds bounds = vocab->merge_bounds[first + i / MERGE_PARTS];
        const size_t part = i % MERGE_PARTS; /* left, right, both */
        parts[i] = kerf_str_cut(text, part == 1 ? bounds.middle : bounds.start, part == 0 ? bounds.middle : bounds.end);
        homes[i] = text_home(vocab, parts[i]);
        __builtin_prefetch(&vocab->index[homes[i]]);
    }
    for (size_t i = 0; i < count * MERGE_PARTS; i++)
        __builtin_prefetch(kerf_vocab_text(vocab, KERF_MAX(vocab->index[homes[i]], 1) - 1).data);
    for (size_t i = 0; i < count * MERGE_PARTS; i++) {
        ids[i] = (int32_t)*text_slot(vocab, parts[i], homes[i]) - 1;
        if (ids[i] < 0)
            return kerf_fail(err, KERF_E_FORMAT, "merge %zu needs '%.*s', which is not in the vocabulary",
                             first + i / MERGE_PARTS + 1, KERF_STR_SHOWN(parts[i]));
        if (i % MERGE_PARTS == 1) __builtin_prefetch(&vocab->merges[merge_home(vocab, ids[i - 1], ids[i])]);
    }
    for (size_t i = 0; i < count; i++) {
        const int32_t *id = &ids[i * MERGE_PARTS];
        *merge_slot(vocab, id[0], id[1]) = (kerf_merge){id[0], id[1], id[2], (uint32_t)(first + i + 1)};
    }
    return KERF_OK;
}

kerf_status kerf_vocab_index(kerf_vocab *vocab, kerf_error *err) {
    if (vocab->text.size == 0) return kerf_fail(err, KERF_E_FORMAT, "the vocabulary is empty");
    vocab->seed = kerf_mix64((uint64_t)kerf_now_ns());
    vocab->index_size = vocab->count * 3;
    vocab->merge_slots = vocab->merge_count + vocab->merge_count / 2 + 1;
    vocab->index = calloc(vocab->index_size, sizeof *vocab->index);
    vocab->merges = calloc(vocab->merge_slots, sizeof *vocab->merges);
    if (!vocab->index || !vocab->merges) return kerf_fail_memory(err);
    for (size_t id = 0; id < vocab->count; id++) {
        const kerf_str text = kerf_vocab_text(vocab, id);
        if (text.size) *text_slot(vocab, text, text_home(vocab, text)) = (uint32_t)id + 1;
    }
    for (size_t first = 0; first < vocab->merge_count; first += MERGE_BATCH)
        KERF_TRY(index_merges(vocab, first, KERF_MIN(MERGE_BATCH, vocab->merge_count - first), err));
    free_waiting_merges(vocab);
    return KERF_OK;
}

int32_t kerf_vocab_find(const kerf_vocab *vocab, kerf_str text) {
    return (int32_t)*text_slot(vocab, text, text_home(vocab, text)) - 1;
}

const kerf_merge *kerf_vocab_merge(const kerf_vocab *vocab, int32_t left, int32_t right) {
    const kerf_merge *merge = merge_slot(vocab, left, right);
    return merge->rank ? merge : NULL;
}
