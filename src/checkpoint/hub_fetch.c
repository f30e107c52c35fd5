/* Bringing one file into the cache: locked, resumed, and checked against its hash before it gets its name. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "checkpoint/hub_repo.h"
#include "checkpoint/names.h"

enum { ATTEMPT_LIMIT = 8, LOCK_POLL_NS = 100 * 1000 * 1000, HASH_PIECE = 1 << 16 };

typedef struct {
    kerf_repo *repo;
    const char *name, *hash, *url, *blob, *partial;
    uint64_t size, done;
    int fd;
    bool lfs;
    const struct nettle_hash *hasher;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
} download;

static bool has_size(const char *path, uint64_t size) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && (uint64_t)info.st_size == size;
}

static kerf_status report(const download *file, kerf_error *err) {
    return kerf_progress(file->repo->observer, file->name, file->done, file->size, err);
}

static void start_hash(download *file) {
    file->done = 0;
    file->hasher->init(&file->state);
    char head[32];
    const int size = snprintf(head, sizeof head, "blob %" PRIu64, file->size);
    if (!file->lfs) file->hasher->update(&file->state, (size_t)size + 1, (const uint8_t *)head);
}

static bool hash_matches(download *file) {
    uint8_t digest[SHA256_DIGEST_SIZE];
    char digits[KERF_SHA256_DIGITS + 1] = "";
    file->hasher->digest(&file->state, file->hasher->digest_size, digest);
    base16_encode_update(digits, file->hasher->digest_size, digest);
    return file->done == file->size && strcmp(digits, file->hash) == 0;
}

static kerf_status hash_earlier_bytes(download *file, kerf_error *err) {
    uint8_t piece[HASH_PIECE];
    start_hash(file);
    for (ssize_t got = 0; (got = read(file->fd, piece, sizeof piece)) != 0;) {
        if (got < 0) return kerf_fail_file(file->partial, err);
        file->hasher->update(&file->state, (size_t)got, piece);
        file->done += (uint64_t)got;
        if (file->done <= file->size) KERF_TRY(report(file, err));
    }
    return KERF_OK;
}

static kerf_status start_over(download *file, kerf_error *err) {
    start_hash(file);
    return ftruncate(file->fd, 0) == 0 ? KERF_OK : kerf_fail_file(file->partial, err);
}

static kerf_status take_bytes(void *user, const void *bytes, size_t size, kerf_error *err) {
    download *file = user;
    if (size > file->size - file->done)
        return kerf_fail(err, KERF_E_NETWORK, "the hub sent more than the %" PRIu64 " bytes that it listed",
                         file->size);
    for (size_t at = 0; at < size;) {
        const ssize_t written = write(file->fd, (const char *)bytes + at, size - at);
        if (written < 0) return kerf_fail_file(file->partial, err);
        at += (size_t)written;
    }
    file->hasher->update(&file->state, size, bytes);
    file->done += size;
    return report(file, err);
}

/* Asks again as long as each broken transfer brought something. */
static kerf_status receive_rest(download *file, kerf_error *err) {
    kerf_status status = KERF_OK;
    for (int attempt = 0; attempt < ATTEMPT_LIMIT && file->done < file->size; attempt++) {
        kerf_http_request request = {.url = file->url, .from = file->done, .take = take_bytes, .user = file};
        status = kerf_repo_get(file->repo, &request, err);
        if (status != KERF_OK && status != KERF_E_NETWORK) break;
        if (request.range_ignored && request.from)
            KERF_TRY(start_over(file, err));
        else if (file->done == request.from)
            break;
    }
    return status;
}

static kerf_status complete_partial(download *file, kerf_error *err) {
    KERF_TRY(hash_earlier_bytes(file, err));
    /* If bytes from an earlier run turn out to be wrong, the file gets a second pass without them. */
    for (int passes = file->done ? 2 : 1; passes > 0; passes--) {
        KERF_TRY(receive_rest(file, err));
        if (hash_matches(file))
            return fsync(file->fd) == 0 && rename(file->partial, file->blob) == 0 ? KERF_OK
                                                                                  : kerf_fail_file(file->blob, err);
        KERF_TRY(start_over(file, err));
    }
    unlink(file->partial);
    return kerf_fail(err, KERF_E_NETWORK, "the download does not match its checksum, and was discarded");
}

static kerf_status download_blob(download *file, kerf_error *err) {
    file->fd = open(file->partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file->fd < 0) return kerf_fail_file(file->partial, err);
    const kerf_status status = complete_partial(file, err);
    close(file->fd);
    if (has_size(file->partial, 0)) unlink(file->partial);
    return status;
}

static kerf_status make_parent(kerf_repo *repo, const char *path, kerf_error *err) {
    const char *parent = kerf_arena_text(&repo->arena, path, (size_t)(strrchr(path, '/') - path));
    return parent ? kerf_make_folders(parent, err) : kerf_fail_memory(err);
}

/* The link is relative, so that the cache can be moved. */
static kerf_status link_blob(const download *file, const char *path, kerf_error *err) {
    kerf_buffer target = {0};
    for (const char *at = file->name; *at; at++)
        if (*at == '/') kerf_buffer_puts(&target, "../");
    kerf_buffer_printf(&target, "../../blobs/%s", file->hash);
    kerf_status status = target.failed ? kerf_fail_memory(err) : make_parent(file->repo, path, err);
    if (status == KERF_OK && ((unlink(path) != 0 && errno != ENOENT) || symlink(target.data, path) != 0))
        status = kerf_fail_file(path, err);
    kerf_buffer_free(&target);
    return status;
}

static kerf_status fetch_under_lock(download *file, int lock, const char *path, kerf_error *err) {
    for (bool told = false; flock(lock, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK) return kerf_fail_file(file->repo->locks, err);
        if (!told) kerf_log(file->repo->observer, KERF_LOG_INFO, "waiting for another download of %s", file->name);
        KERF_TRY(report(file, err));
        nanosleep(&(struct timespec){.tv_nsec = LOCK_POLL_NS}, NULL);
    }
    if (!has_size(file->blob, file->size)) KERF_TRY(download_blob(file, err));
    return has_size(path, file->size) ? KERF_OK : link_blob(file, path, err);
}

static const char *file_url(kerf_repo *repo, const char *name) {
    kerf_buffer url = {0};
    kerf_buffer_printf(&url, "%s/%s/resolve/%s/", repo->endpoint, repo->id, repo->commit);
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        kerf_buffer_printf(&url, *at < 128 && (isalnum(*at) || strchr("/._-", *at)) ? "%c" : "%%%02X", *at);
    const char *text = url.failed ? NULL : kerf_arena_text(&repo->arena, url.data, url.size);
    kerf_buffer_free(&url);
    return text;
}

static kerf_status fetch(kerf_repo *repo, const char *name, kerf_error *err) {
    const kerf_json *entry = kerf_json_get(repo->files, name);
    if (!entry) return kerf_fail(err, KERF_E_FORMAT, "the repository lacks this file");
    if (!kerf_name_stays_inside(name))
        return kerf_fail(err, KERF_E_FORMAT, "this name leads out of the model's folder");
    download file = {.repo = repo, .name = name, .size = kerf_json_uint64(kerf_json_get(entry, "size"))};
    const char *path = kerf_repo_path(repo, name);
    if (!path) return kerf_fail_memory(err);
    if (has_size(path, file.size)) return KERF_OK;

    file.lfs = kerf_json_get(entry, "lfs_sha256") != NULL;
    file.hash = kerf_json_string(entry, file.lfs ? "lfs_sha256" : "blob_id");
    file.hasher = file.lfs ? &nettle_sha256 : &nettle_sha1;
    if (file.hash && *file.hash == '*') return kerf_repo_refused(repo, 403, err); /* a gated model's are masked */
    if (!kerf_is_hex(file.hash, file.lfs ? KERF_SHA256_DIGITS : KERF_SHA1_DIGITS))
        return kerf_fail(err, KERF_E_FORMAT, "the hub lists no valid checksum");
    file.url = file_url(repo, name);
    file.blob = kerf_arena_printf(&repo->arena, "%s/blobs/%s", repo->folder, file.hash);
    file.partial = kerf_arena_printf(&repo->arena, "%s/blobs/%s.incomplete", repo->folder, file.hash);
    const char *lock_path = kerf_arena_printf(&repo->arena, "%s/%s.lock", repo->locks, file.hash);
    if (!file.url || !file.blob || !file.partial || !lock_path) return kerf_fail_memory(err);
    KERF_TRY(make_parent(repo, file.blob, err));
    KERF_TRY(kerf_make_folders(repo->locks, err));
    const int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0) return kerf_fail_file(lock_path, err);
    const kerf_status status = fetch_under_lock(&file, lock, path, err);
    close(lock);
    return status;
}

kerf_status kerf_repo_fetch(kerf_repo *repo, const char *name, kerf_error *err) {
    kerf_error cause = {0}; /* a transfer that fails and is then resumed must leave `err` alone */
    const kerf_status status = fetch(repo, name, &cause);
    return status == KERF_OK ? status : kerf_fail(err, status, "%s: %s", name, cause.message);
}
