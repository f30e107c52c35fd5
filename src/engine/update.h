/* What an engine keeps so that it can be updated, paused and resumed. */
#ifndef KERF_ENGINE_UPDATE_H
#define KERF_ENGINE_UPDATE_H

#include "engine/engine.h"

kerf_status kerf_updates_open(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err);

/* Accepts NULL. */
void kerf_updates_free(struct kerf_updates *updates);

#endif
