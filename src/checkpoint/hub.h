/* Models by hub name, in the standard Hugging Face cache. */
#ifndef KERF_CHECKPOINT_HUB_H
#define KERF_CHECKPOINT_HUB_H

#include "base/buffer.h"
#include "base/error.h"

/* Writes the local path of `model` to an empty buffer. A path that exists is itself. `owner/name` and
   `owner/name:QUANT` come from the cache, and are downloaded if they are not whole there. With `refresh`, the hub is
   asked for its newest revision even if they are. */
kerf_status kerf_hub_resolve(kerf_buffer *path, const char *model, bool refresh, const kerf_observer *observer,
                             kerf_error *err);

#endif
