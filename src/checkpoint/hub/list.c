/* Which files a repository has on the hub: from its listing, or by asking for each by name. */
#include "checkpoint/hub/repo.h"

typedef struct {
    kerf_repo *repo;
    const kerf_http_request *request;
    kerf_buffer text;
} json_download;

static kerf_status take_reply(void *user, const void *bytes, size_t size, kerf_error *err) {
    json_download *to = user;
    to->repo->reply_bytes += size;
    if (to->repo->reply_bytes > KERF_HUB_REPLY_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the hub's replies are over the limit of %d bytes", KERF_HUB_REPLY_LIMIT);
    if (!to->request->reply.received) to->text.size = 0;
    kerf_buffer_append(&to->text, bytes, size);
    return to->text.failed ? kerf_fail_memory(err)
                           : kerf_progress(to->repo->options->observer, to->repo->id, 0, 0, err);
}

static kerf_status get_json(const kerf_json **out, kerf_repo *repo, kerf_http_request *request, kerf_json_type type,
                            kerf_error *err) {
    json_download body = {.repo = repo, .request = request};
    request->take = take_reply, request->user = &body;
    kerf_status status = kerf_repo_send(repo, request, err);
    request->user = NULL;
    if (status == KERF_OK)
        status = kerf_json_parse(out, &repo->json, body.text.data, body.text.size, request->url, err);
    if (status == KERF_E_FORMAT || (status == KERF_OK && !kerf_json_is(*out, type)))
        status = kerf_fail(err, KERF_E_NETWORK, "%s: the reply is not the JSON that a hub sends", request->url);
    kerf_buffer_free(&body.text);
    return status;
}

kerf_status kerf_repo_list_none(kerf_repo *repo, const char *commit, kerf_error *err) {
    repo->commit = repo->asked = commit;
    repo->files = kerf_json_new_object(&repo->json);
    repo->by_name = repo->has_unsaved = false;
    return kerf_json_doc_status(&repo->json, err);
}

kerf_status kerf_repo_add_file(kerf_repo *repo, const char *name, uint64_t size, const char *hash, bool is_lfs,
                               kerf_error *err) {
    kerf_json_doc *doc = &repo->json;
    kerf_json *file = kerf_json_new_object(doc);
    kerf_json_put(doc, repo->files, name, file);
    kerf_json_put(doc, file, "size", kerf_json_new_uint(doc, size));
    if (hash) kerf_json_put(doc, file, is_lfs ? "lfs_sha256" : "blob_id", kerf_json_new_string(doc, hash));
    return kerf_json_doc_status(doc, err);
}

uint64_t kerf_repo_size(const kerf_repo *repo, const char *name) {
    return kerf_json_uint64(kerf_json_get(kerf_json_get(repo->files, name), "size"));
}

const char *kerf_repo_hash(const kerf_repo *repo, const char *name) {
    const kerf_json *entry = kerf_json_get(repo->files, name);
    return kerf_json_string(entry, kerf_json_get(entry, "lfs_sha256") ? "lfs_sha256" : "blob_id");
}

static kerf_status add_page(kerf_repo *repo, const kerf_json *page, kerf_error *err) {
    for (size_t i = 0; i < kerf_json_count(page); i++) {
        const kerf_json *entry = kerf_json_at(page, i);
        const char *type = kerf_json_string(entry, "type"), *name = kerf_json_string(entry, "path");
        if (!type || !name || strcmp(type, "file") != 0) continue;
        const char *lfs = kerf_json_string(kerf_json_get(entry, "lfs"), "oid");
        KERF_TRY(kerf_repo_add_file(repo, name, kerf_json_uint64(kerf_json_get(entry, "size")),
                                    lfs ? lfs : kerf_json_string(entry, "oid"), lfs != NULL, err));
    }
    return KERF_OK;
}

static kerf_status ask_commit(const char **commit, const kerf_json **names, kerf_repo *repo, const char *revision,
                              kerf_error *err) {
    const char *escaped = kerf_repo_escape(repo, revision, "._-");
    if (!escaped) return kerf_fail_memory(err);
    kerf_http_request request = {
        .url = kerf_arena_printf(&repo->arena, "%s/api/models/%s/revision/%s", repo->endpoint, repo->id, escaped)};
    const kerf_json *info = NULL;
    KERF_TRY(get_json(&info, repo, &request, KERF_JSON_OBJECT, err));
    *commit = kerf_json_string(info, "sha");
    *names = kerf_json_get(info, "siblings");
    if (kerf_name_is_hash(*commit)) return KERF_OK;
    return kerf_fail(err, KERF_E_NETWORK, "%s: the reply names no commit", request.url);
}

kerf_status kerf_repo_list_hub(const kerf_json **names, kerf_repo *repo, const char *revision, kerf_error *err) {
    const char *commit = revision;
    if (!kerf_name_is_hash(revision)) KERF_TRY(ask_commit(&commit, names, repo, revision, err));
    KERF_TRY(kerf_repo_list_none(repo, commit, err));
    repo->has_unsaved = true;
    kerf_http_request request = {.reply.next_query = "recursive=true"};
    for (int pages = 0; *request.reply.next_query; pages++) {
        if (pages == KERF_HUB_PAGE_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "its list of files is over the limit of %d pages", KERF_HUB_PAGE_LIMIT);
        request.url = kerf_arena_printf(&repo->arena, "%s/api/models/%s/tree/%s?%s", repo->endpoint, repo->id,
                                        repo->commit, request.reply.next_query);
        const kerf_json *page = NULL;
        KERF_TRY(get_json(&page, repo, &request, KERF_JSON_ARRAY, err));
        KERF_TRY(add_page(repo, page, err));
    }
    return KERF_OK;
}

/* The names may be of another commit, so they only say what to choose among. Their entries have no size. */
kerf_status kerf_repo_list_by_name(kerf_repo *repo, const char *revision, const kerf_json *names, kerf_error *err) {
    KERF_TRY(kerf_repo_list_none(repo, kerf_name_is_hash(revision) ? revision : NULL, err));
    repo->by_name = true, repo->asked = revision;
    const kerf_json *unknown = kerf_json_new_object(&repo->json);
    for (size_t i = 0; i < kerf_json_count(names); i++) {
        const char *name = kerf_json_string(kerf_json_at(names, i), "rfilename");
        if (name) kerf_json_put(&repo->json, repo->files, name, unknown);
    }
    return kerf_json_doc_status(&repo->json, err);
}

static kerf_status ask_by_name(kerf_repo *repo, const char *name, kerf_error *err) {
    kerf_http_reply file;
    kerf_error cause = {0};
    const kerf_status status = kerf_repo_describe(&file, repo, repo->asked, name, &cause);
    repo->has_unsaved = true;
    if (status == KERF_E_NETWORK && file.code == 404 &&
        (!*file.error_code || !strcmp(file.error_code, "EntryNotFound"))) {
        kerf_json_put(&repo->json, repo->files, name, NULL);
        return kerf_json_doc_status(&repo->json, err);
    }
    if (status != KERF_OK) return kerf_fail(err, status, "%s", cause.message);
    if (!kerf_name_is_hash(file.commit) || !kerf_name_is_hash(file.etag) || !file.has_size)
        return kerf_fail(err, KERF_E_NETWORK, "%s: the reply lacks a hub's X-Repo-Commit, ETag or Content-Length",
                         name);
    if (!repo->commit) repo->commit = kerf_arena_printf(&repo->arena, "%s", file.commit);
    if (!repo->commit) return kerf_fail_memory(err);
    if (strcmp(repo->commit, file.commit) != 0)
        return kerf_fail(err, KERF_E_NETWORK, "%s: the hub has it from commit %.12s, and not from %.12s; try again",
                         name, file.commit, repo->commit);
    return kerf_repo_add_file(repo, name, file.size, file.etag, false, err);
}

kerf_status kerf_repo_has(bool *out, kerf_repo *repo, const char *name, kerf_error *err) {
    if (!kerf_name_stays_inside(name))
        return kerf_fail(err, KERF_E_FORMAT, "%s: this name leads out of the model's folder", name);
    const kerf_json_member *known = kerf_json_find(repo->files, name);
    if (repo->by_name && (!known || (known->value && !kerf_json_get(known->value, "size"))))
        KERF_TRY(ask_by_name(repo, name, err));
    *out = kerf_json_get(repo->files, name) != NULL;
    return KERF_OK;
}
