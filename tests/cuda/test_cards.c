/* Cards as people have them: partly in use, busy, integrated, or newer than NVRTC. They are the stub driver's. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os/host.h"
#include "cuda/stubs.h"
#include "device/cuda/cuda.h"
#include "device/gpu/universal/universal.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/tiny_adapter.h"

#define MIB ((size_t)1 << 20)
#define SHAPE(name) KERF_SOURCE_DIR "/bench/shapes/" name ".json"

/* It has 17 MB of weights, and 128 KiB of keys and values a token. */
static const char long_config[] =
    "{\"model_type\": \"llama\", \"num_hidden_layers\": 4, \"hidden_size\": 64, \"intermediate_size\": 64, "
    "\"num_attention_heads\": 64, \"num_key_value_heads\": 64, \"head_dim\": 128, \"vocab_size\": 300, "
    "\"max_position_embeddings\": 131072}";

static stub_driver *stub;
static kerf_model *model;
static char said[2048];

static uint64_t available_bytes; /* of the host's memory; 0 for the system's figure */

/* NOLINTBEGIN(bugprone-reserved-identifier) */
uint64_t __real_kerf_host_available_bytes(const char *root);
uint64_t __wrap_kerf_host_available_bytes(const char *root);
uint64_t __wrap_kerf_host_available_bytes(const char *root) {
    return available_bytes ? available_bytes : __real_kerf_host_available_bytes(root);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void keep(void *user, kerf_log_level level, const char *message) {
    (void)user;
    if (level == KERF_LOG_DEBUG) return;
    snprintf(said + strlen(said), sizeof said - strlen(said), "%s%s\n", level == KERF_LOG_WARNING ? "warning: " : "",
             message);
}

#define assert_said(words) require(strstr(said, words), "kerf said '%s'", said)

static void plug(int count, size_t total_mib, size_t used_mib) {
    *stub = (stub_driver){
        .version = 12040, .capability = 89, .card_count = count, .answer_probe = kerf_universal_probe_answers};
    for (int i = 0; i < count; i++) stub->cards[i] = (stub_card){total_mib * MIB, .used = used_mib * MIB};
}

static size_t free_mib(void) { return (stub->cards[0].total - stub->cards[0].used) / MIB; }

static kerf_engine *open_with(const kerf_model *of, kerf_engine_options options) {
    *said = '\0';
    options.log = keep;
    if (!options.device) options.device = "auto";
    return test_engine_open(of, options);
}

static void assert_placed(const char *placement, kerf_engine_options options) {
    kerf_engine *engine = open_with(model, options);
    assert_string_equal(engine->info.placement, placement);
    kerf_engine_free(engine);
}

/* The stub's logits are all 0. */
static void run_a_request(kerf_engine *engine) {
    static test_result result;
    test_run(&result, engine,
             (kerf_request_options){
                 .flags = KERF_REQUEST_IGNORE_EOS, .prompt = (const int32_t[]){1, 2, 3}, 3, .max_tokens = 8});
    assert_int_equal(result.count, 8);
}

TEST(the_context_shrinks_to_what_is_free_and_leaves_a_margin) {
    char fingerprint[32] = "";
    for (size_t used = 0; used <= 6000; used += 1000) {
        plug(1, 8188, used);
        kerf_engine *engine = open_with(model, (kerf_engine_options){0});
        if (used == 0) snprintf(fingerprint, sizeof fingerprint, "%s", engine->info.system_fingerprint);
        assert_string_equal(engine->info.placement, "--device cuda:0");
        assert_string_equal(engine->info.system_fingerprint, fingerprint);
        assert_in_range(free_mib(), 512, 640);
        assert_int_equal(engine->executor->cache_pages[0], engine->info.context / 32);
        assert_int_equal(engine->executor->head->workspace.pages[0],
                         engine->executor->cache_pages[0] + 4); /* for a short request */
        assert_true(engine->info.longest_context > engine->info.context);
        assert_int_equal(strstr(said, "since other programs hold GPU memory") != NULL, used > 0);
        assert_null(strstr(said, "warning"));
        kerf_engine_free(engine);
        assert_int_equal(free_mib(), 8188 - used);
    }
}

TEST(the_margin_gives_way_to_a_usual_context_and_to_one_that_is_asked_for) {
    plug(1, 8188, 6900);
    kerf_engine *engine = open_with(model, (kerf_engine_options){0});
    assert_int_equal(engine->info.context, 4096);
    const uint32_t longest = engine->info.longest_context;
    kerf_engine_free(engine);
    assert_placed("--device cuda:0", (kerf_engine_options){.context = longest});
    assert_refused(test_engine_try(model, (kerf_engine_options){.device = "cuda", .context = longest + 32}, &err),
                   KERF_E_MEMORY, "cuda:0 has 924 MiB free");

    plug(1, 8188, 7400);
    assert_placed("--device cuda:0", (kerf_engine_options){0});
    assert_said("warning: the context is");
}

/* This has slots as large as the 27B's 170 MB, and the 25 GB that its weights leave of a card of 80. Each sequence of
   the benchmark holds one slot for its context, and runs in another. */
TEST(each_sequence_gets_two_slots_if_the_context_leaves_room) {
    kerf_model *hybrid = test_model_open(test_write_text(
        "hybrid/config.json",
        "{\"model_type\": \"qwen3_5_text\", \"num_hidden_layers\": 8, \"hidden_size\": 32, \"intermediate_size\": 32, "
        "\"vocab_size\": 300, \"num_attention_heads\": 32, \"num_key_value_heads\": 32, \"head_dim\": 256, "
        "\"linear_num_key_heads\": 16, \"linear_num_value_heads\": 384, \"torch_dtype\": \"bfloat16\"}"));
    plug(1, 25000, 0);
    kerf_engine *engine = open_with(hybrid, (kerf_engine_options){.context = 1024, .max_sequences = 32});
    assert_in_range(engine->info.state_bytes, 170e6, 190e6);
    assert_true(engine->executor->head->workspace.pages[0] >= 32 * 1024 / 32);
    kerf_bench_report *report = NULL;
    const kerf_bench_options work = {sizeof work, .prompt = 512, .generate = 40,
                                     .batch = 32, .depth = 128,  .repeats = 1};
    assert_ok(kerf_bench(&report, engine, &work, &err));
    kerf_bench_report_free(report);
    kerf_engine_free(engine);
    kerf_model_free(hybrid);
}

/* On this card the context takes all that it may. */
TEST(the_default_pool_leaves_room_for_adapters_that_may_come) {
    kerf_model *large = test_model_open(SHAPE("llama-3.1-8b"));
    uint64_t left[2], weight_bytes = 0;
    plug(1, 24000, 0);
    for (uint32_t updates = 0; updates < 2; updates++) {
        const uint32_t flags = KERF_ENGINE_PLAN_ONLY | updates * KERF_ENGINE_UPDATES;
        kerf_engine *engine = open_with(large, (kerf_engine_options){.flags = flags, .chunk = 1, .max_sequences = 1});
        weight_bytes = engine->info.weight_bytes;
        left[updates] = 24000 * MIB - weight_bytes - engine->info.scratch_bytes - engine->info.kv_pool_bytes;
        kerf_engine_free(engine);
    }
    assert_in_range(left[1] - left[0], weight_bytes / 8 - 8 * MIB, weight_bytes / 8 + 8 * MIB);
    kerf_model_free(large);
}

TEST(the_pool_gives_way_to_the_adapters_of_the_start) {
    const tiny_model shape = {.hidden = 32, .heads = 32, .kv_heads = 32, .head_dim = 128, .context = 1 << 20};
    const char *base = tiny_model_write("base", &shape);
    char item[512];
    snprintf(item, sizeof item, "a=%s", tiny_adapter_write("a", base, &(tiny_adapter){.rank = 256}));
    kerf_model *tiny = test_model_open(base);
    size_t left[2];
    for (int adapted = 0; adapted < 2; adapted++) {
        plug(1, 8188, 2000);
        const char *const list[] = {adapted ? item : NULL, NULL};
        kerf_engine *engine = open_with(tiny, (kerf_engine_options){.chunk = 1, .max_sequences = 1, .adapters = list});
        assert_int_equal(engine->executor->head->adapter_bytes > 16 * MIB, adapted);
        left[adapted] = free_mib();
        kerf_engine_free(engine);
        assert_int_equal(free_mib(), 8188 - 2000);
    }
    assert_in_range(left[1], left[0] - 2, left[0] + 2);
    kerf_model_free(tiny);
}

/* The steps that a prompt of 4,096 tokens takes, alone or beside a request that decodes. */
static uint64_t count_prefill_steps(uint32_t chunk, bool is_busy) {
    static const int32_t prompt[4096] = {0};
    static test_result result;
    kerf_engine *engine = open_with(model, (kerf_engine_options){.chunk = chunk, .context = 8192, .draft = "none"});
    const kerf_request_options other = {
        .flags = KERF_REQUEST_IGNORE_EOS, .prompt = (const int32_t[]){1}, 1, .max_tokens = 1000};
    kerf_request *decoding = is_busy ? test_submit(engine, other) : NULL;
    const kerf_event *event = NULL;
    if (is_busy) assert_ok(kerf_request_next(&event, decoding, -1, &err));
    const uint64_t before = test_engine_stats(engine).steps;
    test_run(&result, engine, (kerf_request_options){.prompt = prompt, KERF_COUNT(prompt), .max_tokens = 1});
    const uint64_t steps = test_engine_stats(engine).steps - before;
    kerf_request_free(decoding);
    kerf_engine_free(engine);
    return steps;
}

TEST(the_default_chunk_follows_memory_and_load) {
    plug(1, 81000, 0);
    assert_int_equal(count_prefill_steps(0, false), 1);
    assert_in_range(count_prefill_steps(0, true), 9, 10); /* a step may be queued already */
    assert_in_range(count_prefill_steps(2048, true), 3, 4);
    plug(1, 81000, 78500);
    assert_int_equal(count_prefill_steps(0, false), 8);
}

static uint32_t default_sequences(kerf_engine_options options) {
    options.flags = KERF_ENGINE_PLAN_ONLY;
    kerf_engine *engine = open_with(model, options);
    const uint32_t sequences = engine->info.max_sequences;
    assert_int_equal(engine->executor->options.max_queue, options.max_sequences ? 256 : 8 * sequences);
    kerf_engine_free(engine);
    return sequences;
}

TEST(the_default_sequences_follow_memory) {
    plug(1, 81000, 0);
    assert_int_equal(default_sequences((kerf_engine_options){0}), 1024);
    assert_int_equal(default_sequences((kerf_engine_options){.max_sequences = 5}), 5);
    assert_int_equal(default_sequences((kerf_engine_options){.chunk = 64}), 32);
    assert_int_equal(default_sequences((kerf_engine_options){.device = "cpu"}), 32);
    plug(1, 20000, 0);
    assert_int_equal(default_sequences((kerf_engine_options){0}), 256);
    plug(1, 81000, 78500);
    assert_int_equal(default_sequences((kerf_engine_options){0}), 32);
}

TEST(a_large_batch_reads_the_head_once) {
    enum { SEQUENCES = 100 };
    plug(1, 81000, 0);
    kerf_engine *engine = open_with(model, (kerf_engine_options){.max_sequences = SEQUENCES, .context = 64});
    kerf_request *requests[SEQUENCES];
    for (int32_t i = 0; i < SEQUENCES; i++)
        requests[i] = test_submit(engine, (kerf_request_options){.prompt = &i, 1, .max_tokens = 1});
    const kerf_event *event = NULL;
    assert_ok(kerf_request_next(&event, requests[0], -1, &err));
    assert_int_equal(engine->executor->last[KERF_EPILOGUE]->plan.max_rows, SEQUENCES);
    for (size_t i = 0; i < SEQUENCES; i++) kerf_request_free(requests[i]);
    kerf_engine_free(engine);
}

enum { BATCH = 32 };

static uint32_t skew_of(uint32_t rows, uint32_t deepest, uint32_t others) {
    kerf_span spans[BATCH];
    for (uint32_t i = 0; i < rows; i++) spans[i] = (kerf_span){1, .position = i ? others : deepest};
    const kerf_plan plan = {.section = KERF_BODY, .mode = KERF_MODE_MULTI_SEQ, .max_rows = rows};
    return kerf_cuda_skew(&plan, &(kerf_step){rows, .spans = spans, .span_count = rows});
}

TEST(only_a_skewed_batch_gets_more_blocks) {
    for (uint32_t rows = 2; rows <= BATCH; rows *= 2)
        for (uint32_t depth = 1; depth < 1 << 20; depth *= 3) assert_int_equal(skew_of(rows, depth, depth), 1);
    assert_int_equal(skew_of(BATCH, 400, 100), 1);
    assert_in_range(skew_of(BATCH, 8000, 100), 4, 8);
    assert_in_range(skew_of(BATCH, 100000, 500), 16, 32);
}

TEST(a_full_card_is_left_out_before_any_weights_load) {
    static const size_t used[] = {7600, 7800, 8000}; /* no room for a short context, the weights, the driver */
    for (size_t i = 0; i < KERF_COUNT(used); i++) {
        plug(1, 8188, used[i]);
        assert_placed("--device cpu", (kerf_engine_options){0});
        assert_said("warning: using --device cpu: cuda:0");
        assert_refused(test_engine_try(model, (kerf_engine_options){.device = "cuda"}, &err), KERF_E_MEMORY,
                       "stop other programs");
        assert_int_equal(stub->allocations, 0);
    }
    plug(2, 8188, 0);
    stub->cards[0].used = 7800 * MIB;
    assert_placed("--device cuda:1", (kerf_engine_options){0});
}

/* The second model would fit the card if it were idle. */
TEST(a_split_with_the_cpu_follows_free_memory_with_one_fingerprint) {
    kerf_model *large = test_model_open(SHAPE("llama-3.1-8b"));
    for (int is_small = 0; is_small < 2; is_small++) {
        kerf_engine_options options = {
            .flags = KERF_ENGINE_PLAN_ONLY, .quant = is_small ? "q4_0" : NULL, .device = "cpu"};
        kerf_engine *cpu = open_with(large, options);
        options.device = "auto";
        for (size_t used = 4000, before = 32; used <= 5500; used += 1500) {
            plug(1, 8188, used);
            kerf_engine *engine = open_with(large, options);
            assert_int_equal(engine->info.share_count, 2);
            assert_true(engine->info.fits && engine->info.context >= 4096 && engine->info.shares[1]->layers < before);
            assert_string_equal(engine->info.system_fingerprint, cpu->info.system_fingerprint);
            assert_said("the GPU memory that other programs leave is too small");
            before = engine->info.shares[1]->layers;
            kerf_engine_free(engine);
        }
        kerf_engine_free(cpu);
    }
    kerf_model_free(large);
}

/* The host has six layers of 116 MiB, and 48 MiB of their keys and values. */
TEST(the_copy_of_streamed_weights_leaves_room_for_the_hosts_other_programs) {
    kerf_model *small = test_model_open(SHAPE("llama-3.2-1b"));
    const uint64_t total = kerf_host_limits_of("", NULL).memory_bytes;
    if (total < 3000 * MIB) skip();
    static const struct {
        size_t room_mib, layers;
    } cases[] = {{1500, 6}, {1260, 4}, {800, 0}};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        plug(1, 8188, 0);
        available_bytes = total / 4 + cases[i].room_mib * MIB;
        kerf_engine *engine = open_with(
            small, (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY, .gpu_layers = "10", .max_sequences = 1});
        available_bytes = 0;
        assert_int_equal(engine->executor->head->device->streamed.host_bytes, cases[i].layers * 116 * MIB);
        kerf_engine_free(engine);
    }
    kerf_model_free(small);
}

TEST(a_drivers_fault_leads_to_the_cpu_only_where_that_changes_no_bit) {
    plug(1, 8188, 0);
    stub->refuses_models = true;
    assert_placed("--device cpu", (kerf_engine_options){.arithmetic = "universal", .context = 64, .max_sequences = 1});
    assert_said("warning: using --device cpu");
    assert_refused(test_engine_try(model, (kerf_engine_options){.device = "auto"}, &err), KERF_E_DEVICE, "ModuleLoad");
}

TEST(a_draft_model_and_two_devices_share_what_is_free) {
    static const char *const devices[] = {"auto", "cuda", "cuda:0,cuda:0"};
    for (size_t i = 0; i < KERF_COUNT(devices); i++) {
        plug(1, 24000, 19000);
        kerf_engine *engine = open_with(model, (kerf_engine_options){.device = devices[i], .draft = model->info.path});
        assert_int_equal(engine->info.device->backend, KERF_BACKEND_CUDA);
        assert_int_equal(engine->speculation.drafter->executor->head->device->identity.backend, KERF_BACKEND_CUDA);
        assert_true(free_mib() >= 512);
        kerf_engine_free(engine);
    }
}

static uint32_t context_in(kerf_device_context *context) {
    kerf_engine *engine = open_with(model, (kerf_engine_options){.device_context = context});
    const uint32_t tokens = engine->info.context;
    assert_string_equal(engine->info.placement, "--device cuda:0");
    kerf_engine_free(engine);
    return tokens;
}

TEST(what_another_engine_takes_unrecorded_does_not_change_the_context) {
    plug(1, 8188, 1000);
    kerf_device_context *context;
    assert_ok(kerf_device_context_open(&context, NULL, &err));
    const uint32_t alone = context_in(context);
    kerf_engine *first = open_with(model, (kerf_engine_options){.device_context = context});
    stub->cards[0].used += 100 * MIB;
    assert_int_equal(context_in(context), alone);
    stub->cards[0].used += 2000 * MIB; /* another program's */
    assert_true(context_in(context) < alone);
    kerf_engine_free(first);
    kerf_device_context_free(context);
}

TEST(a_busy_card_in_exclusive_mode_is_left_out) {
    plug(2, 8188, 0);
    stub->cards[0].is_unavailable = true;
    assert_placed("--device cuda:1", (kerf_engine_options){0});
    assert_said("warning: using --device cuda:1: cuda:0: the card is unavailable");
    assert_refused(test_engine_try(model, (kerf_engine_options){.device = "cuda:0"}, &err), KERF_E_DEVICE, "exclusive");
    stub->cards[1].is_unavailable = true;
    assert_placed("--device cpu", (kerf_engine_options){0});
    assert_said("warning");
}

TEST(a_card_that_fails_the_probe_is_refused_or_left_out) {
    plug(1, 8188, 0);
    stub->answer_probe = NULL;
    assert_refused(test_engine_try(model, (kerf_engine_options){.device = "cuda", .arithmetic = "universal"}, &err),
                   KERF_E_UNSUPPORTED, "cannot give the universal arithmetic's bits");
    assert_placed("--device cpu", (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY, .gpu_layers = "2"});
    assert_said("warning: using --device cpu: stub: it cannot give");
}

TEST(an_integrated_card_and_the_host_have_one_budget) {
    kerf_model *large = test_model_open(SHAPE("qwen3-30b-a3b"));
    static const char *const pins[] = {NULL, "40"};
    for (size_t i = 0; i < KERF_COUNT(pins); i++) {
        plug(1, 24000, 0);
        stub->cards[0].is_integrated = true;
        kerf_engine *engine = open_with(
            large, (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY, .quant = "q8_0", .cpu_experts = pins[i]});
        assert_int_equal(engine->executor->shard_count, 1 + i);
        assert_true(engine->info.memory_bytes < 24000 * MIB && !engine->info.fits);
        kerf_engine_free(engine);
    }
    kerf_model_free(large);
}

TEST(an_integrated_card_counts_the_page_cache_as_free_and_leaves_the_system_room) {
    const size_t total = KERF_MIN(kerf_host_limits_of("", NULL).memory_bytes, 12000 * MIB);
    if (kerf_host_available_bytes("") < 3000 * MIB || total < 3000 * MIB) skip();
    plug(1, total / MIB, total / MIB - 400);
    stub->cards[0].is_integrated = true;
    for (int is_split = 0; is_split < 2; is_split++) {
        kerf_engine *engine = open_with(
            model, (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY, .gpu_layers = is_split ? "2" : NULL});
        assert_true(engine->info.fits && engine->info.device->backend == KERF_BACKEND_CUDA);
        assert_true(engine->info.weight_bytes + engine->info.kv_pool_bytes < total / 8 * 7);
        kerf_engine_free(engine);
    }
}

TEST(a_step_with_no_memory_for_its_graph_makes_the_launches_itself) {
    for (int way = 0; way < 3; way++) {
        plug(1, 8188, 0);
        kerf_engine *engine = open_with(model, (kerf_engine_options){0});
        const size_t allocations = stub->allocations;
        stub->refuses_graphs = way == 1, stub->refuses_graph_launches = way == 2;
        run_a_request(engine);
        const size_t planned = test_engine_stats(engine).launches;
        kerf_engine_free(engine);
        assert_int_equal(stub->allocations, allocations);
        assert_int_equal(stub->graph_launches > 0, way == 0);
        assert_int_equal(stub->launches >= planned, way > 0);
        assert_int_equal(stub->refusals, way ? 4 : 0); /* once for each section of the prompt's and the reply's plans */
    }
}

TEST(a_split_by_rows_gives_each_card_one_graph_for_each_section) {
    plug(2, 8188, 0);
    kerf_engine *engine = open_with(model, (kerf_engine_options){.split = "rows", .context = 64, .draft = "none"});
    run_a_request(engine);
    assert_int_equal(stub->graph_launches, test_engine_stats(engine).steps * 2 * KERF_SECTION_COUNT);
    assert_int_equal(stub->launches, test_engine_stats(engine).steps * 2); /* the draws */
    kerf_engine_free(engine);
    assert_int_equal(stub->cards[0].used + stub->cards[1].used, 0);
}

TEST(peaks_are_measured_in_what_is_free) {
    plug(1, 8188, 7400);
    kerf_engine *engine = open_with(model, (kerf_engine_options){0});
    double bandwidth = 0, flops = 0;
    assert_ok(engine->executor->head->device->ops->peaks(engine->executor->head->device, &bandwidth, &flops, &err));
    kerf_engine_free(engine);
}

TEST(an_nvrtc_that_is_too_old_is_named_before_any_weights_load) {
    plug(1, 8188, 0);
    stub->capability = 120;
    assert_placed("--device cpu", (kerf_engine_options){0});
    assert_said("nvrtc 12.4 cannot compile for sm_120; install an NVRTC 12.8 or later");
    assert_int_equal(stub->allocations, 0);
}

/* The stub's code must stay out of any real store. Every kernel needs its builtins, which lie beside it. */
static int set_up(void **state) {
    (void)state;
    stub = stub_driver_load();
    setenv("KERF_CACHE", test_path("cache"), 1);
    setenv("KERF_NVRTC", STUB_NVRTC, 1);
    model = test_model_open(test_write_text("long/config.json", long_config));
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_context_shrinks_to_what_is_free_and_leaves_a_margin),
        cmocka_unit_test(the_margin_gives_way_to_a_usual_context_and_to_one_that_is_asked_for),
        cmocka_unit_test(each_sequence_gets_two_slots_if_the_context_leaves_room),
        cmocka_unit_test(the_default_pool_leaves_room_for_adapters_that_may_come),
        cmocka_unit_test(the_pool_gives_way_to_the_adapters_of_the_start),
        cmocka_unit_test(the_default_chunk_follows_memory_and_load),
        cmocka_unit_test(the_default_sequences_follow_memory),
        cmocka_unit_test(a_large_batch_reads_the_head_once),
        cmocka_unit_test(only_a_skewed_batch_gets_more_blocks),
        cmocka_unit_test(a_full_card_is_left_out_before_any_weights_load),
        cmocka_unit_test(a_split_with_the_cpu_follows_free_memory_with_one_fingerprint),
        cmocka_unit_test(the_copy_of_streamed_weights_leaves_room_for_the_hosts_other_programs),
        cmocka_unit_test(a_drivers_fault_leads_to_the_cpu_only_where_that_changes_no_bit),
        cmocka_unit_test(a_draft_model_and_two_devices_share_what_is_free),
        cmocka_unit_test(what_another_engine_takes_unrecorded_does_not_change_the_context),
        cmocka_unit_test(a_busy_card_in_exclusive_mode_is_left_out),
        cmocka_unit_test(a_card_that_fails_the_probe_is_refused_or_left_out),
        cmocka_unit_test(an_integrated_card_and_the_host_have_one_budget),
        cmocka_unit_test(an_integrated_card_counts_the_page_cache_as_free_and_leaves_the_system_room),
        cmocka_unit_test(a_step_with_no_memory_for_its_graph_makes_the_launches_itself),
        cmocka_unit_test(a_split_by_rows_gives_each_card_one_graph_for_each_section),
        cmocka_unit_test(peaks_are_measured_in_what_is_free),
        cmocka_unit_test(an_nvrtc_that_is_too_old_is_named_before_any_weights_load),
    };
    const int failed = cmocka_run_group_tests(tests, set_up, NULL);
    kerf_model_free(model);
    return failed;
}
