/* Buffers, each with memory of its own. The shared layer asks for few and large ones. */
#include <stdlib.h>

#include "device/vulkan/vulkan.h"

static bool find_type(uint32_t *out, const kerf_vulkan *vulkan, uint32_t allowed, VkMemoryPropertyFlags wanted) {
    for (*out = 0; *out < vulkan->memory.memoryTypeCount; ++*out) {
        const VkMemoryType *type = &vulkan->memory.memoryTypes[*out];
        const bool is_in_place = !(wanted & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) || type->heapIndex == vulkan->heap;
        if (allowed >> *out & 1 && (type->propertyFlags & wanted) == wanted && is_in_place) return true;
    }
    return false;
}

/* The host reads memory that it does not cache very slowly. */
static kerf_status choose_type(uint32_t *out, const kerf_vulkan *vulkan, uint32_t allowed, bool is_mapped,
                               kerf_error *err) {
    const VkMemoryPropertyFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    if (is_mapped ? find_type(out, vulkan, allowed, mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT) ||
                        find_type(out, vulkan, allowed, mapped)
                  : find_type(out, vulkan, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT))
        return KERF_OK;
    return kerf_fail(err, KERF_E_DEVICE, "Vulkan: the device has no type of memory for a buffer");
}

static kerf_status create(kerf_vulkan_buffer *b, kerf_vulkan *vulkan, bool is_mapped, kerf_error *err) {
    const kerf_vulkan_driver *driver = &vulkan->driver;
    const VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = b->size,
                                     .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                              VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                              VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    KERF_TRY(KERF_VK(driver, CreateBuffer, vulkan->device, &info, NULL, &b->buffer));
    VkMemoryRequirements needs;
    driver->GetBufferMemoryRequirements(vulkan->device, b->buffer, &needs);
    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, .allocationSize = needs.size};
    KERF_TRY(choose_type(&allocation.memoryTypeIndex, vulkan, needs.memoryTypeBits, is_mapped, err));
    VkDeviceMemory memory = VK_NULL_HANDLE;
    KERF_TRY(KERF_VK(driver, AllocateMemory, vulkan->device, &allocation, NULL, &memory));
    b->memory = memory;
    KERF_TRY(KERF_VK(driver, BindBufferMemory, vulkan->device, b->buffer, memory, 0));
    const VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = b->buffer};
    b->address = driver->GetBufferDeviceAddress(vulkan->device, &address);
    if (!is_mapped) return KERF_OK;
    return KERF_VK(driver, MapMemory, vulkan->device, memory, 0, VK_WHOLE_SIZE, 0, (void **)&b->mapped);
}

kerf_status kerf_vulkan_create_buffer(kerf_vulkan_buffer **out, kerf_vulkan *vulkan, size_t bytes, bool is_mapped,
                                      kerf_error *err) {
    const size_t largest = vulkan->largest_buffer;
    if (bytes > largest)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the Vulkan driver allocates at most %zu MiB in one piece, not %zu",
                         largest >> 20, kerf_div_up(bytes, 1 << 20));
    kerf_vulkan_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer) return kerf_fail_memory(err);
    *buffer = (kerf_vulkan_buffer){vulkan->buffers, .size = bytes};
    vulkan->buffers = buffer;
    const kerf_status status = create(buffer, vulkan, is_mapped, err);
    if (status == KERF_OK)
        *out = buffer;
    else
        kerf_vulkan_destroy_buffer(vulkan, buffer);
    return status;
}

void kerf_vulkan_destroy_buffer(kerf_vulkan *vulkan, kerf_vulkan_buffer *buffer) {
    kerf_vulkan_buffer **link = &vulkan->buffers;
    while (*link != buffer) link = &(*link)->next;
    *link = buffer->next;
    vulkan->driver.DestroyBuffer(vulkan->device, buffer->buffer, NULL);
    vulkan->driver.FreeMemory(vulkan->device, buffer->memory, NULL);
    free(buffer);
}

/* Some buffer must hold the address. */
kerf_vulkan_buffer *kerf_vulkan_buffer_at(const kerf_vulkan *vulkan, kerf_gpu_address address) {
    kerf_vulkan_buffer *buffer = vulkan->buffers;
    while (address - buffer->address >= buffer->size) buffer = buffer->next;
    return buffer;
}
