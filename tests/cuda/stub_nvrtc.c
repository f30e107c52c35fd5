/* Stands in for NVRTC 12.4. Like NVRTC 13 from a wheel, it opens its builtins by name and has no path to them. */
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

static const int architectures[] = {80, 86, 87, 89, 90};
static const char failure[] = "failed to open the builtins", code[] = "code";

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
/* NOLINTBEGIN(misc-unused-parameters) */

int nvrtcVersion(int *major, int *minor) { return *major = 12, *minor = 4, 0; }
int nvrtcGetNumSupportedArchs(int *out) { return *out = sizeof architectures / sizeof *architectures, 0; }
int nvrtcGetSupportedArchs(int *out) { return memcpy(out, architectures, sizeof architectures), 0; }
int nvrtcCreateProgram(void **out, const char *source, const char *name, int count, const char *const *texts,
                       const char *const *names) {
    return 0;
}
int nvrtcCompileProgram(void *program, int count, const char *const *options) {
    return !dlopen("libnvrtc-builtins.so.12.4", RTLD_LAZY);
}
int nvrtcGetProgramLogSize(void *program, size_t *out) { return *out = sizeof failure, 0; }
int nvrtcGetProgramLog(void *program, char *out) { return memcpy(out, failure, sizeof failure), 0; }
int nvrtcGetCUBINSize(void *program, size_t *out) { return *out = sizeof code, 0; }
int nvrtcGetCUBIN(void *program, char *out) { return memcpy(out, code, sizeof code), 0; }
int nvrtcDestroyProgram(void **program) { return 0; }

/* NOLINTEND(misc-unused-parameters) */
