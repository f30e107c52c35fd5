/* The emitter for kernels/rows.cu. */
#include "base/float16.h"
#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

enum { THREADS = 256, PLAIN_GRAIN = 4 * THREADS, GRID_LIMIT = 65535 };

/* The number of threads is part of a norm's arithmetic. */
static uint32_t norm_threads(uint32_t grain) { return grain <= 256 ? 32 : grain <= 2048 ? 256 : 512; }

static bool is_norm(const kerf_node *node) { return node && kerf_op_is(node->op, KERF_CLASS_NORM); }

/* A team of `threads` takes `grain` columns, and a block has `teams`. */
typedef struct {
    uint32_t width, norm_grain, grain, threads, teams, blocks;
} row_shape;

static row_shape shape_of(const kerf_graph *graph, const kerf_chains *chains) {
    const kerf_node *first = chains->items->first;
    row_shape s = {.width = first->width ? first->width : graph->nodes[first->inputs[0]].width};
    for (uint32_t i = 0; i < chains->count && !s.norm_grain; i++)
        if (is_norm(chains->items[i].source)) s.norm_grain = kerf_node_grain(graph, chains->items[i].source);
    s.threads = s.norm_grain ? norm_threads(s.norm_grain) : THREADS;
    s.grain = s.norm_grain ? s.norm_grain : KERF_MIN(s.width, PLAIN_GRAIN);
    s.teams = s.threads == 32 ? KERF_MIN(s.width / s.grain, THREADS / 32) : 1;
    s.blocks = (uint32_t)kerf_div_up(s.width, (size_t)s.teams * s.grain);
    return s;
}

/* The kernel's type that gives a chain its input; empty if there is none. */
static const char *input_type(const kerf_node *source) {
    if (!source || is_norm(source) || source->op == KERF_OP_SLICE) return "Load";
    if (kerf_op_is(source->op, KERF_CLASS_LOOKUP)) return "Lookup";
    return source->op == KERF_OP_GATHER        ? "Gather"
           : source->op == KERF_OP_ROPE_ANGLES ? "Angles"
           : source->op == KERF_OP_REPEAT      ? "Repeat"
           : source->op == KERF_OP_MEAN        ? "Mean"
           : source->op == KERF_OP_EXPERT_SUM  ? "ExpertSum"
                                               : "";
}

static kerf_status check_chain(const kerf_cuda_candidate *c, const kerf_chain *chain, uint32_t grain, kerf_error *err) {
    const kerf_node *source = chain->source;
    if (chain > c->chains.items && (&c->plan->graph->nodes[chain->input] != chain[-1].last ||
                                    kerf_chain_rotates(chain) || (source && !is_norm(source))))
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot go on with '%s'", chain->first->id);
    if (!*input_type(source)) return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot do '%s'", source->id);
    if (is_norm(source) && kerf_node_grain(c->plan->graph, source) != grain)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' cannot be fused with a norm of another width", source->id);
    if (kerf_chain_rotates(chain) && is_norm(source) && grain % chain->epilogue_op->params.head_dim)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' norms parts of heads, so it cannot be fused", chain->first->id);
    /* A warp quantizes 32 neighbouring values at once. */
    const uint32_t head_dim = chain->last->params.head_dim;
    if (kerf_chain_writes_cache(chain) && c->plan->kv_type == KERF_Q8_0 && (head_dim % 32 || grain % 32))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "a q8_0 KV cache on the GPU needs heads of a multiple of 32, not %u",
                         head_dim % 32 ? head_dim : grain);
    return KERF_OK;
}

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    if (c->form != KERF_CUDA_ROWS) return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter needs a rowwise kernel");
    const row_shape s = shape_of(c->plan->graph, &c->chains);
    for (uint32_t i = 0; i < c->chains.count; i++) KERF_TRY(check_chain(c, &c->chains.items[i], s.norm_grain, err));
    if (s.blocks <= GRID_LIMIT) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT, "a row of '%s' needs over %d blocks", c->chains.items->first->id, GRID_LIMIT);
}

/* The constants of input_type's. */
static void print_input_constants(kerf_cuda_emission *e, const kerf_node *source) {
    const kerf_graph *graph = e->plan->graph;
    const uint32_t given = graph->nodes[source->inputs[0]].width;
    kerf_buffer *out = &e->constants;
    if (source->op == KERF_OP_REPEAT)
        kerf_buffer_printf(out, "<%u, %u>", source->params.head_dim, source->width / given);
    if (source->op == KERF_OP_MEAN) kerf_buffer_printf(out, "<%u>", given / source->width);
    if (source->op != KERF_OP_ROPE_ANGLES) return;
    const kerf_rope *rope = &graph->ropes[source->params.rope];
    kerf_buffer_printf(out, "<%u, %u, %uU>", rope->delay, rope->query_period, kerf_float_bits(rope->query_scale));
}

static void print_link(kerf_cuda_emission *e, uint32_t index) {
    const kerf_chain *chain = &e->chains.items[index];
    const kerf_node *source = chain->source;
    kerf_buffer *out = &e->constants;
    kerf_buffer_printf(out, "%sLink<%u, %s", index ? ", " : "#define LINKS ", index, input_type(source));
    if (source) print_input_constants(e, source);
    if (source && source->op == KERF_OP_EXPERT_SUM) kerf_buffer_printf(out, "<%u>", source->params.top_k);
    if (source && kerf_op_is(source->op, KERF_CLASS_LOOKUP)) {
        kerf_buffer_puts(out, "<");
        kerf_cuda_print_reader(out, kerf_cuda_weight_of(e, source)->type);
        kerf_buffer_printf(out, ", %d>", source->graph_input == KERF_IO_POSITIONS);
    }
    if (is_norm(source))
        kerf_buffer_printf(out, ", Norm<%u, %d>, ", index, source->op == KERF_OP_LAYER_NORM);
    else
        kerf_buffer_puts(out, ", NoNorm, ");
    kerf_cuda_print_epilogue_op(e, chain);
    kerf_buffer_puts(out, ", ");
    kerf_cuda_print_store(e, chain);
    kerf_buffer_puts(out, ">");
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    for (uint32_t i = 0; i < e->chains.count; i++) print_link(e, i);
    const row_shape s = shape_of(e->plan->graph, &e->chains);
    e->launch->threads = s.teams * s.threads;
    e->launch->grid[0] = e->plan->max_rows, e->launch->grid[1] = s.blocks;
    kerf_buffer_printf(&e->constants, "\n#define COLUMNS %u\n#define GRAIN %u\n#define THREADS %u\n#define TEAMS %u\n",
                       s.width, s.grain, s.threads, s.teams);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "rows.cu", 0, err);
}

const kerf_cuda_emitter kerf_cuda_rowwise = {"rowwise", check, emit};
