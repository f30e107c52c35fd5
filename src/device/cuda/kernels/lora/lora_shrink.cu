// The partial sums of Ax. A block does one split of a group, each warp a run of its columns, and the
// warps' sums are added in order. Lane 4g + t loads the columns 8t to 8t + 7 of each 32, of x and of A alike.
// Constants: INPUT, INPUT_HEADROOM, COLUMNS (with their padding) and WARPS.
#include "lora.cuh"
#include "lora_overlap.cuh"

constexpr int STEPS = COLUMNS / 32, TOGETHER = least(div_up(STEPS, MOST_SPLITS *WARPS), 7);

INLINE u32 as_bf16(u32 pair) { return INPUT == bf16 ? pair : pack<bf16>(widen<f16>(pair), widen<f16>(pair >> 16)); }

// A lane's columns of two rows, in TOGETHER steps from `first`. Those from `end` on repeat the one before.
struct Columns {
    u32 pairs[TOGETHER][2][4];

    INLINE Columns(const u64 (&rows)[2], u32 first, u32 end) {
        UNROLL for (int i = 0; i < 2 * TOGETHER; i++)
            load(pairs[i / 2][i % 2], rows[i % 2] + min(first + i / 2, end - 1) * 64 + threadIdx.x % 4 * 16);
    }
};

INLINE void multiply(float (&sums)[2][4], const Columns &x, const Columns &a, int steps) {
    UNROLL for (int i = 0; i < 2 * TOGETHER; i++) {
        u32 inputs[4];
        UNROLL for (int j = 0; j < 4; j++) inputs[j] =
            i / 2 < steps ? as_bf16(x.pairs[i / 2][j % 2][i % 2 * 2 + j / 2]) : 0;
        UNROLL for (int side = 0; side < 2; side++)
            mma<bf16>(sums[side], inputs, a.pairs[i / 2][side][i % 2 * 2], a.pairs[i / 2][side][i % 2 * 2 + 1]);
    }
}

INLINE void wait_once(const kerf_cuda_args &args, bool &has_waited) {
    if (!has_waited) wait_for_inputs(args), announce_input(args);
    has_waited = true;
}

INLINE void shrink(const kerf_cuda_args &args, Tile &tile, bool &has_waited) {
    __shared__ float parts[WARPS][KERF_CUDA_ADAPTER_ROWS][GROUP];
    Chain &chain = args.chains[0];
    const Factors factors(args, tile);
    const u32 lane = threadIdx.x % 32, each = div_up(STEPS, factors.splits * WARPS), count = tile.count;
    const u32 row = threadIdx.x / (GROUP / 2), rank = threadIdx.x % (GROUP / 2) * 2;
    const u64 rows[] = {address_of(chain.in, tile.rows[lane / 4]), address_of(chain.in, tile.rows[lane / 4 + 8])};
    float *out = row_at<float>(chain.out, tile.rows[row]) + blockIdx.y * RANKS + rank;
    ROLLED for (u32 slot = blockIdx.x; slot < factors.groups * factors.splits; slot += MOST_SPLITS) {
        const u32 first = (slot % factors.splits * WARPS + threadIdx.x / 32) * each, end = min(first + each, STEPS);
        const u64 own = factors.a + (u64)(slot / factors.splits * GROUP + lane / 4) * (COLUMNS * 2);
        const u64 ranks[] = {own, own + 8 * COLUMNS * 2};
        float sums[2][4] = {}, all[2] = {};
        ROLLED for (u32 done = 0; done < each; done += TOGETHER) {
            const Columns a(ranks, first + done, end);
            wait_once(args, has_waited);
            multiply(sums, Columns(rows, first + done, end), a, (int)(end - first - done));
        }
        UNROLL for (int i = 0; i < 8; i++)
            parts[threadIdx.x / 32][lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
        __syncthreads();
        UNROLL for (int i = 0; i < 2 * WARPS; i++) all[i % 2] += parts[i / 2][row][rank + i % 2];
        if (row < count) out[slot * GROUP] = all[0] * INPUT_HEADROOM, out[slot * GROUP + 1] = all[1] * INPUT_HEADROOM;
        __syncthreads();
    }
    wait_once(args, has_waited);
}

KERNEL(WARPS * 32, TOGETHER <= 2 ? 7 : 3)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    bool has_waited = false;
    ROLLED for (u32 i = blockIdx.z; i < step_of(args).adapter_tile_count; i += gridDim.z)
        shrink(args, tile_of(args, i), has_waited);
}
