/* From a plan to its launches. */
#include <string.h>

#include "device/cuda/emit.h"

static const struct {
    const char *name;
    kerf_status (*emit)(kerf_cuda_emission *e, kerf_error *err);
} emitters[] = {
    {"rowwise", kerf_cuda_emit_rows},    {"linear", kerf_cuda_emit_products},     {"route", kerf_cuda_emit_route},
    {"experts", kerf_cuda_emit_experts}, {"attention", kerf_cuda_emit_attention}, {"state", kerf_cuda_emit_state},
};

static kerf_status emit(kerf_cuda_emission *e, const kerf_group *group, kerf_error *err) {
    const kerf_rule *rule = group->rule;
    const kerf_op op = e->plan->graph->nodes[group->nodes[0]].op;
    KERF_TRY(kerf_cuda_check_repeats(rule, op == KERF_OP_CONVOLVE || op == KERF_OP_GATED_DELTA, err));
    e->variant = kerf_cuda_picked(e->cuda, &group->picks[0]);
    if (!e->variant)
        return kerf_fail(err, KERF_E_DEVICE, "this card cannot run the kernel picked for '%s'", rule->kernels[0]);
    KERF_TRY(kerf_cuda_find_chains(e, group, err));
    for (size_t i = 0; i < KERF_COUNT(emitters); i++)
        if (strcmp(emitters[i].name, rule->emitter) == 0) return emitters[i].emit(e, err);
    return kerf_fail(err, KERF_E_FORMAT, "the GPU has no emitter '%s'", rule->emitter);
}

/* Launches hold addresses, so a new workspace makes this necessary again. */
kerf_status kerf_cuda_bind(kerf_cuda *cuda, kerf_cuda_program *program, kerf_error *err) {
    const kerf_plan *plan = program->plan;
    for (uint32_t g = 0; g < plan->group_count; g++) {
        if (kerf_plan_is_transfer(plan, g)) continue;
        program->launches[g] = (kerf_cuda_launch){
            .grid = {1, 1, 1},
            .args = {.step = cuda->table.address, .stamp = cuda->stamps.address + g * sizeof(uint64_t)},
        };
        kerf_cuda_emission emission = {
            .cuda = cuda, .plan = plan, .group = &plan->groups[g], .launch = &program->launches[g]};
        const kerf_status status = emit(&emission, &plan->groups[g], err);
        kerf_buffer_free(&emission.constants);
        if (status != KERF_OK) {
            const kerf_rule *rule = plan->groups[g].rule;
            kerf_error_prefix(err, "%s:%u: rule '%s'", rule->file, rule->line, rule->id);
            return status;
        }
    }
    program->serial = ++cuda->serial;
    program->workspace_serial = cuda->workspace_serial;
    return KERF_OK;
}

kerf_status kerf_cuda_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                              kerf_error *err) {
    kerf_cuda_program *program = KERF_ARENA_NEW(arena, kerf_cuda_program, 1);
    if (!program) return kerf_fail_memory(err);
    program->plan = plan;
    program->launches = KERF_ARENA_NEW(arena, kerf_cuda_launch, plan->group_count);
    if (!program->launches) return kerf_fail_memory(err);
    *out = (kerf_program *)program;
    return kerf_cuda_bind((kerf_cuda *)device, program, err);
}
