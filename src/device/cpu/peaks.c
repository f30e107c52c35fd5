/* Measures what the machine can do at best, on the device's threads. */
#include <string.h>

#include "base/median.h"
#include "base/os/clock.h"
#include "device/cpu/cpu.h"

/* The buffer must be far larger than the last-level cache, which grows with the cores. */
enum { PIECE_BYTES = 4 << 20, LEAST_PIECES = 128, PIECES_A_THREAD = 32, SPIN_ROUNDS = 200000, PASSES = 3 };

typedef struct {
    const kerf_row_kernels *kernels;
    uint8_t *data;
} probe;

static void fill(const void *argument, uint32_t item, uint32_t thread) {
    memset(((const probe *)argument)->data + (size_t)item * PIECE_BYTES, (int)thread + 1, PIECE_BYTES);
}

static void stream(const void *argument, uint32_t item, uint32_t thread) {
    const probe *p = argument;
    (void)thread;
    p->kernels->stream(p->data + (size_t)item * PIECE_BYTES, PIECE_BYTES);
}

static void spin(const void *argument, uint32_t item, uint32_t thread) {
    float sink = (float)(item + thread);
    ((const probe *)argument)->kernels->spin(SPIN_ROUNDS, &sink);
}

static double median_seconds(kerf_thread_pool *pool, kerf_phase phase) {
    double s[PASSES];
    for (size_t i = 0; i < PASSES; i++) {
        const uint64_t start = kerf_now_ns();
        kerf_thread_pool_run(pool, &phase, 1, NULL);
        s[i] = (double)(kerf_now_ns() - start) * 1e-9;
    }
    return kerf_median(s, PASSES);
}

kerf_status kerf_cpu_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    const size_t wanted = KERF_MAX(LEAST_PIECES, PIECES_A_THREAD * device->threads);
    const uint32_t pieces = (uint32_t)KERF_MIN(wanted, kerf_div_up(device->memory_bytes / 8, PIECE_BYTES)),
                   spins = 8 * device->threads;
    kerf_region buffer = {0};
    KERF_TRY(kerf_region_map(&buffer, (size_t)pieces * PIECE_BYTES, "the bandwidth probe", err));
    const probe p = {kerf_cpu_widest_rows(cpu->features), buffer.data};
    kerf_thread_pool_run(cpu->device.pool, &(kerf_phase){fill, &p, pieces, NULL}, 1, NULL);
    *bandwidth = (double)buffer.size / median_seconds(cpu->device.pool, (kerf_phase){stream, &p, pieces, NULL});
    kerf_region_unmap(&buffer);
    float sink = 0;
    *flops = p.kernels->spin(1, &sink) * SPIN_ROUNDS * spins /
             median_seconds(cpu->device.pool, (kerf_phase){spin, &p, spins, NULL});
    return KERF_OK;
}
