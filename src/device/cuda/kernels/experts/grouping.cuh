// Groups a step's choices by expert. Choice c is place c % TOP_K in the route of row c / TOP_K, and a bin is up to
// TOKENS choices of one expert. Their order within an expert is left to chance, since no bit depends on it.
#pragma once
#include "common.cuh"

// What each bin knows of its expert: the first of its bins, and where its choices lie in the order.
struct Group {
    u32 expert, first_bin, start, count;
};

// The route may hold anything while a launch is timed alone.
INLINE u32 expert_of(Chain &chain, u32 choice) {
    return min(__float2uint_rz(__ldcg(row_at<float>(chain.route, choice / TOP_K) + choice % TOP_K)), EXPERTS - 1U);
}

// In the launch's scratch memory: the choices in order of their experts, then a Group for each bin.
struct Grouping {
    u32 *order;
    uint4 *groups;
    u32 choices;

    INLINE Grouping(const kerf_cuda_args &args, u32 choices)
        : order(at<u32>(args.partials)), groups((uint4 *)(order + round_up(choices, 4))), choices(choices) {}

    INLINE u32 choice(u32 index) const { return TOKENS == 1 ? index : __ldcg(order + index); }

    // NVRTC 13.0 never finishes a loop that carries a Group by copying it whole.
    INLINE void load(Group &group, u32 bin) const {
        const uint4 words = TOKENS == 1 ? uint4{0, bin, bin, 1} : __ldcg(groups + bin);
        group.expert = words.x, group.first_bin = words.y, group.start = words.z, group.count = words.w;
    }

    template <class Visit> INLINE void each_choice(Chain &chain, Visit visit) const {
        constexpr int AT_ONCE = 16;
        for (u32 first = threadIdx.x; first < choices; first += AT_ONCE * THREADS) {
            u32 experts[AT_ONCE];
            UNROLL for (int i = 0; i < AT_ONCE; i++) experts[i] =
                expert_of(chain, min(first + i * THREADS, choices - 1));
            UNROLL for (int i = 0; i < AT_ONCE; i++) if (first + i * THREADS < choices)
                visit(first + i * THREADS, experts[i]);
        }
    }

    static INLINE u32 sum_of_lower_lanes(u32 own) {
        u32 sum = own;
        UNROLL for (int distance = 1; distance < 32; distance *= 2) {
            const u32 lower = __shfl_up_sync(~0U, sum, distance);
            if (threadIdx.x >= distance) sum += lower;
        }
        return sum - own;
    }

    // By the first warp. Each expert's count becomes its start, and the word after them the number of bins.
    INLINE void lay_out(u32 *counts) const {
        constexpr u32 EACH = div_up(EXPERTS, 32);
        const u32 first = threadIdx.x * EACH, end = min(first + EACH, (u32)EXPERTS);
        u32 start = 0, bin = 0;
        for (u32 expert = first; expert < end; expert++) start += counts[expert], bin += div_up(counts[expert], TOKENS);
        start = sum_of_lower_lanes(start), bin = sum_of_lower_lanes(bin);
        for (u32 expert = first; expert < end; expert++) {
            const uint4 group = {expert, bin, start, counts[expert]};
            for (u32 done = 0; done < group.w; done += TOKENS) groups[bin++] = group;
            counts[expert] = start, start += group.w;
        }
        if (threadIdx.x == 31) counts[EXPERTS] = bin;
    }

    INLINE void sort(Chain &chain, u32 *counts) const {
        for (int expert = threadIdx.x; expert < EXPERTS; expert += THREADS) counts[expert] = 0;
        __syncthreads();
        each_choice(chain, [&](u32, u32 expert) { atomicAdd(counts + expert, 1); });
        __syncthreads();
        if (threadIdx.x < 32) lay_out(counts);
        __syncthreads();
        each_choice(chain, [&](u32 choice, u32 expert) { order[atomicAdd(counts + expert, 1)] = choice; });
        __threadfence();
        __syncthreads();
    }

    // By every thread of the launch; returns the number of bins. The first block to come sorts, so the others wait
    // only for one that is running. The three counters are zero again afterwards, and `shared` is free.
    INLINE u32 make(const kerf_cuda_args &args, u32 *shared) const {
        u32 *came = at<u32>(args.arrivals), *went = came + 1, &bins = shared[EXPERTS];
        volatile u32 *published = came + 2;
        const u32 last = gridDim.x - 1;
        if (__syncthreads_or(threadIdx.x == 0 && atomicInc(came, last) == 0)) {
            sort(args.chains[0], shared);
            if (threadIdx.x == 0) __threadfence(), *published = bins;
        }
        if (threadIdx.x == 0) {
            u32 seen;
            do seen = *published;
            while (seen == 0);
            __threadfence();
            bins = seen;
        }
        __syncthreads();
        const u32 count = bins;
        if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == 0 && atomicInc(went, last) == last) *published = 0;
        return count;
    }
};
