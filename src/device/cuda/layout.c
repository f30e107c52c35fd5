#include "device/cuda/layout.h"

#include <stdio.h>
#include <string.h>

enum { UNIT = KERF_CUDA_UNIT, PANEL = KERF_CUDA_PANEL, TILE_ROWS = 4 * PANEL, WEIGHT_ALIGNMENT = 256 };

static size_t panel_bytes(const kerf_weight *w) { return kerf_cuda_bytes_before(w->type, kerf_div_up(w->cols, UNIT)); }

/* Of the first `rows`, with their padding. */
static size_t packed_bytes(const kerf_weight *w, size_t rows) {
    return kerf_div_up(rows, 2 * PANEL) * 2 * panel_bytes(w);
}

static size_t weight_bytes(const kerf_weight *w) {
    return kerf_round_up(w->use == KERF_WEIGHT_VECTOR ? kerf_weight_bytes(w) : packed_bytes(w, w->rows),
                         WEIGHT_ALIGNMENT);
}

static kerf_status refuse_range(const kerf_weight *w, kerf_error *err) {
    if (kerf_dtypes[w->type].scheme == KERF_SCHEME_FP8)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "%s has an FP8 scale over %d, which a GPU cannot apply; the quant 'bf16' holds it", w->name,
                         KERF_CUDA_FP8_SCALE_LIMIT);
    return kerf_fail(
        err, KERF_E_UNSUPPORTED,
        "%s has a value past the range of f16, which a GPU rounds %s weights to; the quant 'bf16' holds it", w->name,
        kerf_dtypes[w->type].name);
}

static kerf_status pack_tile(uint8_t *tile, const kerf_weight *w, const uint8_t *rows, uint32_t count,
                             kerf_error *err) {
    const size_t row_bytes = kerf_dtype_row_bytes(w->type, w->cols);
    for (uint32_t first = 0; first < kerf_round_up(count, 2 * PANEL); first += PANEL) {
        uint8_t *panel = tile + first / PANEL * panel_bytes(w);
        if (first + PANEL > count || w->cols % UNIT || kerf_dtype_is_quantized(w->type))
            memset(panel, 0, panel_bytes(w));
        for (uint32_t r = first; r < KERF_MIN(first + PANEL, count); r++)
            if (!kerf_cuda_pack_row(panel, w->type, rows + r * row_bytes, r - first, w->cols))
                return refuse_range(w, err);
    }
    return KERF_OK;
}

static size_t row_bytes(kerf_format format, uint32_t width) {
    return format == KERF_FORMAT_F32 ? width * sizeof(float) : kerf_round_up(width, UNIT) * sizeof(uint16_t);
}

static void widen(float *out, const void *row, kerf_format format, uint32_t width) {
    const kerf_dtype half = format == KERF_FORMAT_F16 ? KERF_F16 : KERF_BF16;
    kerf_dtype_decode(out, format == KERF_FORMAT_F32 ? KERF_F32 : half, row, width);
}

kerf_arithmetic kerf_cuda_arithmetic(const char *architecture) {
    kerf_arithmetic arithmetic = {
        .rule_file = "rules/cuda.toml",
        .weights = {TILE_ROWS, .packs_tables = true, weight_bytes, packed_bytes, pack_tile, kerf_cuda_holds},
        .input_format = kerf_cuda_format,
        .headroom_bits[KERF_FORMAT_F16] = 6,
        .attention_format = KERF_FORMAT_F16,
        .matmul_adds_lora = true,
        .row_bytes = row_bytes,
        .widen = widen,
    };
    /* Raise the version with any change that moves a bit of any GPU result. */
    snprintf(arithmetic.name, sizeof arithmetic.name, "cuda-2 %s", architecture);
    return arithmetic;
}

/* kernels/chain.cuh has a page's layout. */
size_t kerf_cuda_part_bytes(uint32_t dims, kerf_dtype kv_type) {
    if (!kerf_dtype_is_quantized(kv_type)) return KERF_CUDA_PAGE * kerf_round_up(dims, 8) * sizeof(uint16_t);
    const size_t scales = kv_type == KERF_FP8 ? 0 : kerf_round_up(dims / 16, 8);
    return KERF_CUDA_PAGE * (dims * kerf_dtypes[kv_type].bits / 8 + scales);
}

size_t kerf_cuda_cache_bytes(const kerf_cache *cache, kerf_dtype kv_type) {
    const size_t keys = kerf_cuda_part_bytes(cache->head_dim, kv_type);
    if (cache->latent) return kerf_cuda_part_bytes(cache->latent, kv_type) + keys;
    return 2 * keys * cache->heads + kerf_cuda_part_bytes(cache->index_dim, kv_type);
}

/* kernels/state/convolve.cu and delta.cu have the layouts. */
size_t kerf_cuda_state_bytes(const kerf_state *state) {
    static const struct {
        uint32_t row_multiple, replay_multiple, replay_rows;
    } layouts[KERF_OP_COUNT] = {
        [KERF_OP_CONVOLVE] = {1, 1, KERF_CUDA_CARRY},
        [KERF_OP_SELECTIVE_SCAN] = {32, 4, 2 * KERF_CUDA_CARRY + 1},
        [KERF_OP_GATED_DELTA] = {32, 4, 2 * KERF_CUDA_CARRY + 1},
    };
    const size_t rows = kerf_round_up(state->rows, KERF_MAX(layouts[state->op].row_multiple, 1));
    const size_t replay = kerf_round_up(state->replay_values, KERF_MAX(layouts[state->op].replay_multiple, 1));
    const size_t floats = (size_t)state->heads * state->columns * rows + layouts[state->op].replay_rows * replay;
    return kerf_round_up(floats * sizeof(float), 128);
}
