#include "circuit/shard_nodes.h"

#include <string.h>

#define ABSENT UINT32_MAX

typedef struct {
    const kerf_graph *whole;
    const uint8_t *owners;
    uint32_t part;
    kerf_graph *out;
    kerf_arena *arena;
    kerf_node *nodes;
    kerf_weight *weights;
    kerf_cache *caches;
    kerf_state *states;
    uint32_t *node_at, *weight_at, *cache_at, *state_at; /* by index in the whole graph: the index here, or ABSENT */
    bool *needed;                                        /* by node: this part reads it */
    uint8_t (*reached)[KERF_GRAPH_SHARD_LIMIT / 8 + 1];  /* by node: a bit for each part that it was sent to */
    uint32_t count, transfers, last_transfer;
} cutter;

static bool is_made_anywhere(const kerf_node *node) { return node->op == KERF_OP_ROPE_ANGLES; }

/* Each transfer reads the one before it, which keeps the planner from reordering them. */
static kerf_status add_transfer(cutter *c, kerf_op op, uint32_t value, uint32_t peer, int layer, kerf_error *err) {
    const kerf_node *source = &c->whole->nodes[value];
    kerf_node *node = &c->nodes[c->count];
    *node = (kerf_node){.op = op, .role = "", .layer_kind = "", .layer = layer};
    node->id = kerf_arena_printf(c->arena, "%s%s", source->id, op == KERF_OP_SEND ? ".sent" : "");
    node->params.peer = peer;
    node->params.transfer = c->transfers;
    if (op == KERF_OP_SEND) {
        node->inputs[node->input_count++] = c->node_at[value];
        c->nodes[c->node_at[value]].graph_output = KERF_IO_NONE;
    } else {
        node->width = source->width, node->graph_output = source->graph_output;
        c->node_at[value] = c->count;
    }
    if (c->last_transfer != ABSENT) node->inputs[node->input_count++] = c->last_transfer;
    c->last_transfer = c->count++;
    return node->id ? KERF_OK : kerf_fail_memory(err);
}

/* Sees that the owner of `reader` has the value. */
static kerf_status deliver(cutter *c, uint32_t value, uint32_t reader, kerf_error *err) {
    const kerf_node *source = &c->whole->nodes[value], *node = &c->whole->nodes[reader];
    const uint32_t from = c->owners[value], to = c->owners[reader];
    if (from == to || is_made_anywhere(source) || c->reached[value][to / 8] >> to % 8 & 1) return KERF_OK;
    if (source->width == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "layer %d reads the cache of layer %d, so they must be on one device",
                         node->layer, source->layer);
    c->reached[value][to / 8] |= (uint8_t)(1 << to % 8);
    if (c->part == from) KERF_TRY(add_transfer(c, KERF_OP_SEND, value, to, source->layer, err));
    if (c->part == to) KERF_TRY(add_transfer(c, KERF_OP_RECEIVE, value, from, node->layer, err));
    c->transfers++;
    return KERF_OK;
}

static uint32_t renumber(uint32_t *at, uint32_t *count) { return *at == ABSENT ? *at = (*count)++ : *at; }

static void keep_node(cutter *c, uint32_t index) {
    const kerf_graph *whole = c->whole;
    const kerf_node *old = &whole->nodes[index];
    kerf_node *node = &c->nodes[c->node_at[index] = c->count++];
    *node = *old;
    for (uint32_t j = 0; j < old->input_count; j++) node->inputs[j] = c->node_at[old->inputs[j]];
    for (uint32_t j = 0; j < old->weight_count; j++) {
        node->weights[j] = renumber(&c->weight_at[old->weights[j]], &c->out->weight_count);
        c->weights[node->weights[j]] = whole->weights[old->weights[j]];
    }
    if (kerf_node_has_cache(old)) {
        const uint32_t was = old->params.cache, is = renumber(&c->cache_at[was], &c->out->cache_count);
        c->caches[is] = whole->caches[was];
        node->params.cache = is;
    }
    if (kerf_op_has_state(old->op)) {
        const uint32_t was = old->params.state, is = renumber(&c->state_at[was], &c->out->state_count);
        c->states[is] = whole->states[was];
        node->params.state = is;
    }
}

static kerf_status cut_section(cutter *c, kerf_section section, kerf_error *err) {
    const kerf_graph *whole = c->whole;
    const uint32_t first = whole->section_start[section], end = whole->section_start[section + 1];
    for (uint32_t i = first; i < end; i++) {
        const kerf_node *node = &whole->nodes[i];
        if (section != KERF_BODY && c->owners[i] != c->owners[first])
            return kerf_fail(err, KERF_E_ARGUMENT, "the epilogue must be on one device");
        for (uint32_t j = 0; j < node->input_count; j++) KERF_TRY(deliver(c, node->inputs[j], i, err));
        if (is_made_anywhere(node) ? c->needed[i] : c->owners[i] == c->part) keep_node(c, i);
    }
    if (section == KERF_BODY) KERF_TRY(deliver(c, end - 1, end, err));
    c->out->section_start[section + 1] = c->count;
    return KERF_OK;
}

static uint32_t *absent_list(kerf_arena *arena, size_t count) {
    uint32_t *list = KERF_ARENA_NEW(arena, uint32_t, count);
    return list ? memset(list, 0xff, count * sizeof *list) : NULL;
}

/* Marks what the part reads, and returns the most nodes that it can have. */
static size_t survey(cutter *c) {
    size_t most = 1;
    for (uint32_t i = 0; i < c->whole->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &c->whole->nodes[i];
        const bool is_own = c->owners[i] == c->part;
        most += is_own || is_made_anywhere(node);
        for (uint32_t j = 0; j < node->input_count; j++) {
            c->needed[node->inputs[j]] |= is_own;
            most += is_own != (c->owners[node->inputs[j]] == c->part);
        }
        c->out->digest = kerf_mix64(c->out->digest ^ is_own);
    }
    return most;
}

static kerf_status cut(cutter *c, kerf_arena *scratch, kerf_error *err) {
    const kerf_graph *whole = c->whole;
    const uint32_t count = whole->section_start[KERF_SECTION_COUNT];
    c->node_at = absent_list(scratch, count);
    c->weight_at = absent_list(scratch, whole->weight_count);
    c->cache_at = absent_list(scratch, whole->cache_count);
    c->state_at = absent_list(scratch, whole->state_count);
    c->needed = KERF_ARENA_NEW(scratch, bool, count);
    c->reached = kerf_arena_alloc(scratch, count, sizeof *c->reached);
    if (!c->node_at || !c->weight_at || !c->cache_at || !c->state_at || !c->needed || !c->reached)
        return kerf_fail_memory(err);
    c->out->nodes = c->nodes = KERF_ARENA_NEW(c->arena, kerf_node, survey(c));
    c->out->weights = c->weights = KERF_ARENA_NEW(c->arena, kerf_weight, whole->weight_count);
    c->out->caches = c->caches = KERF_ARENA_NEW(c->arena, kerf_cache, whole->cache_count);
    c->out->states = c->states = KERF_ARENA_NEW(c->arena, kerf_state, whole->state_count);
    if (!c->nodes || !c->weights || !c->caches || !c->states) return kerf_fail_memory(err);
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) KERF_TRY(cut_section(c, section, err));
    return KERF_OK;
}

kerf_status kerf_graph_shard_nodes(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, const uint8_t *owners,
                                   uint32_t part, kerf_error *err) {
    *out = *graph;
    out->weight_count = out->cache_count = out->state_count = 0;
    cutter c = {graph, owners, part, out, arena, .last_transfer = ABSENT};
    kerf_arena scratch = {0};
    const kerf_status status = cut(&c, &scratch, err);
    kerf_arena_free(&scratch);
    return status;
}

void kerf_graph_find_boundaries(bool *can_start, const kerf_graph *graph) {
    for (uint32_t layer = 0; layer < graph->layers; layer++) can_start[layer] = true;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++)
        for (uint32_t j = 0; j < node->input_count; j++) {
            const kerf_node *source = &graph->nodes[node->inputs[j]];
            for (int layer = node->layer; source->width == 0 && layer > source->layer; layer--)
                can_start[layer] = false;
        }
}

void kerf_graph_own_layers(uint8_t *owners, const kerf_graph *graph, const uint8_t *layer_owners) {
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &graph->nodes[i];
        const bool is_tied = node->op == KERF_OP_EMBEDDING && node->params.tied;
        owners[i] = layer_owners[is_tied ? graph->layers : KERF_MIN((uint32_t)KERF_MAX(node->layer, 0), graph->layers)];
    }
}
