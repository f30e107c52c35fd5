/* The executor: a model's graph on its devices, with the weights, plans and memory to run any step. It knows nothing of
   requests, and one thread at a time uses it. Open it, add any guests, prepare it, and then run steps. */
#ifndef KERF_EXECUTOR_EXECUTOR_H
#define KERF_EXECUTOR_EXECUTOR_H

#include "circuit/shard_tensors.h"
#include "executor/placement.h"
#include "executor/shard.h"
#include "kv/sequence.h"

typedef struct kerf_executor kerf_executor;

/* What differs between an executor in one process and one on several ranks. */
typedef struct {
    /* Opens the shards' devices, gives each its graph, and sets `owners` and `placement`. */
    kerf_status (*place)(kerf_executor *executor, const kerf_engine_options *options, const kerf_observer *observer,
                         kerf_error *err);
    /* Sizes each shard's workspace for its plans. */
    kerf_status (*fit)(kerf_executor *executor, kerf_error *err);
    /* Opens `link`, once the programs are compiled. */
    kerf_status (*connect)(kerf_executor *executor, kerf_error *err);
    kerf_status (*run)(kerf_executor *executor, kerf_section section, kerf_mode mode, kerf_step step, kerf_error *err);
    void (*close)(kerf_executor *executor); /* before it is freed; may be NULL */
} kerf_executor_ops;

/* What opening takes beside the public options. */
typedef struct {
    kerf_device_context *shared;  /* another executor's, or NULL for a new one */
    bool reads_timings;           /* if not, picks are estimated, and no store or bundle is read */
    const struct kerf_head *head; /* as in kerf_graph_options */
    bool is_tower;                /* likewise */
    bool forgoes_streaming;       /* for lack of memory; layers are placed as if it did not */
} kerf_executor_setup;

/* Sets of modes, as bits. */
enum {
    KERF_PLAIN_MODES = 1 << KERF_MODE_PREFILL | 1 << KERF_MODE_DECODE | 1 << KERF_MODE_MULTI_SEQ,
    KERF_VERIFY_MODES = 1 << KERF_MODE_VERIFY | 1 << KERF_MODE_VERIFY_BATCH,
    KERF_DRAFT_MODES = 1 << KERF_MODE_PREFILL | 1 << KERF_MODE_DRAFT,
};

/* For steps that pass through a split by layers in microbatches. */
typedef struct {
    double break_even; /* as in kerf_microbatch_rows; 0 if steps stay whole */
    kerf_span *spans;  /* of one microbatch */
    char *hidden;      /* the body's output; NULL until steps may be cut */
    uint32_t skipped;  /* rows of the last body before those that the head still has */
} kerf_overlap;

/* Prefill steps of these rows run some of the host's nodes on cards, which are sent their weights. */
typedef struct {
    uint32_t least_rows, most_rows;
    uint8_t *owners;     /* as the executor's */
    bool shares_experts; /* the host does the cold experts, as in decoding; else they are streamed */
} kerf_streamed_range;

struct kerf_executor {
    /* Set by opening. */
    const kerf_executor_ops *ops;
    kerf_executor_setup setup;
    kerf_engine_options options; /* with defaults filled in, and without its pointers */
    kerf_arena arena;
    kerf_graph graph; /* the whole model, not lowered */
    uint8_t *owners;  /* the shard of each of its nodes; on a follower, the rank */
    kerf_shard *shards;
    kerf_shard *head; /* the shard with the epilogue */
    uint32_t shard_count;
    const char *placement; /* as in kerf_engine_info */
    const char *split;     /* likewise; NULL unless the shards are on ranks */
    bool may_use_cpu;      /* the options let what does not fit a GPU go to the CPU */
    bool chose_chunk;      /* the options left it to kerf, which then takes less of it while requests decode */
    uint32_t logit_rows;   /* the most of an epilogue */
    bool chose_devices;    /* the options left both the devices and their layers to kerf */
    /* If this process's devices each have some rows of every matrix: their shares, and the spec of each all_gather. The
       first is then the head, and the owner of every node. Else the count is 0. */
    kerf_shares row_shares;
    const kerf_shard_spec *gathers;
    bool is_joined; /* those devices run their all_gathers themselves */
    kerf_streaming streaming;
    kerf_streamed_range *streamed_ranges; /* by rising rows, with a graph each in a shard's `streamed` */
    uint32_t streamed_range_count;
    kerf_hot_experts hot;  /* the host has a copy of its layers' experts, which `owners` leaves out */
    kerf_shard *hot_shard; /* the card that owns those layers; NULL if there are none */

    /* What the next kerf_executor_prepare plans for. */
    kerf_policy policy;
    uint32_t modes;
    uint32_t image_rows; /* how far an image that cannot be cut may pass the most rows of a step */

    /* Set by preparing. */
    bool fits;
    uint32_t context, longest_context;
    uint64_t state_bytes;                    /* of one slot, on all shards together */
    uint32_t cache_pages[KERF_CACHE_GROUPS]; /* how far the prefix cache may fill each pool */
    kerf_link *link;                         /* NULL if no plan has transfers */
    kerf_overlap overlap;
    uint64_t graph_ns, plan_ns, weights_ns;

    /* For running. */
    const kerf_compiled *last[KERF_SECTION_COUNT]; /* the plans that the head ran last */
    bool is_adapted;                               /* a span of the last body had an adapter */
    bool reads_routes; /* set before a body whose routes will be fetched, which must then stay whole */
    const kerf_streamed_range *streamed; /* of the last body; NULL unless it streamed weights */
    kerf_tracer tracer;                  /* off while `ran` is NULL */
    uint64_t *group_ns;                  /* room for the times of any plan's groups */
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define KERF_EACH_SHARD(shard, executor)                                                                         \
    for (kerf_shard *shard = (executor)->shards; shard && shard != (executor)->shards + (executor)->shard_count; \
         shard++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Builds the graph, places it on this process's devices, and reads the picks. `*out` is set even on failure, so that
   the caller can see which devices were tried, and the caller frees it. */
kerf_status kerf_executor_open(kerf_executor **out, const kerf_checkpoint *checkpoint,
                               const kerf_engine_options *options, kerf_executor_setup setup, kerf_error *err);

/* Accepts NULL. */
void kerf_executor_free(kerf_executor *executor);

/* Before the first preparing: lowers `graph` for the head's device, which then plans it for steps within `limits`. */
kerf_status kerf_executor_add_guest(const kerf_guest **out, kerf_executor *executor, const kerf_graph *graph,
                                    const kerf_step_limits *limits, kerf_error *err);

/* Likewise, after any adapters are planned for: lets a body in KERF_MODE_PREFILL have the `inputs` that
   kerf_graph_add_images names. An image has at most `most_tokens` rows. */
kerf_status kerf_executor_plan_images(kerf_executor *executor, const struct kerf_tower *tower, uint32_t most_tokens,
                                      kerf_error *err);

/* Builds every plan with its shard's picker, and fits the KV pages to the memory that is left. Unless the options say
   only to plan, it then loads the weights, once, and compiles. The pages' contents are lost. After a failure no step
   may run until a call succeeds. */
kerf_status kerf_executor_prepare(kerf_executor *executor, const kerf_observer *observer, kerf_error *err);

/* Logs a warning if any of the user's rules is in no plan. */
void kerf_executor_warn_of_idle_rules(const kerf_executor *executor, const kerf_observer *observer);

/* The most rows of a step in this mode, whether or not it is among `modes`. */
uint32_t kerf_executor_most_rows(const kerf_executor *executor, kerf_mode mode);

/* The range of such a step, if it has no adapters and no images; NULL if it streams no weights. */
static inline const kerf_streamed_range *kerf_executor_streamed_range(const kerf_executor *executor, kerf_mode mode,
                                                                      uint32_t rows) {
    for (uint32_t i = 0; mode == KERF_MODE_PREFILL && i < executor->streamed_range_count; i++) {
        const kerf_streamed_range *range = &executor->streamed_ranges[i];
        if (range->least_rows <= rows && rows <= range->most_rows) return range;
    }
    return NULL;
}

/* A shard's plans for the bodies of a range; or with NULL, its plain ones. */
static inline const kerf_plan_set *kerf_executor_plans_in(const kerf_executor *executor, const kerf_shard *shard,
                                                          const kerf_streamed_range *range) {
    return range ? &shard->streamed[range - executor->streamed_ranges].plans : &shard->plans;
}

/* Whether the host holds some weights twice, for a card to copy. */
static inline bool kerf_executor_has_copies(const kerf_executor *executor) {
    return executor->streamed_range_count || executor->hot_shard;
}

/* Whether the options and the setup allow streamed weights. A lever's bits may differ between devices. */
static inline bool kerf_executor_may_stream(const kerf_executor *executor, const kerf_engine_options *options) {
    const kerf_executor_setup *setup = &executor->setup;
    return executor->streaming != KERF_STREAM_NEVER && !setup->forgoes_streaming && !setup->head && !setup->is_tower &&
           !(options->levers && options->levers[0]);
}

/* Runs one section of a step on all shards, and tells the tracer. */
static inline kerf_status kerf_executor_run(kerf_executor *executor, kerf_section section, kerf_mode mode,
                                            kerf_step step, kerf_error *err) {
    return executor->ops->run(executor, section, mode, step, err);
}

/* Runs one section of a guest. A body receives the first hidden states that the last epilogue gave. On a device with no
   `copy` they pass through `buffer`, where they lie kerf_wire_stride apart. */
kerf_status kerf_executor_run_guest(kerf_executor *executor, const kerf_guest *guest, kerf_section section,
                                    kerf_mode mode, kerf_step step, void *buffer, kerf_error *err);

/* One row of the epilogue that ran last, valid until another row is read or a step runs. */
const float *kerf_executor_logits(kerf_executor *executor, uint32_t row);

/* Copies the first hidden states that the section last gave to host memory, kerf_wire_stride apart. */
kerf_status kerf_executor_fetch(kerf_executor *executor, kerf_section section, uint32_t rows, void *to,
                                kerf_error *err);

/* Moves the devices' counts of launches and copies into `stats`. */
void kerf_executor_count_issued(kerf_engine_stats *stats, kerf_executor *executor);

/* The rest are parts for those who fill kerf_executor_ops. */

/* The two halves of kerf_executor_open. The first makes a struct of `size` bytes that starts with an executor, or
   returns NULL if memory runs out. */
void *kerf_executor_new(size_t size, const kerf_executor_ops *ops, kerf_executor_setup setup);
kerf_status kerf_executor_start(kerf_executor *executor, const kerf_checkpoint *checkpoint,
                                const kerf_engine_options *options, kerf_error *err);

/* The `place` and the `run` of an executor in one process. */
kerf_status kerf_executor_place(kerf_executor *executor, const kerf_engine_options *options,
                                const kerf_observer *observer, kerf_error *err);
kerf_status kerf_executor_run_local(kerf_executor *executor, kerf_section section, kerf_mode mode, kerf_step step,
                                    kerf_error *err);

/* Fills `overlap`, once the link is open; and runs a body without runs or inputs in microbatches of `rows`. */
kerf_status kerf_executor_prepare_overlap(kerf_executor *executor, kerf_error *err);
void kerf_executor_close_overlap(kerf_executor *executor);
kerf_status kerf_executor_run_overlapped(kerf_executor *executor, kerf_mode mode, const kerf_step *step, uint32_t rows,
                                         kerf_error *err);

/* Has steps cut from that `break_even` on, whether or not the devices can work at once. It does nothing unless the
   shards are a chain, each sending once to the next. */
kerf_status kerf_executor_overlap_from(kerf_executor *executor, double break_even, kerf_error *err);

/* The part of `graph` that `owners` give a shard; with no `owners`, all of it. Its route nodes are outputs. */
kerf_status kerf_graph_part(kerf_graph *out, kerf_arena *arena, const kerf_graph *graph, const uint8_t *owners,
                            uint32_t shard, kerf_error *err);

/* A shard's part of `graph`, which has the nodes of the executor's own. */
kerf_status kerf_executor_part(kerf_graph *out, kerf_arena *arena, const kerf_executor *executor,
                               const kerf_graph *graph, const kerf_shard *shard, kerf_error *err);

/* Lowers `part` of the graph for a shard's device, and loads that device's rules. `owners` must be filled. */
kerf_status kerf_executor_assign(kerf_executor *executor, kerf_shard *shard, const kerf_graph *part,
                                 const char *rules_path, kerf_error *err);

/* Gives each shard its picker, its tuned thread count and its measured peaks. */
kerf_status kerf_executor_load_picks(kerf_executor *executor, const kerf_engine_options *options,
                                     const kerf_observer *observer, kerf_error *err);

#endif
