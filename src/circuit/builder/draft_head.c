#include "circuit/draft_head.h"

#include <string.h>

#include "circuit/builder/builder.h"
#include "circuit/builder/circuit.h"

static const kerf_toml *head_of(const kerf_builder *b) { return kerf_toml_get(b->circuit, "draft_head"); }

static uint32_t hidden_width(const kerf_graph *graph, kerf_section section) {
    return graph->nodes[kerf_graph_output(graph, section, KERF_IO_HIDDEN)].width;
}

static kerf_status need_head(const kerf_builder *b) {
    if (b->graph->circuit_has_draft_head) return KERF_OK;
    return kerf_fail(b->err, KERF_E_UNSUPPORTED, "the %s circuit has none", b->graph->circuit);
}

static kerf_status add_list(uint32_t *x, kerf_builder *b, const kerf_node_ids *outer, const char *key, int layer) {
    kerf_node_ids ids = {.outer = outer, .sources = kerf_toml_get(head_of(b), key), .input = *x};
    return kerf_add_nodes(x, b, &ids, layer, "");
}

static kerf_status unroll_handover(kerf_builder *b, const void *model) {
    KERF_TRY(need_head(b));
    const int layer = (int)b->graph->layers;
    uint32_t x = kerf_add_input(b, KERF_OP_GATHER, hidden_width(model, KERF_BODY), layer, head_of(b));
    KERF_TRY(add_list(&x, b, NULL, "handover", layer));
    return kerf_end_section(b, KERF_EPILOGUE, x, KERF_IO_HIDDEN);
}

/* A block of the head is the last layer of its kind before `end` again, with other tensors. */
static kerf_status find_layer(int *out, kerf_builder *b, const kerf_toml *block, int end) {
    const kerf_toml *wanted = kerf_toml_get(block, "kind");
    for (*out = end - 1; *out >= 0; --*out) {
        const char *kind = NULL;
        KERF_TRY(kerf_layer_kind(&kind, b, *out));
        if (strcmp(kind, wanted->string) == 0) return KERF_OK;
    }
    return kerf_toml_fail(b->err, wanted, "no layer is of the kind '%s'", wanted->string);
}

static kerf_status add_block(uint32_t *x, kerf_builder *b, const kerf_node_ids *prologue, const kerf_toml *block,
                             int layer) {
    b->tensors.renamed = kerf_toml_get(block, "renamed");
    return kerf_add_layer(x, b, prologue, layer);
}

static kerf_status unroll_body(kerf_builder *b, uint32_t width) {
    const kerf_toml *then = kerf_toml_get(head_of(b), "then");
    int layer = 0, next = (int)b->graph->layers;
    if (then) KERF_TRY(find_layer(&next, b, then, next));
    KERF_TRY(find_layer(&layer, b, head_of(b), next));
    uint32_t x = kerf_add_input(b, KERF_OP_RECEIVE, width, -1, head_of(b)), unused = 0;
    kerf_node_ids prologue = {.sources = kerf_toml_get(kerf_toml_get(b->circuit, "prologue"), "nodes"),
                              .input = KERF_NO_NODE};
    KERF_TRY(kerf_add_nodes(&unused, b, &prologue, -1, ""));
    KERF_TRY(add_list(&x, b, &prologue, "before", layer));
    KERF_TRY(add_block(&x, b, &prologue, head_of(b), layer));
    if (then) KERF_TRY(add_block(&x, b, &prologue, then, next));
    KERF_TRY(add_list(&x, b, &prologue, "after", then ? next : layer));
    if (b->graph->state_count > 0) return kerf_toml_fail(b->err, head_of(b), "a draft head can have no state but kv");
    if (b->nodes[x].width == width) return kerf_end_section(b, KERF_BODY, x, KERF_IO_HIDDEN);
    return kerf_toml_fail(b->err, b->sources[x], "the head takes hidden states of the width %u, but gives %u", width,
                          b->nodes[x].width);
}

static kerf_status unroll_head(kerf_builder *b, const void *handover) {
    kerf_graph *graph = b->graph;
    const uint32_t width = hidden_width(handover, KERF_EPILOGUE);
    KERF_TRY(unroll_body(b, width));

    uint32_t x = kerf_add_input(b, KERF_OP_GATHER, width, (int)graph->layers, head_of(b));
    b->nodes[x].graph_output = KERF_IO_HIDDEN;
    KERF_TRY(add_list(&x, b, NULL, "epilogue", (int)graph->layers));
    return kerf_end_section(b, KERF_EPILOGUE, x, KERF_IO_LOGITS);
}

kerf_status kerf_draft_head_build(kerf_draft_head *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                  const kerf_graph *model, const kerf_graph_options *given, kerf_error *err) {
    kerf_graph_options options = *given;
    options.observer = NULL; /* building the model's graph has already logged the same notes */
    KERF_TRY(kerf_graph_build_with(&out->handover, arena, checkpoint, &options, unroll_handover, model, err));
    return kerf_graph_build_with(&out->head, arena, checkpoint, &options, unroll_head, &out->handover, err);
}
