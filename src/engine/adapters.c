#include "engine/adapters.h"

#include <stdio.h>
#include <stdlib.h>

#include "executor/adapters.h"
#include "model/adapter.h"

_Static_assert((int)KERF_ADAPTER_LIMIT == (int)KERF_DEVICE_ADAPTERS, "each adapter has a number on the devices");

typedef struct kerf_adapters {
    pthread_mutex_t lock; /* guards the items' holders, names and bytes */
    kerf_adapter *own;    /* the model's; or NULL */
    uint64_t serial;
    kerf_adapter items[KERF_ADAPTER_LIMIT];
    uint64_t bytes[KERF_ADAPTER_LIMIT]; /* of each item's factors, while it is held */
} kerf_adapters;

static kerf_adapter *find(kerf_adapters *set, const char *name) {
    for (kerf_adapter *adapter = set->items; *name && adapter < set->items + KERF_ADAPTER_LIMIT; adapter++)
        if (strcmp(adapter->name, name) == 0) return adapter;
    return NULL;
}

static kerf_status fail_unknown(const char *name, kerf_error *err) {
    return kerf_fail(err, KERF_E_ARGUMENT, "no adapter is named '%.255s'", name);
}

kerf_status kerf_adapter_hold(kerf_adapter **out, kerf_engine *engine, const char *name, kerf_error *err) {
    kerf_adapters *set = engine->adapters;
    *out = NULL;
    if (set) {
        pthread_mutex_lock(&set->lock);
        *out = name ? find(set, name) : set->own;
        if (*out) (*out)->holders++;
        pthread_mutex_unlock(&set->lock);
    }
    return *out || !name ? KERF_OK : fail_unknown(name, err);
}

static void release_locked(kerf_engine *engine, kerf_adapter *adapter) {
    if (--adapter->holders == 0) kerf_executor_drop_adapter(engine->executor, adapter->number);
}

void kerf_adapter_release(kerf_engine *engine, kerf_adapter *adapter) {
    if (!adapter) return;
    pthread_mutex_lock(&engine->adapters->lock);
    release_locked(engine, adapter);
    pthread_mutex_unlock(&engine->adapters->lock);
}

/* Takes the name from the adapter that has it, and gives it to `heir` unless that is NULL. False if none had it. */
static bool pass_name(kerf_engine *engine, const char *name, kerf_adapter *heir) {
    pthread_mutex_lock(&engine->adapters->lock);
    kerf_adapter *old = find(engine->adapters, name);
    if (old) {
        old->name[0] = '\0';
        release_locked(engine, old);
    }
    if (heir) snprintf(heir->name, sizeof heir->name, "%s", name);
    pthread_mutex_unlock(&engine->adapters->lock);
    return old != NULL;
}

static kerf_adapter *take_free(kerf_adapters *set, kerf_hash hash) {
    kerf_adapter *adapter = NULL;
    pthread_mutex_lock(&set->lock);
    for (uint32_t i = 0; i < KERF_ADAPTER_LIMIT && !adapter; i++) {
        if (set->items[i].holders > 0) continue;
        adapter = &set->items[i];
        *adapter = (kerf_adapter){.number = i + 1, .holders = 1, .serial = ++set->serial, .hash = hash};
    }
    pthread_mutex_unlock(&set->lock);
    return adapter;
}

/* Adapters may come after the engine has divided its memory, so together they get a fixed share of it. */
static kerf_status claim_memory(kerf_engine *engine, const kerf_adapter *adapter, const kerf_lora_factors *factors,
                                const char *path, kerf_error *err) {
    enum { MEMORY_FRACTION = 4 };
    kerf_adapters *set = engine->adapters;
    const kerf_device *device = engine->executor->head->device;
    const uint32_t count = kerf_graph_linear_count(&engine->executor->graph);
    const uint64_t own = device->ops->adapter_bytes(device, factors, count);
    uint64_t total = 0;
    pthread_mutex_lock(&set->lock);
    set->bytes[adapter - set->items] = own;
    for (uint32_t i = 0; i < KERF_ADAPTER_LIMIT; i++)
        if (set->items[i].holders > 0) total += set->bytes[i];
    pthread_mutex_unlock(&set->lock);
    const uint64_t limit = device->memory_bytes / MEMORY_FRACTION;
    if (total <= limit) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT,
                     "%s: with it the adapters would take %.1f MiB, and the limit is %.1f, a quarter of the memory",
                     path, (double)total / (1 << 20), (double)limit / (1 << 20));
}

/* `*out` is held, and has no name yet. */
static kerf_status load(kerf_adapter **out, kerf_engine *engine, const kerf_adapter_files *files, kerf_error *err) {
    kerf_executor *executor = engine->executor;
    const kerf_checkpoint *base = engine->model->checkpoint;
    *out = take_free(engine->adapters, files->hash);
    if (!*out) return kerf_fail(err, KERF_E_LIMIT, "an engine holds at most %d adapters", KERF_ADAPTER_LIMIT);
    const bool has_base_values = !engine->version.is_updated && kerf_checkpoint_check_unwritten(base, NULL) == KERF_OK;
    kerf_arena arena = {0};
    kerf_lora_factors *factors = NULL;
    kerf_status status = kerf_lora_bind(&factors, &arena, &files->lora, &executor->graph, base, has_base_values, err);
    if (status == KERF_OK)
        status = kerf_lora_changes_tower(&(*out)->changes_tower, &files->lora, &executor->graph, err);
    if (status == KERF_OK) status = claim_memory(engine, *out, factors, files->lora.files->path, err);
    if (status == KERF_OK) status = kerf_executor_set_adapter(executor, (*out)->number, factors, err);
    if (status == KERF_OK) status = kerf_checkpoint_check_unwritten(files->lora.files, err);
    kerf_arena_free(&arena);
    if (status != KERF_OK) kerf_adapter_release(engine, *out);
    return status;
}

static kerf_status add(kerf_engine *engine, kerf_str name, const char *path, const char *within,
                       const kerf_observer *observer, kerf_error *err) {
    bool is_plain = name.size > 0 && name.size <= KERF_ADAPTER_NAME_LIMIT;
    for (size_t i = 0; i < name.size; i++) is_plain &= (unsigned char)name.data[i] >= ' ';
    if (!is_plain)
        return kerf_fail(err, KERF_E_ARGUMENT, "an adapter's name has 1 to %d bytes, and no control characters",
                         KERF_ADAPTER_NAME_LIMIT);
    char text[KERF_ADAPTER_NAME_LIMIT + 1] = "";
    memcpy(text, name.data, name.size);
    kerf_adapter_files *files = NULL;
    kerf_adapter *adapter = NULL;
    KERF_TRY(kerf_adapter_files_open(&files, path, within, observer, err));
    const kerf_status status = load(&adapter, engine, files, err);
    kerf_adapter_files_free(files);
    if (status == KERF_OK) pass_name(engine, text, adapter);
    return status;
}

static kerf_status add_listed(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err) {
    const kerf_observer observer = {options->log, options->progress, options->user};
    for (const char *const *item = options->adapters; item && *item; item++) {
        const kerf_str name = {*item, strcspn(*item, "=")};
        if (!name.data[name.size])
            return kerf_fail(err, KERF_E_ARGUMENT, "the adapter '%.200s' is not NAME=PATH", *item);
        for (const char *const *earlier = options->adapters; earlier < item; earlier++)
            if (strncmp(*earlier, *item, name.size + 1) == 0)
                return kerf_fail(err, KERF_E_ARGUMENT, "two adapters are named '%.*s'", KERF_STR_SHOWN(name));
        KERF_TRY(add(engine, name, name.data + name.size + 1, NULL, &observer, err));
    }
    return KERF_OK;
}

kerf_status kerf_adapters_open(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err) {
    kerf_executor *executor = engine->executor;
    const kerf_adapter_files *own = engine->model->adapter;
    if (own || (options->adapters && options->adapters[0]))
        KERF_TRY(kerf_executor_check_adapters(executor, err));
    else if (!(options->flags & KERF_ENGINE_UPDATES) || kerf_executor_check_adapters(executor, NULL) != KERF_OK)
        return KERF_OK;
    KERF_TRY(kerf_executor_plan_adapters(executor, err));
    kerf_adapters *set = engine->adapters = calloc(1, sizeof *set);
    if (!set) return kerf_fail_memory(err);
    pthread_mutex_init(&set->lock, NULL);
    if (options->flags & KERF_ENGINE_PLAN_ONLY) return KERF_OK;
    if (own) KERF_TRY(load(&set->own, engine, own, err));
    return add_listed(engine, options, err);
}

void kerf_adapters_free(kerf_adapters *adapters) {
    if (adapters) pthread_mutex_destroy(&adapters->lock);
    free(adapters);
}

kerf_status kerf_engine_add_adapter(kerf_engine *engine, const char *name, const char *path, const char *within,
                                    kerf_error *err) {
    KERF_TRY(kerf_engine_check_updatable(engine, err));
    KERF_TRY(kerf_executor_check_adapters(engine->executor, err));
    pthread_mutex_lock(&engine->change_lock);
    const kerf_status status = add(engine, kerf_str_of(name ? name : ""), path, within, NULL, err);
    pthread_mutex_unlock(&engine->change_lock);
    return status;
}

kerf_status kerf_engine_remove_adapter(kerf_engine *engine, const char *name, kerf_error *err) {
    if (!name) name = "";
    return engine->adapters && pass_name(engine, name, NULL) ? KERF_OK : fail_unknown(name, err);
}

bool kerf_engine_adapter_name(char out[KERF_ADAPTER_NAME_LIMIT + 1], kerf_engine *engine, size_t index) {
    kerf_adapters *set = engine->adapters;
    *out = '\0';
    if (!set) return false;
    pthread_mutex_lock(&set->lock);
    for (const kerf_adapter *adapter = set->items; adapter < set->items + KERF_ADAPTER_LIMIT && !*out; adapter++)
        if (*adapter->name && index-- == 0) memcpy(out, adapter->name, sizeof adapter->name);
    pthread_mutex_unlock(&set->lock);
    return *out != '\0';
}
