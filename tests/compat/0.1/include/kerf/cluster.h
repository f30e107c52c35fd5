#ifndef KERF_CLUSTER_H
#define KERF_CLUSTER_H
#include "kerf/engine.h"
enum { KERF_RANK_LIMIT = 64 };
typedef struct {
    uint32_t size;
    uint32_t timeout_ms;
    void (*on_loss)(void *user, const char *message);
    void *user;
} kerf_cluster_options;
KERF_API kerf_status kerf_cluster_join(kerf_cluster **out, const kerf_cluster_options *options, kerf_error *err);
KERF_API uint32_t kerf_cluster_rank(const kerf_cluster *cluster);
KERF_API uint32_t kerf_cluster_size(const kerf_cluster *cluster);
KERF_API kerf_status kerf_cluster_follow(kerf_cluster *cluster, const char *model_name,
                                         const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_cluster_leave(kerf_cluster *cluster, kerf_error *err);
typedef struct {
    uint32_t size;
    uint32_t prompt;
    double bandwidth;
    double latency;
} kerf_forecast_options;
typedef struct {
    uint32_t first_layer, layers;
    double share;
    uint64_t weight_bytes, kv_bytes, scratch_bytes, memory_bytes;
    uint64_t sent_bytes, messages;
    double decode_ns;
} kerf_rank_forecast;
typedef struct {
    const kerf_rank_forecast *const *ranks;
    uint32_t rank_count, prompt;
    double bandwidth, latency;
    bool measured;
    double prefill_tok_s, decode_tok_s;
} kerf_forecast;
KERF_API kerf_status kerf_forecast_ranks(kerf_forecast **out, const kerf_engine *engine,
                                         const kerf_forecast_options *options, kerf_error *err);
KERF_API void kerf_forecast_free(kerf_forecast *forecast);
#endif
