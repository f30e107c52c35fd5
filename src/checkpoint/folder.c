#include "checkpoint/folder.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/names.h"

const kerf_text_file kerf_text_files[KERF_TEXT_FILE_COUNT] = {
    {"tokenizer.json", NULL},
    {"tekken.json", "tokenizer.json"},
    {"tokenizer_config.json", NULL},
    {"special_tokens_map.json", NULL},
    {"added_tokens.json", NULL},
    {"chat_template.jinja", NULL},
    {"chat_template.json", NULL},
    {"additional_chat_templates/tool_use.jinja", NULL},
    {"tokenizer.model", "tokenizer.json"},
    {"vocab.json", "tokenizer.json"},
    {"merges.txt", "tokenizer.json"},
    {"vocab.txt", "tokenizer.json"},
    {"tiktoken.model", "tokenizer.json"},
};

kerf_status kerf_modules_check(const kerf_json *modules, const char *path, kerf_error *err) {
    if (!kerf_json_is(modules, KERF_JSON_ARRAY) || kerf_json_count(modules) - 1 >= KERF_MODULE_LIMIT)
        return kerf_fail(err, KERF_E_FORMAT, "%s: it must be a list of 1 to %d modules", path, KERF_MODULE_LIMIT);
    for (size_t i = 0; i < kerf_json_count(modules); i++) {
        const char *folder = kerf_json_string(kerf_json_at(modules, i), "path");
        if (!kerf_json_string(kerf_json_at(modules, i), "type") || !folder || *folder == '.' || strchr(folder, '/'))
            return kerf_fail(err, KERF_E_FORMAT, "%s: module %zu needs a 'type', and a folder's name as its 'path'",
                             path, i);
    }
    return KERF_OK;
}

/* A clone's .git holds the user's settings, and may hold a token. git-annex keeps the model's files there too. */
static bool is_inside(const char *real, const char *root) {
    const size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(real, root, size) != 0 || real[size] != '/') return false;
    return !strstr(real + size, "/.git/") || strstr(real + size, "/.git/annex/objects/");
}

/* A repository's blob, a snapshot's file where there are no links, or a blob that repositories share. */
static bool is_in_hub_cache(const char *real) {
    const char *repo = strstr(real, "/models--"), *below = repo ? strchr(repo + 1, '/') : NULL;
    if (below && (kerf_starts_with(below, "/blobs/") || kerf_starts_with(below, "/snapshots/"))) return true;
    const char *name = kerf_path_name(real), *shared = name - KERF_MIN((size_t)(name - real), strlen("/blobs/00/"));
    return kerf_name_is_hash(name) && kerf_starts_with(shared, "/blobs/") && memcmp(name - 3, name, 2) == 0;
}

static kerf_status is_beside_weights(bool *out, const char *real, const char *folder, const char *name,
                                     kerf_error *err) {
    static const char *const weights[] = {KERF_SINGLE_WEIGHTS, KERF_SHARD_INDEX};
    for (size_t i = 0; i < KERF_COUNT(weights) && !*out; i++) {
        char path[PATH_MAX + 32], home[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, weights[i]);
        if (!realpath(path, home)) {
            if (errno == ENOMEM) return kerf_fail_memory(err);
            continue;
        }
        const size_t size = (size_t)(kerf_path_name(home) - home);
        *out = strcmp(home + size, weights[i]) == 0 && strncmp(real, home, size) == 0 && strcmp(real + size, name) == 0;
    }
    return KERF_OK;
}

kerf_status kerf_folder_find(bool *found, const char *folder, const char *path, kerf_error *err) {
    KERF_TRY(kerf_file_find(found, path, err));
    if (!*found) return KERF_OK;
    char real[PATH_MAX], root[PATH_MAX];
    if (!realpath(path, real) || !realpath(folder, root)) return kerf_fail_file(path, err);
    bool allowed = is_inside(real, root) || is_in_hub_cache(real);
    KERF_TRY(is_beside_weights(&allowed, real, folder, path + strlen(folder) + 1, err));
    if (allowed) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     "%s: a link to %s, which is outside the model's folder; if that file is the model's, copy it here",
                     path, real);
}

kerf_status kerf_folder_map_texts(kerf_source out[KERF_TEXT_FILE_COUNT], kerf_arena *arena, const char *folder,
                                  kerf_error *err) {
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT; i++) {
        const kerf_text_file *file = &kerf_text_files[i];
        const char *path = kerf_arena_printf(arena, "%s/%s", folder, file->name);
        const char *other = file->unless ? kerf_arena_printf(arena, "%s/%s", folder, file->unless) : "";
        if (!path || !other) return kerf_fail_memory(err);
        if (file->unless && kerf_is_file(other)) continue;
        bool found = false;
        kerf_error why = {0};
        const kerf_status status = kerf_folder_find(&found, folder, path, &why);
        if (status == KERF_OK && found && kerf_source_open(&out[i], path, &why) != KERF_OK) out[i] = (kerf_source){0};
        if (status == KERF_E_FORMAT || why.status == KERF_E_MEMORY) return kerf_fail_again(err, &why);
    }
    return KERF_OK;
}
