#include "device/cpu/siblings.h"

#include <math.h>
#include <string.h>

#include "device/cpu/features.h"

static const kerf_cpu_family families[] = {
    {"lookup", KERF_FAMILY_ROWS, false},
    {"rowwise", KERF_FAMILY_ROWS, false},
    {"quantize", KERF_FAMILY_ROWS, false},
    {"norm", KERF_FAMILY_ROWS, false},
    {"norm_quantize", KERF_FAMILY_ROWS, false},
    {"add_norm_quantize", KERF_FAMILY_ROWS, false},
    {"cache_write", KERF_FAMILY_ROWS, false},
    {"mix_norm_quantize", KERF_FAMILY_ROWS, false},
    {"route", KERF_FAMILY_ROWS, false},
    {"linear", KERF_FAMILY_MATMUL, false},
    {"qkv_cache", KERF_FAMILY_MATMUL, false},
    {"gated_linear", KERF_FAMILY_MATMUL, false},
    {"gelu_linear", KERF_FAMILY_MATMUL, false},
    {"gated_experts", KERF_FAMILY_MATMUL, false},
    {"expert_linear", KERF_FAMILY_MATMUL, false},
    {"convolve", KERF_FAMILY_RECURRENT, false},
    {"gated_delta", KERF_FAMILY_RECURRENT, false},
    {"selective_scan", KERF_FAMILY_RECURRENT, false},
    {"latent_attention", KERF_FAMILY_GATHERED, false},
    {"indexed_attention", KERF_FAMILY_GATHERED, false},
    {"select_blocks", KERF_FAMILY_GATHERED, false},
    {"self_attention", KERF_FAMILY_SELF_ATTENTION, false},
    {"attention", KERF_FAMILY_ATTENTION, false},
    {"attention_fast_exp", KERF_FAMILY_ATTENTION, true},
    {"attention_bf16", KERF_FAMILY_ATTENTION, true},
};

typedef struct {
    const char *source;
    uint32_t needs, lanes;
    const kerf_row_kernels *rows;
    const kerf_attention_kernels *attention, *fast_attention, *bf16_attention;
    const kerf_recurrent_kernels *recurrent;
    const kerf_gathered_kernels *gathered;
    const kerf_self_attention_kernels *self_attention;
} provider;

typedef struct {
    const provider *provider;
    uint32_t needs;
    const kerf_matmul_kernels *kernels;
    double rate;          /* multiply-adds a nanosecond on one core, roughly: it only ranks untimed siblings */
    const char *names[3]; /* direct with each prefetch distance, then staged */
} matmul;

static const uint32_t prefetches[] = {768, 1536};

#define PROVIDER(isa, needs, lanes)                                                        \
    extern const kerf_row_kernels kerf_rows_##isa;                                         \
    extern const kerf_attention_kernels kerf_attention_##isa, kerf_attention_##isa##_fast, \
        kerf_attention_##isa##_rounded;                                                    \
    extern const kerf_recurrent_kernels kerf_recurrent_##isa;                              \
    extern const kerf_gathered_kernels kerf_gathered_##isa;                                \
    extern const kerf_self_attention_kernels kerf_self_attention_##isa;                    \
    static const provider isa = {#isa,                                                     \
                                 needs,                                                    \
                                 lanes,                                                    \
                                 &kerf_rows_##isa,                                         \
                                 &kerf_attention_##isa,                                    \
                                 &kerf_attention_##isa##_fast,                             \
                                 &kerf_attention_##isa##_rounded,                          \
                                 &kerf_recurrent_##isa,                                    \
                                 &kerf_gathered_##isa,                                     \
                                 &kerf_self_attention_##isa};
#define DECLARE(isa, needs, file, variant, rate) extern const kerf_matmul_kernels kerf_##file##_##variant;
#define MATMUL(isa, needs, file, variant, rate) \
    {&(isa),                                    \
     needs,                                     \
     &kerf_##file##_##variant,                  \
     rate,                                      \
     {#variant "_direct_near", #variant "_direct_far", #variant "_staged"}},

PROVIDER(portable, 0, 1)
#if defined(__x86_64__) && !defined(KERF_PORTABLE_ONLY)
PROVIDER(avx2, KERF_CPU_AVX2, 8)
PROVIDER(avx512, KERF_CPU_AVX512, 16)
static const provider *const providers[] = {&portable, &avx2, &avx512};
#define STATIONARIES(X)                                   \
    X(avx2, KERF_CPU_AVX2, stationary, avx2, 0)           \
    X(avx2, KERF_CPU_AVX2_VNNI, stationary, avx2_vnni, 0) \
    X(avx512, KERF_CPU_AVX512, stationary, avx512, 0)     \
    X(avx512, KERF_CPU_AVX512_VNNI, stationary, avx512_vnni, 0)
#define MATMULS(X)                                               \
    X(avx2, KERF_CPU_AVX2, float, avx2, 45)                      \
    X(avx2, KERF_CPU_AVX2, quantized, avx2, 110)                 \
    X(avx2, KERF_CPU_AVX2_VNNI, quantized, avx2_vnni, 140)       \
    X(avx512, KERF_CPU_AVX512, float, avx512, 75)                \
    X(avx512, KERF_CPU_AVX512, quantized, avx512, 130)           \
    X(avx512, KERF_CPU_AVX512_VNNI, quantized, avx512_vnni, 220) \
    X(avx512, KERF_CPU_AVX512_BF16, bf16_dot, avx512_bf16, 150)  \
    X(avx512, KERF_CPU_AMX, amx_bf16, avx512_amx, 700)           \
    X(avx512, KERF_CPU_AMX, amx_int8, avx512_amx, 300)
extern const kerf_attention_kernels kerf_attention_avx512_amx;
#define AMX_ATTENTION (&kerf_attention_avx512_amx)
#elif defined(__aarch64__) && !defined(KERF_PORTABLE_ONLY)
PROVIDER(neon, KERF_CPU_NEON, 4)
static const provider *const providers[] = {&portable, &neon};
#define STATIONARIES(X) X(neon, KERF_CPU_NEON, stationary, neon_mull, 0) X(neon, KERF_CPU_NEON_DOT, stationary, neon, 0)
#define MATMULS(X)                                   \
    X(neon, KERF_CPU_NEON, float, neon, 30)          \
    X(neon, KERF_CPU_NEON, quantized, neon_mull, 40) \
    X(neon, KERF_CPU_NEON_DOT, quantized, neon, 90) X(neon, KERF_CPU_NEON_I8MM, quantized, neon_i8mm, 120)
#else
static const provider *const providers[] = {&portable};
#define STATIONARIES(X)
#define MATMULS(X)
#endif

extern const kerf_matmul_kernels kerf_reference_portable;
MATMULS(DECLARE)
STATIONARIES(DECLARE)
static const matmul matmuls[] = {{&portable, 0, &kerf_reference_portable, 0.5, {"scalar"}}, MATMULS(MATMUL)};
static const matmul stationaries[] = {{&portable, 0, &kerf_reference_portable, 0, {NULL}}, STATIONARIES(MATMUL)};

enum { BYTES_A_NS = 20, LEAST_STAGED_ROWS = 8, MOST_STREAMED_ROWS = 16 };

static kerf_cpu_kernel kernel_of(const provider *from, kerf_family_kind kind, const char *name, uint64_t revision,
                                 double ns) {
    const kerf_pick pick = {KERF_BACKEND_CPU, 0, from->source, revision};
    return (kerf_cpu_kernel){
        .sibling = {pick, name, ns, from == &portable, false}, .kind = kind, .needs = from->needs, .rows = from->rows};
}

static double estimate_matmul(const matmul *p, kerf_matmul_form form, const kerf_problem *problem, uint32_t features) {
    /* Intel's bf16 instruction is slower than its fused multiply-adds, and every Intel part with AMX has both. */
    const double rate = p->needs == KERF_CPU_AVX512_BF16 && features & KERF_CPU_AMX ? p->rate / 4 : p->rate;
    const double reading = (double)problem->n * (double)kerf_dtype_row_bytes(problem->dtype, problem->k) / BYTES_A_NS;
    const double one_row = (double)problem->n * problem->k / rate;
    /* With experts, the launch is like several matmuls of that size, which share the rows. */
    const double chosen = problem->experts * kerf_chosen_share(problem->experts, problem->top_k, problem->rows);
    const double repeats = problem->experts ? chosen / problem->top_k : 1, each = problem->rows / repeats;
    /* A tile takes as long for few tokens as for 16, but the scaling of int8 dots does not. */
    const double rows = p->needs == KERF_CPU_AMX ? fmax(each, problem->dtype == KERF_BF16 ? 16 : 8) : each;
    /* What staging costs, in tokens. On AVX2 a direct kernel is ahead up to 16 tokens, and with floats up to 32. */
    const double staging = p->provider->lanes != 8 ? 4 : kerf_dtype_is_quantized(problem->dtype) ? 6 : 12;
    return repeats * (reading + one_row * (form == KERF_STAGED ? rows + staging : rows * 1.3));
}

/* Those with the same instructions as `p`, or else the best of its provider. */
static const kerf_matmul_kernels *stationary_for(const matmul *p, uint32_t features) {
    const matmul *found = stationaries;
    for (const matmul *s = stationaries; s < stationaries + KERF_COUNT(stationaries) && found->needs != p->needs; s++)
        if (s->provider == p->provider && (features & s->needs) == s->needs) found = s;
    return found->kernels;
}

static size_t add_matmuls(kerf_cpu_kernel *out, const matmul *p, uint32_t features, const kerf_problem *problem) {
    const bool reads_q8 = kerf_cpu_format(problem->dtype) == KERF_FORMAT_Q8;
    const kerf_dtype type = reads_q8 ? KERF_Q8_0 : problem->dtype;
    const kerf_matmul_kernels *stationary = stationary_for(p, features);
    size_t count = 0;
    for (kerf_matmul_form form = 0; form < KERF_MATMUL_FORMS; form++) {
        const bool staged = form == KERF_STAGED;
        if (!p->kernels->run[form][type] || (staged && problem->rows < LEAST_STAGED_ROWS)) continue;
        const bool streams = !staged && p->provider != &portable && problem->rows <= MOST_STREAMED_ROWS;
        for (size_t d = 0; d < (streams ? KERF_COUNT(prefetches) : 1); d++) {
            const uint64_t code =
                kerf_mix64(kerf_mix64(p->kernels->revision + form) + reads_q8 * stationary->revision) ^
                p->provider->rows->revision;
            out[count] =
                kernel_of(p->provider, KERF_FAMILY_MATMUL, p->names[staged ? 2 : d], kerf_mix64(code + prefetches[d]),
                          estimate_matmul(p, form, problem, features) + (double)d);
            out[count].matmuls = p->kernels->run[form];
            out[count].stationary = stationary->run[KERF_DIRECT];
            out[count].needs = p->needs;
            out[count].form = form;
            out[count++].prefetch = prefetches[d];
        }
    }
    return count;
}

enum { USUAL_DEPTH = 256 };

static kerf_cpu_kernel attention_of(const provider *from, bool fast, const kerf_problem *problem) {
    const kerf_attention_kernels *attention = fast ? from->fast_attention : from->attention;
    const double ns = (double)problem->rows * problem->n * USUAL_DEPTH / (2.0 * from->lanes) * (fast ? 0.97 : 1);
    kerf_cpu_kernel kernel =
        kernel_of(from, KERF_FAMILY_ATTENTION, fast ? "fast_exp" : "exact", attention->revision, ns);
    kernel.attention = attention;
    kernel.sibling.differs = fast;
    kernel.sibling.is_reference &= !fast;
    return kernel;
}

/* These agree with each other, so their lever keeps logits reproducible. */
static size_t add_bf16_attention(kerf_cpu_kernel *out, const provider *from, uint32_t features,
                                 const kerf_problem *problem) {
    const double ns = attention_of(from, false, problem).sibling.estimated_ns;
    size_t count = 0;
    out[count] = kernel_of(from, KERF_FAMILY_ATTENTION, "bf16", from->bf16_attention->revision, ns);
    out[count++].attention = from->bf16_attention;
#ifdef AMX_ATTENTION
    if (from != &avx512 || !(features & KERF_CPU_AMX)) return count;
    out[count] = kernel_of(from, KERF_FAMILY_ATTENTION, "bf16_amx", AMX_ATTENTION->revision, ns / 3);
    out[count].needs = KERF_CPU_AMX;
    out[count++].attention = AMX_ATTENTION;
#endif
    (void)features;
    return count;
}

static kerf_cpu_kernel recurrent_of(const provider *from, const kerf_problem *problem) {
    const double ns = (double)problem->rows * problem->n * KERF_MAX(problem->k / 2, 1) / from->lanes;
    const uint64_t revision = kerf_mix64(from->recurrent->revision) ^ from->rows->revision;
    kerf_cpu_kernel kernel = kernel_of(from, KERF_FAMILY_RECURRENT, "scan", revision, ns);
    kernel.recurrent = from->recurrent;
    return kernel;
}

static kerf_cpu_kernel gathered_of(const provider *from, const kerf_problem *problem) {
    const double ns = (double)problem->rows * problem->n * USUAL_DEPTH / (2.0 * from->lanes);
    kerf_cpu_kernel kernel = kernel_of(from, KERF_FAMILY_GATHERED, "head_lanes", from->gathered->revision, ns);
    kernel.gathered = from->gathered;
    return kernel;
}

static kerf_cpu_kernel self_attention_of(const provider *from, const kerf_problem *problem) {
    const double ns = (double)problem->rows * problem->n * KERF_SELF_SEGMENT / from->lanes;
    kerf_cpu_kernel kernel =
        kernel_of(from, KERF_FAMILY_SELF_ATTENTION, "by_query", from->self_attention->revision, ns);
    kernel.self_attention = from->self_attention;
    return kernel;
}

const kerf_cpu_family *kerf_cpu_family_named(const char *name) {
    for (size_t i = 0; i < KERF_COUNT(families); i++)
        if (strcmp(families[i].name, name) == 0) return &families[i];
    return NULL;
}

size_t kerf_cpu_kernels(kerf_cpu_kernel out[KERF_SIBLING_LIMIT], uint32_t features, const kerf_problem *problem) {
    const kerf_cpu_family *family = kerf_cpu_family_named(problem->op);
    size_t count = 0;
    if (!family) return 0;
    if (family->kind == KERF_FAMILY_MATMUL) {
        for (const matmul *p = matmuls; p < matmuls + KERF_COUNT(matmuls); p++)
            if ((features & p->needs) == p->needs && (features & p->provider->needs) == p->provider->needs)
                count += add_matmuls(out + count, p, features, problem);
        return count;
    }
    for (size_t i = 0; i < KERF_COUNT(providers); i++) {
        const provider *from = providers[i];
        if ((features & from->needs) != from->needs) continue;
        if (strcmp(family->name, "attention_bf16") == 0) {
            count += add_bf16_attention(out + count, from, features, problem);
            continue;
        }
        const double ns = (double)problem->rows * problem->n / from->lanes;
        out[count++] = family->kind == KERF_FAMILY_ROWS
                           ? kernel_of(from, KERF_FAMILY_ROWS, "rows", from->rows->revision, ns)
                       : family->kind == KERF_FAMILY_RECURRENT      ? recurrent_of(from, problem)
                       : family->kind == KERF_FAMILY_GATHERED       ? gathered_of(from, problem)
                       : family->kind == KERF_FAMILY_SELF_ATTENTION ? self_attention_of(from, problem)
                                                                    : attention_of(from, false, problem);
        if (family->changes_bits && (from != &portable || !features)) out[count++] = attention_of(from, true, problem);
    }
    return count;
}

const kerf_row_kernels *kerf_cpu_widest_rows(uint32_t features) {
    size_t i = KERF_COUNT(providers) - 1;
    while (i && (features & providers[i]->needs) != providers[i]->needs) i--;
    return providers[i]->rows;
}
