/* What the files that turn a group into grids share. */
#ifndef KERF_DEVICE_GPU_UNIVERSAL_EMIT_H
#define KERF_DEVICE_GPU_UNIVERSAL_EMIT_H

#include "device/gpu/universal/universal.h"

enum { TILE = KERF_GRID_TILE, THREADS = 128 };

typedef struct {
    kerf_universal_gpu *self;
    const kerf_plan *plan;
    const kerf_graph *graph;
    const kerf_chain *chain;
    const kerf_node *source; /* the chain's, or its first node */
    kerf_universal_launch *launch;
    struct kerf_grid_args *args; /* the first grid's */
    kerf_buffer constants;
    uint32_t shared_bytes; /* that the next grid's kernel gets at its launch */
} emission;

static inline void define(emission *e, const char *name, size_t value) {
    kerf_buffer_printf(&e->constants, "#define %s %zuu\n", name, value);
}

/* One that `#if` may test. */
static inline void define_flag(emission *e, const char *name, bool value) {
    kerf_buffer_printf(&e->constants, "#define %s %d\n", name, value);
}

static inline void define_name(emission *e, const char *name, const char *value) {
    kerf_buffer_printf(&e->constants, "#define %s %s\n", name, value);
}

static inline void bind(uint64_t *address, uint32_t *stride, kerf_gpu_rows rows) {
    *address = rows.address, *stride = (uint32_t)rows.stride;
}

static inline kerf_gpu_rows rows_of(const emission *e, uint32_t node) {
    return kerf_gpu_rows_of(&e->self->gpu, e->plan, node);
}

/* emission.c. Adding a grid asks for its kernel, with the constants defined since the last. */
kerf_status kerf_grid_add(emission *e, const char *file, uint32_t threads, size_t x, size_t y, size_t z,
                          kerf_error *err);
void kerf_grid_bind_weights(uint64_t *to, const emission *e, const kerf_node *node);
kerf_gpu_rows kerf_grid_use_cache(emission *e, const kerf_node *node);
void kerf_grid_use_store(emission *e);

/* emit_matmul.c */
kerf_status kerf_grid_emit_matmul(emission *e, const kerf_launch *pick, kerf_error *err);

/* emit_attention.c */
kerf_status kerf_grid_emit_attention(emission *e, kerf_error *err);
kerf_status kerf_grid_emit_gathered_attention(emission *e, kerf_error *err);
kerf_status kerf_grid_emit_select(emission *e, kerf_error *err);
kerf_status kerf_grid_emit_self_attention(emission *e, kerf_error *err);

#endif
