/* Counts and latencies, for Prometheus. Any thread may add to them. */
#ifndef KERF_SERVER_METRICS_H
#define KERF_SERVER_METRICS_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/os/clock.h"

enum { SRV_BUCKET_COUNT = 18, SRV_STATUS_LIMIT = 600 };

typedef struct {
    atomic_ullong buckets[SRV_BUCKET_COUNT], sum_ns;
} srv_histogram;

typedef struct {
    srv_histogram queue, first_token, between_tokens, request;
    atomic_ullong responses[SRV_STATUS_LIMIT];
} srv_metrics;

void srv_observe(srv_histogram *histogram, uint64_t ns);

#endif
