/* The universal kernels that a pick chooses among. Only matmuls have more than one. The estimates are those of a
   desktop card by its data sheet, and serve only to order siblings until they are timed. */
#include <xxhash.h>

#include "base/str.h"
#include "device/gpu/universal/universal.h"

static const double launch_ns = 3000, bytes_a_ns = 400, products_a_ns = 8000;

static const kerf_universal_variant whole = {.name = "grid"};

static const kerf_universal_variant matmuls[] = {
    {"matmul_split_t1", 1, 1, .is_split = true}, {"matmul_split_t4", 4, 1, .is_split = true},
    {"matmul_tiled_t8", 8, .panels = 1},         {"matmul_tiled_t32", 32, .panels = 2},
    {"matmul_tiled_t64", 64, .panels = 2},       {"matmul_tiled_reference", 16, 1, .is_reference = true},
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
static bool suits(const kerf_universal_variant *v, const kerf_problem *p) {
    const bool splits = kerf_universal_gpu_arithmetic.input_format(p->dtype) != KERF_FORMAT_F32;
    if (!v->is_split) return v->is_reference || v->tokens == 8 || v->tokens < 4 * tokens_of(p);
    if (p->experts) return splits && v->tokens == 1 && tokens_of(p) <= 4;
    return splits && (v->tokens == 1 ? p->rows == 1 : p->rows > 1 && p->rows <= 16);
}

/* Each pass over the weights reads them again, and computes a whole tile of tokens. */
static double matmul_ns(const kerf_universal_variant *v, const kerf_problem *p) {
    const double tokens = tokens_of(p), weights = (double)p->n * p->k * p->rows / tokens;
    const double passes = v->is_split && p->experts ? tokens : (double)kerf_div_up((size_t)(tokens + 0.5), v->tokens);
    const double memory = kerf_dtypes[p->dtype].bits / 8.0 / bytes_a_ns * (v->is_split ? 1 : 2);
    return weights * passes * (memory + v->tokens / products_a_ns) * (v->is_reference ? 100 : 1);
}

static kerf_pick pick_of(const kerf_device *device, const kerf_universal_variant *v) {
    return (kerf_pick){device->identity.backend, device->identity.index, "universal",
                       XXH3_64bits_withSeed(v->name, strlen(v->name), ((const kerf_gpu *)device)->revision)};
}

size_t kerf_universal_siblings(const kerf_device *device, const kerf_problem *problem,
                               kerf_sibling out[KERF_SIBLING_LIMIT]) {
    if (!kerf_universal_is_matmul_family(problem->op)) {
        const double ns = launch_ns + 8.0 * problem->rows * problem->n / bytes_a_ns;
        out[0] = (kerf_sibling){pick_of(device, &whole), whole.name, ns, .is_reference = true};
        return 1;
    }
    size_t count = 0;
    for (const kerf_universal_variant *v = matmuls; v < matmuls + KERF_COUNT(matmuls); v++)
        if (suits(v, problem))
            out[count++] =
                (kerf_sibling){pick_of(device, v), v->name, launch_ns + matmul_ns(v, problem), v->is_reference, false};
    return count;
}

const kerf_universal_variant *kerf_universal_picked(const kerf_device *device, const kerf_launch *launch) {
    for (const kerf_universal_variant *v = matmuls; v < matmuls + KERF_COUNT(matmuls); v++)
        if (suits(v, &launch->problem) && kerf_pick_equal(pick_of(device, v), launch->chosen.pick)) return v;
    return NULL;
}
