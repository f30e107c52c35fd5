"""A model's own draft head gives the logits of one built from transformers' layers, and a trained one is accepted."""

from pathlib import Path

import numpy as np
import pytest

from family_cases import VOCABULARY
from harness import Program, Tool, cached_models
from logits import TOLERANCE, assert_close

MODELS = {"dense": "qwen3_5_text", "tied": "qwen3_5_text-tied", "experts": "qwen3_5_moe", "trained": "qwen3_5_text"}
MODELS |= {name: name for name in ("qwen3_next", "glm4_moe", "glm4_moe_lite", "nemotron_h-experts-latent")}
PROMPT = "A head that reads wrong would only draft badly."
REPLY, LENGTH = 28, 3


@pytest.fixture(scope="module")
def root(llama_cpp_source: Path) -> Path:
    def write(target: Path) -> None:
        import draft_heads  # Importing transformers takes longer than a cached run of this file.

        draft_heads.write_all(target, llama_cpp_source, MODELS, PROMPT, REPLY, LENGTH)

    return cached_models("draft_heads", write, "test_draft_head.py", "draft_heads.py")


@pytest.mark.parametrize("suffix", ["", ".gguf"])
@pytest.mark.parametrize("name", MODELS)
def test_logits(tool: Tool, root: Path, name: str, suffix: str) -> None:
    expected = np.load(root / f"{name}.npz")
    prompt = expected["ids"][:-REPLY]
    result = tool("draft_head").run(root / f"{name}{suffix}", LENGTH, REPLY, *prompt)
    assert result.returncode == 0, result.stderr
    rows = np.frombuffer(result.stdout, np.float32).reshape(-1, 2 + VOCABULARY)
    counts, indices = rows[:, :2].astype(int).T
    assert len(rows) >= REPLY // 2
    assert set(indices) == set(range(LENGTH))
    assert_close(rows[:, 2:], expected["logits"][counts - len(prompt) - 1, indices], TOLERANCE["f32"])


@pytest.mark.parametrize("suffix", ["", ".gguf"])
def test_a_trained_head_is_accepted(kerf: Program, root: Path, suffix: str) -> None:
    flags = ("--raw", "-p", PROMPT, "-n", REPLY, "--temperature", 0, "--ignore-eos", "--device", "cpu", "--threads", 1)
    plain = kerf.json("run", root / f"trained{suffix}", *flags)
    drafted = kerf.json("run", root / f"trained{suffix}", *flags, "--draft", "mtp", "--draft-length", 2)
    untrained = kerf.json("run", root / f"dense{suffix}", *flags, "--draft", "mtp", "--draft-length", 2)
    assert plain["prompt_tokens"] + plain["tokens"] == np.load(root / "trained.npz")["ids"].tolist()
    for key in ("tokens", "logits_hash", "system_fingerprint"):
        assert plain[key] == drafted[key] == untrained[key]
    assert drafted["accepted_tokens"] >= 0.9 * drafted["drafted_tokens"] > REPLY / 2
    assert untrained["accepted_tokens"] <= 0.1 * untrained["drafted_tokens"]
