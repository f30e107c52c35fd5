/* From the `draft` option to a drafter. */
#ifndef KERF_SPECULATE_OPEN_H
#define KERF_SPECULATE_OPEN_H

#include "model/model.h"
#include "speculate/drafter.h"

/* `executor` has the model, and is not yet prepared. `*out` is NULL for no drafts; the caller closes it even on
 * failure. */
kerf_status kerf_drafter_open(kerf_drafter **out, kerf_executor *executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_error *err);

#endif
