/* Rank 0's side of opening, planning and closing an engine. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cluster/facts.h"
#include "cluster/ranks.h"

enum { CONTEXT_BYTES = 600 << 20 }; /* the most that the driver takes of a card for each process */

/* Answers to earlier orders, which were left unread when one failed, are passed over. */
static kerf_status take_answer(const kerf_answer **out, kerf_transport *t, uint32_t rank, kerf_order order,
                               kerf_error *err) {
    do {
        kerf_message message;
        KERF_TRY(t->ops->receive(t, &message, rank, KERF_CHANNEL_ORDERS, KERF_WAIT_UNBOUNDED, err));
        *out = message.data;
    } while ((*out)->order != order);
    const kerf_error *error = &(*out)->error;
    if (error->status == KERF_OK) return KERF_OK;
    return kerf_fail(err, error->status, "rank %u on %s: %s", rank, t->hosts[rank], error->message);
}

static kerf_status collect_cards(kerf_ranks *ranks, const char *facts, kerf_error *err) {
    kerf_transport *t = ranks->cluster->transport;
    for (uint32_t rank = 1; rank < t->size; rank++) {
        const kerf_answer *answer;
        KERF_TRY(take_answer(&answer, t, rank, KERF_ORDER_OPEN, err));
        ranks->cards[rank] = answer->card;
        const kerf_status status = kerf_facts_compare(facts, (const char *)(answer + 1), err);
        if (status != KERF_OK) kerf_error_prefix(err, "rank %u on %s differs from rank 0", rank, t->hosts[rank]);
        KERF_TRY(status);
    }
    return KERF_OK;
}

static bool share_memory(const kerf_ranks *ranks, uint32_t a, uint32_t b) {
    const kerf_card *x = &ranks->cards[a], *y = &ranks->cards[b];
    const kerf_transport *t = ranks->cluster->transport;
    if (x->uses_host_memory != y->uses_host_memory) return false;
    if (x->uses_host_memory) return strcmp(t->hosts[a], t->hosts[b]) == 0;
    return memcmp(x->identity.physical.uuid, y->identity.physical.uuid, sizeof x->identity.physical.uuid) == 0;
}

static void divide_memory(kerf_ranks *ranks) {
    for (uint32_t rank = 0; rank < ranks->deal.count; rank++) {
        uint32_t sharers = 1;
        for (uint32_t other = 0; other < ranks->deal.count; other++)
            sharers += other != rank && share_memory(ranks, rank, other);
        kerf_card *card = &ranks->cards[rank];
        /* A rank may have read the free memory before the others made their contexts. */
        const uint64_t contexts = (sharers - 1) * (uint64_t)CONTEXT_BYTES;
        card->free_bytes = (card->free_bytes - KERF_MIN(contexts, card->free_bytes)) / sharers;
        card->memory_bytes /= sharers, card->margin_bytes /= sharers;
    }
}

static kerf_status deal(kerf_engine **probe, kerf_buffer *facts, kerf_ranks *ranks, const kerf_model *model,
                        kerf_engine_options *options, bool reads_timings, kerf_error *err) {
    const kerf_order_open order = {KERF_ORDER_OPEN, options->flags, options->chunk, options->max_sequences,
                                   reads_timings};
    if (ranks->cluster) KERF_TRY(kerf_cluster_order(ranks->cluster, (kerf_message){&order, sizeof order}, err));
    KERF_TRY(kerf_ranks_survey(probe, ranks->cards, facts, ranks, model, options, reads_timings, err));
    for (uint32_t rank = 1; rank < ranks->deal.count; rank++) ranks->cards[rank] = ranks->cards[0];
    if (ranks->cluster) {
        KERF_TRY(collect_cards(ranks, facts->data, err));
        divide_memory(ranks);
    }
    return kerf_deal_out(&ranks->deal, &(*probe)->graph, ranks->cards, (*probe)->policy.kv_type, options->context, err);
}

static kerf_status check_options(const kerf_engine_options *options, kerf_error *err) {
    const kerf_cluster *cluster = options->cluster;
    if (options->ranks > KERF_RANK_LIMIT)
        return kerf_fail(err, KERF_E_ARGUMENT, "ranks is %ju, and the limit is %d", (uintmax_t)options->ranks,
                         KERF_RANK_LIMIT);
    if (options->ranks ? cluster || !(options->flags & KERF_ENGINE_PLAN_ONLY)
                       : cluster && options->flags & KERF_ENGINE_PLAN_ONLY)
        return kerf_fail(err, KERF_E_ARGUMENT, "an engine that only plans takes `ranks`, and any other a cluster");
    if (cluster && cluster->transport->rank != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "only rank 0 opens engines; rank %u follows", cluster->transport->rank);
    if (cluster && (cluster->has_engine || cluster->has_failed))
        return kerf_fail(err, KERF_E_ARGUMENT, "the cluster %s", cluster->has_failed ? "has failed" : "has an engine");
    if (options->draft && strcasecmp(options->draft, "mtp") == 0 && (cluster || options->ranks))
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "draft 'mtp' does not work across ranks: the head reads the last layer's output at every "
                         "position, which stays on another rank; 'ngram' and a draft model do");
    return KERF_OK;
}

kerf_status kerf_ranks_open(kerf_ranks **out, const kerf_model *model, kerf_engine_options *options, bool reads_timings,
                            kerf_error *err) {
    *out = NULL;
    KERF_TRY(check_options(options, err));
    if (!options->cluster && !options->ranks) return kerf_deal_parse(&(kerf_deal){0}, options->split, 1, err);
    kerf_ranks *ranks = calloc(1, sizeof *ranks);
    if (!ranks) return kerf_fail_memory(err);
    ranks->cluster = options->cluster;
    if (ranks->cluster) ranks->cluster->has_engine = true;
    kerf_engine *probe = NULL;
    kerf_buffer facts = {0};
    const kerf_status status = deal(&probe, &facts, ranks, model, options, reads_timings, err);
    kerf_engine_free(probe);
    kerf_buffer_free(&facts);
    if (status == KERF_OK)
        *out = ranks;
    else
        kerf_ranks_close(ranks);
    return status;
}

void kerf_ranks_close(kerf_ranks *ranks) {
    kerf_cluster *cluster = ranks && ranks->rank == 0 ? ranks->cluster : NULL;
    free(ranks);
    if (!cluster) return;
    cluster->has_engine = false;
    if (cluster->has_failed) return;
    kerf_status status = kerf_cluster_order(cluster, (kerf_message){&(uint32_t){KERF_ORDER_CLOSE}, 4}, NULL);
    for (uint32_t rank = 1; rank < cluster->transport->size && status == KERF_OK; rank++)
        status = take_answer(&(const kerf_answer *){NULL}, cluster->transport, rank, KERF_ORDER_CLOSE, NULL);
}

/* Pages and slots are numbered alike on all ranks, so rank 0 counts them for all. */
kerf_status kerf_ranks_fit(kerf_engine *engine, kerf_error *err) {
    const kerf_ranks *ranks = engine->ranks;
    if (ranks->rank > 0) {
        kerf_shard *shard = engine->head;
        shard->workspace = ranks->workspace;
        memcpy(shard->workspace.arena_bytes, shard->plans.arena_bytes, sizeof shard->plans.arena_bytes);
        return KERF_OK;
    }
    KERF_TRY(kerf_engine_fit(engine, err));
    for (uint32_t rank = 1; ranks->cluster && rank < ranks->deal.count; rank++) {
        kerf_transport *t = ranks->cluster->transport;
        const kerf_order_plan order = {KERF_ORDER_PLAN, engine->policy.reference_only,
                                       engine->drafts.kind != KERF_DRAFT_NONE, ranks->deal,
                                       engine->shards[rank].workspace};
        KERF_TRY(t->ops->send(t, rank, KERF_CHANNEL_ORDERS, (kerf_message){&order, sizeof order}, err));
    }
    return KERF_OK;
}

kerf_status kerf_ranks_await(const kerf_ranks *ranks, kerf_error *err) {
    for (uint32_t rank = 1; rank < ranks->deal.count; rank++)
        KERF_TRY(take_answer(&(const kerf_answer *){NULL}, ranks->cluster->transport, rank, KERF_ORDER_PLAN, err));
    return KERF_OK;
}
