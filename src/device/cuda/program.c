/* From a group to its launch. */
#include <string.h>

#include "device/cuda/emit/emit.h"
#include "plan/repeat.h"

static const kerf_cuda_emitter *find_emitter(const char *name) {
    static const struct {
        const char *name;
        const kerf_cuda_emitter *emitter;
    } names[] = {
        {"rowwise", &kerf_cuda_rowwise}, {"linear", &kerf_cuda_matmuls},      {"route", &kerf_cuda_route},
        {"experts", &kerf_cuda_experts}, {"attention", &kerf_cuda_attention}, {"state", &kerf_cuda_state},
    };
    for (size_t i = 0; i < KERF_COUNT(names); i++)
        if (strcmp(names[i].name, name) == 0) return names[i].emitter;
    return NULL;
}

kerf_status kerf_cuda_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    const kerf_rule *rule = group->rule;
    const kerf_cuda_emitter *emitter = find_emitter(rule->emitter);
    if (!emitter) return kerf_fail(err, KERF_E_FORMAT, "the GPU has no emitter '%s'", rule->emitter);
    KERF_TRY(kerf_repeat_check(plan, group, false, err));
    const kerf_cuda_variant *variant = kerf_cuda_first_variant(rule->kernels[0]);
    if (!variant) return kerf_fail(err, KERF_E_FORMAT, "the GPU has no kernel family '%s'", rule->kernels[0]);
    kerf_cuda_candidate candidate = {plan, group, .form = variant->form};
    KERF_TRY(kerf_chains_find(&candidate.chains, plan, group, err));
    return emitter->check(&candidate, err);
}

kerf_status kerf_cuda_bind(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err) {
    kerf_cuda_emission e = {gpu, (kerf_cuda *)gpu, plan, &plan->groups[group], .launch = launch};
    const kerf_rule *rule = e.group->rule;
    e.variant = kerf_cuda_picked(e.cuda, e.group->picks);
    if (!e.variant)
        return kerf_fail(err, KERF_E_DEVICE, "this card cannot run the kernel picked for '%s'", rule->kernels[0]);
    *e.launch = (kerf_cuda_launch){
        .grid = {1, 1, 1},
        .args = {.step = gpu->table.address, .stamp = gpu->stamps.address + group * sizeof(uint64_t)},
    };
    KERF_TRY(kerf_chains_find(&e.chains, plan, e.group, err));
    kerf_cuda_bind_chains(&e);
    const kerf_status status = find_emitter(rule->emitter)->emit(&e, err);
    kerf_buffer_free(&e.constants);
    return status;
}
