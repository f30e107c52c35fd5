/* Several models in one server. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/engine.h"
#include "executor/placement.h"
#include "server/harness.h"
#include "server/state.h"
#include "support/tiny_adapter.h"

enum { MODELS = 3, CLIENTS = 4, ROUNDS = 8, SEEDS = 2 };

static const char *const names[] = {"a", "owner/b", "c", NULL};
static const char *paths[MODELS + 1];
static const kerf_engine_options options = {
    .size = sizeof options, .device = "cpu", .threads = 2, .chunk = 8, .max_sequences = 4, .kv_bytes = 4 << 20};
static uint64_t model_bytes;
static char alone[MODELS][SEEDS][2048];

static srv_catalog catalog(void) {
    return (srv_catalog){names, paths, {.size = sizeof(kerf_model_options)}, options, .idle_ns = UINT64_MAX};
}

static int ask(const char *name, unsigned seed) {
    char body[256];
    snprintf(body, sizeof body, "{'model':'%s','prompt':'one two','seed':%u,'max_tokens':4,'logprobs':0}", name, seed);
    return send_request(COMPLETE, "", body);
}

/* All from the digest to the usage, with the fingerprint and the log-probabilities; or the error. */
static void take_essence(char out[sizeof alone[0][0]], int socket) {
    reply answer;
    receive(&answer, socket);
    const char *start = strstr(answer.body.data, "\"model_digest\""), *end = strstr(answer.body.data, "\"usage\"");
    if (!start || !end) start = answer.body.data, end = start + answer.body.size;
    snprintf(out, sizeof alone[0][0], "%.*s", (int)(end - start), start);
    reply_free(&answer);
}

static void expect_reply(int socket, size_t model) {
    char essence[sizeof alone[0][0]];
    take_essence(essence, socket);
    assert_string_equal(essence, alone[model][0]);
}

static double model_metric(const char *name, size_t model) {
    char sample[96];
    snprintf(sample, sizeof sample, "%s{model=\"%s\"}", name, names[model]);
    return metric(sample);
}

static srv_model *hold(size_t index) {
    srv_model *model = srv_models_find(&server->models, names[index], false, &(srv_problem){0});
    assert_true(srv_models_take(&server->models, model));
    return model;
}

static size_t waiter_count(void) {
    size_t count = 0;
    srv_models_lock(&server->models, NULL);
    for (const srv_waiter *waiter = server->models.queue; waiter; waiter = waiter->next) count++;
    if (!server->models.leaving) count = 0;
    srv_models_unlock(&server->models);
    return count;
}

TEST(each_model_answers_alone_under_any_name) {
    for (size_t i = 0; i < MODELS; i++) {
        serve(paths[i], options, (srv_config){0});
        const kerf_engine_info *info = kerf_engine_describe(engine);
        model_bytes = info->weight_bytes + info->scratch_bytes + info->kv_pool_bytes;
        for (unsigned seed = 0; seed < SEEDS; seed++) take_essence(alone[i][seed], ask("other", seed));
        assert_non_null(strstr(alone[i][0], "token_logprobs"));
        if (i > 0) assert_string_not_equal(strstr(alone[i][0], "choices"), strstr(alone[i - 1][0], "choices"));
        stop();
    }
}

TEST(a_name_picks_a_model_and_loads_it) {
    serve_catalog(catalog());
    const reply *r = exchange("/v1/models", "", NULL);
    expect(r, "/last_id", "'c'");
    expect(r, "/data/1/loaded", "false");
    expect_reply(ask("owner/b", 0), 1);
    expect_reply(ask("hf.co/Owner/B:latest", 0), 1);
    expect(post("/tokenize", "{'model':'owner/b','prompt':'a'}"), "/count", "1");
    r = exchange("/v1/models/owner/b", "", NULL);
    expect(r, "/loaded", "true");
    expect(r, "/max_model_len", "512");
    expect(exchange("/v1/models/a", "", NULL), "/loaded", "false");

    expect_refusal(finish(ask("owner/other", 0)), 404, "this server has 'a', 'owner/b', 'c'");
    expect_refusal(finish(ask(paths[0], 0)), 404, "not found");
    expect_refusal(exchange("/v1/models/d", "", NULL), 404, "not found");
    expect_refusal(post(COMPLETE, "{'prompt':'a'}"), 400, "model is required");
    expect_refusal(post(COMPLETE, "{'prompt':'a','model':1}"), 400, "model must be a string");
    expect(post("/v1/messages", "{'model':'d'," HI "}"), "/error/type", "'not_found_error'");
    assert_true(model_metric("model_loads_total", 0) == 0 && model_metric("model_loads_total", 1) == 1);
    assert_true(model_metric("requests_finished_total", 1) == 2);
    stop();
}

typedef struct {
    pthread_t thread;
    uint64_t seed;
    char wrong[sizeof alone[0][0]];
} client;

static void *run_client(void *user) {
    client *self = user;
    for (size_t round = 0; round < ROUNDS; round++) {
        const size_t model = round < MODELS ? round : test_random(&self->seed) % MODELS;
        const unsigned seed = test_random(&self->seed) % SEEDS;
        take_essence(self->wrong, ask(names[model], seed));
        if (strcmp(self->wrong, alone[model][seed]) != 0) return self;
    }
    return NULL;
}

TEST(three_models_take_turns_in_room_for_two) {
    srv_catalog tight = catalog();
    tight.host_memory_bytes = KERF_RESERVED_BYTES + model_bytes * 5 / 2;
    serve_catalog(tight);
    static client clients[CLIENTS];
    void *wrong[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i].seed = 1000 * i;
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    }
    for (size_t i = 0; i < CLIENTS; i++) pthread_join(clients[i].thread, &wrong[i]);
    for (size_t i = 0; i < CLIENTS; i++) require(!wrong[i], "client %zu got: %s", i, clients[i].wrong);

    for (size_t i = 0; i < MODELS; i++) {
        await(metric("http_requests_open") == 1);
        expect_reply(ask(names[i], 0), i);
    }
    for (size_t i = 0; i < MODELS; i++) assert_true(model_metric("model_loaded", i) == (i > 0));
    stop();
}

TEST(a_busy_model_finishes_its_requests_and_then_makes_room) {
    srv_catalog one = catalog();
    one.most_loaded = 1;
    serve_catalog(one);
    expect_reply(ask("a", 0), 0);
    srv_model *busy = hold(0);
    const int leaver = ask("c", 0);
    await(waiter_count() == 1);
    close(leaver);
    await(waiter_count() == 0);
    expect_reply(ask("a", 0), 0);

    const int first = ask("owner/b", 0);
    await(waiter_count() == 1);
    const int second = ask("a", 0);
    await(waiter_count() == 2);
    assert_int_equal(server->budget.working, 0);
    srv_models_release(&server->models, busy, UINT64_MAX);
    expect_reply(first, 1);
    expect_reply(second, 0);
    assert_true(model_metric("model_loads_total", 0) == 2 && model_metric("model_loads_total", 2) == 0);
    stop();
}

static kerf_status fail_step(kerf_device *device, const kerf_program *program, const kerf_step *step,
                             kerf_group_range range, kerf_error *err) {
    (void)device, (void)program, (void)step, (void)range;
    return kerf_fail(err, KERF_E_DEVICE, "a fault");
}

TEST(a_failure_is_one_models_and_passes) {
    serve_catalog(catalog());
    expect_reply(ask("a", 0), 0);
    assert_int_equal(rename(paths[2], test_path("away")), 0);
    expect_refusal(finish(ask("c", 0)), 500, "model 'c' could not be loaded");
    assert_int_equal(rename(test_path("away"), paths[2]), 0);
    expect_reply(ask("c", 0), 2);

    static kerf_device_ops failing;
    srv_model *model = hold(2);
    kerf_device *device = model->engine->executor->head->device;
    failing = *device->ops, failing.submit = fail_step;
    device->ops = &failing;
    srv_models_release(&server->models, model, UINT64_MAX);
    expect_refusal(finish(ask("c", 0)), 500, "a fault");
    expect_reply(ask("a", 0), 0);
    expect_reply(ask("c", 0), 2);
    assert_true(model_metric("model_loads_total", 0) == 1 && model_metric("model_loads_total", 2) == 2);
    stop();
}

TEST(an_idle_model_is_unloaded) {
    srv_catalog brief = catalog();
    brief.idle_ns = 1000000;
    serve_catalog(brief);
    expect_reply(ask("a", 0), 0);
    await(model_metric("model_loaded", 0) == 0);
    expect_reply(ask("a", 0), 0);
    stop();
}

TEST(ollama_shows_without_loading_and_keeps_alive_as_asked) {
    serve_catalog(catalog());
    expect(exchange("/api/tags", "", NULL), "/models/1/name", "'owner/b:latest'");
    expect(post("/api/show", "{'model':'c:latest'}"), "/model_info/llama.context_length", "512");
    expect(post("/api/generate", "{'model':'c','keep_alive':0}"), "/done_reason", "'unload'");
    expect(exchange("/api/tags", "", NULL), "/models/2/details/family", "'llama'");
    assert_true(model_metric("model_loads_total", 2) == 0);
    expect_refusal(post("/api/show", "{'model':'d'}"), 404, "model 'd' not found");

    expect(post("/api/chat", "{'model':'c','messages':[]}"), "/done_reason", "'load'");
    expect(exchange("/api/ps", "", NULL), "/models/0/name", "'c:latest'");
    await(metric("http_requests_open") == 1);
    post("/api/generate", "{'model':'c','keep_alive':'0s'}");
    await(model_metric("model_loaded", 2) == 0);
    post("/api/generate", "{'model':'a','prompt':'a','keep_alive':'1ms','options':{'num_predict':1}}");
    await(model_metric("model_loaded", 0) == 0);
    expect(exchange("/api/ps", "", NULL), "/models", "[]");
    stop();
}

static uint64_t expiry_after(const char *path, const char *body) {
    assert_int_equal(post(path, "%s", body)->status, 200);
    await(metric("http_requests_open") == 1);
    srv_models_lock(&server->models, NULL);
    const uint64_t expires_ns = server->models.first->expires_ns;
    srv_models_unlock(&server->models);
    return expires_ns;
}

TEST(keep_alive_lasts_until_the_model_is_unloaded) {
    static const char plain[] = "{'model':'a','prompt':'a'}";
    srv_catalog hourly = catalog();
    hourly.idle_ns = UINT64_C(3600000000000);
    serve_catalog(hourly);
    assert_true(expiry_after("/api/chat", "{'model':'a','messages':null,'keep_alive':-1}") == UINT64_MAX);
    assert_true(expiry_after("/tokenize", plain) == UINT64_MAX);
    post("/api/generate", "{'model':'a','prompt':null,'keep_alive':0}");
    await(model_metric("model_loaded", 0) == 0);
    const uint64_t before = kerf_now_ns(), expires_ns = expiry_after("/tokenize", plain);
    assert_in_range(expires_ns, before + hourly.idle_ns, kerf_now_ns() + hourly.idle_ns);
    stop();
}

TEST(a_request_does_not_download_an_adapters_base) {
    srv_catalog adapted = catalog();
    const tiny_adapter on_the_hub = {.extra_config = "\"base_model_name_or_path\": \"owner/absent\""};
    const char *folders[] = {tiny_adapter_write("adapter", paths[0], &on_the_hub), NULL};
    adapted.names += MODELS - 1, adapted.paths = folders;
    serve_catalog(adapted);
    expect_refusal(finish(ask("c", 0)), 500, "kerf pull downloads it");
    stop();
}

static void cache_model(const char *name, uint64_t seed) {
    static const char commit[] = "0123456789abcdef0123456789abcdef01234567";
    char path[160];
    snprintf(path, sizeof path, "hub/models--owner--%s/snapshots/%s", name, commit);
    tiny_model_write(path, &(tiny_model){.seed = seed});
    snprintf(path, sizeof path, "hub/models--owner--%s/refs/main", name);
    test_write_text(path, commit);
}

TEST(the_cache_is_served_as_it_changes) {
    srv_catalog cached = catalog();
    cached.names += MODELS;
    serve_catalog(cached);
    expect(exchange("/v1/models", "", NULL), "/data", "[]");
    expect_refusal(finish(ask("owner/a", 0)), 404, "kerf pull");
    cache_model("a", 1);
    expect_reply(ask("any", 0), 0);
    cache_model("b", 2);
    expect_reply(ask("owner/b", 0), 1);
    expect_refusal(finish(ask("any", 0)), 404, "'owner/a', 'owner/b'");
    assert_int_equal(rename(test_path("hub/models--owner--b"), test_path("removed")), 0);
    expect(exchange("/v1/models", "", NULL), "/last_id", "'owner/a'");
    await(model_metric("model_loaded", 1) == 0);
    stop();
}

int main(void) {
    setenv("HF_HUB_CACHE", test_path("hub"), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    for (size_t i = 0; i < MODELS; i++) paths[i] = tiny_model_write(names[i], &(tiny_model){.seed = 1 + i});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_model_answers_alone_under_any_name),
        cmocka_unit_test(a_name_picks_a_model_and_loads_it),
        cmocka_unit_test(three_models_take_turns_in_room_for_two),
        cmocka_unit_test(a_busy_model_finishes_its_requests_and_then_makes_room),
        cmocka_unit_test(a_failure_is_one_models_and_passes),
        cmocka_unit_test(an_idle_model_is_unloaded),
        cmocka_unit_test(ollama_shows_without_loading_and_keeps_alive_as_asked),
        cmocka_unit_test(keep_alive_lasts_until_the_model_is_unloaded),
        cmocka_unit_test(a_request_does_not_download_an_adapters_base),
        cmocka_unit_test(the_cache_is_served_as_it_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
