/* A dry run of writing weights, so that an update can refuse a checkpoint before it has overwritten anything. */
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "device/device.h"

enum { PIECE = 2048 }; /* values decoded at once: whole blocks of every type */

typedef struct {
    const kerf_weight_layout *layout;
    const kerf_weight *weight;
    uint8_t *buffers; /* for each thread, a tile's rows and then that tile packed */
    size_t rows_bytes, packed_bytes;
    kerf_error *errors; /* one for each thread */
} checker;

static bool is_half(kerf_dtype type) { return type == KERF_BF16 || type == KERF_F16; }

/* Only an exponent of all ones carries into the sign. */
static bool are_halves_finite(const uint16_t *halves, kerf_dtype type, size_t count) {
    const uint16_t lowest = type == KERF_BF16 ? 0x80 : 0x400, exponent = (uint16_t)(0x8000 - lowest);
    uint16_t carries = 0;
    for (size_t i = 0; i < count; i++) carries |= (uint16_t)((halves[i] & exponent) + lowest);
    return carries < 0x8000;
}

static bool are_finite(const uint8_t *rows, kerf_dtype type, size_t values) {
    if (is_half(type)) return are_halves_finite((const uint16_t *)rows, type, values);
    const uint32_t exponent = 0x7f800000;
    uint32_t bits[PIECE], found = 0;
    float piece[PIECE];
    for (size_t at = 0; at < values; at += PIECE) {
        const size_t count = KERF_MIN(values - at, PIECE);
        kerf_dtype_decode(piece, type, rows + kerf_dtype_row_bytes(type, at), count);
        memcpy(bits, piece, count * sizeof *piece);
        for (size_t i = 0; i < count; i++) found |= (bits[i] & exponent) == exponent;
    }
    return !found;
}

static void check_tile(const void *argument, uint32_t item, uint32_t thread) {
    const checker *c = argument;
    const kerf_weight *weight = c->weight;
    const uint32_t first = item * c->layout->tile_rows, count = KERF_MIN(c->layout->tile_rows, weight->rows - first);
    uint8_t *rows = c->buffers + thread * (c->rows_bytes + c->packed_bytes);
    kerf_error *err = &c->errors[thread];
    if (err->status != KERF_OK || kerf_weight_read(rows, weight, first, count, err) != KERF_OK) return;
    if (!are_finite(rows, weight->type, (size_t)count * weight->cols))
        kerf_error_set(err, KERF_E_NUMERIC, "%s: tensor %s has a value that is not finite",
                       weight->tensor ? weight->tensor->file : "the circuit", weight->name);
    else if (c->packed_bytes && !is_half(weight->type) && kerf_weight_is_packed(c->layout, weight))
        c->layout->pack(rows + c->rows_bytes, weight, rows, count, err);
}

static kerf_status check_all(checker *c, kerf_thread_pool *pool, uint32_t threads, const kerf_weight *weights,
                             uint32_t count, const kerf_observer *observer, kerf_error *err) {
    for (uint32_t i = 0; i < count; i++) {
        KERF_TRY(kerf_progress(observer, "checking", i, count, err));
        c->weight = &weights[i];
        const kerf_phase phase = {check_tile, c, .items = (uint32_t)kerf_div_up(c->weight->rows, c->layout->tile_rows)};
        kerf_thread_pool_run(pool, &phase, 1, NULL);
        for (const kerf_error *e = c->errors; e < c->errors + threads; e++)
            if (e->status != KERF_OK) return kerf_fail_again(err, e);
    }
    return kerf_progress(observer, "checking", count, count, err);
}

/* Packing is tried only where tiles lie in order, as uploaded ones do. Only those layouts narrow a value, and
   none a 16-bit one. */
kerf_status kerf_device_check_weights(const kerf_device *device, const kerf_weight *weights, uint32_t count,
                                      const kerf_observer *observer, kerf_error *err) {
    enum { ALIGNMENT = 64 };
    checker c = {.layout = &device->target.arithmetic.weights};
    for (const kerf_weight *weight = weights; weight < weights + count; weight++) {
        c.rows_bytes = KERF_MAX(c.rows_bytes, c.layout->tile_rows * kerf_dtype_row_bytes(weight->type, weight->cols));
        if (device->ops->upload_weight && kerf_weight_is_packed(c.layout, weight))
            c.packed_bytes = KERF_MAX(c.packed_bytes, c.layout->offset(weight, c.layout->tile_rows));
    }
    c.rows_bytes = kerf_round_up(c.rows_bytes, ALIGNMENT), c.packed_bytes = kerf_round_up(c.packed_bytes, ALIGNMENT);
    kerf_thread_pool *pool = device->pool;
    const uint32_t threads = pool ? device->threads : kerf_host_threads();
    c.buffers = malloc((c.rows_bytes + c.packed_bytes) * threads + 1);
    c.errors = calloc(threads, sizeof *c.errors);
    kerf_status status = c.buffers && c.errors ? KERF_OK : kerf_fail_memory(err);
    if (status == KERF_OK && !pool) status = kerf_thread_pool_open(&pool, threads, false, err);
    if (status == KERF_OK) status = check_all(&c, pool, threads, weights, count, observer, err);
    if (!device->pool) kerf_thread_pool_close(pool);
    free(c.buffers);
    free(c.errors);
    return status;
}
