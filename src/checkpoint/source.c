#include "checkpoint/source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

/* The coarsest times that a file system keeps are FAT's. */
#define TIME_STEP_NS UINT64_C(2000000000)

static uint64_t ns_of(struct timespec time) { return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec; }

static bool identify(kerf_file_identity *out, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) return false;
    *out = (kerf_file_identity){info.st_dev, info.st_ino, (uint64_t)info.st_size, ns_of(info.st_mtim),
                                ns_of(info.st_ctim)};
    return true;
}

kerf_status kerf_source_open(kerf_source *out, const char *path, kerf_error *err) {
    *out = (kerf_source){.path = path};
    return identify(&out->identity, path) ? kerf_file_map(&out->file, path, err) : kerf_fail_file(path, err);
}

kerf_status kerf_source_check(bool *intact, const kerf_source *source, kerf_error *err) {
    const kerf_file_identity *was = &source->identity;
    kerf_file_identity now;
    const bool same_file = identify(&now, source->path) && now.device == was->device && now.inode == was->inode;
    *intact = same_file && memcmp(&now, was, sizeof now) == 0;
    if (!same_file || (now.size == was->size && now.modified == was->modified)) return KERF_OK;
    return kerf_fail(err, KERF_E_IO, "%s: the file was written to after the model was opened", source->path);
}

/* A write through a mapping sets the file's times only if its page is clean, so dirty pages are flushed. On tmpfs no
   page is ever clean. */
bool kerf_source_settle(const kerf_source *source) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (source->identity.changed + TIME_STEP_NS > ns_of(now)) return false;
    const int fd = open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return false;
    struct statfs system;
    const bool settled =
        fstatfs(fd, &system) == 0 && system.f_type != TMPFS_MAGIC && (system.f_flags & ST_RDONLY || fdatasync(fd) == 0);
    close(fd);
    return settled;
}
