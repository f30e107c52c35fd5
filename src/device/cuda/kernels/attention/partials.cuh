// Blocks that share the tiles of some heads of one row. Each stores its tiles' partials, and the last few to arrive
// fold them all, each some of the outputs. Where the partials of all tiles do not fit, the tiles go in waves: every
// block waits for a wave to be folded, and the folds so far lie in the last two places of a head's partials, by turns.
// At most args.count blocks of a team wait for the others. Blocks start in order, so that many always run together.
#pragma once
#include "attention.cuh"

constexpr int PARTIAL = KERF_CUDA_PARTIAL_HEAD + PART;

constexpr int FEW_TILES = 8;

// Both fold `count` partials, whose own values lie at `offset`. With few, a thread loads them all at once.
INLINE void add_few(Fold &fold, float (&totals)[4], const float *partials, int offset, int count) {
    float2 scores[FEW_TILES];
    float4 values[FEW_TILES];
    UNROLL for (int i = 0; i < FEW_TILES; i++) {
        const float *own = partials + min(i, count - 1) * PARTIAL;
        scores[i] = __ldcg((const float2 *)own), values[i] = __ldcg((const float4 *)(own + offset));
    }
    UNROLL for (int i = 0; i < FEW_TILES; i++) {
        if (i >= count) continue;
        fold.next(scores[i].x, scores[i].y);
        const float tile[] = {values[i].x, values[i].y, values[i].z, values[i].w};
        UNROLL for (int d = 0; d < 4; d++) totals[d] = fold.join(totals[d], tile[d]);
    }
}

// By a warp that has one head. Of 32 tiles at a time, each lane finds one's factors, from the highest score before it.
INLINE void add_many(Fold &fold, float (&totals)[2], const float *partials, int offset, int count) {
    const int lane = threadIdx.x % 32;
    ROLLED for (int first = 0; first < count; first += 32) {
        const float2 score = __ldcg((const float2 *)(partials + min(first + lane, count - 1) * PARTIAL));
        float2 values[32];
        UNROLL for (int i = 0; i < 32; i++) values[i] =
            __ldcg((const float2 *)(partials + min(first + i, count - 1) * PARTIAL + offset));
        float most = score.x;
        UNROLL for (int distance = 1; distance < 32; distance *= 2) most =
            fmaxf(most, __shfl_up_sync(~0U, most, distance));
        const float before = __shfl_up_sync(~0U, most, 1);
        Fold own;
        own.most = lane ? fmaxf(fold.most, before) : fold.most;
        own.next(score.x, score.y);
        fold.most = __shfl_sync(~0U, own.most, 31);
        UNROLL for (int i = 0; i < 32; i++) {
            fold.kept = __shfl_sync(~0U, own.kept, i), fold.added = __shfl_sync(~0U, own.added, i);
            const float sum = __shfl_sync(~0U, score.y, i);
            if (first + i >= count) continue;
            fold.sum = fold.join(fold.sum, sum);
            totals[0] = fold.join(totals[0], values[i].x), totals[1] = fold.join(totals[1], values[i].y);
        }
    }
}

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

    // DIMS dimensions of one head's part, over the wave that begins with tile `start`, which `add` folds.
    template <int DIMS, class Add> INLINE void fold(int start, int head, int dimension, Add add) const {
        const int turn = start ? start / wave % 2 : 0, offset = KERF_CUDA_PARTIAL_HEAD + min(dimension, PART - DIMS);
        Fold fold;
        fold.start(args.chains[0], first_head + head);
        float totals[DIMS] = {};
        if (start > 0) {
            const float *before = partial(head, args.partial_tiles - 1 - turn);
            fold.most = __ldcg(before), fold.sum = __ldcg(before + 1);
            UNROLL for (int d = 0; d < DIMS; d++) totals[d] = __ldcg(before + offset + d);
        }
        add(fold, totals, partial(head, 0), offset, min(wave, tiles - start));
        if (dimension >= PART) return;
        if (start + wave < tiles) {
            float *after = partial(head, args.partial_tiles - 2 + turn);
            if (dimension == 0) after[0] = fold.most, after[1] = fold.sum;
            UNROLL for (int d = 0; d < DIMS; d++) after[offset + d] = totals[d];
            return;
        }
        const int own = part * PART + dimension;
        put_outputs<DIMS>(
            args, row, [&](int d) { return own + d < HEAD_DIM ? (first_head + head) * HEAD_DIM + own + d : -1; },
            [&](int d) { return fold.finish(totals[d]); });
    }

    // By the whole block, once it has stored its partials of the wave that begins with tile `start`. The counter rises
    // as blocks arrive and as those that waited leave, and is then 0 again.
    INLINE void join(int start) const {
        constexpr int FOURS = PART / 4, SPANS = div_up(PART, 64);
        u32 *counter = at<u32>(args.arrivals) + row * gridDim.y + blockIdx.y;
        // Many tiles go to many blocks, since one core's reads would hold up the launch.
        const bool are_few = tiles <= FEW_TILES && wave == tiles;
        const int wanted = div_up(heads * FOURS, THREADS) * (are_few ? 1 : 4);
        const int folders = wave < tiles ? shares : min(wanted, min(shares, (int)args.count));
        const u32 last = folders > 1 ? shares + folders - 1 : shares - 1;
        __shared__ int place;
        __syncthreads();
        if (threadIdx.x == 0) {
            const int own = (int)count_up(counter, last) - (shares - folders);
            if (own >= 0 && own < folders - 1)
                while (read_count(counter) < (u32)shares) {
                }
            // After the last wave no one waits for the fold, so the block leaves now, with no fence.
            if (own >= 0 && folders > 1 && start + wave >= tiles) atomicInc(counter, last);
            place = own;
        }
        __syncthreads();
        if (place < 0) return;
        const int warp = threadIdx.x / 32 * folders + place, lane = threadIdx.x % 32;
        if (are_few) {
            for (int i = warp * 32 + lane; i < heads * FOURS; i += folders * THREADS)
                fold<4>(0, i / FOURS, i % FOURS * 4, add_few);
        } else {
            for (int i = warp; i < heads * SPANS; i += folders * (THREADS / 32))
                fold<2>(start, i / SPANS, i % SPANS * 64 + 2 * lane, add_many);
        }
        if (folders == 1 || start + wave >= tiles) return;
        __syncthreads();
        if (threadIdx.x == 0) {
            count_up(counter, last);
            while (read_count(counter) >= (u32)shares) {
            }
        }
        __syncthreads();
    }
};
