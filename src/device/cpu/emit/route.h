/* Choosing a row's experts, and adding up what they give. docs/internals/arithmetic.md has the contracts. */
#ifndef KERF_DEVICE_CPU_EMIT_ROUTE_H
#define KERF_DEVICE_CPU_EMIT_ROUTE_H

#include "circuit/graph.h"
#include "device/cpu/kernels.h"

/* One row of a route node. `factors` may be NULL. */
void kerf_route_row(float *route, const float *logits, const float *factors, const kerf_node *node);

/* The first `n` values of an expert_sum node's row, or of its columns from where `x` is advanced to. */
void kerf_expert_sum_row(float *y, const float *x, const float *route, size_t n, const kerf_node *node,
                         const kerf_row_kernels *kernels);

#endif
