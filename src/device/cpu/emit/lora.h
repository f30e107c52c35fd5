/* Adapters on the CPU: their packed factors, and the emitter of lora nodes. */
#ifndef KERF_DEVICE_CPU_EMIT_LORA_H
#define KERF_DEVICE_CPU_EMIT_LORA_H

#include "device/cpu/emit/emit.h"

extern const kerf_cpu_emitter kerf_cpu_lora;

size_t kerf_cpu_adapter_bytes(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count);
kerf_status kerf_cpu_set_adapter(kerf_device *device, uint32_t number, const kerf_lora_factors *factors, uint32_t count,
                                 kerf_error *err);

#endif
