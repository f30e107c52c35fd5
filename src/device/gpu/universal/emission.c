/* What the grids of all kernels share: adding one, and the constants and arguments of a chain's end. */
#include "device/gpu/universal/emit.h"

_Static_assert(sizeof(struct kerf_grid_args) <= 128, "Vulkan is sure to pass no more");

kerf_status kerf_grid_add(emission *e, const char *file, uint32_t threads, size_t x, size_t y, size_t z,
                          kerf_error *err) {
    if (KERF_MAX(x, KERF_MAX(y, z)) > KERF_GRID_BLOCKS)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' needs over %d blocks in a row", e->source->id,
                         KERF_GRID_BLOCKS);
    kerf_grid *grid = &e->launch->grids[e->launch->grid_count++];
    *grid = (kerf_grid){NULL, {(uint32_t)x, (uint32_t)y, (uint32_t)z}, *e->args, threads};
    define(e, "THREADS", threads);
    const kerf_status status = kerf_gpu_ask(&grid->kernel, &e->self->gpu, &e->constants, file, e->shared_bytes, err);
    kerf_buffer_clear(&e->constants);
    return status;
}

/* A device that only compiles has no weights. */
void kerf_grid_bind_weights(uint64_t *to, const emission *e, const kerf_node *node) {
    for (uint32_t i = 0; e->self->gpu.weights && i < node->weight_count; i++)
        to[i] = kerf_gpu_weight_of(&e->self->gpu, node, i);
}

kerf_gpu_rows kerf_grid_use_cache(emission *e, const kerf_node *node) {
    e->args->group = e->graph->caches[node->params.cache].group;
    e->args->window = e->graph->windows[e->args->group];
    define_name(e, "KV_TYPE", e->plan->kv_type == KERF_Q4_0 ? "NIBBLES" : kerf_universal_type_name(e->plan->kv_type));
    return kerf_gpu_pages_of(&e->self->gpu, e->graph, node->params.cache);
}

static void use_epilogue_op(emission *e, const kerf_node *op) {
    const kerf_chain *chain = e->chain;
    struct kerf_grid_args *args = e->args;
    if (op->input_count > 1 && !chain->up) bind(&args->operand, &args->operand_stride, rows_of(e, chain->operand));
    kerf_grid_bind_weights(&args->operand, e, op);
    args->factor = op->params.scale;
    if (kerf_chain_rotates(chain)) {
        args->head_dim = op->params.head_dim, args->columns = e->graph->nodes[chain->operand].width;
        return;
    }
    kerf_buffer_printf(&e->constants, "#define ELEMENTWISE op_%s\n", kerf_ops[op->op].name);
    define_flag(e, "SWAPPED", chain->swapped);
    if (op->input_count + op->weight_count > 1 && !chain->up)
        define(e, "OPERAND_STEP", !kerf_node_broadcasts(e->graph, op, !chain->swapped));
}

/* The constants and arguments of kernels/store.h. */
void kerf_grid_use_store(emission *e) {
    static const char *const formats[KERF_FORMAT_COUNT] = {
        [KERF_FORMAT_F32] = "TO_F32", [KERF_FORMAT_BF16] = "TO_BF16", [KERF_FORMAT_Q8] = "TO_Q8"};
    const kerf_node *last = e->chain->last;
    if (e->chain->epilogue_op) use_epilogue_op(e, e->chain->epilogue_op);
    if (!kerf_chain_writes_cache(e->chain)) {
        define_name(e, "STORE", last->op == KERF_OP_QUANTIZE ? formats[last->format] : "TO_PLAIN");
        return;
    }
    define_name(e, "STORE", last->op == KERF_OP_KEY_WRITE ? "TO_KEYS" : "TO_VALUES");
    bind(&e->args->y, &e->args->y_stride, kerf_grid_use_cache(e, last));
    e->args->head_dim = last->params.head_dim;
}
