// The partial sums of Ax. A block does one split of a group, each warp a run of its columns, and the warps' sums are
// added in order. Lane 4g + t loads the columns 8t to 8t + 7 of each 32, of x and of A alike.
// Constants: INPUT, INPUT_HEADROOM, COLUMNS (with their padding) and WARPS.
#include "lora.cuh"

constexpr int STEPS = COLUMNS / 32, TOGETHER = least(div_up(STEPS, MOST_SPLITS *WARPS), 4);

INLINE u32 as_bf16(u32 pair) { return INPUT == bf16 ? pair : pack<bf16>(widen<f16>(pair), widen<f16>(pair >> 16)); }

// A warp's steps [first, end) of a split, for the ranks lane / 4 and 8 more of a group.
struct Run {
    u32 first, end;
    u64 ranks;

    INLINE Run(const Factors &factors, u32 slot) {
        const u32 splits = factors.splits, each = div_up(STEPS, splits * WARPS), lane = threadIdx.x % 32;
        first = (slot % splits * WARPS + threadIdx.x / 32) * each, end = min(first + each, STEPS);
        ranks = factors.a + (u64)(slot / splits * GROUP + lane / 4) * (COLUMNS * 2) + lane % 4 * 16;
    }

    INLINE u64 weights(u32 step, int side) const { return ranks + side * 8 * (COLUMNS * 2) + step * 64; }

    INLINE void prefetch_weights() const {
        ROLLED for (u32 step = first; step < end; step++) prefetch(weights(step, 0)), prefetch(weights(step, 1));
    }

    INLINE void multiply(float (&sums)[2][4], const u64 (&rows)[2]) const {
        ROLLED for (u32 step = first; step < end; step += TOGETHER) {
            u32 x[TOGETHER][2][4], a[TOGETHER][2][4];
            UNROLL for (int i = 0; i < 2 * TOGETHER; i++) {
                const u32 own = min(step + i / 2, end - 1);
                load(x[i / 2][i % 2], rows[i % 2] + own * 64), load(a[i / 2][i % 2], weights(own, i % 2));
            }
            UNROLL for (int i = 0; i < 2 * TOGETHER; i++) {
                u32 inputs[4];
                UNROLL for (int j = 0; j < 4; j++) inputs[j] =
                    step + i / 2 < end ? as_bf16(x[i / 2][j % 2][i % 2 * 2 + j / 2]) : 0;
                UNROLL for (int side = 0; side < 2; side++)
                    mma<bf16>(sums[side], inputs, a[i / 2][side][i % 2 * 2], a[i / 2][side][i % 2 * 2 + 1]);
            }
        }
    }
};

INLINE void shrink(const kerf_cuda_args &args, Tile &tile, bool is_first) {
    __shared__ float parts[WARPS][KERF_CUDA_ADAPTER_ROWS][GROUP];
    Chain &chain = args.chains[0];
    const Factors factors(args, tile);
    const u32 lane = threadIdx.x % 32, slots = factors.groups * factors.splits, count = tile.count;
    const u32 row = threadIdx.x / (GROUP / 2) % KERF_CUDA_ADAPTER_ROWS, rank = threadIdx.x % (GROUP / 2) * 2;
    const u64 rows[] = {address_of(chain.in, tile.rows[lane / 4]) + lane % 4 * 16,
                        address_of(chain.in, tile.rows[lane / 4 + 8]) + lane % 4 * 16};
    float *out = row_at<float>(chain.out, tile.rows[row]) + blockIdx.y * RANKS + rank;
    if (is_first && blockIdx.x < slots) Run(factors, blockIdx.x).prefetch_weights();
    if (is_first) wait_for_inputs(args);
    ROLLED for (u32 slot = blockIdx.x; slot < slots; slot += MOST_SPLITS) {
        float sums[2][4] = {}, all[2] = {};
        Run(factors, slot).multiply(sums, rows);
        UNROLL for (int i = 0; i < 8; i++)
            parts[threadIdx.x / 32][lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
        __syncthreads();
        UNROLL for (int i = 0; i < 2 * WARPS; i++) all[i % 2] += parts[i / 2][row][rank + i % 2];
        if (threadIdx.x < count * (GROUP / 2))
            out[slot * GROUP] = all[0] * INPUT_HEADROOM, out[slot * GROUP + 1] = all[1] * INPUT_HEADROOM;
        __syncthreads();
    }
}

KERNEL(WARPS * 32, 2)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    ROLLED for (u32 i = blockIdx.z; i < step_of(args).adapter_tile_count; i += gridDim.z)
        shrink(args, tile_of(args, i), i == blockIdx.z);
}
