/* The real CPU does the arithmetic, behind made-up siblings with made-up times and faults. */
#include <stdlib.h>

#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "tune/tuner.h"

enum { SCALAR, X, Y, Z, SIBLINGS };
enum { CHUNK = 12 };

typedef enum { NO_FAULT, HALF_WRITTEN, LAST_ROW_OFF, CACHE_UNWRITTEN, STATE_UNWRITTEN, SLIGHTLY_OFF } fault;

static struct {
    uint64_t ns[SIBLINGS];
    uint64_t hot_ns;      /* if not 0, Z's time for a matmul that has just run */
    uint64_t in_steps_ns; /* if not 0, Z's time in a whole step */
    fault fault;
    int faulty; /* the sibling that has it, in matmuls */
    bool y_differs, scales_badly;
    const char *revised; /* the family whose Y has a new revision */
    int polls_left;
} fake;

typedef struct {
    const kerf_plan *plan;
    kerf_program *real;
} fake_program;

static const kerf_device_ops *real;
static kerf_model *model;
static kerf_engine *engine;
static kerf_profile known;
static kerf_arena arena;
static uint64_t now, loads;
static uint32_t spare_page, spare_slots;
static const kerf_node *last_run;

static uint64_t fake_clock(void) { return now; }

static size_t fake_siblings(const kerf_device *device, const kerf_problem *problem,
                            kerf_sibling out[KERF_SIBLING_LIMIT]) {
    (void)device;
    static const char *const names[] = {"scalar", "x", "y", "z"};
    for (uint64_t s = 0; s < SIBLINGS; s++)
        out[s] = (kerf_sibling){
            {KERF_BACKEND_CPU, 0, "", s}, names[s], 100 + (double)s, s == SCALAR, s == Y && fake.y_differs};
    if (fake.revised && strcmp(problem->op, fake.revised) == 0) out[Y].pick.kernel_revision_hash += SIBLINGS;
    return SIBLINGS;
}

static kerf_status fake_compile(kerf_device *device, kerf_program **out, kerf_arena *in, const kerf_plan *plan,
                                kerf_error *err) {
    const kerf_plan *estimated =
        &kerf_shard_plan_for(engine->executor->head, plan->section, plan->mode, plan->max_rows)->plan;
    fake_program *program = KERF_ARENA_NEW(in, fake_program, 1);
    program->plan = plan;
    *out = (kerf_program *)program;
    return real->compile(device, &program->real, in, estimated, err);
}

static const fake_program *unwrap(const kerf_program *program) { return (const fake_program *)program; }

static const void *fake_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    return real->read(device, unwrap(program)->real, node, row);
}

static void fake_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows) {
    real->poison(device, unwrap(program)->real, node, rows);
}

static int sibling_of(const kerf_group *group) {
    return group->rule->kernel_count ? (int)(group->picks->chosen.pick.kernel_revision_hash % SIBLINGS) : X;
}

static void corrupt(kerf_device *device, const kerf_program *program, const kerf_group *group, uint32_t rows) {
    const kerf_plan *plan = unwrap(program)->plan;
    for (uint32_t i = 0; i < group->node_count; i++) {
        const uint32_t node = group->nodes[i], width = plan->graph->nodes[node].width;
        if (plan->places[node].offset == KERF_NOT_STORED) continue;
        float *first = (float *)fake_read(device, program, node, 0),
              *last = (float *)fake_read(device, program, node, rows - 1);
        if (fake.fault == HALF_WRITTEN) memset(last + width / 2, 0xff, width / 2 * sizeof *last);
        if (fake.fault == LAST_ROW_OFF && rows == CHUNK) last[1] = nextafterf(last[1], 1e9F);
        for (uint32_t j = 0; fake.fault == SLIGHTLY_OFF && j < width; j++) first[j] *= 1.001F;
    }
}

static kerf_status run_one(kerf_device *device, const kerf_program *program, kerf_step step, uint32_t g,
                           kerf_error *err) {
    const kerf_group *group = &unwrap(program)->plan->groups[g];
    const bool faulty = group->flops && sibling_of(group) == fake.faulty;
    const uint32_t elsewhere[] = {spare_page, spare_page, spare_page, spare_page};
    kerf_span spans[CHUNK];
    if (faulty && fake.fault == CACHE_UNWRITTEN) {
        for (uint32_t i = 0; i < step.span_count; i++)
            spans[i] = (kerf_span){step.spans[i].rows, step.spans[i].position, .pages = {elsewhere}};
        step.spans = spans;
    }
    if (sibling_of(group) == fake.faulty && fake.fault == STATE_UNWRITTEN && step.spans) {
        memcpy(spans, step.spans, step.span_count * sizeof *spans);
        for (uint32_t i = 0; i < step.span_count; i++) spans[i].slots.target += spare_slots;
        step.spans = spans;
    }
    step.group_ns = NULL;
    KERF_TRY(real->submit(device, unwrap(program)->real, &step, kerf_isolated_groups(g, 1), err));
    if (faulty) corrupt(device, program, group, step.rows);
    return KERF_OK;
}

static kerf_status fake_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                               kerf_group_range range, kerf_error *err) {
    const kerf_plan *plan = unwrap(program)->plan;
    for (uint32_t g = range.first; g < range.first + range.count; g++) {
        const kerf_group *group = &plan->groups[g];
        const kerf_node *node = &plan->graph->nodes[group->nodes[0]];
        KERF_TRY(run_one(device, program, *step, g, err));
        uint64_t ns = fake.ns[sibling_of(group)];
        if (sibling_of(group) == Z && fake.hot_ns && group->flops && node == last_run) ns = fake.hot_ns;
        if (sibling_of(group) == Z && fake.in_steps_ns && !step->group_ns) ns = fake.in_steps_ns;
        if (fake.scales_badly) ns *= device->threads;
        if (step->group_ns) step->group_ns[g] = ns;
        now += ns;
        last_run = node;
    }
    return KERF_OK;
}

static kerf_status fake_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err) {
    (void)device, (void)err;
    *bandwidth = *flops = 1e10;
    return KERF_OK;
}

/* The count is only made up, so that the test needs one core. */
static kerf_status fake_set_threads(kerf_device *device, uint32_t threads, kerf_error *err) {
    (void)err;
    device->threads = threads;
    return KERF_OK;
}

static kerf_status fake_allocate_weights(kerf_device *device, size_t bytes, kerf_error *err) {
    return loads++ ? KERF_OK : real->allocate_weights(device, bytes, err);
}

static kerf_status fake_reserve(kerf_device *device, const kerf_workspace *workspace, kerf_dtype type,
                                kerf_error *err) {
    kerf_workspace larger = *workspace;
    spare_page = larger.pages[0]++;
    spare_slots = larger.slots;
    larger.slots *= 2;
    return real->reserve(device, &larger, type, err);
}

static bool progress(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user;
    assert_true(done <= total);
    return strcmp(task, "tuning") != 0 || --fake.polls_left != 0;
}

static void start(uint64_t x, uint64_t y, uint64_t z) {
    static kerf_device_ops ops;
    static int stores;
    kerf_engine_free(engine);
    setenv("KERF_CACHE", test_path("cache%d", stores++), 1);
    memset(&fake, 0, sizeof fake);
    memcpy(fake.ns, (uint64_t[]){9000000, x * 1000, y * 1000, z * 1000}, sizeof fake.ns);
    loads = 0;
    const kerf_engine_options options = {sizeof options, KERF_ENGINE_PLAN_ONLY, .draft = "none",
                                         .threads = 1,   .chunk = CHUNK,        .max_sequences = 2};
    assert_ok(kerf_engine_open_untuned(&engine, model, &options, &err));
    real = engine->executor->head->device->ops;
    ops = *real;
    ops.siblings = fake_siblings;
    ops.compile = fake_compile;
    ops.read = fake_read;
    ops.poison = fake_poison;
    ops.submit = fake_submit;
    ops.peaks = fake_peaks;
    ops.set_threads = fake_set_threads;
    ops.allocate_weights = fake_allocate_weights;
    ops.reserve = fake_reserve;
    engine->executor->head->device->ops = &ops;
}

/* Only the store carries what is known from one tuning to the next. */
static kerf_status try_tune(kerf_tune_report *out, uint64_t budget_ns, kerf_error *err) {
    const kerf_observer observer = {.progress = progress};
    const kerf_plan **plans = KERF_ARENA_NEW(&arena, const kerf_plan *, engine->executor->head->plans.count);
    for (size_t i = 0; i < engine->executor->head->plans.count; i++)
        plans[i] = &engine->executor->head->plans.items[i].plan;
    kerf_tuning tuning = {{engine->executor->head->device, engine->executor->head->planner, plans,
                           engine->executor->head->plans.count, engine->executor->head->workspace, &observer,
                           fake_clock, .budget_ns = budget_ns},
                          &known,
                          .tunes_threads = true};
    KERF_TRY(kerf_store_open(&tuning.store, &(kerf_store_options){0}, err));
    kerf_profile_free(&known);
    kerf_store_get_profile(tuning.store, NULL, &known);
    const kerf_status status = kerf_tuning_run(out, &arena, &tuning, err);
    kerf_store_close(tuning.store);
    return status;
}

static kerf_tune_report tune(void) {
    kerf_tune_report report;
    assert_ok(try_tune(&report, UINT64_MAX / 2, &err));
    return report;
}

/* The kernel for the first launch of a family in a step of `rows`, which must be a measured pick. */
static const char *picked(const char *op, uint32_t rows, kerf_criterion criterion) {
    const kerf_plan *plan = &kerf_shard_plan_for(engine->executor->head, KERF_BODY, KERF_MODE_PREFILL, rows)->plan;
    const kerf_group *group = plan->groups;
    while (!group->rule->kernel_count || strcmp(group->picks->problem.op, op) != 0) group++;
    kerf_launch launch = *group->picks;
    kerf_dispatch table;
    assert_ok(kerf_dispatch_build(&table, engine->executor->head->device, &known, &err));
    assert_ok(kerf_dispatch_pick(&table, &launch, criterion, KERF_REACH_NEAREST, &err));
    kerf_dispatch_free(&table);
    assert_true(launch.chosen.measured);
    return launch.chosen.kernel;
}

#define assert_picks(op, rows, name) assert_string_equal(picked(op, rows, KERF_FASTEST), name)

TEST(the_fastest_wins_and_only_what_is_missing_is_measured) {
    start(100, 130, 80);
    const kerf_tune_report first = tune();
    assert_true(first.measured > 0 && first.reused == 0 && first.rejected == 0 && first.above_bandwidth == 0);
    assert_true(first.gains[0]->rows == 1 && first.gains[0]->kept && first.gains[1]->rows == CHUNK);
    assert_near(first.gains[0]->estimated_ns / first.gains[0]->tuned_ns, 1.25, 0.03);
    for (uint32_t rows = 1; rows <= CHUNK; rows++) assert_picks("linear", rows, "z");

    const uint64_t before = now;
    const kerf_tune_report second = tune();
    assert_true(second.measured == 0 && second.reused == first.measured && now == before && loads == 1);

    fake.revised = "attention";
    fake.ns[Y] = 10000;
    const kerf_tune_report third = tune();
    assert_true(third.measured == 5 && third.reused == first.measured - 5); /* 1, 2, 4, 8 and 12 rows */
    assert_picks("attention", 1, "y");
    assert_picks("linear", 1, "z");
}

TEST(streamed_weights_are_timed_cold) {
    start(100, 130, 120);
    fake.hot_ns = 1000;
    tune();
    for (size_t i = 0; i < known.tables[KERF_TABLE_ENTRIES].count; i++) {
        const kerf_profile_entry *entry = kerf_profile_at(&known, KERF_TABLE_ENTRIES, i);
        assert_true(entry->rows == CHUNK || entry->latency_ns >= 100000);
    }
    assert_picks("linear", 1, "x");
    start(1, 2, 3);
    assert_true(tune().above_bandwidth > 0);
}

TEST(a_wrong_kernel_never_wins) {
    static const struct {
        fault fault;
        const char *op;
    } cases[] = {
        {HALF_WRITTEN, "linear"}, {LAST_ROW_OFF, "linear"}, {CACHE_UNWRITTEN, "qkv_cache"}, {SLIGHTLY_OFF, "linear"}};
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        for (int faulty = X; faulty <= Y; faulty++) {
            start(faulty == X ? 10 : 100, faulty == Y ? 10 : 100, 80);
            fake.fault = cases[i].fault;
            fake.faulty = faulty;
            assert_true(tune().rejected > 0);
            assert_picks(cases[i].op, 1, "z");
            assert_picks(cases[i].op, CHUNK, "z");
            assert_picks("attention", 1, faulty == X ? "x" : "y");
        }
}

TEST(a_kernel_that_loses_its_state_never_wins) {
    static const char *const scans[] = {"convolve", "gated_delta"};
    kerf_model *dense = model;
    model = test_model_open(tiny_model_write("hybrid", &(tiny_model){"qwen3_5", .context = 128, .ffn = 32}));
    start(10, 100, 80);
    fake.fault = STATE_UNWRITTEN;
    fake.faulty = X;
    assert_true(tune().rejected > 0);
    for (size_t i = 0; i < KERF_COUNT(scans); i++) {
        assert_picks(scans[i], 1, "z");
        assert_picks(scans[i], CHUNK, "z");
    }
    assert_picks("linear", 1, "x");
    kerf_engine_free(engine);
    kerf_model_free(model);
    engine = NULL, model = dense;
}

TEST(a_kernel_that_may_differ_keeps_its_error) {
    start(100, 95, 130);
    fake.fault = SLIGHTLY_OFF;
    fake.faulty = Y;
    fake.y_differs = true;
    assert_int_equal(tune().rejected, 0);
    assert_picks("linear", 1, "y");
    assert_string_equal(picked("linear", 1, KERF_BALANCED), "x");
    assert_string_equal(picked("linear", 1, KERF_ACCURATE), "x");
}

TEST(whole_steps_have_the_last_word) {
    start(100, 130, 80);
    fake.in_steps_ns = 150000;
    assert_false(tune().gains[0]->kept);
    assert_picks("linear", 1, "x");
    assert_int_equal(tune().measured, 0);
}

TEST(the_thread_count_is_tuned) {
    for (int badly = 0; badly < 2; badly++) {
        start(100, 100, 100);
        fake.scales_badly = badly;
        engine->executor->head->device->threads = 8;
        const kerf_machine machine = kerf_machine_of(engine->executor->head->device);
        assert_int_equal(tune().threads, badly ? 2 : 8);
        assert_int_equal(kerf_profile_threads(&known, &machine, engine->executor->graph.digest)->best, badly ? 2 : 8);
        assert_picks("linear", 1, "x");
    }
}

TEST(a_stopped_tuning_keeps_its_work) {
    start(100, 130, 80);
    const uint64_t begun = now;
    const uint32_t total = tune().measured;
    const uint64_t whole = now - begun;
    kerf_tune_report report;
    start(100, 130, 80);
    assert_ok(try_tune(&report, whole / 2, &err));
    assert_true(report.measured > 0 && report.remaining > 0 && report.measured + report.remaining == total);
    assert_true(report.seconds < 0.55e-9 * (double)whole);
    assert_int_equal(tune().measured, report.remaining);

    start(100, 130, 80);
    fake.polls_left = 10;
    assert_refused(try_tune(&report, whole, &err), KERF_E_CANCELLED, "cancelled");
    assert_in_range(tune().reused, 1, total - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fastest_wins_and_only_what_is_missing_is_measured),
        cmocka_unit_test(streamed_weights_are_timed_cold),
        cmocka_unit_test(a_wrong_kernel_never_wins),
        cmocka_unit_test(a_kernel_that_loses_its_state_never_wins),
        cmocka_unit_test(a_kernel_that_may_differ_keeps_its_error),
        cmocka_unit_test(whole_steps_have_the_last_word),
        cmocka_unit_test(the_thread_count_is_tuned),
        cmocka_unit_test(a_stopped_tuning_keeps_its_work),
    };
    model =
        test_model_open(tiny_model_write("model", &(tiny_model){.context = 64, .heads = 2, .kv_heads = 1, .ffn = 32}));
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_engine_free(engine);
    kerf_model_free(model);
    kerf_profile_free(&known);
    kerf_arena_free(&arena);
    return failed;
}
