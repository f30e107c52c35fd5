/* One model on the processes that mpirun starts. Every process joins. Rank 0 then opens an engine with the cluster in
   its options, and uses it like any other, while the rest follow. A cluster serves one engine at a time. */
#ifndef KERF_CLUSTER_H
#define KERF_CLUSTER_H

#include "kerf/engine.h"

enum { KERF_RANK_LIMIT = 64 };

typedef struct {
    uint32_t size;
    uint32_t timeout_ms; /* a rank that is silent this long is lost; 6,000 by default */
    /* Called once if a rank is lost, on a thread of the cluster's, even while the engine is idle. Requests fail with
       KERF_E_DEVICE from then on. mpirun ends the job when this process exits. */
    void (*on_loss)(void *user, const char *message);
    void *user;
} kerf_cluster_options;

/* Sets `*out` to NULL, and loads nothing, unless mpirun started this process with others. Call it once, before other
   threads start: it lifts mpirun's default binding of the calling thread where that would leave cores idle. */
KERF_API kerf_status kerf_cluster_join(kerf_cluster **out, const kerf_cluster_options *options, kerf_error *err);

/* A NULL cluster has rank 0 and size 1. */
KERF_API uint32_t kerf_cluster_rank(const kerf_cluster *cluster);
KERF_API uint32_t kerf_cluster_size(const kerf_cluster *cluster);

/* Every rank but 0 calls this, which runs its part of rank 0's engines until rank 0 leaves. `options` choose this
   rank's device and kernels. If they or the model would give other logits than rank 0's, or if this rank cannot load
   its part, the error comes from rank 0's kerf_engine_open. */
KERF_API kerf_status kerf_cluster_follow(kerf_cluster *cluster, const char *model_name,
                                         const kerf_engine_options *options, kerf_error *err);

/* Frees the cluster, which may be NULL. Free its engine first. */
KERF_API kerf_status kerf_cluster_leave(kerf_cluster *cluster, kerf_error *err);

typedef struct {
    uint32_t size;
    uint32_t prompt;  /* tokens of the prompt to predict for; 2,048 by default */
    double bandwidth; /* of the link, in bytes a second each way; 10 Gbit/s by default */
    double latency;   /* of a message, in seconds; 50 microseconds by default */
} kerf_forecast_options;

typedef struct {
    uint32_t first_layer, layers; /* all of them, if the split is by rows */
    double share;                 /* of the layers, or of the rows */
    uint64_t weight_bytes, kv_bytes, scratch_bytes, memory_bytes;
    uint64_t sent_bytes, messages; /* for each token that is generated */
    double decode_ns;              /* its compute time for each such token */
} kerf_rank_forecast;

typedef struct {
    const kerf_rank_forecast *const *ranks;
    uint32_t rank_count, prompt;
    double bandwidth, latency;
    bool measured;                      /* all matmuls have timings; otherwise estimates stand in */
    double prefill_tok_s, decode_tok_s; /* predicted, for one sequence */
} kerf_forecast;

/* Predicts the speed of an engine that was opened with `ranks` in its options. */
KERF_API kerf_status kerf_forecast_ranks(kerf_forecast **out, const kerf_engine *engine,
                                         const kerf_forecast_options *options, kerf_error *err);
KERF_API void kerf_forecast_free(kerf_forecast *forecast);

#endif
