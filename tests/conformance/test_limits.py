"""The real program refuses input just past each limit, under a memory cap, in words that name the limit."""

from pathlib import Path

import pytest

from bench.limits.refusals import REFUSALS, Refusal
from bench.limits.rig import Rig
from harness import Program


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.name)
def test_input_past_a_limit_is_refused(kerf: Program, tmp_path: Path, case: Refusal) -> None:
    rig = Rig(kerf.path, tmp_path)
    rig.write_model()
    outcome = case.job(rig)
    assert case.is_met_by(outcome), outcome
