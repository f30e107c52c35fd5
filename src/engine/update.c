/* New weights in place, and pausing. Each holds back new requests and runs the earlier ones to their end, so that the
   executor is its own, and no request sees two versions of the weights. */
#include "engine/update.h"

#include <stdlib.h>

#include "engine/scheduler.h"
#include "executor/weights.h"
#include "model/digest.h"
#include "model/given_tensors.h"

/* Weights from one update. */
typedef struct {
    kerf_checkpoint *files; /* NULL if they are the caller's tensors */
    kerf_weight_set set;
} new_weights;

/* Under the engine's change_lock. */
typedef struct kerf_updates {
    char *circuit_path;
    new_weights last; /* kept only if they are in files, from which they can be read again */
    bool is_paused, lacks_workspace, lacks_weights;
} kerf_updates;

static void free_weights(new_weights *weights) {
    kerf_checkpoint_free(weights->files);
    kerf_arena_free(&weights->set.arena);
    *weights = (new_weights){0};
}

kerf_status kerf_updates_open(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err) {
    kerf_updates *self = engine->updates = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    if (kerf_engine_check_updatable(engine, NULL) != KERF_OK) return KERF_OK;
    if (options->circuit_path) self->circuit_path = strdup(options->circuit_path);
    if (options->circuit_path && !self->circuit_path) return kerf_fail_memory(err);
    return kerf_model_keep_text_hashes(engine->model, err); /* a trainer may save over the model's folder */
}

void kerf_updates_free(kerf_updates *updates) {
    if (!updates) return;
    free_weights(&updates->last);
    free(updates->circuit_path);
    free(updates);
}

static kerf_status open_files(kerf_checkpoint **out, const kerf_update_options *options, kerf_error *err) {
    KERF_TRY(kerf_checkpoint_open_within(out, options->path, options->within, err));
    if ((*out)->format == KERF_CHECKPOINT_BARE_CONFIG)
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: a config has no weights, so name its folder", options->path);
    if (!(*out)->has_adapter) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: a LoRA adapter lies beside the weights, and an update loads none",
                     options->path);
}

/* Reads every value, so that the writing meets no fault of theirs. */
static kerf_status examine(new_weights *out, kerf_hash *hash, kerf_engine *engine, const kerf_update_options *options,
                           kerf_error *err) {
    if (!options->path == !options->tensors)
        return kerf_fail(err, KERF_E_ARGUMENT, "an update has either a path or tensors");
    kerf_checkpoint given;
    KERF_TRY(options->path
                 ? open_files(&out->files, options, err)
                 : kerf_given_tensors_gather(&given, &out->set.arena, engine->model->checkpoint, options, err));
    const kerf_checkpoint *checkpoint = out->files ? out->files : &given;
    const kerf_observer observer = {options->log, options->progress, options->user};
    const kerf_graph_options graph_options = {.circuit_path = engine->updates->circuit_path,
                                              .context = engine->executor->options.context,
                                              .observer = &observer};
    KERF_TRY(kerf_executor_read_weights(&out->set, engine->executor, checkpoint, &graph_options, err));
    return kerf_model_hash_with(hash, engine->model, checkpoint, err);
}

/* `weights` is NULL for the model's own. Files that are written to may give any values, or none. */
static kerf_status write_weights(kerf_engine *engine, const new_weights *weights, bool *has_begun, kerf_error *err) {
    const kerf_checkpoint *files = weights ? weights->files : engine->model->checkpoint;
    if (files) KERF_TRY(kerf_checkpoint_check_unwritten(files, err));
    if (kerf_executor_lacks_guest_weights(engine->executor))
        KERF_TRY(kerf_checkpoint_check_unwritten(engine->model->checkpoint, err));
    *has_begun = true;
    KERF_TRY(kerf_executor_write_weights(engine->executor, weights ? &weights->set : NULL, err));
    return files ? kerf_checkpoint_check_unwritten(files, err) : KERF_OK;
}

static kerf_status write_again(kerf_engine *engine, kerf_error *err) {
    const new_weights *last = engine->version.is_updated ? &engine->updates->last : NULL;
    if (last && !last->files)
        return kerf_fail(err, KERF_E_ARGUMENT, "the weights came from tensors, which are not kept: update them again");
    return write_weights(engine, last, &(bool){false}, err);
}

/* On an idle executor. It takes over `weights` if it succeeds. */
static kerf_status commit(kerf_engine *engine, new_weights *weights, kerf_hash hash, kerf_error *err) {
    kerf_updates *self = engine->updates;
    kerf_error why = {0};
    bool has_begun = false;
    if (write_weights(engine, weights, &has_begun, &why) != KERF_OK) {
        if (has_begun && !self->lacks_weights && write_again(engine, NULL) != KERF_OK) {
            kerf_error_prefix(&why, "an update failed part way, and the old weights are lost");
            why.status = KERF_E_DEVICE;
            kerf_scheduler_fail(engine->scheduler, &why);
        }
        return kerf_fail_again(err, &why);
    }
    self->lacks_weights = false;
    kerf_engine_clear_cache(engine);
    pthread_mutex_lock(&engine->scheduler->lock);
    engine->version = (kerf_weights_version){true, hash};
    pthread_mutex_unlock(&engine->scheduler->lock);
    if (!engine->model->mmproj) kerf_vision_replace(engine->vision, weights->files);
    free_weights(&self->last);
    if (weights->files) self->last = *weights, *weights = (new_weights){0};
    return KERF_OK;
}

kerf_status kerf_engine_update(kerf_engine *engine, const kerf_update_options *given, kerf_error *err) {
    kerf_update_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_update_options", err));
    KERF_TRY(kerf_flags_check(options.flags, KERF_UPDATE_CANCEL, "kerf_update_options.flags", err));
    KERF_TRY(kerf_engine_check_updatable(engine, err));
    new_weights weights = {0};
    kerf_hash hash = {0};
    pthread_mutex_lock(&engine->change_lock);
    kerf_status status = examine(&weights, &hash, engine, &options, err);
    if (status == KERF_OK) {
        status = kerf_scheduler_hold(engine->scheduler, options.flags & KERF_UPDATE_CANCEL, err);
        if (status == KERF_OK) status = commit(engine, &weights, hash, err);
        if (!engine->updates->is_paused) kerf_scheduler_let_go(engine->scheduler);
    }
    pthread_mutex_unlock(&engine->change_lock);
    free_weights(&weights);
    return status;
}

/* NULL unless there is a draft model. */
static kerf_executor *draft_executor(const kerf_engine *engine) {
    const kerf_drafter *drafter = engine->speculation.drafter;
    return drafter && drafter->executor != engine->executor ? drafter->executor : NULL;
}

static kerf_status pause_engine(kerf_engine *engine, uint32_t flags, kerf_error *err) {
    kerf_updates *self = engine->updates;
    const bool weights = flags & KERF_PAUSE_RELEASE_WEIGHTS, releases = weights || flags & KERF_PAUSE_RELEASE_CACHE;
    if (releases && engine->executor->split)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "memory cannot be released on several ranks");
    self->is_paused = true;
    KERF_TRY(kerf_scheduler_hold(engine->scheduler, flags & KERF_PAUSE_CANCEL, err));
    if (!releases) return KERF_OK;
    kerf_engine_clear_cache(engine);
    self->lacks_workspace = true;
    self->lacks_weights |= weights;
    kerf_vision_unload(engine->vision);
    /* A draft model is small, and keeps its weights so that resuming does not depend on its files. */
    if (draft_executor(engine)) KERF_TRY(kerf_executor_release(draft_executor(engine), false, err));
    return kerf_executor_release(engine->executor, weights, err);
}

static kerf_status resume_engine(kerf_engine *engine, kerf_error *err) {
    kerf_updates *self = engine->updates;
    if (self->lacks_weights) KERF_TRY(write_again(engine, err));
    self->lacks_weights = false;
    if (self->lacks_workspace) KERF_TRY(kerf_executor_reclaim(engine->executor, err));
    if (self->lacks_workspace && draft_executor(engine)) KERF_TRY(kerf_executor_reclaim(draft_executor(engine), err));
    self->lacks_workspace = self->is_paused = false;
    kerf_scheduler_let_go(engine->scheduler);
    return KERF_OK;
}

kerf_status kerf_engine_pause(kerf_engine *engine, uint32_t flags, kerf_error *err) {
    KERF_TRY(kerf_flags_check(flags, KERF_PAUSE_RELEASE_WEIGHTS, "the flags of a pause", err));
    KERF_TRY(kerf_engine_check_runs(engine, err));
    pthread_mutex_lock(&engine->change_lock);
    const kerf_status status = pause_engine(engine, flags, err);
    pthread_mutex_unlock(&engine->change_lock);
    return status;
}

kerf_status kerf_engine_resume(kerf_engine *engine, kerf_error *err) {
    KERF_TRY(kerf_engine_check_runs(engine, err));
    pthread_mutex_lock(&engine->change_lock);
    const kerf_status status = resume_engine(engine, err);
    pthread_mutex_unlock(&engine->change_lock);
    return status;
}

/* `version` is under the scheduler's lock. */
static kerf_status write_digest(char out[KERF_DIGEST_SIZE], kerf_engine *engine, const kerf_weights_version *version,
                                const kerf_adapter *adapter, kerf_error *err) {
    pthread_mutex_lock(&engine->scheduler->lock);
    kerf_weights_version weights = *version;
    pthread_mutex_unlock(&engine->scheduler->lock);
    if (!weights.is_updated) KERF_TRY(kerf_model_hash(&weights.hash, engine->model, err));
    kerf_digest_write(out, weights.hash, adapter ? &adapter->hash : NULL);
    return KERF_OK;
}

kerf_status kerf_engine_digest(char out[KERF_DIGEST_SIZE], kerf_engine *engine, const char *name, kerf_error *err) {
    kerf_adapter *adapter = NULL;
    KERF_TRY(kerf_engine_check_runs(engine, err));
    KERF_TRY(kerf_adapter_hold(&adapter, engine, name, err));
    const kerf_status status = write_digest(out, engine, &engine->version, adapter, err);
    kerf_adapter_release(engine, adapter);
    return status;
}

kerf_status kerf_request_digest(char out[KERF_DIGEST_SIZE], const kerf_request *request, kerf_error *err) {
    return write_digest(out, request->engine, &request->version, request->adapter, err);
}
