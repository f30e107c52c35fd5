/* Whatever the mode, the rule and the way through the slots, a position has the bytes that one pass gives it, and the
   launches and copies are those that the rules state. */
#include "cuda/gpu.h"
#include "support/slot_checks.h"

static const kerf_device_options gpu = {.name = "cuda"};
static bool few;

/* Returns a rule with selectors if the plan has one, so that all of them get taken. */
static const kerf_rule *plan_for(test_fixture *r, kerf_mode mode, bool fused) {
    kerf_planner planner = test_fixture_planner(r);
    planner.policy.reference_only = !fused;
    assert_ok(kerf_plan_build(&r->plan, &r->arena, &planner, KERF_BODY, mode, LENGTH, LENGTH, &err));
    for (uint32_t g = 0; g < r->plan.group_count; g++)
        if (r->plan.groups[g].rule->selector_count) return r->plan.groups[g].rule;
    return NULL;
}

/* A mode's kernels are sized for its usual spans, but take any. Only multi_seq needs one row of each sequence. */
static void try_model(const tiny_model *tiny) {
    static const kerf_mode modes[] = {KERF_MODE_VERIFY_BATCH, KERF_MODE_PREFILL, KERF_MODE_VERIFY, KERF_MODE_MULTI_SEQ};
    const char *model = tiny_model_write("model", tiny);
    run_in_one_pass(model, gpu);
    test_fixture r;
    test_fixture_open(&r, model, NULL, gpu, NULL);
    for (size_t i = 0; i < (few ? 1 : 2 * KERF_COUNT(modes)); i++)
        run_with_drafts(&r, plan_for(&r, modes[i / 2], i % 2));
    test_fixture_close(&r);
}

TEST(every_way_through_the_slots_gives_the_same_bytes) {
    try_model(&(tiny_model){"qwen3_5", .hidden = HIDDEN, .key_dim = 128, .value_dim = 128});
    for (size_t m = 0; m < KERF_COUNT(models) && !few; m++) try_model(&models[m]);
}

#define MINE(op, rest)                                                                                          \
    "schema = 1\n[[rule]]\nid = 'mine'\npattern = [{op = '" op "'}]\nkernels = ['" op "']\nemitter = 'state'\n" \
    "rows = [1, 8192]\nmodes = ['verify_batch']\nnumerics = 'reference'\npriority = 500\ncite = 'mine.toml'\n" rest

TEST(a_users_rule_is_followed_or_refused) {
    static const char *const texts[] = {
        MINE("gated_delta", "repeat = 'per_run'\nrun = [{launches = [{kernel = 'gated_delta', repeat = 'per_seq'}]}]"),
        MINE("convolve", "repeat = 'once'\ncopies = 'per_row_but_last'"),
    };
    const char *model = tiny_model_write("model", models);
    run_in_one_pass(model, gpu);
    for (size_t i = 0; i < KERF_COUNT(texts); i++) {
        test_fixture r;
        test_fixture_open(&r, model, NULL, gpu, test_write_text("mine.toml", texts[i]));
        const kerf_rule *with_selectors = plan_for(&r, KERF_MODE_VERIFY_BATCH, false);
        const kerf_error *cause = kerf_plan_refusal(&r.plan, "mine");
        require(i == 0 ? !cause : cause && strstr(cause->message, "with a copy after each row"), "case %zu", i);
        run_with_drafts(&r, with_selectors);
        test_fixture_close(&r);
    }
}

int main(int count, char **words) {
    need_gpu();
    few = count > 1 && strcmp(words[1], "few") == 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_through_the_slots_gives_the_same_bytes),
        cmocka_unit_test(a_users_rule_is_followed_or_refused),
    };
    if (few) cmocka_set_test_filter("every_way*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
