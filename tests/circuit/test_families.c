#include "circuit/models.h"
#include "device/cpu/schemes.h"
#include "support/model_files.h"
#include "support/tiny_model.h"

static const char *const families[] = {"llama", "mistral", "qwen2", "qwen3", "gpt2"};

#define TINY(...) tiny_model_write("tiny", &(tiny_model){__VA_ARGS__})

TEST(a_bare_config_gives_the_graph_of_its_folder) {
    for (size_t i = 0; i < KERF_COUNT(families); i++) {
        assert_ok(build(TINY(.family = families[i], .type = KERF_F16), PLAIN, &err));
        assert_string_equal(graph.circuit, families[i]);
        assert_int_equal(graph.cache_count, 2);
        assert_int_equal(graph.max_context, 512);
        assert_int_equal(graph.nodes[graph.section_start[KERF_EPILOGUE]].op, KERF_OP_GATHER);
        assert_int_equal(node_at(2, "logits")->width, 320);
        const uint64_t digest = graph.digest;
        assert_ok(build(test_write_text("copy/config.json", test_json_write(checkpoint->config)), PLAIN, &err));
        assert_null(weight_at(0, "q")->tensor);
        assert_int_equal(graph.digest, digest);
    }
}

TEST(head_dim_is_stated_or_derived) {
    assert_ok(build(TINY(.hidden = 48), PLAIN, &err));
    assert_int_equal(node_at(0, "q")->width, 128);
    assert_int_equal(graph.ropes[0].pairs, 16);
    assert_near(node_at(0, "attention")->params.scale, 1 / sqrt(32), 1e-8);
    assert_ok(build(TINY(.hidden = 48, .head_dim = 12, .extra_config = "\"head_dim\": null"), PLAIN, &err));
    assert_int_equal(graph.caches[0].head_dim, 12);
    assert_refused(build(TINY(.hidden = 48, .extra_config = "\"head_dim\": null"), PLAIN, &err), KERF_E_FORMAT,
                   "'model.layers.0.self_attn.q_proj.weight' has the shape [128, 48], but the config implies [48, 48]");
}

TEST(the_head_is_tied_absent_or_duplicated) {
    assert_ok(build(TINY(.tied = true), PLAIN, &err));
    assert_ptr_equal(weight_at(-1, "embedding"), weight_at(2, "logits"));
    assert_int_equal(weight_at(-1, "embedding")->use, KERF_WEIGHT_MATRIX);
    assert_true(node_at(-1, "embedding")->params.tied == 1);
    assert_ok(build(TINY(.extra_config = "\"tie_word_embeddings\": true"), PLAIN, &err));
    assert_string_equal(weight_at(2, "logits")->name, "lm_head.weight");
    assert_int_equal(weight_at(-1, "embedding")->use, KERF_WEIGHT_TABLE);
    assert_true(node_at(-1, "embedding")->params.tied == 0);
    const uint32_t with_two = graph.weight_count;
    assert_ok(build(TINY(.copied_head = true), PLAIN, &err));
    assert_ptr_equal(weight_at(-1, "embedding"), weight_at(2, "logits"));
    assert_int_equal(graph.weight_count, with_two - 1);
    assert_refused(build(TINY(.tied = true, .extra_config = "\"tie_word_embeddings\": false"), PLAIN, &err),
                   KERF_E_FORMAT, "'lm_head.weight' is missing");
}

static void assert_windows(const char *family, const char *members, const uint32_t expected[4]) {
    assert_ok(build(bare(family, members), PLAIN, &err));
    for (int layer = 0; layer < 4; layer++) {
        assert_int_equal(graph.windows[graph.caches[layer].group], expected[layer]);
        assert_true(node_at(layer, "attention")->params.window == expected[layer]);
    }
}

#define ALTERNATING \
    "\"layer_types\": [\"sliding_attention\", \"full_attention\", \"sliding_attention\", \"full_attention\"]"

TEST(windows_follow_the_switch_and_the_layer_list) {
    assert_windows("qwen2", "\"sliding_window\": 8, \"max_window_layers\": 0", (uint32_t[]){0, 0, 0, 0});
    assert_windows("qwen2", "\"sliding_window\": 8, \"use_sliding_window\": false, " ALTERNATING,
                   (uint32_t[]){0, 0, 0, 0});
    assert_windows("qwen3", "\"sliding_window\": 8, \"use_sliding_window\": true, " ALTERNATING,
                   (uint32_t[]){8, 0, 8, 0});
    assert_int_equal(graph.group_count, 2);
    assert_windows("qwen2", "\"sliding_window\": 8, \"use_sliding_window\": true, \"max_window_layers\": 3",
                   (uint32_t[]){0, 0, 0, 8});
    assert_windows("mistral", "", (uint32_t[]){4096, 4096, 4096, 4096});
    assert_windows("mistral", "\"sliding_window\": null", (uint32_t[]){0, 0, 0, 0});
    assert_windows("mistral", "\"sliding_window\": 8, " ALTERNATING, (uint32_t[]){8, 0, 8, 0});
}

TEST(a_nested_config_takes_the_familys_defaults) {
    const char *nested =
        "\"model_type\": \"mistral3\", \"hidden_size\": 7, \"text_config\": {\"model_type\": \"mistral\", "
        "\"num_hidden_layers\": 2, \"hidden_size\": 64, \"intermediate_size\": 96, \"vocab_size\": 320}";
    assert_ok(build(
        TINY(.heads = 32, .kv_heads = 8, .head_dim = 2, .prefix = "language_model.model.", .extra_config = nested),
        PLAIN, &err));
    assert_int_equal(graph.max_context, 131072);
    assert_true(was_defaulted("num_key_value_heads = 8") && was_defaulted("rope_theta = 10000"));
    assert_false(was_defaulted("hidden_size = 4096"));
}

TEST(gpt2_reads_slices_of_a_transposed_tensor_under_either_prefix) {
    const char *const prefixes[] = {"transformer.", ""};
    for (size_t i = 0; i < KERF_COUNT(prefixes); i++) {
        assert_ok(build(TINY(.family = "gpt2", .tied = true, .prefix = prefixes[i]), PLAIN, &err));
        const kerf_weight *v = weight_at(1, "v");
        float row[64], stored;
        assert_ok(kerf_weight_read(row, v, 3, 1, &err));
        memcpy(&stored, v->tensor->data + sizeof stored * (5 * 192 + 128 + 3), sizeof stored);
        assert_true(v->rows == 64 && row[5] == stored);
    }
}

TEST(what_changes_the_mathematics_is_refused_by_name) {
    static const struct {
        const char *family, *members, *words;
        kerf_status status;
    } cases[] = {
        {"t5", "", "model_type 't5'", KERF_E_UNSUPPORTED},
        {"bert", "", "cannot generate text", KERF_E_UNSUPPORTED},
        {"llama", "\"hidden_act\": \"relu\"", "hidden_act = 'relu'", KERF_E_UNSUPPORTED},
        {"qwen3", "\"quantization_config\": {\"quant_method\": \"hqq\"}", "quantization_config", KERF_E_UNSUPPORTED},
        {"qwen2", "\"is_causal\": false", "is_causal = false", KERF_E_UNSUPPORTED},
        {"gpt2", "\"scale_attn_by_inverse_layer_idx\": true", "inverse_layer_idx = true", KERF_E_UNSUPPORTED},
        {"gpt2", "\"activation_function\": \"gelu\"", "activation_function = 'gelu'", KERF_E_UNSUPPORTED},
        {"qwen3", "\"num_hidden_layers\": 1, \"layer_types\": [\"linear\"]", "layer_types = 'linear'",
         KERF_E_UNSUPPORTED},
        {"mistral3", "\"text_config\": {\"model_type\": \"other\"}", "model_type = 'other'", KERF_E_UNSUPPORTED},
        {"qwen3", "\"layer_types\": [\"full_attention\"]", "'layer_types' has 1 items for 4 layers", KERF_E_FORMAT},
        {"llama", "\"hidden_size\": \"64\"", "'hidden_size' must be", KERF_E_FORMAT},
        {"llama", "\"num_attention_heads\": 0", "'num_attention_heads' must be", KERF_E_FORMAT},
        {"llama", "\"num_hidden_layers\": 1e9", "'num_hidden_layers' must be", KERF_E_FORMAT},
        {"llama", "\"vocab_size\": -1", "'vocab_size' must be", KERF_E_FORMAT},
        {"llama", "\"head_dim\": 514", "'head_dim' must be", KERF_E_FORMAT},
        {"llama", "\"rms_norm_eps\": -1", "'rms_norm_eps' must be", KERF_E_FORMAT},
        {"llama", "\"tie_word_embeddings\": \"false\"", "must be true or false", KERF_E_FORMAT},
        {"llama", "\"num_key_value_heads\": 3", "not a multiple of the 3 KV heads", KERF_E_FORMAT},
        {"llama", "\"torch_dtype\": \"int8\"", "torch_dtype = 'int8'", KERF_E_UNSUPPORTED},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build(bare(cases[i].family, cases[i].members), PLAIN, &err), cases[i].status, cases[i].words);
}

TEST(every_tensor_is_read) {
    assert_refused(build(TINY(.family = "qwen2", .extra_config = "\"model_type\": \"llama\""), PLAIN, &err),
                   KERF_E_UNSUPPORTED, "no use for tensor 'model.layers.0.self_attn.k_proj.bias'");
    assert_refused(build(TINY(.extra_config = "\"num_hidden_layers\": 1"), PLAIN, &err), KERF_E_UNSUPPORTED,
                   "'model.layers.1.");
    assert_refused(build(TINY(.extra_config = "\"mlp_bias\": true"), PLAIN, &err), KERF_E_FORMAT,
                   "gate_proj.bias' is missing");
}

/* One layer of bare()'s sizes in f32, with no head. `extra` may be NULL. */
static const char *write_gguf(test_gguf *gguf, const char *architecture, const test_tensor *extra, size_t extra_count) {
    static const struct {
        const char *key;
        uint32_t value;
    } sizes[] = {{"block_count", 1},          {"context_length", 256},     {"embedding_length", 64},
                 {"feed_forward_length", 96}, {"attention.head_count", 4}, {"attention.head_count_kv", 2}};
    test_tensor tensors[16] = {
        {"token_embd.weight", KERF_F32, 2, {320, 64}, NULL},
        {"output_norm.weight", KERF_F32, 1, {64}, NULL},
        {"blk.0.attn_norm.weight", KERF_F32, 1, {64}, NULL},
        {"blk.0.ffn_norm.weight", KERF_F32, 1, {64}, NULL},
        {"blk.0.attn_q.weight", KERF_F32, 2, {64, 64}, NULL},
        {"blk.0.attn_k.weight", KERF_F32, 2, {32, 64}, NULL},
        {"blk.0.attn_v.weight", KERF_F32, 2, {32, 64}, NULL},
        {"blk.0.ffn_up.weight", KERF_F32, 2, {96, 64}, NULL},
        {"blk.0.attn_output.weight", KERF_F32, 2, {64, 64}, NULL},
        {"blk.0.ffn_gate.weight", KERF_F32, 2, {96, 64}, NULL},
        {"blk.0.ffn_down.weight", KERF_F32, 2, {64, 96}, NULL},
    };
    size_t count = 11;
    for (size_t i = 0; i < extra_count; i++) tensors[count++] = extra[i];
    char key[96];
    test_gguf_string(gguf, "general.architecture", architecture);
    for (size_t i = 0; i < KERF_COUNT(sizes); i++) {
        snprintf(key, sizeof key, "%s.%s", architecture, sizes[i].key);
        test_gguf_u32(gguf, key, sizes[i].value);
    }
    snprintf(key, sizeof key, "%s.attention.layer_norm_rms_epsilon", architecture);
    test_gguf_f32(gguf, key, 1e-6F);
    return test_write_gguf("model.gguf", gguf, tensors, count);
}

#define AS_GGUF "\"num_hidden_layers\": 1, \"tie_word_embeddings\": true, \"dtype\": \"float32\""

TEST(a_gguf_gives_the_graph_of_its_config) {
    test_gguf gguf = {0};
    assert_ok(
        build(bare("llama", AS_GGUF ", \"rope_theta\": 500, \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4, "
                                    "\"original_max_position_embeddings\": 64, \"beta_fast\": 4}"),
              PLAIN, &err));
    const uint64_t digest = graph.digest;
    test_gguf_f32(&gguf, "llama.rope.freq_base", 500);
    test_gguf_string(&gguf, "llama.rope.scaling.type", "yarn");
    test_gguf_f32(&gguf, "llama.rope.scaling.factor", 4);
    test_gguf_f32(&gguf, "llama.rope.scaling.yarn_beta_fast", 4);
    test_gguf_u32(&gguf, "llama.rope.scaling.original_context_length", 64);
    assert_ok(build(write_gguf(&gguf, "llama", NULL, 0), PLAIN, &err));
    assert_int_equal(graph.digest, digest);
    assert_int_equal(weight_at(0, "q")->interleaved_head, 16);
    assert_int_equal(weight_at(0, "k")->interleaved_head, 16);
    assert_int_equal(weight_at(0, "v")->interleaved_head, 0);

    const test_tensor biases[] = {{"blk.0.attn_q.bias", KERF_F32, 1, {64}, NULL},
                                  {"blk.0.attn_k.bias", KERF_F32, 1, {32}, NULL},
                                  {"blk.0.attn_v.bias", KERF_F32, 1, {32}, NULL}};
    assert_ok(build(write_gguf(&gguf, "qwen2", biases, 3), PLAIN, &err));
    assert_int_equal(weight_at(0, "q")->interleaved_head, 0);
    assert_int_equal(node_at(0, "q")->weight_count, 2);
}

TEST(a_ggufs_rope_freqs_divide_the_frequencies) {
    test_gguf gguf = {0};
    float divisors[8] = {1, 1, 1, 1, 8, 8, 8, 8};
    const test_tensor tensor = {"rope_freqs.weight", KERF_F32, 1, {8}, divisors};
    assert_ok(build(write_gguf(&gguf, "llama", &tensor, 1), PLAIN, &err));
    assert_near(graph.ropes[0].frequencies[2], 0.1, 1e-8);
    assert_near(graph.ropes[0].frequencies[4], 0.01 / 8, 1e-10);
    divisors[3] = 0;
    assert_refused(build(write_gguf(&gguf, "llama", &tensor, 1), PLAIN, &err), KERF_E_FORMAT, "pair 3");
}

TEST(a_view_cannot_cut_a_quantized_block) {
    const kerf_graph_options options = {
        .circuit_path =
            test_write_text("mine.toml", "schema = 1\nname = 'mine'\nextends = 'llama'\ngguf_architectures = 'llama'\n"
                                         "tensors.gate = { gguf = 'both', shape = [96, 256], half = 1 }")};
    test_gguf gguf = {0};
    const test_tensor both = {"both", KERF_Q4_K, 2, {96, 256}, NULL};
    assert_refused(build(write_gguf(&gguf, "llama", &both, 1), options, &err), KERF_E_UNSUPPORTED,
                   "'both' is read with 128 columns");
}

TEST(gguf_keys_that_change_the_mathematics_are_refused) {
    static const char *const keys[] = {"llama.rope.dimension_count", "llama.rope.scaling.alpha",
                                       "llama.attention.value_length"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        test_gguf gguf = {0};
        test_gguf_u32(&gguf, keys[i], 8);
        assert_refused(build(write_gguf(&gguf, "llama", NULL, 0), PLAIN, &err), KERF_E_UNSUPPORTED, keys[i]);
    }
    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "llama");
    assert_refused(build(test_write_gguf("empty.gguf", &gguf, NULL, 0), PLAIN, &err), KERF_E_FORMAT,
                   "'llama.block_count' is missing");
}

static void count_line(void *lines, kerf_log_level level, const char *message) {
    (void)level;
    *(int *)lines += strstr(message, "not converted") != NULL;
}

TEST(quant_converts_matrices_and_tables_that_fit) {
    int lines = 0;
    const kerf_observer observer = {.log = count_line, .user = &lines};
    const char *path = TINY(.family = "gpt2", .ffn = 80);
    assert_ok(build(path, (kerf_graph_options){.quant = "Q8_0", .observer = &observer}, &err));
    assert_int_equal(weight_at(-1, "embedding")->type, KERF_F32);
    assert_int_equal(weight_at(0, "up")->type, KERF_Q8_0);
    assert_int_equal(weight_at(0, "down")->type, KERF_F32);
    assert_int_equal(weight_at(-1, "positions")->type, KERF_F32);
    assert_int_equal(weight_at(0, "attn_norm")->type, KERF_F32);
    assert_int_equal(lines, 1);
    assert_ok(build(path, (kerf_graph_options){.quant = "bf16"}, &err));
    assert_int_equal(weight_at(0, "down")->type, KERF_BF16);
    assert_int_equal(weight_at(-1, "embedding")->type, KERF_BF16);
    assert_refused(build(path, (kerf_graph_options){.quant = "q9"}, &err), KERF_E_ARGUMENT, "'q9'");
    assert_refused(build(path, (kerf_graph_options){.quant = "q4_k_m"}, &err), KERF_E_UNSUPPORTED, "'q4_k_m'");
}

TEST(random_weights_take_the_mix_and_have_gains_near_one) {
    const char *path = bare("qwen3", "\"num_hidden_layers\": 8, \"hidden_size\": 256, \"tie_word_embeddings\": true");
    assert_ok(build(path, PLAIN, &err));
    assert_int_equal(weight_at(0, "q")->type, KERF_BF16);
    assert_ok(build(path, (kerf_graph_options){.quant = "q4_k_m"}, &err));
    for (int layer = 0; layer < 8; layer++) {
        const bool wide = layer == 0 || layer == 3 || layer >= 6;
        assert_int_equal(weight_at(layer, "v")->type, wide ? KERF_Q6_K : KERF_Q4_K);
        assert_int_equal(weight_at(layer, "down")->type, wide ? KERF_Q8_0 : KERF_Q5_0);
        assert_int_equal(weight_at(layer, "q")->type, KERF_Q4_K);
    }
    assert_int_equal(weight_at(-1, "embedding")->type, KERF_Q6_K);
    float gains[256];
    assert_ok(kerf_weight_read(gains, weight_at(0, "attn_norm"), 0, 256, &err));
    for (size_t i = 0; i < KERF_COUNT(gains); i++) assert_near(gains[i], 1, 0.2);
}

static kerf_format format_for(kerf_dtype type) {
    return type == KERF_Q4_K ? KERF_FORMAT_Q8 : type == KERF_Q6_K ? KERF_FORMAT_F16 : KERF_FORMAT_F32;
}

TEST(lowering_shares_one_quantize_node_for_each_value_and_format) {
    assert_ok(build(bare("llama", "\"hidden_size\": 256"), (kerf_graph_options){.quant = "q4_k_m"}, &err));
    const kerf_graph built = graph;
    const kerf_arithmetic arithmetic = {.weights.holds = kerf_cpu_holds, .input_format = format_for};
    assert_ok(kerf_graph_lower(&graph, &arena, &built, &arithmetic, &err));
    const uint32_t norm = (uint32_t)(node_at(3, "attn_norm") - graph.nodes);
    assert_int_equal(node_at(3, "v")->inputs[0], norm + 1);
    assert_int_equal(node_at(3, "q")->inputs[0], norm + 2);
    assert_int_equal(node_at(3, "k")->inputs[0], norm + 2);
    assert_int_equal(graph.nodes[norm + 2].inputs[0], norm);
    for (uint32_t i = 0; i < graph.section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &graph.nodes[i], *input = &graph.nodes[node->inputs[0]];
        if (node->op != KERF_OP_LINEAR) continue;
        assert_int_equal(input->op, KERF_OP_QUANTIZE);
        assert_int_equal(input->format, format_for(graph.weights[node->weights[0]].type));
    }
    assert_ptr_equal(&graph.nodes[graph.section_start[KERF_EPILOGUE] - 1], node_at(3, "ffn_sum"));
    assert_ptr_equal(&graph.nodes[graph.section_start[KERF_SECTION_COUNT] - 1], node_at(4, "logits"));
}

static void build_yarn_gguf(const char *key, float value) {
    test_gguf gguf = {0};
    test_gguf_string(&gguf, "llama.rope.scaling.type", "yarn");
    test_gguf_f32(&gguf, "llama.rope.scaling.factor", 4);
    test_gguf_bool(&gguf, "llama.rope.scaling.yarn_truncate", true);
    test_gguf_f32(&gguf, key, value);
    assert_ok(build(write_gguf(&gguf, "llama", NULL, 0), PLAIN, &err));
}

/* YaRN's own gain for a factor of 4 is 1.1386, which DeepSeek-R1-0528-Qwen3-8B cancels. */
TEST(yarns_gain_means_the_same_in_both_formats) {
    static const struct {
        const char *member, *key;
        float value, gain;
    } cases[] = {
        {"\"attn_factor\": 0.8782488562869419", "llama.rope.scaling.yarn_attn_factor", 0.8782488562869419F, 1},
        {"\"attention_factor\": 1.25, \"attn_factor\": 2", "llama.rope.scaling.yarn_attn_factor", 1.25F, 1.25F},
        {"\"mscale\": 1, \"mscale_all_dim\": 1", "llama.rope.scaling.yarn_log_multiplier", 1, 1},
        {"\"extrapolation_factor\": 1", "llama.rope.scaling.yarn_ext_factor", 1, 1.13862944F},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char members[256];
        snprintf(members, sizeof members, "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4, %s}", cases[i].member);
        assert_ok(build(bare("llama", members), PLAIN, &err));
        assert_near(graph.ropes[0].gain, cases[i].gain, 0);
        build_yarn_gguf(cases[i].key, cases[i].value);
        assert_near(graph.ropes[0].gain, cases[i].gain, 0);
    }
    assert_refused(
        build(bare("llama", "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4, \"extrapolation_factor\": 0.5}"),
              PLAIN, &err),
        KERF_E_UNSUPPORTED, "'extrapolation_factor' is supported only as 1");
}

TEST(only_ministral_3_scales_its_queries) {
    assert_ok(build(bare("mistral", ""), PLAIN, &err));
    const uint64_t digest = graph.digest;
    assert_ok(build(bare("ministral", ""), PLAIN, &err));
    assert_int_equal(graph.digest, digest);
    assert_refused(build(bare("mistral", "\"rope_parameters\": {\"llama_4_scaling_beta\": 0.1}"), PLAIN, &err),
                   KERF_E_UNSUPPORTED, "llama_4_scaling_beta = 0.1");
    assert_refused(build(bare("ministral3", ""), PLAIN, &err), KERF_E_UNSUPPORTED, "position_scale = none");
    test_gguf gguf = {0};
    assert_ok(build(write_gguf(&gguf, "mistral3", NULL, 0), PLAIN, &err));
    test_gguf_f32(&gguf, "mistral3.attention.temperature_scale", 0.5F);
    assert_refused(build(write_gguf(&gguf, "mistral3", NULL, 0), PLAIN, &err), KERF_E_FORMAT, "no original length");
}

TEST(the_names_of_training_wrappers_are_passed_over) {
    static const char *const prefixes[][2] = {
        {"llama", "_orig_mod.model."},
        {"llama", "module._orig_mod.model."},
        {"llama", "base_model.model.model._fsdp_wrapped_module."},
        {"gpt2", "module.transformer."},
        {"qwen3_5", "model.language_model.language_model.language_model."},
    };
    for (size_t i = 0; i < KERF_COUNT(prefixes); i++) {
        assert_ok(build(TINY(.family = prefixes[i][0], .prefix = prefixes[i][1]), PLAIN, &err));
        assert_memory_equal(weight_at(1, "up")->tensor->name, prefixes[i][1], strlen(prefixes[i][1]));
    }
    assert_refused(build(TINY(.prefix = "model.module."), PLAIN, &err), KERF_E_FORMAT, "is missing");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bare_config_gives_the_graph_of_its_folder),
        cmocka_unit_test(head_dim_is_stated_or_derived),
        cmocka_unit_test(the_head_is_tied_absent_or_duplicated),
        cmocka_unit_test(windows_follow_the_switch_and_the_layer_list),
        cmocka_unit_test(a_nested_config_takes_the_familys_defaults),
        cmocka_unit_test(gpt2_reads_slices_of_a_transposed_tensor_under_either_prefix),
        cmocka_unit_test(what_changes_the_mathematics_is_refused_by_name),
        cmocka_unit_test(every_tensor_is_read),
        cmocka_unit_test(a_gguf_gives_the_graph_of_its_config),
        cmocka_unit_test(a_ggufs_rope_freqs_divide_the_frequencies),
        cmocka_unit_test(a_view_cannot_cut_a_quantized_block),
        cmocka_unit_test(gguf_keys_that_change_the_mathematics_are_refused),
        cmocka_unit_test(quant_converts_matrices_and_tables_that_fit),
        cmocka_unit_test(random_weights_take_the_mix_and_have_gains_near_one),
        cmocka_unit_test(lowering_shares_one_quantize_node_for_each_value_and_format),
        cmocka_unit_test(yarns_gain_means_the_same_in_both_formats),
        cmocka_unit_test(only_ministral_3_scales_its_queries),
        cmocka_unit_test(the_names_of_training_wrappers_are_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
