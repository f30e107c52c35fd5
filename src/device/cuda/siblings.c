#include "device/cuda/siblings.h"

#include <string.h>
#include <xxhash.h>

#include "device/cuda/layout.h"

enum { CORES = KERF_CUDA_USUAL_CORES, PORTABLE_RING_KIB = 98 };
static const double cycles_a_ns = 1.7, memory_bytes_a_ns = 3000, launch_ns = 2000;

#define MMA(w, t, r) {"mma_w" #w "_t" #t "_r" #r, KERF_CUDA_MMA, w, t, .ring_kib = (r)}
#define WGMMA(w, t) {"wgmma_w" #w "_t" #t, KERF_CUDA_WGMMA, w, t, .ring_kib = 220}
#define NARROW(t) {"mma_w4_t" #t "_narrow", KERF_CUDA_MMA, 4, t, 220, .is_narrow = true}
#define WARPS(t, r) MMA(1, t, r), MMA(2, t, r), MMA(4, t, r), MMA(8, t, r)
#define SOME_WARPS(t, r) MMA(2, t, r), MMA(4, t, r), MMA(6, t, r), MMA(8, t, r)

/* A name has the warps of a block, the rows of its tile, and the KiB of its ring. */
static const kerf_cuda_variant matmuls[] = {
    {"mma_plain", KERF_CUDA_MMA, 1, 8, 16, .is_reference = true},
    WARPS(1, 220),
    WARPS(8, 220),
    WARPS(16, 220),
    WARPS(32, 220),
    WARPS(1, 98),
    WARPS(8, 98),
    WARPS(16, 98),
    WARPS(32, 98),
    {"mma_row", KERF_CUDA_MMA, 17, 1, 220, .is_fitted = true},
    NARROW(8),
    MMA(8, 64, 98),
    MMA(8, 128, 98),
    WGMMA(4, 32),
    WGMMA(8, 32),
    WGMMA(4, 64),
    WGMMA(8, 64),
    WGMMA(4, 128),
    WGMMA(8, 128),
    WGMMA(8, 256),
    {"wgmma_w8_t256_paired", KERF_CUDA_WGMMA, 8, 256, 220, .is_paired = true},
};

#define E4M3(w, t, r) {"e4m3_w" #w "_t" #t "_r" #r, KERF_CUDA_WGMMA, w, t, .ring_kib = (r), .is_e4m3 = true}
#define E4M3_PAIRED(w, t) \
    {"e4m3_w" #w "_t" #t "_paired", KERF_CUDA_WGMMA, w, t, 220, .is_paired = true, .is_e4m3 = true}
#define E4M3_NARROW(t) {"e4m3_w4_t" #t "_narrow", KERF_CUDA_WGMMA, 4, t, 220, .is_narrow = true, .is_e4m3 = true}
#define E4M3_WARPS(t, r) E4M3(4, t, r), E4M3(8, t, r)

static const kerf_cuda_variant e4m3_matmuls[] = {
    {"e4m3_plain", KERF_CUDA_WGMMA, 4, 8, 32, .is_e4m3 = true, .is_reference = true},
    E4M3_WARPS(8, 220),
    E4M3_NARROW(8),
    E4M3_NARROW(16),
    E4M3_NARROW(32),
    E4M3_WARPS(16, 220),
    E4M3_WARPS(32, 220),
    E4M3_WARPS(64, 220),
    E4M3_WARPS(128, 220),
    E4M3(8, 256, 220),
    E4M3_PAIRED(4, 128),
    E4M3_PAIRED(8, 128),
    E4M3_PAIRED(8, 256),
};

/* A tile's rows are the choices of one expert. Where it has one, they are not sorted. */
static const kerf_cuda_variant experts[] = {
    {"mma_plain", KERF_CUDA_MMA, 1, 8, 16, .is_reference = true},
    SOME_WARPS(1, 220),
    SOME_WARPS(1, 98),
    SOME_WARPS(8, 220),
    SOME_WARPS(8, 98),
    MMA(8, 16, 220),
    MMA(8, 16, 98),
    MMA(8, 32, 98),
    MMA(8, 64, 98),
    MMA(8, 128, 98),
    WGMMA(8, 32),
    WGMMA(8, 64),
    WGMMA(8, 128),
    WGMMA(8, 256),
};

/* These have as many warps as fill the card, up to `warps`. */
static const kerf_cuda_variant expert_rows[] = {
    {"row_plain", KERF_CUDA_EXPERT_ROW, 1, 1, 64, .is_reference = true},
    {"row_r98", KERF_CUDA_EXPERT_ROW, 12, 1, .ring_kib = 98},
    {"row_r220", KERF_CUDA_EXPERT_ROW, 12, 1, .ring_kib = 220},
};

static const kerf_cuda_variant e4m3_experts[] = {
    {"e4m3_plain", KERF_CUDA_WGMMA, 4, 8, 32, .is_e4m3 = true, .is_reference = true},
    E4M3_WARPS(1, 220),
    E4M3_WARPS(8, 220),
    E4M3(8, 16, 220),
    E4M3(8, 32, 220),
    E4M3(8, 64, 220),
    E4M3(8, 128, 220),
};

static const kerf_cuda_variant e4m3_expert_rows[] = {
    {"e4m3_row_plain", KERF_CUDA_EXPERT_ROW, 1, 1, 64, .is_e4m3 = true, .is_reference = true},
    {"e4m3_row_r98", KERF_CUDA_EXPERT_ROW, 12, 1, .ring_kib = 98, .is_e4m3 = true},
    {"e4m3_row_r220", KERF_CUDA_EXPERT_ROW, 12, 1, .ring_kib = 220, .is_e4m3 = true},
};

/* A step of single rows has only the first two. */
static const kerf_cuda_variant attentions[] = {
    {"row_plain", KERF_CUDA_ATTEND_ROW, 4, .is_reference = true},
    {"row_shared", KERF_CUDA_ATTEND_ROW, .warps = 4},
    {"prefill_w4", KERF_CUDA_ATTEND_MMA, .warps = 4},
    {"prefill_w8", KERF_CUDA_ATTEND_MMA, .warps = 8},
    {"prefill_wgmma", KERF_CUDA_ATTEND_WGMMA, .warps = 8},
};

static const kerf_cuda_variant latents[] = {
    {"row_plain", KERF_CUDA_ATTEND_ROW, .is_reference = true},
    {"row_shared", .form = KERF_CUDA_ATTEND_ROW},
    {"prefill", .form = KERF_CUDA_ATTEND_MMA},
};

static const kerf_cuda_variant rowwise[] = {{"rows", KERF_CUDA_ROWS, .is_reference = true}};

static const kerf_cuda_variant convolutions[] = {{"channels", KERF_CUDA_CONVOLVE, .is_reference = true}};

static const kerf_cuda_variant scans[] = {
    {"scan_c1", KERF_CUDA_SCAN, .columns = 1},
    {"scan_c2", KERF_CUDA_SCAN, .columns = 2},
    {"scan_c4", KERF_CUDA_SCAN, .columns = 4},
    {"scan_plain", KERF_CUDA_SCAN, .is_reference = true, .columns = 4},
};

typedef struct {
    const char *name;
    const kerf_cuda_variant *variants;
    size_t count;
} family;

#define ALL(variants) variants, KERF_COUNT(variants)
static const family families[] = {
    {"linear", ALL(matmuls)},
    {"gated_linear", ALL(matmuls)},
    {"qkv_cache", ALL(matmuls)},
    {"attention", attentions, 2},
    {"prompt_attention", ALL(attentions)},
    {"rowwise", ALL(rowwise)},
    {"norm", ALL(rowwise)},
    {"cache_write", ALL(rowwise)},
    {"expert_linear", ALL(experts)},
    {"gated_experts", ALL(experts)},
    {"convolve", ALL(convolutions)},
    {"gated_delta", ALL(scans)},
    {"selective_scan", ALL(scans)},
    {"head_linear", ALL(experts)},
    {"select_blocks", latents, 2},
    {"latent_attention", latents, 2},
    {"prompt_latent_attention", ALL(latents)},
    {"expert_row", ALL(expert_rows)},
    {"self_attention", ALL(rowwise)},
    {"lora", ALL(rowwise)},
};

const kerf_cuda_variant *kerf_cuda_first_variant(const char *family_name) {
    for (const family *f = families; f < families + KERF_COUNT(families); f++)
        if (strcmp(f->name, family_name) == 0) return f->variants;
    return NULL;
}

static bool is_matmul(const kerf_cuda_variant *v) { return v->form == KERF_CUDA_MMA || v->form == KERF_CUDA_WGMMA; }
static bool is_of_experts(const kerf_problem *p) {
    return strstr(p->op, "expert") || strcmp(p->op, "head_linear") == 0;
}

/* An expert may be chosen by all the rows, or by few. Unpacking leaves too few registers for the largest tile. */
static bool suits_experts(const kerf_cuda *cuda, const kerf_cuda_variant *v, const kerf_problem *p) {
    if (cuda->hopper && v->ring_kib <= PORTABLE_RING_KIB) return false;
    if (v->tokens > 128 && kerf_dtype_is_quantized(p->dtype)) return false;
    if (v->tokens == 1) return p->rows <= 4;
    return p->rows > (v->tokens == 8 ? 1 : v->tokens / 2) && p->rows <= 128 * v->tokens;
}

/* A matmul's tile is the smallest that holds the rows, or for many rows one of several that they fill. */
static bool suits(const kerf_cuda *cuda, const kerf_cuda_variant *v, const kerf_problem *p) {
    if (v->form == KERF_CUDA_EXPERT_ROW) return cuda->hopper || v->ring_kib <= PORTABLE_RING_KIB;
    if (v->form == KERF_CUDA_ROWS) return KERF_KV_TYPES >> p->dtype & 1;
    if (v->form == KERF_CUDA_SCAN && v->columns > 2 && !v->is_reference && p->rows <= 32) return false;
    if (v->form == KERF_CUDA_CONVOLVE || v->form == KERF_CUDA_SCAN) return p->dtype == KERF_F32;
    if (v->form == KERF_CUDA_ATTEND_WGMMA && (!cuda->hopper || (p->k != 64 && p->k != 128 && p->k != 256)))
        return false;
    if (!is_matmul(v)) return p->dtype != KERF_F32 && KERF_KV_TYPES >> p->dtype & 1;
    if (v->is_reference) return true;
    if (v->is_narrow && (!kerf_dtype_is_quantized(p->dtype) || strcmp(p->op, "linear") != 0)) return false;
    if (!cuda->hopper && (v->form == KERF_CUDA_WGMMA || v->ring_kib > PORTABLE_RING_KIB)) return false;
    if (cuda->hopper && v->form == KERF_CUDA_MMA &&
        (v->tokens > 32 || (p->rows > 32 && v->ring_kib <= PORTABLE_RING_KIB)))
        return false;
    if (is_of_experts(p)) return suits_experts(cuda, v, p);
    if (p->rows <= 8) return v->tokens == (p->rows == 1 && !v->is_e4m3 ? 1 : 8);
    return v->tokens < 2 * p->rows && v->tokens >= (p->rows <= 16 ? 16 : p->rows <= 256 ? 32 : 128);
}

/* Of 16 rows by 16 columns. */
static double tile_bytes_of(kerf_dtype type) { return (double)kerf_cuda_bytes_before(type, 64) / 128; }

/* Cycles for a block's step: it waits for the step before, for unpacking, for shared memory or the tensor cores, or for
   its bytes from L2. The numbers are fitted to an H100. */
static double step_cycles(const kerf_cuda_variant *v, kerf_dtype type, double tile_bytes) {
    const double warps = v->warps, tokens = v->tokens, shifts = (double)kerf_div_up(v->warps, 4);
    const bool unpacks = kerf_dtype_is_quantized(type);
    if (v->is_e4m3)
        return KERF_MAX(shifts * (tokens * 0.28 + 6), (warps * tile_bytes / (1 + v->is_narrow) + tokens * 16) / 54);
    const double fill = (warps * (tile_bytes + 128) + tokens * 32) / 52;
    const double wait = (!unpacks ? 28 : v->is_narrow ? 31 : 24 + shifts * 24) + tokens / 4;
    if (v->form == KERF_CUDA_MMA) return KERF_MAX(KERF_MAX(warps * (4 + tokens / 4), wait), fill);
    if (unpacks) return KERF_MAX(shifts * tokens / 2 * (v->tokens > 128 ? 1.42 : 1.5), 60 + shifts * 16 + tokens / 2);
    return KERF_MAX(KERF_MAX(shifts * (tokens + 24) / 2, 44), fill);
}

/* A larger ring takes more of the weights while the launch before still runs. A short launch that leaves half the cores
   free lets the next one do so. */
static double matmul_ns(const kerf_cuda_variant *v, const kerf_problem *p) {
    const double tile_bytes = tile_bytes_of(p->dtype), steps = p->k / 16.0;
    if (v->is_fitted) return KERF_MAX(steps * 27 / cycles_a_ns, p->n / 16.0 * steps * tile_bytes / memory_bytes_a_ns);
    const size_t items = kerf_div_up(p->n, (v->is_narrow ? 8 : 16) * v->warps) * kerf_div_up(p->rows, v->tokens);
    const double cycles = step_cycles(v, p->dtype, tile_bytes) * (v->is_paired ? 0.93 : 1);
    const double compute = (double)kerf_div_up(items, CORES) * steps * cycles / cycles_a_ns;
    const double memory = p->n / 16.0 * steps * tile_bytes / memory_bytes_a_ns * (1 + v->warps / 400.0);
    const bool makes_room = items <= CORES / 2 && v->tokens <= 8 && memory < 20000;
    const double crowding = makes_room ? 0 : v->is_narrow ? 3500 : 1000;
    return (KERF_MAX(compute, memory) + compute / 16) * (1 + 20.0 / v->ring_kib) + crowding;
}

/* FP8 steps are so quick that storing a tile counts, and so does the rate at which one core can read memory. */
static double e4m3_ns(const kerf_cuda_variant *v, const kerf_problem *p) {
    static const double core_bytes_a_ns = 45;
    const double tile_bytes = tile_bytes_of(p->dtype), steps = p->k / 16.0;
    const size_t items = kerf_div_up(p->n, (v->is_narrow ? 8 : 16) * v->warps) * kerf_div_up(p->rows, v->tokens);
    const double store = 2.0 * v->tokens * v->warps, tile = steps * step_cycles(v, p->dtype, tile_bytes) / cycles_a_ns;
    const double compute = (double)kerf_div_up(items, CORES) * (tile * (v->is_paired ? 0.97 : 1) + store);
    const double memory =
        p->n / 16.0 * steps * tile_bytes / KERF_MIN(memory_bytes_a_ns, (double)items * core_bytes_a_ns);
    return KERF_MAX(compute, memory * (1 + v->warps / 100.0)) + compute / 16 +
           (strcmp(p->op, "qkv_cache") == 0 && v->tokens < 128 ? 3 * store : 0);
}

/* An expert's last tile is half empty on average. Sorting takes a while, and then each expert is read once. */
static double experts_ns(const kerf_cuda_variant *v, const kerf_problem *p) {
    const uint32_t top_k = KERF_MAX(p->top_k, 1), tiles = p->n / top_k / 16;
    const double tile_bytes = tile_bytes_of(p->dtype), steps = p->k / 16.0;
    const double choices = (double)p->rows * top_k;
    const double read =
        v->tokens == 1 ? choices : KERF_MAX(p->experts, 1) * kerf_chosen_share(p->experts, top_k, p->rows);
    const double bins = v->tokens == 1 ? choices : KERF_MAX(read, choices / v->tokens + read / 2);
    const size_t items = (size_t)bins * kerf_div_up(tiles, v->warps);
    const double compute =
        (double)kerf_div_up(items, CORES) * steps * step_cycles(v, p->dtype, tile_bytes) / cycles_a_ns;
    const double memory = read * tiles * steps * tile_bytes / memory_bytes_a_ns;
    return (KERF_MAX(compute, memory) + compute / 16) * (1 + 0.01 / v->warps) + (v->tokens == 1 ? 0 : 4000);
}

/* Cycles a row, fitted to an H100. The problem's width is the state's columns and the queries and keys, which are 4,096
 * as a rule, or 2,048 in a selective scan. */
static double scan_cycles(const kerf_cuda_variant *v, const kerf_problem *p) {
    const uint32_t others = strcmp(p->op, "gated_delta") == 0 ? 4096 : 2048;
    const size_t blocks = kerf_div_up(p->n > 4096 ? p->n - others : p->n * 2048 / others, 16 * v->columns);
    return 100 + (double)kerf_div_up(blocks, CORES) * (130 + 30.0 * v->columns + 14.0 * v->columns * v->columns);
}

static double estimate_ns(const kerf_cuda_variant *v, const kerf_problem *p) {
    const double values = (double)p->rows * p->n;
    if (is_matmul(v))
        return launch_ns + (is_of_experts(p) ? experts_ns
                            : v->is_e4m3     ? e4m3_ns
                                             : matmul_ns)(v, p) *
                               (v->is_reference ? 100 : 1);
    if (v->form == KERF_CUDA_EXPERT_ROW)
        return launch_ns + (double)p->n * kerf_dtype_row_bytes(p->dtype, p->k) / memory_bytes_a_ns *
                               (v->is_reference ? 100 : 1 + 20.0 / v->ring_kib);
    if (v->form == KERF_CUDA_SCAN) return launch_ns + p->rows * scan_cycles(v, p) / cycles_a_ns;
    if (v->form == KERF_CUDA_ROWS || v->form == KERF_CUDA_CONVOLVE) return launch_ns + values * 8 / memory_bytes_a_ns;
    if (v->form == KERF_CUDA_ATTEND_ROW) return launch_ns * (v->is_reference ? 100 : 2) + values / 12;
    return launch_ns * 4 + v->warps + values / (v->form == KERF_CUDA_ATTEND_WGMMA ? 400 : 200);
}

/* On Hopper only wgmma has the bits of FP8 weights, so other variants stand in for a matmul's. */
static family for_e4m3(family f) {
    if (f.variants == matmuls) return (family){f.name, ALL(e4m3_matmuls)};
    if (f.variants == experts) return (family){f.name, ALL(e4m3_experts)};
    return f.variants == expert_rows ? (family){f.name, ALL(e4m3_expert_rows)} : f;
}

static size_t list(const kerf_cuda_variant *out[KERF_SIBLING_LIMIT], const kerf_cuda *cuda, const kerf_problem *p) {
    size_t count = 0;
    for (const family *f = families; f < families + KERF_COUNT(families); f++) {
        const family own = cuda->hopper && p->dtype == KERF_FP8 ? for_e4m3(*f) : *f;
        for (size_t i = 0; i < own.count && strcmp(own.name, p->op) == 0; i++)
            if (suits(cuda, &own.variants[i], p) && count < KERF_SIBLING_LIMIT) out[count++] = &own.variants[i];
    }
    return count;
}

/* With many rows the best kernel is the one whose blocks just fill the card, so a timing says little of another size.
   A revision of its own for each keeps one from standing in for another. */
static kerf_pick pick_of(const kerf_cuda *cuda, const kerf_cuda_variant *v, uint32_t rows) {
    const uint64_t size_class = rows <= 32 || v->form == KERF_CUDA_ROWS ? 0 : (uint64_t)__builtin_clz(rows - 1);
    return (kerf_pick){KERF_BACKEND_CUDA, cuda->gpu.device.identity.index, "cuda",
                       XXH3_64bits_withSeed(v->name, strlen(v->name), cuda->gpu.revision + size_class)};
}

size_t kerf_cuda_siblings(const kerf_device *device, const kerf_problem *problem,
                          kerf_sibling out[KERF_SIBLING_LIMIT]) {
    const kerf_cuda *cuda = (const kerf_cuda *)device;
    const kerf_cuda_variant *found[KERF_SIBLING_LIMIT];
    const size_t count = list(found, cuda, problem);
    for (size_t i = 0; i < count; i++)
        out[i] = (kerf_sibling){pick_of(cuda, found[i], problem->rows), found[i]->name, estimate_ns(found[i], problem),
                                found[i]->is_reference, false};
    return count;
}

const kerf_cuda_variant *kerf_cuda_picked(const kerf_cuda *cuda, const kerf_launch *launch) {
    const kerf_cuda_variant *found[KERF_SIBLING_LIMIT];
    for (size_t i = list(found, cuda, &launch->problem); i--;)
        if (kerf_pick_equal(pick_of(cuda, found[i], launch->problem.rows), launch->chosen.pick)) return found[i];
    return NULL;
}
