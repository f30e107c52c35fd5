/* The link whose all_gathers pass through the host. */
#include "device/gather.h"

#include <stdlib.h>

typedef struct {
    kerf_link link;
    const kerf_device *first;
    const kerf_shard_spec *specs;
    kerf_shares shares;
    char *own, *whole; /* rows on the host */
} gather_link;

static kerf_status collect(const gather_link *self, const kerf_shard_spec *spec, const kerf_pipeline_stage *stage,
                           uint32_t rank, uint32_t node, uint32_t rows, kerf_error *err) {
    const uint32_t first = kerf_shard_spec_start(spec, self->shares, rank);
    const uint32_t size = kerf_shard_spec_size(spec, self->shares, rank);
    const size_t own_stride = kerf_wire_stride(size * spec->parts);
    const size_t whole_stride = kerf_wire_stride(spec->width * spec->parts);
    if (size == 0) return KERF_OK;
    const uint32_t own = stage->plan->graph->nodes[node].inputs[0];
    KERF_TRY(stage->device->ops->fetch(stage->device, stage->program, own, rows, self->own, err));
    for (size_t row = 0; row < rows; row++)
        for (size_t part = 0; part < spec->parts; part++)
            memcpy((float *)(self->whole + row * whole_stride) + part * spec->width + first,
                   (const float *)(self->own + row * own_stride) + part * size, size * sizeof(float));
    return KERF_OK;
}

static uint32_t next_node(const kerf_pipeline_stage *stage) { return stage->plan->groups[stage->next].nodes[0]; }

/* All stages stand at the all_gather when the first is moved past its `index`, so that call does it for all. */
static kerf_status move(kerf_link *link, const kerf_pipeline_stage *stages, uint32_t index, uint32_t rows,
                        kerf_error *err) {
    const gather_link *self = (gather_link *)link;
    if (stages->device != self->first) return KERF_OK;
    const kerf_shard_spec *spec = &self->specs[stages->plan->graph->nodes[index].params.transfer];
    for (uint32_t i = 0; i < self->shares.count; i++)
        KERF_TRY(collect(self, spec, &stages[i], i, i ? next_node(&stages[i]) : index, rows, err));
    for (uint32_t i = 0; i < (spec->to_first ? 1 : self->shares.count); i++)
        KERF_TRY(kerf_pipeline_copy(&stages[i], i ? next_node(&stages[i]) : index, rows, self->whole, err));
    return KERF_OK;
}

static void close_link(kerf_link *link) {
    gather_link *self = (gather_link *)link;
    free(self->own), free(self->whole), free(self);
}

kerf_status kerf_gather_link_open(kerf_link **out, const kerf_device *first, const kerf_shard_spec *specs,
                                  kerf_shares shares, size_t bytes, kerf_error *err) {
    gather_link *self = malloc(sizeof *self);
    if (!self) return kerf_fail_memory(err);
    *self = (gather_link){{move, .close = close_link}, first, specs, shares, calloc(1, bytes), calloc(1, bytes)};
    if (!self->own || !self->whole) {
        close_link(&self->link);
        return kerf_fail_memory(err);
    }
    *out = &self->link;
    return KERF_OK;
}
