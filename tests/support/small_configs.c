#include "support/small_configs.h"

#include <string.h>

#include "base/common.h"

#define LATENT                                                                                                        \
    "\"q_lora_rank\": 40, \"kv_lora_rank\": 64, \"qk_nope_head_dim\": 32, \"qk_rope_head_dim\": 12, \"v_head_dim\": " \
    "96, "
#define GROUPED_EXPERTS                                                                                   \
    "\"first_k_dense_replace\": 1, \"n_routed_experts\": 8, \"num_experts_per_tok\": 3, \"n_group\": 4, " \
    "\"topk_group\": 2, \"moe_intermediate_size\": 64"
#define DELTA                                                                                      \
    "\"full_attention_interval\": 2, \"linear_num_key_heads\": 2, \"linear_num_value_heads\": 4, " \
    "\"linear_key_head_dim\": 16, \"linear_value_head_dim\": 16, "

static const char *const configs[][2] = {
    {"deepseek_v3", LATENT GROUPED_EXPERTS},
    {"glm4_moe", GROUPED_EXPERTS},
    {"glm4_moe_lite", LATENT GROUPED_EXPERTS},
    {"gpt_oss", "\"num_local_experts\": 8, \"num_experts_per_tok\": 3, \"sliding_window\": 24"},
    {"granitemoehybrid", "\"num_hidden_layers\": 3, \"layer_types\": [\"mamba\", \"attention\", \"mamba\"], "
                         "\"mamba_n_heads\": 4, \"mamba_d_state\": 16, \"shared_intermediate_size\": 48"},
    {"idefics3", "\"scale_factor\": 2"},
    {"lfm2_moe", "\"full_attn_idxs\": [1], \"num_dense_layers\": 1, \"num_experts\": 8, \"moe_intermediate_size\": 64"},
    {"minimax_m2", "\"num_local_experts\": 8, \"num_experts_per_tok\": 3, \"rotary_dim\": 8"},
    {"nemotron_h", "\"hybrid_override_pattern\": \"M*E-\", \"mamba_num_heads\": 6, \"mamba_head_dim\": 20, "
                   "\"n_groups\": 2, \"ssm_state_size\": 21, \"moe_intermediate_size\": 64, "
                   "\"moe_shared_expert_intermediate_size\": 48"},
    {"qwen3_next", DELTA "\"num_experts\": 8, \"num_experts_per_tok\": 3, \"moe_intermediate_size\": 32, "
                         "\"shared_expert_intermediate_size\": 48"},
    {"qwen3_vl", "\"rope_parameters\": {\"mrope_section\": [4, 2, 2]}"},
    {"qwen3_vl_moe", "\"num_experts\": 8, \"num_experts_per_tok\": 3, \"moe_intermediate_size\": 32"},
    {"qwen4", DELTA "\"head_dim\": 32, \"hc_count\": 3, \"hc_lowrank\": 10, \"indexer_n_heads\": 5, "
                    "\"indexer_head_dim\": 40, \"indexer_budget\": 15, \"indexer_compress_ratio\": 3"},
};

const char *test_small_config(const char *family) {
    for (size_t i = 0; i < KERF_COUNT(configs); i++)
        if (strcmp(configs[i][0], family) == 0) return configs[i][1];
    return NULL;
}
