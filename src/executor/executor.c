/* Opening and closing an executor. */
#include "executor/executor.h"

#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/os/clock.h"
#include "circuit/draft_head.h"
#include "device/gather.h"
#include "executor/memory.h"
#include "executor/offload/exchange.h"
#include "executor/offload/streaming.h"

enum { DEFAULT_SEQUENCES = 32, DEFAULT_QUEUE = 256 };

static kerf_status check_limit(const char *name, uint64_t value, uint32_t limit, kerf_error *err) {
    if (value <= limit) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "%s is %ju, and the limit is %u", name, (uintmax_t)value, limit);
}

static kerf_status keep_options(kerf_executor *executor, const kerf_engine_options *given, kerf_error *err) {
    KERF_TRY(kerf_flags_check(given->flags, KERF_ENGINE_LOAD_TOWER, "kerf_engine_options.flags", err));
    KERF_TRY(check_limit("chunk", given->chunk, KERF_CHUNK_LIMIT, err));
    KERF_TRY(check_limit("max_sequences", given->max_sequences, KERF_SEQUENCE_LIMIT, err));
    KERF_TRY(check_limit("max_queue", given->max_queue, KERF_QUEUE_LIMIT, err));
    KERF_TRY(check_limit("draft_length", given->draft_length, KERF_DRAFT_LIMIT, err));
    executor->options = (kerf_engine_options){
        .flags = given->flags,
        .threads = given->threads,
        .chunk = given->chunk ? given->chunk : KERF_USUAL_CHUNK,
        .context = given->context,
        .max_sequences = given->max_sequences ? given->max_sequences : DEFAULT_SEQUENCES,
        .max_queue = given->max_queue ? given->max_queue : DEFAULT_QUEUE,
        .kv_bytes = given->kv_bytes,
    };
    executor->chose_chunk = !given->chunk, executor->logit_rows = KERF_LOGIT_ROWS;
    executor->modes = KERF_PLAIN_MODES;
    executor->policy = (kerf_policy){.reference_only = given->flags & KERF_ENGINE_NO_FUSION, .kv_type = KERF_F16};
    const char *name = given->kv_cache_dtype;
    kerf_dtype *type = &executor->policy.kv_type;
    if (!name || (kerf_dtype_find(type, name) && KERF_KV_TYPES >> *type & 1)) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "the KV cache's type is '%s', not f16, bf16, f32, q8_0, fp8 or q4_0", name);
}

/* A lever must be in some shard's rules. The list is copied, to last as long as the executor. */
static kerf_status keep_levers(kerf_executor *executor, const char *const *names, kerf_error *err) {
    size_t count = 0;
    while (names && names[count]) count++;
    const char **levers = KERF_ARENA_NEW(&executor->arena, const char *, count + 1);
    if (!levers) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const char *const lever[] = {names[i], NULL};
        const kerf_rules *rules = &executor->head->rules;
        KERF_EACH_SHARD(shard, executor)
            if (kerf_rules_check_levers(&shard->rules, lever, NULL) == KERF_OK) rules = &shard->rules;
        KERF_TRY(kerf_rules_check_levers(rules, lever, err));
        levers[i] = kerf_arena_printf(&executor->arena, "%s", names[i]);
        if (!levers[i]) return kerf_fail_memory(err);
    }
    executor->policy.levers = levers;
    return KERF_OK;
}

/* No device that was asked for lacks the arithmetic, but the CPU takes what those leave. */
static kerf_status check_native(const kerf_executor *executor, kerf_error *err) {
    KERF_EACH_SHARD(shard, executor)
        if (kerf_device_is_universal(shard->device))
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "arithmetic: the native one needs the whole model on CUDA cards, not %s",
                             executor->placement);
    return KERF_OK;
}

static void warn_of_devices(const kerf_executor *executor, const kerf_observer *observer) {
    const char *warning = NULL;
    KERF_EACH_SHARD(shard, executor)
        if (!shard->is_remote && shard->device->warning) warning = shard->device->warning;
    if (warning) kerf_log(observer, KERF_LOG_WARNING, "%s", warning);
}

void *kerf_executor_new(size_t size, const kerf_executor_ops *ops, kerf_executor_setup setup) {
    setup.shared = kerf_device_context_hold(setup.shared);
    kerf_executor *executor = setup.shared ? calloc(1, size) : NULL;
    if (executor)
        *executor = (kerf_executor){ops, .setup = setup};
    else
        kerf_device_context_release(setup.shared);
    return executor;
}

kerf_status kerf_executor_start(kerf_executor *executor, const kerf_checkpoint *checkpoint,
                                const kerf_engine_options *options, kerf_error *err) {
    kerf_arithmetic_choice arithmetic;
    KERF_TRY(kerf_arithmetic_find(&arithmetic, options->arithmetic, err));
    KERF_TRY(kerf_streaming_find(&executor->streaming, options->stream_weights, err));
    KERF_TRY(keep_options(executor, options, err));
    const kerf_observer observer = {options->log, options->progress, options->user};
    const kerf_graph_options graph_options = {options->circuit_path, options->quant,
                                              options->context,      &observer,
                                              executor->setup.head,  .is_tower = executor->setup.is_tower};
    const uint64_t start = kerf_now_ns();
    KERF_TRY(kerf_graph_build(&executor->graph, &executor->arena, checkpoint, &graph_options, err));
    executor->graph_ns = kerf_now_ns() - start;
    if (kerf_device_context_is_member(executor->setup.shared))
        executor->options.context = KERF_MIN(executor->options.context, executor->graph.max_context);
    KERF_TRY(executor->ops->place(executor, options, &observer, err));
    if (arithmetic == KERF_ARITHMETIC_NATIVE) {
        executor->chose_devices = false; /* so no failure leads to the CPU */
        KERF_TRY(check_native(executor, err));
    }
    warn_of_devices(executor, &observer);
    KERF_TRY(keep_levers(executor, options->levers, err));
    KERF_TRY(kerf_executor_load_picks(executor, options, &observer, err));
    return kerf_executor_may_stream(executor, options) ? kerf_executor_plan_streaming(executor, err) : KERF_OK;
}

static kerf_status connect_local(kerf_executor *executor, kerf_error *err) {
    size_t bytes = 0;
    KERF_EACH_SHARD(shard, executor) bytes = KERF_MAX(bytes, kerf_shard_transfer_bytes(shard));
    if (executor->is_joined) {
        kerf_device *devices[KERF_JOIN_LIMIT];
        KERF_EACH_SHARD(shard, executor) devices[shard - executor->shards] = shard->device;
        return kerf_joined_link_open(&executor->link, devices, executor->gathers, executor->row_shares, err);
    }
    if (executor->row_shares.count)
        return kerf_gather_link_open(&executor->link, executor->head->device, executor->gathers, executor->row_shares,
                                     bytes + 1, err);
    if (bytes > 0) KERF_TRY(kerf_local_link_open(&executor->link, executor->head->device, bytes, err));
    if (executor->hot_shard) KERF_TRY(kerf_executor_open_exchange(executor, err));
    return kerf_executor_prepare_overlap(executor, err);
}

kerf_status kerf_executor_open(kerf_executor **out, const kerf_checkpoint *checkpoint,
                               const kerf_engine_options *options, kerf_executor_setup setup, kerf_error *err) {
    static const kerf_executor_ops local = {kerf_executor_place, kerf_executor_fit, connect_local,
                                            .run = kerf_executor_run_local};
    *out = NULL;
    if (!setup.shared && options->device_context) {
        setup.shared = kerf_device_context_join(options->device_context, options->flags & KERF_ENGINE_PLAN_ONLY);
        if (!setup.shared) return kerf_fail_memory(err);
    }
    *out = kerf_executor_new(sizeof **out, &local, setup);
    return *out ? kerf_executor_start(*out, checkpoint, options, err) : kerf_fail_memory(err);
}

kerf_status kerf_executor_add_guest(const kerf_guest **out, kerf_executor *executor, const kerf_graph *graph,
                                    const kerf_step_limits *limits, kerf_error *err) {
    kerf_shard *head = executor->head;
    if (head->guest_count == KERF_GUEST_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "a device runs at most %d graphs beside its model", KERF_GUEST_LIMIT);
    kerf_guest *guest = &head->guests[head->guest_count++];
    guest->limits = *limits;
    *out = guest;
    KERF_TRY(kerf_graph_lower(&guest->graph, &executor->arena, graph, &head->device->target.arithmetic, err));
    return kerf_graph_join(&guest->graph, &head->graph, &executor->arena, err);
}

void kerf_executor_free(kerf_executor *executor) {
    if (!executor) return;
    kerf_device_context_unreserve(executor->setup.shared, executor);
    if (executor->link) executor->link->close(executor->link);
    kerf_executor_close_overlap(executor);
    KERF_EACH_SHARD(shard, executor) kerf_shard_close(shard);
    if (executor->ops->close) executor->ops->close(executor);
    kerf_device_context_release(executor->setup.shared);
    kerf_arena_free(&executor->arena);
    free(executor);
}
