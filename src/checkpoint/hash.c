/* Any change to these hashes changes every model_digest, and needs a new version of the remembered hashes. */
#include "checkpoint/hash.h"

#include <string.h>

#include "checkpoint/gguf_values.h"
#include "checkpoint/names.h"
#include "checkpoint/packed/packing.h"
#include "checkpoint/residency.h"

enum { PIECE_BYTES = 4 << 20 };

typedef struct {
    kerf_hash sum, key;
    bool is_object, skips; /* `skips` is for the member that `key` names */
} open_value;

typedef struct {
    open_value open[KERF_JSON_DEPTH_LIMIT + 1]; /* the first is like an array that holds the root */
    size_t depth;
    bool is_config; /* its keys are settings, and not tokens */
} json_hasher;

static kerf_hash hash_string(const char *text) { return XXH3_128bits(text, strlen(text)); }

/* Keys that say where or how the files were saved. */
static bool is_incidental(const char *key, size_t size) {
    static const char *const keys[] = {
        "_name_or_path",     "name_or_path",          "tokenizer_file",
        "vocab_file",        "merges_file",           "special_tokens_map_file",
        "split.no",          "split.count",           "split.tensors.count",
        "general.alignment", "quantize.imatrix.file", "quantize.imatrix.dataset",
    };
    for (size_t i = 0; i < KERF_COUNT(keys); i++)
        if (strlen(keys[i]) == size && memcmp(keys[i], key, size) == 0) return true;
    return false;
}

static kerf_hash hash_scalar(kerf_json_type type, const char *text, size_t size) {
    if (type != KERF_JSON_INTEGER && type != KERF_JSON_REAL)
        return XXH3_128bits_withSeed(text, type == KERF_JSON_NULL ? 0 : size, type);
    const double value = kerf_json_real_read(text, size);
    return XXH3_128bits_withSeed(&value, sizeof value, KERF_JSON_REAL);
}

static kerf_status take_event(void *user, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    json_hasher *hasher = user;
    open_value *top = &hasher->open[hasher->depth];
    if (event == KERF_JSON_ARRAY || event == KERF_JSON_OBJECT) {
        if (hasher->depth == KERF_JSON_DEPTH_LIMIT) return kerf_fail(err, KERF_E_LIMIT, "JSON is nested too deep");
        hasher->open[++hasher->depth] = (open_value){.sum.low64 = event, .is_object = event == KERF_JSON_OBJECT};
    } else if (event == KERF_JSON_KEY) {
        top->key = XXH3_128bits(text, size);
        top->skips = hasher->is_config && is_incidental(text, size);
    } else {
        const kerf_hash value = event == KERF_JSON_END ? top->sum : hash_scalar(event, text, size);
        if (event == KERF_JSON_END) top = &hasher->open[--hasher->depth];
        if (!top->is_object)
            top->sum = kerf_hash_join(top->sum, value);
        else if (!top->skips)
            top->sum = kerf_hash_add(top->sum, kerf_hash_join(top->key, value));
    }
    return KERF_OK;
}

/* A tree that was parsed is within the limit of depth. */
static void take_tree(json_hasher *hasher, const kerf_json *value) {
    const bool is_container = kerf_json_is_container(value);
    take_event(hasher, kerf_json_type_of(value), kerf_json_text(value), value && !is_container ? value->size : 0, NULL);
    for (size_t i = 0; value && i < kerf_json_count(value); i++) {
        const kerf_json_member *member = &value->members[i];
        if (member->key) take_event(hasher, KERF_JSON_KEY, member->key, strlen(member->key), NULL);
        take_tree(hasher, member->value);
    }
    if (is_container) take_event(hasher, KERF_JSON_END, "", 0, NULL);
}

kerf_hash kerf_hash_configs(const kerf_checkpoint *checkpoint) {
    json_hasher hasher = {.is_config = true};
    take_tree(&hasher, checkpoint->config);
    take_tree(&hasher, checkpoint->generation_config);
    return hasher.open[0].sum;
}

kerf_status kerf_hash_tokenizer_arrays(kerf_hash *out, const kerf_checkpoint *checkpoint, kerf_error *err) {
    const kerf_reader *reader = (const kerf_reader *)checkpoint;
    *out = (kerf_hash){0};
    KERF_JSON_EACH(array, reader->gguf_arrays) {
        if (kerf_json_get(checkpoint->config, array->key)) continue;
        const size_t start = kerf_json_uint64(array->value);
        kerf_gguf_cursor cursor = {.path = checkpoint->path, .file = reader->gguf, .at = start, .err = err};
        KERF_TRY(kerf_gguf_skip_array(&cursor));
        const kerf_hash items = XXH3_128bits(cursor.file.data + start, cursor.at - start);
        *out = kerf_hash_add(*out, kerf_hash_join(hash_string(array->key), items));
    }
    return KERF_OK;
}

static kerf_hash hash_lines(const char *text, size_t size) {
    kerf_hash hash = {0};
    size_t at = 0;
    kerf_text_start(&at, text, size, "", NULL);
    for (size_t end = 0; at <= size; at = end + 1) {
        for (end = at; end < size && text[end] != '\n';) end++;
        const bool has_return = end > at && end < size && text[end - 1] == '\r';
        hash = kerf_hash_join(hash, XXH3_128bits(text + at, end - at - has_return));
    }
    return hash;
}

kerf_status kerf_hash_text(kerf_hash *out, const char *name, const char *text, size_t size, kerf_error *err) {
    json_hasher hasher = {.is_config = kerf_name_ends_with(name, "config.json")};
    const kerf_status status = kerf_name_ends_with(name, ".json")
                                   ? kerf_json_scan(text, size, name, take_event, &hasher, NULL)
                                   : KERF_E_FORMAT;
    if (status == KERF_E_MEMORY) return kerf_fail_memory(err);
    *out = kerf_hash_join(hash_string(name), status == KERF_OK ? hasher.open[0].sum : hash_lines(text, size));
    return KERF_OK;
}

size_t kerf_hash_piece_count(const kerf_tensor *tensor) { return KERF_MAX(kerf_div_up(tensor->bytes, PIECE_BYTES), 1); }

kerf_hash kerf_hash_piece(const kerf_tensor *tensor, size_t piece) {
    const size_t at = piece * PIECE_BYTES, size = KERF_MIN(tensor->bytes - at, PIECE_BYTES);
    uint64_t place[8] = {piece, tensor->rank};
    kerf_packing_describe(place + 2, tensor->packing);
    memcpy(place + 4, tensor->dims, tensor->rank * sizeof *tensor->dims);
    /* How a packed tensor is held is no part of the model, so all count as one type. */
    const char *type =
        tensor->foreign_type ? tensor->foreign_type : kerf_dtypes[tensor->packing ? KERF_BF16 : tensor->type].name;
    const kerf_hash about = kerf_hash_join(hash_string(tensor->name), hash_string(type));
    const kerf_hash values = XXH3_128bits(tensor->data + at, size);
    kerf_tensor_release(tensor, at, at + size);
    return kerf_hash_join(kerf_hash_join(about, XXH3_128bits(place, sizeof place)), values);
}
