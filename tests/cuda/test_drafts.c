/* Drafts on the GPU, for models with recurrent state or a head of their own. */
#include "cuda/gpu.h"
#include "engine/request.h"
#include "speculate/mtp.h"
#include "support/known_replies.h"

static const tiny_model with_head = {"qwen3_5", KERF_BF16, .draft_head = true};

static test_known_reply replies[TEST_KNOWN_REPLIES];
static test_result result;

static kerf_engine_options on(const char *device, const char *draft, uint32_t length) {
    return (kerf_engine_options){sizeof(kerf_engine_options), .device = device, .chunk = 32,
                                 .max_sequences = 8,          .draft = draft,   .draft_length = length};
}

TEST(a_rejection_at_any_position_changes_nothing) {
    const tiny_model shapes[] = {with_head, {.family = "lfm2", .type = KERF_BF16}};
    for (size_t m = 0; m < KERF_COUNT(shapes); m++) {
        kerf_model *model = test_model_open(tiny_model_write(shapes[m].family, &shapes[m]));
        test_known_make(replies, model, on("cuda", "none", 0));
        kerf_engine *engine = test_open_scripted(model, on("cuda", m ? "ngram" : "mtp", KERF_DRAFT_LIMIT));
        for (uint32_t round = 0; round < 2 * (KERF_DRAFT_LIMIT + 2); round++) {
            for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
                replies[i].wrong_every = (round / 2 + 3 * i) % (KERF_DRAFT_LIMIT + 2);
                replies[i].longest = round % 2 ? KERF_CARRY_ROWS + i : 0;
            }
            test_known_run(&result, engine, &replies[1], "alone");
            test_known_run_all(replies, engine, "in a batch");
        }
        const kerf_engine_stats stats = test_engine_stats(engine);
        assert_in_range(stats.accepted_tokens, stats.generated_tokens / 3, stats.drafted_tokens - 1);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

/* The head's state after a prompt of several chunks, whose one token of reply is forced. */
static void read_state(float *out, const kerf_model *model, const char *device) {
    kerf_engine *engine = test_engine_open(model, on(device, "mtp", 2));
    int32_t prompt[100];
    for (int32_t i = 0; i < 100; i++) prompt[i] = i;
    kerf_request *request = test_submit(engine, (kerf_request_options){.prompt = prompt,
                                                                       .prompt_count = 100,
                                                                       .max_tokens = 1,
                                                                       .logit_bias = &(kerf_token_value){7, 1000},
                                                                       .logit_bias_count = 1});
    const kerf_event *event = NULL;
    assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
    const kerf_mtp_state *head = request->draft.state;
    assert_int_equal(head->count, 101);
    static float hidden[32][64];
    assert_ok(kerf_executor_fetch(engine->executor, KERF_BODY, head->row + 1, hidden, &err));
    memcpy(out, hidden[head->row], sizeof *hidden);
    kerf_request_free(request);
    kerf_engine_free(engine);
}

TEST(the_heads_state_is_near_the_cpus) {
    kerf_model *model = test_model_open(tiny_model_write("model", &with_head));
    float cpu[64], gpu[64];
    read_state(cpu, model, "cpu");
    read_state(gpu, model, "cuda");
    double error = 0, size = 0;
    for (size_t i = 0; i < 64; i++) error += (cpu[i] - gpu[i]) * (cpu[i] - gpu[i]), size += cpu[i] * cpu[i];
    require(sqrt(error / size) < 0.05, "the error is %g", sqrt(error / size));
    kerf_model_free(model);
}

/* At this temperature any logits give nearly the same draw for a position, so a random head is often right. */
static void draft_on_card_and_host(const char *draft) {
    kerf_model *model = test_model_open(tiny_model_write("model", &with_head));
    test_known_make(replies, model, on("cuda", "none", 0));
    kerf_engine *plain = test_engine_open(model, on("cuda", "none", 0));
    kerf_engine *engine = test_engine_open(model, on("cuda", draft, 3));
    for (test_known_reply *c = replies; c < replies + TEST_KNOWN_REPLIES; c++) {
        c->job.sampling = (kerf_sampling){sizeof c->job.sampling, KERF_GIVEN_SEED | KERF_GIVEN_TEMPERATURE, 1,
                                          .temperature = 100, .repetition_penalty = 1};
        test_run(&c->expected, plain, c->job.options);
    }
    uint64_t accepted[2];
    for (int draws = 0; draws < 2; draws++) {
        engine->speculation.drafter->executor->head->device->draws = draws;
        kerf_engine_clear_cache(engine);
        test_known_run_all(replies, engine, draft);
        accepted[draws] = test_engine_stats(engine).accepted_tokens;
    }
    assert_true(accepted[0] > TEST_KNOWN_LENGTH);
    assert_int_equal(accepted[1], 2 * accepted[0]);
    kerf_engine_free(engine);
    kerf_engine_free(plain);
    kerf_model_free(model);
}

/* Only the card's rounds are queued early. */
TEST(the_card_draws_the_drafts_that_the_host_would) {
    draft_on_card_and_host("mtp");
    draft_on_card_and_host(tiny_model_write("draft", &(tiny_model){.family = "lfm2", .type = KERF_BF16}));
}

TEST(check_finds_equal_bytes_and_the_planned_launches) {
    kerf_model *model = test_model_open(tiny_model_write("model", &with_head));
    const kerf_engine_options options = on("cuda", "mtp", 0);
    kerf_check_report *report = NULL;
    assert_ok(kerf_check(&report, model, &options, NULL, &err));
    for (size_t i = 0; i < report->case_count; i++)
        require(report->cases[i]->result != KERF_CASE_DIFFERENT, "%s: %s", report->cases[i]->name,
                report->cases[i]->detail);
    kerf_check_report_free(report);
    kerf_model_free(model);
}

/* An argument names the tests to run, with * for any letters. */
int main(int argc, char **argv) {
    need_gpu();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rejection_at_any_position_changes_nothing),
        cmocka_unit_test(the_heads_state_is_near_the_cpus),
        cmocka_unit_test(the_card_draws_the_drafts_that_the_host_would),
        cmocka_unit_test(check_finds_equal_bytes_and_the_planned_launches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
