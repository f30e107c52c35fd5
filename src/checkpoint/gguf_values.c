#include "checkpoint/gguf_values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"

enum { U8, I8, U16, I16, U32, I32, F32, BOOLEAN, STRING, ARRAY, U64, I64, F64, TYPE_COUNT };

/* For a string or an array, the least that it takes. */
static const uint8_t type_sizes[TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

static kerf_status need(const kerf_gguf_cursor *cursor, size_t size) {
    if (size <= cursor->file.size - cursor->at)
        return cursor->reader ? kerf_reader_need(cursor->reader, cursor->at + size, cursor->err) : KERF_OK;
    return kerf_fail(cursor->err, KERF_E_FORMAT, "%s: the file is cut short: expected at least %zu bytes, found %zu",
                     cursor->path, cursor->at + size, cursor->file.size);
}

static kerf_status at_most(const kerf_gguf_cursor *cursor, uint64_t count, size_t limit, const char *what) {
    if (count <= limit) return KERF_OK;
    return kerf_fail(cursor->err, KERF_E_LIMIT, "%s: near byte %zu: %" PRIu64 " %s are over the limit of %zu",
                     cursor->path, cursor->at, count, what, limit);
}

kerf_status kerf_gguf_integer(uint64_t *out, kerf_gguf_cursor *cursor, size_t size) {
    *out = 0;
    KERF_TRY(need(cursor, size));
    memcpy(out, cursor->file.data + cursor->at, size);
    cursor->at += size;
    return KERF_OK;
}

static kerf_status read_string(kerf_str *out, kerf_gguf_cursor *cursor) {
    uint64_t size = 0;
    KERF_TRY(kerf_gguf_integer(&size, cursor, 8));
    KERF_TRY(at_most(cursor, size, KERF_GGUF_STRING_LIMIT, "bytes in a string"));
    KERF_TRY(need(cursor, size));
    *out = (kerf_str){(const char *)cursor->file.data + cursor->at, size};
    cursor->at += size;
    return KERF_OK;
}

kerf_status kerf_gguf_name(char out[KERF_GGUF_NAME_LIMIT + 1], kerf_gguf_cursor *cursor) {
    kerf_str name;
    KERF_TRY(read_string(&name, cursor));
    KERF_TRY(at_most(cursor, name.size, KERF_GGUF_NAME_LIMIT, "bytes in a name"));
    if (!name.size || memchr(name.data, 0, name.size))
        return kerf_fail(cursor->err, KERF_E_FORMAT, "%s: near byte %zu: a name is empty or holds a NUL", cursor->path,
                         cursor->at);
    memcpy(out, name.data, name.size);
    out[name.size] = 0;
    return KERF_OK;
}

static kerf_status read_type(uint64_t *type, kerf_gguf_cursor *cursor) {
    KERF_TRY(kerf_gguf_integer(type, cursor, 4));
    if (*type < TYPE_COUNT) return KERF_OK;
    return kerf_fail(cursor->err, KERF_E_FORMAT, "%s: near byte %zu: unknown value type %" PRIu64, cursor->path,
                     cursor->at, *type);
}

static kerf_status read_array_head(uint64_t *type, uint64_t *count, kerf_gguf_cursor *cursor) {
    KERF_TRY(read_type(type, cursor));
    KERF_TRY(kerf_gguf_integer(count, cursor, 8));
    KERF_TRY(at_most(cursor, *count, KERF_GGUF_ARRAY_LIMIT, "items in an array"));
    return need(cursor, *count * type_sizes[*type]);
}

static int64_t integer_of(uint64_t type, uint64_t bits) {
    return type == I8 ? (int8_t)bits : type == I16 ? (int16_t)bits : type == I32 ? (int32_t)bits : (int64_t)bits;
}

static double number_of(uint64_t type, uint64_t bits) {
    if (type == F32) return kerf_bits_float((uint32_t)bits);
    if (type != F64) return type == U64 ? (double)bits : (double)integer_of(type, bits);
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static const kerf_json *scalar_json(kerf_json_doc *doc, uint64_t type, uint64_t bits) {
    if (type == BOOLEAN) return kerf_json_new_bool(doc, bits != 0);
    if (type == F32 || type == F64) return kerf_json_new_real(doc, number_of(type, bits));
    return type == U64 ? kerf_json_new_uint(doc, bits) : kerf_json_new_int(doc, integer_of(type, bits));
}

static kerf_status read_value(const kerf_json **out, kerf_gguf_cursor *cursor, uint64_t type, size_t depth);

static kerf_status read_array(const kerf_json **out, kerf_gguf_cursor *cursor, size_t depth) {
    uint64_t type = 0, count = 0;
    KERF_TRY(at_most(cursor, depth, KERF_GGUF_DEPTH_LIMIT, "nested arrays"));
    KERF_TRY(read_array_head(&type, &count, cursor));
    kerf_json *array = out ? kerf_json_new_array(cursor->doc) : NULL;
    for (uint64_t i = 0; i < count; i++) {
        const kerf_json *item = NULL;
        KERF_TRY(read_value(out ? &item : NULL, cursor, type, depth));
        if (out) kerf_json_push(cursor->doc, array, item);
    }
    if (out) *out = array;
    return KERF_OK;
}

/* With no `out`, the value is checked and skipped. */
static kerf_status read_value(const kerf_json **out, kerf_gguf_cursor *cursor, uint64_t type, size_t depth) {
    if (out) KERF_TRY(at_most(cursor, ++cursor->values, KERF_GGUF_VALUE_LIMIT, "metadata values"));
    if (type == ARRAY) return read_array(out, cursor, depth + 1);
    kerf_str text = {0};
    uint64_t bits = 0;
    KERF_TRY(type == STRING ? read_string(&text, cursor) : kerf_gguf_integer(&bits, cursor, type_sizes[type]));
    if (!out) return KERF_OK;
    *out = type == STRING ? kerf_json_new_scalar(cursor->doc, KERF_JSON_STRING, text.data, text.size)
                          : scalar_json(cursor->doc, type, bits);
    return *out ? KERF_OK : kerf_fail_memory(cursor->err);
}

kerf_status kerf_gguf_skip_array(kerf_gguf_cursor *cursor) { return read_value(NULL, cursor, ARRAY, 0); }

kerf_status kerf_gguf_pair(kerf_json *config, kerf_json *arrays, kerf_gguf_cursor *cursor) {
    char key[KERF_GGUF_NAME_LIMIT + 1];
    uint64_t type = 0;
    KERF_TRY(kerf_gguf_name(key, cursor));
    if (kerf_json_get(config, key) || kerf_json_get(arrays, key))
        return kerf_fail(cursor->err, KERF_E_FORMAT, "%s: key %s appears twice", cursor->path, key);
    KERF_TRY(read_type(&type, cursor));
    if (type == ARRAY) {
        kerf_json_put(cursor->doc, arrays, key, kerf_json_new_uint(cursor->doc, cursor->at));
        KERF_TRY(kerf_json_doc_status(cursor->doc, cursor->err));
        if (kerf_starts_with(key, "tokenizer.")) {
            KERF_TRY(at_most(cursor, ++cursor->values, KERF_GGUF_VALUE_LIMIT, "metadata values"));
            return kerf_gguf_skip_array(cursor);
        }
    }
    const kerf_json *value = NULL;
    KERF_TRY(read_value(&value, cursor, type, 0));
    kerf_json_put(cursor->doc, config, key, value);
    return kerf_json_doc_status(cursor->doc, cursor->err);
}

/* Leaves the cursor at the first item. `*count` is 0 if the key is absent. */
static kerf_status open_array(kerf_gguf_cursor *cursor, uint64_t *type, uint64_t *count,
                              const kerf_checkpoint *checkpoint, const char *key, bool strings, kerf_error *err) {
    const kerf_reader *reader = (const kerf_reader *)checkpoint;
    *count = 0;
    if (checkpoint->format != KERF_CHECKPOINT_GGUF) return KERF_OK;
    const kerf_json *offset = kerf_json_get(reader->gguf_arrays, key);
    if (!offset && !kerf_json_get(checkpoint->config, key)) return KERF_OK;
    if (offset) {
        *cursor = (kerf_gguf_cursor){checkpoint->path, reader->gguf, kerf_json_uint64(offset), 0, err, NULL, NULL};
        KERF_TRY(read_array_head(type, count, cursor));
        if (!*count || (*type != ARRAY && (*type == STRING) == strings)) return KERF_OK;
    }
    return kerf_fail(err, KERF_E_FORMAT, "%s: %s is not an array of %s", checkpoint->path, key,
                     strings ? "strings" : "numbers");
}

kerf_status kerf_checkpoint_strings(kerf_str **out, size_t *count, const kerf_checkpoint *checkpoint, const char *key,
                                    kerf_error *err) {
    *out = NULL, *count = 0;
    kerf_gguf_cursor cursor = {0};
    uint64_t type = 0, items = 0;
    KERF_TRY(open_array(&cursor, &type, &items, checkpoint, key, true, err));
    if (!items) return KERF_OK;
    kerf_str *strings = calloc(items, sizeof *strings);
    kerf_status status = strings ? KERF_OK : kerf_fail_memory(err);
    for (size_t i = 0; i < items && status == KERF_OK; i++) status = read_string(&strings[i], &cursor);
    if (status == KERF_OK)
        *out = strings, *count = items;
    else
        free(strings);
    return status;
}

kerf_status kerf_checkpoint_numbers(double **out, size_t *count, const kerf_checkpoint *checkpoint, const char *key,
                                    kerf_error *err) {
    *out = NULL, *count = 0;
    kerf_gguf_cursor cursor = {0};
    uint64_t type = 0, items = 0;
    KERF_TRY(open_array(&cursor, &type, &items, checkpoint, key, false, err));
    if (!items) return KERF_OK;
    *out = calloc(items, sizeof **out);
    if (!*out) return kerf_fail_memory(err);
    for (*count = 0; *count < items; ++*count) {
        uint64_t bits = 0;
        memcpy(&bits, cursor.file.data + cursor.at + *count * type_sizes[type], type_sizes[type]);
        (*out)[*count] = number_of(type, bits);
    }
    return KERF_OK;
}
