/* Binding a plan to kernels, and running it: the CPU's side of the kerf_device_ops with these names. */
#ifndef KERF_DEVICE_CPU_PROGRAM_H
#define KERF_DEVICE_CPU_PROGRAM_H

#include "device/device.h"

kerf_status kerf_cpu_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                             kerf_error *err);
kerf_status kerf_cpu_run(kerf_device *device, const kerf_program *program, const kerf_step *step, kerf_error *err);
kerf_status kerf_cpu_run_groups(kerf_device *device, const kerf_program *program, const kerf_step *step, uint32_t first,
                                uint32_t count, kerf_error *err);
const void *kerf_cpu_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row);
kerf_status kerf_cpu_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                           kerf_error *err);
kerf_status kerf_cpu_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                         const void *from, kerf_error *err);
void kerf_cpu_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows);

#endif
