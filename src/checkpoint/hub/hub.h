/* Models by hub name, in the standard Hugging Face cache. */
#ifndef KERF_CHECKPOINT_HUB_HUB_H
#define KERF_CHECKPOINT_HUB_HUB_H

#include "base/buffer.h"
#include "checkpoint/checkpoint.h"

typedef struct {
    const kerf_observer *observer;
    bool pulls;         /* moves the name to the hub's newest commit, and checks each cached file against its hash */
    bool is_offline;    /* makes no request, whatever the environment says */
    bool peeks;         /* writes nothing, not even a pin; needs `is_offline` */
    bool skips_weights; /* downloads none; needs `check` */
    /* If not NULL, checks the model by its text files and its weights' headers, before any weights are downloaded. */
    kerf_status (*check)(const void *user, const kerf_checkpoint *headers, kerf_error *err);
    const void *user;
    uint32_t pause_ms; /* before a request's first retry; 0 means one second */
} kerf_hub_options;

typedef struct {
    kerf_buffer path;
    kerf_checkpoint *headers; /* NULL unless weights are missing, because they were skipped or refused */
    kerf_error refusal;       /* what `check` said */
} kerf_hub_model;

/* A path that exists is itself. A hub name comes from the cache, and what is missing there is downloaded. `out` is
   zeroed, and is freed even after a failure. */
kerf_status kerf_hub_resolve(kerf_hub_model *out, const char *name, const kerf_hub_options *options, kerf_error *err);
void kerf_hub_model_free(kerf_hub_model *model);

#endif
