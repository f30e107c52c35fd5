/* The GPU's kernels, below the engine: each op against the CPU's, and each fusion and sibling against the reference.
   With arguments, only those cases. */
#include <inttypes.h>

#include "cuda/plan_variants.h"

typedef struct {
    const char *name;
    tiny_model tiny;
    const char *quant; /* if given, the model is `blocks` below with random weights of this type */
    const char *kv_type;
    double tolerance; /* of a row's distance from the CPU's, over its length */
    bool tries_siblings;
    bool verifies;    /* also in a step with drafts, whose attention does not take in the heads' norms */
    bool has_f16_up;  /* beside a quantized gate. The CPU would lower that graph otherwise, so it is not compared. */
    bool is_loud;     /* its residual and its gated values pass f16's range */
    bool starts_hash; /* so that a new case leaves the stored hashes of the old ones alone */
    const char *kernels[2]; /* siblings to try, if not all */
} model_case;

static const char blocks[] = "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 256, "
                             "\"intermediate_size\": 512, \"num_attention_heads\": 4, \"num_key_value_heads\": 2, "
                             "\"vocab_size\": 333, \"tie_word_embeddings\": true}";

/* The CPU rounds a quantized matmul's input to 8 bits, which is most of that distance. */
#define QUANTIZED(type, name, ...) {name, .quant = name, .tolerance = 0.04},
static const model_case cases[] = {
    {"llama",
     {.type = KERF_BF16, .hidden = 1024, .ffn = 1344, .heads = 8, .head_dim = 128},
     .tolerance = 0.04,
     .tries_siblings = true},
    {"mix", .quant = "q4_k_m", .tolerance = 0.04, .tries_siblings = true},
    {"gpt2", {"gpt2", .hidden = 60, .ffn = 75, .heads = 3, .vocabulary = 301}, .tolerance = 0.01},
    {"mistral", {"mistral", KERF_F16, .hidden = 70, .ffn = 33, .heads = 18, 1, 6, .window = 41}, .tolerance = 0.01},
    {"qwen2", {"qwen2", KERF_F16, .heads = 6, .head_dim = 48, .window = 140, .tied = true}, .tolerance = 0.01},
    {"qwen3", {"qwen3", KERF_BF16, .heads = 2, 1, 256}, .kv_type = "bf16", .tolerance = 0.04},
    {"half-units", {.hidden = 96, .ffn = 160}, "q5_1", .tolerance = 0.08},
    KERF_QUANTIZED_TYPES(QUANTIZED){"uneven", .quant = "q4_0", .has_f16_up = true, .starts_hash = true},
    {"heads-of-96", {.type = KERF_F16, .layers = 1, .head_dim = 96}, .tolerance = 0.01},
    {"gemma3",
     {"gemma3", KERF_F16, .hidden = 300, .window = 50, .extra_config = "\"final_logit_softcapping\": 2"},
     .tolerance = 0.01},
    {"gemma4",
     {"gemma4", KERF_F16, .layers = 4, .head_dim = 256, .window = 70, .shared_layers = 2, .input_width = 24},
     .tolerance = 0.01,
     .kernels = {"prefill_w8", "row_plain"}},
    {"gemma4-odd",
     {"gemma4", KERF_F16, .kv_heads = 1, .head_dim = 136, .window = 9, .k_eq_v = true},
     .tolerance = 0.01},
    {"gemma4-loud", {"gemma4", KERF_F16, .window = 9, .input_width = 32}, .tolerance = 0.01, .is_loud = true},
    {"qwen3_5",
     {"qwen3_5", KERF_F16, .head_dim = 256, .key_dim = 128, .value_dim = 128},
     .tolerance = 0.01,
     .verifies = true,
     .kernels = {"scan_c2", "scan_c4"}},
    {"qwen3_5-odd",
     {"qwen3_5", KERF_F16, .hidden = 40, .taps = 2, .value_heads = 6, .key_dim = 21, .value_dim = 37},
     .tolerance = 0.01,
     .kernels = {"scan_c2", "scan_c4"}},
    {"lfm2", {"lfm2", KERF_F16, .hidden = 200, .taps = 3}, .tolerance = 0.01},
    /* The devices' keys differ slightly, and so some round to other 8-bit codes. */
    {"llama-q8_0",
     {.type = KERF_F16, .head_dim = 128},
     .kv_type = "q8_0",
     .tolerance = 0.04,
     .kernels = {"prefill_w8", "row_plain"}},
    {"mistral-q8_0", {"mistral", KERF_F16, .head_dim = 96, .window = 41}, .kv_type = "q8_0", .tolerance = 0.04},
    {"gemma4-q8_0", {"gemma4", KERF_F16, .head_dim = 160, .window = 70}, .kv_type = "q8_0", .tolerance = 0.04},
    /* Its matmuls have odd numbers of blocks, which leaves one of a pair with no tile. */
    {"qwen2-wide",
     {"qwen2", KERF_F16, .hidden = 320, .ffn = 300, .heads = 6, .kv_heads = 2, .head_dim = 128, .window = 70},
     .kv_type = "bf16",
     .tolerance = 0.04,
     .starts_hash = true,
     .kernels = {"prefill_w4", "wgmma_w8_t256_paired"}},
};

static fixture fixtures[KERF_COUNT(cases)];
static bool few;
static char **names;

static bool is_bare(const model_case *c) { return c->quant && !c->tiny.hidden; }

static void open_fixture(fixture *r, const model_case *c, const char *device) {
    const char *path = is_bare(c) ? test_write_text("blocks/config.json", blocks) : tiny_model_write(c->name, &c->tiny);
    plan_fixture(r, path, device, c->quant, c->kv_type);
    const kerf_graph *graph = r->graph;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++) {
        kerf_weight *weight = (kerf_weight *)&graph->weights[node->weights[0]];
        if (c->has_f16_up && strcmp(node->role, "up") == 0) weight->type = KERF_F16;
        if (c->is_loud && strcmp(node->role, "ffn_norm") == 0) weight->addend = 200;
        if (c->is_loud && strcmp(node->role, "post_norm") == 0) weight->addend = 20000;
    }
    load_fixture(r);
}

/* All of a model's kernels are asked for before any runs, so that they compile side by side. */
static fixture *fixture_of(const model_case *c) {
    static const uint32_t chunks[] = {ROWS, 1, 7, 13, 29, 131};
    fixture *r = &fixtures[c - cases];
    if (r->model) return r;
    open_fixture(r, c, "cuda");
    const size_t count = c->tries_siblings ? KERF_COUNT(chunks) : is_bare(c) ? 2 : 3;
    for (size_t i = 0; i < count; i++) add_variant(r, chunks[i], NULL);
    if (c->verifies) add_variant_in(r, KERF_MODE_VERIFY, 7, NULL);
    for (size_t i = 0; i < count && c->tries_siblings && !few; i++) add_siblings(r, &r->variants[1 + i]);
    for (size_t i = 0; i < 2 * KERF_COUNT(c->kernels) && c->kernels[i / 2] && !few; i++)
        add_variant(r, i % 2 ? 1 : 131, c->kernels[i / 2]);
    if (c->tries_siblings && few) add_variant(r, 7, "mma_plain"); /* its small ring goes round many times */
    if (c->tries_siblings && few) add_variant(r, ROWS, "wgmma_w8_t256_paired");
    return r;
}

static bool is_near_the_cpu(const model_case *c) {
    fixture cpu = {0};
    open_fixture(&cpu, c, "cpu");
    const kerf_node *nodes[NODE_LIMIT];
    float **expected = trace(&cpu, nodes), **actual = trace(fixture_of(c), nodes);
    double worst = 0;
    for (size_t i = 0; actual[i] && worst <= c->tolerance; i++)
        for (size_t row = 0, width = nodes[i]->width; row < ROWS && worst <= c->tolerance; row++) {
            const double d = distance(actual[i] + row * width, expected[i] + row * width, nodes[i]->width);
            if (!(d <= worst)) worst = d;
            if (!(d <= c->tolerance))
                printf("%s: '%s' of layer %d, row %zu\n", c->name, nodes[i]->id, nodes[i]->layer, row);
        }
    printf("%s: at most %.2g from the CPU\n", c->name, worst);
    close_fixture(&cpu);
    return worst <= c->tolerance;
}

TEST(every_op_is_near_the_cpus) {
    size_t wrong = 0;
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        wrong += is_chosen(names, cases[i].name) && !cases[i].has_f16_up && !is_near_the_cpu(&cases[i]);
    assert_int_equal(wrong, 0);
}

static void assert_same(bool with_kernels, bool fired[RULE_LIMIT]) {
    size_t different = 0;
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++)
        if (is_chosen(names, c->name)) different += count_different(fixture_of(c), c->name, with_kernels, fired);
    assert_int_equal(different, 0);
}

TEST(fusions_change_no_bit) {
    bool fired[RULE_LIMIT] = {0};
    assert_same(false, fired);
    if (!*names) assert_fired(fixtures, __func__, fired);
}

TEST(siblings_change_no_bit) { assert_same(true, (bool[RULE_LIMIT]){0}); }

/* Each compute capability has bits of its own, and both of Hopper's sets of kernels give the same but for FP8. */
TEST(the_bits_are_those_of_the_arithmetics_version) {
    if (*names) skip();
    uint64_t hashes[3] = {0}, *hash = hashes, rows[ROWS];
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        hash += c->starts_hash;
        hash_rows(rows, fixture_of(c), fixture_of(c)->variants);
        *hash = XXH3_64bits_withSeed(rows, sizeof rows, *hash);
    }
    const char *arithmetic = fixtures[0].device->target.arithmetic.name;
    if (!strstr(arithmetic, " sm_90")) skip();
    assert_non_null(strstr(arithmetic, "cuda-2 sm_90"));
    printf("%016" PRIx64 " %016" PRIx64 " %016" PRIx64 "\n", hashes[0], hashes[1], hashes[2]);
    assert_int_equal(hashes[0], 0xd84c87ce55808841U);
    assert_int_equal(hashes[1], 0xddcd2899cd5e98a9U);
    assert_int_equal(hashes[2], 0x77a3975d73e1a791U);
}

/* For compute-sanitizer, which does the judging: the last step of the usual kernels. */
TEST(a_few_steps_run) {
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (is_bare(c) && !c->tries_siblings) continue;
        const fixture *r = fixture_of(c);
        for (const variant *w = r->variants + c->tries_siblings; w < r->variants + r->variant_count; w++) {
            kerf_span span;
            const kerf_step step = step_of(&span, r, ROWS - w->rows, w->rows);
            const uint32_t groups = w->plans[KERF_BODY].group_count;
            assert_ok(kerf_device_run(r->device, w->programs[KERF_BODY], &step, kerf_isolated_groups(0, groups), &err));
        }
    }
}

int main(int count, char **words) {
    need_gpu();
    names = words + KERF_MIN(count, 1);
    few = count > 1 && strcmp(words[1], "few") == 0;
    const struct CMUnitTest few_tests[] = {cmocka_unit_test(a_few_steps_run)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_is_near_the_cpus),
        cmocka_unit_test(fusions_change_no_bit),
        cmocka_unit_test(siblings_change_no_bit),
        cmocka_unit_test(the_bits_are_those_of_the_arithmetics_version),
    };
    const int failed = few ? cmocka_run_group_tests(few_tests, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
    for (fixture *r = fixtures; r < fixtures + KERF_COUNT(fixtures); r++) close_fixture(r);
    return failed;
}
