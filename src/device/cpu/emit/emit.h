/* The CPU's emitters. Each says which groups it can run, and binds such a group to a launch. */
#ifndef KERF_DEVICE_CPU_EMIT_EMIT_H
#define KERF_DEVICE_CPU_EMIT_EMIT_H

#include "device/cpu/cpu.h"

/* What an emitter binds. */
typedef struct {
    const kerf_cpu *cpu;
    const kerf_plan *plan;
    const kerf_group *group;
    kerf_cpu_kernel kernel;
    kerf_arena *arena;
} kerf_cpu_binding;

typedef struct {
    kerf_status (*check)(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err);
    const kerf_cpu_launch *(*emit)(const kerf_cpu_binding *binding); /* NULL if memory runs out */
} kerf_cpu_emitter;

extern const kerf_cpu_emitter kerf_cpu_tiles, kerf_cpu_experts, kerf_cpu_recurrent, kerf_cpu_attention;
extern const kerf_cpu_emitter kerf_cpu_gathered, kerf_cpu_select, kerf_cpu_self_attention;

#endif
