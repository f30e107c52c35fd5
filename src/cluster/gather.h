/* The all_gather op. Values are only copied, so it cannot move a bit. */
#ifndef KERF_CLUSTER_GATHER_H
#define KERF_CLUSTER_GATHER_H

#include "circuit/shard_tensors.h"
#include "cluster/transport.h"
#include "device/pipeline.h"

typedef struct {
    kerf_transport *transport;
    kerf_shares shares;
    const kerf_shard_spec *spec;
    const int32_t *tokens;
    float *portions; /* room for the node's rows */
} kerf_gathering;

/* Does the node on a CPU. `whole` has room for its rows, kerf_wire_stride apart. */
kerf_status kerf_gather(const kerf_gathering *gathering, const kerf_pipeline_stage *stage, uint32_t node, uint32_t rows,
                        char *whole, kerf_error *err);

#endif
