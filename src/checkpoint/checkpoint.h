/* A model's files: its configuration and its tensors, mapped and range-checked. Immutable once open. */
#ifndef KERF_CHECKPOINT_CHECKPOINT_H
#define KERF_CHECKPOINT_CHECKPOINT_H

#include "base/formats/json.h"
#include "checkpoint/dtype.h"
#include "checkpoint/source.h"

typedef enum {
    KERF_CHECKPOINT_SAFETENSORS,
    KERF_CHECKPOINT_GGUF,
    KERF_CHECKPOINT_BARE_CONFIG, /* a config.json named directly: no tensors, for random weights */
} kerf_checkpoint_format;

typedef struct kerf_tensor {
    const char *name;
    const char *file;
    kerf_dtype type;
    const char *foreign_type; /* set for a type that kerf cannot run: an error only if the circuit reads the tensor */
    uint32_t rank;
    uint64_t dims[4]; /* outermost first in both formats: a matrix is {rows, columns} */
    const uint8_t *data;
    size_t bytes;
    struct kerf_tensor_residency *pages; /* NULL unless `data` is in a file mapping */
    /* If not NULL, `data` is FP8, whose values are multiplied by these and run as `type`. */
    const struct kerf_tensor *scales;
    uint32_t scale_block[2]; /* the rows and columns that share a scale */
    bool is_scales;          /* this tensor is another one's `scales` */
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
    bool lacks_weights; /* some files are on the hub, and only their headers were read */
} kerf_checkpoint;

/* `path` is a folder, a GGUF file or a config.json. */
kerf_status kerf_checkpoint_open(kerf_checkpoint **out, const char *path, kerf_error *err);
void kerf_checkpoint_free(kerf_checkpoint *checkpoint);

/* The files that hold the tensors. */
const kerf_source *kerf_checkpoint_sources(const kerf_checkpoint *checkpoint, size_t *count);

/* NULL if absent. */
const kerf_tensor *kerf_checkpoint_tensor(const kerf_checkpoint *checkpoint, const char *name);

/* A GGUF array as a malloc'd list, NULL with a count of 0 if the key is absent. Strings point into the checkpoint. */
kerf_status kerf_checkpoint_strings(kerf_str **out, size_t *count, const kerf_checkpoint *checkpoint, const char *key,
                                    kerf_error *err);
kerf_status kerf_checkpoint_numbers(double **out, size_t *count, const kerf_checkpoint *checkpoint, const char *key,
                                    kerf_error *err);

#endif
