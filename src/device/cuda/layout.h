/* How a card holds weights, activations, KV pages and recurrent state.

   Matrices and tables are packed for kernels/weights.cuh. Rows are padded with zeros to a multiple
   of 16, and columns to whole units. A panel is 8 rows, and holds its units one after another.

   A 16-bit unit is eight 8 x 8 matrices. f32 weights are rounded to f16.

   In a quantized unit, lane 4g + t of a warp owns the pairs of columns (8j + 2t, 8j + 2t + 1) of row g, for j below 8.
   The unit is a plane of the codes' low bits, a plane of any others, and each row's f16 scales and minimums, one for
   each sub-block. In a plane, a lane's first columns make one string of bits and its second ones another, and the two
   alternate in pieces of 16 bits (of 8, in a plane of single bits). */
#ifndef KERF_DEVICE_CUDA_LAYOUT_H
#define KERF_DEVICE_CUDA_LAYOUT_H

#include "base/buffer.h"
#include "circuit/arithmetic.h"
#include "circuit/graph.h"
#include "device/cuda/kernels/args.h"

/* What the type's weights become in registers, and so the format of the rows that they multiply. */
static inline kerf_format kerf_cuda_format(kerf_dtype type) {
    return type == KERF_BF16 ? KERF_FORMAT_BF16 : KERF_FORMAT_F16;
}

kerf_arithmetic kerf_cuda_arithmetic(uint32_t capability);

size_t kerf_cuda_unit_bytes(kerf_dtype type);
size_t kerf_cuda_cache_bytes(const kerf_cache *cache, kerf_dtype kv_type);
size_t kerf_cuda_state_bytes(const kerf_state *state);

/* Appends the C++ type that reads this layout. */
void kerf_cuda_print_reader(kerf_buffer *out, kerf_dtype type);

#endif
