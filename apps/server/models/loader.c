/* The loader: it loads the model of the request that has waited longest, makes room for it, and unloads idle models. It
   holds the lock, except while it opens or frees a model. */
#include <stdio.h>

#include "base/os/clock.h"
#include "server/models/models.h"

enum { LONGEST_SLEEP_SECONDS = 3600 };

static kerf_observer log_of(const srv_models *models) {
    return (kerf_observer){.log = models->catalog.engine.log, .user = models->catalog.engine.user};
}

static void pass_log(void *user, kerf_log_level level, const char *message) {
    const kerf_observer log = log_of(user);
    kerf_log(&log, level, "%s", message);
}

static bool keeps_loading(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)task, (void)done, (void)total;
    return !((srv_models *)user)->is_closing;
}

static void close_model(const srv_model *loaded) {
    kerf_engine_free(loaded->engine);
    kerf_model_free((kerf_model *)loaded->files);
}

srv_summary srv_summary_of(const kerf_model *files, const kerf_engine *engine) {
    const kerf_model_info *model = kerf_model_describe(files);
    const kerf_engine_info *info = kerf_engine_describe(engine);
    srv_summary out = {.is_known = true,
                       .task = model->task,
                       .has_chat_template = model->has_chat_template,
                       .has_reasoning = model->has_reasoning,
                       .takes_images = model->takes_images,
                       .parameter_count = model->parameter_count,
                       .context = info->context,
                       .layers = info->layers,
                       .vocabulary = info->vocabulary,
                       .dimensions = info->dimensions,
                       .sampling = *model->sampling};
    snprintf(out.architecture, sizeof out.architecture, "%s",
             model->architecture ? model->architecture : info->circuit);
    snprintf(out.weight_type, sizeof out.weight_type, "%s", model->weight_type ? model->weight_type : "");
    return out;
}

/* Fills the summary, and what `out` has while it is loaded. Close it even after a failure. */
static kerf_status open_model(srv_model *out, srv_models *models, const char *path, bool only_plans, kerf_error *err) {
    kerf_engine_options options = models->catalog.engine;
    if (only_plans) options.flags |= KERF_ENGINE_PLAN_ONLY;
    options.device_context = models->devices;
    options.log = pass_log, options.progress = keeps_loading, options.user = models;
    kerf_model *files = NULL;
    KERF_TRY(kerf_model_open(&files, path, &models->catalog.model, err));
    out->files = files;
    KERF_TRY(kerf_engine_open(&out->engine, files, &options, err));
    out->summary = srv_summary_of(files, out->engine);
    return only_plans ? KERF_OK : kerf_model_digest(&out->digest, files, err);
}

static void unload(srv_models *models, srv_model *model, const char *why) {
    const srv_model loaded = *model;
    const kerf_observer log = log_of(models);
    model->files = NULL, model->engine = NULL, model->digest = NULL;
    pthread_mutex_unlock(&models->lock);
    close_model(&loaded);
    kerf_log(&log, KERF_LOG_INFO, "Unloaded %s: %s", loaded.name, why);
    pthread_mutex_lock(&models->lock);
}

static void report(const srv_models *models, const srv_model *loaded, const kerf_error *err) {
    const kerf_observer log = log_of(models);
    const kerf_engine_info *info = err->status == KERF_OK ? kerf_engine_describe(loaded->engine) : NULL;
    if (info)
        kerf_log(&log, KERF_LOG_INFO, "Loaded %s on %s: context %u, system_fingerprint %s", loaded->name,
                 info->device->name, info->context, info->system_fingerprint);
    else
        kerf_log(&log, err->status == KERF_E_BUSY ? KERF_LOG_DEBUG : KERF_LOG_WARNING, "%s was not loaded: %s",
                 loaded->name, err->message);
}

static void answer(srv_models *models, srv_waiter *waiter, const kerf_error *error) {
    if (error)
        waiter->error = *error;
    else if (!waiter->wants_summary)
        srv_model_hold(waiter->model, kerf_now_ns());
    waiter->is_answered = true;
    pthread_cond_broadcast(&models->answered);
}

static uint32_t loaded_count(const srv_models *models) {
    uint32_t count = 0;
    SRV_EACH_MODEL(model, models) count += model->engine != NULL;
    return count;
}

/* Answers all who wait for the model, unless others leave it no room: then it returns false. */
static bool load(srv_models *models, srv_model *model) {
    const char *path = model->path;
    srv_model loaded = {.name = model->name};
    kerf_error err = {0};
    model->is_stale = false;
    pthread_mutex_unlock(&models->lock);
    err.status = open_model(&loaded, models, path, false, &err);
    report(models, &loaded, &err);
    if (err.status != KERF_OK) close_model(&loaded);
    pthread_mutex_lock(&models->lock);
    if (err.status == KERF_E_BUSY && loaded_count(models) > 0) return false;
    if (err.status == KERF_OK) {
        model->used_ns = kerf_now_ns();
        model->files = loaded.files, model->engine = loaded.engine, model->digest = loaded.digest;
        srv_model_keep(model, models->catalog.idle_ns, model->used_ns);
        model->loads++;
        if (model->path == path) model->summary = loaded.summary;
    }
    for (srv_waiter *waiter = models->queue; waiter; waiter = waiter->next)
        if (waiter->model == model && !waiter->is_answered) answer(models, waiter, err.status ? &err : NULL);
    return true;
}

/* Answers those who wait for one model's summary. Returns false if no one does. */
static bool summarize_any(srv_models *models) {
    const srv_waiter *first = models->queue;
    while (first && (first->is_answered || !first->wants_summary)) first = first->next;
    if (!first) return false;
    srv_model *model = first->model, planned = {0};
    const char *path = model->path;
    kerf_error err = {0};
    pthread_mutex_unlock(&models->lock);
    err.status = open_model(&planned, models, path, true, &err);
    close_model(&planned);
    pthread_mutex_lock(&models->lock);
    if (err.status == KERF_OK && model->path == path) model->summary = planned.summary;
    for (srv_waiter *waiter = models->queue; waiter; waiter = waiter->next)
        if (waiter->model == model && waiter->wants_summary && !waiter->is_answered)
            answer(models, waiter, err.status ? &err : NULL);
    return true;
}

static void answer_ready(srv_models *models) {
    for (srv_waiter *waiter = models->queue; waiter; waiter = waiter->next)
        if (!waiter->is_answered && srv_model_is_ready(models, waiter->model)) answer(models, waiter, NULL);
}

static srv_model *most_wanted(const srv_models *models) {
    for (const srv_waiter *waiter = models->queue; waiter; waiter = waiter->next)
        if (!waiter->is_answered && !waiter->model->engine) return waiter->model;
    return NULL;
}

static uint64_t deadline_of(const srv_model *model) { return model->is_stale ? 0 : model->expires_ns; }

/* Of the loaded models that no one holds. */
static srv_model *first_to_expire(const srv_models *models) {
    srv_model *first = NULL;
    SRV_EACH_MODEL(model, models)
    if (model->engine && !model->holders && (!first || deadline_of(model) < deadline_of(first))) first = model;
    return first;
}

/* The least recently used of the idle models, or else of all. */
static srv_model *choose_victim(const srv_models *models) {
    srv_model *victim = NULL;
    SRV_EACH_MODEL(model, models) {
        if (!model->engine) continue;
        if (!victim || (!model->holders == !victim->holders ? model->used_ns < victim->used_ns : !model->holders))
            victim = model;
    }
    return victim;
}

/* Does one thing, or waits for something to do. `*crowded_out` is the model that found no room since the last
   unloading. A victim that is held takes no new requests, or a busy one would never leave. */
static void work(srv_models *models, const srv_model **crowded_out) {
    const uint32_t most = models->catalog.most_loaded;
    srv_model *wanted = most_wanted(models);
    const bool lacks_room = wanted && (wanted == *crowded_out || (most && loaded_count(models) >= most));
    srv_model *victim = lacks_room ? choose_victim(models) : NULL;
    models->leaving = victim;
    answer_ready(models);

    srv_model *idle = first_to_expire(models);
    const uint64_t now = kerf_now_ns(), deadline = idle ? deadline_of(idle) : UINT64_MAX;
    if (idle && deadline <= now) {
        *crowded_out = NULL;
        unload(models, idle, idle->is_stale ? "its device failed, or its files have changed" : "it is idle");
    } else if (victim && !victim->holders) {
        *crowded_out = NULL;
        unload(models, victim, "another model needs the room");
    } else if (wanted && !victim) {
        *crowded_out = load(models, wanted) ? NULL : wanted;
    } else {
        const uint64_t latest = now + LONGEST_SLEEP_SECONDS * UINT64_C(1000000000);
        kerf_cond_wait_until(&models->has_work, &models->lock, KERF_MIN(deadline, latest));
    }
}

void *srv_run_loader(void *user) {
    srv_models *models = user;
    const srv_model *crowded_out = NULL;
    pthread_mutex_lock(&models->lock);
    while (!models->is_closing)
        if (!summarize_any(models)) work(models, &crowded_out);
    SRV_EACH_MODEL(model, models) close_model(model);
    pthread_mutex_unlock(&models->lock);
    return NULL;
}
