#include "program.h"

#include "tools/trial.h"

static const kerf_json *case_named(const kerf_json *report, const char *name) {
    for (size_t i = 0; i < length_of(report, "cases"); i++)
        if (strcmp(text_of(item_of(report, "cases", i), "name"), name) == 0) return item_of(report, "cases", i);
    test_fail(__FILE__, __LINE__, "no case '%s'", name);
}

#define assert_case(report, name, result) assert_string_equal(text_of(case_named(report, name), "result"), result)

TEST(every_way_of_running_is_tried) {
    const kerf_json *report = KERF_JSON("", "check", tiny_model_write("model", NULL));
    assert_true(truth_of(report, "identical"));
    assert_true(count_of(report, "prompt_tokens") > 128);
    const char *const names[] = {"threads 1",      "threads 2",     "threads 3",
                                 "threads 7",      "chunk 1",       "chunk 7",
                                 "chunk 512",      "batch of 3",    "batch of 8, joined late",
                                 "fusion off",     "random plan 3", "isa portable",
                                 "drafts accepted"};
    for (size_t i = 0; i < KERF_COUNT(names); i++) {
        assert_case(report, names[i], "identical");
        assert_string_equal(text_of(case_named(report, names[i]), "logits_hash"),
                            text_of(case_named(report, "baseline"), "logits_hash"));
    }
    assert_string_equal(text_of(case_named(report, "drafts accepted"), "detail"), "4 of 4 accepted");
    assert_string_equal(text_of(case_named(report, "drafts rejected in turn"), "detail"), "3 of 4 accepted");
    assert_case(report, "drafts in a batch", "identical");
    assert_case(report, "drafts, then a prompt", "identical");
    assert_string_equal(text_of(case_named(report, "long drafts rejected"), "detail"), "8 of 9 accepted");
    assert_case(report, "long drafts in a batch", "identical");
    assert_case(report, "launches as planned", "identical");
    assert_case(report, "prefix cache cold", "identical");
    assert_string_equal(text_of(case_named(report, "prefix cache warm"), "detail"), "128 tokens reused");
    assert_string_equal(text_of(case_named(report, "prefix cache half warm"), "detail"), "64 tokens reused");
#ifdef __x86_64__
    assert_case(report, "isa neon", "skipped");
#else
    assert_case(report, "isa avx2", "skipped");
#endif
}

TEST(other_families_hold) {
    const tiny_model models[] = {{.family = "mistral", .window = 40},
                                 {.family = "qwen2", .window = 9, .type = KERF_F16},
                                 {.family = "qwen3", .tied = true, .type = KERF_BF16},
                                 {.family = "gemma3", .window = 9, .tied = true},
                                 {.family = "gemma4", .layers = 3, .window = 9, .shared_layers = 1, .experts = 4},
                                 {.family = "qwen3_5_moe", .ffn = 32, .fused_experts = true},
                                 {.family = "mixtral", .ffn = 32, .type = KERF_BF16},
                                 {.family = "gpt2"}};
    for (size_t i = 0; i < KERF_COUNT(models); i++)
        assert_has(KERF_TEXT("", "check", tiny_model_write(models[i].family, &models[i])), " 0 different");
}

TEST(a_draft_model_may_be_the_baseline) {
    const char *model = tiny_model_write("model", NULL);
    assert_has(KERF_TEXT("", "check", model, "--draft", model, "--draft-length", "2"), " 0 different");
}

TEST(a_hybrid_holds_with_its_own_head) {
    const char *model =
        tiny_model_write("hybrid", &(tiny_model){"qwen3_5", .hidden = 32, .ffn = 32, .draft_head = true});
    const kerf_json *report = KERF_JSON("", "check", model, "--draft", "mtp");
    assert_true(truth_of(report, "identical"));
    assert_case(report, "drafts from the source", "identical");
    assert_string_equal(text_of(case_named(report, "prefix cache warm"), "detail"), "128 tokens reused");
}

TEST(a_short_context_skips_what_it_cannot_show) {
    const char *model = tiny_model_write("model", NULL);
    const kerf_json *report = KERF_JSON("", "check", model, "--context", "24", "--no-fusion", "--plans", "0");
    assert_case(report, "prefix cache warm", "skipped");
    assert_case(report, "fusion on", "identical");
    assert_exits(1, "needs a context of", KERF("", "check", model, "--context", "4"));
}

TEST(a_lever_whose_kernels_agree_keeps_the_promise) {
    const outcome result = KERF("", "check", tiny_model_write("model", NULL), "--lever", "bf16_attention", "--json");
    require(result.status == 0, "check exited with %d: %s", result.status, result.err);
    assert_true(truth_of(parsed(result.out), "reproducible"));
}

TEST(a_kernel_that_rounds_otherwise_is_noticed) {
    const outcome result = KERF("", "check", tiny_model_write("model", NULL), "--lever", "fast_exp", "--json");
    require(result.status == 1, "check exited with %d: %s", result.status, result.err);
    const kerf_json *report = parsed(result.out);
    assert_false(truth_of(report, "identical"));
    assert_false(truth_of(report, "reproducible"));
    assert_case(report, "threads 3", "identical");
    assert_case(report, "lever picks reversed", "different");
    assert_has(text_of(case_named(report, "lever picks reversed"), "detail"), "the logits first differ at position");
    size_t noticed = 0;
    for (int i = 1; i <= 3; i++) {
        const kerf_json *item = case_named(report, kerf_arena_printf(&kept_texts, "random plan %d", i));
        noticed += strcmp(text_of(item, "result"), "different") == 0;
    }
    assert_true(noticed > 0);
}

TEST(one_bit_of_any_result_is_a_difference) {
    const kerf_outcome baseline = {.end = 9};
    kerf_outcome others[] = {baseline, baseline, baseline, baseline, baseline, baseline};
    others[1].logits[0] = 1;
    others[2].tokens[8] = 1;
    others[3].logprobs[4] = 1;
    others[4].end = 8;
    others[5].logits_hash[0] = '1';
    const char *const words[] = {"",
                                 "logits first differ at position 0",
                                 "tokens drawn first differ at position 8",
                                 "log-probabilities first differ at position 4",
                                 "lengths",
                                 "logits_hash"};
    for (size_t i = 0; i < KERF_COUNT(others); i++) {
        char detail[96] = "";
        assert_int_equal(kerf_outcome_differs(detail, sizeof detail, &others[i], &baseline), i > 0);
        assert_has(detail, words[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_running_is_tried),
        cmocka_unit_test(other_families_hold),
        cmocka_unit_test(a_draft_model_may_be_the_baseline),
        cmocka_unit_test(a_hybrid_holds_with_its_own_head),
        cmocka_unit_test(a_short_context_skips_what_it_cannot_show),
        cmocka_unit_test(a_lever_whose_kernels_agree_keeps_the_promise),
        cmocka_unit_test(a_kernel_that_rounds_otherwise_is_noticed),
        cmocka_unit_test(one_bit_of_any_result_is_a_difference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
