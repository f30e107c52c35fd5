/* Compiles the universal kernels to SPIR-V, with a module that is opened at run time. */
#ifndef KERF_DEVICE_VULKAN_COMPILER_H
#define KERF_DEVICE_VULKAN_COMPILER_H

#include "base/buffer.h"
#include "base/error.h"
#include "device/vulkan/glslang/module.h"

kerf_status kerf_vulkan_compiler_open(kerf_glsl_compile_fn **out, kerf_error *err);

/* Threads may compile at once. */
kerf_status kerf_vulkan_compiler_run(kerf_buffer *code, kerf_glsl_compile_fn *compiler, const char *source,
                                     kerf_error *err);

/* A hash of the kernels' files, and of how they are compiled. */
uint64_t kerf_vulkan_revision(void);

#endif
