/* The closed set of ops, and all that the planner, the graph passes and the backends know of each. */
#ifndef KERF_CIRCUIT_OPS_H
#define KERF_CIRCUIT_OPS_H

#include "base/error.h"

typedef enum {
#define KERF_OP(enumerator, ...) KERF_OP_##enumerator,
#include "circuit/ops.inc"
#undef KERF_OP
    KERF_OP_COUNT
} kerf_op;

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
    X(uint32_t, transfer) /* its number, which a send and its receive share */    \
    X(uint32_t, groups)   /* of experts */                                        \
    X(uint32_t, top_groups)                                                       \
    X(uint32_t, block) /* positions that an index selects together */             \
    X(bool, causal)                                                               \
    X(uint32_t, pooling)                                                          \
    X(bool, bidirectional) /* of attention: within a span that is an image */

#define KERF_PARAM_FIELD(type, name) type name;
typedef struct {
    KERF_PARAMS(KERF_PARAM_FIELD)
} kerf_params;

#define KERF_PARAM_INDEX(type, name) KERF_PARAM_##name,
typedef enum { KERF_PARAMS(KERF_PARAM_INDEX) KERF_PARAM_COUNT } kerf_param;

/* An attribute by its index, for code that treats them all alike: the digest, and rules' filters. */
double kerf_param_value(const kerf_params *params, kerf_param param);

/* The names of a graph's inputs and outputs. Hidden states are rows between two sections or two graphs. */
typedef enum {
    KERF_IO_NONE,
    KERF_IO_TOKENS,
    KERF_IO_POSITIONS,
    KERF_IO_TYPES,
    KERF_IO_HIDDEN,
    KERF_IO_LOGITS,
    KERF_IO_ROUTE,
    /* A tower's: see tower.h. */
    KERF_IO_PATCHES,
    KERF_IO_PATCH_POSITIONS,
    KERF_IO_ANGLES,
    KERF_IO_BRANCH,
    KERF_IO_MERGED,
    /* Of a step that has rows of images. */
    KERF_IO_IMAGE_ROWS,
    KERF_IO_TEXT_MASK,
} kerf_io;

/* How a row of activations is held. Only a quantize node writes any but f32. */
typedef enum { KERF_FORMAT_F32, KERF_FORMAT_BF16, KERF_FORMAT_F16, KERF_FORMAT_Q8, KERF_FORMAT_COUNT } kerf_format;

/* Ops of one class are planned, fused and launched alike. */
typedef enum {
    KERF_CLASS_OTHER,
    KERF_CLASS_LOOKUP, /* reads one row of its table */
    KERF_CLASS_NORM,
    KERF_CLASS_MATMUL,
    KERF_CLASS_ROPE,
    KERF_CLASS_CACHE_WRITE,
    KERF_CLASS_ATTENTION,
    KERF_CLASS_ELEMENTWISE,
    KERF_CLASS_RECURRENT, /* keeps a kerf_state */
    KERF_CLASS_ROUTE,
    KERF_CLASS_QUANTIZE,
    KERF_CLASS_TRANSFER, /* a link runs it, not a backend. It may read the transfer before it, only to follow that. */
} kerf_op_class;

/* How tensor parallelism divides an op's work among ranks. */
typedef enum {
    KERF_SHARDING_NONE,         /* every rank does all of it */
    KERF_SHARDING_COLUMNS,      /* as its inputs are divided, if that is at multiples of kerf_node_grain */
    KERF_SHARDING_WEIGHT_ROWS,  /* by the output rows of its matrix */
    KERF_SHARDING_TOKENS,       /* by the rows of its table */
    KERF_SHARDING_HEADS,        /* by the heads of its cache */
    KERF_SHARDING_EXPERT_PARTS, /* as each expert's part of its first input is divided */
} kerf_sharding;

/* What an op's first weight is. Any other is a vector. Constants are read by the shape rule, and by no kernel. */
typedef enum { KERF_TAKES_VECTOR, KERF_TAKES_MATRIX, KERF_TAKES_EXPERTS, KERF_TAKES_CONSTANTS } kerf_weight_kind;

struct kerf_builder;
struct kerf_node;
struct kerf_toml;

/* It gets a node with its inputs and weights bound, and the width of its first input. It reads the attributes, checks
   every width so that kernels need not, and sets the node's own width and the sizes of its state. */
typedef kerf_status kerf_shape_rule(struct kerf_builder *b, struct kerf_node *node, const struct kerf_toml *source);

typedef struct {
    const char *name; /* in circuit and rule files */
    kerf_op_class op_class;
    kerf_sharding sharding;
    kerf_shape_rule *shape;
    const char *state;      /* the key in a block's `state` table that describes its recurrent state; or NULL */
    const char *params[11]; /* the keys that a circuit file may give, the required ones first; ends with NULL */
    uint32_t required_params;
    uint32_t inputs, auxiliary_inputs; /* the last so many of the inputs are auxiliary values */
    uint32_t whole_inputs;             /* bit i is set if an output column may depend on any column of input i */
    uint32_t weights, optional_weights;
    kerf_weight_kind weight_kind;
    kerf_io graph_input;
    bool is_auxiliary;   /* its output is not activations, so only the ops that expect it may read it */
    bool is_indivisible; /* a row of its output is made in one piece */
    bool is_unbounded;   /* its output may be too large for an f16 matmul to read unscaled */
} kerf_op_info;

extern const kerf_op_info kerf_ops[KERF_OP_COUNT];

static inline bool kerf_op_is(kerf_op op, kerf_op_class op_class) { return kerf_ops[op].op_class == op_class; }
static inline bool kerf_op_is_matmul(kerf_op op) { return kerf_op_is(op, KERF_CLASS_MATMUL); }
static inline bool kerf_op_is_transfer(kerf_op op) { return kerf_op_is(op, KERF_CLASS_TRANSFER); }
static inline bool kerf_op_has_state(kerf_op op) { return kerf_op_is(op, KERF_CLASS_RECURRENT); }

/* As files spell them. */
extern const char *const kerf_param_names[KERF_PARAM_COUNT];
extern const char *const kerf_format_names[KERF_FORMAT_COUNT];

#endif
