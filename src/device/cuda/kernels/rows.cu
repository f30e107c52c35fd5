// The ops along one row. A block does part of a row.
// Constants: SOURCE, MIDDLE and SINK, which are types, and THREADS.
#include "chain.cuh"
#include "weights.cuh"

using Sink = SINK;
using Next = MIDDLE;
constexpr int WIDTH = Sink::WIDTH;

// Takes the source's value at `column` to the sink. Rope asks `value` for the other half of the pair.
template <class Value> INLINE void finish(Chain &chain, u32 row, char *out, int column, float x, Value value) {
    const float *operand = row_at<float>(chain.operand, row);
    if constexpr (Next::OP == Op::rope) {
        constexpr int PAIRS = Next::PAIRS;
        const int i = column % Next::HEAD;
        if (i < PAIRS)
            x = turn_first(x, value(column + PAIRS), operand[i], operand[PAIRS + i]);
        else if (i < 2 * PAIRS)
            x = turn_second(value(column - PAIRS), x, operand[i - PAIRS], operand[i]);
    } else {
        x = Next::apply(chain, x, Next::OP == Op::add || Next::OP == Op::silu_mul ? operand[column] : 0);
    }
    Sink::put(out, column, x);
}

// A source whose values do not depend on each other.
template <class Source> struct Pointwise {
    static INLINE void run(const kerf_cuda_args &args, u32 row, char *out) {
        const auto value = [&](int column) { return Source::value(args, args.chains[0], row, column); };
        wait_for_inputs(args);
        for (int column = blockIdx.y * THREADS + threadIdx.x; column < WIDTH; column += gridDim.y * THREADS)
            finish(args.chains[0], row, out, column, value(column), value);
    }
};

struct Load : Pointwise<Load> {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        return row_at<float>(chain.in, row)[column];
    }
};

struct Gather : Pointwise<Gather> {
    static INLINE float value(const kerf_cuda_args &args, Chain &, u32 row, int column) {
        return row_at<float>(step_of(args).body_output, row_of(args, row).token)[column];
    }
};

template <class Weights, bool BY_POSITION> struct Lookup : Pointwise<Lookup<Weights, BY_POSITION>> {
    static INLINE float value(const kerf_cuda_args &args, Chain &chain, u32 row, int column) {
        const u32 index = BY_POSITION ? row_of(args, row).position : row_of(args, row).token;
        const u64 unit = (u64)(index / PANEL) * div_up(WIDTH, UNIT) + column / UNIT;
        return Weights::value(at<char>(chain.matrices[0] + unit * Weights::UNIT_BYTES), index % PANEL, column % UNIT);
    }
};

// The operations of kerf_sincos, so that the angles are the CPU's.
struct Angles : Pointwise<Angles> {
    static INLINE float value(const kerf_cuda_args &args, Chain &chain, u32 row, int column) {
        const double x = (float)row_of(args, row).position * at<float>(chain.vectors[0])[column % (WIDTH / 2)];
        const double quarters = floor(x * (2 / 3.14159265358979323846) + 0.5);
        const double rest = x - quarters * 0x1.921fb4p0 - quarters * 0x1.4442dp-24 - quarters * 0x1.8469898cc517p-48;
        double s = 1, c = 1;
        UNROLL for (int n = 16; n > 0; n -= 2) {
            s = 1 - s * (rest * rest * (1.0 / (n * (n + 1))));
            c = 1 - c * (rest * rest * (1.0 / (n * (n - 1))));
        }
        const int turn = (int)((long long)quarters + (column < WIDTH / 2)) & 3;
        const double magnitude = turn & 1 ? c : s * rest;
        return (float)(turn & 2 ? -magnitude : magnitude) * chain.number;
    }
};

// A block norms one stretch of GRAIN values. Thread i sums values i, i + THREADS and so on; a butterfly joins each
// warp's sums, and the warps' are added in order. THREADS depends on GRAIN alone.
template <int GRAIN, bool CENTRED> struct Norm {
    static constexpr int EACH = div_up(GRAIN, THREADS);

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

    template <class Visit> static INLINE void each(Visit visit) {
        UNROLL for (int i = 0; i < EACH; i++) if (GRAIN % THREADS == 0 || i * THREADS + threadIdx.x < GRAIN)
            visit(i, i * THREADS + threadIdx.x);
    }

    static INLINE void run(const kerf_cuda_args &args, u32 row, char *out) {
        Chain &chain = args.chains[0];
        const int start = blockIdx.y * GRAIN;
        const float *in = row_at<float>(chain.in, row) + start;
        const float *gain = at<float>(chain.vectors[0]), *bias = at<float>(chain.vectors[1]);
        float xs[EACH], gains[EACH], biases[EACH], sum = 0, squares = 0;
        each([&](int i, int column) { gains[i] = gain[column], biases[i] = CENTRED ? bias[column] : 0; });
        wait_for_inputs(args);
        each([&](int i, int column) { sum += xs[i] = in[column]; });
        const float centre = CENTRED ? mean<0>(sum) : 0;
        each([&](int i, int) { squares = fmaf(xs[i] - centre, xs[i] - centre, squares); });
        const float inverse = 1 / sqrtf(mean<1>(squares) + chain.number);
        const auto normed = [&](float x, float g, float b) {
            return CENTRED ? fmaf((x - centre) * inverse, g, b) : x * inverse * g;
        };
        const auto value = [&](int column) {
            return normed(in[column - start], gain[column - start], CENTRED ? bias[column - start] : 0);
        };
        each([&](int i, int column) {
            finish(chain, row, out, start + column, normed(xs[i], gains[i], biases[i]), value);
        });
    }
};

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    const u32 row = blockIdx.x;
    if (row >= step_of(args).rows) return;
    char *out = Sink::row(args, args.chains[0], row);
    SOURCE::run(args, row, out);
    if (blockIdx.y == 0) Sink::pad(out, threadIdx.x, THREADS);
}
