/* Finding a card: what it is, which kernels it gets, and how much of its memory is free. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "device/cuda/cuda.h"
#include "device/cuda/layout.h"

enum {
    NVIDIA = 0x10de,
    OLDEST_CAPABILITY = 80,
    HOPPER = 90,
    OWN_BYTES = 768 << 20,    /* for the driver's context, the kernels and attention's partials */
    MARGIN_BYTES = 512 << 20, /* a desktop's new windows, or another program's context */
    SYSTEM_SHARE = 8, /* on an integrated card the margin is this fraction, since the whole system lives on it */
};

/* Hopper's own instructions need the architecture with the suffix. Without it, a Hopper card runs the other kernels. */
static void set_architecture(kerf_cuda *cuda, uint32_t capability, bool hopper) {
    kerf_identity *identity = &cuda->gpu.device.identity;
    cuda->capability = capability, cuda->hopper = hopper;
    snprintf(cuda->architecture, sizeof cuda->architecture, "sm_%u%s", capability, hopper ? "a" : "");
    snprintf(identity->fingerprint, sizeof identity->fingerprint, "cuda_sm%u%s", capability, hopper ? "a" : "");
    cuda->gpu.device.target.arithmetic = kerf_cuda_arithmetic(cuda->architecture);
    identity->backend = KERF_BACKEND_CUDA;
}

static void set_memory(kerf_cuda *cuda, uint64_t total) {
    cuda->gpu.device.memory_bytes = total - KERF_MIN(total, OWN_BYTES);
}

static kerf_status describe(kerf_cuda *cuda, uint32_t index, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    kerf_identity *identity = &cuda->gpu.device.identity;
    *identity = (kerf_identity){.index = index, .physical = {.present = true, .vendor = NVIDIA}};
    int major = 0, minor = 0, cores = 0, is_integrated = 0;
    size_t bytes = 0;
    KERF_TRY(KERF_CU(driver, DeviceGet, &cuda->card, (int)index));
    KERF_TRY(KERF_CU(driver, DeviceGetName, identity->name, sizeof identity->name, cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceGetAttribute, &major, KERF_CU_MAJOR, cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceGetAttribute, &minor, KERF_CU_MINOR, cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceGetAttribute, &cores, KERF_CU_MULTIPROCESSORS, cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceGetAttribute, &is_integrated, KERF_CU_INTEGRATED, cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceGetUuid, identity->physical.uuid, cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceGetPCIBusId, identity->physical.pci_address, sizeof identity->physical.pci_address,
                     cuda->card));
    KERF_TRY(KERF_CU(driver, DeviceTotalMem, &bytes, cuda->card));
    identity->cores = (uint32_t)cores;
    snprintf(identity->part, sizeof identity->part, "%04x.%04lx", NVIDIA,
             kerf_host_pci_id(identity->physical.pci_address));
    cuda->gpu.device.uses_host_memory = is_integrated;
    if (is_integrated) bytes = KERF_MIN(bytes, kerf_host_limits_of("", NULL).memory_bytes);
    cuda->gpu.device.margin_bytes = is_integrated ? KERF_MAX(bytes / SYSTEM_SHARE, MARGIN_BYTES) : MARGIN_BYTES;
    set_memory(cuda, cuda->memory_limit ? KERF_MIN(bytes, cuda->memory_limit) : bytes);
    const uint32_t capability = (uint32_t)(major * 10 + minor);
    const char *portable = getenv("KERF_CUDA_PORTABLE");
    set_architecture(cuda, capability, capability == HOPPER && !(portable && strcmp(portable, "1") == 0));
    return KERF_OK;
}

static kerf_status identify(kerf_cuda *cuda, uint32_t index, kerf_error *err) {
    if (index >= (uint32_t)cuda->driver.device_count)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "there is no cuda:%u: the CUDA driver shows %d cards", index,
                         cuda->driver.device_count);
    KERF_TRY(describe(cuda, index, err));
    if (cuda->capability >= OLDEST_CAPABILITY) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s has CUDA compute capability %u.%u, and kerf needs 8.0 or later",
                     cuda->gpu.device.identity.name, cuda->capability / 10, cuda->capability % 10);
}

static kerf_status assume_fingerprint(kerf_cuda *cuda, const char *fingerprint, kerf_error *err) {
    static const char prefix[] = "cuda_sm";
    kerf_identity *identity = &cuda->gpu.device.identity;
    char *end = NULL;
    const unsigned long capability = strtoul(fingerprint + strnlen(fingerprint, sizeof prefix - 1), &end, 10);
    set_architecture(cuda, (uint32_t)capability % 1000, capability == HOPPER && *end);
    if (capability < OLDEST_CAPABILITY || strcasecmp(identity->fingerprint, fingerprint) != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' is not a fingerprint such as cuda_sm80 or cuda_sm90a",
                         fingerprint);
    snprintf(identity->name, sizeof identity->name, "any %s card", cuda->architecture);
    identity->cores = 128;
    cuda->gpu.device.only_compiles = true;
    set_memory(cuda, cuda->memory_limit ? cuda->memory_limit : 80ULL << 30);
    return KERF_OK;
}

/* Makes the card's context and stream, and sets `free_bytes`. */
static kerf_status claim(kerf_cuda *cuda, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    kerf_device *device = &cuda->gpu.device;
    void *context = NULL;
    const int result = driver->DevicePrimaryCtxRetain(&context, cuda->card);
    if (result == KERF_CU_UNAVAILABLE)
        return kerf_fail(
            err, KERF_E_DEVICE,
            "the card is unavailable: its compute mode is exclusive and another process has it, or is prohibited");
    if (result == KERF_CU_OUT_OF_MEMORY)
        return kerf_fail(err, KERF_E_MEMORY, "the card's memory is full; stop other programs on it");
    KERF_TRY(kerf_cuda_check(driver, result, "DevicePrimaryCtxRetain", err));
    cuda->context = context;
    KERF_TRY(KERF_CU(driver, CtxSetCurrent, context));
    KERF_TRY(KERF_CU(driver, StreamCreate, &cuda->stream, KERF_CU_STREAM_NON_BLOCKING));
    size_t free_bytes = 0, total = 0;
    KERF_TRY(KERF_CU(driver, MemGetInfo, &free_bytes, &total));
    /* The driver counts the kernel's page cache as taken, and reading a model fills that. */
    if (device->uses_host_memory) free_bytes = KERF_MAX(free_bytes, KERF_MIN(kerf_host_available_bytes(""), total));
    device->free_bytes = free_bytes - KERF_MIN(free_bytes, KERF_CUDA_PARTIAL_BYTES);
    return KERF_OK;
}

kerf_status kerf_cuda_find_card(kerf_cuda *cuda, const char *name, kerf_error *err) {
    const char *rest = name + strlen("cuda");
    if (*rest == '_') return assume_fingerprint(cuda, name, err);
    uint32_t index = 0;
    KERF_TRY(kerf_gpu_read_index(&index, name, rest, err));
    KERF_TRY(kerf_cuda_driver_open(&cuda->driver, err));
    KERF_TRY(identify(cuda, index, err));
    return kerf_error_within(claim(cuda, err), name, err);
}

size_t kerf_cuda_list(kerf_identity *out, size_t capacity) {
    kerf_cuda cuda = {0};
    if (kerf_cuda_driver_open(&cuda.driver, NULL) != KERF_OK) return 0;
    size_t count = 0;
    for (uint32_t index = 0; index < (uint32_t)cuda.driver.device_count; index++)
        if (describe(&cuda, index, NULL) == KERF_OK && count++ < capacity) out[count - 1] = cuda.gpu.device.identity;
    return count;
}
