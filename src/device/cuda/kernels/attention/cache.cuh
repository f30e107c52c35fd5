// Bringing tiles of a KV cache into shared memory. A block takes all of a key, and PART dimensions of a value: the
// widest heads would fit neither there nor in registers, so their outputs are shared among blocks.
// Constants: STORED, HEAD_DIM, PART, TILE, WGMMA, and the THREADS that copy.
#pragma once
#include "pieces.cuh"

constexpr int DIM = round_up(HEAD_DIM, 16), PARTS = div_up(DIM, PART), POSITION = position_bytes<STORED>(HEAD_DIM);
constexpr int KEY_LINE = DIM * 2 + 16, VALUE_LINE = PART * 2 + 16; // of a position: eight lines cover all banks
constexpr int NONE_FRESH = -1;

// For wgmma, each 64 dimensions of a tile are lines of 128 bytes, and the piece i of line l lies at i ^ l % 8.
template <bool VALUES> INLINE u32 piece_offset(u32 line, u32 piece) {
    if constexpr (WGMMA) return (piece / 8 * TILE + line) * 128 + (piece ^ line) % 8 * 16;
    return line * (VALUES ? VALUE_LINE : KEY_LINE) + piece * 16;
}

using HeadPiece = Piece<HEAD_DIM, HEAD_DIM != PARTS * PART>;

// One head of one sequence, of which positions [low, high] are in sight.
struct Cache {
    u64 head, page_stride;
    const u32 *pages;
    int first_piece, low, high;
    u32 last_page; // is looked up early, since fresh keys are copied when the launch has no time to lose

    INLINE Cache(const kerf_cuda_args &args, const kerf_cuda_row &row, int kv_head, int part, int low, int high)
        : head(args.chains[0].past.address + kv_head * (2 * PAGE * POSITION)), page_stride(args.chains[0].past.stride),
          pages(at<u32>(args.step) + row.pages[args.chains[0].cache_group]), first_piece(part * (PART / 8)), low(low),
          high(high), last_page(pages[high / PAGE]) {}

    INLINE u64 page_at(int page, bool values) const {
        return head + pages[page] * page_stride + values * (PAGE * POSITION);
    }

    // A tile's keys or values, but for the positions from `fresh` to `high`.
    template <bool VALUES> INLINE void copy(u32 to, int tile, int fresh = NONE_FRESH) const {
        constexpr int PAGES = TILE / PAGE, PIECES = (VALUES ? PART : DIM) / 8;
        u64 sources[PAGES];
        UNROLL for (int p = 0; p < PAGES; p++) sources[p] =
            page_at(min(max(tile * PAGES + p, low / PAGE), high / PAGE), VALUES);
        constexpr int BATCH = least(IS_CODED ? (WGMMA ? 8 : 16) / PAGES : 1, div_up(PAGE * PIECES, THREADS));
        ROLLED for (u32 first = threadIdx.x; first < PAGE * PIECES; first += BATCH * THREADS) {
            // Where the pieces do not go round, a thread takes its first one again.
            const auto index = [&](int j) {
                const u32 i = first + j / PAGES * THREADS;
                return PAGE * PIECES % (BATCH * THREADS) == 0 || i < PAGE * PIECES ? i : first;
            };
            HeadPiece pieces[BATCH * PAGES];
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
            HeadPiece own;
            const u32 page = position / PAGE == high / PAGE ? last_page : pages[position / PAGE];
            own.fetch(head + page * page_stride + (is_value * PAGE + position % PAGE) * POSITION,
                      piece + is_value * first_piece);
            own.land(to, position >= low);
        }
    }
};
