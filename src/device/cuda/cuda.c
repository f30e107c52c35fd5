/* The CUDA backend: kerf_gpu_ops in terms of the driver, and opening and closing a device. */
#include "device/cuda/cuda.h"

#include <stdlib.h>

#include "device/cuda/layout.h"
#include "device/cuda/siblings.h"
#include "device/registry.h"

/* For functions with `gpu` and `err` in scope. */
#define CUDA ((kerf_cuda *)gpu)
#define CALL(entry, ...) KERF_CU(&CUDA->driver, entry, __VA_ARGS__)

static kerf_status enter(kerf_gpu *gpu, kerf_error *err) { return CALL(CtxSetCurrent, CUDA->context); }
static kerf_status await(kerf_gpu *gpu, kerf_error *err) { return CALL(StreamSynchronize, CUDA->stream); }
static kerf_status await_draws(kerf_gpu *gpu, kerf_error *err) { return CALL(EventSynchronize, CUDA->draws_ended); }
static void free_memory(kerf_gpu *gpu, kerf_gpu_address address) { CUDA->driver.MemFree(address); }
static void count_memory(kerf_gpu *gpu, size_t *left, size_t *total) { CUDA->driver.MemGetInfo(left, total); }

static kerf_status allocate(kerf_gpu *gpu, kerf_gpu_address *out, size_t bytes, kerf_error *err) {
    return CALL(MemAlloc, out, bytes);
}

static kerf_status allocate_host(kerf_device *device, void **out, size_t bytes, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    return CALL(MemAllocHost, out, bytes);
}

static void free_host(kerf_device *device, void *memory) {
    enter((kerf_gpu *)device, NULL);
    ((kerf_cuda *)device)->driver.MemFreeHost(memory);
}

static kerf_status upload(kerf_gpu *gpu, kerf_gpu_address to, const void *from, size_t bytes, kerf_error *err) {
    return CALL(MemcpyHtoDAsync, to, from, bytes, CUDA->stream);
}

/* A mark is an event. It first tells the copy when to start, and then the launches when it has ended. */
static kerf_status upload_beside(kerf_gpu *gpu, void **mark, kerf_gpu_address to, const void *from, size_t bytes,
                                 kerf_error *err) {
    if (!CUDA->copies) KERF_TRY(CALL(StreamCreate, &CUDA->copies, KERF_CU_STREAM_NON_BLOCKING));
    if (!*mark) KERF_TRY(CALL(EventCreate, mark, KERF_CU_EVENT_UNTIMED));
    KERF_TRY(CALL(EventRecord, *mark, CUDA->stream));
    KERF_TRY(CALL(StreamWaitEvent, CUDA->copies, *mark, 0));
    KERF_TRY(CALL(MemcpyHtoDAsync, to, from, bytes, CUDA->copies));
    return CALL(EventRecord, *mark, CUDA->copies);
}

static kerf_status await_mark(kerf_gpu *gpu, void *mark, kerf_error *err) {
    return CALL(StreamWaitEvent, CUDA->stream, mark, 0);
}

static void free_mark(kerf_gpu *gpu, void *mark) {
    CUDA->driver.EventSynchronize(mark), CUDA->driver.EventDestroy(mark);
}

static kerf_status download(kerf_gpu *gpu, void *to, kerf_gpu_address from, size_t bytes, kerf_error *err) {
    return CALL(MemcpyDtoHAsync, to, from, bytes, CUDA->stream);
}

static kerf_status note_downloads(kerf_gpu *gpu, kerf_error *err) {
    if (!CUDA->downloaded) KERF_TRY(CALL(EventCreate, &CUDA->downloaded, KERF_CU_EVENT_UNTIMED));
    return CALL(EventRecord, CUDA->downloaded, CUDA->stream);
}

static kerf_status await_downloads(kerf_gpu *gpu, kerf_error *err) { return CALL(EventSynchronize, CUDA->downloaded); }

static kerf_status copy(kerf_gpu *gpu, kerf_gpu_address to, kerf_gpu_address from, size_t bytes, kerf_error *err) {
    return CALL(MemcpyDtoDAsync, to, from, bytes, CUDA->stream);
}

static kerf_status fill(kerf_gpu *gpu, kerf_gpu_address to, uint8_t value, size_t bytes, kerf_error *err) {
    return CALL(MemsetD8Async, to, value, bytes, CUDA->stream);
}

static kerf_status allocate_scratch(kerf_gpu *gpu, kerf_error *err) {
    KERF_TRY(kerf_gpu_allocate(gpu, &CUDA->partials, KERF_CUDA_PARTIAL_BYTES, "attention's partial sums", err));
    KERF_TRY(kerf_gpu_allocate(gpu, &CUDA->arrivals, KERF_CUDA_SHARED_HEADS * sizeof(uint32_t), "counters", err));
    KERF_TRY(fill(gpu, CUDA->arrivals.address, 0, CUDA->arrivals.size, err));
    const size_t letters = (size_t)KERF_CUDA_ROW_ATTENDERS * gpu->device.identity.cores;
    KERF_TRY(kerf_gpu_allocate(gpu, &CUDA->mailboxes, letters * KERF_CUDA_LETTER_BYTES, "attention's mailboxes", err));
    KERF_TRY(fill(gpu, CUDA->mailboxes.address, 0xff, CUDA->mailboxes.size, err));
    return CUDA->draws_ended ? KERF_OK : CALL(EventCreate, &CUDA->draws_ended, KERF_CU_EVENT_UNTIMED);
}

static kerf_status open_compiler(kerf_gpu *gpu, const char **name, kerf_error *err) {
    *name = CUDA->compiler.name;
    return kerf_cuda_compiler_open(&CUDA->compiler, CUDA->driver.version, CUDA->capability, err);
}

static kerf_status compile(const kerf_gpu *gpu, kerf_buffer *code, const char *source, kerf_error *err) {
    return kerf_cuda_compiler_run(code, &CUDA->compiler, CUDA->architecture, source, err);
}

static kerf_status install(kerf_gpu *gpu, kerf_gpu_kernel *kernel, const void *code, size_t bytes, kerf_error *err) {
    (void)bytes;
    if (kernel->module) CUDA->driver.ModuleUnload(kernel->module); /* of an attempt that failed */
    kernel->module = NULL;
    KERF_TRY(CALL(ModuleLoadData, &kernel->module, code));
    KERF_TRY(CALL(ModuleGetFunction, &kernel->function, kernel->module, "run"));
    KERF_TRY(CALL(FuncSetAttribute, kernel->function, KERF_CU_DYNAMIC_SHARED_BYTES, (int)kernel->shared_bytes));
    /* Kernels can overlap on a multiprocessor only if they split its memory alike. */
    return CALL(FuncSetAttribute, kernel->function, KERF_CU_SHARED_PERCENT, 100);
}

/* A recording is an instantiated CUDA graph. */
static kerf_status begin_recording(kerf_gpu *gpu, kerf_error *err) {
    return CALL(StreamBeginCapture, CUDA->stream, KERF_CU_CAPTURE_THREAD_LOCAL);
}

static kerf_status end_recording(kerf_gpu *gpu, void **out, kerf_error *err) {
    void *graph = NULL;
    kerf_status status = CALL(StreamEndCapture, CUDA->stream, &graph);
    if (status == KERF_OK && out) status = CALL(GraphInstantiateWithFlags, out, graph, 0);
    /* Its first launch would do this, while another card may be waiting for it. */
    if (status == KERF_OK && out && CUDA->joined.specs) status = CALL(GraphUpload, *out, CUDA->stream);
    if (graph) CUDA->driver.GraphDestroy(graph);
    return status;
}

static kerf_status replay(kerf_gpu *gpu, void *graph, kerf_error *err) {
    return CALL(GraphLaunch, graph, CUDA->stream);
}
static void free_recording(kerf_gpu *gpu, void *graph) { CUDA->driver.GraphExecDestroy(graph); }

static void close_cuda(kerf_device *device) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    const kerf_cuda_driver *driver = &cuda->driver;
    if (cuda->context) driver->CtxSetCurrent(cuda->context);
    if (cuda->stream) driver->StreamSynchronize(cuda->stream), driver->StreamDestroy(cuda->stream);
    if (cuda->copies) driver->StreamSynchronize(cuda->copies), driver->StreamDestroy(cuda->copies);
    kerf_gpu_drop_recordings(&cuda->gpu); /* before the modules that they launch */
    for (const kerf_gpu_kernel *kernel = cuda->gpu.kernels; kernel; kernel = kernel->next)
        if (kernel->module) driver->ModuleUnload(kernel->module);
    void *const events[] = {cuda->draws_ended, cuda->downloaded};
    for (size_t i = 0; i < KERF_COUNT(events); i++)
        if (events[i]) driver->EventDestroy(events[i]);
    if (cuda->joined.host_inbox) driver->MemFreeHost(cuda->joined.host_inbox);
    kerf_gpu_free(&cuda->gpu, &cuda->joined.memory);
    kerf_gpu_free(&cuda->gpu, &cuda->partials);
    kerf_gpu_free(&cuda->gpu, &cuda->universal.partials);
    kerf_gpu_free(&cuda->gpu, &cuda->arrivals);
    kerf_gpu_free(&cuda->gpu, &cuda->mailboxes);
    for (size_t i = 0; i < KERF_COUNT(cuda->adapters); i++) kerf_gpu_free(&cuda->gpu, &cuda->adapters[i]);
    kerf_universal_close(&cuda->universal);
    kerf_gpu_finish(&cuda->gpu);
    if (cuda->context) driver->DevicePrimaryCtxRelease(cuda->card);
    free(cuda);
}

static const kerf_gpu_ops ops = {
    .name = "CUDA",
    .device = {.siblings = kerf_cuda_siblings,
               .cache_bytes = kerf_cuda_cache_bytes,
               .state_bytes = kerf_cuda_state_bytes,
               .peaks = kerf_cuda_peaks,
               .adapter_bytes = kerf_cuda_adapter_bytes,
               .set_adapter = kerf_cuda_set_adapter,
               .join = kerf_cuda_join,
               .allocate_host = allocate_host,
               .free_host = free_host,
               .close = close_cuda},
    .enter = enter,
    .allocate = allocate,
    .free = free_memory,
    .count_memory = count_memory,
    .allocate_scratch = allocate_scratch,
    .upload = upload,
    .download = download,
    .copy = copy,
    .fill = fill,
    .await = await,
    .maps_host_memory = true,
    .note_downloads = note_downloads,
    .await_downloads = await_downloads,
    .upload_beside = upload_beside,
    .await_mark = await_mark,
    .free_mark = free_mark,
    .open_compiler = open_compiler,
    .compile = compile,
    .install = install,
    .launch_bytes = sizeof(kerf_cuda_launch),
    .bind = kerf_cuda_bind,
    .table_capacity = kerf_cuda_table_capacity,
    .write_table = kerf_cuda_write_table,
    .variant = kerf_cuda_skew,
    .issue = kerf_cuda_issue,
    .all_gather = kerf_cuda_all_gather,
    .stamp = kerf_cuda_stamp,
    .draw = kerf_cuda_draw_tokens,
    .await_draws = await_draws,
    .begin_recording = begin_recording,
    .end_recording = end_recording,
    .replay = replay,
    .free_recording = free_recording,
};

static kerf_status start(kerf_cuda *cuda, const kerf_device_options *options, kerf_error *err) {
    kerf_gpu *gpu = &cuda->gpu;
    const bool is_universal = options->arithmetic == KERF_ARITHMETIC_UNIVERSAL;
    cuda->ops = ops;
    if (is_universal) kerf_cuda_use_universal_ops(&cuda->ops);
    KERF_TRY(kerf_gpu_init(gpu, &cuda->ops, options, err));
    gpu->device.target.supports = kerf_cuda_supports;
    gpu->device.page_positions = KERF_CUDA_PAGE;
    gpu->device.lone_row_ns = is_universal ? 0 : 12; /* on an H100, with heads of 128 */
    cuda->memory_limit = options->gpu_memory_bytes;
    KERF_TRY(kerf_cuda_find_card(cuda, options->name, err));
    if (cuda->hopper) gpu->device.target.scratch_bytes = kerf_cuda_e4m3_scratch_bytes;
    gpu->revision = kerf_cuda_revision();
    gpu->preamble = cuda->hopper ? "#define HOPPER 1\n" : "#define HOPPER 0\n";
    KERF_TRY(kerf_cuda_ask_services(cuda, err));
    return is_universal ? kerf_cuda_start_universal(cuda, options->observer, err) : KERF_OK;
}

static kerf_status open_cuda(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    kerf_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return kerf_fail_memory(err);
    const kerf_status status = start(cuda, options, err);
    if (status == KERF_OK)
        *out = &cuda->gpu.device;
    else
        close_cuda(&cuda->gpu.device);
    return status;
}

const kerf_backend_entry kerf_cuda_backend = {KERF_BACKEND_CUDA, "cuda", open_cuda, kerf_cuda_list, .has_native = true};
