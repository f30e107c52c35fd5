/* From a group to its launch: the emitter that takes it, and the addresses that its chains read and write. */
#include <string.h>

#include "device/cuda/emit/emit.h"
#include "plan/repeat.h"

static const kerf_cuda_emitter *find_emitter(const char *name) {
    static const kerf_cuda_emitter *const all[] = {&kerf_cuda_rowwise, &kerf_cuda_matmuls,        &kerf_cuda_route,
                                                   &kerf_cuda_experts, &kerf_cuda_expert_row,     &kerf_cuda_attention,
                                                   &kerf_cuda_state,   &kerf_cuda_self_attention, &kerf_cuda_pool,
                                                   &kerf_cuda_lora,    &kerf_cuda_gathered};
    for (size_t i = 0; i < KERF_COUNT(all); i++)
        if (strcmp(all[i]->name, name) == 0) return all[i];
    return NULL;
}

static bool ends_prologue(kerf_op op) { return kerf_op_is_matmul(op) || kerf_op_is(op, KERF_CLASS_ATTENTION); }

/* To the chains after it, a prologue's values come from outside. */
static kerf_status find_chains(kerf_chains *prologue, kerf_chains *chains, const kerf_cuda_emitter *emitter,
                               const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    uint32_t first = 0;
    while (first < group->node_count && !ends_prologue(kerf_group_node(plan, group, first)->op)) first++;
    if (!emitter->takes_prologue || first == group->node_count) first = 0;
    kerf_flow flow[KERF_PATTERN_LIMIT];
    for (uint32_t i = first; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        flow[i] = group->flow[i];
        for (uint32_t j = 0; j < node->input_count; j++) {
            if (flow[i].sources[j] >= first) continue;
            if (!ends_prologue(node->op))
                return kerf_fail(err, KERF_E_FORMAT, "'%s' cannot read its launch's prologue", node->id);
            flow[i].sources[j] = KERF_OUTSIDE;
        }
    }
    KERF_TRY(kerf_chains_find(prologue, plan,
                              &(kerf_group){group->rule, group->nodes, group->flow, .node_count = first}, err));
    return kerf_chains_find(
        chains, plan,
        &(kerf_group){group->rule, group->nodes + first, flow + first, .node_count = group->node_count - first}, err);
}

kerf_status kerf_cuda_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    const kerf_rule *rule = group->rule;
    const kerf_cuda_emitter *emitter = find_emitter(rule->emitter);
    if (!emitter) return kerf_fail(err, KERF_E_FORMAT, "the GPU has no emitter '%s'", rule->emitter);
    KERF_TRY(kerf_repeat_check(plan, group, false, err));
    KERF_TRY(kerf_cuda_check_fp8(plan, group, err));
    const kerf_cuda_variant *variant = kerf_cuda_first_variant(rule->kernels[0]);
    if (!variant) return kerf_fail(err, KERF_E_FORMAT, "the GPU has no kernel family '%s'", rule->kernels[0]);
    kerf_cuda_candidate candidate = {plan, group, .form = variant->form};
    KERF_TRY(find_chains(&candidate.prologue, &candidate.chains, emitter, plan, group, err));
    return emitter->check(&candidate, err);
}

_Static_assert((int)KERF_CUDA_CHAINS == (int)KERF_CHAIN_LIMIT, "a launch has arguments for each chain");

static kerf_cuda_rows rows_of(const kerf_cuda_emission *e, uint32_t node) {
    return kerf_cuda_rows_at(kerf_gpu_rows_of(e->gpu, e->plan, node));
}

static kerf_cuda_address weight_at(const kerf_cuda_emission *e, const kerf_node *node, uint32_t i) {
    return e->gpu->weights && node && i < node->weight_count ? e->gpu->weights[node->weights[i]] : 0;
}

static kerf_cuda_rows bind_cache(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_node *node) {
    const uint32_t index = node->params.cache;
    const kerf_cache *cache = &e->plan->graph->caches[index];
    kerf_cuda_rows pages = kerf_cuda_rows_at(kerf_gpu_pages_of(e->gpu, e->plan->graph, index));
    if (node->op == KERF_OP_VALUE_WRITE) pages.address += pages.stride / cache->heads / 2;
    args->cache_group = cache->group;
    return pages;
}

static kerf_cuda_rows deltas_of(const kerf_cuda_emission *e, const kerf_node *node) {
    if (!node || !kerf_node_adds_lora(node)) return (kerf_cuda_rows){0};
    const kerf_cuda_rows all = rows_of(e, node->inputs[1]);
    return (kerf_cuda_rows){all.address + node->params.offset * sizeof(float), all.stride};
}

static void bind_source(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *source = chain->source;
    if (source->op == KERF_OP_EXPERT_LINEAR || source->op == KERF_OP_EXPERT_SUM ||
        (source->op == KERF_OP_REORDER && source->params.top_k))
        args->route = rows_of(e, source->inputs[1]);
    if (source->op == KERF_OP_ROPE_ANGLES) {
        const size_t rope = source->params.rope;
        args->vectors[0] = e->gpu->frequencies ? e->gpu->frequencies[rope] : 0;
        args->number = e->plan->graph->ropes[rope].gain;
    } else if (kerf_op_is(source->op, KERF_CLASS_ATTENTION)) {
        args->past = bind_cache(args, e, source);
        args->number = source->params.scale, args->vectors[0] = weight_at(e, source, 0);
    } else if (source->op == KERF_OP_GATED_DELTA || source->op == KERF_OP_SELECTIVE_SCAN) {
        args->matrices[0] = weight_at(e, source, 0), args->vectors[0] = weight_at(e, source, 1);
        args->vectors[1] = weight_at(e, source, 2), args->number = source->params.eps;
    } else if (source->op == KERF_OP_SLICE) {
        args->in.address += source->params.offset * sizeof(float);
    } else if (kerf_op_is(source->op, KERF_CLASS_NORM) || kerf_op_is(source->op, KERF_CLASS_ROUTE)) {
        args->vectors[0] = weight_at(e, source, 0), args->vectors[1] = weight_at(e, source, 1);
        args->number = source->params.eps;
    } else {
        args->matrices[0] = weight_at(e, source, 0), args->matrices[1] = weight_at(e, chain->up, 0);
        args->vectors[0] = weight_at(e, source, 1), args->vectors[1] = weight_at(e, chain->up, 1);
        args->deltas[0] = deltas_of(e, source), args->deltas[1] = deltas_of(e, chain->up);
    }
}

static bool has_more_inputs(kerf_op op) {
    return kerf_op_has_state(op) || kerf_op_is(op, KERF_CLASS_CACHE_WRITE) || op == KERF_OP_LATENT_ATTENTION ||
           op == KERF_OP_INDEXED_ATTENTION;
}

static void bind_chain(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *op = chain->epilogue_op, *last = chain->last;
    if (chain->first->input_count) args->in = rows_of(e, chain->input);
    if (has_more_inputs(chain->first->op))
        for (uint32_t i = 1; i < chain->first->input_count; i++)
            e->launch->args.inputs[i - 1] = rows_of(e, chain->first->inputs[i]);
    if (chain->source) bind_source(args, e, chain);
    if (op && op->input_count > 1 && !chain->up) args->operand = rows_of(e, chain->operand);
    if (op && op->weight_count) args->operand.address = weight_at(e, op, 0);
    if (op) args->factor = op->params.scale;
    args->out = kerf_chain_writes_cache(chain) ? bind_cache(args, e, last)
                                               : rows_of(e, (uint32_t)(last - e->plan->graph->nodes));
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
    const kerf_cuda_emitter *emitter = find_emitter(rule->emitter);
    KERF_TRY(find_chains(&e.prologue, &e.chains, emitter, plan, e.group, err));
    for (uint32_t i = 0; i < e.prologue.count; i++)
        bind_chain(&e.launch->args.chains[KERF_CUDA_PROLOGUE + i], &e, &e.prologue.items[i]);
    for (uint32_t i = 0; i < e.chains.count; i++) bind_chain(&e.launch->args.chains[i], &e, &e.chains.items[i]);
    const kerf_status status = emitter->emit(&e, err);
    kerf_buffer_free(&e.constants);
    return status;
}
