/* The kernels that belong to no plan, and the card's peaks. */
#include "base/os/clock.h"
#include "device/cuda/cuda.h"

enum { THREADS = 256, DRAW_THREADS = 1024, CLUSTER_LIMIT = 8, LEAST_BLOCK_LOGITS = 4 * DRAW_THREADS };
enum { READ_BYTES = 512 << 20, LEAST_READ_BYTES = 32 << 20, BLOCK_BYTES = 64 * THREADS, ROUNDS = 1 << 13, PASSES = 16 };

static kerf_status ask(kerf_gpu_kernel **out, kerf_cuda *cuda, const char *file, const char *name, int threads,
                       kerf_error *err) {
    kerf_buffer constants = {0};
    kerf_buffer_printf(&constants, "#define SERVICE %s\n#define THREADS %d\n", name, threads);
    const kerf_status status = kerf_gpu_ask(out, &cuda->gpu, &constants, file, 0, err);
    kerf_buffer_free(&constants);
    return status;
}

/* All are asked for at the start, so that every bundle has them. */
kerf_status kerf_cuda_ask_services(kerf_cuda *cuda, kerf_error *err) {
    KERF_TRY(ask(&cuda->stamp, cuda, "services.cu", "stamp", THREADS, err));
    KERF_TRY(ask(&cuda->read_memory, cuda, "services.cu", "read_memory", THREADS, err));
    KERF_TRY(ask(&cuda->multiply_add, cuda, "services.cu", "multiply_add", THREADS, err));
    KERF_TRY(ask(&cuda->all_gather, cuda, "all_gather.cu", "all_gather", KERF_CUDA_GATHER_THREADS, err));
    return ask(&cuda->draw, cuda, "draw.cu", "draw", DRAW_THREADS, err);
}

kerf_status kerf_cuda_stamp(kerf_gpu *gpu, kerf_gpu_address to, kerf_error *err) {
    const kerf_cuda *cuda = (const kerf_cuda *)gpu;
    return kerf_cuda_start(cuda, &(kerf_cuda_launch){cuda->stamp, .grid = {1, 1, 1}, 1, .args.stamp = to}, true, err);
}

/* A cluster shares each row while there are cores to spare. */
static uint32_t blocks_a_row(const kerf_cuda *cuda, uint32_t rows, uint32_t vocabulary) {
    uint32_t blocks = cuda->hopper ? CLUSTER_LIMIT : 1;
    while (blocks > 1 &&
           (blocks * rows > cuda->gpu.device.identity.cores * 7 / 8 || blocks * LEAST_BLOCK_LOGITS > vocabulary))
        blocks /= 2;
    return blocks;
}

kerf_status kerf_cuda_draw_tokens(kerf_gpu *gpu, kerf_gpu_rows logits, uint32_t rows, uint32_t vocabulary,
                                  kerf_error *err) {
    const kerf_cuda *cuda = (const kerf_cuda *)gpu;
    kerf_cuda_launch launch = {cuda->draw,
                               .grid = {blocks_a_row(cuda, rows, vocabulary), rows, 1},
                               DRAW_THREADS,
                               {gpu->table.address + cuda->draw_offset, gpu->stamps.address, .count = vocabulary}};
    launch.args.chains[0] =
        (kerf_cuda_chain_args){.in = kerf_cuda_rows_at(logits), .out.address = (uintptr_t)gpu->drawn};
    launch.args.chains[1].out.address = gpu->tokens.address;
    launch.args.chains[2].out.address = (uintptr_t)gpu->scores;
    launch.has_clusters = launch.grid[0] > 1;
    KERF_TRY(kerf_cuda_start(cuda, &launch, false, err));
    return KERF_CU(&cuda->driver, EventRecord, cuda->draws_ended, cuda->stream);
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

static kerf_status measure_both(kerf_cuda *cuda, kerf_cuda_address memory, uint32_t bytes, double *bandwidth,
                                double *flops, kerf_error *err) {
    kerf_cuda_launch read = {cuda->read_memory, .grid = {bytes / BLOCK_BYTES, 1, 1}, THREADS, {.stamp = memory}};
    read.args.chains[0].in = (kerf_cuda_rows){memory, BLOCK_BYTES};
    kerf_cuda_launch compute = read;
    compute.kernel = cuda->multiply_add;
    compute.grid[0] = 8 * cuda->gpu.device.identity.cores;
    compute.args.count = ROUNDS;
    compute.args.chains[0].number = 0.3F;
    KERF_TRY(kerf_gpu_build(&cuda->gpu.device, NULL, err));
    KERF_TRY(KERF_CU(&cuda->driver, MemsetD8Async, memory, 0x5a, bytes, cuda->stream));
    KERF_TRY(measure(bandwidth, cuda, &read, bytes, err));
    return measure(flops, cuda, &compute, 16.0 * ROUNDS * compute.grid[0] * compute.threads, err);
}

kerf_status kerf_cuda_peaks(kerf_device *device, double *bandwidth, double *flops, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    kerf_gpu_memory memory = {0};
    KERF_TRY(kerf_gpu_enter(gpu, err));
    /* A model may have left less free. The L2 cache makes a smaller buffer seem faster. */
    uint32_t bytes = READ_BYTES;
    while (bytes > LEAST_READ_BYTES && kerf_gpu_allocate(gpu, &memory, bytes, "", NULL) == KERF_E_MEMORY) bytes /= 2;
    KERF_TRY(kerf_gpu_allocate(gpu, &memory, bytes, "memory to measure", err));
    const kerf_status status = measure_both((kerf_cuda *)gpu, memory.address, bytes, bandwidth, flops, err);
    kerf_gpu_free(gpu, &memory);
    return status;
}
