/* The device interface, for any GPU. */
#include "device/gpu/gpu.h"

#include <stdlib.h>
#include <string.h>

enum { FEW_BYTES = 32 << 10 };

/* Usual rates of copying from the host: over 16 lanes of PCIe 4, and by way of a staging buffer that the host fills. */
enum { DIRECT_BYTES_A_NS = 20, STAGED_BYTES_A_NS = 5 };

/* RoPE's frequencies follow the weights. */
static kerf_status allocate_weights(kerf_device *device, size_t bytes, kerf_error *err) {
    (void)bytes;
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_graph *graph = device->graph;
    const size_t count = (size_t)graph->weight_count + graph->rope_count;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    if (!gpu->weights) gpu->weights = KERF_ARENA_NEW(&gpu->arena, kerf_gpu_address, count);
    if (!gpu->weights) return kerf_fail_memory(err);
    gpu->frequencies = gpu->weights + graph->weight_count;
    for (uint32_t i = 0; i < graph->weight_count; i++)
        gpu->weights[i] = kerf_device_weight_bytes(device, &graph->weights[i]);
    for (uint32_t i = 0; i < device->streamed.count; i++) gpu->weights[i] -= device->streamed.items[i].bytes;
    for (uint32_t i = 0; i < graph->rope_count; i++) gpu->frequencies[i] = graph->ropes[i].pairs * sizeof(float);
    KERF_TRY(kerf_gpu_allocate_items(gpu, &gpu->packed, gpu->weights, count, "weights", err));
    KERF_TRY(kerf_gpu_allocate_streamed(gpu, err));
    KERF_TRY(kerf_gpu_allocate_frames(gpu, err));
    for (const kerf_rope *rope = graph->ropes; rope < graph->ropes + graph->rope_count; rope++)
        KERF_TRY(gpu->ops->upload(gpu, gpu->frequencies[rope - graph->ropes], rope->frequencies,
                                  rope->pairs * sizeof(float), err));
    return KERF_OK;
}

static kerf_status upload_weight(kerf_device *device, uint32_t index, size_t offset, const void *from, size_t bytes,
                                 kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    uint8_t *streamed = kerf_gpu_streamed_weight(gpu, index);
    if (!streamed) return gpu->ops->upload(gpu, gpu->weights[index] + offset, from, bytes, err);
    memcpy(streamed + offset, from, bytes);
    kerf_gpu_forget_frames(gpu, index);
    return KERF_OK;
}

static kerf_status reserve(kerf_device *device, const kerf_workspace *workspace, kerf_dtype kv_type, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    gpu->kv_type = kv_type;
    if (!gpu->weights) return KERF_OK; /* it only compiles */
    KERF_TRY(kerf_gpu_enter(gpu, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    kerf_gpu_drop_recordings(gpu);
    gpu->workspace_serial = ++gpu->serial;
    KERF_TRY(kerf_gpu_allocate_workspace(gpu, workspace, err));
    return kerf_gpu_fill_frames(gpu, err);
}

/* The next `reserve` has every program bound again. */
static kerf_status release(kerf_device *device, bool weights, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    kerf_gpu_drop_recordings(gpu);
    gpu->workspace = (kerf_workspace){0};
    kerf_gpu_memory *const all[] = {&gpu->arenas[0], &gpu->arenas[1], &gpu->pages, &gpu->slots, &gpu->table};
    for (size_t i = 0; i < KERF_COUNT(all); i++) kerf_gpu_free(gpu, all[i]);
    if (weights) kerf_gpu_free(gpu, &gpu->packed), kerf_gpu_free_streamed(gpu), kerf_gpu_free_frames(gpu);
    return KERF_OK;
}

static kerf_status compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                           kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    kerf_gpu_program *program = KERF_ARENA_NEW(arena, kerf_gpu_program, 1);
    char *launches = kerf_arena_alloc(arena, plan->group_count, gpu->ops->launch_bytes);
    if (!program || !launches) return kerf_fail_memory(err);
    *program = (kerf_gpu_program){{plan}, .launches = launches, .streams = kerf_gpu_plan_streams(gpu, plan)};
    *out = &program->head;
    return kerf_gpu_bind(gpu, program, err);
}

static kerf_status wait_for(kerf_device *device, const kerf_step *step, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    if (!step || !step->draws) return gpu->ops->await(gpu, err);
    KERF_TRY(gpu->ops->await_draws(gpu, err));
    memcpy(step->drawn, gpu->drawn, step->rows * sizeof *step->drawn);
    return KERF_OK;
}

static kerf_status copy_out(kerf_gpu *gpu, void *to, kerf_gpu_address from, size_t bytes, kerf_error *err) {
    KERF_TRY(kerf_gpu_enter(gpu, err));
    KERF_TRY(gpu->ops->download(gpu, to, from, bytes, err));
    return gpu->ops->await(gpu, err);
}

/* A row that could not be read is NaN. */
static const void *read_row(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_node *value = &program->plan->graph->nodes[node];
    const kerf_gpu_rows rows = kerf_gpu_rows_of(gpu, program->plan, node);
    const size_t bytes = device->target.arithmetic.row_bytes(value->format, value->width);
    if (gpu->fault.status != KERF_OK ||
        copy_out(gpu, gpu->row, rows.address + row * rows.stride, bytes, &gpu->fault) != KERF_OK)
        memset(gpu->row, 0xff, bytes);
    return gpu->row;
}

/* A stored f32 value's stride is kerf_wire_stride, so its rows are one copy. */
static kerf_status fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                         kerf_error *err) {
    const kerf_gpu_rows from = kerf_gpu_rows_of((kerf_gpu *)device, program->plan, node);
    return copy_out((kerf_gpu *)device, to, from.address, rows * from.stride, err);
}

/* `from` may be pinned memory, which an upload reads later. A few rows go by way of the stack, and so need no wait. */
static kerf_status put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, const void *from,
                       kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_gpu_rows to = kerf_gpu_rows_of(gpu, program->plan, node);
    KERF_TRY(kerf_gpu_enter(gpu, err));
    char few[FEW_BYTES];
    const size_t bytes = rows * to.stride;
    if (bytes <= sizeof few) from = memcpy(few, from, bytes);
    KERF_TRY(gpu->ops->upload(gpu, to.address, from, bytes, err));
    return bytes <= sizeof few ? KERF_OK : gpu->ops->await(gpu, err);
}

static kerf_status start_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                               kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_gpu_rows from = kerf_gpu_rows_of(gpu, program->plan, node);
    KERF_TRY(kerf_gpu_enter(gpu, err));
    KERF_TRY(gpu->ops->download(gpu, to, from.address, rows * from.stride, err));
    return gpu->ops->note_downloads ? gpu->ops->note_downloads(gpu, err) : KERF_OK;
}

static kerf_status await_fetch(kerf_device *device, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    return gpu->ops->await_downloads ? gpu->ops->await_downloads(gpu, err) : KERF_OK;
}

static kerf_status copy(kerf_device *device, kerf_node_rows to, kerf_node_rows from, uint32_t rows, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_gpu_rows source = kerf_gpu_rows_of(gpu, from.program->plan, from.node);
    KERF_TRY(kerf_gpu_enter(gpu, err));
    return gpu->ops->copy(gpu, kerf_gpu_rows_of(gpu, to.program->plan, to.node).address, source.address,
                          rows * source.stride, err);
}

static void poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_gpu_rows to = kerf_gpu_rows_of(gpu, program->plan, node);
    if (kerf_gpu_enter(gpu, NULL) == KERF_OK) gpu->ops->fill(gpu, to.address, 0xff, rows * to.stride, &gpu->fault);
}

static kerf_status set_threads(kerf_device *device, uint32_t threads, kerf_error *err) {
    (void)device, (void)threads, (void)err; /* a step uses none but the caller's */
    return KERF_OK;
}

kerf_status kerf_gpu_init(kerf_gpu *gpu, const kerf_gpu_ops *ops, const kerf_device_options *options, kerf_error *err) {
    gpu->ops = ops;
    kerf_device_ops *shared = &gpu->device_ops;
    *shared = ops->device;
    shared->set_threads = set_threads;
    shared->check_build = kerf_gpu_check_build;
    shared->allocate_weights = allocate_weights;
    shared->upload_weight = upload_weight;
    shared->reserve = reserve;
    shared->release = release;
    shared->compile = compile;
    shared->build = kerf_gpu_build;
    shared->submit = kerf_gpu_submit;
    shared->wait = wait_for;
    shared->read = read_row;
    shared->fetch = fetch;
    shared->put = put;
    shared->start_fetch = start_fetch;
    shared->await_fetch = await_fetch;
    shared->time_uploads = kerf_gpu_time_uploads;
    shared->copy = ops->copy ? copy : NULL;
    shared->prepare = kerf_gpu_prepare;
    shared->poison = poison;
    gpu->device = (kerf_device){shared, .threads = 1, .free_bytes = UINT64_MAX, .draws = ops->draw != NULL};
    gpu->device.reserves_at_once = true;
    gpu->device.uploads_beside = ops->upload_beside != NULL;
    gpu->device.upload_bytes_a_ns = ops->upload_beside ? DIRECT_BYTES_A_NS : STAGED_BYTES_A_NS;
    gpu->largest_allocation = SIZE_MAX;
    gpu->kv_type = KERF_F16;
    if (!options->bundle_path) return KERF_OK;
    gpu->bundle_path = kerf_arena_printf(&gpu->arena, "%s", options->bundle_path);
    return gpu->bundle_path ? KERF_OK : kerf_fail_memory(err);
}

void kerf_gpu_finish(kerf_gpu *gpu) {
    kerf_gpu_drop_recordings(gpu);
    kerf_gpu_free_streamed(gpu);
    kerf_gpu_free_frames(gpu);
    kerf_gpu_memory *const all[] = {&gpu->packed, &gpu->arenas[0], &gpu->arenas[1], &gpu->pages, &gpu->slots,
                                    &gpu->table,  &gpu->stamps,    &gpu->tokens,    &gpu->masks};
    for (size_t i = 0; i < KERF_COUNT(all); i++) kerf_gpu_free(gpu, all[i]);
    void *const pinned[] = {gpu->row, gpu->host_masks, gpu->scores, gpu->drawn};
    for (size_t i = 0; i < KERF_COUNT(pinned); i++)
        if (pinned[i]) gpu->device_ops.free_host(&gpu->device, pinned[i]);
    kerf_arena_free(&gpu->arena);
    free(gpu->host_table);
}

kerf_status kerf_gpu_read_index(uint32_t *out, const char *name, const char *rest, kerf_error *err) {
    const size_t digits = *rest == ':' ? strspn(rest + 1, "0123456789") : 0;
    if (*rest && (digits < 1 || digits > 4 || rest[1 + digits]))
        return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' is not auto, measured, cpu or cuda[:N] or vulkan[:N]",
                         name);
    *out = *rest ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0;
    return KERF_OK;
}
