/* The kernels that belong to no plan, and the card's peaks. */
#include "base/clock.h"
#include "device/cuda/cuda.h"

enum { READ_BYTES = 512 << 20, BLOCK_BYTES = 64 * KERF_CUDA_SERVICE_THREADS, ROUNDS = 1 << 13, PASSES = 16 };

kerf_status kerf_cuda_ask_service(kerf_cuda_kernel **out, kerf_cuda *cuda, const char *name, kerf_error *err) {
    kerf_buffer constants = {0};
    kerf_buffer_printf(&constants, "#define SERVICE %s\n#define THREADS %d\n", name, KERF_CUDA_SERVICE_THREADS);
    const kerf_status status = kerf_cuda_ask(out, cuda, &constants, "services.cu", 0, err);
    kerf_buffer_free(&constants);
    return status;
}

/* `work` a second, over launches that follow one for warming up. */
static kerf_status measure(double *rate, const kerf_cuda *cuda, const kerf_cuda_launch *launch, double work,
                           kerf_error *err) {
    KERF_TRY(kerf_cuda_start(cuda, launch, false, err));
    KERF_TRY(KERF_CU(&cuda->driver, StreamSynchronize, cuda->stream));
    const uint64_t start = kerf_now_ns();
    for (int pass = 0; pass < PASSES; pass++) KERF_TRY(kerf_cuda_start(cuda, launch, true, err));
    KERF_TRY(KERF_CU(&cuda->driver, StreamSynchronize, cuda->stream));
    *rate = work * PASSES * 1e9 / (double)(kerf_now_ns() - start);
    return KERF_OK;
}

static kerf_status measure_both(kerf_cuda *cuda, kerf_cuda_address memory, double *bandwidth, double *flops,
                                kerf_error *err) {
    kerf_cuda_launch read = {.grid = {READ_BYTES / BLOCK_BYTES, 1, 1}, KERF_CUDA_SERVICE_THREADS, {.stamp = memory}};
    read.args.chains[0].in = (kerf_cuda_rows){memory, BLOCK_BYTES};
    kerf_cuda_launch compute = read;
    compute.grid[0] = 8 * cuda->device.identity.cores;
    compute.args.count = ROUNDS;
    compute.args.chains[0].number = 0.3F;
    KERF_TRY(kerf_cuda_ask_service(&read.kernel, cuda, "read_memory", err));
    KERF_TRY(kerf_cuda_ask_service(&compute.kernel, cuda, "multiply_add", err));
    KERF_TRY(kerf_cuda_build(&cuda->device, NULL, err));
    KERF_TRY(KERF_CU(&cuda->driver, MemsetD8Async, memory, 0x5a, READ_BYTES, cuda->stream));
    KERF_TRY(measure(bandwidth, cuda, &read, READ_BYTES, err));
    return measure(flops, cuda, &compute, 16.0 * ROUNDS * compute.grid[0] * compute.threads, err);
}

kerf_status kerf_cuda_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    kerf_cuda_memory memory = {0};
    KERF_TRY(kerf_cuda_enter(cuda, err));
    KERF_TRY(kerf_cuda_allocate(cuda, &memory, READ_BYTES, "memory to measure", err));
    const kerf_status status = measure_both(cuda, memory.address, bandwidth, flops, err);
    kerf_cuda_free(cuda, &memory);
    return status;
}
