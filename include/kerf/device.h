/* Identities of devices and of picked kernels. Both are plain values: copy them freely, and use them on any thread. */
#ifndef KERF_DEVICE_H
#define KERF_DEVICE_H

#include "kerf/status.h"

typedef enum {
    KERF_BACKEND_NONE = 0,
    KERF_BACKEND_CPU = 1,
    KERF_BACKEND_CUDA = 2,
    KERF_BACKEND_VULKAN = 3
} kerf_backend;

/* A device's identity. A zeroed one is the empty identity. */
typedef struct {
    kerf_backend backend;
    uint32_t index;
    char name[96];        /* for display; timings are not keyed by it */
    char fingerprint[48]; /* what the backend compiles for, such as "cpu_x86-64_avx2" */
    char part[48];        /* the chip's numeric ids; with `cores`, they key its timings */
    uint32_t cores;       /* physical cores, or multiprocessors; 0 under Vulkan */
    struct {
        bool present; /* false for a CPU and for a software rasterizer */
        char pci_address[19];
        uint32_t vendor;
        uint8_t uuid[16];
    } physical;
} kerf_identity;

/* Which kernel does a launch, and where. */
typedef struct {
    kerf_backend backend;
    uint32_t device_index;
    const char *kernel_source;     /* the set of kernels, such as "avx2": static, interned and never NULL */
    uint64_t kernel_revision_hash; /* identifies the kernel and its revision within that set; 0 if unknown */
} kerf_pick;

/* Writes up to `capacity` identities, the CPU's first, and returns how many devices there are. A card that both CUDA
   and Vulkan see is there twice, with one `physical`. */
KERF_API size_t kerf_devices(kerf_identity *out, size_t capacity);

/* "cpu", "cuda", "vulkan", or "" for any other value. */
KERF_API const char *kerf_backend_name(kerf_backend backend);

KERF_API bool kerf_identity_equal(const kerf_identity *a, const kerf_identity *b);
KERF_API uint64_t kerf_identity_hash(const kerf_identity *identity);
KERF_API bool kerf_pick_equal(kerf_pick a, kerf_pick b);

/* Both write one line as snprintf does, and return its full length. */
KERF_API size_t kerf_identity_print(char *out, size_t capacity, const kerf_identity *identity);
KERF_API size_t kerf_pick_print(char *out, size_t capacity, kerf_pick pick);

#endif
