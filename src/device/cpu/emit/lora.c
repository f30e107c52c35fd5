/* An item is some rows by some columns of a lora node. Each run of its rows that has one adapter takes two ordinary f32
   matmuls. Items that share rows each compute Ax, which has too few outputs to share among threads. */
#include "device/cpu/emit/lora.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_TOKENS = 24,
    LEAST_COLUMNS = 1024,
    REDUCED_STRIDE = KERF_LORA_RANK_LIMIT * sizeof(float) + KERF_LINE, /* of the rows of Ax, in the scratch */
};

typedef struct {
    kerf_matrix a, b;
    uint32_t rank; /* 0 if the adapter leaves the node alone */
    float scale;
} packed_factors;

struct kerf_cpu_adapter {
    kerf_region packed;
    packed_factors factors[]; /* by the number of the linear node */
};

typedef struct {
    kerf_cpu_launch launch;
    kerf_cpu_kernel kernel;
    kerf_section section;
    kerf_place x, plain, out;
    uint32_t cols, width, linear;
} lora_launch;

/* Packs the weight at `*at`, and moves that past it. */
static kerf_status pack(kerf_matrix *out, uint8_t **at, const kerf_device *device, const kerf_weight *weight,
                        kerf_error *err) {
    const kerf_weight_layout *layout = &device->target.arithmetic.weights;
    const kerf_status status = kerf_weight_pack(*at, layout, weight, err);
    *out = kerf_cpu_matrix(weight, *at);
    *at += layout->bytes(weight);
    return status;
}

size_t kerf_cpu_adapter_bytes(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count) {
    size_t bytes = 0;
    for (const kerf_lora_factors *f = factors; f < factors + count; f++)
        if (f->a.rows) bytes += kerf_device_weight_bytes(device, &f->a) + kerf_device_weight_bytes(device, &f->b);
    return bytes;
}

static kerf_status pack_adapter(struct kerf_cpu_adapter *adapter, const kerf_device *device,
                                const kerf_lora_factors *factors, uint32_t count, kerf_error *err) {
    KERF_TRY(kerf_region_map(&adapter->packed, kerf_cpu_adapter_bytes(device, factors, count), "an adapter", err));
    uint8_t *at = adapter->packed.data;
    for (uint32_t i = 0; i < count; i++) {
        packed_factors *to = &adapter->factors[i];
        to->rank = factors[i].a.rows, to->scale = factors[i].scale;
        if (!to->rank) continue;
        KERF_TRY(pack(&to->a, &at, device, &factors[i].a, err));
        KERF_TRY(pack(&to->b, &at, device, &factors[i].b, err));
    }
    return KERF_OK;
}

kerf_status kerf_cpu_set_adapter(kerf_device *device, uint32_t number, const kerf_lora_factors *factors, uint32_t count,
                                 kerf_error *err) {
    struct kerf_cpu_adapter **adapter = &((kerf_cpu *)device)->adapters[number];
    if (*adapter) kerf_region_unmap(&(*adapter)->packed);
    free(*adapter);
    *adapter = factors ? calloc(1, sizeof **adapter + count * sizeof(packed_factors)) : NULL;
    if (!factors) return KERF_OK;
    return *adapter ? pack_adapter(*adapter, device, factors, count, err) : kerf_fail_memory(err);
}

/* `factor` is an item's columns. They are divided only if there are too few rows for the threads. */
static uint32_t divide(kerf_cpu_call *call) {
    const lora_launch *l = (const lora_launch *)call->launch;
    const size_t rows = call->part.rows, threads = call->cpu->device.threads;
    call->tokens = (uint32_t)KERF_MIN(kerf_div_up(rows, threads), MOST_TOKENS);
    const size_t down = kerf_div_up(rows, call->tokens), columns = kerf_div_up(l->width, kerf_div_up(threads, down));
    call->factor = (uint32_t)kerf_round_up(KERF_MAX(columns, LEAST_COLUMNS), (size_t)KERF_STREAMS * KERF_PANEL);
    return (uint32_t)(down * kerf_div_up(l->width, call->factor));
}

typedef struct {
    const lora_launch *launch;
    uint8_t *arena, *scratch;
    uint32_t column, columns; /* multiples of KERF_TILE */
} work;

static float *columns_of(const work *w, kerf_place place, uint32_t row) {
    return (float *)(w->arena + place.offset + row * place.stride) + w->column;
}

static void adapt(const work *w, const packed_factors *factors, uint32_t first, uint32_t rows) {
    const lora_launch *l = w->launch;
    const kerf_elementwise_fn *elementwise = l->kernel.rows->elementwise;
    uint8_t *reduced = w->scratch + KERF_MATMUL_SCRATCH;
    const uint32_t rank = (uint32_t)kerf_round_up(factors->rank, KERF_TILE);
    kerf_matmul matmul = {.matrix = factors->a,
                          .out_features = rank,
                          .cols = l->cols,
                          .tokens = rows,
                          .x = w->arena + l->x.offset + first * l->x.stride,
                          .y = reduced,
                          .x_stride = l->x.stride,
                          .y_stride = REDUCED_STRIDE,
                          .prefetch = l->kernel.prefetch,
                          .scratch = w->scratch};
    l->kernel.matmuls[KERF_F32](&matmul);
    for (size_t i = 0; i < rows; i++) {
        float *row = (float *)(reduced + i * REDUCED_STRIDE);
        elementwise[KERF_OP_SCALE](row, row, row, factors->scale, KERF_BROADCAST_NONE, rank);
    }
    matmul.matrix = factors->b, matmul.first_feature = w->column, matmul.out_features = w->columns, matmul.cols = rank;
    matmul.x = reduced, matmul.x_stride = REDUCED_STRIDE;
    matmul.y = (uint8_t *)columns_of(w, l->out, first), matmul.y_stride = l->out.stride;
    l->kernel.matmuls[KERF_F32](&matmul);
    for (uint32_t row = first; row < first + rows; row++) {
        float *y = columns_of(w, l->out, row);
        elementwise[KERF_OP_ADD](y, columns_of(w, l->plain, row), y, 0, KERF_BROADCAST_NONE, w->columns);
    }
}

static uint32_t adapter_of(const kerf_cpu *cpu, kerf_section section, uint32_t row) {
    return cpu->row_adapters[section == KERF_BODY ? row : cpu->step->gather[row]];
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const kerf_cpu *cpu = call->cpu;
    const lora_launch *l = (const lora_launch *)call->launch;
    const uint32_t across = (uint32_t)kerf_div_up(l->width, call->factor), column = item % across * call->factor;
    const work w = {l, cpu->arenas[l->section].data, kerf_cpu_scratch(cpu, thread), column,
                    KERF_MIN(call->factor, l->width - column)};
    uint32_t row = call->part.first.row + item / across * call->tokens;
    for (const uint32_t end = KERF_MIN(row + call->tokens, call->part.first.row + call->part.rows); row < end;) {
        const uint32_t first = row++, number = adapter_of(cpu, l->section, first);
        const packed_factors *factors = number ? &cpu->adapters[number]->factors[l->linear] : NULL;
        if (!factors || !factors->rank) {
            memcpy(columns_of(&w, l->out, first), columns_of(&w, l->plain, first), w.columns * sizeof(float));
            continue;
        }
        while (row < end && adapter_of(cpu, l->section, row) == number) row++;
        adapt(&w, factors, first, row - first);
    }
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    if (group->node_count == 1 && kerf_group_node(plan, group, 0)->op == KERF_OP_LORA && kernel == KERF_FAMILY_MATMUL)
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "the emitter takes one lora node, and a matmul kernel");
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const kerf_node *node = kerf_group_node(b->plan, b->group, 0);
    lora_launch *l = KERF_ARENA_NEW(b->arena, lora_launch, 1);
    if (!l) return NULL;
    *l = (lora_launch){
        .launch = {divide, run_item, .scratch_bytes = KERF_MATMUL_SCRATCH + (size_t)MOST_TOKENS * REDUCED_STRIDE},
        .kernel = b->kernel,
        .section = b->plan->section,
        .x = b->plan->places[node->inputs[0]],
        .plain = b->plan->places[node->inputs[1]],
        .out = b->plan->places[b->group->nodes[0]],
        .cols = (uint32_t)kerf_round_up(b->plan->graph->nodes[node->inputs[0]].width, KERF_Q8_BLOCK),
        .width = (uint32_t)kerf_round_up(node->width, KERF_TILE),
        .linear = node->params.offset,
    };
    return &l->launch;
}

const kerf_cpu_emitter kerf_cpu_lora = {check, emit};
