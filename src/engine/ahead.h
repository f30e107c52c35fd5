/* Looking ahead: the next step's body is queued before this step's tokens are read, so that a device which draws them
   never waits for the host. That body only writes one more position of pages that its sequences already hold. So if a
   request turns out to have ended, its row is simply never gathered, and no page or cached prefix is the wiser. */
#ifndef KERF_ENGINE_AHEAD_H
#define KERF_ENGINE_AHEAD_H

#include "engine/request.h"

typedef struct kerf_batch kerf_batch;

typedef struct {
    bool is_taken;   /* this step's body was queued, so no request joins it and it has no drafts */
    bool is_allowed; /* in this step */
    bool follows_drafts;
    float promise; /* tokens a row that drafts have lately promised in a step after one without */
} kerf_ahead;

/* Under the lock, once the step's rows are chosen. With `others_wait`, a request could join the next step. */
void kerf_ahead_begin(kerf_scheduler *scheduler, bool is_taken, bool others_wait);

/* Sees the drafts that were chosen. If the body is already queued it drops them, and makes way for the next step's. */
void kerf_ahead_weigh(kerf_batch *batch, kerf_proposal *const *proposals);

/* Runs a slice of the epilogue, whose rows are those of `requests`. If the device draws them all, it may queue the next
   body. */
kerf_status kerf_ahead_run_epilogue(kerf_batch *batch, kerf_engine *engine, kerf_mode mode, kerf_step step,
                                    kerf_request *const *requests, bool draws_all, kerf_error *err);

#endif
