/* A convolution's part of a slot is lines of all channels: its last taps - 1 inputs, then those that wait. A gated
   delta rule's is each head's state, then each head's waiting updates, which have no queries. */
#include "device/cpu/slots.h"

#include <string.h>

_Static_assert(sizeof(float) * KERF_STRETCH_ROWS * 4 * KERF_HEAD_DIM_LIMIT <= KERF_PRODUCT_SCRATCH,
               "a stretch's updates must fit the kernel's scratch");

static size_t line_floats(const kerf_state *s) { return kerf_round_up(s->channels, KERF_STRIP); }
static size_t head_floats(const kerf_state *s) { return kerf_delta_state_floats(s->key_dim, s->value_dim); }
static kerf_update_layout layout_of(const kerf_state *s) { return kerf_update_layout_of(s->key_dim, s->value_dim); }

/* Where a head's waiting updates start. */
static size_t waiting_at(const kerf_state *s, size_t head) {
    return s->value_heads * head_floats(s) + head * KERF_CARRY_ROWS * layout_of(s).query;
}

static size_t state_bytes(const kerf_state *s) {
    if (s->op == KERF_OP_CONVOLVE) return (s->taps - 1 + KERF_CARRY_ROWS) * line_floats(s) * sizeof(float);
    return waiting_at(s, s->value_heads) * sizeof(float);
}

size_t kerf_cpu_slot_bytes(const kerf_device *device, const kerf_graph *graph) {
    (void)device;
    size_t bytes = 0;
    for (uint32_t i = 0; i < graph->state_count; i++) bytes += state_bytes(&graph->states[i]);
    return bytes;
}

kerf_status kerf_cpu_reserve_slots(kerf_cpu *cpu, uint32_t slots, kerf_error *err) {
    const kerf_graph *graph = cpu->graph;
    cpu->slot_count = 0;
    cpu->state_offsets = KERF_ARENA_NEW(&cpu->tables, size_t, graph->state_count + 1);
    if (!cpu->state_offsets) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < graph->state_count; i++)
        cpu->state_offsets[i + 1] = cpu->state_offsets[i] + state_bytes(&graph->states[i]);
    cpu->slot_bytes = cpu->state_offsets[graph->state_count];
    KERF_TRY(kerf_region_map(&cpu->slots, cpu->slot_bytes * slots, "recurrent state", err));
    cpu->slot_count = slots;
    return KERF_OK;
}

size_t kerf_stretch_spare_bytes(const kerf_state *state) {
    return state->op == KERF_OP_CONVOLVE ? 0 : head_floats(state) * sizeof(float);
}

/* A stored input's whole row, by its number in the stretch. */
static const float *input_row(const kerf_state_stretch *s, int input, size_t row) {
    const kerf_operand *operand = &s->stage->in[input];
    return (const float *)(s->tile->arena + operand->offset + (s->tile->row + row) * operand->stride);
}

static void convolve(const kerf_state_stretch *s) {
    const kerf_tile *tile = s->tile;
    const size_t kept = s->state->taps - 1, stride = line_floats(s->state), bytes = tile->columns * sizeof(float);
    const float *lines[KERF_TAP_LIMIT + KERF_STRETCH_ROWS];
    /* At position 0 the target's first lines stand for the zeros before it. */
    for (size_t t = 0; t < kept; t++)
        lines[t] = s->from ? s->from + (s->replay + t) * stride + tile->column
                           : memset(s->to + t * stride + tile->column, 0, bytes);
    for (size_t r = 0; r < tile->rows; r++) lines[kept + r] = input_row(s, 0, r) + tile->column;
    const float *taps = s->stage->gain + tile->column, *bias = s->stage->bias ? s->stage->bias + tile->column : NULL;
    for (uint32_t r = 0; r < tile->rows; r++)
        tile->kernel->recurrent->convolve(kerf_operand_at(&s->stage->out, tile, tile->row + r), lines + r, taps,
                                          kept + 1, s->state->channels, bias, tile->columns);
    /* Lines only move towards the start, so none is overwritten before it is copied. */
    float *to = s->to + (s->waits ? kept + s->replay : 0) * stride + tile->column;
    const float *const *saved = lines + (s->waits ? kept : tile->rows);
    for (size_t t = 0; t < (s->waits ? tile->rows : kept); t++) memcpy(to + t * stride, saved[t], bytes);
}

static void prepare_updates(float *updates, const kerf_state_stretch *s, size_t head) {
    const kerf_state *state = s->state;
    const size_t key_head = state->tiled ? head % state->key_heads : head / (state->value_heads / state->key_heads);
    const size_t keys = (size_t)state->key_heads * state->key_dim;
    for (size_t r = 0; r < s->tile->rows; r++) {
        const float *qkv = input_row(s, 0, r);
        const kerf_delta_inputs inputs = {
            .q = qkv + key_head * state->key_dim,
            .k = qkv + keys + key_head * state->key_dim,
            .v = qkv + 2 * keys + head * state->value_dim,
            .a = input_row(s, 1, r)[head],
            .b = input_row(s, 2, r)[head],
            .rate = s->stage->gain[head],
            .a_bias = s->stage->bias[head],
            .eps = s->stage->number,
            .key_dim = state->key_dim,
            .value_dim = state->value_dim,
        };
        s->tile->kernel->recurrent->prepare(updates + r * layout_of(state).end, &inputs);
    }
}

static void scan_head(const kerf_state_stretch *s, size_t head) {
    const kerf_state *state = s->state;
    const kerf_tile *tile = s->tile;
    const kerf_update_layout layout = layout_of(state);
    float *to = s->waits ? s->spare : s->to + head * head_floats(state), *updates = (float *)tile->scratch;
    kerf_scan scan = {.from = s->from ? s->from + head * head_floats(state)
                                      : memset(to, 0, head_floats(state) * sizeof *to),
                      .to = to,
                      .key_dim = state->key_dim,
                      .value_dim = state->value_dim};
    if (s->from && s->replay) {
        scan.updates = s->from + waiting_at(state, head), scan.update_floats = layout.query, scan.count = s->replay;
        tile->kernel->recurrent->scan(&scan);
        scan.from = to;
    }
    prepare_updates(updates, s, head);
    scan.updates = updates, scan.update_floats = layout.end, scan.count = tile->rows;
    scan.y = (float *)kerf_operand_at(&s->stage->out, tile, tile->row) + (head * state->value_dim - tile->column);
    scan.y_floats = s->stage->out.stride / sizeof(float);
    tile->kernel->recurrent->scan(&scan);
    for (size_t r = 0; s->waits && r < tile->rows; r++)
        memcpy(s->to + waiting_at(state, head) + (s->replay + r) * layout.query, updates + r * layout.end,
               layout.query * sizeof *updates);
}

void kerf_stretch_run(const kerf_state_stretch *s) {
    if (s->state->op == KERF_OP_CONVOLVE) {
        convolve(s);
        return;
    }
    for (size_t c = 0; c < s->tile->columns; c += s->state->value_dim)
        scan_head(s, (s->tile->column + c) / s->state->value_dim);
}

void kerf_state_copy(float *to, const float *from, const kerf_state *state, const kerf_tile *tile) {
    if (state->op == KERF_OP_GATED_DELTA) {
        const size_t at = tile->column / state->value_dim * head_floats(state);
        memmove(to + at, from + at, tile->columns / state->value_dim * head_floats(state) * sizeof *to);
        return;
    }
    for (size_t t = 0, at = tile->column; t + 1 < state->taps; t++, at += line_floats(state))
        memmove(to + at, from + at, tile->columns * sizeof *to);
}
