/* Checks on a whole automaton: which paths can be completed, and how many start at one place. */
#include <stdlib.h>

#include "text/grammar/grammar.h"

enum { CHAIN_LIMIT = 4 * KERF_GRAMMAR_WIDTH_LIMIT }; /* steps in a row that read nothing */

/* A node's two edges are numbered 2 * place and 2 * place + 1. */
typedef struct {
    uint32_t *first_in, *next_in; /* lists of the edges that lead to each node */
    kerf_spot *work;
    bool *live;
} liveness;

static void find_live(const kerf_grammar *g, const liveness *l) {
    for (uint32_t edge = 2 * KERF_END; edge < 2 * g->count; edge++) {
        const kerf_spot to = edge % 2 ? g->nodes[edge / 2].other : g->nodes[edge / 2].next;
        l->next_in[edge] = l->first_in[to];
        l->first_in[to] = edge;
    }
    size_t pending = 0;
    l->work[pending++] = KERF_RETURN;
    l->work[pending++] = KERF_END;
    l->live[KERF_RETURN] = l->live[KERF_END] = true;
    while (pending > 0) {
        for (uint32_t edge = l->first_in[l->work[--pending]]; edge; edge = l->next_in[edge]) {
            const kerf_grammar_node *from = &g->nodes[edge / 2];
            if (l->live[edge / 2] || (from->kind == KERF_STEP_CALL && !(l->live[from->next] && l->live[from->other])))
                continue;
            l->live[edge / 2] = true;
            l->work[pending++] = edge / 2;
        }
    }
}

static kerf_status prune(kerf_grammar *g, kerf_spot *places, size_t count, kerf_error *err) {
    const liveness l = {calloc(g->count, sizeof *l.first_in), calloc(2 * g->count, sizeof *l.next_in),
                        calloc(g->count, sizeof *l.work), calloc(g->count, sizeof *l.live)};
    const bool allocated = l.first_in && l.next_in && l.work && l.live;
    if (allocated) {
        find_live(g, &l);
        for (kerf_grammar_node *node = g->nodes; node < g->nodes + g->count; node++) {
            if (!l.live[node->next]) node->next = KERF_DEAD;
            if (!l.live[node->other]) node->other = KERF_DEAD;
        }
        for (size_t i = 0; i < count; i++)
            if (!l.live[places[i]]) places[i] = KERF_DEAD;
    }
    free(l.first_in);
    free(l.next_in);
    free(l.work);
    free(l.live);
    return allocated ? KERF_OK : kerf_fail_memory(err);
}

/* What lies between a node and the next symbols. */
typedef struct {
    uint16_t width; /* paths to a symbol */
    bool returns;   /* a path leaves the rule */
    bool entered, known;
} reach;

static kerf_status measure(reach *all, const kerf_grammar *g, kerf_spot place, unsigned depth, kerf_error *err) {
    const kerf_grammar_node *node = &g->nodes[place];
    reach *own = &all[place];
    if (own->known) return KERF_OK;
    if (own->entered)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "a $ref leads back to itself with no object or array between");
    own->entered = true;
    own->width = node->kind == KERF_STEP_SYMBOL;
    own->returns = node->kind == KERF_STEP_RETURN;
    if (node->kind > KERF_STEP_SYMBOL && depth < CHAIN_LIMIT) {
        KERF_TRY(measure(all, g, node->other, depth + 1, err));
        const bool calls = node->kind == KERF_STEP_CALL;
        const kerf_spot next = calls && !all[node->other].returns ? KERF_DEAD : node->next;
        KERF_TRY(measure(all, g, next, depth + 1, err));
        own->width = all[node->other].width + all[next].width;
        own->returns = all[next].returns || (!calls && all[node->other].returns);
    }
    own->known = true;
    if (own->width <= KERF_GRAMMAR_WIDTH_LIMIT && depth < CHAIN_LIMIT) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT, "the schema has more than the limit of %d alternatives at one place",
                     KERF_GRAMMAR_WIDTH_LIMIT);
}

kerf_status kerf_grammar_finish(kerf_grammar *g, kerf_spot *places, size_t count, kerf_error *err) {
    if (g->error.status != KERF_OK) return kerf_fail(err, g->error.status, "%s", g->error.message);
    KERF_TRY(prune(g, places, count, err));
    reach *all = calloc(g->count, sizeof *all);
    kerf_status status = all ? KERF_OK : kerf_fail_memory(err);
    for (kerf_spot place = 0; place < g->count && status == KERF_OK; place++) status = measure(all, g, place, 0, err);
    free(all);
    return status;
}
