/* What the kernels in kernels/ offer. Each of those files is compiled once for each instruction set, and every copy
   gives the bytes of the portable one. docs/internals/arithmetic.md states the contracts. */
#ifndef KERF_DEVICE_CPU_KERNELS_H
#define KERF_DEVICE_CPU_KERNELS_H

#include "device/cpu/layout.h"

/* y[token][i] = the dot product of x[token] with the matrix's row `first_feature + i`. Strides are in bytes. */
typedef struct {
    kerf_matrix matrix;
    uint32_t first_feature, out_features, cols; /* multiples of 32 */
    uint32_t tokens;                            /* at most KERF_MATMUL_TOKENS */
    const uint8_t *x;
    uint8_t *y;
    size_t x_stride, y_stride;
    uint32_t prefetch; /* bytes ahead in each stream, when all are read at once */
    void *scratch;     /* KERF_MATMUL_SCRATCH bytes, aligned to a line */
} kerf_matmul;

enum { KERF_MATMUL_TOKENS = 144, KERF_MATMUL_SCRATCH = 160 << 10 };

typedef void (*kerf_matmul_fn)(const kerf_matmul *matmul);

/* A direct kernel unpacks weights in registers. A staged one unpacks them to memory once for all tokens, which pays
 only with many tokens. */
typedef enum { KERF_DIRECT, KERF_STAGED, KERF_MATMUL_FORMS } kerf_matmul_form;

/* A form serves all the weight types that read a format, or none of them; but one for plain quantized types leaves the
   other schemes to stationary.c. */
typedef struct {
    uint64_t revision;
    kerf_matmul_fn run[KERF_MATMUL_FORMS][KERF_DTYPE_COUNT];
} kerf_matmul_kernels;

/* Which operand of an elementwise op is one value that stands for all columns. */
typedef enum { KERF_BROADCAST_NONE, KERF_BROADCAST_A, KERF_BROADCAST_B } kerf_broadcast;

/* An op with one operand is given `a` twice. */
typedef void (*kerf_elementwise_fn)(float *y, const float *a, const float *b, float scale, kerf_broadcast broadcast,
                                    size_t n);

/* Ops along one row. The first two kinds may read and write up to the next multiple of 32 values. */
typedef struct {
    uint64_t revision;
    kerf_elementwise_fn elementwise[KERF_OP_COUNT];                        /* by op */
    void (*convert[KERF_FORMAT_COUNT])(void *y, const float *x, size_t n); /* it pads with zeros */
    /* These touch exactly n values, since they also serve single heads. */
    void (*rms_norm)(float *y, const float *x, const float *gain, size_t n, float eps);
    void (*layer_norm)(float *y, const float *x, const float *gain, const float *bias, size_t n, float eps);
    void (*rope)(float *y, const float *x, const float *angles, size_t pairs, size_t n);
    /* Stores one position of one head in its page's keys or values. */
    void (*cache_write)(uint8_t *part, kerf_dtype type, bool is_key, uint32_t slot, const float *x, size_t n);
    /* The probes of the machine's peaks. The first reads `bytes`; the second returns the operations that it did. */
    uint32_t (*stream)(const uint8_t *data, size_t bytes);
    double (*spin)(size_t rounds, float *result);
} kerf_row_kernels;

/* Attention is summed in segments of this many positions, counted from position 0 and joined in order. */
enum { KERF_SEGMENT = 128, KERF_ATTENTION_TOKENS = 24 };

/* The query heads that share one KV head, for consecutive tokens of one sequence. */
typedef struct {
    const uint8_t *keys; /* this head's, in page 0; its values follow */
    size_t page_bytes;
    const uint32_t *pages;
    kerf_dtype type;
    uint32_t head_dim, window;
    uint32_t position, tokens, heads;
    float scale;
    const uint8_t *q;
    uint8_t *y;
    size_t q_stride, y_stride;
    float *scratch; /* kerf_attention_scratch bytes */
    /* For work shared by segment: [segment - the first that is seen][token][head] partial results. */
    float *partials;
    const float *sinks; /* for each query head, a score that counts in its softmax and has no value; or NULL */
    uint32_t seen_end;  /* if not 0, every query also sees the later positions before this one */
} kerf_attention;

/* A partial result is the weighted sum of values, then a line with the highest score and the weights' sum. */
static inline size_t kerf_partial_floats(uint32_t head_dim) {
    return kerf_round_up(head_dim, KERF_SQUARE) + KERF_LINE / sizeof(float);
}

enum { KERF_QUERY_TILE = 16 }; /* the most that any kernel takes at once */

/* attention.c's workspace has the parts. */
static inline size_t kerf_attention_scratch(uint32_t heads, uint32_t head_dim) {
    const size_t partials = (size_t)2 * KERF_ATTENTION_TOKENS * heads + KERF_QUERY_TILE + KERF_SEGMENT;
    return (partials * kerf_partial_floats(head_dim) + (size_t)KERF_QUERY_TILE * KERF_SEGMENT) * sizeof(float);
}

static inline uint32_t kerf_first_seen(uint32_t position, uint32_t window) {
    return window && position >= window ? position + 1 - window : 0;
}

typedef struct {
    uint64_t revision;
    void (*whole)(const kerf_attention *attention);
    /* The same in two phases: any threads do segments [first, end), and then one joins them all. */
    void (*segments)(const kerf_attention *attention, uint32_t first, uint32_t end);
    void (*join)(const kerf_attention *attention);
} kerf_attention_kernels;

/* The name of a kernel file's table in the copy being compiled. */
#define KERF_PASTE_(a, b) a##_##b
#define KERF_PASTE(a, b) KERF_PASTE_(a, b)
#define KERF_EXPORT(name) KERF_PASTE(kerf_##name, KERF_VARIANT)

#endif
