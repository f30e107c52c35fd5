/* How a card holds weights, activations, KV pages and recurrent state. packing.h has the bytes of matrices and tables.
 */
#ifndef KERF_DEVICE_CUDA_LAYOUT_H
#define KERF_DEVICE_CUDA_LAYOUT_H

#include "circuit/arithmetic.h"
#include "circuit/graph.h"
#include "device/cuda/packing.h"

kerf_arithmetic kerf_cuda_arithmetic(const char *architecture);

/* The first is of one head's keys, or its values, in a page. */
size_t kerf_cuda_part_bytes(uint32_t dims, kerf_dtype kv_type);
size_t kerf_cuda_cache_bytes(const kerf_cache *cache, kerf_dtype kv_type);
size_t kerf_cuda_state_bytes(const kerf_state *state);

#endif
