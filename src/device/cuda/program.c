/* From a group to its launch. */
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

kerf_status kerf_cuda_bind(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    kerf_cuda_emission e = {
        .gpu = gpu, .cuda = (kerf_cuda *)gpu, .plan = plan, .group = &plan->groups[group], .launch = launch};
    *e.launch = (kerf_cuda_launch){
        .grid = {1, 1, 1},
        .args = {.step = gpu->table.address, .stamp = gpu->stamps.address + group * sizeof(uint64_t)},
    };
    const kerf_status status = emit(&e, e.group, err);
    kerf_buffer_free(&e.constants);
    return status;
}
