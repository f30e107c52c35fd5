/* A connected component of a group: nodes that read each other. It has one width and is done a tile at a time, so that
   the values inside it stay in the cache. */
#ifndef KERF_DEVICE_CPU_EMIT_COMPONENT_H
#define KERF_DEVICE_CPU_EMIT_COMPONENT_H

#include "device/cpu/emit/tile_op.h"

/* A tile is at most this wide, or one grain: enough to reuse activations, and to make an item worth claiming. */
enum { KERF_WIDE_COLUMNS = 128 };

typedef struct {
    const kerf_tile_op *ops;
    uint32_t op_count, width;
    uint32_t grain; /* tiles are multiples of it; under row kernels it is the whole row */
    size_t scratch_bytes;
} kerf_component;

/* Binds the component that starts at the member `first`, with tiles that are multiples of `grain` columns. Returns
   false if memory runs out. */
bool kerf_component_bind(kerf_component *out, const kerf_cpu_binding *binding, uint32_t first, uint32_t grain);

#endif
