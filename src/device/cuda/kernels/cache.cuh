// Bringing tiles of a KV cache into shared memory. A block takes all of a key, and PART dimensions of a value: the
// widest heads would fit neither there nor in registers, so their outputs are shared among blocks.
// Constants: STORED, HEAD_DIM, PART, TILE, WGMMA, and the THREADS that copy.
#pragma once
#include "chain.cuh"

constexpr Format KV = STORED == q8_0 ? f16 : STORED;
constexpr int DIM = round_up(HEAD_DIM, 16), PARTS = div_up(DIM, PART), POSITION = position_bytes<STORED>(HEAD_DIM);
constexpr int KEY_LINE = DIM * 2 + 16, VALUE_LINE = PART * 2 + 16; // of a position: eight lines cover all banks
constexpr int NONE_FRESH = -1;

// For wgmma, each 64 dimensions of a tile are lines of 128 bytes, and the piece i of line l lies at i ^ l % 8.
template <bool VALUES> INLINE u32 piece_offset(u32 line, u32 piece) {
    if constexpr (WGMMA) return (piece / 8 * TILE + line) * 128 + (piece ^ line) % 8 * 16;
    return line * (VALUES ? VALUE_LINE : KEY_LINE) + piece * 16;
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Both wait for all but the last PENDING batches: the thread's own, and the whole block's.
template <int PENDING> INLINE void await_own_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
template <int PENDING> INLINE void await_copies() { await_own_copies<PENDING>(), __syncthreads(); }

// Eight dimensions of a position on their way. Those out of sight become zeros, since tensor cores multiply them too,
// and a page may hold anything there.
template <Format FORMAT = STORED> struct Piece {
    static constexpr int BATCH = 1;
    u64 from;
    int size;

    INLINE void fetch(u64 position, int piece) {
        size = HEAD_DIM == PARTS * PART ? 16 : min(max(HEAD_DIM * 2 - piece * 16, 0), 16);
        from = position + (size ? piece * 16 : 0);
    }

    INLINE void land(u32 to, bool in_sight) const { copy_16(to, from, in_sight ? size : 0); }
};

// Codes pass through registers, so many are fetched before the first lands. A part's dimensions past the head's end
// repeat its last ones, and reach no output.
template <> struct Piece<q8_0> {
    static constexpr int BATCH = (WGMMA ? 8 : 16) * PAGE / TILE;
    uint2 codes;
    u16 scale;

    INLINE void fetch(u64 position, int piece) {
        if constexpr (HEAD_DIM != PARTS * PART) piece = min(piece, HEAD_DIM / 8 - 1);
        codes = __ldcg(at<uint2>(position) + piece), scale = __ldcg(at<u16>(position + HEAD_DIM) + piece / 4);
    }

    // A byte under 0x64 is the f16 of 1024 plus that byte.
    INLINE void land(u32 to, bool in_sight) const {
        u32 pairs[4];
        UNROLL for (int i = 0; i < 4; i++) {
            pairs[i] = __byte_perm((i < 2 ? codes.x : codes.y) ^ 0x80808080, 0x64, i % 2 ? 0x4342 : 0x4140);
            asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(0x64806480));
            asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(twice(in_sight ? scale : 0)));
        }
        *(uint4 *)__cvta_shared_to_generic(to) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
};

// One head of one sequence, of which positions [low, high] are in sight.
struct Cache {
    u64 head, page_stride;
    const u32 *pages;
    int first_piece, low, high;

    INLINE Cache(const kerf_cuda_args &args, const kerf_cuda_row &row, int kv_head, int part, int low, int high)
        : head(args.chains[0].past.address + kv_head * (2 * PAGE * POSITION)), page_stride(args.chains[0].past.stride),
          pages(at<u32>(args.step) + row.pages[args.chains[0].cache_group]), first_piece(part * (PART / 8)), low(low),
          high(high) {}

    INLINE u64 page_at(int page, bool values) const {
        return head + pages[page] * page_stride + values * (PAGE * POSITION);
    }

    // A tile's keys or values, but for the positions from `fresh` to `high`.
    template <bool VALUES> INLINE void copy(u32 to, int tile, int fresh = NONE_FRESH) const {
        constexpr int PAGES = TILE / PAGE, PIECES = (VALUES ? PART : DIM) / 8;
        u64 sources[PAGES];
        UNROLL for (int p = 0; p < PAGES; p++) sources[p] =
            page_at(min(max(tile * PAGES + p, low / PAGE), high / PAGE), VALUES);
        constexpr int BATCH = least(Piece<>::BATCH, div_up(PAGE * PIECES, THREADS));
        ROLLED for (u32 first = threadIdx.x; first < PAGE * PIECES; first += BATCH * THREADS) {
            // Where the pieces do not go round, a thread takes its first one again.
            const auto index = [&](int j) {
                const u32 i = first + j / PAGES * THREADS;
                return PAGE * PIECES % (BATCH * THREADS) == 0 || i < PAGE * PIECES ? i : first;
            };
            Piece<> pieces[BATCH * PAGES];
            UNROLL for (int j = 0; j < BATCH * PAGES; j++) pieces[j].fetch(
                sources[j % PAGES] + index(j) / PIECES * POSITION, index(j) % PIECES + VALUES * first_piece);
            UNROLL for (int j = 0; j < BATCH * PAGES; j++) {
                const int line = j % PAGES * PAGE + index(j) / PIECES, position = tile * TILE + line;
                if (fresh == NONE_FRESH || position < fresh || position > high)
                    pieces[j].land(to + piece_offset<VALUES>(line, index(j) % PIECES),
                                   position >= low && position <= high);
            }
        }
    }

    // The keys and values that `copy` left out.
    INLINE void copy_fresh(u32 keys, u32 values, int tile, int fresh) const {
        constexpr u32 PIECES = (DIM + PART) / 8;
        const int first = max(fresh, tile * TILE), count = min(high + 1, (tile + 1) * TILE) - first;
        ROLLED for (int i = threadIdx.x; i < count * (int)PIECES; i += THREADS) {
            const u32 position = first + i / PIECES, is_value = i % PIECES >= DIM / 8;
            const u32 piece = i % PIECES - is_value * (DIM / 8), line = position % TILE;
            const u32 to =
                is_value ? values + piece_offset<true>(line, piece) : keys + piece_offset<false>(line, piece);
            Piece<> own;
            own.fetch(page_at(position / PAGE, is_value) + position % PAGE * POSITION, piece + is_value * first_piece);
            own.land(to, position >= low);
        }
    }
};
