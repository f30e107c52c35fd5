/* The pointwise ops inside a running model: two circuits that make the same roundings give the same logits. */
#include <stdio.h>

#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

/* Each list of nodes reads `a` and `b`, and ends with `y`. The rule below puts `gain` in the tiles of a matmul. */
static const char *const pairs[][2] = {
    {"{ id = 'y', op = 'silu_mul', inputs = ['a', 'b'] }",
     "{ id = 's', op = 'silu', inputs = 'a' }, { id = 'y', op = 'mul', inputs = ['s', 'b'] }"},
    {"{ id = 'y', op = 'gelu_mul', inputs = ['a', 'b'] }",
     "{ id = 's', op = 'gelu', inputs = 'a' }, { id = 'y', op = 'mul', inputs = ['s', 'b'] }"},
    {"{ id = 's', op = 'silu', inputs = 'a' }, { id = 'y', op = 'add', inputs = ['s', 'b'] }",
     "{ id = 's', op = 'sigmoid_mul', inputs = ['a', 'a'] }, { id = 'y', op = 'add', inputs = ['s', 'b'] }"},
    {"{ id = 's', op = 'gain', inputs = 'a', weights = 'last' }, { id = 'y', op = 'add', inputs = ['s', 'b'] }",
     "{ id = 's', op = 'gain', role = 'tiled', inputs = 'a', weights = 'last' },"
     "{ id = 'y', op = 'add', inputs = ['s', 'b'] }"},
    {"{ id = 'n', op = 'rms_norm', inputs = 'a', weights = 'last', params.eps = 'eps' },"
     "{ id = 'y', op = 'add', inputs = ['n', 'b'] }",
     "{ id = 'n', op = 'rms_norm', inputs = 'a', weights = 'ones', params.eps = 'eps' },"
     "{ id = 's', op = 'gain', inputs = 'n', weights = 'last' }, { id = 'y', op = 'add', inputs = ['s', 'b'] }"},
    {"{ id = 'z', op = 'scale', inputs = 'a', params.scale = 0 }, { id = 'y', op = 'sigmoid_mul', inputs = ['z', 'b'] "
     "}",
     "{ id = 'c', op = 'slice', inputs = 'a', params = { offset = 5, width = 1 } },"
     "{ id = 'z', op = 'scale', inputs = 'c', params.scale = 0 }, { id = 'y', op = 'sigmoid_mul', inputs = ['z', 'b'] "
     "}"},
};

static const char rule[] =
    "schema = 1\n[[rule]]\nid = 'tiled'\npattern = [{ op = 'linear' }, { op = 'gain', role = 'tiled' }]\n"
    "kernels = ['linear']\nemitter = 'linear'\nrepeat = 'once'\nrows = [1, 8192]\nmodes = ['decode', 'prefill']\n"
    "numerics = 'bit_identical'\nmicrotest = 'tiled'\npriority = 500\ncite = 'rules.toml'\n";

static void run_with(test_result *out, const kerf_model *model, const char *nodes) {
    char text[2048];
    snprintf(text, sizeof text,
             "schema = 1\nname = 'mine'\nextends = 'llama'\nmodel_types = 'llama'\n[tensors]\n"
             "ones = { constant = 1, shape = ['hidden'] }\n"
             "last = { safetensors = 'layers.0.input_layernorm.weight', shape = ['hidden'] }\n"
             "square = { safetensors = 'layers.0.self_attn.o_proj.weight', shape = ['hidden', 'hidden'] }\n"
             "[epilogue]\nnodes = [{ id = 'b', op = 'rms_norm', inputs = 'x', weights = 'final_norm', params.eps = "
             "'eps' },\n"
             "{ id = 'a', op = 'linear', inputs = 'b', weights = 'square' },\n%s,\n"
             "{ id = 'logits', op = 'linear', inputs = 'y', weights = 'head' }]",
             nodes);
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.circuit_path = test_write_text("mine.toml", text),
                                                      .rules_path = test_write_text("rules.toml", rule)});
    kerf_plan_report *plan = NULL;
    assert_ok(kerf_inspect_plan(&plan, engine, NULL, &err));
    bool is_tiled = false;
    for (uint32_t i = 0; i < plan->group_count; i++) is_tiled |= strcmp(plan->groups[i]->rule, "tiled") == 0;
    assert_int_equal(is_tiled, strstr(nodes, "'tiled'") != NULL);
    kerf_plan_report_free(plan);
    test_job job;
    test_job_make(&job, 1, 1, 20);
    test_run(out, engine, job.options);
    kerf_engine_free(engine);
}

TEST(equal_roundings_give_equal_logits) {
    static test_result results[2];
    kerf_model *model =
        test_model_open(tiny_model_write("model", &(tiny_model){.layers = 1, .hidden = 160, .head_dim = 40}));
    for (size_t i = 0; i < KERF_COUNT(pairs); i++) {
        run_with(&results[1], model, pairs[i][1]);
        assert_string_not_equal(results[0].logits_hash, results[1].logits_hash); /* the previous pair's */
        run_with(&results[0], model, pairs[i][0]);
        test_require_same(&results[0], &results[1], pairs[i][1]);
    }
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(equal_roundings_give_equal_logits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
