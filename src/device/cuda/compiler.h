/* NVRTC, opened at run time, and the kernels' embedded files. */
#ifndef KERF_DEVICE_CUDA_COMPILER_H
#define KERF_DEVICE_CUDA_COMPILER_H

#include "base/buffer.h"
#include "base/error.h"

typedef struct {
    char name[48]; /* with its version */
    int (*Version)(int *, int *);
    int (*GetNumSupportedArchs)(int *);
    int (*GetSupportedArchs)(int *);
    int (*CreateProgram)(void **, const char *, const char *, int, const char *const *, const char *const *);
    int (*CompileProgram)(void *, int, const char *const *);
    int (*GetProgramLogSize)(void *, size_t *);
    int (*GetProgramLog)(void *, char *);
    int (*GetCUBINSize)(void *, size_t *);
    int (*GetCUBIN)(void *, char *);
    int (*DestroyProgram)(void **);
} kerf_cuda_compiler;

/* Opens $KERF_NVRTC, or else the newest that compiles for the compute capability, and whose code a driver of this
   version runs; 0 stands for any driver. */
kerf_status kerf_cuda_compiler_open(kerf_cuda_compiler *out, int driver_version, uint32_t capability, kerf_error *err);

/* `source` may include the embedded files by their last names. Threads may compile at once. */
kerf_status kerf_cuda_compiler_run(kerf_buffer *cubin, const kerf_cuda_compiler *compiler, const char *architecture,
                                   const char *source, kerf_error *err);

/* Of the embedded files and the compiler's options, for each arithmetic. */
uint64_t kerf_cuda_revision(void);
uint64_t kerf_cuda_universal_revision(void);

#endif
