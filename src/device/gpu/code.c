/* From a kernel's source to a loaded function: from the bundle or the store, or else compiled on all cores. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/os/host.h"
#include "base/thread_pool.h"
#include "device/gpu/gpu.h"
#include "store/store.h"

kerf_status kerf_gpu_ask(kerf_gpu_kernel **out, kerf_gpu *gpu, const kerf_buffer *constants, const char *file,
                         uint32_t shared_bytes, kerf_error *err) {
    if (constants->failed) return kerf_fail_memory(err);
    const uint64_t seed = XXH3_64bits_withSeed(file, strlen(file), gpu->revision + shared_bytes);
    const XXH128_hash_t hash = XXH3_128bits_withSeed(constants->data, constants->size, seed);
    kerf_gpu_kernel asked = {.next = gpu->kernels, .shared_bytes = shared_bytes};
    snprintf(asked.key, sizeof asked.key, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
    for (*out = gpu->kernels; *out; *out = (*out)->next)
        if (strcmp((*out)->key, asked.key) == 0) return KERF_OK;
    asked.source = kerf_arena_printf(&gpu->arena, "%s%s#include \"%s\"\n", gpu->preamble, constants->data, file);
    *out = KERF_ARENA_NEW(&gpu->arena, kerf_gpu_kernel, 1);
    if (!*out || !asked.source) return kerf_fail_memory(err);
    **out = asked;
    gpu->kernels = *out;
    gpu->has_unbuilt_kernels = true;
    return KERF_OK;
}

/* A device with no card only fills the store. */
static kerf_status install(kerf_gpu *gpu, kerf_gpu_kernel *kernel, kerf_blob code, kerf_error *err) {
    if (!gpu->device.only_compiles) {
        KERF_TRY(kerf_gpu_enter(gpu, err));
        KERF_TRY(gpu->ops->install(gpu, kernel, code.data, code.size, err));
    }
    kernel->built = true;
    return KERF_OK;
}

static kerf_code record_of(const kerf_gpu *gpu, const kerf_gpu_kernel *kernel) {
    kerf_code code = {0};
    snprintf(code.fingerprint, sizeof code.fingerprint, "%s", gpu->device.identity.fingerprint);
    snprintf(code.key, sizeof code.key, "%s", kernel->key);
    return code;
}

typedef struct {
    kerf_gpu_kernel *kernel;
    kerf_buffer code;
    kerf_error error;
} job;

typedef struct {
    kerf_gpu *gpu;
    kerf_store *store;
    const char *compiler;
    kerf_thread_pool *pool;
    job *jobs;
    size_t count, capacity, first;
} builder;

/* Stored code that this driver refuses, such as a newer compiler's, is compiled again, unless the card is full. */
static kerf_status find_missing(builder *b, kerf_error *err) {
    for (kerf_gpu_kernel *kernel = b->gpu->kernels; kernel; kernel = kernel->next) {
        if (kernel->built) continue;
        kerf_code code = record_of(b->gpu, kernel);
        kerf_buffer bytes = {0};
        kerf_error refusal = {0};
        if (kerf_store_get_code(b->store, &code, &bytes)) install(b->gpu, kernel, code.blob, &refusal);
        kerf_buffer_free(&bytes);
        if (refusal.status == KERF_E_MEMORY) return kerf_fail_again(err, &refusal);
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
    b->gpu->ops->compile(b->gpu, &j->code, j->kernel->source, &j->error);
}

static kerf_status keep(builder *b, const job *j, kerf_error *err) {
    if (j->error.status != KERF_OK) return kerf_fail_again(err, &j->error);
    kerf_code code = record_of(b->gpu, j->kernel);
    snprintf(code.compiler, sizeof code.compiler, "%s", b->compiler);
    code.blob = (kerf_blob){j->code.data, j->code.size};
    KERF_TRY(install(b->gpu, j->kernel, code.blob, err));
    kerf_store_put_code(b->store, &code);
    return KERF_OK;
}

/* Installs the stored kernels, and opens the compiler if any others are left. */
static kerf_status prepare(builder *b, const kerf_observer *observer, kerf_error *err) {
    const kerf_store_options options = {.bundle_path = b->gpu->bundle_path, .observer = observer};
    KERF_TRY(kerf_store_open(&b->store, &options, err));
    KERF_TRY(find_missing(b, err));
    if (b->count == 0) return KERF_OK;
    const kerf_status status = b->gpu->ops->open_compiler(b->gpu, &b->compiler, err);
    if (status != KERF_OK)
        kerf_error_prefix(err, "%s kernels for %s are not in the store%s", b->gpu->ops->name,
                          b->gpu->device.identity.fingerprint, options.bundle_path ? " or the bundle" : "");
    return status;
}

/* So far only the kernels outside any plan have been asked for. A store that lacks those lacks the rest too. */
kerf_status kerf_gpu_check_build(kerf_device *device, kerf_error *err) {
    builder b = {.gpu = (kerf_gpu *)device};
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

kerf_status kerf_gpu_build(kerf_device *device, const kerf_observer *observer, kerf_error *err) {
    builder b = {.gpu = (kerf_gpu *)device};
    if (!b.gpu->has_unbuilt_kernels) return KERF_OK;
    const kerf_status status = build(&b, observer, err);
    b.gpu->has_unbuilt_kernels = status != KERF_OK;
    for (size_t i = 0; i < b.count; i++) kerf_buffer_free(&b.jobs[i].code);
    free(b.jobs);
    kerf_thread_pool_close(b.pool);
    kerf_store_close(b.store);
    return status;
}
