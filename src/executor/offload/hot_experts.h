/* Which of the host's experts a card also holds. An expert has the same bits on both, so this decides only the speed.
 */
#ifndef KERF_EXECUTOR_OFFLOAD_HOT_EXPERTS_H
#define KERF_EXECUTOR_OFFLOAD_HOT_EXPERTS_H

#include "device/device.h"

typedef struct {
    uint32_t layer;
    size_t frame_bytes; /* of one expert on the card. Layers that agree in this take frames from each other. */
    uint32_t *frames;   /* by expert; KERF_NO_FRAME if it is cold */
    uint32_t hot_count;
    float *counts;    /* by expert: how often it was chosen lately */
    float unread;     /* each expert's even share of the choices whose routes were not read */
    float *estimates; /* by expert: the counts, less what chance explains */
} kerf_hot_layer;

typedef struct {
    kerf_hot_layer *layers;
    uint32_t layer_count; /* 0 if the card shares no experts with the host */
    uint32_t experts;     /* of each layer */
    size_t *frame_bytes;
    uint32_t count, frame_count;    /* that were asked for, and that there are */
    uint64_t bytes;                 /* of all frames */
    uint32_t rows;                  /* counted since experts last could move */
    uint32_t unsettled_rows;        /* from a move on, these count down from a half-life */
    uint64_t choices, cold_choices; /* totals */
    double host_ns_a_byte;          /* of cold choices in recent steps of one row; 0 before the first */
} kerf_hot_experts;

/* An expert's matrices lie in a frame in the order of their nodes. This is what one of them takes. */
static inline size_t kerf_frame_part_bytes(const kerf_device *card, const kerf_weight *stack) {
    return kerf_round_up(kerf_device_expert_bytes(card, stack), 128);
}

/* Lists the layers with experts from `first_layer` up to `end_layer`, of a graph that can share them. The caller may
   then lower `layer_count`. Both are false if memory runs out. */
bool kerf_hot_experts_list(kerf_hot_experts *out, kerf_arena *arena, const kerf_graph *graph, const kerf_device *card,
                           uint32_t first_layer, uint32_t end_layer);

/* Makes at most `count` frames, and gives them to whole layers, evenly spaced. */
bool kerf_hot_experts_start(kerf_hot_experts *hot, kerf_arena *arena, uint32_t count);

/* kerf_graph_share_experts for the listed layers, with the host as the helper. */
kerf_status kerf_hot_experts_share(kerf_graph *graph, const uint8_t **owners, kerf_arena *arena,
                                   const kerf_hot_experts *hot, kerf_error *err);

/* NULL if the model's layer is not listed. */
kerf_hot_layer *kerf_hot_layer_of(const kerf_hot_experts *hot, int layer);

/* Whether a layer's route must be read. While no expert moves, that of a layer with no cold expert need not. */
static inline bool kerf_hot_layer_is_read(const kerf_hot_experts *hot, const kerf_hot_layer *layer) {
    return hot->unsettled_rows > 0 || layer->hot_count < hot->experts;
}

/* Count one choice, and return whether it is cold; or count some that were not read. */
bool kerf_hot_experts_count(kerf_hot_experts *hot, kerf_hot_layer *layer, uint32_t expert);
void kerf_hot_experts_skip(kerf_hot_experts *hot, kerf_hot_layer *layer, uint32_t choices);

/* After a step of `rows`, gives frames to the experts that are clearly more used than those that have them, and returns
   how many moved. A move takes as long as `move_cost` cold choices. */
uint32_t kerf_hot_experts_move(kerf_hot_experts *hot, uint32_t rows, float move_cost);

#endif
