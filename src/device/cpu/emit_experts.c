/* The emitter of expert products and the elementwise ops after them. An item is some columns of one expert's output,
   for all the rows that chose it, so a step reads each chosen expert once and no other. The route is not known when a
   launch is cut, so every expert that might be chosen has items, and those of the others end at once. */
#include <string.h>

#include "device/cpu/stages.h"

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
    uint32_t stage_count;
    struct {
        kerf_stage stage;
        kerf_product_fn for_few;
        kerf_place stored; /* of a product, which always goes to the scratch first */
    } steps[];
} experts_launch;

/* Entry `rank` of a row's route. */
typedef struct {
    uint32_t row, rank;
} choice;

typedef struct {
    const experts_launch *launch;
    const kerf_cpu *cpu;
    uint8_t *arena, *scratch;
    uint32_t expert, column, columns;
    uint32_t count;
    choice choices[KERF_PRODUCT_TOKENS];
} work;

/* With fewer choices than experts, items belong to choices, and the first to name an expert does all its rows. */
static bool goes_by_choice(const experts_launch *e, uint32_t rows) { return rows * e->top_k <= e->experts; }

/* `factor` is an item's columns. Wide items read longer streams, so they are cut only as far as the threads need
   even if all rows choose the same experts. */
static uint32_t cut(kerf_cpu_call *call) {
    const experts_launch *e = (const experts_launch *)call->launch;
    const uint32_t rows = call->cpu->step->rows, owners = KERF_MIN(rows * e->top_k, e->experts);
    const size_t parts = kerf_div_up((size_t)call->cpu->device.threads * ITEMS_A_THREAD, e->top_k);
    call->factor = (uint32_t)kerf_round_up(kerf_div_up(e->width, parts), (size_t)KERF_STREAMS * KERF_PANEL);
    return owners * (uint32_t)kerf_div_up(e->width, call->factor);
}

static const float *route_of(const work *w, uint32_t row) {
    return (const float *)(w->arena + w->launch->route.offset + row * w->launch->route.stride);
}

/* Sets the expert, unless an earlier choice has it. */
static bool lead(work *w, choice first) {
    const float expert = route_of(w, first.row)[first.rank];
    if (!(expert >= 0 && expert < (float)w->launch->experts)) return false;
    for (uint32_t row = 0; row < first.row; row++)
        for (uint32_t rank = 0; rank < w->launch->top_k; rank++)
            if (route_of(w, row)[rank] == expert) return false;
    w->expert = (uint32_t)expert;
    return true;
}

/* Lists the expert's choices from `row` on, as many as a product takes. Returns the row to go on from. */
static uint32_t list_choices(work *w, uint32_t row) {
    const uint32_t rows = w->cpu->step->rows, top_k = w->launch->top_k;
    const float expert = (float)w->expert;
    for (w->count = 0; row < rows && w->count < w->launch->most_tokens; row++) {
        const float *route = route_of(w, row);
        uint32_t rank = 0;
        while (rank < top_k && route[rank] != expert) rank++;
        if (rank < top_k) w->choices[w->count++] = (choice){row, rank};
    }
    return row;
}

static const uint8_t *input_of(const work *w, choice c) {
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
    for (uint32_t i = 0; i < e->stage_count; i++) {
        const kerf_stage *stage = &e->steps[i].stage;
        if (!stage->product) continue;
        const kerf_product product = {
            .matrix = stage->matrix,
            .first_row = w->expert * e->width + column,
            .rows = columns,
            .cols = stage->cols,
            .tokens = w->count,
            .x = x,
            .y = w->scratch + stage->out.offset,
            .x_stride = e->gathered_stride,
            .y_stride = stage->out.stride,
            .prefetch = few ? e->for_few.prefetch : e->kernel.prefetch,
            .scratch = w->scratch,
        };
        (few ? e->steps[i].for_few : stage->product)(&product);
    }
}

/* Takes one choice's products through the other stages, to its place among its row's outputs. */
static void finish(const work *w, uint32_t index, uint32_t column, uint32_t columns) {
    const experts_launch *e = w->launch;
    const choice c = w->choices[index];
    const kerf_tile tile = {w->cpu,  &e->kernel, w->arena, w->scratch, c.row, 1, c.rank * e->width + column,
                            columns, index};
    for (uint32_t i = 0; i < e->stage_count; i++) {
        const kerf_stage *stage = &e->steps[i].stage;
        const kerf_place to = e->steps[i].stored;
        if (!stage->product)
            kerf_stages_run(stage, 1, &tile);
        else if (to.offset != KERF_NOT_STORED)
            memcpy(w->arena + to.offset + c.row * to.stride + tile.column * sizeof(float),
                   w->scratch + stage->out.offset + index * stage->out.stride, columns * sizeof(float));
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
    const uint32_t rows = call->cpu->step->rows, across = (uint32_t)kerf_div_up(e->width, call->factor);
    const uint32_t owner = item / across, column = item % across * call->factor;
    work w = {e,
              call->cpu,
              call->cpu->arenas[e->section].data,
              kerf_cpu_scratch(call->cpu, thread),
              owner,
              column,
              .columns = KERF_MIN(call->factor, e->width - column)};
    uint32_t row = 0;
    if (goes_by_choice(e, rows)) {
        row = owner / e->top_k;
        if (!lead(&w, (choice){row, owner % e->top_k})) return;
    }
    while (row < rows) {
        row = list_choices(&w, row);
        if (w.count) run_choices(&w);
    }
}

static bool can_follow(kerf_op op) { return kerf_op_is_pointwise(op) || op == KERF_OP_QUANTIZE; }

static kerf_status check_group(const kerf_cpu_binding *b, kerf_error *err) {
    const kerf_graph *graph = b->plan->graph;
    const kerf_node *first = &graph->nodes[b->group->nodes[0]];
    for (uint32_t i = 0; i < b->group->node_count; i++) {
        const kerf_node *node = &graph->nodes[b->group->nodes[i]];
        const bool is_twin = node->op == KERF_OP_EXPERT_LINEAR && node->inputs[0] == first->inputs[0] &&
                             node->inputs[1] == first->inputs[1];
        if (node->width != first->width || !(is_twin || (i && can_follow(node->op))))
            return kerf_fail(
                err, KERF_E_FORMAT,
                "the emitter takes expert products of one input, route and width, and elementwise ops after them");
        if (is_twin && (!b->kernel.products || !b->kernel.products[graph->weights[node->weights[0]].type]))
            return kerf_fail(err, KERF_E_FORMAT, "its kernel cannot do the product '%s'", node->id);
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

static kerf_operand operand_of(const experts_launch *e, const kerf_plan *plan, uint32_t node) {
    for (uint32_t i = 0; i < e->stage_count; i++)
        if (e->steps[i].stage.node == &plan->graph->nodes[node]) return e->steps[i].stage.out;
    const kerf_place place = plan->places[node];
    return (kerf_operand){place.offset, place.stride, kerf_cpu_span_bytes(plan->graph->nodes[node].format), false};
}

static void add_stage(experts_launch *e, const kerf_cpu_binding *b, uint32_t index) {
    const kerf_node *node = &b->plan->graph->nodes[index];
    kerf_stage stage = kerf_stage_of(b->cpu, node, &b->kernel);
    for (uint32_t j = 0; j < node->input_count; j++) stage.in[j] = operand_of(e, b->plan, node->inputs[j]);
    stage.out = operand_of(e, b->plan, index);
    if (stage.product || stage.out.offset == KERF_NOT_STORED) {
        const size_t row_bytes = e->tile_columns * sizeof(float) + KERF_LINE;
        stage.out = (kerf_operand){e->launch.scratch_bytes, stage.product ? row_bytes : 0, 0, true};
        e->launch.scratch_bytes += row_bytes * (stage.product ? e->most_tokens : 1);
    }
    if (stage.product) e->steps[e->stage_count].for_few = kerf_stage_of(b->cpu, node, &e->for_few).product;
    e->steps[e->stage_count].stored = b->plan->places[index];
    e->steps[e->stage_count++].stage = stage;
}

kerf_status kerf_cpu_emit_experts(const kerf_cpu_launch **out, const kerf_cpu_binding *b, kerf_error *err) {
    KERF_TRY(check_group(b, err));
    const kerf_graph *graph = b->plan->graph;
    const kerf_node *first = &graph->nodes[b->group->nodes[0]], *x = &graph->nodes[first->inputs[0]];
    const kerf_weight *stack = &graph->weights[first->weights[0]];
    experts_launch *e = kerf_arena_alloc(b->arena, 1, sizeof *e + b->group->node_count * sizeof *e->steps);
    if (!e) return kerf_fail_memory(err);
    *e = (experts_launch){
        .launch = {.cut = cut, .run = run_item},
        .kernel = b->kernel,
        .for_few = kernel_for_few(b),
        .section = b->plan->section,
        .experts = stack->experts,
        .top_k = first->params.top_k,
        .width = kerf_weight_rows_each(stack),
        .x = b->plan->places[first->inputs[0]],
        .route = b->plan->places[first->inputs[1]],
        .x_bytes = stack->cols / KERF_SPAN * kerf_cpu_span_bytes(x->format),
        .gathered = KERF_PRODUCT_SCRATCH,
        .gathered_stride = b->cpu->device.target.row_bytes(x->format, stack->cols),
        .most_tokens = KERF_MIN(b->plan->max_rows, KERF_PRODUCT_TOKENS),
        .tile_columns = b->plan->max_rows <= MOST_WIDE_ROWS ? WIDE_TILE : NARROW_TILE,
    };
    e->x_step = x->width == stack->cols ? 0 : e->x_bytes;
    e->launch.scratch_bytes = e->gathered + e->most_tokens * e->gathered_stride;
    for (uint32_t i = 0; i < b->group->node_count; i++) add_stage(e, b, b->group->nodes[i]);
    *out = &e->launch;
    return KERF_OK;
}
