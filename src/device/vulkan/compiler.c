#include "device/vulkan/compiler.h"

#include <xxhash.h>

#include "base/os/host.h"
#include "base/os/library.h"
#include "base/os/module.h"
#include "device/gpu/universal/universal.h"
#include "device/vulkan/spirv.h"

#define MODULE KERF_LIBRARY_FILE("kerf_glslang", "")

extern const kerf_embedded kerf_vulkan_files[];

enum { METHOD_VERSION = 2 }; /* raise it with any change here or in spirv.c that changes the code */

static const kerf_embedded *const file_sets[] = {kerf_universal_files, kerf_vulkan_files};

kerf_status kerf_vulkan_compiler_open(kerf_glsl_compile_fn **out, kerf_error *err) {
    const char *path = kerf_environment("KERF_GLSLANG");
    void *module = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : kerf_module_open(MODULE);
    if (module && KERF_LIBRARY_FIND(*out, module, KERF_GLSL_COMPILE)) return KERF_OK;
    return kerf_fail(err, KERF_E_IO, "compiling them needs " MODULE ", which is built if glslang-dev is installed: %s",
                     dlerror());
}

static const char *find_include(const char *name) {
    for (size_t set = 0; set < KERF_COUNT(file_sets); set++)
        for (const kerf_embedded *file = file_sets[set]; file->name; file++)
            if (strcmp(strrchr(file->name, '/') + 1, name) == 0) return file->text;
    return NULL;
}

typedef struct {
    kerf_buffer *code;
    kerf_error *err;
    kerf_status status;
} outcome;

static void take(void *user, const void *bytes, size_t size, bool is_code) {
    outcome *o = user;
    if (is_code)
        kerf_spirv_amend(o->code, bytes, size / sizeof(uint32_t));
    else
        o->status = kerf_fail(o->err, KERF_E_DEVICE, "glslang: %.*s", (int)size, (const char *)bytes);
}

kerf_status kerf_vulkan_compiler_run(kerf_buffer *code, kerf_glsl_compile_fn *compiler, const char *source,
                                     kerf_error *err) {
    outcome o = {code, err, KERF_OK};
    return compiler(&(kerf_glsl_job){source, find_include, take, &o}) && !code->failed ? o.status
                                                                                       : kerf_fail_memory(err);
}

uint64_t kerf_vulkan_revision(void) {
    uint64_t hash = METHOD_VERSION;
    for (size_t set = 0; set < KERF_COUNT(file_sets); set++)
        for (const kerf_embedded *file = file_sets[set]; file->name; file++)
            hash = XXH3_64bits_withSeed(file->text, file->size, hash);
    return hash;
}
