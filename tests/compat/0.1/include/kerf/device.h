#ifndef KERF_DEVICE_H
#define KERF_DEVICE_H
#include "kerf/status.h"
typedef enum { KERF_BACKEND_NONE = 0, KERF_BACKEND_CPU = 1, KERF_BACKEND_CUDA = 2 } kerf_backend;
typedef struct {
    kerf_backend backend;
    uint32_t index;
    char name[96];
    char fingerprint[48];
    char part[48];
    uint32_t cores;
    struct {
        bool present;
        char pci_address[19];
        uint32_t vendor;
        uint8_t uuid[16];
    } physical;
} kerf_identity;
typedef struct {
    kerf_backend backend;
    uint32_t device_index;
    const char *kernel_source;
    uint64_t kernel_revision_hash;
} kerf_pick;
KERF_API size_t kerf_devices(kerf_identity *out, size_t capacity);
KERF_API const char *kerf_backend_name(kerf_backend backend);
KERF_API bool kerf_identity_equal(const kerf_identity *a, const kerf_identity *b);
KERF_API uint64_t kerf_identity_hash(const kerf_identity *identity);
KERF_API bool kerf_pick_equal(kerf_pick a, kerf_pick b);
KERF_API size_t kerf_identity_print(char *out, size_t capacity, const kerf_identity *identity);
KERF_API size_t kerf_pick_print(char *out, size_t capacity, kerf_pick pick);
#endif
