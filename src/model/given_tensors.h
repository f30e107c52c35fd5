/* Tensors in the caller's memory, in the form of a checkpoint. */
#ifndef KERF_MODEL_GIVEN_TENSORS_H
#define KERF_MODEL_GIVEN_TENSORS_H

#include "checkpoint/checkpoint.h"
#include "kerf/update.h"

/* `out` has the options' tensors and the config of `model`. It lives in `arena`, and is not freed. */
kerf_status kerf_given_tensors_gather(kerf_checkpoint *out, kerf_arena *arena, const kerf_checkpoint *model,
                                      const kerf_update_options *options, kerf_error *err);

#endif
