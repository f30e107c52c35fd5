/* The experts that a request reports do not depend on how it ran. tests/conformance/test_training.py compares them with
   those of transformers. */
#include "support/engine_run.h"
#include "support/test.h"

enum { LAYERS = 3, TOP_K = 3, PROMPT = 70, REPLY = 12, VALUES = (PROMPT + REPLY - 1) * LAYERS * TOP_K };

static kerf_request *submit(kerf_engine *engine, uint32_t flags) {
    int32_t prompt[PROMPT];
    for (int32_t i = 0; i < PROMPT; i++) prompt[i] = i * 37 % 19;
    const kerf_sampling greedy = {sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    return test_submit(
        engine,
        (kerf_request_options){
            .flags = flags, .prompt = prompt, .prompt_count = PROMPT, .sampling = &greedy, .max_tokens = REPLY});
}

static void read_experts(uint16_t *out, kerf_request *request) {
    const kerf_event *event = NULL;
    do assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
    while (event->kind != KERF_EVENT_FINISH);
    assert_int_equal(event->routed_tokens, out ? PROMPT + REPLY - 1 : 0);
    if (out) memcpy(out, event->experts, VALUES * sizeof *out);
    kerf_request_free(request);
}

TEST(experts_are_the_same_with_drafts_splits_and_a_warm_cache) {
    kerf_model *model = test_model_open(tiny_model_write("m", &(tiny_model){.family = "qwen3_moe", .layers = LAYERS}));
    uint16_t expected[VALUES], actual[VALUES];
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.chunk = 1, .max_sequences = 1});
    assert_int_equal(kerf_engine_describe(engine)->routed_layers, LAYERS);
    assert_int_equal(kerf_engine_describe(engine)->experts_per_token, TOP_K);
    read_experts(expected, submit(engine, KERF_REQUEST_EXPERTS));
    for (size_t i = 0; i < VALUES; i += TOP_K) assert_true(expected[i] < 8 && expected[i] != expected[i + 1]);
    kerf_engine_free(engine);

    const char *small = tiny_model_write("small", &(tiny_model){.layers = 1});
    engine = test_engine_open(
        model, (kerf_engine_options){.device = "cpu,cpu", .draft = small, .draft_length = 3, .max_sequences = 2});
    read_experts(NULL, submit(engine, 0));
    kerf_request *other = submit(engine, 0);
    read_experts(actual, submit(engine, KERF_REQUEST_EXPERTS));
    read_experts(NULL, other);
    assert_memory_equal(actual, expected, sizeof expected);
    assert_true(test_engine_stats(engine).drafted_tokens > test_engine_stats(engine).accepted_tokens);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(a_model_without_experts_says_so) {
    kerf_model *model = test_model_open(tiny_model_write("dense", NULL));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.max_sequences = 1});
    kerf_request *request = NULL;
    const kerf_request_options options = {sizeof options, KERF_REQUEST_EXPERTS, (int32_t[]){1}, .prompt_count = 1};
    assert_refused(kerf_request_submit(&request, engine, &options, &err), KERF_E_UNSUPPORTED, "mixture of experts");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(experts_are_the_same_with_drafts_splits_and_a_warm_cache),
                                       cmocka_unit_test(a_model_without_experts_says_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
