/* Which device runs each node. Under a native arithmetic devices differ in bits, so the choice rests on their total
   memory and on flags. Under the universal one it follows their free memory. The chunk, the batch and drafts never
   count. */
#ifndef KERF_EXECUTOR_PLACEMENT_H
#define KERF_EXECUTOR_PLACEMENT_H

#include "executor/device_list.h"
#include "executor/offload/hot_experts.h"
#include "kerf/engine.h"

/* The memory kept back on each device: for the tokenizer, the plans and the rest of the process, or for a card's
   kernels and graphs. */
enum { KERF_RESERVED_BYTES = 100 << 20 };

/* The tokens that each device gets room for, if no context is given. */
enum { KERF_USUAL_CONTEXT = 4096 };

/* The prompt rows of a step that each device gets room for. It is the default chunk, unless that is widened. */
enum { KERF_USUAL_CHUNK = 512 };

typedef enum { KERF_STREAM_AUTO, KERF_STREAM_NEVER, KERF_STREAM_ALWAYS } kerf_streaming;

/* A host with fewer weights than this is fast enough. */
enum { KERF_LEAST_STREAMED_BYTES = 256 << 20 };

/* Reads the option `stream_weights`. */
kerf_status kerf_streaming_find(kerf_streaming *out, const char *name, kerf_error *err);

static inline bool kerf_can_stream_to(const kerf_device *device) {
    return device->ops->upload_weight && kerf_device_is_universal(device);
}

/* Vulkan promises no larger allocation. */
static inline bool kerf_can_buffer(const kerf_device *card, uint64_t bytes) {
    return card->uploads_beside || bytes <= 1 << 30;
}

/* What a host with `memory_bytes` may give to weights and to their pinned copies, which cannot be swapped out: all but
   a quarter, beside what other programs hold. A card that is not here has an idle host. */
uint64_t kerf_host_room(uint64_t memory_bytes, const kerf_device *card);

typedef struct {
    uint32_t layers[KERF_DEVICE_LIMIT]; /* how many each of the list's devices takes, in order */
    uint32_t cpu_experts;               /* the host has the experts of this many layers, from the first with any */
    uint64_t spare[KERF_DEVICE_LIMIT];  /* bytes that each device after the host is sure to have left */
    uint64_t weight_bytes[KERF_DEVICE_LIMIT]; /* on each device */
    uint8_t *owners;                          /* by node: an index in the list */
    const char *flags;                        /* the command line's flags that give this placement again */
    const char *overflow;                     /* what went to the host for lack of room, in words; or NULL */
    const char *taken_ops;                    /* as in the host's kerf_share */
    /* The layers of `cpu_experts` whose nodes are the card's all the same, since it holds their hot experts. */
    kerf_hot_experts hot;
    uint32_t hot_device;
    const char *hot_refusal; /* why some or all layers have none, if they were asked for; or NULL */
} kerf_placement;

typedef struct {
    kerf_dtype kv_type;
    bool may_stream; /* if not, there are no hot experts. Whole layers are placed as the options alone say. */
} kerf_placement_limits;

/* The placement lives in `arena`. It need not fit: a device that may not spill is given its layers all the same. */
kerf_status kerf_place_graph(kerf_placement *out, kerf_arena *arena, const kerf_graph *graph,
                             const kerf_device_list *list, const kerf_engine_options *options,
                             kerf_placement_limits limits, kerf_error *err);

/* The most scratch memory that the graph needs for the usual chunk and the usual rows of logits. */
uint64_t kerf_scratch_bound(const kerf_graph *graph);

#endif
