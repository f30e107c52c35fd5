/* From the `draft` option to a drafter. */
#include <stdlib.h>
#include <strings.h>

#include "speculate/draft_model.h"
#include "speculate/mtp.h"

static kerf_status open_ngram(kerf_drafter **out, kerf_error *err) {
    static const kerf_drafter_ops no_network = {0};
    *out = calloc(1, sizeof **out);
    if (!*out) return kerf_fail_memory(err);
    (*out)->ops = &no_network;
    return KERF_OK;
}

/* The bytes of matrices that one row reads. */
static double bytes_a_row(const kerf_graph *graph) {
    double bytes = 0;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + kerf_graph_node_count(graph); node++) {
        if (!kerf_op_is_matmul(node->op)) continue;
        const kerf_weight *matrix = &graph->weights[node->weights[0]];
        bytes += (double)kerf_weight_bytes(matrix) * kerf_chosen_share(matrix->experts, node->params.top_k, 1);
    }
    return bytes;
}

static bool is_all_on(const kerf_executor *executor, kerf_backend backend) {
    KERF_EACH_SHARD(shard, executor)
        if (shard->device->identity.backend != backend) return false;
    return true;
}

/* With a head, no step is launched early, and each has a few more launches. On CUDA that is a small part only of a step
   that reads this much. A shape alone does not say whether the model has a head. */
static bool may_take_head(const kerf_executor *executor, const kerf_model *model, const kerf_engine_options *options) {
    static const double long_step_bytes = 4e9;
    if (!executor->graph.circuit_has_draft_head || executor->split || options->draft_length ||
        model->checkpoint->format == KERF_CHECKPOINT_BARE_CONFIG)
        return false;
    return is_all_on(executor, KERF_BACKEND_CPU) ||
           (is_all_on(executor, KERF_BACKEND_CUDA) && bytes_a_row(&executor->graph) >= long_step_bytes);
}

static kerf_status open_default(kerf_drafter **out, kerf_executor *executor, const kerf_model *model,
                                const kerf_engine_options *options, kerf_error *err) {
    if (!may_take_head(executor, model, options)) return open_ngram(out, err);
    kerf_error why = {0};
    const kerf_status status = kerf_mtp_open(out, executor, model->checkpoint, options, &why);
    if (status == KERF_OK) (*out)->is_optional = true;
    if (status == KERF_OK) return KERF_OK;
    if (status == KERF_E_MEMORY || executor->head->guest_count > 0) return kerf_fail_again(err, &why);
    kerf_drafter_close(*out);
    return open_ngram(out, err);
}

kerf_status kerf_drafter_open(kerf_drafter **out, kerf_executor *executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_error *err) {
    /* A lever may round otherwise in the verify modes, and nobody asked to give up the bits for that. */
    const char *source = !options->draft && options->levers && options->levers[0] ? "none" : options->draft;
    *out = NULL;
    if (!source) return open_default(out, executor, model, options, err);
    if (strcasecmp(source, "none") == 0) {
        if (options->draft_length == 0) return KERF_OK;
        return kerf_fail(err, KERF_E_ARGUMENT, "a draft length is set, but no source of drafts");
    }
    if (strcasecmp(source, "ngram") == 0) return open_ngram(out, err);
    if (strcasecmp(source, "mtp") == 0) {
        const kerf_status status = kerf_mtp_open(out, executor, model->checkpoint, options, err);
        if (status != KERF_OK)
            kerf_error_prefix(err, "draft 'mtp' needs a multi-token-prediction head ('ngram' works with any model)");
        return status;
    }
    const kerf_status status = kerf_draft_model_open(out, executor, model, *options, err);
    if (status != KERF_OK) kerf_error_prefix(err, "draft model '%s'", source);
    return status;
}
