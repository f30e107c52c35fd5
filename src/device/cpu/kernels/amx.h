/* The tile operations that AMX kernels are written in. Each is one instruction, and names its tiles by literal numbers.
   tests/cpu/plain_units.h has the same in plain C, so that any processor can check the kernels. */
#ifndef KERF_DEVICE_CPU_KERNELS_AMX_H
#define KERF_DEVICE_CPU_KERNELS_AMX_H

#include "device/cpu/kernels/simd.h"

enum { AMX_ROWS = 16 };

typedef struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_config;

#ifndef KERF_PLAIN_UNITS
/* gcc's intrinsics do not say what memory they touch, and gcc 12's _tile_loadconfig names only 8 of its 64 bytes. */
#define AMX_FENCED(instruction) (keep_in_memory(NULL), __extension__({ instruction; }), keep_in_memory(NULL))

#define AMX_LOAD_CONFIG(config) __asm__ volatile("ldtilecfg %0" : : "m"(config))
#define AMX_RELEASE() _tile_release()
#define AMX_ZERO(tile) _tile_zero(tile)
#define AMX_LOAD(tile, from, stride) AMX_FENCED(_tile_loadd(tile, from, stride))
#define AMX_STREAM(tile, from, stride) AMX_FENCED(_tile_stream_loadd(tile, from, stride)) /* a load, used once */
#define AMX_STORE(tile, to, stride) AMX_FENCED(_tile_stored(tile, to, stride))
#define AMX_DOT_BF16(sums, x, w) _tile_dpbf16ps(sums, x, w)
#define AMX_DOT_INT8(sums, x, w) _tile_dpbssd(sums, x, w)
#endif

/* Every kernel keeps sums in tiles 0 to 3, activations in 4 and 5, and weights in 6 and 7. Sums and activations have a
   row for each token, and a dot takes `depth` bytes of it. */
INLINE void amx_configure(size_t tokens, size_t depth) {
    amx_config config = {.palette = 1};
    for (size_t i = 0; i < 8; i++) {
        config.rows[i] = (uint8_t)(i < 6 ? tokens : depth / 4);
        config.row_bytes[i] = (uint16_t)(i == 4 || i == 5 ? depth : KERF_LINE);
    }
    AMX_LOAD_CONFIG(config);
}

#endif
