/* A step as a message, and a step in pieces. */
#ifndef KERF_CLUSTER_STEPS_H
#define KERF_CLUSTER_STEPS_H

#include "cluster/transport.h"
#include "device/device.h"

typedef struct {
    kerf_section section;
    kerf_mode mode;
    kerf_step step;
} kerf_order_step;

/* Room for the spans and runs of any one step. */
typedef struct {
    kerf_span *spans;
    kerf_run *runs;
} kerf_step_room;

/* Appends the order. It leaves out what only rank 0 does: draws and timing. */
void kerf_step_write(kerf_buffer *out, const kerf_order_step *order, uint32_t groups, uint32_t page_positions);

/* The step points into the message and the room. */
void kerf_step_read(kerf_order_step *out, kerf_step_room room, const void *message, uint32_t groups,
                    uint32_t page_positions);

/* How far a body step has been cut. It starts zeroed. */
typedef struct {
    uint32_t row, span, span_row, run, run_span;
} kerf_step_cursor;

/* Makes the next piece, in the room. It has at most `rows`, unless it ends with a span that cannot be cut: one of a
   draft, whose states must be kept row by row. */
kerf_step kerf_step_piece(kerf_step_cursor *at, kerf_step_room room, const kerf_order_step *whole, uint32_t rows);

#endif
