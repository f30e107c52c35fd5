/* All that ranks must have in common to give one process's bits, as lines of a name, a tab and a value. */
#ifndef KERF_CLUSTER_FACTS_H
#define KERF_CLUSTER_FACTS_H

#include "base/buffer.h"
#include "circuit/graph.h"
#include "kerf/engine.h"

/* Appends the options' facts, then the files', then the graph's, then the model's digest, so that the first to differ
 * is the cause. */
kerf_status kerf_facts_list(kerf_buffer *out, const kerf_engine_options *options, const kerf_checkpoint *checkpoint,
                            const char *model_digest, const kerf_graph *graph, kerf_error *err);

/* Fails with the first difference between the facts of rank 0, which are `own`, and those of another. */
kerf_status kerf_facts_compare(const char *own, const char *other, kerf_error *err);

#endif
