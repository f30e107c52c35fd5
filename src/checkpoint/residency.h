/* Which of a tensor's bytes are in memory: a mapped file's pages are released once read, and a remote file's are
   fetched only when needed. */
#ifndef KERF_CHECKPOINT_RESIDENCY_H
#define KERF_CHECKPOINT_RESIDENCY_H

#include "checkpoint/checkpoint.h"

typedef struct kerf_tensor_residency {
    _Atomic size_t bytes_read; /* tells when the whole tensor can be released */
    kerf_mapping file;
    struct kerf_reader *remote; /* NULL unless the file is on the hub */
    bool is_loaded, is_sampled; /* whether all of a remote tensor has been fetched, or its middle */
} kerf_tensor_residency;

/* Releases a range of the tensor's pages, and those that the kernel mapped around it, which may be other tensors'. */
void kerf_tensor_release(const kerf_tensor *tensor, size_t begin, size_t end);

/* The same for a reader that goes on from `end`, whose next bytes stay mapped. */
void kerf_tensor_release_behind(const kerf_tensor *tensor, size_t begin, size_t end);

/* Succeeds if the tensor's values can be read, which it fetches if the tensor is remote and small. */
kerf_status kerf_tensor_need(const kerf_tensor *tensor, kerf_error *err);

/* Whether the types and bytes are the same. It stops at the first difference, and only samples a remote tensor. */
bool kerf_tensors_equal(const kerf_tensor *a, const kerf_tensor *b);

#endif
