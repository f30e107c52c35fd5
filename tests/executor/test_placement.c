/* Placing models on cards that need not be here. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os/host.h"
#include "engine/engine.h"
#include "executor/device_list.h"
#include "store/store.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

#define GB 1000000000ULL

static kerf_model *large; /* 32 layers of 436 MB, and an embedding and a head of 1 GB each */
static char said[512];

static void keep(void *user, kerf_log_level level, const char *message) {
    (void)user;
    if (level != KERF_LOG_DEBUG) snprintf(said, sizeof said, "%s", message);
}

static kerf_status try_plan(kerf_engine **out, const kerf_model *model, kerf_engine_options options, kerf_error *err) {
    options.size = sizeof options, options.threads = 1, options.log = keep;
    options.flags |= KERF_ENGINE_PLAN_ONLY;
    if (!options.max_sequences) options.max_sequences = 1;
    said[0] = 0;
    return kerf_engine_open(out, model, &options, err);
}

/* Valid until the next call. */
static const kerf_engine_info *plan(const kerf_model *model, kerf_engine_options options) {
    static kerf_engine *engine;
    kerf_engine_free(engine);
    engine = NULL;
    if (model) assert_ok(try_plan(&engine, model, options, &err));
    return engine ? &engine->info : NULL;
}

static void assert_cards_hold(const kerf_engine_info *info, uint32_t context) {
    for (size_t i = 0; i < info->share_count; i++)
        if (info->shares[i]->device->backend == KERF_BACKEND_CUDA)
            require(info->shares[i]->longest_context >= context, "%s: a card holds %u tokens", info->placement,
                    info->shares[i]->longest_context);
}

TEST(what_does_not_fit_stays_on_the_cpu) {
    uint32_t before = 0;
    for (uint64_t memory = 3 * GB; memory < 18 * GB; memory += 4 * GB) {
        const kerf_engine_info *info = plan(
            large,
            (kerf_engine_options){.device = "cuda_sm90a,cpu", .gpu_memory_bytes = memory, .stream_weights = "never"});
        assert_int_equal(info->share_count, 2);
        const kerf_share *cpu = info->shares[0], *gpu = info->shares[1];
        assert_int_equal(cpu->layers + gpu->layers, 32);
        assert_int_equal(gpu->first_layer, cpu->layers);
        assert_true(gpu->layers > before);
        assert_true(gpu->memory_bytes - gpu->weight_bytes < 436000000 + 17000000 * gpu->layers + 350000000);
        assert_cards_hold(info, 4096);
        require(strstr(said, info->placement) && strstr(said, "too small"), "it said '%s'", said);
        before = gpu->layers;
    }
    assert_string_equal(plan(large, (kerf_engine_options){.device = "cpu, cuda_sm90a"})->placement,
                        "--device cuda_sm90a");
    assert_string_equal(said, "");
    assert_string_equal(
        plan(large, (kerf_engine_options){.device = "cuda_sm90a,cpu", .gpu_memory_bytes = GB})->placement,
        "--device cpu");
    assert_false(plan(large, (kerf_engine_options){.device = "cuda_sm90a", .gpu_memory_bytes = 8 * GB})->fits);
    assert_false(plan(large, (kerf_engine_options){.device = "cuda_sm90a,cuda_sm90a", .gpu_memory_bytes = 1})->fits);
}

TEST(only_memory_and_the_context_move_layers) {
    const kerf_engine_options base = {.device = "cuda_sm90a,cpu", .gpu_memory_bytes = 9 * GB};
    const kerf_engine_info *info = plan(large, base);
    const uint32_t placed = info->shares[1]->layers;
    char fingerprint[32], layers[16];
    snprintf(fingerprint, sizeof fingerprint, "%s", info->system_fingerprint);
    snprintf(layers, sizeof layers, "%u", info->shares[1]->layers);
    kerf_engine_options same[] = {base,
                                  base,
                                  base,
                                  {.device = "cuda_sm90a", .gpu_layers = layers},
                                  {.device = "cuda_sm90a,cuda_sm90a", .gpu_layers = layers}};
    same[0].chunk = 16, same[0].max_sequences = 64;
    same[1].flags = KERF_ENGINE_NO_FUSION;
    same[2].draft = KERF_SOURCE_DIR "/bench/shapes/llama-3.2-1b.json";
    for (size_t i = 0; i < KERF_COUNT(same); i++) {
        info = plan(large, same[i]);
        assert_string_equal(info->system_fingerprint, fingerprint);
        assert_int_equal(info->shares[0]->layers, 32 - placed);
        assert_true(info->fits);
        if (same[i].draft) require(strstr(said, "the draft model runs on the CPU"), "it said '%s'", said);
    }
    kerf_engine_options longer = base;
    longer.context = 65536;
    info = plan(large, longer);
    assert_cards_hold(info, 65536);
    assert_true(info->shares[1]->layers < placed);
}

TEST(cards_share_the_layers) {
    char fingerprint[32];
    snprintf(fingerprint, sizeof fingerprint, "%s",
             plan(large, (kerf_engine_options){.device = "cuda_sm90a"})->system_fingerprint);
    const kerf_engine_info *info = plan(large, (kerf_engine_options){.device = "cuda_sm90a,cuda_sm90a"});
    assert_string_equal(info->placement, "--device cuda_sm90a,cuda_sm90a --gpu-layers 16,16");
    assert_string_equal(info->system_fingerprint, fingerprint);
    assert_string_not_equal(plan(large, (kerf_engine_options){.device = "cuda_sm90a,cuda_sm89"})->system_fingerprint,
                            fingerprint);
    info = plan(large, (kerf_engine_options){.device = "cuda_sm80,cuda_sm89,cuda_sm90a", .gpu_layers = " 5, 0,7"});
    assert_string_equal(info->placement, "--device cuda_sm80,cuda_sm90a --gpu-layers 5,7");
    assert_int_equal(info->shares[0]->layers, 20);
    assert_string_equal(plan(large, (kerf_engine_options){.device = "cuda_sm80", .gpu_layers = "999"})->placement,
                        "--device cuda_sm80");
    assert_string_equal(plan(large, (kerf_engine_options){.device = "cuda_sm80", .gpu_layers = "0"})->placement,
                        "--device cpu");
}

TEST(experts_leave_before_layers_do) {
    kerf_model *model = test_model_open(KERF_SOURCE_DIR "/bench/shapes/qwen3-30b-a3b.json");
    const kerf_engine_info *info =
        plan(model, (kerf_engine_options){.device = "cuda_sm90a,cpu", .gpu_memory_bytes = 4800000000});
    assert_string_equal(info->placement, "--device cuda_sm90a --cpu-experts 48");
    assert_int_equal(info->shares[0]->expert_layers, 48);
    assert_int_equal(info->shares[1]->layers, 48);
    assert_cards_hold(info, 4096);
    plan(NULL, (kerf_engine_options){0});
    kerf_model_free(model);
}

static kerf_model *open_eight_layers_of_experts(void) {
    static const char config[] =
        "{\"model_type\": \"qwen3_moe\", \"vocab_size\": 1024, \"hidden_size\": 2048, \"intermediate_size\": 6144,"
        "\"moe_intermediate_size\": 768, \"num_experts\": 128, \"num_experts_per_tok\": 8, \"num_hidden_layers\": 8,"
        "\"num_attention_heads\": 32, \"num_key_value_heads\": 4, \"head_dim\": 128, \"max_position_embeddings\": "
        "8192}";
    return test_model_open(test_write("experts.json", config, sizeof config - 1));
}

TEST(hot_experts_take_the_place_of_whole_layers_as_far_as_the_host_has_room) {
    if (kerf_host_limits_of("", NULL).memory_bytes < 8 * GB) skip();
    kerf_model *model = open_eight_layers_of_experts();
    kerf_engine_options options = {.device = "cuda_sm90a,cpu", .quant = "q4_0", .gpu_memory_bytes = 3400000000};
    options.hot_experts = "0";
    const kerf_engine_info *info = plan(model, options);
    assert_string_equal(info->placement, "--device cuda_sm90a --cpu-experts 4");
    const kerf_share whole = *info->shares[1];
    const uint32_t chunk = info->chunk;

    options.hot_experts = NULL;
    info = plan(model, options);
    assert_string_equal(info->placement, "--device cuda_sm90a --cpu-experts 8 --hot-experts 512");
    require(strstr(said, "too small for 512 of the 1024 experts"), "it said '%s'", said);
    assert_cards_hold(info, 4096);
    assert_true(info->shares[1]->weight_bytes == whole.weight_bytes && info->chunk == chunk);
    assert_int_equal(info->shares[0]->expert_layers, 8);
    options.cpu_experts = "8", options.hot_experts = "512";
    assert_int_equal(plan(model, options)->shares[1]->weight_bytes, whole.weight_bytes);
    options.stream_weights = "never";
    assert_string_equal(plan(model, options)->placement, "--device cuda_sm90a --cpu-experts 8");
    require(strstr(said, "--hot-experts has no effect: streamed weights are turned off"), "it said '%s'", said);

    options.cpu_experts = options.stream_weights = NULL, options.hot_experts = "300";
    assert_string_equal(plan(model, options)->placement, "--device cuda_sm90a --cpu-experts 6 --hot-experts 256");
    options.hot_experts = NULL;
    const kerf_device_context_options small = {sizeof small, .host_memory_bytes = 5 * GB};
    assert_ok(kerf_device_context_open(&options.device_context, &small, &err));
    assert_string_equal(plan(model, options)->placement, "--device cuda_sm90a --cpu-experts 5 --hot-experts 128");

    /* Flags get no more of the host: of its 3.75 GB, eight layers' experts take 2.72, and a copy 0.34. */
    options.cpu_experts = "5", options.hot_experts = "128";
    assert_string_equal(plan(model, options)->placement, "--device cuda_sm90a --cpu-experts 5 --hot-experts 128");
    options.cpu_experts = "8", options.hot_experts = "512";
    info = plan(model, options);
    assert_string_equal(info->placement, "--device cuda_sm90a --cpu-experts 8 --hot-experts 384");
    require(strstr(said, "no effect on some layers: there is no room"), "it said '%s'", said);
    assert_true(info->fits && info->shares[0]->weight_bytes + info->shares[0]->scratch_bytes < 4.2 * GB);
    options.stream_weights = "always";
    assert_string_equal(plan(model, options)->placement, "--device cuda_sm90a --cpu-experts 8 --hot-experts 512");
    options.cpu_experts = options.stream_weights = NULL;
    kerf_device_context_free(options.device_context);
    kerf_engine *engine = NULL;
    options.device_context = NULL, options.hot_experts = "all";
    assert_refused(try_plan(&engine, model, options, &err), KERF_E_ARGUMENT, "hot-experts: 'all' is not a count");
    plan(NULL, options);
    kerf_model_free(model);
}

/* Steps of a few rows never gain by streaming. */
TEST(the_host_holds_no_copy_that_no_step_would_stream) {
    kerf_model *model = open_eight_layers_of_experts();
    kerf_engine_options options = {.device = "cuda_sm90a", .quant = "q4_0", .cpu_experts = "2", .max_sequences = 1};
    const kerf_engine_info *info = plan(model, options);
    assert_true(info->shares[0]->scratch_bytes > info->shares[0]->weight_bytes);
    options.chunk = 2;
    info = plan(model, options);
    assert_true(info->scratch_bytes < info->shares[0]->weight_bytes / 10);
    plan(NULL, options);
    kerf_model_free(model);
}

/* How many such nodes the CPU runs in a prefill step of so many rows. */
static uint32_t count_on_cpu(const kerf_engine *engine, uint32_t rows, kerf_op op) {
    const kerf_executor *executor = engine->executor;
    const kerf_plan_set *plans = kerf_executor_plans_in(
        executor, &executor->shards[KERF_HOST], kerf_executor_streamed_range(executor, KERF_MODE_PREFILL, rows));
    const kerf_graph *graph = kerf_plan_set_find(plans, KERF_BODY, KERF_MODE_PREFILL, rows)->plan.graph;
    uint32_t count = 0;
    for (uint32_t i = graph->section_start[KERF_BODY]; i < graph->section_start[KERF_EPILOGUE]; i++)
        count += graph->nodes[i].op == op;
    return count;
}

static bool multiplies_on_cpu(const kerf_engine *engine, uint32_t rows) {
    return count_on_cpu(engine, rows, KERF_OP_LINEAR) || count_on_cpu(engine, rows, KERF_OP_EXPERT_LINEAR);
}

/* All rows read a dense matrix, and only a few each expert, so dense matmuls repay their copies first. */
TEST(each_op_goes_to_the_card_from_the_rows_at_which_it_is_faster_there) {
    kerf_model *model = open_eight_layers_of_experts();
    const kerf_engine_options options = {.device = "cuda_sm90a", .quant = "q4_0", .gpu_layers = "6"};
    kerf_engine *engine = NULL;
    assert_ok(try_plan(&engine, model, options, &err));
    uint32_t mixed = 0;
    for (uint32_t rows = 1; rows <= engine->info.chunk; rows *= 2) {
        const uint32_t dense = count_on_cpu(engine, rows, KERF_OP_LINEAR),
                       experts = count_on_cpu(engine, rows, KERF_OP_EXPERT_LINEAR);
        assert_int_equal(count_on_cpu(engine, rows, KERF_OP_ATTENTION), 2);
        assert_true(experts > 0 || dense == 0);
        mixed += experts == 6 && dense < 10;
    }
    assert_true(mixed > 0 && !multiplies_on_cpu(engine, engine->info.chunk));
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* The host has under 1 GB of this model, so that any machine has room for the copy. */
TEST(only_long_steps_stream_the_hosts_weights_and_the_card_has_room_for_them) {
    kerf_model *model = test_model_open(KERF_SOURCE_DIR "/bench/shapes/llama-3.2-1b.json");
    kerf_engine_options options = {.device = "cuda_sm90a,cpu", .gpu_memory_bytes = 3300000000};
    kerf_engine *engine = NULL;
    assert_ok(try_plan(&engine, model, options, &err));
    const uint32_t layers = engine->info.shares[1]->layers, chunk = engine->info.chunk;
    const kerf_streamed_weights *streamed = &engine->executor->head->device->streamed;
    assert_true(engine->info.fits && chunk > 512);
    assert_cards_hold(&engine->info, 4096);
    assert_true(!multiplies_on_cpu(engine, 512) && !multiplies_on_cpu(engine, chunk));
    assert_int_equal(streamed->buffer_bytes * (16 - layers), streamed->host_bytes);
    assert_true(engine->info.shares[0]->scratch_bytes > streamed->host_bytes);
    kerf_engine_free(engine);

    options.stream_weights = "never";
    assert_ok(try_plan(&engine, model, options, &err));
    assert_true(multiplies_on_cpu(engine, 512) && engine->info.chunk == 512 && engine->info.shares[1]->layers > layers);
    kerf_engine_free(engine);
    options.stream_weights = "often";
    assert_refused(try_plan(&engine, model, options, &err), KERF_E_ARGUMENT, "not auto, never or always");
    kerf_model_free(model);

    model = test_model_open(KERF_SOURCE_DIR "/bench/shapes/qwen3-30b-a3b.json");
    options = (kerf_engine_options){.device = "cuda_sm90a", .quant = "q4_0", .cpu_experts = "2"};
    assert_ok(try_plan(&engine, model, options, &err));
    assert_true(multiplies_on_cpu(engine, 2) && !multiplies_on_cpu(engine, 4096));
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* A longer chunk lengthens the pages of sliding windows; and a given one may leave no room for the streamed layer. */
TEST(streaming_gives_way_to_the_context_and_the_chunk) {
    kerf_model *model = test_model_open(KERF_SOURCE_DIR "/bench/shapes/gemma-3-1b.json");
    kerf_engine_options options = {
        .device = "cuda_sm89", .gpu_layers = "16", .context = 32768, .gpu_memory_bytes = 2700000000};
    const kerf_engine_info *info = plan(model, options);
    assert_true(info->fits && info->shares[0]->scratch_bytes > info->shares[0]->weight_bytes); /* it streams */
    options.chunk = 4096, options.gpu_memory_bytes = 2800000000;
    assert_true(plan(model, options)->fits);
    options.stream_weights = "always";
    assert_false(plan(model, options)->fits);
    plan(NULL, options);
    kerf_model_free(model);
}

TEST(bad_wishes_are_refused) {
    static const struct {
        const char *device, *gpu_layers, *cpu_experts, *words;
    } cases[] = {
        {"cpu", "4", NULL, "the only device is the CPU"},
        {"cuda_sm80", "-1", NULL, "'-1' is not a count"},
        {"cuda_sm80", "", NULL, "'' is not a count"},
        {"cuda_sm80", "4,", NULL, "'4,' is not a count"},
        {"cuda_sm80", "4294967297", NULL, "is not a count"},
        {"cuda_sm80", "4,4", NULL, "2 counts, for 1 device"},
        {"cuda_sm80,cuda_sm80", "30,3", NULL, "more than the model's 32"},
        {"cuda_sm80", NULL, "1", "has no experts"},
        {"cuda_sm80", NULL, "1,2", "'1,2' is not a count"},
        {"cuda_sm80,auto", NULL, NULL, "'auto' must stand alone"},
        {"cpu,", NULL, NULL, "'' is not auto"},
        {",,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,", NULL, NULL, "over 32 names"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        kerf_engine *engine = NULL;
        const kerf_engine_options options = {
            .device = cases[i].device, .gpu_layers = cases[i].gpu_layers, .cpu_experts = cases[i].cpu_experts};
        assert_refused(try_plan(&engine, large, options, &err), KERF_E_ARGUMENT, cases[i].words);
    }
}

/* Stores a timing of `ns` for every kernel of the model's decoding steps on that card. */
static void store_timings(const char *card, double ns) {
    kerf_engine *engine = NULL;
    assert_ok(try_plan(&engine, large, (kerf_engine_options){.device = card}, &err));
    const kerf_device *device = engine->executor->head->device;
    kerf_profile profile = {0};
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        const kerf_plan *decode = &kerf_shard_plan_for(engine->executor->head, section, KERF_MODE_DECODE, 1)->plan;
        for (const kerf_group *group = decode->groups; group < decode->groups + KERF_MIN(decode->group_count, 16);
             group++) {
            const kerf_problem *problem = &group->picks->problem;
            kerf_sibling siblings[KERF_SIBLING_LIMIT];
            for (size_t s = device->ops->siblings(device, problem, siblings); s-- > 0;) {
                kerf_profile_entry entry = {.machine = kerf_machine_of(device),
                                            .n = problem->n,
                                            .k = problem->k,
                                            .experts = problem->experts,
                                            .top_k = problem->top_k,
                                            .kv_heads = problem->kv_heads,
                                            .rows = 1,
                                            .kernel_revision_hash = siblings[s].pick.kernel_revision_hash,
                                            .latency_ns = ns,
                                            .iterations = 1,
                                            .kernel_source = "cuda",
                                            .backend = "cuda"};
                snprintf(entry.op, sizeof entry.op, "%s", problem->op);
                snprintf(entry.dtype, sizeof entry.dtype, "%s", kerf_dtypes[problem->dtype].name);
                assert_ok(kerf_profile_add(&profile, KERF_TABLE_ENTRIES, &entry, &err));
            }
        }
    }
    kerf_store *store = NULL;
    assert_ok(kerf_store_open(&store, &(kerf_store_options){0}, &err));
    assert_true(kerf_store_put_profile(store, &profile));
    kerf_store_close(store);
    kerf_profile_free(&profile);
    kerf_engine_free(engine);
}

TEST(timings_rank_the_devices) {
    store_timings("cuda_sm80", 1000);
    store_timings("cuda_sm90a", 1e9);
    store_timings("cuda_sm120", 2000);
    kerf_arena arena = {0};
    kerf_graph graph;
    kerf_device_list list;
    const kerf_device_options options = {"cuda_sm80,cuda_sm90a,cuda_sm120,cuda_sm89", .threads = 1};
    assert_ok(kerf_graph_build(&graph, &arena, large->checkpoint, NULL, &err));
    assert_ok(kerf_device_list_open(&list, &arena, &options, &err));
    assert_ok(kerf_device_list_sort(&list, &arena, &graph, (kerf_policy){.kv_type = KERF_F16}, &options, &err));
    static const char *const expected[] = {"cpu", "cuda_sm89", "cuda_sm120", "cuda_sm80"};
    assert_int_equal(list.count, KERF_COUNT(expected));
    for (size_t i = 0; i < KERF_COUNT(expected); i++)
        assert_string_equal(kerf_device_name(&arena, list.devices[i]), expected[i]);
    require(strstr(list.reason, "~ is an estimate"), "the reason is '%s'", list.reason);
    kerf_device_list_close(&list);
    kerf_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_does_not_fit_stays_on_the_cpu),
        cmocka_unit_test(only_memory_and_the_context_move_layers),
        cmocka_unit_test(cards_share_the_layers),
        cmocka_unit_test(experts_leave_before_layers_do),
        cmocka_unit_test(hot_experts_take_the_place_of_whole_layers_as_far_as_the_host_has_room),
        cmocka_unit_test(the_host_holds_no_copy_that_no_step_would_stream),
        cmocka_unit_test(each_op_goes_to_the_card_from_the_rows_at_which_it_is_faster_there),
        cmocka_unit_test(only_long_steps_stream_the_hosts_weights_and_the_card_has_room_for_them),
        cmocka_unit_test(streaming_gives_way_to_the_context_and_the_chunk),
        cmocka_unit_test(bad_wishes_are_refused),
        cmocka_unit_test(timings_rank_the_devices),
    };
    setenv("KERF_CACHE", test_path("cache"), 1);
    large = test_model_open(KERF_SOURCE_DIR "/bench/shapes/llama-3.1-8b.json");
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    plan(NULL, (kerf_engine_options){0});
    kerf_model_free(large);
    return failed;
}
