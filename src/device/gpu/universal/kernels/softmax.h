// What attention's two passes share. Where blocks share a row's segments, each leaves a partial result for the second
// pass: the weighted values, then the highest score and the weights' sum. Constants: ALL_HEADS, HEAD_DIM, SINKS and
// LATENT, under which stripes take the place of segments.
#include "step.h"

#define SEGMENT uint(KERF_GRID_SEGMENT)
#define LATENT_STRIPES uint(KERF_GRID_LATENT_STRIPES)
#define PARTIAL_FLOATS (HEAD_DIM + 2u)

INLINE uint first_seen(uint position) {
    return args.window != 0u && position >= args.window ? position + 1u - args.window : 0u;
}

INLINE uint partials_seen(uint position) {
    if (LATENT != 0) return min(position / KERF_GRID_PAGE + 1u, LATENT_STRIPES);
    return position / SEGMENT - first_seen(position) / SEGMENT + 1u;
}

// The most that any row sees.
INLINE uint partials_each() {
    const uint segments = step_word(KERF_STEP_SEGMENTS);
    if (LATENT != 0) return partials_seen(segments * SEGMENT - 1u);
    return args.window != 0u ? min(segments, div_up(args.window, SEGMENT) + 1u) : segments;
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
    if (LATENT != 0) return floored(fused(added, joined.fresh, so_far * joined.old));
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
