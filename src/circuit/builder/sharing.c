/* What a layer takes from an earlier one in place of making its own: RoPE angles, and cached keys and values. */
#include <string.h>

#include "circuit/builder/builder.h"

uint32_t kerf_share_rope(kerf_builder *b, const kerf_rope *rope) {
    for (uint32_t i = 0; i < b->graph->rope_count; i++) {
        const kerf_rope *known = &b->ropes[i];
        if (known->pairs == rope->pairs && known->gain == rope->gain &&
            memcmp(known->frequencies, rope->frequencies, rope->pairs * sizeof(float)) == 0)
            return i;
    }
    b->ropes[b->graph->rope_count] = *rope;
    return b->graph->rope_count++;
}

kerf_status kerf_share_cache(kerf_builder *b, const kerf_cache *wanted, const char *kind, const kerf_toml *at) {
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

uint32_t kerf_find_earlier(const kerf_builder *b, kerf_op op, kerf_param param, uint32_t value) {
    uint32_t i = 0;
    while (i < b->node_count && (b->nodes[i].op != op || kerf_param_value(&b->nodes[i].params, param) != value)) i++;
    return i;
}
