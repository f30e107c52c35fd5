#include "executor/offload/costs.h"

#include <math.h>

static const double host_bytes_a_ns = 40; /* that a CPU reads of its experts */
static const double transfer_ns = 10000;  /* of a send and its receive, beside their bytes */

/* The CPU's estimates are of its kernels' peak rates, and whole steps reach about half of those. */
static const double host_optimism = 2;
static const double host_copy_bytes_a_ns = 10; /* of one thread, between a transfer's buffer and the CPU's rows */

enum { STAYS, GOES, SIDES };

typedef struct {
    double ns[SIDES];
    double live_values;      /* in a row, of the earlier nodes that this one or a later one reads */
    uint32_t last_reader;    /* or 0 */
    uint8_t previous[SIDES]; /* the side of the node before, on the fastest way to each of this one's */
} node_cost;

typedef struct {
    kerf_executor *executor;
    const uint8_t *movable;
    uint32_t count; /* of the body's nodes */
    double rows;
    node_cost *costs;
} chooser;

float kerf_expert_move_cost(const kerf_device *card) { return (float)(host_bytes_a_ns / card->upload_bytes_a_ns); }

/* Under half, so that a layer's first cold choice is the host's. With one choice a row it would else never be timed
   again, once it had been slow. */
uint32_t kerf_cold_share(const kerf_device *card, const kerf_hot_experts *hot) {
    const double ratio = hot->host_ns_a_byte * card->upload_bytes_a_ns; /* of the card's speed to the host's */
    const uint32_t share = (uint32_t)(KERF_COLD_SHARES * ratio / (1 + ratio));
    return card->streamed.reads_cold ? KERF_MIN(share, KERF_COLD_SHARES / 2 - 1) : 0;
}

static const kerf_device *card_of(const chooser *c, uint32_t node) {
    return c->executor->shards[c->movable[node]].device;
}

/* A shard has its nodes in the whole graph's order. One that a pass added counts for the node before it. */
static void find_origins(uint32_t *origins, const kerf_graph *part, const kerf_graph *whole) {
    for (uint32_t i = 0, at = 0; i < part->section_start[KERF_EPILOGUE]; i++) {
        const kerf_node *node = &part->nodes[i];
        const bool is_added = node->op == KERF_OP_QUANTIZE || kerf_op_is_transfer(node->op);
        while (!is_added && (whole->nodes[at].id != node->id || whole->nodes[at].layer != node->layer)) at++;
        origins[i] = at;
    }
}

/* A group's time is shared among its matmuls, or else among all its nodes. */
static void add_group(const chooser *c, const kerf_plan *plan, const kerf_group *group, const uint32_t *origins,
                      int side) {
    double ns = 0;
    uint32_t matmuls = 0;
    for (uint32_t k = 0; k < group->rule->kernel_count; k++) {
        const kerf_choice *chosen = &group->picks[k].chosen;
        ns += chosen->ns * c->rows / plan->max_rows * (side == STAYS && !chosen->measured ? host_optimism : 1);
    }
    for (uint32_t i = 0; i < group->node_count; i++) matmuls += kerf_op_is_matmul(kerf_group_node(plan, group, i)->op);
    for (uint32_t i = 0; i < group->node_count; i++)
        if (!matmuls || kerf_op_is_matmul(kerf_group_node(plan, group, i)->op))
            c->costs[origins[group->nodes[i]]].ns[side] += ns / (matmuls ? matmuls : group->node_count);
}

static kerf_status time_nodes(const chooser *c, kerf_arena *scratch, const kerf_shard *shard, const kerf_graph *graph,
                              const kerf_streamed_range *range, kerf_error *err) {
    kerf_dispatcher lenient = shard->dispatcher;
    lenient.strict = false; /* tuning times no streamed launch */
    const kerf_planner planner = {graph, &shard->rules, &shard->device->target, c->executor->policy,
                                  .picker = kerf_dispatch_picker(&lenient)};
    uint32_t least = 0, most = 0, *origins = KERF_ARENA_NEW(scratch, uint32_t, graph->section_start[KERF_EPILOGUE]);
    if (!origins) return kerf_fail_memory(err);
    kerf_plan plan;
    kerf_plan_bucket(&least, &most, &shard->rules, range->most_rows, range->most_rows);
    KERF_TRY(kerf_plan_build(&plan, scratch, &planner, KERF_BODY, KERF_MODE_PREFILL, least, most, err));
    find_origins(origins, graph, &c->executor->graph);
    for (const kerf_group *group = plan.groups; group < plan.groups + plan.group_count; group++)
        add_group(c, &plan, group, origins, shard == c->executor->shards ? STAYS : GOES);
    return KERF_OK;
}

/* With the copy of its matrices, which may run beside the card's work. */
static double streamed_ns(const chooser *c, uint32_t index) {
    const kerf_graph *graph = &c->executor->graph;
    const kerf_node *node = &graph->nodes[index];
    const kerf_device *card = card_of(c, index);
    const double ns = c->costs[index].ns[GOES];
    if (!kerf_op_is_matmul(node->op)) return ns;
    const double copying =
        (double)kerf_device_weight_bytes(card, &graph->weights[node->weights[0]]) / card->upload_bytes_a_ns;
    return card->uploads_beside ? fmax(ns, copying) : ns + copying;
}

static double crossing_ns(const chooser *c, const kerf_device *card, double values) {
    const double bytes = c->rows * values * sizeof(float);
    return transfer_ns + bytes / host_copy_bytes_a_ns +
           (card->upload_bytes_a_ns > 0 ? bytes / card->upload_bytes_a_ns : 0);
}

/* Only the cold experts differ between sharing and streaming. They count as no less used than the hot ones. */
static bool sharing_is_faster(const chooser *c) {
    const kerf_hot_experts *hot = &c->executor->hot;
    const kerf_node *nodes = c->executor->graph.nodes;
    if (hot->layer_count == 0) return false;
    const double cold = 1 - (double)hot->frame_count / hot->experts / hot->layer_count;
    double saved = 0;
    for (uint32_t i = 0; i < c->count; i++) {
        const kerf_node *node = &nodes[i];
        if (!kerf_hot_layer_of(hot, node->layer)) continue;
        if (node->op == KERF_OP_EXPERT_LINEAR) saved += cold * (streamed_ns(c, i) - c->costs[i].ns[STAYS]);
        if (node->op == KERF_OP_EXPERT_SUM)
            saved -= crossing_ns(c, card_of(c, i), node->width) +
                     crossing_ns(c, card_of(c, i), cold * nodes[node->inputs[0]].width);
    }
    return saved > 0;
}

/* RoPE's angles never cross, since each device makes its own. */
static void count_live_values(const chooser *c) {
    const kerf_node *nodes = c->executor->graph.nodes;
    for (uint32_t i = 0; i < c->count; i++)
        for (uint32_t j = 0; j < nodes[i].input_count; j++) c->costs[nodes[i].inputs[j]].last_reader = i;
    c->costs[c->count - 1].last_reader = c->count;
    for (uint32_t i = 0; i < c->count; i++) {
        if (!c->costs[i].last_reader || nodes[i].op == KERF_OP_ROPE_ANGLES) continue;
        c->costs[i + 1].live_values += nodes[i].width;
        c->costs[c->costs[i].last_reader + 1].live_values -= nodes[i].width;
    }
    for (uint32_t i = 1; i <= c->count; i++) c->costs[i].live_values += c->costs[i - 1].live_values;
}

/* The shortest path through the nodes in their order, up to the epilogue's first, where each change of device carries
   all live values. */
static void choose_sides(uint8_t *owners, const chooser *c) {
    const uint8_t *const by_side[SIDES] = {c->executor->owners, c->movable};
    double best[SIDES] = {0, 0};
    for (uint32_t i = 1; i <= c->count; i++) {
        node_cost *cost = &c->costs[i];
        const bool can_go = by_side[STAYS][i] != by_side[GOES][i];
        const double before[SIDES] = {best[STAYS], best[GOES]};
        for (int side = 0; side < SIDES; side++) {
            double ways[SIDES];
            for (int from = 0; from < SIDES; from++) {
                const uint8_t a = by_side[from][i - 1], b = by_side[side][i];
                const kerf_device *card = c->executor->shards[KERF_MAX(a, b)].device;
                ways[from] = before[from] + (a == b ? 0 : crossing_ns(c, card, cost->live_values));
            }
            cost->previous[side] = ways[GOES] < ways[STAYS] ? GOES : STAYS;
            best[side] = ways[cost->previous[side]];
            if (can_go) best[side] += side == GOES ? streamed_ns(c, i) : cost->ns[STAYS];
        }
    }
    for (uint32_t i = c->count, side = STAYS; i > 0; side = c->costs[i--].previous[side]) owners[i] = by_side[side][i];
}

static kerf_status choose(kerf_streamed_range *range, chooser *c, kerf_arena *scratch, const kerf_graph *graphs,
                          kerf_error *err) {
    const kerf_executor *executor = c->executor;
    c->costs = KERF_ARENA_NEW(scratch, node_cost, c->count + 2);
    if (!c->costs) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < executor->shard_count; i++) {
        const kerf_shard *shard = &executor->shards[i];
        KERF_TRY(time_nodes(c, scratch, shard, i == KERF_HOST ? &shard->graph : &graphs[i], range, err));
    }
    count_live_values(c);
    memcpy(range->owners, executor->owners, executor->graph.section_start[KERF_SECTION_COUNT]);
    choose_sides(range->owners, c);
    range->shares_experts = sharing_is_faster(c);
    return KERF_OK;
}

kerf_status kerf_choose_owners(kerf_streamed_range *range, kerf_executor *executor, const uint8_t *movable,
                               const kerf_graph *graphs, kerf_error *err) {
    chooser c = {executor, movable, executor->graph.section_start[KERF_EPILOGUE],
                 .rows = (range->least_rows + range->most_rows) / 2.0};
    kerf_arena scratch = {0};
    const kerf_status status = choose(range, &c, &scratch, graphs, err);
    kerf_arena_free(&scratch);
    return status;
}
