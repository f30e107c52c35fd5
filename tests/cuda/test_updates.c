/* What a trainer does to an engine on the GPU: new weights in place, pausing, and routed experts. */
#include <fcntl.h>
#include <unistd.h>

#include "cuda/gpu.h"
#include "device/gpu/gpu.h"
#include "support/engine_run.h"

static const kerf_engine_options on_card = {.device = "cuda", .chunk = 64, .max_sequences = TEST_MIX};

static void load_fresh(test_result out[TEST_MIX], const char *path, kerf_engine_options options) {
    kerf_model *model = test_model_open(path);
    kerf_engine *engine = test_engine_open(model, options);
    test_mix_run(out, engine, true);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static kerf_status update(kerf_engine *engine, const char *name, kerf_error *err) {
    return kerf_engine_update(engine,
                              &(kerf_update_options){sizeof(kerf_update_options), .path = test_path("%s", name)}, err);
}

static void end_with_nan(const char *name) {
    const int file = open(test_path("%s", name), O_WRONLY);
    assert_true(file >= 0 && lseek(file, -4, SEEK_END) > 0 && write(file, "\xff\xff\xff\xff", 4) == 4);
    close(file);
}

static void pause_and_release(kerf_engine *engine, uint32_t flags) {
    const kerf_gpu *gpu = (const kerf_gpu *)engine->executor->head->device;
    assert_true(gpu->pages.size > 0 && gpu->packed.size > 0);
    assert_ok(kerf_engine_pause(engine, flags, &err));
    assert_int_equal(gpu->pages.size + gpu->slots.size + gpu->arenas[0].size + gpu->arenas[1].size, 0);
    assert_int_equal(gpu->packed.size == 0, flags == KERF_PAUSE_RELEASE_WEIGHTS);
}

static void check(tiny_model shape, const char *quant) {
    static test_result old[TEST_MIX], new[TEST_MIX];
    kerf_engine_options options = on_card;
    options.quant = quant;
    load_fresh(old, tiny_model_write("old", &shape), options);
    shape.seed = 1;
    load_fresh(new, tiny_model_write("new", &shape), options);
    assert_string_not_equal(old[0].logits_hash, new[0].logits_hash);
    shape.seed = 2;
    tiny_model_write("damaged", &shape);
    end_with_nan("damaged/model.safetensors");

    kerf_model *model = test_model_open(test_path("old"));
    options.flags = KERF_ENGINE_UPDATES;
    kerf_engine *engine = test_engine_open(model, options);
    test_mix_compare(old, engine, true, "before");
    assert_ok(update(engine, "new", &err));
    test_mix_compare(new, engine, true, "updated");
    assert_int_not_equal(update(engine, "damaged", NULL), KERF_OK);
    kerf_engine_clear_cache(engine);
    test_mix_compare(new, engine, true, "after a damaged checkpoint");
    for (int weights = 0; weights < 2; weights++) {
        pause_and_release(engine, weights ? KERF_PAUSE_RELEASE_WEIGHTS : KERF_PAUSE_RELEASE_CACHE);
        assert_ok(kerf_engine_resume(engine, &err));
        test_mix_compare(new, engine, true, "resumed");
    }
    pause_and_release(engine, KERF_PAUSE_RELEASE_WEIGHTS);
    assert_ok(update(engine, "old", &err));
    assert_ok(kerf_engine_resume(engine, &err));
    test_mix_compare(old, engine, true, "updated while released");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(an_update_gives_a_fresh_loads_bytes) { check((tiny_model){.tied = true}, "q4_0"); }
TEST(likewise_with_states_and_experts) { check((tiny_model){.family = "qwen3_5_moe", .type = KERF_BF16}, NULL); }

enum { LAYERS = 3, TOP_K = 3, PROMPT = 70, REPLY = 6, EACH = LAYERS * TOP_K, VALUES = (PROMPT + REPLY - 1) * EACH };

static void read_experts(uint16_t out[VALUES], const kerf_model *model, kerf_engine_options options) {
    int32_t prompt[PROMPT];
    for (int32_t i = 0; i < PROMPT; i++) prompt[i] = i * 37 % 19;
    const kerf_sampling greedy = {sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    kerf_engine *engine = test_engine_open(model, options);
    kerf_request *request = test_submit(engine, (kerf_request_options){.flags = KERF_REQUEST_EXPERTS,
                                                                       .prompt = prompt,
                                                                       .prompt_count = PROMPT,
                                                                       .sampling = &greedy,
                                                                       .max_tokens = REPLY});
    const kerf_event *event = NULL;
    do assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
    while (event->kind != KERF_EVENT_FINISH);
    assert_int_equal(event->routed_tokens, PROMPT + REPLY - 1);
    memcpy(out, event->experts, VALUES * sizeof *out);
    kerf_request_free(request);
    kerf_engine_free(engine);
}

/* A near tie may go the other way than on the CPU. */
TEST(routed_experts_are_the_cpus_in_any_step) {
    kerf_model *model = test_model_open(tiny_model_write("m", &(tiny_model){.family = "qwen3_moe", .layers = LAYERS}));
    uint16_t cpu[VALUES], chunks[VALUES], rows[VALUES];
    read_experts(cpu, model, (kerf_engine_options){.device = "cpu", .threads = 1});
    read_experts(chunks, model, on_card);
    read_experts(rows, model, (kerf_engine_options){.device = "cuda", .chunk = 1, .max_sequences = 1});
    assert_memory_equal(rows, chunks, sizeof rows);
    size_t others = 0;
    for (size_t i = 0; i < (size_t)PROMPT * EACH; i++) others += cpu[i] != chunks[i];
    assert_in_range(others, 0, PROMPT * EACH / 50);
    kerf_model_free(model);
}

int main(int argc, char **argv) {
    need_gpu();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_update_gives_a_fresh_loads_bytes),
        cmocka_unit_test(likewise_with_states_and_experts),
        cmocka_unit_test(routed_experts_are_the_cpus_in_any_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
