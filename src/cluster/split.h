/* Deciding each rank's share of a model. */
#ifndef KERF_CLUSTER_SPLIT_H
#define KERF_CLUSTER_SPLIT_H

#include "base/buffer.h"
#include "circuit/shard_tensors.h"
#include "kerf/cluster.h"

/* What a rank says of its device. The times are those of its picks for all the layers. */
typedef struct {
    kerf_identity identity;
    char arithmetic[32];
    uint32_t threads;
    uint64_t memory_bytes, free_bytes, margin_bytes; /* the device's; or its part, if other ranks use that memory too */
    bool uses_host_memory;
    uint64_t scratch_bytes;
    double decode_ns; /* of a step of one row */
    double row_ns;    /* of each row of a prompt */
} kerf_rank_info;

typedef struct {
    bool by_rows, is_given;
    uint32_t count;
    uint32_t starts[KERF_RANK_LIMIT + 1]; /* each rank's first layer, or the start of its share of the rows */
    uint32_t stages;                      /* ranks that have layers of their own */
    double break_even;                    /* a step of this many rows computes for as long as it reads weights */
} kerf_split;

/* Reads the `split` option, which may be NULL. */
kerf_status kerf_split_parse(kerf_split *out, const char *text, uint32_t count, kerf_error *err);

/* Divides the model among ranks in proportion to their speed, or to their memory if `context` tokens would not fit.
   Shares that the option gave take precedence. */
kerf_status kerf_split_balance(kerf_split *split, const kerf_graph *graph, const kerf_rank_info *infos,
                               kerf_dtype kv_type, uint32_t context, kerf_error *err);

/* Prints the option's value that gives the same shares. */
void kerf_split_print(kerf_buffer *out, const kerf_split *split);

/* The most rows of a microbatch, if a step is to pass through the ranks soonest. */
uint32_t kerf_split_microbatch_rows(const kerf_split *split, uint32_t rows);

static inline kerf_shares kerf_split_shares(const kerf_split *split) {
    return (kerf_shares){split->starts, .count = split->count};
}
static inline uint32_t kerf_split_size(const kerf_split *split, uint32_t rank) {
    return split->starts[rank + 1] - split->starts[rank];
}

#endif
