/* Builds a graph: unrolls a circuit's lists of nodes over the checkpoint's layers. */
#include <string.h>

#include "base/exact_math.h"
#include "circuit/builder/builder.h"
#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"
#include "circuit/encoder.h"

/* An id's place in its list; `count` if it is not there. */
static uint32_t place_of(const kerf_node_ids *n, const char *id) {
    uint32_t i = 0;
    while (i < n->count && strcmp(id, kerf_circuit_text(&n->sources->items[i], "id")) != 0) i++;
    return i;
}

static uint32_t find_node(const kerf_node_ids *n, const char *id) {
    if (strcmp(id, "x") == 0) return n->input;
    const uint32_t place = place_of(n, id);
    if (place < n->count) return n->nodes[place];
    return n->outer ? find_node(n->outer, id) : KERF_NO_NODE;
}

static kerf_status leave_out(kerf_builder *b, kerf_node_ids *n, const kerf_node *node, const kerf_toml *source) {
    const kerf_toml *other = kerf_toml_get(source, "otherwise");
    if (other && place_of(n, other->string) == n->count)
        return kerf_toml_fail(b->err, source, "no earlier node of this list has the id '%s'", other->string);
    const uint32_t first_input = node->input_count ? node->inputs[0] : KERF_NO_NODE;
    n->nodes[n->count] = other ? find_node(n, other->string) : first_input;
    n->count++;
    return KERF_OK;
}

/* The first node with this op and value of `param`; `node_count` if there is none. */
static uint32_t find_earlier(const kerf_builder *b, kerf_op op, kerf_param param, uint32_t value) {
    uint32_t i = 0;
    while (i < b->node_count && (b->nodes[i].op != op || kerf_param_value(&b->nodes[i].params, param) != value)) i++;
    return i;
}

static kerf_status add_node(kerf_builder *b, kerf_node_ids *n, int layer, const char *kind) {
    const kerf_toml *source = &n->sources->items[n->count], *inputs = kerf_toml_get(source, "inputs");
    kerf_node node = {.id = kerf_circuit_text(source, "id"),
                      .role = kerf_circuit_text(source, "role"),
                      .layer_kind = kind,
                      .layer = layer,
                      .source = source};
    bool wanted = true;
    if (strcmp(node.id, "x") == 0 || place_of(n, node.id) < n->count)
        return kerf_toml_fail(b->err, source, "the id '%s' is taken", node.id);
    KERF_TRY(kerf_node_read_op(&node, source, b->err));
    KERF_TRY(kerf_evaluate_flag(&wanted, &b->scope, kerf_toml_get(source, "when"), b->err));
    for (uint32_t i = 0; i < node.input_count; i++) {
        node.inputs[i] = find_node(n, kerf_names_at(inputs, i));
        if (node.inputs[i] == KERF_NO_NODE && wanted)
            return kerf_toml_fail(b->err, source, "no earlier node has the id '%s'", kerf_names_at(inputs, i));
    }
    if (!wanted) return leave_out(b, n, &node, source);
    if (b->shares_cache && kerf_op_is(node.op, KERF_CLASS_CACHE_WRITE)) {
        n->nodes[n->count++] = find_earlier(b, node.op, KERF_PARAM_cache, (uint32_t)(b->cache - b->caches));
        return KERF_OK;
    }
    const uint32_t known_ropes = b->graph->rope_count;
    KERF_TRY(kerf_node_complete(b, &node, source));
    if (node.op == KERF_OP_ROPE_ANGLES && b->graph->rope_count == known_ropes) {
        n->nodes[n->count++] = find_earlier(b, node.op, KERF_PARAM_rope, node.params.rope);
        return KERF_OK;
    }
    n->nodes[n->count++] = b->node_count;
    b->sources[b->node_count] = source;
    b->nodes[b->node_count++] = node;
    return KERF_OK;
}

kerf_status kerf_add_nodes(uint32_t *output, kerf_builder *b, kerf_node_ids *n, int layer, const char *kind) {
    const uint32_t first = b->node_count;
    while (n->count < n->sources->count) KERF_TRY(add_node(b, n, layer, kind));
    for (*output = b->node_count; (*output)-- > first;)
        if (!kerf_ops[b->nodes[*output].op].is_auxiliary) return KERF_OK;
    return kerf_toml_fail(b->err, n->sources, "no node gives an output");
}

/* Gives the block the cache of the last layer of its kind that has its own, which must be like `wanted`. */
static kerf_status share_cache(kerf_builder *b, const kerf_cache *wanted, const char *kind, const kerf_toml *at) {
    for (uint32_t i = b->node_count; i-- > 0;) {
        const kerf_node *write = &b->nodes[i];
        if (write->op != KERF_OP_KEY_WRITE || strcmp(write->layer_kind, kind) != 0) continue;
        b->cache = &b->caches[write->params.cache];
        b->shares_cache = b->keys_written = b->values_written = true;
        if (b->cache->heads == wanted->heads && b->cache->head_dim == wanted->head_dim &&
            b->cache->group == wanted->group)
            return KERF_OK;
        return kerf_toml_fail(b->err, at,
                              "layer %d shares the cache of layer %d, but has other heads or another window",
                              b->scope.layer, write->layer);
    }
    return kerf_toml_fail(b->err, at, "layer %d shares a cache, but no earlier '%s' layer has one", b->scope.layer,
                          kind);
}

static kerf_status read_gathered(kerf_cache *cache, kerf_builder *b, const kerf_toml *kv, bool is_plain) {
    KERF_TRY(
        kerf_evaluate_count(&cache->latent, &b->scope, kerf_toml_get(kv, "latent"), 1, KERF_HEAD_DIM_LIMIT, b->err));
    KERF_TRY(kerf_evaluate_count(&cache->index_dim, &b->scope, kerf_toml_get(kv, "index_dim"), 1, KERF_HEAD_DIM_LIMIT,
                                 b->err));
    if (cache->latent && (cache->index_dim || cache->heads != 1))
        return kerf_toml_fail(b->err, kv, "a cache with a latent has one head and no index");
    if (is_plain || !kerf_cache_is_gathered(cache)) return KERF_OK;
    return kerf_toml_fail(b->err, kv, "a cache with a latent or an index has no window, and is not shared");
}

static kerf_status add_cache(kerf_builder *b, const kerf_toml *kv, const char *kind) {
    kerf_graph *graph = b->graph;
    kerf_cache *cache = &b->caches[graph->cache_count];
    *cache = (kerf_cache){0};
    uint32_t window = 0;
    KERF_TRY(kerf_evaluate_count(&cache->heads, &b->scope, kerf_toml_get(kv, "heads"), 1, KERF_WIDTH_LIMIT, b->err));
    KERF_TRY(kerf_evaluate_count(&cache->head_dim, &b->scope, kerf_toml_get(kv, "head_dim"), 1, KERF_HEAD_DIM_LIMIT,
                                 b->err));
    KERF_TRY(kerf_evaluate_count(&window, &b->scope, kerf_toml_get(kv, "window"), 0, KERF_CONTEXT_LIMIT, b->err));
    while (cache->group < graph->group_count && graph->windows[cache->group] != window) cache->group++;
    if (cache->group == KERF_CACHE_GROUPS)
        return kerf_toml_fail(b->err, kv, "the layers have more than %d different windows", KERF_CACHE_GROUPS);
    graph->windows[cache->group] = window;
    graph->group_count = KERF_MAX(graph->group_count, cache->group + 1);
    bool shared = false;
    KERF_TRY(kerf_evaluate_flag(&shared, &b->scope, kerf_toml_get(kv, "shared"), b->err));
    KERF_TRY(read_gathered(cache, b, kv, !shared && !window));
    if (shared) return share_cache(b, cache, kind, kv);
    b->cache = &b->caches[graph->cache_count++];
    return KERF_OK;
}

/* An expression that names one of the dimensions that every circuit has. */
static kerf_toml dimension_expression(const kerf_builder *b, const char *name) {
    const kerf_toml *definition = kerf_toml_get(b->scope.dimensions, name);
    const kerf_toml *at = definition ? definition : b->scope.dimensions;
    return (kerf_toml){.type = KERF_TOML_STRING, .file = at->file, .line = at->line, .key = name, .string = name};
}

static kerf_status refuse_value(const kerf_builder *b, const char *name, const kerf_value *value) {
    return kerf_fail(b->err, KERF_E_UNSUPPORTED, "%s: the %s circuit does not support %s = %s",
                     b->scope.checkpoint->config_name, b->graph->circuit, value->key ? value->key : name,
                     kerf_value_show(value).text);
}

static kerf_status find_block(const kerf_toml **block, const char **kind, kerf_builder *b) {
    const kerf_toml *blocks = kerf_toml_get(b->circuit, "blocks"), expression = dimension_expression(b, "kind");
    kerf_value value;
    KERF_TRY(kerf_evaluate(&value, &b->scope, &expression, b->err));
    if (value.type != KERF_VALUE_TEXT) return kerf_scope_reject(&b->scope, &value, "a string", &expression, b->err);
    *kind = kerf_arena_text(b->scope.arena, value.text.data, value.text.size);
    if (!*kind) return kerf_fail_memory(b->err);
    *block = NULL;
    for (size_t i = 0; i < blocks->count; i++) {
        if (!kerf_names_contain(kerf_toml_get(&blocks->items[i], "kinds"), *kind)) continue;
        if (*block) return kerf_toml_fail(b->err, &blocks->items[i], "two blocks serve the kind '%s'", *kind);
        *block = &blocks->items[i];
    }
    return *block ? KERF_OK : refuse_value(b, "kind", &value);
}

kerf_status kerf_layer_kind(const char **kind, kerf_builder *b, int layer) {
    const kerf_toml *block = NULL;
    b->scope.layer = layer;
    KERF_TRY(find_block(&block, kind, b));
    b->scope.layer = KERF_NO_LAYER;
    return KERF_OK;
}

/* A circuit that replaces a block with a whole layer would otherwise also run the `then` block that it inherits. */
static kerf_status refuse_repeats(const kerf_node_ids *block, const kerf_toml *next, const char *name,
                                  kerf_error *err) {
    for (const kerf_toml *node = next->items; node < next->items + next->count; node++) {
        const char *id = kerf_circuit_text(node, "id"), *role = kerf_circuit_text(node, "role");
        const uint32_t place = *role ? place_of(block, id) : block->count;
        const kerf_toml *twin = block->sources->items + place;
        if (place < block->count && strcmp(kerf_circuit_text(twin, "role"), role) == 0)
            return kerf_toml_fail(err, twin, "'%s' is also in [blocks.%s], which follows", id, name);
    }
    return KERF_OK;
}

/* Adds the block that a layer's block names in `then`. */
static kerf_status add_next_block(uint32_t *x, kerf_builder *b, const kerf_node_ids *before, const kerf_toml *then,
                                  int layer, const char *kind) {
    const kerf_toml *block = kerf_toml_get(kerf_toml_get(b->circuit, "blocks"), then->string);
    if (!block || block->count != 1)
        return kerf_toml_fail(b->err, then, "'then' must name a block that has only nodes, not '%s'", then->string);
    kerf_node_ids n = {.outer = before, .sources = kerf_toml_get(block, "nodes"), .input = *x};
    KERF_TRY(refuse_repeats(before, n.sources, then->string, b->err));
    return kerf_add_nodes(x, b, &n, layer, kind);
}

kerf_status kerf_add_layer(uint32_t *x, kerf_builder *b, const kerf_node_ids *prologue, int layer) {
    const kerf_toml *block = NULL;
    const char *kind = "";
    b->scope.layer = layer;
    KERF_TRY(find_block(&block, &kind, b));
    const kerf_toml *kv = kerf_toml_get(kerf_toml_get(block, "state"), "kv");
    if (kv) KERF_TRY(add_cache(b, kv, kind));
    const kerf_toml *then = kerf_toml_get(block, "then");
    b->block_state = kerf_toml_get(block, "state");
    kerf_node_ids n = {.outer = prologue, .sources = kerf_toml_get(block, "nodes"), .input = *x};
    KERF_TRY(kerf_add_nodes(x, b, &n, layer, kind));
    if (then) KERF_TRY(add_next_block(x, b, &n, then, layer, kind));
    if (kv && !(b->keys_written && b->values_written))
        return kerf_toml_fail(b->err, kv, "a block with state.kv needs a key_write and a value_write");
    b->cache = NULL;
    b->block_state = NULL;
    b->block_start = b->node_count;
    b->shares_cache = b->keys_written = b->values_written = false;
    b->scope.layer = KERF_NO_LAYER;
    return KERF_OK;
}

const kerf_toml *kerf_section_nodes(const kerf_builder *b, const char *section) {
    return kerf_toml_get(kerf_toml_get(b->circuit, section), "nodes");
}

uint32_t kerf_add_input(kerf_builder *b, kerf_op op, uint32_t width, int layer, const kerf_toml *at) {
    b->sources[b->node_count] = at;
    b->nodes[b->node_count] = (kerf_node){
        op, .id = "x", .role = "", .layer_kind = "", .layer = layer, .width = width, .graph_input = KERF_IO_HIDDEN};
    return b->node_count++;
}

kerf_status kerf_end_section(kerf_builder *b, kerf_section section, uint32_t output, kerf_io name) {
    b->graph->section_start[section + 1] = b->node_count;
    b->nodes[output].graph_output = name;
    if (name != KERF_IO_LOGITS || b->nodes[output].width == b->graph->vocabulary) return KERF_OK;
    return kerf_toml_fail(b->err, b->sources[output], "the logits have the width %u, but the vocabulary is %u",
                          b->nodes[output].width, b->graph->vocabulary);
}

kerf_status kerf_add_body(uint32_t *x, kerf_builder *b) {
    kerf_node_ids prologue = {.sources = kerf_section_nodes(b, "prologue"), .input = KERF_NO_NODE};
    KERF_TRY(kerf_add_nodes(x, b, &prologue, -1, ""));
    for (int layer = 0; layer < (int)b->graph->layers; layer++) KERF_TRY(kerf_add_layer(x, b, &prologue, layer));
    return KERF_OK;
}

static kerf_status unroll_model(kerf_builder *b, const void *unused) {
    (void)unused;
    kerf_graph *graph = b->graph;
    uint32_t x;
    bool is_bidirectional = false;
    KERF_TRY(kerf_read_bidirectional(&is_bidirectional, &b->scope, b->circuit, b->err));
    if (is_bidirectional)
        return kerf_fail(
            b->err, KERF_E_UNSUPPORTED,
            "%s: the model attends in both directions, so it cannot generate text; to embed, give --pooling",
            b->scope.checkpoint->config_name);
    KERF_TRY(kerf_add_body(&x, b));
    if (!graph->cache_count)
        return kerf_toml_fail(b->err, kerf_toml_get(b->circuit, "blocks"), "no layer has state.kv");

    kerf_node_ids epilogue = {.sources = kerf_section_nodes(b, "epilogue"), .input = b->node_count};
    KERF_TRY(kerf_end_section(b, KERF_BODY, x, KERF_IO_HIDDEN));
    kerf_add_input(b, KERF_OP_GATHER, b->nodes[x].width, (int)graph->layers, epilogue.sources);
    KERF_TRY(kerf_add_nodes(&x, b, &epilogue, (int)graph->layers, ""));
    return kerf_end_section(b, KERF_EPILOGUE, x, KERF_IO_LOGITS);
}

/* Refuses dead nodes. It follows that attention reads each cache write, and that a section ends with its output. */
static kerf_status check_all_nodes_read(const kerf_builder *b) {
    bool *read = KERF_ARENA_NEW(b->scope.arena, bool, b->node_count);
    if (!read) return kerf_fail_memory(b->err);

    for (uint32_t i = b->node_count; i-- > 0;) {
        const kerf_node *node = &b->nodes[i];
        if (!read[i] && !node->graph_output)
            return kerf_toml_fail(b->err, b->sources[i], "nothing reads '%s'", node->id);
        for (uint32_t j = 0; j < node->input_count; j++) read[node->inputs[j]] = true;
    }
    return KERF_OK;
}

static kerf_status finish_tables(kerf_builder *b) {
    for (uint32_t i = 0; i < b->node_count; i++) {
        kerf_node *node = &b->nodes[i];
        const kerf_weight *table = &b->tensors.weights[node->weights[0]];
        if (node->op == KERF_OP_EMBEDDING) node->params.tied = table->use == KERF_WEIGHT_MATRIX;
        if (node->op != KERF_OP_POSITION_EMBEDDING) continue;
        if (table->use != KERF_WEIGHT_TABLE)
            return kerf_toml_fail(b->err, b->sources[i], "a position table cannot also be a linear node's matrix");
        if (table->rows < b->graph->max_context)
            return kerf_toml_fail(b->err, b->sources[i], "the table has %u rows for a context of %u", table->rows,
                                  b->graph->max_context);
    }
    return KERF_OK;
}

/* A requirement must hold at every layer. Its key is the dimension that the error shows. */
static kerf_status check_requirements(kerf_builder *b) {
    const kerf_toml *requirements = kerf_toml_get(b->circuit, "requires");
    for (size_t i = 0; requirements && i < requirements->count; i++) {
        const kerf_toml *requirement = &requirements->items[i];
        for (b->scope.layer = 0; b->scope.layer < (int)b->graph->layers; b->scope.layer++) {
            kerf_value value;
            bool holds = false;
            KERF_TRY(kerf_scope_get(&value, &b->scope, requirement->key, requirement, b->err));
            KERF_TRY(kerf_evaluate_flag(&holds, &b->scope, requirement, b->err));
            if (!holds) return refuse_value(b, requirement->key, &value);
        }
    }
    b->scope.layer = KERF_NO_LAYER;
    return KERF_OK;
}

static kerf_status read_size(uint32_t *out, kerf_builder *b, const char *name, uint32_t most) {
    const kerf_toml expression = dimension_expression(b, name);
    return kerf_evaluate_count(out, &b->scope, &expression, 1, most, b->err);
}

static kerf_status read_sizes(kerf_builder *b) {
    kerf_graph *graph = b->graph;
    KERF_TRY(read_size(&graph->layers, b, "layers", KERF_LAYER_LIMIT));
    KERF_TRY(kerf_scope_set_layers(&b->scope, graph->layers, b->err));
    KERF_TRY(check_requirements(b));
    KERF_TRY(read_size(&graph->vocabulary, b, "vocabulary", KERF_WIDTH_LIMIT));
    KERF_TRY(read_size(&b->configured_context, b, "context", UINT32_MAX));
    graph->max_context = b->configured_context = KERF_MIN(b->configured_context, KERF_CONTEXT_LIMIT);
    return KERF_OK;
}

static kerf_status allocate(kerf_builder *b) {
    kerf_arena *arena = b->scope.arena;
    const kerf_toml *blocks = kerf_toml_get(b->circuit, "blocks");
    size_t longest_block = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        const kerf_toml *block = &blocks->items[i];
        const kerf_toml *next = kerf_toml_get(kerf_toml_get(blocks, kerf_circuit_text(block, "then")), "nodes");
        longest_block = KERF_MAX(longest_block, kerf_toml_get(block, "nodes")->count + (next ? next->count : 0));
    }
    const size_t prologue = kerf_section_nodes(b, "prologue")->count;
    size_t nodes = prologue + b->graph->layers * longest_block + 1 + kerf_section_nodes(b, "epilogue")->count;
    const kerf_toml *head = kerf_toml_get(b->circuit, "draft_head");
    for (size_t i = 0; head && i < head->count; i++) nodes += 1 + head->items[i].count;
    if (b->options->head)
        nodes +=
            KERF_HEAD_LAYER_LIMIT + kerf_names_count(kerf_toml_get(kerf_toml_get(b->circuit, "encoder"), "classifier"));
    if (b->options->is_tower) nodes += kerf_tower_extra_nodes(b);
    if (nodes > KERF_NODE_LIMIT)
        return kerf_toml_fail(b->err, blocks, "%u layers make more than %d nodes", b->graph->layers, KERF_NODE_LIMIT);
    b->graph->nodes = b->nodes = KERF_ARENA_NEW(arena, kerf_node, nodes);
    b->graph->ropes = b->ropes = KERF_ARENA_NEW(arena, kerf_rope, KERF_ROPE_LIMIT + 1);
    b->graph->caches = b->caches = KERF_ARENA_NEW(arena, kerf_cache, b->graph->layers);
    b->graph->states = b->states = KERF_ARENA_NEW(arena, kerf_state, nodes);
    b->sources = KERF_ARENA_NEW(arena, const kerf_toml *, nodes);
    if (!b->nodes || !b->ropes || !b->caches || !b->states || !b->sources) return kerf_fail_memory(b->err);
    return kerf_tensors_init(&b->tensors, b->circuit, &b->scope, nodes * KERF_NODE_WEIGHTS, b->err);
}

static void mark_unbounded_inputs(kerf_builder *b) {
    for (kerf_node *node = b->nodes; node < b->nodes + b->node_count; node++)
        node->has_unbounded_input = kerf_op_is_matmul(node->op) && kerf_ops[b->nodes[node->inputs[0]].op].is_unbounded;
}

static kerf_status build(kerf_builder *b, kerf_arena *arena, const kerf_checkpoint *checkpoint, kerf_unroller unroll,
                         const void *user) {
    kerf_graph *graph = b->graph;
    const char *path = b->options->circuit_path;
    KERF_TRY(b->options->is_tower
                 ? kerf_circuit_find_tower(&b->circuit, arena, checkpoint, path, b->err)
                 : kerf_circuit_find(&b->circuit, arena, checkpoint, path, b->options->observer, b->err));
    graph->circuit = kerf_circuit_text(b->circuit, "name");
    graph->source = b->circuit;
    KERF_TRY(kerf_scope_init(&b->scope, arena, b->circuit, checkpoint, b->err));
    KERF_TRY(read_sizes(b));
    const kerf_toml *head = kerf_toml_get(b->circuit, "draft_head");
    graph->circuit_has_draft_head = head != NULL;
    KERF_TRY(kerf_evaluate_flag(&graph->circuit_has_draft_head, &b->scope, kerf_toml_get(head, "when"), b->err));
    KERF_TRY(allocate(b));
    KERF_TRY(unroll(b, user));
    KERF_TRY(check_all_nodes_read(b));
    KERF_TRY(finish_tables(b));
    if (unroll == unroll_model) KERF_TRY(kerf_tensors_check_all_read(&b->tensors, b->options->observer, b->err));
    KERF_TRY(kerf_choose_weight_types(b));
    mark_unbounded_inputs(b);
    KERF_TRY(kerf_sort_columns(b));
    graph->weights = b->tensors.weights;
    graph->weight_count = b->tensors.weight_count;
    graph->defaulted = b->scope.defaulted;
    graph->defaulted_count = b->scope.defaulted_count;
    graph->digest = kerf_graph_digest(graph);
    return KERF_OK;
}

kerf_status kerf_graph_build(kerf_graph *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                             const kerf_graph_options *options, kerf_error *err) {
    if (options && options->is_tower)
        return kerf_graph_build_with(out, arena, checkpoint, options, kerf_unroll_tower, NULL, err);
    const kerf_head *head = options ? options->head : NULL;
    return kerf_graph_build_with(out, arena, checkpoint, options, head ? kerf_unroll_encoder : unroll_model, head, err);
}

kerf_status kerf_graph_build_with(kerf_graph *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                  const kerf_graph_options *options, kerf_unroller unroll, const void *user,
                                  kerf_error *err) {
    static const kerf_graph_options defaults;
    *out = (kerf_graph){0};
    kerf_builder b = {.options = options ? options : &defaults, .graph = out, .err = err};
    const fenv_t mode = kerf_float_mode_enter();
    const kerf_status status = build(&b, arena, checkpoint, unroll, user);
    kerf_float_mode_leave(&mode);
    return status;
}
