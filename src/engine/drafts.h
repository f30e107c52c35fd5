/* Drafts in a step. They stand in a request's `tokens` after `count`, and each adds a row. A row's logits are used only
   if its token is the one that the sampler drew there, so drafts decide how far a step gets and nothing else. */
#ifndef KERF_ENGINE_DRAFTS_H
#define KERF_ENGINE_DRAFTS_H

#include "engine/scheduler.h"

/* Under the lock, once the batch is filled: takes what pages it can for the longest drafts. */
void kerf_drafts_reserve(kerf_scheduler *scheduler);

/* Without the lock: makes the drafts, and adds their rows to the batch. It fails only if a device does. */
kerf_status kerf_drafts_add(kerf_batch *batch, kerf_engine *engine, kerf_error *err);

/* Without the lock, just after any batch has run and been sampled: shows it to a drafter that follows the model. */
kerf_status kerf_drafts_follow(kerf_batch *batch, kerf_drafter *drafter, kerf_error *err);

/* Under the lock, once the request's sequence has advanced by `rows`: counts, and gives back the pages left over. */
void kerf_drafts_settle(kerf_scheduler *scheduler, kerf_request *request, uint32_t rows);

#endif
