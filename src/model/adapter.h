/* A LoRA adapter's files, as peft or llama.cpp wrote them. Immutable once open. */
#ifndef KERF_MODEL_ADAPTER_H
#define KERF_MODEL_ADAPTER_H

#include "checkpoint/hash.h"
#include "circuit/lora.h"

enum {
    KERF_LORA_PAIR_LIMIT = 8192,
    KERF_LORA_NAME_LIMIT = 512,      /* bytes of a tensor's name */
    KERF_LORA_MATCH_LIMIT = 1 << 21, /* keys of a rank_pattern or an alpha_pattern, times the pairs */
};

typedef struct {
    kerf_lora lora;
    const char *base; /* the name of the model that it was made for, as kerf_model_open takes it; or NULL */
    kerf_hash hash;   /* of its factors and scales */
    kerf_arena arena;
} kerf_adapter_files;

/* `name` is a peft folder, a GGUF file or a hub name. With `within`, it is a path, and only files below that folder are
   read. A kind of adapter that is not plain LoRA is KERF_E_UNSUPPORTED. */
kerf_status kerf_adapter_files_open(kerf_adapter_files **out, const char *name, const char *within,
                                    const kerf_observer *observer, kerf_error *err);

/* Accepts NULL. */
void kerf_adapter_files_free(kerf_adapter_files *adapter);

#endif
