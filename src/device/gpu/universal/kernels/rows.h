// A chain along a row that starts with no matmul. A block takes `args.unit` columns of one row: what a norm covers, a
// head of a cache, or just a share. Constants: SOURCE, ROTATES, those of store.h, and for a table those of weights.h.
#define CHUNK 2048u
#define STAGED_BLOCKS (CHUNK / 32u)
#define STRIPE_SETS 1u
#include "store.h"

#include "stripes.h"

#define FROM_ROWS 0
#define FROM_BODY 1
#define FROM_ANGLES 2
#define FROM_TOKENS 3
#define FROM_POSITIONS 4
#define FROM_EXPERTS 5
#define FROM_REPEAT 6
#define FROM_MEAN 7
#define FROM_ORDER 8
#define FROM_RMS_NORM 9
#define FROM_LAYER_NORM 10

#if SOURCE == FROM_TOKENS || SOURCE == FROM_POSITIONS
#include "weights.h"
#endif

struct Norm {
    float mean, inverse;
};

#if SOURCE >= FROM_RMS_NORM
SHARED float centred[CHUNK];

// The mean of x - centre, or of its square. All threads load, and one adds up each stripe.
INLINE float mean_of(uint64_t x, float centre, bool squared) {
    float sum = 0.0f;
    for (uint start = 0u; start < args.unit; start += CHUNK) {
        const uint count = min(CHUNK, args.unit - start);
        for (uint i = THREAD; i < count; i += THREADS) centred[i] = float_at(x, start + i) - centre;
        barrier();
        if (THREAD < STRIPES) {
            for (uint i = THREAD; i < count; i += STRIPES) {
                const float v = centred[i];
                sum = squared ? fused(v, v, sum) : sum + v;
            }
            stripes[THREAD] = sum;
        }
        barrier();
    }
    return divide(join_stripes(0u), float(args.unit));
}
#endif

INLINE Norm measure(uint row, uint first) {
    Norm norm;
    norm.mean = 0.0f, norm.inverse = 1.0f;
#if SOURCE == FROM_LAYER_NORM
    norm.mean = floored(mean_of(x_row(row) + 4u * first, 0.0f, false));
#endif
#if SOURCE >= FROM_RMS_NORM
    norm.inverse = divide(1.0f, square_root(mean_of(x_row(row) + 4u * first, norm.mean, true) + args.number));
#endif
    return norm;
}

INLINE float source_at(uint row, uint first, uint column, Norm norm) {
#if SOURCE == FROM_ROWS
    return float_at(x_row(row), column);
#elif SOURCE == FROM_BODY
    const uint stride = step_word(KERF_STEP_BODY_STRIDE);
    return float_at(row_at(step_address(KERF_STEP_BODY_OUTPUT), stride, row_word(row, KERF_ROW_TOKEN)), column);
#elif SOURCE == FROM_ANGLES
    const uint angles = step_word(KERF_STEP_ANGLES) + row * step_word(KERF_STEP_ANGLE_COUNT);
    return float_of(step_word(angles + args.offset + column));
#elif SOURCE == FROM_TOKENS || SOURCE == FROM_POSITIONS
    const uint entry = SOURCE == FROM_TOKENS ? token_of(row) : row_word(row, KERF_ROW_POSITION);
    return floored(weight_at(tile_at(args.weights[0], args.width, entry / 32u), entry % 32u, column));
#elif SOURCE == FROM_REPEAT
    return float_at(x_row(row), column / (args.offset * args.top_k) * args.offset + column % args.offset);
#elif SOURCE == FROM_ORDER
    return float_at(x_row(row), uint(float_at(args.weights[0], column)));
#elif SOURCE == FROM_MEAN
    float sum = 0.0f;
    for (uint i = 0u; i < args.top_k; i++) sum += float_at(x_row(row), i * args.width + column);
    return floored(divide(sum, float(args.top_k)));
#elif SOURCE == FROM_EXPERTS
    float sum = 0.0f;
    for (uint i = 0u; i < args.top_k; i++) {
        const float weight = floored(float_at(side_row(row), args.top_k + i));
        sum = floored(sum + floored(float_at(x_row(row), i * args.width + column) * weight));
    }
    return sum;
#else
    const float normal = (float_at(x_row(row), column) - norm.mean) * norm.inverse;
    const float gain = float_at(args.weights[0], column - first);
    if (SOURCE == FROM_RMS_NORM) return floored(normal * gain);
    return floored(fused(normal, gain, floored(float_at(args.weights[1], column - first))));
#endif
}

// A rope computes its partner's source again, which needs no barrier.
INLINE float value_at(uint row, uint first, uint column, Norm norm) {
    const float own = source_at(row, first, column, norm);
#if ROTATES
    const uint pairs = args.columns / 2u, within = column % args.head_dim;
    if (within >= args.columns) return own;
    const bool is_first = within < pairs;
    const uint pair = is_first ? within : within - pairs;
    const float other = source_at(row, first, is_first ? column + pairs : column - pairs, norm);
    const float straight = own * float_at(operand_row(row), pair);
    const float crossed = other * float_at(operand_row(row), pairs + pair);
    return floored(is_first ? straight - crossed : straight + crossed);
#else
    return after_op(own, row, column);
#endif
}

KERNEL {
    const uint row = BLOCK_Y, first = BLOCK_X * args.unit, end = min(first + args.unit, args.width);
    if (row >= step_word(KERF_STEP_ROWS)) return;
    const Norm norm = measure(row, first);
    for (uint start = first; start < end; start += CHUNK) {
        const uint count = min(CHUNK, end - start), blocks = div_up(count, 32u);
        for (uint i = THREAD; i < 32u * blocks; i += THREADS)
            put(i, row, start + i, value_at(row, first, start + min(i, count - 1u), norm), i < count);
#if IS_STAGED
        barrier();
        if (THREAD < blocks) store_block(THREAD, row, start + 32u * THREAD);
        barrier();
#endif
    }
}
