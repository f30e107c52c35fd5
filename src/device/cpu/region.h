/* Large zeroed memory, in huge pages where the system gives them, that becomes resident only as it is touched. */
#ifndef KERF_DEVICE_CPU_REGION_H
#define KERF_DEVICE_CPU_REGION_H

#include "base/error.h"

typedef struct {
    uint8_t *data;
    size_t size;
} kerf_region;

/* Replaces what the region held. `purpose` names it in an error. */
kerf_status kerf_region_map(kerf_region *region, size_t size, const char *purpose, kerf_error *err);
void kerf_region_unmap(kerf_region *region);

#endif
