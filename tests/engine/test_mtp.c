/* Drafts from a model's own head. A head that reads wrong keys would only draft badly, so its states are compared. */
#include <xxhash.h>

#include "engine/scheduler.h"
#include "speculate/mtp.h"
#include "support/known_replies.h"
#include "support/structured.h"
#include "support/test.h"

static const tiny_model dense = {"qwen3_5",      .hidden = 32,     .ffn = 32,    .heads = 2,     .kv_heads = 1,
                                 .key_heads = 1, .value_heads = 2, .key_dim = 8, .value_dim = 8, .draft_head = true};

static test_known_reply replies[TEST_KNOWN_REPLIES];
static test_result result;

/* A hash of the head's state, by reply and by the count of tokens that it follows; 0 until one is seen. */
static uint64_t states[TEST_KNOWN_REPLIES][TEST_MOST_TOKENS];
static uint32_t compared, differing, modes;

static const kerf_drafter_ops *head_ops;
static kerf_drafter_ops watching_ops;

static kerf_status note_states(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *error) {
    static float hidden[TEST_MOST_TOKENS * TEST_KNOWN_REPLIES][32];
    KERF_TRY(head_ops->follow(drafter, batch, error));
    for (uint32_t i = 0; i < batch->count; i++) {
        const kerf_request *r = batch->drafts[i]->request;
        const kerf_mtp_state *head = r->draft.state;
        if (head->count != r->count || batch->spans[i].position + r->draft.kept_rows + 1 != r->count) continue;
        KERF_TRY(kerf_executor_fetch(drafter->executor, KERF_BODY, head->row + 1, hidden, error));
        uint64_t *known = &states[(const test_known_reply *)r->options.user - replies][head->count];
        const uint64_t hash = XXH3_64bits(hidden[head->row], sizeof *hidden);
        compared += *known != 0;
        differing += *known != 0 && *known != hash;
        *known = hash;
    }
    return KERF_OK;
}

static void note_mode(void *user, const kerf_timed_groups *timed) {
    (void)user;
    modes |= 1U << timed->plan->mode;
}

static kerf_engine *watch(kerf_engine *engine) {
    kerf_drafter *drafter = engine->speculation.drafter;
    head_ops = drafter->ops, watching_ops = *head_ops, watching_ops.follow = note_states;
    drafter->ops = &watching_ops;
    engine->executor->tracer = (kerf_tracer){.ran = note_mode};
    compared = modes = 0;
    return engine;
}

static void finish(kerf_engine *engine, uint32_t least_compared) {
    assert_int_equal(differing, 0);
    require(compared >= least_compared, "only %u states were compared", compared);
    kerf_engine_free(engine);
}

/* Learns the state at every position, one request and one row at a time, with no cache and no draft accepted. */
static void learn_states(const kerf_model *model) {
    memset(states, 0, sizeof states);
    const kerf_engine_options options = {
        .flags = KERF_ENGINE_NO_PREFIX_CACHE, .chunk = 1, .draft = "mtp", .draft_length = 1};
    kerf_engine *engine = watch(test_open_scripted(model, options));
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        replies[i].wrong_every = 1;
        test_known_run(&result, engine, &replies[i], "learning");
    }
    assert_int_not_equal(states[0][60], states[0][61]);
    finish(engine, 0);
}

/* The prompts are long enough to be cached. Each but the first differs from it in one token, at 30 + its index. */
static void make_long_cribs(const kerf_model *model) {
    test_known_make(replies, model, (kerf_engine_options){0});
    kerf_engine *plain = test_engine_open(model, (kerf_engine_options){0});
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        test_job *job = &replies[i].job;
        for (int32_t at = 0; at < 50; at++) job->prompt[at] = at + (i > 0 && at == 30 + (int32_t)i);
        job->options.prompt_count = i == 4 ? 33 : 50;
        job->options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS;
        test_run(&replies[i].expected, plain, job->options);
    }
    kerf_engine_free(plain);
}

TEST(the_heads_state_depends_on_the_tokens_alone) {
    kerf_model *model = test_model_open(tiny_model_write("model", &dense));
    make_long_cribs(model);
    learn_states(model);
    for (uint32_t length = 3; length <= KERF_DRAFT_LIMIT; length += 12) {
        kerf_engine_options options = {.draft = "mtp", .draft_length = length, .chunk = length == 3 ? 7 : 0};
        kerf_engine *scripted = watch(test_open_scripted(model, options));
        for (uint32_t round = 0; round <= length; round += 1 + length / 8) {
            for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) replies[i].wrong_every = (round + 3 * i) % (length + 2);
            test_known_run(&result, scripted, &replies[1], "alone");
            test_known_run_all(replies, scripted, "in a batch");
        }
        assert_true(test_engine_stats(scripted).cached_tokens > 0);
        finish(scripted, 300);
    }
    kerf_engine *split =
        watch(test_engine_open(model, (kerf_engine_options){.device = "cpu,cpu", .draft = "mtp", .draft_length = 2}));
    test_known_run_all(replies, split, "on two devices");
    finish(split, 300);

    kerf_engine *chaining = watch(test_engine_open(model, (kerf_engine_options){.draft = "mtp", .draft_length = 4}));
    for (int pass = 0; pass < 2; pass++) test_known_run_all(replies, chaining, "with its own drafts");
    assert_true(test_engine_stats(chaining).drafted_tokens > 2000 && modes & 1U << KERF_MODE_DRAFT);
    finish(chaining, 600);

    kerf_engine_options options = {.draft = "mtp", .draft_length = 2, .context = 128};
    options.kv_bytes = 2 * test_context_bytes(model, options);
    kerf_engine *tight = watch(test_engine_open(model, options));
    test_known_run_all(replies, tight, "preempted");
    assert_true(test_engine_stats(tight).preemptions > 0);
    finish(tight, 300);
    kerf_model_free(model);
}

/* The head's last row in a page reads the first token of the next. */
TEST(a_page_is_reused_only_with_the_token_after_it) {
    kerf_model *model = test_model_open(tiny_model_write("model", &dense));
    make_long_cribs(model);
    learn_states(model);
    kerf_engine *engine = watch(test_engine_open(model, (kerf_engine_options){.draft = "mtp", .draft_length = 2}));
    for (uint32_t i = 0; i < TEST_KNOWN_REPLIES; i++) {
        test_known_run(&result, engine, &replies[i], "from the cache");
        assert_int_equal(result.finish.cached_tokens, i < 3 ? 0 : 32);
    }
    finish(engine, 300);
    kerf_model_free(model);
}

/* At this temperature any logits give nearly the same draw for a position, so a random head is often right. */
static void heat(test_known_reply *c, kerf_engine *plain) {
    c->job.sampling = (kerf_sampling){sizeof c->job.sampling, KERF_GIVEN_SEED | KERF_GIVEN_TEMPERATURE, 1,
                                      .temperature = 100, .repetition_penalty = 1};
    test_run(&c->expected, plain, c->job.options);
}

TEST(its_drafts_change_nothing_and_its_weights_are_shared) {
    tiny_model shapes[] = {dense, dense, dense};
    shapes[1].tied = true;
    shapes[2].family = "qwen3_5_moe";
    for (size_t i = 0; i < KERF_COUNT(shapes); i++) {
        kerf_model *model = test_structured_model_of("template", shapes[i]);
        kerf_engine_options options = {.quant = i == 1 ? "q8_0" : NULL};
        test_known_make(replies, model, options);
        kerf_engine *plain = test_engine_open(model, options);
        kerf_structure *structure = NULL;
        assert_ok(test_structure(&structure, model, (kerf_structure_options){.schema = "{\"type\": \"array\"}"}, &err));
        replies[4].job.options.structure = structure;
        replies[4].job.options.flags &= ~(uint32_t)KERF_REQUEST_IGNORE_EOS;
        for (uint32_t c = 2; c < TEST_KNOWN_REPLIES; c++) heat(&replies[c], plain);
        options.draft = "MTP";
        for (options.draft_length = 0; options.draft_length <= 9; options.draft_length += 9) {
            kerf_engine *engine = test_engine_open(model, options);
            assert_string_equal(engine->info.system_fingerprint, plain->info.system_fingerprint);
            test_known_run(&result, engine, &replies[2], "alone");
            assert_true(options.draft_length == 0 || result.finish.accepted_tokens > 0);
            test_known_run_all(replies, engine, "in a batch");
            const kerf_graph *with = &engine->executor->head->graph, *without = &plain->executor->head->graph;
            assert_true(with->weight_count > without->weight_count);
            for (uint32_t w = 0; w < with->weight_count; w++)
                assert_int_equal(strncmp(with->weights[w].name, "mtp.", 4) == 0, w >= without->weight_count);
            kerf_engine_free(engine);
        }
        kerf_structure_free(structure);
        kerf_engine_free(plain);
        kerf_model_free(model);
    }
}

TEST(more_sequences_than_a_slice_each_get_their_own_draft) {
    enum { SEQUENCES = KERF_LOGIT_ROWS + 5 };
    static test_job jobs[SEQUENCES];
    uint32_t accepted[SEQUENCES], total = 0;
    kerf_request *requests[SEQUENCES];
    kerf_model *model = test_model_open(tiny_model_write("model", &dense));
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.draft = "mtp", .draft_length = 2, .max_sequences = SEQUENCES});
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        test_job_make(&jobs[i], i, i, 8);
        jobs[i].sampling.temperature = 100, jobs[i].sampling.top_k = 0, jobs[i].sampling.top_p = 1;
        jobs[i].options.max_tokens = 12 + i % 3;
        test_run(&result, engine, jobs[i].options);
        total += accepted[i] = result.finish.accepted_tokens;
    }
    assert_in_range(total, SEQUENCES, 8 * SEQUENCES);
    for (uint32_t i = 0; i < SEQUENCES; i++) requests[i] = test_submit(engine, jobs[i].options);
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        test_collect(&result, requests[i], KERF_FOREVER);
        assert_int_equal(result.finish.accepted_tokens, accepted[i]);
    }
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static kerf_engine *open_with_default_drafts(const kerf_model *model, kerf_engine_options options) {
    kerf_engine *engine = NULL;
    options.size = sizeof options, options.device = "cpu", options.threads = 1;
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    return engine;
}

static bool takes_head(const kerf_model *model, kerf_engine_options options) {
    kerf_engine *engine = open_with_default_drafts(model, options);
    const bool has_head = engine->speculation.drafter->guest != NULL;
    assert_true(engine->info.fits);
    kerf_engine_free(engine);
    return has_head;
}

TEST(the_head_is_the_default_where_it_fits) {
    kerf_model *model = test_model_open(tiny_model_write("model", &dense));
    kerf_engine_options options = {.context = 128};
    const uint64_t headless_bytes = test_context_bytes(model, options);
    assert_true(takes_head(model, options));
    options.kv_bytes = headless_bytes;
    assert_false(takes_head(model, options));
    options.flags = KERF_ENGINE_PLAN_ONLY;
    assert_false(takes_head(model, options));

    kerf_engine *engine = open_with_default_drafts(model, (kerf_engine_options){0});
    kerf_bench_report *report;
    const kerf_bench_options work = {sizeof work, .prompt = 4, .generate = 2, .depth = 32, .repeats = 1};
    assert_ok(kerf_bench(&report, engine, &work, &err));
    assert_int_equal(test_engine_stats(engine).kv_cached_bytes, 0);
    kerf_bench_report_free(report);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(a_copy_replaces_the_heads_draft_where_it_is_likelier) {
    kerf_model *model = test_model_open(tiny_model_write("model", &dense));
    kerf_engine *engine = open_with_default_drafts(model, (kerf_engine_options){0});
    kerf_request *request = test_submit(engine, (kerf_request_options){.prompt = (int32_t[40]){0}, .prompt_count = 40});
    kerf_draft *draft = &request->draft;
    kerf_draft_cost cost;
    kerf_draft_cost_init(&cost, 0.1);
    ((kerf_mtp_state *)draft->state)->count = draft->count;
    for (int is_fixed = 0; is_fixed < 2; is_fixed++) {
        draft->proposal = (kerf_proposal){.length = 4};
        kerf_draft_offer(draft, engine->speculation.drafter, is_fixed ? NULL : &cost);
        assert_int_equal(draft->proposal.length, 4);
        assert_int_equal(draft->proposal.is_copied, !is_fixed);
    }
    kerf_request_free(request);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(a_model_without_a_head_is_refused) {
    tiny_model shape = dense;
    shape.draft_head = false;
    kerf_model *model = test_model_open(tiny_model_write("headless", &shape));
    assert_false(takes_head(model, (kerf_engine_options){0}));
    const kerf_engine_options options = {.draft = "mtp"};
    assert_refused(test_engine_try(model, options, &err), KERF_E_FORMAT, "multi-token-prediction head");
    assert_refused(test_engine_try(model, options, &err), KERF_E_FORMAT,
                   "'mtp.pre_fc_norm_embedding.weight' is missing");
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_heads_state_depends_on_the_tokens_alone),
        cmocka_unit_test(a_page_is_reused_only_with_the_token_after_it),
        cmocka_unit_test(its_drafts_change_nothing_and_its_weights_are_shared),
        cmocka_unit_test(more_sequences_than_a_slice_each_get_their_own_draft),
        cmocka_unit_test(the_head_is_the_default_where_it_fits),
        cmocka_unit_test(a_copy_replaces_the_heads_draft_where_it_is_likelier),
        cmocka_unit_test(a_model_without_a_head_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
