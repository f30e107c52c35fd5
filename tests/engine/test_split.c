/* One model on several CPU devices gives the bytes of one. */
#include <stdio.h>

#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

static void compare(const tiny_model *tiny, const kerf_engine_options *splits, size_t count) {
    static test_result expected[TEST_MIX];
    kerf_model *model = test_model_open(tiny_model_write(tiny->family, tiny));
    kerf_engine *whole = test_engine_open(model, (kerf_engine_options){.chunk = 40, .quant = splits->quant});
    test_mix_run(expected, whole, true);
    for (size_t s = 0; s < count; s++) {
        kerf_engine_options options = splits[s];
        options.chunk = 40, options.quant = splits->quant;
        kerf_engine *split = test_engine_open(model, options);
        char what[128];
        snprintf(what, sizeof what, "%s, %s", tiny->family, split->info.placement);
        require(split->executor->shard_count > 1, "%s is not split", what);
        test_mix_compare(expected, split, true, what);
        const kerf_engine_stats stats = test_engine_stats(split);
        if (split->speculation.drafter && split->speculation.drafter->executor) /* a random head guesses wrong */
            assert_true((tiny->draft_head ? stats.drafted_tokens : stats.accepted_tokens) > 0);
        assert_string_equal(split->info.system_fingerprint, whole->info.system_fingerprint);
        require(options.split || split->info.weight_bytes == whole->info.weight_bytes,
                "%s holds a weight twice, or not at all", what);
        if (!options.split || !split->info.state_bytes) assert_int_equal(split->info.kv_bytes, whole->info.kv_bytes);
        if (options.split) assert_true(split->info.shares[0]->weight_bytes < whole->info.weight_bytes);
        kerf_engine_free(split);
    }
    kerf_engine_free(whole);
    kerf_model_free(model);
}

TEST(layers_may_be_on_any_device) {
    static const tiny_model families[] = {
        {"llama", .layers = 4, .tied = true},
        {"gpt2", .layers = 4, .hidden = 60, .ffn = 75, .heads = 3, .tied = true},
        {"qwen2", KERF_BF16, .layers = 4, .window = 20},
        {"gemma3", .layers = 4, .window = 20},
        {"lfm2", .layers = 4},
        {"qwen3_5", .layers = 4},
    };
    static const kerf_engine_options splits[] = {
        {.device = "cpu,cpu"},
        {.device = "cpu,cpu,cpu", .gpu_layers = "1,1,1", .draft = "ngram", .draft_length = 3},
        {.device = "cpu,cpu", .gpu_layers = "1,3", .flags = KERF_ENGINE_NO_FUSION},
    };
    for (size_t i = 0; i < KERF_COUNT(families); i++) compare(&families[i], splits, KERF_COUNT(splits));
}

TEST(experts_may_be_apart_from_their_layers) {
    static const tiny_model families[] = {{"qwen3_moe", .layers = 3}, {"gemma4", .layers = 4, .experts = 8}};
    static const kerf_engine_options splits[] = {
        {.device = "cpu,cpu", .cpu_experts = "99", .quant = "q8_0"},
        {.device = "cpu,cpu", .gpu_layers = "0,2", .cpu_experts = "2"},
        {.device = "cpu,cpu", .gpu_layers = "0,3", .cpu_experts = "3", .flags = KERF_ENGINE_NO_FUSION},
    };
    for (size_t i = 0; i < KERF_COUNT(families); i++) compare(&families[i], splits, KERF_COUNT(splits));
}

TEST(rows_may_be_on_any_device) {
    static const tiny_model families[] = {
        {"llama", .hidden = 128, .ffn = 256, .tied = true},
        {"gpt2", .hidden = 60, .ffn = 75, .heads = 3},
        {"qwen3_5_moe", .layers = 2, .ffn = 128},
    };
    static const kerf_engine_options splits[] = {
        {.device = "cpu,cpu", .split = "rows"},
        {.device = "cpu,cpu,cpu", .split = "rows", .draft = "ngram", .draft_length = 3},
    };
    for (size_t i = 0; i < KERF_COUNT(families); i++) compare(&families[i], splits, KERF_COUNT(splits));
    compare(&(tiny_model){"qwen3_5", .layers = 4, .ffn = 256, .draft_head = true},
            &(kerf_engine_options){.device = "cpu,cpu", .split = "rows", .draft = "mtp", .draft_length = 2}, 1);
    kerf_model *model = test_model_open(tiny_model_write("rows", families));
    const kerf_engine_options pinned = {.device = "cpu,cpu", .split = "rows", .gpu_layers = "1"};
    assert_refused(test_engine_try(model, pinned, &err), KERF_E_ARGUMENT, "leave out gpu-layers");
    kerf_model_free(model);
}

/* CPUs would gain nothing, so the test says that steps of one row already compute for as long as they read. */
TEST(microbatches_overlap_and_change_no_bit) {
    static const tiny_model families[] = {{"qwen2", .layers = 3, .window = 20},
                                          {"qwen3_5_moe", .layers = 3, .draft_head = true}};
    static test_result expected[TEST_MIX];
    for (size_t i = 0; i < KERF_COUNT(families); i++) {
        kerf_model *model = test_model_open(tiny_model_write("overlap", &families[i]));
        const kerf_engine_options options = {.device = "cpu,cpu,cpu",
                                             .gpu_layers = "1,1,1",
                                             .chunk = 40,
                                             .draft = i ? "mtp" : "none",
                                             .draft_length = 2 * i};
        kerf_engine *whole = test_engine_open(model, options), *cut = test_engine_open(model, options);
        assert_true(!cut->executor->overlap.hidden && cut->executor->overlap.break_even == 0);
        assert_ok(kerf_executor_overlap_from(cut->executor, 1, &err));
        test_mix_run(expected, whole, true);
        test_mix_compare(expected, cut, true, families[i].family);
        assert_true(test_engine_stats(cut).copies > test_engine_stats(whole).copies);
        static test_result one, other;
        const kerf_request_options last_row = {
            .flags = KERF_REQUEST_LOGITS_HASH,
            .prompt = (const int32_t[]){5, 4, 3, 2, 1, 9, 8, 7, 6},
            .prompt_count = 9,
            .max_tokens = 1,
            .sampling = &(kerf_sampling){sizeof(kerf_sampling), .given = KERF_GIVEN_TEMPERATURE}};
        test_run(&one, whole, last_row), test_run(&other, cut, last_row);
        test_require_same(&one, &other, "the last row alone");
        assert_int_equal(cut->executor->overlap.skipped > 0, !families[i].draft_head);
        kerf_engine_free(whole), kerf_engine_free(cut);
        kerf_model_free(model);
    }
}

TEST(layers_stay_with_the_cache_that_they_read) {
    const tiny_model tiny = {"gemma4", .layers = 8, .shared_layers = 2, .input_width = 32};
    compare(&tiny, (kerf_engine_options[]){{.device = "cpu,cpu"}, {.device = "cpu,cpu,cpu"}}, 2);
    kerf_model *model = test_model_open(tiny_model_write("shared", &tiny));
    const kerf_engine_options options = {.device = "cpu,cpu", .gpu_layers = "7,1"};
    assert_refused(test_engine_try(model, options, &err), KERF_E_ARGUMENT, "to 7 share keys and values");
    kerf_model_free(model);
}

TEST(a_draft_model_drafts_for_a_split_one) {
    const tiny_model tiny = {"llama", .layers = 3};
    const kerf_engine_options split = {
        .device = "cpu,cpu", .gpu_layers = "1,1", .draft = tiny_model_write("draft", &tiny), .draft_length = 3};
    compare(&tiny, &split, 1);
}

TEST(a_step_issues_what_its_plan_states) {
    kerf_model *model = test_model_open(tiny_model_write("counted", &(tiny_model){"mixtral", .tied = true}));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.device = "cpu,cpu", .cpu_experts = "2"});
    kerf_plan_report *report = NULL;
    assert_ok(
        kerf_inspect_plan(&report, engine, &(kerf_plan_options){sizeof(kerf_plan_options), 1, "prefill", NULL}, &err));
    uint32_t sends = 0;
    for (uint32_t i = 0; i < report->group_count; i++) {
        const kerf_plan_group *group = report->groups[i];
        sends += strcmp(group->rule, "send") == 0;
        if (strcmp(group->rule, "receive") != 0) continue;
        assert_int_equal(group->input_count, 1);
        assert_string_equal(report->groups[group->inputs[0]]->rule, "send");
        assert_int_not_equal(report->groups[group->inputs[0]]->share, group->share);
    }
    assert_int_equal(sends, 2 + 2 * 3); /* the embedding and the first layer's output; three for a layer's experts */
    static test_result result;
    test_run(&result, engine, (kerf_request_options){.prompt = (int32_t[]){1}, .prompt_count = 1, .max_tokens = 1});
    assert_int_equal(test_engine_stats(engine).launches, report->launches);
    assert_int_equal(test_engine_stats(engine).copies, report->copies);
    kerf_plan_report_free(report);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_may_be_on_any_device),
        cmocka_unit_test(experts_may_be_apart_from_their_layers),
        cmocka_unit_test(rows_may_be_on_any_device),
        cmocka_unit_test(microbatches_overlap_and_change_no_bit),
        cmocka_unit_test(layers_stay_with_the_cache_that_they_read),
        cmocka_unit_test(a_draft_model_drafts_for_a_split_one),
        cmocka_unit_test(a_step_issues_what_its_plan_states),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
