/* The input is a user's rule file, after a byte that picks the model which is planned and run with it. */
#include "fuzz/uses.h"

enum { MOST_MODELS = 32 };

static const char *rules_path;
static kerf_arena lasting;
static size_t model_count;
static struct {
    const char *path;
    kerf_checkpoint *checkpoint;
    kerf_graph graph;
} models[MOST_MODELS];

static void add_model(const char *circuit_path) {
    require(model_count < MOST_MODELS, "too many families");
    const size_t i = model_count++;
    models[i].path = test_path("%zu/config.json", i);
    fuzz_write(models[i].path, fuzz_tiny_config(circuit_path));
    assert_ok(kerf_checkpoint_open(&models[i].checkpoint, models[i].path, &err));
    assert_ok(kerf_graph_build(&models[i].graph, &lasting, models[i].checkpoint, &(kerf_graph_options){0}, &err));
}

/* One seed for each rule, on the models in turn. A user's file gets none of the shipped defaults, so it has its own. */
static void seed_rules(const char *path) {
    static const char head[] =
        "schema = 1\n[defaults]\nkernels = ['rowwise']\nemitter = 'rowwise'\nrepeat = 'once'\n"
        "rows = [1, 8192]\nmodes = ['decode', 'multi_seq', 'prefill', 'verify']\npriority = 500\n"
        "numerics = 'bit_identical'\nmicrotest = 'm'\ncite = 'c'\n";
    static size_t count;
    for (const char *rule = strstr(fuzz_read(path).data, "[[rule]]"), *next; rule; rule = next) {
        next = strstr(rule + 1, "[[rule]]");
        fuzz_seed("%c%s%.*s", 'A' + (int)(count++ % model_count), head, next ? (int)(next - rule) : -1, rule);
    }
}

void fuzz_set_up(void) {
    rules_path = test_path("rules.toml");
    fuzz_each_file("circuits/*.toml", add_model);
    fuzz_each_file("{rules/common.toml,rules/cpu.toml,examples/scaled_product.toml}", seed_rules);
    fuzz_words_from("{src/plan/rule*.c,src/circuit/ops.h,src/circuit/ops.inc,rules/common.toml,rules/cpu.toml}");
}

bool fuzz_one(kerf_str input) {
    if (input.size < 2) return false;
    const size_t i = (uint8_t)(input.data[0] - 'A') % model_count;
    fuzz_write(rules_path, kerf_str_cut(input, 1, input.size));
    kerf_rules rules;
    kerf_error err;
    return kerf_rules_load(&rules, &fuzz_arena, fuzz_cpu()->target.arithmetic.rule_file, rules_path, &err) == KERF_OK &&
           fuzz_use_graph(&models[i].graph, &rules) &&
           fuzz_use_model(models[i].path,
                          (kerf_engine_options){.rules_path = rules_path, .quant = input.size % 2 ? "q8_0" : NULL});
}
