/* Experts as files store them, and what is refused. */
#include "circuit/models.h"
#include "support/model_files.h"
#include "support/tiny_model.h"

enum { EXPERTS = 4, FFN = 32, HIDDEN = 64, VALUES = FFN * HIDDEN };

static const char *const stacks[] = {"gates", "ups", "downs"};

/* In pieces that straddle experts. */
static void read_stack(float out[EXPERTS * VALUES], const char *id) {
    const kerf_weight *stack = weight_at(0, id);
    assert_true(stack->experts == EXPERTS && stack->type == KERF_F32 && stack->rows * stack->cols == EXPERTS * VALUES);
    for (uint32_t row = 0; row < stack->rows; row += 45)
        assert_ok(kerf_weight_read(out + (size_t)row * stack->cols, stack, row, KERF_MIN(45, stack->rows - row), &err));
}

TEST(both_layouts_of_safetensors_give_one_model) {
    static const char *const families[] = {"qwen3_moe", "mixtral"};
    static const char *const third[][3] = {{".2.gate_proj.", ".2.up_proj.", ".2.down_proj."},
                                           {".2.w1.", ".2.w3.", ".2.w2."}};
    static float values[2][KERF_COUNT(stacks)][EXPERTS * VALUES];
    for (size_t f = 0; f < KERF_COUNT(families); f++) {
        uint64_t digests[2];
        for (int fused = 0; fused < 2; fused++) {
            const tiny_model model = {.family = families[f], .experts = EXPERTS, .ffn = FFN, .fused_experts = fused};
            assert_ok(build(tiny_model_write("tiny", &model), PLAIN, &err));
            assert_int_equal(weight_at(0, "ups")->expert_tensors == NULL, fused);
            for (size_t i = 0; i < KERF_COUNT(stacks); i++) {
                read_stack(values[fused][i], stacks[i]);
                if (!fused) assert_non_null(strstr(weight_at(0, stacks[i])->expert_tensors[2]->name, third[f][i]));
            }
            digests[fused] = graph.digest;
        }
        /* Tiny models are seeded by their tensors' names, and Mixtral's differ between the layouts. */
        if (f == 0) assert_memory_equal(values[0], values[1], sizeof values[0]);
        assert_int_equal(digests[0], digests[1]);
    }
}

typedef struct {
    test_gguf metadata;
    test_tensor tensors[32];
    char names[32][48];
    size_t count;
} gguf_model;

static float counting[3 * EXPERTS * VALUES];

static void add(gguf_model *m, const char *name, uint32_t rank, const uint64_t dims[3], const float *data) {
    snprintf(m->names[m->count], sizeof *m->names, "%s.weight", name);
    m->tensors[m->count] = (test_tensor){m->names[m->count], KERF_F32, rank, {dims[0], dims[1], dims[2]}, data};
    m->count++;
}

/* One layer, with all but its experts. */
static void start_gguf(gguf_model *m, const char *architecture) {
    static const struct {
        const char *name;
        uint32_t value;
    } keys[] = {{"block_count", 1},           {"context_length", 256},     {"embedding_length", HIDDEN},
                {"feed_forward_length", FFN}, {"attention.head_count", 1}, {"expert_feed_forward_length", FFN},
                {"expert_count", EXPERTS},    {"expert_used_count", 2},    {"attention.layer_norm_rms_epsilon", 0}};
    static const char *const squares[] = {"token_embd", "blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v",
                                          "blk.0.attn_output"};
    static const char *const gains[] = {"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm", "blk.0.attn_q_norm",
                                        "blk.0.attn_k_norm"};
    *m = (gguf_model){0};
    for (size_t i = 0; i < KERF_COUNT(counting); i++) counting[i] = (float)i;
    test_gguf_string(&m->metadata, "general.architecture", architecture);
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        char key[96];
        snprintf(key, sizeof key, "%s.%s", architecture, keys[i].name);
        test_gguf_u32(&m->metadata, key, keys[i].value);
    }
    for (size_t i = 0; i < KERF_COUNT(squares); i++) add(m, squares[i], 2, (uint64_t[3]){HIDDEN, HIDDEN}, NULL);
    for (size_t i = 0; i < (strcmp(architecture, "llama") ? 5 : 3); i++)
        add(m, gains[i], 1, (uint64_t[3]){HIDDEN}, NULL);
    add(m, "blk.0.ffn_gate_inp", 2, (uint64_t[3]){EXPERTS, HIDDEN}, NULL);
}

static kerf_status build_gguf(gguf_model *m, kerf_error *err) {
    return build(test_write_gguf("model.gguf", &m->metadata, m->tensors, m->count), PLAIN, err);
}

/* Expert e's values count up from `first + e * step`. */
static void assert_counts(const char *id, size_t first, size_t step) {
    static float values[EXPERTS * VALUES];
    read_stack(values, id);
    for (size_t e = 0; e < EXPERTS; e++)
        assert_memory_equal(values + e * VALUES, counting + first + e * step, VALUES * sizeof(float));
}

static void start_joined_gguf(gguf_model *m) {
    start_gguf(m, "qwen3moe");
    add(m, "blk.0.ffn_gate_up_exps", 3, (uint64_t[3]){EXPERTS, (uint64_t)2 * FFN, HIDDEN}, counting);
    add(m, "blk.0.ffn_down_exps", 3, (uint64_t[3]){EXPERTS, HIDDEN, FFN}, counting + 1);
}

TEST(a_gguf_may_join_gate_and_up) {
    gguf_model m;
    start_joined_gguf(&m);
    assert_ok(build_gguf(&m, &err));
    assert_counts("gates", 0, (size_t)2 * VALUES);
    assert_counts("ups", VALUES, (size_t)2 * VALUES);
    assert_counts("downs", 1, VALUES);
    assert_true(node_at(0, "route")->params.normalize == 1);
}

TEST(gguf_keys_of_another_routing_are_refused) {
    static const char *const keys[] = {"qwen3moe.expert_gating_func", "qwen3moe.expert_weights_scale",
                                       "qwen3moe.expert_group_count"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        gguf_model m;
        start_joined_gguf(&m);
        test_gguf_u32(&m.metadata, keys[i], 2);
        assert_refused(build_gguf(&m, &err), KERF_E_UNSUPPORTED, keys[i]);
    }
}

static void start_gguf_of_single_experts(gguf_model *m) {
    static const char *const parts[] = {"gate", "up", "down"};
    start_gguf(m, "llama");
    for (size_t e = 0; e < EXPERTS; e++)
        for (size_t i = 0; i < KERF_COUNT(parts); i++) {
            char name[32];
            snprintf(name, sizeof name, "blk.0.ffn_%s.%zu", parts[i], e);
            add(m, name, 2, (uint64_t[3]){i < 2 ? FFN : HIDDEN, i < 2 ? HIDDEN : FFN}, counting + (3 * e + i) * VALUES);
        }
}

TEST(a_llama_gguf_with_experts_is_a_mixtral) {
    gguf_model m;
    start_gguf_of_single_experts(&m);
    assert_ok(build_gguf(&m, &err));
    assert_string_equal(graph.circuit, "mixtral");
    for (size_t i = 0; i < KERF_COUNT(stacks); i++) assert_counts(stacks[i], i * VALUES, (size_t)3 * VALUES);
}

TEST(an_expert_unlike_the_others_is_named) {
    gguf_model m;
    start_gguf_of_single_experts(&m);
    m.count--;
    assert_refused(build_gguf(&m, &err), KERF_E_FORMAT, "'blk.0.ffn_down.3.weight' is missing");
    start_gguf_of_single_experts(&m);
    m.tensors[m.count - 1].type = KERF_F16;
    assert_refused(build_gguf(&m, &err), KERF_E_UNSUPPORTED, "'blk.0.ffn_down.3.weight' is f16");
    start_gguf_of_single_experts(&m);
    m.tensors[m.count - 1].dims[0] = 32;
    assert_refused(build_gguf(&m, &err), KERF_E_FORMAT, "'blk.0.ffn_down.3.weight' has the shape [32, 32]");
    start_joined_gguf(&m);
    m.tensors[m.count - 1].dims[0] = 3;
    assert_refused(build_gguf(&m, &err), KERF_E_FORMAT, "[3, 64, 32], but the config implies [4, 64, 32]");
}

TEST(the_config_says_which_layers_have_experts) {
    assert_ok(build(bare("qwen3_moe", "\"decoder_sparse_step\": 2, \"mlp_only_layers\": [0, 3]"), PLAIN, &err));
    for (int layer = 0; layer < 4; layer++) node_at(layer, layer == 1 ? "downs" : "down");
    assert_ok(build(bare("qwen3_moe", "\"num_experts\": 0, \"mlp_only_layers\": null"), PLAIN, &err));
    for (int layer = 0; layer < 4; layer++) node_at(layer, "down");
}

TEST(quant_spares_the_router) {
    assert_ok(build(bare("mixtral", ""), (kerf_graph_options){.quant = "q4_0"}, &err));
    assert_int_equal(weight_at(0, "router")->type, KERF_BF16);
    assert_int_equal(weight_at(0, "downs")->type, KERF_Q4_0);
}

TEST(mxfp4_takes_only_the_experts_of_a_model_that_has_them) {
    static const char shape[] = KERF_SOURCE_DIR "/bench/shapes/gpt-oss-20b.json";
    static const char *const mixes[] = {"mxfp4", "MXFP4_MOE"};
    for (size_t i = 0; i < KERF_COUNT(mixes); i++) {
        assert_ok(build(shape, (kerf_graph_options){.quant = mixes[i]}, &err));
        for (size_t s = 0; s < KERF_COUNT(stacks); s++) assert_int_equal(weight_at(0, stacks[s])->type, KERF_MXFP4);
        assert_int_equal(weight_at(0, "q")->type, i ? KERF_Q8_0 : KERF_BF16);
        assert_int_equal(weight_at(0, "router")->type, KERF_BF16);
    }
    assert_ok(build(bare("llama", ""), (kerf_graph_options){.quant = "mxfp4"}, &err));
    assert_int_equal(weight_at(0, "q")->type, KERF_MXFP4);
}

TEST(bad_configs_are_refused_by_name) {
    static const char *const cases[][2] = {
        {"\"num_experts\": 4, \"num_experts_per_tok\": 5", "'num_experts_per_tok'"},
        {"\"num_experts_per_tok\": 33", "'num_experts_per_tok'"},
        {"\"num_experts_per_tok\": 0", "'num_experts_per_tok'"},
        {"\"num_experts\": 1025", "1025 experts"},
        {"\"moe_intermediate_size\": 40", "multiples of 32"},
        {"\"moe_intermediate_size\": 1048576", "width limit"},
        {"\"mlp_only_layers\": [\"0\"]", "'mlp_only_layers' must be a list"},
        {"\"mlp_only_layers\": 1", "'mlp_only_layers' must be a list"},
        {"\"norm_topk_prob\": \"yes\"", "'norm_topk_prob'"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build(bare("qwen3_moe", cases[i][0]), PLAIN, &err), KERF_E_FORMAT, cases[i][1]);
    assert_refused(build(bare("qwen3_moe", "\"decoder_sparse_step\": 0"), PLAIN, &err), KERF_E_UNSUPPORTED,
                   "decoder_sparse_step = 0");
}

TEST(bad_circuits_are_refused_by_name) {
    static const char *const cases[][2] = {
        {"tensors.router_usual.shape = [5, 64]", "among 5 experts, but there are 8"},
        {"tensors.ups_usual.shape = [8, 96, 96]", "96 columns for an input of width 64"},
        {"tensors.ups_usual.shape = [96, 64]", "{expert} needs a shape with experts"},
        {"tensors.gates_usual.parts = [5, 2]", "'parts' add up to 7"},
        {"tensors.gates_usual.stacked = 2", "'stacked' is 2"},
        {"tensors.router_usual.transposed_head = 5", "'transposed_head' is 5"},
        {"tensors.o.shape = [2, 64, 64]", "only expert_linear reads"},
        {"epilogue.nodes = [{id='s', op='expert_sum', inputs=['x', 'x']}]", "must be a route node"},
        {"epilogue.nodes = [{id='r', op='route', inputs='x', params.top_k=2}, {id='g', op='gelu', inputs='r'}]",
         "'r' is not a row"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build(bare("mixtral", ""), extending("mixtral", cases[i][0]), &err), KERF_E_FORMAT, cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_layouts_of_safetensors_give_one_model),
        cmocka_unit_test(a_gguf_may_join_gate_and_up),
        cmocka_unit_test(gguf_keys_of_another_routing_are_refused),
        cmocka_unit_test(a_llama_gguf_with_experts_is_a_mixtral),
        cmocka_unit_test(an_expert_unlike_the_others_is_named),
        cmocka_unit_test(the_config_says_which_layers_have_experts),
        cmocka_unit_test(quant_spares_the_router),
        cmocka_unit_test(mxfp4_takes_only_the_experts_of_a_model_that_has_them),
        cmocka_unit_test(bad_configs_are_refused_by_name),
        cmocka_unit_test(bad_circuits_are_refused_by_name),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_arena_free(&arena);
    kerf_checkpoint_free(checkpoint);
    return failed;
}
