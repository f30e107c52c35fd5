#include "device/cuda/compiler.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/embedded.h"
#include "base/os/library.h"

extern const kerf_embedded kerf_cuda_files[], kerf_cuda_language_files[], kerf_universal_files[];

enum { FILE_LIMIT = 128 };

/* A contracted multiply-add rounds once where the source rounds twice, so the compiler must never choose. */
#define OPTIONS "--std=c++17", "--fmad=false", "--device-as-default-execution-space"

#define NVRTC_FILE(version) KERF_LIBRARY_FILE("nvrtc", version)

static bool load(kerf_cuda_compiler *out, const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
#define FIND(name) KERF_LIBRARY_FIND(out->name, library, "nvrtc" #name)
    return library && FIND(Version) && FIND(GetNumSupportedArchs) && FIND(GetSupportedArchs) && FIND(CreateProgram) &&
           FIND(CompileProgram) && FIND(GetProgramLogSize) && FIND(GetProgramLog) && FIND(GetCUBINSize) &&
           FIND(GetCUBIN) && FIND(DestroyProgram);
}

/* NVRTC opens its builtins by name, and may not look in its own folder. A library that is already loaded answers to its
   name wherever it lies. */
static void load_builtins(const kerf_cuda_compiler *compiler, int major, int minor) {
    const char *library = kerf_library_path(*(void *const *)&compiler->Version);
    const char *name = library ? strrchr(library, '/') : NULL;
    if (!name) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/" KERF_LIBRARY_FILE("nvrtc-builtins", ".%d.%d"), (int)(name - library), library,
             major, minor);
    dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static const char *first_version_for(uint32_t capability) {
    switch (capability) {
    case 100:
    case 101:
    case 120: return "12.8 or later";
    case 103:
    case 121: return "12.9 or later";
    case 110: return "13.0 or later";
    default: return "that is newer";
    }
}

static kerf_status check_capability(const kerf_cuda_compiler *compiler, uint32_t capability, kerf_error *err) {
    int count = 0;
    compiler->GetNumSupportedArchs(&count);
    int *supported = calloc((size_t)count + 1, sizeof *supported);
    if (!supported) return kerf_fail_memory(err);
    compiler->GetSupportedArchs(supported);
    bool is_supported = false;
    for (int i = 0; i < count; i++) is_supported |= (uint32_t)supported[i] == capability;
    free(supported);
    if (is_supported) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "%s cannot compile for sm_%u; install an NVRTC %s, set KERF_NVRTC to its path, or give a bundle",
                     compiler->name, capability, first_version_for(capability));
}

static kerf_status adopt(kerf_cuda_compiler *out, int driver_version, uint32_t capability, kerf_error *err) {
    int major = 0, minor = 0;
    out->Version(&major, &minor);
    snprintf(out->name, sizeof out->name, "nvrtc %d.%d", major, minor);
    if (driver_version && driver_version / 1000 < major)
        return kerf_fail(
            err, KERF_E_UNSUPPORTED,
            "a driver for CUDA %d cannot run the code of %s; update the driver, or set KERF_NVRTC to an NVRTC %d",
            driver_version / 1000, out->name, driver_version / 1000);
    KERF_TRY(check_capability(out, capability, err));
    load_builtins(out, major, minor);
    return KERF_OK;
}

kerf_status kerf_cuda_compiler_open(kerf_cuda_compiler *out, int driver_version, uint32_t capability, kerf_error *err) {
    static const struct {
        int driver_version;
        const char *path;
    } places[] = {
        {13000, NVRTC_FILE(".13")},
        {13000, "/usr/local/cuda/lib64/" NVRTC_FILE(".13")},
        {12000, NVRTC_FILE(".12")},
        {12000, "/usr/local/cuda/lib64/" NVRTC_FILE(".12")},
    };
    const char *asked = getenv("KERF_NVRTC");
    if (asked && !*asked) asked = NULL;
    if (asked && load(out, asked)) return adopt(out, driver_version, capability, err);
    kerf_error refusal = {0};
    for (size_t i = 0; i < KERF_COUNT(places) && !asked && refusal.status != KERF_E_MEMORY; i++) {
        if (driver_version && driver_version < places[i].driver_version) continue;
        if (load(out, places[i].path) && adopt(out, driver_version, capability, &refusal) == KERF_OK) return KERF_OK;
    }
    if (refusal.status != KERF_OK) return kerf_fail(err, refusal.status, "%s", refusal.message);
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "NVRTC (%s) could not be loaded; install it, set KERF_NVRTC to its path, or give a bundle",
                     asked                                      ? asked
                     : driver_version && driver_version < 13000 ? NVRTC_FILE(".12")
                                                                : NVRTC_FILE(".13") " or .12");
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
    const kerf_embedded *const sets[] = {kerf_cuda_files, kerf_cuda_language_files, kerf_universal_files};
    for (size_t set = 0; set < KERF_COUNT(sets); set++)
        for (const kerf_embedded *file = sets[set]; file->name && count < FILE_LIMIT; file++, count++)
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

static uint64_t hash_files(uint64_t hash, const kerf_embedded *files) {
    for (const kerf_embedded *file = files; file->name; file++)
        hash = XXH3_64bits_withSeed(file->text, file->size, hash);
    return hash;
}

static uint64_t hash_options(void) {
    static const char *const options[] = {OPTIONS};
    uint64_t hash = 0;
    for (size_t i = 0; i < KERF_COUNT(options); i++) hash = XXH3_64bits_withSeed(options[i], strlen(options[i]), hash);
    return hash;
}

uint64_t kerf_cuda_revision(void) { return hash_files(hash_options(), kerf_cuda_files); }

uint64_t kerf_cuda_universal_revision(void) {
    return hash_files(hash_files(hash_options(), kerf_cuda_language_files), kerf_universal_files);
}
