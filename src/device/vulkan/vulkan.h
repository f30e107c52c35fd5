/* The Vulkan backend's state. It runs the universal kernels, which reach all memory by its device address. */
#ifndef KERF_DEVICE_VULKAN_VULKAN_H
#define KERF_DEVICE_VULKAN_VULKAN_H

#include "device/gpu/universal/universal.h"
#include "device/vulkan/compiler.h"
#include "device/vulkan/driver.h"

enum { KERF_VULKAN_STAGING_BYTES = 16 << 20, KERF_VULKAN_BATCHES = 8 };

typedef struct kerf_vulkan_buffer {
    struct kerf_vulkan_buffer *next;
    VkBuffer buffer;
    VkDeviceMemory memory;
    kerf_gpu_address address;
    size_t size;
    uint8_t *mapped; /* if it is the host's */
} kerf_vulkan_buffer;

/* A recording is command buffers, which are submitted one by one. It may be queued again before it has ended. */
typedef struct {
    VkCommandBuffer *parts;
    size_t count, capacity;
} kerf_vulkan_recording;

/* Of cooperative matrices of bytes: m rows by n tokens over k columns, held by a subgroup of so many threads. */
typedef struct {
    uint32_t m, n, k, subgroup;
} kerf_matrix_shape;

typedef struct {
    kerf_universal_gpu universal;
    kerf_glsl_compile_fn *compiler;
    bool is_software, has_dot;  /* these two and the next make the fingerprint */
    kerf_matrix_shape matrices; /* or zeros */
    bool has_f64, has_budget;
    uint64_t memory_limit; /* or 0 */

    kerf_vulkan_driver driver; /* never opened by a device that only compiles */
    VkPhysicalDevice physical;
    uint32_t version; /* of Vulkan */
    VkPhysicalDeviceMemoryProperties memory;
    size_t largest_buffer;
    uint32_t heap; /* the largest of the device's own */
    uint32_t family, stamp_bits;
    double stamp_ns; /* of a timestamp's unit */

    VkDevice device;
    VkQueue queue;
    VkFence drained;
    bool is_busy; /* something was submitted since the last wait */
    VkPipelineLayout layout;
    VkQueryPool queries; /* a timestamp for each of the GPU's `stamps` */
    kerf_vulkan_buffer *buffers;

    /* Commands go to the recording, or else to the open batch. Batches and staged bytes are free after a wait. */
    VkCommandPool pool;
    VkCommandBuffer batches[KERF_VULKAN_BATCHES], open;
    kerf_vulkan_recording *recording;
    uint64_t work, work_limit; /* in the last of those, and the most that one submission gets */
    uint32_t used_batches;
    kerf_vulkan_buffer *staging, *fault; /* the second is a word that a kernel sets if its loops were cut short */
    size_t staged;
    uint32_t barrier_group; /* the first that was issued since the last barrier */
    uint32_t first_stamp;   /* of the groups that are being timed */
} kerf_vulkan;

static inline kerf_vulkan *kerf_vulkan_of(kerf_gpu *gpu) { return (kerf_vulkan *)gpu; }

/* identity.c. Opens the device that the name gives, or takes on a fingerprint to plan and compile for. */
kerf_status kerf_vulkan_find(kerf_vulkan *vulkan, const char *name, kerf_error *err);
size_t kerf_vulkan_list(kerf_identity *out, size_t capacity);
size_t kerf_vulkan_count_for_auto(void);
void kerf_vulkan_count_memory(kerf_gpu *gpu, size_t *free_bytes, size_t *total_bytes);

/* matrices.c. Finding gives the largest usable shape, or zeros. Matrices that fail the probe are left unused. */
bool kerf_matrix_shape_is_usable(kerf_matrix_shape shape);
kerf_matrix_shape kerf_vulkan_find_matrices(const kerf_vulkan *vulkan, uint32_t subgroup);
kerf_status kerf_vulkan_ask_matrix_probe(kerf_gpu_kernel **out, kerf_vulkan *vulkan, kerf_error *err);
kerf_status kerf_vulkan_probe_matrices(kerf_vulkan *vulkan, const kerf_observer *observer, kerf_error *err);

/* memory.c. The device must be done with a buffer that is destroyed. */
kerf_status kerf_vulkan_create_buffer(kerf_vulkan_buffer **out, kerf_vulkan *vulkan, size_t bytes, bool is_mapped,
                                      kerf_error *err);
void kerf_vulkan_destroy_buffer(kerf_vulkan *vulkan, kerf_vulkan_buffer *buffer);
kerf_vulkan_buffer *kerf_vulkan_buffer_at(const kerf_vulkan *vulkan, kerf_gpu_address address);

/* queue.c has these parts of kerf_gpu_ops. Closing also takes a queue that failed to open. */
kerf_status kerf_vulkan_open_queue(kerf_vulkan *vulkan, kerf_error *err);
void kerf_vulkan_close_queue(kerf_vulkan *vulkan);
kerf_status kerf_vulkan_await(kerf_gpu *gpu, kerf_error *err);
kerf_status kerf_vulkan_upload(kerf_gpu *gpu, kerf_gpu_address to, const void *from, size_t bytes, kerf_error *err);
kerf_status kerf_vulkan_download(kerf_gpu *gpu, void *to, kerf_gpu_address from, size_t bytes, kerf_error *err);
kerf_status kerf_vulkan_fill(kerf_gpu *gpu, kerf_gpu_address to, uint8_t value, size_t bytes, kerf_error *err);
kerf_status kerf_vulkan_start(kerf_gpu *gpu, const kerf_grid *grid, kerf_error *err);
kerf_status kerf_vulkan_issue(kerf_gpu *gpu, kerf_issued *issued, const void *launch, const kerf_rule *rule,
                              const kerf_step *step, bool overlaps, kerf_error *err);
kerf_status kerf_vulkan_stamp(kerf_gpu *gpu, kerf_gpu_address to, kerf_error *err);
kerf_status kerf_vulkan_begin_recording(kerf_gpu *gpu, kerf_error *err);
kerf_status kerf_vulkan_end_recording(kerf_gpu *gpu, void **out, kerf_error *err);
kerf_status kerf_vulkan_replay(kerf_gpu *gpu, void *recording, kerf_error *err);
void kerf_vulkan_free_recording(kerf_gpu *gpu, void *recording);

#endif
