#ifndef KERF_BASE_OS_ENVIRONMENT_H
#define KERF_BASE_OS_ENVIRONMENT_H

#include <stdlib.h>

/* NULL if the variable is unset or empty. */
static inline const char *kerf_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

#endif
