#include "device/cpu/stages.h"

#include <string.h>

#include "base/exact_math.h"

uint32_t kerf_stage_grain(const kerf_graph *graph, const kerf_node *node) {
    switch (node->op) {
    case KERF_OP_RMS_NORM:
    case KERF_OP_LAYER_NORM: return graph->weights[node->weights[0]].rows;
    case KERF_OP_ROPE:
    case KERF_OP_KEY_WRITE:
    case KERF_OP_VALUE_WRITE: return (uint32_t)node->params[KERF_PARAM_HEAD_DIM];
    case KERF_OP_EMBEDDING:
    case KERF_OP_POSITION_EMBEDDING:
    case KERF_OP_ROPE_ANGLES:
    case KERF_OP_GATHER: return node->width;
    default: return 1;
    }
}

static void *address(const kerf_operand *operand, const kerf_tile *tile, uint32_t row) {
    if (operand->in_scratch) return tile->scratch + operand->offset + (row - tile->row) * operand->stride;
    return tile->arena + operand->offset + row * operand->stride + tile->column / KERF_SPAN * operand->span_bytes;
}

static void multiply(const kerf_stage *stage, const kerf_tile *tile) {
    const kerf_weight *matrix = &tile->cpu->graph->weights[stage->node->weights[0]];
    const size_t panel_bytes = kerf_panel_bytes(matrix->type, matrix->cols);
    const kerf_product product = {
        .panels = tile->cpu->weights[stage->node->weights[0]] + tile->column / KERF_PANEL * panel_bytes,
        .panel_bytes = panel_bytes,
        .rows = (uint32_t)kerf_round_up(tile->columns, KERF_TILE),
        .cols = (uint32_t)kerf_round_up(matrix->cols, KERF_SPAN),
        .tokens = tile->rows,
        .x = address(&stage->in[0], tile, tile->row),
        .y = address(&stage->out, tile, tile->row),
        .x_stride = stage->in[0].stride,
        .y_stride = stage->out.stride,
        .prefetch = tile->kernel->prefetch,
        .scratch = tile->scratch,
    };
    tile->kernel->product->run[matrix->type](&product);
}

static void look_up(float *y, const kerf_cpu *cpu, const kerf_node *node, uint32_t row) {
    const kerf_weight *table = &cpu->graph->weights[node->weights[0]];
    const uint8_t *data = cpu->weights[node->weights[0]];
    if (table->use == KERF_WEIGHT_MATRIX)
        kerf_panel_row(y, table->type, data + row / KERF_PANEL * kerf_panel_bytes(table->type, table->cols),
                       row % KERF_PANEL, table->cols);
    else
        kerf_dtype_decode(y, table->type, data + row * kerf_dtype_row_bytes(table->type, table->cols), table->cols);
}

static void rope_angles(float *y, const kerf_rope *rope, uint32_t position) {
    for (size_t i = 0; i < rope->pairs; i++) {
        double sine = 0, cosine = 0;
        kerf_sincos((float)position * rope->frequencies[i], &sine, &cosine);
        y[i] = (float)cosine * rope->gain;
        y[rope->pairs + i] = (float)sine * rope->gain;
    }
}

static void cache_write(const kerf_node *node, const kerf_tile *tile, const float *x, const kerf_cpu_rows *row) {
    const kerf_cpu *cpu = tile->cpu;
    const uint32_t index = (uint32_t)node->params[KERF_PARAM_CACHE];
    const kerf_cache *cache = &cpu->graph->caches[index];
    const bool is_key = node->op == KERF_OP_KEY_WRITE;
    const size_t part_bytes = kerf_kv_part_bytes(cpu->kv_type, cache->head_dim);
    const size_t page = row->span->pages[cache->group][row->position / KERF_PAGE_POSITIONS];
    uint8_t *part = kerf_cpu_keys(cpu, index, tile->column / cache->head_dim) + page * cpu->page_bytes[cache->group] +
                    (is_key ? 0 : part_bytes);
    for (size_t i = 0; i < tile->columns; i += cache->head_dim, part += 2 * part_bytes)
        tile->kernel->rows->cache_write(part, cpu->kv_type, is_key, row->position % KERF_PAGE_POSITIONS, x + i,
                                        cache->head_dim);
}

static const float *vector_of(const kerf_cpu *cpu, const kerf_node *node, size_t which) {
    return (const float *)cpu->weights[node->weights[which]];
}

static void apply(const kerf_stage *stage, const kerf_tile *tile, uint32_t row) {
    const kerf_cpu *cpu = tile->cpu;
    const kerf_node *node = stage->node;
    const kerf_row_kernels *k = tile->kernel->rows;
    const float *a = address(&stage->in[0], tile, row), *b = address(&stage->in[1], tile, row);
    float *y = address(&stage->out, tile, row);
    const size_t n = tile->columns, grain = kerf_stage_grain(cpu->graph, node);
    const float eps = (float)node->params[KERF_PARAM_EPS];
    switch (node->op) {
    case KERF_OP_EMBEDDING: look_up(y, cpu, node, (uint32_t)cpu->step->tokens[row]); break;
    case KERF_OP_POSITION_EMBEDDING: look_up(y, cpu, node, cpu->rows[row].position); break;
    case KERF_OP_ROPE_ANGLES:
        rope_angles(y, &cpu->graph->ropes[(size_t)node->params[KERF_PARAM_ROPE]], cpu->rows[row].position);
        break;
    case KERF_OP_GATHER:
        memcpy(y,
               cpu->arenas[KERF_BODY].data + cpu->body_output.offset + cpu->step->gather[row] * cpu->body_output.stride,
               n * sizeof *y);
        break;
    case KERF_OP_RMS_NORM:
        for (size_t i = 0; i < n; i += grain) k->rms_norm(y + i, a + i, vector_of(cpu, node, 0), grain, eps);
        break;
    case KERF_OP_LAYER_NORM:
        for (size_t i = 0; i < n; i += grain)
            k->layer_norm(y + i, a + i, vector_of(cpu, node, 0), vector_of(cpu, node, 1), grain, eps);
        break;
    case KERF_OP_ROPE:
        for (size_t i = 0; i < n; i += grain)
            k->rope(y + i, a + i, b, cpu->graph->nodes[node->inputs[1]].width / 2, grain);
        break;
    case KERF_OP_KEY_WRITE:
    case KERF_OP_VALUE_WRITE: cache_write(node, tile, a, &cpu->rows[row]); break;
    case KERF_OP_LINEAR: k->add(y, y, vector_of(cpu, node, 1) + tile->column, n); break;
    case KERF_OP_ADD: k->add(y, a, b, n); break;
    case KERF_OP_SCALE: k->scale(y, a, (float)node->params[KERF_PARAM_SCALE], n); break;
    case KERF_OP_SILU_MUL: k->silu_mul(y, a, b, n); break;
    case KERF_OP_GELU: k->gelu(y, a, n); break;
    case KERF_OP_QUANTIZE: k->convert[node->format](y, a, n); break;
    case KERF_OP_ATTENTION:
    case KERF_OP_COUNT: break;
    }
}

void kerf_stages_run(const kerf_stage *stages, size_t count, const kerf_tile *tile) {
    for (const kerf_stage *s = stages; s < stages + count; s++)
        if (s->node->op == KERF_OP_LINEAR) multiply(s, tile);
    for (uint32_t row = tile->row; row < tile->row + tile->rows; row++)
        for (const kerf_stage *s = stages; s < stages + count; s++)
            if (s->node->op != KERF_OP_LINEAR || s->node->weight_count > 1) apply(s, tile, row);
}
