/* The CPU backend's state, and what its emitters make. */
#ifndef KERF_DEVICE_CPU_CPU_H
#define KERF_DEVICE_CPU_CPU_H

#include "base/os/memory.h"
#include "base/os/topology.h"
#include "device/cpu/siblings.h"
#include "plan/repeat.h"

typedef struct kerf_cpu kerf_cpu;
typedef struct kerf_cpu_launch kerf_cpu_launch;

/* A call of the running step, divided into items for the threads. */
typedef struct {
    const kerf_cpu *cpu;
    const kerf_cpu_launch *launch;
    kerf_call part;          /* the whole step, unless the kernel has state or is in the plan's tail */
    uint32_t tokens, factor; /* set by `divide`; each emitter says what they mean */
} kerf_cpu_call;

/* The head of an emitter's own struct. */
struct kerf_cpu_launch {
    uint32_t (*divide)(kerf_cpu_call *call); /* returns the number of items */
    void (*run)(const void *call, uint32_t item, uint32_t thread);
    kerf_upcoming (*upcoming)(const void *call, uint32_t item);
    size_t scratch_bytes; /* a thread */
};

/* Attention shares one head's segments among threads only in steps this small; larger ones have work enough. */
enum { KERF_SHARED_ATTENTION_ROWS = 8 };

struct kerf_cpu {
    kerf_device device;
    uint32_t features, cpus;
    kerf_thread_pools *thread_pools;
    kerf_topology topology;

    kerf_region packed;
    uint8_t **weights;                                           /* by index in the graph */
    struct kerf_cpu_adapter *adapters[1 + KERF_DEVICE_ADAPTERS]; /* by number */

    kerf_dtype kv_type;
    kerf_workspace workspace;
    kerf_region arenas[KERF_SECTION_COUNT], pages[KERF_CACHE_GROUPS], partials;
    size_t page_bytes[KERF_CACHE_GROUPS];
    kerf_arena tables;                /* holds the arrays that follow */
    size_t *cache_offsets;            /* of each cache in a page of its group */
    _Atomic uint32_t *finished_parts; /* of each shared head; zero between launches */
    kerf_step_row *rows;              /* of the running body step */
    kerf_step_row *query_blocks; /* the first of each KERF_ATTENTION_TOKENS rows of a span, which attend together */
    uint32_t *span_starts;       /* each span's first row in the step */
    uint32_t *row_adapters;      /* of each row of the last body step */
    size_t *state_offsets;       /* of each state in a slot */

    kerf_region slots;
    size_t slot_bytes;

    kerf_region scratch;
    size_t scratch_bytes; /* a thread */
    kerf_cpu_call *calls;
    kerf_phase *phases;
    uint64_t *call_ends; /* in a timed step, when each call ended */
    size_t call_capacity, phase_capacity, end_capacity;
    uint32_t call_count;

    const kerf_step *step;
    kerf_call read_parts[KERF_READ_PARTS];
    uint32_t read_part_count, query_block_count;
    kerf_place body_output;
};

extern const kerf_arithmetic kerf_cpu_arithmetic;

/* program.c. Makes the scratch memory hold at least this much for each thread. On failure it stays as it was. */
kerf_status kerf_cpu_fit_scratch(kerf_cpu *cpu, size_t bytes, uint32_t threads, kerf_error *err);

kerf_status kerf_cpu_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err);
kerf_status kerf_cpu_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                             kerf_error *err);
kerf_status kerf_cpu_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err);
const void *kerf_cpu_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row);
kerf_status kerf_cpu_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                           kerf_error *err);
kerf_status kerf_cpu_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                         const void *from, kerf_error *err);
void kerf_cpu_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows);

/* numa.c. Weights are placed before they are written. */
void kerf_cpu_place_threads(const kerf_cpu *cpu);
void kerf_cpu_place_weights(const kerf_cpu *cpu);

/* peaks.c */
kerf_status kerf_cpu_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err);

static inline kerf_matrix kerf_cpu_matrix(const kerf_weight *weight, uint8_t *data) {
    return kerf_matrix_at(data, weight->type, weight->rows, weight->cols);
}

static inline uint8_t *kerf_cpu_scratch(const kerf_cpu *cpu, uint32_t thread) {
    return cpu->scratch.data + thread * cpu->scratch_bytes;
}

/* Where a head's keys start in page 0 of its group. */
static inline uint8_t *kerf_cpu_keys(const kerf_cpu *cpu, uint32_t cache, uint32_t head) {
    const kerf_cache *c = &cpu->device.graph->caches[cache];
    return cpu->pages[c->group].data + cpu->cache_offsets[cache] +
           2 * kerf_kv_part_bytes(cpu->kv_type, c->head_dim) * head;
}

#endif
