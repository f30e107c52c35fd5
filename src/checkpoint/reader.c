#include "checkpoint/reader.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/memory.h"
#include "checkpoint/residency.h"

/* Far above any file, and low enough that sums of offsets and sizes cannot wrap. */
#define BYTE_LIMIT (UINT64_C(1) << 56)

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

kerf_status kerf_checkpoint_check_unwritten(const kerf_checkpoint *checkpoint, kerf_error *err) {
    for (size_t i = 0; i < checkpoint->source_count; i++)
        KERF_TRY(kerf_source_check(&(bool){false}, &checkpoint->sources[i], err));
    return KERF_OK;
}

/* The message is the same whether or not a path outside exists. */
kerf_status kerf_reader_admit(const kerf_reader *reader, const char *path, bool may_lack, kerf_error *err) {
    const char *root = reader->within;
    if (!root) return KERF_OK;
    char real[PATH_MAX];
    const size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (realpath(path, real)) {
        if (strncmp(real, root, size) == 0 && (real[size] == '/' || !real[size])) return KERF_OK;
    } else if (errno == ENOMEM) {
        return kerf_fail_memory(err);
    } else if (may_lack && readlink(path, real, 1) < 0) {
        return KERF_OK;
    }
    return kerf_fail(err, KERF_E_ARGUMENT, "%.240s: no such file or folder lies below %.200s, links included", path,
                     root);
}

uint64_t kerf_reader_remote_size(const kerf_reader *reader, const char *path) {
    return reader->remote ? reader->remote->size_of(reader->remote->user, path) : 0;
}

/* Makes the blank mapping of a remote file. */
static kerf_status reserve(kerf_source *out, kerf_reader *reader, const char *path, size_t size, kerf_error *err) {
    const void *data = kerf_memory_reserve(size);
    if (!data) return kerf_fail(err, KERF_E_MEMORY, "%s: out of memory to map %zu bytes", path, size);
    *out = (kerf_source){.path = path, .file = {data, size}, .is_remote = true};
    reader->checkpoint.lacks_weights = true;
    return KERF_OK;
}

kerf_status kerf_reader_map(kerf_mapping *out, kerf_reader *reader, const char *path, kerf_error *err) {
    KERF_TRY(kerf_reader_admit(reader, path, false, err));
    if (reader->file_count == KERF_FILE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: more files than the limit of %d", path, KERF_FILE_LIMIT);
    if (!KERF_RESERVE(reader->files, reader->file_capacity, reader->file_count + 1)) return kerf_fail_memory(err);
    kerf_source *source = &reader->files[reader->file_count];
    const size_t remote_size = kerf_reader_remote_size(reader, path);
    KERF_TRY(remote_size ? reserve(source, reader, path, remote_size, err) : kerf_source_open(source, path, err));
    *out = reader->files[reader->file_count++].file;
    return KERF_OK;
}

kerf_status kerf_reader_fetch(const kerf_reader *reader, const char *path, kerf_mapping file, size_t from, size_t size,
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
    KERF_TRY(kerf_reader_fetch(reader, source->path, source->file, source->loaded, end - source->loaded, err));
    source->loaded = end;
    return KERF_OK;
}

kerf_status kerf_reader_list(kerf_reader *reader, const kerf_listed_tensor *listed, kerf_error *err) {
    const kerf_tensor *tensor = &listed->tensor;
    if (reader->listed_count == KERF_TENSOR_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: more tensors than the limit of %d", tensor->file, KERF_TENSOR_LIMIT);
    if (listed->offset > BYTE_LIMIT || tensor->bytes > BYTE_LIMIT)
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s lies outside the file", tensor->file, tensor->name);
    if (!KERF_RESERVE(reader->listed, reader->listed_capacity, reader->listed_count + 1)) return kerf_fail_memory(err);
    reader->listed[reader->listed_count++] = *listed;
    return KERF_OK;
}

kerf_status kerf_tensor_measure(kerf_tensor *tensor, uint32_t block, uint32_t block_bytes, kerf_error *err) {
    const uint64_t cols = tensor->rank ? tensor->dims[tensor->rank - 1] : 1;
    if (cols % block != 0)
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has %" PRIu64 " columns, which are not whole blocks of %u",
                         tensor->file, tensor->name, cols, block);
    uint64_t values = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] > BYTE_LIMIT || __builtin_mul_overflow(values, tensor->dims[i], &values) ||
            values > BYTE_LIMIT)
            return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has an impossible shape", tensor->file, tensor->name);
    tensor->bytes = values / block * block_bytes;
    return KERF_OK;
}

static int by_offset(const void *left, const void *right) {
    const kerf_listed_tensor *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->tensor.bytes > b->tensor.bytes) - (a->tensor.bytes < b->tensor.bytes);
}

kerf_status kerf_reader_place(kerf_reader *reader, size_t first, size_t data_start, bool dense, kerf_error *err) {
    const size_t count = reader->listed_count - first;
    if (!count) return KERF_OK;
    const kerf_source *source = &reader->files[reader->file_count - 1];
    const char *path = source->path;
    const kerf_mapping file = source->file;
    kerf_listed_tensor *listed = reader->listed + first;
    qsort(listed, count, sizeof *listed, by_offset);
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (listed[i].offset < end)
            return kerf_fail(err, KERF_E_FORMAT, "%s: tensors %s and %s overlap", path, listed[i - 1].tensor.name,
                             listed[i].tensor.name);
        if (dense && listed[i].offset > end)
            return kerf_fail(err, KERF_E_FORMAT, "%s: the bytes before tensor %s belong to no tensor", path,
                             listed[i].tensor.name);
        end = listed[i].offset + listed[i].tensor.bytes;
    }
    end += data_start;
    if (end > file.size || (dense && end < file.size))
        return kerf_fail(err, KERF_E_FORMAT, "%s: the file is %s: expected %" PRIu64 " bytes, found %zu", path,
                         end > file.size ? "cut short" : "too long", end, file.size);
    kerf_tensor_residency *residency = KERF_ARENA_NEW(&reader->arena, kerf_tensor_residency, count);
    if (!residency) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        listed[i].tensor.data = file.data + data_start + listed[i].offset;
        listed[i].tensor.residency = &residency[i];
        residency[i].file = file;
        residency[i].remote = source->is_remote ? reader : NULL;
    }
    return KERF_OK;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const kerf_tensor *)left)->name, ((const kerf_tensor *)right)->name);
}

kerf_status kerf_reader_finish(kerf_reader *reader, kerf_error *err) {
    const size_t count = reader->listed_count;
    kerf_tensor *tensors = KERF_ARENA_NEW(&reader->arena, kerf_tensor, count);
    if (!tensors) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) tensors[i] = reader->listed[i].tensor;
    qsort(tensors, count, sizeof *tensors, by_name);
    for (size_t i = 1; i < count; i++)
        if (by_name(&tensors[i - 1], &tensors[i]) == 0)
            return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s appears twice", tensors[i].file, tensors[i].name);
    reader->checkpoint.tensors = tensors;
    reader->checkpoint.tensor_count = count;
    reader->checkpoint.sources = reader->files;
    reader->checkpoint.source_count = reader->file_count;
    return KERF_OK;
}

const kerf_tensor *kerf_checkpoint_tensor(const kerf_checkpoint *checkpoint, const char *name) {
    if (!checkpoint->tensor_count) return NULL;
    const kerf_tensor key = {.name = name};
    return bsearch(&key, checkpoint->tensors, checkpoint->tensor_count, sizeof key, by_name);
}
