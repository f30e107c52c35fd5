"""Writes safetensors files of seeded random bf16 values, as fast as the disk takes them."""

import json
import math
import random
from pathlib import Path
from typing import Any

PATTERN_BYTES = 2 * 1_000_003  # a prime number of values, so that no two rows of a matrix are alike
# A bf16's high byte has its sign and most of its exponent. These give magnitudes from 1/128 to 1/32.
HIGH_BYTES = bytes(byte & 0x80 | 0x3C for byte in range(256))
ONE = b"\x80\x3f"

Shapes = dict[str, tuple[int, ...]]


def write(path: Path, shapes: Shapes, seed: int) -> None:
    """Vectors, which are taken for the gains of norms, are all ones."""
    pattern = bytearray(random.Random(seed).randbytes(PATTERN_BYTES))
    pattern[1::2] = pattern[1::2].translate(HIGH_BYTES)
    header: dict[str, Any] = {}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 64)
    twice, at = memoryview(pattern * 2), 0
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            left = 2 * math.prod(shape)
            if len(shape) == 1:
                file.write(ONE * shape[0])
            while left and len(shape) > 1:
                count = file.write(twice[at : at + min(left, PATTERN_BYTES)])
                left, at = left - count, (at + count) % PATTERN_BYTES


def llama_matrices(config: dict[str, Any]) -> Shapes:
    """The seven matrices of each layer, by their modules' names."""
    hidden, ffn, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head_dim = config.get("head_dim", hidden // heads)
    queries, keys = heads * head_dim, config["num_key_value_heads"] * head_dim
    layer = {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.gate_proj": (ffn, hidden),
        "mlp.up_proj": (ffn, hidden),
        "mlp.down_proj": (hidden, ffn),
    }
    layers = range(config["num_hidden_layers"])
    return {f"model.layers.{i}.{name}": shape for i in layers for name, shape in layer.items()}
