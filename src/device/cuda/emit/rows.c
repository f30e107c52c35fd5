/* The emitter for kernels/rows.cu, and the same chains as the prologue of another kernel. */
#include <string.h>

#include "base/float16.h"
#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

enum { THREADS = 256, PLAIN_GRAIN = 4 * THREADS, GRID_LIMIT = 65535 };
enum { PROLOGUE_VALUES = 32 }; /* the most in one thread's registers */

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
           : source->op == KERF_OP_REORDER     ? "Reorder"
           : source->op == KERF_OP_MEAN        ? "Mean"
           : source->op == KERF_OP_EXPERT_SUM  ? "ExpertSum"
                                               : "";
}

/* The node whose values a chain leaves in registers. */
static const kerf_node *value_after(const kerf_graph *graph, const kerf_chain *chain) {
    return chain->last->op == KERF_OP_QUANTIZE ? &graph->nodes[chain->last->inputs[0]] : chain->last;
}

static kerf_status check_chain(const kerf_cuda_candidate *c, const kerf_chain *chain, bool is_carried, uint32_t grain,
                               kerf_error *err) {
    const kerf_node *source = chain->source;
    if (is_carried && (&c->plan->graph->nodes[chain->input] != value_after(c->plan->graph, chain - 1) ||
                       kerf_chain_rotates(chain) || (source && !is_norm(source))))
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot go on with '%s'", chain->first->id);
    if (source && !*input_type(source))
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot do '%s'", source->id);
    if (is_norm(source) && kerf_node_grain(c->plan->graph, source) != grain)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' cannot be fused with a norm of another width", source->id);
    if (kerf_chain_rotates(chain) && is_norm(source) && grain % chain->epilogue_op->params.head_dim)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' norms parts of heads, so it cannot be fused", chain->first->id);
    if (!kerf_chain_writes_cache(chain)) return KERF_OK;
    if (chain->last->input_count > 1)
        return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter cannot do '%s'", chain->last->id);
    /* A warp quantizes 32 neighbouring values at once. */
    KERF_TRY(kerf_cuda_check_codes(c->plan, chain->last->params.head_dim, err));
    return kerf_cuda_check_codes(c->plan, grain, err);
}

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    if (c->form != KERF_CUDA_ROWS) return kerf_fail(err, KERF_E_FORMAT, "the rowwise emitter needs a rowwise kernel");
    const row_shape s = shape_of(c->plan->graph, &c->chains);
    for (uint32_t i = 0; i < c->chains.count; i++)
        KERF_TRY(check_chain(c, &c->chains.items[i], i > 0, s.norm_grain, err));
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
    if (source->op == KERF_OP_REORDER) {
        const uint32_t cols = source->width / KERF_MAX(source->params.top_k, 1);
        const uint32_t stride = graph->nodes[source->inputs[0]].width == cols ? 0 : cols;
        kerf_buffer_printf(out, "<%d, %u, %u>", source->params.top_k > 0, cols, stride);
    }
    if (source->op != KERF_OP_ROPE_ANGLES) return;
    const kerf_rope *rope = &graph->ropes[source->params.rope];
    kerf_buffer_printf(out, "<%u, %u, %uU>", rope->delay, rope->query_period, kerf_float_bits(rope->query_scale));
}

/* Appends a chain's type, for a Share of this name. `index` is that of its arguments. */
static void print_link(kerf_cuda_emission *e, const kerf_chain *chain, uint32_t index, const char *share,
                       bool is_carried) {
    const kerf_node *source = chain->source;
    kerf_buffer *out = &e->constants;
    kerf_buffer_printf(out, "Link<%u, %s, %s", index, share, is_carried ? "Carried" : input_type(source));
    if (source) print_input_constants(e, source);
    if (source && source->op == KERF_OP_EXPERT_SUM) kerf_buffer_printf(out, "<%u>", source->params.top_k);
    if (source && kerf_op_is(source->op, KERF_CLASS_LOOKUP)) {
        kerf_buffer_puts(out, "<");
        kerf_cuda_print_reader(out, kerf_cuda_weight_of(e, source)->type);
        kerf_buffer_printf(out, ", %d, %u>", source->graph_input == KERF_IO_POSITIONS,
                           source->graph_input == KERF_IO_TYPES ? kerf_cuda_weight_of(e, source)->rows : 0);
    }
    kerf_buffer_printf(out, ", Norm::%s, ",
                       !is_norm(source)                   ? "none"
                       : source->op == KERF_OP_LAYER_NORM ? "layer"
                                                          : "rms");
    kerf_cuda_print_epilogue_op(e, chain);
    kerf_buffer_puts(out, ", ");
    kerf_cuda_print_store(e, chain);
    kerf_buffer_puts(out, ">");
}

static void print_links(kerf_cuda_emission *e, const kerf_chains *chains, uint32_t first_index) {
    for (uint32_t i = 0; i < chains->count; i++) {
        kerf_buffer_puts(&e->constants, i ? ", " : "#define LINKS ");
        print_link(e, &chains->items[i], first_index + i, "SHARE", i > 0);
    }
    kerf_buffer_puts(&e->constants, "\n");
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    if (kerf_cuda_has_codes(e, e->group->nodes[e->group->node_count - 1])) {
        e->chains.items[e->chains.count - 1].is_stored = false;
        kerf_buffer_printf(&e->constants, "#define CODED_CHAIN %u\n", e->chains.count - 1);
    }
    print_links(e, &e->chains, 0);
    const row_shape s = shape_of(e->plan->graph, &e->chains);
    e->launch->threads = s.teams * s.threads;
    e->launch->grid[0] = e->plan->max_rows, e->launch->grid[1] = s.blocks;
    kerf_buffer_printf(&e->constants,
                       "#define SHARE Share<%u, %u, %u, %u>\n#define COLUMNS %u\n#define THREADS %u\n#define RUNS %u\n",
                       s.width, s.grain, s.threads, s.teams, s.width, e->launch->threads, s.teams);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "rows.cu", 0, err);
}

const kerf_cuda_emitter kerf_cuda_rowwise = {"rowwise", .check = check, .emit = emit};

/* In a prologue one block takes the whole row, in as many rounds as `blocks` says. */
static row_shape held_shape_of(const kerf_graph *graph, const kerf_chains *prologue) {
    row_shape s = shape_of(graph, prologue);
    s.threads = KERF_MIN(s.threads, KERF_CUDA_PROLOGUE_THREADS), s.teams = KERF_CUDA_PROLOGUE_THREADS / s.threads;
    s.blocks = (uint32_t)kerf_div_up(s.width, (size_t)s.teams * s.grain);
    return s;
}

kerf_status kerf_cuda_check_held_row(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_graph *graph = c->plan->graph;
    const kerf_chain *first = c->prologue.items, *last = first + c->prologue.count - 1;
    const kerf_node *matmul = c->chains.items->first, *input = &graph->nodes[matmul->inputs[0]];
    if (c->plan->max_rows > 1 || strcmp(input_type(first->source), "Load") != 0 ||
        &graph->nodes[input->inputs[0]] != value_after(graph, last))
        return kerf_fail(err, KERF_E_FORMAT, "the prologue of '%s' must make its input, for a step of one row",
                         matmul->id);
    const row_shape s = held_shape_of(graph, &c->prologue);
    for (const kerf_chain *chain = first; chain <= last; chain++)
        KERF_TRY(check_chain(c, chain, chain > first, s.norm_grain, err));
    if (s.blocks * kerf_div_up(s.grain, s.threads) <= PROLOGUE_VALUES) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' is too wide for a prologue", first->first->id);
}

void kerf_cuda_print_held_row(kerf_cuda_emission *e) {
    const row_shape s = held_shape_of(e->plan->graph, &e->prologue);
    print_links(e, &e->prologue, KERF_CUDA_PROLOGUE);
    kerf_buffer_printf(&e->constants, "#define SHARE Share<%u, %u, %u, %u, %u, %u>\n#define HELD_WIDTH %u\n", s.width,
                       s.grain, s.threads, s.teams, s.blocks, s.norm_grain ? norm_threads(s.norm_grain) / s.threads : 1,
                       s.width);
}

static bool takes_heads(const kerf_graph *graph, const kerf_chain *chain, uint32_t head_dim) {
    return is_norm(chain->source) && kerf_node_grain(graph, chain->source) == head_dim && norm_threads(head_dim) == 32;
}

kerf_status kerf_cuda_check_heads(const kerf_cuda_candidate *c, kerf_error *err) {
    const kerf_graph *graph = c->plan->graph;
    const kerf_node *attention = c->chains.items->first;
    const kerf_chain *queries = c->prologue.items, *keys = queries + 1;
    const uint32_t head_dim = graph->caches[attention->params.cache].head_dim;
    if (c->prologue.count != 2 || (c->plan->mode != KERF_MODE_DECODE && c->plan->mode != KERF_MODE_MULTI_SEQ) ||
        queries->last != &graph->nodes[attention->inputs[0]] || queries->is_stored ||
        keys->last != &graph->nodes[attention->inputs[1]] || &graph->nodes[keys->input] == queries->last)
        return kerf_fail(err, KERF_E_FORMAT,
                         "the prologue of '%s' must make its queries and keys, for one row of each sequence",
                         attention->id);
    if (!takes_heads(graph, queries, head_dim) || !takes_heads(graph, keys, head_dim))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the prologue of '%s' must norm each head with one warp",
                         attention->id);
    KERF_TRY(check_chain(c, queries, false, head_dim, err));
    return check_chain(c, keys, false, head_dim, err);
}

void kerf_cuda_print_heads(kerf_cuda_emission *e, uint32_t warps) {
    const kerf_chain *queries = e->prologue.items, *keys = queries + 1;
    const uint32_t head_dim = keys->last->params.head_dim, group = queries->first->width / keys->first->width;
    kerf_buffer *out = &e->constants;
    kerf_buffer_printf(out,
                       "#define QUERY_SHARE Share<%u, %u, 32, %u, %zu, 1, false>\n#define KEY_SHARE Share<%u, %u, 32, "
                       "1>\n#define QUERY_LINK ",
                       queries->first->width, head_dim, warps, kerf_div_up(KERF_MIN(group, 16), warps),
                       keys->first->width, head_dim);
    print_link(e, queries, KERF_CUDA_PROLOGUE, "QUERY_SHARE", false);
    kerf_buffer_puts(out, "\n#define KEY_LINK ");
    print_link(e, keys, KERF_CUDA_PROLOGUE + 1, "KEY_SHARE", false);
    kerf_buffer_puts(out, "\n#define KEY_STORE ");
    kerf_cuda_print_store(e, keys);
    kerf_buffer_puts(out, "\n");
}
