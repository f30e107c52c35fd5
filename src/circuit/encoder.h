/* An encoder: a graph that reads whole texts and keeps no cache. Its body gives each token's state. Its epilogue pools
   a text's states into one row, and runs a head on that. */
#ifndef KERF_CIRCUIT_ENCODER_H
#define KERF_CIRCUIT_ENCODER_H

#include "circuit/graph.h"

typedef enum { KERF_POOL_FIRST, KERF_POOL_LAST, KERF_POOL_MEAN, KERF_POOL_MAX, KERF_POOLING_COUNT } kerf_pooling;

/* As circuits and options spell them. */
extern const char *const kerf_pooling_names[KERF_POOLING_COUNT];

enum { KERF_HEAD_LAYER_LIMIT = 16 };

/* A layer whose tensors lie outside the checkpoint: a linear, a layer_norm, a gelu_erf, or a softcap as tanh. */
typedef struct {
    kerf_op op;
    const kerf_tensor *weights[2]; /* as the op takes them; NULL past the last */
} kerf_head_layer;

/* The epilogue's output is KERF_IO_LOGITS under KERF_HEAD_LOGITS, and else KERF_IO_HIDDEN. */
typedef struct kerf_head {
    enum {
        KERF_HEAD_LAYERS,     /* `pooling`, then `layers` */
        KERF_HEAD_CLASSIFIER, /* the circuit's, with its own pooling */
        KERF_HEAD_LOGITS,     /* the epilogue, on the last token */
    } kind;
    kerf_pooling pooling;
    kerf_head_layer layers[KERF_HEAD_LAYER_LIMIT];
    uint32_t layer_count;
} kerf_head;

/* Whether the model attends in both directions, and so can only be an encoder. `circuit_path` may be NULL. */
kerf_status kerf_is_bidirectional(bool *out, const kerf_checkpoint *checkpoint, const char *circuit_path,
                                  kerf_error *err);

#endif
