/* Keys, values, queries and weights past the range of the type that the GPU rounds them to. */
#include "cpu/overflow.h"
#include "cuda/plan_variants.h"

TEST(an_overflow_is_held_or_fails_its_request_alone) { assert_overflows_are_held_or_fail("cuda"); }

/* The second layer's cache carries the first one's NaN to later positions. */
TEST(a_query_is_rounded_like_a_key) {
    const char *folder = overflow_model_write(2, 'q', 60000);
    assert_fails_alone(folder, (kerf_engine_options){.device = "cuda", .quant = "bf16", .kv_cache_dtype = "f16"});
    assert_holds(folder, (kerf_engine_options){.device = "cuda", .quant = "bf16", .kv_cache_dtype = "bf16"});
}

TEST(an_f32_weight_past_f16_is_refused) {
    kerf_model *model = test_model_open(overflow_model_write(1, 'v', 70000));
    assert_refused(test_engine_try(model, (kerf_engine_options){.device = "cuda"}, &err), KERF_E_UNSUPPORTED,
                   "v_proj.weight has a value past the range of f16");
    kerf_model_free(model);
}

static void assert_nan_from_the_overflow(fixture *r, const variant *w, const uint64_t sound[ROWS]) {
    const uint32_t output = r->graph->section_start[KERF_EPILOGUE] - 1, width = r->graph->nodes[output].width;
    kerf_program *program = w->programs[KERF_BODY];
    for (uint32_t position = 0; position < ROWS; position += w->rows) {
        kerf_span span;
        const kerf_step step = step_of(&span, r, position, KERF_MIN(w->rows, ROWS - position));
        assert_ok(kerf_device_run(r->device, program, &step, test_all_groups(program->plan), &err));
        for (uint32_t row = 0, at = position; row < step.rows; row++, at++) {
            const float *values = r->device->ops->read(r->device, program, output, row);
            require(at < OVERFLOW_AT ? XXH3_64bits(values, width * sizeof *values) == sound[at] : isnan(*values),
                    "%u rows, %s: position %u", w->rows, w->kernel ? w->kernel : "usual kernels", at);
        }
    }
}

/* After each, a sound text must give its bytes in the pages that now hold NaN. */
TEST(each_sibling_gives_nan_from_that_position_on_and_the_same_bytes_before) {
    static const char *const kernels[] = {"row_plain", "row_shared", "prefill_w4", "prefill_w8", "prefill_wgmma"};
    static const uint32_t chunks[] = {ROWS, 7};
    for (uint32_t i = 0; i < 8; i++) {
        fixture r = {0};
        plan_fixture(&r, overflow_model_write(1 + i / 4, "kv"[i % 2], -60000), "cuda", "bf16",
                     i / 2 % 2 ? "q8_0" : "f16");
        load_fixture(&r);
        for (size_t k = 0; k < KERF_COUNT(kernels) * KERF_COUNT(chunks); k++)
            add_variant(&r, chunks[k % 2], kernels[k / 2]);
        for (uint32_t at = 0; at < ROWS; at++) r.tokens[at] %= OVERFLOW_TOKEN;
        uint64_t sound[ROWS], after[ROWS];
        hash_rows(sound, &r, r.variants);
        for (const variant *w = r.variants; w < r.variants + r.variant_count; w++) {
            const int32_t token = r.tokens[OVERFLOW_AT];
            r.tokens[OVERFLOW_AT] = OVERFLOW_TOKEN;
            assert_nan_from_the_overflow(&r, w, sound);
            r.tokens[OVERFLOW_AT] = token;
            hash_rows(after, &r, w);
            assert_memory_equal(after, sound, sizeof sound);
        }
        close_fixture(&r);
    }
}

int main(void) {
    need_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overflow_is_held_or_fails_its_request_alone),
        cmocka_unit_test(a_query_is_rounded_like_a_key),
        cmocka_unit_test(an_f32_weight_past_f16_is_refused),
        cmocka_unit_test(each_sibling_gives_nan_from_that_position_on_and_the_same_bytes_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
