/* How a slot holds recurrent state, and the ops' work on it. */
#ifndef KERF_DEVICE_CPU_EMIT_STATE_H
#define KERF_DEVICE_CPU_EMIT_STATE_H

#include "device/cpu/emit/tile_op.h"

/* The updates of so many rows are prepared together, and then share the cache with a strip of the state. */
enum { KERF_SCAN_ROWS = 16 };

size_t kerf_cpu_state_bytes(const kerf_state *s);

/* One state's part of a slot. */
static inline float *kerf_cpu_state(const kerf_cpu *cpu, uint32_t slot, size_t state) {
    return (float *)(cpu->slots.data + slot * cpu->slot_bytes + cpu->state_offsets[state]);
}

/* A tile's columns of up to KERF_SCAN_ROWS rows of one sequence. */
typedef struct {
    const kerf_tile_op *op;
    const kerf_state *state;
    const kerf_tile *tile;
    const float *from; /* the state before the rows; NULL at position 0 */
    uint32_t replay;   /* rows that wait in `from`, and come first */
    float *to;
    /* If set, `to` is `from` and keeps its state, and the rows join those that wait there. */
    bool waits;
    float *spare; /* room for one head's state */
} kerf_state_rows;

static inline size_t kerf_state_head_floats(const kerf_state *s) { return kerf_state_floats(s->rows, s->columns); }

/* What differs between the ops with state. */
typedef struct {
    uint32_t tile_columns;                            /* a tile has a multiple of so many */
    size_t (*replay_floats)(const kerf_state *state); /* of one row that waits, in one head */
    void (*run)(const kerf_state_rows *rows);
    /* Copies the state behind the tile's columns, without the rows that wait. */
    void (*copy)(float *to, const float *from, const kerf_state *state, const kerf_tile *tile);
} kerf_state_method;

extern const kerf_state_method kerf_state_methods[KERF_OP_COUNT]; /* by op */

#endif
