/* A shard: one device, with its part of a model and all that it takes to run that part. */
#ifndef KERF_EXECUTOR_SHARD_H
#define KERF_EXECUTOR_SHARD_H

#include "device/pipeline.h"
#include "executor/device_context.h"
#include "kerf/engine.h"
#include "tune/dispatch.h"

enum {
    KERF_SHARD_LIMIT = 64,
    KERF_GUEST_LIMIT = 2,
    KERF_LOGIT_ROWS = 32, /* the rows whose logits exist at once, unless steps are widened */
    KERF_WIDENING_LIMIT = 8,
    KERF_LOGIT_ROW_LIMIT = 1024,
    KERF_VERIFY_ROWS = 128, /* the most rows of a step that carries drafts */
};

/* The most rows of each kind of step; 0 for a kind that is never run. */
typedef struct {
    uint32_t rows[KERF_SECTION_COUNT][KERF_MODE_COUNT];
    uint32_t least_rows; /* of any step: one past a power of two, or at most 1 */
} kerf_step_limits;

typedef struct {
    kerf_plan plan;
    kerf_program *program; /* NULL until it is compiled */
    bool has_gaps;         /* some runs have no selector in it; their steps take the plan that follows it */
} kerf_compiled;

/* A plan for each step within some limits, even if that plan is empty. */
typedef struct {
    kerf_arena arena;
    kerf_compiled *items; /* by section, then mode, then rows */
    size_t count, capacity;
} kerf_plan_set;

/* The plan for a step of `rows`, or NULL if no step is like that. */
const kerf_compiled *kerf_plan_set_find(const kerf_plan_set *set, kerf_section section, kerf_mode mode, uint32_t rows);

/* A plan's time, by its picks. Transfers count for nothing. */
double kerf_plan_ns(const kerf_plan *plan);

/* Whether a per_run rule has a selector for every run that a step can have. */
bool kerf_rule_covers_all_runs(const kerf_rule *rule);

/* A second graph, such as a draft head, that shares a shard's device, weights, scratch and KV pages. */
typedef struct {
    kerf_graph graph;
    kerf_step_limits limits;
    kerf_plan_set plans;
} kerf_guest;

/* All shards use the same page and slot numbers, each for its own caches and states. */
typedef struct {
    kerf_device *device;
    kerf_graph graph; /* lowered for the device */
    kerf_rules rules;
    kerf_dispatch dispatch;
    kerf_dispatcher dispatcher;
    kerf_picker picker;   /* for the next planning; the dispatcher's at first */
    kerf_planner planner; /* with the policy and the picker that made `plans` */
    kerf_plan_set plans;
    kerf_guest guests[KERF_GUEST_LIMIT];
    uint32_t guest_count;
    kerf_guest adapted; /* its graph with lora nodes, within its own limits; it has no nodes unless adapters may come */
    /* The body for steps with rows of images, without lora nodes and with them; no nodes unless images may come. */
    kerf_guest with_images[2];
    kerf_error image_refusal; /* why those have no plans, if the device lacks a kernel */
    kerf_guest *streamed;     /* its parts of the prefill steps that stream weights */
    uint32_t streamed_count;
    /* The weights that it has only for that, by their index in the whole graph. They follow its own in `graph`. */
    const uint32_t *borrowed;
    uint32_t borrowed_count;
    uint64_t streaming_bytes; /* of its scratch: a card's buffer for streamed weights, or the host's copy of them */
    const kerf_compiled *last_body;
    kerf_workspace workspace;
    /* Its share of the device's memory in three senses, each at most the one before: if no other program used the
       device; out of what other programs leave free; and that less the margin which defaults leave them. */
    uint64_t unshared_bytes, memory_bytes, default_bytes;
    uint64_t others_bytes; /* of that memory, which other executors of the device context have reserved */
    uint64_t weight_bytes, scratch_bytes, kv_pool_bytes;
    uint64_t adapter_bytes; /* on a card, of the adapters that came before its first plans */
    uint64_t spare_bytes;   /* what placement left free on it, beside a context of KERF_USUAL_CONTEXT */
    kerf_reservation reservation;
    kerf_share share; /* its public report */
    bool loaded;
    bool is_remote; /* another rank loads and runs it */
} kerf_shard;

/* Replaces the shard's plans and its guests'. */
kerf_status kerf_shard_plan(kerf_shard *shard, kerf_policy policy, const kerf_step_limits *limits, kerf_error *err);

static inline const kerf_compiled *kerf_shard_plan_for(const kerf_shard *shard, kerf_section section, kerf_mode mode,
                                                       uint32_t rows) {
    return kerf_plan_set_find(&shard->plans, section, mode, rows);
}

/* Empties the workspace but for the arenas and rows that the plans need, and counts the weights and the scratch. */
void kerf_shard_measure(kerf_shard *shard);

/* Reserves the workspace, and makes each plan's program. On a GPU with no weights loaded, it only stores the code. */
kerf_status kerf_shard_compile(kerf_shard *shard, const kerf_observer *observer, kerf_error *err);

/* The most bytes that one transfer of the shard's plans moves; 0 if they have none. */
size_t kerf_shard_transfer_bytes(const kerf_shard *shard);

/* Sets the shard's three amounts of memory from its shares of the device's `memory_bytes`, `free_bytes` and
 * `margin_bytes`. */
void kerf_shard_set_memory(kerf_shard *shard, uint64_t memory_bytes, uint64_t free_bytes, uint64_t margin_bytes);

/* Whether other programs hold memory that the shard could have had. */
static inline bool kerf_shard_is_crowded(const kerf_shard *shard) {
    return shard->memory_bytes < shard->unshared_bytes;
}

/* The bytes of one page of a cache group. */
uint64_t kerf_shard_page_bytes(const kerf_shard *shard, uint32_t group);

void kerf_shard_close(kerf_shard *shard);

#endif
