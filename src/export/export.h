/* A GGUF file that is to be written: its metadata, and where each tensor's values come from. */
#ifndef KERF_EXPORT_EXPORT_H
#define KERF_EXPORT_EXPORT_H

#include "circuit/graph.h"
#include "model/model.h"

enum { KERF_EXPORT_PARTS = 4 };

typedef struct {
    const char *name;
    kerf_dtype type; /* the source's, until a mix has chosen */
    uint32_t rank;
    uint64_t dims[4];
    kerf_weight parts[KERF_EXPORT_PARTS]; /* views of the source, one under another */
    uint32_t part_count;
    uint32_t interleaved_head; /* as in kerf_weight, but of the file that is written */
    bool is_sensitive;
    uint64_t offset; /* from the start of the data */
} kerf_export_tensor;

typedef struct {
    const kerf_model *model;
    const kerf_observer *observer;
    kerf_arena arena;
    kerf_graph graph; /* the source's */
    kerf_buffer metadata;
    uint64_t key_count;
    kerf_export_tensor *tensors; /* malloc'd */
    size_t tensor_count, tensor_capacity;
} kerf_export;

/* metadata.c. A failure to grow shows in `metadata.failed`. */

typedef enum {
    KERF_GGUF_U32 = 4,
    KERF_GGUF_I32 = 5,
    KERF_GGUF_F32 = 6,
    KERF_GGUF_BOOL = 7,
    KERF_GGUF_STRING = 8,
    KERF_GGUF_ARRAY = 9,
} kerf_gguf_type;

void kerf_gguf_put_integer(kerf_buffer *out, uint64_t value, size_t size);
void kerf_gguf_put_string(kerf_buffer *out, kerf_str text);
void kerf_gguf_put_number(kerf_buffer *out, kerf_gguf_type type, double value);

void kerf_export_number(kerf_export *e, const char *key, kerf_gguf_type type, double value);
void kerf_export_string(kerf_export *e, const char *key, kerf_str text);
/* The items must follow. */
void kerf_export_array(kerf_export *e, const char *key, kerf_gguf_type type, size_t count);

/* A new, zeroed tensor; NULL if memory runs out. */
kerf_export_tensor *kerf_export_add_tensor(kerf_export *e, const char *name);

/* Each lists the metadata and the tensors of a source in that format. */
kerf_status kerf_export_from_gguf(kerf_export *e, kerf_error *err);
kerf_status kerf_export_from_folder(kerf_export *e, kerf_error *err);

/* A folder's tokenizer, chat templates and sampling settings. */
kerf_status kerf_export_text(kerf_export *e, kerf_error *err);

/* Fails unless a tokenizer gives sample texts the source's ids. */
kerf_status kerf_export_check_tokenizer(const kerf_export *e, const kerf_checkpoint *written, kerf_error *err);

#define kerf_export_refuse(e, err, what)                                                                         \
    kerf_fail(err, KERF_E_UNSUPPORTED,                                                                           \
              "%s: kerf cannot write %s as GGUF. Convert the model with llama.cpp's convert_hf_to_gguf.py, and " \
              "quantize that file",                                                                              \
              (e)->model->info.name, what)

/* mixes.c */

typedef struct kerf_mix kerf_mix;

kerf_status kerf_mix_find(const kerf_mix **out, const char *name, kerf_error *err);

/* Gives each tensor its type, and the metadata the mix's number. */
void kerf_mix_apply(kerf_export *e, const kerf_mix *mix);

/* k_quants.c. Encodes Q4_K, Q5_K or Q6_K by a search for the least weighted error. Values must fit an f16. */
void kerf_k_quant_encode(uint8_t *out, kerf_dtype type, const float *values, size_t count);

#endif
