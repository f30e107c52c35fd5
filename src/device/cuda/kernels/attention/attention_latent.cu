// Latent attention, with the arithmetic of attention.cuh. A key is a position's latent and then its rotary key, and the
// latent is the value too, so one copy of a tile serves both. A block has QUERIES queries: of one row if BY_ROW, whose
// tiles blocks may share, and else of a row block. Each four warps take OWN groups of 16 of them, and share a tile's
// keys and then its dimensions.
// Shared memory holds the queries and then BUFFERS tiles, as lines whose 16-byte piece i lies at i ^ line % 8.
// Constants: those of attention.cuh, where a head is a latent; ROTARY, BLOCK_QUERIES, BUFFERS and BY_ROW.
#include "attention_prefill.cuh"
#include "partials.cuh"

constexpr int QUERIES = BLOCK_QUERIES;
constexpr int STEPS = div_up(HEAD_DIM + ROTARY, 16), LINE = round_up(STEPS, 4) * 32, TILE_BYTES = TILE * LINE;
constexpr int OWN = QUERIES / 16 / (THREADS / 128), BLOCKS = div_up(HEAD_DIM / 16, 4);
constexpr int TOGETHER = BLOCKS % (4 / OWN) ? 1 : 4 / OWN;
using Item = WorkItem<QUERIES>;

INLINE u32 piece_at(u32 line, u32 piece) { return line * LINE + piece / 8 * 128 + (piece ^ line) % 8 * 16; }

// One part of a tile's positions, which lies `offset` into a page, and from piece FIRST of a line.
template <int DIMS, int FIRST> INLINE void copy_part(u32 to, const Cache &cache, int tile, u32 offset) {
    constexpr int PIECES = round_up(DIMS, 16) / 8, ROUNDS = div_up(TILE * PIECES, THREADS);
    constexpr int BATCH = ROUNDS % 8 == 0 ? 8 : ROUNDS % 2 ? 1 : 2;
    const u64 early = cache.page_at(2 * tile, false) + offset;
    const u64 late = cache.page_at(min(2 * tile + 1, cache.high / PAGE), false) + offset;
    ROLLED for (u32 start = threadIdx.x; start < ROUNDS * THREADS; start += BATCH * THREADS) {
        const auto index = [&](int j) { return min(start + j * THREADS, TILE * PIECES - 1U); };
        Piece<DIMS, DIMS % 16 != 0> pieces[BATCH];
        UNROLL for (int j = 0; j < BATCH; j++) {
            const u32 line = index(j) / PIECES;
            pieces[j].fetch((line < PAGE ? early : late) + line % PAGE * position_bytes<STORED>(DIMS),
                            index(j) % PIECES);
        }
        UNROLL for (int j = 0; j < BATCH; j++) {
            const int line = index(j) / PIECES;
            if (start + j * THREADS < TILE * PIECES)
                pieces[j].land(to + piece_at(line, FIRST + index(j) % PIECES), tile * TILE + line <= cache.high);
        }
    }
}

INLINE void copy_tile(u32 to, const Cache &cache, int tile) {
    copy_part<HEAD_DIM, 0>(to, cache, tile, 0);
    copy_part<ROTARY, HEAD_DIM / 8>(to, cache, tile, PAGE * POSITION);
    commit_copies();
}

// One part of the queries. Lines past the last query are left as they are, and reach no output.
template <int DIMS, int FIRST> INLINE void store_queries(char *to, const kerf_cuda_rows &from, const Item &item) {
    constexpr int FOURS = round_up(DIMS, 16) / 4, BATCH = least(div_up(QUERIES * FOURS, THREADS), 16);
    const int count = min(QUERIES, item.count - item.first) * FOURS;
    for (int start = threadIdx.x; start < count; start += BATCH * THREADS) {
        float4 fours[BATCH];
        UNROLL for (int j = 0; j < BATCH; j++) {
            const u32 i = min(start + j * THREADS, count - 1), query = item.first + i / FOURS, d = i % FOURS * 4;
            const float *x = row_at<float>(from, item.row(query)) + query % GROUP * DIMS + d;
            if constexpr (DIMS % 16 == 0)
                fours[j] = *(const float4 *)x;
            else
                fours[j] = {d < DIMS ? x[0] : 0, d + 1 < DIMS ? x[1] : 0, d + 2 < DIMS ? x[2] : 0,
                            d + 3 < DIMS ? x[3] : 0};
        }
        UNROLL for (int j = 0; j < BATCH; j++) {
            const u32 i = start + j * THREADS;
            if (i < count)
                *(uint2 *)(to + piece_at(i / FOURS, FIRST + i % FOURS / 2) +
                           i % 2 * 8) = {pack<KV>(fours[j].x, fours[j].y), pack<KV>(fours[j].z, fours[j].w)};
        }
    }
}

// A warp's queries, and its dimensions of their tiles so far. Index q is side q % 2 of group q / 2.
struct Warp {
    const Item &item;
    const int lane = threadIdx.x % 32, quarter = threadIdx.x / 32 % 4, first_group = threadIdx.x / 128 * OWN;
    Fold folds[2 * OWN];
    float totals[OWN][BLOCKS][2][4] = {};
    alignas(16) Weights weights[OWN];
    float most[OWN][2];

    INLINE Warp(const Item &item) : item(item) {
        UNROLL for (int q = 0; q < 2 * OWN; q++) if (item.position(item.first + line(q)) >= item.nan_position) folds[q]
            .sum = not_a_number();
    }

    INLINE int line(int q) const { return first_group * 16 + q * 8 + lane / 4; }
    INLINE bool exists(int q) const { return item.first + line(q) < item.count; }
    INLINE int block(int b) const { return quarter * BLOCKS + b; }
    INLINE bool has_block(int b) const { return HEAD_DIM % 64 == 0 || block(b) < HEAD_DIM / 16; }

    INLINE void score(Scores<16> (&scores)[OWN], u32 queries, u32 keys) const {
        UNROLL for (int i = 0; i < 8 * OWN; i++) scores[i / 8].s[i / 4 % 2][i % 4] = 0;
        UNROLL for (int step = 0; step < STEPS; step++) {
            u32 k[4], q[4];
            load_matrices(k, keys + step / 4 * 128 +
                                 piece_at(quarter * 16 + lane % 8 + lane / 16 * 8, step % 4 * 2 + lane / 8 % 2));
            UNROLL for (int g = 0; g < OWN; g++) {
                load_matrices(q, queries + g * 16 * LINE + step / 4 * 128 +
                                     piece_at(first_group * 16 + lane % 16, step % 4 * 2 + lane / 16));
                mma<KV>(scores[g].s[0], q, k[0], k[1]);
                mma<KV>(scores[g].s[1], q, k[2], k[3]);
            }
        }
    }

    // By the whole block. Every warp ends with its queries' weights of the whole tile.
    INLINE void weigh(u32 queries, u32 keys, int tile, float factor) {
        __shared__ float4 highest[QUERIES];
        __shared__ uint4 all[QUERIES / 16][4][32];
        Scores<16> scores[OWN];
        score(scores, queries, keys);
        UNROLL for (int g = 0; g < OWN; g++) {
            const int query = item.first + line(2 * g);
            scores[g].scale(factor);
            scores[g].mask(tile * TILE + quarter * 16, {item.position(query), item.position(query + 8)}, 0, lane);
            UNROLL for (int side = 0; side < 2; side++) {
                const float own = scores[g].highest(side);
                if (lane % 4 == 0) ((float *)&highest[line(2 * g + side)])[quarter] = own;
            }
        }
        __syncthreads();
        UNROLL for (int g = 0; g < OWN; g++) {
            UNROLL for (int side = 0; side < 2; side++) {
                const float4 four = highest[line(2 * g + side)];
                most[g][side] = fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w));
            }
            u32 own[4];
            scores[g].weigh(own, 0, most[g]);
            all[first_group + g][quarter][lane] = {own[0], own[1], own[2], own[3]};
        }
        __syncthreads();
        UNROLL for (int i = 0; i < 4 * OWN; i++) * (uint4 *)weights[i / 4][i % 4] =
            all[first_group + i / 4][i % 4][lane];
    }

    // If blocks share the tiles, the tile's partials go to their `place`.
    INLINE void add_values(u32 values, const Sharing &sharing, int place) {
        const bool is_shared = BY_ROW && sharing.shares > 1;
        UNROLL for (int g = 0; g < OWN; g++) {
            float sums[4] = {};
            sum_weights(sums, weights[g]);
            UNROLL for (int side = 0; side < 2; side++) {
                const int q = 2 * g + side;
                folds[q].next(most[g][side], sums[2 * side]);
                if (is_shared && quarter == 0 && lane % 4 == 0 && exists(q))
                    *(float2 *)sharing.partial(line(q), place) = {most[g][side], sums[2 * side]};
            }
        }
        UNROLL for (int first = 0; first < BLOCKS; first += TOGETHER) {
            float tile[OWN][TOGETHER][2][4] = {};
            UNROLL for (int i = 0; i < 4 * TOGETHER; i++) {
                const int step = i / TOGETHER, b = i % TOGETHER, own = has_block(first + b) ? block(first + b) : 0;
                u32 v[4];
                load_transposed(v, values + step * 16 * LINE + piece_at(lane % 16, own * 2 + lane / 16));
                UNROLL for (int g = 0; g < OWN; g++) {
                    mma<KV>(tile[g][b][0], weights[g][step], v[0], v[1]);
                    mma<KV>(tile[g][b][1], weights[g][step], v[2], v[3]);
                }
            }
            UNROLL for (int i = 0; i < 2 * OWN * TOGETHER * 2; i++) {
                const int q = i % (2 * OWN), half = i / (2 * OWN) % 2, b = i / (4 * OWN);
                const float *pair = &tile[q / 2][b][half][q % 2 * 2];
                float *total = &totals[q / 2][first + b][half][q % 2 * 2];
                total[0] = folds[q].join(total[0], pair[0]), total[1] = folds[q].join(total[1], pair[1]);
                if (is_shared && exists(q) && has_block(first + b))
                    *(float2 *)(sharing.partial(line(q), place) + KERF_CUDA_PARTIAL_HEAD +
                                dimension_of(block(first + b), half, 0, lane)) = {pair[0], pair[1]};
            }
        }
    }

    INLINE void finish(const kerf_cuda_args &args) const {
        UNROLL for (int q = 0; q < 2 * OWN; q++) {
            if (!exists(q)) continue;
            const int query = item.first + line(q);
            put_outputs<BLOCKS * 4>(
                args, item.row(query),
                [&](int i) {
                    return has_block(i / 4) ? item.column(query) + dimension_of(block(i / 4), i / 2 % 2, i, lane) : -1;
                },
                [&](int i) { return folds[q].finish(totals[q / 2][i / 4][i / 2 % 2][q % 2 * 2 + i % 2]); });
        }
    }
};

INLINE void attend(const kerf_cuda_args &args, char *memory, const Item &item) {
    const Cache cache = item.cache(args);
    const int tiles = cache.high / TILE + 1, share = BY_ROW ? blockIdx.x : 0;
    const Sharing sharing(args, item.first_row, item.first, min(QUERIES, item.count - item.first), 0, tiles);
    const int shares = BY_ROW ? sharing.shares : 1, wave = BY_ROW ? sharing.wave : tiles;
    if (share >= shares) return;
    const u32 queries = shared_address(memory), buffers = queries + QUERIES * LINE;
    const bool starts_early = BY_ROW && (share + 1) * TILE <= row_of(args, item.first_row).span_position;
    if (BY_ROW && !starts_early) wait_for_inputs(args);
    copy_tile(buffers, cache, share);
    if (starts_early) wait_for_inputs(args);
    store_queries<HEAD_DIM, 0>(memory, args.chains[0].in, item);
    store_queries<ROTARY, HEAD_DIM / 8>(memory, args.inputs[0], item);
    if constexpr (Store::WIDTH % UNIT != 0)
        for (int query = item.first; query < min(item.first + QUERIES, item.count) && share == 0; query++)
            if (query % GROUP == 0) Store::pad(Store::row(args, args.chains[0], item.row(query)), threadIdx.x, THREADS);
    Warp warp(item);
    u32 buffer = 0;
    for (int start = 0; start < tiles; start += wave) {
        for (int t = start + share; t < min(start + wave, tiles); t += shares) {
            const u32 keys = buffers + buffer * TILE_BYTES;
            buffer = (buffer + 1) % BUFFERS;
            await_copies<0>();
            if (BUFFERS > 1 && t + shares < tiles) copy_tile(buffers + buffer * TILE_BYTES, cache, t + shares);
            warp.weigh(queries, keys, t, args.chains[0].number);
            warp.add_values(keys, sharing, t - start);
            if (BUFFERS == 1 && t + shares < tiles) __syncthreads(), copy_tile(buffers, cache, t + shares);
        }
        if (shares > 1) sharing.join(start);
    }
    if (shares == 1) warp.finish(args);
}

// Later rows see more keys, and so start first.
KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    extern __shared__ __align__(128) char memory[];
    let_next_launch_start();
    if constexpr (BY_ROW) {
        if (blockIdx.z < step_of(args).rows) attend(args, memory, Item(args, blockIdx.z, blockIdx.y));
    } else {
        const int count = step_of(args).row_block_count;
        wait_for_inputs(args);
        const bool has_nan = step_has_nan(args);
        for (int i = count - 1 - (int)blockIdx.z; i >= 0; i -= gridDim.z) {
            const Item item(args, i, 0, gridDim.x - 1 - blockIdx.x, has_nan);
            if (item.first < item.count) attend(args, memory, item), __syncthreads();
        }
    }
}
