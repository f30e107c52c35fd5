// What attention's two passes share. Where blocks share a row's segments, each leaves a partial result for the second
// pass: the weighted values, then the highest score and the weights' sum. Constants: ALL_HEADS, HEAD_DIM, SINKS,
// BIDIRECTIONAL, and GATHERED, under which stripes take the place of segments.
#define AWAITS_INPUTS
#define SQUARES ((HEAD_DIM + 31u) / 32u)
#include "store.h"

#define SEGMENT uint(KERF_GRID_SEGMENT)
#define GATHERED_STRIPES uint(KERF_GRID_STRIPES)
#define PARTIAL_FLOATS (HEAD_DIM + 2u)

INLINE uint first_seen(uint position) {
    return args.window != 0u && position >= args.window ? position + 1u - args.window : 0u;
}

// In a gathered cache. With an index, blocks have `args.unit` positions, and `args.top_k` complete ones are seen.
INLINE uint count_seen(uint position) {
    const uint complete = args.unit != 0u ? (position + 1u) / args.unit : 0u;
    return position + 1u - (complete - min(complete, args.top_k)) * args.unit;
}

INLINE uint last_seen(uint row) { return row_word(row, BIDIRECTIONAL != 0 ? KERF_ROW_LAST_SEEN : KERF_ROW_POSITION); }

INLINE uint partials_seen(uint row) {
    const uint position = row_word(row, KERF_ROW_POSITION);
    if (GATHERED != 0) return min(div_up(count_seen(position), 32u), GATHERED_STRIPES);
    return last_seen(row) / SEGMENT - first_seen(position) / SEGMENT + 1u;
}

// The most that any row sees.
INLINE uint partials_each() {
    const uint segments = step_word(KERF_STEP_SEGMENTS);
    if (GATHERED != 0) return min(segments * SEGMENT / 32u, GATHERED_STRIPES);
    return args.window != 0u && BIDIRECTIONAL == 0 ? min(segments, div_up(args.window, SEGMENT) + 1u) : segments;
}

INLINE bool partials_pay() {
    const uint room = KERF_GRID_PARTIALS / (ALL_HEADS * PARTIAL_FLOATS) / step_word(KERF_STEP_ROWS);
    return partials_each() > 1u && partials_each() <= room;
}

INLINE uint64_t partial_at(uint row, uint head, uint index) {
    return args.operand + 4u * PARTIAL_FLOATS * ((row * ALL_HEADS + head) * partials_each() + index);
}

// The segments joined so far, and the factors of the old values and of the last segment's.
struct Joined {
    float highest, total, old, fresh;
};

INLINE Joined joined_with(Joined before, float highest, float total, bool is_first) {
    Joined after;
    after.highest = is_first ? highest : higher(before.highest, highest);
    after.old = is_first ? 0.0f : exp_of(before.highest - after.highest);
    after.fresh = is_first ? 1.0f : exp_of(highest - after.highest);
    after.total = is_first ? total : fused(total, after.fresh, before.total * after.old);
    return after;
}

INLINE float joined_value(Joined joined, float so_far, float added) {
    if (GATHERED != 0) return floored(fused(added, joined.fresh, so_far * joined.old));
    return fused(added, joined.fresh, floored(so_far * joined.old));
}

// A sink is joined like a last segment, whose values are zero.
INLINE float normalizer(Joined joined, uint head) {
#if SINKS
    const float sink = float_at(args.weights[0], head), highest = higher(joined.highest, sink);
    const float old = exp_of(joined.highest - highest);
    return divide(old, fused(joined.total, old, exp_of(sink - highest)));
#else
    return divide(1.0f, joined.total);
#endif
}
