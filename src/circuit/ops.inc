/* The op table. ops.h makes the enum kerf_op from it, and ops.c the array kerf_ops, whose fields ops.h describes.
   A row is KERF_OP(enumerator, name, class, sharding, shape rule, other fields). Its comment gives the inputs, then the
   weights, and then what the op computes. An op has one output: `width` values for each row of the step.

   A new elementwise op needs a row here, and its arithmetic in device/cpu/kernels/rows.c and
   device/cuda/kernels/chain.cuh. */

/* ; table. The token's row. */
KERF_OP(EMBEDDING, "embedding", LOOKUP, TOKENS, kerf_shape_embedding, .graph_input = KERF_IO_TOKENS,
        .weights = 1, .weight_kind = KERF_TAKES_MATRIX, .is_indivisible = true)
/* ; table. The position's row. */
KERF_OP(POSITION_EMBEDDING, "position_embedding", LOOKUP, NONE, kerf_shape_embedding, .graph_input = KERF_IO_POSITIONS,
        .weights = 1, .weight_kind = KERF_TAKES_MATRIX, .is_indivisible = true)
/* ; optional divisors. The position's cosines, then its sines, under graph.ropes[`rope`]. */
KERF_OP(ROPE_ANGLES, "rope_angles", OTHER, NONE, kerf_shape_rope_angles, .graph_input = KERF_IO_POSITIONS,
        .optional_weights = 2, .weight_kind = KERF_TAKES_CONSTANTS, .is_indivisible = true, .is_auxiliary = true,
        .params = {"head_dim", "theta", "partial", "local", "proportion", "original_length"}, .required_params = 2)

/* x; gain. Each group of as many columns as the gain has is normalized alone. */
KERF_OP(RMS_NORM, "rms_norm", NORM, COLUMNS, kerf_shape_norm, .inputs = 1, .weights = 1,
        .params = {"eps"}, .required_params = 1)
/* x; gain, bias. Likewise. */
KERF_OP(LAYER_NORM, "layer_norm", NORM, COLUMNS, kerf_shape_norm, .inputs = 1, .weights = 2,
        .params = {"eps"}, .required_params = 1)
/* x; matrix, optional bias. */
KERF_OP(LINEAR, "linear", MATMUL, WEIGHT_ROWS, kerf_shape_linear, .inputs = 1, .whole_inputs = 1 << 0,
        .weights = 1, .optional_weights = 1, .weight_kind = KERF_TAKES_MATRIX)

/* x, angles. In each head, rotates the pairs (i, i + the angles' width / 2). */
KERF_OP(ROPE, "rope", ROPE, COLUMNS, kerf_shape_rope, .inputs = 2, .auxiliary_inputs = 1, .whole_inputs = 1 << 1,
        .params = {"head_dim"}, .required_params = 1)
/* x. Both store it in graph.caches[`cache`]. The output has width 0, and only orders its readers. */
KERF_OP(KEY_WRITE, "key_write", CACHE_WRITE, HEADS, kerf_shape_cache_write, .inputs = 1, .is_auxiliary = true)
KERF_OP(VALUE_WRITE, "value_write", CACHE_WRITE, HEADS, kerf_shape_cache_write, .inputs = 1, .is_auxiliary = true)
/* q, key_write, value_write. Causal, within the cache's window. */
KERF_OP(ATTENTION, "attention", ATTENTION, HEADS, kerf_shape_attention, .inputs = 3, .auxiliary_inputs = 2,
        .params = {"scale"})

/* Elementwise ops are functions of a, the first input; b, the second input or the weight; and `scale`. */

/* a + b. No norm bounds a residual sum. */
KERF_OP(ADD, "add", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2, .is_unbounded = true)
/* a * b. */
KERF_OP(MUL, "mul", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2)
/* a * b, where b is a weight as wide as a, or of one value. */
KERF_OP(GAIN, "gain", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1, .weights = 1)
/* a * scale. */
KERF_OP(SCALE, "scale", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1,
        .params = {"scale"}, .required_params = 1)
/* scale * tanh(a / scale). */
KERF_OP(SOFTCAP, "softcap", ELEMENTWISE, COLUMNS, kerf_shape_softcap, .inputs = 1,
        .params = {"scale"}, .required_params = 1)
/* silu(a), and silu(a) * b. */
KERF_OP(SILU, "silu", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1)
KERF_OP(SILU_MUL, "silu_mul", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2)
/* gelu(a) in the tanh form, and gelu(a) * b. Models that gate by GELU normalize only after the next matmul. */
KERF_OP(GELU, "gelu", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1)
KERF_OP(GELU_MUL, "gelu_mul", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2, .is_unbounded = true)
/* sigmoid(a) * b, where a is as wide as b, or of one value. */
KERF_OP(SIGMOID_MUL, "sigmoid_mul", ELEMENTWISE, COLUMNS, kerf_shape_broadcast, .inputs = 2)

/* x. Its columns from `offset`, as many as the node's width. */
KERF_OP(SLICE, "slice", OTHER, NONE, kerf_shape_slice, .inputs = 1, .whole_inputs = 1 << 0,
        .params = {"offset", "width"}, .required_params = 1)

/* x; taps, optional bias. Channel c is the sum over t of taps[t * width + c] times x[c] as it was count - 1 - t
   positions ago. */
KERF_OP(CONVOLVE, "convolve", RECURRENT, NONE, kerf_shape_convolve, .inputs = 1, .weights = 1, .optional_weights = 1,
        .state = "convolution")
/* qkv, a, b; rate, a_bias, each with a value for each value head. In each value head, with q and k divided by the root
   of (eps + their sum of squares), and q also by that of key_dim:
       S *= exp(rate * softplus(a + a_bias));  S += k (sigmoid(b) (v - S'k))';  the output is S'q. */
KERF_OP(GATED_DELTA, "gated_delta", RECURRENT, NONE, kerf_shape_gated_delta, .inputs = 3, .weights = 2,
        .state = "recurrent", .params = {"eps"}, .required_params = 1)

/* logits; optional factors, one an expert. The numbers of the top_k experts, highest first, as f32; then their softmax
   weights, which sum to 1 if `normalize`, each times its expert's factor. Ties go to the lower number. If a logit is
   not finite, the numbers are 0 to top_k - 1 and the weights NaN. */
KERF_OP(ROUTE, "route", OTHER, NONE, kerf_shape_route, .inputs = 1, .whole_inputs = 1 << 0, .optional_weights = 1,
        .is_indivisible = true, .is_auxiliary = true, .params = {"top_k", "normalize"}, .required_params = 1)
/* x, route; the matrices of all experts, one under another. A matmul for each chosen expert, side by side in the
   route's order. x is one input for all of them, or one for each, side by side. */
KERF_OP(EXPERT_LINEAR, "expert_linear", MATMUL, WEIGHT_ROWS, kerf_shape_expert_linear, .inputs = 2,
        .auxiliary_inputs = 1, .whole_inputs = 1 << 0 | 1 << 1, .weights = 1, .weight_kind = KERF_TAKES_EXPERTS)
/* x, route. The experts' parts of x times their weights, added in the route's order. */
KERF_OP(EXPERT_SUM, "expert_sum", OTHER, EXPERT_PARTS, kerf_shape_expert_sum, .inputs = 2, .auxiliary_inputs = 1,
        .whole_inputs = 1 << 0 | 1 << 1)

/* The rest have no shape rule, and so no circuit file can name them. Building, lowering and sharding add them. */

/* x. The same row, in the format that a matmul's weight type reads. */
KERF_OP(QUANTIZE, "quantize", QUANTIZE, NONE, NULL, .inputs = 1)
/* The body's hidden states, at the rows that need logits. */
KERF_OP(GATHER, "gather", OTHER, NONE, NULL, .is_indivisible = true)
/* x. Gives it to the shard `peer`. The output has width 0. */
KERF_OP(SEND, "send", TRANSFER, NONE, NULL, .inputs = 1)
/* What `peer` sends; or in a draft head, the hidden states that its caller gives. */
KERF_OP(RECEIVE, "receive", TRANSFER, NONE, NULL, .inputs = 0)
/* x, unless this rank's shard of it is empty. All ranks' shards together: see shard_tensors.h. */
KERF_OP(ALL_GATHER, "all_gather", TRANSFER, NONE, NULL, .inputs = 1)
