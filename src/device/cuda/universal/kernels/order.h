/* A universal kernel's second parameter on CUDA. Both the C compiler and NVRTC read this file. */
#ifndef KERF_DEVICE_CUDA_UNIVERSAL_KERNELS_ORDER_H
#define KERF_DEVICE_CUDA_UNIVERSAL_KERNELS_ORDER_H

/* From one phase's count to the next. With a line each, grids that wait far ahead do not slow the one that runs. */
enum { KERF_ORDER_COUNT_BYTES = 128 };

/* Grids that may run side by side are a phase. Each phase counts its finished blocks in a word of its own. */
struct kerf_grid_order {
    uint64_t stamp;          /* gets the time at which the inputs were ready; or 0 */
    uint64_t awaited;        /* the count of the phase before; or 0 if the grid starts after all earlier work */
    uint64_t finished;       /* the count of its own; or 0 */
    uint32_t blocks;         /* of the phase before */
    uint32_t earlier_blocks; /* of the one before that; or 0 */
};

#endif
