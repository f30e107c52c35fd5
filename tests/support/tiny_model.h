/* Seeded random models of the shipped families, small enough to run in a moment. */
#ifndef KERF_TESTS_TINY_MODEL_H
#define KERF_TESTS_TINY_MODEL_H

#include "checkpoint/dtype.h"

/* Zero means the default. */
typedef struct {
    const char *family; /* "llama"; or the name of another circuit */
    kerf_dtype type;    /* f32; or f16, bf16 */
    uint64_t seed;
    uint32_t layers;     /* 2 */
    uint32_t hidden;     /* 64 */
    uint32_t ffn;        /* 96 */
    uint32_t heads;      /* 4 */
    uint32_t kv_heads;   /* 2; GPT-2 has `heads` */
    uint32_t head_dim;   /* 32; GPT-2 has hidden / heads */
    uint32_t vocabulary; /* 320 */
    uint32_t context;    /* 512 */
    uint32_t window;     /* none. It covers all of Mistral's layers, and all but the first of Qwen's. */
    uint32_t experts;    /* 8, in the families that have them; each is as wide as `ffn` */
    uint32_t top_k;      /* 3 */
    bool fused_experts;  /* a layer's are stored as two tensors, not as three for each */
    /* In a hybrid, which has 3 layers by default, the odd ones attend and the even ones have recurrent state. */
    uint32_t taps;                   /* 4 */
    uint32_t key_heads, value_heads; /* 2 and 4 */
    uint32_t key_dim, value_dim;     /* 32 */
    /* Gemma's even layers slide, but for Gemma 4's last. Gemma 4's other layers have heads twice as wide. */
    uint32_t shared_layers; /* Gemma 4: the last ones, which read earlier caches */
    uint32_t input_width;   /* Gemma 4: of each layer's own input */
    bool k_eq_v;            /* Gemma 4 */
    bool draft_head;        /* of Qwen3.5 */
    bool tied;              /* the config says so, and there is no head tensor */
    bool copied_head;       /* the head tensor has the embedding's bytes */
    /* Members that go last in config.json, and so replace earlier ones: "\"rope_theta\": 500, \"mlp_bias\": true" */
    const char *extra_config;
    const char *prefix; /* of tensor names, in place of "model." or "transformer." */
} tiny_model;

/* Writes config.json, model.safetensors and the tiny tokenizer to the folder test_path(name), and returns that path.
   `options` may be NULL. The config names no end token. For a family of small_configs.h it writes no tensors, and
   returns the config's path. */
const char *tiny_model_write(const char *name, const tiny_model *options);

#endif
