/* Reads weights and packs them on all threads, a batch of tiles at a time, so that the source is never resident as a
   whole. A device that uploads gets each batch in one half of a staging buffer, while the other half is being sent. */
#include <stdlib.h>

#include "base/os/host.h"
#include "device/device.h"

enum { BATCH_BYTES = 64 << 20, UPLOAD_BYTES = 32 << 20 };

typedef struct {
    kerf_device *device;
    const kerf_weight_layout *layout;
    const kerf_observer *observer;
    size_t done_bytes, total_bytes;

    kerf_thread_pool *pool;
    uint32_t threads;
    uint8_t *unpacked; /* a tile's rows for each thread */
    size_t unpacked_bytes;
    kerf_error *errors; /* one for each thread */
    uint8_t *staging;   /* NULL unless the device uploads */
    size_t half_bytes;

    const kerf_weight *weight; /* the batch: its rows from `first_row` on go to `to` */
    uint32_t first_row;
    uint8_t *to;
} writer;

static size_t unpacked_bytes(const kerf_weight *weight, size_t rows) {
    return rows * kerf_dtype_row_bytes(weight->type, weight->cols);
}

static size_t offset_of(const kerf_weight_layout *layout, const kerf_weight *weight, size_t row) {
    return kerf_weight_is_packed(layout, weight) ? layout->offset(weight, row) : unpacked_bytes(weight, row);
}

static void pack_tile(const void *argument, uint32_t item, uint32_t thread) {
    const writer *w = argument;
    const kerf_weight *weight = w->weight;
    const uint32_t row = item * w->layout->tile_rows, first = w->first_row + row;
    const uint32_t count = KERF_MIN(w->layout->tile_rows, weight->rows - first);
    uint8_t *tile = w->to + offset_of(w->layout, weight, row);
    uint8_t *rows = kerf_weight_is_packed(w->layout, weight) ? w->unpacked + thread * w->unpacked_bytes : tile;
    if (kerf_weight_read(rows, weight, first, count, &w->errors[thread]) == KERF_OK && rows != tile)
        w->layout->pack(tile, weight, rows, count, &w->errors[thread]);
}

static kerf_status write_batch(writer *w, uint32_t index, uint32_t rows, kerf_error *err) {
    kerf_device *device = w->device;
    const size_t offset = offset_of(w->layout, w->weight, w->first_row);
    if (w->staging)
        w->to = w->to == w->staging ? w->staging + w->half_bytes : w->staging;
    else
        w->to = device->ops->map_weight(device, index) + offset;
    const kerf_phase phase = {pack_tile, w, .items = (uint32_t)kerf_div_up(rows, w->layout->tile_rows)};
    kerf_thread_pool_run(w->pool, &phase, 1, NULL);
    for (const kerf_error *e = w->errors; e < w->errors + w->threads; e++)
        if (e->status != KERF_OK) return kerf_fail_again(err, e);
    if (!w->staging) return KERF_OK;
    return device->ops->upload_weight(device, index, offset, w->to, offset_of(w->layout, w->weight, rows), err);
}

static kerf_status write_weight(writer *w, uint32_t index, const kerf_weight *weight, kerf_error *err) {
    const size_t tile_rows = w->layout->tile_rows, bytes = w->layout->bytes(weight);
    const size_t tiles = w->staging ? w->half_bytes / offset_of(w->layout, weight, tile_rows)
                                    : kerf_div_up(BATCH_BYTES, unpacked_bytes(weight, tile_rows));
    w->weight = weight;
    for (w->first_row = 0; w->first_row < weight->rows;) {
        const size_t done = w->done_bytes + bytes / weight->rows * w->first_row;
        KERF_TRY(kerf_progress(w->observer, "loading", done, w->total_bytes, err));
        const uint32_t rows = (uint32_t)KERF_MIN(tiles * tile_rows, weight->rows - w->first_row);
        KERF_TRY(write_batch(w, index, rows, err));
        w->first_row += rows;
    }
    w->done_bytes += bytes;
    return KERF_OK;
}

static kerf_status start(writer *w, const kerf_weight *weights, uint32_t count, kerf_error *err) {
    kerf_device *device = w->device;
    for (const kerf_weight *weight = weights; weight < weights + count; weight++) {
        w->total_bytes += w->layout->bytes(weight);
        w->unpacked_bytes = KERF_MAX(w->unpacked_bytes, unpacked_bytes(weight, w->layout->tile_rows));
        w->half_bytes = KERF_MAX(w->half_bytes, offset_of(w->layout, weight, w->layout->tile_rows));
    }
    w->half_bytes = KERF_MAX(w->half_bytes, KERF_MIN(w->total_bytes, UPLOAD_BYTES));
    w->threads = w->pool ? device->threads : kerf_host_threads();
    w->unpacked = malloc(w->unpacked_bytes * w->threads + 1);
    w->errors = calloc(w->threads, sizeof *w->errors);
    if (!w->unpacked || !w->errors) return kerf_fail_memory(err);
    if (!w->pool) KERF_TRY(kerf_thread_pool_open(&w->pool, w->threads, false, err));
    if (!device->ops->upload_weight) return KERF_OK;
    return device->ops->allocate_host(device, (void **)&w->staging, 2 * w->half_bytes, err);
}

kerf_status kerf_device_write_weights(kerf_device *device, uint32_t first, const kerf_weight *weights, uint32_t count,
                                      const kerf_observer *observer, kerf_error *err) {
    for (uint32_t i = 0; i < count; i++) {
        const kerf_weight *a = &weights[i];
        const kerf_weight *b = first + i < device->graph->weight_count ? &device->graph->weights[first + i] : NULL;
        if (!b || a->use != b->use || a->type != b->type || a->rows != b->rows || a->cols != b->cols)
            return kerf_fail(err, KERF_E_ARGUMENT, "%s lacks the type and shape of weight %u", a->name, first + i);
    }
    writer w = {device, &device->target.arithmetic.weights, observer, .pool = device->pool};
    kerf_status status = start(&w, weights, count, err);
    for (uint32_t i = 0; i < count && status == KERF_OK; i++) status = write_weight(&w, first + i, &weights[i], err);
    if (w.staging) {
        const kerf_status uploaded = device->ops->wait(device, NULL, status == KERF_OK ? err : NULL);
        if (status == KERF_OK) status = uploaded;
        device->ops->free_host(device, w.staging);
    }
    if (!device->pool) kerf_thread_pool_close(w.pool);
    free(w.unpacked);
    free(w.errors);
    return status == KERF_OK ? kerf_progress(observer, "loading", w.total_bytes, w.total_bytes, err) : status;
}

kerf_status kerf_device_load(kerf_device *device, const kerf_graph *graph, const kerf_observer *observer,
                             kerf_error *err) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < graph->weight_count; i++) bytes += kerf_device_weight_bytes(device, &graph->weights[i]);
    device->graph = graph;
    KERF_TRY(device->ops->allocate_weights(device, bytes, err));
    return kerf_device_write_weights(device, 0, graph->weights, graph->weight_count, observer, err);
}

kerf_status kerf_weight_pack(uint8_t *to, const kerf_weight_layout *layout, const kerf_weight *weight,
                             kerf_error *err) {
    uint8_t *rows = malloc(layout->tile_rows * kerf_dtype_row_bytes(weight->type, weight->cols));
    kerf_status status = rows ? KERF_OK : kerf_fail_memory(err);
    for (uint32_t row = 0; row < weight->rows && status == KERF_OK; row += layout->tile_rows) {
        const uint32_t count = KERF_MIN(layout->tile_rows, weight->rows - row);
        status = kerf_weight_read(rows, weight, row, count, err);
        if (status == KERF_OK) status = layout->pack(to + layout->offset(weight, row), weight, rows, count, err);
    }
    free(rows);
    return status;
}
