#include "cluster/gather.h"

#include <string.h>

#include "kerf/cluster.h"

/* One rank's values in each row: `parts` runs of `size`, which start at `first` in the parts of the whole. */
typedef struct {
    uint32_t first, size, parts;
    uint32_t first_token, tokens; /* it has only the rows of these */
} portion;

static portion portion_of(const kerf_gathering *g, uint32_t rank, uint32_t width) {
    const uint32_t start = kerf_shard_spec_start(g->spec, g->shares, rank),
                   size = kerf_shard_spec_size(g->spec, g->shares, rank);
    return g->spec->by_token ? (portion){0, width, 1, start, size} : (portion){start, size, g->spec->parts, 0, 0};
}

static bool has_row(const kerf_gathering *g, const portion *s, uint32_t row) {
    return g->spec->by_token ? (uint32_t)g->tokens[row] - s->first_token < s->tokens : s->size > 0;
}

static size_t count_values(const kerf_gathering *g, const portion *s, uint32_t rows) {
    size_t count = 0;
    for (uint32_t row = 0; row < rows; row++) count += has_row(g, s, row) ? s->size * s->parts : 0;
    return count;
}

static void pack(float *out, const kerf_gathering *g, const portion *s, const kerf_pipeline_stage *stage,
                 uint32_t input, uint32_t rows) {
    for (uint32_t row = 0; row < rows; row++) {
        if (!has_row(g, s, row)) continue;
        memcpy(out, stage->device->ops->read(stage->device, stage->program, input, row),
               sizeof *out * s->size * s->parts);
        out += s->size * s->parts;
    }
}

static const float *spread(char *whole, const float *from, const kerf_gathering *g, const portion *s, uint32_t width,
                           uint32_t rows) {
    for (uint32_t row = 0; row < rows; row++)
        for (uint32_t part = 0; part < s->parts && has_row(g, s, row); part++, from += s->size) {
            float *to = (float *)(whole + row * kerf_wire_stride(width)) + part * (width / s->parts) + s->first;
            memcpy(to, from, s->size * sizeof *to);
        }
    return from;
}

kerf_status kerf_gather(const kerf_gathering *g, const kerf_pipeline_stage *stage, uint32_t index, uint32_t rows,
                        char *whole, kerf_error *err) {
    const kerf_node *node = &stage->plan->graph->nodes[index];
    kerf_transport *t = g->transport;
    portion portions[KERF_RANK_LIMIT] = {0};
    kerf_exchange parts[KERF_RANK_LIMIT] = {0};
    float *end = g->portions;
    for (uint32_t rank = 0; rank < t->size; rank++) {
        portions[rank] = portion_of(g, rank, node->width);
        parts[rank] = (kerf_exchange){.in = end, .in_size = count_values(g, &portions[rank], rows) * sizeof *end};
        end += parts[rank].in_size / sizeof *end;
    }
    const kerf_exchange own = parts[t->rank];
    if (own.in_size > 0) pack(own.in, g, &portions[t->rank], stage, node->inputs[0], rows);
    const bool takes = !g->spec->to_first || t->rank == 0;
    for (uint32_t rank = 0; rank < t->size; rank++) {
        parts[rank].out = own.in;
        parts[rank].out_size = !g->spec->to_first || rank == 0 ? own.in_size : 0;
        if (!takes) parts[rank].in_size = 0;
    }
    KERF_TRY(t->ops->exchange(t, parts, err));
    if (!takes) return KERF_OK;
    const float *from = g->portions;
    for (uint32_t rank = 0; rank < t->size; rank++) from = spread(whole, from, g, &portions[rank], node->width, rows);
    return stage->device->ops->put(stage->device, stage->program, index, rows, whole, err);
}
