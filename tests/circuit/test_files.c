/* Circuit files that users write. */
#include "circuit/builder/expression.h"
#include "circuit/models.h"

static kerf_status build_mine(const char *text, kerf_error *err) {
    return build(bare("llama", "\"widths\": [32, 64, 96, 128]"), extending("llama", text), err);
}

static kerf_status evaluate(double *out, const char *expression, kerf_error *err) {
    char text[2048];
    snprintf(text, sizeof text,
             "[dimensions]\nffn = \"if(layer == 3, 1000 + (%s), 96)\"\nwidth = { config = 'widths' }", expression);
    KERF_TRY(build_mine(text, err));
    *out = node_at(3, "up")->width - 1000.0;
    return KERF_OK;
}

TEST(expressions_have_the_usual_meaning) {
    static const struct {
        const char *expression;
        double value;
    } cases[] = {
        {"1 + 2 * 3", 7},
        {"10 - 3 - 2", 5},
        {"24 / 4 / 2", 3},
        {"-2 * -(1 + 2)", 6},
        {"-7 % 3", 2},
        {"2.5 * 4", 10},
        {"floor(7 / 2) + sqrt(hidden)", 11},
        {"not 1 > 2 and 2 <= 2", 1},
        {"true or false and false", 1},
        {"false and 1 / 0", 0},
        {"if(layer >= 3, 5, 1 / 0)", 5},
        {"kind == 'full_attention'", 1},
        {"'a' != 'ab'", 1},
        {"none == 0", 0},
        {"format == 'config'", 1},
        {"width", 128},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        double value = 0;
        assert_ok(evaluate(&value, cases[i].expression, &err));
        require(value == cases[i].value, "%s gave %g", cases[i].expression, value);
    }
}

TEST(bad_expressions_name_the_line_and_the_cause) {
    static const char *const cases[][2] = {
        {"1 +", "expected a value"},
        {"1 2", "expected )"},
        {"'open", "expected '"},
        {"1 < 2 < 3", "'and'"},
        {"if(true, 1, typo)", "no dimension is named 'typo'"},
        {"1 / 0", "a divisor"},
        {"sqrt(-1)", "0 or more"},
        {"'a' + 1", "needs a number"},
        {"2 and true", "true or false"},
        {"ffn", "mine.toml:6: 'ffn' depends on itself"},
        {"0.5", "a whole number"},
    };
    double value;
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(evaluate(&value, cases[i][0], &err), KERF_E_FORMAT, cases[i][1]);
    char deep[KERF_EXPRESSION_SIZE_LIMIT] = "";
    memset(deep, '(', 900);
    assert_refused(evaluate(&value, deep, &err), KERF_E_FORMAT, "mine.toml:6: expressions nest deeper");
    memset(deep, '(', sizeof deep - 1);
    assert_refused(evaluate(&value, deep, &err), KERF_E_FORMAT, "longer than");
}

#define EPILOGUE(nodes) "epilogue.nodes = [" nodes "]"
#define BLOCK(nodes) "blocks.attention.nodes = [{id='k', op='linear', inputs='x', weights='k'}, " nodes "]"
#define WRITES "{id='keys', op='key_write', inputs='k'}, {id='values', op='value_write', inputs='k'}, "

TEST(wrong_keys_widths_and_wiring_are_refused) {
    static const char *const cases[][2] = {
        {"tensor = 1", "mine.toml:5: unknown key 'tensor'"},
        {"tensors.q.shape = 3", "mine.toml:5: 'shape' must be an array"},
        {"dimensions.layer = 3", "mine.toml:5: 'layer' is a built-in"},
        {"dimensions.hidden = 'layer'", "no value outside a block"},
        {"requires.nothing = true", "no dimension is named 'nothing'"},
        {"tensors.attn_norm.shape = [48]", "does not divide"},
        {"tensors.q_bias = {when = true, shape = [8]}", "the bias has 8 values"},
        {"tensors.q.shape = [64, 32]", "32 columns for an input of width 64"},
        {"tensors.q.shape = [72, 64]", "heads of 16 do not divide"},
        {"tensors.q.shape = [64]", "must be a matrix"},
        {"tensors.v.shape = [16, 64]", "not 2 heads of 16"},
        {"tensors.up.shape = [32, 64]", "the widths 96 and 32"},
        {"tensors.q = {first_row = 32, rows = 33}", "from 1 to 32"},
        {"tensors.q.interleaved_head = 6", "divide the 64 rows"},
        {"tensors.q.when = false", "'q' is absent"},
        {"tensors.embedding.shape = [319, 64]", "319 rows for a vocabulary of 320"},
        {"tensors.head.shape = [321, 64]", "the logits have the width 321"},
        {"blocks.attention.state.kv.head_dim = 513", "from 1 to 512"},
        {"blocks.attention.state.kv.window = 'layer'\ndimensions.layers = 5", "different windows"},
        {"blocks.other = {kinds = 'full_attention', nodes = []}", "two blocks"},
        {"prologue.nodes = [{id='e', op='embedding', weights='embedding'}, {id='angles', op='rope_angles', "
         "params={head_dim=32, theta=100}}]",
         "16 pairs do not fit"},
        {"tensors.p = {safetensors = 'p', shape = [255, 64]}\nprologue.nodes = [{id='angles', op='rope_angles', "
         "params={head_dim=16, theta=100}}, {id='p', op='position_embedding', weights='p'}]",
         "255 rows for a context of 256"},
        {EPILOGUE(""), "no node gives an output"},
        {EPILOGUE("{id='a', op='quantize', inputs='x'}"), "mine.toml:5: unknown op 'quantize'"},
        {EPILOGUE("{id='a', op='add', inputs='x'}"), "takes 2 inputs"},
        {EPILOGUE("{id='a', op='gelu', inputs='a'}"), "no earlier node"},
        {EPILOGUE("{id='x', op='gelu', inputs='x'}"), "is taken"},
        {EPILOGUE("{id='a', op='gelu', inputs='embedding'}"), "no earlier node"},
        {EPILOGUE("{id='a', op='gelu', inputs='x', params.eps=1}"), "unknown key 'eps'"},
        {EPILOGUE("{id='a', op='scale', inputs='x'}"), "needs params.scale"},
        {EPILOGUE("{id='a', op='embedding', weights='embedding'}"), "cannot be in the epilogue"},
        {EPILOGUE("{id='a', op='key_write', inputs='x'}"), "needs a block with state.kv"},
        {EPILOGUE("{id='a', op='linear', inputs='x', weights='q'}"), "belongs to a layer"},
        {BLOCK(""), "needs a key_write and a value_write"},
        {BLOCK(WRITES "{id='a', op='gelu', inputs='x'}"), "nothing reads 'values'"},
        {BLOCK(WRITES "{id='a', op='key_write', inputs='k'}"), "already has a key_write"},
        {BLOCK(WRITES "{id='a', op='gelu', inputs='keys'}"), "not a row"},
        {BLOCK(WRITES "{id='a', op='rope', inputs=['k', 'k'], params.head_dim=16}"), "a rope_angles node"},
        {BLOCK(WRITES "{id='a', op='attention', inputs=['x', 'values', 'keys']}"), "a key_write and a value_write"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build_mine(cases[i][0], &err), KERF_E_FORMAT, cases[i][1]);
}

TEST(a_node_that_is_left_out_passes_its_input_on) {
    assert_ok(build_mine(EPILOGUE("{id='a', op='gelu', inputs='x', when='heads == 3'}, "
                                  "{id='b', op='scale', inputs='a', params.scale='1 / heads', when='heads == 4'}, "
                                  "{id='c', op='linear', inputs='b', weights='head'}"),
                         &err));
    assert_int_equal(node_at(4, "b")->inputs[0], graph.section_start[KERF_EPILOGUE]);
    assert_true(node_at(4, "b")->params.scale == 0.25);
}

TEST(a_users_circuit_goes_first_for_the_models_that_it_lists) {
    kerf_graph_options options = {
        .circuit_path = test_write_text(
            "mine.toml",
            "\xef\xbb\xbfschema = 1\r\nname = 'mine'\r\nextends = 'llama'\r\nmodel_types = ['qwen2']\r\n")};
    assert_ok(build(bare("qwen2", ""), options, &err));
    assert_string_equal(graph.circuit, "mine");
    assert_ok(build(bare("llama", ""), options, &err));
    assert_string_equal(graph.circuit, "llama");
    options.circuit_path = test_write_text("mine.toml", "schema = 2\nnovelty = true");
    assert_refused(build(bare("llama", ""), options, &err), KERF_E_FORMAT,
                   "mine.toml:1: this kerf reads schema 1, not 2");
    options.circuit_path = test_write_text("mine.toml", "schema = 1\nname = 'mine'\nextends = 'mine'");
    assert_refused(build(bare("llama", ""), options, &err), KERF_E_FORMAT, "mine.toml:3: no shipped circuit");
}

TEST(the_manuals_example_builds) {
    const kerf_graph_options options = {.circuit_path = KERF_SOURCE_DIR "/circuits/granite.toml"};
    assert_ok(build(bare("granite", "\"logits_scaling\": 2"), options, &err));
    assert_true(node_at(4, "scaled")->params.scale == 0.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(expressions_have_the_usual_meaning),
        cmocka_unit_test(bad_expressions_name_the_line_and_the_cause),
        cmocka_unit_test(wrong_keys_widths_and_wiring_are_refused),
        cmocka_unit_test(a_node_that_is_left_out_passes_its_input_on),
        cmocka_unit_test(a_users_circuit_goes_first_for_the_models_that_it_lists),
        cmocka_unit_test(the_manuals_example_builds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
