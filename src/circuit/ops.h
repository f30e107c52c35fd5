/* The closed set of ops. Each has one output: a row of `width` values for each row of the step. */
#ifndef KERF_CIRCUIT_OPS_H
#define KERF_CIRCUIT_OPS_H

#include "base/error.h"

typedef enum {
    KERF_OP_EMBEDDING,          /* weights: table. The token's row. `tied` is 1 if the table is also a matrix. */
    KERF_OP_POSITION_EMBEDDING, /* weights: table. The position's row. */
    KERF_OP_ROPE_ANGLES,        /* The position's cosines, then its sines, under graph.ropes[`rope`]. */
    KERF_OP_RMS_NORM,           /* x; weights: gain. Each stretch of as many values as the gain has, alone; `eps`. */
    KERF_OP_LAYER_NORM,         /* x; weights: gain, bias. Likewise. */
    KERF_OP_LINEAR,             /* x; weights: matrix, optional bias. */
    KERF_OP_ROPE,               /* x, angles. In each head of `head_dim`, turns the pairs (i, i + angles' width / 2). */
    KERF_OP_KEY_WRITE,          /* x. Stores it in graph.caches[`cache`]. Its output has width 0, and orders readers. */
    KERF_OP_VALUE_WRITE,        /* x. Likewise. */
    KERF_OP_ATTENTION,          /* q, key_write, value_write; `cache`, `scale`. Causal, within the cache's window. */
    KERF_OP_ADD,                /* a, b. */
    KERF_OP_SCALE,              /* x; `scale`. */
    KERF_OP_SILU_MUL,           /* gate, up. */
    KERF_OP_GELU,               /* x. The tanh form. */
    KERF_OP_MUL,                /* a, b. */
    KERF_OP_GAIN,               /* x; weights: gain, as wide as x or of one value. Their product. */
    KERF_OP_SILU,               /* x. */
    KERF_OP_GELU_MUL,           /* gate, up. */
    KERF_OP_SIGMOID_MUL,        /* gate, x. The gate is as wide as x, or one value. */
    KERF_OP_SOFTCAP,            /* x; `scale`. scale * tanh(x / scale). */
    KERF_OP_SLICE,              /* x; `offset`. Its columns from there, as many as the node's width. */
    /* x; weights: taps, optional bias; `state`. Channel c is the sum over t of taps[t * width + c] times x[c] as it
       was count - 1 - t positions ago. */
    KERF_OP_CONVOLVE,
    /* qkv, a, b; weights: rate, a_bias, each a value for each value head; `state`, `eps`. In each value head, with q
       and k divided by the root of (eps + their sum of squares), and q also by that of key_dim:
           S *= exp(rate * softplus(a + a_bias));  S += k (sigmoid(b) (v - S'k))';  the output is S'q. */
    KERF_OP_GATED_DELTA,
    /* logits; weights: optional factors, one an expert; `top_k`, `normalize`. The numbers of the top_k experts, highest
       first, as f32; then their softmax weights, which sum to 1 if `normalize`, each times its expert's factor.
       Ties go to the lower number. If a logit is not finite, the numbers are 0 to top_k - 1 and the weights NaN. */
    KERF_OP_ROUTE,
    /* x, route; weights: the matrices of all `experts`, one under another; `top_k`. A product for each chosen expert,
       side by side in the route's order. x is one input for all of them, or one for each, side by side. */
    KERF_OP_EXPERT_LINEAR,
    KERF_OP_EXPERT_SUM, /* x, route; `top_k`. The parts of x times their weights, added in the route's order. */
    /* No circuit file names the rest: building, lowering and cutting a graph add them. */
    KERF_OP_QUANTIZE, /* x. The same row in the format that a product's weight type reads. */
    KERF_OP_GATHER,   /* The epilogue's input: the body's output at the rows that need logits. It has no inputs. */
    /* Transfers, which cutting a graph adds; `peer`, `transfer`. Each may read the one before it, only to follow it. */
    KERF_OP_SEND,       /* x. Gives it to the part `peer`. Its output has width 0. */
    KERF_OP_RECEIVE,    /* What `peer` sends. */
    KERF_OP_ALL_GATHER, /* x, unless this rank's slice of it is empty. All ranks' slices together: see slice.h. */
    KERF_OP_COUNT
} kerf_op;

static inline bool kerf_op_is_transfer(kerf_op op) {
    return op == KERF_OP_SEND || op == KERF_OP_RECEIVE || op == KERF_OP_ALL_GATHER;
}

static inline bool kerf_op_has_state(kerf_op op) { return op == KERF_OP_CONVOLVE || op == KERF_OP_GATED_DELTA; }
static inline bool kerf_op_is_matmul(kerf_op op) { return op == KERF_OP_LINEAR || op == KERF_OP_EXPERT_LINEAR; }

/* Each value comes from that column of the inputs, and from nothing else. */
static inline bool kerf_op_is_pointwise(kerf_op op) {
    return op == KERF_OP_ADD || op == KERF_OP_MUL || op == KERF_OP_SCALE || op == KERF_OP_SILU ||
           op == KERF_OP_SILU_MUL || op == KERF_OP_GELU || op == KERF_OP_GELU_MUL || op == KERF_OP_SOFTCAP;
}

/* A node's attributes. Those that its op does not have are 0. The order is part of the graph's digest: append only. */
#define KERF_PARAMS(X)                                                            \
    X(float, eps)                                                                 \
    X(float, scale)                                                               \
    X(uint32_t, head_dim)                                                         \
    X(bool, tied)       /* the embedding's table is also a matmul's matrix */     \
    X(uint32_t, rope)   /* in graph.ropes */                                      \
    X(uint32_t, cache)  /* in graph.caches */                                     \
    X(uint32_t, window) /* of attention's cache, for rules to filter on */        \
    X(uint32_t, offset)                                                           \
    X(uint32_t, state) /* in graph.states */                                      \
    X(uint32_t, experts)                                                          \
    X(uint32_t, top_k)                                                            \
    X(bool, normalize)                                                            \
    X(uint32_t, peer)     /* the shard at the other end of a send or a receive */ \
    X(uint32_t, transfer) /* its number, which a send and its receive share */

#define KERF_PARAM_FIELD(type, name) type name;
typedef struct {
    KERF_PARAMS(KERF_PARAM_FIELD)
} kerf_params;

#define KERF_PARAM_INDEX(type, name) KERF_PARAM_##name,
typedef enum { KERF_PARAMS(KERF_PARAM_INDEX) KERF_PARAM_COUNT } kerf_param;

/* An attribute by its index, for code that treats them all alike: the digest, and rules' filters. */
double kerf_param_value(const kerf_params *params, kerf_param param);

/* The names of a graph's inputs and outputs. Hidden states are rows between two sections or two graphs. */
typedef enum { KERF_IO_NONE, KERF_IO_TOKENS, KERF_IO_POSITIONS, KERF_IO_HIDDEN, KERF_IO_LOGITS } kerf_io;

/* How a row of activations is held. Only a quantize node writes any but f32. */
typedef enum { KERF_FORMAT_F32, KERF_FORMAT_BF16, KERF_FORMAT_F16, KERF_FORMAT_Q8, KERF_FORMAT_COUNT } kerf_format;

/* As files spell them: the enumerator's last words, in lower case. */
typedef struct {
    const char *name;
} kerf_op_info;
extern const kerf_op_info kerf_ops[KERF_OP_COUNT];
extern const char *const kerf_param_names[KERF_PARAM_COUNT];
extern const char *const kerf_format_names[KERF_FORMAT_COUNT];

#endif
