// The prologue of attention_row.cu, for a step in which each row is its sequence's only one: the chains that end in
// the block's queries and in the row's own key, such as a norm and a rope.
// Constants: those of attention.cuh, and the types QUERY_SHARE, QUERY_LINK, KEY_SHARE, KEY_LINK and KEY_STORE.
#pragma once
#include "attention.cuh"
#include "links.cuh"

// Stands for wait_for_inputs and copy_fresh, and returns the queries. Every block that reads the row's key, and so
// `needs_key`, writes the same bytes to the cache.
INLINE const float *make_heads(const kerf_cuda_args &args, const Cache &cache, u32 keys, u32 values, int tile, u32 row,
                               u32 first_head, u32 kv_head, bool needs_key) {
    constexpr bool IS_PLAIN = STORED == KV;
    __shared__ __align__(8) float queries[QUERY_SHARE::ROUNDS * (THREADS / 32) * HEAD_DIM];
    const QUERY_SHARE query_share = {row, first_head, false};
    const KEY_SHARE key_share = {row, kv_head, needs_key && threadIdx.x < 32};
    QUERY_LINK query_link(args, query_share);
    KEY_LINK key_link(args, key_share);
    float qs[QUERY_SHARE::COUNT], ks[KEY_SHARE::COUNT];
    wait_for_inputs(args);
    if constexpr (IS_PLAIN) cache.copy_fresh(keys, values, tile, cache.high);
    query_link.load(args, query_share, qs), key_link.load(args, key_share, ks);
    query_link.finish(args, query_share, qs), key_link.finish(args, key_share, ks);
    query_share.each([&](int i, int column, int) { queries[column - first_head * HEAD_DIM] = qs[i]; });
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if constexpr (IS_PLAIN) { // the key that was copied is stale, and reading it again would take another trip to L2
        key_share.each([&](int i, int, int dimension) {
            const u32 piece = keys + piece_offset<false>(cache.high % TILE, dimension / 8);
            if (key_share.stores && tile == cache.high / TILE)
                ((u16 *)__cvta_shared_to_generic(piece))[dimension % 8] =
                    (u16)pack<KV>(KEY_STORE::fits(ks[i]) ? ks[i] : not_a_number(), 0);
        });
    } else {
        cache.copy_fresh(keys, values, tile, cache.high);
    }
    return queries;
}
