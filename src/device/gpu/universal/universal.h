/* The universal arithmetic on any GPU: layouts, kernels, and the grids that run a plan's groups. A backend gives the
   kernels their language (a file "language.inc"), compiles them, and starts the grids. */
#ifndef KERF_DEVICE_GPU_UNIVERSAL_UNIVERSAL_H
#define KERF_DEVICE_GPU_UNIVERSAL_UNIVERSAL_H

#include <stdatomic.h>

#include "base/embedded.h"
#include "device/gpu/chain.h"
#include "device/gpu/gpu.h"
#include "device/gpu/universal/kernels/grid.h"

extern const kerf_embedded kerf_universal_files[];

/* What the kernels need of a device. */
enum { KERF_GRID_THREADS = 256, KERF_GRID_SHARED_BYTES = 32 << 10, KERF_GRID_BLOCKS = 65535 };

enum { KERF_GRID_BLOCKS_A_CORE = 4 }; /* fill it */

/* One run of a kernel. */
typedef struct {
    kerf_gpu_kernel *kernel;
    uint32_t blocks[3];
    struct kerf_grid_args args;
    uint32_t threads; /* of a block */
} kerf_grid;

/* A group is one grid, or a few in turn. */
typedef struct {
    kerf_grid grids[3];
    uint32_t grid_count;
    const kerf_plan *plan;
    uint32_t group;
} kerf_universal_launch;

typedef struct {
    void *image; /* in the host's memory */
    size_t bytes;
    atomic_bool is_stale; /* `memory` has an earlier image */
    kerf_gpu_memory memory;
} kerf_universal_adapter;

/* The most rows of a step. */
enum { KERF_GRID_ROWS = KERF_GRID_PARTIALS / KERF_LORA_RANK_LIMIT };

/* A backend's struct starts with this. */
typedef struct {
    kerf_gpu gpu;
    kerf_gpu_memory partials; /* KERF_GRID_PARTIALS floats, which the backend allocates */
    uint32_t wanted_blocks;   /* enough to fill the device */
    bool has_mma;             /* the backend has the kernel "matmul_mma.h" */
    bool is_hopper;           /* and "matmul_ring.h" and "matmul_wgmma.h" */
    bool has_matrices;        /* its language has "matrices.inc" */
    /* Queues a grid, after all earlier work. */
    kerf_status (*start)(kerf_gpu *gpu, const kerf_grid *grid, kerf_error *err);
    kerf_gpu_kernel *peaks;
    kerf_buffer angles;                                        /* of the first positions, as a step's table has them */
    uint64_t angles_serial;                                    /* of the workspace that those were computed under */
    kerf_universal_adapter adapters[KERF_DEVICE_ADAPTERS + 1]; /* by number */
    uint16_t row_adapters[KERF_GRID_ROWS];                     /* of the last body */
} kerf_universal_gpu;

/* layout.c */
extern const kerf_arithmetic kerf_universal_gpu_arithmetic;
bool kerf_universal_reads(kerf_dtype type);
void kerf_universal_define_type(kerf_buffer *constants, kerf_dtype type);
const char *kerf_universal_type_name(kerf_dtype type);
size_t kerf_universal_cache_bytes(const kerf_cache *cache, kerf_dtype kv_type);
size_t kerf_universal_state_bytes(const kerf_state *state);

/* The columns of a head's state that one block of a scan takes. */
static inline uint32_t kerf_universal_scan_columns(const kerf_state *state) { return state->value_dim > 32 ? 64 : 32; }

/* support.c. The first fails, naming what is missing, if no kernel computes the node. */
kerf_status kerf_universal_runs(const kerf_graph *graph, const kerf_node *node, kerf_error *err);
bool kerf_universal_has_kernel(const kerf_graph *graph, const kerf_node *node);
kerf_status kerf_universal_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err);

/* siblings.c. A variant of a matmul takes `tokens` rows in a block. */
typedef enum {
    KERF_MATMUL_TILED,
    KERF_MATMUL_SPLIT,
    KERF_MATMUL_COOPERATIVE,
    KERF_MATMUL_MMA,
    KERF_MATMUL_WGMMA,
    KERF_MATMUL_RING,
} kerf_matmul_form;

typedef struct {
    const char *name;
    kerf_matmul_form form;
    uint32_t tokens, panels;
    bool is_reference;
} kerf_universal_variant;

bool kerf_universal_is_matmul_family(const char *name);
size_t kerf_universal_siblings(const kerf_device *device, const kerf_problem *problem,
                               kerf_sibling out[KERF_SIBLING_LIMIT]);
const kerf_universal_variant *kerf_universal_picked(const kerf_device *device, const kerf_launch *launch);

/* emit.c */
kerf_status kerf_universal_bind(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err);

/* parts.c */
kerf_status kerf_universal_ask_parts(kerf_gpu *gpu, kerf_error *err);
kerf_status kerf_universal_put_parts(kerf_device *device, const kerf_program *program, uint32_t node,
                                     const kerf_parts *parts, kerf_error *err);

/* overlap.c. Whether a group may run beside all the groups from `first` up to it. */
bool kerf_groups_can_overlap(const kerf_plan *plan, uint32_t first, uint32_t group);

/* adapters.c. The first two are those of kerf_device_ops. A step frees the stale ones before it finds any. */
size_t kerf_universal_adapter_bytes(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count);
kerf_status kerf_universal_set_adapter(kerf_device *device, uint32_t number, const kerf_lora_factors *factors,
                                       uint32_t count, kerf_error *err);
void kerf_universal_free_stale_adapters(kerf_universal_gpu *self);
kerf_status kerf_universal_find_adapter(kerf_gpu_address *out, kerf_universal_gpu *self, uint32_t number,
                                        kerf_error *err);
void kerf_universal_close_adapters(kerf_universal_gpu *self);

static inline void kerf_universal_close(kerf_universal_gpu *self) {
    kerf_universal_close_adapters(self);
    kerf_buffer_free(&self->angles);
}

/* step_table.c */
uint32_t kerf_universal_angles_before(const kerf_graph *graph, uint32_t rope);
size_t kerf_universal_table_capacity(const kerf_workspace *workspace, const kerf_graph *graph);
kerf_status kerf_universal_write_table(kerf_gpu *gpu, size_t *table_bytes, const kerf_plan *plan, const kerf_step *step,
                                       kerf_error *err);

/* services.c. Probing compares the kernels' basic operations with the host's, and fails with KERF_E_UNSUPPORTED if one
   differs. It then sets `lacks_only_fma` if a `fused` that is exact may mend that. */
kerf_status kerf_universal_ask_probe(kerf_gpu_kernel **out, kerf_gpu *gpu, kerf_error *err);
kerf_status kerf_universal_probe(bool *lacks_only_fma, kerf_universal_gpu *self, const kerf_observer *observer,
                                 kerf_error *err);
/* Writes what a device that is right leaves in the probe's memory. */
void kerf_universal_probe_answers(void *out);
kerf_status kerf_universal_ask_peaks(kerf_universal_gpu *self, kerf_error *err);
kerf_status kerf_universal_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err);

#endif
