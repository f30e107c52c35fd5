/* Each sub-block gets the scale and offset with the least error, among least-squares fits of several roundings. Those
   are then rounded to multiples of the block's two f16, and the neighbouring multiples are tried too. A value's error
   counts by its magnitude plus the sub-block's root mean square. */
#include <math.h>

#include "base/float16.h"
#include "export/export.h"

enum { BLOCK = 256, WIDTH = 4 };

/* Sums are kept in lanes, so the file is the same whatever the compiler vectorizes. */
typedef float lanes __attribute__((vector_size(WIDTH * 4)));
typedef int32_t mask __attribute__((vector_size(WIDTH * 4)));

typedef struct {
    lanes x[8], weights[8];
    size_t count;    /* of vectors */
    float low, high; /* the range of levels */
} sub_block;

typedef struct {
    float scale, offset; /* value = scale * level + offset */
} line;

static inline float total(lanes v) { return (v[0] + v[1]) + (v[2] + v[3]); }
static inline lanes select_lanes(mask m, lanes yes, lanes no) { return (lanes)((m & (mask)yes) | (~m & (mask)no)); }
static inline float inverse(float scale) { return fabsf(scale) > 0x1p-100F ? 1 / scale : 0; }
static inline int nearest(float x, float low, float high) { return (int)lrintf(KERF_MIN(KERF_MAX(x, low), high)); }

static inline lanes levels_of(const sub_block *s, size_t i, float offset, float inverse_scale) {
    lanes t = (s->x[i] - offset) * inverse_scale;
    t = select_lanes(t > s->low, t, s->low - (lanes){0});
    t = select_lanes(t < s->high, t, s->high - (lanes){0});
    return t + 0x1.8p23F - 0x1.8p23F;
}

static float error_of(const sub_block *s, line l) {
    const float inverse_scale = inverse(l.scale);
    lanes sum = {0};
    for (size_t i = 0; i < s->count; i++) {
        const lanes miss = levels_of(s, i, l.offset, inverse_scale) * l.scale + l.offset - s->x[i];
        sum += s->weights[i] * miss * miss;
    }
    return total(sum);
}

/* The best line through the levels that `l` gives. An offset cannot be positive, and is 0 in a type that has none. */
static line refit(const sub_block *s, line l, bool has_offset) {
    const float inverse_scale = inverse(l.scale);
    lanes w = {0}, wq = {0}, wx = {0}, wqq = {0}, wqx = {0};
    for (size_t i = 0; i < s->count; i++) {
        const lanes q = levels_of(s, i, l.offset, inverse_scale), weighted = s->weights[i] * q;
        w += s->weights[i], wx += s->weights[i] * s->x[i];
        wq += weighted, wqq += weighted * q, wqx += weighted * s->x[i];
    }
    const double n = total(w), q = total(wq), x = total(wx), qq = total(wqq), qx = total(wqx), spread = n * qq - q * q;
    if (has_offset && spread > 1e-4 * n * qq && qq * x - q * qx <= 0)
        return (line){(float)((n * qx - q * x) / spread), (float)((qq * x - q * qx) / spread)};
    return qq > 0 ? (line){(float)(qx / qq), 0} : l;
}

static line fit(sub_block *s, const float *x, bool has_offset) {
    const size_t count = s->count * WIDTH;
    float least = 0, most = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        least = KERF_MIN(least, x[i]), most = KERF_MAX(most, x[i]), squares += x[i] * x[i];
    const float typical = sqrtf(squares / (float)count);
    for (size_t i = 0; i < count; i++)
        s->x[i / WIDTH][i % WIDTH] = x[i], s->weights[i / WIDTH][i % WIDTH] = typical + fabsf(x[i]);
    /* With no offset, the largest magnitude takes the negative end, which is the longer. */
    const float span = has_offset      ? most - least
                       : -least > most ? -least
                                       : -most,
                steps = has_offset ? s->high : -s->low;
    line best = {span / steps, has_offset ? least : 0};
    float least_error = error_of(s, best);
    for (int trial = -6; trial <= 8; trial++) {
        const line start = trial > 6 ? best : (line){span / (steps + 0.17F * (float)trial), has_offset ? least : 0};
        const line next = refit(s, start, has_offset);
        const float error = error_of(s, next);
        if (error < least_error) best = next, least_error = error;
    }
    return best;
}

static void round_sub_block(kerf_block *out, const kerf_dtype_info *info, size_t at, const sub_block *s, line wanted) {
    const float d = kerf_f16_to_f32(out->d), dmin = kerf_f16_to_f32(out->dmin);
    const int reach = info->has_min ? 1 : 0;
    const int scale =
        info->has_min ? nearest(wanted.scale * inverse(d), 1, 62) : nearest(wanted.scale * inverse(d), -127, 126);
    const int min = info->has_min ? nearest(-wanted.offset * inverse(dmin), 1, 62) : 0;
    line best = {0};
    float least_error = INFINITY;
    for (int a = scale - 1; a <= scale + 1; a++)
        for (int b = min - reach; b <= min + reach; b++) {
            const line l = {d * (float)a, -dmin * (float)b};
            const float error = error_of(s, l);
            if (error < least_error)
                best = l, least_error = error, out->scales[at] = (int8_t)a, out->mins[at] = (uint8_t)b;
        }
    for (size_t i = 0; i < s->count; i++) {
        const lanes codes = levels_of(s, i, best.offset, inverse(best.scale)) - s->low;
        for (size_t j = 0; j < WIDTH; j++) out->codes[(at * s->count + i) * WIDTH + j] = (uint8_t)codes[j];
    }
}

static void search(kerf_block *out, const kerf_dtype_info *info, const float *x) {
    const size_t count = BLOCK / info->sub_block;
    const float low = -(float)info->zero_code;
    sub_block parts[16];
    line lines[16];
    float peak = 0, deepest = 0;
    for (size_t s = 0; s < count; s++) {
        parts[s].count = info->sub_block / WIDTH, parts[s].low = low,
        parts[s].high = low + (float)((1U << info->bits) - 1);
        lines[s] = fit(&parts[s], x + s * info->sub_block, info->has_min);
        if (fabsf(lines[s].scale) > fabsf(peak)) peak = lines[s].scale;
        deepest = KERF_MAX(deepest, -lines[s].offset);
    }
    out->d = kerf_f32_to_f16(peak / (info->has_min ? 63.0F : -128.0F)), out->dmin = kerf_f32_to_f16(deepest / 63);
    for (size_t s = 0; s < count; s++) round_sub_block(out, info, s, &parts[s], lines[s]);
}

/* The inverse of dtype.c's `add_fields`: bits from `below` up, of 8 / bits runs of codes, go into `run` bytes. */
static void store_fields(uint8_t *bytes, const uint8_t *codes, size_t run, unsigned bits, unsigned below) {
    memset(bytes, 0, run);
    for (size_t field = 0; field < 8 / bits; field++)
        for (size_t i = 0; i < run; i++)
            bytes[i] |= (uint8_t)((codes[field * run + i] >> below & ((1U << bits) - 1)) << field * bits);
}

static void store_q6_k(uint8_t *out, const kerf_block *block) {
    for (size_t half = 0; half < 2; half++) {
        store_fields(out + 64 * half, block->codes + 128 * half, 64, 4, 0);
        store_fields(out + 128 + 32 * half, block->codes + 128 * half, 32, 2, 4);
    }
    memcpy(out + 192, block->scales, 16);
    memcpy(out + 208, &block->d, sizeof block->d);
}

static void store_with_mins(uint8_t *out, const kerf_dtype_info *info, const kerf_block *block) {
    memcpy(out, &block->d, sizeof block->d);
    memcpy(out + 2, &block->dmin, sizeof block->dmin);
    for (size_t s = 0; s < 4; s++) {
        const unsigned scale = (uint8_t)block->scales[4 + s], min = block->mins[4 + s];
        out[4 + s] = (uint8_t)((uint8_t)block->scales[s] | scale >> 4 << 6);
        out[8 + s] = (uint8_t)(block->mins[s] | min >> 4 << 6);
        out[12 + s] = (uint8_t)((scale & 15) | min << 4);
    }
    if (info->bits == 5) store_fields(out + 16, block->codes, 32, 1, 4);
    for (size_t quarter = 0; quarter < 4; quarter++)
        store_fields(out + info->bytes - 128 + 32 * quarter, block->codes + 64 * quarter, 32, 4, 0);
}

void kerf_k_quant_encode(uint8_t *out, kerf_dtype type, const float *values, size_t count) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    for (size_t at = 0; at < count; at += BLOCK, out += info->bytes) {
        kerf_block block = {0};
        search(&block, info, values + at);
        if (info->has_min)
            store_with_mins(out, info, &block);
        else
            store_q6_k(out, &block);
    }
}
