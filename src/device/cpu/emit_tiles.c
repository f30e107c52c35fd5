/* The emitter of every group without attention, state or expert products. An item is one tile of one of the group's
   strands. Fused or not, a node runs the same code. */
#include "device/cpu/strand.h"

enum { TOKEN_MULTIPLE = 48, FEW_ROWS = 16 };

typedef struct {
    kerf_cpu_launch launch;
    kerf_cpu_kernel kernel;
    kerf_section section;
    uint32_t strand_count;
    kerf_strand strands[];
} tiles;

static uint32_t tile_columns(const kerf_strand *s, uint32_t wanted) {
    return KERF_MAX(wanted / s->grain, 1) * s->grain;
}

static uint32_t count_items(const kerf_cpu_call *call) {
    const tiles *t = (const tiles *)call->launch;
    size_t across = 0;
    for (const kerf_strand *s = t->strands; s < t->strands + t->strand_count; s++)
        across += kerf_div_up(s->width, tile_columns(s, call->factor));
    return (uint32_t)(across * kerf_div_up(call->cpu->step->rows, call->tokens));
}

/* `factor` is the columns wanted in a tile. They narrow until no thread can wait long for another's last item. */
static uint32_t cut_products(kerf_cpu_call *call) {
    const uint32_t rows = call->cpu->step->rows, enough = call->cpu->device.threads * (rows <= FEW_ROWS ? 32 : 8);
    call->tokens = (uint32_t)kerf_round_up(kerf_div_up(rows, kerf_div_up(rows, KERF_PRODUCT_TOKENS)), TOKEN_MULTIPLE);
    call->factor = KERF_WIDE_COLUMNS;
    if (count_items(call) < enough) call->factor = KERF_STREAMS * KERF_PANEL;
    if (count_items(call) < (rows == 1 ? call->cpu->device.threads : enough)) call->factor = KERF_TILE;
    return count_items(call);
}

static uint32_t cut_rows(kerf_cpu_call *call) {
    call->tokens = (uint32_t)kerf_div_up(call->cpu->step->rows, (size_t)4 * call->cpu->device.threads);
    return count_items(call);
}

/* Returns the item's strand, and sets the tile's rows and columns. */
static const kerf_strand *locate(kerf_tile *tile, const kerf_cpu_call *call, uint32_t item) {
    const uint32_t rows = call->cpu->step->rows, down = (uint32_t)kerf_div_up(rows, call->tokens);
    const kerf_strand *s = ((const tiles *)call->launch)->strands;
    uint32_t across = item / down, columns = tile_columns(s, call->factor);
    while (across * columns >= s->width) {
        across -= (uint32_t)kerf_div_up(s->width, columns);
        columns = tile_columns(++s, call->factor);
    }
    tile->row = item % down * call->tokens;
    tile->column = across * columns;
    tile->rows = KERF_MIN(call->tokens, rows - tile->row);
    tile->columns = KERF_MIN(columns, s->width - tile->column);
    return s;
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const tiles *t = (const tiles *)call->launch;
    kerf_tile tile = {call->cpu, &t->kernel, call->cpu->arenas[t->section].data,
                      .scratch = kerf_cpu_scratch(call->cpu, thread)};
    const kerf_strand *s = locate(&tile, call, item);
    kerf_stages_run(s->stages, s->stage_count, &tile);
}

/* The weights that an item reads first, as far as they run on. */
static kerf_upcoming upcoming(const void *argument, uint32_t item) {
    kerf_tile tile;
    const kerf_strand *s = locate(&tile, argument, item);
    for (const kerf_stage *stage = s->stages; stage < s->stages + s->stage_count; stage++) {
        if (stage->gain) return (kerf_upcoming){(const uint8_t *)stage->gain, stage->grain * sizeof(float), 1, 0};
        if (!stage->product) continue;
        const kerf_matrix *m = &stage->matrix;
        const size_t before = tile.column / (KERF_STREAMS * KERF_PANEL) * m->panel_bytes;
        return (kerf_upcoming){m->data + before, m->stream_bytes - before, KERF_STREAMS, m->stream_bytes};
    }
    return (kerf_upcoming){0};
}

/* A node's place in the group, or -1. */
static int member(const kerf_group *group, uint32_t node) {
    for (uint32_t i = 0; i < group->node_count; i++)
        if (group->nodes[i] == node) return (int)i;
    return -1;
}

/* Gives each node the lowest place among those that it is connected to. */
static kerf_status label_strands(int labels[KERF_PATTERN_LIMIT], const kerf_cpu_binding *b, kerf_error *err) {
    const kerf_group *group = b->group;
    bool has_product = false;
    for (int i = 0; i < (int)group->node_count; i++) {
        const kerf_node *node = &b->plan->graph->nodes[group->nodes[i]];
        if (kerf_op_has_state(node->op))
            return kerf_fail(err, KERF_E_FORMAT, "'%s' needs the emitter 'recurrent'", node->id);
        if (node->op == KERF_OP_ATTENTION)
            return kerf_fail(err, KERF_E_FORMAT, "attention needs the emitter 'attention'");
        if (node->op == KERF_OP_EXPERT_LINEAR)
            return kerf_fail(err, KERF_E_FORMAT, "expert_linear needs the emitter 'experts'");
        if (node->op == KERF_OP_LINEAR &&
            (!b->kernel.products || !b->kernel.products[b->plan->graph->weights[node->weights[0]].type]))
            return kerf_fail(err, KERF_E_FORMAT, "its kernel cannot do the product '%s'", node->id);
        has_product |= node->op == KERF_OP_LINEAR;
        labels[i] = i;
        for (uint32_t j = 0; j < node->input_count; j++) {
            const int from = member(group, node->inputs[j]);
            if (from < 0) continue;
            if (kerf_reads_whole_row(b->plan->graph, node, j))
                return kerf_fail(err, KERF_E_FORMAT, "'%s' reads whole rows, so what it reads cannot be in its group",
                                 node->id);
            const int kept = KERF_MIN(labels[i], labels[from]), dropped = KERF_MAX(labels[i], labels[from]);
            for (int k = 0; k <= i; k++) labels[k] = labels[k] == dropped ? kept : labels[k];
        }
    }
    if (b->kernel.kind != (has_product ? KERF_FAMILY_PRODUCT : KERF_FAMILY_ROWS))
        return kerf_fail(err, KERF_E_FORMAT, "its kernel is not for these ops");
    return KERF_OK;
}

kerf_status kerf_cpu_emit_tiles(const kerf_cpu_launch **out, const kerf_cpu_binding *b, kerf_error *err) {
    const uint32_t count = b->group->node_count;
    int labels[KERF_PATTERN_LIMIT] = {0};
    KERF_TRY(label_strands(labels, b, err));
    uint32_t strand_count = 0;
    for (uint32_t i = 0; i < count; i++) strand_count += labels[i] == (int)i;
    tiles *t = kerf_arena_alloc(b->arena, 1, sizeof *t + strand_count * sizeof(kerf_strand));
    if (!t) return kerf_fail_memory(err);
    *t = (tiles){{b->kernel.products ? cut_products : cut_rows, run_item, upcoming, 0}, b->kernel, b->plan->section, 0};
    for (uint32_t first = 0; first < count; first++) {
        if (labels[first] != (int)first) continue;
        uint32_t nodes[KERF_PATTERN_LIMIT], size = 0;
        for (uint32_t i = first; i < count; i++)
            if (labels[i] == (int)first) nodes[size++] = b->group->nodes[i];
        kerf_strand *s = &t->strands[t->strand_count++];
        KERF_TRY(kerf_cpu_bind_strand(s, b, nodes, size, err));
        t->launch.scratch_bytes = KERF_MAX(t->launch.scratch_bytes, s->scratch_bytes);
    }
    *out = &t->launch;
    return KERF_OK;
}
