/* A convolution's part of a slot is lines of all channels: its last taps - 1 inputs, then those that wait. A
   scan's is each head's state, then each head's waiting updates, which have no queries. */
#include "device/cpu/emit/state.h"

#include <string.h>

_Static_assert(sizeof(float) * KERF_SCAN_ROWS * 4 * KERF_HEAD_DIM_LIMIT <= KERF_MATMUL_SCRATCH,
               "a scan's updates must fit the kernel's scratch");

static size_t line_floats(const kerf_state *s) { return kerf_round_up(s->channels, KERF_STRIP); }
static kerf_update_layout layout_of(const kerf_state *s) { return kerf_update_layout_of(s->key_dim, s->value_dim); }
static size_t waiting_update_floats(const kerf_state *s) { return layout_of(s).query; }

/* Where a head's waiting updates start. */
static size_t waiting_at(const kerf_state *s, size_t head) {
    return s->value_heads * kerf_state_head_floats(s) + head * KERF_CARRY_ROWS * waiting_update_floats(s);
}

size_t kerf_cpu_state_bytes(const kerf_state *s) {
    const size_t replay_floats = kerf_state_methods[s->op].replay_floats(s);
    return s->heads * (kerf_state_head_floats(s) + KERF_CARRY_ROWS * replay_floats) * sizeof(float);
}

/* A stored input's whole row, counted from the tile's first. */
static const float *input_row(const kerf_state_rows *s, int input, size_t row) {
    const kerf_operand *operand = &s->op->in[input];
    return (const float *)(s->tile->arena + operand->offset + (s->tile->row + row) * operand->stride);
}

static void convolve(const kerf_state_rows *s) {
    const kerf_tile *tile = s->tile;
    const size_t kept = s->state->taps - 1, stride = line_floats(s->state), bytes = tile->columns * sizeof(float);
    const float *lines[KERF_TAP_LIMIT + KERF_SCAN_ROWS];
    /* At position 0 the target's first lines stand for the zeros before it. */
    for (size_t t = 0; t < kept; t++)
        lines[t] = s->from ? s->from + (s->replay + t) * stride + tile->column
                           : memset(s->to + t * stride + tile->column, 0, bytes);
    for (size_t r = 0; r < tile->rows; r++) lines[kept + r] = input_row(s, 0, r) + tile->column;
    const float *taps = s->op->gain + tile->column, *bias = s->op->bias ? s->op->bias + tile->column : NULL;
    for (uint32_t r = 0; r < tile->rows; r++)
        tile->kernel->recurrent->convolve(kerf_operand_at(&s->op->out, tile, tile->row + r), lines + r, taps, kept + 1,
                                          s->state->channels, bias, tile->columns);
    /* Lines only move towards the start, so none is overwritten before it is copied. */
    float *to = s->to + (s->waits ? kept + s->replay : 0) * stride + tile->column;
    const float *const *saved = lines + (s->waits ? kept : tile->rows);
    for (size_t t = 0; t < (s->waits ? tile->rows : kept); t++) memcpy(to + t * stride, saved[t], bytes);
}

static void prepare_updates(float *updates, const kerf_state_rows *s, size_t head) {
    const kerf_state *state = s->state;
    const size_t key_head = state->tiled ? head % state->key_heads : head / (state->value_heads / state->key_heads);
    const size_t keys = (size_t)state->key_heads * state->key_dim;
    const size_t values = (size_t)state->value_heads * state->value_dim;
    const bool is_delta = state->op == KERF_OP_GATED_DELTA; /* its input is q, k and v, and the other's is v, k and q */
    const kerf_recurrent_kernels *kernels = s->tile->kernel->recurrent;
    for (size_t r = 0; r < s->tile->rows; r++) {
        const float *qkv = input_row(s, 0, r);
        const kerf_delta_inputs inputs = {
            .q = qkv + (is_delta ? 0 : values + keys) + key_head * state->key_dim,
            .k = qkv + (is_delta ? keys : values) + key_head * state->key_dim,
            .v = qkv + (is_delta ? 2 * keys : 0) + head * state->value_dim,
            .a = input_row(s, 1, r)[head],
            .b = is_delta ? input_row(s, 2, r)[head] : 0,
            .rate = s->op->gain[head],
            .a_bias = s->op->bias[head],
            .eps = s->op->eps,
            .key_dim = state->key_dim,
            .value_dim = state->value_dim,
        };
        (is_delta ? kernels->prepare : kernels->prepare_selective)(updates + r * layout_of(state).end, &inputs);
    }
}

static void scan_head(const kerf_state_rows *s, size_t head) {
    const kerf_state *state = s->state;
    const kerf_tile *tile = s->tile;
    const kerf_update_layout layout = layout_of(state);
    float *to = s->waits ? s->spare : s->to + head * kerf_state_head_floats(state), *updates = (float *)tile->scratch;
    kerf_scan scan = {.from = s->from ? s->from + head * kerf_state_head_floats(state)
                                      : memset(to, 0, kerf_state_head_floats(state) * sizeof *to),
                      .to = to,
                      .key_dim = state->key_dim,
                      .value_dim = state->value_dim};
    scan.is_selective = state->op == KERF_OP_SELECTIVE_SCAN;
    if (scan.is_selective) scan.skip = ((const float *)tile->cpu->weights[s->op->node->weights[2]])[head];
    if (s->from && s->replay) {
        scan.updates = s->from + waiting_at(state, head), scan.update_floats = layout.query, scan.count = s->replay;
        tile->kernel->recurrent->scan(&scan);
        scan.from = to;
    }
    prepare_updates(updates, s, head);
    scan.updates = updates, scan.update_floats = layout.end, scan.count = tile->rows;
    scan.y = (float *)kerf_operand_at(&s->op->out, tile, tile->row) + (head * state->value_dim - tile->column);
    scan.y_floats = s->op->out.stride / sizeof(float);
    tile->kernel->recurrent->scan(&scan);
    for (size_t r = 0; s->waits && r < tile->rows; r++)
        memcpy(s->to + waiting_at(state, head) + (s->replay + r) * layout.query, updates + r * layout.end,
               layout.query * sizeof *updates);
}

static void scan_heads(const kerf_state_rows *s) {
    for (size_t c = 0; c < s->tile->columns; c += s->state->value_dim)
        scan_head(s, (s->tile->column + c) / s->state->value_dim);
}

static void copy_heads(float *to, const float *from, const kerf_state *state, const kerf_tile *tile) {
    const size_t floats = kerf_state_head_floats(state), at = tile->column / state->value_dim * floats;
    memmove(to + at, from + at, tile->columns / state->value_dim * floats * sizeof *to);
}

static void copy_lines(float *to, const float *from, const kerf_state *state, const kerf_tile *tile) {
    for (size_t t = 0, at = tile->column; t < state->rows; t++, at += line_floats(state))
        memmove(to + at, from + at, tile->columns * sizeof *to);
}

/* A convolution's tile has enough of each row for the prefetcher to follow. */
const kerf_state_method kerf_state_methods[KERF_OP_COUNT] = {
    [KERF_OP_CONVOLVE] = {256, line_floats, convolve, copy_lines},
    [KERF_OP_GATED_DELTA] = {KERF_TILE, waiting_update_floats, scan_heads, copy_heads},
    [KERF_OP_SELECTIVE_SCAN] = {KERF_TILE, waiting_update_floats, scan_heads, copy_heads},
};
