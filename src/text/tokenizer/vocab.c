#include "text/tokenizer/vocab.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"

void kerf_vocab_free(kerf_vocab *vocab) {
    kerf_buffer_free(&vocab->text);
    free(vocab->tokens);
    free(vocab->index);
    free(vocab->merges);
}

kerf_status kerf_vocab_set(kerf_vocab *vocab, int64_t id, kerf_slice text, kerf_error *err) {
    if (id < 0 || id >= KERF_TOKEN_ID_LIMIT)
        return kerf_fail(err, id < 0 ? KERF_E_FORMAT : KERF_E_LIMIT, "the id %lld of '%.*s' is outside 0 to %d",
                         (long long)id, KERF_SLICE_SHOWN(text), KERF_TOKEN_ID_LIMIT - 1);
    if (text.size > KERF_TOKEN_SIZE_LIMIT || vocab->text.size > KERF_VOCAB_TEXT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "token %lld passes the limit of %d bytes a token, or %d in all",
                         (long long)id, KERF_TOKEN_SIZE_LIMIT, KERF_VOCAB_TEXT_LIMIT);
    if (!KERF_RESERVE(vocab->tokens, vocab->capacity, (size_t)id + 1)) return kerf_fail_memory(err);
    while (vocab->count <= (size_t)id) vocab->tokens[vocab->count++] = (kerf_token){0};
    const kerf_slice known = kerf_vocab_text(vocab, (size_t)id);
    if (kerf_slice_equal(known, text)) return KERF_OK;
    if (known.size)
        return kerf_fail(err, KERF_E_FORMAT, "the id %lld is given to both '%.*s' and '%.*s'", (long long)id,
                         KERF_SLICE_SHOWN(known), KERF_SLICE_SHOWN(text));
    vocab->tokens[id] = (kerf_token){.start = (uint32_t)vocab->text.size, .size = (uint16_t)text.size};
    kerf_buffer_append(&vocab->text, text.data, text.size);
    return vocab->text.failed ? kerf_fail_memory(err) : KERF_OK;
}

/* Scales a hash to a table of fewer than 2^32 slots. */
static size_t first_slot(uint64_t hash, size_t slots) { return (size_t)((hash >> 32) * slots >> 32); }

static uint32_t *text_slot(const kerf_vocab *vocab, kerf_slice text) {
    size_t at = first_slot(XXH3_64bits_withSeed(text.data, text.size, vocab->seed), vocab->index_size);
    while (vocab->index[at] && !kerf_slice_equal(kerf_vocab_text(vocab, vocab->index[at] - 1), text))
        if (++at == vocab->index_size) at = 0;
    return &vocab->index[at];
}

static kerf_merge *merge_slot(const kerf_vocab *vocab, int32_t left, int32_t right) {
    size_t at = first_slot(kerf_mix64(((uint64_t)left << 32 | (uint64_t)right) ^ vocab->seed), vocab->merge_slots);
    while (vocab->merges[at].rank && (vocab->merges[at].left != left || vocab->merges[at].right != right))
        if (++at == vocab->merge_slots) at = 0;
    return &vocab->merges[at];
}

kerf_status kerf_vocab_index(kerf_vocab *vocab, size_t merge_count, kerf_error *err) {
    if (vocab->text.size == 0) return kerf_fail(err, KERF_E_FORMAT, "the vocabulary is empty");
    if (merge_count > KERF_TOKEN_ID_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more merges than the limit of %d", KERF_TOKEN_ID_LIMIT);
    vocab->seed = kerf_mix64((uint64_t)kerf_now_ns());
    vocab->index_size = vocab->count * 3;
    vocab->merge_slots = merge_count + merge_count / 2 + 1;
    vocab->index = calloc(vocab->index_size, sizeof *vocab->index);
    vocab->merges = calloc(vocab->merge_slots, sizeof *vocab->merges);
    if (!vocab->index || !vocab->merges) return kerf_fail_memory(err);
    for (size_t id = 0; id < vocab->count; id++)
        if (vocab->tokens[id].size) *text_slot(vocab, kerf_vocab_text(vocab, id)) = (uint32_t)id + 1;
    return KERF_OK;
}

int32_t kerf_vocab_find(const kerf_vocab *vocab, kerf_slice text) { return (int32_t)*text_slot(vocab, text) - 1; }

kerf_status kerf_vocab_add_merge(kerf_vocab *vocab, kerf_slice joined, size_t left_size, kerf_error *err) {
    const kerf_slice parts[] = {{joined.data, left_size}, kerf_slice_cut(joined, left_size, joined.size), joined};
    int32_t ids[KERF_COUNT(parts)];
    vocab->merge_count++;
    for (size_t i = 0; i < KERF_COUNT(parts); i++) {
        ids[i] = kerf_vocab_find(vocab, parts[i]);
        if (ids[i] < 0)
            return kerf_fail(err, KERF_E_FORMAT, "merge %u needs '%.*s', which is not in the vocabulary",
                             vocab->merge_count, KERF_SLICE_SHOWN(parts[i]));
    }
    *merge_slot(vocab, ids[0], ids[1]) = (kerf_merge){ids[0], ids[1], ids[2], vocab->merge_count};
    return KERF_OK;
}

const kerf_merge *kerf_vocab_merge(const kerf_vocab *vocab, int32_t left, int32_t right) {
    const kerf_merge *merge = merge_slot(vocab, left, right);
    return merge->rank ? merge : NULL;
}
