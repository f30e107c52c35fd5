/* What every emitter does with a chain: binds what it reads and writes, and prints its types of kernels/chain.cuh. */
#include "device/cuda/emit/emit.h"

_Static_assert((int)KERF_CUDA_CHAINS == (int)KERF_CHAIN_LIMIT, "a launch has arguments for each chain");

static kerf_cuda_rows rows_of(const kerf_cuda_emission *e, uint32_t node) {
    return kerf_cuda_rows_at(kerf_gpu_rows_of(e->gpu, e->plan, node));
}

static kerf_cuda_address weight_at(const kerf_cuda_emission *e, const kerf_node *node, uint32_t i) {
    return e->gpu->weights && node && i < node->weight_count ? e->gpu->weights[node->weights[i]] : 0;
}

static kerf_cuda_rows bind_cache(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_node *node) {
    const uint32_t index = node->params.cache;
    const kerf_cache *cache = &e->plan->graph->caches[index];
    kerf_cuda_rows pages = kerf_cuda_rows_at(kerf_gpu_pages_of(e->gpu, e->plan->graph, index));
    if (node->op == KERF_OP_VALUE_WRITE) pages.address += pages.stride / cache->heads / 2;
    args->cache_group = cache->group;
    return pages;
}

static void bind_source(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *source = chain->source;
    if (source->op == KERF_OP_EXPERT_LINEAR || source->op == KERF_OP_EXPERT_SUM)
        args->route = rows_of(e, source->inputs[1]);
    if (source->op == KERF_OP_ROPE_ANGLES) {
        const size_t rope = source->params.rope;
        args->vectors[0] = e->gpu->frequencies ? e->gpu->frequencies[rope] : 0;
        args->number = e->plan->graph->ropes[rope].gain;
    } else if (source->op == KERF_OP_ATTENTION) {
        args->past = bind_cache(args, e, source);
        args->number = source->params.scale;
    } else if (source->op == KERF_OP_GATED_DELTA) {
        args->matrices[0] = weight_at(e, source, 0), args->vectors[0] = weight_at(e, source, 1);
        args->number = source->params.eps;
        for (size_t i = 0; i < 2; i++) e->launch->args.gates[i] = rows_of(e, source->inputs[1 + i]);
    } else if (source->op == KERF_OP_SLICE) {
        args->in.address += source->params.offset * sizeof(float);
    } else if (kerf_op_is(source->op, KERF_CLASS_NORM) || source->op == KERF_OP_ROUTE) {
        args->vectors[0] = weight_at(e, source, 0), args->vectors[1] = weight_at(e, source, 1);
        args->number = source->params.eps;
    } else {
        args->matrices[0] = weight_at(e, source, 0), args->matrices[1] = weight_at(e, chain->up, 0);
        args->vectors[0] = weight_at(e, source, 1), args->vectors[1] = weight_at(e, chain->up, 1);
    }
}

static void bind(kerf_cuda_chain_args *args, const kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *op = chain->epilogue_op, *last = chain->last;
    if (chain->first->input_count) args->in = rows_of(e, chain->input);
    if (chain->source) bind_source(args, e, chain);
    if (op && op->input_count > 1 && !chain->up) args->operand = rows_of(e, chain->operand);
    if (op && op->weight_count) args->operand.address = weight_at(e, op, 0);
    if (op) args->factor = op->params.scale;
    args->out = kerf_chain_writes_cache(chain) ? bind_cache(args, e, last)
                                               : rows_of(e, (uint32_t)(last - e->plan->graph->nodes));
}

void kerf_cuda_bind_chains(kerf_cuda_emission *e) {
    for (uint32_t i = 0; i < e->chains.count; i++) bind(&e->launch->args.chains[i], e, &e->chains.items[i]);
}

static const char *operand_kind(const kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *op = chain->epilogue_op;
    if (chain->up) return "up";
    if (op->input_count + op->weight_count == 1) return "none";
    return kerf_node_broadcasts(e->plan->graph, op, !chain->swapped) ? "single" : "row";
}

void kerf_cuda_print_epilogue_op(kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *op = chain->epilogue_op;
    if (!op)
        kerf_buffer_puts(&e->constants, "EpilogueOp<Op::none>");
    else if (kerf_chain_rotates(chain))
        kerf_buffer_printf(&e->constants, "EpilogueOp<Op::rope, Operand::none, 0, %u, %u>", op->params.head_dim,
                           e->plan->graph->nodes[chain->operand].width / 2);
    else
        kerf_buffer_printf(&e->constants, "EpilogueOp<Op::%s, Operand::%s, %d>", kerf_ops[op->op].name,
                           operand_kind(e, chain), chain->swapped);
}

void kerf_cuda_print_store(kerf_cuda_emission *e, const kerf_chain *chain) {
    const kerf_node *last = chain->last;
    if (kerf_chain_writes_cache(chain))
        kerf_buffer_printf(&e->constants, "CacheStore<%s, %u, %u>", kerf_dtypes[e->gpu->kv_type].name,
                           e->plan->graph->nodes[last->inputs[0]].width, last->params.head_dim);
    else if (chain->is_stored)
        kerf_buffer_printf(&e->constants, "RowStore<%s, %u, %u>", kerf_format_names[last->format], last->width,
                           kerf_node_headroom(last));
    else
        kerf_buffer_puts(&e->constants, "NoStore");
}

void kerf_cuda_define_epilogue(kerf_cuda_emission *e, const kerf_chain *chain) {
    kerf_buffer_puts(&e->constants, "#define EPILOGUE_OP ");
    kerf_cuda_print_epilogue_op(e, chain);
    kerf_buffer_puts(&e->constants, "\n#define STORE ");
    kerf_cuda_print_store(e, chain);
    kerf_buffer_puts(&e->constants, "\n");
}
