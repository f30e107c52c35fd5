/* Cuts a group into chains, and binds what each reads and writes. */
#include "device/cuda/emit.h"

static bool is_cache_write(kerf_op op) { return op == KERF_OP_KEY_WRITE || op == KERF_OP_VALUE_WRITE; }
static bool is_sink(kerf_op op) { return op == KERF_OP_QUANTIZE || is_cache_write(op); }

static bool is_pairwise(kerf_op op) {
    return op == KERF_OP_ADD || op == KERF_OP_MUL || op == KERF_OP_SILU_MUL || op == KERF_OP_GELU_MUL ||
           op == KERF_OP_SIGMOID_MUL;
}

static bool is_middle(kerf_op op) {
    return is_pairwise(op) || op == KERF_OP_GAIN || op == KERF_OP_SCALE || op == KERF_OP_SILU || op == KERF_OP_GELU ||
           op == KERF_OP_SOFTCAP || op == KERF_OP_ROPE;
}

static bool is_stored(const kerf_cuda_emission *e, const kerf_node *node) {
    return e->plan->places[node - e->plan->graph->nodes].offset != KERF_NOT_STORED;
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

static bool is_bare_product(const kerf_cuda_chain *chain) { return chain && kerf_op_is_matmul(chain->last->op); }

/* Of two products, the second joins the first's chain. */
static bool join_gate(kerf_cuda_emission *e, const kerf_node *node) {
    kerf_cuda_chain *gate = ending_in(e, node->inputs[0]), *up = ending_in(e, node->inputs[1]);
    if (!is_pairwise(node->op) || !is_bare_product(gate) || !is_bare_product(up) || gate == up ||
        gate->last->width != node->width)
        return false;
    gate->partner = up->source, gate->middle = gate->last = node;
    *up = e->chains[--e->chain_count];
    return true;
}

static bool can_extend(const kerf_cuda_emission *e, const kerf_cuda_chain *chain, const kerf_node *node) {
    return !is_stored(e, chain->last) && (is_sink(node->op) || (is_middle(node->op) && !chain->middle));
}

/* A chain's own value is as wide as the node's, so a gate of one value can only be an operand. */
static bool place_node(kerf_cuda_emission *e, const kerf_group *group, const kerf_node *node) {
    const bool has_narrow_gate = is_pairwise(node->op) && e->plan->graph->nodes[node->inputs[0]].width != node->width;
    uint32_t inside = 0, own = has_narrow_gate;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (in_group(group, node->inputs[i])) inside++, own = i;
    if (inside > 1) return join_gate(e, node);
    kerf_cuda_chain *chain = inside ? ending_in(e, node->inputs[own]) : NULL;
    if (inside && (!chain || is_sink(chain->last->op) || (own ? !is_pairwise(node->op) : has_narrow_gate)))
        return false;
    if (!chain || !can_extend(e, chain, node)) {
        if (e->chain_count == KERF_CUDA_CHAINS) return false;
        chain = &e->chains[e->chain_count++];
        *chain = (kerf_cuda_chain){.first = node, .input = node->inputs[own]};
        if (!is_sink(node->op) && !is_middle(node->op)) chain->source = node;
    }
    if (is_middle(node->op)) chain->middle = node, chain->operand = node->inputs[!own], chain->swapped = own;
    chain->last = node;
    return true;
}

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

static void bind_source(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *source = chain->source;
    if (source->op == KERF_OP_EXPERT_LINEAR || source->op == KERF_OP_EXPERT_SUM)
        args->route = rows_of(e, source->inputs[1]);
    if (source->op == KERF_OP_ROPE_ANGLES) {
        const size_t rope = source->params.rope;
        args->vectors[0] = e->gpu->frequencies ? e->gpu->frequencies[rope] : 0;
        args->number = e->plan->graph->ropes[rope].gain;
    } else if (source->op == KERF_OP_ATTENTION) {
        args->past = bind_cache(args, e, source);
        args->number = source->params.scale;
    } else if (source->op == KERF_OP_GATED_DELTA) {
        args->matrices[0] = weight_at(e, source, 0), args->vectors[0] = weight_at(e, source, 1);
        args->number = source->params.eps;
        for (size_t i = 0; i < 2; i++) e->launch->args.gates[i] = rows_of(e, source->inputs[1 + i]);
    } else if (source->op == KERF_OP_SLICE) {
        args->in.address += source->params.offset * sizeof(float);
    } else if (source->op == KERF_OP_RMS_NORM || source->op == KERF_OP_LAYER_NORM || source->op == KERF_OP_ROUTE) {
        args->vectors[0] = weight_at(e, source, 0), args->vectors[1] = weight_at(e, source, 1);
        args->number = source->params.eps;
    } else {
        args->matrices[0] = weight_at(e, source, 0), args->matrices[1] = weight_at(e, chain->partner, 0);
        args->vectors[0] = weight_at(e, source, 1), args->vectors[1] = weight_at(e, chain->partner, 1);
    }
}

static void bind(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *middle = chain->middle, *last = chain->last;
    if (chain->first->input_count) args->in = rows_of(e, chain->input);
    if (chain->source) bind_source(args, e, chain);
    if (middle && middle->input_count > 1 && !chain->partner) args->operand = rows_of(e, chain->operand);
    if (middle && middle->weight_count) args->operand.address = weight_at(e, middle, 0);
    if (middle) args->factor = middle->params.scale;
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
        if (is_stored(e, node) && !ending_in(e, group->nodes[i]))
            return kerf_fail(err, KERF_E_FORMAT, "the GPU's emitters cannot keep the inner value '%s'", node->id);
    }
    for (uint32_t i = 0; i < e->chain_count; i++) bind(&e->launch->args.chains[i], e, &e->chains[i]);
    return KERF_OK;
}

bool kerf_cuda_writes_codes(const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    return is_cache_write(chain->last->op) && e->gpu->kv_type == KERF_Q8_0;
}

static const char *operand_kind(const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *middle = chain->middle;
    if (chain->partner) return "partner";
    if (middle->weight_count) return kerf_cuda_weight_of(e, middle)->rows == middle->width ? "row" : "single";
    if (!is_pairwise(middle->op)) return "none";
    return e->plan->graph->nodes[chain->operand].width == middle->width ? "row" : "single";
}

void kerf_cuda_print_middle(kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *middle = chain->middle;
    if (!middle)
        kerf_buffer_puts(&e->constants, "Middle<Op::none>");
    else if (middle->op == KERF_OP_ROPE)
        kerf_buffer_printf(&e->constants, "Middle<Op::rope, Operand::none, 0, %u, %u>", middle->params.head_dim,
                           e->plan->graph->nodes[chain->operand].width / 2);
    else
        kerf_buffer_printf(&e->constants, "Middle<Op::%s, Operand::%s, %d>", kerf_ops[middle->op].name,
                           operand_kind(e, chain), chain->swapped);
}

void kerf_cuda_print_sink(kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_node *last = chain->last;
    if (is_cache_write(last->op))
        kerf_buffer_printf(&e->constants, "CacheSink<%s, %u, %u>", kerf_dtypes[e->gpu->kv_type].name,
                           e->plan->graph->nodes[last->inputs[0]].width, last->params.head_dim);
    else if (is_stored(e, last))
        kerf_buffer_printf(&e->constants, "RowSink<%s, %u, %u>", kerf_format_names[last->format], last->width,
                           kerf_node_headroom(last));
    else
        kerf_buffer_puts(&e->constants, "NoSink");
}

void kerf_cuda_define_ending(kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    kerf_buffer_puts(&e->constants, "#define MIDDLE ");
    kerf_cuda_print_middle(e, chain);
    kerf_buffer_puts(&e->constants, "\n#define SINK ");
    kerf_cuda_print_sink(e, chain);
    kerf_buffer_puts(&e->constants, "\n");
}
