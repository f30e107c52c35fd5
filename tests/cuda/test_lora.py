"""On the GPU, LoRA adapters give peft's logits."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from family_cases import CASES, VOCABULARY, tokens
from harness import BUILD, Program
from logits import error
from test_adapters import ADAPTERS, POSITIONS
from tiny_adapters import write_adapter
from tiny_models import write_case

NAMES = ["llama-all", "llama-rslora", "llama-head", "phi3-fused", "gpt2-transposed", "gemma3-all", "qwen3_5-all"]


@pytest.mark.parametrize("name", NAMES)
def test_logits_match_peft(tmp_path: Path, name: str) -> None:
    """Both sides have the factors that a card holds, in bf16. The card also rounds their inputs to that."""
    family, config = ADAPTERS[name]
    base, adapter, file = tmp_path / family, tmp_path / "adapter", tmp_path / "logits"
    write_case(base, CASES[family])
    write_adapter(adapter, base, config, POSITIONS, torch.bfloat16)
    expected = np.load(f"{adapter}.npy")

    flags = ["--ids", "--logits", file, "--device", "cuda", "--chunk", 64, "--lora", adapter]
    Program(BUILD / "kerf", tmp_path / "cache")("score", base, *flags, stdin=json.dumps(tokens(POSITIONS)))
    ours = error(np.fromfile(file, np.float32).reshape(POSITIONS, VOCABULARY), expected)
    effect = error(np.load(f"{base}.npy")[:POSITIONS], expected)
    print(f"{name}: off by {ours.mean():.2g}, where the adapter moves them by {effect.mean():.2g}")
    assert ours.mean() < 1e-2
    assert effect.min() > 0.05
