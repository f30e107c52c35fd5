#include "device/cpu/probe.h"

#include <string.h>

#include "base/exact_math.h"
#include "base/os/memory.h"
#include "device/cpu/features.h"

/* The scalar kernel's work sets the probe's time, so each problem is about the least that has every kind of tile. */
enum { MOST_ROWS = 96, MOST_COLS = 256, MOST_TOKENS = 35 };
enum { HEADS = 2, HEAD_DIM = 64, POSITIONS = 40, QUERY_TOKENS = 10 };

typedef struct {
    _Alignas(KERF_LINE) uint8_t scratch[KERF_MATMUL_SCRATCH];
    uint8_t packed[2 * KERF_STREAMS * KERF_PANEL * MOST_COLS * sizeof(float)]; /* a matrix, or two pages */
    uint8_t unpacked[KERF_PANEL * MOST_COLS * sizeof(float)];
    kerf_bf16_block x[MOST_TOKENS][MOST_COLS / KERF_Q8_BLOCK]; /* the largest format */
    float values[MOST_TOKENS + POSITIONS][MOST_COLS];
    float expected[MOST_TOKENS * MOST_ROWS], actual[MOST_TOKENS * MOST_ROWS];
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT]; /* the scalar one, then those to probe */
    size_t count;
    uint32_t wrong;
} probe;

static bool find_kernels(probe *p, uint32_t features, kerf_cpu_lister list, const char *family, kerf_dtype type) {
    const size_t all =
        list(p->kernels, features, &(kerf_problem){family, type, .rows = 16, .n = MOST_ROWS, .k = MOST_COLS});
    p->count = 1;
    for (size_t k = 1; k < all; k++)
        if (p->kernels[k].needs != KERF_CPU_AVX2) p->kernels[p->count++] = p->kernels[k];
    return p->count > 1;
}

/* Blames the kernel unless its results are those expected, and clears them for the next. */
static void judge(probe *p, const kerf_cpu_kernel *kernel, size_t bytes) {
    if (memcmp((const void *)p->actual, (const void *)p->expected, bytes) != 0) p->wrong |= kernel->needs;
    memset(p->actual, 0xff, bytes);
}

static void probe_matmuls(probe *p, kerf_dtype type) {
    const bool is_bf16 = type == KERF_BF16;
    bool on_amx = false;
    for (size_t k = 1; k < p->count; k++) on_amx |= p->kernels[k].needs == KERF_CPU_AMX && p->kernels[k].matmuls[type];
    const uint32_t rows = is_bf16 ? MOST_ROWS : KERF_TILE, tokens[] = {is_bf16 ? MOST_TOKENS : on_amx ? 18 : 5, 3, 1};
    const uint32_t cols = (uint32_t)kerf_round_up(2 * KERF_Q8_BLOCK, kerf_dtypes[type].block);
    kerf_matmul m = {kerf_matrix_at(p->packed, type, rows, cols),
                     0,
                     rows,
                     cols,
                     tokens[0],
                     (const uint8_t *)p->x,
                     (uint8_t *)p->expected,
                     sizeof *p->x,
                     rows * sizeof(float),
                     .scratch = p->scratch};
    memset(p->packed, 0, KERF_STREAMS * m.matrix.stream_bytes);
    for (uint32_t row = 0; row < rows; row += KERF_PANEL) {
        for (uint32_t r = 0; r < KERF_PANEL; r++)
            kerf_dtype_random(p->unpacked + r * kerf_dtype_row_bytes(type, cols), type, cols, row + r);
        kerf_panel_pack(kerf_panel_of(&m.matrix, row), type, p->unpacked, KERF_PANEL, cols);
    }
    for (size_t t = 0; t < m.tokens; t++) p->kernels->rows->convert[kerf_cpu_format(type)](p->x[t], p->values[t], cols);
    kerf_cpu_matmul(p->kernels, type)(&m);
    m.y = (uint8_t *)p->actual;
    for (const kerf_cpu_kernel *kernel = p->kernels + 1; kernel < p->kernels + p->count; kernel++)
        for (size_t i = 0; i < KERF_COUNT(tokens); i++) {
            m.tokens = tokens[i];
            kerf_cpu_matmul(kernel, type)(&m);
            judge(p, kernel, m.tokens * m.y_stride);
        }
}

static void probe_attention(probe *p) {
    static const uint32_t pages[] = {1, 0};
    const size_t part = kerf_kv_part_bytes(KERF_F16, HEAD_DIM), stride = sizeof(float) * HEADS * HEAD_DIM;
    kerf_attention a = {p->packed,
                        2 * part,
                        pages,
                        KERF_F16,
                        HEAD_DIM,
                        .position = POSITIONS - QUERY_TOKENS,
                        QUERY_TOKENS,
                        HEADS,
                        .scale = 0.3F,
                        (const uint8_t *)p->values,
                        (uint8_t *)p->expected,
                        sizeof *p->values,
                        stride,
                        (float *)p->scratch};
    memset(p->packed, 0, KERF_COUNT(pages) * a.page_bytes);
    for (uint32_t i = 0; i < 2 * POSITIONS; i++) {
        const uint32_t position = i / 2, is_value = i % 2;
        p->kernels->rows->cache_write(
            p->packed + pages[position / KERF_PAGE_POSITIONS] * a.page_bytes + is_value * part, KERF_F16, !is_value,
            position % KERF_PAGE_POSITIONS, p->values[MOST_TOKENS + position] + is_value * HEAD_DIM, HEAD_DIM);
    }
    p->kernels->attention->whole(&a);
    a.y = (uint8_t *)p->actual;
    for (const kerf_cpu_kernel *kernel = p->kernels + 1; kernel < p->kernels + p->count; kernel++) {
        kernel->attention->whole(&a);
        judge(p, kernel, QUERY_TOKENS * stride);
    }
}

kerf_status kerf_cpu_probe(uint32_t *wrong, uint32_t features, kerf_cpu_lister list, kerf_error *err) {
    *wrong = 0;
    if (!(features & ~(uint32_t)KERF_CPU_AVX2)) return KERF_OK;
    kerf_region memory = {0};
    KERF_TRY(kerf_region_map(&memory, sizeof(probe), "the kernels' probe", err));
    probe *p = (probe *)memory.data;
    const fenv_t mode = kerf_float_mode_enter();
    for (size_t i = 0; i < sizeof p->values / sizeof(float); i++)
        p->values[i / MOST_COLS][i % MOST_COLS] = (float)(kerf_mix64(i) >> 40) * 0x1p-23F - 1;
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++)
        if (find_kernels(p, features, list, "linear", type)) probe_matmuls(p, type);
    if (find_kernels(p, features, list, "attention", KERF_F16)) probe_attention(p);
    if (find_kernels(p, features, list, "attention_bf16", KERF_F16)) probe_attention(p);
    kerf_float_mode_leave(&mode);
    *wrong = p->wrong;
    kerf_region_unmap(&memory);
    return KERF_OK;
}
