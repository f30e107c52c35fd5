/* Structures in an engine: shared among threads, and with special tokens as marks. */
#include <pthread.h>

#include "support/engine_run.h"
#include "support/structured.h"
#include "support/test.h"

enum { THREADS = 4 };

static kerf_model *model;
static kerf_engine *engine;
static kerf_tokens *prompt;

static const char schema[] = "{\"items\": {\"maxLength\": 5}, \"minItems\": 3, \"maxItems\": 6}";
static const char tools[] = "[{\"name\": \"now\"}, {\"name\": \"never\"}]";

typedef struct {
    const kerf_structure *structure; /* NULL to compile its own */
    uint64_t seed;
    test_result result;
} job;

static void *run_job(void *argument) {
    job *j = argument;
    kerf_structure *own = NULL;
    if (!j->structure &&
        test_structure(&own, model, (kerf_structure_options){.schema = schema}, &j->result.error) != KERF_OK)
        return NULL;
    const kerf_sampling sampling = {.size = sizeof sampling, .seed = j->seed, .temperature = 1};
    const kerf_request_options options = {.size = sizeof options,
                                          .flags = KERF_REQUEST_LOGPROBS | KERF_REQUEST_LOGITS_HASH,
                                          .prompt = prompt->ids,
                                          .prompt_count = prompt->count,
                                          .sampling = &sampling,
                                          .structure = own ? own : j->structure};
    kerf_request *request = NULL;
    const kerf_status status = kerf_request_submit(&request, engine, &options, &j->result.error);
    kerf_structure_free(own);
    if (status == KERF_OK) test_collect(&j->result, request, KERF_FOREVER);
    return NULL;
}

static void run_together(job *jobs, const kerf_structure *structure) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        jobs[i] = (job){.structure = structure, .seed = i + 1};
        assert_int_equal(pthread_create(&threads[i], NULL, run_job, &jobs[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

/* The first threads also race to arrange the vocabulary. */
TEST(a_reply_is_the_same_alone_and_among_others) {
    static job own[THREADS], shared[THREADS], alone;
    run_together(own, NULL);
    kerf_structure *structure = NULL;
    assert_ok(test_structure(&structure, model, (kerf_structure_options){.schema = schema}, &err));
    run_together(shared, structure);
    for (size_t i = 0; i < THREADS; i++) {
        alone = (job){.structure = structure, .seed = i + 1};
        run_job(&alone);
        assert_int_equal(alone.result.finish.finish, KERF_FINISH_STOP);
        test_require_same(&alone.result, &own[i].result, "with a structure of its own");
        test_require_same(&alone.result, &shared[i].result, "with a shared structure");
    }
    kerf_structure_free(structure);
}

TEST(special_marks_reach_the_parser) {
    kerf_structure *structure = NULL;
    assert_ok(test_structure(&structure, model, (kerf_structure_options){.tools = tools, .tool_name = "now"}, &err));
    const kerf_json *reply = test_read_reply(test_submit_structured(engine, structure, prompt, 1), structure, prompt);
    assert_string_equal(test_json_write(reply),
                        "{\"content\":\"\",\"reasoning\":\"\",\"calls\":[{\"name\":\"now\",\"arguments\":\"{}\"}],"
                        "\"finish\":\"stop\"}");
    kerf_structure_free(structure);
}

TEST(marks_stay_hidden_without_tools) {
    kerf_structure *structure = NULL;
    kerf_tokens *mark = NULL;
    assert_ok(test_structure(&structure, model, (kerf_structure_options){0}, &err));
    assert_ok(kerf_tokenize(&mark, model, "[ARGS]", 6, 0, &err));
    static test_result result;
    test_run(&result, engine,
             (kerf_request_options){.prompt = prompt->ids,
                                    .prompt_count = prompt->count,
                                    .max_tokens = 1,
                                    .logit_bias = &(kerf_token_value){mark->ids[0], 100},
                                    .logit_bias_count = 1,
                                    .structure = structure});
    assert_int_equal(result.tokens[0], mark->ids[0]);
    assert_string_equal(result.text, "");
    kerf_tokens_free(mark);
    kerf_structure_free(structure);
}

TEST(a_request_that_cannot_keep_its_structure_is_refused) {
    kerf_model *other = test_structured_model("other");
    kerf_structure *structure = NULL, *foreign = NULL;
    assert_ok(test_structure(&structure, model, (kerf_structure_options){.schema = schema}, &err));
    assert_ok(test_structure(&foreign, other, (kerf_structure_options){.schema = schema}, &err));
    kerf_request_options options = {
        .size = sizeof options, .prompt = prompt->ids, .prompt_count = prompt->count, .structure = foreign};
    kerf_request *request = NULL;
    assert_refused(kerf_request_submit(&request, engine, &options, &err), KERF_E_ARGUMENT, "another model");
    options.structure = structure;
    options.flags = KERF_REQUEST_IGNORE_EOS;
    assert_refused(kerf_request_submit(&request, engine, &options, &err), KERF_E_ARGUMENT, "cannot be ignored");
    kerf_structure_free(structure);
    kerf_structure_free(foreign);
    kerf_model_free(other);
}

/* The text of a reply that a bias makes of one byte, after the prompt. */
static void repeat(test_result *out, const char *prompt_text, char byte, kerf_structure_options wanted,
                   const char *stop) {
    kerf_structure *structure = NULL;
    kerf_tokens *tokens = NULL;
    assert_ok(test_structure(&structure, model, wanted, &err));
    assert_ok(kerf_tokenize(&tokens, model, prompt_text, strlen(prompt_text), 0, &err));
    test_run(out, engine,
             (kerf_request_options){.prompt = tokens->ids,
                                    .prompt_count = tokens->count,
                                    .sampling = &(kerf_sampling){sizeof(kerf_sampling), KERF_GIVEN_SEED, .seed = 1},
                                    .max_tokens = 9,
                                    .logit_bias = &(kerf_token_value){byte, 100},
                                    .logit_bias_count = 1,
                                    .stop = &stop,
                                    .stop_count = stop != NULL,
                                    .structure = structure});
    kerf_tokens_free(tokens);
    kerf_structure_free(structure);
}

TEST(reasoning_has_a_budget_and_no_stop_strings) {
    static test_result result;
    const kerf_structure_options brief = {.reasoning_budget = 4};
    repeat(&result, "<think>", 'x', brief, NULL);
    assert_string_equal(result.text, "xxxx</think>xxxx");
    repeat(&result, "<think>", 'x', brief, "xxx");
    assert_string_equal(result.text, "xxxx</think>");
    assert_int_equal(result.finish.generated_tokens, 8);
    repeat(&result, "<think>", '\n', brief, "\n");
    assert_string_equal(result.text, "\n\n\n\n</think>\n\n\n\n");
    /* Each could start a mark, and is known to be the answer only with the next. */
    repeat(&result, "hi", '<', brief, "<<");
    assert_string_equal(result.text, "");
    assert_int_equal(result.finish.stop_index, 0);
}

/* Drafts of the repeated byte run past the token at which the masks begin. */
TEST(drafts_do_not_outrun_a_budget) {
    static test_result result;
    kerf_engine *usual = engine;
    engine = test_engine_open(model, (kerf_engine_options){.draft = "ngram", .draft_length = 6});
    repeat(&result, "<think>xxxxxxxxxxxx<think>", 'x', (kerf_structure_options){.reasoning_budget = 6}, NULL);
    assert_string_equal(result.text, "xxxxxx</think>xx");
    assert_true(result.finish.accepted_tokens > 0 && result.finish.drafted_tokens > result.finish.accepted_tokens);
    kerf_engine_free(engine);
    engine = usual;
}

TEST(a_stop_string_does_not_cut_a_call) {
    static test_result result;
    repeat(&result, "</think>", '[', (kerf_structure_options){.tools = "[{\"name\": \"f\"}]", .tool_name = "f"}, "{");
    require(strstr(result.text, "[TOOL_CALLS]f[ARGS]{}"), "the reply is %s", result.text);
}

int main(void) {
    model = test_structured_model("[TOOL_CALLS][ARGS]</think>");
    engine = test_engine_open(model, (kerf_engine_options){0});
    assert_ok(kerf_tokenize(&prompt, model, "</think>", 8, 0, &err));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_is_the_same_alone_and_among_others),
        cmocka_unit_test(special_marks_reach_the_parser),
        cmocka_unit_test(marks_stay_hidden_without_tools),
        cmocka_unit_test(reasoning_has_a_budget_and_no_stop_strings),
        cmocka_unit_test(drafts_do_not_outrun_a_budget),
        cmocka_unit_test(a_stop_string_does_not_cut_a_call),
        cmocka_unit_test(a_request_that_cannot_keep_its_structure_is_refused),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_tokens_free(prompt);
    kerf_engine_free(engine);
    kerf_model_free(model);
    return failed;
}
