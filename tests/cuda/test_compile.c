/* NVRTC compiles every kernel for each kind of card, with no GPU. */
#include "base/embedded.h"
#include "circuit/encoder.h"
#include "cli/program.h"
#include "cuda/offline.h"
#include "device/cuda/compiler.h"
#include "device/cuda/cuda.h"
#include "support/small_configs.h"

#define SMALL                                                                                                  \
    "\"num_hidden_layers\": 4, \"hidden_size\": 256, \"intermediate_size\": 256, \"num_attention_heads\": 8, " \
    "\"num_key_value_heads\": 8, \"head_dim\": 32, \"vocab_size\": 300}"

extern const kerf_embedded kerf_circuit_files[];

static const char llama[] = "{\"model_type\": \"llama\", " SMALL;

/* The head is a matmul alone. Each sibling gets the next weight type, of which `*types` counts those so far. */
static void ask_for_matmuls(offline *o, size_t *types) {
    static const uint32_t sizes[] = {1, 8, 16, 32, 256};
    const char *seen[4 * KERF_SIBLING_LIMIT];
    size_t seen_count = 0;
    for (size_t r = 0; r < KERF_COUNT(sizes); r++) {
        kerf_sibling siblings[KERF_SIBLING_LIMIT];
        const kerf_problem problem = {"linear", KERF_Q4_0, sizes[r], .n = 300, .k = 256};
        for (size_t i = o->device->ops->siblings(o->device, &problem, siblings); i--;) {
            size_t at = 0;
            while (at < seen_count && seen[at] != siblings[i].name) at++;
            if (at < seen_count) continue;
            seen[seen_count++] = siblings[i].name;
            offline_read(o, llama,
                         strstr(siblings[i].name, "narrow") ? "q4_k" : kerf_dtypes[(*types)++ % KERF_FP8].name);
            offline_bind(o, KERF_EPILOGUE, KERF_MODE_PREFILL, sizes[r], true, siblings[i].name);
        }
    }
}

static void ask_for_bodies(offline *o) {
    static const char *const configs[] = {"{\"model_type\": \"qwen3\", " SMALL, "{\"model_type\": \"gpt2\", " SMALL,
                                          llama};
    for (size_t i = 0; i < KERF_COUNT(configs); i++) {
        offline_read(o, configs[i], NULL);
        for (int fused = 0; fused < 2; fused++) offline_bind(o, KERF_BODY, KERF_MODE_DECODE, 1, fused, NULL);
    }
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 1, true, "prefill_w4");
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 1, true, "prefill_w8");
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 512, true, "wgmma_w8_t128");
}

/* Circuits of one size share most of their kernels, and only one of each shape is compiled. */
static void ask_for_circuits(offline *o) {
    for (const kerf_embedded *file = kerf_circuit_files; file->name; file++) {
        const char *name = strchr(file->name, '/') + 1;
        if (test_small_config(kerf_arena_text(&o->lasting, name, strcspn(name, ".")))) continue;
        char config[512];
        snprintf(config, sizeof config, "{\"model_type\": \"%.*s\", %s", (int)strcspn(name, "."), name, SMALL);
        offline_read(o, config, NULL);
        offline_bind(o, KERF_BODY, KERF_MODE_DECODE, 1, true, NULL);
    }
}

/* Of the families with a small config, only the kernels that no other has. */
static void ask_for_rarer_ops(offline *o) {
    static const char *const marks[] = {"latent.cu",      "select.cu",   "_write.cu",
                                        "define BLOCK 3", "SELECTIVE 1", "SIGMOID 1"};
    static const char *const families[] = {"deepseek_v3", "nemotron_h", "qwen4"};
    kerf_gpu_kernel **next = &((kerf_gpu *)o->device)->kernels, *const earlier = *next;
    for (size_t i = 0; i < KERF_COUNT(families); i++) {
        const char *config = kerf_arena_printf(&o->lasting, "{\"model_type\": \"%s\", %s, %s", families[i],
                                               test_small_config(families[i]), SMALL);
        offline_read(o, config, NULL);
        offline_bind(o, KERF_BODY, KERF_MODE_DECODE, 1, false, NULL);
    }
    while (*next != earlier) {
        bool is_rare = false;
        for (size_t i = 0; i < KERF_COUNT(marks); i++) is_rare |= strstr((*next)->source, marks[i]) != NULL;
        if (is_rare)
            next = &(*next)->next;
        else
            *next = (*next)->next;
    }
}

/* A prompt's scan, and each form of attention on a q8_0 cache with wide heads. */
static void ask_for_rarer_forms(offline *o) {
    offline_read(o, "{\"model_type\": \"qwen3_5\", " SMALL, NULL);
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 512, true, "scan_c2");
    ((kerf_gpu *)o->device)->kv_type = KERF_Q8_0;
    offline_read(o, "{\"model_type\": \"gemma4\", " SMALL, NULL);
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 1, true, "row_shared");
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 1, true, "prefill_w4");
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 1, true, "prefill_wgmma");
}

/* Rows that a block holds, rows that a norm rounds, rows that blocks share, and a scale for each 32 columns. */
static void ask_for_fp8(offline *o) {
    offline_read(o, llama, "fp8");
    offline_bind(o, KERF_EPILOGUE, KERF_MODE_DECODE, 1, true, NULL);
    if (((kerf_cuda *)o->device)->hopper)
        offline_bind(o, KERF_EPILOGUE, KERF_MODE_PREFILL, 256, true, "e4m3_w8_t256_paired");
    for (uint32_t i = 0; i < o->graph.weight_count; i++) ((kerf_weight *)o->graph.weights)[i].has_block_scales = true;
    offline_bind(o, KERF_EPILOGUE, KERF_MODE_PREFILL, 32, true, NULL);
    offline_read(o, llama, "fp8_g32");
    offline_bind(o, KERF_EPILOGUE, KERF_MODE_DECODE, 1, true, NULL);
}

/* One sibling of each kind: unsorted, sorted, and with a tile of many rows. */
static void ask_for_experts(offline *o) {
    offline_read(o, "{\"model_type\": \"mixtral\", " SMALL, NULL);
    offline_bind(o, KERF_BODY, KERF_MODE_DECODE, 1, true, NULL);
    offline_bind(o, KERF_BODY, KERF_MODE_PREFILL, 512, true, "wgmma_w8_t128");
    offline_read(o, "{\"model_type\": \"mixtral\", " SMALL, "q4_k");
    offline_bind(o, KERF_BODY, KERF_MODE_MULTI_SEQ, 8, true, NULL);
}

/* Asks only for the kernels of the groups that start with `op`. */
static void ask_for_op(offline *o, kerf_section section, kerf_op op) {
    kerf_gpu *gpu = (kerf_gpu *)o->device;
    kerf_gpu_kernel *before = gpu->kernels;
    const kerf_plan *plan = offline_bind(o, section, KERF_MODE_PREFILL, 1, true, NULL);
    gpu->kernels = before;
    uint32_t group = 0;
    while (group < plan->group_count && kerf_group_node(plan, &plan->groups[group], 0)->op != op) group++;
    assert_true(group < plan->group_count);
    assert_ok(kerf_cuda_bind(gpu, &(kerf_cuda_launch){0}, plan, group, &err));
}

static void ask_for_encoders_and_adapters(offline *o) {
    const kerf_arithmetic *arithmetic = &o->device->target.arithmetic;
    const kerf_head head = {.pooling = KERF_POOL_MEAN};
    kerf_graph plain, adapted;
    offline_read(o, llama, NULL);
    assert_ok(kerf_graph_build(&plain, &o->arena, o->checkpoint, &(kerf_graph_options){.head = &head}, &err));
    assert_ok(kerf_graph_lower(&o->graph, &o->arena, &plain, arithmetic, &err));
    ask_for_op(o, KERF_BODY, KERF_OP_SELF_ATTENTION), ask_for_op(o, KERF_EPILOGUE, KERF_OP_POOL);
    assert_ok(kerf_graph_build(&plain, &o->arena, o->checkpoint, &(kerf_graph_options){0}, &err));
    assert_ok(kerf_graph_add_lora(&adapted, &o->arena, &plain, arithmetic, &err));
    assert_ok(kerf_graph_lower(&o->graph, &o->arena, &adapted, arithmetic, &err));
    offline_bind(o, KERF_EPILOGUE, KERF_MODE_DECODE, 1, true, NULL);
}

TEST(every_kernel_compiles_for_every_card) {
    setenv("KERF_CACHE", test_path("empty"), 1);
    size_t types = 0;
    for (size_t f = 0; f < KERF_COUNT(fingerprints); f++) {
        offline o = offline_open(fingerprints[f]);
        kerf_cuda *cuda = (kerf_cuda *)o.device;
        ask_for_matmuls(&o, &types);
        ask_for_bodies(&o);
        ask_for_experts(&o);
        ask_for_fp8(&o);
        ask_for_circuits(&o);
        ask_for_encoders_and_adapters(&o);
        if (f % 2 == 0) ask_for_rarer_ops(&o); /* once for each set of kernels */
        ask_for_rarer_forms(&o);
        assert_ok(o.device->ops->build(o.device, NULL, &err));
        for (const kerf_gpu_kernel *kernel = cuda->gpu.kernels; kernel; kernel = kernel->next)
            assert_true(kernel->built);
        offline_close(&o);
    }
    assert_true(types >= KERF_FP8); /* whose two types have their own cases */
}

static outcome export_for(const char *fingerprint, const char *model, const char *bundle) {
    return KERF("", "bundle", "export", bundle, "--for", fingerprint, "--model", model, "--chunk", "1");
}

TEST(a_bundle_stands_in_for_nvrtc_on_its_own_kind_of_card) {
    const char *model = test_write_text("llama/config.json", llama), *bundle = test_path("sm80.bundle");
    setenv("KERF_CACHE", test_path("maker"), 1);
    const outcome made = export_for("cuda_sm80", model, bundle);
    require(made.status == 0 && strstr(made.out, "compiled kernels; fits"), "%s%s", made.out, made.err);

    setenv("KERF_CACHE", test_path("user"), 1);
    setenv("KERF_NVRTC", test_path("absent.so"), 1);
    assert_exits(1, "set KERF_NVRTC", export_for("cuda_sm80", model, test_path("again.bundle")));
    assert_int_equal(KERF("", "bundle", "import", bundle).status, 0);
    assert_int_equal(export_for("cuda_sm80", model, test_path("again.bundle")).status, 0);
    assert_exits(1, "for cuda_sm89 are not in the store", export_for("cuda_sm89", model, test_path("again.bundle")));
    assert_exits(2, "only a GPU's", export_for("cpu", model, bundle));
    assert_exits(2, "both --for and --model", KERF("", "bundle", "export", bundle, "--for", "cuda_sm80"));
}

int main(void) {
#ifdef SANITIZED
    puts("skipped: under a sanitizer this would only test NVRTC");
    return 77;
#endif
    kerf_cuda_compiler compiler;
    kerf_error err;
    if (kerf_cuda_compiler_open(&compiler, 0, 80, &err) != KERF_OK) {
        printf("skipped: %s\n", err.message);
        return 77;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_compiles_for_every_card),
        cmocka_unit_test(a_bundle_stands_in_for_nvrtc_on_its_own_kind_of_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
