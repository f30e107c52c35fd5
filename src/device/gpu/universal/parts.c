/* Puts the host's parts of a value among the card's. One grid takes them all, where a copy for each would cost the host
   microseconds. */
#include "device/gpu/universal/universal.h"

enum { CHUNK = 16 };

_Static_assert(KERF_PARTS_BYTES + KERF_PART_LIMIT * sizeof(uint32_t) <= KERF_GRID_PARTIALS * sizeof(float),
               "parts may be staged there");

_Static_assert(KERF_GRID_COLD == KERF_GPU_COLD && KERF_GRID_SHARES == KERF_COLD_SHARES,
               "both sides divide the choices alike");

kerf_status kerf_universal_ask_parts(kerf_gpu *gpu, kerf_error *err) {
    kerf_buffer constants = {0};
    kerf_buffer_printf(&constants, "#define THREADS %d\n", KERF_GRID_THREADS);
    const kerf_status status = kerf_gpu_ask(&gpu->frames.put_parts, gpu, &constants, "parts.h", 0, err);
    kerf_buffer_free(&constants);
    return status;
}

kerf_status kerf_universal_put_parts(kerf_device *device, const kerf_program *program, uint32_t node,
                                     const kerf_parts *parts, kerf_error *err) {
    kerf_universal_gpu *self = (kerf_universal_gpu *)device;
    kerf_gpu *gpu = &self->gpu;
    const uint32_t bytes = parts->width * (uint32_t)sizeof(float);
    kerf_grid grid = {gpu->frames.put_parts,
                      {parts->count, (uint32_t)kerf_div_up(bytes / CHUNK, KERF_GRID_THREADS), 1},
                      {.x = (uintptr_t)parts->values,
                       .y = kerf_gpu_rows_of(gpu, program->plan, node).address,
                       .side = (uintptr_t)parts->numbers,
                       .x_stride = bytes,
                       .y_stride = bytes,
                       .width = bytes / CHUNK},
                      KERF_GRID_THREADS};
    KERF_TRY(kerf_gpu_enter(gpu, err));
    if (!gpu->ops->maps_host_memory) {
        grid.args.x = self->partials.address, grid.args.side = self->partials.address + KERF_PARTS_BYTES;
        KERF_TRY(gpu->ops->upload(gpu, grid.args.x, parts->values, (size_t)parts->count * bytes, err));
        KERF_TRY(gpu->ops->upload(gpu, grid.args.side, parts->numbers, parts->count * sizeof *parts->numbers, err));
    }
    return self->start(gpu, &grid, err);
}
