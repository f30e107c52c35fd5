/* Changing an open engine: its LoRA adapters, its weights, and whether it runs. Any thread may call these, and they
   take turns. Adding an adapter and updating weights need an engine that was opened with KERF_ENGINE_UPDATES. */
#ifndef KERF_UPDATE_H
#define KERF_UPDATE_H

#include "kerf/request.h"

enum { KERF_ADAPTER_LIMIT = 256, KERF_ADAPTER_NAME_LIMIT = 255, KERF_DIGEST_SIZE = 33 };

/* Loads an adapter, which requests then choose by `name`. It replaces any other of that name; requests that were
   submitted with that one keep it. `path` is a peft folder, a GGUF file or a hub name. If `within` is not NULL, `path`
   is a path, and only files below that folder are read, whatever links there are. Requests go on meanwhile. */
KERF_API kerf_status kerf_engine_add_adapter(kerf_engine *engine, const char *name, const char *path,
                                             const char *within, kerf_error *err);

/* The adapter's memory is freed with the last request that has it. */
KERF_API kerf_status kerf_engine_remove_adapter(kerf_engine *engine, const char *name, kerf_error *err);

/* Writes the name of an adapter, counted from 0. False if there are not that many. */
KERF_API bool kerf_engine_adapter_name(char out[KERF_ADAPTER_NAME_LIMIT + 1], kerf_engine *engine, size_t index);

/* The model_digest of the engine's present weights with the named adapter; NULL names the model's own, if it has one.
   Until an update, this and the next call can take as long as kerf_model_digest, and fail as it does. */
KERF_API kerf_status kerf_engine_digest(char out[KERF_DIGEST_SIZE], kerf_engine *engine, const char *adapter,
                                        kerf_error *err);

/* The model_digest of all the request's logits. It is settled by the time of its first event. */
KERF_API kerf_status kerf_request_digest(char out[KERF_DIGEST_SIZE], const kerf_request *request, kerf_error *err);

/* A tensor in host memory, with its values in row-major order. */
typedef struct {
    uint32_t size;
    uint32_t rank;    /* at most 4 */
    const char *name; /* as in a safetensors file, or a PyTorch state dict */
    const char *type; /* "f32", "f16" or "bf16" */
    uint64_t shape[4];
    const void *data;
} kerf_named_tensor;

enum {
    KERF_UPDATE_CANCEL = 1 << 0, /* earlier requests are cancelled, and not run to their end */
};

/* New values for all the weights, from either `path` or `tensors`. */
typedef struct {
    uint32_t size;
    uint32_t flags;
    const char *path;   /* a folder or a GGUF file */
    const char *within; /* if not NULL, only files below this folder are read, whatever links there are */
    const kerf_named_tensor *const *tensors; /* for a model from safetensors; not used after the call */
    size_t tensor_count;
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
} kerf_update_options;

/* Replaces the weights, and keeps the config, tokenizer, template and adapters. Float values are rounded to the types
   that are loaded. It first checks all that it was given, while requests go on; a failure there changes nothing. It
   then runs the requests that were submitted so far to their end, on the old weights, whether or not they are being
   read. Later ones wait, and get the new weights and an empty prefix cache. If the writing fails and the old weights
   cannot be read again, the engine fails with KERF_E_DEVICE from then on. */
KERF_API kerf_status kerf_engine_update(kerf_engine *engine, const kerf_update_options *options, kerf_error *err);

enum {
    KERF_PAUSE_CANCEL = 1 << 0,          /* earlier requests are cancelled, and not run to their end */
    KERF_PAUSE_RELEASE_CACHE = 1 << 1,   /* frees the devices' KV pages, recurrent state and scratch */
    KERF_PAUSE_RELEASE_WEIGHTS = 1 << 2, /* frees those, and the weights too */
};

/* Runs the requests that were submitted so far to their end. Later ones wait for kerf_engine_resume. A paused engine
   may be updated, or paused again to release more. */
KERF_API kerf_status kerf_engine_pause(kerf_engine *engine, uint32_t flags, kerf_error *err);

/* Takes back any memory that was released. Released weights that no update has replaced are read again from their
   files; it fails, and the engine stays paused, if they came from tensors or the files were written to. */
KERF_API kerf_status kerf_engine_resume(kerf_engine *engine, kerf_error *err);

#endif
