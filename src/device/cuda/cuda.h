/* The CUDA backend's state, and the functions behind its device interface. */
#ifndef KERF_DEVICE_CUDA_CUDA_H
#define KERF_DEVICE_CUDA_CUDA_H

#include "device/cuda/driver.h"
#include "device/device.h"

typedef struct kerf_cuda kerf_cuda;

typedef struct {
    kerf_cuda_address address;
    size_t size;
} kerf_cuda_memory;

/* One kernel with its constants. All launches with that source share it. */
typedef struct kerf_cuda_kernel {
    struct kerf_cuda_kernel *next;
    char key[40];
    const char *source;
    uint32_t shared_bytes;
    bool built;
    void *module, *function;
} kerf_cuda_kernel;

typedef struct {
    kerf_cuda_kernel *kernel;
    uint32_t grid[3], threads;
    kerf_cuda_args args;
    uint64_t tensor_map[16]; /* a product's second parameter */
    bool starts_alone;       /* it never overlaps the launch before it */
} kerf_cuda_launch;

typedef struct {
    const kerf_plan *plan;
    uint64_t serial;            /* names it among the graphs */
    uint64_t workspace_serial;  /* of the addresses in its launches */
    kerf_cuda_launch *launches; /* one a group */
} kerf_cuda_program;

typedef struct {
    void *executable;
    kerf_issued issued; /* while it was captured */
    bool is_refused;    /* for lack of memory */
} kerf_cuda_graph;

/* A program's CUDA graphs for steps of so many runs, each under the group that starts its stretch. */
typedef struct {
    uint64_t serial;
    uint32_t runs, count;
    kerf_cuda_graph *items;
} kerf_cuda_graphs;

enum {
    KERF_CUDA_GRAPH_LIMIT = 128,
    KERF_CUDA_PARTIAL_BYTES = 64 << 20,
    KERF_CUDA_SHARED_HEADS = 1024, /* the most whose tiles are shared among blocks in one launch */
    KERF_CUDA_DRAW_ROWS = 1024,
};

struct kerf_cuda {
    kerf_device device;
    char architecture[16], arithmetic[48];
    uint32_t capability; /* 86 is compute capability 8.6 */
    bool hopper;         /* it runs the sm_90a kernels, and otherwise those for any card */
    uint64_t revision;
    uint64_t memory_limit; /* or 0 */

    kerf_cuda_driver driver; /* never opened by a device that only plans and compiles */
    int card;
    void *context, *stream;
    kerf_error fault; /* of a call that cannot return one; the next run does */

    kerf_arena arena;
    const char *bundle_path;
    kerf_cuda_kernel *kernels, *stamp, *draw, *read_memory, *multiply_add;
    bool unbuilt; /* some kernel is */

    const kerf_graph *graph;
    kerf_cuda_memory packed;
    kerf_cuda_address *weights, *frequencies; /* by index in the graph; NULL before loading */

    kerf_dtype kv_type;
    kerf_workspace workspace;
    uint64_t serial, workspace_serial;
    kerf_cuda_memory arenas[KERF_SECTION_COUNT], pages, slots, table, partials, arrivals, stamps;
    uint32_t *words;         /* the table, as the host makes it */
    void *row;               /* pinned: what `read` returns, or the stamps */
    int32_t *drawn;          /* pinned: the card writes tokens here */
    kerf_cuda_memory tokens; /* and here, for a body that is queued before they are read */
    kerf_cuda_memory masks;  /* of a step's draws */
    uint64_t *staged_masks;  /* pinned */
    void *draws_ended;       /* an event */
    kerf_place body_output;

    kerf_cuda_graphs graphs[KERF_CUDA_GRAPH_LIMIT];
    uint32_t next_graph;
};

/* `name` is "cuda" or "cuda:N"; or a fingerprint such as "cuda_sm90a", for a device that only plans and compiles. */
kerf_status kerf_cuda_open(kerf_device **out, const char *name, const kerf_device_options *options, kerf_error *err);

/* Writes up to `capacity`, and returns how many cards there are. */
size_t kerf_cuda_devices(kerf_identity *out, size_t capacity);

/* The interned name of the one provider. */
extern const char kerf_cuda_source[];

/* identity.c */
kerf_status kerf_cuda_identify(kerf_cuda *cuda, uint32_t index, kerf_error *err);
kerf_status kerf_cuda_imagine(kerf_cuda *cuda, const char *fingerprint, kerf_error *err);

/* memory.c. Claiming a card makes its context, and sets `free_bytes`. After that any thread may be the caller, so each
   op that uses the card enters first. */
kerf_status kerf_cuda_claim(kerf_cuda *cuda, kerf_error *err);
kerf_status kerf_cuda_enter(kerf_cuda *cuda, kerf_error *err);
kerf_status kerf_cuda_await(const kerf_cuda *cuda, kerf_error *err);
kerf_status kerf_cuda_allocate(kerf_cuda *cuda, kerf_cuda_memory *memory, size_t size, const char *what,
                               kerf_error *err);
void kerf_cuda_free(kerf_cuda *cuda, kerf_cuda_memory *memory);
kerf_status kerf_cuda_allocate_host(kerf_device *device, void **out, size_t bytes, kerf_error *err);
void kerf_cuda_free_host(kerf_device *device, void *memory);
kerf_cuda_rows kerf_cuda_rows_of(const kerf_cuda *cuda, const kerf_plan *plan, uint32_t node);
size_t kerf_cuda_page_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t group, kerf_dtype kv_type);
kerf_cuda_rows kerf_cuda_cache(const kerf_cuda *cuda, const kerf_graph *graph, uint32_t cache);
size_t kerf_cuda_slot_bytes(const kerf_device *device, const kerf_graph *graph);
kerf_cuda_rows kerf_cuda_slots(const kerf_cuda *cuda, const kerf_graph *graph, uint32_t state);
kerf_status kerf_cuda_reserve(kerf_device *device, const kerf_workspace *workspace, kerf_dtype kv_type,
                              kerf_error *err);

/* load.c */
size_t kerf_cuda_weight_bytes(const kerf_device *device, const kerf_weight *weight);
kerf_status kerf_cuda_load(kerf_device *device, const kerf_graph *graph, const kerf_observer *observer,
                           kerf_error *err);

/* code.c. A kernel is asked for by its constants and its file, and built later with all that are missing. */
kerf_status kerf_cuda_ask(kerf_cuda_kernel **out, kerf_cuda *cuda, const kerf_buffer *constants, const char *file,
                          uint32_t shared_bytes, kerf_error *err);
kerf_status kerf_cuda_check_build(kerf_device *device, kerf_error *err);
kerf_status kerf_cuda_build(kerf_device *device, const kerf_observer *observer, kerf_error *err);

/* program.c */
kerf_status kerf_cuda_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                              kerf_error *err);
kerf_status kerf_cuda_bind(kerf_cuda *cuda, kerf_cuda_program *program, kerf_error *err);

/* table.c */
size_t kerf_cuda_table_bytes(const kerf_workspace *workspace, uint32_t groups);
size_t kerf_cuda_masks_bytes(uint32_t vocabulary);
kerf_status kerf_cuda_send_step(kerf_cuda *cuda, const kerf_plan *plan, const kerf_step *step, kerf_error *err);

/* repeats.c. A regular step's launches depend on nothing but the number of its runs, which goes to `runs`, or 0 does
   if they do not depend on that either. Issuing adds to `issued`. */
kerf_status kerf_cuda_check_repeats(const kerf_rule *rule, bool has_state, kerf_error *err);
bool kerf_cuda_is_regular(uint32_t *runs, const kerf_plan *plan, const kerf_step *step);
kerf_status kerf_cuda_issue(kerf_issued *issued, const kerf_cuda *cuda, const kerf_cuda_program *program,
                            const kerf_step *step, uint32_t group, bool overlaps, kerf_error *err);

static inline uint32_t kerf_cuda_snapshots_of(const kerf_span *span) {
    return span->slots.snapshots && !span->slots.carried ? span->rows - 1 : 0;
}

/* run.c */
kerf_status kerf_cuda_start(const kerf_cuda *cuda, const kerf_cuda_launch *launch, bool overlaps, kerf_error *err);
kerf_status kerf_cuda_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                             kerf_group_range range, kerf_error *err);
const void *kerf_cuda_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row);
kerf_status kerf_cuda_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                            kerf_error *err);
kerf_status kerf_cuda_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                          const void *from, kerf_error *err);
void kerf_cuda_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows);
void kerf_cuda_drop_graphs(kerf_cuda *cuda);

/* services.c */
kerf_status kerf_cuda_ask_services(kerf_cuda *cuda, kerf_error *err);
kerf_status kerf_cuda_draw_tokens(kerf_cuda *cuda, kerf_cuda_rows logits, uint32_t vocabulary, const kerf_step *step,
                                  kerf_error *err);
kerf_status kerf_cuda_wait(kerf_device *device, const kerf_step *step, kerf_error *err);
kerf_status kerf_cuda_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err);

#endif
