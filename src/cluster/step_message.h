/* A step as a message, and a step cut into the microbatches of a pipeline. */
#ifndef KERF_CLUSTER_STEP_MESSAGE_H
#define KERF_CLUSTER_STEP_MESSAGE_H

#include "cluster/transport.h"
#include "device/device.h"

typedef struct {
    kerf_section section;
    kerf_mode mode;
    kerf_step step;
} kerf_command_step;

/* Room for the spans and runs of any one step. */
typedef struct {
    kerf_span *spans;
    kerf_run *runs;
} kerf_step_room;

/* Appends the command. It leaves out what only rank 0 does: draws and timing. */
void kerf_step_write(kerf_buffer *out, const kerf_command_step *command, uint32_t groups, uint32_t page_positions);

/* The step points into the message and the room. */
void kerf_step_read(kerf_command_step *out, kerf_step_room room, const void *message, uint32_t groups,
                    uint32_t page_positions);

/* How far a body step has been cut. It starts zeroed. */
typedef struct {
    uint32_t row, span, span_row, run, run_span;
} kerf_step_cursor;

/* Makes the next microbatch, in the room. It has at most `rows`, unless it ends with a span that cannot be cut: one of
   a draft, whose states must be kept row by row. */
kerf_step kerf_step_microbatch(kerf_step_cursor *at, kerf_step_room room, const kerf_command_step *whole,
                               uint32_t rows);

#endif
