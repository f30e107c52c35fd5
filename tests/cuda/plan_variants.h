/* One text on one device, run with many variants of its plans, which must all give the same bytes. */
#ifndef KERF_TESTS_CUDA_PLAN_VARIANTS_H
#define KERF_TESTS_CUDA_PLAN_VARIANTS_H

#include <xxhash.h>

#include "cuda/gpu.h"
#include "cuda/picker.h"
#include "support/fixture.h"

enum { ROWS = 300, PAGES = 32, VARIANT_LIMIT = 96, RULE_LIMIT = 256, NODE_LIMIT = 256 };

typedef struct {
    uint32_t rows;
    const char *kernel; /* picked wherever it is a sibling; or NULL */
    kerf_plan plans[KERF_SECTION_COUNT];
    kerf_program *programs[KERF_SECTION_COUNT];
} variant;

typedef struct {
    kerf_model *model;
    kerf_engine *engine;
    kerf_device *device;
    const kerf_graph *graph;
    kerf_arena arena;
    bool varies_experts_alone; /* a variant's kernel is picked for no other launch */
    bool is_unfused;           /* in all its variants */
    bool skips_matmuls;        /* or for any launch but a matmul */
    int32_t tokens[ROWS];
    uint32_t pages[PAGES];
    variant variants[VARIANT_LIMIT]; /* the first is not fused, and takes the text in one step */
    size_t variant_count;
} fixture;

static inline bool varies(const fixture *r, const kerf_problem *problem) {
    if (r->skips_matmuls) return !problem->experts && !strstr(problem->op, "linear") && !strstr(problem->op, "qkv");
    return problem->experts || !r->varies_experts_alone;
}

static inline kerf_status pick_for_last_variant(void *user, kerf_launch *launch, kerf_error *err) {
    const fixture *r = user;
    const char *kernel = varies(r, &launch->problem) ? r->variants[r->variant_count - 1].kernel : NULL;
    return prefer(&(preference){r->device, kernel}, launch, err);
}

/* Only the first two variants have an epilogue. */
static inline void add_variant_in(fixture *r, kerf_mode mode, uint32_t rows, const char *kernel) {
    require(r->variant_count < VARIANT_LIMIT, "too many variants");
    kerf_planner planner = r->engine->executor->head->planner;
    planner.policy.reference_only = r->variant_count == 0 || r->is_unfused;
    planner.picker = (kerf_picker){pick_for_last_variant, r};
    variant *v = &r->variants[r->variant_count++];
    *v = (variant){rows, .kernel = kernel};
    for (kerf_section s = 0; s <= (r->variant_count > 2 ? KERF_BODY : KERF_EPILOGUE); s++) {
        assert_ok(kerf_plan_build(&v->plans[s], &r->arena, &planner, s, mode, 1, rows, &err));
        assert_ok(r->device->ops->compile(r->device, &v->programs[s], &r->arena, &v->plans[s], &err));
    }
}

static inline void add_variant(fixture *r, uint32_t rows, const char *kernel) {
    add_variant_in(r, rows == 1 ? KERF_MODE_DECODE : KERF_MODE_PREFILL, rows, kernel);
}

static inline bool has_variant(const fixture *r, const char *kernel) {
    for (size_t i = 0; i < r->variant_count; i++)
        if (r->variants[i].kernel == kernel) return true;
    return false;
}

static inline void add_siblings(fixture *r, const variant *v) {
    const kerf_plan *plan = &v->plans[KERF_BODY];
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        if (!varies(r, &group->picks[0].problem)) continue;
        kerf_sibling siblings[KERF_SIBLING_LIMIT];
        const size_t count = r->device->ops->siblings(r->device, &group->picks[0].problem, siblings);
        for (size_t i = 0; i < count && count > 1; i++)
            if (!has_variant(r, siblings[i].name)) add_variant(r, v->rows, siblings[i].name);
    }
}

/* The graph's weights may be changed until load_fixture. */
static inline void plan_fixture(fixture *r, const char *path, const char *device, const char *quant,
                                const char *kv_type) {
    const kerf_engine_options options = {sizeof options, KERF_ENGINE_PLAN_ONLY, device, .quant = quant, kv_type};
    assert_ok(kerf_model_open(&r->model, path, NULL, &err));
    assert_ok(kerf_engine_open_untuned(&r->engine, r->model, &options, &err));
    r->device = r->engine->executor->head->device, r->graph = &r->engine->executor->head->graph;
    for (uint32_t i = 0; i < ROWS; i++) r->tokens[i] = (int32_t)(kerf_mix64(i) % r->graph->vocabulary);
    for (uint32_t i = 0; i < PAGES; i++) r->pages[i] = (i * 7 + 3) % PAGES;
}

static inline void load_fixture(fixture *r) {
    const kerf_workspace workspace = {{64 << 20, 8 << 20}, {PAGES, PAGES}, 1, ROWS, ROWS};
    assert_ok(kerf_device_load(r->device, r->graph, NULL, &err));
    assert_ok(r->device->ops->reserve(r->device, &workspace, r->engine->executor->head->planner.policy.kv_type, &err));
    add_variant(r, ROWS, NULL);
}

static inline void close_fixture(fixture *r) {
    kerf_engine_free(r->engine);
    kerf_model_free(r->model);
    kerf_arena_free(&r->arena);
}

static inline kerf_step step_of(kerf_span *span, const fixture *r, uint32_t position, uint32_t rows) {
    *span = (kerf_span){rows, position, .pages = {r->pages, r->pages}};
    return (kerf_step){rows, r->tokens + position, span, .span_count = 1};
}

static inline double distance(const float *actual, const float *expected, uint32_t width) {
    double error = 0, length = 1e-30;
    for (uint32_t i = 0; i < width; i++) {
        const double difference = (double)actual[i] - expected[i];
        error += difference * difference, length += (double)expected[i] * expected[i];
    }
    return sqrt(error / length);
}

/* Every stored value of an unfused run but the quantized ones, in the graph's order, which both devices share. */
static inline float **trace(fixture *r, const kerf_node **nodes) {
    const variant *w = r->variants;
    const kerf_device_ops *ops = r->device->ops;
    float **values = KERF_ARENA_NEW(&r->arena, float *, NODE_LIMIT), **next = values;
    uint32_t backwards[ROWS];
    for (uint32_t i = 0; i < ROWS; i++) backwards[i] = ROWS - 1 - i;
    kerf_span span;
    kerf_step step = step_of(&span, r, 0, ROWS);
    step.gather = backwards;
    for (kerf_section s = 0; s < KERF_SECTION_COUNT; s++)
        for (uint32_t g = 0; g < w->plans[s].group_count; g++) {
            const uint32_t index = w->plans[s].groups[g].nodes[0];
            const kerf_node *node = &r->graph->nodes[index];
            if (node->width) ops->poison(r->device, w->programs[s], index, ROWS);
            assert_ok(kerf_device_run(r->device, w->programs[s], &step, kerf_isolated_groups(g, 1), &err));
            if (!node->width || node->op == KERF_OP_QUANTIZE) continue;
            *nodes++ = node;
            *next = KERF_ARENA_NEW(&r->arena, float, (size_t)ROWS * node->width);
            for (uint32_t row = 0; row < ROWS; row += row < 4 ? 1 : 5)
                r->device->target.arithmetic.widen(*next + (size_t)row * node->width,
                                                   ops->read(r->device, w->programs[s], index, row), node->format,
                                                   node->width);
            next++;
        }
    return values;
}

/* The pages are rotated and the values poisoned, so that a kernel that writes nothing cannot find the last variant's.
 */
static inline void hash_rows(uint64_t hashes[ROWS], fixture *r, const variant *v) {
    const kerf_device_ops *ops = r->device->ops;
    kerf_program *program = v->programs[KERF_BODY];
    const uint32_t output = r->graph->section_start[KERF_EPILOGUE] - 1;
    for (uint32_t i = 0; i < PAGES; i++) r->pages[i] = (r->pages[i] + 7) % PAGES;
    for (uint32_t position = 0; position < ROWS; position += v->rows) {
        kerf_span span;
        const kerf_step step = step_of(&span, r, position, KERF_MIN(v->rows, ROWS - position));
        for (uint32_t node = position == 0 || v->rows > 4 ? 0 : output; node <= output; node++)
            if (v->plans[KERF_BODY].places[node].offset != KERF_NOT_STORED)
                ops->poison(r->device, program, node, v->rows);
        assert_ok(kerf_device_run(r->device, program, &step, test_all_groups(program->plan), &err));
        for (uint32_t row = 0; row < step.rows; row++)
            hashes[position + row] =
                XXH3_64bits(ops->read(r->device, program, output, row), r->graph->nodes[output].width * sizeof(float));
    }
}

/* Of the step that ran last, if that had all the rows. */
static inline uint64_t hash_logits(const fixture *r, const variant *v) {
    static const uint32_t rows[] = {5, 0};
    const uint32_t output = r->graph->section_start[KERF_SECTION_COUNT] - 1;
    kerf_program *program = v->programs[KERF_EPILOGUE];
    r->device->ops->poison(r->device, program, output, KERF_COUNT(rows));
    assert_ok(kerf_device_run(r->device, program, &(kerf_step){KERF_COUNT(rows), .gather = rows},
                              test_all_groups(program->plan), &err));
    return XXH3_64bits(r->device->ops->read(r->device, program, output, 0), r->graph->vocabulary * sizeof(float));
}

/* Runs the variants that name a kernel, or those that do not, and marks their rules in `fired`. */
static inline size_t count_different(fixture *r, const char *name, bool with_kernels, bool fired[RULE_LIMIT]) {
    size_t different = 0;
    uint64_t expected[ROWS] = {0}, actual[ROWS] = {0};
    hash_rows(expected, r, r->variants);
    const uint64_t logits = hash_logits(r, r->variants);
    require(expected[1] != expected[2], "%s: two positions have one output", name);
    for (const variant *v = r->variants + 1; v < r->variants + r->variant_count; v++) {
        if ((v->kernel != NULL) != with_kernels) continue;
        hash_rows(actual, r, v);
        size_t same = 0;
        while (same < ROWS && actual[same] == expected[same]) same++;
        if (same < ROWS)
            different++, printf("%s, %u rows, %s: position %zu differs\n", name, v->rows,
                                v->kernel ? v->kernel : "usual kernels", same);
        if (v->programs[KERF_EPILOGUE] && v->rows == ROWS && hash_logits(r, v) != logits)
            different++, printf("%s: the logits differ\n", name);
        for (const kerf_plan *plan = v->plans; plan < v->plans + KERF_SECTION_COUNT; plan++)
            for (uint32_t g = 0; g < plan->group_count; g++)
                fired[plan->groups[g].rule - r->engine->executor->head->rules.items] = true;
    }
    return different;
}

static inline void assert_fired(const fixture *r, const char *microtest, const bool fired[RULE_LIMIT]) {
    const kerf_rules *rules = &r->engine->executor->head->rules;
    size_t idle = 0;
    for (size_t i = 0; i < rules->count; i++)
        if (!fired[i] && rules->items[i].microtest && strcmp(rules->items[i].microtest, microtest) == 0)
            idle++, printf("no model fires '%s'\n", rules->items[i].id);
    assert_int_equal(idle, 0);
}

#endif
