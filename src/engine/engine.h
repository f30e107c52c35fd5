/* The inside of an engine: an executor, a drafter, and the scheduler that gives them requests. Change its fields only
   while it has no requests. */
#ifndef KERF_ENGINE_ENGINE_H
#define KERF_ENGINE_ENGINE_H

#include "base/options.h"
#include "engine/encoder.h"
#include "kerf/kerf.h"
#include "model/model.h"
#include "speculate/drafter.h"
#include "vision/vision.h"

/* For checks: replaces the drafter's tokens. It writes at most `most` to follow the request's, and counts them. */
typedef struct {
    uint32_t (*write)(void *user, const kerf_request *request, int32_t *out, uint32_t most);
    void *user;
} kerf_draft_script;

/* With a drafter or a script, the executor must have the modes that verify. */
typedef struct {
    kerf_drafter *drafter;    /* or NULL */
    uint32_t length;          /* 0 adapts */
    kerf_draft_script script; /* off while `write` is NULL */
} kerf_speculation;

static inline bool kerf_speculation_is_on(const kerf_speculation *s) { return s->drafter || s->script.write; }

/* Which weights an engine has. */
typedef struct {
    bool is_updated;
    kerf_hash hash; /* of the model with them, if they are not its own */
} kerf_weights_version;

typedef struct kerf_scheduler kerf_scheduler;

struct kerf_engine {
    const kerf_model *model;
    kerf_executor *executor;
    kerf_speculation speculation;
    kerf_scheduler *scheduler;      /* NULL if the engine only plans, or has an encoder */
    kerf_encoder *encoder;          /* NULL if the model generates */
    kerf_vision *vision;            /* NULL unless it does */
    struct kerf_adapters *adapters; /* NULL if it can have none */
    struct kerf_updates *updates;
    pthread_mutex_t change_lock;  /* is held by each call of update.h that loads, pauses or resumes */
    kerf_weights_version version; /* changes under both that lock and the scheduler's */

    /* The public report. The engine writes it, and never reads it. */
    kerf_engine_info info;
    const kerf_share *shares[KERF_SHARD_LIMIT];
    char system_fingerprint[24];
};

static inline kerf_status kerf_engine_check_runs(const kerf_engine *self, kerf_error *err) {
    KERF_TRY(kerf_model_need_task(self->model, KERF_TASK_GENERATE, err));
    return self->scheduler ? KERF_OK : kerf_fail(err, KERF_E_ARGUMENT, "this engine has plans, but cannot run them");
}

static inline kerf_status kerf_engine_check_updatable(const kerf_engine *self, kerf_error *err) {
    KERF_TRY(kerf_engine_check_runs(self, err));
    if (self->executor->split) return kerf_fail(err, KERF_E_UNSUPPORTED, "an engine on several ranks takes no updates");
    if (self->executor->options.flags & KERF_ENGINE_UPDATES) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "the engine was opened without KERF_ENGINE_UPDATES");
}

/* kerf_engine_open, in another engine's device context or without timings. */
kerf_status kerf_engine_open_with(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                  kerf_executor_setup setup, kerf_error *err);

/* kerf_engine_open with estimated picks: it reads no store or bundle. */
static inline kerf_status kerf_engine_open_untuned(kerf_engine **out, const kerf_model *model,
                                                   const kerf_engine_options *options, kerf_error *err) {
    return kerf_engine_open_with(out, model, options, (kerf_executor_setup){.reads_timings = false}, err);
}

/* Prepares the executor again, and updates `info`. The engine must have no requests; its prefix cache and counters
   start afresh. After a failure it takes no requests until a call succeeds. */
kerf_status kerf_engine_replan(kerf_engine *engine, kerf_policy policy, const kerf_observer *observer, kerf_error *err);

/* Sets `system_fingerprint` and `reproducible` for the executor's plans. */
kerf_status kerf_engine_fingerprint(kerf_engine *engine, kerf_error *err);

#endif
