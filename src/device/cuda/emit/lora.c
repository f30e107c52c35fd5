/* The emitter for kernels/lora/lora_shrink.cu and lora_expand.cu, and a matmul's part in them. */
#include "device/cuda/emit/emit.h"

enum {
    SPARE_TILES = 8, /* blocks for the tiles that adapters leave part empty; past these, blocks take several */
    WARPS = 4,       /* part of the arithmetic */
    FEW_ROWS = 128,
    USUAL_CHUNKS = 4,
    MOST_CHUNKS = 7, /* whose weights the registers hold */
};

_Static_assert((int)KERF_CUDA_RANK_LIMIT == (int)KERF_LORA_RANK_LIMIT, "a row holds the sums of any rank");
_Static_assert((int)KERF_CUDA_UNIT == (int)KERF_LORA_GRAIN, "a chunk of columns lies within one matrix's");

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_op op = c->chains.items->first->op;
    if (c->plan->max_rows > KERF_CUDA_ADAPTED_ROWS)
        return kerf_fail(err, KERF_E_LIMIT, "a step with adapters has at most %d rows", KERF_CUDA_ADAPTED_ROWS);
    if (c->form == KERF_CUDA_ROWS && c->group->node_count == 1 &&
        (op == KERF_OP_LORA_SHRINK || op == KERF_OP_LORA_EXPAND))
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "the lora emitter does one lora_shrink or lora_expand, with a rowwise kernel");
}

static kerf_status emit_shrink(kerf_cuda_emission *e, const kerf_node *node, kerf_error *err) {
    const kerf_node *input = &e->plan->graph->nodes[node->inputs[0]];
    e->launch->grid[0] = KERF_CUDA_LORA_SPLITS;
    kerf_buffer_printf(&e->constants, "#define INPUT %s\n#define INPUT_HEADROOM %u\n#define COLUMNS %zu\n",
                       kerf_format_names[input->format], kerf_node_headroom(input),
                       kerf_round_up(input->width, KERF_CUDA_UNIT));
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "lora_shrink.cu", 0, err);
}

/* With few rows a tile gets as many blocks as in the shrink, so that all fit on the card beside a matmul's. */
static kerf_status emit_expand(kerf_cuda_emission *e, const kerf_node *node, kerf_error *err) {
    const size_t spread = kerf_div_up(node->width, (size_t)KERF_CUDA_LORA_SPLITS * WARPS * KERF_CUDA_UNIT);
    const size_t chunks = e->plan->max_rows > FEW_ROWS ? USUAL_CHUNKS : KERF_MIN(spread, MOST_CHUNKS);
    uint32_t widest = 0, found = 0;
    for (const kerf_node *linear = node; found < node->params.groups; linear++) {
        if (linear->op != KERF_OP_LINEAR) continue;
        kerf_buffer_printf(&e->constants, "%s%zu", found++ ? ", " : "#define WIDTHS ",
                           kerf_round_up(linear->width, KERF_LORA_GRAIN));
        widest = KERF_MAX(widest, linear->width);
    }
    e->launch->grid[0] = (uint32_t)kerf_div_up(widest, chunks * WARPS * KERF_CUDA_UNIT);
    kerf_buffer_printf(&e->constants, "\n#define CHUNKS %zu\n", chunks);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "lora_expand.cu", 0, err);
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_node *node = e->chains.items->first;
    const uint32_t rows = e->plan->max_rows;
    e->launch->args.count = node->params.offset;
    e->launch->threads = WARPS * 32;
    e->launch->grid[1] = node->params.groups;
    kerf_buffer_printf(&e->constants, "#define WARPS %d\n", WARPS);
    e->launch->grid[2] = KERF_MIN(rows, rows / KERF_CUDA_ADAPTER_ROWS + SPARE_TILES);
    return (node->op == KERF_OP_LORA_SHRINK ? emit_shrink : emit_expand)(e, node, err);
}

/* A matmul takes any later shrink's announcement for its own, so none may come first. Rules can reorder launches. */
static bool is_announced_in_order(const kerf_plan *plan, const kerf_node *shrink) {
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        const kerf_node *node = kerf_group_node(plan, group, 0);
        if (node->op == KERF_OP_LORA_SHRINK && node->params.offset >= shrink->params.offset) return node == shrink;
    }
    return false;
}

void kerf_cuda_define_adapted(kerf_cuda_emission *e) {
    const kerf_node *nodes = e->plan->graph->nodes, *linear = e->chains.items->source;
    const kerf_node *shrink = kerf_node_adds_lora(linear) ? &nodes[nodes[linear->inputs[1]].inputs[0]] : NULL;
    if (shrink) e->launch->args.count = shrink->params.offset;
    kerf_buffer_printf(&e->constants, "#define ADAPTED %d\n#define SHARES_LORA_INPUT %d\n", shrink != NULL,
                       shrink && shrink->inputs[0] == linear->inputs[0] && is_announced_in_order(e->plan, shrink));
}

const kerf_cuda_emitter kerf_cuda_lora = {"lora", check, .emit = emit};
