/* Hashes of models' files, remembered beside the store so that a start need not read all the weights twice. */
#ifndef KERF_STORE_HASHES_H
#define KERF_STORE_HASHES_H

#include <xxhash.h>

#include "base/error.h"

/* `slot` names a model, and holds one hash. `key` stands for the state of its files, and must match too. */
typedef struct {
    uint64_t slot;
    XXH128_hash_t key;
} kerf_hash_label;

/* An entry that is missing, damaged or cannot be written costs only time, so neither fails. */
bool kerf_hashes_get(XXH128_hash_t *out, kerf_hash_label label);
void kerf_hashes_put(kerf_hash_label label, XXH128_hash_t hash);

#endif
