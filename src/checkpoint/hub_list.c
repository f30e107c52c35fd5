/* Which files a repository has: from the hub, from a saved list, or from a snapshot's contents. */
#include <fts.h>
#include <sys/stat.h>

#include "base/file.h"
#include "checkpoint/hub_repo.h"

enum { LIST_FORMAT = 1, REF_SIZE_LIMIT = 64 };

typedef struct {
    kerf_repo *repo;
    kerf_buffer text;
} reply;

static kerf_status take_reply(void *user, const void *bytes, size_t size, kerf_error *err) {
    reply *to = user;
    to->repo->reply_bytes += size;
    if (to->repo->reply_bytes > KERF_HUB_REPLY_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the hub's replies are over the limit of %d bytes", KERF_HUB_REPLY_LIMIT);
    kerf_buffer_append(&to->text, bytes, size);
    return to->text.failed ? kerf_fail_memory(err) : kerf_progress(to->repo->observer, to->repo->id, 0, 0, err);
}

static kerf_status get_json(const kerf_json **out, kerf_repo *repo, kerf_http_request *request, kerf_json_type type,
                            kerf_error *err) {
    reply body = {.repo = repo};
    request->take = take_reply, request->user = &body;
    kerf_status status = kerf_repo_get(repo, request, err);
    request->user = NULL;
    if (status == KERF_OK)
        status = kerf_json_parse(out, &repo->json, body.text.data, body.text.size, request->url, err);
    if (status == KERF_E_FORMAT || (status == KERF_OK && !kerf_json_is(*out, type)))
        status = kerf_fail(err, KERF_E_NETWORK, "%s: the reply is not the JSON that a hub sends", request->url);
    kerf_buffer_free(&body.text);
    return status;
}

static bool set_commit(kerf_repo *repo, const char *commit) {
    if (!kerf_is_hex(commit, KERF_SHA1_DIGITS)) return false;
    memcpy(repo->commit, commit, sizeof repo->commit);
    return true;
}

static bool set_files(kerf_repo *repo, const kerf_json *files) {
    repo->files = files;
    return kerf_json_is(files, KERF_JSON_OBJECT);
}

static bool add_file(kerf_repo *repo, const char *name, int64_t size, const char *sha1, const char *sha256) {
    kerf_json_doc *doc = &repo->json;
    kerf_json *file = kerf_json_new_object(doc);
    kerf_json_put(doc, (kerf_json *)repo->files, name, file);
    kerf_json_put(doc, file, "size", kerf_json_new_int(doc, size));
    if (sha1) kerf_json_put(doc, file, "blob_id", kerf_json_new_string(doc, sha1));
    if (sha256) kerf_json_put(doc, file, "lfs_sha256", kerf_json_new_string(doc, sha256));
    return !doc->failed;
}

static kerf_status add_page(kerf_repo *repo, const kerf_json *page, kerf_error *err) {
    for (size_t i = 0; i < kerf_json_count(page); i++) {
        const kerf_json *entry = kerf_json_at(page, i);
        const char *type = kerf_json_string(entry, "type"), *name = kerf_json_string(entry, "path");
        if (!type || !name || strcmp(type, "file") != 0) continue;
        if (!add_file(repo, name, kerf_json_int64(kerf_json_get(entry, "size")), kerf_json_string(entry, "oid"),
                      kerf_json_string(kerf_json_get(entry, "lfs"), "oid")))
            return kerf_fail_memory(err);
    }
    return KERF_OK;
}

static kerf_status ask_commit(kerf_repo *repo, kerf_error *err) {
    kerf_http_request request = {
        .url = kerf_arena_printf(&repo->arena, "%s/api/models/%s/revision/main", repo->endpoint, repo->id)};
    const kerf_json *info = NULL;
    kerf_status status = get_json(&info, repo, &request, KERF_JSON_OBJECT, err);
    if (status == KERF_OK && !set_commit(repo, kerf_json_string(info, "sha")))
        status = kerf_fail(err, KERF_E_NETWORK, "%s: the reply names no commit", request.url);
    return status;
}

kerf_status kerf_repo_list_hub(kerf_repo *repo, kerf_error *err) {
    KERF_TRY(ask_commit(repo, err));
    if (!set_files(repo, kerf_json_new_object(&repo->json))) return kerf_fail_memory(err);
    kerf_http_request request = {.next_query = "recursive=true"};
    for (int pages = 0; *request.next_query; pages++) {
        if (pages == KERF_HUB_PAGE_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "its list of files is over the limit of %d pages", KERF_HUB_PAGE_LIMIT);
        request.url = kerf_arena_printf(&repo->arena, "%s/api/models/%s/tree/%s?%s", repo->endpoint, repo->id,
                                        repo->commit, request.next_query);
        const kerf_json *page = NULL;
        kerf_status status = get_json(&page, repo, &request, KERF_JSON_ARRAY, err);
        if (status == KERF_OK) status = add_page(repo, page, err);
        KERF_TRY(status);
    }
    return KERF_OK;
}

static bool read_ref(kerf_repo *repo) {
    const char *path = kerf_arena_printf(&repo->arena, "%s/refs/main", repo->folder);
    kerf_buffer text;
    if (!path || kerf_file_read_text(&text, path, REF_SIZE_LIMIT, NULL) != KERF_OK) return false;
    text.data[strcspn(text.data, "\r\n")] = 0;
    const bool found = set_commit(repo, text.data);
    kerf_buffer_free(&text);
    return found;
}

static bool read_list(kerf_repo *repo, const char *folder) {
    const char *path = kerf_arena_printf(&repo->arena, "%s/%s/%s.json", repo->folder, folder, repo->commit);
    const kerf_json *list = NULL;
    const bool found = path && kerf_json_read(&list, &repo->json, path, KERF_HUB_REPLY_LIMIT, NULL) == KERF_OK &&
                       kerf_json_int32(kerf_json_get(list, "format_version")) == LIST_FORMAT &&
                       set_files(repo, kerf_json_get(list, "files"));
    return found;
}

bool kerf_repo_list_saved(kerf_repo *repo) {
    return read_ref(repo) && (read_list(repo, ".kerf") || read_list(repo, "trees"));
}

bool kerf_repo_list_snapshot(kerf_repo *repo) {
    const char *snapshot = read_ref(repo) ? kerf_repo_path(repo, "") : NULL;
    if (!snapshot || !set_files(repo, kerf_json_new_object(&repo->json))) return false;
    FTS *walk = fts_open((char *[]){(char *)snapshot, NULL}, FTS_LOGICAL, NULL);
    if (!walk) return false;
    bool added = true;
    for (const FTSENT *entry = NULL; added && (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            added = add_file(repo, entry->fts_path + strlen(snapshot) + 1, entry->fts_statp->st_size, NULL, NULL);
    fts_close(walk);
    return added;
}

static kerf_status save_text(kerf_repo *repo, const char *subfolder, const char *name, const char *text,
                             kerf_error *err) {
    const char *folder = kerf_arena_printf(&repo->arena, "%s/%s", repo->folder, subfolder);
    const char *path = folder && name ? kerf_arena_printf(&repo->arena, "%s/%s", folder, name) : NULL;
    if (!path || !text) return kerf_fail_memory(err);
    KERF_TRY(kerf_make_folders(folder, err));
    return kerf_file_write(path, text, strlen(text), err);
}

kerf_status kerf_repo_save(kerf_repo *repo, kerf_error *err) {
    kerf_buffer files = {0};
    kerf_json_write(&files, repo->files);
    const char *list =
        files.failed ? NULL
                     : kerf_arena_printf(&repo->arena, "{\"format_version\":%d,\"files\":%s}", LIST_FORMAT, files.data);
    kerf_buffer_free(&files);
    KERF_TRY(save_text(repo, ".kerf", kerf_arena_printf(&repo->arena, "%s.json", repo->commit), list, err));
    return save_text(repo, "refs", "main", repo->commit, err);
}
