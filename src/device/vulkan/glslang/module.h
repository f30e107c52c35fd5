/* The interface of the module that holds glslang, which kerf loads only to compile. Distributions ship glslang as
   static libraries alone, and Debian 12's shaderc cannot be loaded. */
#ifndef KERF_DEVICE_VULKAN_GLSLANG_MODULE_H
#define KERF_DEVICE_VULKAN_GLSLANG_MODULE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *source; /* of a compute shader, for Vulkan 1.2 */
    /* The text of a file that it includes; or NULL. */
    const char *(*find)(const char *name);
    /* Called once: with the SPIR-V or, if compiling fails, with a message. */
    void (*take)(void *user, const void *bytes, size_t size, bool is_code);
    void *user;
} kerf_glsl_job;

/* Threads may compile at once. Returns false if memory runs out. The name has the interface's version. */
typedef bool kerf_glsl_compile_fn(const kerf_glsl_job *job);
#define KERF_GLSL_COMPILE "kerf_glsl_compile_1"

#endif
