"""The real program refuses input just past each limit, under a memory cap, in words that name the limit."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from bench.limits.fixture import ENGINE, MIB, Fixture, encoded
from bench.limits.refusals import REFUSALS, Refusal
from bench.server import listening
from harness import Program


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.name)
def test_input_past_a_limit_is_refused(kerf: Program, tmp_path: Path, case: Refusal) -> None:
    fixture = Fixture(kerf.path, tmp_path)
    fixture.write_model()
    outcome = case.job(fixture)
    assert case.is_met_by(outcome), outcome


def test_the_fullest_body_is_read_under_the_cap(kerf: Program, tmp_path: Path) -> None:
    """It is just within the limits of size and of values, so only the context refuses it."""
    fixture = Fixture(kerf.path, tmp_path)
    fixture.write_model()
    call = {"type": "tool_use", "id": "1", "name": "f", "input": {"x": [0] * (2 * MIB - 200)}}
    messages = [{"role": "assistant", "content": [call]}, {"role": "user", "content": "b " * MIB}]
    outcome = fixture.post("/v1/messages", {"max_tokens": 1, "system": "a " * (4 * MIB - 200), "messages": messages})
    assert outcome.status == 400, outcome
    assert "prompt is too long" in outcome.message


def test_a_crowd_of_large_bodies_fits_three_gigabytes(kerf: Program, tmp_path: Path) -> None:
    """Only the context refuses these bodies, so a 200 would be the answer to some other prompt."""
    Fixture(kerf.path, tmp_path).write_model()
    body = encoded({"messages": [{"role": "user", "content": "The ferry left at six. " * 650_000}], "max_tokens": 1})
    line = ["prlimit", f"--as={3000 * MIB}", kerf.path.resolve(), "serve", tmp_path, "--port", 0, *ENGINE]
    environment = os.environ | {"KERF_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(list(map(str, line)), env=environment, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        address = listening(server.stderr).address

        def ask(content: bytes) -> tuple[int, str]:
            with closing(HTTPConnection(address, timeout=300)) as connection:
                connection.request("POST", "/v1/chat/completions", content)
                response = connection.getresponse()
                return response.status, json.load(response).get("error", {}).get("code")

        try:
            with ThreadPoolExecutor(64) as clients:
                answers = set(clients.map(ask, [body] * 64))
            assert answers - {(503, "out_of_memory")} == {(400, "context_length_exceeded")}
            assert ask(encoded({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}))[0] == 200
        finally:
            server.terminate()
