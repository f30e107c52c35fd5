/* Sampling settings: a request's beat the model's files', which beat the built-in ones. */
#ifndef KERF_ENGINE_SETTINGS_H
#define KERF_ENGINE_SETTINGS_H

#include "checkpoint/checkpoint.h"
#include "kerf/model.h"

/* The built-in settings, under the checkpoint's unless it is NULL. A value that cannot be used gets a warning. */
kerf_sampling kerf_settings_default(const kerf_checkpoint *checkpoint, const kerf_observer *observer);

/* `given` may be NULL. Every field of the result counts, so passing it back replays the request. */
kerf_status kerf_settings_resolve(kerf_sampling *out, const kerf_sampling *given, const kerf_sampling *defaults,
                                  kerf_error *err);

#endif
