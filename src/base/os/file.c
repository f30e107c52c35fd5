#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os/clock.h"
#include "base/poison.h"

bool kerf_is_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool kerf_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static uint64_t ns_of(struct timespec time) { return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec; }

bool kerf_file_identify(kerf_file_identity *out, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) return false;
    *out = (kerf_file_identity){info.st_dev, info.st_ino, (uint64_t)info.st_size, ns_of(info.st_mtim),
                                ns_of(info.st_ctim)};
    return true;
}

/* A write through a mapping sets the file's times only if its page is clean, so dirty pages are flushed. On tmpfs no
   page is ever clean. */
bool kerf_file_settle(const char *path, const kerf_file_identity *identity) {
    const uint64_t time_step_ns = 2000000000; /* FAT's, the coarsest of any file system */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (identity->changed + time_step_ns > ns_of(now)) return false;
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return false;
    struct statfs system;
    const bool settled =
        fstatfs(fd, &system) == 0 && system.f_type != TMPFS_MAGIC && (system.f_flags & ST_RDONLY || fdatasync(fd) == 0);
    close(fd);
    return settled;
}

kerf_status kerf_file_find(bool *found, const char *path, kerf_error *err) {
    struct stat info;
    *found = lstat(path, &info) == 0;
    if (!*found) return errno == ENOENT || errno == ENOTDIR ? KERF_OK : kerf_fail_file(path, err);
    if (stat(path, &info) == 0)
        return S_ISREG(info.st_mode) ? KERF_OK : kerf_fail(err, KERF_E_IO, "%s: not a regular file", path);
    if (errno != ENOENT) return kerf_fail_file(path, err);
    return kerf_fail(err, KERF_E_IO, "%s: a link to a missing file; a copy of a folder of links needs cp -L", path);
}

static kerf_status refuse_lfs_pointer(const char *path, const void *data, size_t size, kerf_error *err) {
    static const char opening[] = "version https://git-lfs.";
    if (size > 1024 || size < sizeof opening || memcmp(data, opening, sizeof opening - 1) != 0) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s: this is a Git LFS pointer, run git lfs pull", path);
}

static size_t rest_of_page(size_t size) { return kerf_round_up(size, (size_t)sysconf(_SC_PAGESIZE)) - size; }

static kerf_status map_open_file(kerf_mapping *out, int fd, const char *path, kerf_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0) return kerf_fail_file(path, err);
    if (!S_ISREG(info.st_mode)) return kerf_fail(err, KERF_E_IO, "%s: not a regular file", path);
    if (info.st_size == 0) return kerf_fail(err, KERF_E_FORMAT, "%s: the file is empty", path);
    const void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED) return kerf_fail_file(path, err);
    *out = (kerf_mapping){data, (size_t)info.st_size};
    KERF_POISON(out->data + out->size, rest_of_page(out->size));
    return refuse_lfs_pointer(path, out->data, out->size, err);
}

kerf_status kerf_file_map(kerf_mapping *out, const char *path, kerf_error *err) {
    *out = (kerf_mapping){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return kerf_fail_file(path, err);
    const kerf_status status = map_open_file(out, fd, path, err);
    close(fd);
    if (status != KERF_OK) kerf_file_unmap(out);
    return status;
}

void kerf_file_unmap(kerf_mapping *mapping) {
    if (!mapping->data) return;
    KERF_UNPOISON(mapping->data + mapping->size, rest_of_page(mapping->size));
    munmap((void *)mapping->data, mapping->size);
    *mapping = (kerf_mapping){0};
}

void kerf_file_release(const void *data, size_t size) {
    const size_t into_page = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data - into_page, size + into_page, MADV_DONTNEED);
}

kerf_status kerf_text_start(size_t *out, const void *text, size_t size, const char *name, kerf_error *err) {
    *out = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (size < 2 || (memcmp(text, "\xff\xfe", 2) != 0 && memcmp(text, "\xfe\xff", 2) != 0)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s is UTF-16: save it as UTF-8", name);
}

static kerf_status read_all(kerf_buffer *out, int fd, const char *path, size_t limit, kerf_error *err) {
    char piece[1 << 16];
    for (ssize_t got = 1; got != 0;) {
        got = read(fd, piece, sizeof piece);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return kerf_fail_file(path, err);
        if (out->size + (size_t)got > limit)
            return kerf_fail(err, KERF_E_LIMIT, "%s: larger than the limit of %zu bytes", path, limit);
        kerf_buffer_append(out, piece, (size_t)got);
        if (out->failed) return kerf_fail_memory(err);
    }
    size_t start = 0;
    KERF_TRY(kerf_text_start(&start, out->data, out->size, path, err));
    out->size -= start;
    if (start) memmove(out->data, out->data + start, out->size + 1);
    return refuse_lfs_pointer(path, out->data, out->size, err);
}

kerf_status kerf_file_read_text(kerf_buffer *out, const char *path, size_t limit, kerf_error *err) {
    *out = (kerf_buffer){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return kerf_fail_file(path, err);
    const kerf_status status = read_all(out, fd, path, limit, err);
    close(fd);
    if (status != KERF_OK) kerf_buffer_free(out);
    return status;
}

bool kerf_file_read_start(void *out, const char *path, size_t size) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return false;
    const bool is_whole = read(fd, out, size) == (ssize_t)size;
    close(fd);
    return is_whole;
}

kerf_status kerf_file_write(const char *path, const void *data, size_t size, kerf_error *err) {
    char temporary[PATH_MAX + 64];
    snprintf(temporary, sizeof temporary, "%s.%d-%llx.tmp", path, getpid(), (unsigned long long)kerf_now_ns());
    FILE *file = fopen(temporary, "wbxe");
    if (!file) return kerf_fail_file(path, err);
    const bool written = (!size || fwrite(data, size, 1, file) == 1) && fflush(file) == 0 && fsync(fileno(file)) == 0;
    kerf_status status = written ? KERF_OK : kerf_fail_file(path, err);
    if (fclose(file) != 0 && status == KERF_OK) status = kerf_fail_file(path, err);
    if (status == KERF_OK && rename(temporary, path) != 0) status = kerf_fail_file(path, err);
    if (status != KERF_OK) unlink(temporary);
    return status;
}

kerf_status kerf_make_folders(const char *path, kerf_error *err) {
    char part[PATH_MAX];
    const size_t size = strlen(path);
    if (size >= sizeof part) return kerf_fail(err, KERF_E_IO, "%.80s...: the path is too long", path);
    for (size_t end = 1; end <= size; end++) {
        if (end < size && path[end] != '/') continue;
        memcpy(part, path, end);
        part[end] = 0;
        if (mkdir(part, 0777) != 0 && errno != EEXIST) return kerf_fail_file(part, err);
    }
    return kerf_is_folder(path) ? KERF_OK : kerf_fail(err, KERF_E_IO, "%s: not a folder", path);
}
