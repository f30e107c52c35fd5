/* Embedding and reranking, on the engine of a model whose `task` is that one. Calls block, and any threads may make
   them at once. A text's result has the same bytes alone and among any other texts. */
#ifndef KERF_EMBED_H
#define KERF_EMBED_H

#include "kerf/engine.h"

/* A text, or else token ids. Names of control tokens in a text stay text. This struct never changes. */
typedef struct {
    const char *text; /* UTF-8; it needs no terminator */
    size_t size;
    const int32_t *ids; /* if not NULL: all that the model reads, with its start and end tokens, and with no prompt */
    size_t id_count;
} kerf_input;

enum {
    KERF_EMBED_TRUNCATE = 1 << 0,  /* cuts an input that is longer than the context, which is else KERF_E_CONTEXT */
    KERF_EMBED_NORMALIZE = 1 << 1, /* gives vectors of length 1, even if the model's files do not ask for that */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    /* One of the prompts in the model's files, to go before each text or the query; "query" and "document" stand for
       no prompt if the model has none. Without a name, the model's default prompt is used, if it has one. */
    const char *prompt_name;
    const char *prompt;        /* a prompt of the caller's own, in place of a named one */
    uint32_t dimensions;       /* keeps only the first so many values of each vector, before they are normalized */
    uint32_t context;          /* if not 0 and shorter than the engine's context, it takes that one's place */
    kerf_progress_fn progress; /* counts tokens, and is called after each step */
    void *user;
} kerf_embed_options;

typedef struct {
    size_t count;
    uint64_t tokens;     /* that the model read, in all */
    size_t truncated;    /* how many inputs were cut */
    const float *values; /* `count` vectors, one after another */
    uint32_t dimensions;
} kerf_embeddings;

typedef struct {
    size_t count;
    uint64_t tokens;
    size_t truncated;
    const float *logits; /* the model's output for each document */
    const float *scores; /* the sigmoid of each logit */
    const size_t *order; /* the documents' indices, best first; of two with one logit, the earlier */
} kerf_ranking;

/* An error in one input starts with its index, as in "input 3: ". */
KERF_API kerf_status kerf_embed(kerf_embeddings **out, kerf_engine *engine, const kerf_input *inputs, size_t count,
                                const kerf_embed_options *options, kerf_error *err);
KERF_API void kerf_embeddings_free(kerf_embeddings *embeddings);

/* Scores each document as an answer to the query. All are texts. The context holds the query and one document, and
   truncation shortens the longer of the two; under a chat template, it shortens the last. An error in one document
   starts with its index, as in "document 3: ". */
KERF_API kerf_status kerf_rerank(kerf_ranking **out, kerf_engine *engine, const kerf_input *query,
                                 const kerf_input *documents, size_t count, const kerf_embed_options *options,
                                 kerf_error *err);
KERF_API void kerf_ranking_free(kerf_ranking *ranking);

#endif
