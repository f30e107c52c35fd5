/* The emitter of expert matmuls and the elementwise ops after them. An item is some columns of one expert's output,
   for all the rows that chose it, so a step reads each chosen expert once and no other. The route is not known when a
   launch is divided, so every expert that might be chosen has items, and those of the others end at once. */
#include <string.h>

#include "device/cpu/emit/tile_op.h"

enum {
    ITEMS_A_THREAD = 8,
    /* A tile of many rows must stay in the cache. With few, each change from one matrix to another costs more. */
    NARROW_TILE = 128,
    WIDE_TILE = 1024,
    MOST_WIDE_ROWS = 16,
    FEW_TOKENS = 4, /* are too few to repay a staged kernel's unpacking */
};

typedef struct {
    kerf_cpu_launch launch;
    kerf_cpu_kernel kernel, for_few;
    kerf_section section;
    uint32_t experts, top_k, width; /* of one expert's output */
    kerf_place x, route;
    size_t x_bytes, x_step;           /* of one expert's input, and from one choice's to the next's */
    size_t gathered, gathered_stride; /* where inputs are brought together in the scratch */
    uint32_t most_tokens, tile_columns;
    uint32_t op_count;
    struct {
        kerf_tile_op op;
        kerf_matmul_fn for_few;
        kerf_place stored; /* of a matmul, which always goes to the scratch first */
    } members[];
} experts_launch;

/* Entry `rank` of a row's route. */
typedef struct {
    uint32_t row, rank;
} expert_choice;

typedef struct {
    const experts_launch *launch;
    const kerf_cpu *cpu;
    uint8_t *arena, *scratch;
    uint32_t first_row, end_row;
    uint32_t expert, column, columns;
    uint32_t count;
    expert_choice choices[KERF_MATMUL_TOKENS];
} work;

/* With fewer choices than experts, items belong to choices, and the first to name an expert does all its rows. */
static bool goes_by_choice(const experts_launch *e, uint32_t rows) { return rows * e->top_k <= e->experts; }

/* `factor` is an item's columns. Wide items read longer streams, so they are divided only as far as the threads need
   even if all rows choose the same experts. */
static uint32_t divide(kerf_cpu_call *call) {
    const experts_launch *e = (const experts_launch *)call->launch;
    const uint32_t rows = call->part.rows, owners = KERF_MIN(rows * e->top_k, e->experts);
    const size_t parts = kerf_div_up((size_t)call->cpu->device.threads * ITEMS_A_THREAD, e->top_k);
    call->factor = (uint32_t)kerf_round_up(kerf_div_up(e->width, parts), (size_t)KERF_STREAMS * KERF_PANEL);
    return owners * (uint32_t)kerf_div_up(e->width, call->factor);
}

static const float *route_of(const work *w, uint32_t row) {
    return (const float *)(w->arena + w->launch->route.offset + row * w->launch->route.stride);
}

/* Takes the expert that a choice names. Returns false if an earlier choice names it too. */
static bool claim_expert(work *w, expert_choice first) {
    const float expert = route_of(w, first.row)[first.rank];
    if (!(expert >= 0 && expert < (float)w->launch->experts)) return false;
    for (uint32_t row = w->first_row; row < first.row; row++)
        for (uint32_t rank = 0; rank < w->launch->top_k; rank++)
            if (route_of(w, row)[rank] == expert) return false;
    w->expert = (uint32_t)expert;
    return true;
}

/* Lists the expert's choices from `row` on, as many as a matmul takes. Returns the row to go on from. */
static uint32_t list_choices(work *w, uint32_t row) {
    const uint32_t top_k = w->launch->top_k;
    const float expert = (float)w->expert;
    for (w->count = 0; row < w->end_row && w->count < w->launch->most_tokens; row++) {
        const float *route = route_of(w, row);
        uint32_t rank = 0;
        while (rank < top_k && route[rank] != expert) rank++;
        if (rank < top_k) w->choices[w->count++] = (expert_choice){row, rank};
    }
    return row;
}

static const uint8_t *input_of(const work *w, expert_choice c) {
    return w->arena + w->launch->x.offset + c.row * w->launch->x.stride + c.rank * w->launch->x_step;
}

/* The choices' inputs, `gathered_stride` apart. */
static const uint8_t *gather(const work *w) {
    const experts_launch *e = w->launch;
    if (w->count == 1) return input_of(w, w->choices[0]);
    for (size_t i = 0; i < w->count; i++)
        memcpy(w->scratch + e->gathered + i * e->gathered_stride, input_of(w, w->choices[i]), e->x_bytes);
    return w->scratch + e->gathered;
}

static void multiply(const work *w, const uint8_t *x, uint32_t column, uint32_t columns) {
    const experts_launch *e = w->launch;
    const bool few = w->count <= FEW_TOKENS;
    for (uint32_t i = 0; i < e->op_count; i++) {
        const kerf_tile_op *op = &e->members[i].op;
        if (!op->matmul) continue;
        const kerf_matmul matmul = {
            .matrix = op->matrix,
            .first_feature = w->expert * e->width + column,
            .out_features = columns,
            .cols = op->cols,
            .tokens = w->count,
            .x = x,
            .y = w->scratch + op->out.offset,
            .x_stride = e->gathered_stride,
            .y_stride = op->out.stride,
            .prefetch = few ? e->for_few.prefetch : e->kernel.prefetch,
            .scratch = w->scratch,
        };
        (few ? e->members[i].for_few : op->matmul)(&matmul);
        for (size_t t = 0; op->bias && t < w->count; t++) {
            float *y = (float *)(matmul.y + t * matmul.y_stride);
            e->kernel.rows->elementwise[KERF_OP_ADD](y, y, op->bias + matmul.first_feature, 0, KERF_BROADCAST_NONE,
                                                     columns);
        }
    }
}

/* Takes one choice's matmuls through the other ops, to its place among its row's outputs. */
static void finish(const work *w, uint32_t index, uint32_t column, uint32_t columns) {
    const experts_launch *e = w->launch;
    const expert_choice c = w->choices[index];
    const kerf_tile tile = {w->cpu,  &e->kernel, w->arena, w->scratch, c.row, 1, c.rank * e->width + column,
                            columns, index};
    for (uint32_t i = 0; i < e->op_count; i++) {
        const kerf_tile_op *op = &e->members[i].op;
        const kerf_place to = e->members[i].stored;
        if (!op->matmul)
            kerf_tile_ops_run(op, 1, &tile);
        else if (to.offset != KERF_NOT_STORED)
            memcpy(w->arena + to.offset + c.row * to.stride + tile.column * sizeof(float),
                   w->scratch + op->out.offset + index * op->out.stride, columns * sizeof(float));
    }
}

static void run_choices(const work *w) {
    const uint8_t *x = gather(w);
    for (uint32_t column = w->column; column < w->column + w->columns; column += w->launch->tile_columns) {
        const uint32_t columns = KERF_MIN(w->launch->tile_columns, w->column + w->columns - column);
        multiply(w, x, column, columns);
        for (uint32_t i = 0; i < w->count; i++) finish(w, i, column, columns);
    }
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const experts_launch *e = (const experts_launch *)call->launch;
    const uint32_t rows = call->part.rows, across = (uint32_t)kerf_div_up(e->width, call->factor);
    const uint32_t owner = item / across, column = item % across * call->factor;
    work w = {e,
              call->cpu,
              call->cpu->arenas[e->section].data,
              kerf_cpu_scratch(call->cpu, thread),
              call->part.first.row,
              call->part.first.row + rows,
              owner,
              column,
              .columns = KERF_MIN(call->factor, e->width - column)};
    uint32_t row = w.first_row;
    if (goes_by_choice(e, rows)) {
        row += owner / e->top_k;
        if (!claim_expert(&w, (expert_choice){row, owner % e->top_k})) return;
    }
    while (row < w.end_row) {
        row = list_choices(&w, row);
        if (w.count) run_choices(&w);
    }
}

/* An op after the matmuls may read only the same columns of its inputs. */
static bool can_follow(const kerf_graph *graph, const kerf_node *node) {
    return node->op == KERF_OP_QUANTIZE || (kerf_op_is(node->op, KERF_CLASS_ELEMENTWISE) && !node->weight_count &&
                                            !kerf_node_broadcasts(graph, node, 0));
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    const kerf_node *first = kerf_group_node(plan, group, 0);
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        const bool is_like_first = node->op == KERF_OP_EXPERT_LINEAR && node->inputs[0] == first->inputs[0] &&
                                   node->inputs[1] == first->inputs[1];
        if (kernel != KERF_FAMILY_MATMUL || node->width != first->width ||
            !(is_like_first || (i && can_follow(plan->graph, node))))
            return kerf_fail(err, KERF_E_FORMAT,
                             "the emitter takes expert matmuls of one input, route and width, elementwise ops after "
                             "them, and a matmul kernel");
    }
    return KERF_OK;
}

/* Experts get unequal numbers of rows. Beside a staged pick, the likeliest direct kernel does those that get few. */
static kerf_cpu_kernel kernel_for_few(const kerf_cpu_binding *b) {
    kerf_cpu_kernel kernels[KERF_SIBLING_LIMIT], best = b->kernel;
    kerf_problem problem = b->group->picks[0].problem;
    problem.rows = 1;
    const size_t count = b->kernel.form == KERF_STAGED ? kerf_cpu_kernels(kernels, b->cpu->features, &problem) : 0;
    for (size_t i = 0; i < count; i++)
        if (best.form == KERF_STAGED || kernels[i].sibling.estimated_ns < best.sibling.estimated_ns) best = kernels[i];
    return best;
}

static void add_op(experts_launch *e, const kerf_cpu_binding *b, uint32_t member) {
    const uint32_t index = b->group->nodes[member];
    const kerf_node *node = &b->plan->graph->nodes[index];
    const kerf_flow *flow = &b->group->flow[member];
    kerf_tile_op op = kerf_tile_op_of(b->cpu, node, &b->kernel);
    for (uint32_t j = 0; j < node->input_count; j++)
        op.in[j] = flow->sources[j] != KERF_OUTSIDE ? e->members[flow->sources[j]].op.out
                                                    : kerf_stored_operand(b->plan, node->inputs[j], false);
    op.out = kerf_stored_operand(b->plan, index, false);
    if (op.matmul || !flow->is_stored) {
        const size_t row_bytes = e->tile_columns * sizeof(float) + KERF_LINE;
        op.out = (kerf_operand){e->launch.scratch_bytes, op.matmul ? row_bytes : 0, 0, true};
        e->launch.scratch_bytes += row_bytes * (op.matmul ? e->most_tokens : 1);
    }
    if (op.matmul) e->members[e->op_count].for_few = kerf_tile_op_of(b->cpu, node, &e->for_few).matmul;
    e->members[e->op_count].stored = b->plan->places[index];
    e->members[e->op_count++].op = op;
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const kerf_graph *graph = b->plan->graph;
    const kerf_node *first = &graph->nodes[b->group->nodes[0]], *x = &graph->nodes[first->inputs[0]];
    const kerf_weight *stack = &graph->weights[first->weights[0]];
    experts_launch *e = kerf_arena_alloc(b->arena, 1, sizeof *e + b->group->node_count * sizeof *e->members);
    if (!e) return NULL;
    *e = (experts_launch){
        .launch = {.divide = divide, .run = run_item},
        .kernel = b->kernel,
        .for_few = kernel_for_few(b),
        .section = b->plan->section,
        .experts = stack->experts,
        .top_k = first->params.top_k,
        .width = kerf_weight_rows_each(stack),
        .x = b->plan->places[first->inputs[0]],
        .route = b->plan->places[first->inputs[1]],
        .x_bytes = stack->cols / KERF_Q8_BLOCK * kerf_format_block_bytes(x->format),
        .gathered = KERF_MATMUL_SCRATCH,
        .gathered_stride = b->cpu->device.target.arithmetic.row_bytes(x->format, stack->cols),
        .most_tokens = KERF_MIN(b->plan->max_rows, KERF_MATMUL_TOKENS),
        .tile_columns = b->plan->max_rows <= MOST_WIDE_ROWS ? WIDE_TILE : NARROW_TILE,
    };
    e->x_step = x->width == stack->cols ? 0 : e->x_bytes;
    e->launch.scratch_bytes = e->gathered + e->most_tokens * e->gathered_stride;
    for (uint32_t i = 0; i < b->group->node_count; i++) add_op(e, b, i);
    return &e->launch;
}

const kerf_cpu_emitter kerf_cpu_experts = {check, emit};
