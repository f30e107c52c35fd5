/* A step as a message. */
#ifndef KERF_CLUSTER_STEP_MESSAGE_H
#define KERF_CLUSTER_STEP_MESSAGE_H

#include "cluster/transport.h"
#include "device/device.h"
#include "plan/microbatch.h"

typedef struct {
    kerf_section section;
    kerf_mode mode;
    kerf_step step;
} kerf_command_step;

/* Appends the command. It leaves out what only rank 0 does: draws and timing. */
void kerf_step_write(kerf_buffer *out, const kerf_command_step *command, uint32_t groups, uint32_t page_positions);

/* The step points into the message and the room. */
void kerf_step_read(kerf_command_step *out, kerf_step_room room, const void *message, uint32_t groups,
                    uint32_t page_positions);

#endif
