/* The whole public API.

   A struct that the caller fills starts with its own `size`, and zero in any other field means the default:
       kerf_engine_options options = {.size = sizeof options, .threads = 4};
   A NULL pointer to options means all defaults. Nothing that options point to is kept after the call, except callbacks
   and their `user`. A struct that the library returns belongs to the library, and may gain fields at its end.
   Six structs are copied or kept in arrays, and so never change: kerf_error, kerf_identity, kerf_pick, kerf_input,
   kerf_token_value and kerf_part. Limits may rise, and enums may gain values: treat an unknown status as a failure, and
   skip an event or a part of an unknown kind.

   Every `_free` accepts NULL. The library's only threads are a device's workers and an MPI cluster's watchdog, and it
   installs no signal handler. */
#ifndef KERF_KERF_H
#define KERF_KERF_H

#include "kerf/cache.h"
#include "kerf/chat.h"
#include "kerf/cluster.h"
#include "kerf/device.h"
#include "kerf/embed.h"
#include "kerf/engine.h"
#include "kerf/infill.h"
#include "kerf/inspect.h"
#include "kerf/model.h"
#include "kerf/quantize.h"
#include "kerf/request.h"
#include "kerf/status.h"
#include "kerf/structure.h"
#include "kerf/tune.h"
#include "kerf/update.h"

/* Such as "0.1.0". */
KERF_API const char *kerf_version(void);

#endif
