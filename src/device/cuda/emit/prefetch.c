/* Memory would idle while one launch ends and the next begins, and during launches that read little. So each matmul
   asks the L2 cache for the weights that come next, up to a fixed distance past its own. */
#include "device/cuda/emit/emit.h"

/* With more rows, a launch is long beside the gap after it. */
enum { DISTANCE = 12 << 20, ROW_LIMIT = 32, ALIGNMENT = 128 };

typedef struct {
    uint64_t bytes;
    bool has_experts; /* which are not known ahead */
} matrices;

static matrices matrices_of(const kerf_cuda_emission *e, const kerf_group *group) {
    matrices m = {0};
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(e->plan, group, i);
        if (node->op == KERF_OP_LINEAR)
            m.bytes += e->gpu->device.target.arithmetic.weights.bytes(kerf_cuda_weight_of(e, node));
        m.has_experts |= node->op == KERF_OP_EXPERT_LINEAR;
    }
    return m;
}

/* A launch reads all its panels side by side, so its first bytes are the start of each. */
static void add_group(kerf_cuda_emission *e, const kerf_group *group, uint64_t bytes, uint64_t from, uint64_t to) {
    kerf_cuda_args *args = &e->launch->args;
    for (uint32_t i = 0; i < group->node_count && args->prefetch_count < KERF_CUDA_PREFETCHES; i++) {
        const kerf_node *node = kerf_group_node(e->plan, group, i);
        if (node->op != KERF_OP_LINEAR) continue;
        const kerf_weight *weight = kerf_cuda_weight_of(e, node);
        const uint32_t panels = (uint32_t)kerf_round_up(weight->rows, 2 * KERF_CUDA_PANEL) / KERF_CUDA_PANEL;
        const uint64_t stride = e->gpu->device.target.arithmetic.weights.bytes(weight) / panels / 16 * 16;
        const uint64_t first = stride * from / bytes / ALIGNMENT * ALIGNMENT;
        const uint64_t end = to == bytes ? stride : stride * to / bytes / ALIGNMENT * ALIGNMENT;
        if (end > first)
            args->prefetches[args->prefetch_count++] = (kerf_cuda_prefetch){
                e->gpu->weights[node->weights[0]] + first, panels, (uint32_t)stride, (uint32_t)(end - first)};
    }
}

static bool follows_a_matmul(const kerf_cuda_emission *e) {
    for (const kerf_group *group = e->group; group-- > e->plan->groups;) {
        const matrices m = matrices_of(e, group);
        if (m.bytes || m.has_experts) return true;
    }
    return false;
}

void kerf_cuda_add_prefetches(kerf_cuda_emission *e) {
    const kerf_plan *plan = e->plan;
    if (!e->cuda->hopper || !e->gpu->weights || plan->max_rows > ROW_LIMIT) return;
    const uint64_t own = matrices_of(e, e->group).bytes, distance = DISTANCE;
    const uint64_t asked = own && own < distance && follows_a_matmul(e) ? distance - own : 0;
    uint64_t start = 0;
    for (const kerf_group *group = e->group + 1; group < plan->groups + plan->group_count && start < distance;
         group++) {
        const matrices m = matrices_of(e, group);
        if (m.has_experts) return;
        if (m.bytes && start + m.bytes > asked)
            add_group(e, group, m.bytes, KERF_MAX(asked, start) - start, KERF_MIN(distance - start, m.bytes));
        start += m.bytes;
    }
}
