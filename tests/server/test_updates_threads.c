/* Adapters, new weights and pausing, as a server's clients see them. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "server/harness.h"
#include "server/state.h"
#include "support/tiny_adapter.h"

#define ASK "'prompt':'abc','max_tokens':6,'temperature':0,'ignore_eos':true,'logprobs':0"
#define UPDATE "/update_weights_from_disk"
#define LOAD "/v1/load_lora_adapter"

typedef struct {
    char text[512];
} answer;

static const char *first, *second, *sql, *poet, *outside;

/* A choice's log-probabilities, with the digest that they are said to come from. */
static answer answer_in(const reply *self, size_t choice) {
    const kerf_json *values =
        kerf_json_pointer(kerf_json_at(kerf_json_get(self->json, "choices"), choice), "/logprobs/token_logprobs");
    answer out = {""};
    if (!values) return out;
    kerf_buffer text = {0};
    kerf_json_write(&text, values);
    snprintf(out.text, sizeof out.text, "%s %s", kerf_json_string(self->json, "model_digest"), text.data);
    kerf_buffer_free(&text);
    return out;
}

static answer ask(const char *model) {
    const reply *self = post(COMPLETE, "{" ASK ",'model':'%s'}", model);
    assert_int_equal(self->status, 200);
    if (*model) assert_string_equal(text_at(self, "/model"), model);
    return answer_in(self, 0);
}

static answer fresh_answer(const char *path) {
    serve(path, (kerf_engine_options){0}, (srv_config){0});
    const answer out = ask("");
    stop();
    return out;
}

static int write_files(void **state) {
    (void)state;
    first = tiny_model_write("allowed/first", &(tiny_model){.seed = 1});
    second = tiny_model_write("allowed/second", &(tiny_model){.seed = 2});
    outside = tiny_model_write("outside", &(tiny_model){.seed = 3});
    sql = tiny_adapter_write("allowed/sql", first, &(tiny_adapter){.seed = 1});
    poet = tiny_adapter_write("allowed/poet", first, &(tiny_adapter){.seed = 2});
    return 0;
}

static void serve_updates(void) {
    serve(first, (kerf_engine_options){.flags = KERF_ENGINE_UPDATES, .max_sequences = 2},
          (srv_config){.update_folder = test_path("allowed")});
}

static void succeeds(const reply *self) { expect(self, "/success", "true"); }

static void expect_answer(const char *model, answer wanted) {
    const answer got = ask(model);
    assert_string_equal(got.text, wanted.text);
}

static bool is_closed_on(unsigned inside) {
    pthread_mutex_lock(&server->gate.lock);
    const bool result = server->gate.is_closed && server->gate.inside == inside;
    pthread_mutex_unlock(&server->gate.lock);
    return result;
}

TEST(the_model_field_chooses_an_adapter) {
    const answer base = fresh_answer(first), adapted = fresh_answer(sql);
    char item[1024];
    snprintf(item, sizeof item, "sql=%s", sql);
    serve(first, (kerf_engine_options){.adapters = (const char *[]){item, NULL}}, (srv_config){0});
    expect_answer("sql", adapted);
    expect_answer("tiny", base);
    expect_answer("", base);
    expect_refusal(post(COMPLETE, "{" ASK ",'model':'sqll'}"), 404, "'sqll' not found");
    expect(post("/api/generate", "{'model':'sql','prompt':'a','raw':true,'stream':false,'options':{'num_predict':1}}"),
           "/model", "'sql'");
    expect(exchange("/v1/models", "", NULL), "/data/1/id", "'sql'");
    const reply *listed = exchange("/v1/models/sql", "", NULL);
    expect(listed, "/parent", "'tiny'");
    assert_memory_equal(text_at(listed, "/model_digest"), adapted.text, KERF_DIGEST_SIZE - 1);

    expect_refusal(post(UPDATE, "{'model_path':'%s'}", second), 404, "there is no");
    expect_refusal(post(LOAD, "{'lora_name':'poet','lora_path':'%s'}", poet), 404, "there is no");
    expect_refusal(post("/pause_generation", "{}"), 404, "there is no");
    stop();
}

TEST(adapters_come_and_go) {
    const answer as_sql = fresh_answer(sql), as_poet = fresh_answer(poet);
    serve_updates();
    expect(post(COMPLETE, "{" ASK ",'model':'any'}"), "/model", "'tiny'");
    succeeds(post(LOAD, "{'lora_name':'a','lora_path':'%s'}", sql));
    expect_refusal(post(COMPLETE, "{" ASK ",'model':'any'}"), 404, "not found");
    expect_refusal(post(LOAD, "{'lora_name':'a','lora_path':'%s'}", poet), 400, "load_inplace");
    expect_refusal(post(LOAD, "{'lora_name':'tiny','lora_path':'%s'}", poet), 400, "name of the model");
    expect_refusal(post(LOAD, "{'lora_name':'a','lora_path':'%s','load_inplace':true}", second), 400, "no adapter");
    expect_answer("a", as_sql);
    succeeds(post(LOAD, "{'lora_name':'a','lora_path':'%s','load_inplace':true}", poet));
    expect_answer("a", as_poet);
    succeeds(post("/v1/unload_lora_adapter", "{'lora_name':'a'}"));
    expect_refusal(post("/v1/unload_lora_adapter", "{'lora_name':'a'}"), 404, "no adapter");
    expect_refusal(post(COMPLETE, "{" ASK ",'model':'a'}"), 404, "not found");
    stop();
}

TEST(only_sound_files_below_the_folder_are_taken) {
    const answer old = fresh_answer(first), new = fresh_answer(second);
    const char *cut = tiny_model_write("allowed/cut", &(tiny_model){.seed = 2});
    assert_int_equal(truncate(test_path("allowed/cut/model.safetensors"), 20000), 0);
    assert_int_equal(symlink(outside, test_path("allowed/link")), 0);
    serve_updates();
    const char *const bad[] = {cut, outside, test_path("allowed/link"), test_path("allowed/../outside"), "owner/name"};
    for (size_t i = 0; i < KERF_COUNT(bad); i++) {
        const reply *self = post(UPDATE, "{'model_path':'%s','weight_version':'7'}", bad[i]);
        assert_int_equal(self->status, 400);
        expect(self, "/success", "false");
    }
    const char *stray = tiny_adapter_write("stray", first, &(tiny_adapter){0});
    assert_int_equal(post(LOAD, "{'lora_name':'a','lora_path':'%s'}", stray)->status, 400);
    expect_answer("", old);
    expect(exchange("/get_weight_version", "", NULL), "/weight_version", "'default'");

    succeeds(post(UPDATE, "{'model_path':'%s','weight_version':'7','load_format':'auto'}", second));
    expect_answer("", new);
    expect(exchange("/get_weight_version", "", NULL), "/weight_version", "'7'");
    assert_memory_equal(text_at(exchange("/v1/models", "", NULL), "/data/0/model_digest"), new.text,
                        KERF_DIGEST_SIZE - 1);
    stop();
}

TEST(a_trainers_round_holds_requests_for_the_new_weights) {
    const answer new = fresh_answer(second);
    serve_updates();
    succeeds(post("/pause_generation", "{}"));
    const int waiting = send_request(COMPLETE, "", "{" ASK "}");
    succeeds(exchange("/flush_cache", "", NULL));
    succeeds(post("/release_memory_occupation", "{}"));
    succeeds(post("/resume_memory_occupation", "{'tags':['weights']}"));
    succeeds(post(UPDATE, "{'model_path':'%s'}", second));
    succeeds(post("/resume_memory_occupation", "{'tags':['kv_cache','cuda_graph']}"));
    assert_int_equal(poll(&(struct pollfd){waiting, POLLIN, 0}, 1, 100), 0);
    succeeds(post("/continue_generation", "{}"));
    const answer got = answer_in(finish(waiting), 0);
    assert_string_equal(got.text, new.text);

    succeeds(post(UPDATE, "{'model_path':'%s','keep_pause':true}", second));
    assert_true(is_closed_on(0));
    succeeds(post("/continue_generation", "{}"));
    expect_answer("", new);
    stop();
}

TEST(choices_that_have_not_begun_keep_the_old_weights_or_are_aborted) {
    const answer old = fresh_answer(first);
    for (int aborts = 0; aborts < 2; aborts++) {
        serve_updates();
        hold_steps();
        const int running = send_request(COMPLETE, "", "{" ASK ",'n':7}");
        await_held();
        char body[1024];
        snprintf(body, sizeof body, "{'model_path':'%s','abort_all_requests':%s}", second, aborts ? "true" : "false");
        const int updating = send_request(UPDATE, "", body);
        await(is_closed_on(1));
        release_steps();
        const reply *self = finish(running);
        if (aborts) expect_refusal(self, 503, "aborted");
        for (size_t i = 0; i < 7 && !aborts; i++) assert_true(strcmp(answer_in(self, i).text, old.text) == 0);
        succeeds(finish(updating));
        stop();
    }
}

static answer versions[2];
static atomic_int answered, wrong;
static atomic_bool ends;

static void *keep_asking(void *unused) {
    while (!ends) {
        reply self = {0};
        receive(&self, send_request(COMPLETE, "", "{" ASK ",'n':3}"));
        const answer *version = &versions[strcmp(answer_in(&self, 0).text, versions[0].text) != 0];
        for (size_t i = 0; i < 3; i++) wrong += strcmp(answer_in(&self, i).text, version->text) != 0;
        answered++;
        reply_free(&self);
    }
    return unused;
}

TEST(no_reply_mixes_versions_or_has_anothers_digest) {
    versions[0] = fresh_answer(first), versions[1] = fresh_answer(second);
    serve_updates();
    pthread_t threads[3];
    for (size_t i = 0; i < KERF_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_asking, NULL), 0);
    int failed = 0;
    for (int round = 0; round < 10; round++) {
        const int before = answered;
        await(answered > before + 1);
        failed += post(UPDATE, "{'model_path':'%s'}", round % 2 ? first : second)->status != 200;
    }
    ends = true;
    for (size_t i = 0; i < KERF_COUNT(threads); i++) pthread_join(threads[i], NULL);
    assert_int_equal(failed + wrong, 0);
    stop();
}

TEST(routed_experts_are_listed_by_token_and_layer) {
    serve(tiny_model_write("experts", &(tiny_model){.family = "qwen3_moe"}), (kerf_engine_options){0}, (srv_config){0});
    const reply *self =
        post(COMPLETE, "{'prompt':[1,2,3],'max_tokens':2,'ignore_eos':true,'return_routed_experts':true}");
    assert_int_equal(kerf_json_count(at(self, "/choices/0/routed_experts")), 4);
    assert_int_equal(kerf_json_count(at(self, "/choices/0/routed_experts/3")), 2);
    assert_int_equal(kerf_json_count(at(self, "/choices/0/routed_experts/3/1")), 3);
    stop();
    serve(first, (kerf_engine_options){0}, (srv_config){0});
    expect_refusal(post(COMPLETE, "{" ASK ",'return_routed_experts':true}"), 400, "expert");
    stop();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_field_chooses_an_adapter),
        cmocka_unit_test(adapters_come_and_go),
        cmocka_unit_test(only_sound_files_below_the_folder_are_taken),
        cmocka_unit_test(a_trainers_round_holds_requests_for_the_new_weights),
        cmocka_unit_test(choices_that_have_not_begun_keep_the_old_weights_or_are_aborted),
        cmocka_unit_test(no_reply_mixes_versions_or_has_anothers_digest),
        cmocka_unit_test(routed_experts_are_listed_by_token_and_layer),
    };
    return cmocka_run_group_tests(tests, write_files, NULL);
}
