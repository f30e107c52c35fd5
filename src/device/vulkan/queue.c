/* One queue's work, in order. Commands gather in a batch, which is submitted with the next recording or at a wait.
   Copies between host and device go through one staging buffer. */
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "device/vulkan/vulkan.h"

enum { POLL_NS = 20000000 };

/* For functions with `vulkan` and `err` in scope. */
#define CALL(entry, ...) KERF_VK(&vulkan->driver, entry, __VA_ARGS__)

/* A driver resets a card whose submission takes seconds. The slowest do this many operations in half of one. */
static const uint64_t work_limit = 100000000000;

static kerf_status allocate_commands(VkCommandBuffer *out, uint32_t count, kerf_vulkan *vulkan, kerf_error *err) {
    const VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              .commandPool = vulkan->pool, .commandBufferCount = count};
    return CALL(AllocateCommandBuffers, vulkan->device, &info, out);
}

kerf_status kerf_vulkan_open_queue(kerf_vulkan *vulkan, kerf_error *err) {
    vulkan->work_limit = work_limit;
    vulkan->driver.GetDeviceQueue(vulkan->device, vulkan->family, 0, &vulkan->queue);
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(struct kerf_grid_args)};
    const VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .pushConstantRangeCount = 1, .pPushConstantRanges = &range};
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                          VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, vulkan->family};
    KERF_TRY(CALL(CreatePipelineLayout, vulkan->device, &layout, NULL, &vulkan->layout));
    KERF_TRY(CALL(CreateFence, vulkan->device, &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, NULL,
                  &vulkan->drained));
    KERF_TRY(CALL(CreateCommandPool, vulkan->device, &pool, NULL, &vulkan->pool));
    KERF_TRY(allocate_commands(vulkan->batches, KERF_VULKAN_BATCHES, vulkan, err));
    KERF_TRY(kerf_vulkan_create_buffer(&vulkan->staging, vulkan, KERF_VULKAN_STAGING_BYTES, true, err));
    KERF_TRY(kerf_vulkan_create_buffer(&vulkan->fault, vulkan, sizeof(uint32_t), true, err));
    memset(vulkan->fault->mapped, 0, sizeof(uint32_t));
    return KERF_OK;
}

void kerf_vulkan_close_queue(kerf_vulkan *vulkan) {
    const kerf_vulkan_driver *driver = &vulkan->driver;
    driver->DestroyCommandPool(vulkan->device, vulkan->pool, NULL);
    driver->DestroyFence(vulkan->device, vulkan->drained, NULL);
    driver->DestroyPipelineLayout(vulkan->device, vulkan->layout, NULL);
    driver->DestroyQueryPool(vulkan->device, vulkan->queries, NULL);
    while (vulkan->buffers) kerf_vulkan_destroy_buffer(vulkan, vulkan->buffers);
}

static kerf_status begin(kerf_vulkan *vulkan, VkCommandBuffer commands, VkCommandBufferUsageFlags flags,
                         kerf_error *err) {
    const VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = flags};
    return CALL(BeginCommandBuffer, commands, &info);
}

/* Work that earlier calls queued is lost, so no later step may run. The status is never KERF_E_MEMORY, after which the
   shared layer would try again. */
static kerf_status lose_queue(kerf_vulkan *vulkan, kerf_error *why, kerf_error *err) {
    kerf_error *fault = &vulkan->universal.gpu.fault;
    why->status = KERF_E_DEVICE;
    if (fault->status == KERF_OK) *fault = *why;
    return kerf_fail_again(err, why);
}

/* Submits the open batch, if there is one, and then `recording`, if that is not NULL. */
static kerf_status submit(kerf_vulkan *vulkan, VkCommandBuffer recording, VkFence fence, kerf_error *err) {
    VkCommandBuffer both[] = {vulkan->open, recording};
    vulkan->open = NULL, vulkan->work = 0;
    if (both[0]) KERF_TRY(CALL(EndCommandBuffer, both[0]));
    const VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = !!both[0] + !!recording,
                               .pCommandBuffers = both + !both[0]};
    vulkan->is_busy = !fence;
    return info.commandBufferCount || fence ? CALL(QueueSubmit, vulkan->queue, 1, &info, fence) : KERF_OK;
}

/* It waits even if the last batch is refused, since the caller may then free what earlier ones use. */
static kerf_status drain(kerf_vulkan *vulkan, kerf_error *err) {
    if (!vulkan->open && !vulkan->is_busy) return KERF_OK;
    const kerf_status status = submit(vulkan, NULL, vulkan->drained, err);
    /* A thread that sleeps in the driver wakes late for a token's step, so it polls for about as long as one takes. */
    const uint64_t until = kerf_now_ns() + (status == KERF_OK && !vulkan->is_software ? POLL_NS : 0);
    while (kerf_now_ns() < until)
        if (vulkan->driver.GetFenceStatus(vulkan->device, vulkan->drained) == VK_SUCCESS)
            return CALL(ResetFences, vulkan->device, 1, &vulkan->drained);
    const VkResult waited = vulkan->driver.QueueWaitIdle(vulkan->queue);
    KERF_TRY(status);
    KERF_TRY(kerf_vulkan_check(waited, "QueueWaitIdle", err));
    return CALL(ResetFences, vulkan->device, 1, &vulkan->drained);
}

kerf_status kerf_vulkan_await(kerf_gpu *gpu, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    kerf_error why = {0};
    if (drain(vulkan, &why) != KERF_OK) return lose_queue(vulkan, &why, err);
    vulkan->used_batches = 0, vulkan->staged = 0;
    if (!vulkan->is_software || !*vulkan->fault->mapped) return KERF_OK;
    *vulkan->fault->mapped = 0;
    return kerf_fail(err, KERF_E_DEVICE,
                     "the software Vulkan device cut a long loop short; lower the chunk or the context");
}

/* Where the next command goes. */
static kerf_status find_commands(VkCommandBuffer *out, kerf_vulkan *vulkan, kerf_error *err) {
    if (!vulkan->recording && !vulkan->open) {
        if (vulkan->used_batches == KERF_VULKAN_BATCHES) KERF_TRY(kerf_vulkan_await(&vulkan->universal.gpu, err));
        VkCommandBuffer batch = vulkan->batches[vulkan->used_batches++];
        KERF_TRY(begin(vulkan, batch, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, err));
        vulkan->open = batch;
    }
    *out = vulkan->recording ? vulkan->recording->parts[vulkan->recording->count - 1] : vulkan->open;
    return KERF_OK;
}

/* Makes what follows in `stage` wait for all earlier work, and see what that wrote. */
static void wait_in(VkPipelineStageFlags stage, const kerf_vulkan *vulkan, VkCommandBuffer commands) {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                     VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    vulkan->driver.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                                      stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

/* Queues a copy between the device and the next bytes of the staging buffer, and sets `staged` to those. */
static kerf_status copy(uint8_t **staged, kerf_vulkan *vulkan, kerf_gpu_address address, size_t bytes, bool uploads,
                        kerf_error *err) {
    if (vulkan->staged + bytes > vulkan->staging->size) KERF_TRY(kerf_vulkan_await(&vulkan->universal.gpu, err));
    VkCommandBuffer commands = NULL;
    KERF_TRY(find_commands(&commands, vulkan, err));
    const kerf_vulkan_buffer *own = kerf_vulkan_buffer_at(vulkan, address), *staging = vulkan->staging;
    const size_t offset = address - own->address, at = vulkan->staged;
    wait_in(VK_PIPELINE_STAGE_TRANSFER_BIT, vulkan, commands);
    if (uploads)
        vulkan->driver.CmdCopyBuffer(commands, staging->buffer, own->buffer, 1, &(VkBufferCopy){at, offset, bytes});
    else
        vulkan->driver.CmdCopyBuffer(commands, own->buffer, staging->buffer, 1, &(VkBufferCopy){offset, at, bytes});
    if (!uploads) wait_in(VK_PIPELINE_STAGE_HOST_BIT, vulkan, commands);
    *staged = staging->mapped + at;
    vulkan->staged += kerf_round_up(bytes, 64);
    return KERF_OK;
}

kerf_status kerf_vulkan_upload(kerf_gpu *gpu, kerf_gpu_address to, const void *from, size_t bytes, kerf_error *err) {
    for (size_t done = 0, count = 0; done < bytes; done += count) {
        uint8_t *staged = NULL;
        count = KERF_MIN(bytes - done, KERF_VULKAN_STAGING_BYTES);
        KERF_TRY(copy(&staged, kerf_vulkan_of(gpu), to + done, count, true, err));
        memcpy(staged, (const uint8_t *)from + done, count);
    }
    return KERF_OK;
}

kerf_status kerf_vulkan_download(kerf_gpu *gpu, void *to, kerf_gpu_address from, size_t bytes, kerf_error *err) {
    for (size_t done = 0, count = 0; done < bytes; done += count) {
        uint8_t *staged = NULL;
        count = KERF_MIN(bytes - done, KERF_VULKAN_STAGING_BYTES);
        KERF_TRY(copy(&staged, kerf_vulkan_of(gpu), from + done, count, false, err));
        KERF_TRY(kerf_vulkan_await(gpu, err));
        memcpy((uint8_t *)to + done, staged, count);
    }
    return KERF_OK;
}

/* All that is filled is whole words. */
kerf_status kerf_vulkan_fill(kerf_gpu *gpu, kerf_gpu_address to, uint8_t value, size_t bytes, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    VkCommandBuffer commands = NULL;
    KERF_TRY(find_commands(&commands, vulkan, err));
    const kerf_vulkan_buffer *own = kerf_vulkan_buffer_at(vulkan, to);
    wait_in(VK_PIPELINE_STAGE_TRANSFER_BIT, vulkan, commands);
    vulkan->driver.CmdFillBuffer(commands, own->buffer, to - own->address, bytes, value * 0x01010101U);
    return KERF_OK;
}

/* The same for a grid that follows only grids, where a driver has fewer caches to flush. */
static void wait_for_grids(const kerf_vulkan *vulkan, VkCommandBuffer commands) {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                                     VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    vulkan->driver.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static void dispatch(const kerf_vulkan *vulkan, VkCommandBuffer commands, const kerf_grid *grid) {
    const kerf_vulkan_driver *driver = &vulkan->driver;
    driver->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, grid->kernel->function);
    driver->CmdPushConstants(commands, vulkan->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof grid->args, &grid->args);
    driver->CmdDispatch(commands, grid->blocks[0], grid->blocks[1], grid->blocks[2]);
}

kerf_status kerf_vulkan_start(kerf_gpu *gpu, const kerf_grid *grid, kerf_error *err) {
    VkCommandBuffer commands = NULL;
    KERF_TRY(find_commands(&commands, kerf_vulkan_of(gpu), err));
    wait_in(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, kerf_vulkan_of(gpu), commands);
    dispatch(kerf_vulkan_of(gpu), commands, grid);
    return KERF_OK;
}

static void write_stamp(const kerf_vulkan *vulkan, VkCommandBuffer commands, uint32_t index) {
    vulkan->driver.CmdResetQueryPool(commands, vulkan->queries, index, 1);
    vulkan->driver.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, vulkan->queries, index);
}

static kerf_status add_part(kerf_vulkan *vulkan, kerf_error *err) {
    kerf_vulkan_recording *r = vulkan->recording;
    if (!KERF_RESERVE(r->parts, r->capacity, r->count + 1)) return kerf_fail_memory(err);
    KERF_TRY(allocate_commands(&r->parts[r->count], 1, vulkan, err));
    vulkan->work = 0;
    return begin(vulkan, r->parts[r->count++], VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, err);
}

/* A recording serves every step, so attention counts for the longest context. */
static uint64_t work_of(const kerf_gpu *gpu, const kerf_universal_launch *launch) {
    const kerf_group *group = &launch->plan->groups[launch->group];
    const kerf_node *node = kerf_group_node(launch->plan, group, 0);
    const bool attends = kerf_op_is(node->op, KERF_CLASS_ATTENTION) || node->op == KERF_OP_SELF_ATTENTION;
    const uint64_t seen = attends ? KERF_MAX(gpu->workspace.context, launch->plan->max_rows) : 0;
    return group->flops + 4 * seen * launch->plan->max_rows * node->width;
}

static kerf_status make_room(kerf_vulkan *vulkan, uint64_t work, kerf_error *err) {
    kerf_error why = {0};
    if (vulkan->work > 0 && vulkan->work + work > vulkan->work_limit) {
        if (vulkan->recording) KERF_TRY(add_part(vulkan, err));
        if (!vulkan->recording && submit(vulkan, NULL, VK_NULL_HANDLE, &why) != KERF_OK)
            return lose_queue(vulkan, &why, err);
    }
    vulkan->work += work;
    return KERF_OK;
}

/* Groups that are timed do not overlap, so that each has a time of its own. */
kerf_status kerf_vulkan_issue(kerf_gpu *gpu, kerf_issued *issued, const void *launch, const kerf_rule *rule,
                              const kerf_step *step, bool overlaps, kerf_error *err) {
    (void)rule;
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    const kerf_universal_launch *own = launch;
    VkCommandBuffer commands = NULL;
    KERF_TRY(make_room(vulkan, work_of(gpu, own), err));
    KERF_TRY(find_commands(&commands, vulkan, err));
    if (step->group_ns) {
        vulkan->first_stamp = KERF_MIN(vulkan->first_stamp, own->group);
        write_stamp(vulkan, commands, own->group);
    }
    const bool joins =
        overlaps && !step->group_ns && kerf_groups_can_overlap(own->plan, vulkan->barrier_group, own->group);
    if (!joins || own->grid_count > 1) vulkan->barrier_group = own->group;
    if (!overlaps) wait_in(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vulkan, commands);
    for (uint32_t i = 0; i < own->grid_count; i++) {
        if (i > 0 || (overlaps && !joins)) wait_for_grids(vulkan, commands);
        dispatch(vulkan, commands, &own->grids[i]);
    }
    issued->launches++;
    return KERF_OK;
}

/* Timestamps are in a query pool, in the device's own unit. They go to `stamps` as nanoseconds since the first. */
kerf_status kerf_vulkan_stamp(kerf_gpu *gpu, kerf_gpu_address to, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    uint64_t *stamps = gpu->row;
    const uint32_t first = vulkan->first_stamp, last = (uint32_t)((to - gpu->stamps.address) / sizeof *stamps);
    const size_t count = last + 1 - first;
    vulkan->first_stamp = UINT32_MAX;
    VkCommandBuffer commands = NULL;
    KERF_TRY(find_commands(&commands, vulkan, err));
    write_stamp(vulkan, commands, last);
    KERF_TRY(kerf_vulkan_await(gpu, err));
    KERF_TRY(CALL(GetQueryPoolResults, vulkan->device, vulkan->queries, first, (uint32_t)count, count * sizeof *stamps,
                  stamps, sizeof *stamps, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    for (size_t i = count; i--;)
        stamps[i] =
            (uint64_t)((double)((stamps[i] - stamps[0]) & UINT64_MAX >> (64 - vulkan->stamp_bits)) * vulkan->stamp_ns);
    return kerf_vulkan_upload(gpu, gpu->stamps.address + first * sizeof *stamps, stamps, count * sizeof *stamps, err);
}

static void destroy(kerf_vulkan *vulkan, kerf_vulkan_recording *recording) {
    if (recording->count)
        vulkan->driver.FreeCommandBuffers(vulkan->device, vulkan->pool, (uint32_t)recording->count, recording->parts);
    free((void *)recording->parts), free(recording);
}

kerf_status kerf_vulkan_begin_recording(kerf_gpu *gpu, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    vulkan->recording = calloc(1, sizeof *vulkan->recording);
    if (!vulkan->recording) return kerf_fail_memory(err);
    const kerf_status status = add_part(vulkan, err);
    if (status != KERF_OK) kerf_vulkan_end_recording(gpu, NULL, NULL);
    return status;
}

kerf_status kerf_vulkan_end_recording(kerf_gpu *gpu, void **out, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    kerf_status status = KERF_OK;
    for (size_t i = 0; out && status == KERF_OK && i < vulkan->recording->count; i++)
        status = CALL(EndCommandBuffer, vulkan->recording->parts[i]);
    if (out && status == KERF_OK)
        *out = vulkan->recording;
    else
        destroy(vulkan, vulkan->recording);
    vulkan->recording = NULL;
    return status;
}

kerf_status kerf_vulkan_replay(kerf_gpu *gpu, void *recording, kerf_error *err) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    const kerf_vulkan_recording *own = recording;
    kerf_error why = {0};
    for (size_t i = 0; i < own->count; i++)
        if (submit(vulkan, own->parts[i], VK_NULL_HANDLE, &why) != KERF_OK) return lose_queue(vulkan, &why, err);
    return KERF_OK;
}

void kerf_vulkan_free_recording(kerf_gpu *gpu, void *recording) {
    kerf_vulkan *vulkan = kerf_vulkan_of(gpu);
    vulkan->driver.QueueWaitIdle(vulkan->queue);
    destroy(vulkan, recording);
}
