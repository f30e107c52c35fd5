/* The shape rules that ops.inc names, and what they share. */
#ifndef KERF_CIRCUIT_SHAPES_SHAPES_H
#define KERF_CIRCUIT_SHAPES_SHAPES_H

#include "circuit/builder/builder.h"
#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"

kerf_shape_rule kerf_shape_embedding, kerf_shape_norm, kerf_shape_linear, kerf_shape_slice, kerf_shape_softcap;
kerf_shape_rule kerf_shape_elementwise; /* inputs of one width; a weight of that width or of 1; any `scale` */
kerf_shape_rule kerf_shape_broadcast;   /* likewise, but the first input may have the width 1 */
kerf_shape_rule kerf_shape_rope_angles, kerf_shape_rope, kerf_shape_cache_write, kerf_shape_attention;
kerf_shape_rule kerf_shape_clamp, kerf_shape_head_linear, kerf_shape_repeat, kerf_shape_mean;
kerf_shape_rule kerf_shape_latent_write, kerf_shape_latent_attention;
kerf_shape_rule kerf_shape_indexed_write, kerf_shape_select_blocks, kerf_shape_indexed_attention;
kerf_shape_rule kerf_shape_route, kerf_shape_sigmoid_route, kerf_shape_expert_linear, kerf_shape_expert_sum;
kerf_shape_rule kerf_shape_convolve, kerf_shape_gated_delta, kerf_shape_selective_scan;

#define kerf_node_refuse(b, source, ...)                                                                               \
    (kerf_error_set((b)->err, KERF_E_FORMAT, __VA_ARGS__),                                                             \
     kerf_error_prefix((b)->err, "%s:%u: node '%s'", (source)->file, (source)->line, kerf_circuit_text(source, "id")), \
     KERF_E_FORMAT)

static inline const kerf_node *kerf_node_input(const kerf_builder *b, const kerf_node *node, int index) {
    return &b->nodes[node->inputs[index]];
}

static inline kerf_weight *kerf_node_weight(const kerf_builder *b, const kerf_node *node, int index) {
    return &b->tensors.weights[node->weights[index]];
}

/* NULL if absent. */
static inline const kerf_toml *kerf_node_param(const kerf_toml *source, const char *name) {
    return kerf_toml_get(kerf_toml_get(source, "params"), name);
}

/* Reads an attribute, if it is given. Rounding to f32, as GGUF files store it, makes both formats give one graph. */
kerf_status kerf_node_read_real(float *out, kerf_builder *b, const kerf_toml *source, const char *name, double least);

/* Likewise for a whole number from 1 to `most`. */
kerf_status kerf_node_read_count(uint32_t *out, kerf_builder *b, const kerf_toml *source, const char *name,
                                 uint32_t most);

/* These refuse an input of another width, and a vector of another length unless it is absent. */
kerf_status kerf_node_check_width(const kerf_builder *b, const kerf_node *node, const kerf_toml *source, int index,
                                  size_t width);
kerf_status kerf_node_check_length(const kerf_builder *b, const kerf_node *node, const kerf_toml *source,
                                   uint32_t index, size_t length);

#endif
