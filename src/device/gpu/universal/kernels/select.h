// A block selects the `args.top_k` blocks of one row. No score is negative, so their bits are in their order: the
// lowest score that stays is found a byte at a time. Scores past the first KEPT are computed again for each pass.
// Constants: HEADS, KEY_DIM, and those of cache.h. The index keys start at the square `args.offset`.
#include "step.h"

#define KEY_SQUARES ((KEY_DIM + 31u) / 32u)
#define KEPT 3072u
#define MASKS (THREADS / 32u)

SHARED float queries[HEADS * KEY_SQUARES * 32u];
SHARED uint kept[KEPT];
SHARED uint counts[THREADS];   // of each value of a byte
SHARED uint masks[2u * MASKS]; // of the threads whose block scores higher than the lowest, and then the same
SHARED uint is_spoiled;

#include "keys.h"

INLINE uint bits_of_block(uint row, uint block, bool is_first) {
    if (block < KEPT && !is_first) return kept[block];
    const uint position = (block + 1u) * args.unit - 1u;
    const uint64_t key = side_row(page_of(row, position)) + args.offset * SQUARE_BYTES;
    float sum = 0.0f;
    ROLLED for (uint head = 0u; head < HEADS; head++) {
        const float own = score(key, position % KERF_GRID_PAGE, head);
        sum += own < 0.0f ? 0.0f : own;
    }
    if (is_nan(sum)) atomicOr(ATOMIC(is_spoiled), 1u);
    if (block < KEPT) kept[block] = bits_of(sum);
    return bits_of(sum);
}

// The lowest score that stays, and how many blocks with that very score do.
struct Cut {
    uint bits, ties;
};

INLINE Cut find_cut(uint row, uint complete) {
    Cut cut;
    cut.bits = 0u, cut.ties = args.top_k;
    for (uint shift = 24u; shift < 32u; shift -= 8u) {
        counts[THREAD] = 0u;
        barrier();
        for (uint block = THREAD; block < complete; block += THREADS) {
            const uint bits = bits_of_block(row, block, shift == 24u) >> shift;
            if (bits >> 8 == cut.bits) atomicAdd(ATOMIC(counts[bits & 255u]), 1u);
        }
        barrier();
        uint digit = 255u;
        for (; digit > 0u && counts[digit] < cut.ties; digit--) cut.ties -= counts[digit];
        cut.bits = cut.bits << 8 | digit;
        barrier();
    }
    return cut;
}

// Of the threads before `end`.
INLINE uint count_marked(uint which, uint end) {
    uint count = 0u;
    for (uint i = 0u; 32u * i < end; i++)
        count += uint(bitCount(masks[which * MASKS + i] << (32u - min(end - 32u * i, 32u))));
    return count;
}

INLINE void list_blocks(uint row, uint complete, Cut cut) {
    uint above = 0u, tied = 0u;
    for (uint block = THREAD; block - THREAD < complete; block += THREADS) {
        if (THREAD < 2u * MASKS) masks[THREAD] = 0u;
        barrier();
        const uint bits = bits_of_block(row, min(block, complete - 1u), false), mark = 1u << THREAD % 32u;
        const bool is_marked = block < complete && bits >= cut.bits;
        if (is_marked) atomicOr(ATOMIC(masks[(bits == cut.bits ? MASKS : 0u) + THREAD / 32u]), mark);
        barrier();
        const uint ties = tied + count_marked(1u, THREAD);
        if (is_marked && (bits > cut.bits || ties < cut.ties))
            set_float(y_row(row), above + count_marked(0u, THREAD) + min(ties, cut.ties), float(block));
        above += count_marked(0u, THREADS), tied += count_marked(1u, THREADS);
        barrier();
    }
}

KERNEL {
    const uint row = BLOCK_Y;
    if (row >= step_word(KERF_STEP_ROWS)) return;
    const uint complete = (row_word(row, KERF_ROW_POSITION) + 1u) / args.unit;
    if (complete > args.top_k) {
        if (THREAD == 0u) is_spoiled = 0u;
        for (uint i = THREAD; i < HEADS * KEY_SQUARES * 32u; i += THREADS) {
            const uint head = i / (KEY_SQUARES * 32u), d = i % (KEY_SQUARES * 32u);
            queries[i] = d < KEY_DIM ? floored(float_at(x_row(row), head * KEY_DIM + d)) : 0.0f;
        }
        const Cut cut = find_cut(row, complete);
        if (is_spoiled == 0u) {
            list_blocks(row, complete, cut);
            return;
        }
    }
    for (uint i = THREAD; i < args.top_k; i += THREADS)
        set_float(y_row(row), i, complete > args.top_k ? NOT_A_NUMBER : float(i));
}
