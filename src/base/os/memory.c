#include "base/os/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *map_zeros(size_t size, int protection) {
    void *data = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data == MAP_FAILED ? NULL : data;
}

kerf_status kerf_region_map(kerf_region *region, size_t size, const char *purpose, kerf_error *err) {
    kerf_region_unmap(region);
    if (!size) return KERF_OK;
    void *data = map_zeros(size, PROT_READ | PROT_WRITE);
    if (!data)
        return kerf_fail(err, KERF_E_MEMORY, "no room for %zu MB of %s: %s", size / 1000000, purpose, strerror(errno));
    madvise(data, size, MADV_HUGEPAGE);
    *region = (kerf_region){data, size};
    return KERF_OK;
}

void kerf_region_unmap(kerf_region *region) {
    if (region->data) munmap(region->data, region->size);
    *region = (kerf_region){0};
}

const void *kerf_memory_reserve(size_t size) { return map_zeros(size, PROT_READ); }

bool kerf_memory_commit(void *start, size_t size) {
    const size_t into_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    return mprotect((char *)start - into_page, size + into_page, PROT_READ | PROT_WRITE) == 0;
}
