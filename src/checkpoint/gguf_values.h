/* The typed values of a GGUF header, read through a cursor that cannot leave the file. */
#ifndef KERF_CHECKPOINT_GGUF_VALUES_H
#define KERF_CHECKPOINT_GGUF_VALUES_H

#include "checkpoint/reader.h"

enum {
    KERF_GGUF_NAME_LIMIT = 1024, /* bytes of a key or a tensor's name */
    KERF_GGUF_STRING_LIMIT = 64 << 20,
    KERF_GGUF_ARRAY_LIMIT = 1 << 24, /* items */
    KERF_GGUF_VALUE_LIMIT = 1 << 20, /* keys, and items of arrays outside "tokenizer." */
    KERF_GGUF_DEPTH_LIMIT = 8,
};

typedef struct {
    const char *path;
    kerf_mapping file;
    size_t at;
    size_t values; /* counted against KERF_GGUF_VALUE_LIMIT */
    kerf_error *err;
    kerf_json_doc *doc;  /* holds the values that are read */
    kerf_reader *reader; /* NULL once the header has been read through */
} kerf_gguf_cursor;

/* An unsigned integer of `size` bytes. */
kerf_status kerf_gguf_integer(uint64_t *out, kerf_gguf_cursor *cursor, size_t size);

kerf_status kerf_gguf_name(char out[KERF_GGUF_NAME_LIMIT + 1], kerf_gguf_cursor *cursor);

/* Checks an array, and moves past it. */
kerf_status kerf_gguf_skip_array(kerf_gguf_cursor *cursor);

/* Adds one key to `config`, unless it is a tokenizer's array, and its offset to `arrays` if it is any array. */
kerf_status kerf_gguf_pair(kerf_json *config, kerf_json *arrays, kerf_gguf_cursor *cursor);

#endif
