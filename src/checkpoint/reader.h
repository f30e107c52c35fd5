/* What the readers of the file formats share while they fill a checkpoint. */
#ifndef KERF_CHECKPOINT_READER_H
#define KERF_CHECKPOINT_READER_H

#include "checkpoint/checkpoint.h"

enum {
    KERF_CONFIG_SIZE_LIMIT = 4 << 20,
    KERF_TENSOR_LIST_SIZE_LIMIT = 32 << 20, /* a safetensors header, or a shard index */
    KERF_TENSOR_LIMIT = 1 << 19,
    KERF_FILE_LIMIT = 4096,
};

typedef struct {
    kerf_tensor tensor;
    uint64_t offset; /* from the start of its file's data */
} kerf_listed_tensor;

typedef struct kerf_reader {
    kerf_checkpoint checkpoint; /* first, so that a pointer to it is a pointer to the whole */
    kerf_arena arena;
    kerf_json_doc json; /* of the configs */
    kerf_source *files;
    size_t file_count, file_capacity;
    kerf_listed_tensor *listed;
    size_t listed_count, listed_capacity;
    kerf_mapping gguf;            /* the part that holds the metadata */
    const kerf_json *gguf_arrays; /* the offset in it of each array, by key */
    const kerf_remote *remote;    /* NULL unless files can be read from the hub now */
    kerf_error remote_error;      /* kept for kerf_checkpoint_detach, from a fetch whose caller cannot fail */
    const char *within;           /* the real path of the folder that all files must be below; or NULL */
} kerf_reader;

/* Fails unless the path is below `within`, if that is set. One that does not exist passes if `may_lack`. */
kerf_status kerf_reader_admit(const kerf_reader *reader, const char *path, bool may_lack, kerf_error *err);

/* Maps one of the model's files, for as long as the checkpoint lasts. */
kerf_status kerf_reader_map(kerf_mapping *out, kerf_reader *reader, const char *path, kerf_error *err);

/* The size of a file that is still on the hub; 0 for a local one. */
uint64_t kerf_reader_remote_size(const kerf_reader *reader, const char *path);

/* Reads a range of a remote file into its blank mapping. */
kerf_status kerf_reader_fetch(const kerf_reader *reader, const char *path, kerf_mapping file, size_t from, size_t size,
                              kerf_error *err);

/* Makes sure that the file that was mapped last holds its first `size` bytes, or all if it has fewer. */
kerf_status kerf_reader_need(kerf_reader *reader, size_t size, kerf_error *err);

/* Adds a tensor to the list. Its strings must last as long as the checkpoint. */
kerf_status kerf_reader_list(kerf_reader *reader, const kerf_listed_tensor *listed, kerf_error *err);

/* Points the tensors listed from `first` on into the file that was mapped last, once they are seen to lie apart and
   inside it. With `dense`, they must also cover every byte after `data_start`. */
kerf_status kerf_reader_place(kerf_reader *reader, size_t first, size_t data_start, bool dense, kerf_error *err);

/* Publishes the listed tensors, sorted by name. */
kerf_status kerf_reader_finish(kerf_reader *reader, kerf_error *err);

/* Sets `bytes` from the shape, for a type whose blocks of `block` values take `block_bytes`. */
kerf_status kerf_tensor_measure(kerf_tensor *tensor, uint32_t block, uint32_t block_bytes, kerf_error *err);

kerf_status kerf_safetensors_read(kerf_reader *reader, const char *path, kerf_error *err);
kerf_status kerf_safetensors_read_shards(kerf_reader *reader, const char *index_path, kerf_error *err);

/* Reads a shard index, and checks that `*weight_map` maps names to files inside its folder. */
kerf_status kerf_shard_index_read(const kerf_json **weight_map, kerf_json_doc *doc, const char *path, kerf_error *err);

/* `path` is a whole model or any one of its parts. */
kerf_status kerf_gguf_read(kerf_reader *reader, const char *path, kerf_error *err);

/* Joins each tensor that is stored as codes and scales apart, and takes `quantization_config` out of the config. An
   unknown method stays there, for the circuit to refuse. */
kerf_status kerf_packed_link(kerf_reader *reader, kerf_error *err);

#endif
