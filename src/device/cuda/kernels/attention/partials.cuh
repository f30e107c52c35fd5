// Blocks that share the tiles of some heads of one row. Each stores its tiles' partials, and the last few to arrive
// fold them all, each some of the outputs. Where the partials of all tiles do not fit, the tiles go in waves: every
// block waits for a wave to be folded, and the folds so far lie in the last two places of a head's partials, by turns.
// At most args.count blocks of a team wait for the others. Blocks start in order, so that many always run together.
#pragma once
#include "attention.cuh"

constexpr int PARTIAL = KERF_CUDA_PARTIAL_HEAD + PART;

struct Sharing {
    const kerf_cuda_args &args;
    int row, first_head, heads, part, tiles;
    int shares, wave; // blocks, and the tiles of a wave

    INLINE Sharing(const kerf_cuda_args &args, int row, int first_head, int heads, int part, int tiles)
        : args(args), row(row), first_head(first_head), heads(heads), part(part), tiles(tiles),
          shares(min((int)gridDim.x, tiles)), wave(tiles) {
        const int room = (int)args.partial_tiles - 2;
        if (tiles <= room + 2) return;
        shares = max(min(shares, min(room, (int)args.count)), 1);
        if (shares > 1) wave = room / shares * shares;
    }

    // `head` counts from the first, and `place` from the wave's first tile.
    INLINE float *partial(int head, int place) const {
        const u64 first = (u64)((row * HEADS + first_head + head) * PARTS + part) * args.partial_tiles;
        return at<float>(args.partials) + (first + place) * PARTIAL;
    }

    // Four dimensions of one head's part, over the wave that begins with tile `start`.
    template <int AHEAD> INLINE void fold(int start, int head, int dimension) const {
        const int count = min(wave, tiles - start), turn = start ? start / wave % 2 : 0;
        Fold fold;
        fold.start(args.chains[0], first_head + head);
        float totals[4] = {};
        if (start > 0) {
            const float *before = partial(head, args.partial_tiles - 1 - turn);
            fold.most = __ldcg(before), fold.sum = __ldcg(before + 1);
            UNROLL for (int d = 0; d < 4; d++) totals[d] = __ldcg(before + KERF_CUDA_PARTIAL_HEAD + dimension + d);
        }
        const float *partials = partial(head, 0);
        for (int first = 0; first < count; first += AHEAD) {
            float2 scores[AHEAD];
            float4 values[AHEAD];
            UNROLL for (int i = 0; i < AHEAD; i++) {
                const float *own = partials + min(first + i, count - 1) * PARTIAL;
                scores[i] = __ldcg((const float2 *)own);
                values[i] = __ldcg((const float4 *)(own + KERF_CUDA_PARTIAL_HEAD + dimension));
            }
            UNROLL for (int i = 0; i < AHEAD; i++) {
                if (first + i >= count) continue;
                fold.next(scores[i].x, scores[i].y);
                const float tile[] = {values[i].x, values[i].y, values[i].z, values[i].w};
                UNROLL for (int d = 0; d < 4; d++) totals[d] = fold.join(totals[d], tile[d]);
            }
        }
        if (start + wave < tiles) {
            float *after = partial(head, args.partial_tiles - 2 + turn);
            if (dimension == 0) after[0] = fold.most, after[1] = fold.sum;
            UNROLL for (int d = 0; d < 4; d++) after[KERF_CUDA_PARTIAL_HEAD + dimension + d] = totals[d];
            return;
        }
        const int own = part * PART + dimension;
        put_outputs<4>(
            args, row, [&](int d) { return own + d < HEAD_DIM ? (first_head + head) * HEAD_DIM + own + d : -1; },
            [&](int d) { return fold.finish(totals[d]); });
    }

    // By the whole block, once it has stored its partials of the wave that begins with tile `start`. The counter rises
    // as blocks arrive and as those that waited leave, and is then 0 again.
    template <int AHEAD> INLINE void join(int start) const {
        constexpr int FOURS = PART / 4;
        u32 *counter = at<u32>(args.arrivals) + row * gridDim.y + blockIdx.y;
        // A thread takes four outputs, and one core's reads of much more than 64 KiB would hold up the launch.
        const int fours = heads * FOURS, wanted = max(div_up(fours, THREADS), min(fours / 32, fours * tiles / 4096));
        const int folders = wave < tiles ? shares : min(wanted, min(shares, (int)args.count));
        const u32 last = folders > 1 ? shares + folders - 1 : shares - 1;
        __shared__ int place;
        __syncthreads();
        if (threadIdx.x == 0) {
            const int own = (int)count_up(counter, last) - (shares - folders);
            if (own >= 0 && own < folders - 1)
                while (read_count(counter) < (u32)shares) {
                }
            place = own;
        }
        __syncthreads();
        if (place < 0) return;
        for (int i = (threadIdx.x / 32 * folders + place) * 32 + threadIdx.x % 32; i < fours; i += folders * THREADS)
            fold<AHEAD>(start, i / FOURS, i % FOURS * 4);
        if (folders == 1) return;
        __syncthreads();
        if (threadIdx.x == 0) {
            count_up(counter, last);
            if (start + wave < tiles)
                while (read_count(counter) >= (u32)shares) {
                }
        }
        __syncthreads();
    }
};
