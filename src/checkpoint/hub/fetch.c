/* Bringing one file into the cache: locked, resumed, and checked against its hash before it gets its name. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/os/clock.h"
#include "base/os/file.h"
#include "checkpoint/hub/repo.h"

enum {
    LOCK_POLL_NS = 100 * 1000 * 1000,
    HASH_PIECE = 1 << 16,
    GIT_FILE_LIMIT = 64 << 20, /* the hub keeps no file of even this size outside LFS */
};

typedef struct {
    kerf_repo *repo;
    const char *name, *hash, *path, *blob, *partial;
    uint64_t size, done;
    int fd;
    /* 40 digits are git's SHA-1. 64 are the SHA-256 of an LFS file's bytes, or git's in a repository that uses it. */
    struct sha1_ctx git_sha1;
    struct sha256_ctx git_sha256, sha256;
} download;

static bool has_size(const char *path, uint64_t size) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && (uint64_t)info.st_size == size;
}

static kerf_status report(const download *file, kerf_error *err) {
    return kerf_progress(file->repo->options->observer, file->name, KERF_MIN(file->done, file->size), file->size, err);
}

static bool is_sha1(const download *file) { return strlen(file->hash) == (size_t)2 * SHA1_DIGEST_SIZE; }

static void start_hash(download *file) {
    char head[32];
    const size_t size = (size_t)snprintf(head, sizeof head, "blob %" PRIu64, file->size) + 1;
    file->done = 0;
    sha1_init(&file->git_sha1), sha256_init(&file->git_sha256), sha256_init(&file->sha256);
    sha1_update(&file->git_sha1, size, (const uint8_t *)head);
    sha256_update(&file->git_sha256, size, (const uint8_t *)head);
}

static kerf_status add_to_hash(download *file, const void *bytes, size_t size, kerf_error *err) {
    if (is_sha1(file)) {
        sha1_update(&file->git_sha1, size, bytes);
    } else {
        sha256_update(&file->sha256, size, bytes);
        if (file->size <= GIT_FILE_LIMIT) sha256_update(&file->git_sha256, size, bytes);
    }
    file->done += size;
    return report(file, err);
}

static bool hash_matches(download *file) {
    uint8_t digests[3][SHA256_DIGEST_SIZE] = {0};
    sha1_digest(&file->git_sha1, SHA1_DIGEST_SIZE, digests[0]);
    sha256_digest(&file->git_sha256, SHA256_DIGEST_SIZE, digests[1]);
    sha256_digest(&file->sha256, SHA256_DIGEST_SIZE, digests[2]);
    for (size_t i = is_sha1(file) ? 0 : 1; i < (is_sha1(file) ? 1 : 3); i++) {
        char digits[2 * SHA256_DIGEST_SIZE + 1] = "";
        base16_encode_update(digits, strlen(file->hash) / 2, digests[i]);
        if (file->done == file->size && strcmp(digits, file->hash) == 0) return true;
    }
    return false;
}

static kerf_status hash_open_file(download *file, int fd, const char *path, kerf_error *err) {
    uint8_t piece[HASH_PIECE];
    start_hash(file);
    for (ssize_t got = 0; (got = read(fd, piece, sizeof piece)) != 0;) {
        if (got < 0 && errno != EINTR) return kerf_fail_file(path, err);
        KERF_TRY(add_to_hash(file, piece, (size_t)KERF_MAX(got, 0), err));
    }
    return KERF_OK;
}

/* A file that is there but damaged is removed, so that nothing uses it even if its download then fails. */
static kerf_status keep_if_intact(bool *intact, download *file, const char *path, kerf_error *err) {
    *intact = false;
    if (!kerf_is_file(path)) return KERF_OK;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return kerf_fail_file(path, err);
    const kerf_status status = hash_open_file(file, fd, path, err);
    close(fd);
    KERF_TRY(status);
    *intact = hash_matches(file);
    if (*intact) return KERF_OK;
    if (file->repo->offline)
        return kerf_fail(err, KERF_E_FORMAT,
                         "the cached file does not match its checksum, and mending it needs the hub");
    kerf_log(file->repo->options->observer, KERF_LOG_WARNING, "%s does not match its checksum, and is fetched again",
             file->path);
    struct stat damaged, blob;
    if (stat(path, &damaged) == 0 && stat(file->blob, &blob) == 0 && damaged.st_ino == blob.st_ino) unlink(file->blob);
    return unlink(path) == 0 || errno == ENOENT ? KERF_OK : kerf_fail_file(path, err);
}

static kerf_status take_bytes(void *user, const void *bytes, size_t size, kerf_error *err) {
    download *file = user;
    for (size_t at = 0; at < size;) {
        const ssize_t written = write(file->fd, (const char *)bytes + at, size - at);
        if (written < 0 && errno != EINTR) return kerf_fail_file(file->partial, err);
        at += (size_t)KERF_MAX(written, 0);
    }
    return add_to_hash(file, bytes, size, err);
}

static kerf_status complete_partial(download *file, kerf_error *err) {
    KERF_TRY(hash_open_file(file, file->fd, file->partial, err));
    /* If bytes from an earlier run turn out to be wrong, the file gets a second pass without them. */
    for (int passes = file->done ? 2 : 1; passes > 0; passes--) {
        kerf_http_request request = {.from = file->done, .to = file->size, .take = take_bytes, .user = file};
        if (file->done < file->size) KERF_TRY(kerf_repo_read(file->repo, file->name, &request, err));
        if (hash_matches(file))
            return fsync(file->fd) == 0 && rename(file->partial, file->blob) == 0 ? KERF_OK
                                                                                  : kerf_fail_file(file->blob, err);
        start_hash(file);
        if (ftruncate(file->fd, 0) != 0) return kerf_fail_file(file->partial, err);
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

/* With no lock, each process writes a file of its own. One that stops leaves it under a name that the next claims by
   renaming it. A lock file would outlive a process that was killed. */
static kerf_status download_unlocked(download *file, kerf_error *err) {
    kerf_arena *arena = &file->repo->arena;
    const char *paused = kerf_arena_printf(arena, "%s.paused.incomplete", file->blob);
    file->partial = kerf_arena_printf(arena, "%s.%d-%" PRIx64 ".incomplete", file->blob, getpid(), kerf_now_ns());
    if (!paused || !file->partial) return kerf_fail_memory(err);
    rename(paused, file->partial);
    const kerf_status status = download_blob(file, err);
    if (status != KERF_OK) rename(file->partial, paused);
    return status;
}

/* The link is relative, so that the cache can be moved. Where links cannot be made, the blob itself moves. */
static kerf_status link_blob(const download *file, kerf_error *err) {
    KERF_TRY(kerf_repo_make_parent(file->repo, file->path, err));
    if (unlink(file->path) != 0 && errno != ENOENT) return kerf_fail_file(file->path, err);
    kerf_buffer target = {0};
    for (const char *at = file->name; *at; at++)
        if (*at == '/') kerf_buffer_puts(&target, "../");
    kerf_buffer_printf(&target, "../../blobs/%s", file->hash);
    kerf_status status = target.failed ? kerf_fail_memory(err) : KERF_OK;
    if (status == KERF_OK && symlink(target.data, file->path) != 0 && errno != EEXIST) {
        const bool has_no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL;
        if (!has_no_links || rename(file->blob, file->path) != 0) status = kerf_fail_file(file->path, err);
    }
    kerf_buffer_free(&target);
    return status;
}

static kerf_status wait_for_lock(bool *locked, download *file, int lock, kerf_error *err) {
    for (bool told = false; !(*locked = flock(lock, LOCK_EX | LOCK_NB) == 0); told = true) {
        if (errno == ENOSYS || errno == EOPNOTSUPP || errno == ENOLCK) return KERF_OK;
        if (errno != EWOULDBLOCK) return kerf_fail_file(file->repo->locks, err);
        if (!told)
            kerf_log(file->repo->options->observer, KERF_LOG_INFO, "waiting for another download of %s", file->name);
        KERF_TRY(report(file, err));
        nanosleep(&(struct timespec){.tv_nsec = LOCK_POLL_NS}, NULL);
    }
    return KERF_OK;
}

static kerf_status fetch_under_lock(download *file, int lock, kerf_error *err) {
    bool locked = false, intact = false;
    file->done = 0;
    KERF_TRY(wait_for_lock(&locked, file, lock, err));
    if (has_size(file->path, file->size)) return KERF_OK;
    KERF_TRY(keep_if_intact(&intact, file, file->blob, err));
    if (!intact) KERF_TRY((locked ? download_blob : download_unlocked)(file, err));
    return has_size(file->path, file->size) ? KERF_OK : link_blob(file, err);
}

/* `hash` and `blob` stay NULL if the list has no valid hash. */
static kerf_status locate(download *file, kerf_repo *repo, const char *name, kerf_error *err) {
    bool listed = false;
    KERF_TRY(kerf_repo_has(&listed, repo, name, err));
    if (!listed) return kerf_fail(err, KERF_E_FORMAT, "%s: the repository lacks this file", name);
    *file =
        (download){.repo = repo, .name = name, .size = kerf_repo_size(repo, name), .path = kerf_repo_path(repo, name)};
    if (!file->path) return kerf_fail_memory(err);
    const char *hash = kerf_repo_hash(repo, name);
    if (kerf_name_is_hash(hash)) {
        file->hash = hash;
        file->blob = kerf_arena_printf(&repo->arena, "%s/blobs/%s", repo->folder, hash);
        return file->blob ? KERF_OK : kerf_fail_memory(err);
    }
    if (has_size(file->path, file->size)) return KERF_OK;
    if (hash && *hash == '*') /* a gated model's are masked */
        return kerf_repo_refused(repo, &(kerf_http_reply){.code = 403}, err);
    return kerf_fail(err, KERF_E_FORMAT, "%s: the hub lists no valid checksum", name);
}

kerf_status kerf_repo_holds(bool *out, kerf_repo *repo, const char *name, kerf_error *err) {
    download file;
    KERF_TRY(locate(&file, repo, name, err));
    *out = !file.blob || !file.size || has_size(file.path, file.size) || has_size(file.blob, file.size);
    return KERF_OK;
}

static kerf_status fetch(download *file, kerf_error *err) {
    kerf_repo *repo = file->repo;
    bool intact = !repo->options->pulls && has_size(file->path, file->size);
    if (intact || (repo->options->peeks && has_size(file->blob, file->size))) return KERF_OK;
    if (repo->offline && !repo->options->pulls && !has_size(file->blob, file->size))
        return kerf_repo_need_hub(repo, err);
    KERF_TRY(keep_if_intact(&intact, file, file->path, err));
    if (intact) return KERF_OK;
    if (!has_size(file->blob, file->size)) KERF_TRY(kerf_repo_need_hub(repo, err));

    file->partial = kerf_arena_printf(&repo->arena, "%s.incomplete", file->blob);
    const char *lock_path = kerf_arena_printf(&repo->arena, "%s/%s.lock", repo->locks, file->hash);
    if (!file->partial || !lock_path) return kerf_fail_memory(err);
    KERF_TRY(kerf_repo_make_parent(repo, file->blob, err));
    KERF_TRY(kerf_make_folders(repo->locks, err));
    const int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0) return kerf_fail_file(lock_path, err);
    const kerf_status status = fetch_under_lock(file, lock, err);
    close(lock);
    return status;
}

kerf_status kerf_repo_fetch(kerf_repo *repo, const char *name, kerf_error *err) {
    download file;
    KERF_TRY(locate(&file, repo, name, err));
    return file.blob ? kerf_error_within(fetch(&file, err), name, err) : KERF_OK;
}
