/* Mesa's software Vulkan device, under the validation layer. KERF_TEST_VULKAN names another device to test instead. */
#ifndef KERF_TESTS_VULKAN_SOFTWARE_H
#define KERF_TESTS_VULKAN_SOFTWARE_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/vulkan/compiler.h"
#include "kerf/device.h"
#include "support/test.h"

static char vulkan[32];

/* Mesa, LLVM, glslang and the layer keep memory until the process ends. */
const char *__lsan_default_suppressions(void);
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:libvulkan_\nleak:libLLVM\nleak:libVkLayer\nleak:libkerf_glslang\n";
}

/* Sets `vulkan`, or ends the program as skipped. The libraries stay loaded, which saves loading them for each device.
 */
static void find_software_device(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    setenv("LP_NUM_THREADS", "1", 0);
    setenv("MESA_SHADER_CACHE_DIR", KERF_BINARY_DIR "/tests/mesa", 0);
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 0);
    const char *lack = NULL, *name = getenv("KERF_TEST_VULKAN");
    snprintf(vulkan, sizeof vulkan, "%s", name ? name : "");
    const bool named = *vulkan;
    if (!named) setenv("VK_LOADER_DRIVERS_SELECT", "lvp*", 0);
    if (!dlopen("libVkLayer_khronos_validation.so", RTLD_LAZY)) lack = "vulkan-validationlayers";
    if (!named && !dlopen("libvulkan_lvp.so", RTLD_LAZY)) lack = "mesa-vulkan-drivers";
    setenv("KERF_GLSLANG", KERF_BINARY_DIR "/libkerf_glslang.so", 1);
    kerf_glsl_compile_fn *compiler = NULL;
    if (kerf_vulkan_compiler_open(&compiler, NULL) != KERF_OK) lack = "glslang-dev";
    kerf_identity all[64];
    const size_t count = lack || named ? 0 : kerf_devices(all, KERF_COUNT(all));
    for (size_t i = 0; i < count && i < KERF_COUNT(all); i++)
        if (strstr(all[i].fingerprint, "vulkan_software")) snprintf(vulkan, sizeof vulkan, "vulkan:%u", all[i].index);
    if (!lack && *vulkan) return;
    printf("skipped: it needs %s\n", lack ? lack : "a software Vulkan device");
    exit(77);
}

#endif
