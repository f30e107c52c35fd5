/* Steps that stream the CPU's weights through a GPU, or share its experts with one, have the CPU's bits. */
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/tiny_adapter.h"
#include "vulkan/software.h"

enum { PROMPT = 21, CHUNK = 8, STEPS = 3 };

static kerf_request_options job_options(test_job *job) {
    test_job_make(job, 1, 0, 40);
    for (int32_t t = 0; t < PROMPT; t++) job->prompt[t] = t * t % 50;
    job->options.prompt_count = PROMPT, job->options.max_tokens = 3;
    job->options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS;
    return job->options;
}

static kerf_engine *open_streaming(const kerf_model *model, kerf_engine_options options) {
    options.device = tested, options.arithmetic = "universal", options.quant = "q4_0";
    if (!options.stream_weights) options.stream_weights = "always";
    options.chunk = CHUNK, options.max_sequences = 1, options.context = 64, options.threads = 1;
    options.flags |= KERF_ENGINE_NO_PREFIX_CACHE;
    if (!options.draft) options.draft = "none";
    return test_engine_open(model, options);
}

/* Each step of the prompt copies each streamed weight once, but for its hot experts, and decoding copies none. */
static void compare(kerf_engine *engine, const char *path) {
    static test_result expected, actual;
    static test_job job;
    kerf_model *model = test_model_open(path);
    kerf_engine *cpu = test_engine_open(model, (kerf_engine_options){.quant = "q4_0", .threads = 1});
    kerf_device *card = engine->executor->head->device;
    card->streamed_bytes = 0;
    test_run(&expected, cpu, job_options(&job)), test_run(&actual, engine, job_options(&job));
    test_require_same(&expected, &actual, engine->info.placement);
    assert_string_equal(engine->info.system_fingerprint, cpu->info.system_fingerprint);
    assert_true(card->streamed.buffer_bytes > 0 && card->streamed.buffer_bytes < card->streamed.host_bytes);
    assert_int_equal(card->streamed_bytes, STEPS * (card->streamed.host_bytes - engine->executor->hot.bytes));
    kerf_engine_free(cpu);
    kerf_model_free(model);
}

TEST(layers_stream_beside_their_caches_and_states_and_a_draft_head) {
    const tiny_model shape = {"qwen3_5_moe", .layers = 4, .ffn = 32, .draft_head = true};
    const char *path = tiny_model_write("hybrid", &shape);
    kerf_model *model = test_model_open(path);
    kerf_engine *engine = open_streaming(
        model, (kerf_engine_options){
                   .gpu_layers = "2", .cpu_experts = "4", .hot_experts = "5", .draft = "mtp", .draft_length = 2});
    assert_int_equal(engine->executor->hot.layer_count, 2);
    compare(engine, path);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static uint64_t hash_routes(kerf_engine *engine) {
    static test_job job;
    kerf_request_options options = job_options(&job);
    options.flags |= KERF_REQUEST_EXPERTS;
    kerf_request *request = test_submit(engine, options);
    const kerf_event *event = NULL;
    do assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
    while (event->kind != KERF_EVENT_FINISH);
    uint64_t hash = 0;
    assert_true(event->routed_tokens >= PROMPT);
    for (size_t i = 0; i < event->routed_tokens * engine->info.routed_layers * engine->info.experts_per_token; i++)
        hash = kerf_mix64(hash + 1) ^ event->experts[i];
    kerf_request_free(request);
    return hash;
}

TEST(streamed_experts_report_their_routes_and_follow_updates_and_pauses) {
    tiny_model shape = {"mixtral", .layers = 3, .ffn = 32, .tied = true, .seed = 1};
    tiny_model_write("new", &shape);
    shape.seed = 0;
    kerf_model *model = test_model_open(tiny_model_write("old", &shape));
    kerf_engine *engine = open_streaming(
        model, (kerf_engine_options){.flags = KERF_ENGINE_UPDATES, .cpu_experts = "2", .hot_experts = "11"});
    kerf_engine *cpu = test_engine_open(model, (kerf_engine_options){.quant = "q4_0", .threads = 1});
    assert_int_equal(hash_routes(engine), hash_routes(cpu));
    compare(engine, test_path("old"));
    assert_ok(kerf_engine_update(engine, &(kerf_update_options){sizeof(kerf_update_options), .path = test_path("new")},
                                 &err));
    compare(engine, test_path("new"));
    assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, &err));
    assert_ok(kerf_engine_resume(engine, &err));
    compare(engine, test_path("new"));
    kerf_engine_free(cpu);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* Makes a random few of each layer's experts look much used. */
static void favour(kerf_hot_experts *hot, uint64_t seed) {
    for (uint32_t i = 0; i < hot->layer_count; i++)
        for (uint32_t e = 0; e < hot->experts; e++)
            hot->layers[i].counts[e] = kerf_mix64(seed << 16 | i << 8 | e) % 3 ? 0 : 1000;
}

/* The prompt's steps are shared and not streamed, and experts move in the middle of it. */
TEST(no_bit_depends_on_which_experts_are_hot) {
    static test_result expected, actual;
    static test_job job;
    const char *path = tiny_model_write("hot", &(tiny_model){"mixtral", .layers = 3, .ffn = 32, .tied = true});
    char adapter[4200];
    const char *const adapters[] = {adapter, NULL};
    snprintf(adapter, sizeof adapter, "a=%s", tiny_adapter_write("a", path, &(tiny_adapter){.targets = "self_attn"}));
    kerf_model *model = test_model_open(test_path("hot"));
    kerf_engine *cpu =
        test_engine_open(model, (kerf_engine_options){.quant = "q4_0", .threads = 1, .adapters = adapters});
    kerf_engine *engine =
        open_streaming(model, (kerf_engine_options){.cpu_experts = "3", .hot_experts = "10", .adapters = adapters});
    kerf_executor *executor = engine->executor;
    kerf_hot_experts *hot = &executor->hot;
    const kerf_device *card = executor->hot_shard->device;
    test_run(&expected, cpu, job_options(&job));
    assert_string_equal(engine->info.system_fingerprint, cpu->info.system_fingerprint);
    assert_false(kerf_hot_layer_is_read(hot, &hot->layers[2]));
    for (uint64_t round = 0; round < 4; round++) {
        uint32_t before[8];
        memcpy(before, hot->layers[1].frames, sizeof before);
        executor->streamed_range_count = round == 3; /* the last streams around scattered experts */
        if (round == 1 || round == 2) favour(hot, round);
        hot->host_ns_a_byte = round % 2 ? 1e9 : 1e-9; /* a CUDA card takes each second cold choice, or none */
        hot->choices = hot->cold_choices = 0;
        test_run(&actual, engine, job_options(&job));
        test_require_same(&expected, &actual, engine->info.placement);
        assert_true(hot->cold_choices > 0 && hot->cold_choices < hot->choices);
        assert_int_equal(kerf_card_takes(&card->streamed, 2), round % 2 && card->identity.backend == KERF_BACKEND_CUDA);
        if (round == 1 || round == 2) assert_memory_not_equal(before, hot->layers[1].frames, sizeof before);
    }
    kerf_request_options adapted = job_options(&job);
    adapted.adapter = "a", hot->choices = hot->cold_choices = 0;
    test_run(&expected, cpu, adapted), test_run(&actual, engine, adapted);
    test_require_same(&expected, &actual, "with an adapter");
    assert_true(hot->choices > PROMPT && hot->cold_choices < hot->choices);
    kerf_engine_free(cpu);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* Beside the scalar kernels even a tiny model's matmuls repay their transfers, each from its own number of rows. */
TEST(steps_of_each_length_divide_the_ops_in_their_own_way) {
    static test_result expected, actual;
    static test_job job;
    kerf_model *model = test_model_open(tiny_model_write(
        "ops", &(tiny_model){"mixtral", .layers = 3, .ffn = 32, .experts = 256, .top_k = 1, .tied = true}));
    kerf_engine *cpu = test_engine_open(model, (kerf_engine_options){.quant = "q4_0", .threads = 1});
    kerf_engine *engine = open_streaming(
        model,
        (kerf_engine_options){
            .isa = "portable", .gpu_layers = "2", .cpu_experts = "3", .hot_experts = "300", .stream_weights = "auto"});
    const kerf_executor *executor = engine->executor;
    assert_true(executor->streamed_range_count > 0);
    /* The division follows a device's estimates, which differ on a card. No link is timed for so few weights. */
    if (!getenv("KERF_TEST_DEVICE"))
        assert_true(executor->streamed_range_count > 1 && executor->streamed_ranges->shares_experts);
    for (uint32_t i = 0; i < executor->streamed_range_count; i++) {
        kerf_request_options options = job_options(&job);
        options.prompt_count = executor->streamed_ranges[i].most_rows;
        test_run(&expected, cpu, options), test_run(&actual, engine, options);
        test_require_same(&expected, &actual, engine->info.placement);
    }
    kerf_engine_free(cpu);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(int argc, char **argv) {
    find_software_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_stream_beside_their_caches_and_states_and_a_draft_head),
        cmocka_unit_test(streamed_experts_report_their_routes_and_follow_updates_and_pauses),
        cmocka_unit_test(no_bit_depends_on_which_experts_are_hot),
        cmocka_unit_test(steps_of_each_length_divide_the_ops_in_their_own_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
