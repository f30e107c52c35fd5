/* The emitter for kernels/state/convolve.cu and delta.cu. */
#include "device/cuda/emit/emit.h"

enum {
    THREADS = 128,
    TEAMS = THREADS / 8,
    KEY_DIM_LIMIT = 256,
    SPANS_AT_ONCE = 32, /* past these, blocks take several */
};

_Static_assert((int)KERF_TAP_LIMIT <= (int)KERF_CUDA_ROW_BLOCK, "a later row block finds its window in the span");

/* How many rows of a span are worth loading together. Few leave shared memory to the launches that overlap this one. */
static uint32_t rows_together(const kerf_plan *plan) {
    if (plan->max_rows == 1 || plan->mode == KERF_MODE_MULTI_SEQ) return 1;
    return plan->mode == KERF_MODE_PREFILL ? TEAMS : 4;
}

/* A prompt's blocks run for long, and two on one core take 1.7 times as long. The card spreads them evenly only if
   there are no spare blocks, and no other launch is still ending. */
static bool needs_spreading(const kerf_plan *plan) { return plan->mode == KERF_MODE_PREFILL && plan->max_rows > 32; }

static uint32_t spans_at_once(const kerf_plan *plan) {
    if (plan->mode == KERF_MODE_VERIFY || needs_spreading(plan)) return 1;
    return KERF_MIN(plan->max_rows, plan->mode == KERF_MODE_MULTI_SEQ ? SPANS_AT_ONCE : SPANS_AT_ONCE / 4);
}

static kerf_status emit_convolution(kerf_cuda_emission *e, const kerf_state *state, kerf_error *err) {
    e->launch->grid[0] = (uint32_t)kerf_div_up(state->channels, THREADS);
    e->launch->grid[1] = e->plan->max_rows / KERF_CUDA_ROW_BLOCK + KERF_MIN(e->plan->max_rows, SPANS_AT_ONCE);
    kerf_buffer_printf(&e->constants, "#define CHANNELS %u\n#define TAPS %u\n#define BIASED %d\n#define AHEAD %u\n",
                       state->channels, state->taps, e->chains.items[0].first->weight_count > 1,
                       rows_together(e->plan));
    kerf_cuda_define_epilogue(e, &e->chains.items[0]);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "convolve.cu", 0, err);
}

static kerf_status emit_delta(kerf_cuda_emission *e, const kerf_state *state, kerf_error *err) {
    e->launch->starts_alone = needs_spreading(e->plan);
    e->launch->grid[0] = state->value_heads * (uint32_t)kerf_div_up(state->value_dim, TEAMS * e->variant->columns);
    e->launch->grid[1] = spans_at_once(e->plan);
    kerf_buffer_printf(&e->constants,
                       "#define KEY_HEADS %u\n#define VALUE_HEADS %u\n#define KEY_DIM %u\n#define VALUE_DIM %u\n"
                       "#define TILED %d\n#define COLUMNS %u\n#define BATCH %u\n",
                       state->key_heads, state->value_heads, state->key_dim, state->value_dim, state->tiled,
                       e->variant->columns, rows_together(e->plan));
    kerf_buffer_printf(&e->constants, "#define SELECTIVE %d\n", state->op == KERF_OP_SELECTIVE_SCAN);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "delta.cu", 0, err);
}

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_chain *chain = c->chains.items;
    const kerf_node *node = chain->first;
    const bool convolves = node->op == KERF_OP_CONVOLVE && c->form == KERF_CUDA_CONVOLVE &&
                           !kerf_chain_writes_cache(chain) && !kerf_chain_rotates(chain);
    const bool scans =
        kerf_op_has_state(node->op) && node->op != KERF_OP_CONVOLVE && c->form == KERF_CUDA_SCAN && chain->last == node;
    if (c->chains.count != 1 || (!convolves && !scans))
        return kerf_fail(err, KERF_E_FORMAT,
                         "the state emitter does a scan, or a convolution, an elementwise op and a "
                         "quantize, each with its own kernel");
    const uint32_t key_dim = c->plan->graph->states[node->params.state].key_dim;
    if (key_dim <= KEY_DIM_LIMIT) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "keys of %u are past the GPU's limit of %d", key_dim, KEY_DIM_LIMIT);
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    const uint32_t index = e->chains.items->first->params.state;
    e->launch->args.chains[0].past = kerf_cuda_rows_at(kerf_gpu_slots_of(e->gpu, e->plan->graph, index));
    e->launch->threads = THREADS;
    kerf_buffer_printf(&e->constants, "#define THREADS %d\n", THREADS);
    return (e->variant->form == KERF_CUDA_CONVOLVE ? emit_convolution : emit_delta)(e, &e->plan->graph->states[index],
                                                                                    err);
}

const kerf_cuda_emitter kerf_cuda_state = {"state", .check = check, .emit = emit};
