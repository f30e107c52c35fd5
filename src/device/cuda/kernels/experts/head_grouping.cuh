// What grouping.cuh gives, for head_linear. Its heads are experts that every row chooses, in order, so nothing is
// sorted.
#pragma once
#include "common.cuh"

struct Group {
    u32 expert, first_bin, start, count;
};

INLINE u32 expert_of(Chain &, u32 choice) { return choice % TOP_K; }

struct Grouping {
    u32 choices, rows, bins_each;

    INLINE Grouping(const kerf_cuda_args &, u32 choices)
        : choices(choices), rows(choices / TOP_K), bins_each(div_up(rows, TOKENS)) {}

    INLINE u32 choice(u32 index) const { return TOKENS == 1 ? index : index % rows * TOP_K + index / rows; }

    INLINE void load(Group &group, u32 bin) const {
        group.expert = bin / bins_each, group.count = TOKENS == 1 ? 1 : rows;
        group.first_bin = TOKENS == 1 ? bin : group.expert * bins_each;
        group.start = TOKENS == 1 ? bin : group.expert * rows;
    }

    INLINE u32 make(const kerf_cuda_args &, u32 *) const { return TOP_K * bins_each; }
};
