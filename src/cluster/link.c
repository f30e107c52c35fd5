/* Running a step across ranks. By layers, the ranks are a pipeline: the body runs in microbatches, and no rank waits
   for those after it, so all work at once. The last keeps its output until an epilogue asks for rows of it. By rows,
   all run the whole step. */
#include <stdlib.h>
#include <string.h>

#include "cluster/ranks.h"
#include "cluster/step_message.h"

typedef struct {
    kerf_link link;
    const kerf_ranks *ranks;
    kerf_transport *transport;
    kerf_arena arena;
    kerf_buffer command;
    kerf_step_room command_room, microbatch_room;
    char *rows;              /* of one transfer */
    float *portions;         /* of one all_gather */
    char *output;            /* of the body, on the rank that has the last layer */
    uint32_t microbatch_row; /* where the running microbatch starts in its step */
    const int32_t *tokens;   /* of the running step */
} rank_link;

static uint32_t channel_of(const kerf_node *node) {
    return KERF_CHANNEL_TRANSFERS + node->params.transfer % (KERF_CHANNEL_LIMIT - KERF_CHANNEL_TRANSFERS);
}

static size_t sent_stride(const kerf_graph *graph, const kerf_node *send) {
    return kerf_wire_stride(graph->nodes[send->inputs[0]].width);
}

static kerf_status send_rows(rank_link *self, const kerf_pipeline_stage *stage, const kerf_node *node, uint32_t rows,
                             kerf_error *err) {
    const uint32_t peer = node->params.peer;
    const size_t stride = sent_stride(stage->plan->graph, node);
    char *to = peer == 0 ? self->output + self->microbatch_row * stride : self->rows;
    KERF_TRY(stage->device->ops->fetch(stage->device, stage->program, node->inputs[0], rows, to, err));
    if (peer == 0) return KERF_OK;
    return self->transport->ops->send(self->transport, peer, channel_of(node), (kerf_message){to, rows * stride}, err);
}

/* One rank's values in each row: `parts` runs of `size`, which start at `first` in the parts of the whole. */
typedef struct {
    uint32_t first, size, parts;
    const int32_t *tokens; /* by row, if the rank has only the rows whose tokens are in the next range; or NULL */
    uint32_t first_token, token_count;
} portion;

static portion portion_of(const rank_link *self, const kerf_shard_spec *spec, uint32_t rank, uint32_t width) {
    const kerf_shares shares = kerf_split_shares(&self->ranks->split);
    const uint32_t start = kerf_shard_spec_start(spec, shares, rank), size = kerf_shard_spec_size(spec, shares, rank);
    return spec->by_token ? (portion){0, width, 1, self->tokens, start, size}
                          : (portion){start, size, .parts = spec->parts};
}

static bool has_row(const portion *s, uint32_t row) {
    return s->tokens ? (uint32_t)s->tokens[row] - s->first_token < s->token_count : s->size > 0;
}

static size_t count_values(const portion *s, uint32_t rows) {
    size_t count = 0;
    for (uint32_t row = 0; row < rows; row++) count += has_row(s, row) ? s->size * s->parts : 0;
    return count;
}

static void pack(float *out, const portion *s, const kerf_pipeline_stage *stage, uint32_t input, uint32_t rows) {
    for (uint32_t row = 0; row < rows; row++) {
        if (!has_row(s, row)) continue;
        memcpy(out, stage->device->ops->read(stage->device, stage->program, input, row),
               sizeof *out * s->size * s->parts);
        out += s->size * s->parts;
    }
}

static const float *spread(char *whole, const float *from, const portion *s, uint32_t width, uint32_t rows) {
    for (uint32_t row = 0; row < rows; row++)
        for (uint32_t part = 0; part < s->parts && has_row(s, row); part++, from += s->size) {
            float *to = (float *)(whole + row * kerf_wire_stride(width)) + part * (width / s->parts) + s->first;
            memcpy(to, from, s->size * sizeof *to);
        }
    return from;
}

/* The all_gather op, on a CPU. Values are only copied, so it cannot move a bit. */
static kerf_status gather(rank_link *self, const kerf_pipeline_stage *stage, uint32_t index, uint32_t rows,
                          kerf_error *err) {
    const kerf_node *node = &stage->plan->graph->nodes[index];
    const kerf_shard_spec *spec = &self->ranks->specs[node->params.transfer];
    kerf_transport *t = self->transport;
    portion portions[KERF_RANK_LIMIT] = {0};
    kerf_exchange parts[KERF_RANK_LIMIT] = {0};
    float *end = self->portions;
    for (uint32_t rank = 0; rank < t->size; rank++) {
        portions[rank] = portion_of(self, spec, rank, node->width);
        parts[rank] = (kerf_exchange){.in = end, .in_size = count_values(&portions[rank], rows) * sizeof *end};
        end += parts[rank].in_size / sizeof *end;
    }
    const kerf_exchange own = parts[t->rank];
    if (own.in_size > 0) pack(own.in, &portions[t->rank], stage, node->inputs[0], rows);
    const bool takes = !spec->to_first || t->rank == 0;
    for (uint32_t rank = 0; rank < t->size; rank++) {
        parts[rank].out = own.in;
        parts[rank].out_size = !spec->to_first || rank == 0 ? own.in_size : 0;
        if (!takes) parts[rank].in_size = 0;
    }
    KERF_TRY(t->ops->exchange(t, parts, err));
    if (!takes) return KERF_OK;
    const float *from = self->portions;
    for (uint32_t rank = 0; rank < t->size; rank++) from = spread(self->rows, from, &portions[rank], node->width, rows);
    return stage->device->ops->put(stage->device, stage->program, index, rows, self->rows, err);
}

static kerf_status move(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t index, uint32_t rows,
                        kerf_error *err) {
    rank_link *self = (rank_link *)link;
    kerf_transport *t = self->transport;
    const kerf_node *node = &stage->plan->graph->nodes[index];
    if (node->op == KERF_OP_SEND) return send_rows(self, stage, node, rows, err);
    if (node->op == KERF_OP_ALL_GATHER) return gather(self, stage, index, rows, err);
    kerf_message message;
    const uint32_t peer = node->params.peer;
    KERF_TRY(t->ops->receive(t, &message, peer, channel_of(node), KERF_WAIT_BOUNDED, err));
    if (message.size != rows * kerf_wire_stride(node->width))
        return kerf_fail(err, KERF_E_DEVICE, "rank %u on %s is out of step with rank %u", peer, t->hosts[peer],
                         t->rank);
    return stage->device->ops->put(stage->device, stage->program, index, rows, message.data, err);
}

static void close_link(kerf_link *link) {
    rank_link *self = (rank_link *)link;
    kerf_arena_free(&self->arena);
    kerf_buffer_free(&self->command);
    free(self);
}

/* The send that ends the body of the rank with the last layer; NULL on any other. */
static const kerf_node *final_send(const kerf_graph *graph) {
    const uint32_t end = graph->section_start[KERF_EPILOGUE];
    const kerf_node *last = end ? &graph->nodes[end - 1] : NULL;
    return last && last->op == KERF_OP_SEND && last->params.peer == 0 ? last : NULL;
}

static bool make_room(kerf_step_room *room, kerf_arena *arena, uint32_t sequences) {
    *room = (kerf_step_room){KERF_ARENA_NEW(arena, kerf_span, sequences), KERF_ARENA_NEW(arena, kerf_run, sequences)};
    return room->spans && room->runs;
}

kerf_status kerf_ranks_connect(kerf_executor *executor, kerf_error *err) {
    const kerf_ranks *ranks = (kerf_ranks *)executor;
    const kerf_shard *shard = executor->head;
    const kerf_node *last = final_send(&shard->graph);
    const size_t bytes = kerf_shard_transfer_bytes(shard);
    rank_link *self = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    *self = (rank_link){{move, .close = close_link}, ranks, .transport = ranks->cluster->transport};
    self->rows = kerf_arena_alloc(&self->arena, 1, bytes);
    self->portions = kerf_arena_alloc(&self->arena, 1, ranks->split.by_rows ? bytes : 0);
    self->output =
        kerf_arena_alloc(&self->arena, shard->workspace.max_rows, last ? sent_stride(&shard->graph, last) : 0);
    executor->link = &self->link;
    const uint32_t sequences = executor->options.max_sequences;
    const bool made = self->rows && self->portions && self->output &&
                      make_room(&self->command_room, &self->arena, sequences) &&
                      make_room(&self->microbatch_room, &self->arena, sequences);
    return made ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status return_rows(rank_link *self, const kerf_graph *graph, const kerf_step *step, kerf_error *err) {
    const kerf_node *send = final_send(graph);
    const size_t stride = sent_stride(graph, send);
    for (uint32_t i = 0; i < step->rows; i++)
        memcpy(self->rows + i * stride, self->output + step->gather[i] * stride, stride);
    const kerf_message message = {self->rows, step->rows * stride};
    return self->transport->ops->send(self->transport, 0, channel_of(send), message, err);
}

static kerf_status run_part(kerf_executor *executor, const kerf_command_step *command, kerf_error *err) {
    rank_link *self = (rank_link *)executor->link;
    const kerf_ranks *ranks = self->ranks;
    self->tokens = command->step.tokens;
    if (ranks->split.by_rows || (command->section != KERF_BODY && ranks->rank == 0))
        return kerf_executor_run_local(executor, command->section, command->mode, command->step, err);
    if (command->section != KERF_BODY) return return_rows(self, &executor->head->graph, &command->step, err);
    const uint32_t rows = kerf_split_microbatch_rows(&ranks->split, command->step.rows);
    for (kerf_step_cursor at = {0}; at.row < command->step.rows;) {
        self->microbatch_row = at.row;
        const kerf_step microbatch =
            kerf_step_microbatch(&at, self->microbatch_room, &command->step, command->mode, rows);
        KERF_TRY(kerf_executor_run_local(executor, KERF_BODY, command->mode, microbatch, err));
    }
    return KERF_OK;
}

static bool has_part(const kerf_shard *shard, kerf_section section) {
    const uint32_t *starts = shard->graph.section_start;
    return starts[section] < starts[section + 1] || (section == KERF_EPILOGUE && final_send(&shard->graph));
}

static kerf_status send_command(kerf_executor *executor, const kerf_command_step *command, kerf_error *err) {
    rank_link *self = (rank_link *)executor->link;
    self->command.size = 0;
    kerf_step_write(&self->command, command, executor->graph.group_count, executor->head->device->page_positions);
    if (self->command.failed) return kerf_fail_memory(err);
    const kerf_message message = {self->command.data, self->command.size};
    for (uint32_t rank = 1; rank < executor->shard_count; rank++)
        if (has_part(&executor->shards[rank], command->section))
            KERF_TRY(self->transport->ops->send(self->transport, rank, KERF_CHANNEL_COMMANDS, message, err));
    return KERF_OK;
}

kerf_status kerf_ranks_run(kerf_executor *executor, kerf_section section, kerf_mode mode, kerf_step step,
                           kerf_error *err) {
    const kerf_command_step command = {section, mode, step};
    kerf_status status = send_command(executor, &command, err);
    if (status == KERF_OK) status = run_part(executor, &command, err);
    if (status == KERF_OK) return KERF_OK;
    ((kerf_ranks *)executor)->cluster->has_failed = true;
    return status;
}

/* The command is copied, since the transport keeps only the latest message. */
kerf_status kerf_ranks_follow_step(kerf_ranks *ranks, kerf_message message, kerf_error *err) {
    kerf_executor *executor = &ranks->executor;
    rank_link *self = (rank_link *)executor->link;
    self->command.size = 0;
    kerf_buffer_append(&self->command, message.data, message.size);
    if (self->command.failed) return kerf_fail_memory(err);
    kerf_command_step command;
    kerf_step_read(&command, self->command_room, self->command.data, executor->graph.group_count,
                   executor->head->device->page_positions);
    return run_part(executor, &command, err);
}
