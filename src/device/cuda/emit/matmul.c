/* The emitter for kernels/matmul.cu. */
#include <stdalign.h>
#include <string.h>

#include "device/cuda/emit/emit.h"
#include "device/cuda/layout.h"

enum {
    SCHEDULERS = 4, /* of a core */
    LEAST_STAGES = 3,
    STAGE_LIMIT = KERF_CUDA_BARRIER_BYTES / 16,
    SWIZZLE_BYTES = 1024,
    STAGING_BYTES = 32 * 68 * 4, /* of four warps */
    LINE_BYTES = 2 * KERF_CUDA_UNIT
};

/* Of a paced launch, fitted to an H100. */
enum {
    UNDER_WAY_BYTES = 48 << 10, /* which keep a core's share of the memory busy */
    SMALL_STAGE_UNITS = 5,      /* a stage that is not a whole row is within one of these two */
    SMALL_STAGE_BYTES = 32 << 10,
    LARGEST_STAGE_BYTES = 40 << 10, /* which limits the warps of a block */
    HELD_COLUMNS = 8192,            /* a longer row comes sooner with the stages */
    ROOMY_RING_KIB = 148,           /* leaves room for a block of attention */
    LONE_BLOCK_BYTES = 116 << 10,   /* no core takes two such blocks while others have none */
};

static bool has_one_panel(const kerf_cuda_emission *e, const kerf_chain *chain) {
    return e->variant->is_narrow && chain >= e->chains.items + e->wide_chains && !chain->up &&
           !kerf_chain_rotates(chain);
}

/* The panels that a warp has room for in a stage. */
static uint32_t tile_panels(const kerf_cuda_emission *e) {
    for (const kerf_chain *chain = e->chains.items; chain < e->chains.items + e->chains.count; chain++)
        if (e->variant->is_e4m3 || !has_one_panel(e, chain)) return 2;
    return 1;
}

/* The most that `units` take in a panel of any of the launch's matrices. */
static uint32_t largest_panel(const kerf_cuda_emission *e, uint32_t units) {
    size_t bytes = 1;
    for (const kerf_chain *chain = e->chains.items; chain < e->chains.items + e->chains.count; chain++) {
        const kerf_node *sides[] = {chain->source, chain->up ? chain->up : chain->source};
        for (size_t i = 0; i < 2; i++)
            bytes = KERF_MAX(bytes, kerf_cuda_bytes_before(kerf_cuda_weight_of(e, sides[i])->type, units));
    }
    return (uint32_t)bytes;
}

/* For kernels/staged_outputs.cuh. */
static uint32_t staging_bytes(const kerf_cuda_emission *e) {
    const kerf_cuda_variant *v = e->variant;
    const bool stages = v->form == KERF_CUDA_WGMMA && v->tokens >= 128 && e->chains.items->source->op == KERF_OP_LINEAR;
    return stages ? v->warps / 4 * STAGING_BYTES : 0;
}

/* Rows that are held, or staged outputs, lie behind the barriers, and take their room from a large ring. */
static void size_stage(kerf_cuda_ring *r, const kerf_cuda_emission *e) {
    const kerf_cuda_variant *v = e->variant;
    r->panel_bytes = largest_panel(e, (v->is_e4m3 ? 2 : 1) * r->stage_units);
    const uint32_t held = v->is_e4m3 ? kerf_cuda_e4m3_held_bytes(e) : e->held_rows * r->units * LINE_BYTES;
    const uint32_t scale_bytes = r->stage_units * kerf_cuda_e4m3_scale_bytes(e);
    r->stage_bytes = (uint32_t)(kerf_round_up(held ? 0 : r->stage_units * v->tokens * LINE_BYTES, SWIZZLE_BYTES) +
                                kerf_round_up(tile_panels(e) * v->warps * r->panel_bytes + scale_bytes, SWIZZLE_BYTES));
    const uint32_t behind = held + staging_bytes(e);
    r->stages =
        KERF_MIN((v->ring_kib * 1024 - (v->is_reference && e->held_rows ? 0 : behind)) / r->stage_bytes, STAGE_LIMIT);
    r->shared_bytes = r->stages * r->stage_bytes + KERF_CUDA_BARRIER_BYTES + behind;
}

/* The largest stages that divide the columns, and of which enough fit. A stage's loop is unrolled, and is fastest if
   the heads lie alike in every stage. */
static kerf_cuda_ring size_ring(const kerf_cuda_emission *e, const kerf_weight *matrix) {
    kerf_cuda_ring r = {.units = (uint32_t)kerf_div_up(matrix->cols, (e->variant->is_e4m3 ? 2 : 1) * KERF_CUDA_UNIT)};
    const uint32_t period = e->variant->is_e4m3 ? 1 : kerf_cuda_units_of(matrix->type).head_units;
    for (r.stage_units = e->variant->is_e4m3 ? 4 : e->variant->tokens <= 8 ? 16 : 8;; r.stage_units--) {
        size_stage(&r, e);
        const bool is_regular = r.units % period || r.stage_units % period == 0 || period % r.stage_units == 0;
        const bool is_small = !kerf_cuda_is_paced(e) || r.stage_units <= SMALL_STAGE_UNITS ||
                              r.stage_units == r.units || r.stage_bytes <= SMALL_STAGE_BYTES;
        if (r.stage_units == 1 || (r.units % r.stage_units == 0 && is_regular && is_small && r.stages >= LEAST_STAGES))
            return r;
    }
}

static uint32_t stages_under_way(const kerf_cuda_emission *e, const kerf_cuda_ring *r) {
    const uint32_t nearest = (UNDER_WAY_BYTES + r->stage_bytes / 2) / r->stage_bytes;
    return kerf_cuda_is_paced(e) ? KERF_MIN(KERF_MAX(nearest, 2), r->stages) : 0;
}

kerf_cuda_ring kerf_cuda_print_ring(kerf_cuda_emission *e, const kerf_weight *matrix) {
    const kerf_cuda_variant *v = e->variant;
    const kerf_cuda_ring r = size_ring(e, matrix);
    kerf_buffer_printf(&e->constants,
                       "\n#define INPUT %s\n#define UNITS %u\n#define WARPS %u\n#define TOKENS %u\n#define WGMMA %d\n"
                       "#define STAGES %u\n#define STAGE_UNITS %u\n#define STAGE_BYTES %u\n#define PANEL_BYTES %u\n"
                       "#define RESIDENT %u\n",
                       kerf_format_names[kerf_cuda_format(matrix->type)], r.units, v->warps, v->tokens,
                       v->form == KERF_CUDA_WGMMA || v->is_e4m3, r.stages, r.stage_units, r.stage_bytes, r.panel_bytes,
                       v->tokens <= 32 && v->warps <= 8 ? 2 : 1);
    kerf_buffer_printf(&e->constants, "#define PAIRED %d\n#define INPUT_HEADROOM %u\n", v->is_paired,
                       kerf_node_headroom(&e->plan->graph->nodes[e->chains.items[0].input]));
    kerf_buffer_printf(&e->constants, "#define HOLDS_ROW %d\n#define TILE_PANELS %u\n#define UNDER_WAY %u\n",
                       e->held_rows > 0, tile_panels(e), stages_under_way(e, &r));
    kerf_cuda_define_e4m3(e);
    return r;
}

static kerf_status check(const kerf_cuda_candidate *c, kerf_error *err) {
    if (c->form != KERF_CUDA_MMA) return kerf_fail(err, KERF_E_FORMAT, "the linear emitter needs a matmul's kernel");
    const uint32_t input = c->chains.items->first->inputs[0];
    for (const kerf_chain *chain = c->chains.items; chain < c->chains.items + c->chains.count; chain++) {
        const kerf_node *source = chain->source, *op = chain->epilogue_op;
        if (!source || source->op != KERF_OP_LINEAR || source->inputs[0] != input ||
            (chain->up && chain->up->inputs[0] != input))
            return kerf_fail(err, KERF_E_FORMAT, "the linear emitter does matmuls of one input, and not '%s'",
                             chain->first->id);
        if (kerf_chain_writes_cache(chain) && (c->plan->kv_type == KERF_Q8_0 || c->plan->kv_type == KERF_Q4_0))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "a matmul cannot write a %s KV cache",
                             kerf_dtypes[c->plan->kv_type].name);
        if (kerf_chain_writes_cache(chain)) KERF_TRY(kerf_cuda_check_codes(c->plan, chain->last->params.head_dim, err));
        if (kerf_chain_rotates(chain) && (op->params.head_dim % 16 || c->plan->graph->nodes[chain->operand].width % 16))
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "'%s' can be fused only if it rotates a multiple of 16 values a head", op->id);
    }
    return c->prologue.count ? kerf_cuda_check_held_row(c, err) : KERF_OK;
}

void kerf_cuda_print_panel(kerf_cuda_emission *e, kerf_dtype type) {
    if (e->variant->is_e4m3)
        kerf_buffer_puts(&e->constants, "E4m3Block");
    else
        kerf_cuda_print_reader(&e->constants, type);
}

static void print_matmul(kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *sides[] = {chain->source, chain->up ? chain->up : chain->source};
    kerf_buffer_puts(&e->constants, "Matmul<");
    for (size_t i = 0; i < 2; i++) {
        const kerf_dtype type = kerf_cuda_weight_of(e, sides[i])->type;
        if (i == 1 && has_one_panel(e, chain))
            kerf_buffer_puts(&e->constants, "Absent");
        else
            kerf_cuda_print_panel(e, type);
        kerf_buffer_puts(&e->constants, ", ");
    }
    kerf_buffer_printf(&e->constants, "%d, %d, ", sides[0]->weight_count > 1, sides[1]->weight_count > 1);
    kerf_cuda_print_epilogue_op(e, chain);
    kerf_buffer_puts(&e->constants, ", ");
    kerf_cuda_print_store(e, chain);
    kerf_buffer_puts(&e->constants, ">");
}

/* The input as the copy engine sees it: [unit][token][column]. */
static kerf_status map_tokens(kerf_cuda_emission *e, const kerf_cuda_ring *r, kerf_error *err) {
    const kerf_cuda_args *args = &e->launch->args;
    const kerf_cuda_rows in = e->variant->is_e4m3 && !kerf_cuda_has_codes(e, e->chains.items->input)
                                  ? (kerf_cuda_rows){args->codes, (uint64_t)r->units * LINE_BYTES}
                                  : args->chains[0].in;
    const uint64_t sizes[] = {KERF_CUDA_UNIT, e->plan->max_rows, r->units}, strides[] = {in.stride, LINE_BYTES};
    const unsigned box[] = {KERF_CUDA_UNIT, e->variant->tokens, r->stage_units}, steps[] = {1, 1, 1};
    alignas(64) uint64_t map[KERF_COUNT(e->launch->tensor_map)];
    KERF_TRY(kerf_gpu_enter(e->gpu, err));
    KERF_TRY(KERF_CU(&e->cuda->driver, TensorMapEncodeTiled, map, KERF_CU_MAP_UINT16, 3, in.address, sizes, strides,
                     box, steps, 0, e->variant->tokens > 1 ? KERF_CU_MAP_SWIZZLE_128 : 0, KERF_CU_MAP_PROMOTE_128, 0));
    memcpy(e->launch->tensor_map, map, sizeof map);
    return KERF_OK;
}

/* Blocks take work items until none is left. If the rows cannot change their number, all take equally many. */
static uint32_t count_blocks(const kerf_cuda_emission *e, size_t tile_blocks) {
    const size_t token_blocks = kerf_div_up(e->plan->max_rows, e->variant->tokens);
    const size_t room = (size_t)e->gpu->device.identity.cores * (e->variant->is_reference ? 4 : 1);
    if (e->variant->is_paired) return (uint32_t)KERF_MIN(kerf_round_up(tile_blocks, 2) * token_blocks, room / 2 * 2);
    if (token_blocks > 1) return (uint32_t)KERF_MIN(tile_blocks * token_blocks, room);
    return (uint32_t)kerf_div_up(tile_blocks, kerf_div_up(tile_blocks, room));
}

static size_t count_tile_blocks(const kerf_cuda_emission *e) {
    size_t count = 0;
    for (const kerf_chain *chain = e->chains.items; chain < e->chains.items + e->chains.count; chain++)
        count += kerf_div_up(chain->first->width,
                             (chain->up || has_one_panel(e, chain) ? 1 : 2) * KERF_CUDA_PANEL * e->variant->warps);
    return count;
}

static bool is_matmul_at(const kerf_plan *plan, const kerf_group *group) {
    for (uint32_t i = 0; i < group->node_count; i++)
        if (kerf_op_is_matmul(kerf_group_node(plan, group, i)->op)) return true;
    return false;
}

static bool is_between_matmuls(const kerf_plan *plan, const kerf_group *group) {
    return (group == plan->groups || is_matmul_at(plan, group - 1)) &&
           (group + 1 == plan->groups + plan->group_count || is_matmul_at(plan, group + 1));
}

/* Tiles of quantized weights are narrow as far as each warp still has a scheduler to itself, from the last matmul on,
   whose type is often the slowest. A block has as few warps as give every core equally many work items; with 16-bit
   weights, two keep up with memory. `v` is the emission's variant. */
static void fit_to_card(kerf_cuda_variant *v, kerf_cuda_emission *e) {
    const uint32_t most = v->warps;
    v->warps = SCHEDULERS, v->is_narrow = true;
    for (uint32_t i = 0; i < e->chains.count; i++)
        v->is_narrow &= kerf_dtype_is_quantized(kerf_cuda_weight_of(e, e->chains.items[i].source)->type);
    while (e->wide_chains < e->chains.count && count_tile_blocks(e) > KERF_CUDA_USUAL_CORES) e->wide_chains++;
    if (count_tile_blocks(e) > KERF_CUDA_USUAL_CORES)
        v->warps = v->is_narrow ? KERF_MIN(LARGEST_STAGE_BYTES / (2 * largest_panel(e, 4)), most) : 2;
    const size_t room = kerf_round_up(count_tile_blocks(e), KERF_CUDA_USUAL_CORES);
    v->warps = 1;
    while (count_tile_blocks(e) > room) v->warps++;
    if (!is_between_matmuls(e->plan, e->group)) v->ring_kib = ROOMY_RING_KIB;
}

static kerf_status emit_variant(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_cuda_variant *v = e->variant;
    const kerf_weight *matrix = kerf_cuda_weight_of(e, e->chains.items[0].first);
    for (const kerf_chain *chain = e->chains.items; chain < e->chains.items + e->chains.count; chain++) {
        kerf_buffer_puts(&e->constants, chain == e->chains.items ? "#define MATMULS " : ", ");
        print_matmul(e, chain);
    }
    e->held_rows = e->prologue.count > 0 || (kerf_cuda_is_paced(e) && matrix->cols <= HELD_COLUMNS);
    const kerf_cuda_ring r = kerf_cuda_print_ring(e, matrix);
    kerf_cuda_define_adapted(e);
    kerf_buffer_printf(&e->constants, "#define STAGING_BYTES %u\n", staging_bytes(e));
    if (e->prologue.count) kerf_cuda_print_held_row(e);
    e->launch->threads =
        KERF_MAX(v->warps * 32, e->held_rows * KERF_CUDA_PROLOGUE_THREADS) + (v->tokens > 128 ? 4 : 1) * 32;
    e->launch->grid[0] = count_blocks(e, count_tile_blocks(e));
    kerf_cuda_add_prefetches(e);
    e->launch->args.is_in_tail = e->group >= e->plan->groups + e->plan->tail;
    if (e->cuda->hopper && e->gpu->workspace.max_rows && !e->held_rows) KERF_TRY(map_tokens(e, &r, err));
    const uint32_t shared_bytes = KERF_MAX(r.shared_bytes, v->is_fitted ? LONE_BLOCK_BYTES : 0);
    return kerf_gpu_ask(&e->launch->kernel, e->gpu, &e->constants, "matmul.cu", shared_bytes, err);
}

static kerf_status emit(kerf_cuda_emission *e, kerf_error *err) {
    const kerf_cuda_variant *picked = e->variant;
    kerf_cuda_variant variant = *picked;
    e->variant = &variant;
    if (variant.is_fitted) fit_to_card(&variant, e);
    const kerf_status status = emit_variant(e, err);
    e->variant = picked;
    return status;
}

const kerf_cuda_emitter kerf_cuda_matmuls = {"linear", check, emit, .takes_prologue = true};
