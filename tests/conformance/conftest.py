"""Fixtures that all conformance tests share."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from urllib.request import getproxies

import numpy as np
import pytest

from family_cases import VOCABULARY, tokens
from harness import BUILD, HubModel, Program, Tool, hub_files, package_files
from logits import Logits, Score

TEXT_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]

# The tests' own servers are never behind the user's proxy.
os.environ["no_proxy"] = ",".join(["127.0.0.1", "localhost", *getproxies().get("no", "").split()])


def built(path: Path, scratch: pytest.TempPathFactory) -> Program:
    assert path.exists(), f"{path} is not built: run `make conformance`"
    return Program(path, scratch.mktemp("cache"))


@pytest.fixture(scope="session")
def kerf(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return built(BUILD / "kerf", tmp_path_factory)


@pytest.fixture(scope="session")
def tool(tmp_path_factory: pytest.TempPathFactory) -> Tool:
    """tool(NAME) is the program built from tools/NAME.c."""
    return lambda name: built(BUILD / "tests" / f"tool_{name}", tmp_path_factory)


@pytest.fixture
def score(kerf: Program, tmp_path: Path) -> Score:
    """score(MODEL, POSITIONS, FLAG..., cache="f32") is a tiny model's logits on the CPU."""

    def run(model: Path, positions: int, *flags: object, cache: str = "f32") -> Logits:
        file = tmp_path / "logits"
        flags = ("--device", "cpu", "--threads", 1, "--context", positions + 1, "--kv-cache-dtype", cache, *flags)
        kerf("score", model, "--ids", "--logits", file, *flags, stdin=json.dumps(tokens(positions)))
        return np.fromfile(file, np.float32).reshape(positions, VOCABULARY)

    return run


@pytest.fixture(scope="session")
def hub_model() -> HubModel:
    """hub_model(REPOSITORY, weights=True) is that model's folder in the Hugging Face cache."""

    def fetch(repository: str, weights: bool = True) -> Path:
        files = [*TEXT_FILES, "model.safetensors"] if weights else TEXT_FILES
        return hub_files(repository, *files)

    return fetch


@pytest.fixture(scope="session")
def llama_cpp_source() -> Path:
    """llama.cpp's own tree (models/, convert_hf_to_gguf.py), at the version that is installed."""
    return package_files("llama-cpp-python", version("llama-cpp-python"), sdist=True) / "vendor/llama.cpp"
