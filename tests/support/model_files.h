/* Writers of small safetensors and GGUF files. */
#ifndef KERF_TESTS_MODEL_FILES_H
#define KERF_TESTS_MODEL_FILES_H

#include "base/buffer.h"
#include "checkpoint/dtype.h"

typedef struct {
    const char *name;
    kerf_dtype type;
    uint32_t rank;
    uint64_t dims[4]; /* outermost first */
    const void *data; /* in `type`; NULL for random values that depend on the name, type and size alone */
} test_tensor;

/* The writers put the file at test_path(name), and return that path. */
const char *test_write_safetensors(const char *name, const test_tensor *tensors, size_t count);

/* A GGUF file's metadata, gathered key by key. A zeroed one is empty. */
typedef struct {
    kerf_buffer bytes;
    uint64_t count;
    uint32_t alignment; /* 0 for the default */
} test_gguf;

void test_gguf_u32(test_gguf *gguf, const char *key, uint32_t value);
void test_gguf_f32(test_gguf *gguf, const char *key, float value);
void test_gguf_bool(test_gguf *gguf, const char *key, bool value);
void test_gguf_string(test_gguf *gguf, const char *key, const char *value);
void test_gguf_strings(test_gguf *gguf, const char *key, const char *const *values, size_t count);
void test_gguf_i32s(test_gguf *gguf, const char *key, const int32_t *values, size_t count);
void test_gguf_f32s(test_gguf *gguf, const char *key, const float *values, size_t count);
/* Any value, as its GGUF type number and its bytes. */
void test_gguf_raw(test_gguf *gguf, const char *key, uint32_t type, const void *bytes, size_t size);

/* Leaves `gguf` empty. */
const char *test_write_gguf(const char *name, test_gguf *gguf, const test_tensor *tensors, size_t count);

#endif
