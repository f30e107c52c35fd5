"""The benchmark's models: a shape from shapes/ in a type mix, kept in the cache."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import random_gguf

SHAPES = Path(__file__).with_name("shapes")
CACHE = Path(os.environ.get("KERF_DEV_CACHE", Path.home() / ".cache/kerf-dev")) / "bench"


@dataclass(frozen=True)
class Model:
    shape: str
    mix: str
    cut: int = 1  # Keeps one in so many of the layers and of the vocabulary.

    @cached_property
    def config(self) -> random_gguf.Config:
        config: random_gguf.Config = json.loads((SHAPES / f"{self.shape}.json").read_text())
        layers = max(config["num_hidden_layers"] // self.cut, config.get("full_attention_interval", 1))
        return config | {"num_hidden_layers": layers, "vocab_size": config["vocab_size"] // self.cut}

    @cached_property
    def path(self) -> Path:
        path = CACHE / f"{self.shape}-{self.mix}{f'-cut{self.cut}' if self.cut > 1 else ''}.gguf"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.partial")
            random_gguf.write(partial, self.config, self.mix)
            partial.rename(path)
        return path

    @property
    def weight_bytes(self) -> int:
        return sum(tensor.size for tensor in random_gguf.tensors(self.config, self.mix))

    def cache_bytes(self, positions: int) -> int:
        """Of keys and values in f16."""
        width = self.config["num_key_value_heads"] * self.config["head_dim"]
        layers = sum(random_gguf.attends(self.config, layer) for layer in range(self.config["num_hidden_layers"]))
        return int(positions * layers * width * 4)
