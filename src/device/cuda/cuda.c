/* The CUDA device: opening and closing it. */
#include "device/cuda/cuda.h"

#include <stdlib.h>
#include <string.h>

#include "device/cuda/compiler.h"
#include "device/cuda/layout.h"
#include "device/cuda/siblings.h"
#include "plan/repeat.h"

const char kerf_cuda_source[] = "cuda";

static size_t row_bytes(kerf_format format, uint32_t width) {
    return format == KERF_FORMAT_F32 ? width * sizeof(float) : kerf_round_up(width, KERF_CUDA_UNIT) * sizeof(uint16_t);
}

static void widen(float *out, const void *row, kerf_format format, uint32_t width) {
    kerf_dtype_decode(out,
                      format == KERF_FORMAT_F32   ? KERF_F32
                      : format == KERF_FORMAT_F16 ? KERF_F16
                                                  : KERF_BF16,
                      row, width);
}

static kerf_status supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err) {
    return kerf_repeat_check(plan, group, false, err);
}

static kerf_status set_threads(kerf_device *device, uint32_t threads, kerf_error *err) {
    (void)device, (void)threads, (void)err; /* a step uses none but the caller's */
    return KERF_OK;
}

static void release_card(kerf_cuda *cuda) {
    const kerf_cuda_driver *driver = &cuda->driver;
    driver->CtxSetCurrent(cuda->context);
    if (cuda->stream) driver->StreamSynchronize(cuda->stream), driver->StreamDestroy(cuda->stream);
    kerf_cuda_drop_graphs(cuda);
    for (const kerf_cuda_kernel *kernel = cuda->kernels; kernel; kernel = kernel->next)
        if (kernel->module) driver->ModuleUnload(kernel->module);
    kerf_cuda_memory *const all[] = {&cuda->packed, &cuda->arenas[0], &cuda->arenas[1], &cuda->pages,
                                     &cuda->slots,  &cuda->table,     &cuda->partials,  &cuda->arrivals,
                                     &cuda->stamps, &cuda->tokens,    &cuda->masks};
    for (size_t i = 0; i < KERF_COUNT(all); i++) kerf_cuda_free(cuda, all[i]);
    if (cuda->draws_ended) driver->EventDestroy(cuda->draws_ended);
    if (cuda->row) driver->MemFreeHost(cuda->row);
    if (cuda->staged_masks) driver->MemFreeHost(cuda->staged_masks);
    if (cuda->drawn) driver->MemFreeHost(cuda->drawn);
    driver->DevicePrimaryCtxRelease(cuda->card);
}

static void close_cuda(kerf_device *device) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    if (cuda->context) release_card(cuda);
    kerf_arena_free(&cuda->arena);
    free(cuda->words);
    free(cuda);
}

static const kerf_device_ops ops = {
    .siblings = kerf_cuda_siblings,
    .weight_bytes = kerf_cuda_weight_bytes,
    .page_bytes = kerf_cuda_page_bytes,
    .slot_bytes = kerf_cuda_slot_bytes,
    .peaks = kerf_cuda_peaks,
    .set_threads = set_threads,
    .check_build = kerf_cuda_check_build,
    .load = kerf_cuda_load,
    .reserve = kerf_cuda_reserve,
    .compile = kerf_cuda_compile,
    .build = kerf_cuda_build,
    .submit = kerf_cuda_submit,
    .wait = kerf_cuda_wait,
    .read = kerf_cuda_read,
    .fetch = kerf_cuda_fetch,
    .put = kerf_cuda_put,
    .allocate_host = kerf_cuda_allocate_host,
    .free_host = kerf_cuda_free_host,
    .poison = kerf_cuda_poison,
    .widen = widen,
    .close = close_cuda,
};

static kerf_status find_card(kerf_cuda *cuda, const char *name, kerf_error *err) {
    const char *rest = name + strlen(kerf_cuda_source);
    if (*rest == '_') return kerf_cuda_imagine(cuda, name, err);
    const size_t digits = *rest == ':' ? strspn(rest + 1, "0123456789") : 0;
    if (*rest && (digits < 1 || digits > 4 || rest[1 + digits]))
        return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' is not auto, measured, cpu or cuda[:N]", name);
    KERF_TRY(kerf_cuda_driver_open(&cuda->driver, err));
    KERF_TRY(kerf_cuda_identify(cuda, *rest ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0, err));
    return kerf_error_within(kerf_cuda_claim(cuda, err), name, err);
}

static kerf_status start(kerf_cuda *cuda, const char *name, const kerf_device_options *options, kerf_error *err) {
    static const char *const no_capabilities[] = {NULL}; /* every rule has kernels for every card */
    kerf_device *device = &cuda->device;
    *device = (kerf_device){
        .ops = &ops,
        .target = {.rule_file = "rules/cuda.toml",
                   .capabilities = no_capabilities,
                   .row_bytes = row_bytes,
                   .supports = supports},
        .arithmetic = cuda->arithmetic,
        .page_positions = KERF_CUDA_PAGE,
        .threads = 1,
        .free_bytes = UINT64_MAX,
        .draws = true,
    };
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) device->target.formats[type] = kerf_cuda_format(type);
    cuda->memory_limit = options->gpu_memory_bytes;
    KERF_TRY(find_card(cuda, name, err));
    cuda->revision = kerf_cuda_revision();
    cuda->kv_type = KERF_F16;
    if (options->bundle_path) {
        cuda->bundle_path = kerf_arena_printf(&cuda->arena, "%s", options->bundle_path);
        if (!cuda->bundle_path) return kerf_fail_memory(err);
    }
    return kerf_cuda_ask_services(cuda, err);
}

kerf_status kerf_cuda_open(kerf_device **out, const char *name, const kerf_device_options *options, kerf_error *err) {
    kerf_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return kerf_fail_memory(err);
    const kerf_status status = start(cuda, name, options, err);
    if (status == KERF_OK)
        *out = &cuda->device;
    else
        close_cuda(&cuda->device);
    return status;
}
