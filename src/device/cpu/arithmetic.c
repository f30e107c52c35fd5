/* The CPU's arithmetic, in terms of layout.h. */
#include <string.h>

#include "device/cpu/cpu.h"
#include "device/cpu/schemes.h"

enum { TILE_ROWS = KERF_STREAMS * KERF_PANEL }; /* a panel of each stream */

static size_t weight_bytes(const kerf_weight *weight) {
    if (weight->use == KERF_WEIGHT_MATRIX) return KERF_STREAMS * kerf_cpu_matrix(weight, NULL).stream_bytes;
    return kerf_round_up(kerf_weight_bytes(weight), KERF_Q8_BLOCK * sizeof(float)); /* kernels read whole vectors */
}

static size_t tile_offset(const kerf_weight *weight, size_t row) {
    return row / TILE_ROWS * kerf_cpu_matrix(weight, NULL).panel_bytes;
}

/* Codes are or-ed into their panel. Floats overwrite theirs, whose padding stays zero. */
static kerf_status pack_tile(uint8_t *tile, const kerf_weight *w, const uint8_t *rows, uint32_t count,
                             kerf_error *err) {
    (void)err;
    const kerf_matrix matrix = kerf_cpu_matrix(w, tile);
    for (uint32_t r = 0; r < count; r += KERF_PANEL) {
        if (kerf_dtype_is_quantized(w->type)) memset(kerf_panel_of(&matrix, r), 0, matrix.panel_bytes);
        kerf_panel_pack(kerf_panel_of(&matrix, r), w->type, rows + r * kerf_dtype_row_bytes(w->type, w->cols),
                        KERF_MIN(KERF_PANEL, count - r), w->cols);
    }
    return KERF_OK;
}

/* Rows a multiple of 1 KB apart would compete for a few sets of the cache. */
static size_t row_bytes(kerf_format format, uint32_t width) {
    const size_t bytes = kerf_round_up(kerf_div_up(width, KERF_Q8_BLOCK) * kerf_format_block_bytes(format), KERF_LINE);
    return bytes % 1024 ? bytes : bytes + KERF_LINE;
}

static void widen(float *out, const void *row, kerf_format format, uint32_t width) {
    if (format == KERF_FORMAT_F32) memcpy(out, row, width * sizeof *out);
    for (size_t i = 0; format == KERF_FORMAT_BF16 && i < width; i++)
        out[i] = ((const kerf_bf16_block *)row)[i / KERF_Q8_BLOCK].wide[i % KERF_Q8_BLOCK];
    for (size_t i = 0; format == KERF_FORMAT_Q8 && i < width; i++) {
        const kerf_q8 *block = (const kerf_q8 *)row + i / KERF_Q8_BLOCK;
        out[i] = block->scale * (float)block->q[i % KERF_Q8_BLOCK];
    }
}

const kerf_arithmetic kerf_cpu_arithmetic = {
    .name = KERF_UNIVERSAL,
    .rule_file = "rules/cpu.toml",
    .weights = {TILE_ROWS, .packs_tables = false, weight_bytes, tile_offset, pack_tile, kerf_cpu_holds},
    .input_format = kerf_cpu_format,
    .row_bytes = row_bytes,
    .widen = widen,
};
