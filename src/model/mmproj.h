/* A GGUF model's vision tower is in a file of its own, which has "mmproj" in its name. */
#ifndef KERF_MODEL_MMPROJ_H
#define KERF_MODEL_MMPROJ_H

#include "checkpoint/checkpoint.h"

/* `given` is a file, "none", or NULL for the one that lies beside the model and suits it. `*out` is NULL if there is
   none. */
kerf_status kerf_mmproj_open(kerf_checkpoint **out, const kerf_checkpoint *model, const char *given,
                             const kerf_observer *observer, kerf_error *err);

#endif
