/* The emitter for kernels/rows.cu. */
#include "device/cuda/emit.h"
#include "device/cuda/layout.h"

enum { THREADS = 256, GRID_LIMIT = 65535 };

/* This is part of a norm's arithmetic. */
static uint32_t norm_threads(uint32_t grain) { return grain <= 256 ? 32 : grain <= 2048 ? 256 : 512; }

static kerf_status emit_norm(kerf_cuda_emission *e, const kerf_cuda_chain *chain, kerf_error *err) {
    const uint32_t grain = kerf_cuda_weight_of(e, chain->source)->rows, stretches = chain->source->width / grain;
    const kerf_node *middle = chain->middle;
    if (middle && middle->op == KERF_OP_ROPE && grain % (uint32_t)middle->params[KERF_PARAM_HEAD_DIM])
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' norms parts of heads, so it cannot be fused",
                         chain->source->id);
    if (stretches > GRID_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "'%s' has over %d stretches", chain->source->id, GRID_LIMIT);
    kerf_buffer_printf(&e->constants, "Norm<%u, %d>", grain, chain->source->op == KERF_OP_LAYER_NORM);
    e->launch->threads = norm_threads(grain);
    e->launch->grid[1] = stretches;
    return KERF_OK;
}

static kerf_status emit_source(kerf_cuda_emission *e, const kerf_cuda_chain *chain, kerf_error *err) {
    kerf_buffer *out = &e->constants;
    switch (chain->source ? chain->source->op : KERF_OP_COUNT) {
    case KERF_OP_COUNT: kerf_buffer_puts(out, "Load"); return KERF_OK;
    case KERF_OP_GATHER: kerf_buffer_puts(out, "Gather"); return KERF_OK;
    case KERF_OP_ROPE_ANGLES: kerf_buffer_puts(out, "Angles"); return KERF_OK;
    case KERF_OP_RMS_NORM:
    case KERF_OP_LAYER_NORM: return emit_norm(e, chain, err);
    case KERF_OP_EMBEDDING:
    case KERF_OP_POSITION_EMBEDDING:
        kerf_buffer_puts(out, "Lookup<");
        kerf_cuda_print_reader(out, kerf_cuda_weight_of(e, chain->source)->type);
        kerf_buffer_printf(out, ", %d>", chain->source->op == KERF_OP_POSITION_EMBEDDING);
        return KERF_OK;
    default: return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot do '%s'", chain->first->id);
    }
}

kerf_status kerf_cuda_emit_rows(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_cuda_chain *chain = &e->chains[0];
    if (e->variant->form != KERF_CUDA_ROWS || e->chain_count != 1)
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter does one chain of ops, with a rowwise kernel");
    const kerf_node *first = chain->first;
    const uint32_t width = first->width ? first->width : e->plan->graph->nodes[first->inputs[0]].width;
    e->launch->threads = THREADS;
    e->launch->grid[0] = e->plan->max_rows;
    e->launch->grid[1] = (uint32_t)kerf_div_up(width, e->plan->max_rows > 32 ? 8 * THREADS : THREADS);
    kerf_buffer_puts(&e->constants, "#define SOURCE ");
    KERF_TRY(emit_source(e, chain, err));
    kerf_buffer_puts(&e->constants, "\n#define MIDDLE ");
    kerf_cuda_print_middle(e, chain);
    kerf_buffer_puts(&e->constants, "\n#define SINK ");
    kerf_cuda_print_sink(e, chain);
    kerf_buffer_printf(&e->constants, "\n#define THREADS %u\n", e->launch->threads);
    return kerf_cuda_ask(&e->launch->kernel, e->cuda, &e->constants, "rows.cu", 0, err);
}
