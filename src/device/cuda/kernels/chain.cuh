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

// A page of a cache is [head][keys, values][position][dimension]. A q8_0 or q4_0 position has its codes, and then an
// f16 scale for each 32. In a word of q4_0, the codes of even dimensions have the low half.
template <Format FORMAT> constexpr int code_bytes(int head) { return FORMAT == q4_0 ? head / 2 : head; }

template <Format FORMAT> constexpr int position_bytes(int head) {
    if (FORMAT == f16 || FORMAT == bf16) return round_up(head, 8) * 2;
    return code_bytes<FORMAT>(head) + (FORMAT == fp8 ? 0 : round_up(head / 16, 8));
}

// The nearest E4M3, of a value that is at most 464 or NaN.
INLINE u32 nearest_e4m3(float value) {
    const u32 bits = __float_as_uint(value), rest = bits & 0x7fffffff;
    const u32 normal = min((rest + 0x7ffff + (rest >> 20 & 1) >> 20) - (120 << 3), 0x7f);
    return (bits >> 24 & 0x80) | (fabsf(value) < 0x1p-6F ? __float2uint_rn(fabsf(value) * 512) : normal);
}

// To f16. Moved into an f16's fields, a code is 256 times too small, and NaN lacks a bit of its exponent.
INLINE u32 widen_e4m3_pair(u16 codes) {
    u32 two;
    if constexpr (HOPPER) {
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(two) : "h"(codes));
    } else {
        const u32 apart = __byte_perm(codes, 0, 0x1404), rest = apart >> 1 & 0x3f803f80;
        two = (apart & 0x80008000) | rest | (rest + 0x00800080 & 0x40004000);
        asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(two) : "r"(0x5c005c00));
    }
    return two;
}

// One step of Hadamard's transform, between lanes that are `distance` apart.
INLINE float butterfly(float x, int distance) {
    const float other = __shfl_xor_sync(~0U, x, distance);
    return threadIdx.x & distance ? other - x : x + other;
}

// In place of a value that does not fit, a kernel must put NaN, which reaches the logits, and call note_nan. An
// infinite key might just get a weight of zero.
// If MIXED, each 32 values are stored as their Hadamard transform over 32, which spreads a key's few large values.
template <Format FORMAT, int WIDTH_, int HEAD, bool MIXED = false> struct CacheStore {
    static constexpr bool IS_CACHE = true;
    static constexpr int WIDTH = WIDTH_, POSITION = position_bytes<FORMAT>(HEAD);

    static INLINE char *row(const kerf_cuda_args &args, Chain &chain, u32 row) {
        const kerf_cuda_row &r = row_of(args, row);
        return row_at<char>(chain.out, r.page[chain.cache_group]) + r.position % PAGE * POSITION;
    }

    // The floats' bounds are where values round past the largest. That of codes keeps their products within f16.
    static INLINE bool fits(float value) {
        if constexpr (FORMAT == fp8) return fabsf(value) <= 464;
        if constexpr (FORMAT == q8_0 || FORMAT == q4_0) return fabsf(value) <= 127 * 512;
        return fabsf(value) < (FORMAT == f16 ? 65520.0F : 0x1.ffp127F);
    }

    // These two are by a whole warp, with a value each. NaN reaches the scale.
    static INLINE void put_bytes(char *head, u32 dimension, float value) {
        const float most = __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(value) & 0x7fffffff));
        head[dimension] = (char)__float2int_rn(value * (127 / most));
        if (dimension % 32 == 0) ((u16 *)(head + HEAD))[dimension / 32] = (u16)pack<f16>(most / 127, 0);
    }

    // The value of the greatest magnitude gets the level -8, and of two such the negative one.
    static INLINE void put_nibbles(char *head, u32 dimension, float value) {
        if constexpr (MIXED) {
            UNROLL for (int distance = 1; distance < 32; distance *= 2) value = butterfly(value, distance);
            value *= 1 / 32.0F;
        }
        const u32 bits = __float_as_uint(value), highest = __reduce_max_sync(~0U, bits << 1 | bits >> 31);
        const float most = __uint_as_float(highest >> 1 | highest << 31);
        u32 word = min(max(__float2int_rn(value * (-8 / most)), -8), 7) + 8
                   << (dimension % 8 / 2 + dimension % 2 * 4) * 4;
        UNROLL for (int distance = 1; distance < 8; distance *= 2) word |= __shfl_xor_sync(~0U, word, distance);
        if (dimension % 8 == 0) ((u32 *)head)[dimension / 8] = word;
        if (dimension % 32 == 0) ((u16 *)(head + HEAD / 2))[dimension / 32] = (u16)pack<f16>(most / -8, 0);
    }

    static INLINE char *head_of(char *row, int column) { return row + (u32)column / HEAD * (2 * PAGE * POSITION); }

    // Of a cache with no scales.
    static INLINE float get(char *row, int column) {
        char *head = head_of(row, column);
        if constexpr (FORMAT == fp8) return widen<f16>((u16)widen_e4m3_pair((unsigned char)head[(u32)column % HEAD]));
        return widen<FORMAT>(((u16 *)head)[(u32)column % HEAD]);
    }

    static INLINE void put(char *row, int column, float value) {
        char *head = head_of(row, column);
        const u32 dimension = (u32)column % HEAD;
        if constexpr (FORMAT == q8_0)
            put_bytes(head, dimension, value);
        else if constexpr (FORMAT == q4_0)
            put_nibbles(head, dimension, value);
        else if constexpr (FORMAT == fp8)
            head[dimension] = (char)nearest_e4m3(value);
        else
            ((u16 *)head)[dimension] = (u16)pack<FORMAT>(value, 0);
    }

    static INLINE void pad(char *, int, int) {}
};

// For attention_prefill.cuh, which must know the rows that have NaN in a cache.
INLINE void note_nan(const kerf_cuda_args &args, u32 row) {
    at<kerf_cuda_step>(args.step)->has_nan = 1;
    at<kerf_cuda_row>(args.step + sizeof(kerf_cuda_step))[row].has_nan = 1;
}
