#include "device/cpu/stages.h"

#include <string.h>

#include "base/exact_math.h"
#include "device/cpu/route.h"

enum { CONVOLVED_COLUMNS = 256 }; /* enough of each row for the prefetcher to follow */

static uint32_t grain_of(const kerf_graph *graph, const kerf_node *node) {
    switch (node->op) {
    case KERF_OP_RMS_NORM:
    case KERF_OP_LAYER_NORM: return graph->weights[node->weights[0]].rows;
    case KERF_OP_ROPE:
    case KERF_OP_KEY_WRITE:
    case KERF_OP_VALUE_WRITE: return node->params.head_dim;
    case KERF_OP_EMBEDDING:
    case KERF_OP_POSITION_EMBEDDING:
    case KERF_OP_ROPE_ANGLES:
    case KERF_OP_ROUTE:
    case KERF_OP_GATHER: return node->width;
    case KERF_OP_CONVOLVE: return CONVOLVED_COLUMNS;
    case KERF_OP_GATED_DELTA: return graph->states[node->params.state].value_dim;
    default: return 1;
    }
}

bool kerf_has_one_factor(const kerf_graph *graph, const kerf_node *node) {
    if (node->op == KERF_OP_GAIN) return graph->weights[node->weights[0]].rows == 1;
    return node->op == KERF_OP_SIGMOID_MUL && graph->nodes[node->inputs[0]].width == 1;
}

kerf_stage kerf_stage_of(const kerf_cpu *cpu, const kerf_node *node, const kerf_cpu_kernel *kernel) {
    const bool is_norm = node->op == KERF_OP_RMS_NORM || node->op == KERF_OP_LAYER_NORM;
    const bool has_gain = is_norm || node->op == KERF_OP_GAIN || kerf_op_has_state(node->op) ||
                          (node->op == KERF_OP_ROUTE && node->weight_count);
    kerf_stage stage = {
        .op = node->op,
        .format = node->format,
        .grain = grain_of(cpu->graph, node),
        .number = is_norm || node->op == KERF_OP_GATED_DELTA ? node->params.eps : node->params.scale,
        .pairs = node->op == KERF_OP_ROPE ? cpu->graph->nodes[node->inputs[1]].width / 2 : 0,
        .cache = node->params.cache,
        .one_factor = kerf_has_one_factor(cpu->graph, node),
        .gain = has_gain ? (const float *)cpu->weights[node->weights[0]] : NULL,
        .bias = node->weight_count > 1 ? (const float *)cpu->weights[node->weights[1]] : NULL,
        .node = node,
    };
    if (!kerf_op_is_matmul(node->op)) return stage;
    const kerf_weight *matrix = &cpu->graph->weights[node->weights[0]];
    stage.product = kernel->products[matrix->type];
    stage.matrix = kerf_cpu_matrix(matrix, cpu->weights[node->weights[0]]);
    stage.cols = (uint32_t)kerf_round_up(matrix->cols, KERF_SPAN);
    return stage;
}

static void multiply(const kerf_stage *stage, const kerf_tile *tile) {
    const kerf_product product = {
        .matrix = stage->matrix,
        .first_row = tile->column,
        .rows = (uint32_t)kerf_round_up(tile->columns, KERF_TILE),
        .cols = stage->cols,
        .tokens = tile->rows,
        .x = kerf_operand_at(&stage->in[0], tile, tile->row),
        .y = kerf_operand_at(&stage->out, tile, tile->row),
        .x_stride = stage->in[0].stride,
        .y_stride = stage->out.stride,
        .prefetch = tile->kernel->prefetch,
        .scratch = tile->scratch,
    };
    stage->product(&product);
}

static void look_up(float *y, const kerf_cpu *cpu, const kerf_node *node, uint32_t row) {
    const kerf_weight *table = &cpu->graph->weights[node->weights[0]];
    uint8_t *data = cpu->weights[node->weights[0]];
    row -= table->first_of_whole;
    if (row >= table->rows) return; /* another rank's slice has it */
    if (table->use == KERF_WEIGHT_MATRIX) {
        const kerf_matrix matrix = kerf_cpu_matrix(table, data);
        kerf_panel_row(y, table->type, kerf_panel_of(&matrix, row), row % KERF_PANEL, table->cols);
    } else {
        kerf_dtype_decode(y, table->type, data + row * kerf_dtype_row_bytes(table->type, table->cols), table->cols);
    }
}

static void rope_angles(float *y, const kerf_rope *rope, uint32_t position) {
    for (size_t i = 0; i < rope->pairs; i++) {
        double sine = 0, cosine = 0;
        kerf_sincos((float)position * rope->frequencies[i], &sine, &cosine);
        y[i] = (float)cosine * rope->gain;
        y[rope->pairs + i] = (float)sine * rope->gain;
    }
}

static void cache_write(const kerf_stage *stage, const kerf_tile *tile, const float *x, const kerf_cpu_rows *row) {
    const kerf_cpu *cpu = tile->cpu;
    const kerf_cache *cache = &cpu->graph->caches[stage->cache];
    const bool is_key = stage->op == KERF_OP_KEY_WRITE;
    const size_t part_bytes = kerf_kv_part_bytes(cpu->kv_type, cache->head_dim);
    const size_t page = row->span->pages[cache->group][row->position / KERF_PAGE_POSITIONS];
    uint8_t *part = kerf_cpu_keys(cpu, stage->cache, tile->column / cache->head_dim) +
                    page * cpu->page_bytes[cache->group] + (is_key ? 0 : part_bytes);
    for (size_t i = 0; i < tile->columns; i += cache->head_dim, part += 2 * part_bytes)
        tile->kernel->rows->cache_write(part, cpu->kv_type, is_key, row->position % KERF_PAGE_POSITIONS, x + i,
                                        cache->head_dim);
}

static void apply(const kerf_stage *stage, const kerf_tile *tile, uint32_t row) {
    const kerf_cpu *cpu = tile->cpu;
    const kerf_node *node = stage->node;
    const kerf_row_kernels *k = tile->kernel->rows;
    const float *a = kerf_operand_at(&stage->in[0], tile, row), *b = kerf_operand_at(&stage->in[1], tile, row);
    float *y = kerf_operand_at(&stage->out, tile, row);
    const size_t n = tile->columns, grain = stage->grain;
    switch (stage->op) {
    case KERF_OP_EMBEDDING: look_up(y, cpu, node, (uint32_t)cpu->step->tokens[row]); break;
    case KERF_OP_POSITION_EMBEDDING: look_up(y, cpu, node, cpu->rows[row].position); break;
    case KERF_OP_ROPE_ANGLES: rope_angles(y, &cpu->graph->ropes[node->params.rope], cpu->rows[row].position); break;
    case KERF_OP_GATHER:
        memcpy(y,
               cpu->arenas[KERF_BODY].data + cpu->body_output.offset + cpu->step->gather[row] * cpu->body_output.stride,
               n * sizeof *y);
        break;
    case KERF_OP_RMS_NORM:
        for (size_t i = 0; i < n; i += grain) k->rms_norm(y + i, a + i, stage->gain, grain, stage->number);
        break;
    case KERF_OP_LAYER_NORM:
        for (size_t i = 0; i < n; i += grain)
            k->layer_norm(y + i, a + i, stage->gain, stage->bias, grain, stage->number);
        break;
    case KERF_OP_ROPE:
        for (size_t i = 0; i < n; i += grain) k->rope(y + i, a + i, b, stage->pairs, grain);
        break;
    case KERF_OP_KEY_WRITE:
    case KERF_OP_VALUE_WRITE: cache_write(stage, tile, a, &cpu->rows[row]); break;
    case KERF_OP_LINEAR: k->add(y, y, stage->bias + tile->column, n); break;
    case KERF_OP_ADD: k->add(y, a, b, n); break;
    case KERF_OP_SCALE: k->scale(y, a, stage->number, n); break;
    case KERF_OP_SILU_MUL: k->silu_mul(y, a, b, n); break;
    case KERF_OP_GELU: k->gelu(y, a, n); break;
    case KERF_OP_MUL: k->mul(y, a, b, n); break;
    case KERF_OP_GAIN:
        if (stage->one_factor)
            k->scale(y, a, *stage->gain, n);
        else
            k->mul(y, a, stage->gain + tile->column, n);
        break;
    case KERF_OP_SILU: k->silu(y, a, n); break;
    case KERF_OP_GELU_MUL: k->gelu_mul(y, a, b, n); break;
    case KERF_OP_SIGMOID_MUL: k->sigmoid_mul(y, a, stage->one_factor, b, n); break;
    case KERF_OP_SOFTCAP: k->softcap(y, a, stage->number, n); break;
    case KERF_OP_SLICE: memcpy(y, a + node->params.offset + tile->column, n * sizeof *y); break;
    case KERF_OP_ROUTE: kerf_route_row(y, a, stage->gain, node); break;
    case KERF_OP_EXPERT_SUM: kerf_expert_sum_row(y, a + tile->column, b, n, node, k); break;
    case KERF_OP_QUANTIZE: k->convert[stage->format](y, a, n); break;
    default: break; /* another emitter's */
    }
}

void kerf_stages_run(const kerf_stage *stages, size_t count, const kerf_tile *tile) {
    for (const kerf_stage *s = stages; s < stages + count; s++)
        if (s->product) multiply(s, tile);
    for (uint32_t row = tile->row; row < tile->row + tile->rows; row++)
        for (const kerf_stage *s = stages; s < stages + count; s++)
            if (!s->product || s->bias) apply(s, tile, row);
}
