/* A server's models: finding one by name, and holding it while a request uses it. One thread, the loader, loads and
   unloads them, so a request for a loaded model never waits for another model's files. */
#ifndef KERF_SERVER_MODELS_MODELS_H
#define KERF_SERVER_MODELS_MODELS_H

#include <pthread.h>
#include <stdatomic.h>

#include "server/json/fields.h"
#include "server/server.h"

/* A time to keep a model for, from a request that names none. */
#define SRV_KEEP_AS_BEFORE (UINT64_MAX - 1)

/* What is known of a model that has been loaded or planned, even after it is unloaded. */
typedef struct {
    bool is_known; /* if not, the rest is zero */
    kerf_task task;
    bool has_chat_template, has_reasoning, takes_images;
    char architecture[64], weight_type[16];
    uint64_t parameter_count;
    uint32_t context, layers, vocabulary, dimensions;
    kerf_sampling sampling;
} srv_summary;

/* It lasts as long as the server. */
typedef struct srv_model {
    struct srv_model *next;
    const char *name;

    /* NULL while it is not loaded. They do not change while the model is held, or while the lock is. */
    const kerf_model *files;
    kerf_engine *engine;
    const char *digest;

    /* The lock guards the rest. */
    const char *path;
    uint64_t file_bytes;
    int64_t modified; /* in Unix seconds */
    bool is_listed;   /* false once it has left the cache */
    bool is_stale; /* its device failed or its files changed, so no new request may hold it until it is loaded again */
    uint32_t holders;
    uint64_t used_ns, expires_ns; /* when it was last taken; when it may be unloaded, if no one holds it */
    uint64_t keep_ns;             /* how long it may be idle; it lasts until the model is unloaded */
    uint64_t loads;
    srv_summary summary;
} srv_model;

/* A request in the loader's queue. */
typedef struct srv_waiter {
    struct srv_waiter *next;
    srv_model *model;
    bool wants_summary; /* and not to hold the model */
    bool is_answered;
    kerf_error error; /* why the model could not be loaded; with KERF_OK, the request holds it */
} srv_waiter;

typedef struct {
    srv_catalog catalog;
    bool is_fixed; /* there is one model, which the caller loaded, and no loader */
    kerf_device_context *devices;
    pthread_t loader;
    bool has_loader;
    atomic_bool is_closing;

    pthread_mutex_t lock;
    pthread_cond_t has_work, answered; /* for the loader; for waiters */
    kerf_arena arena;
    srv_model *first;
    srv_waiter *queue;
    const srv_model *leaving; /* it is held, and must make room: new requests for it wait */
} srv_models;

/* After srv_models_init comes either srv_models_fix or srv_models_start. */
void srv_models_init(srv_models *models);
kerf_status srv_models_fix(srv_models *models, const char *name, const kerf_model *files, kerf_engine *engine,
                           kerf_error *err);
kerf_status srv_models_start(srv_models *models, const srv_catalog *catalog, kerf_error *err);

/* No model may be held. */
void srv_models_free(srv_models *models);

/* Returns NULL, with a problem, for an unknown name. With `takes_sole`, any name finds a server's only model. */
srv_model *srv_models_find(srv_models *models, const char *name, bool takes_sole, srv_problem *problem);

/* Holds the model if it is ready. */
bool srv_models_take(srv_models *models, srv_model *model);

/* Holds the model once the loader has it ready. It gives up if loading fails, which is a problem, or if `waits`, which
   is asked several times a second, says no. */
bool srv_models_await(srv_models *models, srv_model *model, bool (*waits)(void *user), void *user,
                      srv_problem *problem);

/* Waits likewise until the model's summary is known. It loads no weights. */
void srv_models_summarize(srv_models *models, srv_model *model, bool (*waits)(void *user), void *user,
                          srv_problem *problem);

/* The model may be unloaded once it has been idle for `keep_ns`. */
void srv_models_release(srv_models *models, srv_model *model, uint64_t keep_ns);

/* Has a model that is held unloaded as soon as its holders are done. */
void srv_models_discard(srv_models *models, srv_model *model);

/* Between these, the list and every model's fields may be read. Locking with a `problem` first brings the list up to
   date with the cache, and records there why it could not. */
void srv_models_lock(srv_models *models, srv_problem *problem);
void srv_models_unlock(srv_models *models);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SRV_EACH_MODEL(model, models) for (srv_model *model = (models)->first; model; model = model->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* loader.c. The loader's thread; `user` is the srv_models. */
void *srv_run_loader(void *user);

srv_summary srv_summary_of(const kerf_model *files, const kerf_engine *engine);

/* With the lock: whether a new request may hold the model now, starting its idle time, and holding it. */
static inline bool srv_model_is_ready(const srv_models *models, const srv_model *model) {
    return model->engine && !model->is_stale && model != models->leaving;
}

static inline void srv_model_keep(srv_model *model, uint64_t keep_ns, uint64_t now_ns) {
    if (keep_ns != SRV_KEEP_AS_BEFORE) model->keep_ns = keep_ns;
    model->expires_ns = now_ns + KERF_MIN(model->keep_ns, UINT64_MAX - now_ns);
}

static inline void srv_model_hold(srv_model *model, uint64_t now_ns) { model->holders++, model->used_ns = now_ns; }

#endif
