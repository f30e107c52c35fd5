"""docs/extending.md: its circuit gives transformers' logits, its rule moves no bit, and its commands run."""

import re
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest

from family_cases import GRANITE
from harness import ROOT, Program, convert_to_gguf
from logits import TOLERANCE, Score, assert_close

GUIDE = (ROOT / "docs/extending.md").read_text()
CIRCUIT, RULES = ROOT / "circuits/granite.toml", ROOT / "examples/scaled_product.toml"


def blocks(language: str) -> list[str]:
    return [textwrap.dedent(text).strip() for text in re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)]


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory, llama_cpp_source: Path) -> Path:
    import tiny_models

    folder = tmp_path_factory.mktemp("guide") / "granite"
    tiny_models.write_case(folder, GRANITE)
    convert_to_gguf(llama_cpp_source, [(folder, "f32", folder.with_suffix(".gguf"))])
    return folder


@pytest.mark.parametrize("suffix", ["", ".gguf"])
def test_the_circuit_matches_transformers(model: Path, score: Score, suffix: str) -> None:
    logits = score(model.with_suffix(suffix), GRANITE.positions, "--circuit", CIRCUIT)
    assert_close(logits, np.load(model.with_suffix(".npy")), TOLERANCE["f32"])


def test_the_rule_saves_launches_and_moves_no_bit(kerf: Program, model: Path, score: Score) -> None:
    plain, fused = ["--circuit", CIRCUIT], ["--circuit", CIRCUIT, "--rules", RULES]
    before, after = (kerf.json("plan", model, *flags)["launches"] for flags in (plain, fused))
    assert before - after == 2 * GRANITE.config["num_hidden_layers"] + 1
    assert score(model, 64, *plain, "--no-fusion").tobytes() == score(model, 64, *fused).tobytes()


def test_the_excerpts_are_the_files() -> None:
    assert len(blocks("toml")) == 3
    for excerpt in blocks("toml"):
        assert excerpt in CIRCUIT.read_text() + RULES.read_text()


@pytest.mark.parametrize("line", "\n".join(blocks("sh")).splitlines())
def test_the_commands_run(kerf: Program, model: Path, line: str) -> None:
    paths = {"MODEL": model, "circuits/granite.toml": CIRCUIT, "examples/scaled_product.toml": RULES}
    assert kerf(*(paths.get(word, word) for word in shlex.split(line)[1:]))
