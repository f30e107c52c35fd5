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
/* ; table. The row of the token's type, which tells the texts of a pair apart; or the last row, if there are fewer. */
KERF_OP(TYPE_EMBEDDING, "type_embedding", LOOKUP, NONE, kerf_shape_embedding, .graph_input = KERF_IO_TYPES,
        .weights = 1, .weight_kind = KERF_TAKES_MATRIX, .is_indivisible = true)
/* ; optional divisors. The position's cosines, then its sines, under graph.ropes[`rope`]. */
KERF_OP(ROPE_ANGLES, "rope_angles", OTHER, NONE, kerf_shape_rope_angles, .graph_input = KERF_IO_POSITIONS,
        .optional_weights = 2, .weight_kind = KERF_TAKES_CONSTANTS, .is_indivisible = true, .is_auxiliary = true,
        .params = {"head_dim", "theta", "partial", "local", "proportion", "original_length", "gain", "truncate",
                   "query_scale", "delay"},
        .required_params = 2)

/* x; gain. Each group of as many columns as the gain has is normalized alone. */
KERF_OP(RMS_NORM, "rms_norm", NORM, COLUMNS, kerf_shape_norm, .inputs = 1, .weights = 1,
        .params = {"eps"}, .required_params = 1)
/* x; gain, bias. Likewise. */
KERF_OP(LAYER_NORM, "layer_norm", NORM, COLUMNS, kerf_shape_norm, .inputs = 1, .weights = 2,
        .params = {"eps"}, .required_params = 1)
/* x; matrix, optional bias. */
KERF_OP(LINEAR, "linear", MATMUL, WEIGHT_ROWS, kerf_shape_linear, .inputs = 1, .whole_inputs = 1 << 0,
        .weights = 1, .optional_weights = 1, .weight_kind = KERF_TAKES_MATRIX)

/* x; the matrices of all heads, one under another. Each head's part of x meets its own, of `head_dim` rows. */
KERF_OP(HEAD_LINEAR, "head_linear", MATMUL, NONE, kerf_shape_head_linear, .inputs = 1, .whole_inputs = 1 << 0,
        .weights = 1, .weight_kind = KERF_TAKES_MATRIX)

/* x, angles. In each head, rotates the pairs (i, i + the angles' width / 2). */
KERF_OP(ROPE, "rope", ROPE, COLUMNS, kerf_shape_rope, .inputs = 2, .auxiliary_inputs = 1, .whole_inputs = 1 << 1,
        .params = {"head_dim"}, .required_params = 1)
/* x. Both store it in graph.caches[`cache`]. The output has width 0, and only orders its readers. */
KERF_OP(KEY_WRITE, "key_write", CACHE_WRITE, HEADS, kerf_shape_cache_write, .inputs = 1, .is_auxiliary = true)
KERF_OP(VALUE_WRITE, "value_write", CACHE_WRITE, HEADS, kerf_shape_cache_write, .inputs = 1, .is_auxiliary = true)
/* q, key_write, value_write; optional sinks. Causal, within the cache's window. A head's sink is one more score, of a
   value of zero. */
KERF_OP(ATTENTION, "attention", ATTENTION, HEADS, kerf_shape_attention, .inputs = 3, .auxiliary_inputs = 2,
        .optional_weights = 1, .params = {"scale"})

/* latent, rotary key. Stores both in a cache that has a `latent`. */
KERF_OP(LATENT_WRITE, "latent_write", CACHE_WRITE, NONE, kerf_shape_latent_write, .inputs = 2,
        .whole_inputs = 1 << 0 | 1 << 1, .is_auxiliary = true)
/* Each head's query of the latent, its query of the rotary key, latent_write. A score is the sum of both dot products,
   and the latent is also the value. */
KERF_OP(LATENT_ATTENTION, "latent_attention", ATTENTION, NONE, kerf_shape_latent_attention, .inputs = 3,
        .auxiliary_inputs = 1, .params = {"scale"}, .required_params = 1)
/* k, v, index key. Stores them in a cache that has an `index_dim`. */
KERF_OP(INDEXED_WRITE, "indexed_write", CACHE_WRITE, NONE, kerf_shape_indexed_write, .inputs = 3,
        .whole_inputs = 1 << 0 | 1 << 1 | 1 << 2, .is_auxiliary = true)
/* Index queries, indexed_write. Of the complete blocks of `block` positions, the numbers of the `top_k` that score
   highest, in rising order and as f32. A score is the sum over the heads of relu(query . the block's last index key).
   Ties go to the lower number. If a score is NaN, so are the numbers. */
KERF_OP(SELECT_BLOCKS, "select_blocks", ATTENTION, NONE, kerf_shape_select_blocks, .inputs = 2, .auxiliary_inputs = 1,
        .is_auxiliary = true, .params = {"top_k", "block"}, .required_params = 2)
/* q, indexed_write, select_blocks. It sees the selected blocks, and the positions after the last complete one. */
KERF_OP(INDEXED_ATTENTION, "indexed_attention", ATTENTION, NONE, kerf_shape_indexed_attention, .inputs = 3,
        .auxiliary_inputs = 2, .params = {"scale"})

/* Elementwise ops are functions of a, the first input; b, the second input or the weight; and `scale`. */

/* a + b. No norm bounds a residual sum. */
KERF_OP(ADD, "add", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2, .is_unbounded = true)
/* a * b. */
KERF_OP(MUL, "mul", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2)
/* a * b, where b is a weight as wide as a, or of one value. */
KERF_OP(GAIN, "gain", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1, .weights = 1)
/* a - b, where b is such a weight. */
KERF_OP(MINUS, "minus", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1, .weights = 1)
/* a, held to at least b and at most `scale`. A circuit gives both as weights of one value. */
KERF_OP(CLAMP, "clamp", ELEMENTWISE, COLUMNS, kerf_shape_clamp, .inputs = 1, .weights = 2, .is_unbounded = true)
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
/* The same two in the exact form, with the error function. */
KERF_OP(GELU_ERF, "gelu_erf", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1)
KERF_OP(GELU_ERF_MUL, "gelu_erf_mul", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2, .is_unbounded = true)
/* sigmoid(a) * b, where a is as wide as b, or of one value. */
KERF_OP(SIGMOID_MUL, "sigmoid_mul", ELEMENTWISE, COLUMNS, kerf_shape_broadcast, .inputs = 2)
/* max(a, 0) squared. */
KERF_OP(RELU2, "relu2", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 1, .is_unbounded = true)
/* g * sigmoid(1.702 g) * (u + 1), where g is a held to at most `scale`, and u is b held to within `scale` of zero. */
KERF_OP(CLAMPED_SWIGLU, "clamped_swiglu", ELEMENTWISE, COLUMNS, kerf_shape_elementwise, .inputs = 2, .params = {"scale"}, .required_params = 1)

/* x. Its columns from `offset`, as many as the node's width. */
KERF_OP(SLICE, "slice", OTHER, NONE, kerf_shape_slice, .inputs = 1, .whole_inputs = 1 << 0,
        .params = {"offset", "width"}, .required_params = 1)
/* x. Each run of `head_dim` columns, as many times as fill the node's width. */
KERF_OP(REPEAT, "repeat", OTHER, NONE, kerf_shape_repeat, .inputs = 1, .whole_inputs = 1 << 0,
        .params = {"count", "width"}, .required_params = 1)
/* x. The mean of its parts, each as wide as the node. */
KERF_OP(MEAN, "mean", OTHER, NONE, kerf_shape_mean, .inputs = 1, .whole_inputs = 1 << 0,
        .params = {"count"}, .required_params = 1)

/* x; taps, optional bias. Channel c is the sum over t of taps[t * width + c] times x[c] as it was count - 1 - t
   positions ago. */
KERF_OP(CONVOLVE, "convolve", RECURRENT, NONE, kerf_shape_convolve, .inputs = 1, .weights = 1, .optional_weights = 1,
        .state = "convolution")
/* qkv, a, b; rate, a_bias, each with a value for each value head. In each value head, with q and k divided by the root
   of (eps + their sum of squares), and q also by that of key_dim:
       S *= exp(rate * softplus(a + a_bias));  S += k (sigmoid(b) (v - S'k))';  the output is S'q. */
KERF_OP(GATED_DELTA, "gated_delta", RECURRENT, NONE, kerf_shape_gated_delta, .inputs = 3, .weights = 2,
        .state = "recurrent", .params = {"eps"}, .required_params = 1)
/* xBC, dt; rate, dt_bias, skip, each with a value for each value head. Mamba2's scan, whose keys are B, whose queries
   are C and whose values are x. In each value head, with t = softplus(dt + dt_bias):
       S = S * exp(rate * t) + B (t x)';  the output is S'C + skip * x. */
KERF_OP(SELECTIVE_SCAN, "selective_scan", RECURRENT, NONE, kerf_shape_selective_scan, .inputs = 2,
        .whole_inputs = 1 << 0 | 1 << 1, .weights = 3, .state = "recurrent")

/* logits; optional factors, one an expert. The numbers of the top_k experts, highest first, as f32; then their softmax
   weights, which sum to 1 if `normalize`, each times its expert's factor. Ties go to the lower number. If a logit is
   not finite, the numbers are 0 to top_k - 1 and the weights NaN. */
KERF_OP(ROUTE, "route", ROUTE, NONE, kerf_shape_route, .inputs = 1, .whole_inputs = 1 << 0, .optional_weights = 1,
        .is_indivisible = true, .is_auxiliary = true, .params = {"top_k", "normalize"}, .required_params = 1)
/* logits; optional biases, one an expert. A route whose weights are the logits' sigmoids, divided by (their sum + eps)
   if `normalize`, times `scale`. It ranks experts by sigmoid + bias, and takes them only from the `top_groups` of
   `groups` whose two highest add up to most. */
KERF_OP(SIGMOID_ROUTE, "sigmoid_route", ROUTE, NONE, kerf_shape_sigmoid_route, .inputs = 1, .whole_inputs = 1 << 0,
        .optional_weights = 1, .is_indivisible = true, .is_auxiliary = true,
        .params = {"top_k", "normalize", "scale", "eps", "groups", "top_groups"}, .required_params = 1)
/* x, route; the matrices of all experts, one under another, and optionally their biases. A matmul for each chosen
   expert, side by side in the route's order. x is one input for all of them, or one for each, side by side. */
KERF_OP(EXPERT_LINEAR, "expert_linear", MATMUL, WEIGHT_ROWS, kerf_shape_expert_linear, .inputs = 2,
        .auxiliary_inputs = 1, .whole_inputs = 1 << 0 | 1 << 1, .weights = 1, .optional_weights = 1,
        .weight_kind = KERF_TAKES_EXPERTS)
/* x, route. The experts' parts of x times their weights, added in the route's order. */
KERF_OP(EXPERT_SUM, "expert_sum", OTHER, EXPERT_PARTS, kerf_shape_expert_sum, .inputs = 2, .auxiliary_inputs = 1,
        .whole_inputs = 1 << 0 | 1 << 1)

/* The rest have no shape rule, and so no circuit file can name them. Building and the graph passes add them. */

/* x. The same row, in the format that a matmul's weight type reads. */
KERF_OP(QUANTIZE, "quantize", QUANTIZE, NONE, NULL, .inputs = 1)
/* x, y, where y is what linear node number `offset` gave for x. A row whose adapter has factors for that node gets
   y + B(scale * Ax), and any other row y. */
KERF_OP(LORA, "lora", OTHER, NONE, NULL, .inputs = 2, .whole_inputs = 1 << 0)
/* The same in two steps, before `groups` linear nodes that read x, from number `offset` on. The first makes Ax of x, in
   a form of the backend's own. The second makes B(scale * Ax) of that, or -0, for each of the nodes side by side. A
   linear node has it as a second input, and adds the columns from its own `offset` to its results. */
KERF_OP(LORA_SHRINK, "lora_shrink", OTHER, NONE, NULL, .inputs = 1, .whole_inputs = 1 << 0, .is_indivisible = true)
KERF_OP(LORA_EXPAND, "lora_expand", OTHER, NONE, NULL, .inputs = 1, .whole_inputs = 1 << 0, .is_indivisible = true)
/* x, optional route; order. Column i is x's column order[i]. With a route, so for each choice, by its expert's order. */
KERF_OP(REORDER, "reorder", OTHER, NONE, NULL, .inputs = 1, .whole_inputs = 1 << 0 | 1 << 1, .weights = 1)
/* The body's hidden states, at the rows that need logits. */
KERF_OP(GATHER, "gather", OTHER, NONE, NULL, .is_indivisible = true)
/* q, k, v. An encoder's attention: each row sees the rows of its span that are less than `window` away, or all if
   that is 0; and if `causal`, none that follow it. */
KERF_OP(SELF_ATTENTION, "self_attention", OTHER, NONE, NULL, .inputs = 3, .whole_inputs = 7, .is_indivisible = true)
/* The body's hidden states at some consecutive rows, made one by the kerf_pooling `pooling`. */
KERF_OP(POOL, "pool", OTHER, NONE, NULL, .is_indivisible = true)
/* x. Gives it to the shard `peer`. The output has width 0. */
KERF_OP(SEND, "send", TRANSFER, NONE, NULL, .inputs = 1)
/* What `peer` sends; or in a draft head, the hidden states that its caller gives. */
KERF_OP(RECEIVE, "receive", TRANSFER, NONE, NULL, .inputs = 0)
/* x, unless this rank's shard of it is empty. All ranks' shards together: see shard_tensors.h. */
KERF_OP(ALL_GATHER, "all_gather", TRANSFER, NONE, NULL, .inputs = 1)
