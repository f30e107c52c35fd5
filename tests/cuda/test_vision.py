"""On the GPU, prompts with images give transformers' logits."""

from pathlib import Path

import numpy as np
import pytest

from family_cases import VOCABULARY
from harness import BUILD, Program
from logits import error
from tiny_towers import write_case
from tower_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_logits_match_transformers(tmp_path: Path, name: str) -> None:
    """A mixture's router may choose otherwise at a few positions."""
    model, file = tmp_path / name, tmp_path / "logits"
    write_case(model, CASES[name])
    Program(BUILD / "tests/tool_tower", tmp_path / "cache")(model, "cuda", f"{model}.prompt", file)
    errors = error(np.fromfile(file, np.float32).reshape(-1, VOCABULARY), np.load(f"{model}.npy"))
    print(f"{name}: off by {errors.mean():.2g}, and at most {errors.max():.2g}")
    assert np.quantile(errors, 0.9 if "moe" in name else 1) < 3e-2
