#include "checkpoint/residency.h"

#include <string.h>

#include "checkpoint/hub/remote.h"

/* Linux maps up to this much around a page that is touched: a large folio. */
enum { FAULT_WINDOW = 2 << 20 };

void kerf_tensor_release(const kerf_tensor *tensor, size_t begin, size_t end) {
    if (!tensor->pages || tensor->pages->remote) return;
    const kerf_mapping file = tensor->pages->file;
    const uint8_t *from = tensor->data + begin, *to = tensor->data + end;
    from -= KERF_MIN((size_t)(from - file.data), (uintptr_t)from % FAULT_WINDOW);
    to += KERF_MIN((size_t)(file.data + file.size - to), -(uintptr_t)to % FAULT_WINDOW);
    kerf_file_release(from, (size_t)(to - from));
}

void kerf_tensor_release_behind(const kerf_tensor *tensor, size_t begin, size_t end) {
    const size_t unfinished = (uintptr_t)(tensor->data + end) % FAULT_WINDOW;
    if (unfinished < end - begin) kerf_tensor_release(tensor, begin, end - unfinished);
}

bool kerf_tensors_equal(const kerf_tensor *a, const kerf_tensor *b) {
    bool equal = a->scales == b->scales && a->type == b->type && a->bytes == b->bytes;
    if (equal && (kerf_tensor_is_remote(a) || kerf_tensor_is_remote(b))) return kerf_tensor_samples_equal(a, b);
    for (size_t at = 0; equal && at < a->bytes; at += FAULT_WINDOW) {
        const size_t size = KERF_MIN(a->bytes - at, FAULT_WINDOW);
        equal = memcmp(a->data + at, b->data + at, size) == 0;
        kerf_tensor_release(a, at, at + size);
        kerf_tensor_release(b, at, at + size);
    }
    return equal;
}
