/* How a slot holds recurrent state, and the ops' work on it. */
#ifndef KERF_DEVICE_CPU_SLOTS_H
#define KERF_DEVICE_CPU_SLOTS_H

#include "device/cpu/stages.h"

/* A stretch's updates are prepared together, and then share the cache with a strip of the state. */
enum { KERF_STRETCH_ROWS = 16 };

size_t kerf_cpu_slot_bytes(const kerf_device *device, const kerf_graph *graph);
kerf_status kerf_cpu_reserve_slots(kerf_cpu *cpu, uint32_t slots, kerf_error *err);

/* One state's part of a slot. */
static inline float *kerf_cpu_state(const kerf_cpu *cpu, uint32_t slot, size_t state) {
    return (float *)(cpu->slots.data + slot * cpu->slot_bytes + cpu->state_offsets[state]);
}

/* A tile's columns of up to KERF_STRETCH_ROWS rows of one sequence. */
typedef struct {
    const kerf_stage *stage;
    const kerf_state *state;
    const kerf_tile *tile;
    const float *from; /* the state before the rows; NULL at position 0 */
    uint32_t replay;   /* rows that wait in `from`, and come first */
    float *to;
    /* If set, `to` is `from` and keeps its state, and the rows join those that wait there. */
    bool waits;
    float *spare; /* kerf_stretch_spare_bytes */
} kerf_state_stretch;

size_t kerf_stretch_spare_bytes(const kerf_state *state);
void kerf_stretch_run(const kerf_state_stretch *stretch);

/* Copies the state behind the tile's columns, without the rows that wait. */
void kerf_state_copy(float *to, const float *from, const kerf_state *state, const kerf_tile *tile);

#endif
