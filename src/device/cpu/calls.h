/* A group's calls in one step: the launches and copies that its rule and selectors state. */
#ifndef KERF_DEVICE_CPU_CALLS_H
#define KERF_DEVICE_CPU_CALLS_H

#include "device/cpu/cpu.h"

/* Fails if the emitters cannot issue what the rule states. Only a kernel with state can be launched in parts. */
kerf_status kerf_cpu_check_repeats(const kerf_rule *rule, bool has_state, kerf_error *err);

size_t kerf_cpu_most_calls(const kerf_rule *rule, uint32_t rows);

/* Appends to cpu->calls for cpu->step, and counts them on the device. */
kerf_status kerf_cpu_add_calls(kerf_cpu *cpu, const kerf_rule *rule, const kerf_cpu_launch *launch, kerf_error *err);

#endif
