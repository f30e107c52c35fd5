/* Vulkan's loader, opened at run time, with an instance. */
#ifndef KERF_DEVICE_VULKAN_DRIVER_H
#define KERF_DEVICE_VULKAN_DRIVER_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/error.h"

/* clang-format off */
#define KERF_VK_ENTRIES(X)                                                                                             \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties)                               \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)                       \
    X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceQueueFamilyProperties)                                    \
    X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle)                                 \
    X(CreateFence) X(DestroyFence) X(GetFenceStatus) X(ResetFences)                                                    \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(GetBufferDeviceAddress)                          \
    X(AllocateMemory) X(FreeMemory) X(BindBufferMemory) X(MapMemory)                                                   \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreatePipelineLayout) X(DestroyPipelineLayout)                      \
    X(CreateComputePipelines) X(DestroyPipeline) X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults)         \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) X(FreeCommandBuffers)                         \
    X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdPipelineBarrier) X(CmdBindPipeline) X(CmdPushConstants)             \
    X(CmdDispatch) X(CmdCopyBuffer) X(CmdFillBuffer) X(CmdResetQueryPool) X(CmdWriteTimestamp)
/* clang-format on */

typedef struct {
#define KERF_VK_FIELD(name) PFN_vk##name name;
    KERF_VK_ENTRIES(KERF_VK_FIELD)
    PFN_vkVoidFunction list_matrices; /* vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR; or NULL */
    VkInstance instance;
} kerf_vulkan_driver;

/* Fails with KERF_E_IO if the machine has no loader or no driver. Close it even then. */
kerf_status kerf_vulkan_driver_open(kerf_vulkan_driver *out, kerf_error *err);
void kerf_vulkan_driver_close(kerf_vulkan_driver *driver);

kerf_status kerf_vulkan_check(VkResult result, const char *entry, kerf_error *err);

/* For functions with `err` in scope. */
#define KERF_VK(driver, entry, ...) kerf_vulkan_check((driver)->entry(__VA_ARGS__), #entry, err)

#endif
