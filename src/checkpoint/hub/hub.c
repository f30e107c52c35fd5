/* Which commit a name means, and whether the cache or the hub answers. A name is pinned to its commit and file when it
   is first used, and only a pull moves the pin. */
#include "checkpoint/hub/hub.h"

#include <unistd.h>

#include "checkpoint/folder.h"
#include "checkpoint/hub/repo.h"
#include "checkpoint/reader.h"

typedef struct {
    kerf_repo repo;
    kerf_hub_model *out;
    kerf_pin pin;      /* zeroed if the name has none, or is pulled */
    const char *file;  /* as in a pin, once a model is complete */
    kerf_error cached; /* the first fault in what the cache holds, other than that it is not all there */
} lookup;

static kerf_status fetch_if_listed(kerf_repo *repo, kerf_text_file file, kerf_error *err) {
    bool listed = false;
    if (file.unless && kerf_json_get(repo->files, file.unless)) return KERF_OK;
    KERF_TRY(kerf_repo_has(&listed, repo, file.name, err));
    return listed ? kerf_repo_fetch(repo, file.name, err) : KERF_OK;
}

/* A list that cannot be read is left for the model to report. */
static kerf_status fetch_modules(kerf_repo *repo, kerf_error *err) {
    bool listed = false;
    KERF_TRY(kerf_repo_has(&listed, repo, KERF_MODULE_LIST, err));
    if (!listed) return KERF_OK;
    static const char *const files[] = {KERF_MODULE_LIST, KERF_TRANSFORMER_CONFIG, KERF_PROMPTS_CONFIG};
    for (size_t i = 0; i < KERF_COUNT(files); i++)
        KERF_TRY(fetch_if_listed(repo, (kerf_text_file){files[i], NULL}, err));
    const char *path = kerf_repo_path(repo, KERF_MODULE_LIST);
    if (!path) return kerf_fail_memory(err);
    kerf_buffer text;
    const kerf_json *modules = NULL;
    kerf_error cause = {0};
    kerf_status status = kerf_file_read_text(&text, path, KERF_CONFIG_SIZE_LIMIT, &cause);
    if (status != KERF_OK) return kerf_unless_harmless(status, &cause, err);
    status = kerf_json_parse(&modules, &repo->json, kerf_str_in(&text).data, text.size, path, &cause);
    kerf_buffer_free(&text);
    if (status == KERF_OK) status = kerf_modules_check(modules, path, &cause);
    if (status != KERF_OK) return kerf_unless_harmless(status, &cause, err);
    for (size_t i = 0; i < 2 * kerf_json_count(modules); i++) {
        const char *folder = kerf_json_string(kerf_json_at(modules, i / 2), "path");
        const char *name =
            kerf_arena_printf(&repo->arena, "%s/%s", folder, i % 2 ? KERF_SINGLE_WEIGHTS : "config.json");
        if (!name) return kerf_fail_memory(err);
        if (*folder) KERF_TRY(fetch_if_listed(repo, (kerf_text_file){name, NULL}, err));
    }
    return KERF_OK;
}

/* An adapter is small, so it comes with the texts. */
static kerf_status fetch_texts(kerf_repo *repo, kerf_error *err) {
    bool has_adapter = false, is_alone = false;
    KERF_TRY(kerf_repo_has_adapter(&has_adapter, &is_alone, repo, err));
    if (has_adapter) KERF_TRY(kerf_repo_fetch(repo, KERF_ADAPTER_CONFIG, err));
    if (has_adapter) KERF_TRY(kerf_repo_fetch(repo, KERF_ADAPTER_WEIGHTS, err));
    if (!is_alone) KERF_TRY(kerf_repo_fetch(repo, "config.json", err));
    KERF_TRY(fetch_if_listed(repo, (kerf_text_file){"generation_config.json", NULL}, err));
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT; i++) KERF_TRY(fetch_if_listed(repo, kerf_text_files[i], err));
    KERF_TRY(fetch_if_listed(repo, (kerf_text_file){KERF_PROCESSOR_CONFIG, NULL}, err));
    KERF_TRY(fetch_if_listed(repo, (kerf_text_file){KERF_IMAGE_PROCESSOR_CONFIG, NULL}, err));
    return fetch_modules(repo, err);
}

static kerf_status name_safetensors(kerf_json *weights, kerf_repo *repo, kerf_error *err) {
    bool is_single = false, has_adapter = false, is_alone = false;
    KERF_TRY(kerf_repo_has_adapter(&has_adapter, &is_alone, repo, err));
    if (has_adapter) kerf_json_put(&repo->json, weights, KERF_ADAPTER_WEIGHTS, NULL);
    if (is_alone) return KERF_OK;
    KERF_TRY(kerf_repo_has(&is_single, repo, KERF_SINGLE_WEIGHTS, err));
    if (is_single) {
        kerf_json_put(&repo->json, weights, KERF_SINGLE_WEIGHTS, NULL);
        return KERF_OK;
    }
    KERF_TRY(kerf_repo_fetch(repo, KERF_SHARD_INDEX, err));
    const char *path = kerf_repo_path(repo, KERF_SHARD_INDEX);
    if (!path) return kerf_fail_memory(err);
    kerf_json_doc doc = {0};
    const kerf_json *weight_map = NULL;
    const kerf_status status = kerf_shard_index_read(&weight_map, &doc, path, err);
    KERF_JSON_EACH(entry, weight_map) kerf_json_put(&repo->json, weights, kerf_json_text(entry->value), NULL);
    kerf_json_doc_free(&doc);
    return status;
}

static kerf_status name_gguf_parts(kerf_json *weights, kerf_repo *repo, const char *file, kerf_error *err) {
    const unsigned count = kerf_name_part(file).count;
    char *name = kerf_arena_text(&repo->arena, file, strlen(file));
    if (!name) return kerf_fail_memory(err);
    for (unsigned number = 1; number <= count; number++) {
        if (count > 1) kerf_name_set_part(name, number);
        kerf_json_put(&repo->json, weights, name, NULL);
    }
    return KERF_OK;
}

kerf_status kerf_repo_name_weights(kerf_json *weights, kerf_repo *repo, const char *file, kerf_error *err) {
    return *file ? name_gguf_parts(weights, repo, file, err) : name_safetensors(weights, repo, err);
}

static kerf_status fetch_mmproj(kerf_repo *repo, const char *model, kerf_error *err) {
    const char *best = NULL;
    KERF_JSON_EACH(file, repo->files) {
        const uint32_t rank = file->value && !strchr(file->key, '/') ? kerf_name_mmproj_rank(file->key, model) : 0;
        if (rank > (best ? kerf_name_mmproj_rank(best, model) : 0)) best = file->key;
    }
    return best ? kerf_repo_fetch(repo, best, err) : KERF_OK;
}

/* Completes the snapshot of the commit that is listed. One that is whole costs no request. */
static kerf_status complete(lookup *self, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    kerf_hub_model *out = self->out;
    kerf_hub_model_free(out);
    self->file = self->pin.file;
    if (!self->file) KERF_TRY(kerf_repo_choose(&self->file, repo, err));
    kerf_json *weights = kerf_json_new_object(&repo->json), *missing = kerf_json_new_object(&repo->json);
    if (!*self->file) KERF_TRY(fetch_texts(repo, err));
    KERF_TRY(kerf_repo_name_weights(weights, repo, self->file, err));
    KERF_TRY(kerf_json_doc_status(&repo->json, err));
    if (kerf_json_count(weights) > KERF_FILE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more files than the limit of %d", KERF_FILE_LIMIT);
    KERF_JSON_EACH(file, weights) {
        bool held = false;
        KERF_TRY(kerf_repo_holds(&held, repo, file->key, err));
        if (held)
            KERF_TRY(kerf_repo_fetch(repo, file->key, err));
        else
            kerf_json_put(&repo->json, missing, file->key, NULL);
    }
    const char *path = kerf_repo_path(repo, self->file);
    if (path) kerf_buffer_puts(&out->path, path);
    if (!path || out->path.failed || repo->json.failed) return kerf_fail_memory(err);

    if (kerf_json_count(missing) && repo->options->check) {
        KERF_TRY(kerf_repo_check_headers(out, repo, path, missing, err));
        if (repo->options->skips_weights || out->refusal.status != KERF_OK) return KERF_OK;
        kerf_checkpoint_free(out->headers);
        out->headers = NULL;
    }
    /* An mmproj changes a model's digest, so only a pull adds it to one that is already here. */
    if (*self->file && (kerf_json_count(missing) || repo->options->pulls))
        KERF_TRY(fetch_mmproj(repo, self->file, err));
    KERF_JSON_EACH(file, missing) KERF_TRY(kerf_repo_fetch(repo, file->key, err));
    return KERF_OK;
}

/* Tries a commit with no request: by its saved list, or else by what its snapshot holds. */
static kerf_status try_cached(bool *whole, lookup *self, const char *commit, bool by_list, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    bool listed = !by_list;
    if (*whole || !commit) return KERF_OK;
    KERF_TRY(by_list ? kerf_repo_list_saved(&listed, repo, commit, err) : kerf_repo_list_snapshot(repo, commit, err));
    if (!listed) return KERF_OK;
    kerf_error cause = {0};
    const bool was_offline = repo->offline;
    repo->offline = true;
    const kerf_status status = complete(self, &cause);
    repo->offline = was_offline;
    *whole = status == KERF_OK;
    const bool is_fault = status != KERF_OK && status != KERF_E_NETWORK && status != KERF_E_IO;
    const bool counts = by_list || (repo->options->pulls && kerf_json_count(repo->files));
    if (is_fault && counts && self->cached.status == KERF_OK) self->cached = cause;
    return kerf_unless_harmless(status, &cause, err);
}

/* A snapshot that has its weights, and lacks only a text file that an earlier release did not read, is what the name
   has meant so far. */
static kerf_status try_unpinned(bool *whole, lookup *self, const char *commit, kerf_error *err) {
    if (*whole || self->pin.commit) return KERF_OK;
    self->file = NULL;
    KERF_TRY(try_cached(whole, self, commit, true, err));
    if (*whole || !self->file || *self->file) return KERF_OK;
    bool has_weights = false;
    KERF_TRY(try_cached(&has_weights, self, commit, false, err));
    if (has_weights && !*self->file) self->pin = (kerf_pin){commit, ""};
    return KERF_OK;
}

/* Release 0.1 had no pins. Its lists come before the ref, which the Python client may have moved since. */
static kerf_status try_saved_lists(bool *whole, lookup *self, kerf_error *err) {
    if (self->pin.commit) return try_cached(whole, self, self->pin.commit, true, err);
    const char **old = NULL, *ref = NULL;
    KERF_TRY(kerf_repo_old_commits(&old, &self->repo, err));
    for (; *old; old++) KERF_TRY(try_unpinned(whole, self, *old, err));
    KERF_TRY(kerf_repo_read_ref(&ref, &self->repo, err));
    return try_unpinned(whole, self, ref, err);
}

/* Where a list says which file the name means, another quantization cannot stand in for it. */
static kerf_status try_snapshot(bool *whole, lookup *self, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    const char *commit = self->pin.commit, *meant = NULL;
    bool listed = false;
    *whole = false;
    if (!commit) KERF_TRY(kerf_repo_read_ref(&commit, repo, err));
    if (!commit) KERF_TRY(kerf_repo_only_snapshot(&commit, repo, err));
    if (commit && !self->pin.commit) KERF_TRY(kerf_repo_list_saved(&listed, repo, commit, err));
    if (listed && !repo->by_name) {
        kerf_error cause = {0};
        const kerf_status status = kerf_repo_choose(&meant, repo, &cause);
        if (status != KERF_OK) return kerf_unless_harmless(status, &cause, err);
    }
    KERF_TRY(try_cached(whole, self, commit, false, err));
    if (*whole && meant) *whole = strcmp(self->file, meant) == 0;
    return KERF_OK;
}

/* A mirror's listing can fail, or be of a commit whose files it lacks, while it serves the files by name. */
static kerf_status download(lookup *self, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    const char *revision = self->pin.commit ? self->pin.commit : repo->revision;
    bool listed = false;
    if (kerf_name_is_hash(revision)) KERF_TRY(kerf_repo_list_saved(&listed, repo, revision, err));
    if (listed && (self->pin.commit || !repo->by_name)) return complete(self, err);
    const kerf_json *names = NULL;
    kerf_status status = kerf_repo_list_hub(&names, repo, revision, err);
    const bool has_listing = status == KERF_OK;
    if (has_listing) status = complete(self, err);
    if (status != KERF_E_NETWORK || repo->offline || (has_listing && repo->last_code != 404)) return status;
    if (!repo->last_code && !repo->has_answered && (repo->is_unreachable || repo->has_fallback)) return status;
    kerf_log(repo->options->observer, KERF_LOG_DEBUG, "%s: asking for files by name (%s)", repo->id, err->message);
    KERF_TRY(kerf_repo_list_by_name(repo, revision, names, err));
    return complete(self, err);
}

static bool is_refused(const lookup *self) {
    return self->out->refusal.status != KERF_OK && !self->repo.options->skips_weights;
}

static kerf_status remember_download(lookup *self, kerf_error *err) {
    if (is_refused(self)) return KERF_OK;
    KERF_TRY(kerf_repo_save_list(&self->repo, err));
    if (!self->pin.commit && !self->out->headers) KERF_TRY(kerf_repo_save_ref(&self->repo, err));
    return kerf_repo_save_pin(&self->repo, self->file, err);
}

/* Saves the pin if it can: a read-only cache is still usable. */
static kerf_status remember_cached(lookup *self, kerf_error *err) {
    kerf_error cause = {0};
    return kerf_unless_harmless(kerf_repo_save_pin(&self->repo, self->file, &cause), &cause, err);
}

static kerf_status resolve(lookup *self, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    bool whole = false;
    if (repo->options->pulls && !repo->offline) {
        KERF_TRY(download(self, err));
        return remember_download(self, err);
    }
    KERF_TRY(kerf_repo_read_pin(&self->pin, repo, err));
    KERF_TRY(try_saved_lists(&whole, self, err));
    if (whole) return remember_cached(self, err);

    KERF_TRY(try_snapshot(&repo->has_fallback, self, err));
    const kerf_status status = download(self, err);
    if (status == KERF_OK) return remember_download(self, err);
    if (status != KERF_E_NETWORK && status != KERF_E_IO) return status;
    if (self->cached.status != KERF_OK && !repo->has_answered) return kerf_fail_again(err, &self->cached);
    kerf_error cause = {0};
    if (repo->has_fallback) KERF_TRY(kerf_unless_harmless(try_snapshot(&whole, self, &cause), &cause, err));
    if (!whole && self->pin.commit && (repo->offline || repo->last_code == 404))
        kerf_error_prefix(err, "this name means commit %.12s until kerf pull moves it", self->pin.commit);
    if (!whole) return status;
    kerf_log(repo->options->observer, KERF_LOG_WARNING,
             "%s: using the cached files of commit %.12s, which may not be all of them (%s)", repo->id, repo->commit,
             err->message);
    return remember_cached(self, err);
}

kerf_status kerf_hub_resolve(kerf_hub_model *out, const char *name, const kerf_hub_options *options, kerf_error *err) {
    if (access(name, F_OK) == 0) {
        kerf_buffer_puts(&out->path, name);
        return out->path.failed ? kerf_fail_memory(err) : KERF_OK;
    }
    lookup self = {.out = out};
    kerf_error cause = {0}; /* a failure that a fallback makes up for must leave `err` alone */
    kerf_status status = kerf_repo_open(&self.repo, name, options, &cause);
    if (status == KERF_OK) status = kerf_error_within(resolve(&self, &cause), name, &cause);
    kerf_repo_free(&self.repo);
    if (status == KERF_E_NETWORK && options->is_offline) status = KERF_E_IO;
    return status == KERF_OK ? status : kerf_fail(err, status, "%s", cause.message);
}

kerf_status kerf_hub_peek(kerf_pin *out, kerf_arena *arena, const char *name, kerf_error *err) {
    const kerf_hub_options options = {.is_offline = true, .peeks = true};
    kerf_hub_model found = {0};
    lookup self = {.out = &found};
    kerf_error cause = {0};
    kerf_status status = kerf_repo_open(&self.repo, name, &options, &cause);
    if (status == KERF_OK) status = resolve(&self, &cause);
    *out = (kerf_pin){0};
    if (status == KERF_OK) {
        *out = (kerf_pin){kerf_arena_printf(arena, "%s", self.repo.commit), kerf_arena_printf(arena, "%s", self.file)};
        if (!out->commit || !out->file) status = kerf_fail_memory(&cause);
    }
    kerf_hub_model_free(&found);
    kerf_repo_free(&self.repo);
    return kerf_unless_harmless(status, &cause, err);
}

void kerf_hub_model_free(kerf_hub_model *model) {
    kerf_buffer_free(&model->path);
    kerf_checkpoint_free(model->headers);
    *model = (kerf_hub_model){0};
}
