/* Chooses the weights that a paced launch asks the L2 cache for, in kernels/prefetch.cuh. They are those of the next
   matmuls, in order, from where the launches before are expected to have stopped. */
#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

enum { HISTORY = 24 }; /* the groups before a launch that its start is estimated from */

/* The numbers are fitted to an H100. The window is how far past a launch's own weights the cache is filled. */
enum { PIECE_BYTES = 8192 };
static const double window_bytes = 24e6, bytes_a_ns = 2400, cycles_a_ns = 1.98, launch_ns = 1500, step_ns = 17;

bool kerf_cuda_is_paced(const kerf_cuda_emission *e) {
    const kerf_cuda_variant *v = e->variant;
    const kerf_node *matmul = e->chains.items->source;
    if (!e->cuda->hopper || v->tokens > 1 || v->is_e4m3 || v->is_reference) return false;
    return v->form == KERF_CUDA_EXPERT_ROW || (matmul->op == KERF_OP_LINEAR && !kerf_node_adds_lora(matmul));
}

/* Of one expert, if it has several. */
static size_t bytes_of(const kerf_weight *matrix) {
    return kerf_weight_rows_each(matrix) / KERF_CUDA_PANEL *
           kerf_cuda_bytes_before(matrix->type, kerf_div_up(matrix->cols, KERF_CUDA_UNIT));
}

static const kerf_weight *matrix_of(const kerf_plan *plan, const kerf_node *node) {
    return &plan->graph->weights[node->weights[0]];
}

/* The bytes past the launch's own that are in the cache when it starts to ask. A matmul asks for as long as its sums
   outlast its weights, and during the small launches before it. */
static double bytes_ahead(const kerf_plan *plan, const kerf_group *own) {
    double ahead = 0, ns = 0;
    for (const kerf_group *group = own - KERF_MIN(own - plan->groups, HISTORY);; group++) {
        double bytes = 0, steps = 0;
        bool has_experts = false;
        for (uint32_t i = 0; i < group->node_count; i++) {
            const kerf_node *node = kerf_group_node(plan, group, i);
            has_experts |= node->op == KERF_OP_EXPERT_LINEAR;
            if (node->op != KERF_OP_LINEAR) continue;
            bytes += (double)bytes_of(matrix_of(plan, node)), steps = matrix_of(plan, node)->cols / 16.0;
        }
        const double missing = KERF_MAX(bytes - ahead, 0);
        ahead = KERF_MAX(ahead - bytes, 0);
        if (group == own) return ahead;
        ns += launch_ns + steps * step_ns;
        if (bytes > 0) ahead = KERF_MIN(ahead + KERF_MAX(ns * bytes_a_ns - missing, 0), window_bytes);
        if (bytes > 0 || has_experts) ns = 0;
    }
}

static uint32_t common_divisor(uint32_t a, uint32_t b) {
    while (b) {
        const uint32_t rest = a % b;
        a = b, b = rest;
    }
    return a;
}

/* Of a matrix of `pieces`, those between two places in bytes. Leaps of the golden ratio spread any number of them
   evenly. The matmul then finds a part of every stage in the cache, and keeps the memory busy with the rest. */
static void add(kerf_cuda_prefetches *all, kerf_cuda_prefetch matrix, double from, double to) {
    matrix.first = (uint32_t)(KERF_MAX(from, 0) / all->piece_bytes);
    matrix.end = (uint32_t)KERF_MIN(KERF_MAX(to, 0) / all->piece_bytes, matrix.pieces);
    if (matrix.first >= matrix.end || all->count == KERF_COUNT(all->matrices)) return;
    matrix.leap = (uint32_t)(matrix.pieces * 0.618) + 1;
    while (common_divisor(matrix.leap, matrix.pieces) != 1) matrix.leap++;
    all->matrices[all->count++] = matrix;
}

/* Whether the launch has the route of the node's experts in shared memory, and they lie one after another. */
static bool knows_experts(const kerf_cuda_emission *e, const kerf_node *node) {
    const kerf_node *own = e->chains.items->source;
    return own->op == KERF_OP_EXPERT_LINEAR && own->inputs[1] == node->inputs[1] && !e->gpu->frames.memory.size;
}

void kerf_cuda_add_prefetches(kerf_cuda_emission *e) {
    const kerf_plan *plan = e->plan;
    if (!kerf_cuda_is_paced(e) || !e->gpu->weights || e->gpu->streaming.host) return;
    kerf_cuda_prefetches *all = &e->launch->args.prefetches;
    all->piece_bytes = PIECE_BYTES, all->choices = e->chains.items->source->params.top_k;
    all->pause = (uint32_t)(PIECE_BYTES * KERF_CUDA_USUAL_CORES * cycles_a_ns / bytes_a_ns);
    const double ahead = bytes_ahead(plan, e->group);
    double start = 0;
    for (const kerf_group *group = e->group + 1; group < plan->groups + plan->group_count; group++)
        for (uint32_t i = 0; i < group->node_count; i++) {
            const kerf_node *node = kerf_group_node(plan, group, i);
            if (node->op != KERF_OP_LINEAR && node->op != KERF_OP_EXPERT_LINEAR) continue;
            if (start >= window_bytes || all->count == KERF_COUNT(all->matrices)) return;
            const size_t bytes = bytes_of(matrix_of(plan, node));
            kerf_cuda_prefetch matrix = {e->gpu->weights[node->weights[0]], .pieces = (uint32_t)(bytes / PIECE_BYTES)};
            if (node->op == KERF_OP_LINEAR) {
                add(all, matrix, ahead - start, window_bytes - start);
                start += (double)bytes;
            } else if (knows_experts(e, node)) {
                matrix.pieces *= all->choices, matrix.expert_bytes = bytes;
                add(all, matrix, 0, window_bytes);
            } else {
                return; /* their weights would push later ones out */
            }
        }
}
