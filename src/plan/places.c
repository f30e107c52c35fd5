#include "plan/places.h"

#include <string.h>

enum { ALIGNMENT = 64 };

typedef struct {
    size_t begin, end;
    uint32_t last_group;
} block;

typedef struct {
    block *blocks; /* by rising offset */
    size_t count, peak;
} live_set;

/* Finds, for each node, the last group that needs its output. */
static void find_lifetimes(uint32_t *last_groups, const kerf_plan *plan) {
    for (uint32_t g = 0; g < plan->group_count; g++)
        for (uint32_t i = 0; i < plan->groups[g].node_count; i++) {
            const kerf_node *node = kerf_group_node(plan, &plan->groups[g], i);
            last_groups[plan->groups[g].nodes[i]] = node->graph_output ? plan->group_count : g;
            for (uint32_t j = 0; j < node->input_count; j++)
                last_groups[node->inputs[j]] = KERF_MAX(last_groups[node->inputs[j]], g);
        }
}

static void drop_dead(live_set *live, uint32_t group) {
    size_t kept = 0;
    for (size_t i = 0; i < live->count; i++)
        if (live->blocks[i].last_group >= group) live->blocks[kept++] = live->blocks[i];
    live->count = kept;
}

/* The lowest gap that holds `size`. */
static size_t allocate(live_set *live, size_t size, uint32_t last_group) {
    size_t at = 0, offset = 0;
    while (at < live->count && live->blocks[at].begin - offset < size) offset = live->blocks[at++].end;
    memmove(&live->blocks[at + 1], &live->blocks[at], (live->count++ - at) * sizeof *live->blocks);
    live->blocks[at] = (block){offset, offset + size, last_group};
    live->peak = KERF_MAX(live->peak, offset + size);
    return offset;
}

kerf_status kerf_plan_place_values(kerf_plan *plan, kerf_arena *arena, kerf_arena *scratch, const kerf_target *target,
                                   kerf_error *err) {
    const uint32_t *starts = plan->graph->section_start, node_count = starts[KERF_SECTION_COUNT];
    kerf_place *places = KERF_ARENA_NEW(arena, kerf_place, node_count);
    uint32_t *last_groups = KERF_ARENA_NEW(scratch, uint32_t, node_count);
    live_set live = {.blocks = KERF_ARENA_NEW(scratch, block, starts[plan->section + 1] - starts[plan->section] + 1)};
    size_t *own = KERF_ARENA_NEW(arena, size_t, plan->group_count + 1);
    if (!places || !own || !last_groups || !live.blocks) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < node_count; i++) places[i].offset = KERF_NOT_STORED;
    find_lifetimes(last_groups, plan);
    for (uint32_t g = 0; g < plan->group_count; g++) {
        const kerf_group *group = &plan->groups[g];
        drop_dead(&live, g);
        for (uint32_t i = 0; i < group->node_count; i++) {
            const uint32_t index = group->nodes[i];
            const kerf_node *node = &plan->graph->nodes[index];
            if (!group->flow[i].is_stored) continue;
            const size_t stride = kerf_round_up(target->arithmetic.row_bytes(node->format, node->width), ALIGNMENT);
            places[index] = (kerf_place){allocate(&live, stride * plan->max_rows, last_groups[index]), stride};
        }
        const size_t bytes = target->scratch_bytes ? target->scratch_bytes(plan, group) : 0;
        if (bytes) own[g] = allocate(&live, kerf_round_up(bytes, ALIGNMENT), g);
    }
    plan->places = places, plan->scratch = own;
    plan->arena_bytes = live.peak;
    return KERF_OK;
}
