/* Writing a model as a quantized GGUF file. */
#ifndef KERF_QUANTIZE_H
#define KERF_QUANTIZE_H

#include "kerf/model.h"

typedef struct {
    uint32_t size;
    uint32_t threads;  /* by default, the cores that the process may use. The file does not depend on it. */
    const char *quant; /* one of llama.cpp's mixes, in any letter case; "q4_k_m" by default */
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
} kerf_quantize_options;

/* Fails if `path` exists. The file gets that name only once it is whole, and a failure leaves nothing behind. */
KERF_API kerf_status kerf_quantize(const kerf_model *model, const char *path, const kerf_quantize_options *options,
                                   kerf_error *err);

#endif
