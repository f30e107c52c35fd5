/* What all GPU backends share: memory, weight upload, the code cache, and recording and replaying a step's launches.
   A backend's struct starts with a kerf_gpu, and the backend supplies a kerf_gpu_ops and its kernels. */
#ifndef KERF_DEVICE_GPU_GPU_H
#define KERF_DEVICE_GPU_GPU_H

#include "device/device.h"

typedef struct kerf_gpu kerf_gpu;
typedef unsigned long long kerf_gpu_address;

typedef struct kerf_gpu_memory {
    kerf_gpu_address address;
    size_t size;
    struct kerf_gpu_memory *next; /* the next piece, if all is too large for one allocation */
} kerf_gpu_memory;

/* Rows, pages or slots, each `stride` bytes after the last. */
typedef struct {
    kerf_gpu_address address, stride;
} kerf_gpu_rows;

/* One kernel with its constants. All launches with that source share it. */
typedef struct kerf_gpu_kernel {
    struct kerf_gpu_kernel *next;
    char key[40]; /* of its code in the store */
    const char *source;
    uint32_t shared_bytes;
    bool built;
    void *module, *function; /* the backend's */
} kerf_gpu_kernel;

typedef struct {
    kerf_program head;
    uint64_t serial;           /* names it among the recordings */
    uint64_t workspace_serial; /* of the addresses in its launches */
    char *launches;            /* the backend's, one for each group */
    bool streams;              /* some group reads a streamed weight */
} kerf_gpu_program;

enum { KERF_GPU_RECORDED_PROGRAMS = 128, KERF_GPU_DRAW_ROWS = 1024 };

/* All work goes on one queue, in order. Any thread may be the caller, so `enter` comes before the others. */
typedef struct {
    const char *name;       /* for messages */
    kerf_device_ops device; /* only those that need nothing loaded, join, allocate_host, free_host and close */
    kerf_status (*enter)(kerf_gpu *gpu, kerf_error *err);

    kerf_status (*allocate)(kerf_gpu *gpu, kerf_gpu_address *out, size_t bytes, kerf_error *err);
    void (*free)(kerf_gpu *gpu, kerf_gpu_address address);
    void (*count_memory)(kerf_gpu *gpu, size_t *free_bytes, size_t *total_bytes);
    /* Makes what the backend's own kernels need, before the first workspace. It is called again if that fails. */
    kerf_status (*allocate_scratch)(kerf_gpu *gpu, kerf_error *err);
    /* An upload reads memory from `allocate_host` when its turn comes, and copies any other before it returns. */
    kerf_status (*upload)(kerf_gpu *gpu, kerf_gpu_address to, const void *from, size_t bytes, kerf_error *err);
    kerf_status (*download)(kerf_gpu *gpu, void *to, kerf_gpu_address from, size_t bytes, kerf_error *err);
    kerf_status (*copy)(kerf_gpu *gpu, kerf_gpu_address to, kerf_gpu_address from, size_t bytes,
                        kerf_error *err); /* may be NULL */
    kerf_status (*fill)(kerf_gpu *gpu, kerf_gpu_address to, uint8_t value, size_t bytes, kerf_error *err);
    kerf_status (*await)(kerf_gpu *gpu, kerf_error *err); /* all that is queued */
    bool maps_host_memory; /* kernels can read memory from `allocate_host`, at the host's addresses */
    /* Notes the downloads so far, and waits for the last noted. Both are NULL if a download ends before it returns. */
    kerf_status (*note_downloads)(kerf_gpu *gpu, kerf_error *err);
    kerf_status (*await_downloads)(kerf_gpu *gpu, kerf_error *err);
    /* An upload on a second queue, which starts after all that is queued on the first. It makes `*mark` if that is
       NULL. What is queued after `await_mark` waits for the mark's last upload, as `free_mark` itself does. All may be
       NULL. */
    kerf_status (*upload_beside)(kerf_gpu *gpu, void **mark, kerf_gpu_address to, const void *from, size_t bytes,
                                 kerf_error *err);
    kerf_status (*await_mark)(kerf_gpu *gpu, void *mark, kerf_error *err);
    void (*free_mark)(kerf_gpu *gpu, void *mark);

    /* Compiling needs no card, and threads may compile at once. `name` gets the compiler's, with its version. */
    kerf_status (*open_compiler)(kerf_gpu *gpu, const char **name, kerf_error *err);
    kerf_status (*compile)(const kerf_gpu *gpu, kerf_buffer *code, const char *source, kerf_error *err);
    kerf_status (*install)(kerf_gpu *gpu, kerf_gpu_kernel *kernel, const void *code, size_t bytes, kerf_error *err);

    /* Makes a group's launch, of `launch_bytes`, with the workspace's addresses, and asks for its kernel. */
    size_t launch_bytes;
    kerf_status (*bind)(kerf_gpu *gpu, void *launch, const kerf_plan *plan, uint32_t group, kerf_error *err);
    /* The step table holds all that changes between two runs of a program, in the layout that the kernels read.
       `write_table` fills `host_table` and `host_masks`, and sets the bytes that it used of each. */
    size_t (*table_capacity)(const kerf_workspace *workspace, const kerf_graph *graph);
    kerf_status (*write_table)(kerf_gpu *gpu, size_t *table_bytes, size_t *mask_bytes, const kerf_plan *plan,
                               const kerf_step *step, kerf_error *err);
    /* A number on which the step's launches depend, so that it has a recording of its own. May be NULL. */
    uint32_t (*variant)(const kerf_plan *plan, const kerf_step *step);
    /* Queues a group's launches and copies, and adds them to `issued`. If it `overlaps`, it may start before the group
       before it ends. Group g writes stamps[g], the time at which that group ended; `stamp` only writes the stamp. */
    kerf_status (*issue)(kerf_gpu *gpu, kerf_issued *issued, const void *launch, const kerf_rule *rule,
                         const kerf_step *step, bool overlaps, kerf_error *err);
    /* Likewise for an all_gather, on a device that has been joined. */
    kerf_status (*all_gather)(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, bool overlaps, kerf_error *err);
    kerf_status (*stamp)(kerf_gpu *gpu, kerf_gpu_address to, kerf_error *err);
    bool stamps_on_demand; /* groups write stamps only in a step that is timed, which is then not replayed */
    /* Queues the table's draws, which write `tokens`, `drawn` and `scores`. `await_draws` waits for nothing queued
       later. If both are NULL, the host draws. */
    kerf_status (*draw)(kerf_gpu *gpu, kerf_gpu_rows logits, uint32_t rows, uint32_t vocabulary, kerf_error *err);
    kerf_status (*await_draws)(kerf_gpu *gpu, kerf_error *err);

    /* What is issued between the first two is recorded, and not run. With no `out`, the recording is discarded. */
    kerf_status (*begin_recording)(kerf_gpu *gpu, kerf_error *err);
    kerf_status (*end_recording)(kerf_gpu *gpu, void **out, kerf_error *err);
    kerf_status (*replay)(kerf_gpu *gpu, void *recording, kerf_error *err);
    void (*free_recording)(kerf_gpu *gpu, void *recording);
} kerf_gpu_ops;

/* A program's recordings for steps of `runs` runs and one variant, each under the first group of its range. */
typedef struct {
    uint64_t serial;
    uint32_t runs, variant, count;
    struct kerf_gpu_recording *items;
} kerf_gpu_recordings;

typedef struct {
    kerf_gpu_memory buffer;
    uint8_t *host;       /* the streamed weights, packed */
    bool is_pinned;      /* else `host` is from malloc */
    void **marks;        /* of each one's last upload */
    uint32_t next_group; /* the step's first whose weights are not yet on their way */
} kerf_gpu_streaming;

/* A scattered weight's address is that of two tables of its experts' addresses. In the first, a cold expert lies in the
   streaming buffer. In the second it lies on the host, and is marked by this bit. */
enum { KERF_GPU_COLD = 1 };

typedef struct {
    kerf_gpu_memory memory, tables;
    kerf_gpu_address *addresses; /* of each frame */
    kerf_gpu_address *host_tables;
    kerf_gpu_kernel *put_parts; /* asked for with the first partial node */
} kerf_gpu_frames;

struct kerf_gpu {
    kerf_device device;
    kerf_device_ops device_ops;
    const kerf_gpu_ops *ops;
    kerf_error fault; /* of a call that cannot return one; the next kerf_gpu_enter does */
    kerf_arena arena;

    uint64_t revision;    /* the backend sets these: a hash of its kernels' files and compiler options, */
    const char *preamble; /* and the start of every kernel's source */
    const char *bundle_path;
    kerf_gpu_kernel *kernels;
    bool has_unbuilt_kernels;

    size_t largest_allocation;
    kerf_gpu_memory packed;
    kerf_gpu_address *weights, *frequencies; /* by index in the graph; NULL before loading */
    kerf_gpu_streaming streaming;
    kerf_gpu_frames frames;

    kerf_dtype kv_type;
    kerf_workspace workspace;
    uint64_t serial, workspace_serial;
    kerf_gpu_memory arenas[KERF_SECTION_COUNT], pages, slots, table, masks, stamps;
    kerf_gpu_address *caches, *states; /* by index in the graph: its first page or slot; NULL before any workspace */
    kerf_gpu_memory tokens;            /* the last draws, for a body that is queued before the host has read them */
    uint32_t *host_table;
    uint64_t *host_masks; /* and changes of logits. This and the next three are from `allocate_host` */
    void *row;            /* what `read` returns, or the stamps */
    kerf_device_scores *scores;
    int32_t *drawn;
    kerf_place body_output;

    kerf_gpu_recordings recordings[KERF_GPU_RECORDED_PROGRAMS];
    uint32_t next_recordings;
};

/* gpu.c. A zeroed GPU is initialized first. Finishing it frees all that this layer made, on an idle queue. */
kerf_status kerf_gpu_init(kerf_gpu *gpu, const kerf_gpu_ops *ops, const kerf_device_options *options, kerf_error *err);
void kerf_gpu_finish(kerf_gpu *gpu);
/* The N of a device's name, whose `rest` after the backend's is ":N" or empty. */
kerf_status kerf_gpu_read_index(uint32_t *out, const char *name, const char *rest, kerf_error *err);

/* memory.c. Allocating keeps memory that already has the size; `what` names it in an error. */
kerf_status kerf_gpu_enter(kerf_gpu *gpu, kerf_error *err);
kerf_status kerf_gpu_allocate(kerf_gpu *gpu, kerf_gpu_memory *memory, size_t size, const char *what, kerf_error *err);
/* Lays items one after another, in as few pieces as the device allows. `items` has their sizes, and gets their
 * addresses. */
kerf_status kerf_gpu_allocate_items(kerf_gpu *gpu, kerf_gpu_memory *memory, kerf_gpu_address *items, size_t count,
                                    const char *what, kerf_error *err);
void kerf_gpu_free(kerf_gpu *gpu, kerf_gpu_memory *memory);
kerf_status kerf_gpu_allocate_workspace(kerf_gpu *gpu, const kerf_workspace *workspace, kerf_error *err);
kerf_gpu_rows kerf_gpu_rows_of(const kerf_gpu *gpu, const kerf_plan *plan, uint32_t node);
kerf_gpu_rows kerf_gpu_pages_of(const kerf_gpu *gpu, const kerf_graph *graph, uint32_t cache);
kerf_gpu_rows kerf_gpu_slots_of(const kerf_gpu *gpu, const kerf_graph *graph, uint32_t state);

/* code.c. A kernel is asked for by its constants and its file, and built later with all that are missing. */
kerf_status kerf_gpu_ask(kerf_gpu_kernel **out, kerf_gpu *gpu, const kerf_buffer *constants, const char *file,
                         uint32_t shared_bytes, kerf_error *err);
kerf_status kerf_gpu_check_build(kerf_device *device, kerf_error *err);
kerf_status kerf_gpu_build(kerf_device *device, const kerf_observer *observer, kerf_error *err);

/* streaming.c. Allocating gives the streamed weights their addresses. */
kerf_status kerf_gpu_allocate_streamed(kerf_gpu *gpu, kerf_error *err);
void kerf_gpu_free_streamed(kerf_gpu *gpu);
uint8_t *kerf_gpu_streamed_weight(const kerf_gpu *gpu, uint32_t weight); /* on the host; NULL if it is not streamed */
void kerf_gpu_time_uploads(kerf_device *device);
bool kerf_gpu_plan_streams(const kerf_gpu *gpu, const kerf_plan *plan);
/* Queues the copies that can start once the groups before `group` are queued. */
kerf_status kerf_gpu_stream_ahead(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, kerf_error *err);
/* Cuts a range to its first groups that read no streamed weight, or else to its first, and then has that wait for its.
 */
kerf_status kerf_gpu_await_streamed(kerf_group_range *range, kerf_gpu *gpu, const kerf_plan *plan, kerf_error *err);

/* frames.c. Allocating follows that of the streamed weights. Filling queues the copies of the experts that have moved,
   or whose weight was forgotten because it is being written. */
static inline bool kerf_gpu_is_scattered(const kerf_gpu *gpu, uint32_t weight) {
    return weight < gpu->device.streamed.count && gpu->device.streamed.items[weight].frames;
}
kerf_status kerf_gpu_allocate_frames(kerf_gpu *gpu, kerf_error *err);
void kerf_gpu_free_frames(kerf_gpu *gpu);
void kerf_gpu_forget_frames(kerf_gpu *gpu, uint32_t weight);
kerf_status kerf_gpu_fill_frames(kerf_gpu *gpu, kerf_error *err);
kerf_gpu_address kerf_gpu_weight_of(const kerf_gpu *gpu, const kerf_node *node, uint32_t index); /* for its kernel */

/* submit.c */
kerf_status kerf_gpu_bind(kerf_gpu *gpu, kerf_gpu_program *program, kerf_error *err);
kerf_status kerf_gpu_upload_step(kerf_gpu *gpu, const kerf_plan *plan, const kerf_step *step, kerf_error *err);
kerf_status kerf_gpu_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err);
kerf_status kerf_gpu_prepare(kerf_device *device, const kerf_program *program, const kerf_step *step, kerf_error *err);
void kerf_gpu_drop_recordings(kerf_gpu *gpu);

#endif
