/* Images in requests and in steps. A view goes through the tower in the first step that has any of its rows, so one in
   a cached prefix never does. Its rows are kept until the last of them has run. */
#ifndef KERF_ENGINE_IMAGES_H
#define KERF_ENGINE_IMAGES_H

#include "engine/scheduler.h"

/* Checks and holds the images in the options of a request that has its adapter, and whose sequence is new. */
kerf_status kerf_request_hold_images(kerf_request *request, kerf_error *err);
void kerf_request_release_images(kerf_request *request);

/* How many rows the request's next span has, in place of `rows`. An image whose rows see each other is a span of its
   own, however long. */
uint32_t kerf_request_cut_at_images(const kerf_request *request, uint32_t rows);

/* Completes a span of the request, and returns whether any of its rows is an image's. */
bool kerf_span_mark_images(kerf_span *span, const kerf_request *request);

/* Makes the batch's room for such rows, if the engine takes images. False if memory ran out. */
bool kerf_batch_allocate_images(kerf_batch *batch, kerf_arena *arena, const kerf_engine *engine);

/* Runs the body of a batch that has such rows. If the tower fails, so do the requests that needed it. */
kerf_status kerf_batch_run_images(kerf_batch *batch, kerf_engine *engine, kerf_step body, kerf_error *err);

#endif
