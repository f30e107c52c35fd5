// The ops along one row: the chains of links.cuh, and the inputs that only a launch of their own has.
// Constants: the types SHARE and LINKS; COLUMNS, and a block's THREADS and RUNS; and any CODED_CHAIN, whose
// values are stored as E4M3 codes.
#include "e4m3_codes.cuh"
#include "links.cuh"
#include "weights.cuh"

struct Gather {
    static INLINE float value(const kerf_cuda_args &args, Chain &, u32 row, int column) {
        return row_at<float>(step_of(args).body_output, row_of(args, row).token)[column];
    }
};

INLINE u32 token_of(const kerf_cuda_args &args, u32 row) {
    const u32 own = row_of(args, row).token;
    return step_of(args).tokens ? at<u32>(step_of(args).tokens)[row] : own;
}

// TYPES is the number of rows in a table of token types, and else 0.
template <class Weights, bool BY_POSITION, u32 TYPES> struct Lookup {
    static INLINE float value(const kerf_cuda_args &args, Chain &chain, u32 row, int column) {
        const u32 index = TYPES         ? min(row_of(args, row).type, TYPES - 1)
                          : BY_POSITION ? row_of(args, row).position
                                        : token_of(args, row);
        const u64 panel = (u64)(index / PANEL) * bytes_before<Weights>(div_up(COLUMNS, UNIT));
        return weight_at<Weights>(at<char>(chain.matrices[0] + panel), index % PANEL, column);
    }
};

template <int TOP_K> struct ExpertSum {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        const float *parts = row_at<float>(chain.in, row) + column, *weights = row_at<float>(chain.route, row) + TOP_K;
        float sum = 0;
        UNROLL for (int i = 0; i < TOP_K; i++) sum = fmaf(parts[i * COLUMNS], weights[i], sum);
        return sum;
    }
};

template <int RUN, int COUNT> struct Repeat {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        return row_at<float>(chain.in, row)[(u32)column / (RUN * COUNT) * RUN + (u32)column % RUN];
    }
};

// Each of a route's choices has COLS columns, and an input STRIDE after the last one's.
template <bool ROUTED, u32 COLS, u32 STRIDE> struct Reorder {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        const u32 choice = (u32)column / COLS, expert = ROUTED ? (u32)row_at<float>(chain.route, row)[choice] : 0;
        const u32 from = (u32)at<float>(chain.matrices[0])[expert * COLS + (u32)column % COLS];
        return row_at<float>(chain.in, row)[choice * STRIDE + from];
    }
};

template <int COUNT> struct Mean {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        float sum = 0;
        _Pragma("unroll 8") for (int i = 0; i < COUNT; i++) sum += row_at<float>(chain.in, row)[i * COLUMNS + column];
        return sum / COUNT;
    }
};

// The operations of kerf_sincos, so that the angles are the CPU's. The constants are a kerf_rope's.
template <u32 DELAY, u32 QUERY_PERIOD, u32 QUERY_SCALE_BITS> struct Angles {
    static INLINE float gain(Chain &chain, u32 position) {
        if constexpr (QUERY_PERIOD)
            if (position >= QUERY_PERIOD)
                return chain.number *
                       fmaf(__uint_as_float(QUERY_SCALE_BITS) / LOG2_E, log_two(1 + position / QUERY_PERIOD), 1);
        return chain.number;
    }

    static INLINE float value(const kerf_cuda_args &args, Chain &chain, u32 row, int column) {
        const u32 position = max(row_of(args, row).rope_position, DELAY) - DELAY;
        const double x = (float)position * at<float>(chain.vectors[0])[column % (COLUMNS / 2)];
        const double quarters = floor(x * (2 / 3.14159265358979323846) + 0.5);
        const double rest = x - quarters * 0x1.921fb4p0 - quarters * 0x1.4442dp-24 - quarters * 0x1.8469898cc517p-48;
        double s = 1, c = 1;
        UNROLL for (int n = 16; n > 0; n -= 2) {
            s = 1 - s * (rest * rest * (1.0 / (n * (n + 1))));
            c = 1 - c * (rest * rest * (1.0 / (n * (n - 1))));
        }
        const int item = (int)((long long)quarters + (column < COLUMNS / 2)) & 3;
        const double magnitude = item & 1 ? c : s * rest;
        return (float)(item & 2 ? -magnitude : magnitude) * gain(chain, position);
    }
};

// A wide norm mostly waits for its row, so a core should hold as many as it can.
#ifdef CODED_CHAIN
constexpr int RESIDENT = THREADS == 512 && SHARE::COUNT <= 8 ? 4 : 1;
#else
constexpr int RESIDENT = 1;
#endif

KERNEL(THREADS, RESIDENT)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    float xs[SHARE::COUNT];
    const SHARE share = {blockIdx.x, blockIdx.y * RUNS, true};
    if (blockIdx.x >= step_of(args).rows) return;
    follow<LINKS>(args, share, xs);
#ifdef CODED_CHAIN
    store_codes<COLUMNS>(row_at<char>(args.chains[CODED_CHAIN].out, blockIdx.x), share, xs);
#endif
}
