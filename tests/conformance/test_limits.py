"""The real program refuses input just past each limit, under a memory cap, in words that name the limit."""

from pathlib import Path

import pytest

from bench.limits.refusals import REFUSALS, Refusal
from bench.limits.rig import MIB, Rig
from harness import Program


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.name)
def test_input_past_a_limit_is_refused(kerf: Program, tmp_path: Path, case: Refusal) -> None:
    rig = Rig(kerf.path, tmp_path)
    rig.write_model()
    outcome = case.job(rig)
    assert case.is_met_by(outcome), outcome


def test_the_fullest_body_is_read_under_the_cap(kerf: Program, tmp_path: Path) -> None:
    """It is just within the limits of size, of values and of a word, so only the context refuses it."""
    rig = Rig(kerf.path, tmp_path)
    rig.write_model()
    call = {"type": "tool_use", "id": "1", "name": "f", "input": {"x": [1.5] * (MIB - 200)}}
    messages = [{"role": "assistant", "content": [call]}, {"role": "user", "content": "b " * (2 * MIB - 200)}]
    outcome = rig.post("/v1/messages", {"max_tokens": 1, "system": "a" * (8 * MIB - 9), "messages": messages})
    assert outcome.status == 400, outcome
    assert "the context holds" in outcome.message
