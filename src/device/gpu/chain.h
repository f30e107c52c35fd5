/* A fused group as a GPU kernel runs it: a few chains. A chain's value stays in registers from its source, such as a
   matmul or a norm, through one epilogue op (elementwise, or rope), to its store (a quantize, a cache write, or plain
   f32). Each of the three is optional. */
#ifndef KERF_DEVICE_GPU_CHAIN_H
#define KERF_DEVICE_GPU_CHAIN_H

#include "plan/plan.h"

enum { KERF_CHAIN_LIMIT = 4 };

typedef struct {
    const kerf_node *first, *last;
    const kerf_node *source;      /* NULL if the chain starts from a stored value */
    const kerf_node *up;          /* a second matmul that the epilogue op reads, where `source` is the gate; or NULL */
    const kerf_node *epilogue_op; /* or NULL */
    uint32_t input;               /* the node that `first` reads, if any. It may be where an earlier chain ends. */
    uint32_t operand;             /* the epilogue op's other input, if it has one from outside the group */
    bool swapped;                 /* the chain's value is the epilogue op's second input */
    bool is_stored;               /* `last` goes to the arena */
} kerf_chain;

typedef struct {
    kerf_chain items[KERF_CHAIN_LIMIT];
    uint32_t count;
} kerf_chains;

/* Fails if the group is no set of chains. */
kerf_status kerf_chains_find(kerf_chains *out, const kerf_plan *plan, const kerf_group *group, kerf_error *err);

static inline bool kerf_chain_rotates(const kerf_chain *chain) {
    return chain->epilogue_op && kerf_op_is(chain->epilogue_op->op, KERF_CLASS_ROPE);
}

static inline bool kerf_chain_writes_cache(const kerf_chain *chain) {
    return kerf_op_is(chain->last->op, KERF_CLASS_CACHE_WRITE);
}

#endif
