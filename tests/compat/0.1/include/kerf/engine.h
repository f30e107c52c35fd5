#ifndef KERF_ENGINE_H
#define KERF_ENGINE_H
#include "kerf/device.h"
#include "kerf/model.h"
typedef struct kerf_engine kerf_engine;
typedef struct kerf_cluster kerf_cluster;
enum { KERF_CHUNK_LIMIT = 8192, KERF_SEQUENCE_LIMIT = 1024, KERF_QUEUE_LIMIT = 1 << 20, KERF_DRAFT_LIMIT = 15 };
enum {
    KERF_ENGINE_NO_FUSION = 1 << 0,
    KERF_ENGINE_NO_PREFIX_CACHE = 1 << 1,
    KERF_ENGINE_PLAN_ONLY = 1 << 2,
    KERF_ENGINE_STRICT_PICKS = 1 << 3,
};
typedef struct {
    uint32_t size;
    uint32_t flags;
    const char *device;
    const char *isa;
    const char *quant;
    const char *kv_cache_dtype;
    const char *const *levers;
    const char *circuit_path;
    const char *rules_path;
    uint32_t threads;
    uint32_t chunk;
    uint32_t context;
    uint32_t max_sequences;
    uint64_t max_queue;
    uint64_t kv_bytes;
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
    const char *prefer;
    const char *bundle_path;
    const char *draft;
    uint64_t draft_length;
    const char *gpu_layers;
    const char *cpu_experts;
    uint64_t gpu_memory_bytes;
    kerf_cluster *cluster;
    const char *split;
    uint64_t ranks;
    uint64_t rank_bytes;
} kerf_engine_options;
typedef struct {
    const kerf_identity *device;
    const char *name;
    uint32_t first_layer, layers;
    uint32_t expert_layers;
    uint32_t longest_context;
    uint64_t memory_bytes, weight_bytes, scratch_bytes, kv_bytes;
    double bandwidth, flops;
} kerf_share;
typedef struct {
    const kerf_identity *device;
    const char *circuit;
    const char *kv_cache_dtype;
    const char *system_fingerprint;
    bool reproducible;
    bool fits;
    uint32_t layers, vocabulary;
    uint32_t threads, chunk, max_sequences;
    uint32_t context;
    uint32_t longest_context;
    uint64_t memory_bytes;
    uint64_t weight_bytes, scratch_bytes;
    uint64_t kv_bytes;
    uint64_t kv_pool_bytes;
    uint64_t graph_ns, plan_ns, weights_ns;
    double bandwidth, flops;
    uint64_t state_bytes;
    const char *placement;
    const kerf_share *const *shares;
    size_t share_count;
    const char *split;
    uint32_t ranks;
} kerf_engine_info;
typedef struct {
    uint32_t size;
    uint32_t running, waiting;
    uint32_t most_running;
    uint64_t kv_used_bytes;
    uint64_t kv_cached_bytes;
    uint64_t kv_touched_bytes;
    uint64_t submitted, refused;
    uint64_t finished, cancelled, failed;
    uint64_t prompt_tokens, cached_tokens, generated_tokens;
    uint64_t preemptions, evictions;
    uint64_t steps, rows, step_ns;
    uint64_t launches, copies;
    uint64_t drafted_tokens, accepted_tokens;
} kerf_engine_stats;
KERF_API kerf_status kerf_engine_open(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                      kerf_error *err);
KERF_API void kerf_engine_free(kerf_engine *engine);
KERF_API const kerf_engine_info *kerf_engine_describe(const kerf_engine *engine);
KERF_API void kerf_engine_read_stats(kerf_engine_stats *out, kerf_engine *engine);
KERF_API void kerf_engine_clear_cache(kerf_engine *engine);
#endif
