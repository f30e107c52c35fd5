/* What the tests that need a GPU share. */
#ifndef KERF_TESTS_CUDA_GPU_H
#define KERF_TESTS_CUDA_GPU_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "support/test.h"
#include "support/tiny_model.h"

/* Ends the program as skipped if there is no GPU, or as failed under `make test-gpu`. */
static inline void need_gpu(void) {
    kerf_device *device = NULL;
    kerf_error err = {0};
    if (kerf_device_open(&device, &(kerf_device_options){.name = "cuda"}, &err) != KERF_OK) {
        printf("skipped: %s\n", err.message);
        exit(getenv("KERF_NEED_GPU") ? 1 : 77);
    }
    device->ops->close(device);
}

/* Whether a program's arguments name the case, or none at all. */
static inline bool is_chosen(char *const *arguments, const char *name) {
    for (char *const *argument = arguments; *argument; argument++)
        if (strcmp(*argument, name) == 0) return true;
    return !*arguments;
}

#endif
