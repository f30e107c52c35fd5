#include "circuit/shard_tensors.h"

#define NONE UINT32_MAX

/* What becomes of one node. All but `own` and `whole` is the same on every rank, and so then are the all-gathers. */
typedef struct {
    uint32_t unit;        /* shards start at multiples of it, which suits the nodes around */
    kerf_shard_spec spec; /* zeroed if every rank computes it whole */
    uint32_t own;         /* the new node of this rank's shard; NONE if that is empty */
    uint32_t whole;       /* the new node of all its columns; NONE until one is needed */
} value;

typedef struct {
    const kerf_graph *graph;
    kerf_shares shares;
    uint32_t rank;
    value *values;
    uint32_t *latest_views; /* for each old weight, 1 more than the index of its latest new one */
    kerf_node *nodes;
    kerf_weight *weights;
    kerf_shard_spec *specs;
    uint32_t node_count, weight_count, spec_count;
    uint32_t previous; /* the section's latest all_gather, or NONE */
} tensor_sharder;

uint32_t kerf_shard_spec_start(const kerf_shard_spec *spec, kerf_shares shares, uint32_t rank) {
    const uint64_t units = kerf_div_up(spec->width, spec->unit);
    const uint64_t before = (units * shares.starts[rank] + KERF_WHOLE_SHARE / 2) / KERF_WHOLE_SHARE;
    return (uint32_t)KERF_MIN(before * spec->unit, spec->width);
}

/* A unit that holds the whole width gives the same shards however large it is. */
static uint32_t common_unit(uint64_t a, uint64_t b, uint32_t width) {
    uint64_t multiple = a;
    while (multiple % b && multiple < width) multiple += a;
    return (uint32_t)(multiple < width ? multiple : kerf_round_up(KERF_MAX(width, 1), KERF_SHARD_GRAIN));
}

/* Of a value that has `width` columns for the cache's heads. */
static kerf_shard_spec head_spec(const kerf_cache *cache, uint32_t width) {
    uint32_t heads = 1;
    while (heads * cache->head_dim % KERF_SHARD_GRAIN) heads++;
    const uint32_t unit = common_unit((uint64_t)width / cache->heads * heads, 1, width);
    return (kerf_shard_spec){.width = width, .parts = 1, .unit = unit};
}

static kerf_shard_spec cache_spec(const kerf_graph *graph, const kerf_node *node) {
    return head_spec(&graph->caches[node->params.cache], graph->nodes[node->inputs[0]].width);
}

/* The columns that a node takes together, if it can be sharded as its inputs are; otherwise 0. Vector weights are not
   sharded, so one that is as wide as the node keeps it whole. */
static uint32_t column_grain(const kerf_graph *graph, const kerf_node *node) {
    const bool has_wide_weight = node->weight_count && graph->weights[node->weights[0]].rows == node->width;
    return kerf_ops[node->op].sharding == KERF_SHARDING_COLUMNS && !has_wide_weight ? kerf_node_grain(graph, node) : 0;
}

/* Whether a shard of the node needs only the same shard of that input. */
static bool follows_input(const kerf_graph *graph, const kerf_node *node, uint32_t input) {
    return column_grain(graph, node) && !kerf_node_reads_whole_row(graph, node, input);
}

static void coarsen(tensor_sharder *s, uint32_t index, uint32_t unit) {
    s->values[index].unit = common_unit(unit, s->values[index].unit, s->graph->nodes[index].width);
}

/* Heads set the units, which spread along the ops that keep columns apart: first to readers, then back to matmuls.
   A poor unit costs an all-gather, and is never wrong. */
static void find_units(tensor_sharder *s) {
    const kerf_graph *graph = s->graph;
    const uint32_t count = graph->section_start[KERF_SECTION_COUNT];
    for (uint32_t i = 0; i < count; i++) {
        const kerf_node *node = &graph->nodes[i];
        s->values[i] = (value){.unit = KERF_SHARD_GRAIN, .own = NONE, .whole = NONE};
        if (node->op == KERF_OP_ATTENTION) coarsen(s, i, cache_spec(graph, node).unit);
        if (column_grain(graph, node)) coarsen(s, i, column_grain(graph, node));
        for (uint32_t j = 0; j < node->input_count; j++)
            if (follows_input(graph, node, j)) coarsen(s, i, s->values[node->inputs[j]].unit);
    }
    for (uint32_t i = count; i-- > 0;) {
        const kerf_node *node = &graph->nodes[i];
        if (kerf_ops[node->op].sharding == KERF_SHARDING_HEADS)
            coarsen(s, node->inputs[0], cache_spec(graph, node).unit);
        for (uint32_t j = 0; j < node->input_count; j++)
            if (follows_input(graph, node, j)) coarsen(s, node->inputs[j], s->values[i].unit);
    }
}

static bool same_spec(const kerf_shard_spec *a, const kerf_shard_spec *b) {
    return a->width == b->width && a->parts == b->parts && a->unit == b->unit && a->by_token == b->by_token;
}

/* A node stays sharded if all inputs that it follows are sharded alike, and at multiples of the node's grain. */
static kerf_shard_spec inherited_spec(const tensor_sharder *s, const kerf_node *node) {
    const kerf_shard_spec *spec = NULL;
    for (uint32_t j = 0; j < node->input_count; j++) {
        if (!follows_input(s->graph, node, j)) continue;
        if (spec && !same_spec(spec, &s->values[node->inputs[j]].spec)) return (kerf_shard_spec){0};
        spec = &s->values[node->inputs[j]].spec;
    }
    if (!spec || spec->by_token) return (kerf_shard_spec){0};
    const uint32_t grain = column_grain(s->graph, node);
    return spec->width % grain == 0 && KERF_MIN(spec->unit, spec->width) % grain == 0 ? *spec : (kerf_shard_spec){0};
}

static kerf_shard_spec spec_of(const tensor_sharder *s, uint32_t index) {
    const kerf_node *node = &s->graph->nodes[index];
    const uint32_t rows = node->weight_count ? kerf_weight_rows_each(&s->graph->weights[node->weights[0]]) : 0;
    const kerf_shard_spec *from = &s->values[node->inputs[0]].spec;
    switch (kerf_ops[node->op].sharding) {
    case KERF_SHARDING_NONE: break;
    case KERF_SHARDING_COLUMNS: return inherited_spec(s, node);
    case KERF_SHARDING_HEADS: return cache_spec(s->graph, node);
    case KERF_SHARDING_TOKENS:
        if (s->shares.has_whole_tables) break;
        return (kerf_shard_spec){rows, 1, common_unit(KERF_SHARD_GRAIN, 1, rows), .by_token = true};
    case KERF_SHARDING_WEIGHT_ROWS:
        if (rows <= KERF_SHARD_GRAIN) break;
        return (kerf_shard_spec){rows, node->width / rows, .unit = common_unit(s->values[index].unit, 1, rows)};
    case KERF_SHARDING_EXPERT_PARTS:
        if (from->width == node->width && !from->by_token) return (kerf_shard_spec){from->width, 1, .unit = from->unit};
    }
    return (kerf_shard_spec){0};
}

static uint32_t add_node(tensor_sharder *s, const kerf_node *node) {
    s->nodes[s->node_count] = *node;
    return s->node_count++;
}

/* Each all_gather reads the one before it, so that no rank's planner can put them in another order. */
static uint32_t whole_of(tensor_sharder *s, uint32_t index) {
    value *v = &s->values[index];
    if (v->whole != NONE) return v->whole;
    kerf_node node = kerf_node_after(&s->graph->nodes[index], KERF_OP_ALL_GATHER, s->graph->nodes[index].width);
    if (v->own != NONE) node.inputs[node.input_count++] = v->own;
    if (s->previous != NONE) node.inputs[node.input_count++] = s->previous;
    node.params.transfer = s->spec_count;
    s->specs[s->spec_count++] = v->spec;
    return v->whole = s->previous = add_node(s, &node);
}

/* This rank's columns of a value, which are taken from the whole if it was sharded otherwise. */
static uint32_t shard_of(tensor_sharder *s, uint32_t index, const kerf_shard_spec *spec) {
    if (same_spec(&s->values[index].spec, spec)) return s->values[index].own;
    kerf_node node =
        kerf_node_after(&s->graph->nodes[index], KERF_OP_SLICE, kerf_shard_spec_size(spec, s->shares, s->rank));
    node.inputs[node.input_count++] = whole_of(s, index);
    node.params.offset = kerf_shard_spec_start(spec, s->shares, s->rank);
    return node.width ? add_node(s, &node) : NONE;
}

static uint32_t input_of(tensor_sharder *s, const kerf_node *node, const kerf_shard_spec *spec, uint32_t input) {
    const uint32_t index = node->inputs[input];
    const kerf_sharding sharding = kerf_ops[node->op].sharding;
    if (sharding == KERF_SHARDING_HEADS) return input == 0 ? shard_of(s, index, spec) : s->values[index].own;
    const bool follows = follows_input(s->graph, node, input) || (sharding == KERF_SHARDING_EXPERT_PARTS && input == 0);
    return spec->unit && follows ? s->values[index].own : whole_of(s, index);
}

/* Nodes that read the same rows of a weight, as a tied embedding and head do, share them. */
static uint32_t view_of(tensor_sharder *s, uint32_t index, uint32_t first, uint32_t count) {
    const kerf_weight *old = &s->graph->weights[index];
    kerf_weight view = *old;
    if (count < kerf_weight_rows_each(old)) {
        view.rows = count * KERF_MAX(old->experts, 1);
        view.whole = old;
        view.first_of_whole = first;
    }
    const kerf_weight *latest = s->latest_views[index] ? &s->weights[s->latest_views[index] - 1] : NULL;
    if (!latest || latest->rows != view.rows || latest->first_of_whole != view.first_of_whole) {
        s->weights[s->weight_count++] = view;
        s->latest_views[index] = s->weight_count;
    }
    return s->latest_views[index] - 1;
}

static void shard_node(tensor_sharder *s, uint32_t index) {
    const kerf_node *old = &s->graph->nodes[index];
    value *v = &s->values[index];
    const kerf_shard_spec *spec = &v->spec;
    v->spec = spec_of(s, index);
    kerf_node node = *old;
    node.graph_output = KERF_IO_NONE;
    for (uint32_t j = 0; j < old->input_count; j++) node.inputs[j] = input_of(s, old, spec, j);
    const uint32_t first = spec->unit ? kerf_shard_spec_start(spec, s->shares, s->rank) : 0;
    const uint32_t size = spec->unit ? kerf_shard_spec_size(spec, s->shares, s->rank) : NONE;
    if (size == 0) return;

    const kerf_sharding sharding = kerf_ops[old->op].sharding;
    const bool by_head = sharding == KERF_SHARDING_HEADS; /* its weights have a value for each head */
    const bool shards_weights = spec->by_token || by_head || (spec->unit && sharding == KERF_SHARDING_WEIGHT_ROWS);
    const uint32_t columns_a_row = by_head ? old->params.head_dim : 1;
    for (uint32_t j = 0; j < old->weight_count; j++)
        node.weights[j] =
            view_of(s, old->weights[j], first / columns_a_row, shards_weights ? size / columns_a_row : NONE);
    if (spec->unit && old->width && !spec->by_token) node.width = size * spec->parts;
    *(spec->unit ? &v->own : &v->whole) = add_node(s, &node);
}

static void shard_section(tensor_sharder *s, kerf_section section) {
    const uint32_t first = s->graph->section_start[section], end = s->graph->section_start[section + 1];
    s->previous = NONE;
    for (uint32_t i = first; i < end; i++) {
        shard_node(s, i);
        const kerf_io output = s->graph->nodes[i].graph_output;
        s->values[i].spec.to_first = output == KERF_IO_LOGITS;
        if (output) s->nodes[whole_of(s, i)].graph_output = output;
    }
}

kerf_status kerf_graph_shard_tensors(kerf_graph *out, const kerf_shard_spec **specs, kerf_arena *arena,
                                     const kerf_graph *graph, kerf_shares shares, uint32_t rank, kerf_error *err) {
    const size_t count = graph->section_start[KERF_SECTION_COUNT];
    tensor_sharder s = {
        .graph = graph,
        .shares = shares,
        .rank = rank,
        .values = KERF_ARENA_NEW(arena, value, count),
        .latest_views = KERF_ARENA_NEW(arena, uint32_t, graph->weight_count + 1),
        .nodes = KERF_ARENA_NEW(arena, kerf_node, 3 * count), /* each, its all_gather, and a slice op */
        .weights = KERF_ARENA_NEW(arena, kerf_weight, KERF_NODE_WEIGHTS * count),
        .specs = KERF_ARENA_NEW(arena, kerf_shard_spec, count),
    };
    kerf_cache *caches = KERF_ARENA_NEW(arena, kerf_cache, graph->cache_count + 1);
    if (!s.values || !s.latest_views || !s.nodes || !s.weights || !s.specs || !caches) return kerf_fail_memory(err);
    *out = *graph;
    find_units(&s);
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        shard_section(&s, section);
        out->section_start[section + 1] = s.node_count;
    }
    for (uint32_t i = 0; i < graph->cache_count; i++) {
        caches[i] = graph->caches[i];
        if (kerf_cache_is_gathered(&caches[i])) continue;
        const kerf_shard_spec spec = head_spec(&caches[i], caches[i].heads * caches[i].head_dim);
        caches[i].heads = kerf_shard_spec_size(&spec, shares, rank) / caches[i].head_dim;
    }
    out->nodes = s.nodes;
    out->weights = s.weights;
    out->weight_count = s.weight_count;
    out->caches = caches;
    out->digest = kerf_mix64(kerf_mix64(graph->digest ^ shares.starts[rank]) ^ shares.starts[rank + 1]);
    *specs = s.specs;
    return KERF_OK;
}
