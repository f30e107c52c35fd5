/* What the user is told when other programs hold a card's memory. */
#ifndef KERF_ENGINE_MEMORY_H
#define KERF_ENGINE_MEMORY_H

#include "engine/engine.h"

/* Says that a card with `free_bytes` lacks `needed_bytes`, and names the fixes. */
kerf_status kerf_fail_crowded(kerf_error *err, const char *card, uint64_t free_bytes, uint64_t needed_bytes);

/* After kerf_engine_fit: one line, if the default context is shorter than on cards that nothing else uses. */
void kerf_engine_report_context(const kerf_engine *engine, const kerf_observer *observer);

#endif
