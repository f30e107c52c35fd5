// Copies parts of `args.width` chunks, which lie one after another, to the places that a list of numbers gives them.
#include "step.h"

KERNEL {
    const uint chunk = BLOCK_Y * THREADS + THREAD;
    if (chunk >= args.width) return;
    const words4 values = load_chunk(x_row(BLOCK_X) + 16u * chunk);
    store_chunk(y_row(load_word(args.side + 4u * BLOCK_X)) + 16u * chunk, values);
}
