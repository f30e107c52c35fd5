/* Stand-ins for the CUDA driver and NVRTC. The driver counts memory and launches, and runs no kernel. */
#ifndef KERF_TESTS_CUDA_STUBS_H
#define KERF_TESTS_CUDA_STUBS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

enum { STUB_CARDS = 2, STUB_CONTEXT_BYTES = 300 << 20 };

typedef struct {
    size_t total;
    size_t used; /* by other programs, and then by this one too */
    bool is_integrated, is_unavailable;
    unsigned retained;
} stub_card;

typedef struct {
    int version, capability, card_count;
    stub_card cards[STUB_CARDS];
    bool refuses_graphs, refuses_graph_launches; /* for lack of memory */
    bool refuses_models;                         /* their code fails to load, though the probe's does not */
    size_t allocations, refusals;
    _Atomic size_t graph_launches;
    _Atomic size_t launches; /* outside graphs */
    /* Gives the probe's results, which are downloaded before any host memory is pinned; or NULL to give zeros. */
    void (*answer_probe)(void *out);
} stub_driver;

#ifdef KERF_BINARY_DIR
#include "support/test.h"

#define STUB_NVRTC KERF_BINARY_DIR "/tests/stubs/libnvrtc.so.12" /* version 12.4 */

/* Once it is loaded, it answers to the driver's name. */
static inline stub_driver *stub_driver_load(void) {
    void *library = dlopen(KERF_BINARY_DIR "/tests/stubs/libcuda.so.1", RTLD_LAZY);
    require(library, "%s", dlerror());
    return dlsym(library, "stub");
}
#endif

#endif
