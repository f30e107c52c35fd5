#include "plan/fuse.h"

#include <string.h>

typedef struct {
    const kerf_rule *rule;
    uint32_t nodes[KERF_PATTERN_LIMIT];
    kerf_flow flow[KERF_PATTERN_LIMIT];
    uint32_t count, steps;
} match;

/* Writes the keys of the lists that a node belongs in, and returns their count. */
typedef uint32_t (*keys_fn)(uint32_t *keys, const kerf_fuser *fuser, const kerf_node *node);

static bool contains(const uint32_t *items, uint32_t count, uint32_t item) {
    for (uint32_t i = 0; i < count; i++)
        if (items[i] == item) return true;
    return false;
}

static uint32_t input_keys(uint32_t *keys, const kerf_fuser *fuser, const kerf_node *node) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < node->input_count; i++)
        if (!contains(keys, count, node->inputs[i])) keys[count++] = node->inputs[i];
    if (count == 0) keys[count++] = fuser->end;
    return count;
}

static uint32_t op_keys(uint32_t *keys, const kerf_fuser *fuser, const kerf_node *node) {
    (void)fuser;
    keys[0] = node->op;
    return 1;
}

/* A counting sort, which leaves each list in node order. */
static bool index_nodes(kerf_node_lists *out, kerf_arena *arena, const kerf_fuser *fuser, uint32_t list_count,
                        keys_fn keys_of) {
    uint32_t keys[KERF_NODE_INPUTS];
    out->starts = KERF_ARENA_NEW(arena, uint32_t, list_count + 1);
    if (!out->starts) return false;
    for (uint32_t node = fuser->first; node < fuser->end; node++)
        for (uint32_t i = keys_of(keys, fuser, &fuser->graph->nodes[node]); i--;) out->starts[keys[i]]++;
    for (uint32_t list = 0; list < list_count; list++) out->starts[list + 1] += out->starts[list];
    out->items = KERF_ARENA_NEW(arena, uint32_t, out->starts[list_count]);
    if (!out->items) return false;
    for (uint32_t node = fuser->end; node-- > fuser->first;)
        for (uint32_t i = keys_of(keys, fuser, &fuser->graph->nodes[node]); i--;)
            out->items[--out->starts[keys[i]]] = node;
    return true;
}

kerf_status kerf_fuser_start(kerf_fuser *out, kerf_arena *arena, const kerf_plan *plan, const kerf_target *target,
                             kerf_error *err) {
    const uint32_t *starts = &plan->graph->section_start[plan->section], first = starts[0], end = starts[1];
    *out = (kerf_fuser){plan, plan->graph, target, .first = first, .end = end};
    out->covers = KERF_ARENA_NEW(arena, kerf_cover, end);
    out->order = KERF_ARENA_NEW(arena, uint32_t, end - first);
    out->delayed = KERF_ARENA_NEW(arena, uint32_t, end - first);
    out->follows = KERF_ARENA_NEW(arena, bool, end);
    if (!out->covers || !out->order || !out->delayed || !out->follows ||
        !index_nodes(&out->readers, arena, out, end + 1, input_keys) ||
        !index_nodes(&out->by_op, arena, out, KERF_OP_COUNT, op_keys))
        return kerf_fail_memory(err);
    for (uint32_t node = first; node < end; node++) {
        out->order[node - first] = node;
        out->covers[node].position = node - first;
    }
    return KERF_OK;
}

static bool name_passes(kerf_names names, const char *name) {
    for (uint32_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0) return true;
    return names.count == 0;
}

/* Kernels get parameters as f32, so values that round alike are equal. */
static bool number_passes(kerf_numbers numbers, double number) {
    for (uint32_t i = 0; i < numbers.count; i++)
        if ((float)numbers.items[i] == (float)number) return true;
    return false;
}

static bool fits(const kerf_fuser *fuser, const kerf_pattern_item *item, uint32_t index) {
    const kerf_graph *graph = fuser->graph;
    const kerf_node *node = &graph->nodes[index];
    if (fuser->covers[index].rule || node->op != item->op) return false;
    if (item->output_formats && !(item->output_formats >> node->format & 1)) return false;
    if (item->input_formats && !(node->input_count && item->input_formats >> graph->nodes[node->inputs[0]].format & 1))
        return false;
    if (item->weight_types && !(node->weight_count && item->weight_types >> graph->weights[node->weights[0]].type & 1))
        return false;
    for (kerf_param param = 0; param < KERF_PARAM_COUNT; param++)
        if (item->params[param].count && !number_passes(item->params[param], kerf_param_value(&node->params, param)))
            return false;
    return name_passes(item->roles, node->role) && name_passes(item->layer_kinds, node->layer_kind);
}

static bool reads_any(const kerf_node *node, const uint32_t *nodes, uint32_t count) {
    for (uint32_t i = 0; i < node->input_count; i++)
        if (contains(nodes, count, node->inputs[i])) return true;
    return false;
}

/* Returns false if a node outside the match reads an inner value that the pattern does not keep. */
static bool find_stored(const kerf_fuser *fuser, match *m) {
    for (uint32_t i = 0; i < m->count; i++) {
        const kerf_pattern_item *item = &m->rule->pattern[i];
        const uint32_t *starts = &fuser->readers.starts[m->nodes[i]];
        uint32_t inside = 0;
        for (uint32_t j = i + 1; j < m->count; j++)
            inside += reads_any(&fuser->graph->nodes[m->nodes[j]], &m->nodes[i], 1);
        const bool is_read_outside = inside < starts[1] - starts[0];
        if (inside > 0 && is_read_outside && !item->keep) return false;
        m->flow[i].is_stored = fuser->graph->nodes[m->nodes[i]].width && (!inside || is_read_outside || item->stored);
    }
    return true;
}

/* Sets each member's sources and component. */
static void connect_members(const kerf_fuser *fuser, match *m) {
    for (uint32_t i = 0; i < m->count; i++) {
        const kerf_node *node = &fuser->graph->nodes[m->nodes[i]];
        kerf_flow *flow = &m->flow[i];
        memset(flow->sources, KERF_OUTSIDE, sizeof flow->sources);
        flow->component = (uint8_t)i;
        for (uint32_t j = 0; j < node->input_count; j++)
            for (uint32_t source = 0; source < i; source++) {
                if (m->nodes[source] != node->inputs[j]) continue;
                flow->sources[j] = (uint8_t)source;
                const uint8_t a = flow->component, b = m->flow[source].component;
                for (uint32_t k = 0; k <= i; k++)
                    if (m->flow[k].component == KERF_MAX(a, b)) m->flow[k].component = KERF_MIN(a, b);
            }
    }
}

static bool reads_follower(const kerf_fuser *fuser, const kerf_node *node) {
    for (uint32_t i = 0; i < node->input_count; i++)
        if (fuser->follows[node->inputs[i]]) return true;
    return false;
}

/* Marks the nodes at positions [lo, hi] that must run after the match. One that is covered takes its whole group with
   it. Returns false if the match itself reads such a node, which is a cycle. */
static bool mark_followers(kerf_fuser *fuser, const match *m, uint32_t lo, uint32_t hi) {
    for (uint32_t at = lo, size = 0; at <= hi; at += size) {
        const uint32_t *group = &fuser->order[at];
        const kerf_rule *rule = fuser->covers[group[0]].rule;
        size = rule ? rule->pattern_count : 1;
        if (contains(m->nodes, m->count, group[0])) {
            if (reads_follower(fuser, &fuser->graph->nodes[group[0]])) return false;
            continue;
        }
        bool follows = false;
        for (uint32_t i = 0; i < size && !follows; i++) {
            const kerf_node *node = &fuser->graph->nodes[group[i]];
            follows = reads_any(node, m->nodes, m->count) || reads_follower(fuser, node);
        }
        for (uint32_t i = 0; i < size; i++) fuser->follows[group[i]] = follows;
    }
    return true;
}

/* Positions [lo, hi] become: the nodes that do not depend on the match, the match, and its followers. */
static void bring_together(kerf_fuser *fuser, const match *m, uint32_t lo, uint32_t hi) {
    uint32_t next = lo, delayed = 0;
    for (uint32_t i = 0; i < m->count; i++) {
        fuser->covers[m->nodes[i]].rule = m->rule;
        fuser->covers[m->nodes[i]].flow = m->flow[i];
        fuser->delayed[delayed++] = m->nodes[i];
    }
    for (uint32_t at = lo; at <= hi; at++) {
        const uint32_t node = fuser->order[at];
        if (fuser->follows[node])
            fuser->delayed[delayed++] = node;
        else if (!contains(m->nodes, m->count, node))
            fuser->order[next++] = node;
    }
    memcpy(&fuser->order[next], fuser->delayed, delayed * sizeof *fuser->order);
    for (uint32_t at = lo; at <= hi; at++) fuser->covers[fuser->order[at]].position = at;
}

static bool is_supported(kerf_fuser *fuser, const match *m) {
    const kerf_group group = {.rule = m->rule, .nodes = m->nodes, .flow = m->flow, .node_count = m->count};
    kerf_error *err = fuser->refusal.status == KERF_OK ? &fuser->refusal : NULL;
    bool has_transfer = false;
    for (uint32_t i = 0; i < m->count; i++) has_transfer |= kerf_op_is_transfer(fuser->graph->nodes[m->nodes[i]].op);
    if (has_transfer ? m->count == 1 : fuser->target->supports(fuser->plan, &group, err) == KERF_OK) return true;
    if (has_transfer) kerf_error_set(err, KERF_E_FORMAT, "a transfer cannot be fused");
    for (uint32_t i = 0; i < m->count; i++) fuser->covers[m->nodes[i]].refused = m->rule;
    return false;
}

/* A path that leaves a match and comes back lies between its first and last positions, so only those are walked. */
static bool take(kerf_fuser *fuser, match *m) {
    if (!find_stored(fuser, m)) return false;
    connect_members(fuser, m);
    uint32_t lo = UINT32_MAX, hi = 0;
    for (uint32_t i = 0; i < m->count; i++) {
        lo = KERF_MIN(lo, fuser->covers[m->nodes[i]].position);
        hi = KERF_MAX(hi, fuser->covers[m->nodes[i]].position);
    }
    const bool taken = mark_followers(fuser, m, lo, hi) && is_supported(fuser, m);
    if (taken) bring_together(fuser, m, lo, hi);
    for (uint32_t at = lo; at <= hi; at++) fuser->follows[fuser->order[at]] = false;
    m->steps += hi - lo;
    return taken;
}

static bool can_join(const kerf_fuser *fuser, const match *m, uint32_t node) {
    if (!fits(fuser, &m->rule->pattern[m->count], node) || contains(m->nodes, m->count, node)) return false;
    for (uint32_t i = 0; i < m->count; i++)
        if (reads_any(&fuser->graph->nodes[m->nodes[i]], &node, 1)) return false;
    return true;
}

static bool extend(kerf_fuser *fuser, match *m);

static bool extend_with(kerf_fuser *fuser, match *m, uint32_t node) {
    m->nodes[m->count++] = node;
    const bool taken = extend(fuser, m);
    m->count--;
    return taken;
}

static uint32_t first_input(const kerf_fuser *fuser, const kerf_node *node) {
    return node->input_count ? node->inputs[0] : fuser->end;
}

static bool extend_with_sibling(kerf_fuser *fuser, match *m) {
    const kerf_node *nodes = fuser->graph->nodes, *anchor = &nodes[m->nodes[0]];
    const uint32_t input = first_input(fuser, anchor), *starts = &fuser->readers.starts[input];
    for (uint32_t at = starts[0]; at < starts[1] && m->steps++ < KERF_MATCH_STEP_LIMIT; at++) {
        const uint32_t node = fuser->readers.items[at];
        if (nodes[node].layer == anchor->layer && first_input(fuser, &nodes[node]) == input &&
            can_join(fuser, m, node) && extend_with(fuser, m, node))
            return true;
    }
    return false;
}

static bool extend_beside(kerf_fuser *fuser, match *m) {
    const kerf_node *nodes = fuser->graph->nodes;
    const uint32_t *starts = &fuser->by_op.starts[m->rule->pattern[m->count].op];
    for (uint32_t at = starts[0]; at < starts[1]; at++) {
        const uint32_t node = fuser->by_op.items[at];
        if (nodes[node].layer != nodes[m->nodes[0]].layer) continue;
        if (m->steps++ >= KERF_MATCH_STEP_LIMIT) return false;
        if (can_join(fuser, m, node) && extend_with(fuser, m, node)) return true;
    }
    return false;
}

/* A node that reads several items is tried once, under the earliest. */
static bool extend_with_reader(kerf_fuser *fuser, match *m) {
    for (uint32_t i = 0; i < m->count; i++) {
        const uint32_t *starts = &fuser->readers.starts[m->nodes[i]];
        for (uint32_t at = starts[0]; at < starts[1] && m->steps++ < KERF_MATCH_STEP_LIMIT; at++) {
            const uint32_t node = fuser->readers.items[at];
            if (can_join(fuser, m, node) && !reads_any(&fuser->graph->nodes[node], m->nodes, i) &&
                extend_with(fuser, m, node))
                return true;
        }
    }
    return false;
}

/* Tries each way to complete the match, and takes the first that is legal. */
static bool extend(kerf_fuser *fuser, match *m) {
    if (m->count == m->rule->pattern_count) return take(fuser, m);
    const kerf_pattern_item *item = &m->rule->pattern[m->count];
    return (item->sibling ? extend_with_sibling : item->beside ? extend_beside : extend_with_reader)(fuser, m);
}

kerf_status kerf_fuser_sweep(kerf_fuser *fuser, const kerf_rule *rule, kerf_error *err) {
    const uint32_t *starts = &fuser->by_op.starts[rule->pattern[0].op];
    fuser->refusal.status = KERF_OK;
    for (uint32_t at = starts[0]; at < starts[1]; at++) {
        const uint32_t node = fuser->by_op.items[at];
        if (!fits(fuser, rule->pattern, node)) continue;
        match m = {.rule = rule};
        if (!extend_with(fuser, &m, node) && m.steps > KERF_MATCH_STEP_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT,
                             "%s:%u: rule '%s' takes over %d steps to match at node '%s'; give its items roles",
                             rule->file, rule->line, rule->id, KERF_MATCH_STEP_LIMIT, fuser->graph->nodes[node].id);
    }
    return KERF_OK;
}
