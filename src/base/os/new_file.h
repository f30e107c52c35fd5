/* A large file that is written under a temporary name, and takes its own only when whole and only if that is free. */
#ifndef KERF_BASE_OS_NEW_FILE_H
#define KERF_BASE_OS_NEW_FILE_H

#include <limits.h>

#include "base/error.h"

/* A zeroed one is closed. */
typedef struct {
    const char *path;
    char temporary[PATH_MAX];
    int descriptor;
    bool is_open;
} kerf_new_file;

/* `path` must outlast the file. */
kerf_status kerf_new_file_open(kerf_new_file *out, const char *path, kerf_error *err);

kerf_status kerf_new_file_resize(const kerf_new_file *file, uint64_t size, kerf_error *err);

/* Threads may write at once. */
kerf_status kerf_new_file_write(const kerf_new_file *file, uint64_t at, const void *data, size_t size, kerf_error *err);

kerf_status kerf_new_file_finish(kerf_new_file *file, kerf_error *err);

/* Deletes a file that was not finished. */
void kerf_new_file_close(kerf_new_file *file);

#endif
