#include "plan/repeat.h"

static bool copies_fit(bool is_per_row, bool has_copies, bool are_snapshots, bool any_rows) {
    return has_copies ? is_per_row && are_snapshots : !is_per_row || any_rows;
}

kerf_status kerf_repeat_check(const kerf_plan *plan, const kerf_group *group, bool any_rows, kerf_error *err) {
    const kerf_rule *rule = group->rule;
    const kerf_repeat_kind repeat = rule->repeat.kind, copies = rule->copies.kind;
    if (rule->kernel_count != 1) return kerf_fail(err, KERF_E_FORMAT, "an emitter launches one kernel");
    if (!kerf_op_has_state(kerf_group_node(plan, group, 0)->op) && (repeat != KERF_REPEAT_ONCE || copies))
        return kerf_fail(err, KERF_E_FORMAT, "a kernel with no state is launched once, with no copies");
    bool fits = repeat != KERF_REPEAT_PER_ROW_BUT_LAST && (repeat != KERF_REPEAT_CHUNK || any_rows) &&
                copies_fit(repeat == KERF_REPEAT_PER_ROW, copies, copies == KERF_REPEAT_PER_ROW_BUT_LAST, any_rows);
    for (uint32_t i = 0; i < rule->selector_count; i++) {
        const kerf_selector *s = &rule->selectors[i];
        fits &= s->launch_count == 1 && s->launches->repeat != KERF_RUN_PER_SEQ_ROW_BUT_LAST &&
                copies_fit(s->launches->repeat == KERF_RUN_PER_ROW, s->copies,
                           s->copies == KERF_RUN_PER_SEQ_ROW_BUT_LAST, any_rows);
    }
    if (fits) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     any_rows ? "each row must be launched once, and copies can only be a snapshot after each per_row "
                                "launch but a sequence's last"
                              : "here a kernel with state is launched once, per sequence of a run, or per row "
                                "with a copy after each row but a sequence's last");
}

typedef struct {
    const kerf_step *step;
    kerf_status (*issue)(void *user, const kerf_call *call, kerf_error *err);
    void *user;
    kerf_call next;
} expansion;

/* Launches the next `rows` rows, `each` at a time. */
static kerf_status issue_rows(expansion *x, uint32_t rows, uint32_t each, bool copies, kerf_error *err) {
    kerf_call *call = &x->next;
    for (; rows > 0; rows -= call->rows) {
        call->rows = KERF_MIN(each, rows);
        call->kind = copies ? KERF_CALL_LAUNCH_BEFORE_COPY : KERF_CALL_LAUNCH;
        KERF_TRY(x->issue(x->user, call, err));
        call->kind = KERF_CALL_COPY;
        if (copies && call->first.index < kerf_snapshot_count(call->first.span)) KERF_TRY(x->issue(x->user, call, err));
        kerf_row_advance(&call->first, x->step, call->rows);
    }
    return KERF_OK;
}

static kerf_status issue_run(expansion *x, const kerf_rule *rule, kerf_run run, kerf_error *err) {
    const kerf_selector *selector = kerf_rule_select(rule, run);
    if (!selector)
        return kerf_fail(err, KERF_E_ARGUMENT, "rule '%s' has no selector for a run of %ux%u", rule->id, run.k, run.n);
    const kerf_run_repeat repeat = selector->launches->repeat;
    x->next.extent = repeat == KERF_RUN_ONCE      ? KERF_WHOLE_RUN
                     : repeat == KERF_RUN_PER_SEQ ? KERF_WHOLE_SPAN
                                                  : KERF_SOME_ROWS;
    const uint32_t each = repeat == KERF_RUN_ONCE ? run.k * run.n : repeat == KERF_RUN_PER_SEQ ? run.k : 1;
    return issue_rows(x, run.k * run.n, each, selector->copies, err);
}

kerf_status kerf_repeat_expand(const kerf_rule *rule, const kerf_step *step,
                               kerf_status (*issue)(void *user, const kerf_call *call, kerf_error *err), void *user,
                               kerf_error *err) {
    const kerf_repeat repeat = rule->repeat;
    expansion x = {step, issue, user, {.extent = KERF_WHOLE_STEP, .first.span = step->spans, .rows = step->rows}};
    if (repeat.kind == KERF_REPEAT_ONCE) return issue(user, &x.next, err);
    x.next.extent = KERF_SOME_ROWS;
    if (repeat.kind != KERF_REPEAT_PER_RUN)
        return issue_rows(&x, step->rows, repeat.kind == KERF_REPEAT_CHUNK ? repeat.chunk : 1, rule->copies.kind, err);
    if (step->run_count == 0) return kerf_fail(err, KERF_E_ARGUMENT, "rule '%s' needs the step's runs", rule->id);
    for (; x.next.run < step->run_count; x.next.run++) KERF_TRY(issue_run(&x, rule, step->runs[x.next.run], err));
    return KERF_OK;
}

uint32_t kerf_read_parts(kerf_call out[KERF_READ_PARTS], const kerf_step *step) {
    enum { LEAST_GAP = 16 }; /* each part reads the weights again, which takes about as long as this many rows */
    uint32_t count = 0, end = 0;
    KERF_EACH_ROW(at, step) {
        if (kerf_row_position(&at) < at.span->first_read && at.row + 1 < step->rows) continue;
        if (count == 0 || (at.row - end >= LEAST_GAP && count < KERF_READ_PARTS))
            out[count++] = (kerf_call){.extent = KERF_SOME_ROWS, .first = at};
        end = at.row + 1;
        out[count - 1].rows = end - out[count - 1].first.row;
    }
    return count;
}

bool kerf_repeat_is_regular(uint32_t *runs, const kerf_plan *plan, const kerf_step *step) {
    *runs = 0;
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        if (group->rule->repeat.kind == KERF_REPEAT_ONCE) continue;
        if (group->rule->repeat.kind != KERF_REPEAT_PER_RUN) return false;
        *runs = step->run_count;
        for (uint32_t r = 0; r < step->run_count; r++) {
            const kerf_selector *selector = kerf_rule_select(group->rule, step->runs[r]);
            if (!selector || selector->launches->repeat != KERF_RUN_ONCE) return false;
        }
    }
    return true;
}
