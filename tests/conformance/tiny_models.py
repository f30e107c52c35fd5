"""Writes a case's model with random weights, its logits from transformers, and its GGUF from llama.cpp's converter."""

import json
import zlib
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

from family_cases import CASES, FUSED, VOCABULARY, Case, tokens
from harness import convert_to_gguf

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
END = "<|endoftext|>"


def write_tokenizer(folder: Path) -> None:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [("e", letter) for letter in alphabet[: VOCABULARY - len(alphabet) - 1]]
    pieces = [*alphabet, *map("".join, merges), END]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": END, "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def random_weight(name: str, shape: tuple[int, ...]) -> Any:
    """Seeded by name, so that cases share weights, and scaled so that every block moves the logits."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if name.endswith("bias"):
        return 0.3 * values
    if name.endswith("A_log"):
        return values - 2.5  # Heads remember from a few positions to hundreds.
    if len(shape) == 1:
        return 1 + 0.3 * values
    transposed = ".c_" in name
    return values / shape[0 if transposed else -1] ** 0.5


PUBLISHED_NAMES = {
    ("mixtral", "minimax_m2"): {".mlp.": ".block_sparse_moe."},
    ("nemotron_h",): {"model.": "backbone."},
    ("granitemoe", "granitemoehybrid"): {
        "experts.gate_up_proj": "input_linear.weight",
        "experts.down_proj": "output_linear.weight",
        "router.weight": "router.layer.weight",
    },
}


def experts_apart(model_type: str, weights: dict[str, Any]) -> dict[str, Any]:
    """Under the published names, which mostly have a tensor for each matrix of each expert."""
    numbered = model_type in ("mixtral", "minimax_m2", "lfm2_moe")
    gate, up, down = ("w1", "w3", "w2") if numbered else ("gate_proj", "up_proj", "down_proj")
    renamed = next((names for types, names in PUBLISHED_NAMES.items() if model_type in types), {})
    apart = {}
    for joined_name, values in weights.items():
        name = reduce(lambda text, pair: text.replace(*pair), renamed.items(), joined_name)
        module, kind = name.rsplit(".", 1)
        if not module.endswith((".mlp.experts", ".block_sparse_moe.experts", "forward.experts", ".mixer.experts")):
            apart[name] = values
            continue
        parts = {"gate_up_proj": (gate, up), "up_proj": (up,), "down_proj": (down,)}[kind]
        for expert, matrices in enumerate(values):
            for part, matrix in zip(parts, matrices.chunk(len(parts)), strict=True):
                apart[f"{module}.{expert}.{part}.weight"] = matrix.clone()
    return apart


def stored_gain(model_type: str, name: str, gain: Any) -> Any:
    """Gemma 3 and Qwen3.5 store gains less one. The converter adds it back in their own type, so it must be exact.

    Gemma 4's attention has no scale but the gains of its queries. Large gains bring gpt-oss's gates to their limit.
    """
    less_one = model_type.startswith(("gemma3", "qwen3_5", "qwen3_next", "qwen4"))
    if less_one and name.endswith("norm.weight") and "linear_attn" not in name:
        return (gain * 64).round() / 64 - 1
    if model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
        return gain / len(gain) ** 0.5
    if model_type == "gpt_oss" and name.endswith("post_attention_layernorm.weight"):
        return 6 * gain
    return gain


def draft_head(weights: dict[str, Any], last_layer: int) -> dict[str, Any]:
    """The tensors of Qwen3.5's, which transformers does not hold. Its layer is shaped like the model's last."""
    prefix, hidden = f"model.layers.{last_layer}.", len(weights["model.norm.weight"])
    shapes = {
        f"layers.0.{name.removeprefix(prefix)}": weights[name].shape for name in weights if name.startswith(prefix)
    }
    shapes |= {f"{norm}.weight": (hidden,) for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    shapes["fc.weight"] = (hidden, 2 * hidden)
    return {f"mtp.{name}": random_weight(f"mtp.{name}", shape) for name, shape in shapes.items()}


def write_weights(folder: Path, weights: dict[str, Any], shards: int) -> None:
    if shards == 1:
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        return
    files = {name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in weights if files[name] == file}, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def stored_tensors(model: Any) -> list[tuple[str, Any]]:
    """The parameters, with tied ones once, and the buffers that a checkpoint holds."""
    saved = model.state_dict()
    return [*model.named_parameters(), *(item for item in model.named_buffers() if item[0] in saved)]


def write_case(folder: Path, case: Case) -> None:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(case.config, indent=2))
    write_tokenizer(folder)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), attn_implementation="eager").eval()
    weights = {}
    with torch.no_grad():
        for name, parameter in stored_tensors(model):
            values = stored_gain(case.config["model_type"], name, random_weight(name, parameter.shape))
            weights[name] = values.to(DTYPES[case.dtype])
            parameter.copy_(weights[name])
        logits = model(torch.tensor([tokens(case.positions)])).logits[0]
    if case.config.get("mtp_num_hidden_layers"):
        weights |= draft_head(weights, case.config["num_hidden_layers"] - 1)
    if not case.joined_experts:
        weights = experts_apart(case.config["model_type"], weights)
    write_weights(folder, weights, case.shards)
    np.save(folder.with_suffix(".npy"), logits.numpy())


def write_all(root: Path, llama_cpp_source: Path) -> None:
    """Writes NAME/, NAME.npy and NAME.gguf for each case."""
    torch.set_num_threads(1)
    for name, case in CASES.items():
        write_case(root / name, case)
    jobs = [(root / name, case.dtype, root / f"{name}.gguf") for name, case in CASES.items() if case.gguf]
    jobs += [(root / name, CASES[name].dtype, root / f"{name}-fused.gguf") for name in FUSED]
    convert_to_gguf(llama_cpp_source, jobs)
