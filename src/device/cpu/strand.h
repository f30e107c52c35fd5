/* A strand is nodes that read each other. It has one width and is done a tile at a time, so that the values inside it
   stay in the cache. */
#ifndef KERF_DEVICE_CPU_STRAND_H
#define KERF_DEVICE_CPU_STRAND_H

#include "device/cpu/stages.h"

/* A tile is at most this wide, or one grain: enough to reuse activations, and to make an item worth claiming. */
enum { KERF_WIDE_COLUMNS = 128 };

typedef struct {
    const kerf_stage *stages;
    uint32_t stage_count, width;
    uint32_t grain; /* tiles are multiples of it; under row kernels it is the whole row */
    size_t scratch_bytes;
} kerf_strand;

/* Such an input cannot come from the node's own strand. */
bool kerf_reads_whole_row(const kerf_graph *graph, const kerf_node *node, uint32_t input);

kerf_status kerf_cpu_bind_strand(kerf_strand *out, const kerf_cpu_binding *binding, const uint32_t *nodes,
                                 uint32_t count, kerf_error *err);

#endif
