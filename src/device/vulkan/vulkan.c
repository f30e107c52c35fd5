/* The Vulkan backend: its kerf_gpu_ops, and opening and closing a device. */
#include "device/vulkan/vulkan.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "device/registry.h"
#include "device/vulkan/spirv.h"

enum { SPIRV_MAGIC = 0x07230203 };

static kerf_status enter(kerf_gpu *gpu, kerf_error *err) {
    (void)gpu, (void)err; /* no state of Vulkan's belongs to a thread */
    return KERF_OK;
}

static kerf_status allocate(kerf_gpu *gpu, kerf_gpu_address *out, size_t bytes, kerf_error *err) {
    kerf_vulkan_buffer *buffer = NULL;
    KERF_TRY(kerf_vulkan_create_buffer(&buffer, kerf_vulkan_of(gpu), bytes, false, err));
    *out = buffer->address;
    return KERF_OK;
}

static void free_memory(kerf_gpu *gpu, kerf_gpu_address address) {
    kerf_vulkan_await(gpu, NULL);
    kerf_vulkan_destroy_buffer(kerf_vulkan_of(gpu), kerf_vulkan_buffer_at(kerf_vulkan_of(gpu), address));
}

/* Every copy is staged, so no host memory is faster than another. */
static kerf_status allocate_host(kerf_device *device, void **out, size_t bytes, kerf_error *err) {
    (void)device;
    *out = aligned_alloc(64, kerf_round_up(bytes + 1, 64));
    return *out ? KERF_OK : kerf_fail_memory(err);
}

static void free_host(kerf_device *device, void *memory) {
    (void)device;
    free(memory);
}

static kerf_status allocate_scratch(kerf_gpu *gpu, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    KERF_TRY(kerf_gpu_allocate(gpu, &vulkan->universal.partials, KERF_GRID_PARTIALS * sizeof(float),
                               "attention's partial sums", err));
    const VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = (uint32_t)(gpu->stamps.size / sizeof(uint64_t))};
    return vulkan->queries ? KERF_OK
                           : KERF_VK(&vulkan->driver, CreateQueryPool, vulkan->device, &info, NULL, &vulkan->queries);
}

static kerf_status open_compiler(kerf_gpu *gpu, const char **name, kerf_error *err) {
    *name = "glslang";
    return kerf_vulkan_compiler_open(&kerf_vulkan_of(gpu)->compiler, err);
}

static kerf_status compile(const kerf_gpu *gpu, kerf_buffer *code, const char *source, kerf_error *err) {
    return kerf_vulkan_compiler_run(code, ((const kerf_vulkan *)gpu)->compiler, source, err);
}

/* A kernel's function is its pipeline. */
static kerf_status install(kerf_gpu *gpu, kerf_gpu_kernel *kernel, const void *code, size_t bytes, kerf_error *err) {
    const kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    const kerf_vulkan_driver *driver = &vulkan->driver;
    const VkShaderModuleCreateInfo source = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes,
                                             .pCode = code};
    if (bytes == 0 || bytes % sizeof(uint32_t) || *source.pCode != SPIRV_MAGIC)
        return kerf_fail(err, KERF_E_FORMAT, "a kernel's code is not SPIR-V");
    VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .layout = vulkan->layout,
                                        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"}};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, vulkan->matrices.subgroup};
    if (kerf_spirv_has_matrices(code, bytes / sizeof(uint32_t)))
        info.stage.pNext = &size, info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    KERF_TRY(KERF_VK(driver, CreateShaderModule, vulkan->device, &source, NULL, &info.stage.module));
    VkPipeline pipeline = VK_NULL_HANDLE;
    const kerf_status status =
        KERF_VK(driver, CreateComputePipelines, vulkan->device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline);
    driver->DestroyShaderModule(vulkan->device, info.stage.module, NULL);
    kernel->function = pipeline;
    return status;
}

static kerf_status write_table(kerf_gpu *gpu, size_t *table_bytes, size_t *mask_bytes, const kerf_plan *plan,
                               const kerf_step *step, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    *mask_bytes = 0;
    KERF_TRY(kerf_universal_write_table(gpu, table_bytes, plan, step, err));
    memcpy(gpu->host_table + KERF_STEP_FAULT, &vulkan->fault->address, sizeof vulkan->fault->address);
    vulkan->first_stamp = UINT32_MAX;
    return KERF_OK;
}

static void close_vulkan(kerf_device *device) {
    kerf_vulkan *vulkan = (kerf_vulkan *)device;
    kerf_gpu *gpu = &vulkan->universal.gpu;
    if (vulkan->fault) kerf_vulkan_await(gpu, NULL);
    kerf_gpu_drop_recordings(gpu); /* before the pipelines that they use */
    for (const kerf_gpu_kernel *kernel = gpu->kernels; kernel; kernel = kernel->next)
        if (kernel->function) vulkan->driver.DestroyPipeline(vulkan->device, kernel->function, NULL);
    kerf_universal_close(&vulkan->universal);
    kerf_gpu_finish(gpu);
    if (vulkan->device) kerf_vulkan_close_queue(vulkan), vulkan->driver.DestroyDevice(vulkan->device, NULL);
    kerf_vulkan_driver_close(&vulkan->driver);
    free(vulkan);
}

static const kerf_gpu_ops ops = {
    .name = "Vulkan",
    .device = {.siblings = kerf_universal_siblings,
               .cache_bytes = kerf_universal_cache_bytes,
               .state_bytes = kerf_universal_state_bytes,
               .has_kernel = kerf_universal_has_kernel,
               .set_adapter = kerf_universal_set_adapter,
               .adapter_bytes = kerf_universal_adapter_bytes,
               .put_parts = kerf_universal_put_parts,
               .peaks = kerf_universal_peaks,
               .allocate_host = allocate_host,
               .free_host = free_host,
               .close = close_vulkan},
    .enter = enter,
    .allocate = allocate,
    .free = free_memory,
    .count_memory = kerf_vulkan_count_memory,
    .allocate_scratch = allocate_scratch,
    .upload = kerf_vulkan_upload,
    .download = kerf_vulkan_download,
    .fill = kerf_vulkan_fill,
    .await = kerf_vulkan_await,
    .open_compiler = open_compiler,
    .compile = compile,
    .install = install,
    .launch_bytes = sizeof(kerf_universal_launch),
    .bind = kerf_universal_bind,
    .table_capacity = kerf_universal_table_capacity,
    .write_table = write_table,
    .issue = kerf_vulkan_issue,
    .stamp = kerf_vulkan_stamp,
    .stamps_on_demand = true,
    .begin_recording = kerf_vulkan_begin_recording,
    .end_recording = kerf_vulkan_end_recording,
    .replay = kerf_vulkan_replay,
    .free_recording = kerf_vulkan_free_recording,
};

/* Sets the constants of language.inc and matrices.inc, for the kernels that are asked for from now on. */
static kerf_status set_language(kerf_vulkan *vulkan, bool fuses, kerf_error *err) {
    kerf_gpu *gpu = &vulkan->universal.gpu;
    const kerf_matrix_shape s = vulkan->matrices;
    gpu->preamble = kerf_arena_printf(
        &gpu->arena,
        "#version 450\n#define FUSES %d\n#define INTEGER_DOT %d\n#define SOFTWARE %d\n"
        "#define MATRIX_M %uu\n#define MATRIX_N %uu\n#define MATRIX_K %uu\n#define SUBGROUP_THREADS %uu\n",
        fuses, vulkan->has_dot, vulkan->is_software, s.m, s.n, s.k, s.subgroup);
    if (!gpu->preamble) return kerf_fail_memory(err);
    gpu->revision = XXH3_64bits_withSeed(gpu->preamble, strlen(gpu->preamble), kerf_vulkan_revision());
    return KERF_OK;
}

/* Vulkan's fma need not fuse. A device whose does not gets a slow one through f64. */
static kerf_status probe(kerf_vulkan *vulkan, const kerf_observer *observer, kerf_error *err) {
    bool lacks_only_fma = false;
    kerf_error why = {0};
    KERF_TRY(set_language(vulkan, true, err));
    if (kerf_universal_probe(&lacks_only_fma, &vulkan->universal, observer, &why) == KERF_OK) return KERF_OK;
    if (!lacks_only_fma || !vulkan->has_f64) return kerf_fail_again(err, &why);
    if (!vulkan->is_software)
        vulkan->universal.gpu.device.warning = "this Vulkan driver does not fuse multiply-adds, so exact ones are slow";
    KERF_TRY(set_language(vulkan, false, err));
    return kerf_universal_probe(&lacks_only_fma, &vulkan->universal, observer, err);
}

/* A bundle gets the kernels that such a device would probe with. Cards fuse, and Mesa's software device does not. */
static kerf_status assume_probe(kerf_vulkan *vulkan, kerf_error *err) {
    kerf_gpu_kernel *kernel = NULL;
    KERF_TRY(set_language(vulkan, true, err));
    KERF_TRY(kerf_universal_ask_probe(&kernel, &vulkan->universal.gpu, err));
    KERF_TRY(set_language(vulkan, !vulkan->is_software, err));
    vulkan->universal.has_matrices = vulkan->matrices.m;
    if (vulkan->matrices.m) KERF_TRY(kerf_vulkan_ask_matrix_probe(&kernel, vulkan, err));
    return kerf_universal_ask_probe(&kernel, &vulkan->universal.gpu, err);
}

static kerf_status start(kerf_vulkan *vulkan, const kerf_device_options *options, kerf_error *err) {
    kerf_gpu *gpu = &vulkan->universal.gpu;
    KERF_TRY(kerf_gpu_init(gpu, &ops, options, err));
    gpu->device.target = (kerf_target){kerf_universal_gpu_arithmetic, .supports = kerf_universal_supports};
    gpu->device.page_positions = KERF_GRID_PAGE;
    vulkan->universal.start = kerf_vulkan_start;
    vulkan->memory_limit = options->gpu_memory_bytes;
    KERF_TRY(kerf_vulkan_find(vulkan, options->name, err));
    if (gpu->device.only_compiles) {
        KERF_TRY(assume_probe(vulkan, err));
    } else {
        KERF_TRY(kerf_vulkan_open_queue(vulkan, err));
        KERF_TRY(kerf_error_within(probe(vulkan, options->observer, err), gpu->device.identity.name, err));
        if (vulkan->matrices.m) KERF_TRY(kerf_vulkan_probe_matrices(vulkan, options->observer, err));
    }
    return kerf_universal_ask_peaks(&vulkan->universal, err);
}

static kerf_status open_vulkan(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    kerf_vulkan *vulkan = calloc(1, sizeof *vulkan);
    if (!vulkan) return kerf_fail_memory(err);
    const kerf_status status = start(vulkan, options, err);
    if (status == KERF_OK)
        *out = &vulkan->universal.gpu.device;
    else
        close_vulkan(&vulkan->universal.gpu.device);
    return status;
}

const kerf_backend_entry kerf_vulkan_backend = {KERF_BACKEND_VULKAN, "vulkan", open_vulkan, kerf_vulkan_list,
                                                .count_for_auto = kerf_vulkan_count_for_auto};
