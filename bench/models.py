"""The benchmark's models: a shape from shapes/ in a type mix, kept in the cache."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gguf

from . import configs, converted_gguf, random_gguf

CACHE = Path(os.environ.get("KERF_DEV_CACHE", Path.home() / ".cache/kerf-dev")) / "bench"


@dataclass(frozen=True)
class Model:
    shape: str
    mix: str
    cut: int = 1  # As configs.read takes it.
    llama_cpp: Path | None = None  # Its source, for a family that random_gguf does not list.

    @cached_property
    def config(self) -> configs.Config:
        return configs.read(self.shape, self.cut)

    def write(self, path: Path) -> None:
        if self.config["model_type"] in random_gguf.ARCHITECTURES:
            random_gguf.write(path, self.config, self.mix)
        elif self.llama_cpp:
            converted_gguf.write(path, self.config, self.mix, self.llama_cpp)
        else:
            raise SystemExit(f"{self.shape} needs llama.cpp's converter: give the folder of its source by --llama-cpp")

    @cached_property
    def path(self) -> Path:
        path = CACHE / f"{self.shape}-{self.mix}{f'-cut{self.cut}' if self.cut > 1 else ''}.gguf"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.partial")
            self.write(partial)
            partial.rename(path)
        return path

    @cached_property
    def weight_bytes(self) -> int:
        return sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(self.path).tensors)

    def cache_bytes(self, positions: int) -> int:
        """Of keys and values in f16."""
        head = self.config.get("head_dim") or self.config["hidden_size"] // self.config["num_attention_heads"]
        width = self.config["num_key_value_heads"] * head
        layers = sum(random_gguf.attends(self.config, layer) for layer in range(self.config["num_hidden_layers"]))
        return int(positions * layers * width * 4)
