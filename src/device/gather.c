#include "device/gather.h"

#include <stdlib.h>

typedef struct {
    kerf_link link;
    const kerf_shard_spec *specs;
    kerf_shares shares;
    char *own, *whole; /* rows on the host; NULL if the devices gather */
    kerf_gather_member members[];
} gather_link;

static kerf_status collect(const gather_link *self, const kerf_gather *gather, const kerf_gather_member *from,
                           kerf_error *err) {
    const size_t own_stride = kerf_wire_stride(from->size * gather->parts);
    const size_t whole_stride = kerf_wire_stride(gather->width * gather->parts);
    KERF_TRY(from->device->ops->fetch(from->device, from->program, from->own, gather->rows, self->own, err));
    for (size_t row = 0; row < gather->rows; row++)
        for (size_t part = 0; part < gather->parts; part++)
            memcpy((float *)(self->whole + row * whole_stride) + part * gather->width + from->first,
                   (const float *)(self->own + row * own_stride) + part * from->size, from->size * sizeof(float));
    return KERF_OK;
}

static kerf_status gather_on_host(const gather_link *self, const kerf_gather *gather, kerf_error *err) {
    for (const kerf_gather_member *m = gather->members; m < gather->members + gather->count; m++)
        if (m->size) KERF_TRY(collect(self, gather, m, err));
    for (const kerf_gather_member *m = gather->members; m < gather->members + gather->takers; m++)
        KERF_TRY(m->device->ops->put(m->device, m->program, m->whole, gather->rows, self->whole, err));
    return KERF_OK;
}

/* All stages stand at the all_gather when the first is moved, so that call does it for all. */
static kerf_status move(kerf_link *link, const kerf_pipeline_stage *stage, uint32_t index, uint32_t rows,
                        kerf_error *err) {
    gather_link *self = (gather_link *)link;
    const uint32_t count = self->shares.count;
    const kerf_shard_spec *spec = &self->specs[stage->plan->graph->nodes[index].params.transfer];
    if (stage->device != self->members[0].device) return KERF_OK;
    for (uint32_t i = 0; i < count; i++) {
        const kerf_plan *plan = stage[i].plan;
        const uint32_t whole = i == 0 ? index : plan->groups[stage[i].next].nodes[0];
        self->members[i] = (kerf_gather_member){stage[i].device,
                                                stage[i].program,
                                                plan->graph->nodes[whole].inputs[0],
                                                whole,
                                                kerf_shard_spec_start(spec, self->shares, i),
                                                kerf_shard_spec_size(spec, self->shares, i)};
    }
    const kerf_gather gather = {self->members, count, spec->to_first ? 1 : count, rows, spec->parts, spec->width};
    return self->whole ? gather_on_host(self, &gather, err) : stage->device->ops->all_gather(&gather, err);
}

static void close_link(kerf_link *link) {
    gather_link *self = (gather_link *)link;
    free(self->own), free(self->whole), free(self);
}

kerf_status kerf_gather_link_open(kerf_link **out, kerf_device *first, const kerf_shard_spec *specs, kerf_shares shares,
                                  bool on_devices, size_t bytes, kerf_error *err) {
    gather_link *self = calloc(1, sizeof *self + shares.count * sizeof *self->members);
    if (!self) return kerf_fail_memory(err);
    self->link = (kerf_link){move, close_link};
    self->specs = specs, self->shares = shares, self->members[0].device = first;
    if (!on_devices) self->own = calloc(1, bytes), self->whole = calloc(1, bytes);
    if (!on_devices && (!self->own || !self->whole)) {
        close_link(&self->link);
        return kerf_fail_memory(err);
    }
    *out = &self->link;
    return KERF_OK;
}
