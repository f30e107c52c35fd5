/* The bytes of matrices and tables on a card, as kernels/weights.cuh reads them.

   Rows are padded with zeros to a multiple of 16, and columns to whole units. A panel is 8 rows, and holds its units
   one after another. What several units share is in a head, which lies before the first of them. A panel of FP4, or of
   sub-blocks with minimums, starts with an f32 factor for each row.

   A 16-bit unit is eight 8 x 8 matrices. f32 weights are rounded to f16.

   In a quantized unit, lane 4g + t of a warp owns the pairs of columns (8j + 2t, 8j + 2t + 1) of row g, for j below 8.
   Codes lie in a plane of their low bits and a plane of any others. In a plane, a lane's first columns make one string
   of bits and its second ones another, and the two alternate in pieces of 16 bits (of 8, in a plane of single bits).
   Codes of 8 bits have one plane, of each lane's pairs in order.

   type            unit                                         head
   plain           planes; each row's f16 scales and minimums
   with sub-blocks planes                                       for 4 units: lane 4g + t has the fields of unit t's
                                                                scales and minimums, even ones first; each row's d,
   -dmin integer         planes                                       for 2 groups: each row's f16 scales; its zero
   points FP4             a plane, with each 16 bits permuted; each row's scales, as bits 7 to 14 of an f16 codebook
   each row's string of signs, indices and      for 4 units: each row's d scales, in words that alternate by row FP8 for
   each 16 columns, each row's codes. Word  for 2 units, or 1 if a group is 32: each row's f32 scales t has columns 2t,
   2t + 8, 2t + 1 and 2t + 9 */
#ifndef KERF_DEVICE_CUDA_PACKING_H
#define KERF_DEVICE_CUDA_PACKING_H

#include "base/buffer.h"
#include "checkpoint/dtype.h"
#include "circuit/ops.h"
#include "device/cuda/kernels/args.h"

/* What the type's weights become in registers, and so the format of the rows that they multiply. */
static inline kerf_format kerf_cuda_format(kerf_dtype type) {
    return type == KERF_BF16 || kerf_dtypes[type].scheme == KERF_SCHEME_FP8 ? KERF_FORMAT_BF16 : KERF_FORMAT_F16;
}

/* kernels/fp8.cuh multiplies a scale by 2^120, and rounds that to bf16. */
enum { KERF_CUDA_FP8_SCALE_LIMIT = 255 };

/* Sizes are multiples of 16. */
typedef struct {
    uint32_t unit_bytes, head_bytes, head_units;
    bool has_row_factors;
} kerf_cuda_units;

bool kerf_cuda_holds(kerf_dtype type);
kerf_cuda_units kerf_cuda_units_of(kerf_dtype type);

/* Of a panel's first units, with their heads. */
size_t kerf_cuda_bytes_before(kerf_dtype type, size_t unit);

/* Makes a row of the file's the panel's row g. A quantized panel must start as zeros. Fails past f16's range, or FP8's
 * limit on scales. */
bool kerf_cuda_pack_row(uint8_t *panel, kerf_dtype type, const uint8_t *row, uint32_t g, uint32_t cols);

/* Appends the C++ type that reads this layout. */
void kerf_cuda_print_reader(kerf_buffer *out, kerf_dtype type);

#endif
