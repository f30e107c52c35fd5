// B(scale * Ax), which the matmul that follows adds to its sums. The splits of Ax are added in order, scaled and
// rounded to bf16, and an output is then one chain of tensor-core steps along the ranks. A row with no factors gets -0,
// which changes no sum's bits. A warp does CHUNKS of 64 columns. Constants: WIDTHS (of each matrix, with its padding),
// CHUNKS and WARPS.
#include "lora.cuh"

constexpr int PASS = 4; // groups whose inputs lie in shared memory at once
constexpr int OCTETS = UNIT / 8, ROWS = KERF_CUDA_ADAPTER_ROWS;

// The matrices' outputs lie side by side.
struct Columns {
    u32 start = 0, width = 0;

    INLINE Columns() {
        const u32 widths[] = {WIDTHS};
        UNROLL for (u32 i = 0; i < sizeof widths / sizeof *widths; i++) {
            if (i < blockIdx.y) start += widths[i];
            if (i == blockIdx.y) width = widths[i];
        }
    }
};

// Two neighbouring ranks.
INLINE u32 joined_splits(u64 sums, const Factors &factors) {
    u32 parts[MOST_SPLITS][2];
    float all[2] = {};
    UNROLL for (u32 i = 0; i < MOST_SPLITS; i++) load(parts[i], sums + min(i, factors.splits - 1) * (GROUP * 4));
    UNROLL for (u32 i = 0; i < 2 * MOST_SPLITS; i++) all[i % 2] +=
        i / 2 < factors.splits ? __uint_as_float(parts[i / 2][i % 2]) : 0;
    return pack<bf16>(all[0] * factors.scale, all[1] * factors.scale);
}

// A group's ranks in the rows of B for the chunk from `column`. Lane 4g + t has the ranks 4t to 4t + 3.
using Weights = u32[OCTETS][2];

INLINE void load_weights(Weights &to, const Factors &factors, u32 column, u32 group) {
    const u32 g = threadIdx.x % 32 / 4, row_bytes = factors.groups * GROUP * 2;
    const u64 own = factors.b + (u64)(column + g / 2 * 4 + g % 2) * row_bytes + group * GROUP * 2 + threadIdx.x % 4 * 8;
    UNROLL for (int i = 0; i < OCTETS; i++) load(to[i], own + (i / 2 * 16 + i % 2 * 2) * row_bytes);
}

// A chunk's sums. Two steps share each 16 columns, so that a lane ends with four neighbours of each of its two rows:
// piece i is those of row i % 2 among the 16 columns from i / 2 * 16.
struct Chunk {
    float sums[OCTETS][4];

    INLINE Chunk() { UNROLL for (int i = 0; i < 4 * OCTETS; i++) sums[i / 4][i % 4] = -0.0F; }
    INLINE float &value(int piece, int i) { return sums[piece / 2 * 2 + i / 2][piece % 2 * 2 + i % 2]; }

    INLINE void read(int piece, u64 from) {
        u32 words[4];
        load(words, from);
        UNROLL for (int i = 0; i < 4; i++) value(piece, i) = __uint_as_float(words[i]);
    }

    INLINE void write(int piece, u64 to) {
        asm volatile("st.global.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(to), "f"(value(piece, 0)), "f"(value(piece, 1)),
                     "f"(value(piece, 2)), "f"(value(piece, 3))
                     : "memory");
    }

    INLINE void add(const u32 (&inputs)[ROWS][GROUP / 2], const Weights &b) {
        const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        const u32 a[] = {inputs[g][2 * t], inputs[g + 8][2 * t], inputs[g][2 * t + 1], inputs[g + 8][2 * t + 1]};
        UNROLL for (int i = 0; i < OCTETS; i++) mma<bf16>(sums[i], a, b[i][0], b[i][1]);
    }
};

INLINE void expand(const kerf_cuda_args &args, Tile &tile, const Columns &columns, bool is_first) {
    __shared__ u32 inputs[PASS][ROWS][GROUP / 2];
    Chain &chain = args.chains[0];
    const Factors factors(args, tile);
    const u32 lane = threadIdx.x % 32, count = tile.count;
    const u32 first = (blockIdx.x * WARPS + threadIdx.x / 32) * CHUNKS * UNIT;
    const u32 row = threadIdx.x / (GROUP / 2), pair = threadIdx.x % (GROUP / 2);
    const u64 sums = address_of(chain.in, tile.rows[row]) + blockIdx.y * (RANKS * 4) + pair * 8;
    const u64 rows[] = {address_of(chain.out, tile.rows[lane / 4]) + columns.start * 4 + lane % 4 * 16,
                        address_of(chain.out, tile.rows[lane / 4 + 8]) + columns.start * 4 + lane % 4 * 16};
    ROLLED for (u32 done = 0; done == 0 || done < factors.groups; done += PASS) {
        const u32 groups = min(factors.groups - done, PASS);
        Weights weights[CHUNKS] = {};
        if (groups)
            UNROLL for (int c = 0; c < CHUNKS; c++)
                load_weights(weights[c], factors, min(first + c * UNIT, columns.width - UNIT), done);
        if (is_first && done == 0) wait_for_inputs(args);
        ROLLED for (u32 i = 0; i < groups; i++) inputs[i][row][pair] =
            joined_splits(sums + (done + i) * factors.splits * (GROUP * 4), factors);
        __syncthreads();
        UNROLL for (int c = 0; c < CHUNKS; c++) {
            const u32 column = first + c * UNIT;
            const auto place = [&](int piece) { return rows[piece % 2] + column * 4 + piece / 2 * 64; };
            if (column >= columns.width) continue;
            Chunk chunk;
            if (done) UNROLL for (int i = 0; i < OCTETS; i++) chunk.read(i, place(i));
            ROLLED for (u32 i = 0; i < groups; i++) {
                if (i > 0) load_weights(weights[c], factors, column, done + i);
                chunk.add(inputs[i], weights[c]);
            }
            UNROLL for (int i = 0; i < OCTETS; i++) if (lane / 4 + i % 2 * 8 < count) chunk.write(i, place(i));
        }
        __syncthreads();
    }
}

KERNEL(WARPS * 32, CHUNKS <= 2 ? 4 : 2)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    const Columns columns;
    if (blockIdx.x * WARPS * CHUNKS * UNIT >= columns.width) return;
    ROLLED for (u32 i = blockIdx.z; i < step_of(args).adapter_tile_count; i += gridDim.z)
        expand(args, tile_of(args, i), columns, i == blockIdx.z);
}
