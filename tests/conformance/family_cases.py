"""The tiny models that test_families.py compares, each a config.json as its publisher might have written it."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

VOCABULARY = 300
LONG = 300


def tokens(count: int) -> list[int]:
    """The start of the one sequence that every case reads."""
    return random.Random(1).choices(range(VOCABULARY), k=count)


@dataclass(frozen=True)
class Case:
    name: str
    config: dict[str, Any]
    positions: int = LONG
    dtype: str = "f32"
    shards: int = 1
    joined_experts: bool = False  # As transformers holds them, not a tensor for each as most were published.
    gguf: bool = True  # False where GGUF cannot say what the config does, or where only the config's spelling is new.
    unlike: str | None = None  # The case with the same weights that an engine would compute if it missed the point.
    same_as: str | None = None  # The case that this one spells differently.

    def vary(self, name: str, config: dict[str, Any] | None = None, **fields: Any) -> "Case":
        fields = {"unlike": None, "same_as": None, **fields}
        return replace(self, name=f"{self.name}-{name}", config=self.config | (config or {}), **fields)

    def change(self, name: str, config: dict[str, Any], **fields: Any) -> "Case":
        return self.vary(name, config, unlike=self.name, **fields)

    def respell(self, name: str, config: dict[str, Any], without: tuple[str, ...] = ()) -> "Case":
        case = self.vary(name, config, same_as=self.name, gguf=False)
        return replace(case, config={key: value for key, value in case.config.items() if key not in without})


def decoder(model_type: str, architecture: str, **config: Any) -> Case:
    common = {
        "architectures": [architecture],
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "bos_token_id": VOCABULARY - 1,
        "eos_token_id": VOCABULARY - 1,
    }
    return Case(model_type, common | config)


LLAMA = decoder("llama", "LlamaForCausalLM")
MISTRAL = decoder("mistral", "MistralForCausalLM", sliding_window=None)
QWEN2 = decoder("qwen2", "Qwen2ForCausalLM")
QWEN3 = decoder("qwen3", "Qwen3ForCausalLM", head_dim=16)
PHI3 = decoder("phi3", "Phi3ForCausalLM", original_max_position_embeddings=512, pad_token_id=VOCABULARY - 1)
GPT2 = Case(
    "gpt2",
    {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "vocab_size": VOCABULARY,
        "n_embd": 64,
        "n_layer": 3,
        "n_head": 4,
        "n_positions": 320,
        "n_ctx": 320,
        "layer_norm_epsilon": 1e-5,
        "activation_function": "gelu_new",
        "bos_token_id": VOCABULARY - 1,
        "eos_token_id": VOCABULARY - 1,
    },
)
FAMILIES = [LLAMA, MISTRAL, QWEN2, QWEN3, PHI3, GPT2]


def storage_cases() -> list[Case]:
    return [
        *(family.vary(dtype, dtype=dtype, positions=70) for family in FAMILIES for dtype in ("f16", "bf16")),
        *(family.vary("sharded", shards=3, same_as=family.name, gguf=False) for family in FAMILIES),
    ]


def shape_cases() -> list[Case]:
    wide_heads = {"hidden_size": 48, "head_dim": 32}
    odd = {"hidden_size": 24, "num_attention_heads": 3, "num_key_value_heads": 1, "intermediate_size": 37}
    return [
        *(family.vary("head_dim", wide_heads) for family in (LLAMA, MISTRAL, QWEN3)),
        *(family.respell("null_head_dim", {"head_dim": None}) for family in (LLAMA, MISTRAL)),
        *(family.vary("odd", odd) for family in (LLAMA, MISTRAL, QWEN2)),
        QWEN3.vary("odd", odd | {"head_dim": 8}),
        LLAMA.vary("odd_bf16", odd, dtype="bf16"),
        GPT2.vary("odd", {"n_embd": 24, "n_head": 3}),
        GPT2.vary("inner", {"n_inner": 37}, gguf=False),
        LLAMA.vary("ungrouped", {"num_key_value_heads": 4}),
        *(family.change("tied", {"tie_word_embeddings": True}) for family in (LLAMA, MISTRAL, QWEN2, QWEN3)),
        LLAMA.change("attention_bias", {"attention_bias": True}),
        LLAMA.change("mlp_bias", {"mlp_bias": True}),
        QWEN3.change("attention_bias", {"attention_bias": True}, gguf=False),
        LLAMA.change("epsilon", {"rms_norm_eps": 0.05}),
        QWEN3.change("epsilon", {"rms_norm_eps": 0.05}),
        GPT2.change("epsilon", {"layer_norm_epsilon": 0.05}),
    ]


def rope_cases() -> list[Case]:
    theta = LLAMA.change("theta", {"rope_theta": 250000, "rope_scaling": None})
    default = {"rope_parameters": {"rope_type": "default", "rope_theta": 250000}}
    cases = [theta, theta.respell("parameters", default, without=("rope_theta", "rope_scaling"))]

    original = {"original_max_position_embeddings": 128}
    yarn = {"factor": 4.0, **original}
    for family, kind, values in [
        (LLAMA, "linear", {"factor": 4.0}),
        (LLAMA, "llama3", {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **original}),
        (LLAMA, "yarn", yarn),
        (QWEN2, "yarn", yarn),
        (QWEN3, "yarn", yarn),
    ]:
        scaled = family.change(kind, {"rope_scaling": {"rope_type": kind, **values}})
        parameters = {"rope_parameters": {"rope_type": kind, "rope_theta": 10000.0, **values}}
        cases += [
            scaled,
            scaled.respell("type", {"rope_scaling": {"type": kind, **values}}),
            scaled.respell("parameters", parameters, without=("rope_theta", "rope_scaling")),
        ]
    extras: dict[str, dict[str, float]] = {
        "betas": {"beta_fast": 4, "beta_slow": 2},
        "attention_factor": {"attention_factor": 1.3},
        "no_gain": {"attention_factor": 1.0},
        "untruncated": {"truncate": False},
    }
    for name, extra in extras.items():
        scaling = {"rope_scaling": {"rope_type": "yarn", **yarn, **extra}}
        cases.append(LLAMA.vary(f"yarn_{name}", scaling, unlike="llama-yarn", gguf=False))
    return cases


def window_cases() -> list[Case]:
    """llama.cpp drops these families' windows, so none has a GGUF."""
    mixed = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    cases = [MISTRAL.change(f"window_{size}", {"sliding_window": size}, gguf=False) for size in (8, 64, 129)]
    ministral = {"model_type": "ministral", "architectures": ["MinistralForCausalLM"], "head_dim": 16}
    cases.append(MISTRAL.change("ministral", ministral | mixed | {"sliding_window": 8}, gguf=False))
    for family in (QWEN2, QWEN3):
        window = {"sliding_window": 8, "use_sliding_window": True}
        cases += [
            family.respell("window_off", {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 0}),
            family.change("window_by_type", window | mixed, gguf=False),
            family.change("window_from_layer", window | {"max_window_layers": 2}, gguf=False),
        ]
    return cases


def phi_cases() -> list[Case]:
    """transformers takes LongRoPE's long factors for a text past the original length, and kerf for such a context."""

    def long_rope(pairs: int, kind: str = "longrope") -> dict[str, Any]:
        short, long = ([1 + step * pair for pair in range(pairs)] for step in (0.1, 0.9))
        scaling = {"type": kind, "short_factor": short, "long_factor": long}
        return {"original_max_position_embeddings": 256, "max_position_embeddings": 1024, "rope_scaling": scaling}

    long = PHI3.change("long", long_rope(8))
    return [
        long,
        long.respell("su", long_rope(8, "su")),
        long.respell("yarn", long_rope(8, "yarn")),
        PHI3.vary("short", long_rope(8), positions=200),
        PHI3.change("mini", long_rope(6) | {"partial_rotary_factor": 0.75, "tie_word_embeddings": True}),
        PHI3.change("window", {"sliding_window": 40}, gguf=False),
        PHI3.vary("heads_of_96", {"hidden_size": 192, "num_attention_heads": 2}, positions=70),
    ]


def expert_cases() -> list[Case]:
    """Rounded activations would choose other experts at near ties, so in 16-bit types every expert is chosen."""
    mixtral = decoder("mixtral", "MixtralForCausalLM", num_local_experts=8, num_experts_per_tok=2)
    sizes = {"head_dim": 16, "num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
    qwen3 = decoder("qwen3_moe", "Qwen3MoeForCausalLM", norm_topk_prob=True, mlp_only_layers=[], **sizes)
    cases = [
        mixtral.change("window", {"sliding_window": 8}, gguf=False),
        qwen3.change("unnormalized", {"norm_topk_prob": False}, gguf=False),
        qwen3.change("dense_layers", {"mlp_only_layers": [0, 2]}, gguf=False),
        qwen3.change("sparse_step", {"decoder_sparse_step": 2}, gguf=False),
        qwen3.change("window", {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 2}, gguf=False),
        qwen3.respell("local", {"num_local_experts": 12}, without=("num_experts",)),
    ]
    for family, count in [(mixtral, 8), (qwen3, 12)]:
        every = {"num_experts_per_tok": count}
        cases += [
            family,
            family.vary("joined", joined_experts=True, same_as=family.name, gguf=family is not mixtral),
            family.vary("sharded", shards=3, same_as=family.name, gguf=False),
            family.change("top_1", {"num_experts_per_tok": 1}),
            *(family.vary(dtype, every, dtype=dtype, positions=70) for dtype in ("f16", "bf16")),
        ]
    return cases


def cache_cases() -> list[Case]:
    """A quantized cache stores blocks of 32."""
    return [LLAMA.vary("wide", {"hidden_size": 128}), GPT2.vary("wide", {"n_head": 2})]


def gemma(model_type: str, architecture: str, **config: Any) -> Case:
    shared = {
        "head_dim": 16,
        "sliding_window": 8,
        "tie_word_embeddings": True,
        "hidden_activation": "gelu_pytorch_tanh",
    }
    case = decoder(model_type, architecture, **shared | config)
    return Case(
        model_type.removesuffix("_text"),
        {key: value for key, value in case.config.items() if key not in ("hidden_act", "rope_theta")},
    )


def kinds(letters: str) -> dict[str, Any]:
    names = {"s": "sliding_attention", "f": "full_attention"}
    return {"num_hidden_layers": len(letters), "layer_types": [names[letter] for letter in letters]}


def nest(case: Case, model_type: str, architecture: str, **config: Any) -> Case:
    """The text model inside one for images, under the names that transformers gives it there."""
    outer = {"architectures": [architecture], "model_type": model_type, "text_config": case.config, **config}
    return Case(f"{case.name}-nested", outer, positions=70)


GEMMA3 = gemma("gemma3_text", "Gemma3ForCausalLM", num_hidden_layers=7, query_pre_attn_scalar=16)
GEMMA4 = gemma(
    "gemma4_text",
    "Gemma4ForCausalLM",
    **kinds("sfsf"),
    global_head_dim=32,
    hidden_size_per_layer_input=0,
    num_kv_shared_layers=0,
    final_logit_softcapping=3.0,
    rope_parameters={
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000000.0},
    },
)


def gemma3_cases() -> list[Case]:
    linear = {"rope_type": "linear", "factor": 8.0}
    scaled = GEMMA3.change("linear", {"rope_theta": 50000.0, "rope_local_base_freq": 300.0, "rope_scaling": linear})
    by_kind = {"full_attention": {"rope_theta": 50000.0, **linear}, "sliding_attention": {"rope_theta": 300.0}}
    pattern = GEMMA3.change("pattern", {"sliding_window_pattern": 3}, gguf=False)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 6, "sliding_window": 8}
    bare = Case("gemma3", {"model_type": "gemma3_text", "vocab_size": VOCABULARY, "rope_scaling": linear, **sizes})
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    deep = {"num_hidden_layers": 62, "hidden_size": 32, "intermediate_size": 32, "query_pre_attn_scalar": 8}
    return [
        GEMMA3,
        *(GEMMA3.vary(dtype, dtype=dtype, positions=70) for dtype in ("f16", "bf16")),
        scaled,
        scaled.respell(
            "parameters", {"rope_parameters": by_kind}, ("rope_theta", "rope_local_base_freq", "rope_scaling")
        ),
        pattern,
        pattern.respell("types", kinds("ssfssfs"), without=("sliding_window_pattern",)),
        GEMMA3.change("scalar", {"query_pre_attn_scalar": 40}, gguf=False),
        GEMMA3.change("softcap", {"final_logit_softcapping": 2.0}),
        GEMMA3.vary("long", {"max_position_embeddings": 4096, "sliding_window": 512}, positions=2100),
        GEMMA3.vary("27b", deep, positions=4),
        nest(
            bare,
            "gemma3",
            "Gemma3ForConditionalGeneration",
            vision_config=vision | {"image_size": 32},
            mm_tokens_per_image=4,
        ),
    ]


def gemma4_cases() -> list[Case]:
    inputs = {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCABULARY}
    small = GEMMA4.vary("e2b", kinds("sfsfssf") | inputs | {"num_kv_shared_layers": 3, "use_double_wide_mlp": True})
    large = GEMMA4.vary("k_eq_v", {"attention_k_eq_v": True, "num_global_key_value_heads": 1})
    by_layer = {"per_layer_config": {layer: {"head_dim": 32, "num_key_value_heads": 1} for layer in ("01", "03")}}
    experts = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 32}
    unified = {"model_type": "gemma4_unified_text", "architectures": ["Gemma4UnifiedForCausalLM"]}
    slower = {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 500.0, "factor": 2.0}
    return [
        GEMMA4,
        small,
        large,
        *(small.vary(dtype, dtype=dtype, positions=70) for dtype in ("f16", "bf16")),
        small.vary("long", {"max_position_embeddings": 4096, "sliding_window": 512}, positions=2100),
        small.vary("wide", {"head_dim": 256, "global_head_dim": 512, "num_key_value_heads": 1}, positions=140),
        large.respell("by_layer", by_layer, without=("global_head_dim", "num_global_key_value_heads")),
        large.respell("unified", unified, without=("hidden_size_per_layer_input",)),
        large.vary("experts", experts, positions=70),
        GEMMA4.respell("usual_rope", {}, without=("rope_parameters",)),
        GEMMA4.respell("last_layer", kinds("sfss")),
        GEMMA4.respell("unused_heads", {"num_global_key_value_heads": 1}),
        GEMMA4.change(
            "proportion", {"rope_parameters": GEMMA4.config["rope_parameters"] | {"full_attention": slower}}, gguf=False
        ),
        nest(small, "gemma4", "Gemma4ForConditionalGeneration"),
    ]


def lfm2_cases() -> list[Case]:
    """The first has the keys that LFM2 was published with, which state a width of 120 for one of 96."""
    widths = {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 32}
    kinds = {"layer_types": ["conv", "conv", "full_attention", "conv"]}
    shared = {"num_hidden_layers": 4, "norm_eps": 1e-5, "conv_L_cache": 3, "rope_theta": 1e6, "tie_embedding": True}
    lfm2 = decoder("lfm2", "Lfm2ForCausalLM", block_ff_dim=120, **widths | kinds | shared)
    lfm2 = replace(lfm2, config={key: lfm2.config[key] for key in lfm2.config if key != "tie_word_embeddings"})
    odd = {"hidden_size": 24, "num_attention_heads": 3, "num_key_value_heads": 1, "conv_L_cache": 5}
    return [
        lfm2,
        *(lfm2.vary(dtype, dtype=dtype, positions=70) for dtype in ("f16", "bf16")),
        lfm2.respell("indices", {"full_attn_idxs": [2]}, without=("layer_types",)),
        lfm2.respell("plain_width", {"block_auto_adjust_ff_dim": False}, without=("block_ff_dim",)),
        lfm2.respell("defaults", {}, without=("rope_theta", "tie_embedding", "norm_eps", "conv_L_cache")),
        lfm2.change("multiplier", {"block_ffn_dim_multiplier": 1.3}),
        lfm2.change("untied", {"tie_embedding": False}),
        lfm2.change("bias", {"conv_bias": True}, gguf=False),
        lfm2.change("epsilon", {"norm_eps": 0.05}),
        lfm2.vary("odd", odd),
    ]


QWEN3_5 = decoder(
    "qwen3_5_text",
    "Qwen3_5ForCausalLM",
    num_hidden_layers=4,
    head_dim=32,
    linear_conv_kernel_dim=4,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=16,
    linear_value_head_dim=16,
    rope_parameters={
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
)


def qwen3_5_cases() -> list[Case]:
    """llama.cpp needs keys and values of one size, normalizes keys with the config's epsilon, and converts f16 in f16.

    In a head of 16 an output can all but cancel, and its norm then magnifies bf16's rounding in either engine.
    """
    rope = QWEN3_5.config["rope_parameters"]
    second = QWEN3_5.change("interval", {"full_attention_interval": 2})
    first = {"layer_types": ["full_attention", "linear_attention", "linear_attention", "linear_attention"]}
    odd = {"linear_key_head_dim": 20, "linear_value_head_dim": 40, "linear_conv_kernel_dim": 2}
    usual = {"linear_num_value_heads": 2, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    tied = QWEN3_5.change("tied", {"tie_word_embeddings": True})
    nested = nest(tied, "qwen3_5", "Qwen3_5ForConditionalGeneration", tie_word_embeddings=True)
    return [
        QWEN3_5,
        QWEN3_5.vary("f16", dtype="f16", positions=70, gguf=False),
        QWEN3_5.vary("bf16", usual, dtype="bf16", positions=70),
        QWEN3_5.vary("apart", same_as=QWEN3_5.name),
        QWEN3_5.vary("draft_head", {"mtp_num_hidden_layers": 1}, same_as=QWEN3_5.name),
        QWEN3_5.respell("usual_rope", {}, without=("rope_parameters",)),
        QWEN3_5.change(
            "half_turned", {"rope_parameters": rope | {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}}
        ),
        QWEN3_5.change(
            "yarn",
            {"rope_parameters": rope | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}},
        ),
        QWEN3_5.change("layer_types", first),
        QWEN3_5.change("attention_bias", {"attention_bias": True}, gguf=False),
        QWEN3_5.change("epsilon", {"rms_norm_eps": 0.05}, gguf=False),
        QWEN3_5.vary("odd", odd, gguf=False),
        QWEN3_5.vary("usual_heads", usual),
        second,
        tied,
        nested,
    ]


def qwen3_5_expert_cases() -> list[Case]:
    sizes = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
    config = {key: value for key, value in QWEN3_5.config.items() if key != "intermediate_size"}
    config |= {"model_type": "qwen3_5_moe_text", "architectures": ["Qwen3_5MoeForCausalLM"]}
    family = Case("qwen3_5_moe", config | sizes | {"shared_expert_intermediate_size": 48})
    wide_heads = {"linear_num_value_heads": 2, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    return [
        family,
        family.vary("joined", joined_experts=True, same_as=family.name),
        family.vary("draft_head", {"mtp_num_hidden_layers": 1}, same_as=family.name),
        family.vary("bf16", wide_heads | {"num_experts_per_tok": 12}, dtype="bf16", positions=70),
        family.change("top_1", {"num_experts_per_tok": 1}),
        nest(family, "qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
    ]


GRANITE_FACTORS = {
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.125,
    "logits_scaling": 8.0,
    "tie_word_embeddings": True,
}
GRANITE = decoder("granite", "GraniteForCausalLM", **GRANITE_FACTORS)


def llama_variant_cases() -> list[Case]:
    """llama.cpp leaves out RoPE in every fourth layer of SmolLM3, whatever the file says."""
    smollm3 = decoder("smollm3", "SmolLM3ForCausalLM", num_hidden_layers=5, pad_token_id=VOCABULARY - 1)
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 64}
    yarn |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
    ministral3 = decoder("ministral3", "Ministral3ForCausalLM", head_dim=24, rope_parameters=yarn)
    return [
        GRANITE,
        smollm3,
        smollm3.change("pattern", {"no_rope_layers": [0, 1, 1, 0, 1]}, gguf=False),
        smollm3.change("window", {"use_sliding_window": True, "sliding_window": 8}, gguf=False),
        ministral3,
        ministral3.change("unscaled", {"rope_parameters": yarn | {"llama_4_scaling_beta": 0.0}}, gguf=False),
    ]


def qwen3_next_cases() -> list[Case]:
    sizes = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
    config = {key: value for key, value in QWEN3_5.config.items() if key != "rope_parameters"}
    config |= {"model_type": "qwen3_next", "architectures": ["Qwen3NextForCausalLM"], "partial_rotary_factor": 0.25}
    family = Case("qwen3_next", config | sizes | {"shared_expert_intermediate_size": 48})
    return [family, family.vary("odd", {"linear_key_head_dim": 20, "linear_value_head_dim": 40}, gguf=False)]


GROUPED_ROUTING = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
}


def sigmoid_routing_cases() -> list[Case]:
    attention = {"head_dim": 24, "partial_rotary_factor": 0.5, "attention_bias": True}
    glm = decoder("glm4_moe", "Glm4MoeForCausalLM", first_k_dense_replace=1, **attention | GROUPED_ROUTING)
    sizes = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "num_dense_layers": 1}
    layers = {"layer_types": ["conv", "full_attention", "conv"], "conv_L_cache": 3, "norm_eps": 1e-5}
    lfm2 = decoder("lfm2_moe", "Lfm2MoeForCausalLM", tie_word_embeddings=True, **sizes | layers)
    heads = {"head_dim": 24, "rotary_dim": 12, "scoring_func": "sigmoid"}
    minimax = decoder("minimax_m2", "MiniMaxM2ForCausalLM", num_local_experts=12, num_experts_per_tok=3, **heads)
    return [
        glm,
        glm.change("qk_norm", {"use_qk_norm": True}),
        glm.change("ungrouped", {"n_group": 1, "topk_group": 1}, gguf=False),
        glm.change("unnormalized", {"norm_topk_prob": False}),
        lfm2,
        lfm2.change(
            "plain", {"use_expert_bias": False, "norm_topk_prob": False, "routed_scaling_factor": 2.0}, gguf=False
        ),
        minimax,
        *(case.vary("joined", joined_experts=True, same_as=case.name, gguf=False) for case in (lfm2, minimax)),
    ]


def gpt_oss_cases() -> list[Case]:
    """llama.cpp always truncates YaRN, and its converter drops the gates' limit."""
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, "truncate": True}
    sizes = {"head_dim": 24, "num_local_experts": 8, "num_experts_per_tok": 3, "sliding_window": 8}
    family = replace(decoder("gpt_oss", "GptOssForCausalLM", rope_scaling=yarn, **sizes), joined_experts=True)
    return [
        family,
        family.change("limit", {"swiglu_limit": 2.0}, gguf=False),
        family.change("untruncated", {"rope_scaling": yarn | {"truncate": False}}, gguf=False),
        family.vary("f16", dtype="f16", positions=70, gguf=False),
    ]


def latent_cases() -> list[Case]:
    """llama.cpp takes queries of full rank only at some counts of layers, and other routing only if it is stated."""
    ranks = {"q_lora_rank": 40, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 12, "v_head_dim": 96}
    heads = {"num_attention_heads": 5, "num_key_value_heads": 5, "first_k_dense_replace": 1, "scoring_func": "sigmoid"}
    deepseek = decoder("deepseek_v3", "DeepseekV3ForCausalLM", **ranks | heads | GROUPED_ROUTING)
    lite = decoder("glm4_moe_lite", "Glm4MoeLiteForCausalLM", **ranks | heads | GROUPED_ROUTING)
    yarn = {
        "type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 128,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    }
    many = {
        "num_attention_heads": 35,
        "num_key_value_heads": 35,
        "num_hidden_layers": 1,
        "max_position_embeddings": 1024,
    }
    return [
        deepseek,
        deepseek.change("yarn", {"rope_scaling": yarn}),
        deepseek.change("halves", {"rope_interleave": False}, gguf=False),
        deepseek.change("full_rank", {"q_lora_rank": None, "attention_bias": True}, gguf=False),
        deepseek.vary("many_heads", many, positions=600, gguf=False),
        deepseek.vary("bf16", {"num_experts_per_tok": 12, "n_group": 1, "topk_group": 1}, dtype="bf16", positions=70),
        lite,
        lite.change("layer_types", {"mlp_layer_types": ["sparse", "dense", "sparse"]}, gguf=False),
    ]


def mamba_cases() -> list[Case]:
    scan = {"mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 2, "ssm_state_size": 24, "conv_kernel": 4}
    layers = {"hybrid_override_pattern": "M*-M", "num_hidden_layers": 4, "layer_norm_epsilon": 1e-5, "head_dim": 16}
    nemotron = decoder("nemotron_h", "NemotronHForCausalLM", **scan | layers)
    sparse = {"hybrid_override_pattern": "ME*E", "moe_shared_expert_intermediate_size": 48, "n_shared_experts": 1}
    experts = nemotron.vary("experts", GROUPED_ROUTING | sparse)
    listed = {"layers_block_type": ["mamba", "moe", "attention", "moe"], "time_step_limit": [0.0, math.inf]}
    scan = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_n_groups": 1, "mamba_d_state": 24, "mamba_d_conv": 4}
    sizes = {"num_local_experts": 8, "num_experts_per_tok": 3, "intermediate_size": 32, "mamba_expand": 2}
    kinds = {"layer_types": ["mamba", "attention", "mamba"], "position_embedding_type": "nope"}
    granite = decoder(
        "granitemoehybrid", "GraniteMoeHybridForCausalLM", **GRANITE_FACTORS | scan | sizes | kinds
    ).config | {"shared_intermediate_size": 48}
    hybrid = Case("granitemoehybrid", granite)
    dense = {"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 48}
    return [
        nemotron,
        nemotron.vary(
            "odd", {"mamba_num_heads": 6, "mamba_head_dim": 37, "n_groups": 3, "ssm_state_size": 21}, gguf=False
        ),
        experts,
        experts.respell("listed", listed, without=("hybrid_override_pattern", "num_hidden_layers")),
        experts.change("latent", {"moe_latent_size": 32}),
        experts.vary("joined", joined_experts=True, same_as=experts.name, gguf=False),
        hybrid,
        hybrid.change("dense", dense),
        hybrid.change("attention", dense | {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"}),
        hybrid.change("groups", {"mamba_n_groups": 4, "mamba_conv_bias": False}, gguf=False),
        hybrid.vary("joined", joined_experts=True, same_as=hybrid.name, gguf=False),
        decoder("granitemoe", "GraniteMoeForCausalLM", **GRANITE_FACTORS | sizes),
    ]


def qwen4_cases() -> list[Case]:
    """llama.cpp has no dense Qwen4. With fewer heads in the index, scores of zero would tie."""
    index = {"indexer_n_heads": 20, "indexer_head_dim": 24, "indexer_budget": 40, "indexer_compress_ratio": 4}
    names = {"model_type": "qwen4_text", "architectures": ["Qwen4ForCausalLM"], "full_attention_interval": 2}
    family = Case("qwen4", QWEN3_5.config | names | index | {"hc_count": 3, "hc_lowrank": 10}, gguf=False)
    return [
        family,
        family.change("budget", {"indexer_budget": 400}),
        family.change("block", {"indexer_compress_ratio": 3, "indexer_budget": 30}),
        family.change("sigmoid_gate", {"output_gate_type": "sigmoid"}),
    ]


CASES = {
    case.name: case
    for case in [
        *FAMILIES,
        *storage_cases(),
        *shape_cases(),
        *rope_cases(),
        *window_cases(),
        *phi_cases(),
        *expert_cases(),
        *cache_cases(),
        *gemma3_cases(),
        *gemma4_cases(),
        *lfm2_cases(),
        *qwen3_5_cases(),
        *qwen3_5_expert_cases(),
        *llama_variant_cases(),
        *qwen3_next_cases(),
        *sigmoid_routing_cases(),
        *gpt_oss_cases(),
        *latent_cases(),
        *mamba_cases(),
        *qwen4_cases(),
    ]
}

# Also written with the converter's --fuse-qkv: with biases, with layers that lack values or share them, and with gates.
FUSED = ["llama-attention_bias", "qwen2", "mixtral", "gemma4-k_eq_v", "gemma4-e2b", "lfm2", "qwen3_5_text"]
