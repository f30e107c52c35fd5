/* What may differ from layer to layer, and what a layer takes from an earlier one. */
#include "circuit/models.h"
#include "support/tiny_model.h"

static const kerf_node *input_of(const kerf_node *node, int index) { return &graph.nodes[node->inputs[index]]; }

static const kerf_rope *rope_at(int layer) { return &graph.ropes[input_of(node_at(layer, "q_rope"), 1)->params.rope]; }

TEST(a_nested_config_takes_the_familys_defaults) {
    const char *config = "{\"model_type\": \"gemma3\", \"text_config\": {\"model_type\": \"gemma3_text\", "
                         "\"hidden_size\": 2560, \"intermediate_size\": 10240, \"num_hidden_layers\": 34, "
                         "\"rope_scaling\": {\"factor\": 8.0, \"rope_type\": \"linear\"}, \"sliding_window\": 1024}}";
    assert_ok(build(test_write_text("bare/config.json", config), PLAIN, &err));
    assert_true(was_defaulted("num_attention_heads = 8") && was_defaulted("rope_local_base_freq = 10000"));
    assert_int_equal(graph.rope_count, 2);
    for (int layer = 0; layer < 34; layer++) {
        const bool full = layer % 6 == 5;
        assert_near(node_at(layer, "attention")->params.window, full ? 0 : 1024, 0);
        assert_near(rope_at(layer)->frequencies[64], full ? 1e-3 / 8 : 1e-2, 1e-9);
        assert_int_equal(input_of(node_at(layer, "q_rope"), 1)->layer, full ? 5 : 0);
    }
}

TEST(proportional_rope_keeps_the_last_pairs_still) {
    assert_ok(build(bare("gemma4", ""), PLAIN, &err));
    const kerf_rope *full = rope_at(3);
    assert_int_equal(full->pairs, 256);
    assert_near(full->frequencies[63], pow(1e6, -63.0 / 256), 1e-8);
    for (int pair = 64; pair < 256; pair++) assert_near(full->frequencies[pair], 0, 0);
}

TEST(a_sharing_layer_reads_the_last_cache_of_its_kind) {
    assert_ok(build(bare("gemma4", "\"num_hidden_layers\": 12, \"num_kv_shared_layers\": 5"), PLAIN, &err));
    assert_int_equal(graph.cache_count, 7);
    for (int layer = 7; layer < 12; layer++) {
        const kerf_node *attention = node_at(layer, "attention");
        const int owner = layer == 11 ? 5 : 6;
        assert_near(attention->params.cache, owner, 0);
        assert_ptr_equal(input_of(attention, 1), node_at(owner, "keys"));
        assert_ptr_equal(input_of(attention, 2), node_at(owner, "values"));
    }
}

static float first_value(int layer, const char *id) {
    float value = 0;
    assert_ok(kerf_weight_read(&value, weight_at(layer, id), 0, 1, &err));
    return value;
}

TEST(vectors_may_be_constant_or_stored_less_one) {
    assert_ok(build(tiny_model_write("three", &(tiny_model){.family = "gemma3"}), PLAIN, &err));
    float stored = 0;
    memcpy(&stored, weight_at(1, "ffn_norm")->tensor->data, sizeof stored);
    assert_near(first_value(1, "ffn_norm"), stored + 1, 0);
    assert_ok(build(tiny_model_write("four", &(tiny_model){.family = "gemma4"}), PLAIN, &err));
    for (int layer = 0; layer < 2; layer++) {
        assert_int_equal(weight_at(layer, "v_norm")->rows, 32 << layer);
        assert_near(first_value(layer, "v_norm"), 1, 0);
    }
}

TEST(configs_that_cannot_be_served_are_refused) {
    static const struct {
        const char *family, *members, *words;
        kerf_status status;
    } cases[] = {
        {"gemma4", "\"num_kv_shared_layers\": 4", "num_kv_shared_layers = 4", KERF_E_UNSUPPORTED},
        {"gemma4", "\"num_kv_shared_layers\": 1", "no earlier 'full_attention' layer", KERF_E_FORMAT},
        {"gemma4",
         "\"num_hidden_layers\": 7, \"num_kv_shared_layers\": 1, \"per_layer_config\": {\"6\": {\"head_dim\": 8}}",
         "has other heads", KERF_E_FORMAT},
        {"gemma4", "\"per_layer_config\": {\"1\": {\"sliding_window\": 8}}", "'sliding_window' is not",
         KERF_E_UNSUPPORTED},
        {"llama", "\"per_layer_config\": {\"1\": {\"head_dim\": 8}}", "'head_dim' is not", KERF_E_UNSUPPORTED},
        {"gemma4", "\"per_layer_config\": {\"4\": {}}", "'4' must be", KERF_E_FORMAT},
        {"gemma4", "\"per_layer_config\": {\"1\": {}, \"01\": {}}", "'01' must be", KERF_E_FORMAT},
        {"gemma4", "\"per_layer_config\": []", "must be an object", KERF_E_FORMAT},
        {"gemma4", "\"enable_moe_block\": true", "'num_experts' is missing", KERF_E_FORMAT},
        {"gemma4", "\"rope_parameters\": {\"full_attention\": {\"partial_rotary_factor\": 0.5}}", "turns them all",
         KERF_E_UNSUPPORTED},
        {"gemma3", "\"rope_parameters\": {\"sliding_attention\": {\"rope_type\": \"zigzag\"}}", "zigzag",
         KERF_E_UNSUPPORTED},
        {"gemma3", "\"num_hidden_layers\": 9, \"head_dim\": [2, 4, 6, 8, 10, 12, 14, 16, 18]", "more than 8",
         KERF_E_FORMAT},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build(bare(cases[i].family, cases[i].members), PLAIN, &err), cases[i].status, cases[i].words);
}

TEST(mistakes_in_a_circuit_are_refused) {
    static const char *const cases[][3] = {
        {"", "op = 'slice', inputs = 'e', params = { offset = 60, width = 5 }", "from 1 to 4"},
        {"", "op = 'softcap', inputs = 'e', params.scale = 0", "'scale' must be"},
        {"", "op = 'gelu', inputs = 'e', when = false, otherwise = 'n'", "has the id 'n'"},
        {"", "op = 'rope_angles', params = { head_dim = 16, theta = 9, local = true }", "belongs in a block"},
        {"t = { constant = 1, shape = [3] }", "op = 'gain', inputs = 'e', weights = 't'", "not 1 or 64"},
        {"t = { constant = 1, shape = [1], gguf = 'a' }", "op = 'gain', inputs = 'e', weights = 't'", "takes only"},
        {"embedding.plus = 1", "op = 'silu', inputs = 'e'", "only for vectors"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char text[512];
        snprintf(text, sizeof text,
                 "[tensors]\n%s\n[prologue]\n"
                 "nodes = [{ id = 'e', op = 'embedding', weights = 'embedding' }, { id = 'n', %s }]",
                 cases[i][0], cases[i][1]);
        assert_refused(build(bare("llama", ""), extending("llama", text), &err), KERF_E_FORMAT, cases[i][2]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_nested_config_takes_the_familys_defaults),
        cmocka_unit_test(proportional_rope_keeps_the_last_pairs_still),
        cmocka_unit_test(a_sharing_layer_reads_the_last_cache_of_its_kind),
        cmocka_unit_test(vectors_may_be_constant_or_stored_less_one),
        cmocka_unit_test(configs_that_cannot_be_served_are_refused),
        cmocka_unit_test(mistakes_in_a_circuit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
