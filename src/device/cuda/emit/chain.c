/* Prints a chain's epilogue op and store, as types of kernels/chain.cuh. */
#include "device/cuda/emit/emit.h"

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
        kerf_buffer_printf(&e->constants, "CacheStore<%s, %u, %u, %d>", kerf_dtypes[e->gpu->kv_type].name,
                           e->plan->graph->nodes[last->inputs[0]].width, last->params.head_dim,
                           last->op == KERF_OP_KEY_WRITE && e->gpu->kv_type == KERF_Q4_0);
    else if (chain->is_stored)
        kerf_buffer_printf(&e->constants, "RowStore<%s, %u, %u>", kerf_format_names[last->format], last->width,
                           kerf_node_headroom(last));
    else
        kerf_buffer_puts(&e->constants, "NoStore");
}

kerf_status kerf_cuda_check_codes(const kerf_plan *plan, uint32_t dims, kerf_error *err) {
    if (!kerf_dtype_is_quantized(plan->kv_type) || dims % 32 == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "a %s KV cache on the GPU needs heads of a multiple of 32, not %u",
                     kerf_dtypes[plan->kv_type].name, dims);
}

void kerf_cuda_define_epilogue(kerf_cuda_emission *e, const kerf_chain *chain) {
    kerf_buffer_puts(&e->constants, "#define EPILOGUE_OP ");
    kerf_cuda_print_epilogue_op(e, chain);
    kerf_buffer_puts(&e->constants, "\n#define STORE ");
    kerf_cuda_print_store(e, chain);
    kerf_buffer_puts(&e->constants, "\n");
}
