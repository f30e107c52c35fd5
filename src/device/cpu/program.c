#include "device/cpu/program.h"

#include <string.h>

#include "base/buffer.h"
#include "base/os/clock.h"
#include "device/cpu/calls.h"

typedef struct {
    kerf_program head;
    const kerf_cpu_launch *launches[]; /* one a group */
} cpu_program;

/* The first four are one function, which works out from the group's nodes what a tile needs. */
static const struct {
    const char *name;
    kerf_status (*emit)(const kerf_cpu_launch **out, const kerf_cpu_binding *binding, kerf_error *err);
} emitters[] = {
    {"copy_rows", kerf_cpu_emit_tiles},     {"rowwise", kerf_cpu_emit_tiles},       {"linear", kerf_cpu_emit_tiles},
    {"gated_linear", kerf_cpu_emit_tiles},  {"attention", kerf_cpu_emit_attention}, {"experts", kerf_cpu_emit_experts},
    {"recurrent", kerf_cpu_emit_recurrent},
};

static kerf_status find_kernel(kerf_cpu_binding *b, kerf_error *err) {
    const kerf_rule *rule = b->group->rule;
    const kerf_op op = b->plan->graph->nodes[b->group->nodes[0]].op;
    if (rule->kernel_count == 0) {
        const bool copies = op == KERF_OP_EMBEDDING || op == KERF_OP_POSITION_EMBEDDING || op == KERF_OP_GATHER;
        if (!copies || b->group->node_count != 1 || rule->copies.kind != KERF_REPEAT_PER_ROW)
            return kerf_fail(err, KERF_E_FORMAT,
                             "with no kernel, a rule is one lookup or gather with copies = \"per_row\"");
        b->kernel = (kerf_cpu_kernel){.kind = KERF_FAMILY_ROWS};
        return KERF_OK;
    }
    KERF_TRY(kerf_cpu_check_repeats(rule, kerf_op_has_state(op), err));
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    const size_t count = kerf_cpu_kernels(kernels, b->cpu->features, &b->group->picks[0].problem);
    for (size_t i = 0; i < count; i++) {
        if (!kerf_pick_equal(kernels[i].sibling.pick, b->group->picks[0].chosen.pick)) continue;
        if (kernels[i].sibling.differs && rule->numerics != KERF_NUMERICS_DIFFERS)
            return kerf_fail(err, KERF_E_FORMAT, "'%s' changes the bits, so its numerics must be \"differs\"",
                             rule->kernels[0]);
        b->kernel = kernels[i];
        return KERF_OK;
    }
    return kerf_fail(err, KERF_E_DEVICE, "this processor cannot run the kernel picked for '%s'", rule->kernels[0]);
}

static kerf_status emit(const kerf_cpu_launch **out, kerf_cpu_binding *b, kerf_error *err) {
    KERF_TRY(find_kernel(b, err));
    for (size_t i = 0; i < KERF_COUNT(emitters); i++)
        if (strcmp(emitters[i].name, b->group->rule->emitter) == 0) return emitters[i].emit(out, b, err);
    return kerf_fail(err, KERF_E_FORMAT, "the CPU has no emitter '%s'", b->group->rule->emitter);
}

static bool reserve_calls(kerf_cpu *cpu, const kerf_plan *plan) {
    size_t most = 0;
    for (uint32_t g = 0; g < plan->group_count; g++) most += kerf_cpu_most_calls(plan->groups[g].rule, plan->max_rows);
    return KERF_RESERVE(cpu->calls, cpu->call_capacity, most) && KERF_RESERVE(cpu->phases, cpu->phase_capacity, most) &&
           KERF_RESERVE(cpu->call_ends, cpu->end_capacity, most);
}

kerf_status kerf_cpu_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                             kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    cpu_program *program = kerf_arena_alloc(arena, 1, sizeof *program + plan->group_count * sizeof(kerf_cpu_launch *));
    if (!program || !reserve_calls(cpu, plan)) return kerf_fail_memory(err);
    program->head.plan = plan;
    size_t scratch_bytes = cpu->scratch_bytes;
    for (uint32_t g = 0; g < plan->group_count; g++) {
        if (kerf_plan_is_transfer(plan, g)) continue;
        kerf_cpu_binding binding = {.cpu = cpu, .plan = plan, .group = &plan->groups[g], .arena = arena};
        const kerf_rule *rule = binding.group->rule;
        const kerf_status status = emit(&program->launches[g], &binding, err);
        if (status != KERF_OK) {
            kerf_error_prefix(err, "%s:%u: rule '%s'", rule->file, rule->line, rule->id);
            return status;
        }
        scratch_bytes = KERF_MAX(scratch_bytes, program->launches[g]->scratch_bytes);
    }
    *out = &program->head;
    return kerf_cpu_fit_scratch(cpu, scratch_bytes, device->threads, err);
}

static void list_rows(kerf_cpu *cpu, const kerf_step *step) {
    uint32_t row = 0;
    cpu->stretch_count = 0;
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (uint32_t i = 0; i < span->rows; i++, row++) {
            cpu->rows[row] =
                (kerf_cpu_rows){span, row, span->position + i, KERF_MIN(KERF_ATTENTION_TOKENS, span->rows - i)};
            if (i == 0) cpu->span_starts[span - step->spans] = row;
            if (i % KERF_ATTENTION_TOKENS == 0) cpu->stretches[cpu->stretch_count++] = cpu->rows[row];
        }
}

static bool slots_fit(const kerf_cpu *cpu, const kerf_span *span) {
    const kerf_span_slots *slots = &span->slots;
    bool fit = slots->target < cpu->slot_count && (span->position == 0 || slots->source < cpu->slot_count) &&
               slots->replay <= KERF_CARRY_ROWS && (!slots->carried || span->rows <= 1 + KERF_CARRY_ROWS);
    for (uint32_t i = 0; kerf_cpu_has_snapshot(span, i); i++) fit &= slots->snapshots[i] < cpu->slot_count;
    return fit;
}

/* `times` comes in with the count of calls up to each group's end. */
static void run_timed(kerf_cpu *cpu, uint64_t *times, uint32_t count) {
    uint64_t before = kerf_now_ns();
    kerf_thread_pool_run(cpu->pool, cpu->phases, cpu->call_count, cpu->call_ends);
    /* Each end is read just after the next phase may start, so two can be out of order. */
    for (uint32_t i = 0; i < count; i++) {
        times[i] = KERF_MAX(cpu->call_ends[times[i] - 1], before) - before;
        before += times[i];
    }
}

kerf_status kerf_cpu_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err) {
    const uint32_t first = range.first, count = range.count;
    kerf_cpu *cpu = (kerf_cpu *)device;
    const cpu_program *p = (const cpu_program *)program;
    const kerf_plan *plan = program->plan;
    if (step->rows < 1 || step->rows > plan->max_rows || plan->arena_bytes > cpu->arenas[plan->section].size ||
        (plan->section == KERF_BODY && step->rows > cpu->max_rows))
        return kerf_fail(err, KERF_E_ARGUMENT, "a step of %u rows does not fit its plan or workspace", step->rows);
    cpu->step = step;
    if (plan->section == KERF_BODY) {
        for (uint32_t i = 0; plan->graph->state_count && i < step->span_count; i++)
            if (!slots_fit(cpu, &step->spans[i]))
                return kerf_fail(err, KERF_E_ARGUMENT, "span %u does not fit the workspace's %u slots", i,
                                 cpu->slot_count);
        list_rows(cpu, step);
        cpu->body_output = plan->places[plan->graph->section_start[KERF_EPILOGUE] - 1];
    }
    uint64_t *times = step->group_ns ? step->group_ns + first : NULL;
    cpu->call_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        KERF_TRY(kerf_cpu_add_calls(cpu, plan->groups[first + i].rule, p->launches[first + i], err));
        if (times) times[i] = cpu->call_count;
    }
    if (count == 0) return KERF_OK;
    if (times)
        run_timed(cpu, times, count);
    else
        kerf_thread_pool_run(cpu->pool, cpu->phases, cpu->call_count, NULL);
    return KERF_OK;
}

static uint8_t *row_of(const kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    const kerf_plan *plan = program->plan;
    return ((const kerf_cpu *)device)->arenas[plan->section].data + plan->places[node].offset +
           row * plan->places[node].stride;
}

const void *kerf_cpu_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    return row_of(device, program, node, row);
}

static uint32_t width_of(const kerf_program *program, uint32_t node) { return program->plan->graph->nodes[node].width; }

kerf_status kerf_cpu_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                           kerf_error *err) {
    (void)err;
    const size_t stride = kerf_wire_stride(width_of(program, node));
    for (uint32_t r = 0; r < rows; r++) memcpy((char *)to + r * stride, row_of(device, program, node, r), stride);
    return KERF_OK;
}

/* Kernels read whole spans, so a row is filled out with zeros. */
kerf_status kerf_cpu_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                         const void *from, kerf_error *err) {
    (void)err;
    const uint32_t width = width_of(program, node);
    for (uint32_t r = 0; r < rows; r++) {
        float *row = (float *)row_of(device, program, node, r);
        memcpy(row, (const char *)from + r * kerf_wire_stride(width), width * sizeof *row);
        memset(row + width, 0, (kerf_round_up(width, KERF_SPAN) - width) * sizeof *row);
    }
    return KERF_OK;
}

void kerf_cpu_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows) {
    memset(row_of(device, program, node, 0), 0xff, rows * program->plan->places[node].stride);
}
