/* The GPU's kernels, below the engine: each op against the CPU's, and each fusion and sibling against the reference. */
#include <xxhash.h>

#include "cuda/gpu.h"
#include "cuda/picker.h"

enum { POSITIONS = 300, PAGES = 32, WAY_LIMIT = 96, NAME_LIMIT = 256 };

typedef struct {
    const char *name;
    tiny_model tiny;
    const char *quant; /* if given, the model is `blocks` below with random weights of this type */
    const char *kv_type;
    double tolerance; /* of a row's distance from the CPU's, over its length */
    bool tries_siblings;
    bool has_f16_up; /* beside a quantized gate. The CPU would lower that graph otherwise, so it is not compared. */
    bool is_loud;    /* its residual and its gated values pass f16's range */
    const char *kernels[2]; /* siblings to try, if not all */
} model_case;

static const char blocks[] = "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 256, "
                             "\"intermediate_size\": 512, \"num_attention_heads\": 4, \"num_key_value_heads\": 2, "
                             "\"vocab_size\": 333, \"tie_word_embeddings\": true}";

/* The CPU rounds a quantized product's input to 8 bits, which is most of that distance. */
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
    KERF_QUANTIZED_TYPES(QUANTIZED){"uneven", .quant = "q4_0", .has_f16_up = true},
    {"heads-of-96", {.type = KERF_F16, .layers = 1, .head_dim = 96}, .tolerance = 0.01},
    {"gemma3",
     {"gemma3", KERF_F16, .hidden = 300, .window = 50, .extra_config = "\"final_logit_softcapping\": 2"},
     .tolerance = 0.01},
    {"gemma4",
     {"gemma4", KERF_F16, .layers = 4, .head_dim = 256, .window = 70, .shared_layers = 2, .input_width = 24},
     .tolerance = 0.01,
     .kernels = {"stretch_w8", "row_plain"}},
    {"gemma4-odd",
     {"gemma4", KERF_F16, .kv_heads = 1, .head_dim = 136, .window = 9, .k_eq_v = true},
     .tolerance = 0.01},
    {"gemma4-loud", {"gemma4", KERF_F16, .window = 9, .input_width = 32}, .tolerance = 0.01, .is_loud = true},
    {"qwen3_5",
     {"qwen3_5", KERF_F16, .head_dim = 256, .key_dim = 128, .value_dim = 128},
     .tolerance = 0.01,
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
     .kernels = {"stretch_w8", "row_plain"}},
    {"mistral-q8_0", {"mistral", KERF_F16, .head_dim = 96, .window = 41}, .kv_type = "q8_0", .tolerance = 0.04},
    {"gemma4-q8_0", {"gemma4", KERF_F16, .head_dim = 160, .window = 70}, .kv_type = "q8_0", .tolerance = 0.04},
};

/* A device with a model's weights and room for one text. */
typedef struct {
    kerf_engine *engine;
    kerf_device *device;
    kerf_arena arena;
    int32_t tokens[POSITIONS];
    uint32_t pages[PAGES];
} rig;

/* One way to run the text. */
typedef struct {
    bool fused;
    uint32_t rows;
    const char *kernel; /* picked wherever it is a sibling; or NULL */
    kerf_plan plans[KERF_SECTION_COUNT];
    kerf_program *programs[KERF_SECTION_COUNT];
} way;

typedef struct {
    kerf_model *model;
    rig gpu;
    way ways[WAY_LIMIT]; /* the first is not fused, and takes the text in one step */
    size_t way_count;
} subject;

static subject subjects[KERF_COUNT(cases)];
static bool few;

static void open_rig(rig *r, const kerf_model *model, const model_case *c, const char *device) {
    const kerf_engine_options options = {sizeof options, KERF_ENGINE_PLAN_ONLY, device, .quant = c->quant, c->kv_type};
    assert_ok(kerf_engine_open_untuned(&r->engine, model, &options, &err));
    r->device = r->engine->head->device;
    const kerf_graph *graph = &r->engine->head->graph;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++) {
        kerf_weight *weight = (kerf_weight *)&graph->weights[node->weights[0]];
        if (c->has_f16_up && strcmp(node->role, "up") == 0) weight->type = KERF_F16;
        if (c->is_loud && strcmp(node->role, "ffn_norm") == 0) weight->addend = 200;
        if (c->is_loud && strcmp(node->role, "post_norm") == 0) weight->addend = 20000;
    }
    const kerf_workspace workspace = {{64 << 20, 8 << 20}, {PAGES, PAGES}, 1, POSITIONS, POSITIONS};
    assert_ok(r->device->ops->load(r->device, &r->engine->head->graph, NULL, &err));
    assert_ok(r->device->ops->reserve(r->device, &workspace, r->engine->head->planner.policy.kv_type, &err));
    for (uint32_t i = 0; i < POSITIONS; i++)
        r->tokens[i] = (int32_t)(kerf_mix64(i) % r->engine->head->graph.vocabulary);
    for (uint32_t i = 0; i < PAGES; i++) r->pages[i] = (i * 7 + 3) % PAGES;
}

static void close_rig(rig *r) {
    kerf_engine_free(r->engine);
    kerf_arena_free(&r->arena);
}

/* Only the first two ways have an epilogue. */
static void compile(rig *r, way *w, kerf_section last) {
    kerf_planner planner = r->engine->head->planner;
    planner.policy.reference_only = !w->fused;
    planner.picker = (kerf_picker){prefer, &(preference){r->device, w->kernel}};
    const kerf_mode mode = w->rows == 1 ? KERF_MODE_DECODE : KERF_MODE_PREFILL;
    for (kerf_section s = 0; s <= last; s++) {
        assert_ok(kerf_plan_build(&w->plans[s], &r->arena, &planner, s, mode, 1, w->rows, &err));
        assert_ok(r->device->ops->compile(r->device, &w->programs[s], &r->arena, &w->plans[s], &err));
    }
}

static void add_way(subject *s, bool fused, uint32_t rows, const char *kernel) {
    require(s->way_count < WAY_LIMIT, "too many ways");
    s->ways[s->way_count] = (way){fused, rows, .kernel = kernel};
    compile(&s->gpu, &s->ways[s->way_count], s->way_count > 1 ? KERF_BODY : KERF_EPILOGUE);
    s->way_count++;
}

static bool has_way(const subject *s, const char *kernel) {
    for (size_t i = 0; i < s->way_count; i++)
        if (s->ways[i].kernel == kernel) return true;
    return false;
}

static void add_siblings(subject *s, const way *w) {
    const kerf_plan *plan = &w->plans[KERF_BODY];
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        kerf_sibling siblings[KERF_SIBLING_LIMIT];
        const size_t count = s->gpu.device->ops->siblings(s->gpu.device, &group->picks[0].problem, siblings);
        for (size_t i = 0; i < count && count > 1; i++)
            if (!has_way(s, siblings[i].name)) add_way(s, true, w->rows, siblings[i].name);
    }
}

/* All of a model's kernels are asked for before any runs, so that they compile side by side. */
static subject *subject_of(const model_case *c) {
    static const uint32_t chunks[] = {POSITIONS, 1, 7, 13, 29, 131};
    subject *s = &subjects[c - cases];
    if (s->model) return s;
    const bool is_bare = c->quant && !c->tiny.hidden;
    const char *path = is_bare ? test_write_text("blocks/config.json", blocks) : tiny_model_write(c->name, &c->tiny);
    assert_ok(kerf_model_open(&s->model, path, NULL, &err));
    open_rig(&s->gpu, s->model, c, "cuda");
    add_way(s, false, POSITIONS, NULL);
    const size_t count = c->tries_siblings ? KERF_COUNT(chunks) : is_bare ? 2 : 3;
    for (size_t i = 0; i < count; i++) add_way(s, true, chunks[i], NULL);
    for (size_t i = 0; i < count && c->tries_siblings && !few; i++) add_siblings(s, &s->ways[1 + i]);
    for (size_t i = 0; i < 2 * KERF_COUNT(c->kernels) && c->kernels[i / 2] && !few; i++)
        add_way(s, true, i % 2 ? 1 : 131, c->kernels[i / 2]);
    if (c->tries_siblings && few) add_way(s, true, 7, "mma_plain"); /* its small ring goes round many times */
    return s;
}

static kerf_step step_of(kerf_span *span, const rig *r, uint32_t position, uint32_t rows) {
    *span = (kerf_span){rows, position, .pages = {r->pages, r->pages}};
    return (kerf_step){rows, r->tokens + position, span, .span_count = 1};
}

/* Every stored value of an unfused run but the quantized ones, in the graph's order, which both devices share. */
static float **trace(rig *r, const way *w, const kerf_node **nodes) {
    const kerf_graph *graph = &r->engine->head->graph;
    const kerf_device_ops *ops = r->device->ops;
    float **values = KERF_ARENA_NEW(&r->arena, float *, NAME_LIMIT), **next = values;
    uint32_t backwards[POSITIONS];
    for (uint32_t i = 0; i < POSITIONS; i++) backwards[i] = POSITIONS - 1 - i;
    kerf_span span;
    kerf_step step = step_of(&span, r, 0, POSITIONS);
    step.gather = backwards;
    for (kerf_section s = 0; s < KERF_SECTION_COUNT; s++)
        for (uint32_t g = 0; g < w->plans[s].group_count; g++) {
            const uint32_t index = w->plans[s].groups[g].nodes[0];
            const kerf_node *node = &graph->nodes[index];
            if (node->width) ops->poison(r->device, w->programs[s], index, POSITIONS);
            assert_ok(ops->run_groups(r->device, w->programs[s], &step, g, 1, &err));
            if (!node->width || node->op == KERF_OP_QUANTIZE) continue;
            *nodes++ = node;
            *next = KERF_ARENA_NEW(&r->arena, float, (size_t)POSITIONS * node->width);
            for (uint32_t row = 0; row < POSITIONS; row += row < 4 ? 1 : 5)
                ops->widen(*next + (size_t)row * node->width, ops->read(r->device, w->programs[s], index, row),
                           node->format, node->width);
            next++;
        }
    return values;
}

static double distance(const float *actual, const float *expected, uint32_t width) {
    double error = 0, length = 1e-30;
    for (uint32_t i = 0; i < width; i++) {
        const double difference = (double)actual[i] - expected[i];
        error += difference * difference, length += (double)expected[i] * expected[i];
    }
    return sqrt(error / length);
}

static bool is_near_the_cpu(const model_case *c) {
    subject *s = subject_of(c);
    rig cpu = {0};
    way plain = {.rows = POSITIONS};
    open_rig(&cpu, s->model, c, "cpu");
    compile(&cpu, &plain, KERF_EPILOGUE);
    const kerf_node *nodes[NAME_LIMIT];
    float **expected = trace(&cpu, &plain, nodes), **actual = trace(&s->gpu, &s->ways[0], nodes);
    double worst = 0;
    for (size_t i = 0; actual[i] && worst <= c->tolerance; i++)
        for (size_t row = 0, width = nodes[i]->width; row < POSITIONS && worst <= c->tolerance; row++) {
            const double d = distance(actual[i] + row * width, expected[i] + row * width, nodes[i]->width);
            if (!(d <= worst)) worst = d;
            if (!(d <= c->tolerance))
                printf("%s: '%s' of layer %d, row %zu\n", c->name, nodes[i]->id, nodes[i]->layer, row);
        }
    printf("%s: at most %.2g from the CPU\n", c->name, worst);
    close_rig(&cpu);
    return worst <= c->tolerance;
}

TEST(every_op_is_near_the_cpus) {
    size_t wrong = 0;
    for (size_t i = 0; i < KERF_COUNT(cases); i++) wrong += !cases[i].has_f16_up && !is_near_the_cpu(&cases[i]);
    assert_int_equal(wrong, 0);
}

/* The pages are turned first, so that a kernel that writes no keys cannot find the last way's. */
static void hash_rows(uint64_t hashes[POSITIONS], rig *r, const way *w) {
    const kerf_device_ops *ops = r->device->ops;
    const uint32_t output = r->engine->head->graph.section_start[KERF_EPILOGUE] - 1;
    for (uint32_t i = 0; i < PAGES; i++) r->pages[i] = (r->pages[i] + 7) % PAGES;
    for (uint32_t position = 0; position < POSITIONS; position += w->rows) {
        kerf_span span;
        const kerf_step step = step_of(&span, r, position, KERF_MIN(w->rows, POSITIONS - position));
        ops->poison(r->device, w->programs[KERF_BODY], output, w->rows);
        assert_ok(ops->run(r->device, w->programs[KERF_BODY], &step, &err));
        for (uint32_t row = 0; row < step.rows; row++)
            hashes[position + row] = XXH3_64bits(ops->read(r->device, w->programs[KERF_BODY], output, row),
                                                 r->engine->head->graph.nodes[output].width * sizeof(float));
    }
}

/* Of the step that ran last. */
static uint64_t hash_logits(rig *r, const way *w) {
    static const uint32_t rows[] = {5, 0};
    const kerf_graph *graph = &r->engine->head->graph;
    const uint32_t output = graph->section_start[KERF_SECTION_COUNT] - 1;
    kerf_program *program = w->programs[KERF_EPILOGUE];
    r->device->ops->poison(r->device, program, output, KERF_COUNT(rows));
    assert_ok(r->device->ops->run(r->device, program, &(kerf_step){KERF_COUNT(rows), .gather = rows}, &err));
    return XXH3_64bits(r->device->ops->read(r->device, program, output, 0), graph->vocabulary * sizeof(float));
}

static size_t count_different(bool with_kernels, bool *fired) {
    size_t different = 0;
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        subject *s = subject_of(c);
        uint64_t expected[POSITIONS], actual[POSITIONS];
        hash_rows(expected, &s->gpu, &s->ways[0]);
        const uint64_t logits = hash_logits(&s->gpu, &s->ways[0]);
        require(expected[1] != expected[2], "%s: two positions have one output", c->name);
        for (const way *w = s->ways + 1; w < s->ways + s->way_count; w++) {
            if ((w->kernel != NULL) != with_kernels) continue;
            hash_rows(actual, &s->gpu, w);
            size_t same = 0;
            while (same < POSITIONS && actual[same] == expected[same]) same++;
            if (same < POSITIONS)
                different++, printf("%s, %u rows, %s: position %zu differs\n", c->name, w->rows,
                                    w->kernel ? w->kernel : "usual kernels", same);
            if (w->programs[KERF_EPILOGUE] && hash_logits(&s->gpu, w) != logits)
                different++, printf("%s: the logits differ\n", c->name);
            for (const kerf_plan *plan = w->plans; plan < w->plans + KERF_SECTION_COUNT; plan++)
                for (uint32_t g = 0; g < plan->group_count; g++)
                    fired[plan->groups[g].rule - s->gpu.engine->head->rules.items] = true;
        }
    }
    return different;
}

TEST(fusions_change_no_bit) {
    bool fired[NAME_LIMIT] = {0};
    assert_int_equal(count_different(false, fired), 0);
    const kerf_rules *rules = &subjects[0].gpu.engine->head->rules;
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].microtest && strcmp(rules->items[i].microtest, __func__) == 0)
            require(fired[i], "no model fires '%s'", rules->items[i].id);
}

TEST(siblings_change_no_bit) {
    bool fired[NAME_LIMIT] = {0};
    assert_int_equal(count_different(true, fired), 0);
}

/* Each compute capability has bits of its own, and both of Hopper's sets of kernels give the same. */
TEST(the_bits_are_those_of_the_arithmetics_version) {
    uint64_t hashes[2] = {0}, *hash = hashes, rows[POSITIONS]; /* of the cases before the uneven one, and the rest */
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        hash += c->has_f16_up;
        hash_rows(rows, &subject_of(c)->gpu, &subject_of(c)->ways[0]);
        *hash = XXH3_64bits_withSeed(rows, sizeof rows, *hash);
    }
    const char *arithmetic = subjects[0].gpu.device->arithmetic;
    if (!strstr(arithmetic, " sm_90")) skip();
    assert_string_equal(arithmetic, "cuda-1 sm_90");
    assert_int_equal(hashes[0], 0x986630ca40d0fe9fU);
    assert_int_equal(hashes[1], 0xddcd2899cd5e98a9U);
}

/* For compute-sanitizer, which does the judging: the last step of the usual kernels. */
TEST(a_few_steps_run) {
    for (const model_case *c = cases; c < cases + KERF_COUNT(cases); c++) {
        if (c->quant && !c->tiny.hidden && !c->tries_siblings) continue;
        subject *s = subject_of(c);
        for (const way *w = s->ways + c->tries_siblings; w < s->ways + s->way_count; w++) {
            kerf_span span;
            const kerf_step step = step_of(&span, &s->gpu, POSITIONS - w->rows, w->rows);
            const uint32_t groups = w->plans[KERF_BODY].group_count;
            assert_ok(s->gpu.device->ops->run_groups(s->gpu.device, w->programs[KERF_BODY], &step, 0, groups, &err));
        }
    }
}

int main(int count, char **words) {
    need_gpu();
    few = count > 1 && strcmp(words[1], "few") == 0;
    const struct CMUnitTest few_tests[] = {cmocka_unit_test(a_few_steps_run)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_is_near_the_cpus),
        cmocka_unit_test(fusions_change_no_bit),
        cmocka_unit_test(siblings_change_no_bit),
        cmocka_unit_test(the_bits_are_those_of_the_arithmetics_version),
    };
    const int failed = few ? cmocka_run_group_tests(few_tests, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
    for (subject *s = subjects; s < subjects + KERF_COUNT(subjects); s++) close_rig(&s->gpu), kerf_model_free(s->model);
    return failed;
}
