#include "base/float16.h"
#include "export/export.h"

void kerf_gguf_put_integer(kerf_buffer *out, uint64_t value, size_t size) { kerf_buffer_append(out, &value, size); }

void kerf_gguf_put_string(kerf_buffer *out, kerf_str text) {
    kerf_gguf_put_integer(out, text.size, 8);
    kerf_buffer_append(out, text.data, text.size);
}

void kerf_gguf_put_number(kerf_buffer *out, kerf_gguf_type type, double value) {
    const uint64_t bits = type == KERF_GGUF_F32 ? kerf_float_bits((float)value) : (uint64_t)(int64_t)value;
    kerf_gguf_put_integer(out, bits, type == KERF_GGUF_BOOL ? 1 : 4);
}

static void put_key(kerf_export *e, const char *key, kerf_gguf_type type) {
    e->key_count++;
    kerf_gguf_put_string(&e->metadata, kerf_str_of(key));
    kerf_gguf_put_integer(&e->metadata, type, 4);
}

void kerf_export_number(kerf_export *e, const char *key, kerf_gguf_type type, double value) {
    put_key(e, key, type);
    kerf_gguf_put_number(&e->metadata, type, value);
}

void kerf_export_string(kerf_export *e, const char *key, kerf_str text) {
    put_key(e, key, KERF_GGUF_STRING);
    kerf_gguf_put_string(&e->metadata, text);
}

void kerf_export_array(kerf_export *e, const char *key, kerf_gguf_type type, size_t count) {
    put_key(e, key, KERF_GGUF_ARRAY);
    kerf_gguf_put_integer(&e->metadata, type, 4);
    kerf_gguf_put_integer(&e->metadata, count, 8);
}

kerf_export_tensor *kerf_export_add_tensor(kerf_export *e, const char *name) {
    if (!KERF_RESERVE(e->tensors, e->tensor_capacity, e->tensor_count + 1)) return NULL;
    e->tensors[e->tensor_count] = (kerf_export_tensor){.name = name};
    return &e->tensors[e->tensor_count++];
}
