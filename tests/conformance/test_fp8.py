"""Block-scaled FP8 checkpoints give the logits that transformers gets from the same files."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from family_cases import CASES, QWEN3, decoder, tokens
from harness import Program
from logits import TOLERANCE, Score, assert_close

POSITIONS = 64
WIDE = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "num_hidden_layers": 2}
EXPERTS = decoder("qwen3_moe", "Qwen3MoeForCausalLM", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=128)
LATENT = {"q_lora_rank": 128, "kv_lora_rank": 128, "qk_rope_head_dim": 16, "moe_intermediate_size": 64}
NAMES = ["dense", "oblong", "experts", "latent"]
SETTINGS = {"activation_scheme": "dynamic", "fmt": "e4m3", "quant_method": "fp8", "weight_block_size": [128, 128]}


def write_fp8(folder: Path, config: dict[str, Any], block: tuple[int, int]) -> None:
    """Each block gets a size of its own, so that a scale from the wrong block would show."""
    import torch
    from safetensors.torch import load_file, save_file
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config, initializer_range=0.06))
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith(("_proj.weight", "_with_mqa.weight"))]:
        blocks = weights[name].unflatten(1, (-1, block[1])).unflatten(0, (-1, block[0]))
        scales = blocks.abs().amax(dim=(1, 3), keepdim=True) / 448
        weights[name] = (blocks / scales).to(torch.float8_e4m3fn).reshape(weights[name].shape)
        weights[f"{name}_scale_inv"] = (scales * (0.5 + torch.rand(scales.shape)))[:, 0, :, 0].contiguous()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    settings = SETTINGS | {"weight_block_size": block}
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    with torch.no_grad():
        loaded = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        np.save(folder / "logits.npy", loaded(torch.tensor([tokens(POSITIONS)])).logits[0].numpy())


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    root = tmp_path_factory.mktemp("fp8")
    write_fp8(root / "dense", QWEN3.config | WIDE, (128, 128))
    write_fp8(root / "oblong", QWEN3.config | WIDE, (16, 64))
    write_fp8(root / "experts", EXPERTS.config | WIDE | {"norm_topk_prob": True}, (128, 128))
    write_fp8(root / "latent", CASES["deepseek_v3"].config | LATENT, (16, 32))
    return root


@pytest.mark.parametrize("name", NAMES)
def test_values_are_transformers(models: Path, score: Score, name: str) -> None:
    expected = np.load(models / name / "logits.npy")
    assert_close(score(models / name, POSITIONS, "--quant", "f32"), expected, TOLERANCE["f32"])


@pytest.mark.parametrize("name", NAMES[:3])
def test_it_stays_fp8_with_the_bits_of_f32(kerf: Program, models: Path, score: Score, name: str) -> None:
    np.testing.assert_array_equal(score(models / name, POSITIONS), score(models / name, POSITIONS, "--quant", "f32"))
    assert '"fp8' in kerf("plan", models / name, "--device", "cpu", "--json")


def test_transposed_heads_are_widened(models: Path, score: Score) -> None:
    assert_close(score(models / "latent", POSITIONS), np.load(models / "latent/logits.npy"), TOLERANCE["bf16"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"weight_block_size": [64, 128]}, "lack the type and shape"),
        ({"weight_block_size": [128]}, "weight_block_size must be"),
        ({"fmt": "e5m2"}, "fmt must be"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
    ],
)
def test_other_forms_are_refused(
    kerf: Program, models: Path, tmp_path: Path, settings: dict[str, Any], words: str
) -> None:
    model = shutil.copytree(models / "dense", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"quantization_config": SETTINGS | settings}))
    assert words in kerf.refusal("plan", model)
