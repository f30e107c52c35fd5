/* How pages hold a gathered cache, and reading it. A position's values lie together, as a row of weights of the
   cache's type would: its latent and its key, or its keys, its values and its index key. */
#ifndef KERF_DEVICE_CPU_EMIT_GATHERED_H
#define KERF_DEVICE_CPU_EMIT_GATHERED_H

#include "device/cpu/emit/tile_op.h"

/* Of a multiple of 32 values. In fp8 they have no scale. */
static inline size_t kerf_gathered_bytes(kerf_dtype type, size_t values) {
    return type == KERF_FP8 ? values : kerf_dtype_row_bytes(type, values);
}

static inline size_t kerf_position_bytes(const kerf_cache *cache, kerf_dtype type) {
    return kerf_gathered_bytes(type, kerf_round_up(kerf_cache_width(cache), KERF_Q8_BLOCK));
}

/* Where a position's values start from `column`, a multiple of 32. */
static inline uint8_t *kerf_cpu_position(const kerf_cpu *cpu, uint32_t index, const kerf_span *span, uint32_t position,
                                         size_t column) {
    const kerf_cache *cache = &cpu->device.graph->caches[index];
    return kerf_cpu_keys(cpu, index, 0) +
           span->pages[cache->group][position / KERF_PAGE_POSITIONS] * cpu->page_bytes[cache->group] +
           position % KERF_PAGE_POSITIONS * kerf_position_bytes(cache, cpu->kv_type) +
           kerf_gathered_bytes(cpu->kv_type, column);
}

/* A stored value's row in the body's arena. */
static inline float *kerf_body_row(const kerf_cpu *cpu, kerf_place place, uint32_t row) {
    return (float *)(cpu->arenas[KERF_BODY].data + place.offset + row * place.stride);
}

/* Floats from one widened position to the next. The extra line keeps them out of each other's sets of the cache. */
static inline size_t kerf_widened_stride(size_t values) {
    return kerf_round_up(values, KERF_Q8_BLOCK) + KERF_LINE / sizeof(float);
}

/* Lays heads of `dim` values, times `scale`, into `dim` lines. The other lanes get zeros. */
void kerf_heads_to_lines(float *lines, const float *heads, size_t count, size_t dim, float scale);

/* One row of a latent_write or an indexed_write. */
void kerf_gathered_write(const kerf_tile_op *op, const kerf_tile *tile, uint32_t row);

/* What threads that share a row of an attention node need between them: counters, and floats of partial results. */
size_t kerf_gathered_units(const kerf_graph *graph, const kerf_node *node);
size_t kerf_gathered_shared_floats(const kerf_graph *graph, const kerf_node *node);

#endif
