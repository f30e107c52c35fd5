// A chain along a row that starts with no matmul. A block takes `args.unit` columns of one row: what a norm covers, a
// head of a cache, or just a share. A thread loads EACH columns of a chunk at once.
// Constants: SOURCE, EACH, ROTATES, those of store.h, POOLING for a pool, and for a table those of weights.h.
#define AWAITS_INPUTS
#define CHUNK (EACH * THREADS)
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
#define FROM_TYPES 9
#define FROM_POOL 10
#define FROM_RMS_NORM 11
#define FROM_LAYER_NORM 12

#if SOURCE == FROM_TOKENS || SOURCE == FROM_POSITIONS || SOURCE == FROM_TYPES
#include "weights.h"
#endif

struct Norm {
    float mean, inverse;
};

#if SOURCE >= FROM_RMS_NORM
#if IS_STAGED
#define centred staged
#else
SHARED float centred[CHUNK];
#endif

// Terms of a stripe that are unrolled. When decoding, the code comes from memory, and that takes longer than running
// it.
#define AT_ONCE (CHUNK % (32u * STRIPES) == 0u ? 32u : THREADS / STRIPES)

// The mean of x - centre, or of its square. All threads load, and one adds up each stripe. Zeros fill the last chunk.
INLINE float mean_of(uint64_t x, float centre, bool squared) {
    float sum = 0.0f;
    for (uint start = 0u; start < args.unit; start += CHUNK) {
        UNROLL_ON_CARDS for (uint i = THREAD, n = 0u; n < EACH; n++, i += THREADS) {
            const float v = float_at(x, min(start + i, args.unit - 1u)) - centre;
            centred[i] = start + i < args.unit ? v : 0.0f;
        }
        barrier();
        if (THREAD < STRIPES) {
            ROLLED for (uint done = 0u; done < CHUNK; done += STRIPES * AT_ONCE) {
                UNROLL_ON_CARDS for (uint i = 0u; i < STRIPES * AT_ONCE; i += STRIPES) {
                    const float v = centred[done + THREAD + i];
                    sum = squared ? fused(v, v, sum) : sum + v;
                }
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

INLINE uint64_t body_row(uint row) {
    return row_at(step_address(KERF_STEP_BODY_OUTPUT), step_word(KERF_STEP_BODY_STRIDE), row);
}

#if SOURCE == FROM_POOL
#define POOL_FIRST 0
#define POOL_LAST 1
#define POOL_MEAN 2
#define POOL_MAX 3

INLINE float pooled(uint first, uint count, uint column) {
    float y = float_at(body_row(POOLING == POOL_LAST ? first + count - 1u : first), column);
    for (uint i = 1u; POOLING >= POOL_MEAN && i < count; i++) {
        const float x = float_at(body_row(first + i), column);
        y = POOLING == POOL_MEAN ? floored(y + x) : x > y || is_nan(x) ? x : y;
    }
    return POOLING == POOL_MEAN ? floored(y * divide(1.0f, float(count))) : y;
}
#endif

INLINE float source_at(uint row, uint first, uint column, Norm norm) {
#if SOURCE == FROM_ROWS
    return float_at(x_row(row), column);
#elif SOURCE == FROM_BODY
    return float_at(body_row(row_word(row, KERF_ROW_TOKEN)), column);
#elif SOURCE == FROM_POOL
    return pooled(row_word(row, KERF_ROW_TOKEN), row_word(row, KERF_ROW_SPAN_END), column);
#elif SOURCE == FROM_ANGLES
    const uint angles = step_word(KERF_STEP_ANGLES) + row * step_word(KERF_STEP_ANGLE_COUNT);
    return float_of(step_word(angles + args.offset + column));
#elif SOURCE == FROM_TOKENS || SOURCE == FROM_POSITIONS || SOURCE == FROM_TYPES
    const uint entry = SOURCE == FROM_TOKENS  ? token_of(row)
                       : SOURCE == FROM_TYPES ? min(row_word(row, KERF_ROW_TYPE), args.top_k - 1u)
                                              : row_word(row, KERF_ROW_POSITION);
    return floored(weight_at(tile_at(args.weights[0], args.width, entry / 32u), entry % 32u, column));
#elif SOURCE == FROM_REPEAT
    return float_at(x_row(row), column / (args.offset * args.top_k) * args.offset + column % args.offset);
#elif SOURCE == FROM_ORDER
    if (args.top_k == 0u) return float_at(x_row(row), uint(float_at(args.weights[0], column)));
    const uint cols = args.width / args.top_k, choice = column / cols;
    const uint place = uint(float_at(side_row(row), choice)) * cols + column % cols;
    return float_at(x_row(row), choice * args.offset + uint(float_at(args.weights[0], place)));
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
    const uint pairs = args.columns / 2u, within = column % args.head_dim, turned = min(within, args.columns - 1u);
    const bool is_first = turned < pairs;
    const uint pair = is_first ? turned : turned - pairs;
    const float other = source_at(row, first, is_first ? column + pairs : column - pairs, norm);
    const float straight = own * float_at(operand_row(row), pair);
    const float crossed = other * float_at(operand_row(row), pairs + pair);
    return within >= args.columns ? own : floored(is_first ? straight - crossed : straight + crossed);
#else
    return after_op(own, row, column);
#endif
}

KERNEL {
    const uint row = BLOCK_Y, first = BLOCK_X * args.unit, end = min(first + args.unit, args.width);
    if (row >= step_word(KERF_STEP_ROWS)) return;
    if (SOURCE >= FROM_RMS_NORM && THREAD == 0u && row == 0u) prefetch(args.weights[0], div_up(args.unit, 4u) * 16u);
    await_inputs();
    const Norm norm = measure(row, first);
    for (uint start = first; start < end; start += CHUNK) {
        const uint count = min(CHUNK, end - start), blocks = div_up(count, 32u);
        float values[EACH];
        UNROLL_ON_CARDS for (uint n = 0u; n < EACH; n++) values[n] =
            value_at(row, first, start + min(n * THREADS + THREAD, count - 1u), norm);
        UNROLL_ON_CARDS for (uint n = 0u, i = THREAD; n < EACH; n++, i += THREADS)
            put(i, row, start + i, values[n], i < count);
#if IS_STAGED
        barrier();
        if (THREAD < blocks) store_block(THREAD, row, start + 32u * THREAD);
        barrier();
#endif
    }
}
