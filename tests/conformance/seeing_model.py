"""A tiny random model with SmolVLM's tokenizer and template, whose replies depend on every image."""

import json
import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from harness import SMOLVLM, hub_files

WIDTH, PATCH, SIDE, VOCABULARY = 32, 8, 32, 49280
TEXT_FILES = "tokenizer.json", "tokenizer_config.json", "chat_template.json"


def shapes() -> dict[str, tuple[int, ...]]:
    square, vector = (WIDTH, WIDTH), (WIDTH,)
    linears = [*(f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")), "mlp.fc1", "mlp.fc2"]
    tower = {f"encoder.layers.0.{name}": square for name in linears} | {
        "embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH),
        "encoder.layers.0.layer_norm1": vector,
        "encoder.layers.0.layer_norm2": vector,
        "post_layernorm": vector,
    }
    linears = [*(f"self_attn.{name}_proj" for name in "qkvo"), *(f"mlp.{name}_proj" for name in ("gate", "up", "down"))]
    text = {f"layers.0.{name}": square for name in linears} | {
        "embed_tokens": (VOCABULARY, WIDTH),
        "layers.0.input_layernorm": vector,
        "layers.0.post_attention_layernorm": vector,
        "norm": vector,
    }
    return {
        **{f"model.vision_model.{name}.weight": shape for name, shape in tower.items()},
        **{f"model.vision_model.{name}.bias": vector for name in tower},
        "model.vision_model.embeddings.position_embedding.weight": ((SIDE // PATCH) ** 2, WIDTH),
        "model.connector.modality_projection.proj.weight": (WIDTH, 4 * WIDTH),
        **{f"model.text_model.{name}.weight": shape for name, shape in text.items()},
        "lm_head.weight": (VOCABULARY, WIDTH),
    }


def write_seeing_model(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for name in TEXT_FILES:
        shutil.copy(hub_files(SMOLVLM, *TEXT_FILES) / name, folder)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = {"model_type": "llama", "vocab_size": VOCABULARY, "max_position_embeddings": 512, **sizes}
    vision = {"image_size": SIDE, "patch_size": PATCH, **sizes}
    config = {"model_type": "idefics3", "text_config": text, "vision_config": vision, "scale_factor": 2}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": {"longest_edge": 2 * SIDE}}))
    random = np.random.default_rng(0)
    weights = {
        name: (random.normal(size=shape) / np.prod(shape[1:]) ** 0.5).astype("f4") for name, shape in shapes().items()
    }
    for name in "vision_model.embeddings.patch_embedding", "text_model.layers.0.self_attn.o_proj":
        weights[f"model.{name}.weight"] *= 8  # so that pixels outweigh positions, and the prompt its last token
    save_file(weights, folder / "model.safetensors")
    return folder
