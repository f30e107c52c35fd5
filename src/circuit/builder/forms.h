/* What each op takes, and what the checks of its nodes share. The checks let kernels trust every width. */
#ifndef KERF_CIRCUIT_BUILDER_FORMS_H
#define KERF_CIRCUIT_BUILDER_FORMS_H

#include "circuit/builder/builder.h"
#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"

typedef struct {
    /* It gets the node with its inputs and weights bound, and the width of its first input. */
    kerf_status (*complete)(kerf_builder *b, kerf_node *node, const kerf_toml *source);
    uint32_t inputs, rows; /* the first `rows` inputs are rows of activations */
    uint32_t weights, optional_weights;
    bool matrix; /* the first weight is 2-D; every other is a vector */
    kerf_io graph_input;
    const char *params[8]; /* ends with NULL */
    uint32_t required_params;
} kerf_op_form;

/* Tables by op. An op has a form in at most one of them. */
extern const kerf_op_form kerf_recurrent_forms[KERF_OP_COUNT];
extern const kerf_op_form kerf_elementwise_forms[KERF_OP_COUNT];
extern const kerf_op_form kerf_expert_forms[KERF_OP_COUNT];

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

/* Rounded to f32, as kernels use it and GGUF files store it, so that both formats give one graph. */
kerf_status kerf_node_read_real(float *out, kerf_builder *b, const kerf_toml *source, const char *name, double least);

#endif
