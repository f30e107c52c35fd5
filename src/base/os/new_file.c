#include "base/os/new_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/clock.h"
#include "base/os/file.h"

kerf_status kerf_new_file_open(kerf_new_file *out, const char *path, kerf_error *err) {
    *out = (kerf_new_file){.path = path};
    struct stat info;
    if (lstat(path, &info) == 0) return kerf_fail(err, KERF_E_IO, "%s exists already, and is left as it is", path);
    const int size = snprintf(out->temporary, sizeof out->temporary, "%s.%d-%llx.tmp", path, getpid(),
                              (unsigned long long)kerf_now_ns());
    errno = ENAMETOOLONG;
    out->descriptor = size < PATH_MAX ? open(out->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
    out->is_open = out->descriptor >= 0;
    return out->is_open ? KERF_OK : kerf_fail_file(path, err);
}

kerf_status kerf_new_file_resize(const kerf_new_file *file, uint64_t size, kerf_error *err) {
    return ftruncate(file->descriptor, (off_t)size) == 0 ? KERF_OK : kerf_fail_file(file->path, err);
}

kerf_status kerf_new_file_write(const kerf_new_file *file, uint64_t at, const void *data, size_t size,
                                kerf_error *err) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(file->descriptor, (const char *)data + done, size - done, (off_t)(at + done));
        if (written < 0 && errno != EINTR) return kerf_fail_file(file->path, err);
        done += (size_t)KERF_MAX(written, 0);
    }
    return KERF_OK;
}

/* NFS cannot rename on that condition, and exFAT has no links. */
kerf_status kerf_new_file_finish(kerf_new_file *file, kerf_error *err) {
    if (fsync(file->descriptor) != 0) return kerf_fail_file(file->path, err);
    if (renameat2(AT_FDCWD, file->temporary, AT_FDCWD, file->path, RENAME_NOREPLACE) == 0) return KERF_OK;
    return errno == EINVAL && link(file->temporary, file->path) == 0 ? KERF_OK : kerf_fail_file(file->path, err);
}

void kerf_new_file_close(kerf_new_file *file) {
    if (!file->is_open) return;
    close(file->descriptor);
    unlink(file->temporary);
    file->is_open = false;
}
