#include "device/vulkan/driver.h"

#include "base/os/library.h"

#define LOADER_FILE KERF_LIBRARY_FILE("vulkan", ".1")

kerf_status kerf_vulkan_check(VkResult result, const char *entry, kerf_error *err) {
    if (result >= VK_SUCCESS) return KERF_OK;
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        return kerf_fail(err, KERF_E_MEMORY, "Vulkan: vk%s ran out of memory", entry);
    return kerf_fail(err, KERF_E_DEVICE, "Vulkan: vk%s failed with error %d%s", entry, result,
                     result == VK_ERROR_DEVICE_LOST ? ", the device is lost" : "");
}

kerf_status kerf_vulkan_driver_open(kerf_vulkan_driver *out, kerf_error *err) {
    *out = (kerf_vulkan_driver){0};
    void *library = dlopen(LOADER_FILE, RTLD_LAZY | RTLD_LOCAL);
    PFN_vkGetInstanceProcAddr find = NULL;
    if (!library || !KERF_LIBRARY_FIND(find, library, "vkGetInstanceProcAddr"))
        return kerf_fail(err, KERF_E_IO, "there is no Vulkan loader (" LOADER_FILE "); install the package libvulkan1");
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "kerf",
                                           .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance instance = NULL;
    const VkResult result = ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return kerf_fail(err, KERF_E_IO, "there is no Vulkan driver; install your card's, such as mesa-vulkan-drivers");
    KERF_TRY(kerf_vulkan_check(result, "CreateInstance", err));
    out->instance = instance;
    const char *missing = NULL;
#define FIND(name)                                        \
    out->name = (PFN_vk##name)find(instance, "vk" #name); \
    if (!out->name) missing = "vk" #name;
    KERF_VK_ENTRIES(FIND)
    out->list_matrices = find(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    if (!missing) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "the Vulkan loader lacks %s, and kerf needs version 1.2", missing);
}

/* The loader unloads its drivers with the last instance. NVIDIA's cannot be loaded more than some 30 times, so it
 * stays. */
void kerf_vulkan_driver_close(kerf_vulkan_driver *driver) {
    static const char *const kept[] = {"libGLX_nvidia.so.0", "libEGL_nvidia.so.0"};
    for (size_t i = 0; driver->instance && i < KERF_COUNT(kept); i++) dlopen(kept[i], RTLD_LAZY | RTLD_NOLOAD);
    if (driver->instance && driver->DestroyInstance) driver->DestroyInstance(driver->instance, NULL);
    driver->instance = NULL;
}
