/* A model's files: its configuration and its tensors, mapped and range-checked. Immutable once open. */
#ifndef KERF_CHECKPOINT_CHECKPOINT_H
#define KERF_CHECKPOINT_CHECKPOINT_H

#include "base/formats/json.h"
#include "base/os/file.h"
#include "checkpoint/dtype.h"

typedef enum {
    KERF_CHECKPOINT_SAFETENSORS,
    KERF_CHECKPOINT_GGUF,
    KERF_CHECKPOINT_BARE_CONFIG, /* a config.json named directly: no tensors, for random weights */
} kerf_checkpoint_format;

/* A mapped file of a model, and what tells whether that file has changed since. */
typedef struct {
    const char *path;
    kerf_mapping file;
    kerf_file_identity identity; /* taken before the file was mapped */
    bool is_remote; /* `file` is blank memory of the file's size, of which the first `loaded` bytes are filled */
    size_t loaded;
} kerf_source;

/* `path` must outlast the source. It refuses what kerf_file_map does. */
kerf_status kerf_source_open(kerf_source *out, const char *path, kerf_error *err);

/* `*intact` says whether the path still has the source's identity. It fails if the mapped file itself was written to,
   and not if another took its name. */
kerf_status kerf_source_check(bool *intact, const kerf_source *source, kerf_error *err);

typedef struct kerf_tensor {
    const char *name;
    const char *file;
    kerf_dtype type;
    const char *foreign_type; /* set for a type that kerf cannot run: an error only if the circuit reads the tensor */
    uint32_t rank;
    uint64_t dims[4]; /* outermost first in both formats: a matrix is {rows, columns} */
    const uint8_t *data;
    size_t bytes;
    struct kerf_tensor_residency *residency; /* NULL unless `data` is in a file mapping */
    /* If not NULL, `data` has only the codes, and this says how they and other tensors give `dims` values of `type`. */
    const struct kerf_packing *packing;
    bool is_companion; /* of a packed tensor, such as its scales: no circuit has to read it */
} kerf_tensor;

typedef struct {
    kerf_checkpoint_format format;
    const char *path;        /* the folder, or the first GGUF part */
    const char *config_name; /* the file that `config` came from, for messages */
    /* config.json, or the GGUF's metadata under its flat keys, less the arrays under "tokenizer." */
    const kerf_json *config;
    const kerf_json *generation_config; /* NULL if there is none */
    const kerf_tensor *tensors;         /* sorted by name */
    size_t tensor_count;
    const kerf_source *sources; /* the files that hold the tensors */
    size_t source_count;
    bool lacks_weights; /* some files are on the hub, and only their headers were read */
    bool has_adapter;   /* a LoRA adapter lies beside the weights, so they alone are not the model */
} kerf_checkpoint;

/* `path` is a folder, a GGUF file or a config.json. */
kerf_status kerf_checkpoint_open(kerf_checkpoint **out, const char *path, kerf_error *err);
void kerf_checkpoint_free(kerf_checkpoint *checkpoint);

/* Like opening, but unless `within` is NULL, a file that is not below that folder, after all links, is never read. */
kerf_status kerf_checkpoint_open_within(kerf_checkpoint **out, const char *path, const char *within, kerf_error *err);

/* Likewise for a LoRA adapter: a peft folder, whose `config` is then adapter_config.json, or a GGUF file. */
kerf_status kerf_checkpoint_open_adapter(kerf_checkpoint **out, const char *path, const char *within, kerf_error *err);

/* Whether the path holds an adapter and no model. Ask only if opening has failed. */
kerf_status kerf_checkpoint_is_lone_adapter(bool *out, const char *path, kerf_error *err);

/* Fails if any of the mapped files has been written to since it was opened. */
kerf_status kerf_checkpoint_check_unwritten(const kerf_checkpoint *checkpoint, kerf_error *err);

enum { KERF_REMOTE_FIRST_BYTES = 128 << 10, KERF_REMOTE_HEADER_LIMIT = 256 << 20 };

/* Reads ranges of weight files that are still on the hub. Files are named by the paths that they will have. */
typedef struct {
    uint64_t (*size_of)(void *user, const char *path); /* 0 for a file that is not remote */
    kerf_status (*read)(void *out, void *user, const char *path, uint64_t from, size_t size, kerf_error *err);
    void *user;
} kerf_remote;

/* Opens those files by their headers, which is enough to build a graph. Until kerf_checkpoint_detach, one thread may
   use the checkpoint, and the few values that a graph is built from are fetched as they are read. After it they stay,
   and reading any other is an error. */
kerf_status kerf_checkpoint_open_remote(kerf_checkpoint **out, const char *path, const kerf_remote *remote,
                                        kerf_error *err);

/* Fails if any of those fetches has. */
kerf_status kerf_checkpoint_detach(kerf_checkpoint *checkpoint, kerf_error *err);

/* NULL if absent. */
const kerf_tensor *kerf_checkpoint_tensor(const kerf_checkpoint *checkpoint, const char *name);

/* A GGUF array as a malloc'd list, NULL with a count of 0 if the key is absent. Strings point into the checkpoint. */
kerf_status kerf_checkpoint_strings(kerf_str **out, size_t *count, const kerf_checkpoint *checkpoint, const char *key,
                                    kerf_error *err);
kerf_status kerf_checkpoint_numbers(double **out, size_t *count, const kerf_checkpoint *checkpoint, const char *key,
                                    kerf_error *err);

#endif
