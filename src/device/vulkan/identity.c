/* Finding a device: what it is, whether it has all that the kernels need, and how much of its memory is free. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "device/vulkan/vulkan.h"

enum {
    DEVICE_LIMIT = 64,
    FAMILY_LIMIT = 32,
    OWN_BYTES = 256 << 20,    /* for the driver, the kernels and attention's partials */
    MARGIN_BYTES = 512 << 20, /* a desktop's new windows */
    SYSTEM_SHARE = 8, /* on an integrated card the margin is this fraction, since the whole system lives on it */
    CARD_BLOCKS = 512,
    SOFTWARE_BLOCKS = 8,
    MATRIX_SHARED_BYTES = 48 << 10, /* that matmul_cooperative.h needs */
};

/* VkPhysicalDeviceCooperativeMatrixFeaturesKHR, which Debian 12's headers lack, has the fields of NVIDIA's. */
#define MATRIX_EXTENSION "VK_KHR_cooperative_matrix"
#define MATRIX_FEATURES ((VkStructureType)1000506000)
typedef VkPhysicalDeviceCooperativeMatrixFeaturesNV matrix_features;

static const size_t largest_allocation = 0xffff0000; /* a buffer's size has 32 bits in some drivers */

/* The fingerprint says which of the language's forms the kernels are compiled in. */
static void set_fingerprint(kerf_vulkan *vulkan, bool is_software, bool has_dot, kerf_matrix_shape s) {
    kerf_identity *identity = &vulkan->universal.gpu.device.identity;
    vulkan->is_software = is_software, vulkan->has_dot = has_dot, vulkan->matrices = s;
    vulkan->universal.wanted_blocks = is_software ? SOFTWARE_BLOCKS : CARD_BLOCKS;
    identity->backend = KERF_BACKEND_VULKAN;
    char shape[24] = "";
    if (s.m) snprintf(shape, sizeof shape, "_m%un%uk%us%u", s.m, s.n, s.k, s.subgroup);
    snprintf(identity->fingerprint, sizeof identity->fingerprint, "vulkan_%s%s%s", is_software ? "software" : "card",
             has_dot ? "_dot" : "", shape);
}

static void set_memory(kerf_vulkan *vulkan, uint64_t total) {
    if (vulkan->memory_limit) total = KERF_MIN(total, vulkan->memory_limit);
    vulkan->universal.gpu.device.memory_bytes = total - KERF_MIN(total, OWN_BYTES);
}

/* Each number follows a letter. */
static kerf_matrix_shape shape_in(const char *fingerprint) {
    uint32_t numbers[4] = {0};
    char *at = strrchr(fingerprint, '_') + 1;
    for (size_t i = 0; i < KERF_COUNT(numbers) && *at; i++) numbers[i] = (uint32_t)strtoul(at + 1, &at, 10);
    const kerf_matrix_shape shape = {numbers[0], numbers[1], numbers[2], numbers[3]};
    return kerf_matrix_shape_is_usable(shape) ? shape : (kerf_matrix_shape){0};
}

static kerf_status assume_fingerprint(kerf_vulkan *vulkan, const char *fingerprint, kerf_error *err) {
    kerf_device *device = &vulkan->universal.gpu.device;
    set_fingerprint(vulkan, strcasestr(fingerprint, "_software"), strcasestr(fingerprint, "_dot"),
                    shape_in(fingerprint));
    if (strcasecmp(device->identity.fingerprint, fingerprint) != 0)
        return kerf_fail(err, KERF_E_ARGUMENT,
                         "device: '%s' is not a fingerprint such as vulkan_card_dot or vulkan_card_dot_m16n16k32s32",
                         fingerprint);
    snprintf(device->identity.name, sizeof device->identity.name, "any such Vulkan device");
    device->only_compiles = true;
    set_memory(vulkan, vulkan->memory_limit ? vulkan->memory_limit : 80ULL << 30);
    return KERF_OK;
}

/* Discrete cards come first and software last, so that `vulkan` is the best. Older devices than 1.2 are left out. */
static uint32_t find_devices(VkPhysicalDevice out[DEVICE_LIMIT], const kerf_vulkan_driver *driver) {
    static const VkPhysicalDeviceType order[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER, VK_PHYSICAL_DEVICE_TYPE_CPU};
    VkPhysicalDevice all[DEVICE_LIMIT];
    uint32_t total = DEVICE_LIMIT, count = 0;
    if (driver->EnumeratePhysicalDevices(driver->instance, &total, all) < VK_SUCCESS) return 0;
    for (size_t type = 0; type < KERF_COUNT(order); type++)
        for (uint32_t i = 0; i < total; i++) {
            VkPhysicalDeviceProperties properties;
            driver->GetPhysicalDeviceProperties(all[i], &properties);
            if (properties.deviceType == order[type] && properties.apiVersion >= VK_API_VERSION_1_2)
                out[count++] = all[i];
        }
    return count;
}

static bool has_extension(const kerf_vulkan *vulkan, const char *name) {
    uint32_t count = 0;
    vulkan->driver.EnumerateDeviceExtensionProperties(vulkan->physical, NULL, &count, NULL);
    VkExtensionProperties *all = calloc((size_t)count + 1, sizeof *all);
    bool found = false;
    if (all && vulkan->driver.EnumerateDeviceExtensionProperties(vulkan->physical, NULL, &count, all) >= VK_SUCCESS)
        for (uint32_t i = 0; i < count; i++) found |= strcmp(all[i].extensionName, name) == 0;
    free(all);
    return found;
}

/* What a device says of itself. Structures that it does not know stay zero. */
typedef struct {
    VkPhysicalDeviceProperties2 properties;
    VkPhysicalDeviceVulkan11Properties properties_1_1;
    VkPhysicalDeviceVulkan12Properties properties_1_2;
    VkPhysicalDeviceVulkan13Properties properties_1_3;
    VkPhysicalDevicePCIBusInfoPropertiesEXT bus;
    VkPhysicalDeviceFeatures2 features;
    VkPhysicalDeviceVulkan12Features features_1_2;
    VkPhysicalDeviceVulkan13Features features_1_3;
    bool has_bus;
    matrix_features matrices;
} facts;

static void read_facts(facts *f, kerf_vulkan *vulkan) {
    *f = (facts){
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &f->properties_1_1},
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &f->properties_1_2},
        {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES},
        {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES},
        {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT},
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &f->features_1_2},
        {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES},
        {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES},
        has_extension(vulkan, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME),
        {.sType = MATRIX_FEATURES},
    };
    vulkan->driver.GetPhysicalDeviceProperties(vulkan->physical, &f->properties.properties);
    vulkan->version = f->properties.properties.apiVersion;
    if (vulkan->version >= VK_API_VERSION_1_3)
        f->properties_1_2.pNext = &f->properties_1_3, f->features_1_2.pNext = &f->features_1_3;
    if (has_extension(vulkan, MATRIX_EXTENSION)) f->features_1_3.pNext = &f->matrices;
    if (f->has_bus) f->bus.pNext = f->properties.pNext, f->properties.pNext = &f->bus;
    vulkan->driver.GetPhysicalDeviceProperties2(vulkan->physical, &f->properties);
    vulkan->driver.GetPhysicalDeviceFeatures2(vulkan->physical, &f->features);
}

/* Intel's matrices need its smallest subgroups, and other makers' take any. */
static kerf_matrix_shape matrices_of(const facts *f, const kerf_vulkan *vulkan) {
    const bool has_all =
        f->matrices.cooperativeMatrix && f->features_1_2.vulkanMemoryModel && f->features_1_2.shaderInt8 &&
        f->features_1_3.subgroupSizeControl && f->features_1_3.computeFullSubgroups &&
        f->properties_1_3.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT &&
        f->properties_1_3.minSubgroupSize * f->properties_1_3.maxComputeWorkgroupSubgroups >= KERF_GRID_THREADS &&
        f->properties.properties.limits.maxComputeSharedMemorySize >= MATRIX_SHARED_BYTES;
    return has_all ? kerf_vulkan_find_matrices(vulkan, f->properties_1_3.minSubgroupSize) : (kerf_matrix_shape){0};
}

/* Timings depend on the driver's compiler too, so its version is in the part. Vulkan does not count cores. */
static void describe(facts *f, kerf_vulkan *vulkan, uint32_t index) {
    read_facts(f, vulkan);
    const VkPhysicalDeviceProperties *p = &f->properties.properties;
    const bool is_software = p->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    kerf_identity *identity = &vulkan->universal.gpu.device.identity;
    *identity = (kerf_identity){.index = index};
    snprintf(identity->name, sizeof identity->name, "%.95s", p->deviceName);
    snprintf(identity->part, sizeof identity->part, "%04x.%04x.%x", p->vendorID, p->deviceID, p->driverVersion);
    const char *portable = kerf_environment("KERF_VULKAN_PORTABLE");
    const bool is_fast = is_software || f->properties_1_3.integerDotProduct4x8BitPackedSignedAccelerated;
    const bool has_dot =
        f->features_1_3.shaderIntegerDotProduct && is_fast && !(portable && strcmp(portable, "1") == 0);
    set_fingerprint(vulkan, is_software, has_dot, has_dot ? matrices_of(f, vulkan) : (kerf_matrix_shape){0});
    if (is_software) return;
    identity->physical.present = true, identity->physical.vendor = p->vendorID;
    memcpy(identity->physical.uuid, f->properties_1_1.deviceUUID, sizeof identity->physical.uuid);
    if (f->has_bus)
        snprintf(identity->physical.pci_address, sizeof identity->physical.pci_address, "%04X:%02X:%02X.%u",
                 f->bus.pciDomain & 0xffff, f->bus.pciBus & 0xff, f->bus.pciDevice & 0xff, f->bus.pciFunction & 7);
}

/* A queue for computing alone lets a desktop go on drawing. */
static bool find_family(kerf_vulkan *vulkan) {
    VkQueueFamilyProperties families[FAMILY_LIMIT];
    uint32_t count = FAMILY_LIMIT;
    vulkan->driver.GetPhysicalDeviceQueueFamilyProperties(vulkan->physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) || !families[i].timestampValidBits) continue;
        vulkan->family = i, vulkan->stamp_bits = families[i].timestampValidBits;
        if (!(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT)) break;
    }
    return vulkan->stamp_bits > 0;
}

static const char *find_lack(const facts *f, kerf_vulkan *vulkan) {
    const VkPhysicalDeviceLimits *limits = &f->properties.properties.limits;
    if (!f->features_1_2.bufferDeviceAddress) return "bufferDeviceAddress";
    if (!f->features.features.shaderInt64) return "shaderInt64";
    if (!f->properties_1_2.shaderSignedZeroInfNanPreserveFloat32) return "shaderSignedZeroInfNanPreserveFloat32";
    if (limits->maxComputeSharedMemorySize < KERF_GRID_SHARED_BYTES) return "32 KiB of shared memory";
    if (KERF_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) < KERF_GRID_THREADS)
        return "blocks of 256 threads";
    return find_family(vulkan) ? NULL : "a compute queue with timestamps";
}

void kerf_vulkan_count_memory(kerf_gpu *gpu, size_t *free_bytes, size_t *total_bytes) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                .pNext = vulkan->has_budget ? &budget : NULL};
    vulkan->driver.GetPhysicalDeviceMemoryProperties2(vulkan->physical, &memory);
    vulkan->memory = memory.memoryProperties;
    *total_bytes = 0;
    for (uint32_t i = 0; i < vulkan->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &vulkan->memory.memoryHeaps[i];
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap->size > *total_bytes)
            vulkan->heap = i, *total_bytes = heap->size;
    }
    size_t allowed = *total_bytes, used = 0;
    for (const kerf_vulkan_buffer *b = vulkan->buffers; b; b = b->next) used += b->mapped ? 0 : b->size;
    if (vulkan->has_budget) allowed = budget.heapBudget[vulkan->heap], used = budget.heapUsage[vulkan->heap];
    *free_bytes = allowed - KERF_MIN(used, allowed);
}

static void measure_memory(const facts *f, kerf_vulkan *vulkan) {
    kerf_gpu *gpu = &vulkan->universal.gpu;
    size_t free_bytes = 0, total = 0;
    kerf_vulkan_count_memory(gpu, &free_bytes, &total);
    const bool is_integrated = f->properties.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    gpu->device.uses_host_memory = is_integrated || vulkan->is_software;
    if (gpu->device.uses_host_memory) total = KERF_MIN(total, kerf_host_limits_of("", NULL).memory_bytes);
    set_memory(vulkan, total);
    gpu->largest_allocation = vulkan->largest_buffer =
        KERF_MIN(f->properties_1_1.maxMemoryAllocationSize, largest_allocation);
    if (vulkan->is_software) return; /* its memory is taken only as it is used */
    gpu->device.margin_bytes = is_integrated ? KERF_MAX(total / SYSTEM_SHARE, MARGIN_BYTES) : MARGIN_BYTES;
    gpu->device.free_bytes = free_bytes - KERF_MIN(free_bytes, KERF_GRID_PARTIALS * sizeof(float));
}

static kerf_status create_device(const facts *f, kerf_vulkan *vulkan, kerf_error *err) {
    vulkan->has_f64 = f->features.features.shaderFloat64;
    vulkan->has_budget = has_extension(vulkan, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    vulkan->stamp_ns = f->properties.properties.limits.timestampPeriod;
    const bool has_matrices = vulkan->matrices.m;
    matrix_features matrices = {MATRIX_FEATURES, .cooperativeMatrix = true};
    VkPhysicalDeviceVulkan13Features features_1_3 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES, has_matrices ? &matrices : NULL,
        .subgroupSizeControl = has_matrices, .computeFullSubgroups = has_matrices, .shaderIntegerDotProduct = true};
    const VkPhysicalDeviceVulkan12Features features_1_2 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, vulkan->has_dot ? &features_1_3 : NULL,
        .shaderInt8 = has_matrices, .bufferDeviceAddress = true, .vulkanMemoryModel = has_matrices};
    const VkPhysicalDeviceFeatures features = {.shaderInt64 = true, .shaderFloat64 = vulkan->has_f64};
    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = vulkan->family, .queueCount = 1,
                                           .pQueuePriorities = &(const float){0.5F}};
    const char *const extensions[] = {VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, MATRIX_EXTENSION};
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     &features_1_2,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = vulkan->has_budget + has_matrices,
                                     .ppEnabledExtensionNames = extensions + !vulkan->has_budget,
                                     .pEnabledFeatures = &features};
    VkDevice device = NULL;
    KERF_TRY(KERF_VK(&vulkan->driver, CreateDevice, vulkan->physical, &info, NULL, &device));
    vulkan->device = device;
    return KERF_OK;
}

kerf_status kerf_vulkan_find(kerf_vulkan *vulkan, const char *name, kerf_error *err) {
    const char *rest = name + strlen("vulkan");
    if (*rest == '_') return assume_fingerprint(vulkan, name, err);
    uint32_t index = 0;
    KERF_TRY(kerf_gpu_read_index(&index, name, rest, err));
    KERF_TRY(kerf_vulkan_driver_open(&vulkan->driver, err));
    VkPhysicalDevice devices[DEVICE_LIMIT];
    const uint32_t count = find_devices(devices, &vulkan->driver);
    if (index >= count)
        return kerf_fail(err, count ? KERF_E_UNSUPPORTED : KERF_E_IO,
                         "there is no vulkan:%u: the drivers show %u devices of Vulkan 1.2 or later", index, count);
    vulkan->physical = devices[index];
    facts f;
    describe(&f, vulkan, index);
    const char *lack = find_lack(&f, vulkan);
    if (lack)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s lacks %s, which kerf needs of Vulkan",
                         vulkan->universal.gpu.device.identity.name, lack);
    KERF_TRY(create_device(&f, vulkan, err));
    measure_memory(&f, vulkan);
    return KERF_OK;
}

size_t kerf_vulkan_list(kerf_identity *out, size_t capacity) {
    kerf_vulkan vulkan = {0};
    VkPhysicalDevice devices[DEVICE_LIMIT];
    const uint32_t count =
        kerf_vulkan_driver_open(&vulkan.driver, NULL) == KERF_OK ? find_devices(devices, &vulkan.driver) : 0;
    for (uint32_t i = 0; i < count && i < capacity; i++) {
        facts f;
        vulkan.physical = devices[i];
        describe(&f, &vulkan, i);
        out[i] = vulkan.universal.gpu.device.identity;
    }
    kerf_vulkan_driver_close(&vulkan.driver);
    return count;
}

/* Loading the drivers takes a tenth of a second where one is software, which a machine with no GPU is spared. */
static bool has_gpu_files(void) {
    glob_t found;
    const bool has_any = glob("/dev/{dri/renderD*,nvidiactl,dxg}", GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    return has_any;
}

/* Only discrete cards, since an integrated one may well be slower than its CPU. Whoever hides cards from CUDA would not
   have them reached another way. */
size_t kerf_vulkan_count_for_auto(void) {
    kerf_vulkan_driver driver = {0};
    VkPhysicalDevice devices[DEVICE_LIMIT];
    if (getenv("CUDA_VISIBLE_DEVICES") || !has_gpu_files()) return 0;
    size_t count = kerf_vulkan_driver_open(&driver, NULL) == KERF_OK ? find_devices(devices, &driver) : 0;
    for (; count > 0; count--) {
        VkPhysicalDeviceProperties properties;
        driver.GetPhysicalDeviceProperties(devices[count - 1], &properties);
        if (properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) break;
    }
    kerf_vulkan_driver_close(&driver);
    return count;
}
