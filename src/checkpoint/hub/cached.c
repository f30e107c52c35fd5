/* Listing the models in the cache, each under the plainest name that means it. */
#include <stdlib.h>

#include "base/os/file.h"
#include "checkpoint/hub/repo.h"
#include "kerf/cache.h"

enum { TAG_WORD_LIMIT = 2 };

typedef struct {
    kerf_cached_models shown;
    kerf_arena arena;
    const kerf_cached_model **models;
    size_t capacity;
} model_list;

static kerf_status try_name(const char **out, kerf_repo *repo, const char *revision, kerf_str tag, const char *file,
                            kerf_error *err) {
    const bool is_main = strcmp(revision, "main") == 0;
    const char *name = kerf_arena_printf(&repo->arena, "%s%s%s%s%.*s", repo->id, is_main ? "" : "@",
                                         is_main ? "" : revision, tag.size ? ":" : "", (int)tag.size, tag.data);
    if (!name) return kerf_fail_memory(err);
    kerf_pin meant;
    KERF_TRY(kerf_hub_peek(&meant, &repo->arena, name, err));
    if (meant.commit && strcmp(meant.commit, repo->commit) == 0 && strcmp(meant.file, file) == 0) *out = name;
    return KERF_OK;
}

/* A GGUF file's tag is the last word of its name, as in Q4_K_M, or the last two, as in UD-Q4_K_M, or else all of it. */
static kerf_status try_revision(const char **out, kerf_repo *repo, const char *revision, const char *file,
                                kerf_error *err) {
    const char *name = kerf_path_name(file), *end = name + kerf_name_part(name).stem, *start = end;
    for (int words = 0; words < TAG_WORD_LIMIT && start > name && !*out; words++) {
        for (start--; start > name && !strchr("-.", start[-1]);) start--;
        KERF_TRY(try_name(out, repo, revision, (kerf_str){start, (size_t)(end - start)}, file, err));
    }
    return *out ? KERF_OK : try_name(out, repo, revision, kerf_str_of(file), file, err);
}

static kerf_status find_name(const char **out, kerf_repo *repo, const char *file, kerf_error *err) {
    const char **refs;
    KERF_TRY(kerf_repo_list_subfolder(&refs, repo, "refs", err));
    KERF_TRY(try_revision(out, repo, "main", file, err));
    for (; *refs && !*out; refs++) KERF_TRY(try_revision(out, repo, kerf_path_name(*refs), file, err));
    return *out ? KERF_OK : try_revision(out, repo, repo->commit, file, err);
}

static const char *kept(model_list *list, const char *text) {
    return text ? kerf_arena_text(&list->arena, text, strlen(text)) : NULL;
}

/* Adds nothing if weights are missing. `file` is as in a pin. */
static kerf_status add_model(model_list *list, kerf_repo *repo, const char *file, kerf_error *err) {
    kerf_json *weights = kerf_json_new_object(&repo->json);
    kerf_error cause = {0};
    const kerf_status status = kerf_repo_name_weights(weights, repo, file, &cause);
    if (status != KERF_OK) return kerf_unless_harmless(status, &cause, err);
    KERF_TRY(kerf_json_doc_status(&repo->json, err));
    kerf_cached_model found = {.format = *file ? "gguf" : "safetensors"};
    KERF_JSON_EACH(entry, weights) {
        const char *path = kerf_repo_path(repo, entry->key);
        kerf_file_identity identity;
        if (!path) return kerf_fail_memory(err);
        if (!kerf_file_identify(&identity, path)) return KERF_OK;
        found.bytes += identity.size;
        found.modified = KERF_MAX(found.modified, (int64_t)(identity.modified / 1000000000));
    }
    KERF_TRY(find_name(&found.name, repo, file, err));
    if (!found.name) return KERF_OK;
    found.name = kept(list, found.name), found.commit = kept(list, repo->commit);
    found.path = kept(list, kerf_repo_path(repo, file));
    kerf_cached_model *model = KERF_ARENA_NEW(&list->arena, kerf_cached_model, 1);
    if (!model || !found.name || !found.commit || !found.path ||
        !kerf_reserve((void *)&list->models, &list->capacity, list->shown.count + 1, sizeof(void *)))
        return kerf_fail_memory(err);
    *model = found;
    list->models[list->shown.count++] = model;
    return KERF_OK;
}

static kerf_status add_snapshots(model_list *list, kerf_repo *repo, kerf_error *err) {
    const char **snapshots;
    KERF_TRY(kerf_repo_list_subfolder(&snapshots, repo, "snapshots", err));
    for (; *snapshots; snapshots++) {
        if (!kerf_name_is_hash(kerf_path_name(*snapshots))) continue;
        KERF_TRY(kerf_repo_list_snapshot(repo, kerf_path_name(*snapshots), err));
        KERF_TRY(add_model(list, repo, "", err));
        KERF_JSON_EACH(file, repo->files)
            if (kerf_name_starts_gguf(file->key)) KERF_TRY(add_model(list, repo, file->key, err));
    }
    return KERF_OK;
}

/* `folder` is models--OWNER--NAME, or models--NAME. */
static kerf_status add_repo(model_list *list, kerf_arena *scratch, const char *folder, kerf_error *err) {
    const char *first = folder + strlen("models--"), *dashes = strstr(first, "--");
    const char *id = dashes ? kerf_arena_printf(scratch, "%.*s/%s", (int)(dashes - first), first, dashes + 2) : first;
    if (!id) return kerf_fail_memory(err);
    const kerf_hub_options options = {.is_offline = true, .peeks = true};
    kerf_repo repo = {0};
    kerf_error cause = {0};
    kerf_status status = kerf_repo_open(&repo, id, &options, &cause);
    if (status == KERF_OK && strcmp(repo.id, id) == 0) status = add_snapshots(list, &repo, &cause);
    kerf_repo_free(&repo);
    return kerf_unless_harmless(status, &cause, err);
}

static int by_name(const void *left, const void *right) {
    const char *a = (*(const kerf_cached_model *const *)left)->name,
               *b = (*(const kerf_cached_model *const *)right)->name;
    const int order = strcasecmp(a, b);
    return order ? order : strcmp(a, b);
}

static kerf_status fill(model_list *list, kerf_arena *scratch, kerf_error *err) {
    const char *cache, **folders;
    KERF_TRY(kerf_hub_find_cache(&cache, scratch, err));
    if (!cache) return KERF_OK;
    KERF_TRY(kerf_hub_list_folder(&folders, scratch, cache, err));
    for (; *folders; folders++)
        if (kerf_starts_with(kerf_path_name(*folders), "models--"))
            KERF_TRY(add_repo(list, scratch, kerf_path_name(*folders), err));
    if (list->models) qsort((void *)list->models, list->shown.count, sizeof(void *), by_name);
    list->shown.models = list->models;
    return KERF_OK;
}

kerf_status kerf_cache_list(kerf_cached_models **out, kerf_error *err) {
    *out = NULL;
    model_list *list = calloc(1, sizeof *list);
    if (!list) return kerf_fail_memory(err);
    kerf_arena scratch = {0};
    const kerf_status status = fill(list, &scratch, err);
    kerf_arena_free(&scratch);
    if (status == KERF_OK)
        *out = &list->shown;
    else
        kerf_cached_models_free(&list->shown);
    return status;
}

void kerf_cached_models_free(kerf_cached_models *list) {
    model_list *whole = (model_list *)list;
    if (!whole) return;
    free((void *)whole->models);
    kerf_arena_free(&whole->arena);
    free(whole);
}
