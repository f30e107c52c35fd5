/* The contracts of the matmuls, as plain scalar code. */
#include <math.h>

#include "base/float16.h"
#include "device/cpu/kernels.h"

static float *output(const kerf_matmul *p, size_t token, uint32_t row) {
    return (float *)(p->y + token * p->y_stride) + row;
}

static float add_f32_block(float sum, const float *w, const float *x) {
    for (size_t k = 0; k < KERF_Q8_BLOCK; k++) sum = fmaf(w[k], x[k], sum);
    return sum;
}

/* The order of AMX's tdpbf16ps. */
static float add_bf16_block(float sum, const float *w, const kerf_bf16_block *x) {
    float even = 0, odd = 0;
    for (size_t k = 0; k < KERF_Q8_BLOCK; k += 2) {
        even = fmaf(w[k], x->wide[k], even);
        odd = fmaf(w[k + 1], x->wide[k + 1], odd);
    }
    return sum + (even + odd);
}

static void float_row(const kerf_matmul *p, kerf_dtype type, uint32_t row) {
    const uint8_t *panel = kerf_panel_of(&p->matrix, p->first_feature + row);
    for (size_t first = 0; first < p->cols; first += KERF_Q8_BLOCK) {
        float w[KERF_Q8_BLOCK];
        kerf_panel_row(w, type, panel + first * KERF_PANEL * kerf_dtypes[type].bytes, row % KERF_PANEL, KERF_Q8_BLOCK);
        for (size_t t = 0; t < p->tokens; t++) {
            const void *x = p->x + t * p->x_stride;
            float *sum = output(p, t, row);
            *sum = type == KERF_BF16 ? add_bf16_block(*sum, w, (const kerf_bf16_block *)x + first / KERF_Q8_BLOCK)
                                     : add_f32_block(*sum, w, (const float *)x + first);
        }
    }
}

/* The integer dot of a Q8 block is exact, and so is its conversion: it stays below 2^24 in every type. */
static float add_q8_block(float sum, const kerf_dtype_info *info, const kerf_block *block, size_t q8_block,
                          const int8_t *levels, const kerf_q8 *x) {
    int32_t halves[2] = {0};
    for (size_t h = 0; h < 2; h++)
        for (size_t k = 16 * h; k < 16 * h + 16; k++) halves[h] += levels[k] * x->q[k];
    const float d = kerf_f16_to_f32(block->d), dmin = kerf_f16_to_f32(block->dmin);

    if (info->sub_block == 16) {
        const int8_t *scales = block->scales + 2 * q8_block;
        const uint8_t *mins = block->mins + 2 * q8_block;
        sum = fmaf((float)(scales[0] * halves[0] + scales[1] * halves[1]), d * x->scale, sum);
        return info->has_min
                   ? fmaf((float)(mins[0] * x->half_sums[0] + mins[1] * x->half_sums[1]), -dmin * x->scale, sum)
                   : sum;
    }
    sum = fmaf((float)(halves[0] + halves[1]), (info->sub_block ? d * (float)block->scales[q8_block] : d) * x->scale,
               sum);
    return info->has_min ? fmaf(info->sub_block ? -dmin * (float)block->mins[q8_block] : dmin, x->scaled_sum, sum)
                         : sum;
}

static void quantized_row(const kerf_matmul *p, kerf_dtype type, uint32_t row) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const size_t q8_blocks = info->block / KERF_Q8_BLOCK;
    for (size_t b = 0; b < p->cols / info->block; b++) {
        kerf_block block;
        kerf_panel_block(&block, type, kerf_panel_of(&p->matrix, p->first_feature + row), row % KERF_PANEL, b, p->cols);
        for (size_t q8_block = 0; q8_block < q8_blocks; q8_block++) {
            int8_t levels[KERF_Q8_BLOCK];
            for (size_t k = 0; k < KERF_Q8_BLOCK; k++) {
                const uint8_t code = block.codes[q8_block * KERF_Q8_BLOCK + k];
                levels[k] = (int8_t)(info->levels ? info->levels[code] : code - (int)info->zero_code);
            }
            for (size_t t = 0; t < p->tokens; t++) {
                const kerf_q8 *x = (const kerf_q8 *)(p->x + t * p->x_stride) + b * q8_blocks + q8_block;
                *output(p, t, row) = add_q8_block(*output(p, t, row), info, &block, q8_block, levels, x);
            }
        }
    }
}

/* Each weight is its code times its scale, rounded to f32. */
static void fp8_row(const kerf_matmul *p, kerf_dtype type, uint32_t row) {
    const size_t count = kerf_dtypes[type].block;
    for (size_t b = 0; b < p->cols / count; b++) {
        kerf_block block;
        float w[sizeof block.codes];
        kerf_panel_block(&block, type, kerf_panel_of(&p->matrix, p->first_feature + row), row % KERF_PANEL, b, p->cols);
        kerf_block_decode(w, type, &block);
        for (size_t t = 0; t < p->tokens; t++)
            for (size_t k = 0; k < count; k += KERF_Q8_BLOCK)
                *output(p, t, row) =
                    add_f32_block(*output(p, t, row), w + k, (const float *)(p->x + t * p->x_stride) + b * count + k);
    }
}

/* With a scale for each 16 columns, the two dots are scaled and added first. */
static float add_scheme_block(float sum, const int *levels, const float *scales, size_t scale_count, const kerf_q8 *x) {
    int32_t halves[2] = {0};
    for (size_t k = 0; k < KERF_Q8_BLOCK; k++) halves[k / 16] += levels[k] * x->q[k];
    if (scale_count == 1) return fmaf((float)(halves[0] + halves[1]), scales[0] * x->scale, sum);
    return fmaf(fmaf((float)halves[1], scales[1], (float)halves[0] * scales[0]), x->scale, sum);
}

static void scheme_row(const kerf_matmul *p, kerf_dtype type, uint32_t row) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    const size_t parts = info->block / KERF_Q8_BLOCK, scale_count = info->sub_block == 16 ? 2 : 1;
    kerf_block block = {0};
    for (size_t q8_block = 0; q8_block < p->cols / KERF_Q8_BLOCK; q8_block++) {
        const size_t part = q8_block % parts;
        if (part == 0)
            kerf_panel_block(&block, type, kerf_panel_of(&p->matrix, p->first_feature + row), row % KERF_PANEL,
                             q8_block / parts, p->cols);
        int levels[KERF_Q8_BLOCK];
        float scales[2] = {0};
        for (size_t k = 0; k < KERF_Q8_BLOCK; k++) {
            const uint8_t code = block.codes[part * KERF_Q8_BLOCK + k];
            levels[k] = info->levels ? info->levels[code] : code - block.zero;
        }
        for (size_t s = 0; s < scale_count; s++) scales[s] = kerf_block_scale(type, &block, part * scale_count + s);
        for (size_t t = 0; t < p->tokens; t++)
            *output(p, t, row) = add_scheme_block(*output(p, t, row), levels, scales, scale_count,
                                                  (const kerf_q8 *)(p->x + t * p->x_stride) + q8_block);
    }
    for (size_t t = 0; info->scheme == KERF_SCHEME_NVFP4 && t < p->tokens; t++) *output(p, t, row) *= block.scale;
}

static void multiply(const kerf_matmul *p, kerf_dtype type) {
    for (uint32_t row = 0; row < p->out_features; row++) {
        for (size_t t = 0; t < p->tokens; t++) *output(p, t, row) = 0;
        if (kerf_dtypes[type].scheme == KERF_SCHEME_PLAIN)
            (kerf_dtype_is_quantized(type) ? quantized_row : float_row)(p, type, row);
        else
            (kerf_dtypes[type].scheme == KERF_SCHEME_FP8 ? fp8_row : scheme_row)(p, type, row);
        for (size_t t = 0; t < p->tokens; t++) *output(p, t, row) = kerf_floored(*output(p, t, row));
    }
}

#define KERNEL(type, ...) \
    static void multiply_##type(const kerf_matmul *p) { multiply(p, KERF_##type); }
#define ENTRY(type, ...) [KERF_##type] = multiply_##type,

KERF_FLOAT_TYPES(KERNEL)
KERF_QUANTIZED_TYPES(KERNEL)
KERF_SCHEME_TYPES(KERNEL)
KERF_FP8_TYPES(KERNEL)

const kerf_matmul_kernels KERF_EXPORT(reference) = {
    KERF_REVISION,
    .run[KERF_DIRECT] = {KERF_FLOAT_TYPES(ENTRY) KERF_QUANTIZED_TYPES(ENTRY) KERF_SCHEME_TYPES(ENTRY)
                             KERF_FP8_TYPES(ENTRY)},
};
