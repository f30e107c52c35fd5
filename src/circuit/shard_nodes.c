#include "circuit/shard_nodes.h"

#include <string.h>

#define ABSENT UINT32_MAX

typedef struct {
    const kerf_graph *whole;
    const uint8_t *owners;
    uint32_t shard;
    kerf_graph *out;
    kerf_arena *arena;
    kerf_node *nodes;
    kerf_weight *weights;
    kerf_cache *caches;
    kerf_state *states;
    uint32_t *node_at, *weight_at, *cache_at, *state_at; /* by index in the whole graph: the index here, or ABSENT */
    bool *needed;                                        /* by node: this shard reads it */
    uint8_t (*reached)[KERF_GRAPH_SHARD_LIMIT / 8 + 1];  /* by node: a bit for each shard that it was sent to */
    uint32_t count, transfers, last_transfer;
} node_sharder;

/* Each shard that reads such a value computes it, so it is never sent. */
static bool is_recomputed(const kerf_node *node) { return node->op == KERF_OP_ROPE_ANGLES; }

/* Each transfer reads the one before it, which keeps the planner from reordering them. */
static kerf_status add_transfer(node_sharder *s, kerf_op op, uint32_t value, uint32_t peer, const kerf_node *reader,
                                kerf_error *err) {
    const kerf_node *source = &s->whole->nodes[value];
    kerf_node *node = &s->nodes[s->count];
    *node = (kerf_node){.op = op, .role = "", .layer_kind = "", .layer = (op == KERF_OP_SEND ? source : reader)->layer};
    node->is_partial = source->is_partial || reader->is_partial;
    node->id = kerf_arena_printf(s->arena, "%s%s", source->id, op == KERF_OP_SEND ? ".sent" : "");
    node->params.peer = peer;
    node->params.transfer = s->transfers;
    if (op == KERF_OP_SEND) {
        node->inputs[node->input_count++] = s->node_at[value];
        s->nodes[s->node_at[value]].graph_output = KERF_IO_NONE;
    } else {
        if (source->is_partial) node->inputs[node->input_count++] = s->node_at[reader->inputs[0]];
        node->width = source->is_partial ? 0 : source->width, node->graph_output = source->graph_output;
        s->node_at[value] = s->count;
    }
    if (s->last_transfer != ABSENT) node->inputs[node->input_count++] = s->last_transfer;
    s->last_transfer = s->count++;
    return node->id ? KERF_OK : kerf_fail_memory(err);
}

/* Transfers a value to the owner of `reader`, unless that has it already. */
static kerf_status deliver(node_sharder *s, uint32_t value, uint32_t reader, kerf_error *err) {
    const kerf_node *source = &s->whole->nodes[value], *node = &s->whole->nodes[reader];
    const uint32_t from = s->owners[value], to = s->owners[reader];
    if (from == to || is_recomputed(source) || s->reached[value][to / 8] >> to % 8 & 1) return KERF_OK;
    if (source->width == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "layer %d reads the cache of layer %d, so they must be on one device",
                         node->layer, source->layer);
    s->reached[value][to / 8] |= (uint8_t)(1 << to % 8);
    if (s->shard == from) KERF_TRY(add_transfer(s, KERF_OP_SEND, value, to, node, err));
    if (s->shard == to) KERF_TRY(add_transfer(s, KERF_OP_RECEIVE, value, from, node, err));
    s->transfers++;
    return KERF_OK;
}

static uint32_t renumber(uint32_t *at, uint32_t *count) { return *at == ABSENT ? *at = (*count)++ : *at; }

static void keep_node(node_sharder *s, uint32_t index) {
    const kerf_graph *whole = s->whole;
    const kerf_node *old = &whole->nodes[index];
    kerf_node *node = &s->nodes[s->node_at[index] = s->count++];
    *node = *old;
    for (uint32_t j = 0; j < old->input_count; j++) node->inputs[j] = s->node_at[old->inputs[j]];
    for (uint32_t j = 0; j < old->weight_count; j++) {
        node->weights[j] = renumber(&s->weight_at[old->weights[j]], &s->out->weight_count);
        s->weights[node->weights[j]] = whole->weights[old->weights[j]];
    }
    if (kerf_node_has_cache(old)) {
        node->params.cache = renumber(&s->cache_at[old->params.cache], &s->out->cache_count);
        s->caches[node->params.cache] = whole->caches[old->params.cache];
    }
    if (kerf_op_has_state(old->op)) {
        node->params.state = renumber(&s->state_at[old->params.state], &s->out->state_count);
        s->states[node->params.state] = whole->states[old->params.state];
    }
}

static kerf_status shard_section(node_sharder *s, kerf_section section, kerf_error *err) {
    const kerf_graph *whole = s->whole;
    const uint32_t first = whole->section_start[section], end = whole->section_start[section + 1];
    for (uint32_t i = first; i < end; i++) {
        const kerf_node *node = &whole->nodes[i];
        if (section != KERF_BODY && s->owners[i] != s->owners[first])
            return kerf_fail(err, KERF_E_ARGUMENT, "the epilogue must be on one device");
        if (node->is_partial) KERF_TRY(deliver(s, node->inputs[1], i, err)); /* the route goes first */
        for (uint32_t j = 0; j < node->input_count; j++) KERF_TRY(deliver(s, node->inputs[j], i, err));
        if (is_recomputed(node) ? s->needed[i] : s->owners[i] == s->shard) keep_node(s, i);
    }
    if (section == KERF_BODY) KERF_TRY(deliver(s, end - 1, end, err));
    s->out->section_start[section + 1] = s->count;
    return KERF_OK;
}

static uint32_t *absent_list(kerf_arena *arena, size_t count) {
    uint32_t *list = KERF_ARENA_NEW(arena, uint32_t, count);
    return list ? memset(list, 0xff, count * sizeof *list) : NULL;
}

/* Marks what the shard reads, and returns the most nodes that it can have. */
static size_t mark_needs(node_sharder *s) {
    size_t most = 1;
    for (uint32_t i = 0; i < s->whole->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &s->whole->nodes[i];
        const bool is_own = s->owners[i] == s->shard;
        most += is_own || is_recomputed(node);
        for (uint32_t j = 0; j < node->input_count; j++) {
            s->needed[node->inputs[j]] |= is_own;
            most += is_own != (s->owners[node->inputs[j]] == s->shard);
        }
        s->out->digest = kerf_mix64(s->out->digest ^ is_own);
    }
    return most;
}

static kerf_status shard_graph(node_sharder *s, kerf_arena *scratch, kerf_error *err) {
    const kerf_graph *whole = s->whole;
    const uint32_t count = whole->section_start[KERF_SECTION_COUNT];
    s->node_at = absent_list(scratch, count);
    s->weight_at = absent_list(scratch, whole->weight_count);
    s->cache_at = absent_list(scratch, whole->cache_count);
    s->state_at = absent_list(scratch, whole->state_count);
    s->needed = KERF_ARENA_NEW(scratch, bool, count);
    s->reached = kerf_arena_alloc(scratch, count, sizeof *s->reached);
    if (!s->node_at || !s->weight_at || !s->cache_at || !s->state_at || !s->needed || !s->reached)
        return kerf_fail_memory(err);
    s->out->nodes = s->nodes = KERF_ARENA_NEW(s->arena, kerf_node, mark_needs(s));
    s->out->weights = s->weights = KERF_ARENA_NEW(s->arena, kerf_weight, whole->weight_count);
    s->out->caches = s->caches = KERF_ARENA_NEW(s->arena, kerf_cache, whole->cache_count);
    s->out->states = s->states = KERF_ARENA_NEW(s->arena, kerf_state, whole->state_count);
    if (!s->nodes || !s->weights || !s->caches || !s->states) return kerf_fail_memory(err);
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) KERF_TRY(shard_section(s, section, err));
    return KERF_OK;
}

kerf_status kerf_graph_shard_nodes(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, const uint8_t *owners,
                                   uint32_t shard, kerf_error *err) {
    *out = *graph;
    out->weight_count = out->cache_count = out->state_count = 0;
    node_sharder s = {graph, owners, shard, out, arena, .last_transfer = ABSENT};
    kerf_arena scratch = {0};
    const kerf_status status = shard_graph(&s, &scratch, err);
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
