/* A checkpoint whose weights are still on the hub. It holds their headers, which is enough to build a graph. */
#ifndef KERF_CHECKPOINT_HUB_REMOTE_H
#define KERF_CHECKPOINT_HUB_REMOTE_H

#include "checkpoint/residency.h"

enum { KERF_REMOTE_FIRST_BYTES = 128 << 10, KERF_REMOTE_HEADER_LIMIT = 256 << 20 };

/* Files are named by the paths that they will have. */
typedef struct {
    uint64_t (*size_of)(void *user, const char *path); /* 0 for a file that is not remote */
    kerf_status (*read)(void *out, void *user, const char *path, uint64_t from, size_t size, kerf_error *err);
    void *user;
} kerf_remote;

/* Until kerf_checkpoint_detach, one thread may use the checkpoint, and the few values that a graph is built from are
   fetched as they are read. After it they stay, and reading any other is an error. */
kerf_status kerf_checkpoint_open_remote(kerf_checkpoint **out, const char *path, const kerf_remote *remote,
                                        kerf_error *err);

/* Fails if any of those fetches has. */
kerf_status kerf_checkpoint_detach(kerf_checkpoint *checkpoint, kerf_error *err);

static inline bool kerf_tensor_is_remote(const kerf_tensor *tensor) { return tensor->pages && tensor->pages->remote; }

/* Succeeds if the tensor's values can be read. */
kerf_status kerf_tensor_need(const kerf_tensor *tensor, kerf_error *err);

/* Compares a sample of bytes from the middle of two tensors of one size. */
bool kerf_tensor_samples_equal(const kerf_tensor *a, const kerf_tensor *b);

#endif
