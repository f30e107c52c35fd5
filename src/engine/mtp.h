/* Drafts from the model's own multi-token-prediction head, which runs on the device that has the epilogue.

   The head's row at position p reads the model's hidden state there and the token at p + 1. Its keys and values lie in
   the sequence's own pages, like one more layer's, and it follows each step over the rows that were kept. So a page is
   whole when it is cached, and its key covers the token after it. */
#ifndef KERF_ENGINE_MTP_H
#define KERF_ENGINE_MTP_H

#include "circuit/draft_head.h"
#include "engine/scheduler.h"

struct kerf_mtp {
    kerf_draft_head graphs; /* joined to the shard's */
    kerf_plan_set handover, head;
    size_t stride; /* of a hidden state, in bytes */

    /* The step in hand. */
    char *hidden;
    kerf_span *spans;
    int32_t *tokens;
    uint32_t *gather;
};

/* Sets `engine->drafts.mtp`. The shards must be placed, and not yet planned. */
kerf_status kerf_mtp_open(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err);
void kerf_mtp_close(kerf_mtp *mtp);

/* Each follows the same stage for the shards. Planning makes the shard's arenas hold the head's too. */
kerf_status kerf_mtp_plan(kerf_engine *engine, kerf_error *err);
kerf_status kerf_mtp_compile(kerf_engine *engine, const kerf_observer *observer, kerf_error *err);

/* The bytes that drafting one token moves. */
uint64_t kerf_mtp_round_bytes(const kerf_mtp *mtp);

/* Just after a batch has run and been sampled. */
kerf_status kerf_mtp_follow(kerf_engine *engine, const kerf_batch *batch, kerf_error *err);

/* Draws each request's draft, which may come out shorter than its proposal. */
kerf_status kerf_mtp_draft(kerf_engine *engine, kerf_batch *batch, kerf_error *err);

#endif
