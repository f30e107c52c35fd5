/* kerf_check's cases with drafts. Their steps are of every mode, so they also count what the devices issue. */
#include <inttypes.h>

#include "engine/scheduler.h"
#include "tools/checker.h"

/* A reply this long has a first draft that cannot be carried. */
enum { LONG_REPLY = KERF_CARRY_ROWS + 4, SOURCE_LENGTH = 3 };

typedef struct {
    kerf_checker *checker;
    kerf_trial trial;
    const kerf_outcome *baseline; /* while it is NULL there are no drafts */
    kerf_outcome long_baseline;
    uint32_t wrong;            /* the position at which a draft's token is made wrong */
    uint64_t launches, copies; /* that the plans state for the steps so far */
} draft_script;

/* Drafts the baseline's reply, which for the other requests is as good as random. */
static uint32_t copy_baseline(void *user, const kerf_request *request, int32_t *out, uint32_t most) {
    const draft_script *from = user;
    if (!from->baseline) return 0;
    for (uint32_t i = 0, position = request->count; i < most; i++, position++) {
        const uint32_t token = (uint32_t)from->baseline->tokens[(position - 1) % KERF_TRIAL_LIMIT];
        out[i] = (int32_t)((token + (position == from->wrong)) % request->engine->info.vocabulary);
    }
    return most;
}

static void count_stated(void *user, const kerf_timed_groups *timed) {
    draft_script *from = user;
    const kerf_batch *batch = &from->checker->engine->scheduler->batch;
    for (uint32_t g = timed->first; g < timed->first + timed->count; g++) {
        kerf_issued issued;
        kerf_rule_issues(&issued, timed->plan->groups[g].rule, timed->rows, batch->runs, batch->run_count);
        from->launches += issued.launches;
        from->copies += issued.copies;
    }
}

static kerf_status judge(draft_script *from, const kerf_outcome *outcome, kerf_error *err) {
    if (outcome->drafted_tokens == 0) return kerf_case_skip(from->checker, "no draft was verified", err);
    char note[KERF_CASE_TEXT_LIMIT];
    snprintf(note, sizeof note, "%u of %u accepted", outcome->accepted_tokens, outcome->drafted_tokens);
    return kerf_case_judge(from->checker, outcome, from->baseline, note, err);
}

static kerf_status try_once(draft_script *from, kerf_trial trial, kerf_error *err) {
    kerf_outcome outcome;
    KERF_TRY(kerf_trial_run(&outcome, from->checker->engine, &trial, err));
    return judge(from, &outcome, err);
}

/* The reply's first token comes from the prompt's step, and its last is never fed to the model. */
static kerf_status reject_in_turn(draft_script *from, kerf_error *err) {
    const kerf_trial *trial = &from->trial;
    kerf_outcome outcome = {0};
    char difference[KERF_CASE_TEXT_LIMIT];
    for (from->wrong = trial->prompt + 1; from->wrong < trial->prompt + trial->reply - 1; from->wrong++) {
        KERF_TRY(kerf_trial_run(&outcome, from->checker->engine, trial, err));
        if (kerf_outcome_differs(difference, sizeof difference, &outcome, from->baseline)) break;
    }
    return judge(from, &outcome, err);
}

static kerf_status reject_in_batch(draft_script *from, bool interrupted, kerf_error *err) {
    kerf_trial trial = from->trial;
    trial.others = 2;
    trial.interrupted = interrupted;
    from->wrong = trial.prompt + 3;
    return try_once(from, trial, err);
}

static kerf_status try_short_drafts(draft_script *from, kerf_error *err) {
    kerf_checker *self = from->checker;
    KERF_NAME_CASE(self, "drafts accepted");
    KERF_TRY(try_once(from, from->trial, err));
    from->trial.scores = false;
    KERF_NAME_CASE(self, "drafts rejected in turn");
    KERF_TRY(reject_in_turn(from, err));
    KERF_NAME_CASE(self, "drafts in a batch");
    KERF_TRY(reject_in_batch(from, false, err));
    KERF_NAME_CASE(self, "drafts, then a prompt");
    return reject_in_batch(from, true, err);
}

/* These have a baseline of their own, with a shorter prompt. */
static kerf_status try_long_drafts(draft_script *from, kerf_error *err) {
    kerf_checker *self = from->checker;
    kerf_trial *trial = &from->trial;
    const uint32_t total = trial->prompt + trial->reply;
    trial->reply = KERF_MIN(LONG_REPLY, total - 1);
    trial->prompt = total - trial->reply;
    from->baseline = NULL;
    KERF_TRY(kerf_trial_run(&from->long_baseline, self->engine, trial, err));
    from->baseline = &from->long_baseline;
    KERF_NAME_CASE(self, "long drafts rejected");
    KERF_TRY(reject_in_turn(from, err));
    KERF_NAME_CASE(self, "long drafts in a batch");
    KERF_TRY(reject_in_batch(from, false, err));

    if (!self->engine->speculation.drafter) return KERF_OK;
    KERF_NAME_CASE(self, "drafts from the source");
    self->engine->speculation.script.write = NULL;
    self->engine->speculation.length = SOURCE_LENGTH;
    return reject_in_batch(from, false, err);
}

static kerf_status compare_counts(const draft_script *from, kerf_error *err) {
    kerf_checker *self = from->checker;
    KERF_NAME_CASE(self, "launches as planned");
    kerf_engine_stats stats = {.size = sizeof stats};
    kerf_engine_read_stats(&stats, self->engine);
    char note[KERF_CASE_TEXT_LIMIT];
    snprintf(note, sizeof note, "%" PRIu64 " of %" PRIu64 " launches, %" PRIu64 " of %" PRIu64 " copies",
             stats.launches, from->launches, stats.copies, from->copies);
    const bool agree = stats.launches == from->launches && stats.copies == from->copies;
    return kerf_case_add(self, agree ? KERF_CASE_IDENTICAL : KERF_CASE_DIFFERENT, "", note, err);
}

static kerf_status try_all(draft_script *from, kerf_error *err) {
    kerf_engine *engine = from->checker->engine;
    KERF_TRY(kerf_engine_replan(engine, engine->executor->policy, NULL, err));
    if (!engine->info.ranks) engine->executor->tracer = (kerf_tracer){count_stated, from};
    KERF_TRY(try_short_drafts(from, err));
    KERF_TRY(try_long_drafts(from, err));
    return engine->info.ranks ? KERF_OK : compare_counts(from, err); /* other ranks count their own */
}

kerf_status kerf_check_drafts(kerf_checker *self, kerf_error *err) {
    kerf_engine *engine = self->engine;
    const kerf_speculation usual = engine->speculation;
    draft_script from = {self, self->trial, .baseline = &self->baseline};
    self->case_total -= (size_t)!usual.drafter + (engine->info.ranks > 0);
    engine->speculation.length = KERF_DRAFT_LIMIT;
    engine->speculation.script = (kerf_draft_script){copy_baseline, &from};
    const kerf_status status = try_all(&from, err);
    engine->speculation = usual;
    engine->executor->tracer = (kerf_tracer){0};
    return status;
}
