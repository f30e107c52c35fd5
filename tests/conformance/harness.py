"""Runs the programs under test, and fetches what the outside oracles need."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("KERF_BUILD", "build")
DEV_CACHE = Path(os.environ.get("KERF_DEV_CACHE", Path.home() / ".cache/kerf-dev"))
TIMEOUT_SECONDS = 600

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPT2 = "openai-community/gpt2"
DISTILGPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@dataclass(frozen=True)
class Program:
    """A built program, run with a kerf cache of its own."""

    path: Path
    cache: Path

    def run(
        self, *args: object, stdin: str | bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs it, whatever its exit status. `env` adds to the environment."""
        return subprocess.run(
            [self.path, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env={**os.environ, "KERF_CACHE": str(self.cache), **(env or {})},
            timeout=TIMEOUT_SECONDS,
        )

    def __call__(self, *args: object, stdin: str | bytes = b"", env: Mapping[str, str] | None = None) -> str:
        """The output of a run that must succeed."""
        result = self.run(*args, stdin=stdin, env=env)
        assert result.returncode == 0, f"exit status {result.returncode}: {result.stderr.decode(errors='replace')}"
        return result.stdout.decode()

    def json(self, *args: object, stdin: str | bytes = b"", env: Mapping[str, str] | None = None) -> Any:
        """The parsed output of a run with --json."""
        return json.loads(self(*args, "--json", stdin=stdin, env=env))

    def refusal(self, *args: object, stdin: str | bytes = b"", env: Mapping[str, str] | None = None) -> str:
        """The message of a run that must fail with status 1."""
        result = self.run(*args, stdin=stdin, env=env)
        message = result.stderr.decode(errors="replace")
        assert result.returncode == 1, f"exit status {result.returncode}: {message}"
        return message


Tool = Callable[[str], Program]
HubModel = Callable[..., Path]


def flags_by_command(kerf: Program) -> dict[str, set[str]]:
    commands = re.findall(r"^  (\w+) ", kerf("--help"), re.MULTILINE)
    assert {"run", "serve", "pull"} <= set(commands)
    return {name: set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", kerf(name, "--help"), re.MULTILINE)) for name in commands}


@cache
def hub_files(repository: str, *names: str, cache_dir: Path | None = None) -> Path:
    """The snapshot with config.json and those of `names` that exist, fetched by name: a mirror may have no listing."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    folder = Path(hf_hub_download(repository, "config.json", cache_dir=cache_dir)).parent
    for name in names:
        try:
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, name, cache_dir=cache_dir)
        except HfHubHTTPError as error:  # A mirror's 404 does not say what is missing.
            if error.response.status_code != 404:
                raise
    return folder


def sentence_model(repository: str) -> Path:
    """The snapshot of an embedder or a reranker that has no dense layers."""
    modules = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]
    return hub_files(repository, "model.safetensors", "tokenizer.json", "tokenizer_config.json", *modules)


def with_template(model: Path, folder: Path, template: str) -> Path:
    """Makes `folder` that model, with another chat template."""
    (folder / "chat_template.jinja").write_text(template)
    for file in model.iterdir():
        if file.name != "chat_template.jinja":
            (folder / file.name).symlink_to(file)
    return folder


@contextmanager
def staging() -> Iterator[Path]:
    """A scratch folder from which a rename reaches the cache."""
    DEV_CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DEV_CACHE) as folder:
        yield Path(folder)


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file or folder `name` in the cache. If it is missing, `make` writes it at the path that it is given."""
    path = DEV_CACHE / name
    if not path.exists():
        with staging() as folder:
            make(folder / path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                (folder / path.name).rename(path)
    return path


def cached_models(name: str, make: Callable[[Path], object], *sources: str) -> Path:
    """A folder that `make` writes through tiny_models.py. It is made again when that or any of `sources` changes."""
    sources += ("family_cases.py", "tiny_models.py", "convert_to_gguf.py", "requirements.txt")
    digest = hashlib.sha256(b"".join(Path(__file__).with_name(source).read_bytes() for source in sources))
    return cached(f"{name}/{digest.hexdigest()[:12]}", make)


def package_files(name: str, version: str, *, sdist: bool = False) -> Path:
    """A Python package's wheel or source archive, fetched by pip and unpacked, but neither built nor installed."""

    def fetch(target: Path) -> None:
        with staging() as folder:
            kind = "--no-binary" if sdist else "--only-binary"
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", kind, name, "--dest", str(folder)]
            subprocess.run([*pip, f"{name}=={version}"], check=True)
            (archive,) = folder.iterdir()
            shutil.unpack_archive(archive, folder / "files", "gztar" if sdist else "zip")
            (next((folder / "files").iterdir()) if sdist else folder / "files").rename(target)

    return cached(f"packages/{name}-{version}", fetch)


def convert_to_gguf(llama_cpp_source: Path, jobs: Iterable[tuple[Path, str, Path]]) -> None:
    """Each job is a model's folder, the weights' type and the file to write."""
    script = Path(__file__).with_name("convert_to_gguf.py")
    command = [sys.executable, script, llama_cpp_source, *(part for job in jobs for part in job)]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
