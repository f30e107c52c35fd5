/* What a backend gives the registry. */
#ifndef KERF_DEVICE_REGISTRY_H
#define KERF_DEVICE_REGISTRY_H

#include "device/device.h"

typedef struct {
    kerf_backend id;
    const char *name;
    /* A GPU backend gets every device name that starts with its own, such as NAME, NAME:N or a fingerprint. */
    kerf_status (*open)(kerf_device **out, const kerf_device_options *options, kerf_error *err);
    /* Writes up to `capacity` of this machine's devices, and returns how many there are. */
    size_t (*list)(kerf_identity *out, size_t capacity);
    bool has_native; /* besides the universal arithmetic it has one of its own, which it takes unless told not to */
    /* How many of the first devices "auto" may take; or NULL for all. It takes them only if no earlier backend has one.
     */
    size_t (*count_for_auto)(void);
} kerf_backend_entry;

/* Every backend: the CPU first, then GPUs in the order that "auto" tries them. */
#define KERF_BACKENDS(X) X(cpu) X(cuda) X(vulkan)

#define KERF_DECLARE_BACKEND(name) extern const kerf_backend_entry kerf_##name##_backend;
KERF_BACKENDS(KERF_DECLARE_BACKEND)

#endif
