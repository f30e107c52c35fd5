/* A weight: a view of a tensor as the matrix or vector that a node reads, in the type that it runs in. */
#ifndef KERF_CHECKPOINT_WEIGHT_H
#define KERF_CHECKPOINT_WEIGHT_H

#include "checkpoint/checkpoint.h"

typedef enum {
    KERF_WEIGHT_VECTOR, /* a gain or a bias: `rows` values, `cols` is 1, and the type is f32 */
    KERF_WEIGHT_MATRIX, /* a linear node reads it; a tied embedding does too */
    KERF_WEIGHT_TABLE,  /* only its rows are looked up */
} kerf_weight_use;

enum { KERF_WEIGHT_PARTS = 4 };

typedef struct kerf_weight {
    const char *name;
    kerf_weight_use use;
    kerf_dtype type; /* the tensor's, or one that can be encoded */
    uint32_t rows, cols;
    uint32_t experts; /* if not 0, the rows are this many matrices of one size, one under another */

    const kerf_tensor *tensor; /* NULL for random values, which depend on `name` and the row alone */
    /* Each expert's, the first being `tensor`; or NULL if that one holds them all, as {experts, rows, columns}. */
    const kerf_tensor *const *expert_tensors;
    uint32_t first_row; /* where the view starts, in a tensor (or each expert's part) that holds several weights */
    bool transposed;    /* a float tensor stored as {columns, rows}, or each expert so */
    /* If not 0, each head of this many rows is stored interleaved: row i at 2i, and row half + i at 2i + 1. */
    uint32_t interleaved_head;
    uint32_t interleaved_run;  /* if not 0, the same holds for runs of this many rows */
    uint32_t alternating_head; /* if not 0, each head of this many rows is followed by one that is not the weight's */
    uint32_t stored_columns;   /* if not 0, a vector is a stored matrix this wide, read a column at a time */
    bool negated_exp;          /* a vector's stored value x stands for -exp(x) */
    float addend;              /* added to each stored value of a vector */
    bool is_constant;          /* a vector with no tensor, whose every value is `addend` */
    bool is_gain;              /* of a norm: its random values lie around 1, not 0 */
    bool sensitive;            /* never quantized at load */
    bool has_block_scales;     /* if FP8: its file has several scales a row, and so expects that of its inputs too */

    /* If `groups` is not 0, the stored rows (of each expert) are that many groups, each with parts of these sizes. Rows
       are then counted as if all first parts came first, then all second parts, and so on. */
    uint32_t groups, parts[KERF_WEIGHT_PARTS];
    /* If not NULL, the rows are the columns of this weight's heads: of its first `cols` rows, then of the next. */
    const struct kerf_weight *untransposed;

    /* If not NULL, column i is the tensor's column_order[i]; the next expert's follow. A vector holds these numbers. */
    const uint32_t *column_order;

    /* If not NULL, this is a tensor-parallel shard: the rows of `whole`, or of each of its experts, from
       `first_of_whole` on. */
    const struct kerf_weight *whole;
    uint32_t first_of_whole;
} kerf_weight;

static inline size_t kerf_weight_bytes(const kerf_weight *weight) {
    return weight->rows * kerf_dtype_row_bytes(weight->type, weight->cols);
}

/* The rows of each expert's matrix, or all of a plain weight's. */
static inline uint32_t kerf_weight_rows_each(const kerf_weight *weight) {
    return weight->experts ? weight->rows / weight->experts : weight->rows;
}

/* Writes `count` rows, one after another, then lets go of the file's pages behind them. Threads may read at once. */
kerf_status kerf_weight_read(void *out, const kerf_weight *weight, uint32_t first, uint32_t count, kerf_error *err);

#endif
