/* Seeded random LoRA adapters for the tiny models. */
#ifndef KERF_TESTS_TINY_ADAPTER_H
#define KERF_TESTS_TINY_ADAPTER_H

#include "support/model_files.h"

/* Zero means the default. */
typedef struct {
    uint64_t seed;
    uint32_t rank;            /* 4. lora_alpha is 8. */
    const char *targets;      /* a part of the names of the matrices to adapt; by default all the layers' plain ones */
    const char *extra_config; /* members that go last in adapter_config.json, and so replace earlier ones */
    test_tensor extra;        /* one more tensor, if it has a name */
} tiny_adapter;

/* Writes peft's two files to the folder test_path(name), naming the folder `base` as their model, and returns that
 * path. */
const char *tiny_adapter_write(const char *name, const char *base, const tiny_adapter *options);

#endif
