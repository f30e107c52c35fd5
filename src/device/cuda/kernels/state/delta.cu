// The gated delta rule or, if SELECTIVE, the selective scan: a row at a time in prompts too. The state stays in
// registers for a whole span. A team of LANES threads holds COLUMNS columns of a head's matrix: lane l has the keys 32
// j + 4 l and the next three, and sums over keys end in a butterfly. Between scans, each team prepares one of the next
// BATCH rows in shared memory. A slot is [value head][column][key], then a ring of waiting rows by position. The ring
// has room for the rows that a span replays and for those that it leaves, since other blocks may still be reading the
// former. Constants: KEY_HEADS, VALUE_HEADS, KEY_DIM, VALUE_DIM, TILED, SELECTIVE, COLUMNS, BATCH and THREADS.
#include "spans.cuh"

constexpr int LANES = 8, TEAMS = THREADS / LANES, KEYS = round_up(KEY_DIM, 4 * LANES), EACH = KEYS / LANES;
constexpr int BLOCK_COLUMNS = TEAMS * COLUMNS, HEAD_BLOCKS = div_up(VALUE_DIM, BLOCK_COLUMNS);
constexpr int ALL_KEYS = KEY_HEADS * KEY_DIM, ALL_VALUES = VALUE_HEADS * VALUE_DIM;
// A waiting row is k, v, a and any b. An input is q, k and v; or in a selective scan v, k and q.
constexpr int RING = 2 * CARRY + 1, WAITING = round_up(ALL_KEYS + ALL_VALUES + (2 - SELECTIVE) * VALUE_HEADS, 4);
constexpr int QUERIES_AT = SELECTIVE ? ALL_VALUES + ALL_KEYS : 0, KEYS_AT = SELECTIVE ? ALL_VALUES : ALL_KEYS;
constexpr int VALUES_AT = SELECTIVE ? 0 : 2 * ALL_KEYS;
constexpr bool IS_ALIGNED = (QUERIES_AT | KEYS_AT) % 4 == 0;

INLINE int lane() { return threadIdx.x % LANES; }
INLINE int team() { return threadIdx.x / LANES; }
INLINE int head() { return blockIdx.x / HEAD_BLOCKS; }
INLINE int key_head() { return TILED ? head() % KEY_HEADS : head() / (VALUE_HEADS / KEY_HEADS); }
INLINE int column_at(int within) { return blockIdx.x % HEAD_BLOCKS * BLOCK_COLUMNS + within; }
INLINE bool exists(int within) { return VALUE_DIM % BLOCK_COLUMNS == 0 || column_at(within) < VALUE_DIM; }

// A lane's share of a vector over keys. Those from COUNT on are zero, and not in memory.
struct alignas(16) Share {
    float x[EACH];

    static INLINE int key(int i) { return i / 4 * 4 * LANES + lane() * 4 + i % 4; }

    template <int COUNT = KEYS, bool ALIGNED = true> INLINE void load(const float *from) {
        UNROLL for (int i = 0; i < EACH; i++) {
            if constexpr (COUNT != KEYS || !ALIGNED)
                x[i] = key(i) < COUNT ? from[key(i)] : 0;
            else if (i % 4 == 0)
                *(float4 *)&x[i] = *(const float4 *)(from + key(i));
        }
    }

    template <int COUNT = KEYS> INLINE void store(float *to) const {
        UNROLL for (int i = 0; i < EACH; i++) {
            if constexpr (COUNT != KEYS) {
                if (key(i) < COUNT) to[key(i)] = x[i];
            } else if (i % 4 == 0) {
                *(float4 *)(to + key(i)) = *(const float4 *)&x[i];
            }
        }
    }

    INLINE float own_dot(const Share &other) const {
        float sums[2] = {};
        UNROLL for (int i = 0; i < EACH; i++) sums[i % 2] = fmaf(x[i], other.x[i], sums[i % 2]);
        return sums[0] + sums[1];
    }

    // By whole warps.
    INLINE float dot(const Share &other) const {
        float sum = own_dot(other);
        UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
        return sum;
    }

    INLINE void normalize(float eps, float factor) {
        asm("{.reg .f32 r; rsqrt.approx.ftz.f32 r, %1; mul.rn.f32 %0, %0, r;}" : "+f"(factor) : "f"(dot(*this) + eps));
        UNROLL for (int i = 0; i < EACH; i++) x[i] *= factor;
    }
};

// The butterflies of all a team's columns at once, with the same bits. In each step a lane gives away half of its
// columns, and it ends with the sum of column lane() * COLUMNS / LANES.
INLINE float join_columns(float (&sums)[COLUMNS]) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        const int half = COLUMNS * distance / LANES;
        UNROLL for (int c = 0; c < max(half, 1); c++) {
            const float low = sums[c], high = sums[c + half];
            sums[c] = (lane() & distance ? high : low) + __shfl_xor_sync(~0U, lane() & distance ? low : high, distance);
        }
    }
    return sums[0];
}

// The card's logarithm has an absolute error, too large where a head forgets slowly. A series serves there.
INLINE float softplus(float x) {
    const float e = two_to_the(-fabsf(x) * LOG2_E);
    const float series = e * fmaf(e, fmaf(e, fmaf(e, -0.25F, 1 / 3.0F), -0.5F), 1);
    return fmaxf(x, 0) + (e < 1 / 32.0F ? series : log_two(1 + e) * (1 / LOG2_E));
}

struct alignas(16) Prepared {
    float q[KEYS], k[KEYS], v[BLOCK_COLUMNS];
    float decay, beta;
};

// A team's row, from its loads to shared memory. Rows are numbered from the span's first, so replayed ones are
// negative.
struct Row {
    static constexpr int VALUES = BLOCK_COLUMNS / LANES;
    Share q = {}, k = {};
    float v[VALUES] = {}, a = 0, b = 0;

    static INLINE float *waiting(const kerf_cuda_args &args, u32 slot, u32 position) {
        return row_at<float>(args.chains[0].past, slot) + ALL_VALUES * KEYS + position % RING * WAITING;
    }

    template <class Visit> static INLINE void each_value(Visit visit) {
        UNROLL for (int i = 0; i < VALUES; i++) if (exists(i * LANES + lane()))
            visit(i, head() * VALUE_DIM + column_at(i * LANES + lane()));
    }

    INLINE void load(const kerf_cuda_args &args, const kerf_cuda_span &span, int t) {
        if (team() >= BATCH || t >= (int)span.rows) return;
        const u32 row = span.first_row + max(t, 0);
        const float *in = row_at<float>(args.chains[0].in, row);
        const float *kv = t < 0 ? waiting(args, span.source, span.position + t) : in + KEYS_AT;
        const float *values = t < 0 ? kv + ALL_KEYS : in + VALUES_AT, *gates = kv + ALL_KEYS + ALL_VALUES;
        q.load<KEY_DIM, IS_ALIGNED>(in + QUERIES_AT + key_head() * KEY_DIM);
        k.load<KEY_DIM, IS_ALIGNED>(kv + key_head() * KEY_DIM);
        each_value([&](int i, int index) { v[i] = values[index]; });
        a = (t < 0 ? gates : row_at<float>(args.inputs[0], row))[head()];
        if constexpr (!SELECTIVE) b = (t < 0 ? gates + VALUE_HEADS : row_at<float>(args.inputs[1], row))[head()];
    }

    // Blocks that share a value write the same bits.
    INLINE void leave(float *kv) const {
        k.store<KEY_DIM>(kv + key_head() * KEY_DIM);
        each_value([&](int i, int index) { kv[ALL_KEYS + index] = v[i]; });
        kv[ALL_KEYS + ALL_VALUES + head()] = a;
        if constexpr (!SELECTIVE) kv[ALL_KEYS + ALL_VALUES + VALUE_HEADS + head()] = b;
    }

    INLINE void prepare(Prepared *batch, const kerf_cuda_args &args, const kerf_cuda_span &span, int t, float rate,
                        float bias) {
        if (team() < BATCH && t >= (int)span.settled && t < (int)span.rows)
            leave(waiting(args, span.target, span.position + t));
        if constexpr (!SELECTIVE)
            q.normalize(args.chains[0].number, 1 / sqrtf(KEY_DIM)), k.normalize(args.chains[0].number, 1);
        if (team() >= BATCH) return;
        Prepared &own = batch[team()];
        q.store(own.q), k.store(own.k);
        UNROLL for (int i = 0; i < VALUES; i++) own.v[i * LANES + lane()] = v[i];
        const float step = softplus(a + bias);
        const float decay = two_to_the(rate * step * LOG2_E), beta = SELECTIVE ? step : sigmoid(b);
        if (lane() == 0) own.decay = decay, own.beta = beta;
    }
};

struct State {
    Share columns[COLUMNS] = {};
    float skip; // of a selective scan

    template <class Visit> INLINE void each_column(const kerf_cuda_args &args, u32 slot, Visit visit) {
        float *matrix = row_at<float>(args.chains[0].past, slot) + head() * VALUE_DIM * KEYS;
        UNROLL for (int c = 0; c < COLUMNS; c++) if (exists(team() * COLUMNS + c))
            visit(columns[c], matrix + column_at(team() * COLUMNS + c) * KEYS);
    }

    // `out` is the head's part of a row.
    INLINE void advance(const Prepared &row, float *out, bool has_output) {
        Share q, k;
        q.load(row.q), k.load(row.k);
        float outputs[COLUMNS];
        UNROLL for (int c = 0; c < COLUMNS; c++) {
            Share &s = columns[c];
            const float v = row.v[team() * COLUMNS + c];
            const float change = row.beta * (SELECTIVE ? v : fmaf(-row.decay, s.dot(k), v));
            UNROLL for (int i = 0; i < EACH; i++) s.x[i] = fmaf(k.x[i], change, s.x[i] * row.decay);
            outputs[c] = s.own_dot(q);
        }
        const int own = team() * COLUMNS + lane() * COLUMNS / LANES;
        const float sum = join_columns(outputs), output = SELECTIVE ? fmaf(skip, row.v[own], sum) : sum;
        if (has_output && lane() % (LANES / COLUMNS) == 0 && exists(own)) out[column_at(own)] = output;
    }

    // A batch in the middle of a prompt has no branches, so that one row's sums overlap the next one's.
    INLINE void scan(const Prepared *batch, const kerf_cuda_args &args, const kerf_cuda_span &span, int first) {
        const auto out = [&](int t) {
            return row_at<float>(args.chains[0].out, span.first_row + t) + head() * VALUE_DIM;
        };
        if (BATCH == TEAMS && first >= 0 && first + BATCH < (int)span.settled && !span.snapshots) {
            _Pragma("unroll 4") for (int i = 0; i < BATCH; i++) advance(batch[i], out(first + i), true);
            return;
        }
        ROLLED for (int t = first; t < min(first + BATCH, (int)span.rows); t++) {
            advance(batch[t - first], out(t), t >= 0);
            if (t < 0) continue;
            keep_state(args, span, t,
                       [&](u32 slot) { each_column(args, slot, [](Share &s, float *to) { s.store(to); }); });
        }
    }
};

INLINE void take(const kerf_cuda_args &args, const kerf_cuda_span &span, bool is_first) {
    __shared__ Prepared batch[BATCH];
    const float rate = at<float>(args.chains[0].matrices[0])[head()],
                bias = at<float>(args.chains[0].vectors[0])[head()];
    State state;
    state.skip = SELECTIVE ? at<float>(args.chains[0].vectors[1])[head()] : 0;
    if (span.position > 0) state.each_column(args, span.source, [](Share &s, const float *from) { s.load(from); });
    if (is_first) wait_for_inputs(args);
    const int start = span.position > 0 ? -(int)span.replay : 0;
    Row row;
    row.load(args, span, start + team());
    for (int first = start; first < (int)span.rows; first += BATCH) {
        row.prepare(batch, args, span, first + team(), rate, bias);
        __syncthreads();
        if (BATCH > 1) row.load(args, span, first + BATCH + team());
        state.scan(batch, args, span, first);
        if (BATCH == 1) row.load(args, span, first + BATCH + team());
        __syncthreads();
    }
}

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    const Spans spans(args);
    for (u32 i = spans.first + blockIdx.y; i < spans.end; i += gridDim.y)
        take(args, span_of(args, i), i == spans.first + blockIdx.y);
}
