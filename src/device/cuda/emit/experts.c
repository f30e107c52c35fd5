/* The emitters for kernels/experts/route.cu, experts.cu and expert_row.cu. */
#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

/* kernels/experts/grouping.cuh keeps a word and at most one group of four for each choice. */
enum { CHOICE_LIMIT = KERF_CUDA_PARTIAL_BYTES / (8 * sizeof(uint32_t)) };

/* Of kernels/experts/expert_row.cu: the columns of all the inputs that a block holds, and the warps of a block. */
enum { HELD_LIMIT = 16384, WARP_LIMIT = 12 };

static kerf_status check_route(const kerf_cuda_candidate *c, kerf_error *err) {
    if (c->form == KERF_CUDA_ROWS && c->group->node_count == 1 &&
        kerf_op_is(c->chains.items->first->op, KERF_CLASS_ROUTE))
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "the route emitter does one route, with a rowwise kernel");
}

/* Appends the constants of kernels/experts/route.cuh. */
static void print_route(kerf_cuda_emission *e, kerf_cuda_chain_args *args, const kerf_node *node) {
    kerf_buffer_printf(&e->constants,
                       "#define EXPERTS %u\n#define TOP_K %u\n#define NORMALIZE %d\n#define HAS_VECTOR %u\n"
                       "#define SIGMOID %d\n#define GROUPS %u\n#define TOP_GROUPS %u\n",
                       node->params.experts, node->params.top_k, node->params.normalize, node->weight_count,
                       node->op == KERF_OP_SIGMOID_ROUTE, KERF_MAX(node->params.groups, 1), node->params.top_groups);
    args->factor = node->params.scale;
}

static kerf_status emit_route(kerf_cuda_emission *e, kerf_error *err) {
    print_route(e, e->launch->args.chains, e->chains.items->first);
    e->launch->threads = 32;
    e->launch->grid[0] = e->plan->max_rows;
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "route.cu", 0, err);
}

/* The heads of a head_linear are experts that every row chooses. */
static bool is_by_head(const kerf_node *node) { return node->op == KERF_OP_HEAD_LINEAR; }
static uint32_t choices_of(const kerf_node *node) {
    return is_by_head(node) ? node->width / node->params.head_dim : node->params.top_k;
}

static kerf_status check_experts(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_chain *chain = c->chains.items;
    const kerf_node *source = chain->source, *up = chain->up;
    if (c->form != KERF_CUDA_MMA) return kerf_fail(err, KERF_E_FORMAT, "the experts emitter needs a matmul's kernel");
    if (c->chains.count != 1 || !source || (source->op != KERF_OP_EXPERT_LINEAR && (!is_by_head(source) || up)) ||
        kerf_chain_writes_cache(chain) ||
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
    if (is_by_head(node)) return true;
    const kerf_plan *plan = e->plan;
    for (const kerf_group *group = e->group; group-- > plan->groups;) {
        if (kerf_group_node(plan, group, 0)->layer != node->layer) break;
        for (uint32_t i = 0; i < group->node_count; i++) {
            const kerf_node *earlier = kerf_group_node(plan, group, i);
            if (earlier->op == KERF_OP_EXPERT_LINEAR && earlier->inputs[1] == node->inputs[1]) return true;
        }
    }
    return false;
}

static void print_shape(kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_weight *first = kerf_cuda_weight_of(e, chain->source);
    const kerf_weight *second = chain->up ? kerf_cuda_weight_of(e, chain->up) : first;
    kerf_buffer *out = &e->constants;
    kerf_buffer_puts(out, "#define FIRST_PANEL ");
    kerf_cuda_print_panel(e, first->type);
    kerf_buffer_puts(out, "\n#define SECOND_PANEL ");
    kerf_cuda_print_panel(e, second->type);
    kerf_buffer_puts(out, "\n");
    kerf_cuda_define_epilogue(e, &e->chains.items[e->chains.count - 1]);
    if (is_by_head(chain->source)) kerf_buffer_puts(out, "#define BY_HEAD\n");
    kerf_buffer_printf(out, "#define FIRST_BIAS %d\n#define SECOND_BIAS %d\n", chain->source->weight_count > 1,
                       (chain->up ? chain->up : chain->source)->weight_count > 1);
    kerf_buffer_printf(out,
                       "#define EXPERTS %u\n#define TOP_K %u\n#define ROWS %u\n#define COLUMNS %u\n"
                       "#define INPUT_EACH %d",
                       first->experts, choices_of(chain->source), chain->source->width / choices_of(chain->source),
                       first->cols, e->plan->graph->nodes[chain->source->inputs[0]].width != first->cols);
}

/* Unsorted choices make as many work items as the rows say, and then all blocks take equally many. */
static uint32_t count_blocks(const kerf_cuda_emission *e, const kerf_chain *chain) {
    const uint32_t rows = chain->source->width / choices_of(chain->source);
    const size_t items = kerf_div_up(rows, (chain->up ? 1 : 2) * KERF_CUDA_PANEL * e->variant->warps) *
                         e->plan->max_rows * choices_of(chain->source);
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

static uint32_t count_inputs(const kerf_graph *graph, const kerf_node *matmul) {
    return graph->nodes[matmul->inputs[0]].width / graph->weights[matmul->weights[0]].cols;
}

static bool is_gated_pair(const kerf_chain *chain) {
    const kerf_node *gate = chain->source, *up = chain->up;
    return up && up->op == gate->op && up->inputs[0] == gate->inputs[0] && up->inputs[1] == gate->inputs[1];
}

static bool is_summed(const kerf_graph *graph, const kerf_chain *matmul, const kerf_chain *sum) {
    return matmul->last == matmul->source && !matmul->is_stored && sum->first->op == KERF_OP_EXPERT_SUM &&
           &graph->nodes[sum->input] == matmul->last && sum->first->inputs[1] == matmul->last->inputs[1] &&
           !kerf_chain_rotates(sum);
}

/* A block's warps are a multiple of this: all the choices that it sums, and for FP8 whole groups of four. */
static uint32_t warp_multiple(uint32_t summed_choices, bool is_fp8) {
    uint32_t multiple = summed_choices;
    while (is_fp8 && multiple % 4) multiple += summed_choices;
    return multiple;
}

static kerf_status check_expert_row(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_graph *graph = c->plan->graph;
    const kerf_chain *chain = c->chains.items, *last = chain + c->chains.count - 1, *route = c->prologue.items;
    const kerf_node *matmul = chain->first;
    const bool gates = matmul->op == KERF_OP_EXPERT_LINEAR && last == chain && is_gated_pair(chain);
    const bool sums = matmul->op == KERF_OP_EXPERT_LINEAR && last == chain + 1 && is_summed(graph, chain, last);
    const bool routes =
        gates && c->prologue.count == 1 && route->first == &graph->nodes[matmul->inputs[1]] && route->is_stored;
    if (c->form != KERF_CUDA_EXPERT_ROW || c->plan->max_rows > 1 || kerf_chain_writes_cache(last) ||
        !(c->prologue.count ? routes : gates || sums))
        return kerf_fail(err, KERF_E_FORMAT,
                         "the expert_row emitter does a route and a gated pair, or a matmul and its sum, for one row "
                         "and with its own kernel; not '%s'",
                         matmul->id);
    const bool is_fp8 = graph->weights[matmul->weights[0]].type == KERF_FP8;
    if ((is_fp8 && count_inputs(graph, matmul) > KERF_CUDA_E4M3_HELD_LIMIT) ||
        count_inputs(graph, matmul) * kerf_round_up(graph->weights[matmul->weights[0]].cols, KERF_CUDA_UNIT) >
            HELD_LIMIT ||
        (sums && warp_multiple(matmul->params.top_k, is_fp8) > WARP_LIMIT))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the choices of '%s' do not fit one block", matmul->id);
    return KERF_OK;
}

/* A block has as few warps as give every core equally many work items. */
static kerf_status emit_expert_row(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_chain *chain = e->chains.items;
    const kerf_weight *stack = kerf_cuda_weight_of(e, chain->source);
    const uint32_t top_k = chain->source->params.top_k;
    const size_t tasks = (size_t)kerf_weight_rows_each(stack) / ((chain->up ? 1 : 2) * KERF_CUDA_PANEL) * top_k;
    const size_t waves = kerf_div_up(tasks, (size_t)KERF_CUDA_USUAL_CORES * e->variant->warps);
    kerf_cuda_variant variant = *e->variant;
    const uint32_t multiple = warp_multiple(chain->up ? 1 : top_k, variant.is_e4m3);
    variant.warps = (uint32_t)kerf_round_up(kerf_div_up(tasks, KERF_CUDA_USUAL_CORES * waves), multiple);
    if (variant.warps > WARP_LIMIT) variant.warps = WARP_LIMIT / multiple * multiple;
    const size_t items = kerf_div_up(tasks, variant.warps);
    const kerf_cuda_variant *picked = e->variant;
    e->variant = &variant, e->held_rows = count_inputs(e->plan->graph, chain->source);
    print_shape(e, chain);
    const kerf_cuda_ring ring = kerf_cuda_print_ring(e, stack);
    e->variant = picked;
    kerf_cuda_launch *launch = e->launch;
    kerf_buffer_printf(&e->constants, "#define ROUTES %u\n", e->prologue.count);
    if (e->prologue.count) print_route(e, &launch->args.chains[KERF_CUDA_PROLOGUE], e->prologue.items->first);
    launch->threads = (variant.warps + 1) * 32;
    launch->grid[0] = (uint32_t)kerf_div_up(items, kerf_div_up(items, e->gpu->device.identity.cores));
    launch->args.count = is_route_ready(e, chain->source);
    kerf_cuda_add_prefetches(e);
    return kerf_gpu_ask(&launch->kernel, e->gpu, &e->constants, "expert_row.cu", ring.shared_bytes, err);
}

const kerf_cuda_emitter kerf_cuda_route = {"route", .check = check_route, .emit = emit_route};
const kerf_cuda_emitter kerf_cuda_experts = {"experts", .check = check_experts, .emit = emit_experts};
const kerf_cuda_emitter kerf_cuda_expert_row = {"expert_row", check_expert_row, emit_expert_row,
                                                .takes_prologue = true};
