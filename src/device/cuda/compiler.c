#include "device/cuda/compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/embedded.h"

extern const kerf_embedded kerf_cuda_files[];

enum { FILE_LIMIT = 32 };

/* A contracted multiply-add rounds once where the source rounds twice, so the compiler must never choose. */
#define OPTIONS "--std=c++17", "--fmad=false", "--device-as-default-execution-space"

static void *find_library(const char *asked, int driver_version) {
    static const struct {
        int driver_version;
        const char *path;
    } places[] = {
        {13000, "libnvrtc.so.13"},
        {13000, "/usr/local/cuda/lib64/libnvrtc.so.13"},
        {12000, "libnvrtc.so.12"},
        {12000, "/usr/local/cuda/lib64/libnvrtc.so.12"},
    };
    if (asked) return dlopen(asked, RTLD_LAZY | RTLD_LOCAL);
    void *library = NULL;
    for (size_t i = 0; i < KERF_COUNT(places) && !library; i++)
        if (!driver_version || driver_version >= places[i].driver_version)
            library = dlopen(places[i].path, RTLD_LAZY | RTLD_LOCAL);
    return library;
}

static bool find(void *function, void *library, const char *name) {
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address;
}

kerf_status kerf_cuda_compiler_open(kerf_cuda_compiler *out, int driver_version, kerf_error *err) {
    const char *asked = getenv("KERF_NVRTC");
    if (asked && !*asked) asked = NULL;
    void *library = find_library(asked, driver_version);
    const bool found = library && find((void *)&out->Version, library, "nvrtcVersion") &&
                       find((void *)&out->CreateProgram, library, "nvrtcCreateProgram") &&
                       find((void *)&out->CompileProgram, library, "nvrtcCompileProgram") &&
                       find((void *)&out->GetProgramLogSize, library, "nvrtcGetProgramLogSize") &&
                       find((void *)&out->GetProgramLog, library, "nvrtcGetProgramLog") &&
                       find((void *)&out->GetCUBINSize, library, "nvrtcGetCUBINSize") &&
                       find((void *)&out->GetCUBIN, library, "nvrtcGetCUBIN") &&
                       find((void *)&out->DestroyProgram, library, "nvrtcDestroyProgram");
    if (!found)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "NVRTC (%s) could not be loaded; install it, set KERF_NVRTC to its path, or give a bundle",
                         asked                                      ? asked
                         : driver_version && driver_version < 13000 ? "libnvrtc.so.12"
                                                                    : "libnvrtc.so.13 or .12");
    int major = 0, minor = 0;
    out->Version(&major, &minor);
    snprintf(out->name, sizeof out->name, "nvrtc %d.%d", major, minor);
    return KERF_OK;
}

/* A program's log or code. */
static bool fetch(kerf_buffer *out, void *program, int (*size_of)(void *, size_t *), int (*get)(void *, char *)) {
    if (size_of(program, &out->size) != 0 || !KERF_RESERVE(out->data, out->capacity, out->size + 1)) return false;
    out->data[out->size] = 0;
    return get(program, out->data) == 0;
}

kerf_status kerf_cuda_compiler_run(kerf_buffer *cubin, const kerf_cuda_compiler *compiler, const char *architecture,
                                   const char *source, kerf_error *err) {
    const char *texts[FILE_LIMIT], *names[FILE_LIMIT];
    int count = 0;
    for (const kerf_embedded *file = kerf_cuda_files; file->name && count < FILE_LIMIT; file++, count++)
        texts[count] = file->text, names[count] = strrchr(file->name, '/') + 1;
    void *program = NULL;
    if (compiler->CreateProgram(&program, source, "kernel.cu", count, texts, names) != 0) return kerf_fail_memory(err);

    const char *const options[] = {"--gpu-architecture", architecture, OPTIONS};
    kerf_status status = KERF_OK;
    if (compiler->CompileProgram(program, KERF_COUNT(options), options) != 0) {
        kerf_buffer log = {0};
        const bool logged = fetch(&log, program, compiler->GetProgramLogSize, compiler->GetProgramLog);
        status = kerf_fail(err, KERF_E_UNSUPPORTED, "%s cannot compile a CUDA kernel for %s: %s", compiler->name,
                           architecture, logged ? log.data : "");
        kerf_buffer_free(&log);
    } else if (!fetch(cubin, program, compiler->GetCUBINSize, compiler->GetCUBIN)) {
        status = kerf_fail_memory(err);
    }
    compiler->DestroyProgram(&program);
    return status;
}

uint64_t kerf_cuda_revision(void) {
    static const char *const options[] = {OPTIONS};
    uint64_t hash = 0;
    for (size_t i = 0; i < KERF_COUNT(options); i++) hash = XXH3_64bits_withSeed(options[i], strlen(options[i]), hash);
    for (const kerf_embedded *file = kerf_cuda_files; file->name; file++)
        hash = XXH3_64bits_withSeed(file->text, file->size, hash);
    return hash;
}
