#include "executor/offload/exchange.h"

#include <stdlib.h>

/* In the host's route, a choice that is the card's. */
#define LEFT_OUT (-1.0F)

typedef struct {
    kerf_link link;
    kerf_link *others; /* or NULL */
    kerf_hot_experts *hot;
    kerf_device *card;
    float *route, *input; /* from the card's `allocate_host` */

    kerf_hot_layer *layer; /* that is being run */
    uint32_t top_k;
    bool is_read, has_input;
    kerf_pipeline_stage host;
    uint32_t host_route, host_results; /* nodes */
} exchange;

static float *route_of(const exchange *self, uint32_t row) {
    return self->route + row * kerf_wire_stride(2 * self->top_k) / sizeof(float);
}

static kerf_status send_from_card(exchange *self, const kerf_pipeline_stage *stage, uint32_t value, uint32_t rows,
                                  kerf_error *err) {
    const kerf_node *node = &stage->plan->graph->nodes[value];
    self->has_input = !kerf_op_is(node->op, KERF_CLASS_ROUTE);
    if (!self->has_input) {
        self->layer = kerf_hot_layer_of(self->hot, node->layer), self->top_k = node->params.top_k;
        self->is_read = kerf_hot_layer_is_read(self->hot, self->layer);
    }
    if (!self->is_read) return KERF_OK;
    return self->card->ops->start_fetch(self->card, stage->program, value, rows,
                                        self->has_input ? self->input : self->route, err);
}

/* Counts the choices, and leaves only the cold ones in the route. */
static void keep_cold(exchange *self, uint32_t rows) {
    if (!self->is_read) kerf_hot_experts_skip(self->hot, self->layer, rows * self->top_k);
    for (uint32_t row = 0; row < rows; row++)
        for (float *choice = route_of(self, row); choice < route_of(self, row) + self->top_k; choice++) {
            const bool is_sound = self->is_read && *choice >= 0 && *choice < (float)self->hot->experts;
            if (!is_sound || !kerf_hot_experts_count(self->hot, self->layer, (uint32_t)*choice)) *choice = LEFT_OUT;
        }
}

/* The route waits for the input, since only after sending that does the card start its own part. The host runs its
   launches even with no cold choice, which keeps its threads awake for the next layer. */
static kerf_status receive_on_host(exchange *self, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                                   kerf_error *err) {
    if (!self->has_input) {
        self->host_route = node;
        return KERF_OK;
    }
    if (self->is_read) KERF_TRY(self->card->ops->await_fetch(self->card, err));
    keep_cold(self, rows);
    KERF_TRY(kerf_pipeline_copy(stage, self->host_route, rows, self->route, err));
    return kerf_pipeline_copy(stage, node, rows, self->input, err);
}

static kerf_status receive_on_card(const exchange *self, const kerf_pipeline_stage *stage, uint32_t results,
                                   uint32_t rows, kerf_error *err) {
    const uint32_t width = stage->plan->graph->nodes[results].width / self->top_k;
    kerf_device *host = self->host.device;
    for (uint32_t row = 0; row < rows; row++) {
        const float *route = route_of(self, row);
        const float *from = host->ops->read(host, self->host.program, self->host_results, row);
        for (uint32_t first = 0, end = 0; first < self->top_k; first = ++end) {
            while (end < self->top_k && route[end] >= 0) end++;
            if (end == first) continue;
            KERF_TRY(self->card->ops->put_columns(self->card, stage->program, results, row, first * width,
                                                  (end - first) * width, from + (size_t)first * width, err));
        }
    }
    return KERF_OK;
}

static kerf_status move(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t index, uint32_t rows,
                        kerf_error *err) {
    exchange *self = (exchange *)link;
    const kerf_node *node = &stage->plan->graph->nodes[index];
    if (!node->is_partial) return self->others->move(self->others, stage, index, rows, err);
    if (stage->device == self->card)
        return node->op == KERF_OP_SEND ? send_from_card(self, stage, node->inputs[0], rows, err)
                                        : receive_on_card(self, stage, node->inputs[0], rows, err);
    if (node->op == KERF_OP_RECEIVE) return receive_on_host(self, stage, index, rows, err);
    self->host = *stage, self->host_results = node->inputs[0];
    return KERF_OK;
}

static void close_exchange(kerf_link *link) {
    exchange *self = (exchange *)link;
    if (self->others) self->others->close(self->others);
    if (self->route) self->card->ops->free_host(self->card, self->route);
    free(self);
}

kerf_status kerf_executor_open_exchange(kerf_executor *executor, kerf_error *err) {
    const kerf_shard *shard = executor->hot_shard;
    const kerf_graph *graph = &shard->graph;
    exchange *self = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    *self = (exchange){{move, .close = close_exchange}, executor->link, &executor->hot, .card = shard->device};
    executor->link = &self->link;
    uint32_t width = 0;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++)
        if (node->is_partial && node->op == KERF_OP_SEND) width = KERF_MAX(width, graph->nodes[node->inputs[0]].width);
    const size_t route_bytes = shard->workspace.max_rows * kerf_wire_stride(2 * KERF_TOP_K_LIMIT);
    const size_t bytes = route_bytes + shard->workspace.max_rows * kerf_wire_stride(width);
    KERF_TRY(self->card->ops->allocate_host(self->card, (void **)&self->route, bytes, err));
    memset(self->route, 0, bytes);
    self->input = self->route + route_bytes / sizeof(float);
    return KERF_OK;
}
