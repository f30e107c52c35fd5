/* From a kernel's source to a loaded function: through the store, and through NVRTC on all cores if it is not there. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/os/host.h"
#include "base/thread_pool.h"
#include "device/cuda/compiler.h"
#include "device/cuda/cuda.h"
#include "store/store.h"

kerf_status kerf_cuda_ask(kerf_cuda_kernel **out, kerf_cuda *cuda, const kerf_buffer *constants, const char *file,
                          uint32_t shared_bytes, kerf_error *err) {
    if (constants->failed) return kerf_fail_memory(err);
    const uint64_t seed = XXH3_64bits_withSeed(file, strlen(file), cuda->revision);
    const XXH128_hash_t hash = XXH3_128bits_withSeed(constants->data, constants->size, seed);
    kerf_cuda_kernel asked = {.next = cuda->kernels, .shared_bytes = shared_bytes};
    snprintf(asked.key, sizeof asked.key, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
    for (*out = cuda->kernels; *out; *out = (*out)->next)
        if (strcmp((*out)->key, asked.key) == 0) return KERF_OK;
    asked.source =
        kerf_arena_printf(&cuda->arena, "#define HOPPER %d\n%s#include \"%s\"\n", cuda->hopper, constants->data, file);
    *out = KERF_ARENA_NEW(&cuda->arena, kerf_cuda_kernel, 1);
    if (!*out || !asked.source) return kerf_fail_memory(err);
    **out = asked;
    cuda->kernels = *out;
    cuda->unbuilt = true;
    return KERF_OK;
}

static kerf_status install(kerf_cuda *cuda, kerf_cuda_kernel *kernel, const void *cubin, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    if (driver->version) {
        KERF_TRY(kerf_cuda_enter(cuda, err));
        if (kernel->module) driver->ModuleUnload(kernel->module); /* of an attempt that failed */
        kernel->module = NULL;
        KERF_TRY(KERF_CU(driver, ModuleLoadData, &kernel->module, cubin));
        KERF_TRY(KERF_CU(driver, ModuleGetFunction, &kernel->function, kernel->module, "run"));
        KERF_TRY(KERF_CU(driver, FuncSetAttribute, kernel->function, KERF_CU_DYNAMIC_SHARED_BYTES,
                         (int)kernel->shared_bytes));
        /* Kernels can overlap on a multiprocessor only if they split its memory alike. */
        KERF_TRY(KERF_CU(driver, FuncSetAttribute, kernel->function, KERF_CU_SHARED_PERCENT, 100));
    }
    kernel->built = true;
    return KERF_OK;
}

static kerf_code record_of(const kerf_cuda *cuda, const kerf_cuda_kernel *kernel) {
    kerf_code code = {0};
    snprintf(code.fingerprint, sizeof code.fingerprint, "%s", cuda->device.identity.fingerprint);
    snprintf(code.key, sizeof code.key, "%s", kernel->key);
    return code;
}

typedef struct {
    kerf_cuda_kernel *kernel;
    kerf_buffer cubin;
    kerf_error error;
} job;

typedef struct {
    kerf_cuda *cuda;
    kerf_store *store;
    kerf_cuda_compiler compiler;
    kerf_thread_pool *pool;
    job *jobs;
    size_t count, capacity, first;
} builder;

/* Stored code that this driver refuses, such as a newer compiler's, is compiled again. That cannot help a full
   card. */
static kerf_status find_missing(builder *b, kerf_error *err) {
    for (kerf_cuda_kernel *kernel = b->cuda->kernels; kernel; kernel = kernel->next) {
        if (kernel->built) continue;
        kerf_code code = record_of(b->cuda, kernel);
        kerf_buffer bytes = {0};
        kerf_error refusal = {0};
        if (kerf_store_get_code(b->store, &code, &bytes)) install(b->cuda, kernel, code.blob.data, &refusal);
        kerf_buffer_free(&bytes);
        if (refusal.status == KERF_E_MEMORY) return kerf_fail(err, refusal.status, "%s", refusal.message);
        if (kernel->built) continue;
        if (!KERF_RESERVE(b->jobs, b->capacity, b->count + 1)) return kerf_fail_memory(err);
        b->jobs[b->count++] = (job){.kernel = kernel};
    }
    return KERF_OK;
}

static void compile_one(const void *argument, uint32_t item, uint32_t thread) {
    (void)thread;
    const builder *b = argument;
    job *j = &b->jobs[b->first + item];
    kerf_cuda_compiler_run(&j->cubin, &b->compiler, b->cuda->architecture, j->kernel->source, &j->error);
}

static kerf_status keep(builder *b, const job *j, kerf_error *err) {
    if (j->error.status != KERF_OK) return kerf_fail(err, j->error.status, "%s", j->error.message);
    KERF_TRY(install(b->cuda, j->kernel, j->cubin.data, err));
    kerf_code code = record_of(b->cuda, j->kernel);
    snprintf(code.compiler, sizeof code.compiler, "%s", b->compiler.name);
    code.blob = (kerf_blob){j->cubin.data, j->cubin.size};
    kerf_store_put_code(b->store, &code);
    return KERF_OK;
}

/* Installs the stored kernels, and opens the compiler if any others are left. */
static kerf_status prepare(builder *b, const kerf_observer *observer, kerf_error *err) {
    const kerf_store_options options = {.bundle_path = b->cuda->bundle_path, .observer = observer};
    KERF_TRY(kerf_store_open(&b->store, &options, err));
    KERF_TRY(find_missing(b, err));
    if (b->count == 0) return KERF_OK;
    const kerf_status status = kerf_cuda_compiler_open(&b->compiler, b->cuda->driver.version, b->cuda->capability, err);
    if (status != KERF_OK)
        kerf_error_prefix(err, "CUDA kernels for %s are not in the store%s", b->cuda->device.identity.fingerprint,
                          options.bundle_path ? " or the bundle" : "");
    return status;
}

/* So far only the services have been asked for. They stand for all: a store that lacks them lacks the rest. */
kerf_status kerf_cuda_check_build(kerf_device *device, kerf_error *err) {
    builder b = {.cuda = (kerf_cuda *)device};
    const kerf_status status = prepare(&b, NULL, err);
    free(b.jobs);
    kerf_store_close(b.store);
    return status;
}

static kerf_status build(builder *b, const kerf_observer *observer, kerf_error *err) {
    KERF_TRY(prepare(b, observer, err));
    if (b->count == 0) return KERF_OK;
    const uint32_t threads = kerf_host_limits_of("", NULL).cpus;
    KERF_TRY(kerf_thread_pool_open(&b->pool, (uint32_t)KERF_MIN(threads, b->count), true, err));
    while (b->first < b->count) {
        KERF_TRY(kerf_progress(observer, "compiling", b->first, b->count, err));
        const uint32_t count = (uint32_t)KERF_MIN(4 * threads, b->count - b->first);
        kerf_thread_pool_run(b->pool, &(kerf_phase){compile_one, b, .items = count}, 1, NULL);
        for (uint32_t i = 0; i < count; i++) KERF_TRY(keep(b, &b->jobs[b->first++], err));
    }
    return kerf_progress(observer, "compiling", b->count, b->count, err);
}

kerf_status kerf_cuda_build(kerf_device *device, const kerf_observer *observer, kerf_error *err) {
    builder b = {.cuda = (kerf_cuda *)device};
    if (!b.cuda->unbuilt) return KERF_OK;
    const kerf_status status = build(&b, observer, err);
    b.cuda->unbuilt = status != KERF_OK;
    for (size_t i = 0; i < b.count; i++) kerf_buffer_free(&b.jobs[i].cubin);
    free(b.jobs);
    kerf_thread_pool_close(b.pool);
    kerf_store_close(b.store);
    return status;
}
