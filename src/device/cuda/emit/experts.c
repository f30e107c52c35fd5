/* The emitters for kernels/route.cu and experts.cu. */
#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

/* kernels/grouping.cuh keeps a word and at most one group of four for each choice. */
enum { CHOICE_LIMIT = KERF_CUDA_PARTIAL_BYTES / (8 * sizeof(uint32_t)) };

static kerf_status check_route(const kerf_cuda_candidate *c, kerf_error *err) {
    if (c->form == KERF_CUDA_ROWS && c->group->node_count == 1 &&
        kerf_op_is(c->chains.items->first->op, KERF_CLASS_ROUTE))
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "the route emitter does one route, with a rowwise kernel");
}

static kerf_status emit_route(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_node *node = e->chains.items->first;
    kerf_buffer_printf(&e->constants,
                       "#define EXPERTS %u\n#define TOP_K %u\n#define NORMALIZE %d\n#define HAS_VECTOR %u\n"
                       "#define SIGMOID %d\n#define GROUPS %u\n#define TOP_GROUPS %u\n",
                       node->params.experts, node->params.top_k, node->params.normalize, node->weight_count,
                       node->op == KERF_OP_SIGMOID_ROUTE, KERF_MAX(node->params.groups, 1), node->params.top_groups);
    e->launch->args.chains[0].factor = node->params.scale;
    e->launch->threads = 32;
    e->launch->grid[0] = e->plan->max_rows;
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "route.cu", 0, err);
}

static kerf_status check_experts(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_chain *chain = c->chains.items;
    const kerf_node *source = chain->source, *up = chain->up;
    if (c->form != KERF_CUDA_MMA) return kerf_fail(err, KERF_E_FORMAT, "the experts emitter needs a matmul's kernel");
    if (c->chains.count != 1 || !source || source->op != KERF_OP_EXPERT_LINEAR || kerf_chain_writes_cache(chain) ||
        (chain->epilogue_op && !up && chain->epilogue_op->input_count + chain->epilogue_op->weight_count > 1) ||
        (up && (up->op != source->op || up->inputs[0] != source->inputs[0] || up->inputs[1] != source->inputs[1])))
        return kerf_fail(err, KERF_E_FORMAT,
                         "the experts emitter does one expert matmul, with an op of one input, or a gated pair; and "
                         "then a quantize; not '%s'",
                         chain->first->id);
    if ((uint64_t)c->plan->max_rows * source->params.top_k > CHOICE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "'%s' makes over %d choices in a step", source->id, CHOICE_LIMIT);
    return KERF_OK;
}

/* Whether an earlier launch used the same route, which is then complete before this launch starts. */
static bool is_route_ready(const kerf_cuda_emission *e, const kerf_node *node) {
    const kerf_plan *plan = e->plan;
    for (const kerf_group *group = e->group; group-- > plan->groups;) {
        const kerf_node *first = &plan->graph->nodes[group->nodes[0]];
        if (first->layer != node->layer) break;
        if (first->op == KERF_OP_EXPERT_LINEAR && first->inputs[1] == node->inputs[1]) return true;
    }
    return false;
}

static void print_shape(kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_weight *first = kerf_cuda_weight_of(e, chain->source);
    const kerf_weight *second = chain->up ? kerf_cuda_weight_of(e, chain->up) : first;
    kerf_buffer *out = &e->constants;
    kerf_buffer_puts(out, "#define FIRST_PANEL ");
    kerf_cuda_print_reader(out, first->type);
    kerf_buffer_puts(out, "\n#define SECOND_PANEL ");
    kerf_cuda_print_reader(out, second->type);
    kerf_buffer_puts(out, "\n");
    kerf_cuda_define_epilogue(e, chain);
    kerf_buffer_printf(out, "#define FIRST_BIAS %d\n#define SECOND_BIAS %d\n", chain->source->weight_count > 1,
                       (chain->up ? chain->up : chain->source)->weight_count > 1);
    kerf_buffer_printf(out,
                       "#define EXPERTS %u\n#define TOP_K %u\n#define ROWS %u\n#define COLUMNS %u\n"
                       "#define INPUT_EACH %d",
                       first->experts, chain->source->params.top_k, kerf_weight_rows_each(first), first->cols,
                       e->plan->graph->nodes[chain->source->inputs[0]].width != first->cols);
}

/* Unsorted choices make as many work items as the rows say, and then all blocks take equally many. */
static uint32_t count_blocks(const kerf_cuda_emission *e, const kerf_chain *chain) {
    const uint32_t rows = kerf_weight_rows_each(kerf_cuda_weight_of(e, chain->source));
    const size_t items = kerf_div_up(rows, (chain->up ? 1 : 2) * KERF_CUDA_PANEL * e->variant->warps) *
                         e->plan->max_rows * chain->source->params.top_k;
    const size_t room = (size_t)e->gpu->device.identity.cores * (e->variant->is_reference ? 4 : 1);
    return (uint32_t)(e->variant->tokens == 1 ? kerf_div_up(items, kerf_div_up(items, room)) : KERF_MIN(items, room));
}

static kerf_status emit_experts(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_chain *chain = &e->chains.items[0];
    const uint32_t gatherers = e->variant->tokens <= 32 ? 1 : 2;
    print_shape(e, chain);
    const kerf_cuda_ring ring = kerf_cuda_print_ring(e, kerf_cuda_weight_of(e, chain->source));
    kerf_buffer_printf(&e->constants, "#define GATHERERS %u\n", gatherers);
    kerf_cuda_launch *launch = e->launch;
    launch->threads = (e->variant->warps + 1 + gatherers) * 32;
    launch->grid[0] = count_blocks(e, chain);
    launch->args.partials = e->cuda->partials.address;
    launch->args.arrivals = e->cuda->arrivals.address;
    launch->args.count = is_route_ready(e, chain->source);
    return kerf_gpu_ask(&launch->kernel, e->gpu, &e->constants, "experts.cu", ring.shared_bytes, err);
}

const kerf_cuda_emitter kerf_cuda_route = {"route", check_route, emit_route};
const kerf_cuda_emitter kerf_cuda_experts = {"experts", check_experts, emit_experts};
