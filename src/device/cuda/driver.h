/* The part of the CUDA driver API that kerf calls, opened at run time. Handles are untyped, and results are 0 or an
   error's number. */
#ifndef KERF_DEVICE_CUDA_DRIVER_H
#define KERF_DEVICE_CUDA_DRIVER_H

#include "base/error.h"
#include "device/cuda/kernels/args.h"

enum {
    KERF_CU_OUT_OF_MEMORY = 2,
    KERF_CU_UNAVAILABLE = 46,
    KERF_CU_NO_DEVICE = 100,
    KERF_CU_HAS_PEER_ACCESS = 704,
    KERF_CU_MULTIPROCESSORS = 16, /* attributes of a device */
    KERF_CU_INTEGRATED = 18,
    KERF_CU_MAJOR = 75,
    KERF_CU_MINOR = 76,
    KERF_CU_DYNAMIC_SHARED_BYTES = 8, /* of a function */
    KERF_CU_SHARED_PERCENT = 9,
    KERF_CU_CLUSTER = 4, /* of a launch: the blocks of a cluster */
    KERF_CU_OVERLAP = 6, /* of a launch: programmatic stream serialization */
    KERF_CU_STREAM_NON_BLOCKING = 1,
    KERF_CU_CAPTURE_THREAD_LOCAL = 1,
    KERF_CU_MAP_UINT16 = 1,
    KERF_CU_EVENT_UNTIMED = 2,
    KERF_CU_MAP_SWIZZLE_128 = 3,
    KERF_CU_MAP_PROMOTE_128 = 2,
};

typedef struct {
    int id, padding;
    int value[16];
} kerf_cu_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    const kerf_cu_attribute *attributes;
    unsigned attribute_count;
} kerf_cu_launch;

/* Each entry's name after "cu", the suffix of its symbol, and its parameters. */
#define KERF_CU_ENTRIES(X)                                                                                    \
    X(DriverGetVersion, "", int *)                                                                            \
    X(Init, "", unsigned)                                                                                     \
    X(GetErrorString, "", int, const char **)                                                                 \
    X(DeviceGetCount, "", int *)                                                                              \
    X(DeviceGet, "", int *, int)                                                                              \
    X(DeviceGetName, "", char *, int, int)                                                                    \
    X(DeviceGetAttribute, "", int *, int, int)                                                                \
    X(DeviceGetUuid, "_v2", uint8_t *, int)                                                                   \
    X(DeviceGetPCIBusId, "", char *, int, int)                                                                \
    X(DeviceTotalMem, "_v2", size_t *, int)                                                                   \
    X(DevicePrimaryCtxRetain, "", void **, int)                                                               \
    X(DevicePrimaryCtxRelease, "_v2", int)                                                                    \
    X(CtxSetCurrent, "", void *)                                                                              \
    X(CtxEnablePeerAccess, "", void *, unsigned)                                                              \
    X(MemGetInfo, "_v2", size_t *, size_t *)                                                                  \
    X(MemAlloc, "_v2", kerf_cuda_address *, size_t)                                                           \
    X(MemFree, "_v2", kerf_cuda_address)                                                                      \
    X(MemAllocHost, "_v2", void **, size_t)                                                                   \
    X(MemFreeHost, "", void *)                                                                                \
    X(MemcpyHtoDAsync, "_v2", kerf_cuda_address, const void *, size_t, void *)                                \
    X(MemcpyDtoHAsync, "_v2", void *, kerf_cuda_address, size_t, void *)                                      \
    X(MemcpyDtoDAsync, "_v2", kerf_cuda_address, kerf_cuda_address, size_t, void *)                           \
    X(MemsetD8Async, "", kerf_cuda_address, unsigned char, size_t, void *)                                    \
    X(StreamCreate, "", void **, unsigned)                                                                    \
    X(StreamDestroy, "_v2", void *)                                                                           \
    X(StreamSynchronize, "", void *)                                                                          \
    X(StreamWaitEvent, "", void *, void *, unsigned)                                                          \
    X(EventCreate, "", void **, unsigned)                                                                     \
    X(EventRecord, "", void *, void *)                                                                        \
    X(EventSynchronize, "", void *)                                                                           \
    X(EventDestroy, "_v2", void *)                                                                            \
    X(StreamBeginCapture, "_v2", void *, int)                                                                 \
    X(StreamEndCapture, "", void *, void **)                                                                  \
    X(GraphInstantiateWithFlags, "", void **, void *, unsigned long long)                                     \
    X(GraphUpload, "", void *, void *)                                                                        \
    X(GraphLaunch, "", void *, void *)                                                                        \
    X(GraphDestroy, "", void *)                                                                               \
    X(GraphExecDestroy, "", void *)                                                                           \
    X(ModuleLoadData, "", void **, const void *)                                                              \
    X(ModuleUnload, "", void *)                                                                               \
    X(ModuleGetFunction, "", void **, void *, const char *)                                                   \
    X(FuncSetAttribute, "", void *, int, int)                                                                 \
    X(LaunchKernelEx, "", const kerf_cu_launch *, void *, const void **, void **)                             \
    X(TensorMapEncodeTiled, "", void *, int, unsigned, kerf_cuda_address, const uint64_t *, const uint64_t *, \
      const unsigned *, const unsigned *, int, int, int, int)

#define KERF_CU_FIELD(name, suffix, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
typedef struct {
    int version; /* 12030 is CUDA 12.3; 0 until it is open */
    int device_count;
    KERF_CU_ENTRIES(KERF_CU_FIELD)
} kerf_cuda_driver;

/* Fails, naming the fix, if there is no driver or no GPU (KERF_E_IO), or an old driver. The library stays loaded. */
kerf_status kerf_cuda_driver_open(kerf_cuda_driver *out, kerf_error *err);

kerf_status kerf_cuda_check(const kerf_cuda_driver *driver, int result, const char *entry, kerf_error *err);

/* Calls an entry, and gives a status. `err` must be in scope. */
#define KERF_CU(driver, entry, ...) kerf_cuda_check(driver, (driver)->entry(__VA_ARGS__), #entry, err)

#endif
