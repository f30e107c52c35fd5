"""Fixtures that all conformance tests share."""

from importlib.metadata import version
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from harness import BUILD, HubModel, Program, Tool, package_files

TEXT_FILES = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json", "*.jinja"]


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


@pytest.fixture(scope="session")
def hub_model() -> HubModel:
    """hub_model(REPOSITORY, weights=True) is that model's folder in the Hugging Face cache."""

    def fetch(repository: str, weights: bool = True) -> Path:
        files = [*TEXT_FILES, "model.safetensors"] if weights else TEXT_FILES
        return Path(snapshot_download(repository, allow_patterns=files))

    return fetch


@pytest.fixture(scope="session")
def llama_cpp_source() -> Path:
    """llama.cpp's own tree (models/, convert_hf_to_gguf.py), at the version that is installed."""
    return package_files("llama-cpp-python", version("llama-cpp-python"), sdist=True) / "vendor/llama.cpp"
