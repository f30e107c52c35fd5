#include "device/cpu/region.h"

#include <sys/mman.h>

kerf_status kerf_region_map(kerf_region *region, size_t size, const char *purpose, kerf_error *err) {
    kerf_region_unmap(region);
    if (!size) return KERF_OK;
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return kerf_fail(err, KERF_E_MEMORY, "no room for %zu MB of %s: %m", size / 1000000, purpose);
    madvise(data, size, MADV_HUGEPAGE);
    *region = (kerf_region){data, size};
    return KERF_OK;
}

void kerf_region_unmap(kerf_region *region) {
    if (region->data) munmap(region->data, region->size);
    *region = (kerf_region){0};
}
