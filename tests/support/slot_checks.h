/* Sends sequences through a device's slots in every way, with drafts rejected anywhere, and compares their bytes with
   those of one pass. */
#ifndef KERF_TESTS_SUPPORT_SLOT_CHECKS_H
#define KERF_TESTS_SUPPORT_SLOT_CHECKS_H

#include "support/fixture.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum {
    SEQUENCES = 3,
    LENGTH = 60,
    MOST_ROWS = 20, /* of a span: more than one scan takes, and than a slot can carry */
    PAGES = 3,
    SLOTS_EACH = MOST_ROWS + 1,
    HIDDEN = 40,
};

/* No size is a multiple of every vector, and the channels make two tiles. One tap leaves no history at all. */
static const tiny_model models[] = {
    {"qwen3_5", .hidden = HIDDEN, .value_heads = 6, .key_dim = 21, .value_dim = 48},
    {"qwen3_5", .hidden = HIDDEN, .taps = 1, .key_heads = 3, .value_heads = 3, .key_dim = 8, .value_dim = 5},
    {"lfm2", .hidden = HIDDEN, .taps = 3},
    {"nemotron_h", .hidden = HIDDEN, .extra_config = "\"hybrid_override_pattern\": \"M*M\""},
};

static const uint32_t pages[SEQUENCES][PAGES] = {{0, 1, 2}, {3, 4, 5}, {6, 7, 8}};
static float expected[SEQUENCES][LENGTH][HIDDEN];
static uint64_t seed, selectors_taken;

/* In the last of the rule's modes. */
static bool plan_with(test_fixture *r, const kerf_rule *rule) {
    const bool batches = !rule || rule->modes >> KERF_MODE_VERIFY_BATCH & 1;
    return test_fixture_plan_with(r, rule, batches ? KERF_MODE_VERIFY_BATCH : KERF_MODE_VERIFY, LENGTH, LENGTH);
}

static kerf_status compile(test_fixture *r, kerf_error *err) {
    return test_fixture_compile(r, SEQUENCES * PAGES, SEQUENCES * SLOTS_EACH, err);
}

static int32_t token_at(uint32_t sequence, uint32_t position) {
    return (int32_t)(kerf_mix64(sequence * LENGTH + position) % 300);
}

/* Starts a model's trials. */
static void run_in_one_pass(const char *model, kerf_device_options device) {
    seed = 0;
    test_fixture r;
    test_fixture_open(&r, model, NULL, device, NULL);
    plan_with(&r, NULL);
    assert_ok(compile(&r, &err));
    for (uint32_t s = 0; s < SEQUENCES; s++) {
        int32_t tokens[LENGTH];
        for (uint32_t i = 0; i < LENGTH; i++) tokens[i] = token_at(s, i);
        const kerf_span span = {LENGTH, 0, .pages = {pages[s]}};
        const kerf_step step = {LENGTH, tokens, &span, 1, &(kerf_run){.k = LENGTH, .n = 1}, .run_count = 1};
        assert_ok(kerf_device_run(r.device, r.program, &step, test_all_groups(r.program->plan), &err));
        for (uint32_t i = 0; i < LENGTH; i++) memcpy(expected[s][i], test_fixture_output(&r, i), sizeof expected[s][i]);
    }
    require(isfinite(expected[0][LENGTH - 1][0]) && expected[0][LENGTH - 1][0] != 0, "the output is empty");
    test_fixture_close(&r);
}

typedef struct {
    uint32_t position, slot, waiting; /* `slot` counts within the sequence's own */
    uint32_t snapshots[MOST_ROWS];
} sequence;

typedef struct {
    kerf_step step;
    int32_t tokens[LENGTH];
    const float *wanted[LENGTH]; /* NULL for a rejected row */
    kerf_span spans[SEQUENCES];
    kerf_run runs[SEQUENCES];
} batch;

static uint32_t below(uint32_t limit) { return (uint32_t)(test_random(&seed) % limit); }

/* Adds a span whose rows after a random one are wrong drafts, and moves the sequence to that one. */
static void add_span(batch *b, sequence *q, uint32_t s, uint32_t rows, bool carried) {
    const uint32_t base = s * SLOTS_EACH, target = (q->slot + below(2)) % SLOTS_EACH;
    const uint32_t right = 1 + below(rows), kept = KERF_MIN(right, LENGTH - q->position);
    for (uint32_t i = 0; i + 1 < rows; i++) q->snapshots[i] = base + (target + 1 + i) % SLOTS_EACH;
    b->spans[b->step.span_count++] =
        (kerf_span){rows,
                    q->position,
                    {pages[s]},
                    .slots = {base + q->slot, q->waiting, base + target, carried, carried ? NULL : q->snapshots}};
    for (uint32_t i = 0; i < rows; i++, b->step.rows++) {
        b->tokens[b->step.rows] = token_at(s, q->position + i) + (i >= kept);
        b->wanted[b->step.rows] = i < kept ? expected[s][q->position + i] : NULL;
    }
    q->position += kept;
    q->slot = carried || kept == rows ? target : q->snapshots[kept - 1] - base;
    q->waiting = carried ? kept - 1 : 0;
    kerf_run *last = b->step.run_count ? &b->runs[b->step.run_count - 1] : NULL;
    if (last && last->k == rows && last->carried == carried)
        last->n++;
    else
        b->runs[b->step.run_count++] = (kerf_run){rows, 1, below(2), carried};
}

/* A rule that states snapshots has them counted only if the step has them all. */
static void check_counts(test_fixture *r, const batch *b, uint64_t launches, uint64_t copies) {
    for (const kerf_group *g = r->plan.groups; g < r->plan.groups + r->plan.group_count; g++) {
        kerf_issued issued;
        assert_true(kerf_rule_issues(&issued, g->rule, b->step.rows, b->runs, b->step.run_count));
        launches += issued.launches;
        copies += g->rule->copies.kind == KERF_REPEAT_PER_ROW_BUT_LAST && b->spans->slots.carried ? 0 : issued.copies;
        for (uint32_t i = 0; g->rule->selector_count && i < b->step.run_count; i++)
            selectors_taken |= 1U << (kerf_rule_select(g->rule, b->runs[i]) - g->rule->selectors);
    }
    assert_int_equal(r->device->launches, launches);
    assert_int_equal(r->device->copies, copies);
}

/* Returns false once all sequences have ended. */
static bool run_step(test_fixture *r, sequence *sequences, const char *name) {
    batch b = {.step = {.tokens = b.tokens, .spans = b.spans, .runs = b.runs}};
    uint32_t rows = 0;
    bool carried = false;
    for (uint32_t s = 0; s < SEQUENCES; s++) {
        if (sequences[s].position == LENGTH || (rows && r->plan.mode == KERF_MODE_VERIFY)) continue;
        if (!rows || below(2)) {
            carried = below(3);
            rows = r->plan.mode == KERF_MODE_MULTI_SEQ ? 1 : 1 + below(carried ? 1 + KERF_CARRY_ROWS : MOST_ROWS);
        }
        add_span(&b, &sequences[s], s, rows, carried);
    }
    if (!rows) return false;
    const uint64_t launches = r->device->launches, copies = r->device->copies;
    assert_ok(kerf_device_run(r->device, r->program, &b.step, test_all_groups(r->program->plan), &err));
    check_counts(r, &b, launches, copies);
    for (uint32_t i = 0; i < b.step.rows; i++)
        require(!b.wanted[i] || memcmp((const void *)test_fixture_output(r, i), (const void *)b.wanted[i],
                                       sizeof expected[0][0]) == 0,
                "%s: row %u differs", name, i);
    return true;
}

static void run_with_drafts(test_fixture *r, const kerf_rule *rule) {
    assert_ok(compile(r, &err));
    selectors_taken = 0;
    const uint64_t all_selectors = rule ? (1U << rule->selector_count) - 1 : 0;
    /* Later rounds start on slots that hold old state. */
    for (int round = 0; round < 2 || selectors_taken != all_selectors; round++) {
        require(round < 20, "some selector of '%s' is never taken", rule ? rule->id : "");
        sequence sequences[SEQUENCES] = {0};
        while (run_step(r, sequences, rule ? rule->id : "the reference")) {
        }
    }
}

#endif
