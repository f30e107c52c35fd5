// What the kernels with a state share. The state and the waiting rows are an earlier step's, so they may be read before
// wait_for_inputs; a launch that follows another on the same slot does not overlap it.
#pragma once
#include "chain.cuh"

constexpr int CARRY = KERF_CUDA_CARRY;

// The spans [first, end) of a launch.
struct Spans {
    u32 first = 0, end;

    INLINE Spans(const kerf_cuda_args &args) : end(step_of(args).span_count) {
        const u32 *runs = at<u32>(args.step) + step_of(args).runs;
        if (args.scope.span != KERF_CUDA_ALL)
            first = args.scope.span, end = first + 1;
        else if (args.scope.run != KERF_CUDA_ALL)
            first = runs[args.scope.run], end = runs[args.scope.run + 1];
    }
};

// A launch of one row finds in the target what the launches of the rows before it left there.
INLINE kerf_cuda_span span_of(const kerf_cuda_args &args, u32 index) {
    const kerf_cuda_span whole = ((const kerf_cuda_span *)(at<u32>(args.step) + step_of(args).spans))[index];
    if (args.scope.row == KERF_CUDA_ALL) return whole;
    const u32 row = args.scope.row;
    return {whole.first_row + row,
            1,
            whole.position + row,
            row ? whole.target : whole.source,
            row ? row - min(row, whole.settled) : whole.replay,
            whole.target,
            row < whole.settled};
}

// Calls `store` with the slot that gets the state after row t of the span, if one does.
template <class Store>
INLINE void keep_state(const kerf_cuda_args &args, const kerf_cuda_span &span, u32 t, Store store) {
    if (t + 1 == span.settled)
        store(span.target);
    else if (span.snapshots)
        store(at<u32>(args.step)[span.snapshots + t]);
}
