#include "checkpoint/residency.h"

#include <string.h>

#include "checkpoint/reader.h"

/* Linux maps up to this much around a page that is touched: a large folio. */
enum { FAULT_WINDOW = 2 << 20 };

/* The most that is fetched of a remote tensor. */
enum { SMALL_TENSOR_BYTES = 16 << 10 };

void kerf_tensor_release(const kerf_tensor *tensor, size_t begin, size_t end) {
    if (!tensor->residency || tensor->residency->remote) return;
    const kerf_mapping file = tensor->residency->file;
    const uint8_t *from = tensor->data + begin, *to = tensor->data + end;
    from -= KERF_MIN((size_t)(from - file.data), (uintptr_t)from % FAULT_WINDOW);
    to += KERF_MIN((size_t)(file.data + file.size - to), -(uintptr_t)to % FAULT_WINDOW);
    kerf_file_release(from, (size_t)(to - from));
}

void kerf_tensor_release_behind(const kerf_tensor *tensor, size_t begin, size_t end) {
    const size_t unfinished = (uintptr_t)(tensor->data + end) % FAULT_WINDOW;
    if (unfinished < end - begin) kerf_tensor_release(tensor, begin, end - unfinished);
}

static bool is_remote(const kerf_tensor *tensor) { return tensor->residency && tensor->residency->remote; }

static bool fetch(const kerf_tensor *tensor, size_t at, size_t size) {
    kerf_reader *reader = tensor->residency->remote;
    const kerf_mapping file = tensor->residency->file;
    return reader->remote && reader->remote_error.status == KERF_OK &&
           kerf_reader_fetch(reader, tensor->file, file, (size_t)(tensor->data - file.data) + at, size,
                             &reader->remote_error) == KERF_OK;
}

kerf_status kerf_tensor_need(const kerf_tensor *tensor, kerf_error *err) {
    if (!is_remote(tensor) || tensor->residency->is_loaded) return KERF_OK;
    if (tensor->bytes > SMALL_TENSOR_BYTES || tensor->packing || !fetch(tensor, 0, tensor->bytes))
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: the model was opened without downloading its weights",
                         tensor->file);
    tensor->residency->is_loaded = true;
    return KERF_OK;
}

static bool has_sample(const kerf_tensor *tensor, size_t at, size_t size) {
    if (!is_remote(tensor) || tensor->residency->is_sampled) return true;
    if (!fetch(tensor, at, size)) return false;
    tensor->residency->is_sampled = true;
    return true;
}

bool kerf_tensors_equal(const kerf_tensor *a, const kerf_tensor *b) {
    bool equal = a->packing == b->packing && a->type == b->type && a->bytes == b->bytes;
    if (equal && (is_remote(a) || is_remote(b))) {
        const size_t size = KERF_MIN(a->bytes, SMALL_TENSOR_BYTES), at = (a->bytes - size) / 2;
        return has_sample(a, at, size) && has_sample(b, at, size) && memcmp(a->data + at, b->data + at, size) == 0;
    }
    for (size_t at = 0; equal && at < a->bytes; at += FAULT_WINDOW) {
        const size_t size = KERF_MIN(a->bytes - at, FAULT_WINDOW);
        equal = memcmp(a->data + at, b->data + at, size) == 0;
        kerf_tensor_release(a, at, at + size);
        kerf_tensor_release(b, at, at + size);
    }
    return equal;
}
