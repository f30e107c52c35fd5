/* What kerf must say in SPIR-V and cannot in glslang's GLSL. */
#ifndef KERF_DEVICE_VULKAN_SPIRV_H
#define KERF_DEVICE_VULKAN_SPIRV_H

#include <stdint.h>

#include "base/buffer.h"

/* Appends a module of glslang's to the empty `code`, with contraction forbidden and Khronos's cooperative matrices. */
void kerf_spirv_amend(kerf_buffer *code, const uint32_t *words, size_t count);

/* Any words may be given. */
bool kerf_spirv_has_matrices(const uint32_t *words, size_t count);

#endif
