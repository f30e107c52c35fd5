#include <string.h>

#include "base/os/memory.h"
#include "checkpoint/reader.h"

enum { SMALL_TENSOR_BYTES = 16 << 10 };

uint64_t kerf_reader_remote_size(const kerf_reader *reader, const char *path) {
    return reader->remote ? reader->remote->size_of(reader->remote->user, path) : 0;
}

kerf_status kerf_reader_reserve(kerf_source *out, kerf_reader *reader, const char *path, size_t size, kerf_error *err) {
    const void *data = kerf_memory_reserve(size);
    if (!data) return kerf_fail(err, KERF_E_MEMORY, "%s: out of memory to map %zu bytes", path, size);
    *out = (kerf_source){.path = path, .file = {data, size}, .is_remote = true};
    reader->checkpoint.lacks_weights = true;
    return KERF_OK;
}

static kerf_status fill(const kerf_reader *reader, const char *path, kerf_mapping file, size_t from, size_t size,
                        kerf_error *err) {
    uint8_t *start = (uint8_t *)file.data + from;
    if (!kerf_memory_commit(start, size)) return kerf_fail_memory(err);
    return reader->remote->read(start, reader->remote->user, path, from, size, err);
}

/* A GGUF header does not state its size, so each request doubles what is there. */
kerf_status kerf_reader_need(kerf_reader *reader, size_t size, kerf_error *err) {
    kerf_source *source = &reader->files[reader->file_count - 1];
    if (!source->is_remote || KERF_MIN(size, source->file.size) <= source->loaded) return KERF_OK;
    if (size > KERF_REMOTE_HEADER_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: its header is over the limit of %d bytes", source->path,
                         KERF_REMOTE_HEADER_LIMIT);
    const size_t end =
        KERF_MIN(KERF_MAX(size, KERF_MAX(2 * source->loaded, KERF_REMOTE_FIRST_BYTES)), source->file.size);
    KERF_TRY(fill(reader, source->path, source->file, source->loaded, end - source->loaded, err));
    source->loaded = end;
    return KERF_OK;
}

static bool fill_tensor(const kerf_tensor *tensor, size_t at, size_t size) {
    kerf_reader *reader = tensor->pages->remote;
    const kerf_mapping file = tensor->pages->file;
    return reader->remote && reader->remote_error.status == KERF_OK &&
           fill(reader, tensor->file, file, (size_t)(tensor->data - file.data) + at, size, &reader->remote_error) ==
               KERF_OK;
}

kerf_status kerf_tensor_need(const kerf_tensor *tensor, kerf_error *err) {
    if (!kerf_tensor_is_remote(tensor) || tensor->pages->is_loaded) return KERF_OK;
    if (tensor->bytes > SMALL_TENSOR_BYTES || tensor->scales || !fill_tensor(tensor, 0, tensor->bytes))
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: the model was opened without downloading its weights",
                         tensor->file);
    tensor->pages->is_loaded = true;
    return KERF_OK;
}

static bool has_sample(const kerf_tensor *tensor, size_t at, size_t size) {
    if (!kerf_tensor_is_remote(tensor) || tensor->pages->is_sampled) return true;
    if (!fill_tensor(tensor, at, size)) return false;
    tensor->pages->is_sampled = true;
    return true;
}

bool kerf_tensor_samples_equal(const kerf_tensor *a, const kerf_tensor *b) {
    const size_t size = KERF_MIN(a->bytes, SMALL_TENSOR_BYTES), at = (a->bytes - size) / 2;
    return has_sample(a, at, size) && has_sample(b, at, size) && memcmp(a->data + at, b->data + at, size) == 0;
}

kerf_status kerf_checkpoint_detach(kerf_checkpoint *checkpoint, kerf_error *err) {
    kerf_reader *reader = (kerf_reader *)checkpoint;
    const kerf_error *failure = &reader->remote_error;
    reader->remote = NULL;
    return failure->status == KERF_OK ? KERF_OK : kerf_fail_again(err, failure);
}
