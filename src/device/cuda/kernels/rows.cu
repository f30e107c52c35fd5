// The ops along one row. A team of THREADS does GRAIN columns, of which thread i has i, i + THREADS and so on. A block
// is one team, or TEAMS of a warp each. Each chain but the first goes on with the values that the one before it left in
// registers.
// Constants: LINKS, a type for each chain; COLUMNS, GRAIN, THREADS and TEAMS.
#include "chain.cuh"
#include "weights.cuh"

constexpr int EACH = div_up(GRAIN, THREADS);
using Values = float[EACH];

INLINE int member() { return TEAMS > 1 ? threadIdx.x % THREADS : threadIdx.x; }
INLINE int first_column() { return (blockIdx.y * TEAMS + (TEAMS > 1 ? threadIdx.x / THREADS : 0)) * GRAIN; }

template <class Visit> INLINE void each(Visit visit) {
    UNROLL for (int i = 0; i < EACH; i++) {
        const int within = i * THREADS + member(), column = first_column() + within;
        if ((GRAIN % THREADS == 0 || within < GRAIN) && (COLUMNS % (TEAMS * GRAIN) == 0 || column < COLUMNS))
            visit(i, column);
    }
}

struct Load {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        return row_at<float>(chain.in, row)[column];
    }
};

struct Gather {
    static INLINE float value(const kerf_cuda_args &args, Chain &, u32 row, int column) {
        return row_at<float>(step_of(args).body_output, row_of(args, row).token)[column];
    }
};

INLINE u32 token_of(const kerf_cuda_args &args, u32 row) {
    const u32 own = row_of(args, row).token;
    return step_of(args).tokens ? at<u32>(step_of(args).tokens)[row] : own;
}

template <class Weights, bool BY_POSITION> struct Lookup {
    static INLINE float value(const kerf_cuda_args &args, Chain &chain, u32 row, int column) {
        const u32 index = BY_POSITION ? row_of(args, row).position : token_of(args, row);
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

struct NoNorm {
    INLINE NoNorm(Chain &) {}
    INLINE void apply(Chain &, Values &) {}
    INLINE float of(Chain &, float x, int) const { return x; }
};

// A norm of the team's columns. Each thread sums its values; a butterfly joins each warp's sums, and the warps' are
// added in order. THREADS depends on GRAIN alone. INDEX gives each chain shared memory of its own.
template <int INDEX, bool CENTRED> struct Norm {
    Values gains, biases;
    float centre, inverse;

    template <int PASS> static INLINE float mean(float sum) {
        UNROLL for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
        if constexpr (THREADS > 32) {
            __shared__ float sums[THREADS / 32];
            if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
            __syncthreads();
            sum = 0;
            UNROLL for (int warp = 0; warp < THREADS / 32; warp++) sum += sums[warp];
        }
        return sum / GRAIN;
    }

    static INLINE float weight(Chain &chain, int which, int column) {
        return which == 0 || CENTRED ? at<float>(chain.vectors[which])[column - first_column()] : 0;
    }

    INLINE Norm(Chain &chain) {
        each([&](int i, int column) { gains[i] = weight(chain, 0, column), biases[i] = weight(chain, 1, column); });
    }

    INLINE float normed(float x, float gain, float bias) const {
        return CENTRED ? fmaf((x - centre) * inverse, gain, bias) : x * inverse * gain;
    }

    INLINE void apply(Chain &chain, Values &xs) {
        float sum = 0, squares = 0;
        each([&](int i, int) { sum += xs[i]; });
        centre = CENTRED ? mean<0>(sum) : 0;
        each([&](int i, int) { squares = fmaf(xs[i] - centre, xs[i] - centre, squares); });
        inverse = 1 / sqrtf(mean<1>(squares) + chain.number);
        each([&](int i, int) { xs[i] = normed(xs[i], gains[i], biases[i]); });
    }

    // Another thread's value, after `apply`.
    INLINE float of(Chain &chain, float x, int column) const {
        return normed(x, weight(chain, 0, column), weight(chain, 1, column));
    }
};

// One chain. Only the first reads its Input, and may have a rope.
template <int INDEX, class Input, class Normed, class Next, class Store> struct Link {
    Normed norm;
    char *out;
    Values operands;

    INLINE Link(const kerf_cuda_args &args)
        : norm(args.chains[INDEX]), out(Store::row(args, args.chains[INDEX], blockIdx.x)) {}

    INLINE void load(const kerf_cuda_args &args, Values &xs) {
        each([&](int i, int column) {
            if constexpr (INDEX == 0) xs[i] = Input::value(args, args.chains[0], blockIdx.x, column);
            operands[i] = Next::operand(args.chains[INDEX], blockIdx.x, column);
        });
    }

    INLINE float rotated(const kerf_cuda_args &args, float x, int column) const {
        constexpr int PAIRS = Next::PAIRS;
        Chain &chain = args.chains[0];
        const int i = column % Next::HEAD;
        if (i >= 2 * PAIRS) return x;
        const int other = i < PAIRS ? column + PAIRS : column - PAIRS;
        const float *angle = row_at<float>(chain.operand, blockIdx.x) + (i < PAIRS ? i : i - PAIRS);
        const float y = norm.of(chain, Input::value(args, chain, blockIdx.x, other), other);
        return i < PAIRS ? rotate_first(x, y, angle[0], angle[PAIRS]) : rotate_second(y, x, angle[0], angle[PAIRS]);
    }

    INLINE void finish(const kerf_cuda_args &args, Values &xs) {
        norm.apply(args.chains[INDEX], xs);
        each([&](int i, int column) {
            if constexpr (Next::OP == Op::rope)
                xs[i] = rotated(args, xs[i], column);
            else
                xs[i] = Next::apply(args.chains[INDEX], xs[i], operands[i]);
        });
        bool all_fit = true;
        each([&](int i, int column) {
            bool fits = true;
            if constexpr (Store::IS_CACHE) fits = Store::fits(xs[i]);
            Store::put(out, column, fits ? xs[i] : not_a_number());
            all_fit &= fits;
        });
        if (!all_fit) note_nan(args, blockIdx.x);
        if (blockIdx.y == 0) Store::pad(out, threadIdx.x, TEAMS * THREADS);
    }
};

template <class... Links> INLINE void follow(const kerf_cuda_args &args, Links... links) {
    Values xs;
    wait_for_inputs(args);
    (links.load(args, xs), ...);
    (links.finish(args, xs), ...);
}

template <class... Links> INLINE void start(const kerf_cuda_args &args) { follow(args, Links(args)...); }

KERNEL(TEAMS *THREADS, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    if (blockIdx.x < step_of(args).rows) start<LINKS>(args);
}
