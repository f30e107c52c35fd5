/* The emitter of every group without attention, state or expert matmuls. An item is one tile of one of the group's
   components. Fused or not, a node runs the same code. */
#include "device/cpu/emit/component.h"
#include "device/cpu/features.h"

enum { FEW_ROWS = 16, CACHED_BYTES = 8 << 20 };

typedef struct {
    kerf_cpu_launch launch;
    kerf_cpu_kernel kernel;
    kerf_section section;
    /* Weights that fit in the shared cache cost less to read again than activations do to pass between cores. Then a
       thread starts on some rows, and otherwise on some columns. */
    bool is_by_rows;
    uint32_t component_count;
    kerf_component components[];
} tiles;

static uint32_t tile_columns(const kerf_component *c, uint32_t wanted) {
    return KERF_MAX(wanted / c->grain, 1) * c->grain;
}

static uint32_t count_items(const kerf_cpu_call *call) {
    const tiles *t = (const tiles *)call->launch;
    size_t across = 0;
    for (const kerf_component *c = t->components; c < t->components + t->component_count; c++)
        across += kerf_div_up(c->width, tile_columns(c, call->factor));
    return (uint32_t)(across * kerf_div_up(call->part.rows, call->tokens));
}

/* `factor` is the columns wanted in a tile. They narrow until no thread can wait long for another's last item. */
static uint32_t divide_matmuls(kerf_cpu_call *call) {
    const uint32_t rows = call->part.rows, enough = call->cpu->device.threads * (rows <= FEW_ROWS ? 32 : 8);
    /* The tokens fill whole tiles of the kernel's. */
    const size_t multiple = ((const tiles *)call->launch)->kernel.needs == KERF_CPU_AMX ? 48 : 12;
    call->tokens = (uint32_t)kerf_round_up(kerf_div_up(rows, kerf_div_up(rows, KERF_MATMUL_TOKENS)), multiple);
    call->factor = KERF_WIDE_COLUMNS;
    if (count_items(call) < enough) call->factor = KERF_STREAMS * KERF_PANEL;
    if (count_items(call) < (rows == 1 ? call->cpu->device.threads : enough)) call->factor = KERF_TILE;
    return count_items(call);
}

static uint32_t divide_rows(kerf_cpu_call *call) {
    call->tokens = (uint32_t)kerf_div_up(call->part.rows, (size_t)4 * call->cpu->device.threads);
    return count_items(call);
}

/* Returns the item's component, and sets the tile's rows and columns. */
static const kerf_component *locate(kerf_tile *tile, const kerf_cpu_call *call, uint32_t item) {
    const uint32_t rows = call->part.rows, down = (uint32_t)kerf_div_up(rows, call->tokens);
    const tiles *t = (const tiles *)call->launch;
    const kerf_component *c = t->components;
    const uint32_t each = t->is_by_rows && down > 1 ? count_items(call) / down : 0;
    uint32_t across = each ? item % each : item / down, columns = tile_columns(c, call->factor);
    while (across * columns >= c->width) {
        across -= (uint32_t)kerf_div_up(c->width, columns);
        columns = tile_columns(++c, call->factor);
    }
    const uint32_t before = (each ? item / each : item % down) * call->tokens;
    tile->row = call->part.first.row + before;
    tile->column = across * columns;
    tile->rows = KERF_MIN(call->tokens, rows - before);
    tile->columns = KERF_MIN(columns, c->width - tile->column);
    return c;
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const tiles *t = (const tiles *)call->launch;
    kerf_tile tile = {call->cpu, &t->kernel, call->cpu->arenas[t->section].data,
                      .scratch = kerf_cpu_scratch(call->cpu, thread)};
    const kerf_component *c = locate(&tile, call, item);
    kerf_tile_ops_run(c->ops, c->op_count, &tile);
}

/* The weights that an item reads first, for a waiting thread to prefetch. */
static kerf_upcoming upcoming(const void *argument, uint32_t item) {
    kerf_tile tile;
    const kerf_component *c = locate(&tile, argument, item);
    for (const kerf_tile_op *op = c->ops; op < c->ops + c->op_count; op++) {
        if (op->gain) return (kerf_upcoming){(const uint8_t *)op->gain, op->grain * sizeof(float), 1, 0};
        if (!op->matmul) continue;
        const kerf_matrix *m = &op->matrix;
        const size_t before = tile.column / (KERF_STREAMS * KERF_PANEL) * m->panel_bytes;
        return (kerf_upcoming){m->data + before, m->stream_bytes - before, KERF_STREAMS, m->stream_bytes};
    }
    return (kerf_upcoming){0};
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    bool has_matmul = false;
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        const char *other = kerf_op_has_state(node->op)                  ? "recurrent"
                            : node->op == KERF_OP_ATTENTION              ? "attention"
                            : node->op == KERF_OP_SELF_ATTENTION         ? "self_attention"
                            : node->op == KERF_OP_SELECT_BLOCKS          ? "select"
                            : kerf_op_is(node->op, KERF_CLASS_ATTENTION) ? "gathered"
                            : node->op == KERF_OP_EXPERT_LINEAR          ? "experts"
                                                                         : NULL;
        if (other) return kerf_fail(err, KERF_E_FORMAT, "'%s' needs the emitter '%s'", node->id, other);
        has_matmul |= kerf_op_is_matmul(node->op);
        for (uint32_t j = 0; j < node->input_count; j++)
            if (group->flow[i].sources[j] != KERF_OUTSIDE && kerf_node_reads_whole_row(plan->graph, node, j))
                return kerf_fail(err, KERF_E_FORMAT, "'%s' reads whole rows, so what it reads cannot be in its group",
                                 node->id);
    }
    if (kernel == (has_matmul ? KERF_FAMILY_MATMUL : KERF_FAMILY_ROWS)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "its kernel is not for these ops");
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < b->group->node_count; i++) count += b->group->flow[i].component == i;
    tiles *t = kerf_arena_alloc(b->arena, 1, sizeof *t + count * sizeof(kerf_component));
    if (!t) return NULL;
    *t = (tiles){{b->kernel.matmuls ? divide_matmuls : divide_rows, run_item, upcoming, 0},
                 b->kernel,
                 .section = b->plan->section};
    size_t weight_bytes = 0;
    for (uint32_t first = 0; first < b->group->node_count; first++) {
        if (b->group->flow[first].component != first) continue;
        kerf_component *c = &t->components[t->component_count++];
        if (!kerf_component_bind(c, b, first, KERF_TILE)) return NULL;
        t->launch.scratch_bytes = KERF_MAX(t->launch.scratch_bytes, c->scratch_bytes);
        for (uint32_t i = 0; i < c->op_count; i++) weight_bytes += KERF_STREAMS * c->ops[i].matrix.stream_bytes;
    }
    t->is_by_rows = weight_bytes <= CACHED_BYTES;
    return &t->launch;
}

const kerf_cpu_emitter kerf_cpu_tiles = {check, emit};
