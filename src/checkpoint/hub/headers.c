/* Checking a model by its weights' headers, which are read from the hub by range. */
#include <inttypes.h>
#include <unistd.h>

#include "checkpoint/hub/repo.h"

typedef struct {
    kerf_repo *repo;
    const kerf_json *missing;
    size_t snapshot_size; /* of the path that a file's name follows, after a slash */
    kerf_json *kept;      /* has the paths of the kept ranges that were used as its keys */
    char *next;           /* where the bytes of the read that is under way go */
} hub_files;

static uint64_t size_of(void *user, const char *path) {
    const hub_files *files = user;
    const char *name = path + files->snapshot_size + 1;
    return kerf_json_find(files->missing, name) ? kerf_repo_size(files->repo, name) : 0;
}

static kerf_status take_bytes(void *user, const void *bytes, size_t size, kerf_error *err) {
    hub_files *files = user;
    memcpy(files->next, bytes, size);
    files->next += size;
    return kerf_progress(files->repo->options->observer, files->repo->id, 0, 0, err);
}

/* Where weights are skipped the ranges are kept, so that planning or tokenizing again needs no hub. They have no
   checksum of the hub's, so nothing that downloads weights reads them. */
static kerf_status read_range(void *out, void *user, const char *path, uint64_t from, size_t size, kerf_error *err) {
    hub_files *files = user;
    kerf_repo *repo = files->repo;
    const char *name = path + files->snapshot_size + 1;
    const char *kept = kerf_arena_printf(&repo->arena, "%s/.kerf/ranges-1/%s-%" PRIu64 "-%zu", repo->folder,
                                         kerf_repo_hash(repo, name), from, size);
    if (!kept) return kerf_fail_memory(err);
    const bool keeps = repo->options->skips_weights;
    if (keeps) kerf_json_put(&repo->json, files->kept, kept, NULL);
    KERF_TRY(kerf_json_doc_status(&repo->json, err));
    if (!size || (keeps && kerf_file_read_start(out, kept, size))) return KERF_OK;
    files->next = out;
    kerf_http_request request = {.from = from, .to = from + size, .take = take_bytes, .user = files};
    KERF_TRY(kerf_error_within(kerf_repo_read(repo, name, &request, err), name, err));
    return keeps ? kerf_repo_write(repo, kept, out, size, err) : KERF_OK;
}

kerf_status kerf_repo_check_headers(kerf_hub_model *out, kerf_repo *repo, const char *path, const kerf_json *missing,
                                    kerf_error *err) {
    const char *snapshot = kerf_repo_path(repo, "");
    if (!snapshot) return kerf_fail_memory(err);
    hub_files files = {repo, missing, strlen(snapshot), kerf_json_new_object(&repo->json), NULL};
    const kerf_remote remote = {size_of, read_range, &files};
    const kerf_status status = kerf_checkpoint_open_remote(&out->headers, path, &remote, err);
    /* Bytes that are no header may be a proxy's page, and must not answer for the file from now on. */
    if (status == KERF_E_FORMAT || status == KERF_E_LIMIT) {
        KERF_JSON_EACH(range, files.kept) unlink(range->key);
    }
    KERF_TRY(status);
    const kerf_status verdict = repo->options->check(repo->options->user, out->headers, &out->refusal);
    out->refusal.status = verdict;
    KERF_TRY(kerf_checkpoint_detach(out->headers, err));
    return kerf_unless_harmless(verdict, &out->refusal, err);
}
