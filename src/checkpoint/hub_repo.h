/* One hub repository and its folder in the cache, which is laid out as the Python client's is:
       blobs/HASH                 a file's bytes, under their SHA-256 (LFS files) or git's SHA-1
       snapshots/COMMIT/NAME      a link to a blob
       refs/main                  the newest commit seen
       trees/COMMIT.json          the commit's files, as the Python client saves them; kerf saves its own in .kerf/ */
#ifndef KERF_CHECKPOINT_HUB_REPO_H
#define KERF_CHECKPOINT_HUB_REPO_H

#include <string.h>

#include "base/arena.h"
#include "base/json.h"
#include "checkpoint/http.h"

enum {
    KERF_SHA1_DIGITS = 40,
    KERF_SHA256_DIGITS = 64,
    KERF_HUB_REPLY_LIMIT = 32 << 20, /* bytes of all replies of the hub's API, or of a saved list of files */
    KERF_HUB_PAGE_LIMIT = 100,       /* pages in a list of files; the hub puts 1,000 files on each */
};

typedef struct {
    kerf_arena arena;
    const kerf_observer *observer;
    const char *id;  /* owner/name */
    const char *tag; /* what followed the colon; NULL if nothing did */
    const char *endpoint, *home, *folder, *locks;
    bool offline, has_token;
    kerf_http *http; /* NULL until the first request */
    size_t reply_bytes;
    kerf_json_doc json; /* of the replies and `files` */

    char commit[KERF_SHA1_DIGITS + 1];
    const kerf_json *files; /* by name: {"size", "blob_id", "lfs_sha256"} */
} kerf_repo;

static inline bool kerf_is_hex(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

/* Reads the environment. `repo` is zeroed, and is freed even after a failure. */
kerf_status kerf_repo_open(kerf_repo *repo, const char *model, const kerf_observer *observer, kerf_error *err);
void kerf_repo_free(kerf_repo *repo);

/* A request to the hub. A refusal's message says what the user can do about it. */
kerf_status kerf_repo_get(kerf_repo *repo, kerf_http_request *request, kerf_error *err);
kerf_status kerf_repo_refused(const kerf_repo *repo, long code, kerf_error *err);

/* Where a file of the commit belongs, or with "" its snapshot. NULL if memory ran out. */
const char *kerf_repo_path(kerf_repo *repo, const char *name);

/* Each sets `commit` and `files`: to the hub's newest; to what was saved of the commit last seen; or to the files that
   its snapshot holds, with no hashes. The last two return false if the cache has no such thing. */
kerf_status kerf_repo_list_hub(kerf_repo *repo, kerf_error *err);
bool kerf_repo_list_saved(kerf_repo *repo);
bool kerf_repo_list_snapshot(kerf_repo *repo);

/* Saves `files`, and makes `commit` the one last seen. */
kerf_status kerf_repo_save(kerf_repo *repo, kerf_error *err);

/* Puts one of `files` in the snapshot, downloading it only if its blob is missing. */
kerf_status kerf_repo_fetch(kerf_repo *repo, const char *name, kerf_error *err);

#endif
