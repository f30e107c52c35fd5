/* Binding a plan to kernels, and running it. */
#include <string.h>

#include "base/buffer.h"
#include "base/os/clock.h"
#include "device/cpu/emit/lora.h"

typedef struct {
    kerf_program head;
    const kerf_cpu_launch *launches[]; /* one a group */
} cpu_program;

static const kerf_cpu_emitter *find_emitter(const char *name) {
    static const struct {
        const char *name;
        const kerf_cpu_emitter *emitter;
    } names[] = {
        {"copy_rows", &kerf_cpu_tiles},     {"rowwise", &kerf_cpu_tiles},
        {"linear", &kerf_cpu_tiles},        {"gated_linear", &kerf_cpu_tiles},
        {"attention", &kerf_cpu_attention}, {"experts", &kerf_cpu_experts},
        {"recurrent", &kerf_cpu_recurrent}, {"gathered", &kerf_cpu_gathered},
        {"select", &kerf_cpu_select},       {"self_attention", &kerf_cpu_self_attention},
        {"lora", &kerf_cpu_lora},
    };
    for (size_t i = 0; i < KERF_COUNT(names); i++)
        if (strcmp(names[i].name, name) == 0) return names[i].emitter;
    return NULL;
}

kerf_status kerf_cpu_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    const kerf_rule *rule = group->rule;
    const kerf_cpu_emitter *emitter = find_emitter(rule->emitter);
    if (!emitter) return kerf_fail(err, KERF_E_FORMAT, "the CPU has no emitter '%s'", rule->emitter);
    if (rule->kernel_count == 0) {
        const kerf_op op = kerf_group_node(plan, group, 0)->op;
        if ((kerf_op_is(op, KERF_CLASS_LOOKUP) || op == KERF_OP_GATHER) && group->node_count == 1 &&
            rule->copies.kind == KERF_REPEAT_PER_ROW)
            return emitter->check(plan, group, KERF_FAMILY_ROWS, err);
        return kerf_fail(err, KERF_E_FORMAT,
                         "with no kernel, a rule is one lookup or gather with copies = \"per_row\"");
    }
    KERF_TRY(kerf_repeat_check(plan, group, true, err));
    const kerf_cpu_family *family = kerf_cpu_family_named(rule->kernels[0]);
    if (!family) return kerf_fail(err, KERF_E_FORMAT, "the CPU has no kernel family '%s'", rule->kernels[0]);
    if (family->changes_bits && rule->numerics != KERF_NUMERICS_DIFFERS)
        return kerf_fail(err, KERF_E_FORMAT, "'%s' changes the bits, so its numerics must be \"differs\"",
                         family->name);
    return emitter->check(plan, group, family->kind, err);
}

static kerf_status find_kernel(kerf_cpu_kernel *out, const kerf_cpu *cpu, const kerf_launch *launch, kerf_error *err) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT];
    for (size_t i = kerf_cpu_kernels(kernels, cpu->features, &launch->problem); i-- > 0;)
        if (kerf_pick_equal(kernels[i].sibling.pick, launch->chosen.pick)) return *out = kernels[i], KERF_OK;
    return kerf_fail(err, KERF_E_DEVICE, "this processor cannot run the kernel picked for '%s'", launch->problem.op);
}

kerf_status kerf_cpu_fit_scratch(kerf_cpu *cpu, size_t bytes, uint32_t threads, kerf_error *err) {
    bytes = kerf_round_up(KERF_MAX(bytes, KERF_MATMUL_SCRATCH), 4096);
    if (bytes * threads > cpu->scratch.size) {
        kerf_region larger = {0};
        KERF_TRY(kerf_region_map(&larger, bytes * threads, "scratch memory", err));
        kerf_region_unmap(&cpu->scratch);
        cpu->scratch = larger;
    }
    cpu->scratch_bytes = bytes;
    return KERF_OK;
}

static bool reserve_calls(kerf_cpu *cpu, const kerf_plan *plan) {
    size_t most = 0;
    for (uint32_t g = 0; g < plan->group_count; g++)
        most += g < plan->tail ? kerf_repeat_most_calls(plan->groups[g].rule, plan->max_rows) : KERF_READ_PARTS;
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
        if (rule->kernel_count) KERF_TRY(find_kernel(&binding.kernel, cpu, binding.group->picks, err));
        program->launches[g] = find_emitter(rule->emitter)->emit(&binding);
        if (!program->launches[g]) return kerf_fail_memory(err);
        scratch_bytes = KERF_MAX(scratch_bytes, program->launches[g]->scratch_bytes);
    }
    *out = &program->head;
    return kerf_cpu_fit_scratch(cpu, scratch_bytes, device->threads, err);
}

static void list_rows(kerf_cpu *cpu, const kerf_step *step) {
    cpu->read_part_count = kerf_read_parts(cpu->read_parts, step);
    cpu->query_block_count = 0;
    KERF_EACH_ROW(at, step) {
        cpu->rows[at.row] = at;
        cpu->row_adapters[at.row] = at.span->adapter;
        if (at.index == 0) cpu->span_starts[at.span - step->spans] = at.row;
        if (at.index % KERF_ATTENTION_TOKENS == 0) cpu->query_blocks[cpu->query_block_count++] = at;
    }
}

typedef struct {
    kerf_cpu *cpu;
    const kerf_cpu_launch *launch;
} caller;

/* Appends a phase to the step's job. */
static void add_phase(const caller *c, const kerf_call *part) {
    kerf_cpu_call *call = &c->cpu->calls[c->cpu->call_count];
    *call = (kerf_cpu_call){c->cpu, c->launch, .part = *part};
    c->cpu->phases[c->cpu->call_count++] =
        (kerf_phase){c->launch->run, call, c->launch->divide(call), c->launch->upcoming};
}

static kerf_status add_call(void *user, const kerf_call *part, kerf_error *err) {
    (void)err;
    kerf_device *device = &((caller *)user)->cpu->device;
    add_phase(user, part);
    ++*(part->kind == KERF_CALL_COPY ? &device->copies : &device->launches);
    return KERF_OK;
}

static kerf_status add_calls(caller c, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    kerf_cpu *cpu = c.cpu;
    const kerf_rule *rule = plan->groups[group].rule;
    if (!rule->kernel_count) {
        add_phase(&c, &(kerf_call){.rows = cpu->step->rows}); /* one phase makes all the rows' copies */
        cpu->device.copies += cpu->step->rows;
        return KERF_OK;
    }
    if (group < plan->tail) return kerf_repeat_expand(rule, cpu->step, add_call, &c, err);
    for (uint32_t i = 0; i < cpu->read_part_count; i++) add_phase(&c, &cpu->read_parts[i]);
    cpu->device.launches++;
    return KERF_OK;
}

/* `times` comes in with the count of calls up to each group's end. */
static void run_timed(kerf_cpu *cpu, uint64_t *times, uint32_t count) {
    uint64_t before = kerf_now_ns();
    kerf_thread_pool_run(cpu->device.pool, cpu->phases, cpu->call_count, cpu->call_ends);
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
    KERF_TRY(kerf_step_check(step, plan, &cpu->workspace, err));
    cpu->step = step;
    if (plan->section == KERF_BODY) {
        if (plan->hidden_output != KERF_NO_NODE) cpu->body_output = plan->places[plan->hidden_output];
        list_rows(cpu, step);
    }
    uint64_t *times = step->group_ns ? step->group_ns + first : NULL;
    cpu->call_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        KERF_TRY(add_calls((caller){cpu, p->launches[first + i]}, plan, first + i, err));
        if (times) times[i] = cpu->call_count;
    }
    if (count == 0) return KERF_OK;
    if (times)
        run_timed(cpu, times, count);
    else
        kerf_thread_pool_run(cpu->device.pool, cpu->phases, cpu->call_count, NULL);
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

/* Kernels read whole blocks of 32 columns, so a row is filled out with zeros. */
kerf_status kerf_cpu_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                         const void *from, kerf_error *err) {
    (void)err;
    const uint32_t width = width_of(program, node);
    for (uint32_t r = 0; r < rows; r++) {
        float *row = (float *)row_of(device, program, node, r);
        memcpy(row, (const char *)from + r * kerf_wire_stride(width), width * sizeof *row);
        memset(row + width, 0, (kerf_round_up(width, KERF_Q8_BLOCK) - width) * sizeof *row);
    }
    return KERF_OK;
}

void kerf_cpu_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows) {
    memset(row_of(device, program, node, 0), 0xff, rows * program->plan->places[node].stride);
}
