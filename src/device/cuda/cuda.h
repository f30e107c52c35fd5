/* The CUDA backend's state, and the parts of its kerf_gpu_ops that lie outside cuda.c. */
#ifndef KERF_DEVICE_CUDA_CUDA_H
#define KERF_DEVICE_CUDA_CUDA_H

#include "device/cuda/compiler.h"
#include "device/cuda/driver.h"
#include "device/cuda/kernels/all_gather.h"
#include "device/gpu/universal/universal.h"

typedef struct {
    kerf_gpu_kernel *kernel;
    uint32_t grid[3], threads;
    kerf_cuda_args args;
    union {                      /* the second parameter */
        uint64_t tensor_map[16]; /* a matmul's */
        kerf_cuda_gather gather;
    };
    bool has_clusters;      /* the blocks along the grid's first axis are one */
    bool starts_alone;      /* it never overlaps the launch before it */
    const kerf_plan *skews; /* its plan, if the first axis grows by kerf_cuda_skew; or NULL */
} kerf_cuda_launch;

enum {
    KERF_CUDA_PARTIAL_BYTES = 64 << 20,
    KERF_CUDA_SHARED_HEADS = 1 << 15, /* the most whose tiles are shared among blocks in one launch */
    KERF_CUDA_ROW_ATTENDERS = 2,      /* blocks of attention_row.cu on each core, among which rows are shared */
    KERF_CUDA_ADAPTED_ROWS = 8192,    /* the most of a step that has adapters */
};

/* Where the issuing of universal grids stands. universal/kernels/order.h says what a phase is. */
typedef struct {
    uint32_t index, limit; /* of this phase, and of those whose counts were set to zero */
    uint32_t first_group;
    uint32_t blocks, awaited_blocks, earlier_blocks; /* of this phase so far, and of the two before */
    bool overlaps;                                   /* the next grid may start early */
} kerf_cuda_phases;

/* A card's part in a split by rows. */
typedef struct {
    const kerf_shard_spec *specs; /* NULL unless it has been joined */
    kerf_shares shares;
    kerf_cuda_gather args; /* but for those of one all_gather */
    uint32_t blocks;
    kerf_gpu_memory memory; /* its turns; and its inbox, if the others can write there */
    void *host_inbox;       /* if not */
} kerf_cuda_joined;

typedef struct {
    union {
        kerf_gpu gpu;
        kerf_universal_gpu universal;
    };
    kerf_gpu_ops ops; /* for its arithmetic */
    char architecture[16];
    uint32_t capability;   /* 86 is compute capability 8.6 */
    bool hopper;           /* it runs the sm_90a kernels, and otherwise those for any card */
    uint64_t memory_limit; /* or 0 */

    kerf_cuda_driver driver; /* never opened by a device that only plans and compiles */
    kerf_cuda_compiler compiler;
    int card;
    void *context, *stream;
    void *draws_ended, *downloaded; /* events */
    void *copies;                   /* the stream of streamed weights; NULL until one is copied */
    kerf_gpu_kernel *stamp, *draw, *all_gather, *read_memory, *multiply_add;
    kerf_gpu_memory partials, arrivals; /* where blocks that share a sum leave their parts, and count them */
    kerf_gpu_memory mailboxes;          /* see kernels/attention/mailbox.cuh */
    size_t draw_offset;                 /* of the table that draws read, in the step's */
    kerf_cuda_phases phases;
    kerf_cuda_joined joined;

    kerf_gpu_memory adapters[KERF_DEVICE_ADAPTERS + 1]; /* by number */
    bool is_adapted;                                    /* some row of the last body has an adapter */
    uint16_t row_adapters[KERF_CUDA_ADAPTED_ROWS];      /* and then each row's number */
} kerf_cuda;

static inline kerf_cuda_rows kerf_cuda_rows_at(kerf_gpu_rows rows) {
    return (kerf_cuda_rows){rows.address, rows.stride};
}

/* identity.c. Opens the card that the name gives, or takes on a fingerprint to plan and compile for. */
kerf_status kerf_cuda_find_card(kerf_cuda *cuda, const char *name, kerf_error *err);
size_t kerf_cuda_list(kerf_identity *out, size_t capacity);

/* gather.c */
kerf_status kerf_cuda_join(kerf_device *const *devices, const kerf_shard_spec *specs, kerf_shares shares,
                           kerf_error *err);
kerf_status kerf_cuda_all_gather(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, bool overlaps, kerf_error *err);

/* skew.c. By how many times a step multiplies the blocks that share each row's attention. */
static inline bool kerf_cuda_may_skew(const kerf_plan *plan) {
    return plan->section == KERF_BODY && plan->mode != KERF_MODE_PREFILL && plan->max_rows > 1;
}
uint32_t kerf_cuda_skew(const kerf_plan *plan, const kerf_step *step);

/* program.c */
kerf_status kerf_cuda_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err);
kerf_status kerf_cuda_bind(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err);

/* emit/e4m3.c */
size_t kerf_cuda_e4m3_scratch_bytes(const kerf_plan *plan, const kerf_group *group);

/* step_table.c */
size_t kerf_cuda_table_capacity(const kerf_workspace *workspace, const kerf_graph *graph);
kerf_status kerf_cuda_write_table(kerf_gpu *gpu, size_t *table_bytes, size_t *mask_bytes, const kerf_plan *plan,
                                  const kerf_step *step, kerf_error *err);

/* adapters.c. The first two are those of kerf_device_ops, and the others are for the step's table. */
size_t kerf_cuda_adapter_bytes(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count);
kerf_status kerf_cuda_set_adapter(kerf_device *device, uint32_t number, const kerf_lora_factors *factors,
                                  uint32_t count, kerf_error *err);
size_t kerf_cuda_adapter_table_bytes(uint32_t rows);
void kerf_cuda_add_adapter_tiles(size_t *words, kerf_cuda *cuda, kerf_section section, const kerf_step *step);

/* launch.c */
kerf_status kerf_cuda_start(const kerf_cuda *cuda, const kerf_cuda_launch *launch, bool overlaps, kerf_error *err);
kerf_status kerf_cuda_issue(kerf_gpu *gpu, kerf_issued *issued, const void *launch, const kerf_rule *rule,
                            const kerf_step *step, bool overlaps, kerf_error *err);

/* services.c */
kerf_status kerf_cuda_ask_services(kerf_cuda *cuda, kerf_error *err);
kerf_status kerf_cuda_stamp(kerf_gpu *gpu, kerf_gpu_address to, kerf_error *err);
kerf_status kerf_cuda_draw_tokens(kerf_gpu *gpu, kerf_gpu_rows logits, uint32_t rows, uint32_t vocabulary,
                                  kerf_error *err);
kerf_status kerf_cuda_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err);

/* universal/universal.c. The first changes the native ops into those of the universal arithmetic. The second ends the
   opening of such a device, and probes its card. */
void kerf_cuda_use_universal_ops(kerf_gpu_ops *ops);
kerf_status kerf_cuda_start_universal(kerf_cuda *cuda, const kerf_observer *observer, kerf_error *err);

#endif
