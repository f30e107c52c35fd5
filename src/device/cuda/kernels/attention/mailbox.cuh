// The quick way to join a few tiles, each of which has its own block. A thread posts its share of a tile to the same
// thread of the last tile's block, which waits for the words themselves, and so needs no fence and no counter. An empty
// word has all bits set, which no arithmetic gives. Blocks start in order, so the last never waits in vain.
#pragma once
#include "attention.cuh"

// A letter is a thread's highest scores and sums, and then its four values for each side of each of BLOCKS blocks.
template <int SIDES, int BLOCKS> struct Mailbox {
    static constexpr int WORDS = 1 + SIDES * BLOCKS, AT_ONCE = WORDS <= 5 ? 4 : 2;
    static constexpr u32 EMPTY = ~0U;
    using Tile = float[BLOCKS][2][4];
    u64 own;

    static_assert(WORDS * THREADS * sizeof(uint4) <= KERF_CUDA_LETTER_BYTES);

    INLINE Mailbox(const kerf_cuda_args &args)
        : own(args.mailboxes + (u64)(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x * KERF_CUDA_LETTER_BYTES +
              threadIdx.x * sizeof(uint4)) {}

    INLINE u64 address(int tile, int word) const {
        return own + tile * KERF_CUDA_LETTER_BYTES + word * THREADS * sizeof(uint4);
    }

    INLINE void put(int tile, int word, float a, float b, float c, float d) const {
        asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(address(tile, word)), "f"(a), "f"(b),
                     "f"(c), "f"(d)
                     : "memory");
    }

    // Returns a number that is EMPTY if any of the four is.
    INLINE u32 get(float (&x)[4], int tile, int word) const {
        asm volatile("ld.relaxed.gpu.global.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
                     : "l"(address(tile, word))
                     : "memory");
        return max(max(__float_as_uint(x[0]), __float_as_uint(x[1])),
                   max(__float_as_uint(x[2]), __float_as_uint(x[3])));
    }

    INLINE void post(int tile, const float (&most)[2], const float (&sums)[4], const Tile &values) const {
        put(tile, 0, most[0], sums[0], most[SIDES - 1], sums[2 * (SIDES - 1)]);
        UNROLL for (int i = 0; i < SIDES * BLOCKS; i++) {
            const float *low = &values[i / SIDES][0][i % SIDES * 2], *high = &values[i / SIDES][1][i % SIDES * 2];
            put(tile, 1 + i, low[0], low[1], high[0], high[1]);
        }
    }

    // Folds the first `count` tiles, and empties their places.
    INLINE void collect(Fold (&folds)[2], float (&totals)[BLOCKS * 8], int count) const {
        const float empty = __uint_as_float(EMPTY);
        ROLLED for (int first = 0; first < count; first += AT_ONCE) {
            float letters[AT_ONCE][WORDS][4];
            for (u32 highest = EMPTY; highest == EMPTY;) {
                highest = 0;
                UNROLL for (int i = 0; i < AT_ONCE * WORDS; i++) highest =
                    max(highest, get(letters[i / WORDS][i % WORDS], min(first + i / WORDS, count - 1), i % WORDS));
            }
            UNROLL for (int t = 0; t < AT_ONCE; t++) {
                if (first + t >= count) break;
                UNROLL for (int side = 0; side < SIDES; side++) folds[side].next(letters[t][0][2 * side],
                                                                                 letters[t][0][2 * side + 1]);
                UNROLL for (int i = 0; i < SIDES * BLOCKS * 4; i++) {
                    const int side = i / 4 % SIDES;
                    float &total = totals[i / 4 / SIDES * 8 + i % 4 / 2 * 4 + side * 2 + i % 2];
                    total = folds[side].join(total, letters[t][1 + i / 4][i % 4]);
                }
                UNROLL for (int word = 0; word < WORDS; word++) put(first + t, word, empty, empty, empty, empty);
            }
        }
    }
};
