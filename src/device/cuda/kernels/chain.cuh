// The end of a chain: the ops that may follow a source, and the places where values go. Fused and unfused launches
// call the same functions on the same f32 values, and so agree.
#pragma once
#include "common.cuh"

enum class Op { none, add, scale, silu_mul, gelu, rope };

INLINE float silu_mul(float gate, float up) { return gate * reciprocal(1 + two_to_the(gate * -LOG2_E)) * up; }

// (1 + tanh(u)) / 2 is 1 / (1 + e^-2u).
INLINE float gelu(float x) {
    const float cubic = fmaf(x * x, x * 0.044715F, x);
    return x * reciprocal(1 + two_to_the(cubic * (-1.5957691216F * LOG2_E)));
}

INLINE float turn_first(float first, float second, float cosine, float sine) { return first * cosine - second * sine; }
INLINE float turn_second(float first, float second, float cosine, float sine) { return second * cosine + first * sine; }

template <Op OP_, int HEAD_ = 1, int PAIRS_ = 0> struct Middle {
    static constexpr Op OP = OP_;
    static constexpr int HEAD = HEAD_, PAIRS = PAIRS_; // of rope

    // Every op but rope, which needs two values.
    static INLINE float apply(Chain &chain, float x, float operand) {
        if constexpr (OP == Op::add) return x + operand;
        if constexpr (OP == Op::scale) return x * chain.factor;
        if constexpr (OP == Op::silu_mul) return silu_mul(x, operand);
        if constexpr (OP == Op::gelu) return gelu(x);
        return x;
    }
};

// A row of the arena. Products read whole units of a 16-bit row, so it ends in zeros.
template <Format FORMAT, int WIDTH_> struct RowSink {
    static constexpr int WIDTH = WIDTH_;

    static INLINE char *row(const kerf_cuda_args &, Chain &chain, u32 row) { return row_at<char>(chain.out, row); }

    static INLINE void put(char *row, int column, float value) {
        if constexpr (FORMAT == f32)
            ((float *)row)[column] = value;
        else
            ((u16 *)row)[column] = (u16)pack<FORMAT>(value, 0);
    }

    static INLINE void pad(char *row, int thread, int threads) {
        if constexpr (FORMAT != f32 && WIDTH % UNIT != 0)
            for (int column = WIDTH + thread; column < round_up(WIDTH, UNIT); column += threads) put(row, column, 0);
    }
};

// A page of a cache is [head][keys, values][position][dimension], with each position's start a multiple of 16 bytes.
constexpr int position_bytes(int head) { return round_up(head, 8) * 2; }

template <Format FORMAT, int WIDTH_, int HEAD> struct CacheSink {
    static constexpr int WIDTH = WIDTH_;

    static INLINE char *row(const kerf_cuda_args &args, Chain &chain, u32 row) {
        const kerf_cuda_row &r = row_of(args, row);
        return row_at<char>(chain.out, r.page[chain.cache_group]) + r.position % PAGE * position_bytes(HEAD);
    }

    static INLINE void put(char *row, int column, float value) {
        u16 *head = (u16 *)(row + (u32)column / HEAD * (2 * PAGE * position_bytes(HEAD)));
        head[(u32)column % HEAD] = (u16)pack<FORMAT>(saturate<FORMAT>(value), 0);
    }

    static INLINE void pad(char *, int, int) {}
};
