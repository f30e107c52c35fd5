/* One hub repository and its folder in the cache. The Python client lays out and shares these:
       blobs/HASH                 a file's bytes, under their SHA-256 (LFS files) or git's id
       snapshots/COMMIT/NAME      a link to a blob, or the file itself where links cannot be made
       refs/REVISION              the newest commit that either has seen
       trees/COMMIT.json          the commit's files, as the Python client saves them
   These are kerf's own, and each has a "format_version":
       .kerf/pins/REVISION@TAG    the commit and the file that a name means
       .kerf/lists/COMMIT.json    the commit's files
       .kerf/found/COMMIT.json    those that were asked for by name, with null for the absent
       .kerf/COMMIT.json          a list that release 0.1 saved, of a commit that was then `main` */
#ifndef KERF_CHECKPOINT_HUB_REPO_H
#define KERF_CHECKPOINT_HUB_REPO_H

#include <string.h>

#include "checkpoint/hub/http.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/names.h"

enum {
    KERF_HUB_REPLY_LIMIT = 32 << 20, /* bytes of all replies of the hub's API, or of a saved list of files */
    KERF_HUB_PAGE_LIMIT = 100,       /* pages in a list of files; the hub puts 1,000 files on each */
};

typedef struct {
    kerf_arena arena;
    kerf_json_doc json; /* of the replies and `files` */
    const kerf_hub_options *options;
    const char *id;       /* owner/name */
    const char *revision; /* what followed the @, or "main" */
    const char *tag;      /* what followed the colon; NULL if nothing did */
    const char *endpoint, *token_path, *folder, *locks;
    const char *login; /* taken out of the endpoint, as a request has it; NULL if there was none */
    bool offline;      /* by the environment or the options, or while the cache alone is tried */

    kerf_http *http; /* NULL until the first request */
    enum { KERF_TOKEN_NONE, KERF_TOKEN_SENT, KERF_TOKEN_WITHHELD, KERF_TOKEN_REJECTED } token;
    bool has_answered;
    bool has_fallback; /* the cache can stand in, so a hub that seems to be down gets no retries */
    long last_code;
    bool is_unreachable; /* at the last attempt */
    size_t reply_bytes;

    const char *commit; /* NULL until a file that is asked for by name tells it */
    kerf_json *files;   /* by name: {"size", "blob_id", "lfs_sha256"} */
    bool by_name;       /* `files` may lack some, which are then asked for at the revision `asked` */
    const char *asked;
    bool has_unsaved; /* `files` holds something that is not saved */
} kerf_repo;

/* For an optional step: ignores its failure, unless memory ran out or the caller cancelled. */
static inline kerf_status kerf_unless_harmless(kerf_status status, const kerf_error *cause, kerf_error *err) {
    return status == KERF_E_MEMORY || status == KERF_E_CANCELLED ? kerf_fail(err, status, "%s", cause->message)
                                                                 : KERF_OK;
}

/* repo.c. The functions that give a text give NULL if memory ran out. */

/* The cache's folder, which need not exist. NULL if the environment gives none. */
kerf_status kerf_hub_find_cache(const char **out, kerf_arena *arena, kerf_error *err);

/* Reads the name and the environment. `repo` is zeroed, and is freed even after a failure. */
kerf_status kerf_repo_open(kerf_repo *repo, const char *model, const kerf_hub_options *options, kerf_error *err);
void kerf_repo_free(kerf_repo *repo);

/* Where a file of the commit belongs, or with "" its snapshot. */
const char *kerf_repo_path(kerf_repo *repo, const char *name);

/* Percent-encodes all but letters, digits and the characters of `kept`. */
const char *kerf_repo_escape(kerf_repo *repo, const char *text, const char *kept);

/* Writes a file whole, making its folders. */
kerf_status kerf_repo_write(kerf_repo *repo, const char *path, const void *bytes, size_t size, kerf_error *err);
kerf_status kerf_repo_make_parent(kerf_repo *repo, const char *path, kerf_error *err);

/* request.c */

/* A request with its retries. One for a range goes on until all of it has come; any other starts again, with
   `reply.received` at 0. A refusal's message says what the user can do about it. */
kerf_status kerf_repo_send(kerf_repo *repo, kerf_http_request *request, kerf_error *err);
kerf_status kerf_repo_refused(const kerf_repo *repo, const kerf_http_reply *reply, kerf_error *err);
kerf_status kerf_repo_need_hub(const kerf_repo *repo, kerf_error *err);

/* A HEAD request for a file. */
kerf_status kerf_repo_describe(kerf_http_reply *out, kerf_repo *repo, const char *revision, const char *name,
                               kerf_error *err);

/* Sends a request for a range of one of `files`, whose URL and size it fills in. */
kerf_status kerf_repo_read(kerf_repo *repo, const char *name, kerf_http_request *request, kerf_error *err);

/* list.c */

/* Starts an empty list. */
kerf_status kerf_repo_list_none(kerf_repo *repo, const char *commit, kerf_error *err);
kerf_status kerf_repo_add_file(kerf_repo *repo, const char *name, uint64_t size, const char *hash, bool is_lfs,
                               kerf_error *err);

/* Sets `commit` and `files` from the hub's listing. After a failure, `*names` may still have the files' names. */
kerf_status kerf_repo_list_hub(const kerf_json **names, kerf_repo *repo, const char *revision, kerf_error *err);

/* Starts a list that grows as files are asked for. `names` may be NULL. */
kerf_status kerf_repo_list_by_name(kerf_repo *repo, const char *revision, const kerf_json *names, kerf_error *err);

/* Whether the commit has a file. Once it says so, `files` has the size and the hash. */
kerf_status kerf_repo_has(bool *out, kerf_repo *repo, const char *name, kerf_error *err);
uint64_t kerf_repo_size(const kerf_repo *repo, const char *name);
const char *kerf_repo_hash(const kerf_repo *repo, const char *name); /* NULL if unknown */

/* saved.c. What the cache lacks is false or NULL, and no error. */

typedef struct {
    const char *commit;
    const char *file; /* the first GGUF part, or "" for safetensors; NULL while it is not chosen */
} kerf_pin;

kerf_status kerf_repo_read_pin(kerf_pin *out, kerf_repo *repo, kerf_error *err);
kerf_status kerf_repo_save_pin(kerf_repo *repo, const char *file, kerf_error *err);

/* Deletes each pin that means this model. */
kerf_status kerf_repo_forget_pins(kerf_repo *repo, kerf_pin model, kerf_error *err);

/* The sorted paths of a folder's entries but the hidden, and then NULL. A folder that cannot be read has none. */
kerf_status kerf_hub_list_folder(const char ***out, kerf_arena *arena, const char *folder, kerf_error *err);
kerf_status kerf_repo_list_subfolder(const char ***out, kerf_repo *repo, const char *name, kerf_error *err);

/* The revision's commit, as either client last saw it. */
kerf_status kerf_repo_read_ref(const char **out, kerf_repo *repo, kerf_error *err);
kerf_status kerf_repo_save_ref(kerf_repo *repo, kerf_error *err);

/* Sets `*out` if the revision is `main`, and the cache has one snapshot and no ref or pin that names it. */
kerf_status kerf_repo_only_snapshot(const char **out, kerf_repo *repo, kerf_error *err);

/* The commits that release 0.1 used for `main`, newest first, and then NULL. */
kerf_status kerf_repo_old_commits(const char ***out, kerf_repo *repo, kerf_error *err);

/* Each sets `commit` and `files`: to a saved list, or to the files that the snapshot holds. */
kerf_status kerf_repo_list_saved(bool *found, kerf_repo *repo, const char *commit, kerf_error *err);
kerf_status kerf_repo_list_snapshot(kerf_repo *repo, const char *commit, kerf_error *err);
kerf_status kerf_repo_save_list(kerf_repo *repo, kerf_error *err);

/* hub.c */

/* What a hub name means in the cache, with no request and no write. `commit` is NULL if the cache lacks the model. */
kerf_status kerf_hub_peek(kerf_pin *out, kerf_arena *arena, const char *name, kerf_error *err);

/* Makes the names of a model's weight files the keys of `weights`, and fetches any shard index. `file` is as in a
   pin. */
kerf_status kerf_repo_name_weights(kerf_json *weights, kerf_repo *repo, const char *file, kerf_error *err);

/* choose.c: sets `*file` as in a pin, or says what the repository holds instead. */
kerf_status kerf_repo_choose(const char **file, kerf_repo *repo, kerf_error *err);

/* Whether it has a peft adapter, and whether it has no safetensors model beside that. One in a pickle is an error. */
kerf_status kerf_repo_has_adapter(bool *found, bool *is_alone, kerf_repo *repo, kerf_error *err);

/* fetch.c */

/* Whether the snapshot has one of `files`, or the cache its blob. It judges by size alone. */
kerf_status kerf_repo_holds(bool *out, kerf_repo *repo, const char *name, kerf_error *err);

/* Puts a file in the snapshot, downloading it only if its blob is missing or damaged. */
kerf_status kerf_repo_fetch(kerf_repo *repo, const char *name, kerf_error *err);

/* headers.c: fills `out->headers` and `out->refusal` for the model at `path`. The keys of `missing` are the files
   that are read by range. */
kerf_status kerf_repo_check_headers(kerf_hub_model *out, kerf_repo *repo, const char *path, const kerf_json *missing,
                                    kerf_error *err);

#endif
