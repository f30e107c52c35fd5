/* Binding a plan to kernels, and running it: the CPU's side of the kerf_device_ops with these names. */
#ifndef KERF_DEVICE_CPU_PROGRAM_H
#define KERF_DEVICE_CPU_PROGRAM_H

#include "device/cpu/cpu.h"

/* Makes the scratch memory hold at least this much for each thread. On failure it stays as it was. */
kerf_status kerf_cpu_fit_scratch(kerf_cpu *cpu, size_t bytes, uint32_t threads, kerf_error *err);

kerf_status kerf_cpu_supports(const kerf_plan *plan, const kerf_group *group, kerf_error *err);
kerf_status kerf_cpu_compile(kerf_device *device, kerf_program **out, kerf_arena *arena, const kerf_plan *plan,
                             kerf_error *err);
kerf_status kerf_cpu_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err);
const void *kerf_cpu_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row);
kerf_status kerf_cpu_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                           kerf_error *err);
kerf_status kerf_cpu_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                         const void *from, kerf_error *err);
void kerf_cpu_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows);

#endif
