/* What the cache remembers of a repository: pins, refs, lists of files, and the snapshots themselves. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "checkpoint/hub_repo.h"

enum { FORMAT = 1, REF_SIZE_LIMIT = 128 };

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
    const kerf_status status = text.failed ? kerf_fail_memory(err) : kerf_repo_write(repo, path, text.data, text.size, err);
    kerf_buffer_free(&text);
    return status;
}

/* A tag's letter case does not count. */
static const char *pin_path(kerf_repo *repo) {
    const char *revision = kerf_repo_escape(repo, repo->revision, "._-");
    const char *tag = kerf_repo_escape(repo, repo->tag ? repo->tag : "", "._-");
    char *path = revision && tag ? kerf_arena_printf(&repo->arena, "%s/.kerf/pins/%s@%s", repo->folder, revision, tag) : NULL;
    for (char *at = path ? strrchr(path, '@') : NULL; at && *at; at++) *at = (char)tolower((unsigned char)*at);
    return path;
}

kerf_status kerf_repo_read_pin(kerf_pin *out, kerf_repo *repo, kerf_error *err) {
    const char *path = pin_path(repo);
    const kerf_json *pin = NULL;
    KERF_TRY(read_record(&pin, repo, path, err));
    *out = (kerf_pin){kerf_json_string(pin, "commit"), kerf_json_string(pin, "file")};
    if ((kerf_name_is_hash(out->commit) && out->file) || !kerf_is_file(path)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s says which files this name means, and cannot be read: run kerf pull", path);
}

kerf_status kerf_repo_save_pin(kerf_repo *repo, const char *file, kerf_error *err) {
    const char *path = pin_path(repo);
    if (path && !repo->options->pulls && kerf_is_file(path)) return KERF_OK;
    kerf_json *pin = kerf_json_new_object(&repo->json);
    kerf_json_put(&repo->json, pin, "commit", kerf_json_new_string(&repo->json, repo->commit));
    kerf_json_put(&repo->json, pin, "file", kerf_json_new_string(&repo->json, file));
    return write_record(repo, path, pin, err);
}

static uint64_t modified_ns(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? (uint64_t)info.st_mtim.tv_sec * 1000000000U + (uint64_t)info.st_mtim.tv_nsec : 0;
}

typedef struct {
    const char *commit;
    uint64_t modified;
} dated_commit;

static int by_newest(const void *left, const void *right) {
    const dated_commit *a = left, *b = right;
    return a->modified != b->modified ? (a->modified < b->modified) - (a->modified > b->modified) : strcmp(a->commit, b->commit);
}

/* The commits that name a subfolder's entries, as COMMIT`suffix`: newest first, and then NULL. */
static kerf_status find_commits(const char ***out, kerf_repo *repo, const char *subfolder, const char *suffix,
                                kerf_error *err) {
    const char *folder = kerf_arena_printf(&repo->arena, "%s/%s", repo->folder, subfolder);
    if (!folder) return kerf_fail_memory(err);
    struct dirent **entries = NULL;
    const int scanned = scandir(folder, &entries, NULL, NULL);
    if (scanned < 0 && errno == ENOMEM) return kerf_fail_memory(err);
    const size_t count = (size_t)KERF_MAX(scanned, 0);
    dated_commit *dated = KERF_ARENA_NEW(&repo->arena, dated_commit, count + 1);
    *out = KERF_ARENA_NEW(&repo->arena, const char *, count + 1);
    bool failed = !dated || !*out;
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = entries[i]->d_name, *path = kerf_arena_printf(&repo->arena, "%s/%s", folder, name);
        const size_t size = strcspn(name, ".");
        const char *commit = kerf_arena_text(&repo->arena, name, size);
        failed |= !path || !commit;
        if (!failed && kerf_name_is_hash(commit) && strcmp(name + size, suffix) == 0)
            dated[found++] = (dated_commit){commit, modified_ns(path)};
        free(entries[i]);
    }
    free((void *)entries);
    if (failed) return kerf_fail_memory(err);
    qsort(dated, found, sizeof *dated, by_newest);
    for (size_t i = 0; i < found; i++) (*out)[i] = dated[i].commit;
    return KERF_OK;
}

kerf_status kerf_repo_old_commits(const char ***out, kerf_repo *repo, kerf_error *err) {
    KERF_TRY(find_commits(out, repo, ".kerf", ".json", err));
    if (strcmp(repo->revision, "main") != 0) **out = NULL;
    return KERF_OK;
}

static const char *ref_path(kerf_repo *repo) {
    return kerf_arena_printf(&repo->arena, "%s/refs/%s", repo->folder, repo->revision);
}

/* A download at a commit writes no ref. But a snapshot that another branch's ref or one of kerf's pins names was fetched
   as something else, and may not stand for `main`. */
kerf_status kerf_repo_only_snapshot(const char **out, kerf_repo *repo, kerf_error *err) {
    if (strcmp(repo->revision, "main") != 0) return KERF_OK;
    const char *refs = kerf_arena_printf(&repo->arena, "%s/refs", repo->folder);
    const char *pins = kerf_arena_printf(&repo->arena, "%s/.kerf/pins", repo->folder), **commits = NULL;
    if (!refs || !pins) return kerf_fail_memory(err);
    struct dirent **entries = NULL;
    const int count = scandir(refs, &entries, NULL, NULL);
    if (count < 0 && errno == ENOMEM) return kerf_fail_memory(err);
    for (int i = 0; i < count; i++) free(entries[i]);
    free((void *)entries);
    KERF_TRY(find_commits(&commits, repo, "snapshots", "", err));
    if (count <= 2 && !kerf_is_folder(pins) && commits[0] && !commits[1]) *out = commits[0];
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
    if (!repo->has_news) return KERF_OK;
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

/* A link's target is named for the file's hash. */
static kerf_status add_entry(kerf_repo *repo, const FTSENT *entry, const char *name, kerf_error *err) {
    char target[PATH_MAX] = "";
    const bool is_linked = readlink(entry->fts_path, target, sizeof target - 1) > 0 && kerf_name_is_hash(basename(target));
    return kerf_repo_add_file(repo, name, (uint64_t)entry->fts_statp->st_size, is_linked ? basename(target) : NULL, err);
}

kerf_status kerf_repo_list_snapshot(kerf_repo *repo, const char *commit, kerf_error *err) {
    KERF_TRY(kerf_repo_list_none(repo, commit, err));
    const char *snapshot = kerf_repo_path(repo, "");
    FTS *walk = snapshot ? fts_open((char *[]){(char *)snapshot, NULL}, FTS_LOGICAL, NULL) : NULL;
    if (!walk) return kerf_fail_memory(err);
    kerf_status status = KERF_OK;
    for (bool more = true; more && status == KERF_OK;) {
        errno = 0;
        const FTSENT *entry = fts_read(walk);
        more = entry != NULL;
        if (errno == ENOMEM || (entry && entry->fts_errno == ENOMEM))
            status = kerf_fail_memory(err);
        else if (entry && entry->fts_info == FTS_F && entry->fts_level > 0)
            status = add_entry(repo, entry, entry->fts_path + strlen(snapshot) + 1, err);
    }
    fts_close(walk);
    return status;
}
