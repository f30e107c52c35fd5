/* Taking recurrent state back after a rejected draft, and what a step with drafts issues. */
#include "engine/scheduler.h"
#include "support/known_replies.h"
#include "support/structured.h"
#include "support/test.h"
#include "support/tiny_model.h"

static const char *const families[] = {"qwen3_5", "lfm2"};

static test_known_reply replies[TEST_KNOWN_REPLIES];
static test_result result;

/* What the device was asked to do, beside what it counted. */
static struct {
    kerf_device_ops ops;
    const kerf_device_ops *real;
    uint32_t modes, replayed_in, carried_in, snapshots_in; /* sets of modes */
    uint32_t per_run_steps, other_batches, users_steps, most_runs;
} seen;

static void note_step(const kerf_plan *plan, const kerf_step *step) {
    seen.modes |= 1U << plan->mode;
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; span++) {
        seen.replayed_in |= (uint32_t)(span->slots.replay > 0) << plan->mode;
        seen.carried_in |= (uint32_t)span->slots.carried << plan->mode;
        seen.snapshots_in |= (uint32_t)(span->slots.snapshots != NULL) << plan->mode;
    }
    if (plan->mode != KERF_MODE_VERIFY_BATCH) return;
    bool per_run = false, is_users = false;
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        per_run |= group->rule->repeat.kind == KERF_REPEAT_PER_RUN;
        is_users |= strcmp(group->rule->id, "pairs") == 0;
    }
    seen.users_steps += is_users;
    seen.per_run_steps += per_run;
    seen.other_batches += !per_run;
    seen.most_runs = KERF_MAX(seen.most_runs, step->run_count);
}

static kerf_status run_and_count(kerf_device *device, const kerf_program *program, const kerf_step *step,
                                 kerf_group_range range, kerf_error *err) {
    const kerf_plan *plan = program->plan;
    if (plan->transfers) return seen.real->submit(device, program, step, range, err);
    const uint64_t launches = device->launches, copies = device->copies;
    kerf_issued stated;
    if (plan->section == KERF_BODY) note_step(plan, step);
    KERF_TRY(seen.real->submit(device, program, step, range, err));
    if (kerf_plan_issues(&stated, plan, step->rows, step->runs, step->run_count) &&
        device->launches - launches == stated.launches && device->copies - copies == stated.copies)
        return KERF_OK;
    return kerf_fail(err, KERF_E_DEVICE, "%s, %u rows: the plan states %u launches and %u copies, not %u and %u",
                     kerf_mode_names[plan->mode], step->rows, stated.launches, stated.copies,
                     (uint32_t)(device->launches - launches), (uint32_t)(device->copies - copies));
}

/* From here on, a step that issues other than its plan states fails the engine's requests. */
static void watch_device(kerf_device *device) {
    memset(&seen, 0, sizeof seen);
    seen.ops = *(seen.real = device->ops);
    seen.ops.submit = run_and_count;
    device->ops = &seen.ops;
}

static kerf_engine *watch(kerf_engine *engine) {
    watch_device(engine->executor->head->device);
    return engine;
}

static tiny_model small(const char *family) {
    return (tiny_model){family, .hidden = 32, .ffn = 32, .heads = 2, .kv_heads = 1, .key_heads = 1, .value_heads = 2};
}

static kerf_model *open_small(const char *family) {
    const tiny_model shape = small(family);
    return test_model_open(tiny_model_write(family, &shape));
}

static void reject_everywhere(const kerf_model *model, uint32_t length) {
    kerf_engine *engine = watch(test_open_scripted(model, (kerf_engine_options){.draft_length = length}));
    for (uint32_t every = 0; every <= length + 1; every++) {
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) replies[i].wrong_every = (every + 3 * i) % (length + 2);
        for (uint32_t i = 0; i < 2; i++) test_known_run(&result, engine, &replies[i], "alone");
        if (every % 3 == 0) test_known_run_all(replies, engine, "in a batch");
    }
    const uint32_t verifying = 1U << KERF_MODE_VERIFY | 1U << KERF_MODE_VERIFY_BATCH;
    assert_int_equal(seen.carried_in, verifying);
    assert_int_equal(seen.snapshots_in, length > KERF_CARRY_ROWS ? verifying : 0);
    assert_true(seen.per_run_steps > 0 && seen.other_batches == 0 && seen.most_runs > 1);
    assert_true(test_engine_stats(engine).accepted_tokens > 500);
    kerf_engine_free(engine);
}

TEST(a_rejection_at_any_position_changes_nothing) {
    for (size_t f = 0; f < KERF_COUNT(families); f++) {
        kerf_model *model = open_small(families[f]);
        test_known_make(replies, model, (kerf_engine_options){0});
        reject_everywhere(model, KERF_CARRY_ROWS);
        reject_everywhere(model, KERF_DRAFT_LIMIT);
        kerf_model_free(model);
    }
}

/* Each request joins once the one before it has had some tokens. */
static void run_staggered(kerf_engine *engine) {
    kerf_request *requests[TEST_KNOWN_REPLIES];
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        requests[i] = test_submit(engine, replies[i].job.options);
        kerf_scheduler_await(engine->scheduler, requests[i], requests[i]->count + 5, INT64_MAX);
    }
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        test_collect(&result, requests[i], KERF_FOREVER);
        test_require_same(&replies[i].expected, &result, "staggered");
    }
}

TEST(waiting_rows_are_applied_in_any_mode_and_plans_state_what_is_issued) {
    static const char *const all[] = {"qwen3_5", "lfm2", "llama"};
    for (size_t i = 0; i < 2 * KERF_COUNT(all); i++) {
        kerf_model *model = open_small(all[i / 2]);
        test_known_make(replies, model, (kerf_engine_options){0});
        const kerf_engine_options options = {.flags = i % 2 ? KERF_ENGINE_NO_FUSION : 0, .chunk = 20};
        kerf_engine *engine = watch(test_open_scripted(model, options));
        for (uint32_t longest = 1; longest < KERF_DRAFT_LIMIT; longest = 3 * longest + 1) {
            for (uint32_t c = 0; c < TEST_KNOWN_REPLIES; c++)
                replies[c].wrong_every = 3 * c, replies[c].longest = longest;
            test_known_run(&result, engine, &replies[0], "alone");
            run_staggered(engine);
        }
        assert_int_equal(seen.modes, (1U << KERF_MODE_COUNT) - 1 - (1U << KERF_MODE_DRAFT));
        assert_int_equal(seen.replayed_in, engine->info.state_bytes ? seen.modes : 0);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

TEST(a_run_with_no_selector_takes_a_plan_without_the_rule) {
    const char *rules = test_write_text(
        "pairs.toml", "schema = 1\n[[rule]]\nid = 'pairs'\npattern = [{ op = 'convolve' }]\nkernels = ['convolve']\n"
                      "emitter = 'recurrent'\nrepeat = 'per_run'\nrows = [1, 8192]\nmodes = ['verify_batch']\n"
                      "numerics = 'reference'\npriority = 9999\ncite = 'rules/cpu.toml'\n"
                      "[[rule.run]]\nk = [1, 2]\nlaunches = [{ kernel = 'convolve', repeat = 'per_seq' }]\n");
    kerf_model *model = open_small("lfm2");
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine *engine = watch(test_open_scripted(model, (kerf_engine_options){.rules_path = rules}));
    for (uint32_t c = 0; c < TEST_KNOWN_REPLIES; c++) replies[c].wrong_every = 2 + c, replies[c].longest = 1 + c / 4;
    test_known_run_all(replies, engine, "with gaps");
    assert_true(seen.users_steps > 0 && seen.users_steps < seen.per_run_steps);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(a_checkpoint_inside_a_draft_holds_the_accepted_rows_alone) {
    static test_result expected;
    kerf_model *model = open_small("qwen3_5");
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE});
    test_known_reply *c = &replies[1];
    const uint32_t prompt = (uint32_t)c->job.options.prompt_count, count = prompt + c->expected.count;
    memcpy(c->job.prompt + prompt, c->expected.tokens, c->expected.count * sizeof(int32_t));
    kerf_request_options next = c->job.options;
    next.prompt_count = count;
    next.max_tokens = 2;
    test_run(&expected, plain, next);
    for (uint32_t length = KERF_CARRY_ROWS; length <= KERF_DRAFT_LIMIT; length += 8) {
        kerf_engine *engine = test_open_scripted(model, (kerf_engine_options){.draft_length = length});
        for (c->wrong_every = 1; c->wrong_every <= length + 1; c->wrong_every++) {
            kerf_engine_clear_cache(engine);
            test_known_run(&result, engine, c, "filling the cache");
            test_run(&result, engine, next);
            test_require_same(&expected, &result, "from the cache");
            assert_int_equal(result.finish.cached_tokens, (count - 1) / 32 * 32);
        }
        kerf_engine_free(engine);
    }
    kerf_engine_free(plain);
    kerf_model_free(model);
}

TEST(with_few_slots_drafts_are_carried) {
    kerf_model *model = open_small("qwen3_5");
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine_options options = {.context = 128, .draft = "ngram", .draft_length = KERF_DRAFT_LIMIT};
    const uint64_t context_bytes = test_context_bytes(model, options);
    for (uint32_t contexts = 1; contexts < 4; contexts++) {
        options.kv_bytes = contexts * context_bytes;
        kerf_engine *engine = watch(test_open_scripted(model, options));
        for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) replies[i].wrong_every = 4 * i;
        test_known_run_all(replies, engine, "with few slots");
        assert_true(seen.carried_in && !seen.snapshots_in);
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
}

TEST(a_draft_model_may_have_state) {
    for (size_t f = 0; f < KERF_COUNT(families); f++) {
        kerf_model *model = open_small(families[f]);
        test_known_make(replies, model, (kerf_engine_options){0});
        kerf_engine *engine =
            test_engine_open(model, (kerf_engine_options){.draft = model->info.path, .draft_length = 5});
        watch_device(engine->speculation.drafter->executor->head->device);
        for (int pass = 0; pass < 2; pass++) test_known_run_all(replies, engine, "drafting for itself");
        const kerf_engine_stats stats = test_engine_stats(engine);
        assert_true(stats.drafted_tokens > 400 && stats.accepted_tokens == stats.drafted_tokens);
        assert_int_equal(seen.modes, 1U << KERF_MODE_DRAFT | 1U << KERF_MODE_PREFILL);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

static uint32_t reads, wrong_read;

static const void *read_wrongly(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    static const float favouring[320] = {[7] = 1000};
    return reads++ == wrong_read ? favouring : seen.real->read(device, program, node, row);
}

/* The model drafts for itself, and one draw is spoiled. All later drafts are right only if its state went back. */
TEST(a_draft_model_goes_back_too) {
    kerf_model *model = open_small("qwen3_5");
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.draft = model->info.path, .draft_length = 5});
    watch_device(engine->speculation.drafter->executor->head->device);
    seen.ops.read = read_wrongly;
    for (wrong_read = 0; wrong_read < 10; wrong_read++) {
        reads = 0;
        test_known_run(&result, engine, &replies[1], "with a wrong draft");
        assert_int_equal(result.finish.drafted_tokens - result.finish.accepted_tokens, 5 - wrong_read % 5);
    }
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(schemas_and_stop_strings_hold) {
    kerf_model *model = test_structured_model_of("template", small("qwen3_5"));
    kerf_structure *structure = NULL;
    assert_ok(test_structure(&structure, model,
                             (kerf_structure_options){.schema = "{\"type\": \"array\", \"minItems\": 30}"}, &err));
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){0});
    kerf_engine *engine = test_open_scripted(model, (kerf_engine_options){0});
    test_known_make(replies, model, (kerf_engine_options){0});
    replies[0].job.options.structure = structure;
    replies[0].job.options.flags &= ~(uint32_t)KERF_REQUEST_IGNORE_EOS;
    const int32_t *letter = replies[1].expected.tokens + 20;
    while (*letter < '!' || *letter > '~') letter++;
    replies[1].job.options.stop = (const char *[]){(char[]){(char)*letter, 0}};
    replies[1].job.options.stop_count = 1;
    for (uint32_t i = 0; i < 2; i++) test_run(&replies[i].expected, plain, replies[i].job.options);
    assert_int_equal(replies[1].expected.finish.finish, KERF_FINISH_STOP);
    for (uint32_t every = 0; every < 8; every++) {
        replies[0].wrong_every = replies[1].wrong_every = every;
        for (uint32_t i = 0; i < 2; i++) test_known_run(&result, engine, &replies[i], "alone");
        test_known_run_all(replies, engine, "in a batch");
    }
    kerf_engine_free(engine);
    kerf_engine_free(plain);
    kerf_structure_free(structure);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rejection_at_any_position_changes_nothing),
        cmocka_unit_test(waiting_rows_are_applied_in_any_mode_and_plans_state_what_is_issued),
        cmocka_unit_test(a_run_with_no_selector_takes_a_plan_without_the_rule),
        cmocka_unit_test(a_checkpoint_inside_a_draft_holds_the_accepted_rows_alone),
        cmocka_unit_test(with_few_slots_drafts_are_carried),
        cmocka_unit_test(a_draft_model_may_have_state),
        cmocka_unit_test(a_draft_model_goes_back_too),
        cmocka_unit_test(schemas_and_stop_strings_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
