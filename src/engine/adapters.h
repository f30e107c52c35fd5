/* An engine's LoRA adapters, by name. */
#ifndef KERF_ENGINE_ADAPTERS_H
#define KERF_ENGINE_ADAPTERS_H

#include "engine/engine.h"

/* It does not change while it is held. */
typedef struct kerf_adapter {
    uint32_t number;  /* on the executor */
    uint32_t holders; /* its name and its requests; it is free with none */
    uint64_t serial;  /* no other adapter of the engine ever has it, so it can be part of a prefix's key */
    kerf_hash hash;
    bool changes_tower;                     /* so that it can serve only text */
    char name[KERF_ADAPTER_NAME_LIMIT + 1]; /* "" once it has lost its name, and for the model's own */
} kerf_adapter;

/* Before the executor is prepared: has it plan for adapters if it may need to, and loads those that it opens with. */
kerf_status kerf_adapters_open(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err);
void kerf_adapters_free(struct kerf_adapters *adapters);

/* NULL names the model's own. `*out` is NULL if it has none. */
kerf_status kerf_adapter_hold(kerf_adapter **out, kerf_engine *engine, const char *name, kerf_error *err);

/* Accepts a NULL adapter. */
void kerf_adapter_release(kerf_engine *engine, kerf_adapter *adapter);

#endif
