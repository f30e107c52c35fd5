/* The kernels that can do a problem. All give the same bits. */
#ifndef KERF_DEVICE_CUDA_SIBLINGS_H
#define KERF_DEVICE_CUDA_SIBLINGS_H

#include "device/cuda/cuda.h"

/* Estimates and kernels' constants assume one size of card, so that a fingerprint's bundles serve all its cards. */
enum { KERF_CUDA_USUAL_CORES = 132 };

typedef enum {
    KERF_CUDA_ROWS,
    KERF_CUDA_MMA,
    KERF_CUDA_WGMMA,
    KERF_CUDA_EXPERT_ROW,
    KERF_CUDA_ATTEND_ROW,
    KERF_CUDA_ATTEND_MMA,
    KERF_CUDA_ATTEND_WGMMA,
    KERF_CUDA_CONVOLVE,
    KERF_CUDA_SCAN,
} kerf_cuda_form;

typedef struct {
    const char *name;
    kerf_cuda_form form;
    uint32_t warps;
    uint32_t tokens, ring_kib; /* of a matmul */
    bool is_narrow;            /* its tiles have one panel, unless the next op needs two */
    bool is_fitted;            /* it has the panels and, up to `warps`, the warps that fill the card */
    bool is_paired;            /* two blocks share their fetches of the tokens */
    bool is_e4m3;              /* it multiplies FP8 weights and rows on Hopper's FP8 tensor cores */
    bool is_reference;
    uint32_t columns; /* of a state, that a scan's thread has part of */
} kerf_cuda_variant;

size_t kerf_cuda_siblings(const kerf_device *device, const kerf_problem *problem, kerf_sibling out[KERF_SIBLING_LIMIT]);

/* A family's variants all take the same groups, so this one stands for them. NULL if there is no such family. */
const kerf_cuda_variant *kerf_cuda_first_variant(const char *family_name);

/* The variant that was picked, or NULL if this device has none such. */
const kerf_cuda_variant *kerf_cuda_picked(const kerf_cuda *cuda, const kerf_launch *launch);

#endif
