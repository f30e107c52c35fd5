#include "device/cpu/emit/tile_op.h"

#include <string.h>

#include "device/cpu/emit/gathered.h"
#include "device/cpu/scalar.h"

kerf_operand kerf_stored_operand(const kerf_plan *plan, uint32_t node, bool whole_row) {
    const kerf_place place = plan->places[node];
    if (place.offset == KERF_NOT_STORED) return (kerf_operand){0};
    return (kerf_operand){place.offset, place.stride,
                          whole_row ? 0 : kerf_format_block_bytes(plan->graph->nodes[node].format), false};
}

kerf_tile_op kerf_tile_op_of(const kerf_cpu *cpu, const kerf_node *node, const kerf_cpu_kernel *kernel) {
    const bool has_gain = node->weight_count && kerf_ops[node->op].weight_kind == KERF_TAKES_VECTOR;
    kerf_tile_op op = {
        .op = node->op,
        .format = node->format,
        .grain = kerf_node_grain(cpu->device.graph, node),
        .eps = node->params.eps,
        .scale = node->params.scale,
        .pairs = node->op == KERF_OP_ROPE ? cpu->device.graph->nodes[node->inputs[1]].width / 2 : 0,
        .cache = node->params.cache,
        .is_binary = node->input_count > 1,
        .broadcast = kerf_node_broadcasts(cpu->device.graph, node, 0)   ? KERF_BROADCAST_A
                     : kerf_node_broadcasts(cpu->device.graph, node, 1) ? KERF_BROADCAST_B
                                                                        : KERF_BROADCAST_NONE,
        .gain = has_gain ? (const float *)cpu->weights[node->weights[0]] : NULL,
        .bias = node->weight_count > 1 ? (const float *)cpu->weights[node->weights[1]] : NULL,
        .node = node,
    };
    if (!kerf_op_is_matmul(node->op)) return op;
    const kerf_weight *matrix = &cpu->device.graph->weights[node->weights[0]];
    op.matmul = kerf_cpu_matmul(kernel, matrix->type);
    op.matrix = kerf_cpu_matrix(matrix, cpu->weights[node->weights[0]]);
    op.cols = (uint32_t)kerf_round_up(matrix->cols, KERF_Q8_BLOCK);
    if (node->op == KERF_OP_HEAD_LINEAR)
        op.head_bytes =
            op.cols / KERF_Q8_BLOCK * kerf_format_block_bytes(cpu->device.graph->nodes[node->inputs[0]].format);
    return op;
}

/* Each head's outputs read that head's part of the input. */
static void multiply_heads(const kerf_tile_op *op, kerf_matmul matmul) {
    const uint32_t rows = op->node->params.head_dim, end = matmul.first_feature + matmul.out_features;
    const uint8_t *x = matmul.x;
    for (; matmul.first_feature < end; matmul.first_feature += matmul.out_features) {
        matmul.out_features = KERF_MIN(end - matmul.first_feature, rows - matmul.first_feature % rows);
        matmul.x = x + matmul.first_feature / rows * op->head_bytes;
        op->matmul(&matmul);
        matmul.y += matmul.out_features * sizeof(float);
    }
}

static void multiply(const kerf_tile_op *op, const kerf_tile *tile) {
    const kerf_matmul matmul = {
        .matrix = op->matrix,
        .first_feature = tile->column,
        .out_features = (uint32_t)kerf_round_up(tile->columns, KERF_TILE),
        .cols = op->cols,
        .tokens = tile->rows,
        .x = kerf_operand_at(&op->in[0], tile, tile->row),
        .y = kerf_operand_at(&op->out, tile, tile->row),
        .x_stride = op->in[0].stride,
        .y_stride = op->out.stride,
        .prefetch = tile->kernel->prefetch,
        .scratch = tile->scratch,
    };
    if (op->head_bytes)
        multiply_heads(op, matmul);
    else
        op->matmul(&matmul);
}

static void look_up(float *y, const kerf_cpu *cpu, const kerf_node *node, uint32_t row) {
    const kerf_weight *table = &cpu->device.graph->weights[node->weights[0]];
    uint8_t *data = cpu->weights[node->weights[0]];
    row -= table->first_of_whole;
    if (row >= table->rows) return; /* another rank's shard has it */
    if (table->use == KERF_WEIGHT_MATRIX) {
        const kerf_matrix matrix = kerf_cpu_matrix(table, data);
        kerf_panel_row(y, table->type, kerf_panel_of(&matrix, row), row % KERF_PANEL, table->cols);
    } else {
        kerf_dtype_decode(y, table->type, data + row * kerf_dtype_row_bytes(table->type, table->cols), table->cols);
    }
    for (size_t i = 0; i < table->cols; i++) y[i] = kerf_floored(y[i]);
}

static uint32_t type_row(const kerf_cpu *cpu, const kerf_node *node, uint32_t row) {
    const uint32_t last = cpu->device.graph->weights[node->weights[0]].rows - 1;
    return cpu->step->types ? KERF_MIN(cpu->step->types[row], last) : 0;
}

static void cache_write(const kerf_tile_op *op, const kerf_tile *tile, const float *x, const kerf_step_row *row) {
    const kerf_cpu *cpu = tile->cpu;
    const uint32_t position = kerf_row_position(row);
    const kerf_cache *cache = &cpu->device.graph->caches[op->cache];
    const bool is_key = op->op == KERF_OP_KEY_WRITE;
    const size_t part_bytes = kerf_kv_part_bytes(cpu->kv_type, cache->head_dim);
    const size_t page = row->span->pages[cache->group][position / KERF_PAGE_POSITIONS];
    uint8_t *part = kerf_cpu_keys(cpu, op->cache, tile->column / cache->head_dim) +
                    page * cpu->page_bytes[cache->group] + (is_key ? 0 : part_bytes);
    for (size_t i = 0; i < tile->columns; i += cache->head_dim, part += 2 * part_bytes)
        tile->kernel->rows->cache_write(part, cpu->kv_type, is_key, position % KERF_PAGE_POSITIONS, x + i,
                                        cache->head_dim);
}

static uint32_t input_width(const kerf_cpu *cpu, const kerf_node *node) {
    return cpu->device.graph->nodes[node->inputs[0]].width;
}

/* x is one input for all of the route's choices, or one for each. */
static void reorder(float *y, const float *x, const float *route, const kerf_tile_op *op, const kerf_tile *tile) {
    const kerf_node *node = op->node;
    const size_t cols = node->width / KERF_MAX(node->params.top_k, 1), end = tile->column + tile->columns;
    const size_t stride = input_width(tile->cpu, node) == cols ? 0 : cols;
    for (size_t column = tile->column; column < end;) {
        const size_t choice = column / cols, stop = KERF_MIN(end, (choice + 1) * cols);
        const float *order = op->gain + (node->params.top_k ? (size_t)route[choice] * cols : 0);
        for (; column < stop; column++) *y++ = x[choice * stride + (size_t)order[column - choice * cols]];
    }
}

static void apply(const kerf_tile_op *op, const kerf_tile *tile, uint32_t row) {
    const kerf_cpu *cpu = tile->cpu;
    const kerf_node *node = op->node;
    const kerf_row_kernels *k = tile->kernel->rows;
    const float *a = kerf_operand_at(&op->in[0], tile, row), *b = kerf_operand_at(&op->in[1], tile, row);
    float *y = kerf_operand_at(&op->out, tile, row);
    const size_t n = tile->columns, grain = op->grain;
    switch (op->op) {
    case KERF_OP_EMBEDDING: look_up(y, cpu, node, (uint32_t)cpu->step->tokens[row]); break;
    case KERF_OP_POSITION_EMBEDDING: look_up(y, cpu, node, kerf_row_position(&cpu->rows[row])); break;
    case KERF_OP_TYPE_EMBEDDING: look_up(y, cpu, node, type_row(cpu, node, row)); break;
    case KERF_OP_POOL: kerf_pool_row(y, tile, node, row); break;
    case KERF_OP_ROPE_ANGLES:
        kerf_rope_angles(y, &cpu->device.graph->ropes[node->params.rope], kerf_row_rope_position(&cpu->rows[row]));
        break;
    case KERF_OP_GATHER:
        memcpy(y,
               cpu->arenas[KERF_BODY].data + cpu->body_output.offset + cpu->step->gather[row] * cpu->body_output.stride,
               n * sizeof *y);
        break;
    case KERF_OP_RMS_NORM:
        for (size_t i = 0; i < n; i += grain) k->rms_norm(y + i, a + i, op->gain, grain, op->eps);
        break;
    case KERF_OP_LAYER_NORM:
        for (size_t i = 0; i < n; i += grain) k->layer_norm(y + i, a + i, op->gain, op->bias, grain, op->eps);
        break;
    case KERF_OP_ROPE:
        for (size_t i = 0; i < n; i += grain) k->rope(y + i, a + i, b, op->pairs, grain);
        break;
    case KERF_OP_KEY_WRITE:
    case KERF_OP_VALUE_WRITE: cache_write(op, tile, a, &cpu->rows[row]); break;
    case KERF_OP_LINEAR: k->elementwise[KERF_OP_ADD](y, y, op->bias + tile->column, 0, KERF_BROADCAST_NONE, n); break;
    case KERF_OP_SLICE: memcpy(y, a + node->params.offset + tile->column, n * sizeof *y); break;
    case KERF_OP_ROUTE: kerf_route_row(y, a, op->gain, node); break;
    case KERF_OP_SIGMOID_ROUTE: kerf_sigmoid_route_row(y, a, op->gain, node); break;
    case KERF_OP_LATENT_WRITE:
    case KERF_OP_INDEXED_WRITE: kerf_gathered_write(op, tile, row); break;
    case KERF_OP_REPEAT:
        kerf_repeat_row(y, a, tile->column, n, node->params.head_dim, node->width / input_width(cpu, node));
        break;
    case KERF_OP_REORDER: reorder(y, a, b, op, tile); break;
    case KERF_OP_MEAN: kerf_mean_row(y, a + tile->column, n, node->width, input_width(cpu, node) / node->width); break;
    case KERF_OP_EXPERT_SUM: kerf_expert_sum_row(y, a + tile->column, b, n, node, k); break;
    case KERF_OP_QUANTIZE: k->convert[op->format](y, a, n); break;
    default: /* the emitters' checks leave only elementwise ops */
        if (!op->is_binary) b = op->gain ? op->gain + (op->broadcast ? 0 : tile->column) : a;
        k->elementwise[op->op](y, a, b, op->scale, op->broadcast, n);
    }
}

/* The compiler's x86 baseline has only the prefetch for reading, which leaves a line shared with other cores. */
INLINE void prefetch_to_write(const uint8_t *line) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw %a0" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* The rows of a matmul's tile are too short for the processor's own prefetcher, and stores that miss stall all else. */
INLINE void prefetch_output(const kerf_tile_op *op, const kerf_tile *tile, uint32_t row) {
    const uint8_t *y = kerf_operand_at(&op->out, tile, row);
    const size_t block_bytes = op->out.in_scratch && op->matmul ? KERF_Q8_BLOCK * sizeof(float) : op->out.block_bytes;
    for (size_t at = 0; at < tile->columns / KERF_Q8_BLOCK * block_bytes; at += KERF_LINE) prefetch_to_write(y + at);
}

void kerf_tile_ops_run(const kerf_tile_op *ops, size_t count, const kerf_tile *tile) {
    for (const kerf_tile_op *s = ops; s < ops + count; s++)
        if (s->matmul) multiply(s, tile);
    for (uint32_t row = tile->row, end = row + tile->rows; row < end; row++)
        for (const kerf_tile_op *s = ops; s < ops + count; s++) {
            if (s->matmul && !s->bias) continue;
            if (ops->matmul && row + 2 < end) prefetch_output(s, tile, row + 2);
            apply(s, tile, row);
        }
}
