/* Each op alone, on a GPU and in the CPU's scalar kernels, with the same inputs: all outputs must have the same bytes.
 */
#include "base/float16.h"
#include "device/gpu/universal/universal.h"
#include "support/slot_checks.h"
#include "vulkan/emulated_matrices.h"
#include "vulkan/software.h"

enum { MOST_PAGES = 18, MOST_WIDTH = 4096, LONGEST = 520 };

typedef struct {
    test_fixture sides[2]; /* the CPU, then the GPU */
    const char *sibling;   /* that the GPU takes where it can; or NULL */
    bool took_sibling;
    kerf_op last;  /* the steps end with the first node of this op; or KERF_OP_COUNT */
    bool is_fused; /* the GPU's plan */
    bool is_image;
    bool stays_finite; /* no input is huge, infinite or NaN */
    uint64_t seed, finite_values;
} pair;

static const uint32_t order[MOST_PAGES] = {3, 9, 0, 7, 1, 11, 2, 8, 10, 4, 6, 5, 17, 12, 15, 13, 16, 14};
static uint64_t compared_ops;
static kerf_matrix_shape emulated; /* unless it is zeros, a Vulkan device gets such matrices as it opens */
_Static_assert(KERF_OP_COUNT <= 64, "a bit for each op");

static void open_pair_at(pair *p, const char *path, const char *quant) {
    *p = (pair){.last = KERF_OP_COUNT};
    test_fixture_open(&p->sides[0], path, quant, (kerf_device_options){"cpu", "portable", .threads = 1}, NULL);
    test_fixture_open(&p->sides[1], path, quant, tested_options(), NULL);
    if (emulated.m) emulate_matrices(p->sides[1].device, emulated, UINT32_MAX, NULL);
}

static void open_pair(pair *p, const tiny_model *model, const char *quant) {
    open_pair_at(p, tiny_model_write(model->family, model), quant);
}

static void close_pair(pair *p) {
    require(p->finite_values > 0, "nothing was compared");
    test_fixture_close(&p->sides[0]), test_fixture_close(&p->sides[1]);
}

static kerf_status pick(void *user, kerf_launch *launch, kerf_error *err) {
    pair *p = user;
    kerf_device *device = p->sides[1].device;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    for (size_t i = p->sibling ? device->ops->siblings(device, &launch->problem, siblings) : 0; i--;)
        if (strcmp(siblings[i].name, p->sibling) == 0) {
            launch->chosen = (kerf_choice){.pick = siblings[i].pick};
            p->took_sibling = true;
            return KERF_OK;
        }
    const kerf_picker usual = kerf_estimating_picker(device);
    return usual.pick(usual.user, launch, err);
}

/* Unless `is_fused`, both plans have a group for each node. */
static void plan_pair(pair *p, kerf_mode mode, uint32_t rows, kerf_dtype kv_type, bool reserves) {
    for (test_fixture *r = p->sides; r < p->sides + 2; r++) {
        kerf_planner planner = test_fixture_planner(r);
        planner.policy = (kerf_policy){kv_type, .reference_only = r == p->sides || !p->is_fused};
        if (r > p->sides) planner.picker = (kerf_picker){pick, p};
        assert_ok(kerf_plan_build(&r->plan, &r->arena, &planner, KERF_BODY, mode, rows, rows, &err));
        for (uint32_t g = 0; g < r->plan.group_count; g++)
            if (kerf_group_node(&r->plan, &r->plan.groups[g], 0)->op == p->last) r->plan.group_count = g + 1;
        const kerf_workspace workspace = {{r->plan.arena_bytes}, {MOST_PAGES, MOST_PAGES}, 2, rows, 32 * MOST_PAGES};
        if (reserves) assert_ok(r->device->ops->reserve(r->device, &workspace, kv_type, &err));
        assert_ok(r->device->ops->compile(r->device, &r->program, &r->arena, &r->plan, &err));
    }
}

/* Rows take turns at being ordinary, near the floor, of all sizes that an f16 cache holds, and sparse. The last three
   of many rows are huge, infinite and NaN. No op's output is under the floor, so no input is. */
static float extreme(uint64_t *state, uint32_t row, uint32_t rows) {
    const uint64_t random = test_random(state);
    const float unit = kerf_bits_float(((uint32_t)random & 0x807fffff) | 127 << 23);
    const int choice = (int)(random >> 40);
    if (rows > 16 && row + 3 >= rows)
        return row + 3 == rows   ? ldexpf(unit, choice % 127)
               : choice % 16     ? unit
               : row + 2 == rows ? unit * INFINITY
                                 : NAN;
    switch (row % 4) {
    case 0: return ldexpf(unit, choice % 6 - 4);
    case 1: return ldexpf(unit, choice % 8 - 40);
    case 2: return ldexpf(unit, choice % 48 - 40);
    default: return choice % 4 ? 0 : (float)(choice % 7 - 3);
    }
}

static void compare_node(pair *p, uint32_t index, uint32_t rows, const char *what) {
    static float values[2][MOST_WIDTH];
    const kerf_node *node = &p->sides[0].graph.nodes[index];
    assert_true(node->width <= MOST_WIDTH);
    static char fetched[LONGEST * MOST_WIDTH * sizeof(float)];
    kerf_device *cpu = p->sides[0].device, *gpu = p->sides[1].device;
    if (node->width) assert_ok(gpu->ops->fetch(gpu, p->sides[1].program, index, rows, fetched, &err));
    for (uint32_t row = 0; row < rows && node->width; row++) {
        cpu->target.arithmetic.widen(values[0], cpu->ops->read(cpu, p->sides[0].program, index, row), node->format,
                                     node->width);
        gpu->target.arithmetic.widen(values[1], fetched + row * p->sides[1].plan.places[index].stride, node->format,
                                     node->width);
        for (uint32_t i = 0; i < node->width; i++) {
            const float wanted = values[0][i], actual = values[1][i];
            require(isnan(wanted) ? isnan(actual) : kerf_float_bits(wanted) == kerf_float_bits(actual),
                    "%s: %s '%s', row %u of %u, column %u: %a, not %a", what, kerf_ops[node->op].name, node->id, row,
                    rows, i, actual, wanted);
            p->finite_values += isfinite(wanted) && wanted != 0;
        }
    }
    compared_ops |= 1ULL << node->op;
}

static void replace_output(pair *p, uint32_t index, uint32_t rows) {
    static float values[LONGEST * MOST_WIDTH];
    const kerf_node *node = &p->sides[0].graph.nodes[index];
    if (kerf_ops[node->op].is_auxiliary || node->op == KERF_OP_QUANTIZE) return;
    for (uint32_t row = 0; row < rows; row++)
        for (uint32_t i = 0; i < node->width; i++)
            values[row * kerf_wire_stride(node->width) / sizeof(float) + i] =
                extreme(&p->seed, row, p->stays_finite ? 0 : rows);
    for (test_fixture *r = p->sides; r < p->sides + 2; r++)
        assert_ok(r->device->ops->put(r->device, r->program, index, rows, values, &err));
}

/* Runs the body's nodes in turn, and gives the next ones extreme inputs. */
static void walk(pair *p, uint32_t position, uint32_t rows, const char *what) {
    int32_t tokens[LONGEST];
    uint8_t types[LONGEST];
    for (uint32_t i = 0; i < rows; i++)
        tokens[i] = (int32_t)(test_random(&p->seed) % p->sides[0].graph.vocabulary), types[i] = i % 3;
    const kerf_span span = {rows, position, .pages = {order, order}, .is_image = p->is_image};
    const kerf_step step = {rows, tokens, &span, .span_count = 1, .types = types};
    for (uint32_t g = 0; g < p->sides[0].plan.group_count; g++) {
        const uint32_t index = p->sides[0].plan.groups[g].nodes[0];
        assert_int_equal(p->sides[1].plan.groups[g].nodes[0], index);
        for (test_fixture *r = p->sides; r < p->sides + 2; r++)
            assert_ok(kerf_device_run(r->device, r->program, &step, kerf_isolated_groups(g, 1), &err));
        compare_node(p, index, rows, what);
        replace_output(p, index, rows);
    }
}

/* The first gain becomes the node's order. */
static void give_order(kerf_node *node, pair *p) {
    const kerf_weight *weights = p->sides[0].graph.weights;
    uint32_t index = 0, columns[256];
    while (weights[index].use != KERF_WEIGHT_VECTOR) index++;
    kerf_weight weight = weights[index];
    assert_true(weight.rows <= KERF_COUNT(columns));
    for (uint32_t i = 0; i < weight.rows; i++) columns[i] = (uint32_t)(kerf_mix64(i) % node->width);
    weight.column_order = columns;
    for (test_fixture *r = p->sides; r < p->sides + 2; r++)
        assert_ok(kerf_device_write_weights(r->device, index, &weight, 1, NULL, &err));
    node->width = weight.rows, node->weights[node->weight_count++] = index;
}

/* Ops that no small model's body has take the place of one in a model's graph. */
static void compare_lone_ops(void) {
    static const kerf_op ops[] = {KERF_OP_SOFTCAP, KERF_OP_GELU_ERF, KERF_OP_GELU_ERF_MUL, KERF_OP_MEAN,
                                  KERF_OP_REPEAT,  KERF_OP_MINUS,    KERF_OP_CLAMP,        KERF_OP_REORDER};
    pair p;
    open_pair(&p, &(tiny_model){"llama", .layers = 1}, NULL);
    uint32_t index = 0;
    while (p.sides[0].graph.nodes[index].op != KERF_OP_SILU_MUL) index++;
    const kerf_node original = p.sides[0].graph.nodes[index];
    for (size_t i = 0; i < KERF_COUNT(ops); i++) {
        kerf_node node = original;
        node.op = ops[i], node.input_count = kerf_ops[ops[i]].inputs;
        if (node.op == KERF_OP_SOFTCAP) node.params.scale = 30;
        if (node.op == KERF_OP_MEAN) node.width /= 3;
        if (node.op == KERF_OP_REPEAT) node.width *= 2, node.params.head_dim = 12;
        if (node.op == KERF_OP_CLAMP) node.params.scale = 1.5F;
        if (node.op == KERF_OP_MINUS || node.op == KERF_OP_CLAMP) {
            const kerf_node *norm = p.sides[0].graph.nodes;
            while (norm->op != KERF_OP_RMS_NORM) norm++;
            node.weights[node.weight_count++] = norm->weights[0]; /* its first value stands for all columns */
        }
        if (node.op == KERF_OP_REORDER) give_order(&node, &p);
        for (test_fixture *r = p.sides; r < p.sides + 2; r++) ((kerf_node *)r->graph.nodes)[index] = node;
        p.last = node.op, p.sibling = "matmul_tiled_t8";
        plan_pair(&p, KERF_MODE_PREFILL, 19, KERF_F16, true);
        walk(&p, 0, 19, "in a Llama");
    }
    close_pair(&p);
}

/* In an encoder one value that is not finite spoils a whole text. The texts have two segments. */
static void compare_encoders(void) {
    static const char *const cases[] = {
        "\"model_type\": \"bert\", \"hidden_size\": 33, \"num_attention_heads\": 3",
        "\"model_type\": \"modernbert\", \"hidden_size\": 64, \"num_attention_heads\": 1, \"local_attention\": 20"};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char config[256];
        snprintf(config, sizeof config,
                 "{%s, \"num_hidden_layers\": %zu, \"intermediate_size\": 32, \"vocab_size\": 40}", cases[i], 1 + i);
        pair p;
        open_pair_at(&p, test_write_text("config.json", config), NULL);
        p.sibling = "matmul_tiled_t8", p.stays_finite = true;
        plan_pair(&p, KERF_MODE_PREFILL, 150, KERF_F16, true);
        walk(&p, 0, 150, "in an encoder");
        close_pair(&p);
    }
}

TEST(each_op_gives_the_scalar_kernels_bytes) {
    static const tiny_model cases[] = {
        {"gpt2", .layers = 1, .hidden = 44, .ffn = 2100},
        {"gemma4", .layers = 2, .window = 8, .input_width = 32, .experts = 8, .ffn = 32},
        {"qwen3_5_moe", .layers = 2, .ffn = 32, .value_heads = 6, .key_dim = 21, .value_dim = 80},
        {"lfm2_moe", .layers = 2},
        {"glm4_moe", .layers = 2},
        {"gpt_oss", .layers = 1},
        {"deepseek_v3", .layers = 1, .heads = 3, .kv_heads = 3},
        {"nemotron_h", .layers = 4},
        {"qwen4", .layers = 2},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        pair p;
        open_pair(&p, &cases[i], NULL);
        p.sibling = "matmul_tiled_t8";
        plan_pair(&p, KERF_MODE_PREFILL, 19, KERF_F16, true);
        walk(&p, 0, 19, cases[i].family);
        close_pair(&p);
    }
    compare_lone_ops();
    compare_encoders();
    for (kerf_op op = 0; op < KERF_OP_COUNT; op++) {
        const kerf_graph graph = {.states = &(kerf_state){.op = op}};
        const bool has_kernel = kerf_universal_runs(&graph, &(kerf_node){.op = op}, NULL) == KERF_OK;
        const bool is_in_models = op == KERF_OP_GATHER || op == KERF_OP_POOL || op == KERF_OP_LORA; /* test_models.c */
        require(!has_kernel || compared_ops >> op & 1 || is_in_models, "no case has %s", kerf_ops[op].name);
    }
}

/* Rows that the sibling suits; or 0 if the device has no such kernel for the type. */
static uint32_t rows_for(const pair *p, const char *sibling, kerf_dtype type) {
    const kerf_universal_gpu *gpu = (const kerf_universal_gpu *)p->sides[1].device;
    const kerf_format format = kerf_universal_gpu_arithmetic.input_format(type);
    if (strstr(sibling, "ring")) return gpu->is_hopper && format != KERF_FORMAT_F32;
    if (strstr(sibling, "cooperative")) return gpu->has_matrices && format == KERF_FORMAT_Q8 ? 77 : 0;
    if (strstr(sibling, "wgmma")) return gpu->is_hopper && format == KERF_FORMAT_Q8 ? 141 : 0;
    if (strstr(sibling, "mma")) return gpu->has_mma && format == KERF_FORMAT_Q8 ? 77 : 0;
    return strstr(sibling, "split_t1") ? 1 : strstr(sibling, "split") ? 6 : 19;
}

/* The rows and the first matrix are no multiples of any tile, and the columns take several rounds. */
static void compare_matmuls(kerf_dtype type, const char *const *siblings) {
    const bool has_blocks = kerf_dtype_is_quantized(type), is_narrow = kerf_dtypes[type].block == 32;
    char config[256];
    snprintf(config, sizeof config,
             "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"head_dim\": 256, "
             "\"vocab_size\": 40, \"hidden_size\": %d, \"intermediate_size\": 256}",
             !has_blocks ? 301
             : is_narrow ? 1312
                         : 1280);
    pair p;
    const char *name = kerf_dtypes[type].name;
    open_pair_at(&p, test_write_text("config.json", config), name);
    p.last = KERF_OP_LINEAR, p.seed = type;
    for (; *siblings; siblings++) {
        const uint32_t rows = rows_for(&p, *siblings, type);
        if (!rows) continue;
        p.sibling = *siblings, p.took_sibling = false;
        plan_pair(&p, KERF_MODE_PREFILL, rows, KERF_F16, true);
        require(p.took_sibling, "%s has no %s", name, *siblings);
        walk(&p, 0, rows, name);
    }
    close_pair(&p);
}

TEST(each_weight_type_gives_the_scalar_kernels_bytes) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        const bool splits = type == KERF_BF16 || (type > KERF_BF16 && kerf_dtypes[type].scheme != KERF_SCHEME_FP8);
        compare_matmuls(type, (const char *[]){splits ? "matmul_split_t4" : "matmul_tiled_t8", "matmul_mma_t32",
                                               "matmul_ring", "matmul_wgmma_t64", "matmul_cooperative_t64_p4", NULL});
    }
}

TEST(each_sibling_gives_the_scalar_kernels_bytes) {
    compare_matmuls(KERF_Q4_K,
                    (const char *[]){"matmul_split_t1", "matmul_tiled_t8", "matmul_tiled_t32", "matmul_tiled_t64",
                                     "matmul_tiled_t64_p4", "matmul_tiled_reference", "matmul_mma_t32_p4",
                                     "matmul_mma_t64", "matmul_mma_t64_p4", "matmul_wgmma_t128",
                                     "matmul_cooperative_t32", "matmul_cooperative_t64", NULL});
    compare_matmuls(KERF_BF16, (const char *[]){"matmul_tiled_t64", NULL});
    setenv("KERF_VULKAN_PORTABLE", "1", 1);
    compare_matmuls(KERF_Q8_0, (const char *[]){"matmul_split_t1", "matmul_ring", NULL});
    unsetenv("KERF_VULKAN_PORTABLE");
}

/* The shapes are NVIDIA's, AMD's and Intel's. */
TEST(cooperative_matrices_of_each_shape_give_those_bytes) {
    static const struct {
        kerf_matrix_shape shape;
        kerf_dtype type;
        const char *sibling;
    } cases[] = {{{16, 16, 32, 32}, KERF_Q2_K, "matmul_cooperative_t32"},
                 {{16, 16, 16, 64}, KERF_Q4_1, "matmul_cooperative_t64"},
                 {{8, 8, 32, 8}, KERF_Q4_0, "matmul_cooperative_t32"}};
    if (strncmp(tested, "vulkan", 6) != 0) skip();
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        emulated = cases[i].shape;
        compare_matmuls(cases[i].type, (const char *[]){cases[i].sibling, NULL});
    }
    emulated = (kerf_matrix_shape){0};
}

/* Matmuls that rotate, gate, add and write caches, of a dense model and of experts. */
TEST(each_form_of_matmul_gives_those_bytes_in_its_fusions) {
    static const tiny_model shapes[] = {{"qwen2", .layers = 1, .heads = 3, .kv_heads = 1, .head_dim = 64},
                                        {"mixtral", .layers = 1, .heads = 1, .kv_heads = 1, .experts = 4}};
    static const char *const siblings[] = {
        "matmul_ring",      "matmul_tiled_t64_p4", "matmul_mma_t32",         "matmul_mma_t64_p4",
        "matmul_wgmma_t64", "matmul_wgmma_t128",   "matmul_cooperative_t32", "matmul_cooperative_t64_p4"};
    int32_t tokens[LONGEST];
    for (int32_t i = 0; i < LONGEST; i++) tokens[i] = i % 256;
    for (const tiny_model *shape = shapes; shape < shapes + KERF_COUNT(shapes); shape++) {
        pair p;
        open_pair(&p, shape, "q4_0");
        for (size_t i = 0; i < KERF_COUNT(siblings); i++) {
            const uint32_t rows = rows_for(&p, siblings[i], KERF_Q4_0);
            if (!rows) continue;
            p.sibling = siblings[i], p.is_fused = true, p.took_sibling = false;
            plan_pair(&p, KERF_MODE_PREFILL, rows, KERF_F16, true);
            require(p.took_sibling, "%s has no %s", shape->family, p.sibling);
            const kerf_step step = {rows, tokens, &(kerf_span){rows, .pages = {order}}, .span_count = 1};
            for (test_fixture *r = p.sides; r < p.sides + 2; r++)
                assert_ok(kerf_device_run(r->device, r->program, &step, test_all_groups(&r->plan), &err));
            compare_node(&p, p.sides[0].graph.section_start[KERF_EPILOGUE] - 1, rows, p.sibling);
        }
        close_pair(&p);
    }
}

/* A prompt of three segments, and then rows whose segments are shared among blocks. The prompt's last rows put NaN in
   the cache, and the later rows write over those. */
TEST(attention_gives_the_scalar_kernels_bytes_in_each_cache) {
    static const struct {
        kerf_dtype type;
        uint32_t head_dim, window;
    } cases[] = {{KERF_F16, 32, 0},    {KERF_BF16, 20, 140}, {KERF_Q8_0, 40, 0},
                 {KERF_F32, 136, 100}, {KERF_FP8, 32, 0},    {KERF_Q4_0, 40, 0}};
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        pair p;
        const char *name = kerf_dtypes[cases[i].type].name;
        open_pair(&p,
                  &(tiny_model){"mistral", .layers = 1, .hidden = 32, .heads = 2, .kv_heads = 1,
                                .head_dim = cases[i].head_dim, .window = cases[i].window},
                  "q8_0");
        p.last = KERF_OP_ATTENTION, p.sibling = "matmul_tiled_t8";
        plan_pair(&p, KERF_MODE_PREFILL, 270, cases[i].type, true);
        walk(&p, 0, 270, name);
        plan_pair(&p, KERF_MODE_VERIFY, 3, cases[i].type, false);
        walk(&p, 255, 3, name);
        close_pair(&p);
    }
}

/* In a long prompt a block takes more queries, here 28 of them. */
TEST(and_in_a_long_prompt) {
    pair p;
    open_pair(&p, &(tiny_model){"llama", .layers = 1, .hidden = 32, .heads = 7, .kv_heads = 1, .head_dim = 8}, "q8_0");
    p.last = KERF_OP_ATTENTION, p.sibling = "matmul_tiled_t8";
    plan_pair(&p, KERF_MODE_PREFILL, LONGEST, KERF_F16, true);
    walk(&p, 0, LONGEST, "a long prompt");
    close_pair(&p);
}

/* The first image has more rows than a block takes, and the second ends in another segment than it starts in. */
TEST(and_among_an_images_rows) {
    pair p;
    open_pair(&p, &(tiny_model){"mistral", .layers = 1, .hidden = 32, .heads = 2, .kv_heads = 1, .window = 100},
              "q8_0");
    for (test_fixture *r = p.sides; r < p.sides + 2; r++)
        for (kerf_node *node = (kerf_node *)r->graph.nodes;
             node < r->graph.nodes + r->graph.section_start[KERF_EPILOGUE]; node++)
            node->params.bidirectional = node->op == KERF_OP_ATTENTION;
    p.last = KERF_OP_ATTENTION, p.sibling = "matmul_tiled_t8", p.is_image = p.stays_finite = true;
    plan_pair(&p, KERF_MODE_PREFILL, 253, KERF_F16, true);
    walk(&p, 0, 253, "the first image");
    plan_pair(&p, KERF_MODE_PREFILL, 5, KERF_F16, false);
    walk(&p, 253, 5, "the second image");
    close_pair(&p);
}

/* Finite values fill the cache. Then come rows whose stripes are shared among blocks, and rows whose are not. */
static void compare_gathered(const tiny_model *model, kerf_op attention, kerf_dtype type, uint32_t length) {
    pair p;
    open_pair(&p, model, NULL);
    p.last = attention, p.sibling = "matmul_tiled_t8";
    plan_pair(&p, KERF_MODE_PREFILL, 19, type, true);
    walk(&p, 0, 2, "the first rows"); /* which set the states */
    uint32_t write = 0;
    while (
        !kerf_op_is(kerf_group_node(&p.sides[0].plan, &p.sides[0].plan.groups[write], 0)->op, KERF_CLASS_CACHE_WRITE))
        write++;
    const kerf_node *node = kerf_group_node(&p.sides[0].plan, &p.sides[0].plan.groups[write], 0);
    for (uint32_t position = 0; position < length; position += 16) {
        const kerf_span span = {16, position, .pages = {order}};
        const kerf_step step = {16, (const int32_t[16]){0}, &span, .span_count = 1};
        for (uint32_t i = 0; i < node->input_count; i++) replace_output(&p, node->inputs[i], 16);
        for (test_fixture *r = p.sides; r < p.sides + 2; r++)
            assert_ok(kerf_device_run(r->device, r->program, &step, kerf_isolated_groups(write, 1), &err));
    }
    plan_pair(&p, KERF_MODE_VERIFY, 2, type, false);
    walk(&p, length, 2, kerf_dtypes[type].name);
    plan_pair(&p, KERF_MODE_PREFILL, 19, type, false);
    walk(&p, length, 19, kerf_dtypes[type].name);
    close_pair(&p);
}

TEST(and_so_does_latent_attention) {
    const tiny_model model = {"deepseek_v3", .layers = 1, .heads = 3, .kv_heads = 3};
    compare_gathered(&model, KERF_OP_LATENT_ATTENTION, KERF_F16, 512 + 16);
    compare_gathered(&model, KERF_OP_LATENT_ATTENTION, KERF_Q8_0, 32);
    compare_gathered(&model, KERF_OP_LATENT_ATTENTION, KERF_Q4_0, 32);
}

/* There are more blocks than a kernel has threads, and many score zero. */
TEST(and_indexed_attention) {
    const tiny_model model = {"qwen4", .layers = 1,
                              .extra_config = "\"layer_types\": [\"full_attention\"], \"indexer_budget\": 300, "
                                              "\"indexer_compress_ratio\": 2, \"indexer_n_heads\": 1"};
    compare_gathered(&model, KERF_OP_INDEXED_ATTENTION, KERF_F16, 512 + 32);
}

/* One pass on the CPU gives the bytes. */
TEST(every_way_through_the_slots_gives_the_same_bytes) {
    tiny_model model = models[0];
    model.layers = 2, model.ffn = 32, model.heads = model.kv_heads = 1, model.value_heads = 4;
    const char *path = tiny_model_write("slots", &model);
    run_in_one_pass(path, (kerf_device_options){"cpu", .threads = 1});
    test_fixture r;
    test_fixture_open(&r, path, NULL, tested_options(), NULL);
    plan_with(&r, NULL);
    run_with_drafts(&r, NULL);
    test_fixture_close(&r);
}

/* A software device runs grids in turn, and so would hide a barrier that is missing. */
TEST(groups_can_be_timed_and_those_that_overlap_reversed) {
    pair p;
    open_pair(&p, &(tiny_model){"gemma4", .layers = 2, .window = 8, .input_width = 32, .experts = 8, .ffn = 32}, NULL);
    p.sibling = "matmul_tiled_t8";
    plan_pair(&p, KERF_MODE_PREFILL, 3, KERF_F16, true);
    const kerf_span span = {3, .pages = {pages[0], pages[0]}};
    const kerf_step step = {3, (const int32_t[]){5, 200, 71}, &span, .span_count = 1};
    const test_fixture *cpu = &p.sides[0], *gpu = &p.sides[1];
    assert_ok(kerf_device_run(cpu->device, cpu->program, &step, test_all_groups(&cpu->plan), &err));
    uint32_t overlaps = 0;
    for (uint32_t first = 0, end = 0; first < gpu->plan.group_count; overlaps += end - first - 1, first = end) {
        for (end = first + 1; end < gpu->plan.group_count && kerf_groups_can_overlap(&gpu->plan, first, end);) end++;
        for (uint32_t g = end; g-- > first;)
            assert_ok(kerf_device_run(gpu->device, gpu->program, &step, kerf_isolated_groups(g, 1), &err));
    }
    assert_true(overlaps >= 8);
    compare_node(&p, cpu->graph.section_start[KERF_EPILOGUE] - 1, 3, "in reverse");
    kerf_step timed = step;
    timed.group_ns = KERF_ARENA_NEW(&p.sides[1].arena, uint64_t, gpu->plan.group_count);
    assert_ok(kerf_device_run(gpu->device, gpu->program, &timed, test_all_groups(&gpu->plan), &err));
    for (uint32_t g = 0; g < gpu->plan.group_count; g++) assert_in_range(timed.group_ns[g], 1, UINT64_MAX / 2);
    compare_node(&p, cpu->graph.section_start[KERF_EPILOGUE] - 1, 3, "timed");
    close_pair(&p);
}

int main(int argc, char **argv) {
    find_software_device(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_op_gives_the_scalar_kernels_bytes),
        cmocka_unit_test(each_weight_type_gives_the_scalar_kernels_bytes),
        cmocka_unit_test(each_sibling_gives_the_scalar_kernels_bytes),
        cmocka_unit_test(cooperative_matrices_of_each_shape_give_those_bytes),
        cmocka_unit_test(each_form_of_matmul_gives_those_bytes_in_its_fusions),
        cmocka_unit_test(attention_gives_the_scalar_kernels_bytes_in_each_cache),
        cmocka_unit_test(and_in_a_long_prompt),
        cmocka_unit_test(and_among_an_images_rows),
        cmocka_unit_test(and_so_does_latent_attention),
        cmocka_unit_test(and_indexed_attention),
        cmocka_unit_test(every_way_through_the_slots_gives_the_same_bytes),
        cmocka_unit_test(groups_can_be_timed_and_those_that_overlap_reversed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
