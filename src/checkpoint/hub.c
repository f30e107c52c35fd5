/* Which of a repository's files a model needs, and whether the cache or the hub answers. */
#include "checkpoint/hub.h"

#include <ctype.h>
#include <unistd.h>

#include "checkpoint/hub_repo.h"
#include "checkpoint/names.h"
#include "checkpoint/reader.h"

#define DEFAULT_TAG "Q4_K_M"

static const char *const optional_files[] = {
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
};

static kerf_status fetch_shards(kerf_repo *repo, kerf_error *err) {
    KERF_TRY(kerf_repo_fetch(repo, KERF_SHARD_INDEX, err));
    const char *path = kerf_repo_path(repo, KERF_SHARD_INDEX), *last = "";
    if (!path) return kerf_fail_memory(err);
    const kerf_json *weight_map = NULL;
    KERF_TRY(kerf_shard_index_read(&weight_map, &repo->json, path, err));
    kerf_status status = KERF_OK;
    KERF_JSON_EACH(entry, weight_map) {
        const char *shard = kerf_json_text(entry->value);
        if (status == KERF_OK && strcmp(shard, last) != 0) status = kerf_repo_fetch(repo, shard, err);
        last = shard;
    }
    return status;
}

static kerf_status fetch_safetensors(kerf_repo *repo, kerf_error *err) {
    KERF_TRY(kerf_repo_fetch(repo, "config.json", err));
    for (size_t i = 0; i < KERF_COUNT(optional_files); i++)
        if (kerf_json_get(repo->files, optional_files[i])) KERF_TRY(kerf_repo_fetch(repo, optional_files[i], err));
    if (kerf_json_get(repo->files, KERF_SINGLE_WEIGHTS)) return kerf_repo_fetch(repo, KERF_SINGLE_WEIGHTS, err);
    return fetch_shards(repo, err);
}

/* Q4_K is a word of "m.q4_k.gguf", but not of "m.Q4_K_M.gguf" or "m.IQ4_K.gguf". */
static bool has_word(const char *name, const char *word) {
    for (const char *at = name; (at = strcasestr(at, word)); at++)
        if ((at == name || !isalnum((unsigned char)at[-1])) && strchr("-./", at[strlen(word)])) return true;
    return false;
}

static bool starts_gguf_model(const char *name) {
    return kerf_name_is_gguf_model(name) && kerf_name_part(name).number == 1;
}

/* Counts the GGUF models that `tag` names, or all if it is NULL, and lists their first files in `names`. */
static size_t match_gguf(const char **match, kerf_buffer *names, const kerf_repo *repo, const char *tag) {
    size_t count = 0;
    KERF_JSON_EACH(file, repo->files) {
        if (!starts_gguf_model(file->key) || (tag && !has_word(file->key, tag))) continue;
        *match = file->key;
        if (tag && strcasecmp(file->key, tag) == 0) return 1;
        if (names) kerf_buffer_printf(names, "%s%s", count ? ", " : "", file->key);
        count++;
    }
    return count;
}

static kerf_status choose_gguf(const char **out, const kerf_repo *repo, kerf_error *err) {
    const size_t all = match_gguf(out, NULL, repo, NULL);
    if (!all && !repo->tag && kerf_json_get(repo->files, "pytorch_model.bin"))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "its weights are in pytorch_model.bin, which kerf does not read");
    if (!all)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the repository has no %sGGUF model",
                         repo->tag ? "" : "safetensors or ");
    if (all == 1 && !repo->tag) return KERF_OK;
    const char *tag = repo->tag ? repo->tag : DEFAULT_TAG;
    const size_t count = match_gguf(out, NULL, repo, tag);
    if (count == 1) return KERF_OK;
    kerf_buffer names = {0};
    match_gguf(out, &names, repo, count ? tag : NULL);
    kerf_error_set(err, KERF_E_ARGUMENT, "%s file matches %s; after a colon, name one of: %s",
                   count ? "more than one" : "no", tag, names.failed ? "" : names.data);
    kerf_buffer_free(&names);
    return KERF_E_ARGUMENT;
}

static kerf_status fetch_gguf_parts(kerf_repo *repo, const char *first, kerf_error *err) {
    char *name = kerf_arena_text(&repo->arena, first, strlen(first));
    if (!name) return kerf_fail_memory(err);
    KERF_TRY(kerf_repo_fetch(repo, name, err));
    for (unsigned number = 2; number <= kerf_name_part(first).count; number++) {
        kerf_name_set_part(name, number);
        KERF_TRY(kerf_repo_fetch(repo, name, err));
    }
    return KERF_OK;
}

/* Completes the snapshot of the commit that is listed. One that is whole costs no request. */
static kerf_status complete(const char **path, kerf_repo *repo, kerf_error *err) {
    const char *name = "";
    if (!repo->tag &&
        (kerf_json_get(repo->files, KERF_SINGLE_WEIGHTS) || kerf_json_get(repo->files, KERF_SHARD_INDEX))) {
        KERF_TRY(fetch_safetensors(repo, err));
    } else {
        KERF_TRY(choose_gguf(&name, repo, err));
        KERF_TRY(fetch_gguf_parts(repo, name, err));
    }
    *path = kerf_repo_path(repo, name);
    return *path ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status complete_saved_or_newest(const char **path, kerf_repo *repo, bool refresh, kerf_error *err) {
    if (!refresh && kerf_repo_list_saved(repo)) {
        /* A quantization that the saved list lacks may have been added since. */
        const kerf_status status = complete(path, repo, err);
        if (repo->offline || (status != KERF_E_ARGUMENT && status != KERF_E_UNSUPPORTED)) return status;
    }
    KERF_TRY(kerf_repo_list_hub(repo, err));
    KERF_TRY(complete(path, repo, err));
    return kerf_repo_save(repo, err);
}

static kerf_status resolve(const char **path, kerf_repo *repo, bool refresh, kerf_error *err) {
    kerf_error cause = {0};
    const kerf_status status = complete_saved_or_newest(path, repo, refresh, &cause);
    if (status == KERF_OK) return status;
    const bool cut_off = !refresh && (status == KERF_E_NETWORK || status == KERF_E_IO);
    if (!cut_off || !kerf_repo_list_snapshot(repo) || complete(path, repo, NULL) != KERF_OK)
        return kerf_fail(err, status, "%s: %s", repo->id, cause.message);
    kerf_log(repo->observer, KERF_LOG_WARNING, "%s: using the cached files, which may not be all of them (%s)",
             repo->id, cause.message);
    return KERF_OK;
}

kerf_status kerf_hub_resolve(kerf_buffer *path, const char *model, bool refresh, const kerf_observer *observer,
                             kerf_error *err) {
    kerf_repo repo = {0};
    const char *found = model;
    kerf_status status = KERF_OK;
    if (access(model, F_OK) != 0) {
        status = kerf_repo_open(&repo, model, observer, err);
        if (status == KERF_OK) status = resolve(&found, &repo, refresh && !repo.offline, err);
    }
    if (status == KERF_OK) kerf_buffer_puts(path, found);
    kerf_repo_free(&repo);
    return path->failed ? kerf_fail_memory(err) : status;
}
