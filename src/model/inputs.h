/* From the inputs of an embedder or a reranker to the tokens that its graph reads. */
#ifndef KERF_MODEL_INPUTS_H
#define KERF_MODEL_INPUTS_H

#include "kerf/embed.h"
#include "model/model.h"

typedef struct {
    size_t start;     /* in `ids` */
    uint32_t count;   /* at least 1, and at most the context */
    uint32_t skipped; /* its first tokens that are not pooled; fewer than `count` */
} kerf_encoded_input;

/* Inputs' tokens, one input after another. */
typedef struct {
    kerf_id_list ids;
    kerf_buffer types; /* a byte for each id */
    kerf_encoded_input *items;
    size_t count, truncated;
} kerf_encoded_inputs;

typedef struct {
    const kerf_model *model;
    const kerf_embed_options *options;
    uint32_t context, vocabulary;
    const kerf_input *query; /* that each input is paired with; or NULL */
    uint32_t threads;        /* the most that share much text */
} kerf_input_settings;

/* `out` is zeroed, and is freed even after a failure. */
kerf_status kerf_inputs_encode(kerf_encoded_inputs *out, const kerf_input_settings *how, const kerf_input *inputs,
                               size_t count, kerf_error *err);
void kerf_encoded_inputs_free(kerf_encoded_inputs *inputs);

#endif
