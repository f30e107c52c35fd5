#include "device/cpu/calls.h"

static bool can_issue_selector(const kerf_selector *s) {
    if (s->launch_count != 1 || s->launches->repeat == KERF_RUN_PER_SEQ_ROW_BUT_LAST) return false;
    return s->copies == KERF_RUN_NEVER ||
           (s->copies == KERF_RUN_PER_SEQ_ROW_BUT_LAST && s->launches->repeat == KERF_RUN_PER_ROW);
}

kerf_status kerf_cpu_check_repeats(const kerf_rule *rule, bool has_state, kerf_error *err) {
    const kerf_repeat_kind repeat = rule->repeat.kind, copies = rule->copies.kind;
    if (rule->kernel_count != 1) return kerf_fail(err, KERF_E_FORMAT, "the CPU's emitters launch one kernel");
    if (!has_state && (repeat != KERF_REPEAT_ONCE || copies != KERF_REPEAT_NEVER))
        return kerf_fail(err, KERF_E_FORMAT, "on the CPU, a kernel with no state is launched once, with no copies");
    bool can =
        repeat != KERF_REPEAT_PER_ROW_BUT_LAST &&
        (copies == KERF_REPEAT_NEVER || (copies == KERF_REPEAT_PER_ROW_BUT_LAST && repeat == KERF_REPEAT_PER_ROW));
    for (uint32_t i = 0; i < rule->selector_count; i++) can &= can_issue_selector(&rule->selectors[i]);
    if (can) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     "each row must be launched once, and copies can only be a snapshot after each per_row launch "
                     "but a sequence's last");
}

size_t kerf_cpu_most_calls(const kerf_rule *rule, uint32_t rows) {
    return rule->kernel_count == 0 || rule->repeat.kind == KERF_REPEAT_ONCE ? 1 : (size_t)2 * rows;
}

static void add(kerf_cpu *cpu, kerf_cpu_call call) {
    kerf_cpu_call *kept = &cpu->calls[cpu->call_count];
    *kept = call;
    cpu->phases[cpu->call_count++] =
        (kerf_phase){call.launch->run, kept, call.launch->cut(kept), call.launch->upcoming};
}

/* Launches the rows of `whole`, `each` at a time. */
static void add_launches(kerf_cpu *cpu, kerf_cpu_call whole, uint32_t each, bool copies) {
    kerf_cpu_call call = whole;
    for (const uint32_t end = whole.first_row + whole.rows; call.first_row < end; call.first_row += each) {
        call.rows = KERF_MIN(each, end - call.first_row);
        call.kind = copies ? KERF_CALL_LAUNCH_BEFORE_COPY : KERF_CALL_LAUNCH;
        add(cpu, call);
        cpu->device.launches++;
        if (!copies) continue;
        const kerf_cpu_rows *row = &cpu->rows[call.first_row];
        if (!kerf_cpu_has_snapshot(row->span, row->position - row->span->position)) continue;
        call.kind = KERF_CALL_COPY;
        add(cpu, call);
        cpu->device.copies++;
    }
}

static kerf_status add_runs(kerf_cpu *cpu, const kerf_rule *rule, kerf_cpu_call call, kerf_error *err) {
    const kerf_step *step = cpu->step;
    size_t rows = 0;
    for (uint32_t i = 0; i < step->run_count; i++) rows += (size_t)step->runs[i].k * step->runs[i].n;
    if (rows != step->rows)
        return kerf_fail(err, KERF_E_ARGUMENT, "the step's runs have %zu of its %u rows", rows, step->rows);
    for (const kerf_run *run = step->runs; run < step->runs + step->run_count; run++, call.first_row += call.rows) {
        const kerf_selector *selector = kerf_rule_select(rule, *run);
        if (!selector)
            return kerf_fail(err, KERF_E_ARGUMENT, "rule '%s' has no selector for a run of %ux%u", rule->id, run->k,
                             run->n);
        const kerf_run_repeat repeat = selector->launches->repeat;
        call.rows = run->k * run->n;
        const uint32_t each = repeat == KERF_RUN_ONCE ? call.rows : repeat == KERF_RUN_PER_SEQ ? run->k : 1;
        add_launches(cpu, call, each, selector->copies != KERF_RUN_NEVER);
    }
    return KERF_OK;
}

kerf_status kerf_cpu_add_calls(kerf_cpu *cpu, const kerf_rule *rule, const kerf_cpu_launch *launch, kerf_error *err) {
    const kerf_cpu_call call = {.cpu = cpu, .launch = launch, .rows = cpu->step->rows};
    const kerf_repeat repeat = rule->repeat;
    if (rule->kernel_count == 0) {
        add(cpu, call);
        cpu->device.copies += call.rows;
        return KERF_OK;
    }
    if (repeat.kind == KERF_REPEAT_PER_RUN) return add_runs(cpu, rule, call, err);
    const uint32_t each = repeat.kind == KERF_REPEAT_ONCE    ? call.rows
                          : repeat.kind == KERF_REPEAT_CHUNK ? repeat.chunk
                                                             : 1;
    add_launches(cpu, call, each, rule->copies.kind != KERF_REPEAT_NEVER);
    return KERF_OK;
}
