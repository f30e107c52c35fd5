/* Fitting weights, scratch, slots and KV pages into the devices' memory, before any of them is allocated. */
#include "engine/memory.h"

#include "engine/draft_cost.h"
#include "executor/placement.h"
#include "kv/saved_states.h"

enum {
    CACHED_CONTEXTS = 32, /* the default pool has room for this many, if memory allows */
    LEAST_CONTEXT = 1024, /* a card on which other programs leave room for less counts as full */
    SHORT_PAGES = 4, /* the least that the default pool has beside one context, so that a short request can start */
    CONTEXT_LIMIT = 1 << 26,
    POOL_PAGE_LIMIT = 1 << 26,
};

static double mib(uint64_t bytes) { return (double)bytes / (1 << 20); }

uint32_t kerf_engine_sequence_pages(const kerf_engine *engine, uint32_t group, uint32_t tokens) {
    const size_t page = engine->head->device->page_positions, window = engine->graph.windows[group];
    const size_t all = kerf_div_up(tokens, page);
    /* A chunk sees window - 1 positions before it, and that stretch may start anywhere in a page. */
    const size_t seen = kerf_div_up(window + engine->options.chunk - 1, page) + 1;
    return (uint32_t)(window ? KERF_MIN(all, seen) : all);
}

/* On one shard, or on all if it is NULL. */
static uint64_t sequence_bytes(const kerf_engine *engine, const kerf_shard *shard, uint32_t tokens) {
    uint64_t bytes = 0;
    for (uint32_t g = 0; g < engine->graph.group_count; g++)
        bytes += kerf_engine_sequence_pages(engine, g, tokens) *
                 (shard ? kerf_shard_page_bytes(shard, g) : kerf_engine_page_bytes(engine, g));
    return bytes;
}

static uint64_t less(uint64_t bytes, uint64_t taken) { return bytes - KERF_MIN(taken, bytes); }

void kerf_shard_set_memory(kerf_shard *shard, uint64_t memory_bytes, uint64_t free_bytes, uint64_t margin_bytes) {
    shard->unshared_bytes = memory_bytes;
    shard->memory_bytes = KERF_MIN(memory_bytes, free_bytes);
    shard->default_bytes = KERF_MIN(memory_bytes, less(free_bytes, margin_bytes));
}

/* Which of a shard's three amounts of memory. */
typedef enum { UNSHARED, FREE, DEFAULT } allowance;

static bool share_memory(const kerf_device *a, const kerf_device *b) {
    return (a->uses_host_memory && b->uses_host_memory) || kerf_identity_equal(&a->identity, &b->identity);
}

/* A draft model takes from the shards that share memory with it. */
static uint64_t memory_of(const kerf_engine *engine, const kerf_shard *shard, allowance within) {
    const kerf_engine *drafter = engine->drafts.drafter;
    uint64_t taken = 0;
    for (uint32_t i = 0; drafter && i < drafter->shard_count; i++) {
        const kerf_shard *other = &drafter->shards[i];
        if (shard->is_remote || !share_memory(other->device, shard->device)) continue;
        taken += other->weight_bytes + other->scratch_bytes + other->kv_pool_bytes;
    }
    return less(within == UNSHARED ? shard->unshared_bytes
                : within == FREE   ? shard->memory_bytes
                                   : shard->default_bytes,
                taken);
}

static uint64_t slot_bytes(const kerf_shard *shard) {
    return shard->graph.state_count ? shard->device->ops->slot_bytes(shard->device, &shard->graph) : 0;
}

static uint64_t all_slots_bytes(const kerf_engine *engine) {
    return engine->head->workspace.slots * engine->info.state_bytes;
}

static bool keeps_room_for_short(const kerf_engine *engine) {
    return engine->options.kv_bytes == 0 && engine->options.max_sequences > 1;
}

/* All but one context's pages and the pool's budget, with the slots that the workspace has so far. A short request's
   pages may have half of the reserve, which is enough for most models. */
static uint64_t fixed_bytes(const kerf_engine *engine, const kerf_shard *shard) {
    uint64_t short_bytes = 0;
    for (uint32_t g = 0; g < engine->graph.group_count && keeps_room_for_short(engine); g++)
        short_bytes += SHORT_PAGES * kerf_shard_page_bytes(shard, g);
    return shard->weight_bytes + shard->scratch_bytes + shard->workspace.slots * slot_bytes(shard) +
           KERF_RESERVED_BYTES + less(short_bytes, KERF_RESERVED_BYTES / 2);
}

/* What is left for pages. */
static uint64_t spare_of(const kerf_engine *engine, const kerf_shard *shard, allowance within) {
    return less(memory_of(engine, shard, within), fixed_bytes(engine, shard));
}

static bool holds(const kerf_engine *engine, const kerf_shard *shard, uint32_t tokens, allowance within) {
    if (spare_of(engine, shard, within) < KERF_MAX(sequence_bytes(engine, shard, tokens), 1)) return false;
    const uint64_t asked = engine->options.kv_bytes;
    return asked == 0 || sequence_bytes(engine, NULL, tokens) + all_slots_bytes(engine) <= asked;
}

static uint32_t longest_on(const kerf_engine *engine, const kerf_shard *shard, allowance within) {
    uint32_t low = 0, high = KERF_MIN(engine->graph.max_context, CONTEXT_LIMIT);
    while (low < high) {
        const uint32_t middle = high - (high - low) / 2;
        if (holds(engine, shard, middle, within))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static uint32_t longest_context(const kerf_engine *engine, allowance within) {
    uint32_t longest = UINT32_MAX;
    KERF_EACH_SHARD(shard, engine) longest = KERF_MIN(longest, longest_on(engine, shard, within));
    return longest;
}

/* The margin for other programs gives way to a usual context. */
static uint32_t default_context(const kerf_engine *engine) {
    const uint32_t usual = KERF_MIN(longest_context(engine, FREE), KERF_USUAL_CONTEXT);
    return KERF_MAX(longest_context(engine, DEFAULT), KERF_MAX(usual, 1));
}

uint32_t kerf_engine_save_stride(const kerf_engine *engine) {
    return kerf_saved_states_stride(engine->info.state_bytes, sequence_bytes(engine, NULL, 1));
}

/* A sequence holds a second slot while it leaves a saved state, and one for each row that may be taken back. */
static uint32_t useful_slots(const kerf_engine *engine, uint32_t context) {
    const uint32_t sequences = engine->options.max_sequences;
    uint32_t slots = sequences;
    if (engine->is_drafter || engine->drafts.kind != KERF_DRAFT_NONE)
        slots += KERF_MIN(sequences * KERF_DRAFT_LIMIT, KERF_VERIFY_ROWS);
    if (engine->options.flags & KERF_ENGINE_NO_PREFIX_CACHE) return slots;
    const uint32_t pages = CACHED_CONTEXTS * kerf_engine_sequence_pages(engine, 0, context);
    return slots + sequences + kerf_saved_states_limit(sequences, pages, kerf_engine_save_stride(engine));
}

/* Slots may have half of the budget, and by default two at least. But one is enough to run, so the others give way to a
   context that was asked for. The workspace has one slot when this starts. */
static uint32_t count_slots(const kerf_engine *engine) {
    const uint64_t asked = engine->options.kv_bytes, each = engine->info.state_bytes;
    const uint32_t context = engine->options.context;
    uint64_t slots = useful_slots(engine, context ? context : engine->info.longest_context);
    if (asked) slots = KERF_MIN(slots, KERF_MIN(asked / 2, less(asked, sequence_bytes(engine, NULL, context))) / each);
    KERF_EACH_SHARD(shard, engine) {
        const uint64_t own = slot_bytes(shard), spare = spare_of(engine, shard, FREE) + own;
        const uint64_t wanted = asked ? spare : KERF_MAX((spare_of(engine, shard, DEFAULT) + own) / 4, 2 * own);
        const uint64_t room = KERF_MIN(wanted, less(spare, sequence_bytes(engine, shard, KERF_MAX(context, !asked))));
        if (own) slots = KERF_MIN(slots, room / own);
    }
    return (uint32_t)KERF_MAX(slots, 1);
}

static uint64_t context_bytes(const kerf_engine *engine) { return sequence_bytes(engine, NULL, engine->info.context); }

/* The most bytes of pages on all shards together. Each has its part of every page, so the fullest decides. */
static uint64_t spare_for_pages(const kerf_engine *engine, allowance within) {
    uint64_t least = UINT64_MAX;
    KERF_EACH_SHARD(shard, engine) {
        const uint64_t own = sequence_bytes(engine, shard, engine->info.context);
        if (own)
            least =
                (uint64_t)KERF_MIN(least, (__uint128_t)spare_of(engine, shard, within) * context_bytes(engine) / own);
    }
    return least;
}

/* Each group gets pages in proportion to what one sequence needs of it. */
static uint32_t share_of(const kerf_engine *engine, uint32_t group, uint64_t bytes, uint64_t one_context) {
    const __uint128_t scaled = (__uint128_t)bytes * kerf_engine_sequence_pages(engine, group, engine->info.context);
    return (uint32_t)KERF_MIN(scaled / one_context, POOL_PAGE_LIMIT);
}

/* A CPU's pages take memory only as they fill, and a card's at once. */
static bool has_pages_on_cpu(const kerf_engine *engine) {
    KERF_EACH_SHARD(shard, engine)
        if (shard->device->identity.backend == KERF_BACKEND_CPU && shard->graph.cache_count > 0) return true;
    return false;
}

/* One long context may take more than the budget. On a CPU cached prefixes may not: others use that memory too. */
static void size_pools(kerf_engine *engine) {
    const kerf_engine_options *options = &engine->options;
    kerf_engine_info *info = &engine->info;
    const bool caches = !(options->flags & KERF_ENGINE_NO_PREFIX_CACHE);
    const uint64_t contexts = KERF_MAX(options->max_sequences, caches ? CACHED_CONTEXTS : 1);
    const uint64_t slots = all_slots_bytes(engine), one = context_bytes(engine);
    const uint64_t spare = spare_for_pages(engine, DEFAULT) + slots;
    const uint64_t whole = options->kv_bytes ? options->kv_bytes : KERF_MIN(spare / 2, contexts * one + slots);
    const uint64_t budget = less(whole, slots);
    info->kv_pool_bytes = 0;
    for (uint32_t g = 0; g < engine->graph.group_count && one > 0; g++) {
        engine->cache_pages[g] = share_of(engine, g, has_pages_on_cpu(engine) ? budget : KERF_MAX(budget, one), one);
        const uint32_t least = share_of(engine, g, one, one) + (keeps_room_for_short(engine) ? SHORT_PAGES : 0);
        KERF_EACH_SHARD(shard, engine) {
            shard->workspace.pages[g] = KERF_MAX(share_of(engine, g, budget, one), least);
            shard->kv_pool_bytes += shard->workspace.pages[g] * kerf_shard_page_bytes(shard, g);
        }
    }
    KERF_EACH_SHARD(shard, engine) {
        shard->kv_pool_bytes += shard->workspace.slots * slot_bytes(shard);
        info->kv_pool_bytes += shard->kv_pool_bytes;
    }
}

/* With that gpu-memory, what placement keeps back of a card becomes the margin for other programs. */
kerf_status kerf_fail_crowded(kerf_error *err, const char *card, uint64_t free_bytes, uint64_t needed_bytes) {
    enum { STEP_MB = 100 };
    return kerf_fail(
        err, KERF_E_MEMORY,
        "%s has %.0f MiB free, and its part of the model needs %.0f MiB; stop other programs on it, or set "
        "gpu-memory to %ju, which with the device 'auto' leaves more on the CPU",
        card, mib(free_bytes), mib(needed_bytes), (uintmax_t)KERF_MAX(free_bytes / 1000000 / STEP_MB, 1) * STEP_MB);
}

/* Fails if the shard would fit but for other programs. */
static kerf_status check_crowding(const kerf_engine *engine, const kerf_shard *shard, kerf_error *err) {
    if (!kerf_shard_is_crowded(shard)) return KERF_OK;
    const uint32_t given = engine->options.context;
    const uint32_t tokens = given ? given : KERF_MIN(longest_on(engine, shard, UNSHARED), LEAST_CONTEXT);
    const uint64_t pages = engine->options.kv_bytes
                               ? less(shard->kv_pool_bytes, shard->workspace.slots * slot_bytes(shard))
                               : sequence_bytes(engine, shard, KERF_MAX(tokens, 1));
    const uint64_t needed = fixed_bytes(engine, shard) + pages;
    if (needed <= memory_of(engine, shard, FREE) || needed > memory_of(engine, shard, UNSHARED)) return KERF_OK;
    return kerf_fail_crowded(err, shard->share.name, memory_of(engine, shard, FREE), needed);
}

void kerf_engine_report_context(const kerf_engine *engine, const kerf_observer *observer) {
    bool is_crowded = false;
    KERF_EACH_SHARD(shard, engine) is_crowded |= kerf_shard_is_crowded(shard);
    if (!is_crowded || engine->options.context || !engine->info.fits) return;
    const uint32_t context = engine->info.context, unshared = longest_context(engine, UNSHARED);
    if (context < unshared)
        kerf_log(observer, context < KERF_USUAL_CONTEXT ? KERF_LOG_WARNING : KERF_LOG_INFO,
                 "the context is %u tokens, not %u, since other programs hold GPU memory", context, unshared);
}

static kerf_status check_weights_fit(const kerf_engine *engine, const kerf_shard *shard, kerf_error *err) {
    if (spare_of(engine, shard, FREE) >= KERF_MAX(sequence_bytes(engine, shard, 1), 1)) return KERF_OK;
    if (engine->ranks)
        return kerf_fail(err, KERF_E_MEMORY,
                         "the model does not fit: rank %td has %.0f MiB of weights and %.0f MiB of scratch to hold in "
                         "%.0f MiB, less %.0f MiB in reserve; more hosts or a quantized type take less of each",
                         shard - engine->shards, mib(shard->weight_bytes), mib(shard->scratch_bytes),
                         mib(memory_of(engine, shard, FREE)), mib(KERF_RESERVED_BYTES));
    return kerf_fail(err, KERF_E_MEMORY,
                     "the model does not fit: its weights take %.0f MiB and its scratch %.0f MiB, and %s has %.0f MiB, "
                     "less %.0f MiB in reserve; %sa quantized type takes less",
                     mib(shard->weight_bytes), mib(shard->scratch_bytes), shard->share.name,
                     mib(memory_of(engine, shard, FREE)), mib(KERF_RESERVED_BYTES),
                     shard->device->uses_host_memory ? ""
                     : engine->may_use_cpu           ? "fewer gpu-layers leave more on the CPU, and "
                                                     : "the device 'auto' leaves the rest on the CPU, and ");
}

static kerf_status check_fit(const kerf_engine *engine, kerf_error *err) {
    const kerf_engine_info *info = &engine->info;
    const uint64_t asked = engine->options.kv_bytes;
    const uint64_t spare = spare_for_pages(engine, FREE) + all_slots_bytes(engine);
    KERF_EACH_SHARD(shard, engine) KERF_TRY(check_crowding(engine, shard, err));
    KERF_EACH_SHARD(shard, engine) KERF_TRY(check_weights_fit(engine, shard, err));
    if (asked > spare)
        return kerf_fail(err, KERF_E_MEMORY, "the KV budget is %.1f MiB, and %.1f MiB are left beside the weights",
                         mib(asked), mib(spare));
    if (info->context > engine->graph.max_context)
        return kerf_fail(err, KERF_E_ARGUMENT, "the context is %u tokens, and the model's longest is %u", info->context,
                         engine->graph.max_context);
    if (info->context > info->longest_context)
        return kerf_fail(err, KERF_E_MEMORY,
                         "a context of %u tokens needs %.2f MiB of KV cache, and there is %.2f MiB; the longest that "
                         "fits is %u",
                         info->context, mib(info->kv_bytes), mib(asked ? asked : spare), info->longest_context);
    return KERF_OK;
}

static void measure_shard(kerf_shard *shard) {
    const kerf_device *device = shard->device;
    shard->workspace = (kerf_workspace){0};
    shard->weight_bytes = shard->scratch_bytes = shard->kv_pool_bytes = 0;
    for (size_t i = 0; i < shard->plans.count; i++)
        shard->workspace.max_rows = KERF_MAX(shard->workspace.max_rows, shard->plans.items[i].plan.max_rows);
    for (uint32_t w = 0; w < shard->graph.weight_count; w++)
        shard->weight_bytes += device->ops->weight_bytes(device, &shard->graph.weights[w]);
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        shard->workspace.arena_bytes[section] = shard->plans.arena_bytes[section];
        shard->scratch_bytes += shard->plans.arena_bytes[section];
    }
}

kerf_status kerf_engine_fit(kerf_engine *engine, kerf_error *err) {
    const kerf_engine_options *options = &engine->options;
    kerf_engine_info *info = &engine->info;
    info->memory_bytes = info->weight_bytes = info->scratch_bytes = info->state_bytes = 0;
    KERF_EACH_SHARD(shard, engine) {
        measure_shard(shard);
        info->memory_bytes += shard->share.memory_bytes = memory_of(engine, shard, FREE);
        info->weight_bytes += shard->share.weight_bytes = shard->weight_bytes;
        info->scratch_bytes += shard->share.scratch_bytes = shard->scratch_bytes;
        info->state_bytes += slot_bytes(shard);
        shard->workspace.slots = engine->graph.state_count > 0;
    }
    KERF_EACH_SHARD(shard, engine) shard->share.longest_context = longest_on(engine, shard, FREE);
    info->longest_context = longest_context(engine, FREE);
    const uint32_t slots = info->state_bytes ? count_slots(engine) : 0;
    KERF_EACH_SHARD(shard, engine) shard->workspace.slots = slots;
    info->context = options->context ? options->context : default_context(engine);
    info->kv_bytes = context_bytes(engine) + info->state_bytes;
    KERF_EACH_SHARD(shard, engine) {
        shard->workspace.context = info->context;
        shard->share.kv_bytes = sequence_bytes(engine, shard, info->context) + slot_bytes(shard);
    }
    size_pools(engine);

    const bool plan_only = options->flags & KERF_ENGINE_PLAN_ONLY;
    const kerf_status status = check_fit(engine, plan_only ? NULL : err);
    info->fits = status == KERF_OK;
    return plan_only ? KERF_OK : status;
}

static uint64_t touched_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t rows) {
    uint64_t bytes = 0;
    for (const kerf_weight *weight = graph->weights; weight < graph->weights + graph->weight_count; weight++) {
        const uint64_t whole = device->ops->weight_bytes(device, weight);
        if (!weight->experts) bytes += weight->use == KERF_WEIGHT_TABLE ? whole / weight->rows * rows : whole;
    }
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_SECTION_COUNT]; node++) {
        if (node->op != KERF_OP_EXPERT_LINEAR) continue;
        const kerf_weight *stack = &graph->weights[node->weights[0]];
        const double share = kerf_chosen_share(stack->experts, node->params.top_k, rows);
        bytes += (uint64_t)(share * (double)device->ops->weight_bytes(device, stack));
    }
    return bytes;
}

uint64_t kerf_engine_touched_bytes(const kerf_engine *engine, uint32_t rows) {
    uint64_t bytes = 0;
    KERF_EACH_SHARD(shard, engine) bytes += touched_bytes(shard->device, &shard->graph, rows);
    return bytes;
}
