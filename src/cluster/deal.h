/* Deciding each rank's share of a model. */
#ifndef KERF_CLUSTER_DEAL_H
#define KERF_CLUSTER_DEAL_H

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
} kerf_card;

typedef struct {
    bool by_rows, is_given;
    uint32_t count;
    uint32_t starts[KERF_RANK_LIMIT + 1]; /* each rank's first layer, or the start of its share of the rows */
    uint32_t stages;                      /* ranks that have layers of their own */
    double break_even;                    /* a step of this many rows computes for as long as it reads weights */
} kerf_deal;

/* Reads the `split` option, which may be NULL. */
kerf_status kerf_deal_parse(kerf_deal *out, const char *text, uint32_t count, kerf_error *err);

/* Gives the shares, unless the option did. They follow speed where memory allows `context` tokens, and else memory. */
kerf_status kerf_deal_out(kerf_deal *deal, const kerf_graph *graph, const kerf_card *cards, kerf_dtype kv_type,
                          uint32_t context, kerf_error *err);

/* As the option that gives the same shares. */
void kerf_deal_print(kerf_buffer *out, const kerf_deal *deal);

/* The most rows of a piece, if a step is to pass through the ranks soonest. */
uint32_t kerf_deal_piece_rows(const kerf_deal *deal, uint32_t rows);

static inline kerf_shares kerf_deal_shares(const kerf_deal *deal) { return (kerf_shares){deal->starts, deal->count}; }
static inline uint32_t kerf_deal_size(const kerf_deal *deal, uint32_t rank) {
    return deal->starts[rank + 1] - deal->starts[rank];
}

#endif
