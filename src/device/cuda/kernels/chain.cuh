// The end of a chain (see device/gpu/chain.h): its epilogue op and its store. Fused and unfused launches call the same
// functions on the same f32 values, and so agree.
#pragma once
#include "common.cuh"

// The elementwise ops of circuit/ops.inc, under their names there; and rope.
// clang-format off
enum class Op {
    none, add, mul, gain, scale, silu, gelu, gelu_erf, relu2, softcap, silu_mul, gelu_mul, gelu_erf_mul, sigmoid_mul,
    clamped_swiglu, minus, clamp, rope
};
// clang-format on

// Where an op's other input is: in a row as wide as the chain's, in a row of one value, or in the up matmul's sums.
enum class Operand { none, row, single, up };

INLINE float sigmoid(float x) { return reciprocal(1 + two_to_the(x * -LOG2_E)); }
INLINE float silu(float x) { return x * sigmoid(x); }

// The last term keeps an infinite x from becoming finite.
INLINE float softcap(float x, float cap) { return cap * fmaf(sigmoid(x * (2 * reciprocal(cap))), 2, -1) + (x - x); }

// (1 + tanh(u)) / 2 is 1 / (1 + e^-2u).
INLINE float gelu(float x) {
    const float cubic = fmaf(x * x, x * 0.044715F, x);
    return x * reciprocal(1 + two_to_the(cubic * (-1.5957691216F * LOG2_E)));
}

// The normal distribution's tail is Abramowitz and Stegun's formula 26.2.17, as on the CPU.
INLINE float gelu_erf(float x) {
    const float t = reciprocal(fmaf(fabsf(x), 0.2316419F, 1));
    const float sum =
        fmaf(fmaf(fmaf(fmaf(1.330274429F, t, -1.821255978F), t, 1.781477937F), t, -0.356563782F), t, 0.319381530F);
    const float tail = two_to_the(x * x * (-0.5F * LOG2_E)) * (sum * t * 0.3989422804F);
    return x * (x < 0 ? tail : 1 - tail);
}

// In these two, too, an input that is not finite gives NaN.
INLINE float relu2(float x) { return fmaf(fmaxf(x, 0), fmaxf(x, 0), x - x); }

INLINE float clamped_swiglu(float gate, float up, float limit) {
    const float g = fminf(gate, limit), u = fmaxf(fminf(up, limit), -limit);
    return fmaf(g * sigmoid(g * 1.702F), u + 1, (gate - gate) + (up - up));
}

INLINE float rotate_first(float first, float second, float cosine, float sine) {
    return first * cosine - second * sine;
}
INLINE float rotate_second(float first, float second, float cosine, float sine) {
    return second * cosine + first * sine;
}

// If SWAPPED, the chain's value is the op's second input.
template <Op OP_, Operand OPERAND_ = Operand::none, bool SWAPPED = false, int HEAD_ = 1, int PAIRS_ = 0>
struct EpilogueOp {
    static constexpr Op OP = OP_;
    static constexpr Operand OPERAND = OPERAND_;
    static constexpr int HEAD = HEAD_, PAIRS = PAIRS_; // of rope

    static INLINE float operand(Chain &chain, u32 row, int column) {
        if constexpr (OPERAND == Operand::row) return row_at<float>(chain.operand, row)[column];
        if constexpr (OPERAND == Operand::single) return *row_at<float>(chain.operand, row);
        return 0;
    }

    // Every op but rope, which needs two values.
    static INLINE float apply(Chain &chain, float x, float operand) {
        const float a = SWAPPED ? operand : x, b = SWAPPED ? x : operand;
        if constexpr (OP == Op::add) return a + b;
        if constexpr (OP == Op::mul || OP == Op::gain) return a * b;
        if constexpr (OP == Op::scale) return x * chain.factor;
        if constexpr (OP == Op::silu) return silu(x);
        if constexpr (OP == Op::gelu) return gelu(x);
        if constexpr (OP == Op::gelu_erf) return gelu_erf(x);
        if constexpr (OP == Op::relu2) return relu2(x);
        if constexpr (OP == Op::softcap) return softcap(x, chain.factor);
        if constexpr (OP == Op::silu_mul) return silu(a) * b;
        if constexpr (OP == Op::gelu_mul) return gelu(a) * b;
        if constexpr (OP == Op::gelu_erf_mul) return gelu_erf(a) * b;
        if constexpr (OP == Op::minus) return a - b;
        if constexpr (OP == Op::clamp) return fmaxf(fminf(a, chain.factor), b) + (a - a);
        if constexpr (OP == Op::clamped_swiglu) return clamped_swiglu(a, b, chain.factor);
        if constexpr (OP == Op::sigmoid_mul) return sigmoid(a + (a - a)) * b; // an infinite gate gives NaN
        return x;
    }
};

// For a value that only the next chain reads.
struct NoStore {
    static constexpr bool IS_CACHE = false;

    static INLINE char *row(const kerf_cuda_args &, Chain &, u32) { return nullptr; }
    static INLINE void put(char *, int, float) {}
    static INLINE void pad(char *, int, int) {}
};

// A row of the arena. Matmuls read whole units of a 16-bit row, so it ends in zeros. They multiply their sums by the
// HEADROOM that it was divided by.
template <Format FORMAT, int WIDTH_, int HEADROOM = 1> struct RowStore {
    static constexpr bool IS_CACHE = false;
    static constexpr int WIDTH = WIDTH_;

    static INLINE char *row(const kerf_cuda_args &, Chain &chain, u32 row) { return row_at<char>(chain.out, row); }

    static INLINE float lowered(float value) { return HEADROOM > 1 ? value * (1.0F / HEADROOM) : value; }

    static INLINE void put(char *row, int column, float value) {
        if constexpr (FORMAT == f32)
            ((float *)row)[column] = value;
        else
            ((u16 *)row)[column] = (u16)pack<FORMAT>(lowered(value), 0);
    }

    // An even column and the next.
    static INLINE void put_two(char *row, int column, float first, float second) {
        if constexpr (FORMAT == f32)
            *(float2 *)((float *)row + column) = {first, second};
        else
            *(u32 *)((u16 *)row + column) = pack<FORMAT>(lowered(first), lowered(second));
    }

    static INLINE void pad(char *row, int thread, int threads) {
        if constexpr (FORMAT != f32 && WIDTH % UNIT != 0)
            for (int column = WIDTH + thread; column < round_up(WIDTH, UNIT); column += threads) put(row, column, 0);
    }
};

// A page of a cache is [head][keys, values][position][dimension]. A q8_0 position has its codes, then their scales.
template <Format FORMAT> constexpr int position_bytes(int head) {
    return FORMAT == q8_0 ? head + round_up(head / 16, 8) : round_up(head, 8) * 2;
}

// In place of a value that does not fit, a kernel must put NaN, which reaches the logits, and call note_nan. An
// infinite key might just get a weight of zero.
template <Format FORMAT, int WIDTH_, int HEAD> struct CacheStore {
    static constexpr bool IS_CACHE = true;
    static constexpr int WIDTH = WIDTH_, POSITION = position_bytes<FORMAT>(HEAD);

    static INLINE char *row(const kerf_cuda_args &args, Chain &chain, u32 row) {
        const kerf_cuda_row &r = row_of(args, row);
        return row_at<char>(chain.out, r.page[chain.cache_group]) + r.position % PAGE * POSITION;
    }

    // The 16-bit bounds are the least values that round to infinity. That of q8_0 keeps 127 rounded scales within f16.
    static INLINE bool fits(float value) {
        return FORMAT == q8_0 ? fabsf(value) <= 127 * 512 : fabsf(value) < (FORMAT == f16 ? 65520.0F : 0x1.ffp127F);
    }

    // By a whole warp, with a value each. NaN reaches the scale.
    static INLINE void put_codes(char *head, u32 dimension, float value) {
        const float most = __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(value) & 0x7fffffff));
        head[dimension] = (char)__float2int_rn(value * (127 / most));
        if (dimension % 32 == 0) ((u16 *)(head + HEAD))[dimension / 32] = (u16)pack<f16>(most / 127, 0);
    }

    static INLINE char *head_of(char *row, int column) { return row + (u32)column / HEAD * (2 * PAGE * POSITION); }

    // Of a 16-bit cache.
    static INLINE float get(char *row, int column) {
        return widen<FORMAT>(((u16 *)head_of(row, column))[(u32)column % HEAD]);
    }

    static INLINE void put(char *row, int column, float value) {
        char *head = head_of(row, column);
        if constexpr (FORMAT == q8_0)
            put_codes(head, (u32)column % HEAD, value);
        else
            ((u16 *)head)[(u32)column % HEAD] = (u16)pack<FORMAT>(value, 0);
    }

    static INLINE void pad(char *, int, int) {}
};

// For attention_prefill.cuh, which must know the rows that have NaN in a cache.
INLINE void note_nan(const kerf_cuda_args &args, u32 row) {
    at<kerf_cuda_step>(args.step)->has_nan = 1;
    at<kerf_cuda_row>(args.step + sizeof(kerf_cuda_step))[row].has_nan = 1;
}
