/* A shard: one device, with its part of a model and all that it takes to run that part. */
#ifndef KERF_ENGINE_SHARD_H
#define KERF_ENGINE_SHARD_H

#include "device/pipeline.h"
#include "kerf/engine.h"
#include "tune/dispatch.h"

enum { KERF_SHARD_LIMIT = 64 };

typedef struct {
    kerf_plan plan;
    kerf_program *program; /* NULL if the engine only plans */
    bool has_gaps;         /* some runs have no selector in it; their steps take the plan that follows it */
} kerf_compiled;

/* Every shard has a plan for each step that the engine makes, even if that plan is empty. */
typedef struct {
    kerf_arena arena;
    kerf_compiled *items; /* by section, then mode, then rows */
    size_t count, capacity;
    size_t arena_bytes[KERF_SECTION_COUNT];
} kerf_plan_set;

/* Adds a plan for each bucket of up to `most` rows. */
kerf_status kerf_plan_set_add(kerf_plan_set *set, const kerf_planner *planner, kerf_section section, kerf_mode mode,
                              uint32_t most, kerf_error *err);
kerf_status kerf_plan_set_compile(kerf_plan_set *set, kerf_device *device, const kerf_observer *observer,
                                  kerf_error *err);
const kerf_compiled *kerf_plan_set_find(const kerf_plan_set *set, kerf_section section, kerf_mode mode, uint32_t rows);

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
    kerf_workspace workspace;
    /* Its share of the device's memory: if no other program used the device; of what they leave; and of that, what
       defaults take. None is more than the one before. */
    uint64_t unshared_bytes, memory_bytes, default_bytes;
    uint64_t weight_bytes, scratch_bytes, kv_pool_bytes;
    uint64_t spare_bytes; /* that placement left it, beside a usual context */
    kerf_share share;
    bool loaded;
    bool is_remote; /* another rank loads and runs it */
} kerf_shard;

/* The plan for a step of `rows`, or NULL if no step is like that. */
const kerf_compiled *kerf_shard_plan_for(const kerf_shard *shard, kerf_section section, kerf_mode mode, uint32_t rows);

/* Reserves the workspace, and makes each plan's program. On a GPU with no weights loaded, it only stores the code. */
kerf_status kerf_shard_compile(kerf_shard *shard, const kerf_observer *observer, kerf_error *err);

/* From its shares of the device's `memory_bytes`, `free_bytes` and `margin_bytes`. */
void kerf_shard_set_memory(kerf_shard *shard, uint64_t memory_bytes, uint64_t free_bytes, uint64_t margin_bytes);

/* Whether other programs hold memory that it could have had. */
static inline bool kerf_shard_is_crowded(const kerf_shard *shard) {
    return shard->memory_bytes < shard->unshared_bytes;
}

/* Of one page of a cache group. */
uint64_t kerf_shard_page_bytes(const kerf_shard *shard, uint32_t group);

void kerf_plan_set_free(kerf_plan_set *set);
void kerf_shard_close(kerf_shard *shard);

#endif
