/* The life of each rank but 0: it obeys orders until it is told to leave. */
#include <stdlib.h>

#include "cluster/ranks.h"

typedef struct {
    kerf_cluster *cluster;
    kerf_model *model; /* NULL if it could not be opened, and then `model_error` says why */
    kerf_error model_error;
    kerf_engine_options given;
    kerf_engine_options options; /* of the engine that rank 0 has open */
    bool reads_timings;
    kerf_ranks *ranks; /* until the engine takes it */
    kerf_engine *engine;
} follower;

static void close_engine(follower *self) {
    kerf_engine_free(self->engine);
    kerf_ranks_close(self->ranks);
    self->engine = NULL;
    self->ranks = NULL;
}

/* Rank 0 decides what the steps are like, and this rank how it runs them. */
static kerf_status survey(kerf_card *card, kerf_buffer *facts, follower *self, const kerf_order_open *order,
                          kerf_error *err) {
    if (!self->model) return kerf_fail_again(err, &self->model_error);
    kerf_engine_options *options = &self->options;
    *options = self->given;
    options->flags = (order->flags & ~(uint32_t)KERF_ENGINE_STRICT_PICKS) | (options->flags & KERF_ENGINE_STRICT_PICKS);
    options->chunk = order->chunk;
    options->max_sequences = order->max_sequences;
    options->kv_bytes = options->draft_length = 0;
    self->reads_timings = order->reads_timings;
    self->ranks = calloc(1, sizeof *self->ranks);
    if (!self->ranks) return kerf_fail_memory(err);
    self->ranks->cluster = self->cluster;
    self->ranks->rank = kerf_cluster_rank(self->cluster);
    kerf_engine *probe = NULL;
    const kerf_status status =
        kerf_ranks_survey(&probe, card, facts, self->ranks, self->model, options, self->reads_timings, err);
    kerf_engine_free(probe);
    return status;
}

/* Any source of drafts makes the plans that verify them. */
static kerf_status plan(follower *self, const kerf_order_plan *order, kerf_error *err) {
    kerf_engine *engine = self->engine;
    kerf_ranks *ranks = engine ? engine->ranks : self->ranks;
    if (!ranks) return kerf_fail(err, KERF_E_DEVICE, "an order to plan came before one to open");
    ranks->deal = order->deal;
    ranks->workspace = order->workspace;
    if (!engine) {
        self->options.draft = order->verifies ? "ngram" : "none";
        const kerf_status status =
            kerf_engine_open_rank(&self->engine, self->model, &self->options, self->reads_timings, ranks, err);
        if (self->engine) self->ranks = NULL;
        return status;
    }
    kerf_policy policy = engine->policy;
    policy.reference_only = order->reference_only;
    engine->drafts.kind = order->verifies ? KERF_DRAFT_NGRAM : KERF_DRAFT_NONE;
    return kerf_engine_replan(engine, policy, NULL, err);
}

/* A failure goes to rank 0, which tells the user. */
static kerf_status obey_and_answer(follower *self, const void *order, kerf_error *err) {
    kerf_answer answer = {.order = *(const uint32_t *)order};
    kerf_buffer facts = {0}, message = {0};
    kerf_status status = KERF_OK;
    if (answer.order == KERF_ORDER_OPEN) status = survey(&answer.card, &facts, self, order, &answer.error);
    if (answer.order == KERF_ORDER_PLAN) status = plan(self, order, &answer.error);
    if (answer.order == KERF_ORDER_CLOSE) close_engine(self);
    answer.error.status = status;
    kerf_buffer_append(&message, &answer, sizeof answer);
    kerf_buffer_append(&message, facts.size ? facts.data : "", facts.size + 1);
    kerf_transport *t = self->cluster->transport;
    status = message.failed ? kerf_fail_memory(err)
                            : t->ops->send(t, 0, KERF_CHANNEL_ORDERS, (kerf_message){message.data, message.size}, err);
    kerf_buffer_free(&facts);
    kerf_buffer_free(&message);
    return status;
}

static kerf_status obey(follower *self, kerf_error *err) {
    kerf_transport *t = self->cluster->transport;
    for (;;) {
        kerf_message order;
        KERF_TRY(t->ops->receive(t, &order, 0, KERF_CHANNEL_ORDERS, KERF_WAIT_UNBOUNDED, err));
        const uint32_t kind = *(const uint32_t *)order.data;
        if (kind == KERF_ORDER_LEAVE) return KERF_OK;
        KERF_TRY(kind == KERF_ORDER_STEP ? kerf_ranks_obey_step(self->engine, order.data, order.size, err)
                                         : obey_and_answer(self, order.data, err));
    }
}

kerf_status kerf_cluster_follow(kerf_cluster *cluster, const char *model_name, const kerf_engine_options *options,
                                kerf_error *err) {
    if (kerf_cluster_rank(cluster) == 0) return kerf_fail(err, KERF_E_ARGUMENT, "rank 0 leads, and cannot follow");
    follower self = {.cluster = cluster};
    const kerf_engine_options *given = &self.given;
    if (kerf_options_copy(&self.given, sizeof self.given, options, "kerf_engine_options", &self.model_error) ==
        KERF_OK) {
        const kerf_model_options model_options = {sizeof model_options, KERF_MODEL_IGNORE_SAMPLING,
                                                  given->log,           given->progress,
                                                  .user = given->user,  .circuit_path = given->circuit_path};
        (void)kerf_model_open(&self.model, model_name, &model_options, &self.model_error);
    }
    const kerf_status status = obey(&self, err);
    close_engine(&self);
    kerf_model_free(self.model);
    cluster->has_failed = status != KERF_OK;
    if (status != KERF_OK)
        kerf_error_prefix(err, "rank %u on %s", kerf_cluster_rank(cluster),
                          cluster->transport->hosts[kerf_cluster_rank(cluster)]);
    return status;
}
