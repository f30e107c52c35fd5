/* Attention on gathered caches, and routing by sigmoids. The conformance tests compare their values with transformers.
 */
#include "cpu/harness.h"
#include "device/cpu/emit/tile_op.h"
#include "support/fixture.h"
#include "support/tiny_model.h"

/* Every stripe gets a second batch. */
enum { POSITIONS = 560, PAGES = POSITIONS / KERF_PAGE_POSITIONS + 1, HIDDEN = 32, MOST_ROWS = 140 };

typedef float hidden_states[POSITIONS][HIDDEN];

/* Prompt chunks, and then the last positions `rows` at a time. */
static void run(hidden_states out, const char *model, const char *isa, uint32_t threads, uint32_t rows) {
    uint32_t pages[PAGES];
    int32_t tokens[POSITIONS];
    for (uint32_t i = 0; i < PAGES; i++) pages[i] = i * threads * 5 % PAGES;
    for (int i = 0; i < POSITIONS; i++) tokens[i] = (int32_t)(kerf_mix64((uint64_t)i) % 320);
    test_fixture r;
    test_fixture_open(&r, model, NULL, (kerf_device_options){"cpu", isa, .threads = threads}, NULL);
    test_fixture_plan_with(&r, NULL, KERF_MODE_PREFILL, 1, MOST_ROWS);
    assert_ok(test_fixture_compile(&r, PAGES, 1, &err));
    for (kerf_span span = {.pages = {pages}}; span.position < POSITIONS; span.position += span.rows) {
        const uint32_t left = POSITIONS - span.position;
        span.rows = left <= 10 ? rows : KERF_MIN(left - 10, MOST_ROWS - rows);
        const kerf_step step = {span.rows, tokens + span.position, &span, .span_count = 1};
        assert_ok(kerf_device_run(r.device, r.program, &step, test_all_groups(r.program->plan), &err));
        for (uint32_t i = 0; i < span.rows; i++)
            memcpy(out[span.position + i], test_fixture_output(&r, i), sizeof *out);
    }
    test_fixture_close(&r);
}

TEST(no_kernel_chunk_or_sharing_moves_a_bit) {
    static const tiny_model models[] = {
        {"deepseek_v3", .layers = 1, .hidden = HIDDEN, .heads = 35, .context = POSITIONS,
         .extra_config = "\"kv_lora_rank\": 32, \"v_head_dim\": 32, \"q_lora_rank\": null"},
        {"qwen4", .layers = 1, .hidden = HIDDEN, .heads = 6, .context = POSITIONS,
         .extra_config = "\"full_attention_interval\": 1, \"indexer_budget\": 100"},
    };
    static hidden_states expected, actual;
    const char *isas[KERF_ISA_LIMIT];
    const size_t count = kerf_device_isas(isas);
    for (size_t m = 0; m < KERF_COUNT(models); m++) {
        const char *model = tiny_model_write("model", &models[m]);
        run(expected, model, "portable", 1, 10);
        require(isfinite(expected[POSITIONS - 1][0]) && expected[POSITIONS - 1][0] != 0, "the output is empty");
        for (size_t i = 0; i < count; i++) {
            if (i == 0 && count > 1) continue;
            run(actual, model, isas[i], 5, i % 2 ? 1 : 2);
            require(memcmp((const void *)actual, (const void *)expected, sizeof actual) == 0, "%s differs with %s",
                    models[m].family, isas[i]);
        }
    }
}

static void assert_route(kerf_params params, const float *logits, const float *biases, const float expected[4]) {
    float route[4];
    params.experts = 6, params.top_k = 2;
    kerf_sigmoid_route_row(route, logits, biases, &(kerf_node){.params = params});
    for (size_t i = 0; i < 4; i++)
        require(isnan(expected[i]) ? isnan(route[i]) : fabsf(route[i] - expected[i]) < 1e-6F, "entry %zu is %g", i,
                route[i]);
}

TEST(biases_and_groups_choose_the_experts_but_do_not_weigh_them) {
    const float third = -logf(2), logits[] = {9, -9, 0, 0, third, 0}, sunk[] = {-200, -200, -200, -200, -200, -200};
    assert_route((kerf_params){.scale = 2}, logits, (const float[]){-1, 0, 0, 0, 0.3F, 0},
                 (const float[]){4, 2, 2.0F / 3, 1});
    assert_route((kerf_params){.scale = 1, .normalize = true, .groups = 3, .top_groups = 1}, logits,
                 (const float[]){0, 0, 0, 0, 0, 0.2F}, (const float[]){5, 4, 0.6F, 0.4F});
    assert_route((kerf_params){.scale = 1, .normalize = true}, sunk, NULL, (const float[]){0, 1, 0.5F, 0.5F});
    assert_route((kerf_params){.scale = 1}, logits, (const float[]){0, 0, NAN, 0, 0, 0},
                 (const float[]){0, 1, NAN, NAN});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_kernel_chunk_or_sharing_moves_a_bit),
        cmocka_unit_test(biases_and_groups_choose_the_experts_but_do_not_weigh_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
