/* The kernel table: which kernels can do a problem, on a processor with given features. */
#ifndef KERF_DEVICE_CPU_SIBLINGS_H
#define KERF_DEVICE_CPU_SIBLINGS_H

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/gathered.h"
#include "device/cpu/kernels/recurrent.h"
#include "device/cpu/kernels/self_attention.h"
#include "device/device.h"

typedef enum {
    KERF_FAMILY_ROWS,
    KERF_FAMILY_MATMUL,
    KERF_FAMILY_ATTENTION,
    KERF_FAMILY_RECURRENT,
    KERF_FAMILY_GATHERED,
    KERF_FAMILY_SELF_ATTENTION
} kerf_family_kind;

/* A rule's kernel names one of these. Families of one kind run the same code, but are timed and picked apart. */
typedef struct {
    const char *name;
    kerf_family_kind kind;
    bool changes_bits; /* so only a lever's rule may name it */
} kerf_cpu_family;

/* NULL if there is none. */
const kerf_cpu_family *kerf_cpu_family_named(const char *name);

typedef struct {
    kerf_sibling sibling;
    kerf_family_kind kind;
    uint32_t needs; /* the feature that it is for; 0 if it is scalar */
    const kerf_row_kernels *rows;
    const kerf_matmul_fn *matmuls;    /* by weight type, in a matmul family */
    const kerf_matmul_fn *stationary; /* likewise, for the types that `matmuls` lacks */
    kerf_matmul_form form;
    uint32_t prefetch;
    const kerf_attention_kernels *attention; /* in an attention family */
    const kerf_recurrent_kernels *recurrent; /* in a recurrent family */
    const kerf_gathered_kernels *gathered;   /* in a gathered family */
    const kerf_self_attention_kernels *self_attention;
} kerf_cpu_kernel;

static inline kerf_matmul_fn kerf_cpu_matmul(const kerf_cpu_kernel *kernel, kerf_dtype type) {
    return kernel->matmuls[type] ? kernel->matmuls[type] : kernel->stationary[type];
}

/* The reference comes first. An unknown family has no kernels. */
size_t kerf_cpu_kernels(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features, const kerf_problem *problem);

/* The widest row kernels that the features allow. */
const kerf_row_kernels *kerf_cpu_widest_rows(uint32_t features);

#endif
