/* A mapped file of a model, and what tells whether that file has changed since. */
#ifndef KERF_CHECKPOINT_SOURCE_H
#define KERF_CHECKPOINT_SOURCE_H

#include "base/os/file.h"

typedef struct {
    const char *path;
    kerf_mapping file;
    kerf_file_identity identity; /* taken before the file was mapped */
    bool is_remote; /* `file` is blank memory of the file's size, of which the first `loaded` bytes are filled */
    size_t loaded;
} kerf_source;

/* `path` must outlast the source. It refuses what kerf_file_map does. */
kerf_status kerf_source_open(kerf_source *out, const char *path, kerf_error *err);

/* `*intact` says whether the path still has the source's identity. It fails if the mapped file itself was written to,
   and not if another took its name. */
kerf_status kerf_source_check(bool *intact, const kerf_source *source, kerf_error *err);

#endif
