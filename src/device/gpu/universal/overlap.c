/* Which groups need no barrier between them. That is why a layer's query, key and value matmuls need no fusion. */
#include "device/gpu/universal/universal.h"

static bool share_bytes(const kerf_plan *plan, uint32_t a, uint32_t b) {
    const kerf_place one = plan->places[a], other = plan->places[b];
    return one.offset != KERF_NOT_STORED && other.offset != KERF_NOT_STORED &&
           one.offset < other.offset + other.stride * plan->max_rows &&
           other.offset < one.offset + one.stride * plan->max_rows;
}

/* All these have one memory for them. */
static bool has_partials(const kerf_node *node) {
    return kerf_op_is(node->op, KERF_CLASS_ATTENTION) || node->op == KERF_OP_LORA;
}

/* Attention reads a cache through its inputs, the writes. */
static bool must_follow(const kerf_plan *plan, uint32_t later, uint32_t earlier) {
    const kerf_node *node = &plan->graph->nodes[later], *before = &plan->graph->nodes[earlier];
    for (uint32_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] == earlier) return true;
    for (uint32_t i = 0; i < before->input_count; i++)
        if (share_bytes(plan, later, before->inputs[i])) return true;
    return share_bytes(plan, later, earlier) || (has_partials(node) && has_partials(before));
}

bool kerf_groups_can_overlap(const kerf_plan *plan, uint32_t first, uint32_t group) {
    const kerf_group *own = &plan->groups[group];
    for (const kerf_group *other = plan->groups + first; other < own; other++)
        for (uint32_t i = 0; i < own->node_count; i++)
            for (uint32_t j = 0; j < other->node_count; j++)
                if (must_follow(plan, own->nodes[i], other->nodes[j])) return false;
    return true;
}
