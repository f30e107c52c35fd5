#ifndef KERF_KERF_H
#define KERF_KERF_H
#include "kerf/cluster.h"
#include "kerf/device.h"
#include "kerf/engine.h"
#include "kerf/inspect.h"
#include "kerf/model.h"
#include "kerf/request.h"
#include "kerf/status.h"
#include "kerf/structure.h"
#include "kerf/tune.h"
KERF_API const char *kerf_version(void);
#endif
