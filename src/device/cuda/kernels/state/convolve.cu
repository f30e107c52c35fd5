// The short convolution. A thread takes one channel through a row block of a span's rows. A slot is rows of CHANNELS:
// the last KEPT inputs, then CARRY waiting ones, each at its position modulo CARRY. The target may be the source, so
// only a span's first row block touches either.
// Constants: CHANNELS, TAPS, BIASED, AHEAD (rows loaded at once), THREADS, EPILOGUE_OP and STORE.
#include "spans.cuh"

using Next = EPILOGUE_OP;
using Store = STORE;
constexpr int KEPT = TAPS - 1, ROW_BLOCK = KERF_CUDA_ROW_BLOCK;

// One channel's last inputs, the oldest first.
struct Window {
    float xs[TAPS] = {};

    INLINE void push(float x) {
        UNROLL for (int t = 0; t < KEPT; t++) xs[t] = xs[t + 1];
        xs[KEPT] = x;
    }

    INLINE void load(const float *first, u64 stride) {
        UNROLL for (int t = 0; t < KEPT; t++) xs[1 + t] = first[t * stride];
    }

    INLINE void store(float *slot) const { UNROLL for (int t = 0; t < KEPT; t++) slot[t * CHANNELS] = xs[1 + t]; }
};

struct Channel {
    const kerf_cuda_args &args;
    Chain &chain;
    int channel;
    float taps[TAPS], bias;
    Window window;
    bool has_waited = false;

    INLINE Channel(const kerf_cuda_args &args, int channel) : args(args), chain(args.chains[0]), channel(channel) {
        UNROLL for (int t = 0; t < TAPS; t++) taps[t] = at<float>(chain.matrices[0])[t * CHANNELS + channel];
        bias = BIASED ? at<float>(chain.vectors[0])[channel] : 0;
    }

    INLINE float *slot(u32 index) const { return row_at<float>(chain.past, index) + channel; }
    INLINE const float *input(u32 row) const { return row_at<float>(chain.in, row) + channel; }
    INLINE float &waiting(u32 index, u32 position) const { return slot(index)[(KEPT + position % CARRY) * CHANNELS]; }
    INLINE void load_before(u32 row) { window.load(input(row - KEPT), chain.in.stride / sizeof(float)); }

    INLINE void wait() {
        if (!has_waited) wait_for_inputs(args);
        has_waited = true;
    }

    INLINE void resume(const kerf_cuda_span &span) {
        window = {};
        if (span.position == 0) return;
        window.load(slot(span.source), CHANNELS);
        for (u32 behind = span.replay; behind > 0; behind--) window.push(waiting(span.source, span.position - behind));
    }

    INLINE float output() const {
        float sum = 0;
        UNROLL for (int t = 0; t < TAPS; t++) sum = fmaf(taps[t], window.xs[t], sum);
        return BIASED ? sum + bias : sum;
    }

    // Rows [first, end) of the span.
    INLINE void pass(const kerf_cuda_span &span, u32 first, u32 end) {
        for (u32 start = first; start < end; start += AHEAD) {
            float xs[AHEAD], operands[AHEAD];
            UNROLL for (int i = 0; i < AHEAD; i++) {
                const u32 row = span.first_row + min(start + i, end - 1);
                xs[i] = *input(row), operands[i] = Next::operand(chain, row, channel);
            }
            UNROLL for (int i = 0; i < AHEAD; i++) {
                if (start + i >= end) continue;
                char *out = Store::row(args, chain, span.first_row + start + i);
                window.push(xs[i]);
                Store::put(out, channel, Next::apply(chain, output(), operands[i]));
                Store::pad(out, channel, CHANNELS);
                if (first == 0 || start + i + 1 < span.rows)
                    keep_state(args, span, start + i, [&](u32 index) { window.store(slot(index)); });
                if (start + i >= span.settled) waiting(span.target, span.position + start + i) = xs[i];
            }
        }
    }

    INLINE void take(const kerf_cuda_span &span, u32 first) {
        if (first == 0) resume(span);
        wait();
        if (first > 0) load_before(span.first_row + first);
        pass(span, first, min(first + ROW_BLOCK, span.rows));
        if (first == 0 && span.settled > ROW_BLOCK)
            load_before(span.first_row + span.settled), window.store(slot(span.target));
    }
};

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    if (blockIdx.x * THREADS + threadIdx.x >= CHANNELS) return;
    Channel channel(args, blockIdx.x * THREADS + threadIdx.x);
    const Spans spans(args);
    const u32 *starts = at<u32>(args.step) + step_of(args).row_blocks;
    for (u32 i = blockIdx.y; i < step_of(args).row_block_count; i += gridDim.y) {
        const kerf_cuda_row &row = row_of(args, starts[i]);
        const u32 first = row.position - row.span_position;
        if (row.span >= spans.first && row.span < spans.end && (first == 0 || args.scope.row == KERF_CUDA_ALL))
            channel.take(span_of(args, row.span), first);
    }
    if (blockIdx.y == 0) channel.wait();
}
