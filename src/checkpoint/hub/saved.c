/* What the cache remembers of a repository: pins, refs, lists of files, and the snapshots themselves. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "checkpoint/hub/repo.h"

enum { FORMAT = 1, REF_SIZE_LIMIT = 128, DEPTH_LIMIT = 16 };

/* `*out` is NULL if the file is missing, damaged or of another format. */
static kerf_status read_record(const kerf_json **out, kerf_repo *repo, const char *path, kerf_error *err) {
    if (!path) return kerf_fail_memory(err);
    kerf_error cause = {0};
    const kerf_status status =
        kerf_is_file(path) ? kerf_json_read(out, &repo->json, path, KERF_HUB_REPLY_LIMIT, &cause) : KERF_E_IO;
    if (status != KERF_OK || kerf_json_int32(kerf_json_get(*out, "format_version")) != FORMAT) *out = NULL;
    return kerf_unless_harmless(status, &cause, err);
}

static kerf_status write_record(kerf_repo *repo, const char *path, kerf_json *record, kerf_error *err) {
    kerf_json_put(&repo->json, record, "format_version", kerf_json_new_int(&repo->json, FORMAT));
    KERF_TRY(kerf_json_doc_status(&repo->json, err));
    kerf_buffer text = {0};
    kerf_json_write(&text, record);
    const kerf_status status =
        text.failed ? kerf_fail_memory(err) : kerf_repo_write(repo, path, text.data, text.size, err);
    kerf_buffer_free(&text);
    return status;
}

/* A tag's letter case does not count. */
static const char *pin_path(kerf_repo *repo) {
    const char *revision = kerf_repo_escape(repo, repo->revision, "._-");
    const char *tag = kerf_repo_escape(repo, repo->tag ? repo->tag : "", "._-");
    char *path =
        revision && tag ? kerf_arena_printf(&repo->arena, "%s/.kerf/pins/%s@%s", repo->folder, revision, tag) : NULL;
    for (char *at = path ? strrchr(path, '@') : NULL; at && *at; at++) *at = (char)tolower((unsigned char)*at);
    return path;
}

kerf_status kerf_repo_read_pin(kerf_pin *out, kerf_repo *repo, kerf_error *err) {
    const char *path = pin_path(repo);
    const kerf_json *pin = NULL;
    KERF_TRY(read_record(&pin, repo, path, err));
    *out = (kerf_pin){kerf_json_string(pin, "commit"), kerf_json_string(pin, "file")};
    if ((kerf_name_is_hash(out->commit) && out->file) || !kerf_is_file(path)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s says which files this name means, and cannot be read: run kerf pull",
                     path);
}

kerf_status kerf_repo_save_pin(kerf_repo *repo, const char *file, kerf_error *err) {
    const char *path = pin_path(repo);
    if (repo->options->peeks || (path && !repo->options->pulls && kerf_is_file(path))) return KERF_OK;
    kerf_json *pin = kerf_json_new_object(&repo->json);
    kerf_json_put(&repo->json, pin, "commit", kerf_json_new_string(&repo->json, repo->commit));
    kerf_json_put(&repo->json, pin, "file", kerf_json_new_string(&repo->json, file));
    return write_record(repo, path, pin, err);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

kerf_status kerf_hub_list_folder(const char ***out, kerf_arena *arena, const char *folder, kerf_error *err) {
    struct dirent **entries = NULL;
    const int count = folder ? scandir(folder, &entries, is_visible, alphasort) : 0;
    if (!folder || (count < 0 && errno == ENOMEM)) return kerf_fail_memory(err);
    *out = KERF_ARENA_NEW(arena, const char *, (size_t)KERF_MAX(count, 0) + 1);
    bool failed = !*out;
    for (int i = 0; i < count; i++) {
        if (!failed) (*out)[i] = kerf_arena_printf(arena, "%s/%s", folder, entries[i]->d_name);
        failed = failed || !(*out)[i];
        free(entries[i]);
    }
    free((void *)entries);
    return failed ? kerf_fail_memory(err) : KERF_OK;
}

kerf_status kerf_repo_list_subfolder(const char ***out, kerf_repo *repo, const char *name, kerf_error *err) {
    return kerf_hub_list_folder(out, &repo->arena, kerf_arena_printf(&repo->arena, "%s/%s", repo->folder, name), err);
}

kerf_status kerf_repo_forget_pins(kerf_repo *repo, kerf_pin model, kerf_error *err) {
    const char **paths;
    KERF_TRY(kerf_repo_list_subfolder(&paths, repo, ".kerf/pins", err));
    for (; *paths; paths++) {
        const kerf_json *pin = NULL;
        KERF_TRY(read_record(&pin, repo, *paths, err));
        const bool means_it = kerf_str_is(kerf_json_str(kerf_json_get(pin, "commit")), model.commit) &&
                              kerf_str_is(kerf_json_str(kerf_json_get(pin, "file")), model.file);
        if (means_it && unlink(*paths) != 0) return kerf_fail_file(*paths, err);
    }
    return KERF_OK;
}

static uint64_t modified_ns(const char *path) {
    kerf_file_identity file;
    return kerf_file_identify(&file, path) ? file.modified : 0;
}

static int by_newest(const void *left, const void *right) {
    const uint64_t a = modified_ns(*(const char *const *)left), b = modified_ns(*(const char *const *)right);
    return (a < b) - (a > b);
}

kerf_status kerf_repo_old_commits(const char ***out, kerf_repo *repo, kerf_error *err) {
    KERF_TRY(kerf_repo_list_subfolder(out, repo, ".kerf", err));
    const char **paths = *out;
    size_t count = 0, kept = 0;
    while (paths[count] && strcmp(repo->revision, "main") == 0) count++;
    qsort((void *)paths, count, sizeof *paths, by_newest);
    for (size_t i = 0; i < count; i++) {
        const char *name = kerf_path_name(paths[i]), *commit = kerf_arena_text(&repo->arena, name, strcspn(name, "."));
        if (!commit) return kerf_fail_memory(err);
        if (kerf_name_is_hash(commit)) paths[kept++] = commit;
    }
    paths[kept] = NULL;
    return KERF_OK;
}

static const char *ref_path(kerf_repo *repo) {
    return kerf_arena_printf(&repo->arena, "%s/refs/%s", repo->folder, repo->revision);
}

/* A download at a commit writes no ref. But a snapshot that another branch's ref or one of kerf's pins names was
   fetched as something else, and may not stand for `main`. */
kerf_status kerf_repo_only_snapshot(const char **out, kerf_repo *repo, kerf_error *err) {
    if (strcmp(repo->revision, "main") != 0) return KERF_OK;
    const char **refs, **pins, **snapshots;
    KERF_TRY(kerf_repo_list_subfolder(&refs, repo, "refs", err));
    KERF_TRY(kerf_repo_list_subfolder(&pins, repo, ".kerf/pins", err));
    KERF_TRY(kerf_repo_list_subfolder(&snapshots, repo, "snapshots", err));
    if (!*refs && !*pins && snapshots[0] && !snapshots[1] && kerf_name_is_hash(kerf_path_name(*snapshots)))
        *out = kerf_path_name(*snapshots);
    return KERF_OK;
}

kerf_status kerf_repo_read_ref(const char **out, kerf_repo *repo, kerf_error *err) {
    *out = kerf_name_is_hash(repo->revision) ? repo->revision : NULL;
    if (*out) return KERF_OK;
    const char *path = ref_path(repo);
    if (!path) return kerf_fail_memory(err);
    if (!kerf_is_file(path)) return KERF_OK;
    kerf_buffer text;
    kerf_error cause = {0};
    const kerf_status status = kerf_file_read_text(&text, path, REF_SIZE_LIMIT, &cause);
    if (status != KERF_OK) return kerf_unless_harmless(status, &cause, err);
    const char *commit = kerf_arena_text(&repo->arena, text.data, strcspn(text.data, "\r\n"));
    kerf_buffer_free(&text);
    if (kerf_name_is_hash(commit)) *out = commit;
    return commit ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_repo_save_ref(kerf_repo *repo, kerf_error *err) {
    if (kerf_name_is_hash(repo->revision)) return KERF_OK;
    return kerf_repo_write(repo, ref_path(repo), repo->commit, strlen(repo->commit), err);
}

static const char *list_path(kerf_repo *repo, const char *subfolder, const char *commit) {
    return kerf_arena_printf(&repo->arena, "%s/%s/%s.json", repo->folder, subfolder, commit);
}

kerf_status kerf_repo_list_saved(bool *found, kerf_repo *repo, const char *commit, kerf_error *err) {
    static const char *const subfolders[] = {".kerf/lists", ".kerf", "trees", ".kerf/found"};
    *found = false;
    for (size_t i = 0; i < KERF_COUNT(subfolders) && !*found; i++) {
        const kerf_json *list = NULL;
        KERF_TRY(read_record(&list, repo, list_path(repo, subfolders[i], commit), err));
        *found = kerf_json_is(kerf_json_get(list, "files"), KERF_JSON_OBJECT);
        if (!*found) continue;
        KERF_TRY(kerf_repo_list_none(repo, commit, err));
        repo->files = (kerf_json *)kerf_json_get(list, "files");
        repo->by_name = i == KERF_COUNT(subfolders) - 1;
    }
    return KERF_OK;
}

kerf_status kerf_repo_save_list(kerf_repo *repo, kerf_error *err) {
    if (!repo->has_unsaved) return KERF_OK;
    const char *path = list_path(repo, repo->by_name ? ".kerf/found" : ".kerf/lists", repo->commit);
    const kerf_json *earlier = NULL;
    if (repo->by_name) KERF_TRY(read_record(&earlier, repo, path, err));
    KERF_JSON_EACH(file, kerf_json_get(earlier, "files")) {
        if (!kerf_repo_hash(repo, file->key) && (file->value || !kerf_json_find(repo->files, file->key)))
            kerf_json_put(&repo->json, repo->files, file->key, file->value);
    }
    kerf_json *list = kerf_json_new_object(&repo->json);
    kerf_json_put(&repo->json, list, "files", repo->files);
    return write_record(repo, path, list, err);
}

/* A link's target is named for the file's hash. This does not use fts, which crashes if an allocation fails. */
static kerf_status add_folder(kerf_repo *repo, const char *folder, size_t root_size, int depth, kerf_error *err) {
    const char **paths;
    KERF_TRY(kerf_hub_list_folder(&paths, &repo->arena, folder, err));
    for (; *paths; paths++) {
        char target[PATH_MAX] = "";
        const bool is_link = readlink(*paths, target, sizeof target - 1) > 0;
        const char *hash = kerf_name_is_hash(kerf_path_name(target)) ? kerf_path_name(target) : NULL;
        struct stat info;
        if (stat(*paths, &info) != 0) continue;
        if (S_ISREG(info.st_mode))
            KERF_TRY(kerf_repo_add_file(repo, *paths + root_size + 1, (uint64_t)info.st_size, hash, false, err));
        else if (S_ISDIR(info.st_mode) && !is_link && depth < DEPTH_LIMIT)
            KERF_TRY(add_folder(repo, *paths, root_size, depth + 1, err));
    }
    return KERF_OK;
}

kerf_status kerf_repo_list_snapshot(kerf_repo *repo, const char *commit, kerf_error *err) {
    KERF_TRY(kerf_repo_list_none(repo, commit, err));
    const char *snapshot = kerf_repo_path(repo, "");
    return snapshot ? add_folder(repo, snapshot, strlen(snapshot), 0, err) : kerf_fail_memory(err);
}
