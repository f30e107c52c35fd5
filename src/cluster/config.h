/* A rank's configuration: all that ranks must have in common to give one process's bits, as lines of a name, a tab and
   a value. */
#ifndef KERF_CLUSTER_CONFIG_H
#define KERF_CLUSTER_CONFIG_H

#include "base/buffer.h"
#include "circuit/graph.h"
#include "kerf/engine.h"

/* Appends the options, then the files, then the graph, then the model's digest, so that the first line to differ is the
   cause. */
kerf_status kerf_config_list(kerf_buffer *out, const kerf_engine_options *options, const kerf_checkpoint *checkpoint,
                             const char *model_digest, const kerf_graph *graph, kerf_error *err);

/* Fails with the first difference between rank 0's configuration, `own`, and another's. */
kerf_status kerf_config_compare(const char *own, const char *other, kerf_error *err);

#endif
