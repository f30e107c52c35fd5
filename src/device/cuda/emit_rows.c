/* The emitter for kernels/rows.cu. */
#include "device/cuda/emit.h"
#include "device/cuda/layout.h"

enum { THREADS = 256, PLAIN_GRAIN = 4 * THREADS, GRID_LIMIT = 65535 };

/* This is part of a norm's arithmetic. */
static uint32_t norm_threads(uint32_t grain) { return grain <= 256 ? 32 : grain <= 2048 ? 256 : 512; }

static bool is_norm(const kerf_node *node) {
    return node && (node->op == KERF_OP_RMS_NORM || node->op == KERF_OP_LAYER_NORM);
}

/* Sets `grain` to the values that a norm takes together, which must be the same in all chains. */
static kerf_status check_chain(uint32_t *grain, const kerf_cuda_emission *e, const kerf_cuda_chain *chain,
                               kerf_error *err) {
    const kerf_node *source = chain->source, *middle = chain->middle;
    const bool turns = middle && middle->op == KERF_OP_ROPE;
    if (chain > e->chains &&
        (&e->plan->graph->nodes[chain->input] != chain[-1].last || turns || (source && !is_norm(source))))
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot go on with '%s'", chain->first->id);
    if (is_norm(source)) {
        const uint32_t own = kerf_cuda_weight_of(e, source)->rows;
        if (*grain && own != *grain)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' cannot be fused with a norm of another width", source->id);
        *grain = own;
    }
    if (turns && *grain % middle->params.head_dim)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' norms parts of heads, so it cannot be fused", chain->first->id);
    const uint32_t head_dim = chain->last->params.head_dim;
    if (kerf_cuda_writes_codes(e, chain) && (head_dim % 32 || *grain % 32))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "a q8_0 KV cache on the GPU needs heads of a multiple of 32, not %u",
                         head_dim % 32 ? head_dim : *grain);
    return KERF_OK;
}

static kerf_status print_input(kerf_cuda_emission *e, const kerf_node *source, kerf_error *err) {
    kerf_buffer *out = &e->constants;
    switch (source && !is_norm(source) ? source->op : KERF_OP_SLICE) {
    case KERF_OP_SLICE: kerf_buffer_puts(out, "Load"); return KERF_OK;
    case KERF_OP_GATHER: kerf_buffer_puts(out, "Gather"); return KERF_OK;
    case KERF_OP_ROPE_ANGLES: kerf_buffer_puts(out, "Angles"); return KERF_OK;
    case KERF_OP_EXPERT_SUM: kerf_buffer_printf(out, "ExpertSum<%u>", source->params.top_k); return KERF_OK;
    case KERF_OP_EMBEDDING:
    case KERF_OP_POSITION_EMBEDDING:
        kerf_buffer_puts(out, "Lookup<");
        kerf_cuda_print_reader(out, kerf_cuda_weight_of(e, source)->type);
        kerf_buffer_printf(out, ", %d>", source->op == KERF_OP_POSITION_EMBEDDING);
        return KERF_OK;
    default: return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot do '%s'", source->id);
    }
}

static kerf_status print_link(kerf_cuda_emission *e, uint32_t index, kerf_error *err) {
    const kerf_cuda_chain *chain = &e->chains[index];
    kerf_buffer *out = &e->constants;
    kerf_buffer_printf(out, "%sLink<%u, ", index ? ", " : "#define LINKS ", index);
    KERF_TRY(print_input(e, chain->source, err));
    if (is_norm(chain->source))
        kerf_buffer_printf(out, ", Norm<%u, %d>, ", index, chain->source->op == KERF_OP_LAYER_NORM);
    else
        kerf_buffer_puts(out, ", NoNorm, ");
    kerf_cuda_print_middle(e, chain);
    kerf_buffer_puts(out, ", ");
    kerf_cuda_print_sink(e, chain);
    kerf_buffer_puts(out, ">");
    return KERF_OK;
}

kerf_status kerf_cuda_emit_rows(kerf_cuda_emission *e, kerf_error *err) {
    if (e->variant->form != KERF_CUDA_ROWS)
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter needs a rowwise kernel");
    uint32_t grain = 0;
    for (uint32_t i = 0; i < e->chain_count; i++) {
        KERF_TRY(check_chain(&grain, e, &e->chains[i], err));
        KERF_TRY(print_link(e, i, err));
    }
    const kerf_node *first = e->chains[0].first;
    const uint32_t width = first->width ? first->width : e->plan->graph->nodes[first->inputs[0]].width;
    const uint32_t threads = grain ? norm_threads(grain) : THREADS;
    if (!grain) grain = KERF_MIN(width, PLAIN_GRAIN);
    const uint32_t teams = threads == 32 ? KERF_MIN(width / grain, THREADS / 32) : 1;
    e->launch->threads = teams * threads;
    e->launch->grid[0] = e->plan->max_rows;
    e->launch->grid[1] = (uint32_t)kerf_div_up(width, teams * grain);
    if (e->launch->grid[1] > GRID_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "'%s' has over %d stretches", first->id, GRID_LIMIT);
    kerf_buffer_printf(&e->constants, "\n#define COLUMNS %u\n#define GRAIN %u\n#define THREADS %u\n#define TEAMS %u\n",
                       width, grain, threads, teams);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "rows.cu", 0, err);
}
