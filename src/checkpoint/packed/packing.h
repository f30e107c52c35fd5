/* Packed tensors: those that a file stores as codes in one tensor, and scales and zero points in others. Their values
   are scale * factor * level(code, zero point), and are read as one of the weight types. */
#ifndef KERF_CHECKPOINT_PACKED_PACKING_H
#define KERF_CHECKPOINT_PACKED_PACKING_H

#include "checkpoint/checkpoint.h"

/* Where a file puts a matrix's codes. The numbers are part of every model_digest. */
typedef enum {
    KERF_CODES_BYTES,   /* [row][column] */
    KERF_CODES_SIGNED,  /* the same, as signed bytes */
    KERF_CODES_BITS,    /* the same, lowest bits first. Zero points are packed along the rows. */
    KERF_CODES_GGUF,    /* NVFP4's blocks, which hold their scales too */
    KERF_CODES_AWQ,     /* [column][row], 8 rows to a word, even ones first. Scales and zero points are [group][row]. */
    KERF_CODES_GPTQ,    /* [word of columns][row]. Scales and zero points are [group][row]. */
    KERF_CODES_GPTQ_V1, /* the same, but each word of zero points has 1 taken from each of them */
} kerf_encoding;

typedef struct kerf_packing {
    kerf_encoding encoding;
    kerf_scheme scheme;
    uint32_t bits;
    uint32_t group[2];                /* the rows and columns that share a scale */
    const kerf_tensor *scales;        /* NULL for ones */
    const kerf_tensor *zeros;         /* NULL if integers are symmetric */
    const kerf_tensor *column_groups; /* each column's group, as int32; NULL if groups are runs of columns */
    const kerf_tensor *factor;        /* one float, or one for each matrix of a stack; NULL for 1 */
    bool divides;                     /* by the factor */
    bool has_signed_zeros;            /* zero points are signed bytes, whatever the codes are */
    bool is_reordered;                /* `column_groups` need not give runs */
    kerf_dtype sorted_type;           /* if reordered: a quantized type that holds the sorted columns, or a float one */
} kerf_packing;

static inline bool kerf_encoding_is_by_columns(kerf_encoding encoding) { return encoding >= KERF_CODES_AWQ; }

static inline size_t kerf_tensor_values(const kerf_tensor *tensor) {
    size_t values = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) values *= tensor->dims[i];
    return values;
}

/* For a digest: what the values depend on, besides the tensors' names, shapes and bytes. Zeros for NULL. */
static inline void kerf_packing_describe(uint64_t out[2], const kerf_packing *packing) {
    out[0] = packing ? packing->group[0] | (uint64_t)packing->encoding << 32 : 0;
    out[1] = packing ? packing->group[1] | (uint64_t)(packing->zeros != NULL) << 32 : 0;
}

/* Writes `count` rows of `cols` values as `type`, which is the tensor's or can be encoded. Row i starts at the tensor's
   value starts[i], which is a multiple of `cols`; `cols` divides the tensor's columns. With an `order` from
   kerf_packed_sort_columns, `type` is the sorted type. */
kerf_status kerf_packed_read(uint8_t *out, kerf_dtype type, const kerf_tensor *tensor, const size_t *starts,
                             size_t count, size_t cols, const uint32_t *order, kerf_error *err);

/* Lists a reordered tensor's columns by group. Fails unless each group but the last has the config's size. */
bool kerf_packed_sort_columns(uint32_t *order, const kerf_tensor *tensor);

/* Releases the pages of the scales and zero points. */
void kerf_packing_release(const kerf_packing *packing);

#endif
