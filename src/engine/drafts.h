/* Drafts in a step. They stand in a request's `tokens` after `count`, and each adds a row. A row's logits are used only
   if its token is the one that the sampler drew there, so drafts decide how far a step gets and nothing else. */
#ifndef KERF_ENGINE_DRAFTS_H
#define KERF_ENGINE_DRAFTS_H

#include "engine/scheduler.h"

/* Sets `engine->drafts`, and opens any draft model. The graph must be built. */
kerf_status kerf_drafts_open(kerf_engine *engine, const kerf_engine_options *options, bool reads_timings,
                             kerf_error *err);

/* False if memory ran out; free it either way. */
bool kerf_drafting_init(kerf_request *request);
void kerf_drafting_free(kerf_request *request);

/* Under the lock, once the batch is filled: takes what pages it can for the longest drafts. */
void kerf_drafts_reserve(kerf_scheduler *scheduler);

/* Without the lock: makes the drafts, and adds their rows to the batch. It fails only if a device does. */
kerf_status kerf_drafts_add(kerf_batch *batch, kerf_engine *engine, kerf_error *err);

/* Under the lock, once the request's sequence has advanced by `rows`: counts, and gives back the pages left over. */
void kerf_drafts_settle(kerf_scheduler *scheduler, kerf_request *request, uint32_t rows);

/* Writes the draft's token of this index, or ends the draft there if it is no token. */
void kerf_drafts_put(kerf_request *request, uint32_t index, int32_t token);

/* The same for a token drawn with the request's own settings and random number, so that logits which nearly agree with
   the model's mostly give its token. */
void kerf_drafts_draw(kerf_request *request, uint32_t index, kerf_sampler *sampler, const float *logits);

/* The draft model's side. Its pages are under its own scheduler's lock, which is taken after the engine's. */

/* Shortens a request's proposal to what the draft model's context holds. */
void kerf_drafter_offer(const kerf_engine *drafter, kerf_request *request);

/* Draws each request's draft, which may come out shorter than its proposal. */
kerf_status kerf_drafter_run(kerf_engine *drafter, kerf_batch *batch, kerf_error *err);

void kerf_drafter_settle(kerf_engine *drafter, kerf_request *request, uint32_t accepted);

/* Whenever the request gives up its own pages. `drafter` may be NULL. */
void kerf_drafter_release(kerf_engine *drafter, kerf_request *request);

#endif
