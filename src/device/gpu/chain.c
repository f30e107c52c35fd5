#include "device/gpu/chain.h"

static bool is_store(kerf_op op) {
    return kerf_op_is(op, KERF_CLASS_QUANTIZE) || kerf_op_is(op, KERF_CLASS_CACHE_WRITE);
}
static bool is_epilogue_op(kerf_op op) {
    return kerf_op_is(op, KERF_CLASS_ELEMENTWISE) || kerf_op_is(op, KERF_CLASS_ROPE);
}
static bool is_binary(kerf_op op) { return kerf_op_is(op, KERF_CLASS_ELEMENTWISE) && kerf_ops[op].inputs == 2; }
static bool is_bare_matmul(const kerf_chain *chain) { return chain && kerf_op_is_matmul(chain->last->op); }

static kerf_chain *chain_ending_in(kerf_chains *chains, const kerf_node *node) {
    for (uint32_t i = 0; i < chains->count; i++)
        if (chains->items[i].last == node) return &chains->items[i];
    return NULL;
}

/* A node that reads two matmuls makes one chain of theirs. */
static bool join_matmuls(kerf_chains *chains, const kerf_graph *graph, const kerf_node *node, bool is_stored) {
    kerf_chain *gate = chain_ending_in(chains, &graph->nodes[node->inputs[0]]);
    kerf_chain *up = chain_ending_in(chains, &graph->nodes[node->inputs[1]]);
    if (!is_binary(node->op) || !is_bare_matmul(gate) || !is_bare_matmul(up) || gate == up ||
        gate->last->width != node->width)
        return false;
    gate->up = up->source, gate->epilogue_op = gate->last = node, gate->is_stored = is_stored;
    *up = chains->items[--chains->count];
    return true;
}

static bool can_extend(const kerf_chain *chain, kerf_op op) {
    return !chain->is_stored && (is_store(op) || (is_epilogue_op(op) && !chain->epilogue_op));
}

/* A chain's own value is as wide as the node's, so an input that is broadcast can only be an operand. */
static bool place_node(kerf_chains *chains, const kerf_graph *graph, const kerf_node *node, const kerf_flow *flow) {
    const bool broadcasts = kerf_node_broadcasts(graph, node, 0);
    uint32_t inside = 0, own = broadcasts;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (flow->sources[i] != KERF_OUTSIDE) inside++, own = i;
    if (inside > 1) return join_matmuls(chains, graph, node, flow->is_stored);
    kerf_chain *chain = inside ? chain_ending_in(chains, &graph->nodes[node->inputs[own]]) : NULL;
    if (inside && (!chain || is_store(chain->last->op) || (own ? !is_binary(node->op) : broadcasts))) return false;
    if (!chain || !can_extend(chain, node->op)) {
        if (chains->count == KERF_CHAIN_LIMIT) return false;
        chain = &chains->items[chains->count++];
        *chain = (kerf_chain){.first = node, .input = node->inputs[own]};
        if (!is_store(node->op) && !is_epilogue_op(node->op)) chain->source = node;
    }
    if (is_epilogue_op(node->op)) chain->epilogue_op = node, chain->operand = node->inputs[!own], chain->swapped = own;
    chain->last = node, chain->is_stored = flow->is_stored;
    return true;
}

kerf_status kerf_chains_find(kerf_chains *out, const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    out->count = 0;
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        if (!place_node(out, plan->graph, node, &group->flow[i]))
            return kerf_fail(err, KERF_E_FORMAT, "the GPU's emitters cannot fuse '%s' there", node->id);
    }
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        if (group->flow[i].is_stored && !chain_ending_in(out, node))
            return kerf_fail(err, KERF_E_FORMAT, "the GPU's emitters cannot keep the inner value '%s'", node->id);
    }
    return KERF_OK;
}
