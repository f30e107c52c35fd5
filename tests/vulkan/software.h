/* The GPU that the universal kernels are tested on: Mesa's software Vulkan device, under the validation layer.
   KERF_TEST_DEVICE names a card to test instead, such as vulkan:0 or cuda. */
#ifndef KERF_TESTS_VULKAN_SOFTWARE_H
#define KERF_TESTS_VULKAN_SOFTWARE_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/device.h"
#include "device/vulkan/compiler.h"
#include "kerf/device.h"
#include "support/test.h"

static char tested[32];

static inline kerf_device_options tested_options(void) {
    return (kerf_device_options){tested, .arithmetic = KERF_ARITHMETIC_UNIVERSAL};
}

/* Mesa, LLVM, glslang and the layer keep memory until the process ends. */
const char *__lsan_default_suppressions(void);
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:libvulkan_\nleak:libLLVM\nleak:libVkLayer\nleak:libkerf_glslang\n";
}

/* Sets `tested`, or ends the program as skipped. The libraries stay loaded, which saves loading them for each device.
 */
static void find_software_device(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    setenv("LP_NUM_THREADS", "1", 0);
    setenv("MESA_SHADER_CACHE_DIR", KERF_BINARY_DIR "/tests/mesa", 0);
    setenv("KERF_GLSLANG", KERF_BINARY_DIR "/libkerf_glslang.so", 1);
    const char *lack = NULL, *name = getenv("KERF_TEST_DEVICE");
    snprintf(tested, sizeof tested, "%s", name ? name : "");
    if (*tested) return;
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 0);
    setenv("VK_LOADER_DRIVERS_SELECT", "lvp*", 0);
    if (!dlopen("libVkLayer_khronos_validation.so", RTLD_LAZY)) lack = "vulkan-validationlayers";
    if (!dlopen("libvulkan_lvp.so", RTLD_LAZY)) lack = "mesa-vulkan-drivers";
    kerf_glsl_compile_fn *compiler = NULL;
    if (kerf_vulkan_compiler_open(&compiler, NULL) != KERF_OK) lack = "glslang-dev";
    kerf_identity all[64];
    const size_t count = lack ? 0 : kerf_devices(all, KERF_COUNT(all));
    for (size_t i = 0; i < count && i < KERF_COUNT(all); i++)
        if (strstr(all[i].fingerprint, "vulkan_software")) snprintf(tested, sizeof tested, "vulkan:%u", all[i].index);
    if (!lack && *tested) return;
    printf("skipped: it needs %s\n", lack ? lack : "a software Vulkan device");
    exit(77);
}

#endif
