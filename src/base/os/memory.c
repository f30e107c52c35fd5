#include "base/os/memory.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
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

static size_t nearest_edge(const kerf_region *region, const uint8_t *at) {
    enum { HUGE_PAGE = 2 << 20 };
    const uintptr_t edge = ((uintptr_t)at + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE, first = (uintptr_t)region->data;
    return KERF_MIN(KERF_MAX(edge, first) - first, region->size);
}

void kerf_region_prefer_nodes(const kerf_region *region, const uint8_t *start, const uint8_t *end, uint64_t nodes) {
    const size_t from = nearest_edge(region, start), to = nearest_edge(region, end);
    if (from < to) syscall(SYS_mbind, region->data + from, to - from, MPOL_INTERLEAVE, &nodes, 8 * sizeof nodes, 0U);
}

void kerf_region_clear(kerf_region *region) {
    if (region->data) madvise(region->data, region->size, MADV_DONTNEED);
}

const void *kerf_memory_reserve(size_t size) { return map_zeros(size, PROT_READ); }

bool kerf_memory_commit(void *start, size_t size) {
    const size_t into_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    return mprotect((char *)start - into_page, size + into_page, PROT_READ | PROT_WRITE) == 0;
}

bool kerf_memory_has_policy(void) {
    int mode = MPOL_DEFAULT;
    syscall(SYS_get_mempolicy, &mode, NULL, 0UL, NULL, 0UL);
    return mode != MPOL_DEFAULT;
}
