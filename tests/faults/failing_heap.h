/* A heap that fails on purpose, for kerf and for every library in the process. Each place that allocates fails once.
   One source file of a test program includes this. */
#ifndef KERF_TESTS_FAILING_HEAP_H
#define KERF_TESTS_FAILING_HEAP_H

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <hwloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "support/test.h"

/* Buffers and lists all grow in one function, and libraries wrap the allocator, so a place is several frames deep. A
   sanitized build adds the frame of its own `backtrace`, and inlines less. */
#ifdef __SANITIZE_ADDRESS__
enum { PLACE_SLOTS = 1 << 18, STACK_DEPTH = 9 };
#else
enum { PLACE_SLOTS = 1 << 18, STACK_DEPTH = 7 };
#endif

static _Atomic uint64_t failed_places[PLACE_SLOTS];
static atomic_bool armed;            /* until this run's one failure */
static _Thread_local bool is_exempt; /* this thread's allocations succeed */
static void *failed_stack[2 * STACK_DEPTH];

static _Atomic uint64_t *slot_of(uint64_t place) {
    size_t slot = kerf_mix64(place) % PLACE_SLOTS;
    while (failed_places[slot] && failed_places[slot] != place) slot = (slot + 1) % PLACE_SLOTS;
    return &failed_places[slot];
}

static bool fails_at(uint64_t place) {
    _Atomic uint64_t *slot = slot_of(place);
    if (*slot || !atomic_exchange(&armed, false)) return false;
    *slot = place;
    backtrace(failed_stack, KERF_COUNT(failed_stack));
    errno = ENOMEM;
    return true;
}

/* AddressSanitizer asks for the stack of each new thread, and aborts if that fails. kerf never asks. dladdr could name
   the caller, but it waits for the loader's lock, which a dlclose that ran out of memory never gives back. */
static bool is_sanitizers(void *const *frames) {
    enum { FUNCTION_BYTES = 2048 }; /* a bound on the code of pthread_getattr_np */
    for (size_t i = 0; i < STACK_DEPTH; i++)
        if ((uintptr_t)frames[i] - (uintptr_t)pthread_getattr_np < FUNCTION_BYTES) return true;
    return false;
}

static bool heap_fails(void) {
    if (!armed || is_exempt) return false;
    void *frames[STACK_DEPTH] = {0};
    is_exempt = true;
    backtrace(frames, STACK_DEPTH);
    const uint64_t place = XXH3_64bits((const void *)frames, sizeof frames);
    const bool fails = !*slot_of(place) && !is_sanitizers(frames) && fails_at(place);
    is_exempt = false;
    return fails;
}

/* The first backtrace loads a library, which cannot be done from inside the loader. */
static void arm_heap(void) {
    backtrace(failed_stack, 1);
    armed = true;
}

/* Whether an allocation has failed since arm_heap. */
static bool disarm_heap(void) { return !atomic_exchange(&armed, false); }

static void print_failed_stack(void) { backtrace_symbols_fd(failed_stack, KERF_COUNT(failed_stack), 2); }

/* hwloc cannot survive a failed allocation, so kerf first checks that there is room, and that check is what fails. */
#define EXEMPT(name, parameters, arguments)                                                                      \
    __attribute__((visibility("default"))) int name parameters {                                                 \
        const bool was_exempt = is_exempt;                                                                       \
        is_exempt = true;                                                                                        \
        const int result = ((int(*) parameters)dlsym(RTLD_NEXT, #name))arguments; /* NOLINT(bugprone-macro-*) */ \
        is_exempt = was_exempt;                                                                                  \
        return result;                                                                                           \
    }
EXEMPT(hwloc_topology_init, (hwloc_topology_t * topologyp), (topologyp))
EXEMPT(hwloc_topology_load, (hwloc_topology_t topology), (topology))

/* This closes hwloc's plugins. If dlclose cannot allocate, it keeps the loader's lock, and other threads then hang. */
__attribute__((visibility("default"))) void hwloc_topology_destroy(hwloc_topology_t topology) {
    const bool was_exempt = is_exempt;
    is_exempt = true;
    ((void (*)(hwloc_topology_t))dlsym(RTLD_NEXT, "hwloc_topology_destroy"))(topology);
    is_exempt = was_exempt;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-inconsistent-*): the C library's
 * names.
 */
#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
#define INTERPOSE(name, parameters, arguments)                                                          \
    void *REAL(name) parameters;                                                                        \
    __attribute__((visibility("default"), no_sanitize("address", "undefined"))) void *name parameters { \
        return armed && heap_fails() ? NULL : REAL(name) arguments;                                     \
    }

INTERPOSE(malloc, (size_t size), (size))
INTERPOSE(calloc, (size_t count, size_t size), (count, size))
INTERPOSE(realloc, (void *old, size_t size), (old, size))

/* Behind these wrappers LeakSanitizer cannot tell the loader's lasting allocations. Oniguruma loses one of a region's
   two arrays if it cannot allocate the other. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:dl_open_worker\nleak:onig_region_resize";
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-inconsistent-*) */

#endif
