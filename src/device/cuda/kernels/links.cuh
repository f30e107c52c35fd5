// Chains along one row, each a norm, an epilogue op and a store. rows.cu runs them as a launch, and other kernels as a
// prologue. Each chain but the first goes on with the values that the one before it left in registers.
#pragma once
#include "chain.cuh"

// The columns that a block takes. Each of its TEAMS of MEMBERS threads takes ROUNDS runs of GRAIN columns, and of a run
// member i has i, i + MEMBERS and so on. Several teams are a warp each. A norm sums as ROLES x MEMBERS threads would.
template <int WIDTH, int GRAIN_, int MEMBERS_, int TEAMS, int ROUNDS_ = 1, int ROLES_ = 1,
          bool IS_WITHIN_ROW = WIDTH % (ROUNDS_ * TEAMS * GRAIN_) == 0>
struct Share {
    static constexpr int GRAIN = GRAIN_, MEMBERS = MEMBERS_, ROUNDS = ROUNDS_, ROLES = ROLES_;
    static constexpr int EACH = div_up(GRAIN, MEMBERS), COUNT = ROUNDS * EACH;
    u32 row, first_run;
    bool stores;

    // Visits a value's index, its column, and its place in the run.
    template <class Visit> INLINE void each(Visit visit) const {
        const int team = TEAMS > 1 ? threadIdx.x / MEMBERS : 0;
        UNROLL for (int i = 0; i < COUNT; i++) {
            const int within = i % EACH * MEMBERS + threadIdx.x % MEMBERS;
            const int column = (first_run + i / EACH * TEAMS + team) * GRAIN + within;
            if ((GRAIN % MEMBERS == 0 || within < GRAIN) && (IS_WITHIN_ROW || column < WIDTH)) visit(i, column, within);
        }
    }

    template <class Store> INLINE void pad(char *out) const {
        if (first_run == 0) Store::pad(out, threadIdx.x, TEAMS * MEMBERS);
    }
};

// A chain's input: a stored row, or what the chain before it left.
struct Load {
    static INLINE float value(const kerf_cuda_args &, Chain &chain, u32 row, int column) {
        return row_at<float>(chain.in, row)[column];
    }
};

struct Carried;
template <class Input> constexpr bool IS_CARRIED = false;
template <> constexpr bool IS_CARRIED<Carried> = true;

enum class Norm { none, rms, layer };

// A norm's weights for one column.
template <Norm KIND> struct Gain {
    float gain, bias;

    INLINE void load(Chain &chain, int within) {
        if constexpr (KIND != Norm::none) gain = at<float>(chain.vectors[0])[within];
        if constexpr (KIND == Norm::layer) bias = at<float>(chain.vectors[1])[within];
    }
};

// What a norm learns of each run. Each thread sums its values; a butterfly joins each warp's sums, and the warps' are
// added in order. INDEX gives each chain shared memory of its own.
template <int INDEX, class S, Norm KIND> struct Moments {
    static constexpr int ROUNDS = S::ROUNDS, ROLES = S::ROLES, WARPS_EACH = S::MEMBERS / 32;
    float centres[ROUNDS] = {}, inverses[ROUNDS];

    // `then` of each run's mean.
    template <int PASS, class Then, class Add>
    static INLINE void of_means(float (&results)[ROUNDS], const S &share, Then then, Add add) {
        float own[ROUNDS * ROLES] = {};
        share.each([&](int i, int, int) { add(own[i / S::EACH * ROLES + i % S::EACH % ROLES], i); });
        UNROLL for (int distance = 16; distance > 0; distance /= 2) UNROLL for (float &sum : own) sum +=
            __shfl_xor_sync(~0U, sum, distance);
        if constexpr (WARPS_EACH > 1) {
            __shared__ float sums[ROUNDS * ROLES * WARPS_EACH];
            UNROLL for (int i = 0; i < ROUNDS * ROLES; i++) if (threadIdx.x % 32 == 0)
                sums[i * WARPS_EACH + threadIdx.x / 32] = own[i];
            await_threads<1, S::MEMBERS>();
            UNROLL for (int r = 0; r < ROUNDS; r++) {
                own[r] = 0;
                UNROLL for (int warp = 0; warp < ROLES * WARPS_EACH; warp++) own[r] +=
                    sums[r * ROLES * WARPS_EACH + warp];
            }
        }
        // Divisions and roots have branches, and so would not overlap: lane r does round r's.
        float sum = own[0];
        UNROLL for (int r = 1; r < ROUNDS; r++) if (threadIdx.x % 32 == r) sum = own[r];
        const float result = then(sum / S::GRAIN);
        UNROLL for (int r = 0; r < ROUNDS; r++) results[r] = ROUNDS > 1 ? __shfl_sync(~0U, result, r) : result;
    }

    INLINE Moments(Chain &chain, const S &share, const float (&xs)[S::COUNT]) {
        if constexpr (KIND == Norm::layer)
            of_means<0>(centres, share, [](float mean) { return mean; }, [&](float &sum, int i) { sum += xs[i]; });
        if constexpr (KIND != Norm::none) {
            of_means<1>(
                inverses, share, [&](float mean) { return 1 / sqrtf(mean + chain.number); },
                [&](float &sum, int i) {
                    const float x = xs[i] - centres[i / S::EACH];
                    sum = fmaf(x, x, sum);
                });
        }
    }

    INLINE float normed(int i, float x, const Gain<KIND> &g) const {
        if constexpr (KIND == Norm::layer)
            return fmaf((x - centres[i / S::EACH]) * inverses[i / S::EACH], g.gain, g.bias);
        if constexpr (KIND == Norm::rms) return x * inverses[i / S::EACH] * g.gain;
        return x;
    }
};

// One chain. Its constructor reads only weights and the step's table, and `load` all else, so that the loads of several
// chains overlap. A chain with a rope has an Input, from which it also reads the other value of each pair.
template <int INDEX, class S, class Input, Norm KIND, class Next, class Store> struct Link {
    using Values = float[S::COUNT];
    static constexpr int PAIRS = Next::PAIRS;
    char *out;
    Gain<KIND> gains[S::COUNT], partners_gains[S::COUNT];
    Values operands, partners, cosines, sines;

    // From a column to the other one of its pair; 0 if it does not rotate.
    static INLINE int to_partner(int column) {
        const int i = (u32)column % Next::HEAD;
        return i < PAIRS ? PAIRS : 2 * PAIRS == Next::HEAD || i < 2 * PAIRS ? -PAIRS : 0;
    }

    INLINE Link(const kerf_cuda_args &args, const S &share) : out(Store::row(args, args.chains[INDEX], share.row)) {
        share.each([&](int i, int column, int within) {
            gains[i].load(args.chains[INDEX], within);
            if constexpr (Next::OP == Op::rope) partners_gains[i].load(args.chains[INDEX], within + to_partner(column));
        });
    }

    INLINE void load(const kerf_cuda_args &args, const S &share, Values &xs) {
        Chain &chain = args.chains[INDEX];
        share.each([&](int i, int column, int) {
            if constexpr (!IS_CARRIED<Input>) xs[i] = Input::value(args, chain, share.row, column);
            operands[i] = Next::operand(chain, share.row, column);
            if constexpr (Next::OP == Op::rope) {
                const float *angle = row_at<float>(chain.operand, share.row) + (u32)column % Next::HEAD % PAIRS;
                partners[i] = Input::value(args, chain, share.row, column + to_partner(column));
                cosines[i] = angle[0], sines[i] = angle[PAIRS];
            }
        });
    }

    INLINE void finish(const kerf_cuda_args &args, const S &share, Values &xs) {
        const Moments<INDEX, S, KIND> moments(args.chains[INDEX], share, xs);
        share.each([&](int i, int column, int) {
            const float x = moments.normed(i, xs[i], gains[i]);
            if constexpr (Next::OP == Op::rope) {
                const float y = moments.normed(i, partners[i], partners_gains[i]);
                xs[i] = to_partner(column) > 0   ? rotate_first(x, y, cosines[i], sines[i])
                        : to_partner(column) < 0 ? rotate_second(y, x, cosines[i], sines[i])
                                                 : x;
            } else {
                xs[i] = Next::apply(args.chains[INDEX], x, operands[i]);
            }
        });
        if (!share.stores) return;
        bool all_fit = true;
        share.each([&](int i, int column, int) {
            bool fits = true;
            if constexpr (Store::IS_CACHE) fits = Store::fits(xs[i]);
            Store::put(out, column, fits ? xs[i] : not_a_number());
            all_fit &= fits;
        });
        if (!all_fit) note_nan(args, share.row);
        share.template pad<Store>(out);
    }
};

// Waits for the launch's inputs, and leaves the last chain's values in `xs`.
template <class... Links, class S>
INLINE void follow(const kerf_cuda_args &args, const S &share, float (&xs)[S::COUNT]) {
    [&](Links... links) {
        wait_for_inputs(args);
        (links.load(args, share, xs), ...);
        (links.finish(args, share, xs), ...);
    }(Links(args, share)...);
}
