/* The models in the hub cache, which kerf shares with Hugging Face's tools. Nothing here makes a request. */
#ifndef KERF_CACHE_H
#define KERF_CACHE_H

#include "kerf/status.h"

typedef struct {
    const char *name;   /* owner/name[@REVISION][:TAG], for which kerf_model_open gives these files */
    const char *path;   /* the folder, or the first GGUF part */
    const char *format; /* "safetensors" or "gguf" */
    const char *commit;
    uint64_t bytes;   /* of the weights */
    int64_t modified; /* when the newest of them was written, in Unix time */
} kerf_cached_model;

typedef struct {
    const kerf_cached_model *const *models; /* sorted by name */
    size_t count;
} kerf_cached_models;

/* Lists each model whose weights are all there, whoever downloaded it and whatever its architecture. It writes
   nothing. The caller releases the list with kerf_cached_models_free. */
KERF_API kerf_status kerf_cache_list(kerf_cached_models **out, kerf_error *err);
KERF_API void kerf_cached_models_free(kerf_cached_models *list);

typedef struct {
    const char *name; /* within the snapshot */
    uint64_t bytes;
    bool is_shared; /* only its name goes: the bytes are another model's too, or lie outside the cache */
} kerf_cached_file;

typedef struct {
    const char *snapshot; /* the folder that the files are in */
    const kerf_cached_file *const *files;
    size_t file_count;
    uint64_t freed_bytes;
} kerf_removal;

/* `removal` is valid until the callback returns. Returning false cancels the call. */
typedef bool (*kerf_confirm_fn)(void *user, const kerf_removal *removal);

/* Deletes the model that a hub name means, once `confirm`, which may be NULL, has agreed. Other revisions and
   quantizations keep working, and no file outside the cache is deleted. A name that the cache lacks is KERF_E_IO. */
KERF_API kerf_status kerf_cache_remove(const char *name, kerf_confirm_fn confirm, void *user, kerf_error *err);

#endif
