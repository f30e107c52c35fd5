/* Cutting off the paths of an automaton that cannot be completed. */
#include <stdlib.h>

#include "text/grammar/matcher.h"

/* A node's two edges are numbered 2 * id and 2 * id + 1. */
typedef struct {
    uint32_t *first_in, *next_in; /* lists of the edges that lead to each node */
    kerf_node_id *work;
    bool *live;
} liveness;

static void find_live(const kerf_grammar *g, const liveness *l) {
    for (uint32_t edge = 2 * KERF_END; edge < 2 * g->count; edge++) {
        const kerf_node_id to = edge % 2 ? g->nodes[edge / 2].other : g->nodes[edge / 2].next;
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
            const bool calls = from->kind == KERF_GRAMMAR_CALL || from->kind == KERF_GRAMMAR_DISTINCT;
            if (l->live[edge / 2] || (calls && !(l->live[from->next] && l->live[from->other]))) continue;
            l->live[edge / 2] = true;
            l->work[pending++] = edge / 2;
        }
    }
}

static kerf_status prune(kerf_grammar *g, kerf_node_id *places, size_t count, kerf_error *err) {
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

kerf_status kerf_grammar_finish(kerf_grammar *g, kerf_node_id *places, size_t count, kerf_error *err) {
    if (g->error.status != KERF_OK) return kerf_fail_again(err, &g->error);
    KERF_TRY(prune(g, places, count, err));
    g->cache = kerf_mask_cache_new(g);
    return g->cache ? KERF_OK : kerf_fail_memory(err);
}
