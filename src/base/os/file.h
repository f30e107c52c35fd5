/* Reading and writing whole files. Every error names the path. */
#ifndef KERF_BASE_OS_FILE_H
#define KERF_BASE_OS_FILE_H

#include <errno.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} kerf_mapping;

/* Reports errno, after a system call has failed on the path. */
#define kerf_fail_file(path, err)                                               \
    (errno == ENOMEM ? kerf_fail(err, KERF_E_MEMORY, "%s: out of memory", path) \
                     : kerf_fail(err, KERF_E_IO, "%s: %s", path, strerror(errno)))

/* What tells whether a file has changed. Times are in nanoseconds. Programs can set `modified`, but only the kernel
   sets `changed`. */
typedef struct {
    uint64_t device, inode, size, modified, changed;
} kerf_file_identity;

/* The part of a path after its last slash. */
static inline const char *kerf_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool kerf_is_file(const char *path);
bool kerf_is_folder(const char *path);

/* False, with errno set, if the file cannot be reached. */
bool kerf_file_identify(kerf_file_identity *out, const char *path);

/* Makes sure that any later write to the file changes its identity. False if the system cannot promise that. */
bool kerf_file_settle(const char *path, const kerf_file_identity *identity);

/* Looks for an optional file. A broken link is an error, and so is a pipe or a device, which might never end. */
kerf_status kerf_file_find(bool *found, const char *path, kerf_error *err);

/* Maps a file read-only. An empty file and a Git LFS pointer are errors that say so. */
kerf_status kerf_file_map(kerf_mapping *out, const char *path, kerf_error *err);
void kerf_file_unmap(kerf_mapping *mapping);

/* Drops the resident pages under a range of a file mapping. They are read again if touched. */
void kerf_file_release(const void *data, size_t size);

/* Finds the offset at which a text starts: after UTF-8's byte-order mark, if it has one. UTF-16 is an error. */
kerf_status kerf_text_start(size_t *out, const void *text, size_t size, const char *name, kerf_error *err);

/* Reads at most `limit` bytes into an empty buffer, from kerf_text_start on. It refuses an LFS pointer. */
kerf_status kerf_file_read_text(kerf_buffer *out, const char *path, size_t limit, kerf_error *err);

/* Reads a file's first `size` bytes. False if it has fewer, or cannot be read. */
bool kerf_file_read_start(void *out, const char *path, size_t size);

/* Writes under a temporary name and renames, so that readers see the old file or the whole new one. */
kerf_status kerf_file_write(const char *path, const void *data, size_t size, kerf_error *err);

/* Like mkdir -p. */
kerf_status kerf_make_folders(const char *path, kerf_error *err);

#endif
