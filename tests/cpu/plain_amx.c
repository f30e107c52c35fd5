#include "cpu/plain_amx.h"

#include <float.h>

#include "base/float16.h"
#include "support/test.h"

enum { TILES = 8, MOST_ROWS = 16, MOST_BYTES = 64, ROW_BYTES_AT = 16, ROWS_AT = 48 };

typedef struct {
    size_t rows, bytes;
    union {
        int8_t i8[MOST_BYTES];
        uint16_t bf16[MOST_BYTES / 2];
        int32_t i32[MOST_BYTES / 4];
        float f32[MOST_BYTES / 4];
    } data[MOST_ROWS];
} tile;

static tile tiles[TILES];
static size_t dots;

void plain_amx_release(void) { memset(tiles, 0, sizeof tiles); }

void plain_amx_configure(const uint8_t config[64]) {
    require(config[0] == 1, "the palette is %u", config[0]);
    for (size_t i = 1; i < ROW_BYTES_AT; i++) require(config[i] == 0, "byte %zu of the configuration is set", i);
    plain_amx_release();
    for (size_t t = 0; t < 16; t++) {
        const size_t rows = config[ROWS_AT + t],
                     bytes = config[ROW_BYTES_AT + 2 * t] + 256 * config[ROW_BYTES_AT + 2 * t + 1];
        require(rows <= (t < TILES ? MOST_ROWS : 0) && bytes <= MOST_BYTES && !rows == !bytes,
                "tile %zu has %zu rows of %zu bytes", t, rows, bytes);
        if (t < TILES) tiles[t].rows = rows, tiles[t].bytes = bytes;
    }
}

static tile *tile_numbered(unsigned number) {
    require(number < TILES && tiles[number].rows, "tile %u is not configured", number);
    require(tiles[number].bytes % 4 == 0, "tile %u has rows of %zu bytes", number, tiles[number].bytes);
    return &tiles[number];
}

void plain_amx_zero(unsigned number) { memset(tile_numbered(number)->data, 0, sizeof tiles->data); }

void plain_amx_load(unsigned number, const void *from, size_t stride) {
    tile *t = tile_numbered(number);
    for (size_t r = 0; r < t->rows; r++) memcpy(&t->data[r], (const uint8_t *)from + r * stride, t->bytes);
}

void plain_amx_store(unsigned number, void *to, size_t stride) {
    const tile *t = tile_numbered(number);
    for (size_t r = 0; r < t->rows; r++) memcpy((uint8_t *)to + r * stride, &t->data[r], t->bytes);
}

static float flushed(float x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }

float plain_bf16_fma(uint16_t a, uint16_t b, float sum) {
    return flushed(fmaf(flushed(kerf_bf16_to_f32(a)), flushed(kerf_bf16_to_f32(b)), flushed(sum)));
}

void plain_amx_dot(unsigned sums, unsigned x, unsigned w, bool is_bf16) {
    tile *c = tile_numbered(sums);
    const tile *a = tile_numbered(x), *b = tile_numbered(w);
    require(sums != x && sums != w && x != w, "tiles %u, %u and %u are not distinct", sums, x, w);
    require(c->rows == a->rows && a->bytes == 4 * b->rows && c->bytes == b->bytes, "tiles %u, %u and %u do not fit",
            sums, x, w);
    for (size_t m = 0; m < c->rows; m++)
        for (size_t n = 0; n < c->bytes / 4; n++) {
            float chains[2] = {0};
            for (size_t k = 0; is_bf16 && k < 2 * b->rows; k++)
                chains[k % 2] = plain_bf16_fma(a->data[m].bf16[k], b->data[k / 2].bf16[2 * n + k % 2], chains[k % 2]);
            if (is_bf16) c->data[m].f32[n] = flushed(flushed(c->data[m].f32[n]) + flushed(chains[0] + chains[1]));
            for (size_t k = 0; !is_bf16 && k < 4 * b->rows; k++)
                c->data[m].i32[n] += a->data[m].i8[k] * b->data[k / 4].i8[4 * n + k % 4];
        }
    dots++;
}

size_t plain_amx_take_count(void) {
    for (size_t t = 0; t < TILES; t++) require(!tiles[t].rows, "a kernel did not release the tiles");
    const size_t count = dots;
    dots = 0;
    return count;
}
