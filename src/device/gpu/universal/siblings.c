/* The universal kernels that a pick chooses among. Only matmuls have more than one. The estimates serve only
   to order siblings until they are timed. */
#include <xxhash.h>

#include "base/str.h"
#include "device/gpu/universal/universal.h"

/* The last two are of one core, and an instruction is a team's. */
static const double launch_ns = 2000, bytes_a_ns = 20, instructions_a_ns = 6;

enum { RING_COLUMNS = 32768 }; /* of an input that shared memory holds beside the slots */

static const kerf_universal_variant whole = {.name = "grid"};

static const kerf_universal_variant matmuls[] = {
    {"matmul_split_t1", KERF_MATMUL_SPLIT, 1, .panels = 1},
    {"matmul_split_t4", KERF_MATMUL_SPLIT, 4, .panels = 1},
    {"matmul_ring", KERF_MATMUL_RING, 1, .panels = 1},
    {"matmul_tiled_t8", KERF_MATMUL_TILED, 8, .panels = 1},
    {"matmul_tiled_t32", KERF_MATMUL_TILED, 32, .panels = 2},
    {"matmul_tiled_t64", KERF_MATMUL_TILED, 64, .panels = 2},
    {"matmul_tiled_t64_p4", KERF_MATMUL_TILED, 64, .panels = 4},
    {"matmul_mma_t32", KERF_MATMUL_MMA, 32, .panels = 1},
    {"matmul_mma_t32_p4", KERF_MATMUL_MMA, 32, .panels = 4},
    {"matmul_mma_t64", KERF_MATMUL_MMA, 64, .panels = 2},
    {"matmul_mma_t64_p4", KERF_MATMUL_MMA, 64, .panels = 4},
    {"matmul_wgmma_t64", KERF_MATMUL_WGMMA, 64, .panels = 4},
    {"matmul_wgmma_t128", KERF_MATMUL_WGMMA, 128, .panels = 4},
    {"matmul_cooperative_t32", KERF_MATMUL_COOPERATIVE, 32, .panels = 2},
    {"matmul_cooperative_t64", KERF_MATMUL_COOPERATIVE, 64, .panels = 2},
    {"matmul_cooperative_t64_p4", KERF_MATMUL_COOPERATIVE, 64, .panels = 4},
    {"matmul_tiled_reference", KERF_MATMUL_TILED, 16, 1, .is_reference = true},
};

bool kerf_universal_is_matmul_family(const char *name) {
    static const char *const families[] = {"linear",        "gated_linear",  "gelu_linear", "qkv_cache",
                                           "expert_linear", "gated_experts", NULL};
    return kerf_is_listed(name, families);
}

/* The tokens that read one matrix, on average. */
static double tokens_of(const kerf_problem *p) {
    return p->experts ? p->rows * (double)p->top_k / (p->experts * kerf_chosen_share(p->experts, p->top_k, p->rows))
                      : p->rows;
}

/* The chains that read f32 activations cannot be split. */
static bool suits(const kerf_device *device, const kerf_universal_variant *v, const kerf_problem *p) {
    const kerf_format format = kerf_universal_gpu_arithmetic.input_format(p->dtype);
    const kerf_universal_gpu *gpu = (const kerf_universal_gpu *)device;
    const bool fills_matrices =
        format == KERF_FORMAT_Q8 && p->rows > 4 && (v->tokens == 32 || v->tokens < 4 * tokens_of(p));
    if (v->form == KERF_MATMUL_COOPERATIVE) return gpu->has_matrices && fills_matrices;
    if (v->form == KERF_MATMUL_MMA) return gpu->has_mma && fills_matrices;
    if (v->form == KERF_MATMUL_WGMMA) return gpu->is_hopper && fills_matrices;
    if (v->form == KERF_MATMUL_TILED) return v->is_reference || v->tokens == 8 || v->tokens < 4 * tokens_of(p);
    if (format == KERF_FORMAT_F32) return false;
    if (v->form == KERF_MATMUL_RING && !(gpu->is_hopper && p->k <= RING_COLUMNS)) return false;
    if (p->experts) return v->tokens == 1 && tokens_of(p) <= 4;
    return v->tokens == 1 ? p->rows == 1 : p->rows > 1 && p->rows <= 16;
}

/* What a block issues for each 32 columns, or waits in place of that. */
static double instructions_of(const kerf_universal_variant *v, const kerf_problem *p) {
    const double products = kerf_universal_gpu_arithmetic.input_format(p->dtype) == KERF_FORMAT_Q8 ? 18 : 40;
    if (v->form == KERF_MATMUL_RING) return 30 + products;
    if (v->form == KERF_MATMUL_SPLIT) return 80 + v->tokens * (products + 12);
    if (v->form == KERF_MATMUL_WGMMA) return v->panels * (4.0 * v->tokens + 40) + 2 * v->tokens + 60;
    if (v->form == KERF_MATMUL_COOPERATIVE) return v->panels * (6.0 * v->tokens + 60) + 4 * v->tokens + 100;
    if (v->form == KERF_MATMUL_MMA) return v->panels * (4.5 * v->tokens + 60) + 4 * v->tokens + 60;
    return v->panels * (products * v->tokens + 100) + 8 * v->tokens + 100;
}

/* Each pass over the weights computes a whole tile of tokens, and later ones find most weights in the cache. */
static double matmul_ns(const kerf_device *device, const kerf_universal_variant *v, const kerf_problem *p) {
    const size_t cores = KERF_MAX(((const kerf_universal_gpu *)device)->wanted_blocks / KERF_GRID_BLOCKS_A_CORE, 1);
    const double tokens = tokens_of(p), features = (double)p->n * p->rows / tokens;
    const double passes = v->tokens == 1 ? tokens : (double)kerf_div_up((size_t)(tokens + 0.5), v->tokens);
    const size_t waves = kerf_div_up(KERF_MAX((size_t)(features * passes / KERF_GRID_TILE / v->panels), 1), cores);
    const double compute = (double)waves * p->k / KERF_GRID_TILE * instructions_of(v, p) / instructions_a_ns;
    const double memory =
        features * p->k * kerf_dtypes[p->dtype].bits / 8 * (0.75 + passes / 4) / bytes_a_ns / (double)cores;
    return (KERF_MAX(compute, memory) + KERF_MIN(compute, memory) / 8) * (v->is_reference ? 100 : 1);
}

static kerf_pick pick_of(const kerf_device *device, const kerf_universal_variant *v) {
    return (kerf_pick){device->identity.backend, device->identity.index, "universal",
                       XXH3_64bits_withSeed(v->name, strlen(v->name), ((const kerf_gpu *)device)->revision)};
}

size_t kerf_universal_siblings(const kerf_device *device, const kerf_problem *problem,
                               kerf_sibling out[KERF_SIBLING_LIMIT]) {
    if (!kerf_universal_is_matmul_family(problem->op)) {
        const double ns = launch_ns + 8.0 * problem->rows * problem->n / bytes_a_ns / 64;
        out[0] = (kerf_sibling){pick_of(device, &whole), whole.name, ns, .is_reference = true};
        return 1;
    }
    size_t count = 0;
    for (const kerf_universal_variant *v = matmuls; v < matmuls + KERF_COUNT(matmuls); v++)
        if (suits(device, v, problem))
            out[count++] = (kerf_sibling){pick_of(device, v), v->name, launch_ns + matmul_ns(device, v, problem),
                                          v->is_reference, false};
    return count;
}

const kerf_universal_variant *kerf_universal_picked(const kerf_device *device, const kerf_launch *launch) {
    for (const kerf_universal_variant *v = matmuls; v < matmuls + KERF_COUNT(matmuls); v++)
        if (suits(device, v, &launch->problem) && kerf_pick_equal(pick_of(device, v), launch->chosen.pick)) return v;
    return NULL;
}
