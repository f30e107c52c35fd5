#include "server/models/models.h"

#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/os/clock.h"

enum { CLIENT_CHECK_NS = 50000000, NAMES_SHOWN_BYTES = 320 };

void srv_models_init(srv_models *models) {
    *models = (srv_models){0};
    pthread_mutex_init(&models->lock, NULL);
    pthread_cond_init(&models->has_work, NULL);
    pthread_cond_init(&models->answered, NULL);
}

/* Of a file, or of the files in a folder. */
static void measure_files(srv_model *model) {
    struct stat file;
    if (stat(model->path, &file) != 0) return;
    model->modified = file.st_mtime;
    model->file_bytes = S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
    DIR *folder = opendir(model->path);
    if (!folder) return;
    const int descriptor = dirfd(folder);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(folder));)
        if (fstatat(descriptor, entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode))
            model->file_bytes += (uint64_t)file.st_size;
    closedir(folder);
}

static srv_model *add_model(srv_models *models, const char *name, const char *path) {
    srv_model *model = KERF_ARENA_NEW(&models->arena, srv_model, 1), **link = &models->first;
    if (!model) return NULL;
    model->name = kerf_arena_printf(&models->arena, "%s", name);
    model->path = kerf_arena_printf(&models->arena, "%s", path);
    if (!model->name || !model->path) return NULL;
    measure_files(model);
    model->is_listed = true;
    while (*link) link = &(*link)->next;
    return *link = model;
}

kerf_status srv_models_fix(srv_models *models, const char *name, const kerf_model *files, kerf_engine *engine,
                           kerf_error *err) {
    srv_model *model = add_model(models, name, kerf_model_describe(files)->path);
    if (!model) return kerf_fail_memory(err);
    models->is_fixed = true;
    model->files = files, model->engine = engine, model->loads = 1;
    model->summary = srv_summary_of(files, engine);
    return kerf_model_digest(&model->digest, files, err);
}

/* A name that a pull has moved means other files. */
static bool list_cached(srv_models *models, const kerf_cached_model *cached) {
    srv_model *model = models->first;
    while (model && strcmp(model->name, cached->name) != 0) model = model->next;
    if (!model) model = add_model(models, cached->name, cached->path);
    if (!model) return false;
    if (strcmp(model->path, cached->path) != 0) {
        const char *path = kerf_arena_printf(&models->arena, "%s", cached->path);
        if (!path) return false;
        model->path = path, model->is_stale = true, model->summary = (srv_summary){0};
    }
    model->is_listed = true, model->file_bytes = cached->bytes, model->modified = cached->modified;
    return true;
}

static bool serves_cache(const srv_models *models) { return !models->is_fixed && !models->catalog.names[0]; }

/* The cache is read before the lock is taken, since that may be slow. The lock is taken even on failure. */
static kerf_status refresh_and_lock(srv_models *models, kerf_error *err) {
    kerf_cached_models *cached = NULL;
    kerf_status status = serves_cache(models) ? kerf_cache_list(&cached, err) : KERF_OK;
    pthread_mutex_lock(&models->lock);
    if (!cached) return status;
    SRV_EACH_MODEL(model, models) model->is_listed = false;
    for (size_t i = 0; i < cached->count; i++)
        if (!list_cached(models, cached->models[i])) status = kerf_fail_memory(err);
    SRV_EACH_MODEL(model, models) model->is_stale |= !model->is_listed;
    pthread_cond_signal(&models->has_work);
    kerf_cached_models_free(cached);
    return status;
}

void srv_models_lock(srv_models *models, srv_problem *problem) {
    kerf_error err;
    if (problem)
        srv_check(problem, refresh_and_lock(models, &err), &err);
    else
        pthread_mutex_lock(&models->lock);
}

void srv_models_unlock(srv_models *models) { pthread_mutex_unlock(&models->lock); }

kerf_status srv_models_start(srv_models *models, const srv_catalog *catalog, kerf_error *err) {
    models->catalog = *catalog;
    models->catalog.model.flags |= KERF_MODEL_NO_DOWNLOAD; /* an adapter's path may name a base on the hub */
    for (size_t i = 0; catalog->names[i]; i++)
        if (!add_model(models, catalog->names[i], catalog->paths[i])) return kerf_fail_memory(err);
    const kerf_status status = refresh_and_lock(models, err);
    srv_models_unlock(models);
    KERF_TRY(status);
    const kerf_device_context_options options = {sizeof options, .host_memory_bytes = catalog->host_memory_bytes};
    KERF_TRY(kerf_device_context_open(&models->devices, &options, err));

    /* The loader inherits this mask, so that no signal interrupts its reading. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    models->has_loader = pthread_create(&models->loader, NULL, srv_run_loader, models) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return models->has_loader ? KERF_OK : kerf_fail(err, KERF_E_MEMORY, "the system would not start a thread");
}

void srv_models_free(srv_models *models) {
    pthread_mutex_lock(&models->lock);
    models->is_closing = true;
    pthread_cond_signal(&models->has_work);
    pthread_mutex_unlock(&models->lock);
    if (models->has_loader) pthread_join(models->loader, NULL);
    kerf_device_context_free(models->devices);
    kerf_arena_free(&models->arena);
    pthread_cond_destroy(&models->answered);
    pthread_cond_destroy(&models->has_work);
    pthread_mutex_destroy(&models->lock);
}

/* Ollama's clients add a tag to a name that has none, a host to a hub name, and ignore letter case. */
static bool is_spelling_of(const char *given, const char *name) {
    static const char host[] = "hf.co/";
    if (strncasecmp(given, host, strlen(host)) == 0 && strncasecmp(name, host, strlen(host)) != 0)
        given += strlen(host);
    const size_t size = strlen(name);
    return strncasecmp(given, name, size) == 0 && (!given[size] || strcasecmp(given + size, ":latest") == 0);
}

static srv_model *look_up(const srv_models *models, const char *name) {
    srv_model *similar = NULL;
    SRV_EACH_MODEL(model, models) {
        if (!model->is_listed) continue;
        if (strcmp(model->name, name) == 0) return model;
        if (!similar && is_spelling_of(name, model->name)) similar = model;
    }
    return similar;
}

static srv_model *sole_model(const srv_models *models) {
    srv_model *sole = NULL;
    SRV_EACH_MODEL(model, models) {
        if (model->is_listed && sole) return NULL;
        if (model->is_listed) sole = model;
    }
    return sole;
}

static void refuse_name(const srv_models *models, const char *name, srv_problem *problem) {
    kerf_buffer known = {0};
    SRV_EACH_MODEL(model, models) {
        if (!model->is_listed) continue;
        const bool is_full = known.size > NAMES_SHOWN_BYTES;
        kerf_buffer_printf(&known, is_full ? "%s..." : "%s'%s'", known.size ? ", " : "", model->name);
        if (is_full) break;
    }
    const char *names = known.size ? known.data : "none", *hint = serves_cache(models) ? "; kerf pull adds one" : "";
    if (!problem->status) strcpy(problem->param, "model");
    if (known.failed)
        srv_fail_memory(problem);
    else if (*name)
        srv_fail(problem, 404, "model_not_found", "model '%.120s' not found: this server has %s%s", name, names, hint);
    else
        srv_fail(problem, 400, NULL, "model is required: this server has %s%s", names, hint);
    kerf_buffer_free(&known);
}

srv_model *srv_models_find(srv_models *models, const char *name, bool takes_sole, srv_problem *problem) {
    srv_models_lock(models, NULL);
    srv_model *model = look_up(models, name);
    if (!model || !model->engine) {
        srv_models_unlock(models);
        srv_models_lock(models, problem);
        model = look_up(models, name);
    }
    if (!model && takes_sole) model = sole_model(models);
    if (!model) refuse_name(models, name, problem);
    srv_models_unlock(models);
    return problem->status ? NULL : model;
}

bool srv_models_take(srv_models *models, srv_model *model) {
    pthread_mutex_lock(&models->lock);
    const bool is_ready = srv_model_is_ready(models, model);
    if (is_ready) srv_model_hold(model, kerf_now_ns());
    pthread_mutex_unlock(&models->lock);
    return is_ready;
}

static srv_waiter **find_link(srv_models *models, const srv_waiter *waiter) {
    srv_waiter **link = &models->queue;
    while (*link != waiter) link = &(*link)->next;
    return link;
}

static bool wait_in_queue(srv_models *models, srv_waiter self, bool (*waits)(void *user), void *user,
                          srv_problem *problem) {
    pthread_mutex_lock(&models->lock);
    self.is_answered = self.wants_summary && self.model->summary.is_known;
    *find_link(models, NULL) = &self;
    pthread_cond_signal(&models->has_work);
    while (!self.is_answered && waits(user))
        kerf_cond_wait_until(&models->answered, &models->lock, kerf_now_ns() + CLIENT_CHECK_NS);
    *find_link(models, &self) = self.next;
    if (!self.is_answered) pthread_cond_signal(&models->has_work);
    pthread_mutex_unlock(&models->lock);
    if (self.error.status == KERF_OK) return self.is_answered;
    return srv_fail(problem, 500, "model_not_loaded", "model '%.100s' could not be loaded: %s", self.model->name,
                    self.error.message);
}

bool srv_models_await(srv_models *models, srv_model *model, bool (*waits)(void *user), void *user,
                      srv_problem *problem) {
    return wait_in_queue(models, (srv_waiter){.model = model}, waits, user, problem);
}

void srv_models_summarize(srv_models *models, srv_model *model, bool (*waits)(void *user), void *user,
                          srv_problem *problem) {
    wait_in_queue(models, (srv_waiter){.model = model, .wants_summary = true}, waits, user, problem);
}

void srv_models_release(srv_models *models, srv_model *model, uint64_t keep_ns) {
    const uint64_t now = kerf_now_ns();
    pthread_mutex_lock(&models->lock);
    srv_model_keep(model, keep_ns, now);
    if (--model->holders == 0) pthread_cond_signal(&models->has_work);
    pthread_mutex_unlock(&models->lock);
}

void srv_models_discard(srv_models *models, srv_model *model) {
    pthread_mutex_lock(&models->lock);
    model->is_stale = true;
    pthread_mutex_unlock(&models->lock);
}
