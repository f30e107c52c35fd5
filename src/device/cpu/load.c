/* Packs a graph's weights, a slice at a time on all threads, so that the source is never resident as a whole. */
#include <stdlib.h>

#include "device/cpu/cpu.h"

enum { SLICE_ROWS = 4 * KERF_PANEL, BATCH_BYTES = 64 << 20 };

size_t kerf_cpu_weight_bytes(const kerf_device *device, const kerf_weight *weight) {
    (void)device;
    if (weight->use == KERF_WEIGHT_MATRIX) return KERF_STREAMS * kerf_cpu_matrix(weight, NULL).stream_bytes;
    return kerf_round_up(kerf_weight_bytes(weight), KERF_Q8_BLOCK * sizeof(float)); /* kernels read whole vectors */
}

typedef struct {
    const kerf_weight *weight;
    uint8_t *to;
    uint32_t first_slice;
    uint8_t *buffers; /* one slice a thread */
    size_t buffer_bytes;
    kerf_error *errors; /* a thread */
} batch;

static size_t slice_bytes(const kerf_weight *weight) {
    return SLICE_ROWS * kerf_dtype_row_bytes(weight->type, weight->cols);
}

static void load_slice(const void *argument, uint32_t item, uint32_t thread) {
    const batch *b = argument;
    const kerf_weight *w = b->weight;
    const uint32_t first = (b->first_slice + item) * SLICE_ROWS, count = KERF_MIN(SLICE_ROWS, w->rows - first);
    const size_t row_bytes = kerf_dtype_row_bytes(w->type, w->cols);
    uint8_t *rows = w->use == KERF_WEIGHT_MATRIX ? b->buffers + thread * b->buffer_bytes : b->to + first * row_bytes;
    if (kerf_weight_read(rows, w, first, count, &b->errors[thread]) != KERF_OK || w->use != KERF_WEIGHT_MATRIX) return;
    const kerf_matrix matrix = kerf_cpu_matrix(w, b->to);
    for (uint32_t r = 0; r < count; r += KERF_PANEL)
        kerf_panel_pack(kerf_panel_of(&matrix, first + r), w->type, rows + r * row_bytes,
                        KERF_MIN(KERF_PANEL, count - r), w->cols);
}

static kerf_status load_all(kerf_cpu *cpu, batch *b, const kerf_observer *observer, kerf_error *err) {
    b->to = cpu->packed.data;
    for (uint32_t i = 0; i < cpu->graph->weight_count; i++) {
        b->weight = &cpu->graph->weights[i];
        cpu->weights[i] = b->to;
        const size_t bytes = kerf_cpu_weight_bytes(&cpu->device, b->weight),
                     slices = kerf_div_up(b->weight->rows, SLICE_ROWS);
        const size_t at_once = kerf_div_up(BATCH_BYTES, slice_bytes(b->weight));
        for (b->first_slice = 0; b->first_slice < slices; b->first_slice += (uint32_t)at_once) {
            const size_t done = (size_t)(b->to - cpu->packed.data) + bytes / slices * b->first_slice;
            KERF_TRY(kerf_progress(observer, "loading", done, cpu->packed.size, err));
            const kerf_phase phase = {load_slice, b, (uint32_t)KERF_MIN(at_once, slices - b->first_slice), NULL};
            kerf_thread_pool_run(cpu->pool, &phase, 1, NULL);
            for (const kerf_error *e = b->errors; e < b->errors + cpu->device.threads; e++)
                if (e->status != KERF_OK) return kerf_fail(err, e->status, "%s", e->message);
        }
        b->to += bytes;
    }
    return kerf_progress(observer, "loading", cpu->packed.size, cpu->packed.size, err);
}

kerf_status kerf_cpu_load(kerf_device *device, const kerf_graph *graph, const kerf_observer *observer,
                          kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    batch b = {.buffer_bytes = KERF_LINE};
    size_t total = 0;
    for (const kerf_weight *w = graph->weights; w < graph->weights + graph->weight_count; w++) {
        total += kerf_cpu_weight_bytes(device, w);
        b.buffer_bytes = KERF_MAX(b.buffer_bytes, slice_bytes(w));
    }
    KERF_TRY(kerf_region_map(&cpu->packed, total, "weights", err));
    cpu->graph = graph;
    cpu->weights = (uint8_t **)calloc(graph->weight_count + 1, sizeof *cpu->weights);
    b.buffers = malloc(b.buffer_bytes * device->threads);
    b.errors = calloc(device->threads, sizeof *b.errors);
    const kerf_status status =
        cpu->weights && b.buffers && b.errors ? load_all(cpu, &b, observer, err) : kerf_fail_memory(err);
    free(b.buffers);
    free(b.errors);
    return status;
}
