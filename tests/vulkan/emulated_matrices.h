/* Mesa 22.3's software device has no cooperative matrices. This gives a Vulkan device some in plain GLSL, in place of
   matrices.inc, so that the kernels which use them are tested without a card. */
#ifndef KERF_TESTS_VULKAN_EMULATED_MATRICES_H
#define KERF_TESTS_VULKAN_EMULATED_MATRICES_H

#include <xxhash.h>

#include "device/vulkan/vulkan.h"
#include "support/test.h"

static const char emulated_declarations[] = "#define ELEMENTS (MATRIX_M * MATRIX_N / SUBGROUP_THREADS)\n"
                                            "#define SUBGROUP (THREAD / SUBGROUP_THREADS)\n"
                                            "#define Levels uvec2\n"
                                            "#define Codes uvec2\n"
                                            "struct Dots { int of[ELEMENTS]; };\n"
                                            "Dots dots_of(int value);\n"
                                            "Dots load(uint at, bool by_row);\n"
                                            "Dots add_products(Levels a, Codes b, Dots c);\n"
                                            "void store(uint at, uint stride, Dots c);\n"
                                            "#define load_levels(array, at, stride) uvec2(at, stride)\n"
                                            "#define load_codes load_levels\n"
                                            "#define load_by_row(array, at) load(at, true)\n"
                                            "#define load_by_column(array, at) load(at, false)\n"
                                            "#define store_dots(array, at, stride, dots) store(at, stride, dots)\n"
                                            "#define element(dots, i) dots.of[i]\n";

/* These follow the kernel, whose `memory` they use. */
static const char emulated_definitions[] =
    "#ifdef ELEMENTS\n"
    "#define EACH_ELEMENT ROLLED for (uint e = 0; e < ELEMENTS; e++)\n"
    "#define ROW ((e * SUBGROUP_THREADS + THREAD % SUBGROUP_THREADS) / MATRIX_N)\n"
    "#define COLUMN ((e * SUBGROUP_THREADS + THREAD % SUBGROUP_THREADS) % MATRIX_N)\n"
    "Dots dots_of(int value) { Dots c; EACH_ELEMENT c.of[e] = value; return c; }\n"
    "Dots load(uint at, bool by_row) {\n"
    "    Dots c;\n"
    "    EACH_ELEMENT { const uint i = by_row ? ROW : COLUMN; c.of[e] = int(memory[at + i / 4][i % 4]); }\n"
    "    return c;\n"
    "}\n"
    "Dots add_products(Levels a, Codes b, Dots c) {\n"
    "    EACH_ELEMENT ROLLED for (uint k = 0; k < MATRIX_K / 4; k++)\n"
    "        c.of[e] = dot_bytes(memory[a.x + ROW * a.y + k / 4][k % 4] & LEVEL_MASK,\n"
    "                            memory[b.x + COLUMN * b.y + k / 4][k % 4], c.of[e]);\n"
    "    return c;\n"
    "}\n"
    "void store(uint at, uint stride, Dots c) {\n"
    "    EACH_ELEMENT memory[at + COLUMN * stride + ROW / 4][ROW % 4] = uint(c.of[e]);\n"
    "}\n"
    "#endif\n";

static kerf_glsl_compile_fn *real_compiler;
static _Thread_local const kerf_glsl_job *real_job;

static const char *find_emulated(const char *name) {
    return strcmp(name, "matrices.inc") == 0 ? emulated_declarations : real_job->find(name);
}

static bool compile_emulated_job(const kerf_glsl_job *job) {
    kerf_buffer source = {0};
    kerf_buffer_printf(&source, "%s%s", job->source, emulated_definitions);
    real_job = job;
    const bool ran =
        !source.failed && real_compiler(&(kerf_glsl_job){source.data, find_emulated, job->take, job->user});
    kerf_buffer_free(&source);
    return ran;
}

static kerf_status compile_emulated(const kerf_gpu *gpu, kerf_buffer *code, const char *source, kerf_error *err) {
    (void)gpu;
    return kerf_vulkan_compiler_run(code, compile_emulated_job, source, err);
}

/* The device then probes them. Matrices with any other `level_mask` than all ones are faulty. */
static void emulate_matrices(kerf_device *device, kerf_matrix_shape s, uint32_t level_mask,
                             const kerf_observer *observer) {
    static kerf_gpu_ops ops;
    kerf_gpu *gpu = (kerf_gpu *)device;
    assert_ok(kerf_vulkan_compiler_open(&real_compiler, &err));
    ops = *gpu->ops, ops.compile = compile_emulated, gpu->ops = &ops;
    kerf_vulkan_of(gpu)->matrices = s;
    gpu->preamble = kerf_arena_printf(&gpu->arena,
                                      "%.*s#define MATRIX_M %uu\n#define MATRIX_N %uu\n#define MATRIX_K %uu\n"
                                      "#define SUBGROUP_THREADS %uu\n#define LEVEL_MASK %#xu\n",
                                      (int)(strstr(gpu->preamble, "#define MATRIX_M") - gpu->preamble), gpu->preamble,
                                      s.m, s.n, s.k, s.subgroup, level_mask);
    gpu->revision = XXH3_64bits_withSeed(gpu->preamble, strlen(gpu->preamble), gpu->revision);
    assert_ok(kerf_vulkan_probe_matrices(kerf_vulkan_of(gpu), observer, &err));
}

#endif
