#include "executor/memory.h"

#include "executor/placement.h"
#include "kv/saved_states.h"

enum {
    CACHED_CONTEXTS = 32, /* the default pool has room for this many contexts, if memory allows */
    LEAST_CONTEXT = 1024, /* a card on which other programs leave room for fewer tokens counts as full */
    SHORT_PAGES = 4,     /* the least that the default pool has beside one context, so that a short request can start */
    SHARED_FRACTION = 4, /* beside other engines, the defaults draw on this fraction of the spare memory */
    ADAPTER_FRACTION = 8, /* the defaults leave this fraction of the weights' size for adapters that may come */
    CONTEXT_LIMIT = 1 << 26,
    POOL_PAGE_LIMIT = 1 << 26,
};

static double mib(uint64_t bytes) { return (double)bytes / (1 << 20); }

/* The most pages that a sequence of `tokens` holds at once in a cache group. */
static uint32_t pages_with_chunk(const kerf_executor *executor, uint32_t group, uint32_t tokens, uint32_t chunk) {
    const size_t page = executor->head->device->page_positions, window = executor->graph.windows[group];
    const size_t all = kerf_div_up(tokens, page);
    /* A chunk sees window - 1 positions before it, and those may start anywhere in a page. */
    const size_t seen = kerf_div_up(window + KERF_MAX(chunk, executor->image_rows) - 1, page) + 1;
    return (uint32_t)(window ? KERF_MIN(all, seen) : all);
}

static uint32_t sequence_pages(const kerf_executor *executor, uint32_t group, uint32_t tokens) {
    return pages_with_chunk(executor, group, tokens, executor->options.chunk);
}

uint64_t kerf_executor_least_kv_bytes(const kerf_executor *executor, const kerf_shard *shard, uint32_t chunk) {
    const uint32_t given = executor->options.context;
    const uint32_t tokens = KERF_MIN(given ? given : KERF_USUAL_CONTEXT, executor->graph.max_context);
    uint64_t bytes = 0;
    for (uint32_t g = 0; g < executor->graph.group_count; g++)
        bytes += (uint64_t)pages_with_chunk(executor, g, tokens, chunk) *
                 kerf_device_page_bytes(shard->device, &shard->graph, g, executor->policy.kv_type);
    return bytes;
}

uint64_t kerf_executor_page_bytes(const kerf_executor *executor, uint32_t group) {
    uint64_t bytes = 0;
    KERF_EACH_SHARD(shard, executor) bytes += kerf_shard_page_bytes(shard, group);
    return bytes;
}

/* The bytes of a sequence's pages on one shard, or on all if it is NULL. */
static uint64_t sequence_bytes(const kerf_executor *executor, const kerf_shard *shard, uint32_t tokens) {
    uint64_t bytes = 0;
    for (uint32_t g = 0; g < executor->graph.group_count; g++)
        bytes += sequence_pages(executor, g, tokens) *
                 (shard ? kerf_shard_page_bytes(shard, g) : kerf_executor_page_bytes(executor, g));
    return bytes;
}

static uint64_t less(uint64_t bytes, uint64_t taken) { return bytes - KERF_MIN(taken, bytes); }

/* Which of a shard's three amounts of memory. */
typedef enum { UNSHARED, FREE, DEFAULT } allowance;

/* A card's pool takes its memory at once, and so would leave none for adapters that are loaded later. */
static uint64_t adapter_room(const kerf_executor *executor, const kerf_shard *shard) {
    const bool may_come = executor->options.flags & KERF_ENGINE_UPDATES && shard->adapted.graph.nodes;
    return may_come && shard->device->reserves_at_once ? shard->weight_bytes / ADAPTER_FRACTION : 0;
}

static uint64_t memory_of(const kerf_shard *shard, allowance within) {
    const uint64_t amounts[] = {shard->unshared_bytes, shard->memory_bytes, shard->default_bytes};
    return less(amounts[within], shard->others_bytes);
}

static uint64_t slot_bytes(const kerf_shard *shard) { return kerf_device_slot_bytes(shard->device, &shard->graph); }

static uint64_t all_slots_bytes(const kerf_executor *executor) {
    return executor->head->workspace.slots * executor->state_bytes;
}

static bool keeps_room_for_short(const kerf_executor *executor) {
    return executor->options.kv_bytes == 0 && executor->options.max_sequences > 1;
}

/* The bytes that a shard needs besides the pool of pages: weights, scratch, the workspace's slots so far, and the
   reserve. The pages kept for a short request come out of half of the reserve, which is enough for most models. */
static uint64_t fixed_bytes(const kerf_executor *executor, const kerf_shard *shard) {
    uint64_t short_bytes = 0;
    for (uint32_t g = 0; g < executor->graph.group_count && keeps_room_for_short(executor); g++)
        short_bytes += SHORT_PAGES * kerf_shard_page_bytes(shard, g);
    return shard->weight_bytes + shard->adapter_bytes + shard->scratch_bytes +
           shard->workspace.slots * slot_bytes(shard) + KERF_RESERVED_BYTES +
           less(short_bytes, KERF_RESERVED_BYTES / 2);
}

/* The shard's bytes that are left for pages. */
static uint64_t spare_of(const kerf_executor *executor, const kerf_shard *shard, allowance within) {
    const uint64_t kept = within == DEFAULT ? adapter_room(executor, shard) : 0;
    const uint64_t spare = less(memory_of(shard, within), fixed_bytes(executor, shard) + kept);
    return within == DEFAULT && kerf_device_context_is_member(executor->setup.shared) ? spare / SHARED_FRACTION : spare;
}

static bool holds(const kerf_executor *executor, const kerf_shard *shard, uint32_t tokens, allowance within) {
    if (spare_of(executor, shard, within) < KERF_MAX(sequence_bytes(executor, shard, tokens), 1)) return false;
    const uint64_t asked = executor->options.kv_bytes;
    return asked == 0 || sequence_bytes(executor, NULL, tokens) + all_slots_bytes(executor) <= asked;
}

static uint32_t longest_on(const kerf_executor *executor, const kerf_shard *shard, allowance within) {
    uint32_t low = 0, high = KERF_MIN(executor->graph.max_context, CONTEXT_LIMIT);
    while (low < high) {
        const uint32_t middle = high - (high - low) / 2;
        if (holds(executor, shard, middle, within))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static uint32_t longest_context(const kerf_executor *executor, allowance within) {
    uint32_t longest = UINT32_MAX;
    KERF_EACH_SHARD(shard, executor) longest = KERF_MIN(longest, longest_on(executor, shard, within));
    return longest;
}

/* The margin for other programs gives way to a usual context. */
static uint32_t default_context(const kerf_executor *executor) {
    const uint32_t usual = KERF_MIN(longest_context(executor, FREE), KERF_USUAL_CONTEXT);
    return KERF_MAX(longest_context(executor, DEFAULT), KERF_MAX(usual, 1));
}

static uint32_t save_stride(const kerf_executor *executor) {
    return kerf_saved_states_stride(executor->state_bytes, sequence_bytes(executor, NULL, 1));
}

/* A sequence holds a second slot while it leaves a saved state, and one for each row that may be taken back. */
static uint32_t useful_slots(const kerf_executor *executor, uint32_t context) {
    const uint32_t sequences = executor->options.max_sequences;
    uint32_t slots = sequences;
    if (executor->modes != KERF_PLAIN_MODES) slots += KERF_MIN(sequences * KERF_DRAFT_LIMIT, KERF_VERIFY_ROWS);
    if (executor->options.flags & KERF_ENGINE_NO_PREFIX_CACHE) return slots;
    const uint32_t pages = CACHED_CONTEXTS * sequence_pages(executor, 0, context);
    return slots + sequences + kerf_saved_states_limit(sequences, pages, save_stride(executor));
}

/* Slots get a quarter of the spare memory, or up to half if that gives each sequence two, and the context leaves it. */
static uint64_t default_slots_bytes(const kerf_executor *executor, const kerf_shard *shard, uint32_t context) {
    const uint64_t own = slot_bytes(shard), spare = spare_of(executor, shard, DEFAULT) + own;
    const uint64_t room = KERF_MIN(spare / 2, less(spare, sequence_bytes(executor, shard, context)));
    return KERF_MAX(KERF_MAX(spare / 4, 2 * own), KERF_MIN(room, 2 * own * executor->options.max_sequences));
}

/* Slots may take half of a KV budget that was given; with none, there are at least two. One slot is enough to run, so
   the others give way to a context that was asked for. The workspace has one slot when this starts. */
static uint32_t count_slots(const kerf_executor *executor) {
    const uint64_t asked = executor->options.kv_bytes, each = executor->state_bytes;
    const uint32_t context = executor->options.context;
    const uint32_t likely_context = context ? context : executor->longest_context;
    uint64_t slots = useful_slots(executor, likely_context);
    if (asked)
        slots = KERF_MIN(slots, KERF_MIN(asked / 2, less(asked, sequence_bytes(executor, NULL, context))) / each);
    KERF_EACH_SHARD(shard, executor) {
        const uint64_t own = slot_bytes(shard), spare = spare_of(executor, shard, FREE) + own;
        const uint64_t wanted = asked ? spare : default_slots_bytes(executor, shard, likely_context);
        const uint64_t room = KERF_MIN(wanted, less(spare, sequence_bytes(executor, shard, KERF_MAX(context, !asked))));
        if (own) slots = KERF_MIN(slots, room / own);
    }
    return (uint32_t)KERF_MAX(slots, 1);
}

static uint64_t context_bytes(const kerf_executor *executor) {
    return sequence_bytes(executor, NULL, executor->context);
}

/* The most bytes of pages on all shards together. Each has its part of every page, so the fullest decides. */
static uint64_t spare_for_pages(const kerf_executor *executor, allowance within) {
    uint64_t least = UINT64_MAX;
    KERF_EACH_SHARD(shard, executor) {
        const uint64_t own = sequence_bytes(executor, shard, executor->context);
        if (own)
            least = (uint64_t)KERF_MIN(least,
                                       (__uint128_t)spare_of(executor, shard, within) * context_bytes(executor) / own);
    }
    return least;
}

/* Each group gets pages in proportion to what one sequence needs of it. */
static uint32_t share_of(const kerf_executor *executor, uint32_t group, uint64_t bytes, uint64_t one_context) {
    const __uint128_t scaled = (__uint128_t)bytes * sequence_pages(executor, group, executor->context);
    return (uint32_t)KERF_MIN(scaled / one_context, POOL_PAGE_LIMIT);
}

/* Whether some pages take memory only as they fill. */
static bool has_lazy_pages(const kerf_executor *executor) {
    KERF_EACH_SHARD(shard, executor)
        if (!shard->device->reserves_at_once && shard->graph.cache_count > 0) return true;
    return false;
}

/* A pool always holds one whole context, even past the budget. On a CPU the prefix cache stays within the budget, since
   other programs use that memory too. */
static void size_pools(kerf_executor *executor) {
    const kerf_engine_options *options = &executor->options;
    const bool caches = !(options->flags & KERF_ENGINE_NO_PREFIX_CACHE);
    const uint64_t contexts = KERF_MAX(options->max_sequences, caches ? CACHED_CONTEXTS : 1);
    const uint64_t slots = all_slots_bytes(executor), one = context_bytes(executor);
    const uint64_t spare = spare_for_pages(executor, DEFAULT) + slots;
    const uint64_t usual = KERF_MIN(less(spare / 2, KERF_MIN(slots, spare / 4)), less(spare, slots));
    const uint64_t budget = options->kv_bytes ? less(options->kv_bytes, slots) : KERF_MIN(usual, contexts * one);
    for (uint32_t g = 0; g < executor->graph.group_count && one > 0; g++) {
        executor->cache_pages[g] =
            share_of(executor, g, has_lazy_pages(executor) ? budget : KERF_MAX(budget, one), one);
        const uint32_t least = share_of(executor, g, one, one) + (keeps_room_for_short(executor) ? SHORT_PAGES : 0);
        KERF_EACH_SHARD(shard, executor) {
            shard->workspace.pages[g] = KERF_MAX(share_of(executor, g, budget, one), least);
            shard->kv_pool_bytes += shard->workspace.pages[g] * kerf_shard_page_bytes(shard, g);
        }
    }
    KERF_EACH_SHARD(shard, executor) shard->kv_pool_bytes += shard->workspace.slots * slot_bytes(shard);
}

/* With the gpu-memory that the message suggests, what placement keeps back of a card becomes the margin for other
   programs. */
kerf_status kerf_fail_crowded(kerf_error *err, const char *card, uint64_t free_bytes, uint64_t needed_bytes) {
    enum { STEP_MB = 100 };
    return kerf_fail(
        err, KERF_E_MEMORY,
        "%s has %.0f MiB free, and its part of the model needs %.0f MiB; stop other programs on it, or set "
        "gpu-memory to %ju, which with the device 'auto' leaves more on the CPU",
        card, mib(free_bytes), mib(needed_bytes), (uintmax_t)KERF_MAX(free_bytes / 1000000 / STEP_MB, 1) * STEP_MB);
}

/* Fails if the shard does not fit, but would if no other program used its card. */
static kerf_status check_crowding(const kerf_executor *executor, const kerf_shard *shard, kerf_error *err) {
    if (!kerf_shard_is_crowded(shard)) return KERF_OK;
    const uint32_t given = executor->options.context;
    const uint32_t tokens = given ? given : KERF_MIN(longest_on(executor, shard, UNSHARED), LEAST_CONTEXT);
    const uint64_t pages = executor->options.kv_bytes
                               ? less(shard->kv_pool_bytes, shard->workspace.slots * slot_bytes(shard))
                               : sequence_bytes(executor, shard, KERF_MAX(tokens, 1));
    const uint64_t needed = fixed_bytes(executor, shard) + pages;
    if (needed <= memory_of(shard, FREE) || needed > memory_of(shard, UNSHARED)) return KERF_OK;
    return kerf_fail_crowded(err, shard->share.name, memory_of(shard, FREE), needed);
}

void kerf_executor_report_context(const kerf_executor *executor, const kerf_observer *observer) {
    bool is_crowded = false;
    KERF_EACH_SHARD(shard, executor) is_crowded |= kerf_shard_is_crowded(shard);
    if (!is_crowded || executor->options.context || !executor->fits) return;
    const uint32_t context = executor->context, unshared = longest_context(executor, UNSHARED);
    if (context < unshared)
        kerf_log(observer, context < KERF_USUAL_CONTEXT ? KERF_LOG_WARNING : KERF_LOG_INFO,
                 "the context is %u tokens, not %u, since other programs hold GPU memory", context, unshared);
}

static kerf_status check_weights_fit(const kerf_executor *executor, const kerf_shard *shard, kerf_error *err) {
    if (spare_of(executor, shard, FREE) >= KERF_MAX(sequence_bytes(executor, shard, 1), 1)) return KERF_OK;
    if (executor->split)
        return kerf_fail(err, KERF_E_MEMORY,
                         "the model does not fit: rank %td has %.0f MiB of weights and %.0f MiB of scratch to hold in "
                         "%.0f MiB, less %.0f MiB in reserve; more hosts or a quantized type take less of each",
                         shard - executor->shards, mib(shard->weight_bytes), mib(shard->scratch_bytes),
                         mib(memory_of(shard, FREE)), mib(KERF_RESERVED_BYTES));
    return kerf_fail(err, KERF_E_MEMORY,
                     "the model does not fit: its weights take %.0f MiB and its scratch %.0f MiB, and %s has %.0f MiB, "
                     "less %.0f MiB in reserve; %sa quantized type takes less",
                     mib(shard->weight_bytes), mib(shard->scratch_bytes), shard->share.name,
                     mib(memory_of(shard, FREE)), mib(KERF_RESERVED_BYTES),
                     shard->device->uses_host_memory ? ""
                     : executor->may_use_cpu         ? "fewer gpu-layers leave more on the CPU, and "
                                                     : "the device 'auto' leaves the rest on the CPU, and ");
}

kerf_status kerf_executor_check_fit(const kerf_executor *executor, kerf_error *err) {
    const uint64_t asked = executor->options.kv_bytes;
    const uint64_t spare = spare_for_pages(executor, FREE) + all_slots_bytes(executor);
    KERF_EACH_SHARD(shard, executor) KERF_TRY(check_crowding(executor, shard, err));
    KERF_EACH_SHARD(shard, executor) KERF_TRY(check_weights_fit(executor, shard, err));
    if (asked > spare)
        return kerf_fail(err, KERF_E_MEMORY, "the KV budget is %.1f MiB, and %.1f MiB are left beside the weights",
                         mib(asked), mib(spare));
    if (executor->context > executor->graph.max_context)
        return kerf_fail(err, KERF_E_ARGUMENT, "the context is %u tokens, and the model's longest is %u",
                         executor->context, executor->graph.max_context);
    if (executor->context > executor->longest_context)
        return kerf_fail(err, KERF_E_MEMORY,
                         "a context of %u tokens needs %.2f MiB of KV cache, and there is %.2f MiB; the longest that "
                         "fits is %u",
                         executor->context, mib(context_bytes(executor) + executor->state_bytes),
                         mib(asked ? asked : spare), executor->longest_context);
    return KERF_OK;
}

static kerf_status check_other_engines(const kerf_executor *executor, kerf_error *err) {
    kerf_device_context *shared = executor->setup.shared;
    KERF_EACH_SHARD(shard, executor) {
        const kerf_device *device = shard->device;
        const uint64_t others = kerf_device_context_reserved_by_others(shared, device);
        if (others == 0) continue;
        const uint64_t all = KERF_MIN(device->memory_bytes, less(device->free_bytes, device->margin_bytes));
        const uint64_t needed = kerf_device_context_reserved(shared, device) + KERF_RESERVED_BYTES;
        if (needed > less(all, others))
            return kerf_fail(err, KERF_E_BUSY, "the model needs %.0f MiB of %s, and other engines leave %.0f MiB",
                             mib(needed), shard->share.name, mib(less(all, others)));
    }
    return KERF_OK;
}

bool kerf_executor_has_neighbours(const kerf_executor *executor) {
    KERF_EACH_SHARD(shard, executor)
        if (kerf_device_context_reserved_by_others(executor->setup.shared, shard->device) > 0) return true;
    return false;
}

kerf_status kerf_executor_fit(kerf_executor *executor, kerf_error *err) {
    const kerf_engine_options *options = &executor->options;
    kerf_device_context *shared = executor->setup.shared;
    kerf_device_context_unreserve(shared, executor);
    executor->state_bytes = 0;
    KERF_EACH_SHARD(shard, executor) {
        kerf_shard_measure(shard);
        shard->others_bytes = shard->is_remote ? 0 : kerf_device_context_reserved(shared, shard->device);
        shard->workspace.slots = executor->graph.state_count > 0;
        executor->state_bytes += slot_bytes(shard);
    }
    KERF_EACH_SHARD(shard, executor) shard->share.longest_context = longest_on(executor, shard, FREE);
    executor->longest_context = longest_context(executor, FREE);
    const uint32_t slots = executor->state_bytes ? count_slots(executor) : 0;
    KERF_EACH_SHARD(shard, executor) shard->workspace.slots = slots;
    executor->context = options->context ? options->context : default_context(executor);
    size_pools(executor);
    KERF_EACH_SHARD(shard, executor) {
        const uint64_t bytes = shard->weight_bytes + shard->adapter_bytes + shard->scratch_bytes + shard->kv_pool_bytes;
        shard->workspace.context = executor->context;
        shard->reservation = (kerf_reservation){.owner = executor, shard->device, bytes};
        if (!shard->is_remote) kerf_device_context_reserve(shared, &shard->reservation);
        shard->share.memory_bytes = memory_of(shard, FREE);
        shard->share.weight_bytes = shard->weight_bytes;
        shard->share.scratch_bytes = shard->scratch_bytes;
        shard->share.kv_bytes = sequence_bytes(executor, shard, executor->context) + slot_bytes(shard);
    }

    const bool plan_only = options->flags & KERF_ENGINE_PLAN_ONLY;
    const kerf_status status = kerf_executor_check_fit(executor, plan_only ? NULL : err);
    executor->fits = status == KERF_OK;
    if (plan_only) return KERF_OK;
    return status == KERF_OK ? check_other_engines(executor, err) : status;
}

bool kerf_executor_make_kv(kerf_kv *out, const kerf_executor *executor) {
    const kerf_graph *graph = &executor->graph;
    const kerf_workspace *workspace = &executor->head->workspace;
    *out = (kerf_kv){.group_count = graph->group_count,
                     .page_positions = executor->head->device->page_positions,
                     .shares = !(executor->options.flags & KERF_ENGINE_NO_PREFIX_CACHE),
                     .stride = save_stride(executor),
                     .sequences = executor->options.max_sequences};
    for (uint32_t g = 0; g < graph->group_count; g++) {
        out->windows[g] = graph->windows[g];
        out->most_pages[g] = sequence_pages(executor, g, executor->context);
        if (!kerf_page_pool_init(&out->pools[g], workspace->pages[g], executor->cache_pages[g])) return false;
    }
    return kerf_slots_init(&out->slots, workspace->slots);
}

/* Each choice of an expert counts on one device. */
static uint64_t touched_bytes(const kerf_device *device, const kerf_graph *graph, uint32_t rows) {
    uint64_t bytes = 0;
    for (const kerf_weight *weight = graph->weights; weight < graph->weights + graph->weight_count; weight++) {
        const uint64_t whole = kerf_device_weight_bytes(device, weight);
        if (!weight->experts) bytes += weight->use == KERF_WEIGHT_TABLE ? whole / weight->rows * rows : whole;
    }
    for (uint32_t i = 0; i < device->streamed.count; i++)
        if (!graph->weights[i].experts) bytes -= device->streamed.items[i].bytes;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_SECTION_COUNT]; node++) {
        if (node->op != KERF_OP_EXPERT_LINEAR || (node->is_partial && !device->streamed.frame_count)) continue;
        const kerf_weight *stack = &graph->weights[node->weights[0]];
        const double share = kerf_chosen_share(stack->experts, node->params.top_k, rows);
        bytes += (uint64_t)(share * (double)kerf_device_weight_bytes(device, stack));
    }
    return bytes;
}

uint64_t kerf_executor_touched_bytes(const kerf_executor *executor, uint32_t rows) {
    uint64_t bytes = 0;
    KERF_EACH_SHARD(shard, executor) bytes += touched_bytes(shard->device, &shard->graph, rows);
    return bytes;
}
