// Reading a step's table, and rows of f32.
#ifndef STEP_H
#define STEP_H
#include "exact.h"

INLINE uint step_word(uint index) { return load_word(args.step + 4u * index); }
INLINE uint row_word(uint row, uint field) { return step_word(KERF_STEP_WORDS + row * KERF_ROW_WORDS + field); }
INLINE uint64_t step_address(uint index) { return uint64_t(step_word(index)) | uint64_t(step_word(index + 1u)) << 32; }

INLINE uint token_of(uint row) {
    const uint64_t drawn = step_address(KERF_STEP_TOKENS);
    return drawn != 0u ? load_word(drawn + 4u * row) : row_word(row, KERF_ROW_TOKEN);
}

INLINE uint page_of(uint row, uint position) {
    return step_word(row_word(row, KERF_ROW_PAGES + args.group) + position / KERF_GRID_PAGE);
}

INLINE uint64_t row_at(uint64_t first, uint stride, uint row) { return first + uint64_t(stride) * row; }
INLINE float float_at(uint64_t row, uint column) { return float_of(load_word(row + 4u * column)); }
INLINE void set_float(uint64_t row, uint column, float value) { store_word(row + 4u * column, bits_of(value)); }

INLINE uint64_t x_row(uint row) { return row_at(args.x, args.x_stride, row); }
INLINE uint64_t y_row(uint row) { return row_at(args.y, args.y_stride, row); }
INLINE uint64_t operand_row(uint row) { return row_at(args.operand, args.operand_stride, row); }
INLINE uint64_t side_row(uint row) { return row_at(args.side, args.side_stride, row); }

struct Span {
    uint first_row, rows, position, source, replay, target, settled, snapshots;
};

// At position 0 nothing waits.
INLINE Span span_of(uint index) {
    const uint at = step_word(KERF_STEP_SPANS) + index * KERF_SPAN_WORDS;
    Span span;
    span.first_row = step_word(at + KERF_SPAN_FIRST_ROW), span.rows = step_word(at + KERF_SPAN_ROWS);
    span.position = step_word(at + KERF_SPAN_POSITION), span.source = step_word(at + KERF_SPAN_SOURCE);
    span.replay = step_word(at + KERF_SPAN_REPLAY), span.target = step_word(at + KERF_SPAN_TARGET);
    span.settled = step_word(at + KERF_SPAN_SETTLED), span.snapshots = step_word(at + KERF_SPAN_SNAPSHOTS);
    return span;
}

// Whether a slot gets the state after row t of the span, and which.
INLINE bool is_kept(Span span, uint t) { return t + 1u == span.settled || span.snapshots != 0u; }
INLINE uint keeper_of(Span span, uint t) {
    return t + 1u == span.settled ? span.target : step_word(span.snapshots + t);
}

#endif
