#include "executor/offload/exchange.h"

#include <stdlib.h>

#include "base/os/clock.h"

/* In the host's route, a choice that is the card's. */
#define LEFT_OUT (-1.0F)

enum { SAMPLES = 32 }; /* that the mean of the host's speed follows */

typedef struct {
    kerf_link link;
    kerf_link *others; /* or NULL */
    kerf_hot_experts *hot;
    kerf_device *card;
    kerf_parts parts; /* its values start one allocation of the card's `allocate_host`, which has these two too */
    float *route, *input;

    kerf_hot_layer *layer; /* that is being run */
    uint32_t top_k, host_choices;
    uint64_t host_start_ns;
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

/* Counts the choices, and leaves only the host's in the route. */
static void divide_choices(exchange *self, uint32_t rows) {
    uint32_t cold = 0;
    self->host_choices = 0;
    if (!self->is_read) kerf_hot_experts_skip(self->hot, self->layer, rows * self->top_k);
    for (uint32_t row = 0; row < rows; row++)
        for (float *choice = route_of(self, row); choice < route_of(self, row) + self->top_k; choice++) {
            const bool is_sound = self->is_read && *choice >= 0 && *choice < (float)self->hot->experts;
            const bool is_cold = is_sound && kerf_hot_experts_count(self->hot, self->layer, (uint32_t)*choice);
            cold += is_cold;
            if (is_cold && !(rows == 1 && kerf_card_takes(&self->card->streamed, cold)))
                self->host_choices++;
            else
                *choice = LEFT_OUT;
        }
}

/* A thread that the system paused must not count for much. */
static void time_host(const exchange *self) {
    const double ns = (double)(kerf_now_ns() - self->host_start_ns);
    const double sample = ns / self->host_choices / (double)self->layer->frame_bytes;
    double *mean = &self->hot->host_ns_a_byte;
    *mean = *mean > 0 ? *mean + (KERF_MIN(sample, 2 * *mean) - *mean) / SAMPLES : sample;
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
    divide_choices(self, rows);
    self->host_start_ns = kerf_now_ns();
    KERF_TRY(kerf_pipeline_copy(stage, self->host_route, rows, self->route, err));
    return kerf_pipeline_copy(stage, node, rows, self->input, err);
}

static void pack_part(const void *argument, uint32_t item, uint32_t thread) {
    (void)thread;
    const exchange *self = argument;
    const uint32_t number = self->parts.numbers[item];
    const size_t width = self->parts.width;
    const float *row =
        self->host.device->ops->read(self->host.device, self->host.program, self->host_results, number / self->top_k);
    memcpy(self->parts.values + item * width, row + number % self->top_k * width, width * sizeof *row);
}

/* The card has read the last layer's parts, since this layer's route was fetched after them. */
static kerf_status receive_on_card(exchange *self, const kerf_pipeline_stage *stage, uint32_t results,
                                   kerf_error *err) {
    kerf_parts *parts = &self->parts;
    parts->width = stage->plan->graph->nodes[results].width / self->top_k;
    const uint32_t most = KERF_MIN(KERF_PARTS_BYTES / sizeof(float) / parts->width, KERF_PART_LIMIT);
    for (uint32_t choice = 0, left = self->host_choices; left > 0; left -= parts->count) {
        if (choice > 0) KERF_TRY(self->card->ops->wait(self->card, NULL, err));
        for (parts->count = 0; parts->count < KERF_MIN(left, most); choice++)
            if (route_of(self, choice / self->top_k)[choice % self->top_k] >= 0)
                parts->numbers[parts->count++] = choice;
        kerf_thread_pool_run(self->host.device->pool, &(kerf_phase){pack_part, self, .items = parts->count}, 1, NULL);
        KERF_TRY(self->card->ops->put_parts(self->card, stage->program, results, parts, err));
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
                                        : receive_on_card(self, stage, node->inputs[0], err);
    if (node->op == KERF_OP_RECEIVE) return receive_on_host(self, stage, index, rows, err);
    if (rows == 1 && self->host_choices > 0) time_host(self);
    self->host = *stage, self->host_results = node->inputs[0];
    return KERF_OK;
}

static void close_exchange(kerf_link *link) {
    exchange *self = (exchange *)link;
    if (self->others) self->others->close(self->others);
    if (self->parts.values) self->card->ops->free_host(self->card, self->parts.values);
    free(self);
}

kerf_status kerf_executor_open_exchange(kerf_executor *executor, kerf_error *err) {
    const kerf_shard *shard = executor->hot_shard;
    const kerf_graph *graph = &shard->graph;
    exchange *self = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    *self = (exchange){{move, .close = close_exchange}, executor->link, &executor->hot, .card = shard->device};
    executor->link = &self->link;
    size_t widths[2] = {0}; /* of the inputs, and of the results */
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++) {
        size_t *width = &widths[node->op == KERF_OP_RECEIVE];
        if (node->is_partial && kerf_op_is_transfer(node->op))
            *width = KERF_MAX(*width, graph->nodes[node->inputs[0]].width);
    }
    const size_t rows = shard->workspace.max_rows,
                 values = KERF_MIN(rows * widths[1], KERF_PARTS_BYTES / sizeof(float));
    const size_t routes = rows * 2 * KERF_TOP_K_LIMIT, inputs = rows * kerf_wire_stride(widths[0]) / sizeof(float);
    const size_t bytes = (values + routes + inputs + KERF_PART_LIMIT) * sizeof(float);
    KERF_TRY(self->card->ops->allocate_host(self->card, (void **)&self->parts.values, bytes, err));
    self->route = memset(self->parts.values + values, 0, bytes - values * sizeof(float));
    self->input = self->route + routes;
    self->parts.numbers = (uint32_t *)(self->input + inputs);
    return KERF_OK;
}
