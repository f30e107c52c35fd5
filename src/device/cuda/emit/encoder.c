/* The emitters for kernels/attention/self_attention.cu and pool.cu. */
#include "circuit/encoder.h"

#include "device/cuda/emit/emit.h"

enum {
    WIDEST_PART = 128,
    USUAL_TEXT_ROWS = 32, /* with shorter texts, a block of attention takes several */
    NO_WINDOW = 1 << 28,
    STRIPES = 8, /* part of pooling's arithmetic */
};

static kerf_status check_attention(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_chain *chain = c->chains.items;
    const kerf_node *node = chain->first;
    if (c->form != KERF_CUDA_ROWS || c->chains.count != 1 || node->op != KERF_OP_SELF_ATTENTION ||
        kerf_chain_rotates(chain))
        return kerf_fail(err, KERF_E_FORMAT,
                         "the self_attention emitter does that op, an elementwise op and a quantize, with its kernel");
    for (uint32_t i = 0; i < node->input_count; i++)
        if (c->plan->graph->nodes[node->inputs[i]].headroom_bits)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' cannot share an input that no norm bounds", node->id);
    if (node->params.scale > 0) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' needs a scale above zero", node->id);
}

static kerf_status emit_attention(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_node *node = e->chains.items->first, *keys = &e->plan->graph->nodes[node->inputs[1]];
    const uint32_t head_dim = node->params.head_dim, heads = node->width / head_dim, rows = e->plan->max_rows;
    const uint32_t parts = (uint32_t)kerf_div_up(head_dim, WIDEST_PART);
    const uint32_t part = (uint32_t)kerf_round_up(kerf_div_up(head_dim, parts), 16);
    const uint32_t tile = head_dim <= 256 ? 64 : 32; /* part of the arithmetic */
    const uint32_t reach = node->params.window ? KERF_MIN(node->params.window - 1, NO_WINDOW) : NO_WINDOW;
    kerf_cuda_launch *launch = e->launch;
    for (size_t i = 0; i < 2; i++)
        launch->args.inputs[i] = kerf_cuda_rows_at(kerf_gpu_rows_of(e->gpu, e->plan, node->inputs[1 + i]));
    launch->args.chains[0].number = node->params.scale;
    launch->threads = KERF_CUDA_ROW_BLOCK / 16 * 32;
    launch->grid[0] = (uint32_t)kerf_div_up(rows, USUAL_TEXT_ROWS), launch->grid[1] = heads * parts;
    kerf_buffer_printf(&e->constants,
                       "#define INPUT %s\n#define HEAD_DIM %u\n#define HEADS %u\n#define KV_HEADS %u\n"
                       "#define BEHIND %u\n#define AHEAD %u\n#define TILE %u\n#define PART %u\n",
                       kerf_format_names[keys->format], head_dim, heads, keys->width / head_dim, reach,
                       node->params.causal ? 0 : reach, tile, part);
    kerf_cuda_define_epilogue(e, e->chains.items);
    const size_t stage_bytes = tile * (kerf_round_up(head_dim, 16) + part) * sizeof(uint16_t);
    return kerf_gpu_ask(&launch->kernel, e->gpu, &e->constants, "self_attention.cu", (uint32_t)(2 * stage_bytes), err);
}

static kerf_status check_pool(const kerf_cuda_candidate *c, kerf_error *err) {
    if (c->form == KERF_CUDA_ROWS && c->group->node_count == 1 && c->chains.items->first->op == KERF_OP_POOL)
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "the pool emitter does one pool, with a rowwise kernel");
}

static kerf_status emit_pool(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_node *node = e->chains.items->first;
    kerf_buffer_printf(&e->constants, "#define POOLING Pooling::%s\n#define COLUMNS %u\n#define STRIPES %d\n",
                       kerf_pooling_names[node->params.pooling], node->width, STRIPES);
    e->launch->threads = STRIPES * 32;
    e->launch->grid[0] = e->plan->max_rows, e->launch->grid[1] = (uint32_t)kerf_div_up(node->width, 32);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "pool.cu", 0, err);
}

const kerf_cuda_emitter kerf_cuda_self_attention = {"self_attention", check_attention, .emit = emit_attention};
const kerf_cuda_emitter kerf_cuda_pool = {"pool", check_pool, .emit = emit_pool};
