/* An all_gather among cards, as a launch on each one's stream. kernels/all_gather.cu has the method. */
#include <stdlib.h>

#include "device/cuda/cuda.h"

#define CALL(cuda, entry, ...) KERF_CU(&(cuda)->driver, entry, __VA_ARGS__)

_Static_assert((int)KERF_CUDA_GATHER_CARDS == (int)KERF_JOIN_LIMIT, "an inbox has a flag for each card");
_Static_assert(KERF_STEP_ROWS == 0 && offsetof(kerf_cuda_step, rows) == 0, "the kernel reads either table's rows");

/* Whether every card can now write every other's memory. */
static bool reach_peers(kerf_cuda *const *cards, uint32_t count) {
    const char *setting = getenv("KERF_CUDA_PEER_ACCESS");
    if (setting && strcmp(setting, "0") == 0) return false;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t j = 0; j < count; j++) {
            if (cards[i]->context == cards[j]->context) continue;
            if (kerf_gpu_enter(&cards[i]->gpu, NULL) != KERF_OK) return false;
            const int result = cards[i]->driver.CtxEnablePeerAccess(cards[j]->context, 0);
            if (result != 0 && result != KERF_CU_HAS_PEER_ACCESS) return false;
        }
    return true;
}

/* Devices that are one card leave half of it to the one that they wait for. */
static uint32_t count_blocks(kerf_cuda *const *cards, uint32_t count) {
    uint32_t blocks = KERF_CUDA_GATHER_BLOCKS;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t devices = 0;
        for (uint32_t j = 0; j < count; j++) devices += cards[j]->context == cards[i]->context;
        blocks = KERF_MIN(blocks, cards[i]->gpu.device.identity.cores / (2 * devices));
    }
    return KERF_MAX(blocks, 1);
}

/* Every card can write pinned memory, at the address that the host has for it. */
static kerf_status open_inbox(kerf_cuda_address *out, kerf_cuda *cuda, bool is_on_card, kerf_error *err) {
    enum { TURN_BYTES = KERF_CUDA_GATHER_BLOCKS * sizeof(uint32_t) };
    kerf_gpu *gpu = &cuda->gpu;
    kerf_cuda_joined *joined = &cuda->joined;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    KERF_TRY(kerf_gpu_allocate(gpu, &joined->memory, TURN_BYTES + is_on_card * KERF_CUDA_INBOX_BYTES,
                               "the other cards' columns", err));
    if (!is_on_card && !joined->host_inbox)
        KERF_TRY(CALL(cuda, MemAllocHost, &joined->host_inbox, KERF_CUDA_INBOX_BYTES));
    KERF_TRY(gpu->ops->fill(gpu, joined->memory.address, 0, joined->memory.size, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    if (!is_on_card) memset(joined->host_inbox, 0, KERF_CUDA_FLAG_BYTES);
    *out = is_on_card ? joined->memory.address + TURN_BYTES : (uintptr_t)joined->host_inbox;
    return KERF_OK;
}

kerf_status kerf_cuda_join(kerf_device *const *devices, const kerf_shard_spec *specs, kerf_shares shares,
                           kerf_error *err) {
    kerf_cuda *cards[KERF_JOIN_LIMIT] = {0};
    for (uint32_t i = 0; i < shares.count; i++) cards[i] = (kerf_cuda *)devices[i];
    const bool has_peers = reach_peers(cards, shares.count);
    kerf_cuda_gather args = {.cards = shares.count};
    for (uint32_t i = 0; i < shares.count; i++) KERF_TRY(open_inbox(&args.inboxes[i], cards[i], has_peers, err));
    for (; args.rank < shares.count; args.rank++) {
        kerf_cuda_joined *joined = &cards[args.rank]->joined;
        args.turns = joined->memory.address;
        joined->args = args, joined->specs = specs, joined->shares = shares;
        joined->blocks = count_blocks(cards, shares.count);
    }
    return KERF_OK;
}

/* Universal launches order themselves by counts that this one has no part in, so it overlaps none of them. */
kerf_status kerf_cuda_all_gather(kerf_gpu *gpu, const kerf_plan *plan, uint32_t group, bool overlaps, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)gpu;
    const kerf_cuda_joined *joined = &cuda->joined;
    const uint32_t whole = plan->groups[group].nodes[0];
    const kerf_node *node = &plan->graph->nodes[whole];
    const kerf_shard_spec *spec = &joined->specs[node->params.transfer];
    kerf_cuda_launch launch = {cuda->all_gather,
                               .grid = {joined->blocks, 1, 1},
                               KERF_CUDA_GATHER_THREADS,
                               {.step = gpu->table.address, .stamp = gpu->stamps.address + group * sizeof(uint64_t)},
                               .gather = joined->args};
    launch.gather.parts = spec->parts, launch.gather.width = spec->width;
    launch.gather.first = kerf_shard_spec_start(spec, joined->shares, joined->args.rank);
    launch.gather.size = kerf_shard_spec_size(spec, joined->shares, joined->args.rank);
    if (launch.gather.size) launch.args.chains[0].in = kerf_cuda_rows_at(kerf_gpu_rows_of(gpu, plan, node->inputs[0]));
    launch.args.chains[0].out = kerf_cuda_rows_at(kerf_gpu_rows_of(gpu, plan, whole));
    cuda->phases = (kerf_cuda_phases){0};
    return kerf_cuda_start(cuda, &launch, overlaps && !kerf_device_is_universal(&gpu->device), err);
}
