/* What the endpoints that embed and rerank share. */
#ifndef KERF_SERVER_API_OPENAI_EMBEDDINGS_H
#define KERF_SERVER_API_OPENAI_EMBEDDINGS_H

#include "server/api/api.h"

enum { SRV_INPUT_LIMIT = 2048 };

/* The job's `api_state`. All that it points to lasts as long as the job. */
typedef struct {
    kerf_input *inputs;
    size_t count;
    kerf_embed_options options;
    bool as_base64;
    const float *values; /* once it has run: `count` vectors of `dimensions` */
    uint32_t dimensions;
} srv_embedding;

/* Refuses a model with another task, and makes the job's state for `count` inputs, of which `list` is the field.
   Returns NULL after a problem. */
srv_embedding *srv_embedding_start(srv_job *job, kerf_task task, srv_field list, size_t count);

/* The same for a required text, list of ids, or list of either, which it reads, as it does `dimensions`. */
srv_embedding *srv_embedding_read(srv_job *job, srv_field input);

/* A required string. */
kerf_input srv_read_input(srv_field text);

/* Reads `truncate` and its other names, `prompt_name` and `input_type`. */
void srv_read_input_options(srv_job *job, kerf_embed_options *options);

/* An srv_api's `run`. It sets `values`, `dimensions` and the job's usage. */
void srv_embedding_run(srv_job *job);

/* One input's vector: a list of numbers, or a string. */
void srv_write_vector(kerf_buffer *out, const srv_embedding *state, size_t index);

/* The members that close a reply: the model, what decides its bits, and the usage. */
void srv_write_encoder_origin(kerf_buffer *out, const srv_job *job);

#endif
