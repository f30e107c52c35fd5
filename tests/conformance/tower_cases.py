"""Tiny models that take images. Their widths and heads are not the usual multiples, as published ones' are not."""

from dataclasses import dataclass
from typing import Any

from family_cases import VOCABULARY

IMAGE_TOKEN, START_TOKEN, END_TOKEN = 5, 6, 7


@dataclass(frozen=True)
class Case:
    config: dict[str, Any]
    processor: str  # transformers' class
    settings: dict[str, Any]
    sizes: tuple[tuple[int, int], ...]  # each image's height and width, which its processor leaves as they are
    gguf: bool = True


TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SIGLIP = {"hidden_size": 72, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 3}
HALVES = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64 + 32}


def qwen(model_type: str, branches: list[int], **text: Any) -> Case:
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [6, 5, 4], "mrope_interleaved": True}
    vision: dict[str, Any] = {"depth": 3, "hidden_size": 72, "intermediate_size": 80, "num_heads": 3, "patch_size": 4}
    vision |= {"num_position_embeddings": 25, "out_hidden_size": 64, "deepstack_visual_indexes": branches}
    vision |= {"spatial_merge_size": 2, "temporal_patch_size": 2}
    text_config = TEXT | text | {"rope_parameters": rope | text.get("rope_parameters", {})}
    config: dict[str, Any] = {"model_type": model_type, "text_config": text_config, "vision_config": vision}
    config |= {"image_token_id": IMAGE_TOKEN, "video_token_id": 4, "vision_start_token_id": START_TOKEN}
    settings = HALVES | {"patch_size": 4, "size": {"shortest_edge": 64, "longest_edge": 4096}}
    return Case(config, "Qwen2VLImageProcessorPil", settings, ((24, 56), (40, 16)))


def gemma4(gguf: bool, sight: str | None, inputs: int, **vision: Any) -> Case:
    text = TEXT | {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"] * 2}
    text |= {"global_head_dim": 64, "num_kv_shared_layers": 0, "use_bidirectional_attention": sight}
    text |= {"hidden_size_per_layer_input": inputs, "vocab_size_per_layer_input": VOCABULARY}
    tower = SIGLIP | {"num_key_value_heads": 3, "head_dim": 24, "patch_size": 4} | vision
    config: dict[str, Any] = {"model_type": "gemma4", "text_config": text, "vision_config": tower, "audio_config": None}
    config |= {"image_token_id": IMAGE_TOKEN, "video_token_id": 4, "audio_token_id": 3}
    settings = {"patch_size": 4, "max_soft_tokens": 70, "do_resize": False}
    return Case(config, "Gemma4ImageProcessorPil", settings, ((36, 72), (48, 24)), gguf)


DELTA = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "head_dim": 64,
    "rope_parameters": {"partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]},
}

CASES = {
    "idefics3": Case(
        {
            "model_type": "idefics3",
            "text_config": TEXT | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]},
            "vision_config": SIGLIP | {"image_size": 32, "patch_size": 4},
            "scale_factor": 2,
            "image_token_id": IMAGE_TOKEN,
            "pad_token_id": 0,
        },
        "Idefics3ImageProcessorPil",
        HALVES | {"do_image_splitting": False, "size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}},
        ((32, 32), (32, 32)),
    ),
    "qwen3_vl": qwen("qwen3_vl", [0, 2]),
    "qwen3_vl_moe": qwen("qwen3_vl_moe", [1], **EXPERTS),
    "qwen3_5": qwen("qwen3_5", [], **DELTA),
    "gemma3": Case(
        {
            "model_type": "gemma3",
            "text_config": TEXT | {"num_hidden_layers": 6, "sliding_window": 12, "query_pre_attn_scalar": 32},
            "vision_config": SIGLIP | {"image_size": 72, "patch_size": 6, "vision_use_head": False},
            "mm_tokens_per_image": 36,
            "image_token_index": IMAGE_TOKEN,
        },
        "Gemma3ImageProcessorPil",
        HALVES | {"size": {"height": 72, "width": 72}, "image_seq_length": 36},
        ((72, 72), (72, 72)),
    ),
    "gemma4": gemma4(True, "vision", 32, use_clipped_linears=True, standardize=True),
    "gemma4_causal": gemma4(False, None, 0, position_embedding_size=32, num_key_value_heads=1),
}
