/* The universal arithmetic on a CUDA card: the shared kernels, launched so that they overlap. The card still draws
   tokens with the native kernel, since sampling is the same on every device. */
#include <string.h>

#include "device/cuda/cuda.h"
#include "device/cuda/universal/kernels/order.h"

enum { PHASES = 1024, COUNT_BYTES = KERF_ORDER_COUNT_BYTES }; /* so many phases can overlap in a row */

static kerf_status launch(const kerf_cuda *cuda, const kerf_grid *grid, struct kerf_grid_order order, kerf_error *err) {
    static const kerf_cu_attribute overlap = {.id = KERF_CU_OVERLAP, .value = {1}};
    const kerf_cu_launch config = {
        .grid = {grid->blocks[0], grid->blocks[1], grid->blocks[2]},
        .block = {grid->threads, 1, 1},
        .shared_bytes = grid->kernel->shared_bytes,
        .stream = cuda->stream,
        .attributes = &overlap,
        .attribute_count = cuda->phases.overlaps,
    };
    const void *parameters[] = {&grid->args, &order};
    return KERF_CU(&cuda->driver, LaunchKernelEx, &config, grid->kernel->function, parameters, NULL);
}

static kerf_status start(kerf_gpu *gpu, const kerf_grid *grid, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)gpu;
    cuda->phases = (kerf_cuda_phases){0};
    return launch(cuda, grid, (struct kerf_grid_order){0}, err);
}

/* Counting starts with a grid that follows all earlier work. It goes on for the rest of the plan at most. */
static kerf_status start_counting(kerf_cuda *cuda, const kerf_universal_launch *own, kerf_error *err) {
    const uint32_t limit = KERF_MIN(PHASES, KERF_COUNT(own->grids) * (own->plan->group_count - own->group));
    cuda->phases = (kerf_cuda_phases){.limit = limit, .first_group = own->group};
    return cuda->gpu.ops->fill(&cuda->gpu, cuda->arrivals.address, 0, (size_t)limit * COUNT_BYTES, err);
}

static kerf_status issue_counted(kerf_cuda *cuda, const kerf_universal_launch *own, uint32_t index, bool may_join,
                                 uint64_t stamp, kerf_error *err) {
    kerf_cuda_phases *p = &cuda->phases;
    if (p->overlaps && !(may_join && index == 0 && kerf_groups_can_overlap(own->plan, p->first_group, own->group)))
        *p = (kerf_cuda_phases){
            p->index + 1,    p->limit, own->group, .awaited_blocks = p->blocks, .earlier_blocks = p->awaited_blocks,
            .overlaps = true};
    if (p->index == p->limit) KERF_TRY(start_counting(cuda, own, err));
    const kerf_grid *grid = &own->grids[index];
    const uint64_t count = cuda->arrivals.address + (uint64_t)p->index * COUNT_BYTES;
    KERF_TRY(launch(cuda, grid,
                    (struct kerf_grid_order){stamp, p->index ? count - COUNT_BYTES : 0, count, p->awaited_blocks,
                                             p->earlier_blocks},
                    err));
    p->blocks += grid->blocks[0] * grid->blocks[1] * grid->blocks[2], p->overlaps = true;
    return KERF_OK;
}

/* Groups that are timed each have a phase, and so a time, of their own. */
static kerf_status issue(kerf_gpu *gpu, kerf_issued *issued, const void *bound, const kerf_rule *rule,
                         const kerf_step *step, bool overlaps, kerf_error *err) {
    (void)rule;
    kerf_cuda *cuda = (kerf_cuda *)gpu;
    const kerf_universal_launch *own = bound;
    uint64_t stamp = step->group_ns ? gpu->stamps.address + own->group * sizeof stamp : 0;
    if (!overlaps) cuda->phases = (kerf_cuda_phases){0};
    for (uint32_t i = 0; i < own->grid_count; i++, stamp = 0)
        KERF_TRY(cuda->hopper && !gpu->device.plain_launches
                     ? issue_counted(cuda, own, i, !step->group_ns, stamp, err)
                     : launch(cuda, &own->grids[i], (struct kerf_grid_order){.stamp = stamp}, err));
    issued->launches++;
    return KERF_OK;
}

static kerf_status allocate_scratch(kerf_gpu *gpu, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)gpu;
    KERF_TRY(kerf_gpu_allocate(gpu, &cuda->universal.partials, KERF_GRID_PARTIALS * sizeof(float),
                               "attention's partial sums", err));
    KERF_TRY(kerf_gpu_allocate(gpu, &cuda->arrivals, (size_t)PHASES * COUNT_BYTES, "counters", err));
    return cuda->draws_ended ? KERF_OK : KERF_CU(&cuda->driver, EventCreate, &cuda->draws_ended, KERF_CU_EVENT_UNTIMED);
}

static size_t table_capacity(const kerf_workspace *workspace, const kerf_graph *graph) {
    return kerf_universal_table_capacity(workspace, graph) + kerf_cuda_table_capacity(workspace, graph);
}

/* The draws have a native table, which follows an epilogue's own. */
static kerf_status write_table(kerf_gpu *gpu, size_t *table_bytes, size_t *mask_bytes, const kerf_plan *plan,
                               const kerf_step *step, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)gpu;
    size_t draw_bytes = 0;
    if (plan->section == KERF_EPILOGUE && step->draws) {
        KERF_TRY(kerf_cuda_write_table(gpu, &draw_bytes, mask_bytes, plan, step, err));
        cuda->draw_offset = (KERF_STEP_WORDS + (size_t)step->rows * KERF_ROW_WORDS) * sizeof(uint32_t);
        memmove((char *)gpu->host_table + cuda->draw_offset, gpu->host_table, draw_bytes);
    }
    KERF_TRY(kerf_universal_write_table(gpu, table_bytes, plan, step, err));
    *table_bytes += draw_bytes;
    return KERF_OK;
}

void kerf_cuda_use_universal_ops(kerf_gpu_ops *ops) {
    ops->device.siblings = kerf_universal_siblings;
    ops->device.cache_bytes = kerf_universal_cache_bytes;
    ops->device.state_bytes = kerf_universal_state_bytes;
    ops->device.has_kernel = kerf_universal_has_kernel;
    ops->device.set_adapter = kerf_universal_set_adapter;
    ops->device.adapter_bytes = kerf_universal_adapter_bytes;
    ops->device.put_parts = kerf_universal_put_parts;
    ops->allocate_scratch = allocate_scratch;
    ops->launch_bytes = sizeof(kerf_universal_launch);
    ops->bind = kerf_universal_bind;
    ops->table_capacity = table_capacity;
    ops->write_table = write_table;
    ops->variant = NULL;
    ops->issue = issue;
    ops->stamps_on_demand = true;
}

kerf_status kerf_cuda_start_universal(kerf_cuda *cuda, const kerf_observer *observer, kerf_error *err) {
    kerf_gpu *gpu = &cuda->gpu;
    gpu->device.target = (kerf_target){kerf_universal_gpu_arithmetic, .supports = kerf_universal_supports};
    gpu->device.page_positions = KERF_GRID_PAGE;
    gpu->revision = kerf_cuda_universal_revision();
    cuda->universal.wanted_blocks = KERF_GRID_BLOCKS_A_CORE * gpu->device.identity.cores;
    cuda->universal.has_mma = true, cuda->universal.is_hopper = cuda->hopper;
    cuda->universal.start = start;
    kerf_gpu_kernel *probe = NULL;
    bool lacks_only_fma = false;
    if (gpu->device.only_compiles) return kerf_universal_ask_probe(&probe, gpu, err);
    return kerf_error_within(kerf_universal_probe(&lacks_only_fma, &cuda->universal, observer, err),
                             gpu->device.identity.name, err);
}
