/* The universal kernels that belong to no plan: the probe of a device's arithmetic, and its peaks. */
#include <math.h>
#include <stdlib.h>

#include "base/exact_math.h"
#include "base/float16.h"
#include "base/os/clock.h"
#include "device/cpu/scalar.h"
#include "device/gpu/universal/universal.h"

enum { THREADS = 64, TRIALS = 4096 };
enum { MULTIPLY_ADD, DIVIDE, ROOT, FROM_F16, DOT, FMA, EXP, OPERATIONS }; /* those from FMA on need `fused` */

typedef struct {
    float a, b, c, results[OPERATIONS];
} trial;

static kerf_status ask(kerf_gpu_kernel **out, kerf_gpu *gpu, const char *file, int threads, kerf_error *err) {
    kerf_buffer constants = {0};
    kerf_buffer_printf(&constants, "#define THREADS %d\n", threads);
    const kerf_status status = kerf_gpu_ask(out, gpu, &constants, file, 0, err);
    kerf_buffer_free(&constants);
    return status;
}

kerf_status kerf_universal_ask_probe(kerf_gpu_kernel **out, kerf_gpu *gpu, kerf_error *err) {
    return ask(out, gpu, "probe.h", THREADS, err);
}

/* The first trials are all triples of the special values. Then come moderate ones, whose sums cancel, and wide ones. */
static float operand(uint32_t index, uint32_t which) {
    static const float special[8] = {0, -0.0F, 1, -3, INFINITY, -INFINITY, NAN, 0x1.fffffep127F};
    if (index < 8 * 8 * 8) return special[index >> 3 * which & 7];
    const uint64_t random = kerf_mix64(3 * (uint64_t)index + which);
    const uint32_t reach = index % 4 ? 6 : 40, exponent = 127 - reach + (uint32_t)(random >> 32) % (2 * reach);
    return kerf_bits_float(((uint32_t)random & 0x807fffff) | exponent << 23);
}

static void compute(float *out, const trial *t, uint32_t index) {
    int32_t dot = (int32_t)index;
    for (int at = 0; at < 32; at += 8)
        dot += (int8_t)(kerf_float_bits(t->a) >> at) * (int8_t)(kerf_float_bits(t->b) >> at);
    out[MULTIPLY_ADD] = t->a * t->c + t->b, out[DIVIDE] = t->a / t->b, out[ROOT] = sqrtf(t->a);
    out[FROM_F16] = kerf_f16_to_f32((uint16_t)kerf_float_bits(t->c)), out[DOT] = (float)dot;
    out[FMA] = fmaf(t->a, t->b, t->c), out[EXP] = kerf_scalar_exp(t->a);
}

/* No result of the arithmetic depends on a subnormal, or on which NaN it is. */
static bool agree(float expected, float actual) {
    return isnan(expected)
               ? isnan(actual)
               : fpclassify(expected) == FP_SUBNORMAL || kerf_float_bits(expected) == kerf_float_bits(actual);
}

static kerf_status judge(bool *lacks_only_fma, const trial *trials, kerf_error *err) {
    static const char *const names[OPERATIONS] = {"a * c + b, rounded twice",
                                                  "a / b",
                                                  "sqrt(a)",
                                                  "the low half of c as f16",
                                                  "the dot product of a's and b's bytes",
                                                  "fma(a, b, c)",
                                                  "exp(a)"};
    for (uint32_t op = 0; op < OPERATIONS; op++)
        for (const trial *t = trials; t < trials + TRIALS; t++) {
            const float expected = t[TRIALS].results[op];
            if (agree(expected, t->results[op])) continue;
            *lacks_only_fma = op == FMA;
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "it cannot give the universal arithmetic's bits: %s is %a, not %a, for %a, %a and %a",
                             names[op], t->results[op], expected, t->a, t->b, t->c);
        }
    return KERF_OK;
}

void kerf_universal_probe_answers(void *out) {
    trial *trials = out;
    const fenv_t mode = kerf_float_mode_enter();
    for (uint32_t i = 0; i < TRIALS; i++) {
        trials[i] = (trial){operand(i, 0), operand(i, 1), operand(i, 2), {0}};
        compute(trials[i].results, &trials[i], i);
    }
    kerf_float_mode_leave(&mode);
}

/* The device's trials are followed by the host's. */
static kerf_status run_trials(trial *trials, kerf_universal_gpu *self, kerf_gpu_memory *memory,
                              const kerf_observer *observer, kerf_error *err) {
    kerf_gpu *gpu = &self->gpu;
    kerf_universal_probe_answers(trials + TRIALS);
    for (trial *t = trials; t < trials + TRIALS; t++) *t = (trial){t[TRIALS].a, t[TRIALS].b, t[TRIALS].c, {0}};
    kerf_grid grid = {.blocks = {TRIALS / THREADS, 1, 1}, .threads = THREADS};
    KERF_TRY(kerf_universal_ask_probe(&grid.kernel, gpu, err));
    KERF_TRY(kerf_gpu_build(&gpu->device, observer, err));
    KERF_TRY(kerf_gpu_allocate(gpu, memory, TRIALS * sizeof *trials, "trials", err));
    grid.args.x = memory->address, grid.args.y = memory->address + offsetof(trial, results);
    grid.args.x_stride = grid.args.y_stride = sizeof *trials;
    KERF_TRY(gpu->ops->upload(gpu, memory->address, trials, memory->size, err));
    KERF_TRY(self->start(gpu, &grid, err));
    KERF_TRY(gpu->ops->download(gpu, trials, memory->address, memory->size, err));
    return gpu->ops->await(gpu, err);
}

kerf_status kerf_universal_probe(bool *lacks_only_fma, kerf_universal_gpu *self, const kerf_observer *observer,
                                 kerf_error *err) {
    *lacks_only_fma = false;
    trial *trials = calloc((size_t)2 * TRIALS, sizeof *trials);
    if (!trials) return kerf_fail_memory(err);
    kerf_gpu_memory memory = {0};
    const kerf_observer quiet = {observer ? observer->log : NULL, NULL, observer ? observer->user : NULL};
    kerf_status status = run_trials(trials, self, &memory, &quiet, err);
    if (status == KERF_OK) status = judge(lacks_only_fma, trials, err);
    kerf_gpu_free(&self->gpu, &memory);
    free(trials);
    return status;
}

kerf_status kerf_universal_ask_peaks(kerf_universal_gpu *self, kerf_error *err) {
    return ask(&self->peaks, &self->gpu, "peaks.h", KERF_GRID_THREADS, err);
}

/* `work` a second, over launches that follow one for warming up. */
static kerf_status measure(double *rate, kerf_universal_gpu *self, const kerf_grid *grid, double work,
                           kerf_error *err) {
    enum { PASSES = 4 };
    kerf_gpu *gpu = &self->gpu;
    KERF_TRY(self->start(gpu, grid, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    const uint64_t start = kerf_now_ns();
    for (int pass = 0; pass < PASSES; pass++) KERF_TRY(self->start(gpu, grid, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    *rate = work * PASSES * 1e9 / (double)(kerf_now_ns() - start);
    return KERF_OK;
}

static kerf_status measure_both(double *bandwidth, double *flops, kerf_universal_gpu *self, kerf_gpu_memory *memory,
                                kerf_error *err) {
    enum { CHUNKS = 64, BLOCK_BYTES = 16 * CHUNKS * KERF_GRID_THREADS, TURNS = 4096 };
    kerf_gpu *gpu = &self->gpu;
    /* A model may have left less free. A cache makes a smaller buffer seem faster. */
    uint32_t blocks = 4 * self->wanted_blocks;
    while (blocks > 16 && kerf_gpu_allocate(gpu, memory, (size_t)blocks * BLOCK_BYTES, "", NULL) == KERF_E_MEMORY)
        blocks /= 2;
    KERF_TRY(kerf_gpu_allocate(gpu, memory, (size_t)blocks * BLOCK_BYTES, "memory to measure", err));
    KERF_TRY(kerf_gpu_build(&gpu->device, NULL, err));
    KERF_TRY(gpu->ops->fill(gpu, memory->address, 0x5a, memory->size, err));
    kerf_grid grid = {self->peaks,
                      {blocks, 1, 1},
                      {.x = memory->address, .x_stride = BLOCK_BYTES, .width = CHUNKS},
                      KERF_GRID_THREADS};
    KERF_TRY(measure(bandwidth, self, &grid, (double)memory->size, err));
    grid.args.width = 0, grid.args.columns = KERF_MIN(TURNS, 8 * self->wanted_blocks), grid.args.number = 0.3F;
    return measure(flops, self, &grid, 16.0 * grid.args.columns * blocks * KERF_GRID_THREADS, err);
}

kerf_status kerf_universal_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err) {
    kerf_universal_gpu *self = (kerf_universal_gpu *)device;
    kerf_gpu_memory memory = {0};
    KERF_TRY(kerf_gpu_enter(&self->gpu, err));
    const kerf_status status = measure_both(bandwidth, flops, self, &memory, err);
    kerf_gpu_free(&self->gpu, &memory);
    return status;
}
