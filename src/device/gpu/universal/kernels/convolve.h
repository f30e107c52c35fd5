// The short convolution. A thread takes one channel through a span. A slot is lines of all channels: the last TAPS - 1
// inputs, and then those that wait. Constants: TAPS, BIASED, and those of store.h for a store that is not staged.
#include "store.h"

#define KEPT (TAPS - 1u)

INLINE void convolve(Span span, uint channel) {
    float taps[TAPS], window[TAPS];
    UNROLL for (uint t = 0u; t < TAPS; t++) {
        taps[t] = floored(float_at(args.weights[0], t * args.width + channel));
        window[t] = 0.0f;
        if (t > 0u && span.position > 0u)
            window[t] = float_at(side_row(span.source), (span.replay + t - 1u) * args.width + channel);
    }
    const float bias = BIASED != 0 ? float_at(args.weights[1], channel) : 0.0f;
    for (uint r = 0u; r < span.rows; r++) {
        const uint row = span.first_row + r;
        float sum = 0.0f;
        UNROLL for (uint t = 0u; t < TAPS; t++) {
            window[t] = t < KEPT ? window[min(t + 1u, KEPT)] : float_at(x_row(row), channel);
            sum = fused(taps[t], window[t], sum);
        }
        put(0u, row, channel, after_op(floored(sum + bias), row, channel), true);
        if (is_kept(span, r)) {
            const uint64_t slot = side_row(keeper_of(span, r));
            UNROLL for (uint t = 1u; t < TAPS; t++) set_float(slot, (t - 1u) * args.width + channel, window[t]);
        }
        if (r >= span.settled) set_float(side_row(span.target), (KEPT + r - 1u) * args.width + channel, window[KEPT]);
    }
}

KERNEL {
    const uint channel = BLOCK_X * THREADS + THREAD;
    if (channel >= args.width) return;
    for (uint s = BLOCK_Y; s < step_word(KERF_STEP_SPAN_COUNT); s += BLOCKS_Y) convolve(span_of(s), channel);
}
