/* Attention over paged keys and values: the softmax of each segment, and the joining of segments. With
   KERF_BF16_ATTENTION it is that of the lever bf16_attention. */
#ifdef KERF_BF16_ATTENTION
#include "device/cpu/kernels/bf16_squares.h"
#else
#include "device/cpu/kernels/squares.h"

enum { QUERY_TILE = MOST_QUERIES };

#define KERNEL(type, queries) \
    static void type##_##queries(const square_matmul *m) { multiply_lines(m, KERF_##type, queries); }
#define KERNELS(t) KERNEL(t, 1) KERNEL(t, 2) KERNEL(t, 3) KERNEL(t, 4) KERNEL(t, 5) KERNEL(t, 6)
#define KERNEL_ROW(t) [KERF_##t] = {t##_1, t##_2, t##_3, t##_4, t##_5, t##_6},
KV_TYPES(KERNELS)

static void multiply_squares(const square_matmul *m, kerf_dtype type, size_t queries) {
    static void (*const kernels[][MOST_QUERIES])(const square_matmul *) = {KV_TYPES(KERNEL_ROW)};
    kernels[type][queries - 1](m);
}

#define multiply_own_lines multiply_squares
INLINE void store_operand(float *line, size_t lane, vf x) { vf_store(line + lane, x); }
INLINE void begin_squares(void) {}
INLINE void end_squares(void) {}
#endif

typedef void (*square_kernel)(const square_matmul *m, kerf_dtype type, size_t queries);

enum { HIGHEST = 0, TOTAL = 1 }; /* after a partial result's values */

/* Scores, and then the weights made of them, lie as [page of the segment][query of the tile][position]. */
INLINE float *score_at(float *scores, size_t position) {
    const size_t page = position % KERF_SEGMENT / KERF_PAGE_POSITIONS;
    return scores + page * QUERY_TILE * KERF_PAGE_POSITIONS + position % KERF_PAGE_POSITIONS;
}

/* The scratch memory's parts. Queries lie as [square][query][dimension]. */
typedef struct {
    float *queries, *scores, *joined, *tile;
    uint8_t *paired;              /* under bf16_attention, a segment's squares as [keys, values][page][square] */
    size_t count, stride, values; /* queries; floats of a partial result; those before its summary */
} workspace;

typedef struct {
    uint32_t first, end;
} range;

static range whole_pages(range positions) {
    return (range){positions.first / KERF_PAGE_POSITIONS * KERF_PAGE_POSITIONS,
                   (uint32_t)kerf_round_up(positions.end, KERF_PAGE_POSITIONS)};
}

/* The positions of a segment that a query sees; first >= end if none. Queries are numbered by token, then head. */
static range seen_by(const kerf_attention *a, size_t query, uint32_t segment) {
    const uint32_t position = a->position + (uint32_t)query / a->heads, start = segment * KERF_SEGMENT;
    const uint32_t end = KERF_MAX(position + 1, a->seen_end);
    return (range){KERF_MAX(kerf_first_seen(position, a->window), start), KERF_MIN(end, start + KERF_SEGMENT)};
}

static range segments_seen(const kerf_attention *a) {
    return (range){kerf_first_seen(a->position, a->window) / KERF_SEGMENT,
                   (KERF_MAX(a->position + a->tokens, a->seen_end) - 1) / KERF_SEGMENT + 1};
}

/* The queries that see some of a segment. */
static range queries_in(const kerf_attention *a, uint32_t segment) {
    const uint64_t start = (uint64_t)segment * KERF_SEGMENT, stop = (uint64_t)a->position + a->tokens;
    const uint64_t end = a->window ? KERF_MIN(start + KERF_SEGMENT + a->window - 1, stop) : stop;
    return (range){a->seen_end ? 0 : (uint32_t)(KERF_MAX(start, a->position) - a->position) * a->heads,
                   (uint32_t)(end - a->position) * a->heads};
}

static const uint8_t *keys_at(const kerf_attention *a, uint32_t position) {
    return a->keys + a->pages[position / KERF_PAGE_POSITIONS] * a->page_bytes;
}

#ifdef KERF_BF16_ATTENTION
enum { TAKES_WHOLE_PAGES = true };

INLINE vf as_query(vf x) { return vf_round_bf16(x); }
INLINE vf as_weight(vf x) { return quickly_rounded(x); }
INLINE size_t operand_square_bytes(kerf_dtype type) { return (void)type, PAIRED_BYTES; }

static uint8_t *squares_at(const kerf_attention *a, const workspace *w, uint32_t position, bool is_key) {
    const size_t page = !is_key * SEGMENT_PAGES + position % KERF_SEGMENT / KERF_PAGE_POSITIONS;
    return w->paired + page * kerf_div_up(a->head_dim, KERF_SQUARE) * PAIRED_BYTES;
}

/* All the queries that see a segment share one copy of it. */
static void prepare_squares(const kerf_attention *a, const workspace *w, range positions, bool is_key) {
    const size_t squares = w->values / KERF_SQUARE, square_bytes = kerf_kv_square_bytes(a->type);
    for (uint32_t at = whole_pages(positions).first; at < positions.end; at += KERF_PAGE_POSITIONS) {
        uint8_t *to = squares_at(a, w, at, is_key);
        const uint8_t *from = keys_at(a, at) + !is_key * squares * square_bytes;
        for (size_t s = 0; s < squares; s++)
            pair_square(to + s * PAIRED_BYTES, from + s * square_bytes, a->type, is_key);
    }
}
#else
enum { TAKES_WHOLE_PAGES = false };

INLINE vf as_query(vf x) { return x; }
INLINE vf as_weight(vf x) { return x; }
INLINE size_t operand_square_bytes(kerf_dtype type) { return kerf_kv_square_bytes(type); }

static const uint8_t *squares_at(const kerf_attention *a, const workspace *w, uint32_t position, bool is_key) {
    return keys_at(a, position) + !is_key * (w->values / KERF_SQUARE) * kerf_kv_square_bytes(a->type);
}

INLINE void prepare_squares(const kerf_attention *a, const workspace *w, range positions, bool is_key) {
    (void)a, (void)w, (void)positions, (void)is_key;
}
#endif

/* The pages of the positions from `first` that exist, at `offset` from this head's keys. */
static lookahead look_at(const kerf_attention *a, uint32_t first, size_t offset) {
    lookahead ahead = {0};
    for (uint32_t p = 0; p < SEGMENT_PAGES; p++)
        ahead.parts[p] = keys_at(a, KERF_MIN(first + p * KERF_PAGE_POSITIONS, a->position + a->tokens - 1)) + offset;
    return ahead;
}

/* Scores for whole pages. */
static void score(const kerf_attention *a, const workspace *w, size_t query, size_t count, range positions,
                  lookahead *ahead) {
    enum { MOST_SQUARES = 16 }; /* of the widest head */
    const size_t square_bytes = operand_square_bytes(a->type), squares = kerf_div_up(a->head_dim, KERF_SQUARE);
    const size_t dims = a->type == KERF_Q4_0 ? w->values : a->head_dim; /* mixing fills the last square */
    for (uint32_t at = whole_pages(positions).first; at < positions.end; at += KERF_PAGE_POSITIONS) {
        const uint8_t *keys = squares_at(a, w, at, true);
        piece pieces[MOST_SQUARES];
        for (size_t s = 0; s < squares; s++)
            pieces[s] = (piece){keys + s * square_bytes, w->queries + (s * w->count + query) * KERF_SQUARE, 0,
                                KERF_MIN(KERF_SQUARE, dims - s * KERF_SQUARE)};
        const square_matmul m = {score_at(w->scores, at), KERF_PAGE_POSITIONS, pieces, squares, ahead, true,
                                 at / KERF_PAGE_POSITIONS};
        multiply_squares(&m, a->type, count);
    }
}

/* Sums the positions' weighted values, for `count` of the tile's queries from `first` on. */
static void sum_values(const kerf_attention *a, const workspace *w, size_t first, size_t count, square_kernel kernel,
                       range positions, lookahead *ahead) {
    const size_t square_bytes = operand_square_bytes(a->type);
    piece pieces[SEGMENT_PAGES];
    square_matmul m = {w->tile + first * w->stride, w->stride, pieces, 0, ahead, false, 0};
    for (uint32_t at = whole_pages(positions).first; at < positions.end; at += KERF_PAGE_POSITIONS)
        pieces[m.piece_count++] =
            (piece){squares_at(a, w, at, false), score_at(w->scores, at) + first * KERF_PAGE_POSITIONS,
                    KERF_MAX(positions.first, at) - at, KERF_MIN(positions.end - at, KERF_PAGE_POSITIONS)};
    for (size_t d = 0; d < w->values; d += KERF_SQUARE, m.sums += KERF_SQUARE, m.turn++) {
        kernel(&m, a->type, count);
        for (size_t p = 0; p < m.piece_count; p++) pieces[p].square += square_bytes;
    }
}

/* Integers in the order of the floats with these bits. It is its own inverse. */
INLINE vi in_float_order(vi bits) { return bits ^ (bits >> 31 & INT32_MAX); }

INLINE void store_weights(float *scores, size_t position, size_t lane, vf weights) {
    const size_t in_page = position % KERF_PAGE_POSITIONS;
    store_operand(score_at(scores, position) - in_page, in_page + lane, weights);
}

/* Turns a segment's scores into e^(score - highest). Unseen positions of the pages get zero, whatever they hold. */
static void weigh(float *scores, range seen, range pages, float summary[2]) {
    const size_t from = (size_t)seen.first / STRIPES * STRIPES, to = kerf_round_up(seen.end, STRIPES);
    for (size_t i = from; i < seen.first; i++) *score_at(scores, i) = -INFINITY;
    for (size_t i = seen.end; i < to; i++) *score_at(scores, i) = -INFINITY;

    vf highs[STRIPE_VECTORS], totals[STRIPE_VECTORS] = {0};
    UNROLL for (size_t s = 0; s < STRIPE_VECTORS; s++) highs[s] = vf_splat(-INFINITY);
    for (size_t i = from; i < to; i += STRIPES) {
        UNROLL for (size_t s = 0; s < STRIPE_VECTORS; s++) highs[s] =
            vf_max(vf_load(score_at(scores, i) + s * LANES), highs[s]);
    }
    UNROLL for (size_t s = 1; s < STRIPE_VECTORS; s++) highs[0] = vf_max(highs[s], highs[0]);
    const float highest = ((vf)in_float_order(vi_splat(vi_highest(in_float_order((vi)highs[0])))))[0];

    for (size_t i = from; i < to; i += STRIPES) {
        UNROLL for (size_t s = 0; s < STRIPE_VECTORS; s++) {
            const vf weight = as_weight(vf_exp(vf_load(score_at(scores, i) + s * LANES) - highest));
            store_weights(scores, i, s * LANES, weight);
            totals[s] += weight;
        }
    }
    for (size_t i = pages.first; i < from; i += LANES) store_weights(scores, i, 0, vf_splat(0));
    for (size_t i = to; i < pages.end; i += LANES) store_weights(scores, i, 0, vf_splat(0));
    summary[HIGHEST] = highest;
    summary[TOTAL] = join_stripes(totals);
}

static workspace lay_out(const kerf_attention *a) {
    workspace w = {
        .queries = a->scratch, .count = (size_t)a->tokens * a->heads, .stride = kerf_partial_floats(a->head_dim)};
    w.values = kerf_round_up(a->head_dim, KERF_SQUARE);
    w.scores = w.queries + w.count * w.stride;
    w.joined = w.scores + QUERY_TILE * KERF_SEGMENT;
    w.tile = w.joined + w.count * w.stride;
    w.paired = (uint8_t *)(w.tile + QUERY_TILE * w.stride);
    return w;
}

/* Returns the query as it meets q4_0 keys, in the workspace's tile. */
static const float *mixed_query(const kerf_attention *a, const workspace *w, const float *q) {
    for (size_t d = 0; d < w->values; d++) w->tile[d] = d < a->head_dim ? kerf_floored(q[d]) : 0;
    for (size_t d = 0; d < w->values; d += KERF_SQUARE) mix_square(w->tile + d);
    return w->tile;
}

static void scale_queries(const kerf_attention *a, const workspace *w) {
    /* Each token's heads are a short run in a long row, which the processor's own prefetcher would miss. */
    for (size_t token = 0; token < a->tokens; token++)
        for (size_t at = 0; at < sizeof(float) * a->heads * a->head_dim; at += KERF_LINE) {
            __builtin_prefetch(a->q + token * a->q_stride + at, 0, 2);
            __builtin_prefetch(a->y + token * a->y_stride + at, 1, 2);
        }
    for (size_t i = 0; i < w->count; i++) {
        const float *q = (const float *)(a->q + i / a->heads * a->q_stride) + i % a->heads * a->head_dim;
        size_t dims = a->head_dim;
        if (a->type == KERF_Q4_0) q = mixed_query(a, w, q), dims = w->values;
        for (size_t d = 0; d < w->values; d += LANES) {
            const vf scaled = d < dims ? vf_floored(load_some(q + d, dims - d) * a->scale) : vf_splat(0);
            store_operand(w->queries + (d / KERF_SQUARE * w->count + i) * KERF_SQUARE, d % KERF_SQUARE,
                          as_query(scaled));
        }
    }
}

static bool has_nan(const float *x, size_t n) {
    vi highest = {0};
    for (size_t i = 0; i < n; i += LANES) highest = vi_max(highest, (vi)vf_abs(vf_load(x + i)));
    return (uint32_t)vi_highest(highest) > kerf_float_bits(INFINITY);
}

/* One segment's partial results, in the workspace's tile, for `count` queries that all see some of it. They sum all the
   positions that any of them sees. A weight of zero moves no bit unless its value is not finite, so a query that gets
   NaN sums just its own positions again. */
static void attend_tile(const kerf_attention *a, const workspace *w, size_t query, size_t count, uint32_t segment) {
    const range all = {seen_by(a, query, segment).first, seen_by(a, query + count - 1, segment).end};
    /* The first tile of a segment prefetches its values, and the last one the next keys: this head's, or the next's. */
    const size_t key_bytes = kerf_kv_part_bytes(a->type, a->head_dim);
    const uint32_t next = (segment + 1) * KERF_SEGMENT;
    lookahead values = look_at(a, all.first, key_bytes);
    lookahead keys = next < a->position + a->tokens
                         ? look_at(a, next, 0)
                         : look_at(a, kerf_first_seen(a->position, a->window), 2 * key_bytes);
    const range queries = queries_in(a, segment);
    const bool is_first = query == queries.first, is_last = query + count == queries.end;
    const range seen_by_any = {all.first, is_first ? seen_by(a, queries.end - 1, segment).end : 0};
    if (is_first) prepare_squares(a, w, seen_by_any, true);
    score(a, w, query, count, all, is_first ? &values : NULL);
    range seen[QUERY_TILE];
    for (size_t q = 0; q < count; q++) {
        float *scores = w->scores + q * KERF_PAGE_POSITIONS, *summary = w->tile + q * w->stride + w->values;
        seen[q] = seen_by(a, query + q, segment);
        weigh(scores, seen[q], whole_pages(all), summary);
    }
    if (is_first) prepare_squares(a, w, seen_by_any, false);
    sum_values(a, w, 0, count, multiply_squares, all, is_last ? &keys : NULL);
    const range summed = TAKES_WHOLE_PAGES ? whole_pages(all) : all;
    for (size_t q = 0; q < count; q++)
        if (seen[q].end - seen[q].first < summed.end - summed.first && has_nan(w->tile + q * w->stride, w->values))
            sum_values(a, w, q, 1, multiply_own_lines, seen[q], NULL);
}

static void join_partial(const kerf_attention *a, const workspace *w, size_t query, uint32_t segment,
                         const float *partial) {
    float *joined = w->joined + query * w->stride, *summary = joined + w->values;
    if (segment == kerf_first_seen(a->position + (uint32_t)query / a->heads, a->window) / KERF_SEGMENT) {
        memcpy(joined, partial, (w->values + 2) * sizeof *joined);
        return;
    }
    const float *added = partial + w->values, highest = KERF_MAX(summary[HIGHEST], added[HIGHEST]);
    const vf old = vf_exp(vf_splat(summary[HIGHEST] - highest)), new = vf_exp(vf_splat(added[HIGHEST] - highest));
    for (size_t d = 0; d < w->values; d += LANES)
        vf_store(joined + d, vf_fma(vf_load(partial + d), new, vf_floored(vf_load(joined + d) * old)));
    summary[TOTAL] = fmaf(added[TOTAL], new[0], summary[TOTAL] * old[0]);
    summary[HIGHEST] = highest;
}

/* What the joined values are multiplied by. A sink is joined like a last segment, whose values are zero. */
static float normalizer(const float summary[2], const float *sink) {
    if (!sink) return 1 / summary[TOTAL];
    const float highest = KERF_MAX(summary[HIGHEST], *sink), old = vf_exp(vf_splat(summary[HIGHEST] - highest))[0];
    return old / fmaf(summary[TOTAL], old, vf_exp(vf_splat(*sink - highest))[0]);
}

static void write_outputs(const kerf_attention *a, const workspace *w) {
    const size_t width = a->head_dim;
    for (size_t i = 0; i < w->count; i++) {
        const float *joined = w->joined + i * w->stride;
        const float factor = normalizer(joined + w->values, a->sinks ? a->sinks + i % a->heads : NULL);
        float *y = (float *)(a->y + i / a->heads * a->y_stride) + i % a->heads * width;
        for (size_t d = 0; d < width; d += LANES)
            store_some(y + d, vf_floored(vf_load(joined + d) * factor), width - d);
    }
}

static float *shared_partial(const kerf_attention *a, const workspace *w, uint32_t segment, size_t query) {
    return a->partials + ((segment - segments_seen(a).first) * w->count + query) * w->stride;
}

static void attend(const kerf_attention *a, const workspace *w, range segments, bool is_shared) {
    scale_queries(a, w);
    begin_squares();
    for (uint32_t segment = segments.first; segment < segments.end; segment++) {
        const range queries = queries_in(a, segment);
        for (size_t query = queries.first; query < queries.end; query += QUERY_TILE) {
            const size_t count = KERF_MIN(QUERY_TILE, queries.end - query);
            attend_tile(a, w, query, count, segment);
            if (is_shared)
                memcpy(shared_partial(a, w, segment, query), w->tile, count * w->stride * sizeof(float));
            else
                for (size_t q = 0; q < count; q++) join_partial(a, w, query + q, segment, w->tile + q * w->stride);
        }
    }
    end_squares();
}

static void attend_whole(const kerf_attention *a) {
    const workspace w = lay_out(a);
    attend(a, &w, segments_seen(a), false);
    write_outputs(a, &w);
}

static void segments(const kerf_attention *a, uint32_t first, uint32_t end) {
    const workspace w = lay_out(a);
    attend(a, &w, (range){first, end}, true);
}

static void join(const kerf_attention *a) {
    const workspace w = lay_out(a);
    const range all = segments_seen(a);
    for (uint32_t segment = all.first; segment < all.end; segment++) {
        const range queries = queries_in(a, segment);
        for (size_t query = queries.first; query < queries.end; query++)
            join_partial(a, &w, query, segment, shared_partial(a, &w, segment, query));
    }
    write_outputs(a, &w);
}

const kerf_attention_kernels KERF_EXPORT(attention) = {KERF_REVISION, attend_whole, segments, join};
