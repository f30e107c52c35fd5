#include "support/tiny_model.h"

#include <xxhash.h>

#include "base/arena.h"
#include "support/model_files.h"
#include "support/small_configs.h"
#include "support/test.h"
#include "support/tiny_tokenizer.h"

typedef struct {
    tiny_model model;
    kerf_arena arena;
    test_tensor *tensors;
    size_t count;
    const char *prefix;
    uint32_t layer;
} writer;

enum { MOST_TENSORS_A_LAYER = 32 };

static bool is_family(const tiny_model *model, const char *family) { return strcmp(model->family, family) == 0; }
static bool is_gemma(const tiny_model *model) { return is_family(model, "gemma3") || is_family(model, "gemma4"); }
static bool has_delta(const tiny_model *model) { return strncmp(model->family, "qwen3_5", strlen("qwen3_5")) == 0; }
static bool is_hybrid(const tiny_model *model) { return has_delta(model) || is_family(model, "lfm2"); }
static uint32_t given_or(uint32_t given, uint32_t otherwise) { return given ? given : otherwise; }

static tiny_model with_defaults(const tiny_model *options) {
    tiny_model m = options ? *options : (tiny_model){0};
    if (!m.family) m.family = "llama";
    const bool gpt2 = is_family(&m, "gpt2");
    if (!m.prefix) m.prefix = gpt2 ? "transformer." : "model.";
    m.layers = given_or(m.layers, is_hybrid(&m) ? 3 : 2);
    m.hidden = given_or(m.hidden, 64);
    m.ffn = given_or(m.ffn, 96);
    m.heads = given_or(m.heads, 4);
    m.kv_heads = gpt2 ? m.heads : given_or(m.kv_heads, 2);
    m.head_dim = gpt2 ? m.hidden / m.heads : given_or(m.head_dim, 32);
    m.vocabulary = given_or(m.vocabulary, 320);
    m.context = given_or(m.context, 512);
    if (strstr(m.family, "_moe") || is_family(&m, "mixtral")) m.experts = given_or(m.experts, 8);
    if (test_small_config(m.family)) m.experts = 0;
    m.top_k = given_or(m.top_k, 3);
    m.taps = given_or(m.taps, 4);
    m.key_heads = given_or(m.key_heads, 2);
    m.value_heads = given_or(m.value_heads, 4);
    m.key_dim = given_or(m.key_dim, 32);
    m.value_dim = given_or(m.value_dim, 32);
    return m;
}

/* Uniform within `spread` of `mean`. A vector has no columns. */
static void add(writer *w, const char *name, const char *suffix, uint32_t rows, uint32_t cols, float mean,
                float spread) {
    const size_t count = (size_t)rows * given_or(cols, 1);
    const char *full_name = kerf_arena_printf(&w->arena, "%s%s%s%s", w->prefix, name, *suffix ? "." : "", suffix);
    float *values = KERF_ARENA_NEW(&w->arena, float, count), *stored = KERF_ARENA_NEW(&w->arena, float, count);
    require(full_name && values && stored, "out of memory");
    uint64_t seed = XXH3_64bits_withSeed(name, strlen(name), w->model.seed) + kerf_mix64(w->count);
    for (size_t i = 0; i < count; i++) values[i] = mean + spread * test_random_float(&seed);
    kerf_dtype_encode(stored, w->model.type, values, count);
    w->tensors[w->count++] = (test_tensor){full_name, w->model.type, cols ? 2 : 1, {rows, cols}, stored};
}

static void add_bias(writer *w, const char *name, uint32_t size) { add(w, name, "bias", size, 0, 0, 0.3F); }

static void add_norm(writer *w, const char *name, uint32_t size) {
    add(w, name, "weight", size, 0, is_family(&w->model, "gemma3") || has_delta(&w->model) ? 0 : 1, 0.3F);
    if (is_family(&w->model, "gpt2")) add_bias(w, name, size);
}

/* Outputs are a little larger than inputs, so that attention is far from uniform. */
static float spread_for(uint32_t inputs) { return 2.5F / sqrtf((float)inputs); }

static void add_linear(writer *w, const char *name, uint32_t outputs, uint32_t inputs, bool bias) {
    add(w, name, "weight", outputs, inputs, 0, spread_for(inputs));
    if (bias) add_bias(w, name, outputs);
}

static void add_conv1d(writer *w, const char *name, uint32_t outputs, uint32_t inputs) {
    add(w, name, "weight", inputs, outputs, 0, spread_for(inputs));
    add_bias(w, name, outputs);
}

static void add_gpt2_layer(writer *w) {
    const tiny_model *m = &w->model;
    add_norm(w, "ln_1", m->hidden);
    add_conv1d(w, "attn.c_attn", 3 * m->hidden, m->hidden);
    add_conv1d(w, "attn.c_proj", m->hidden, m->hidden);
    add_norm(w, "ln_2", m->hidden);
    add_conv1d(w, "mlp.c_fc", m->ffn, m->hidden);
    add_conv1d(w, "mlp.c_proj", m->hidden, m->ffn);
}

/* Replaces the last tensors, each expert's gate, up and down, by two that hold the same values. */
static void fuse_experts(writer *w) {
    const tiny_model *m = &w->model;
    const size_t bytes = m->ffn * kerf_dtype_row_bytes(m->type, m->hidden);
    test_tensor *apart = &w->tensors[w->count - (size_t)3 * m->experts];
    uint8_t *gate_up = KERF_ARENA_NEW(&w->arena, uint8_t, 3 * bytes * m->experts);
    require(gate_up, "out of memory");
    uint8_t *down = gate_up + 2 * bytes * m->experts;
    for (size_t e = 0; e < m->experts; e++)
        for (size_t i = 0; i < 3; i++)
            memcpy(i < 2 ? gate_up + (2 * e + i) * bytes : down + e * bytes, apart[3 * e + i].data, bytes);
    apart[0] = (test_tensor){kerf_arena_printf(&w->arena, "%smlp.experts.gate_up_proj", w->prefix),
                             m->type,
                             3,
                             {m->experts, (uint64_t)2 * m->ffn, m->hidden},
                             gate_up};
    apart[1] = (test_tensor){kerf_arena_printf(&w->arena, "%smlp.experts.down_proj", w->prefix),
                             m->type,
                             3,
                             {m->experts, m->hidden, m->ffn},
                             down};
    w->count = (size_t)(apart + 2 - w->tensors);
}

static void add_experts(writer *w) {
    static const char *const parts[2][3] = {{"gate_proj", "up_proj", "down_proj"}, {"w1", "w3", "w2"}};
    const tiny_model *m = &w->model;
    const bool numbered = is_family(m, "mixtral") && !m->fused_experts;
    const char *module = numbered ? "block_sparse_moe" : "mlp";
    add_linear(w, kerf_arena_printf(&w->arena, "%s.gate", module), m->experts, m->hidden, false);
    for (uint32_t e = 0; e < m->experts; e++)
        for (int i = 0; i < 3; i++)
            add_linear(w, kerf_arena_printf(&w->arena, "%s.experts.%u.%s", module, e, parts[numbered][i]),
                       i < 2 ? m->ffn : m->hidden, i < 2 ? m->hidden : m->ffn, false);
    if (m->fused_experts) fuse_experts(w);
}

static void add_delta(writer *w) {
    const tiny_model *m = &w->model;
    const uint32_t values = m->value_heads * m->value_dim, channels = 2 * m->key_heads * m->key_dim + values;
    add_linear(w, "linear_attn.in_proj_qkv", channels, m->hidden, false);
    add_linear(w, "linear_attn.in_proj_z", values, m->hidden, false);
    add_linear(w, "linear_attn.in_proj_a", m->value_heads, m->hidden, false);
    add_linear(w, "linear_attn.in_proj_b", m->value_heads, m->hidden, false);
    add_linear(w, "linear_attn.conv1d", channels, m->taps, false);
    add(w, "linear_attn", "A_log", m->value_heads, 0, -3, 2); /* so that the state remembers many positions */
    add(w, "linear_attn", "dt_bias", m->value_heads, 0, 0, 1);
    add(w, "linear_attn.norm", "weight", m->value_dim, 0, 1, 0.3F);
    add_linear(w, "linear_attn.out_proj", m->hidden, values, false);
}

static void add_lfm2_layer(writer *w) {
    const tiny_model *m = &w->model;
    add_norm(w, "operator_norm", m->hidden);
    if (w->layer % 2) {
        add_linear(w, "self_attn.q_proj", m->heads * m->head_dim, m->hidden, false);
        add_linear(w, "self_attn.k_proj", m->kv_heads * m->head_dim, m->hidden, false);
        add_linear(w, "self_attn.v_proj", m->kv_heads * m->head_dim, m->hidden, false);
        add_linear(w, "self_attn.out_proj", m->hidden, m->heads * m->head_dim, false);
        add_norm(w, "self_attn.q_layernorm", m->head_dim);
        add_norm(w, "self_attn.k_layernorm", m->head_dim);
    } else {
        add_linear(w, "conv.in_proj", 3 * m->hidden, m->hidden, false);
        add_linear(w, "conv.conv", m->hidden, m->taps, false);
        add_linear(w, "conv.out_proj", m->hidden, m->hidden, false);
    }
    add_norm(w, "ffn_norm", m->hidden);
    add_linear(w, "feed_forward.w1", m->ffn, m->hidden, false);
    add_linear(w, "feed_forward.w3", m->ffn, m->hidden, false);
    add_linear(w, "feed_forward.w2", m->hidden, m->ffn, false);
}

static void add_attention(writer *w) {
    const tiny_model *m = &w->model;
    const bool bias = is_family(m, "qwen2");
    add_linear(w, "self_attn.q_proj", (has_delta(m) ? 2 : 1) * m->heads * m->head_dim, m->hidden, bias);
    add_linear(w, "self_attn.k_proj", m->kv_heads * m->head_dim, m->hidden, bias);
    add_linear(w, "self_attn.v_proj", m->kv_heads * m->head_dim, m->hidden, bias);
    add_linear(w, "self_attn.o_proj", m->hidden, m->heads * m->head_dim, false);
    if (has_delta(m) || is_family(m, "qwen3") || is_family(m, "qwen3_moe")) {
        add_norm(w, "self_attn.q_norm", m->head_dim);
        add_norm(w, "self_attn.k_norm", m->head_dim);
    }
}

static void add_gated_layer(writer *w) {
    const tiny_model *m = &w->model;
    add_norm(w, "input_layernorm", m->hidden);
    (has_delta(m) && w->layer % 2 == 0 ? add_delta : add_attention)(w);
    add_norm(w, "post_attention_layernorm", m->hidden);
    if (m->experts) add_experts(w);
    const bool shared = is_family(m, "qwen3_5_moe");
    if (m->experts && !shared) return;
    if (shared) add_linear(w, "mlp.shared_expert_gate", 1, m->hidden, false);
    add_linear(w, shared ? "mlp.shared_expert.gate_proj" : "mlp.gate_proj", m->ffn, m->hidden, false);
    add_linear(w, shared ? "mlp.shared_expert.up_proj" : "mlp.up_proj", m->ffn, m->hidden, false);
    add_linear(w, shared ? "mlp.shared_expert.down_proj" : "mlp.down_proj", m->hidden, m->ffn, false);
}

static bool slides(const tiny_model *m, uint32_t layer) {
    return layer % 2 == 0 && !(is_family(m, "gemma4") && layer == m->layers - 1);
}

static void add_stack(writer *w, const char *name, uint32_t rows, uint32_t cols) {
    add(w, name, "", w->model.experts * rows, cols, 0, spread_for(cols));
    test_tensor *stack = &w->tensors[w->count - 1];
    *stack = (test_tensor){stack->name, stack->type, 3, {w->model.experts, rows, cols}, stack->data};
}

static void add_gemma4_parts(writer *w) {
    const tiny_model *m = &w->model;
    add(w, "layer_scalar", "", 1, 0, 1, 0.3F);
    if (m->input_width) {
        add_linear(w, "per_layer_input_gate", m->input_width, m->hidden, false);
        add_linear(w, "per_layer_projection", m->hidden, m->input_width, false);
        add_norm(w, "post_per_layer_input_norm", m->hidden);
    }
    if (!m->experts) return;
    add_norm(w, "post_feedforward_layernorm_1", m->hidden);
    add_norm(w, "pre_feedforward_layernorm_2", m->hidden);
    add_norm(w, "post_feedforward_layernorm_2", m->hidden);
    add(w, "router", "scale", m->hidden, 0, 1, 0.3F);
    add(w, "router", "per_expert_scale", m->experts, 0, 1, 0.3F);
    add_linear(w, "router.proj", m->experts, m->hidden, false);
    add_stack(w, "experts.gate_up_proj", 2 * m->ffn, m->hidden);
    add_stack(w, "experts.down_proj", m->hidden, m->ffn);
}

static void add_gemma_layer(writer *w, uint32_t layer) {
    const tiny_model *m = &w->model;
    const bool wide = is_family(m, "gemma4") && !slides(m, layer);
    const uint32_t head_dim = wide ? 2 * m->head_dim : m->head_dim;
    const float q_gain = is_family(m, "gemma4") ? 1 / sqrtf((float)head_dim) : 0; /* its attention has no other scale */
    add_norm(w, "input_layernorm", m->hidden);
    add_linear(w, "self_attn.q_proj", m->heads * head_dim, m->hidden, false);
    add(w, "self_attn.q_norm", "weight", head_dim, 0, q_gain, 0.1F);
    if (layer < m->layers - m->shared_layers) {
        add_linear(w, "self_attn.k_proj", m->kv_heads * head_dim, m->hidden, false);
        add_norm(w, "self_attn.k_norm", head_dim);
        if (!wide || !m->k_eq_v) add_linear(w, "self_attn.v_proj", m->kv_heads * head_dim, m->hidden, false);
    }
    add_linear(w, "self_attn.o_proj", m->hidden, m->heads * head_dim, false);
    add_norm(w, "post_attention_layernorm", m->hidden);
    add_norm(w, "pre_feedforward_layernorm", m->hidden);
    add_linear(w, "mlp.gate_proj", m->ffn, m->hidden, false);
    add_linear(w, "mlp.up_proj", m->ffn, m->hidden, false);
    add_linear(w, "mlp.down_proj", m->hidden, m->ffn, false);
    add_norm(w, "post_feedforward_layernorm", m->hidden);
    if (is_family(m, "gemma4")) add_gemma4_parts(w);
}

static void describe_gemma(kerf_buffer *config, const tiny_model *m) {
    kerf_buffer_printf(config, ",\n\"final_logit_softcapping\": 3, \"layer_types\": [");
    for (uint32_t layer = 0; layer < m->layers; layer++)
        kerf_buffer_printf(config, "%s\"%s_attention\"", layer ? ", " : "", slides(m, layer) ? "sliding" : "full");
    kerf_buffer_printf(
        config,
        "], \"query_pre_attn_scalar\": %u, \"global_head_dim\": %u,\n"
        "\"num_kv_shared_layers\": %u, \"hidden_size_per_layer_input\": %u, \"vocab_size_per_layer_input\": %u,\n"
        "\"attention_k_eq_v\": %s, \"enable_moe_block\": %s, \"num_experts\": %u, \"top_k_experts\": %u",
        m->head_dim, 2 * m->head_dim, m->shared_layers, m->input_width, m->vocabulary, m->k_eq_v ? "true" : "false",
        m->experts ? "true" : "false", m->experts, m->top_k);
}

static void add_draft_head(writer *w) {
    const tiny_model *m = &w->model;
    w->prefix = "mtp.";
    add_norm(w, "pre_fc_norm_embedding", m->hidden);
    add_norm(w, "pre_fc_norm_hidden", m->hidden);
    add_linear(w, "fc", m->hidden, 2 * m->hidden, false);
    add_norm(w, "norm", m->hidden);
    w->prefix = "mtp.layers.0.";
    w->layer = 1;
    add_gated_layer(w);
}

static void add_tensors(writer *w) {
    const tiny_model *m = &w->model;
    const bool gpt2 = is_family(m, "gpt2");
    w->prefix = m->prefix;
    add_linear(w, gpt2 ? "wte" : "embed_tokens", m->vocabulary, m->hidden, false);
    if (gpt2) add_linear(w, "wpe", m->context, m->hidden, false);
    add_norm(w, gpt2 ? "ln_f" : is_family(m, "lfm2") ? "embedding_norm" : "norm", m->hidden);
    if (m->input_width) {
        add_linear(w, "embed_tokens_per_layer", m->vocabulary, m->layers * m->input_width, false);
        add_linear(w, "per_layer_model_projection", m->layers * m->input_width, m->hidden, false);
        add_norm(w, "per_layer_projection_norm", m->input_width);
    }
    for (uint32_t layer = 0; layer < m->layers; layer++) {
        w->prefix = kerf_arena_printf(&w->arena, "%s%s.%u.", m->prefix, gpt2 ? "h" : "layers", layer);
        require(w->prefix, "out of memory");
        w->layer = layer;
        if (is_gemma(m))
            add_gemma_layer(w, layer);
        else
            (gpt2 ? add_gpt2_layer : is_family(m, "lfm2") ? add_lfm2_layer : add_gated_layer)(w);
    }
    w->prefix = "";
    if (!m->tied) add_linear(w, "lm_head", m->vocabulary, m->hidden, false);
    if (m->copied_head) w->tensors[w->count - 1].data = w->tensors[0].data;
    if (m->draft_head) add_draft_head(w);
}

static void describe_hybrid(kerf_buffer *config, const tiny_model *m) {
    if (has_delta(m)) {
        kerf_buffer_printf(config,
                           ",\n\"full_attention_interval\": 2, \"linear_conv_kernel_dim\": %u,\n"
                           "\"linear_num_key_heads\": %u, \"linear_num_value_heads\": %u,\n"
                           "\"linear_key_head_dim\": %u, \"linear_value_head_dim\": %u",
                           m->taps, m->key_heads, m->value_heads, m->key_dim, m->value_dim);
        return;
    }
    kerf_buffer_printf(config, ",\n\"conv_L_cache\": %u, \"block_auto_adjust_ff_dim\": false, \"full_attn_idxs\": [1",
                       m->taps);
    for (uint32_t layer = 3; layer < m->layers; layer += 2) kerf_buffer_printf(config, ", %u", layer);
    kerf_buffer_puts(config, "]");
}

static void describe(kerf_buffer *config, const tiny_model *m) {
    static const char *const types[] = {[KERF_F32] = "float32", [KERF_F16] = "float16", [KERF_BF16] = "bfloat16"};
    kerf_buffer_printf(config,
                       "{\"model_type\": \"%s\", \"dtype\": \"%s\", \"vocab_size\": %u, \"tie_word_embeddings\": %s,\n",
                       m->family, types[m->type], m->vocabulary, m->tied ? "true" : "false");
    if (is_family(m, "gpt2"))
        kerf_buffer_printf(config,
                           "\"n_layer\": %u, \"n_embd\": %u, \"n_inner\": %u, \"n_head\": %u, \"n_positions\": %u",
                           m->layers, m->hidden, m->ffn, m->heads, m->context);
    else
        kerf_buffer_printf(config,
                           "\"num_hidden_layers\": %u, \"hidden_size\": %u, \"intermediate_size\": %u,\n"
                           "\"num_attention_heads\": %u, \"num_key_value_heads\": %u, \"head_dim\": %u,\n"
                           "\"max_position_embeddings\": %u, \"sliding_window\": null",
                           m->layers, m->hidden, m->ffn, m->heads, m->kv_heads, m->head_dim, m->context);
    if (m->experts)
        kerf_buffer_printf(config,
                           ",\n\"num_local_experts\": %u, \"num_experts_per_tok\": %u, \"moe_intermediate_size\": %u",
                           m->experts, m->top_k, m->ffn);
    if (is_hybrid(m)) describe_hybrid(config, m);
    if (is_family(m, "qwen3_5_moe"))
        kerf_buffer_printf(config, ",\n\"num_experts\": %u, \"shared_expert_intermediate_size\": %u", m->experts,
                           m->ffn);
    if (m->window)
        kerf_buffer_printf(config, ",\n\"sliding_window\": %u, \"use_sliding_window\": true, \"max_window_layers\": 1",
                           m->window);
    if (is_gemma(m)) describe_gemma(config, m);
    if (test_small_config(m->family)) kerf_buffer_printf(config, ",\n%s", test_small_config(m->family));
    if (m->extra_config) kerf_buffer_printf(config, ",\n%s", m->extra_config);
    kerf_buffer_puts(config, "}\n");
}

const char *tiny_model_write(const char *name, const tiny_model *options) {
    writer w = {.model = with_defaults(options)};
    require(!kerf_dtype_is_quantized(w.model.type), "safetensors hold float types alone");
    require(!w.model.window || !(is_family(&w.model, "llama") || is_family(&w.model, "gpt2")), "%s has no window",
            w.model.family);
    kerf_buffer config = {0};
    describe(&config, &w.model);
    const char *config_name = kerf_arena_printf(&w.arena, "%s/config.json", name);
    const char *tensors_name = kerf_arena_printf(&w.arena, "%s/model.safetensors", name);
    w.tensors = KERF_ARENA_NEW(&w.arena, test_tensor,
                               (size_t)(w.model.layers + 2) * (MOST_TENSORS_A_LAYER + 3 * w.model.experts));
    require(config_name && tensors_name && w.tensors && !config.failed, "out of memory");
    const bool is_bare = test_small_config(w.model.family) != NULL;
    if (!is_bare) add_tensors(&w);
    const char *config_path = test_write_text(config_name, config.data);
    if (!is_bare) test_write_safetensors(tensors_name, w.tensors, w.count);
    kerf_buffer_free(&config);
    kerf_arena_free(&w.arena);
    const char *folder = test_path("%s", name);
    tiny_tokenizer_write(folder);
    return is_bare ? config_path : folder;
}
