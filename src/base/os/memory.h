/* Memory that comes straight from the system, in whole pages. */
#ifndef KERF_BASE_OS_MEMORY_H
#define KERF_BASE_OS_MEMORY_H

#include "base/error.h"

/* Large zeroed memory, in huge pages where the system gives them, that becomes resident only as it is touched. */
typedef struct {
    uint8_t *data;
    size_t size;
} kerf_region;

/* Replaces what the region held. `purpose` names it in an error. */
kerf_status kerf_region_map(kerf_region *region, size_t size, const char *purpose, kerf_error *err);
void kerf_region_unmap(kerf_region *region);

/* Asks that the pages from `start` to `end`, each moved to the nearest huge page's edge, come from these NUMA nodes in
   turn. It is a hint: a full node gives way to others, and a system that refuses goes on as before. */
void kerf_region_prefer_nodes(const kerf_region *region, const uint8_t *start, const uint8_t *end, uint64_t nodes);

/* Gives the region's pages back to the system. It keeps its address, and holds zeros again. */
void kerf_region_clear(kerf_region *region);

/* Maps read-only zeros, which are not charged to the process, or returns NULL. kerf_file_unmap frees them. */
const void *kerf_memory_reserve(size_t size);

/* Makes a range of reserved memory writable. False if the system has no memory for it. */
bool kerf_memory_commit(void *start, size_t size);

/* Whether the user has chosen the calling thread's nodes, as with numactl. */
bool kerf_memory_has_policy(void);

#endif
