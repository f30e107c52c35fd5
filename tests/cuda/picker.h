/* A picker that takes a named kernel wherever it is a sibling, and otherwise the lowest estimate. */
#ifndef KERF_TESTS_CUDA_PICKER_H
#define KERF_TESTS_CUDA_PICKER_H

#include <string.h>

#include "tune/dispatch.h"

typedef struct {
    kerf_device *device;
    const char *kernel; /* or NULL */
} preference;

static inline kerf_status prefer(void *user, kerf_launch *launch, kerf_error *err) {
    const preference *p = user;
    const kerf_picker usual = kerf_estimating_picker(p->device);
    KERF_TRY(usual.pick(usual.user, launch, err));
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    for (size_t i = p->device->ops->siblings(p->device, &launch->problem, siblings); p->kernel && i--;)
        if (strcmp(siblings[i].name, p->kernel) == 0) launch->chosen.pick = siblings[i].pick;
    return KERF_OK;
}

#endif
