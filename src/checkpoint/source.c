#include "checkpoint/source.h"

#include <string.h>

kerf_status kerf_source_open(kerf_source *out, const char *path, kerf_error *err) {
    *out = (kerf_source){.path = path};
    return kerf_file_identify(&out->identity, path) ? kerf_file_map(&out->file, path, err) : kerf_fail_file(path, err);
}

kerf_status kerf_source_check(bool *intact, const kerf_source *source, kerf_error *err) {
    const kerf_file_identity *was = &source->identity;
    kerf_file_identity now;
    const bool same_file =
        kerf_file_identify(&now, source->path) && now.device == was->device && now.inode == was->inode;
    *intact = same_file && memcmp(&now, was, sizeof now) == 0;
    if (!same_file || (now.size == was->size && now.modified == was->modified)) return KERF_OK;
    return kerf_fail(err, KERF_E_IO, "%s: the file was written to after the model was opened", source->path);
}
