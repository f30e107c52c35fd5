#include <fenv.h>

#include "cpu/plain_kernels.h"
#include "device/cpu/probe.h"

static uint32_t probe(kerf_cpu_lister list) {
    uint32_t wrong = UINT32_MAX;
    assert_ok(kerf_cpu_probe(&wrong, machine_features(), list, &err));
    return wrong;
}

/* Only the plain kernels' features are claimed, so that no real kernel runs that the machine lacks. */
static size_t list_plain(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features, const kerf_problem *problem) {
    (void)features;
    return with_plain_kernels(out, 0, problem);
}

static uint32_t probe_plain(kerf_cpu_lister list) {
    uint32_t wrong = UINT32_MAX;
    assert_ok(kerf_cpu_probe(&wrong, KERF_CPU_AVX512 | KERF_CPU_AVX512_BF16 | KERF_CPU_AMX, list, &err));
    return wrong;
}

TEST(right_kernels_pass_in_any_rounding_mode) {
    assert_int_equal(fesetround(FE_UPWARD), 0);
    const uint32_t wrong = probe(kerf_cpu_kernels) | probe_plain(list_plain);
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
    assert_int_equal(wrong, 0);
    assert_true(plain_amx_take_count() > 0);
}

static void flip_last_bit(uint8_t *y, size_t stride, size_t rows, size_t floats) {
    y[(rows - 1) * stride + (floats - 1) * sizeof(float)] ^= 1;
}

static void wrong_for_few_tokens(const kerf_matmul *p) {
    kerf_bf16_dot_plain.run[KERF_DIRECT][KERF_BF16](p);
    if (p->tokens == 3) flip_last_bit(p->y, p->y_stride, p->tokens, p->out_features);
}

static void idle(const kerf_matmul *p) { (void)p; }

static void wrong_attention(const kerf_attention *a) {
    kerf_attention_plain.whole(a);
    flip_last_bit(a->y, a->y_stride, a->tokens, (size_t)a->heads * a->head_dim);
}

static size_t list_wrong_matmuls(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features,
                                 const kerf_problem *problem) {
    static const kerf_matmul_fn wrong[KERF_DTYPE_COUNT] = {[KERF_BF16] = wrong_for_few_tokens, [KERF_Q6_K] = idle};
    const size_t count = list_plain(out, features, problem);
    for (kerf_cpu_kernel *k = out; k < out + count; k++)
        if (k->needs == KERF_CPU_AVX512_BF16 || (k->needs == KERF_CPU_AMX && problem->dtype == KERF_Q6_K))
            k->matmuls = wrong;
    return count;
}

static size_t list_wrong_attention(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features,
                                   const kerf_problem *problem) {
    static const kerf_attention_kernels wrong = {.whole = wrong_attention};
    const size_t count = list_plain(out, features, problem);
    if (out[count - 1].attention == &kerf_attention_plain) out[count - 1].attention = &wrong;
    return count;
}

TEST(one_wrong_bit_blames_that_kernels_feature_and_no_other) {
    assert_int_equal(probe_plain(list_wrong_matmuls), KERF_CPU_AVX512_BF16 | KERF_CPU_AMX);
    assert_int_equal(probe_plain(list_wrong_attention), KERF_CPU_AMX);
}

/* They share its row kernels. */
TEST(an_extensions_kernels_go_with_those_of_its_instruction_set) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const uint32_t features = ~(uint32_t)(KERF_CPU_AVX2 | KERF_CPU_AVX512 | KERF_CPU_NEON);
    assert_int_equal(kerf_cpu_kernels(kernels, features, &(kerf_problem){"linear", KERF_Q4_0, 16, .n = 256, .k = 256}),
                     1);
    assert_int_equal(kerf_cpu_kernels(kernels, features, &(kerf_problem){"attention_bf16", KERF_F16, 16, .n = 256}), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(right_kernels_pass_in_any_rounding_mode),
        cmocka_unit_test(one_wrong_bit_blames_that_kernels_feature_and_no_other),
        cmocka_unit_test(an_extensions_kernels_go_with_those_of_its_instruction_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
