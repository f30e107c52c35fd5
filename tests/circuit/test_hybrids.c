/* The graphs of models with recurrent state. */
#include "circuit/models.h"
#include "support/model_files.h"
#include "support/tiny_model.h"

TEST(a_block_declares_each_layers_states) {
    assert_ok(build(bare("qwen3_5", "\"linear_num_key_heads\": 2, \"linear_num_value_heads\": 6"), PLAIN, &err));
    assert_int_equal(graph.cache_count, 1);
    assert_int_equal(graph.state_count, 6);
    const kerf_state *convolution = &graph.states[node_at(2, "convolved")->params.state];
    const kerf_state *delta = &graph.states[node_at(2, "delta")->params.state];
    assert_true(convolution == graph.states + 4 && convolution->taps == 4 && convolution->channels == 10 * 128);
    assert_true(delta == graph.states + 5 && delta->key_heads == 2 && delta->value_heads == 6 && !delta->tiled);
    assert_int_equal(graph.ropes[0].pairs, 256 / 8);
}

/* LFM2-1.2B's config states 12,288 for matrices of 8,192. */
TEST(lfm2_adjusts_its_width) {
    static const struct {
        const char *members;
        uint32_t width;
    } cases[] = {
        {"\"block_ff_dim\": 12288", 8192},
        {"\"block_ff_dim\": 6656", 4608},
        {"\"block_ff_dim\": 6656, \"block_ffn_dim_multiplier\": null", 4437},
        {"\"block_ff_dim\": 6656, \"block_auto_adjust_ff_dim\": false", 6656},
        {"\"block_multiple_of\": 10, \"block_ffn_dim_multiplier\": 1.5", 100},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        assert_ok(build(bare("lfm2", cases[i].members), PLAIN, &err));
        assert_int_equal(node_at(0, "gate")->width, cases[i].width);
    }
}

static float stored_value(const kerf_weight *weight, size_t index) {
    float value = 0;
    memcpy(&value, weight->tensor->data + index * sizeof value, sizeof value);
    return value;
}

TEST(views_reorder_and_convert_what_is_stored) {
    assert_ok(build(tiny_model_write("model", &(tiny_model){.family = "qwen3_5"}), PLAIN, &err));
    const kerf_weight *taps = weight_at(0, "convolved"), *rate = weight_at(0, "delta");
    const kerf_weight *q = weight_at(1, "q"), *gate = weight_at(1, "attn_gate");
    float row[64];
    assert_ok(kerf_weight_read(row, taps, 3 * 256 + 5, 1, &err));
    assert_true(*row == stored_value(taps, 5 * 4 + 3));
    assert_ok(kerf_weight_read(row, rate, 2, 1, &err));
    assert_true(fabs(*row + exp((double)stored_value(rate, 2))) < 1e-7);
    assert_true(q->rows == 128 && gate->rows == 128);
    assert_ok(kerf_weight_read(row, q, 33, 1, &err));
    assert_true(*row == stored_value(q, (size_t)65 * 64));
    assert_ok(kerf_weight_read(row, gate, 127, 1, &err));
    assert_true(*row == stored_value(gate, (size_t)255 * 64));
}

static kerf_status build_with(const char *changes, kerf_error *err) {
    return build(bare("qwen3_5", ""), extending("qwen3_5", changes), err);
}

TEST(gains_that_mlx_has_shifted_are_refused) {
    const tiny_model converted = {.family = "qwen3_5", .prefix = "language_model.model."};
    assert_refused(build(tiny_model_write("mlx", &converted), PLAIN, &err), KERF_E_UNSUPPORTED, "saved_by_mlx");
    /* Qwen4 has no final norm. */
    const float value = 0;
    const test_tensor table = {"language_model.model.embed_tokens.weight", KERF_F32, 2, {1, 1}, &value};
    test_write_text("mlx4/config.json", "{\"model_type\": \"qwen4\"}");
    test_write_safetensors("mlx4/model.safetensors", &table, 1);
    assert_refused(build(test_path("mlx4"), PLAIN, &err), KERF_E_UNSUPPORTED, "saved_by_mlx");
}

TEST(a_graph_says_whether_its_circuit_has_a_draft_head) {
    assert_ok(build_with("", &err));
    assert_true(graph.circuit_has_draft_head);
    assert_ok(build_with("draft_head.when = false", &err));
    assert_false(graph.circuit_has_draft_head);
    assert_ok(build(bare("llama", ""), PLAIN, &err));
    assert_false(graph.circuit_has_draft_head);
}

TEST(the_digest_covers_the_order_of_value_heads) {
    assert_ok(build_with("", &err));
    const uint64_t grouped = graph.digest;
    assert_ok(build_with("blocks.delta.state.recurrent.tiled = true", &err));
    assert_true(graph.digest != grouped);
}

TEST(mistakes_are_named) {
    static const char *const cases[][2] = {
        {"blocks.ffn.nodes = [{id = 'o', op = 'silu', role = 'o', inputs = 'x'}]", "'o' is also in [blocks.ffn]"},
        {"blocks.delta.then = 'nothing'", "mine.toml:5: 'then' must name a block"},
        {"blocks.delta.then = 'attention'", "only nodes"},
        {"blocks.delta.state.convolution.taps = 3", "has 32768 values, not 24576"},
        {"dimensions.taps = 17", "from 1 to 16"},
        {"dimensions.key_heads = 5", "32 value heads are not a multiple of the 5 key heads"},
        {"blocks.delta.state.recurrent.key_dim = 64", "'activated' has the width 8192, not 6144"},
        {"tensors.a_bias.shape = [3]", "has 3 values, not 32"},
        {"tensors.q.alternating_head = 7", "must divide"},
        {"tensors.a_bias.by_columns = true", "needs a plain matrix"},
        {"tensors.z.negated_exp = true", "only for vectors"},
        {"blocks.ffn.nodes = [{id = 'c', op = 'convolve', inputs = 'x', weights = 'a_bias'}]",
         "already has a convolve"},
        {"epilogue.nodes = [{id = 'c', op = 'convolve', inputs = 'x', weights = 'final_norm'}]",
         "needs a block with state.convolution"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build_with(cases[i][0], &err), KERF_E_FORMAT, cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_declares_each_layers_states),
        cmocka_unit_test(lfm2_adjusts_its_width),
        cmocka_unit_test(views_reorder_and_convert_what_is_stored),
        cmocka_unit_test(gains_that_mlx_has_shifted_are_refused),
        cmocka_unit_test(a_graph_says_whether_its_circuit_has_a_draft_head),
        cmocka_unit_test(the_digest_covers_the_order_of_value_heads),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
