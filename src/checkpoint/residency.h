/* Reading a mapped tensor without keeping its file's pages resident. */
#ifndef KERF_CHECKPOINT_RESIDENCY_H
#define KERF_CHECKPOINT_RESIDENCY_H

#include "base/os/file.h"
#include "checkpoint/checkpoint.h"

typedef struct kerf_tensor_residency {
    _Atomic size_t bytes_read; /* tells when the whole tensor can be released */
    kerf_mapping file;
    struct kerf_reader *remote; /* NULL unless the file is on the hub; see remote.h */
    bool is_loaded, is_sampled;
} kerf_tensor_residency;

/* Releases a range of the tensor's pages, and those that the kernel mapped around it, which may be other tensors'. */
void kerf_tensor_release(const kerf_tensor *tensor, size_t begin, size_t end);

/* The same for a reader that goes on from `end`, whose next bytes stay mapped. */
void kerf_tensor_release_behind(const kerf_tensor *tensor, size_t begin, size_t end);

/* Whether the types and bytes are the same. It reads no further than the first difference. */
bool kerf_tensors_equal(const kerf_tensor *a, const kerf_tensor *b);

#endif
