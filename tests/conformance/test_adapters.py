"""LoRA adapters give peft's logits, from either format over a base in either format."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from harness import Program, cached_models
from logits import TOLERANCE, Logits, Score, assert_close, error

POSITIONS = 70
ALL = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"}
PATTERNS = {
    "rank_pattern": {"q_proj": 40, "^model.layers.1.mlp.up_proj": 1, "proj": 3},
    "alpha_pattern": {r"layers\.[02]\..*[kv]_proj": 2.5, "v_proj": 16},
}
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama-all": ("llama", ALL),
    "llama-patterns": ("llama", ALL | PATTERNS),
    "llama-rslora": ("llama", ALL | PATTERNS | {"use_rslora": True}),
    "llama-head": ("llama-tied", ALL | {"target_modules": ["lm_head", "v_proj"]}),
    "phi3-fused": ("phi3", ALL),
    "gpt2-transposed": ("gpt2", ALL | {"fan_in_fan_out": True}),
    "gemma3-all": ("gemma3", ALL),
    "lfm2-all": ("lfm2", ALL),
    "qwen3_5-attention": ("qwen3_5_text", ALL | {"target_modules": ["q_proj", "o_proj", "gate_proj", "down_proj"]}),
    "qwen3_5-all": ("qwen3_5_text", ALL),
    "deepseek-latent": (
        "deepseek_v3",
        ALL | {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"]},
    ),
    "llama-dora": ("llama", ALL | {"use_dora": True}),
    "llama-saved": ("llama", ALL | {"modules_to_save": ["norm"]}),
    "llama-embedding": ("llama", ALL | {"target_modules": ["embed_tokens", "v_proj"]}),
}
REFUSED = {"llama-dora": "use_dora", "llama-saved": "modules_to_save", "llama-embedding": "embed_tokens"}
APPLIED = [name for name in ADAPTERS if name not in REFUSED]
AS_GGUF = ["llama-all", "phi3-fused", "qwen3_5-attention"]


@pytest.fixture(scope="module")
def root(llama_cpp_source: Path) -> Path:
    def write(target: Path) -> None:
        import tiny_adapters  # Importing peft takes longer than a cached run of this file.

        tiny_adapters.write_all(target, llama_cpp_source, ADAPTERS, AS_GGUF, POSITIONS)

    return cached_models("adapters", write, "tiny_adapters.py", "test_adapters.py")


def reference(root: Path, name: str) -> Logits:
    logits: Logits = np.load(root / f"{name}.npy")
    return logits


@pytest.mark.parametrize("base_suffix", ["", ".gguf"])
@pytest.mark.parametrize("file", [*APPLIED, *(f"{name}.gguf" for name in AS_GGUF)])
def test_logits_match_peft(root: Path, kerf: Program, score: Score, file: str, base_suffix: str) -> None:
    name = file.removesuffix(".gguf")
    base, expected = root / f"{ADAPTERS[name][0]}{base_suffix}", reference(root, name)
    if name == "qwen3_5-all" and base_suffix:
        assert "order differently" in kerf.refusal("score", base, "--lora", root / file, "--ids", stdin="[1, 2]")
        return
    assert_close(score(base, POSITIONS, "--lora", root / file), expected, TOLERANCE["f32"])
    assert error(np.load(root / f"{ADAPTERS[name][0]}.npy")[:POSITIONS], expected).min() > 0.05


def test_a_quantized_base_adds_only_its_own_error(root: Path, score: Score) -> None:
    flags = "--quant", "q8_0"
    own = error(score(root / "llama", POSITIONS, *flags), np.load(root / "llama.npy")[:POSITIONS]).mean()
    adapted = score(root / "llama", POSITIONS, "--lora", root / "llama-all", *flags)
    assert error(adapted, reference(root, "llama-all")).mean() < 2 * own


def test_an_adapter_just_runs(root: Path, score: Score, tmp_path: Path) -> None:
    expected = score(root / "llama", POSITIONS, "--lora", root / "llama-all")
    alone = shutil.copytree(root / "llama-all", tmp_path / "alone")
    config = json.loads((alone / "adapter_config.json").read_text()) | {"base_model_name_or_path": str(root / "llama")}
    (alone / "adapter_config.json").write_text("\ufeff" + json.dumps(config, indent=2), newline="\r\n")
    assert score(alone, POSITIONS).tobytes() == expected.tobytes()
    beside = shutil.copytree(
        root / "llama", shutil.copytree(root / "llama-all", tmp_path / "beside"), dirs_exist_ok=True
    )
    assert score(beside, POSITIONS).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", REFUSED)
def test_other_kinds_are_refused_by_name(root: Path, kerf: Program, name: str) -> None:
    assert REFUSED[name] in kerf.refusal("score", root / "llama", "--lora", root / name, "--ids", stdin="[1, 2]")
