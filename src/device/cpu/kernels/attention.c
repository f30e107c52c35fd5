/* Attention over paged keys and values. Scores and weighted values are both chains of fused multiply-adds down the
   lines of squares, so one loop does both, and neither depends on which queries share a tile. */
#include "device/cpu/kernels/simd.h"

enum { SEGMENT_PAGES = KERF_SEGMENT / KERF_PAGE_POSITIONS, SQUARE_VECTORS = KERF_SQUARE / LANES };
enum { HIGHEST = 0, TOTAL = 1 }; /* after a partial result's values */

/* Lines [first, end) of one square, and their weights as [query][line]. */
typedef struct {
    const uint8_t *square;
    const float *weights;
    size_t first, end;
} piece;

/* What is read next: one part of each of a segment's pages. They are prefetched side by side, as fast as lines are
   used, since several streams read faster than one. */
typedef struct {
    const uint8_t *parts[SEGMENT_PAGES];
    size_t done;
} lookahead;

/* sums[query][lane] += weights[query][line] * square[line][lane], for each line of the pieces in turn. */
typedef struct {
    float *sums;
    size_t sums_stride;
    const piece *pieces;
    size_t piece_count;
    lookahead *ahead; /* or NULL */
    bool from_zero, is_key;
} chain;

INLINE vf load_lanes(kerf_dtype type, bool is_key, const uint8_t *square, size_t line, size_t lane) {
    const size_t line_bytes = kerf_kv_line_bytes(type);
    const uint8_t *at = square + line * line_bytes + lane * (line_bytes / KERF_SQUARE);
    if (type == KERF_F32) return vf_load(at);
    if (type == KERF_F16) return vf_load_f16(at);
    if (type == KERF_BF16) return (vf)((vu)vi_load_u16(at) << 16);
    const uint16_t *scales = (const uint16_t *)(square + KERF_SQUARE * line_bytes);
    return vf_from(vi_load_i8(at)) * (is_key ? vf_load_f16(scales + lane) : vf_splat(kerf_f16_to_f32(scales[line])));
}

enum { MOST_VECTORS = KERF_MIN(SQUARE_VECTORS, 4) };

typedef struct {
    vf sums[KERF_QUERY_TILE][MOST_VECTORS];
    kerf_dtype type;
    size_t queries, vectors, lane;
    bool is_key;
} query_tile;

/* Whichever of the weights and the line are fewer wait in registers. */
INLINE void add_line(query_tile *t, const uint8_t *square, const float *weights, size_t line) {
    const bool by_vector = t->queries < t->vectors;
    UNROLL for (size_t i = 0; i < t->queries * t->vectors; i++) {
        const size_t q = by_vector ? i % t->queries : i / t->vectors, v = by_vector ? i / t->queries : i % t->vectors;
        const vf lanes = load_lanes(t->type, t->is_key, square, line, t->lane + v * LANES);
        t->sums[q][v] = vf_fma(vf_splat(weights[q * KERF_SQUARE + line]), lanes, t->sums[q][v]);
    }
}

INLINE void add_piece(query_tile *t, piece p, lookahead *ahead) {
    size_t line = p.first;
    if (LANES > 1 && ahead) {
        const size_t used_bytes = kerf_kv_line_bytes(t->type) * t->vectors / SQUARE_VECTORS;
        lookahead next = *ahead;
        for (; line + SEGMENT_PAGES <= p.end; line += SEGMENT_PAGES, next.done += used_bytes) {
            UNROLL for (size_t i = 0; i < SEGMENT_PAGES; i++) {
                UNROLL for (size_t at = 0; at < used_bytes; at += KERF_LINE)
                    __builtin_prefetch(next.parts[i] + next.done + at);
                add_line(t, p.square, p.weights, line + i);
            }
        }
        ahead->done = next.done;
    }
#pragma GCC unroll 2
    for (; line < p.end; line++) add_line(t, p.square, p.weights, line);
}

INLINE void run_chain(const chain *c, kerf_dtype type, size_t queries) {
    query_tile t;
    t.type = type, t.queries = queries, t.is_key = c->is_key;
    t.vectors = LANES == 8 && queries > 3 ? 2 : MOST_VECTORS; /* what 16 registers hold */
    for (t.lane = 0; t.lane < KERF_SQUARE; t.lane += t.vectors * LANES) {
        float *sums = c->sums + t.lane;
        UNROLL for (size_t q = 0; q < queries; q++) {
            UNROLL for (size_t v = 0; v < t.vectors; v++) t.sums[q][v] =
                c->from_zero ? vf_splat(0) : vf_load(sums + q * c->sums_stride + v * LANES);
        }
        for (const piece *p = c->pieces; p < c->pieces + c->piece_count; p++) add_piece(&t, *p, c->ahead);
        UNROLL for (size_t q = 0; q < queries; q++) {
            UNROLL for (size_t v = 0; v < t.vectors; v++) vf_store(sums + q * c->sums_stride + v * LANES, t.sums[q][v]);
        }
    }
}

#define CHAIN(type, queries) \
    static void chain_##type##_##queries(const chain *c) { run_chain(c, KERF_##type, queries); }
#define CHAINS(type) CHAIN(type, 1) CHAIN(type, 2) CHAIN(type, 3) CHAIN(type, 4) CHAIN(type, 5) CHAIN(type, 6)
#define CHAIN_ROW(t) \
    [KERF_##t] = {chain_##t##_1, chain_##t##_2, chain_##t##_3, chain_##t##_4, chain_##t##_5, chain_##t##_6},
#define KV_TYPES(X) X(F32) X(F16) X(BF16) X(Q8_0)

KV_TYPES(CHAINS)
static void (*const chains[][KERF_QUERY_TILE])(const chain *) = {KV_TYPES(CHAIN_ROW)};

static void chain_queries(const chain *c, kerf_dtype type, size_t queries) {
    if (queries) chains[type][queries - 1](c);
}

/* Scores, and then the weights made of them, lie as [page of the segment][query of the tile][position]. */
INLINE float *score_at(float *scores, size_t position) {
    const size_t page = position % KERF_SEGMENT / KERF_PAGE_POSITIONS;
    return scores + page * KERF_QUERY_TILE * KERF_PAGE_POSITIONS + position % KERF_PAGE_POSITIONS;
}

/* The scratch memory's parts. Queries lie as [square][query][dimension]. */
typedef struct {
    float *queries, *joined, *tile, *scores;
    size_t count, stride, values; /* queries; floats of a partial result; those before its summary */
} workspace;

typedef struct {
    uint32_t first, end;
} range;

/* The positions of a segment that a query sees; first >= end if none. Queries are numbered by token, then head. */
static range seen_by(const kerf_attention *a, size_t query, uint32_t segment) {
    const uint32_t position = a->position + (uint32_t)query / a->heads, start = segment * KERF_SEGMENT;
    return (range){KERF_MAX(kerf_first_seen(position, a->window), start), KERF_MIN(position + 1, start + KERF_SEGMENT)};
}

static range segments_seen(const kerf_attention *a) {
    return (range){kerf_first_seen(a->position, a->window) / KERF_SEGMENT,
                   (a->position + a->tokens - 1) / KERF_SEGMENT + 1};
}

/* The queries that see some of a segment. */
static range queries_in(const kerf_attention *a, uint32_t segment) {
    const uint64_t start = (uint64_t)segment * KERF_SEGMENT, stop = (uint64_t)a->position + a->tokens;
    const uint64_t end = a->window ? KERF_MIN(start + KERF_SEGMENT + a->window - 1, stop) : stop;
    return (range){(uint32_t)(KERF_MAX(start, a->position) - a->position) * a->heads,
                   (uint32_t)(end - a->position) * a->heads};
}

static const uint8_t *keys_at(const kerf_attention *a, uint32_t position) {
    return a->keys + a->pages[position / KERF_PAGE_POSITIONS] * a->page_bytes;
}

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
    const size_t square_bytes = kerf_kv_square_bytes(a->type), squares = kerf_div_up(a->head_dim, KERF_SQUARE);
    for (uint32_t at = positions.first / KERF_PAGE_POSITIONS * KERF_PAGE_POSITIONS; at < positions.end;
         at += KERF_PAGE_POSITIONS) {
        const uint8_t *keys = keys_at(a, at);
        piece pieces[MOST_SQUARES];
        for (size_t s = 0; s < squares; s++)
            pieces[s] = (piece){keys + s * square_bytes, w->queries + (s * w->count + query) * KERF_SQUARE, 0,
                                KERF_MIN(KERF_SQUARE, a->head_dim - s * KERF_SQUARE)};
        const chain c = {score_at(w->scores, at), KERF_PAGE_POSITIONS, pieces, squares, ahead, true, true};
        chain_queries(&c, a->type, count);
    }
}

/* Adds the positions' weighted values to `count` partial results. */
static void add_values(const kerf_attention *a, float *partials, float *weights, size_t count, range positions,
                       bool from_zero, lookahead *ahead) {
    const size_t square_bytes = kerf_kv_square_bytes(a->type), part_bytes = kerf_kv_part_bytes(a->type, a->head_dim);
    piece pieces[SEGMENT_PAGES];
    chain c = {partials, kerf_partial_floats(a->head_dim), pieces, 0, ahead, from_zero, false};
    for (uint32_t at = positions.first; at < positions.end; c.piece_count++) {
        const uint32_t page_start = at - at % KERF_PAGE_POSITIONS,
                       end = KERF_MIN(positions.end, page_start + KERF_PAGE_POSITIONS);
        pieces[c.piece_count] =
            (piece){keys_at(a, at) + part_bytes, score_at(weights, page_start), at - page_start, end - page_start};
        at = end;
    }
    if (!c.piece_count && !from_zero) return;
    for (size_t done = 0; done < part_bytes; done += square_bytes, c.sums += KERF_SQUARE) {
        chain_queries(&c, a->type, count);
        for (size_t p = 0; p < c.piece_count; p++) pieces[p].square += square_bytes;
    }
}

/* Integers in the order of the floats with these bits. It is its own inverse. */
INLINE vi in_float_order(vi bits) { return bits ^ (bits >> 31 & INT32_MAX); }

/* Turns a segment's scores into e^(score - highest). Unseen positions are selected away, whatever they hold. */
static void weigh(float *scores, range seen, float summary[2]) {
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
            const vf weight = vf_exp(vf_load(score_at(scores, i) + s * LANES) - highest);
            vf_store(score_at(scores, i) + s * LANES, weight);
            totals[s] += weight;
        }
    }
    summary[HIGHEST] = highest;
    summary[TOTAL] = join_stripes(totals);
}

static workspace lay_out(const kerf_attention *a) {
    workspace w = {
        .queries = a->scratch, .count = (size_t)a->tokens * a->heads, .stride = kerf_partial_floats(a->head_dim)};
    w.values = kerf_round_up(a->head_dim, KERF_SQUARE);
    w.joined = w.queries + w.count * w.stride;
    w.tile = w.joined + w.count * w.stride;
    w.scores = w.tile + KERF_QUERY_TILE * w.stride;
    return w;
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
        for (size_t d = 0; d < a->head_dim; d += LANES)
            vf_store(w->queries + (d / KERF_SQUARE * w->count + i) * KERF_SQUARE + d % KERF_SQUARE,
                     load_some(q + d, a->head_dim - d) * a->scale);
    }
}

/* One segment's partial results for `count` queries, all of which see some of it. They share the work on the positions
   that all see; each does its own edges, before and after, so that its chain runs in order of position. */
static void attend_tile(const kerf_attention *a, const workspace *w, float *partials, size_t query, size_t count,
                        uint32_t segment) {
    const range earliest = seen_by(a, query, segment), latest = seen_by(a, query + count - 1, segment);
    const range shared = {latest.first, KERF_MAX(latest.first, earliest.end)};
    const bool starts_together = earliest.first == latest.first;
    range seen[KERF_QUERY_TILE];
    /* The first tile of a segment prefetches its values, and the last one the next keys: this head's, or the next's. */
    const size_t part_bytes = kerf_kv_part_bytes(a->type, a->head_dim);
    const uint32_t next = (segment + 1) * KERF_SEGMENT;
    lookahead values = look_at(a, earliest.first, part_bytes);
    lookahead keys = next < a->position + a->tokens
                         ? look_at(a, next, 0)
                         : look_at(a, kerf_first_seen(a->position, a->window), 2 * part_bytes);
    const range queries = queries_in(a, segment);
    score(a, w, query, count, (range){earliest.first, latest.end}, query == queries.first ? &values : NULL);
    for (size_t q = 0; q < count; q++) {
        float *partial = partials + q * w->stride, *weights = w->scores + q * KERF_PAGE_POSITIONS;
        seen[q] = seen_by(a, query + q, segment);
        weigh(weights, seen[q], partial + w->values);
        if (!starts_together)
            add_values(a, partial, weights, 1, (range){seen[q].first, KERF_MIN(shared.first, seen[q].end)}, true, NULL);
    }
    add_values(a, partials, w->scores, count, shared, starts_together, query + count == queries.end ? &keys : NULL);
    for (size_t q = 0; q < count; q++)
        if (shared.end < seen[q].end)
            add_values(a, partials + q * w->stride, w->scores + q * KERF_PAGE_POSITIONS, 1,
                       (range){shared.end, seen[q].end}, false, NULL);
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
        vf_store(joined + d, vf_fma(vf_load(partial + d), new, vf_load(joined + d) * old));
    summary[TOTAL] = fmaf(added[TOTAL], new[0], summary[TOTAL] * old[0]);
    summary[HIGHEST] = highest;
}

static void write_outputs(const kerf_attention *a, const workspace *w) {
    for (size_t i = 0; i < w->count; i++) {
        const float *joined = w->joined + i * w->stride, inverse = 1 / joined[w->values + TOTAL];
        float *y = (float *)(a->y + i / a->heads * a->y_stride) + i % a->heads * a->head_dim;
        for (size_t d = 0; d < a->head_dim; d += LANES)
            store_some(y + d, vf_load(joined + d) * inverse, a->head_dim - d);
    }
}

static void attend_whole(const kerf_attention *a) {
    const workspace w = lay_out(a);
    const range all = segments_seen(a);
    scale_queries(a, &w);
    for (uint32_t segment = all.first; segment < all.end; segment++) {
        const range queries = queries_in(a, segment);
        for (size_t query = queries.first; query < queries.end; query += KERF_QUERY_TILE) {
            const size_t count = KERF_MIN(KERF_QUERY_TILE, queries.end - query);
            attend_tile(a, &w, w.tile, query, count, segment);
            for (size_t q = 0; q < count; q++) join_partial(a, &w, query + q, segment, w.tile + q * w.stride);
        }
    }
    write_outputs(a, &w);
}

static float *shared_partial(const kerf_attention *a, const workspace *w, uint32_t segment, size_t query) {
    return a->partials + ((segment - segments_seen(a).first) * w->count + query) * w->stride;
}

static void segments(const kerf_attention *a, uint32_t first, uint32_t end) {
    const workspace w = lay_out(a);
    scale_queries(a, &w);
    for (uint32_t segment = first; segment < end; segment++) {
        const range queries = queries_in(a, segment);
        for (size_t query = queries.first; query < queries.end; query += KERF_QUERY_TILE)
            attend_tile(a, &w, shared_partial(a, &w, segment, query), query,
                        KERF_MIN(KERF_QUERY_TILE, queries.end - query), segment);
    }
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
