/* Looking ahead: the next step's body is queued before this step's tokens are read, so that a device which draws them
   never waits for the host. That body only writes one more position of pages that its sequences already hold. So if a
   request turns out to have ended, its row is simply never gathered, and no page or cached prefix is harmed. */
#ifndef KERF_ENGINE_LOOKAHEAD_H
#define KERF_ENGINE_LOOKAHEAD_H

#include "engine/request.h"

typedef struct kerf_batch kerf_batch;

typedef struct {
    bool is_queued;      /* this step's body was queued early, so no request joins it and it has no drafts */
    bool is_allowed;     /* this step may queue the next one's */
    bool follows_drafts; /* the step before had drafts to verify */
    /* A moving average of the draft tokens that a sequence is expected to have accepted, in steps that follow one
       without drafts. Queueing a step early skips its drafts, so it is done only while this is small. */
    float expected_draft_gain;
} kerf_lookahead;

/* Under the lock, once the step's rows are chosen. With `others_wait`, a request could join the next step. */
void kerf_lookahead_begin(kerf_scheduler *scheduler, bool is_queued, bool others_wait);

/* Sees the drafts that were chosen. If the body is already queued it drops them, and makes way for the next step's. */
void kerf_lookahead_weigh(kerf_batch *batch, kerf_proposal *const *proposals);

/* Runs the epilogue on rows of `requests`. If the device draws them all, it may queue the next
   body. */
kerf_status kerf_lookahead_run_epilogue(kerf_batch *batch, kerf_executor *executor, kerf_mode mode, kerf_step step,
                                        kerf_request *const *requests, bool draws_all, kerf_error *err);

#endif
