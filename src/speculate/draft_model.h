/* Drafts from a smaller model, which has an executor and KV pages of its own. */
#ifndef KERF_SPECULATE_DRAFT_MODEL_H
#define KERF_SPECULATE_DRAFT_MODEL_H

#include <pthread.h>

#include "speculate/drafter.h"

typedef struct {
    kerf_drafter drafter;
    kerf_model *model;
    pthread_mutex_t lock; /* guards `kv`. It is taken after the scheduler's, and is not held while a round runs. */
    kerf_kv kv;
    kerf_sampler sampler;

    /* The round in hand. */
    kerf_mode mode;
    int32_t *tokens;
    uint32_t rows, count;
    kerf_span spans[KERF_VERIFY_ROWS];
    kerf_draft *drafts[KERF_VERIFY_ROWS]; /* one for each span */
} kerf_draft_model;

extern const kerf_drafter_ops kerf_draft_model_ops;

kerf_status kerf_draft_model_open(kerf_drafter **out, const kerf_executor *target, const kerf_model *model,
                                  kerf_engine_options options, kerf_error *err);

#endif
