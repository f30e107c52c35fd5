/* The backend interface. One thread at a time uses a device. */
#ifndef KERF_DEVICE_DEVICE_H
#define KERF_DEVICE_DEVICE_H

#include <string.h>

#include "base/thread_pool.h"
#include "circuit/lora.h"
#include "circuit/shard_tensors.h"
#include "plan/step.h"

typedef struct kerf_device kerf_device;

/* The arithmetic that the CPU's scalar kernels define. Raise the version with any change that moves a bit of it. */
#define KERF_UNIVERSAL "universal-2"

/* Which arithmetic the user asked for. */
typedef enum { KERF_ARITHMETIC_AUTO, KERF_ARITHMETIC_UNIVERSAL, KERF_ARITHMETIC_NATIVE } kerf_arithmetic_choice;

/* A plan with its kernels, ready to run. It is the head of a backend's own struct. */
typedef struct {
    const kerf_plan *plan;
} kerf_program;

/* Groups [first, first + count) of a plan, with no transfer among them but a joined device's all_gathers. A step's
   ranges are submitted in order, and the first starts at group 0, even if it is empty. */
typedef struct {
    uint32_t first, count;
    bool is_isolated; /* for tuning and tests: a step of only these groups, on whatever the arena holds */
} kerf_group_range;

static inline kerf_group_range kerf_isolated_groups(uint32_t first, uint32_t count) {
    return (kerf_group_range){first, count, .is_isolated = true};
}

/* One of the kernels that can do a problem. */
typedef struct {
    kerf_pick pick;
    const char *name;
    double estimated_ns;
    bool is_reference; /* the scalar contract */
    bool differs;      /* its bits are not the reference's; only families of `differs` rules have such siblings */
} kerf_sibling;

enum { KERF_SIBLING_LIMIT = 32, KERF_DEVICE_ADAPTERS = 256, KERF_JOIN_LIMIT = 16 };

static inline size_t kerf_wire_stride(uint32_t width) { return kerf_round_up(width * sizeof(float), 64); }

/* The first rows of a stored f32 node. */
typedef struct {
    const kerf_program *program;
    uint32_t node;
} kerf_node_rows;

/* Some experts' outputs of a partial node, in memory of `allocate_host`. A choice's number is row * top_k + rank. */
typedef struct {
    uint32_t width, count; /* within the limits below */
    uint32_t *numbers;
    float *values;
} kerf_parts;

enum { KERF_PART_LIMIT = 4096, KERF_PARTS_BYTES = 16 << 20 };

typedef struct {
    /* These need nothing loaded. Every graph is one lowered for the device's target. */
    size_t (*siblings)(const kerf_device *device, const kerf_problem *problem, kerf_sibling out[KERF_SIBLING_LIMIT]);
    size_t (*cache_bytes)(const kerf_cache *cache, kerf_dtype kv_type); /* its part of a KV page */
    size_t (*state_bytes)(const kerf_state *state);                     /* its part of a slot */
    /* Whether it has a kernel for a node of any graph. The CPU runs the others, which moves no bit. NULL if that would,
       and a model with such a node is refused. */
    bool (*has_kernel)(const kerf_graph *graph, const kerf_node *node);
    /* Measures the rates of reading memory, in bytes a second, and of f32 arithmetic, in operations a second. */
    kerf_status (*peaks)(kerf_device *device, double *bandwidth, double *flops, kerf_error *err);
    /* Changes `threads`, which no program depends on. */
    kerf_status (*set_threads)(kerf_device *device, uint32_t threads, kerf_error *err);

    /* Fails if `build` is sure to, so that no weights are loaded in vain. May be NULL. */
    kerf_status (*check_build)(kerf_device *device, kerf_error *err);
    /* First, and again after they are released. Makes room for the weights of `device->graph`, one after another. Their
       addresses change only between a release and the next `reserve`. */
    kerf_status (*allocate_weights)(kerf_device *device, size_t bytes, kerf_error *err);
    /* A device has one of these two. The host packs a weight in place, or else uploads parts of it from memory of
       `allocate_host`. An upload first waits for all earlier work, and may return before it has read `from`. */
    uint8_t *(*map_weight)(kerf_device *device, uint32_t index);
    kerf_status (*upload_weight)(kerf_device *device, uint32_t index, size_t offset, const void *from, size_t bytes,
                                 kerf_error *err);
    /* Replaces any earlier workspace, and so its pages' contents. Programs stay valid if it holds their arenas. */
    kerf_status (*reserve)(kerf_device *device, const kerf_workspace *workspace, kerf_dtype kv_type, kerf_error *err);
    /* Frees the workspace, and with `weights` those too. Programs are valid again once both are back. */
    kerf_status (*release)(kerf_device *device, bool weights, kerf_error *err);
    /* Gives an adapter's number, from 1 to KERF_DEVICE_ADAPTERS, the factors of each linear node of the device's graph.
       With no `factors` it frees them, as the caller must after a failure. Any thread may call it, even during a step
       whose spans lack that number. */
    kerf_status (*set_adapter)(kerf_device *device, uint32_t number, const kerf_lora_factors *factors, uint32_t count,
                               kerf_error *err);
    size_t (*adapter_bytes)(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count); /* likewise */
    /* Binds a plan's launches. The program lives in `arena`, and the plan must outlive it. */
    kerf_status (*compile)(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                           kerf_error *err);
    /* Makes the code that the programs so far need, which their first run would otherwise wait for. May be NULL. */
    kerf_status (*build)(kerf_device *device, const kerf_observer *observer, kerf_error *err);

    /* Starts some of a step's groups. It may return before they end, and leave their failure to a later call. */
    kerf_status (*submit)(kerf_device *device, const kerf_program *program, const kerf_step *step,
                          kerf_group_range range, kerf_error *err);
    /* Waits for all that was submitted; NULL if `submit` always finishes the work. `step` may be NULL. If it is an
       epilogue with `draws`, this waits only for its tokens, and writes them to `drawn`. Before that wait the next body
       may be submitted with no `tokens`: row i takes the token of the epilogue's row i, or any if that is -1. The
       epilogue's rows can still be read. */
    kerf_status (*wait)(kerf_device *device, const kerf_step *step, kerf_error *err);
    /* One row of a stored node's output, in host memory, valid until the next call that takes the device. */
    const void *(*read)(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row);

    /* Copy a stored f32 node's first rows to and from host memory, where they lie kerf_wire_stride apart. Both follow
       the ranges submitted so far, and are done with the host's memory when they return. */
    kerf_status (*fetch)(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                         kerf_error *err);
    kerf_status (*put)(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, const void *from,
                       kerf_error *err);
    /* A universal GPU's, for working beside the host. A fetch to memory of `allocate_host` is started, and later
       awaited with all earlier ones, but not with what was submitted since. Parts are read only when their turn comes.
     */
    kerf_status (*start_fetch)(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                               kerf_error *err);
    kerf_status (*await_fetch)(kerf_device *device, kerf_error *err);
    kerf_status (*put_parts)(kerf_device *device, const kerf_program *program, uint32_t node, const kerf_parts *parts,
                             kerf_error *err);
    /* Sets `upload_bytes_a_ns`, if the card is here and has a few megabytes free. NULL if it uploads no weights. */
    void (*time_uploads)(kerf_device *device);
    /* A fetch and a put in one, within the device, which only queues it. The two are of one width, and in different
       sections. May be NULL. */
    kerf_status (*copy)(kerf_device *device, kerf_node_rows to, kerf_node_rows from, uint32_t rows, kerf_error *err);
    /* Lets up to KERF_JOIN_LIMIT devices that all have this function, one for each share, run the all_gathers of
       `specs` as launches. Each then waits there for the others, so all must be given every step. May be NULL. */
    kerf_status (*join)(kerf_device *const *devices, const kerf_shard_spec *specs, kerf_shares shares, kerf_error *err);
    /* For a joined device: makes all that submitting the whole program for this step would have to, and runs nothing.
     */
    kerf_status (*prepare)(kerf_device *device, const kerf_program *program, const kerf_step *step, kerf_error *err);
    /* Host memory that every device of the backend copies fastest, to be freed before this one closes. May be NULL. */
    kerf_status (*allocate_host)(kerf_device *device, void **out, size_t bytes, kerf_error *err);
    void (*free_host)(kerf_device *device, void *memory);

    /* For checking kernels: sets every byte of a stored node's rows to 0xff, which is NaN in every float type. */
    void (*poison)(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows);

    void (*close)(kerf_device *device);
} kerf_device_ops;

/* A weight that a GPU keeps in the host's memory, and copies to a buffer of its own in each step that reads it. */
typedef struct {
    size_t bytes;               /* 0 if the weight stays on the card */
    size_t offset, host_offset; /* in the buffer, where weights of different groups may overlap; and on the host */
    /* If not NULL, the card holds some of its experts, each `frame_offset` into a frame, and these are their frames. A
       partial node leaves the others out, and any other node streams them. */
    const uint32_t *frames;
    size_t frame_offset;
} kerf_streamed_weight;

#define KERF_NO_FRAME UINT32_MAX

typedef struct {
    const kerf_streamed_weight *items; /* for the first `count` weights of a device's graph */
    uint32_t count;
    size_t buffer_bytes, host_bytes;
    const size_t *frame_bytes; /* a frame holds all the matrices of one expert */
    uint32_t frame_count;
    bool have_moved;     /* set between steps, once `frames` have changed */
    bool reads_cold;     /* once it is loaded: its kernels can read cold experts over the link */
    uint32_t cold_share; /* set between steps, only if they can: of KERF_COLD_SHARES, and at most half */
} kerf_streamed_weights;

enum { KERF_COLD_SHARES = 256 };

/* Whether the card does the nth cold choice, counted from 1, in a step of one row. It takes one more whenever it would
   then end before the host would have, if `cold_share` is its part of their two speeds. */
static inline bool kerf_card_takes(const kerf_streamed_weights *streamed, uint32_t nth) {
    return (nth + 1) * streamed->cold_share / KERF_COLD_SHARES > nth * streamed->cold_share / KERF_COLD_SHARES;
}

struct kerf_device {
    const kerf_device_ops *ops;
    kerf_identity identity;
    kerf_target target;
    const kerf_graph *graph; /* NULL until it is loaded */
    uint32_t page_positions; /* positions a KV page */
    uint32_t threads;
    kerf_thread_pool *pool; /* of those threads; NULL if steps use only the caller's */
    uint64_t memory_bytes;  /* all that it may use, counting container limits; the same on every start */
    /* What other programs had left of a card when it opened. It is UINT64_MAX for a CPU, whose memory is taken only as
       it is used, and for a card that is not here. */
    uint64_t free_bytes;
    uint64_t margin_bytes; /* of `free_bytes`, which defaults leave for other programs to grow into */
    bool uses_host_memory; /* a CPU, or an integrated card */
    bool reserves_at_once; /* its KV pool takes all its memory from the start, and not as pages fill */
    /* If a step with prompts leaves a row that decodes to a few cores: its time for a position in one layer. Else 0. */
    double lone_row_ns;
    bool only_compiles;               /* a fingerprint opened it, and no such device is here */
    const char *warning;              /* for whoever runs a model on it; or NULL */
    uint64_t launches, copies;        /* counted as programs run */
    bool draws;                       /* tokens from its own logits */
    const kerf_device_scores *scores; /* by row, of the draws that were last waited for */
    kerf_streamed_weights streamed;   /* set before loading, on a device that uploads its weights */
    bool uploads_beside;              /* the copies of those run beside its launches */
    double upload_bytes_a_ns;         /* the rate of those copies; a usual one until it is timed */
    uint64_t streamed_bytes;          /* counted as programs run */
    bool plain_launches;              /* set to keep a GPU from recording and overlapping its launches */
};

typedef struct {
    const char *name; /* "auto" or NULL, a backend, BACKEND:N, or a GPU's fingerprint to plan and compile for */
    const char *isa;  /* the highest instruction set that CPU kernels may use; NULL for the machine's */
    uint32_t threads; /* 0 for the physical cores that the affinity mask and the container's quota allow */
    const kerf_observer *observer;
    const char *bundle_path;           /* looked in for compiled code before the store; or NULL */
    uint64_t gpu_memory_bytes;         /* the most that a card counts as having; or 0 */
    kerf_thread_pools *thread_pools;   /* where a CPU gets its threads, which must outlive it; NULL for its own */
    kerf_arithmetic_choice arithmetic; /* a device that lacks it is refused */
} kerf_device_options;

/* NULL is "auto". */
kerf_status kerf_arithmetic_find(kerf_arithmetic_choice *out, const char *name, kerf_error *err);

static inline bool kerf_device_is_universal(const kerf_device *device) {
    return strcmp(device->target.arithmetic.name, KERF_UNIVERSAL) == 0;
}

/* Whether two identities, of any backends, are one card. */
bool kerf_is_same_card(const kerf_identity *a, const kerf_identity *b);

/* Whether the name leaves the choice to kerf. */
bool kerf_device_is_auto(const char *name);

kerf_status kerf_device_open(kerf_device **out, const kerf_device_options *options, kerf_error *err);

/* Opens the cards that "auto" takes, and returns their count. `why` gets the first reason for leaving one out, or for
   there being none; that has the status KERF_E_IO on a machine with no driver or no card. */
uint32_t kerf_gpus_open(kerf_device **out, uint32_t capacity, const kerf_device_options *options, kerf_error *why);

/* If `name` is auto or a GPU backend's, and there are such cards, writes the name of card `turn` modulo their count. */
bool kerf_gpu_for_turn(char *out, size_t capacity, const char *name, kerf_arithmetic_choice arithmetic, size_t turn);

/* The values of `isa` that this machine can run, from "portable" up. Returns their count. */
enum { KERF_ISA_LIMIT = 8 };
size_t kerf_device_isas(const char *out[KERF_ISA_LIMIT]);

/* Sizes need nothing loaded. A page holds all the caches of one group, and a slot all the states. */
static inline size_t kerf_device_weight_bytes(const kerf_device *device, const kerf_weight *weight) {
    return device->target.arithmetic.weights.bytes(weight);
}
static inline size_t kerf_device_expert_bytes(const kerf_device *device, const kerf_weight *stack) {
    return device->target.arithmetic.weights.offset(stack, kerf_weight_rows_each(stack));
}
size_t kerf_device_page_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t group, kerf_dtype kv_type);
size_t kerf_device_slot_bytes(const kerf_device *device, const kerf_graph *graph);

static inline bool kerf_weight_is_packed(const kerf_weight_layout *layout, const kerf_weight *weight) {
    return weight->use == KERF_WEIGHT_MATRIX || (weight->use == KERF_WEIGHT_TABLE && layout->packs_tables);
}

/* Packs a whole matrix, on the calling thread. */
kerf_status kerf_weight_pack(uint8_t *to, const kerf_weight_layout *layout, const kerf_weight *weight, kerf_error *err);

/* Allocates the graph's weights and writes them all, once. The graph must outlive the device. */
kerf_status kerf_device_load(kerf_device *device, const kerf_graph *graph, const kerf_observer *observer,
                             kerf_error *err);

/* Gives the loaded weights from `first` on the values of `weights`, which have their types and shapes. Programs stay
   valid. A failure may leave some of the weights part written. */
kerf_status kerf_device_write_weights(kerf_device *device, uint32_t first, const kerf_weight *weights, uint32_t count,
                                      const kerf_observer *observer, kerf_error *err);

/* Reads and converts the weights as writing them would, and keeps nothing. It also fails on a value that is not finite.
   Any thread may call it, even during a step. */
kerf_status kerf_device_check_weights(const kerf_device *device, const kerf_weight *weights, uint32_t count,
                                      const kerf_observer *observer, kerf_error *err);

/* Submits the groups, and waits for them. */
kerf_status kerf_device_run(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err);

#endif
