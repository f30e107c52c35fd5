/* Cuts a group into chains, and binds what each reads and writes. */
#include "device/cuda/emit.h"

static bool is_cache_write(kerf_op op) { return op == KERF_OP_KEY_WRITE || op == KERF_OP_VALUE_WRITE; }
static bool is_sink(kerf_op op) { return op == KERF_OP_QUANTIZE || is_cache_write(op); }

static bool is_middle(kerf_op op) {
    return op == KERF_OP_ADD || op == KERF_OP_SCALE || op == KERF_OP_SILU_MUL || op == KERF_OP_GELU ||
           op == KERF_OP_ROPE;
}

static const kerf_place *place_of(const kerf_cuda_emission *e, const kerf_node *node) {
    return &e->plan->places[node - e->plan->graph->nodes];
}

static bool in_group(const kerf_group *group, uint32_t node) {
    for (uint32_t i = 0; i < group->node_count; i++)
        if (group->nodes[i] == node) return true;
    return false;
}

static kerf_cuda_chain *ending_in(kerf_cuda_emission *e, uint32_t node) {
    for (uint32_t i = 0; i < e->chain_count; i++)
        if (e->chains[i].last == &e->plan->graph->nodes[node]) return &e->chains[i];
    return NULL;
}

static bool is_bare_product(const kerf_cuda_chain *chain) { return chain && chain->last->op == KERF_OP_LINEAR; }

/* Of two products, the second joins the first's chain. */
static bool join_gate(kerf_cuda_emission *e, const kerf_node *node) {
    kerf_cuda_chain *gate = ending_in(e, node->inputs[0]), *up = ending_in(e, node->inputs[1]);
    if (node->op != KERF_OP_SILU_MUL || !is_bare_product(gate) || !is_bare_product(up) || gate == up) return false;
    gate->partner = up->source, gate->middle = gate->last = node;
    *up = e->chains[--e->chain_count];
    return true;
}

static bool place_node(kerf_cuda_emission *e, const kerf_group *group, const kerf_node *node) {
    uint32_t inside = 0, own = 0;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (in_group(group, node->inputs[i])) inside++, own = i;
    if (inside > 1) return join_gate(e, node);
    kerf_cuda_chain *chain = NULL;
    if (inside == 1) {
        chain = ending_in(e, node->inputs[own]);
        if (!chain || is_sink(chain->last->op) || (own > 0 && node->op != KERF_OP_ADD)) return false;
        if (!is_sink(node->op) && (!is_middle(node->op) || chain->middle)) return false;
    } else {
        if (e->chain_count == KERF_CUDA_CHAINS) return false;
        chain = &e->chains[e->chain_count++];
        *chain = (kerf_cuda_chain){.first = node, .source = is_sink(node->op) || is_middle(node->op) ? NULL : node};
    }
    if (is_middle(node->op)) chain->middle = node, chain->operand = node->inputs[!own];
    chain->last = node;
    return true;
}

static kerf_cuda_rows rows_of(const kerf_cuda_emission *e, uint32_t node) {
    const kerf_place place = e->plan->places[node];
    return (kerf_cuda_rows){e->cuda->arenas[e->plan->section].address + place.offset, place.stride};
}

static kerf_cuda_address weight_at(const kerf_cuda_emission *e, const kerf_node *node, uint32_t i) {
    return e->cuda->weights && node && i < node->weight_count ? e->cuda->weights[node->weights[i]] : 0;
}

static kerf_cuda_rows bind_cache(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_node *node) {
    const uint32_t index = (uint32_t)node->params[KERF_PARAM_CACHE];
    const kerf_cache *cache = &e->plan->graph->caches[index];
    kerf_cuda_rows pages = kerf_cuda_cache(e->cuda, e->plan->graph, index);
    if (node->op == KERF_OP_VALUE_WRITE) pages.address += pages.stride / cache->heads / 2;
    args->cache_group = cache->group;
    return pages;
}

static void bind_source(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *source = chain->source;
    if (source->op == KERF_OP_ROPE_ANGLES) {
        const size_t rope = (size_t)source->params[KERF_PARAM_ROPE];
        args->vectors[0] = e->cuda->frequencies ? e->cuda->frequencies[rope] : 0;
        args->number = e->plan->graph->ropes[rope].gain;
    } else if (source->op == KERF_OP_ATTENTION) {
        args->operand = bind_cache(args, e, source);
        args->number = (float)source->params[KERF_PARAM_SCALE];
    } else if (source->op == KERF_OP_RMS_NORM || source->op == KERF_OP_LAYER_NORM) {
        args->vectors[0] = weight_at(e, source, 0), args->vectors[1] = weight_at(e, source, 1);
        args->number = (float)source->params[KERF_PARAM_EPS];
    } else {
        args->matrices[0] = weight_at(e, source, 0), args->matrices[1] = weight_at(e, chain->partner, 0);
        args->vectors[0] = weight_at(e, source, 1), args->vectors[1] = weight_at(e, chain->partner, 1);
    }
}

static void bind(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *middle = chain->middle, *last = chain->last;
    if (chain->first->input_count) args->in = rows_of(e, chain->first->inputs[0]);
    if (chain->source) bind_source(args, e, chain);
    if (middle && middle->input_count > 1 && !chain->partner) args->operand = rows_of(e, chain->operand);
    if (middle) args->factor = (float)middle->params[KERF_PARAM_SCALE];
    args->out =
        is_cache_write(last->op) ? bind_cache(args, e, last) : rows_of(e, (uint32_t)(last - e->plan->graph->nodes));
}

kerf_status kerf_cuda_find_chains(kerf_cuda_emission *e, const kerf_group *group, kerf_error *err) {
    const kerf_node *nodes = e->plan->graph->nodes;
    for (uint32_t i = 0; i < group->node_count; i++)
        if (!place_node(e, group, &nodes[group->nodes[i]]))
            return kerf_fail(err, KERF_E_FORMAT, "the GPU's emitters cannot fuse '%s' there",
                             nodes[group->nodes[i]].id);
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = &nodes[group->nodes[i]];
        if (place_of(e, node)->offset != KERF_NOT_STORED && !ending_in(e, group->nodes[i]))
            return kerf_fail(err, KERF_E_FORMAT, "the GPU's emitters cannot keep the inner value '%s'", node->id);
    }
    for (uint32_t i = 0; i < e->chain_count; i++) bind(&e->launch->args.chains[i], e, &e->chains[i]);
    return KERF_OK;
}

void kerf_cuda_print_middle(kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *middle = chain->middle;
    if (middle && middle->op == KERF_OP_ROPE)
        kerf_buffer_printf(&e->constants, "Middle<Op::rope, %u, %u>", (uint32_t)middle->params[KERF_PARAM_HEAD_DIM],
                           e->plan->graph->nodes[chain->operand].width / 2);
    else
        kerf_buffer_printf(&e->constants, "Middle<Op::%s>", middle ? kerf_op_names[middle->op] : "none");
}

void kerf_cuda_print_sink(kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *last = chain->last;
    if (is_cache_write(last->op))
        kerf_buffer_printf(&e->constants, "CacheSink<%s, %u, %u>", kerf_dtypes[e->cuda->kv_type].name,
                           e->plan->graph->nodes[last->inputs[0]].width, (uint32_t)last->params[KERF_PARAM_HEAD_DIM]);
    else
        kerf_buffer_printf(&e->constants, "RowSink<%s, %u>", kerf_format_names[last->format], last->width);
}
