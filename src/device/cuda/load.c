/* Packs a graph's weights on the host's threads, into one half of a pinned buffer while the other half is sent. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "base/thread_pool.h"
#include "device/cuda/cuda.h"
#include "device/cuda/layout.h"

enum { SLICE_ROWS = 32, BATCH_BYTES = 32 << 20, ALIGNMENT = 256 };

/* Of the first `rows`, with their padding. */
static size_t packed_bytes(const kerf_weight *weight, size_t rows) {
    if (weight->use == KERF_WEIGHT_VECTOR) return rows * sizeof(float);
    return kerf_div_up(rows, 2 * KERF_CUDA_PANEL) * 2 * kerf_cuda_panel_bytes(weight->type, weight->cols);
}

size_t kerf_cuda_weight_bytes(const kerf_device *device, const kerf_weight *weight) {
    (void)device;
    return kerf_round_up(packed_bytes(weight, weight->rows), ALIGNMENT);
}

typedef struct {
    kerf_cuda *cuda;
    kerf_thread_pool *pool;
    uint32_t threads;
    uint8_t *pinned, *half;
    size_t half_bytes;
    uint8_t *slices; /* one a thread, as stored */
    size_t slice_bytes;
    kerf_error *errors; /* a thread */
    const kerf_weight *weight;
    uint32_t first_row;
} loader;

/* The card holds an f32 matrix as f16. */
static kerf_status check_range(const kerf_weight *w, const void *rows, uint32_t count, kerf_error *err) {
    const float *values = rows;
    int overflows = 0;
    for (size_t i = 0; w->type == KERF_F32 && i < (size_t)count * w->cols; i++)
        overflows |= fabsf(values[i]) >= 65520.0F;
    if (!overflows) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "%s has a value past the range of f16, which a GPU rounds f32 weights to; "
                     "the quant 'bf16' holds it",
                     w->name);
}

static void pack_slice(const void *argument, uint32_t item, uint32_t thread) {
    const loader *l = argument;
    const kerf_weight *w = l->weight;
    const uint32_t first = l->first_row + item * SLICE_ROWS, count = KERF_MIN(SLICE_ROWS, w->rows - first);
    uint8_t *to = l->half + item * packed_bytes(w, SLICE_ROWS);
    uint8_t *rows = w->use == KERF_WEIGHT_VECTOR ? to : l->slices + thread * l->slice_bytes;
    if (kerf_weight_read(rows, w, first, count, &l->errors[thread]) != KERF_OK || rows == to) return;
    if (check_range(w, rows, count, &l->errors[thread]) != KERF_OK) return;
    for (uint32_t r = 0; r < kerf_round_up(count, 2 * KERF_CUDA_PANEL); r += KERF_CUDA_PANEL)
        kerf_cuda_pack_panel(to + r / KERF_CUDA_PANEL * kerf_cuda_panel_bytes(w->type, w->cols), w->type,
                             rows + r * kerf_dtype_row_bytes(w->type, w->cols),
                             KERF_MIN(KERF_CUDA_PANEL, count - KERF_MIN(r, count)), w->cols);
}

static kerf_status send_weight(loader *l, kerf_cuda_address to, const kerf_observer *observer, kerf_error *err) {
    kerf_cuda *cuda = l->cuda;
    const kerf_weight *w = l->weight;
    const size_t at_once = l->half_bytes / packed_bytes(w, SLICE_ROWS) * SLICE_ROWS;
    for (l->first_row = 0; l->first_row < w->rows;) {
        KERF_TRY(kerf_progress(observer, "loading", to - cuda->packed.address, cuda->packed.size, err));
        const uint32_t rows = (uint32_t)KERF_MIN(at_once, w->rows - l->first_row);
        l->half = l->half == l->pinned ? l->pinned + l->half_bytes : l->pinned;
        kerf_thread_pool_run(l->pool, &(kerf_phase){pack_slice, l, .items = (uint32_t)kerf_div_up(rows, SLICE_ROWS)}, 1,
                             NULL);
        for (const kerf_error *e = l->errors; e < l->errors + l->threads; e++)
            if (e->status != KERF_OK) return kerf_fail(err, e->status, "%s", e->message);
        KERF_TRY(kerf_cuda_await(cuda, err));
        KERF_TRY(KERF_CU(&cuda->driver, MemcpyHtoDAsync, to, l->half, packed_bytes(w, rows), cuda->stream));
        to += packed_bytes(w, rows);
        l->first_row += rows;
    }
    return KERF_OK;
}

static kerf_status send_all(loader *l, const kerf_observer *observer, kerf_error *err) {
    kerf_cuda *cuda = l->cuda;
    const kerf_graph *graph = cuda->graph;
    l->slices = malloc(l->slice_bytes * l->threads);
    l->errors = calloc(l->threads, sizeof *l->errors);
    cuda->weights = KERF_ARENA_NEW(&cuda->arena, kerf_cuda_address, graph->weight_count + graph->rope_count);
    if (!l->slices || !l->errors || !cuda->weights) return kerf_fail_memory(err);
    cuda->frequencies = cuda->weights + graph->weight_count;
    KERF_TRY(kerf_thread_pool_open(&l->pool, l->threads, false, err));
    KERF_TRY(KERF_CU(&cuda->driver, MemAllocHost, (void **)&l->pinned, 2 * l->half_bytes));
    kerf_cuda_address to = cuda->packed.address;
    for (uint32_t i = 0; i < graph->weight_count; i++) {
        l->weight = &graph->weights[i];
        KERF_TRY(send_weight(l, cuda->weights[i] = to, observer, err));
        to += kerf_cuda_weight_bytes(&cuda->device, l->weight);
    }
    for (uint32_t i = 0; i < graph->rope_count; i++) {
        const size_t bytes = graph->ropes[i].pairs * sizeof(float);
        KERF_TRY(KERF_CU(&cuda->driver, MemcpyHtoDAsync, to, graph->ropes[i].frequencies, bytes, cuda->stream));
        cuda->frequencies[i] = to;
        to += bytes;
    }
    KERF_TRY(kerf_cuda_await(cuda, err));
    return kerf_progress(observer, "loading", cuda->packed.size, cuda->packed.size, err);
}

kerf_status kerf_cuda_load(kerf_device *device, const kerf_graph *graph, const kerf_observer *observer,
                           kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    loader l = {cuda, .threads = kerf_host_threads(), .slice_bytes = 1};
    size_t total = 0;
    for (const kerf_weight *w = graph->weights; w < graph->weights + graph->weight_count; w++) {
        total += kerf_cuda_weight_bytes(device, w);
        l.slice_bytes = KERF_MAX(l.slice_bytes, SLICE_ROWS * kerf_dtype_row_bytes(w->type, w->cols));
        l.half_bytes = KERF_MAX(l.half_bytes, packed_bytes(w, SLICE_ROWS));
    }
    l.half_bytes = KERF_MAX(l.half_bytes, KERF_MIN(total, BATCH_BYTES));
    for (uint32_t i = 0; i < graph->rope_count; i++) total += graph->ropes[i].pairs * sizeof(float);
    KERF_TRY(kerf_cuda_enter(cuda, err));
    KERF_TRY(kerf_cuda_allocate(cuda, &cuda->packed, total, "weights", err));
    cuda->graph = graph;
    const kerf_status status = send_all(&l, observer, err);
    cuda->driver.StreamSynchronize(cuda->stream);
    if (l.pinned) cuda->driver.MemFreeHost(l.pinned);
    kerf_thread_pool_close(l.pool);
    free(l.slices);
    free(l.errors);
    return status;
}
