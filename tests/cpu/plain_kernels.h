/* The kernels that were compiled over plain_units.h, as more siblings. */
#ifndef KERF_TESTS_CPU_PLAIN_KERNELS_H
#define KERF_TESTS_CPU_PLAIN_KERNELS_H

#include "cpu/harness.h"
#include "cpu/plain_amx.h"

extern const kerf_matmul_kernels kerf_float_plain, kerf_bf16_dot_plain, kerf_amx_bf16_plain, kerf_amx_int8_plain;
extern const kerf_attention_kernels kerf_attention_plain;

/* As kerf_cpu_kernels, and then those. */
static inline size_t with_plain_kernels(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features,
                                        const kerf_problem *problem) {
    static const struct {
        const char *name;
        const kerf_matmul_kernels *kernels;
        uint32_t needs;
    } matmuls[] = {{"plain AVX-512", &kerf_float_plain, KERF_CPU_AVX512},
                   {"plain vdpbf16ps", &kerf_bf16_dot_plain, KERF_CPU_AVX512_BF16},
                   {"plain AMX bf16", &kerf_amx_bf16_plain, KERF_CPU_AMX},
                   {"plain AMX int8", &kerf_amx_int8_plain, KERF_CPU_AMX}};
    size_t count = kerf_cpu_kernels(out, features, problem);
    kerf_cpu_kernel plain = out[0];
    plain.sibling.is_reference = false;
    for (size_t i = 0; plain.kind == KERF_FAMILY_MATMUL && i < KERF_COUNT(matmuls) * KERF_MATMUL_FORMS; i++) {
        plain.sibling.name = matmuls[i / KERF_MATMUL_FORMS].name, plain.needs = matmuls[i / KERF_MATMUL_FORMS].needs;
        plain.matmuls = matmuls[i / KERF_MATMUL_FORMS].kernels->run[i % KERF_MATMUL_FORMS];
        if (plain.matmuls[problem->dtype]) out[count++] = plain;
    }
    if (strcmp(problem->op, "attention_bf16") == 0) {
        plain.sibling.name = plain.sibling.pick.kernel_source = "plain AMX";
        plain.needs = KERF_CPU_AMX, plain.attention = &kerf_attention_plain;
        out[count++] = plain;
    }
    return count;
}

static inline size_t all_kernels_for(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], const char *family, kerf_dtype type) {
    return with_plain_kernels(out, machine_features(), &(kerf_problem){family, type, 16, .n = 256, .k = 256});
}

#endif
