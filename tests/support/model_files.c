#include "support/model_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "support/test.h"

enum { GGUF_U32 = 4, GGUF_I32 = 5, GGUF_F32 = 6, GGUF_BOOL = 7, GGUF_STRING = 8, GGUF_ARRAY = 9 };

static void put32(kerf_buffer *out, uint32_t value) { kerf_buffer_append(out, &value, sizeof value); }
static void put64(kerf_buffer *out, uint64_t value) { kerf_buffer_append(out, &value, sizeof value); }

static void put_string(kerf_buffer *out, const char *text) {
    put64(out, strlen(text));
    kerf_buffer_puts(out, text);
}

static void pad(kerf_buffer *out, size_t alignment) {
    while (out->size % alignment && !out->failed) kerf_buffer_append(out, "", 1);
}

static void put_values(kerf_buffer *out, const test_tensor *tensor) {
    size_t values = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) values *= tensor->dims[i];
    const size_t size = kerf_dtype_row_bytes(tensor->type, values);
    void *random = tensor->data ? NULL : malloc(size + 1);
    require(tensor->data || random, "out of memory");
    if (random) kerf_dtype_random(random, tensor->type, values, XXH3_64bits(tensor->name, strlen(tensor->name)));
    kerf_buffer_append(out, random ? random : tensor->data, size);
    free(random);
}

static void move_to_end(kerf_buffer *out, kerf_buffer *part) {
    require(!part->failed, "out of memory");
    kerf_buffer_append(out, part->data, part->size);
    kerf_buffer_free(part);
}

static const char *write_and_free(const char *name, kerf_buffer *file) {
    require(!file->failed, "out of memory");
    const char *path = test_write(name, file->data, file->size);
    kerf_buffer_free(file);
    return path;
}

const char *test_write_safetensors(const char *name, const test_tensor *tensors, size_t count) {
    static const char *const type_names[] = {[KERF_F32] = "F32", [KERF_F16] = "F16", [KERF_BF16] = "BF16"};
    kerf_buffer header = {0}, data = {0}, file = {0};
    kerf_buffer_puts(&header, "{\"__metadata__\":{\"format\":\"pt\"}");
    for (const test_tensor *tensor = tensors; tensor != tensors + count; tensor++) {
        require(!kerf_dtype_is_quantized(tensor->type), "%s: safetensors holds floats only", tensor->name);
        kerf_buffer_printf(&header, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", tensor->name, type_names[tensor->type]);
        for (uint32_t i = 0; i < tensor->rank; i++)
            kerf_buffer_printf(&header, "%s%" PRIu64, i ? "," : "", tensor->dims[i]);
        const size_t begin = data.size;
        put_values(&data, tensor);
        kerf_buffer_printf(&header, "],\"data_offsets\":[%zu,%zu]}", begin, data.size);
    }
    kerf_buffer_puts(&header, "}");
    put64(&file, header.size);
    move_to_end(&file, &header);
    move_to_end(&file, &data);
    return write_and_free(name, &file);
}

void test_gguf_raw(test_gguf *gguf, const char *key, uint32_t type, const void *bytes, size_t size) {
    gguf->count++;
    put_string(&gguf->bytes, key);
    put32(&gguf->bytes, type);
    kerf_buffer_append(&gguf->bytes, bytes, size);
}

void test_gguf_u32(test_gguf *gguf, const char *key, uint32_t value) { test_gguf_raw(gguf, key, GGUF_U32, &value, 4); }
void test_gguf_f32(test_gguf *gguf, const char *key, float value) { test_gguf_raw(gguf, key, GGUF_F32, &value, 4); }
void test_gguf_bool(test_gguf *gguf, const char *key, bool value) { test_gguf_raw(gguf, key, GGUF_BOOL, &value, 1); }

void test_gguf_string(test_gguf *gguf, const char *key, const char *value) {
    test_gguf_raw(gguf, key, GGUF_STRING, NULL, 0);
    put_string(&gguf->bytes, value);
}

static void start_array(test_gguf *gguf, const char *key, uint32_t item_type, size_t count) {
    test_gguf_raw(gguf, key, GGUF_ARRAY, &item_type, sizeof item_type);
    put64(&gguf->bytes, count);
}

void test_gguf_strings(test_gguf *gguf, const char *key, const char *const *values, size_t count) {
    start_array(gguf, key, GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) put_string(&gguf->bytes, values[i]);
}

void test_gguf_i32s(test_gguf *gguf, const char *key, const int32_t *values, size_t count) {
    start_array(gguf, key, GGUF_I32, count);
    kerf_buffer_append(&gguf->bytes, values, count * sizeof *values);
}

void test_gguf_f32s(test_gguf *gguf, const char *key, const float *values, size_t count) {
    start_array(gguf, key, GGUF_F32, count);
    kerf_buffer_append(&gguf->bytes, values, count * sizeof *values);
}

const char *test_write_gguf(const char *name, test_gguf *gguf, const test_tensor *tensors, size_t count) {
    const size_t alignment = gguf->alignment ? gguf->alignment : 32;
    if (gguf->alignment) test_gguf_u32(gguf, "general.alignment", gguf->alignment);
    kerf_buffer file = {0}, data = {0};
    kerf_buffer_puts(&file, "GGUF");
    put32(&file, 3);
    put64(&file, count);
    put64(&file, gguf->count);
    move_to_end(&file, &gguf->bytes);
    *gguf = (test_gguf){0};
    for (size_t t = 0; t < count; t++) {
        put_string(&file, tensors[t].name);
        put32(&file, tensors[t].rank);
        for (uint32_t i = tensors[t].rank; i-- > 0;) put64(&file, tensors[t].dims[i]);
        put32(&file, kerf_dtypes[tensors[t].type].gguf_id);
        pad(&data, alignment);
        put64(&file, data.size);
        put_values(&data, &tensors[t]);
    }
    pad(&file, alignment);
    move_to_end(&file, &data);
    return write_and_free(name, &file);
}
