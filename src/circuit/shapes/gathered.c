/* The shape rules of the ops on a gathered cache: latent attention, and attention to the blocks that an index selects.
 */
#include <float.h>
#include <math.h>

#include "circuit/shapes/shapes.h"

/* What comes before another part of a position is whole blocks of any type that a cache may have. */
enum { PART_GRAIN = 32 };

static kerf_status use_cache(const kerf_builder *b, kerf_node *node, const kerf_toml *source, bool is_latent) {
    if (!b->cache || !(is_latent ? b->cache->latent : b->cache->index_dim))
        return kerf_node_refuse(b, source, "%s needs a block with state.kv.%s", kerf_ops[node->op].name,
                                is_latent ? "latent" : "index_dim");
    node->params.cache = (uint32_t)(b->cache - b->caches);
    node->params.head_dim = b->cache->head_dim;
    return KERF_OK;
}

static kerf_status need_input(const kerf_builder *b, const kerf_node *node, const kerf_toml *source, int index,
                              kerf_op op) {
    const kerf_node *input = kerf_node_input(b, node, index);
    if (input->op == op) return KERF_OK;
    return kerf_node_refuse(b, source, "'%s' must be a node of the op %s", input->id, kerf_ops[op].name);
}

static kerf_status need_heads(const kerf_builder *b, const kerf_node *node, const kerf_toml *source, size_t size) {
    if (node->width % size == 0) return KERF_OK;
    return kerf_node_refuse(b, source, "the queries' width %u is not a multiple of %zu", node->width, size);
}

static kerf_status finish_write(kerf_builder *b, kerf_node *node, const kerf_toml *source, uint32_t part) {
    if (b->keys_written) return kerf_node_refuse(b, source, "the block's cache is already written");
    if (part % PART_GRAIN)
        return kerf_node_refuse(b, source, "%s of %u is not a multiple of %d", b->cache->latent ? "a latent" : "a head",
                                part, PART_GRAIN);
    b->keys_written = b->values_written = true;
    node->width = 0;
    return KERF_OK;
}

kerf_status kerf_shape_latent_write(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source, true));
    KERF_TRY(kerf_node_check_width(b, node, source, 0, b->cache->latent));
    KERF_TRY(kerf_node_check_width(b, node, source, 1, b->cache->head_dim));
    return finish_write(b, node, source, b->cache->latent);
}

kerf_status kerf_shape_latent_attention(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source, true));
    KERF_TRY(need_input(b, node, source, 2, KERF_OP_LATENT_WRITE));
    KERF_TRY(need_heads(b, node, source, b->cache->latent));
    KERF_TRY(kerf_node_check_width(b, node, source, 1, (size_t)(node->width / b->cache->latent) * b->cache->head_dim));
    return kerf_node_read_real(&node->params.scale, b, source, "scale", FLT_MIN);
}

kerf_status kerf_shape_indexed_write(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source, false));
    for (int i = 0; i < 2; i++)
        KERF_TRY(kerf_node_check_width(b, node, source, i, (size_t)b->cache->heads * b->cache->head_dim));
    KERF_TRY(kerf_node_check_width(b, node, source, 2, b->cache->index_dim));
    return finish_write(b, node, source, b->cache->head_dim);
}

kerf_status kerf_shape_select_blocks(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source, false));
    KERF_TRY(need_input(b, node, source, 1, KERF_OP_INDEXED_WRITE));
    KERF_TRY(need_heads(b, node, source, b->cache->index_dim));
    if (node->width / b->cache->index_dim > KERF_INDEX_HEAD_LIMIT)
        return kerf_node_refuse(b, source, "an index may have at most %d heads", KERF_INDEX_HEAD_LIMIT);
    KERF_TRY(kerf_node_read_count(&node->params.top_k, b, source, "top_k", KERF_SELECTED_BLOCK_LIMIT));
    node->params.head_dim = b->cache->index_dim;
    node->width = node->params.top_k;
    return kerf_node_read_count(&node->params.block, b, source, "block", KERF_CONTEXT_LIMIT);
}

kerf_status kerf_shape_indexed_attention(kerf_builder *b, kerf_node *node, const kerf_toml *source) {
    KERF_TRY(use_cache(b, node, source, false));
    KERF_TRY(need_input(b, node, source, 1, KERF_OP_INDEXED_WRITE));
    KERF_TRY(need_input(b, node, source, 2, KERF_OP_SELECT_BLOCKS));
    KERF_TRY(need_heads(b, node, source, (size_t)b->cache->heads * b->cache->head_dim));
    node->params.top_k = kerf_node_input(b, node, 2)->params.top_k;
    node->params.block = kerf_node_input(b, node, 2)->params.block;
    node->params.scale = (float)(1 / sqrt(b->cache->head_dim));
    return kerf_node_read_real(&node->params.scale, b, source, "scale", FLT_MIN);
}
