#include "device/cuda/driver.h"

#include "base/os/library.h"

/* The first whose graphs keep overlapped launches. */
enum { OLDEST_VERSION = 12030 };

kerf_status kerf_cuda_check(const kerf_cuda_driver *driver, int result, const char *entry, kerf_error *err) {
    if (result == 0) return KERF_OK;
    const char *text = NULL;
    driver->GetErrorString(result, &text);
    const kerf_status status = result == KERF_CU_OUT_OF_MEMORY ? KERF_E_MEMORY : KERF_E_DEVICE;
    return kerf_fail(err, status, "CUDA: cu%s failed with error %d, %s", entry, result, text ? text : "unknown");
}

kerf_status kerf_cuda_driver_open(kerf_cuda_driver *out, kerf_error *err) {
    *out = (kerf_cuda_driver){0};
#define DRIVER_FILE KERF_LIBRARY_FILE("cuda", ".1")
    void *library = dlopen(DRIVER_FILE, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return kerf_fail(err, KERF_E_IO,
                         "there is no CUDA driver (" DRIVER_FILE "); install NVIDIA's, version 545 or later");
    const char *missing = NULL;
#define FIND(name, suffix, ...) \
    if (!KERF_LIBRARY_FIND(out->name, library, "cu" #name suffix)) missing = "cu" #name suffix;
    KERF_CU_ENTRIES(FIND)
    int version = 0;
    if (out->DriverGetVersion) out->DriverGetVersion(&version);
    if (version < OLDEST_VERSION)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "the driver supports CUDA %d.%d, and kerf needs 12.3; install NVIDIA's version 545 or later",
                         version / 1000, version % 1000 / 10);
    if (missing) return kerf_fail(err, KERF_E_UNSUPPORTED, "the CUDA driver lacks %s; install it again", missing);
    const int result = out->Init(0);
    if (result == KERF_CU_NO_DEVICE)
        return kerf_fail(err, KERF_E_IO,
                         "the CUDA driver finds no GPU; see that CUDA_VISIBLE_DEVICES does not hide it");
    KERF_TRY(kerf_cuda_check(out, result, "Init", err));
    KERF_TRY(KERF_CU(out, DeviceGetCount, &out->device_count));
    out->version = version;
    return KERF_OK;
}
