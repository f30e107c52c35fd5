/* Attention within one text, whose queries, keys and values are all rows of the running step. */
#ifndef KERF_DEVICE_CPU_KERNELS_SELF_ATTENTION_H
#define KERF_DEVICE_CPU_KERNELS_SELF_ATTENTION_H

#include "device/cpu/kernels.h"

/* The most queries of one call; and the keys of a segment, which are counted from the text's first. */
enum { KERF_SELF_QUERIES = 48, KERF_SELF_SEGMENT = 128 };

/* One head, for some consecutive queries. The pointers are to its columns in the text's first row. */
typedef struct {
    const float *q, *k, *v;
    float *y;
    size_t q_stride, k_stride, v_stride, y_stride; /* in floats */
    uint32_t head_dim, length;
    uint32_t first, count;
    uint32_t behind, ahead; /* a query sees the keys this near to it; both are at most `length` */
    float scale;
    float *scratch; /* kerf_self_attention_scratch bytes */
} kerf_self_attention;

static inline size_t kerf_self_attention_scratch(uint32_t head_dim) {
    return (2 * kerf_round_up(head_dim, 4) + KERF_SELF_SEGMENT) * KERF_SELF_QUERIES * sizeof(float);
}

typedef struct {
    uint64_t revision;
    void (*attend)(const kerf_self_attention *attention);
} kerf_self_attention_kernels;

#endif
