/* Which nodes and groups the universal kernels compute. All is by lists of what they know, so a new op, attribute or
   weight type is refused until it has a kernel. */
#include "base/str.h"
#include "device/gpu/universal/universal.h"
#include "plan/repeat.h"

#define PARAM(name) (1U << KERF_PARAM_##name)
#define OF_ROUTE (PARAM(experts) | PARAM(top_k))
#define OF_GROUPS (PARAM(groups) | PARAM(top_groups))
#define OF_SELECTION (PARAM(cache) | PARAM(head_dim) | PARAM(top_k) | PARAM(block))

enum {
    KEY_DIM_LIMIT = 256,       /* a thread of a scan has so many registers of state */
    INDEX_QUERY_FLOATS = 4096, /* that a selection holds in shared memory */
};

static const struct {
    bool is_known;
    uint32_t inputs, weights, params; /* the most of the first two, and a set */
} kernels[KERF_OP_COUNT] = {
    [KERF_OP_EMBEDDING] = {true, 0, 1, PARAM(tied)},
    [KERF_OP_POSITION_EMBEDDING] = {true, 0, 1, PARAM(tied)},
    [KERF_OP_ROPE_ANGLES] = {true, 0, 0, PARAM(rope)},
    [KERF_OP_RMS_NORM] = {true, 1, 1, PARAM(eps)},
    [KERF_OP_LAYER_NORM] = {true, 1, 2, PARAM(eps)},
    [KERF_OP_LINEAR] = {true, 1, 2, 0},
    [KERF_OP_ROPE] = {true, 2, 0, PARAM(head_dim)},
    [KERF_OP_KEY_WRITE] = {true, 1, 0, PARAM(cache) | PARAM(head_dim)},
    [KERF_OP_VALUE_WRITE] = {true, 1, 0, PARAM(cache) | PARAM(head_dim)},
    [KERF_OP_ATTENTION] = {true, 3, 1,
                           PARAM(cache) | PARAM(head_dim) | PARAM(window) | PARAM(scale) | PARAM(bidirectional)},
    [KERF_OP_HEAD_LINEAR] = {true, 1, 1, PARAM(head_dim)},
    [KERF_OP_LATENT_WRITE] = {true, 2, 0, PARAM(cache) | PARAM(head_dim)},
    [KERF_OP_LATENT_ATTENTION] = {true, 3, 0, PARAM(cache) | PARAM(head_dim) | PARAM(scale)},
    [KERF_OP_INDEXED_WRITE] = {true, 3, 0, PARAM(cache) | PARAM(head_dim)},
    [KERF_OP_SELECT_BLOCKS] = {true, 2, 0, OF_SELECTION},
    [KERF_OP_INDEXED_ATTENTION] = {true, 3, 0, OF_SELECTION | PARAM(scale)},
    [KERF_OP_SELF_ATTENTION] = {true, 3, 0, PARAM(head_dim) | PARAM(window) | PARAM(scale) | PARAM(causal)},
    [KERF_OP_TYPE_EMBEDDING] = {true, 0, 1, PARAM(tied)},
    [KERF_OP_LORA] = {true, 2, 0, PARAM(offset)},
    [KERF_OP_POOL] = {true, 0, 0, PARAM(pooling)},
    [KERF_OP_ADD] = {true, 2, 0, 0},
    [KERF_OP_MUL] = {true, 2, 0, 0},
    [KERF_OP_GAIN] = {true, 1, 1, 0},
    [KERF_OP_MINUS] = {true, 1, 1, 0},
    [KERF_OP_CLAMP] = {true, 1, 1, PARAM(scale)},
    [KERF_OP_SCALE] = {true, 1, 0, PARAM(scale)},
    [KERF_OP_SOFTCAP] = {true, 1, 0, PARAM(scale)},
    [KERF_OP_SILU] = {true, 1, 0, 0},
    [KERF_OP_SILU_MUL] = {true, 2, 0, 0},
    [KERF_OP_GELU] = {true, 1, 0, 0},
    [KERF_OP_GELU_MUL] = {true, 2, 0, 0},
    [KERF_OP_GELU_ERF] = {true, 1, 0, 0},
    [KERF_OP_GELU_ERF_MUL] = {true, 2, 0, 0},
    [KERF_OP_SIGMOID_MUL] = {true, 2, 0, 0},
    [KERF_OP_RELU2] = {true, 1, 0, 0},
    [KERF_OP_CLAMPED_SWIGLU] = {true, 2, 0, PARAM(scale)},
    [KERF_OP_REPEAT] = {true, 1, 0, PARAM(head_dim)},
    [KERF_OP_REORDER] = {true, 2, 1, PARAM(top_k)},
    [KERF_OP_MEAN] = {true, 1, 0, 0},
    [KERF_OP_SLICE] = {true, 1, 0, PARAM(offset)},
    [KERF_OP_CONVOLVE] = {true, 1, 2, PARAM(state)},
    [KERF_OP_GATED_DELTA] = {true, 3, 2, PARAM(state) | PARAM(head_dim) | PARAM(eps)},
    [KERF_OP_SELECTIVE_SCAN] = {true, 2, 3, PARAM(state) | PARAM(head_dim)},
    [KERF_OP_ROUTE] = {true, 1, 1, OF_ROUTE | PARAM(normalize)},
    [KERF_OP_SIGMOID_ROUTE] = {true, 1, 1, OF_ROUTE | PARAM(normalize) | PARAM(scale) | PARAM(eps) | OF_GROUPS},
    [KERF_OP_EXPERT_LINEAR] = {true, 2, 2, OF_ROUTE},
    [KERF_OP_EXPERT_SUM] = {true, 3, 0, OF_ROUTE}, /* a third input only orders it */
    [KERF_OP_QUANTIZE] = {true, 1, 0, 0},
    [KERF_OP_GATHER] = {true, 0, 0, 0},
};

_Static_assert(KERF_PARAM_COUNT <= 32, "a set has a bit for each attribute");

#define LACKS(...) kerf_fail(err, KERF_E_UNSUPPORTED, "the universal arithmetic has no GPU kernel for " __VA_ARGS__)

kerf_status kerf_universal_runs(const kerf_graph *graph, const kerf_node *node, kerf_error *err) {
    const char *name = kerf_ops[node->op].name;
    if (!kernels[node->op].is_known) return LACKS("the op %s", name);
    if (node->input_count > kernels[node->op].inputs || node->weight_count > kernels[node->op].weights)
        return LACKS("%s with %u inputs and %u weights", name, node->input_count, node->weight_count);
    for (kerf_param param = 0; param < KERF_PARAM_COUNT; param++)
        if (!(kernels[node->op].params >> param & 1) && kerf_param_value(&node->params, param) != 0)
            return LACKS("%s with the attribute %s", name, kerf_param_names[param]);
    for (uint32_t i = 0; i < node->weight_count; i++) {
        const kerf_weight *weight = &graph->weights[node->weights[i]];
        if (!kerf_universal_reads(weight->type)) return LACKS("the weight type %s", kerf_dtypes[weight->type].name);
        if (weight->whole && kerf_ops[node->op].sharding == KERF_SHARDING_TOKENS)
            return LACKS("a lookup in a share of %s", weight->name);
    }
    if (node->op == KERF_OP_SELECT_BLOCKS && node->input_count &&
        graph->nodes[node->inputs[0]].width / node->params.head_dim *
                kerf_round_up(node->params.head_dim, KERF_GRID_TILE) >
            INDEX_QUERY_FLOATS)
        return LACKS("%s with queries of over %d values", name, INDEX_QUERY_FLOATS);
    if (!kerf_op_has_state(node->op)) return KERF_OK;
    const kerf_state *state = &graph->states[node->params.state];
    if (state->key_dim > KEY_DIM_LIMIT) return LACKS("%s with keys longer than %d", name, KEY_DIM_LIMIT);
    return kerf_universal_state_bytes(state) <= UINT32_MAX ? KERF_OK : LACKS("%s with a state of 4 GB", name);
}

bool kerf_universal_has_kernel(const kerf_graph *graph, const kerf_node *node) {
    return kerf_universal_runs(graph, node, NULL) == KERF_OK;
}

static bool is_staged(const kerf_chain *chain) {
    return kerf_chain_writes_cache(chain) || chain->last->format == KERF_FORMAT_Q8;
}

/* Whether a kernel's blocks of 32 columns, counted from each multiple of `unit`, are those of the chain's store. */
static bool blocks_align(const kerf_chain *chain, uint32_t unit) {
    const uint32_t width = chain->source->width, head_dim = chain->last->params.head_dim;
    if (kerf_chain_writes_cache(chain))
        return unit == head_dim || (head_dim % KERF_GRID_TILE == 0 && unit % KERF_GRID_TILE == 0);
    return !is_staged(chain) || unit == width || unit % KERF_GRID_TILE == 0;
}

static bool are_twins(const kerf_graph *graph, const kerf_node *gate, const kerf_node *up) {
    return gate->op == up->op && gate->params.head_dim == up->params.head_dim &&
           graph->weights[gate->weights[0]].type == graph->weights[up->weights[0]].type &&
           gate->inputs[0] == up->inputs[0] && (gate->input_count == 1 || gate->inputs[1] == up->inputs[1]);
}

static bool is_one_kernel(const kerf_graph *graph, const kerf_chain *chain) {
    const kerf_node *source = chain->source;
    if (chain->last->op == KERF_OP_LATENT_WRITE || chain->last->op == KERF_OP_INDEXED_WRITE)
        return chain->first == chain->last;
    if (kerf_chain_rotates(chain) && kerf_chain_writes_cache(chain) &&
        chain->epilogue_op->params.head_dim != chain->last->params.head_dim)
        return false;
    if (!source) return true;
    if (kerf_op_is_matmul(source->op)) {
        const bool has_heads = !kerf_chain_writes_cache(chain) || chain->last->params.head_dim % KERF_GRID_TILE == 0;
        if (kerf_chain_rotates(chain)) {
            const uint32_t head_dim = chain->epilogue_op->params.head_dim;
            return source->op == KERF_OP_LINEAR && head_dim % (2 * KERF_GRID_TILE) == 0 &&
                   graph->nodes[chain->operand].width == head_dim;
        }
        return has_heads && (!chain->up || are_twins(graph, source, chain->up));
    }
    if (kerf_op_is(source->op, KERF_CLASS_NORM)) {
        const uint32_t unit = kerf_node_grain(graph, source);
        const bool has_partners = !kerf_chain_rotates(chain) || unit % chain->epilogue_op->params.head_dim == 0;
        return has_partners && blocks_align(chain, unit);
    }
    if (source->op == KERF_OP_CONVOLVE) return !is_staged(chain) && !kerf_chain_rotates(chain);
    if (source->op == KERF_OP_ATTENTION && chain->last->op == KERF_OP_QUANTIZE)
        return !chain->epilogue_op && (!is_staged(chain) || source->params.head_dim % KERF_GRID_TILE == 0);
    const bool stands_alone = kerf_op_has_state(source->op) || kerf_ops[source->op].is_auxiliary ||
                              kerf_op_is(source->op, KERF_CLASS_ATTENTION) || source->op == KERF_OP_SELF_ATTENTION ||
                              source->op == KERF_OP_LORA;
    return !stands_alone || chain->last == source;
}

kerf_status kerf_universal_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    static const char *const emitters[] = {"rowwise",   "linear", "gated_linear", "experts", "attention",
                                           "recurrent", NULL};
    const kerf_rule *rule = group->rule;
    for (uint32_t i = 0; i < group->node_count; i++)
        KERF_TRY(kerf_universal_runs(plan->graph, kerf_group_node(plan, group, i), err));
    if (!kerf_is_listed(rule->emitter, emitters))
        return kerf_fail(err, KERF_E_FORMAT, "the GPU has no emitter '%s'", rule->emitter);
    KERF_TRY(kerf_repeat_check(plan, group, false, err));
    if (rule->repeat.kind != KERF_REPEAT_ONCE)
        return kerf_fail(err, KERF_E_FORMAT, "here a kernel is launched once, and takes its own snapshots");
    kerf_chains chains;
    KERF_TRY(kerf_chains_find(&chains, plan, group, err));
    const kerf_chain *chain = chains.items;
    if (chains.count > 1 || !is_one_kernel(plan->graph, chain))
        return kerf_fail(err, KERF_E_FORMAT, "no one kernel does all from '%s' to '%s'", chain->first->id,
                         kerf_group_node(plan, group, group->node_count - 1)->id);
    if (kerf_op_is_matmul(chain->first->op) == kerf_universal_is_matmul_family(rule->kernels[0])) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "its kernel is not for these ops");
}
