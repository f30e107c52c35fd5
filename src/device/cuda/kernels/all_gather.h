/* The second parameter of all_gather.cu. Both the C compiler and NVRTC read this file. */
#ifndef KERF_DEVICE_CUDA_KERNELS_ALL_GATHER_H
#define KERF_DEVICE_CUDA_KERNELS_ALL_GATHER_H

#include "args.h"

/* An inbox has a flag for each block and card, and then two pieces for each block. */
enum {
    KERF_CUDA_GATHER_CARDS = 16,
    KERF_CUDA_GATHER_BLOCKS = 32,
    KERF_CUDA_GATHER_THREADS = 1024,
    KERF_CUDA_PIECE_BYTES = 64 << 10,
    KERF_CUDA_FLAG_BYTES = KERF_CUDA_GATHER_BLOCKS * KERF_CUDA_GATHER_CARDS * 4,
    KERF_CUDA_INBOX_BYTES = KERF_CUDA_FLAG_BYTES + KERF_CUDA_GATHER_BLOCKS * 2 * KERF_CUDA_PIECE_BYTES,
};

typedef struct {
    kerf_cuda_address inboxes[KERF_CUDA_GATHER_CARDS];
    kerf_cuda_address turns; /* for each of this card's blocks, how many pieces it has exchanged */
    unsigned cards, rank;
    unsigned parts, width; /* a row is `parts` parts of `width` columns */
    unsigned first, size;  /* this card's columns of each part */
} kerf_cuda_gather;

#endif
