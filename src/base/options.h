/* The sized structs and the flags that callers of the public API pass. */
#ifndef KERF_BASE_OPTIONS_H
#define KERF_BASE_OPTIONS_H

#include "base/error.h"

/* Copies a caller's sized struct, which may be NULL, older or newer, into one of this build's `size`. */
kerf_status kerf_options_copy(void *out, size_t size, const void *given, const char *name, kerf_error *err);

/* Refuses bits above `last`, the highest flag that this build knows. */
kerf_status kerf_flags_check(uint32_t flags, uint32_t last, const char *name, kerf_error *err);

#endif
