/* Hashes of what a model's files say, however they were saved: line endings, spacing, the order of keys, how tensors
   are split among files, and paths do not count. */
#ifndef KERF_CHECKPOINT_HASH_H
#define KERF_CHECKPOINT_HASH_H

#include <xxhash.h>

#include "checkpoint/checkpoint.h"

typedef XXH128_hash_t kerf_hash;

/* Joins parts whose order counts. */
static inline kerf_hash kerf_hash_join(kerf_hash a, kerf_hash b) { return XXH3_128bits((kerf_hash[]){a, b}, 32); }

/* Joins parts in any order. */
static inline kerf_hash kerf_hash_add(kerf_hash a, kerf_hash b) {
    return (kerf_hash){a.low64 + b.low64, a.high64 + b.high64};
}

/* Hashes the config and the generation config, or a GGUF's metadata without its tokenizer's arrays. */
kerf_hash kerf_hash_configs(const kerf_checkpoint *checkpoint);

kerf_status kerf_hash_tokenizer_arrays(kerf_hash *out, const kerf_checkpoint *checkpoint, kerf_error *err);

/* Hashes a file as JSON if `name` ends in .json and it parses, and else as text. */
kerf_status kerf_hash_text(kerf_hash *out, const char *name, const char *text, size_t size, kerf_error *err);

/* A tensor is hashed in pieces, so that threads can share it. Its hash is their sum. */
size_t kerf_hash_piece_count(const kerf_tensor *tensor);
kerf_hash kerf_hash_piece(const kerf_tensor *tensor, size_t piece);

#endif
