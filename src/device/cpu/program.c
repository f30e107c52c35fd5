#include "device/cpu/program.h"

#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "device/cpu/cpu.h"

typedef struct {
    const kerf_plan *plan;
    const kerf_cpu_launch *launches[]; /* one a group */
} cpu_program;

/* The first four are one function, which works out from the group's nodes what a tile needs. */
static const struct {
    const char *name;
    kerf_status (*emit)(const kerf_cpu_launch **out, const kerf_cpu_binding *binding, kerf_error *err);
} emitters[] = {
    {"copy_rows", kerf_cpu_emit_tiles},    {"rowwise", kerf_cpu_emit_tiles},       {"linear", kerf_cpu_emit_tiles},
    {"gated_linear", kerf_cpu_emit_tiles}, {"attention", kerf_cpu_emit_attention}, {"experts", kerf_cpu_emit_experts},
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
    if (rule->kernel_count != 1 || rule->repeat.kind != KERF_REPEAT_ONCE || rule->copies.kind != KERF_REPEAT_NEVER)
        return kerf_fail(err, KERF_E_FORMAT, "the CPU's emitters launch one kernel, once, with no copies");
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

kerf_status kerf_cpu_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                             kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    cpu_program *program = kerf_arena_alloc(arena, 1, sizeof *program + plan->group_count * sizeof(kerf_cpu_launch *));
    if (!program || !KERF_RESERVE(cpu->calls, cpu->call_capacity, plan->group_count) ||
        !KERF_RESERVE(cpu->phases, cpu->phase_capacity, plan->group_count))
        return kerf_fail_memory(err);
    program->plan = plan;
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
    *out = (kerf_program *)program;
    return kerf_cpu_fit_scratch(cpu, scratch_bytes, device->threads, err);
}

static void list_rows(kerf_cpu *cpu, const kerf_step *step) {
    uint32_t row = 0;
    cpu->stretch_count = 0;
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (uint32_t i = 0; i < span->rows; i++, row++) {
            cpu->rows[row] =
                (kerf_cpu_rows){span, row, span->position + i, KERF_MIN(KERF_ATTENTION_TOKENS, span->rows - i)};
            if (i % KERF_ATTENTION_TOKENS == 0) cpu->stretches[cpu->stretch_count++] = cpu->rows[row];
        }
}

kerf_status kerf_cpu_run_groups(kerf_device *device, const kerf_program *program, const kerf_step *step, uint32_t first,
                                uint32_t count, kerf_error *err) {
    kerf_cpu *cpu = (kerf_cpu *)device;
    const cpu_program *p = (const cpu_program *)program;
    const kerf_plan *plan = p->plan;
    if (step->rows < 1 || step->rows > plan->max_rows || plan->arena_bytes > cpu->arenas[plan->section].size ||
        (plan->section == KERF_BODY && step->rows > cpu->max_rows))
        return kerf_fail(err, KERF_E_ARGUMENT, "a step of %u rows does not fit its plan or workspace", step->rows);
    cpu->step = step;
    if (plan->section == KERF_BODY) {
        list_rows(cpu, step);
        cpu->body_output = plan->places[plan->graph->section_start[KERF_EPILOGUE] - 1];
    }
    for (uint32_t i = 0; i < count; i++) {
        const kerf_cpu_launch *launch = p->launches[first + i];
        cpu->calls[i] = (kerf_cpu_call){.cpu = cpu, .launch = launch};
        cpu->phases[i] = (kerf_phase){launch->run, &cpu->calls[i], launch->cut(&cpu->calls[i]), launch->upcoming};
        if (plan->groups[first + i].rule->kernel_count)
            device->launches++;
        else
            device->copies += step->rows;
    }
    uint64_t *times = step->group_ns ? step->group_ns + first : NULL;
    const uint64_t start = times ? kerf_now_ns() : 0;
    if (count > 0) kerf_pool_run(cpu->pool, cpu->phases, count, times);
    /* Each end is read just after the next phase may start, so two can be out of order. */
    uint64_t before = start;
    for (uint32_t i = 0; times && i < count; i++) {
        times[i] = KERF_MAX(times[i], before) - before;
        before += times[i];
    }
    return KERF_OK;
}

kerf_status kerf_cpu_run(kerf_device *device, const kerf_program *program, const kerf_step *step, kerf_error *err) {
    return kerf_cpu_run_groups(device, program, step, 0, ((const cpu_program *)program)->plan->group_count, err);
}

static uint8_t *row_of(const kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    const kerf_plan *plan = ((const cpu_program *)program)->plan;
    return ((const kerf_cpu *)device)->arenas[plan->section].data + plan->places[node].offset +
           row * plan->places[node].stride;
}

const void *kerf_cpu_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    return row_of(device, program, node, row);
}

static uint32_t width_of(const kerf_program *program, uint32_t node) {
    return ((const cpu_program *)program)->plan->graph->nodes[node].width;
}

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
    memset(row_of(device, program, node, 0), 0xff, rows * ((const cpu_program *)program)->plan->places[node].stride);
}
