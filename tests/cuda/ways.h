/* One text on one device, run in many ways that must all give the same bytes. */
#ifndef KERF_TESTS_CUDA_WAYS_H
#define KERF_TESTS_CUDA_WAYS_H

#include <xxhash.h>

#include "cuda/gpu.h"
#include "cuda/picker.h"

enum { ROWS = 300, PAGES = 32, WAY_LIMIT = 96, RULE_LIMIT = 256 };

typedef struct {
    uint32_t rows;
    const char *kernel; /* picked wherever it is a sibling; or NULL */
    kerf_plan plans[KERF_SECTION_COUNT];
    kerf_program *programs[KERF_SECTION_COUNT];
} way;

typedef struct {
    kerf_model *model;
    kerf_engine *engine;
    kerf_device *device;
    const kerf_graph *graph;
    kerf_arena arena;
    bool varies_experts_alone; /* a way's kernel is picked for no other launch */
    int32_t tokens[ROWS];
    uint32_t pages[PAGES];
    way ways[WAY_LIMIT]; /* the first is not fused, and takes the text in one step */
    size_t way_count;
} rig;

static inline bool varies(const rig *r, const kerf_problem *problem) {
    return problem->experts || !r->varies_experts_alone;
}

static inline kerf_status pick_for_last_way(void *user, kerf_launch *launch, kerf_error *err) {
    const rig *r = user;
    const char *kernel = varies(r, &launch->problem) ? r->ways[r->way_count - 1].kernel : NULL;
    return prefer(&(preference){r->device, kernel}, launch, err);
}

/* Only the first two ways have an epilogue. */
static inline void add_way(rig *r, uint32_t rows, const char *kernel) {
    require(r->way_count < WAY_LIMIT, "too many ways");
    kerf_planner planner = r->engine->executor->head->planner;
    planner.policy.reference_only = r->way_count == 0;
    planner.picker = (kerf_picker){pick_for_last_way, r};
    way *w = &r->ways[r->way_count++];
    *w = (way){rows, .kernel = kernel};
    const kerf_mode mode = rows == 1 ? KERF_MODE_DECODE : KERF_MODE_PREFILL;
    for (kerf_section s = 0; s <= (r->way_count > 2 ? KERF_BODY : KERF_EPILOGUE); s++) {
        assert_ok(kerf_plan_build(&w->plans[s], &r->arena, &planner, s, mode, 1, rows, &err));
        assert_ok(r->device->ops->compile(r->device, &w->programs[s], &r->arena, &w->plans[s], &err));
    }
}

static inline bool has_way(const rig *r, const char *kernel) {
    for (size_t i = 0; i < r->way_count; i++)
        if (r->ways[i].kernel == kernel) return true;
    return false;
}

static inline void add_siblings(rig *r, const way *w) {
    const kerf_plan *plan = &w->plans[KERF_BODY];
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        if (!varies(r, &group->picks[0].problem)) continue;
        kerf_sibling siblings[KERF_SIBLING_LIMIT];
        const size_t count = r->device->ops->siblings(r->device, &group->picks[0].problem, siblings);
        for (size_t i = 0; i < count && count > 1; i++)
            if (!has_way(r, siblings[i].name)) add_way(r, w->rows, siblings[i].name);
    }
}

/* The graph's weights may be changed until load_rig. */
static inline void plan_rig(rig *r, const char *path, const char *device, const char *quant, const char *kv_type) {
    const kerf_engine_options options = {sizeof options, KERF_ENGINE_PLAN_ONLY, device, .quant = quant, kv_type};
    assert_ok(kerf_model_open(&r->model, path, NULL, &err));
    assert_ok(kerf_engine_open_untuned(&r->engine, r->model, &options, &err));
    r->device = r->engine->executor->head->device, r->graph = &r->engine->executor->head->graph;
    for (uint32_t i = 0; i < ROWS; i++) r->tokens[i] = (int32_t)(kerf_mix64(i) % r->graph->vocabulary);
    for (uint32_t i = 0; i < PAGES; i++) r->pages[i] = (i * 7 + 3) % PAGES;
}

static inline void load_rig(rig *r) {
    const kerf_workspace workspace = {{64 << 20, 8 << 20}, {PAGES, PAGES}, 1, ROWS, ROWS};
    assert_ok(kerf_device_load(r->device, r->graph, NULL, &err));
    assert_ok(r->device->ops->reserve(r->device, &workspace, r->engine->executor->head->planner.policy.kv_type, &err));
    add_way(r, ROWS, NULL);
}

static inline void close_rig(rig *r) {
    kerf_engine_free(r->engine);
    kerf_model_free(r->model);
    kerf_arena_free(&r->arena);
}

static inline kerf_step step_of(kerf_span *span, const rig *r, uint32_t position, uint32_t rows) {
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

/* The pages are turned and the values poisoned, so that a kernel that writes nothing cannot find the last way's. */
static inline void hash_rows(uint64_t hashes[ROWS], rig *r, const way *w) {
    const kerf_device_ops *ops = r->device->ops;
    kerf_program *program = w->programs[KERF_BODY];
    const uint32_t output = r->graph->section_start[KERF_EPILOGUE] - 1;
    for (uint32_t i = 0; i < PAGES; i++) r->pages[i] = (r->pages[i] + 7) % PAGES;
    for (uint32_t position = 0; position < ROWS; position += w->rows) {
        kerf_span span;
        const kerf_step step = step_of(&span, r, position, KERF_MIN(w->rows, ROWS - position));
        for (uint32_t node = position == 0 || w->rows > 4 ? 0 : output; node <= output; node++)
            if (w->plans[KERF_BODY].places[node].offset != KERF_NOT_STORED)
                ops->poison(r->device, program, node, w->rows);
        assert_ok(kerf_device_run(r->device, program, &step, kerf_all_groups(program->plan), &err));
        for (uint32_t row = 0; row < step.rows; row++)
            hashes[position + row] =
                XXH3_64bits(ops->read(r->device, program, output, row), r->graph->nodes[output].width * sizeof(float));
    }
}

/* Of the step that ran last, if that had all the rows. */
static inline uint64_t hash_logits(const rig *r, const way *w) {
    static const uint32_t rows[] = {5, 0};
    const uint32_t output = r->graph->section_start[KERF_SECTION_COUNT] - 1;
    kerf_program *program = w->programs[KERF_EPILOGUE];
    r->device->ops->poison(r->device, program, output, KERF_COUNT(rows));
    assert_ok(kerf_device_run(r->device, program, &(kerf_step){KERF_COUNT(rows), .gather = rows},
                              kerf_all_groups(program->plan), &err));
    return XXH3_64bits(r->device->ops->read(r->device, program, output, 0), r->graph->vocabulary * sizeof(float));
}

/* Runs the ways that name a kernel, or those that do not, and marks their rules in `fired`. */
static inline size_t count_different(rig *r, const char *name, bool with_kernels, bool fired[RULE_LIMIT]) {
    size_t different = 0;
    uint64_t expected[ROWS] = {0}, actual[ROWS] = {0};
    hash_rows(expected, r, r->ways);
    const uint64_t logits = hash_logits(r, r->ways);
    require(expected[1] != expected[2], "%s: two positions have one output", name);
    for (const way *w = r->ways + 1; w < r->ways + r->way_count; w++) {
        if ((w->kernel != NULL) != with_kernels) continue;
        hash_rows(actual, r, w);
        size_t same = 0;
        while (same < ROWS && actual[same] == expected[same]) same++;
        if (same < ROWS)
            different++, printf("%s, %u rows, %s: position %zu differs\n", name, w->rows,
                                w->kernel ? w->kernel : "usual kernels", same);
        if (w->programs[KERF_EPILOGUE] && w->rows == ROWS && hash_logits(r, w) != logits)
            different++, printf("%s: the logits differ\n", name);
        for (const kerf_plan *plan = w->plans; plan < w->plans + KERF_SECTION_COUNT; plan++)
            for (uint32_t g = 0; g < plan->group_count; g++)
                fired[plan->groups[g].rule - r->engine->executor->head->rules.items] = true;
    }
    return different;
}

static inline void assert_fired(const rig *r, const char *microtest, const bool fired[RULE_LIMIT]) {
    const kerf_rules *rules = &r->engine->executor->head->rules;
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].microtest && strcmp(rules->items[i].microtest, microtest) == 0)
            require(fired[i], "no model fires '%s'", rules->items[i].id);
}

#endif
