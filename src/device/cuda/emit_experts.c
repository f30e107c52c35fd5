/* The emitters for kernels/route.cu and experts.cu. */
#include "device/cuda/emit.h"
#include "device/cuda/layout.h"

/* kernels/grouping.cuh keeps a word and at most one group of four for each choice. */
enum { CHOICE_LIMIT = KERF_CUDA_PARTIAL_BYTES / (8 * sizeof(uint32_t)) };

kerf_status kerf_cuda_emit_route(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_node *node = e->chains[0].first;
    if (e->variant->form != KERF_CUDA_ROWS || e->group->node_count != 1 || node->op != KERF_OP_ROUTE)
        return kerf_fail(err, KERF_E_FORMAT, "the route emitter does one route, with a rowwise kernel");
    kerf_buffer_printf(&e->constants,
                       "#define EXPERTS %u\n#define TOP_K %u\n#define NORMALIZE %d\n#define HAS_FACTORS %u\n",
                       node->params.experts, node->width / 2, node->params.normalize, node->weight_count);
    e->launch->threads = 32;
    e->launch->grid[0] = e->plan->max_rows;
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "route.cu", 0, err);
}

static kerf_status check_chain(const kerf_cuda_emission *e, kerf_error *err) {
    const kerf_cuda_chain *chain = &e->chains[0];
    const kerf_node *source = chain->source, *up = chain->partner;
    if (!kerf_cuda_is_product(e->variant))
        return kerf_fail(err, KERF_E_FORMAT, "the experts emitter needs a product's kernel");
    if (e->chain_count != 1 || !source || source->op != KERF_OP_EXPERT_LINEAR || chain->last->width == 0 ||
        (chain->middle && !up) ||
        (up && (up->op != source->op || up->inputs[0] != source->inputs[0] || up->inputs[1] != source->inputs[1])))
        return kerf_fail(err, KERF_E_FORMAT,
                         "the experts emitter does one expert product or a gated pair, and then a quantize; not '%s'",
                         chain->first->id);
    if ((uint64_t)e->plan->max_rows * source->params.top_k > CHOICE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "'%s' makes over %d choices in a step", source->id, CHOICE_LIMIT);
    return KERF_OK;
}

/* Whether an earlier launch multiplied by the same route. */
static bool route_is_whole(const kerf_cuda_emission *e, const kerf_node *node) {
    const kerf_plan *plan = e->plan;
    for (const kerf_group *group = e->group; group-- > plan->groups;) {
        const kerf_node *first = &plan->graph->nodes[group->nodes[0]];
        if (first->layer != node->layer) break;
        if (first->op == KERF_OP_EXPERT_LINEAR && first->inputs[1] == node->inputs[1]) return true;
    }
    return false;
}

/* Returns the largest unit's bytes. */
static size_t print_shape(kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const kerf_weight *first = kerf_cuda_weight_of(e, chain->source);
    const kerf_weight *second = chain->partner ? kerf_cuda_weight_of(e, chain->partner) : first;
    kerf_buffer *out = &e->constants;
    kerf_buffer_puts(out, "#define FIRST_PANEL ");
    kerf_cuda_print_reader(out, first->type);
    kerf_buffer_puts(out, "\n#define SECOND_PANEL ");
    kerf_cuda_print_reader(out, second->type);
    kerf_buffer_puts(out, "\n");
    kerf_cuda_define_ending(e, chain);
    kerf_buffer_printf(out,
                       "#define EXPERTS %u\n#define TOP_K %u\n#define ROWS %u\n#define COLUMNS %u\n"
                       "#define INPUT_EACH %d",
                       first->experts, chain->source->params.top_k, kerf_weight_rows_each(first), first->cols,
                       e->plan->graph->nodes[chain->source->inputs[0]].width != first->cols);
    return KERF_MAX(kerf_cuda_unit_bytes(first->type), kerf_cuda_unit_bytes(second->type));
}

/* Unsorted choices make as many turns as the rows say, and then all blocks take equally many. */
static uint32_t count_blocks(const kerf_cuda_emission *e, const kerf_cuda_chain *chain) {
    const uint32_t rows = kerf_weight_rows_each(kerf_cuda_weight_of(e, chain->source));
    const size_t turns = kerf_div_up(rows, (chain->partner ? 1 : 2) * KERF_CUDA_PANEL * e->variant->warps) *
                         e->plan->max_rows * chain->source->params.top_k;
    const size_t room = (size_t)e->gpu->device.identity.cores * (e->variant->is_reference ? 4 : 1);
    return (uint32_t)(e->variant->tokens == 1 ? kerf_div_up(turns, kerf_div_up(turns, room)) : KERF_MIN(turns, room));
}

kerf_status kerf_cuda_emit_experts(kerf_cuda_emission *e, kerf_error *err) {
    KERF_TRY(check_chain(e, err));
    const kerf_cuda_chain *chain = &e->chains[0];
    const uint32_t gatherers = e->variant->tokens <= 32 ? 1 : 2;
    const size_t unit_bytes = print_shape(e, chain);
    const kerf_cuda_ring ring = kerf_cuda_print_ring(e, kerf_cuda_weight_of(e, chain->source), unit_bytes);
    kerf_buffer_printf(&e->constants, "#define GATHERERS %u\n", gatherers);
    kerf_cuda_launch *launch = e->launch;
    launch->threads = (e->variant->warps + 1 + gatherers) * 32;
    launch->grid[0] = count_blocks(e, chain);
    launch->args.partials = e->cuda->partials.address;
    launch->args.arrivals = e->cuda->arrivals.address;
    launch->args.count = route_is_whole(e, chain->source);
    return kerf_gpu_ask(&launch->kernel, e->gpu, &e->constants, "experts.cu", ring.shared_bytes, err);
}
