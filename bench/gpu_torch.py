"""PyTorch's side of the GPU benchmark: a static Llama step with greedy sampling, compiled and in a CUDA graph."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Tensor = Any
Layer = dict[str, Tensor]
SHORT = 1024  # Up to this context, a KV head's queries attend as rows of one head.


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * gain


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def block(x: Tensor, layer: Layer, keys: Tensor, values: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """x is [batch, rows, hidden]. The caches are full once its rows are in, so decoding needs no mask."""
    batch, rows, _ = x.shape
    _, kv_heads, _, head_dim = keys.shape
    qkv = functional.linear(norm(x, layer["gain"]), layer["qkv"]).view(batch, rows, -1, head_dim).transpose(1, 2)
    q, k, v = qkv.split([qkv.shape[1] - 2 * kv_heads, kv_heads, kv_heads], 1)
    q = rope(q, cos, sin)
    keys[:, :, positions] = rope(k, cos, sin)
    values[:, :, positions] = v
    if rows == 1 and keys.shape[2] <= SHORT:
        attended = functional.scaled_dot_product_attention(q.reshape(batch, kv_heads, -1, head_dim), keys, values)
    else:
        attended = functional.scaled_dot_product_attention(q, keys, values, is_causal=rows > 1, enable_gqa=True)
        attended = attended.transpose(1, 2)
    x = x + functional.linear(attended.reshape(batch, rows, -1), layer["o"])
    gate, up = functional.linear(norm(x, layer["gain"]), layer["gate_up"]).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, layer["down"])


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) * 0.02


def seconds_each(step: Callable[[], object], repeats: int) -> float:
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    graph.replay()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        graph.replay()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def tokens_a_second(config_path: Path, batch: int, rows: int, context: int, repeats: int) -> float:
    """Each of `batch` sequences takes `rows` tokens a step, the last of `context`."""
    config = json.loads(config_path.read_text())
    hidden, ffn, head_dim = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    shapes = {
        "qkv": ((heads + 2 * kv_heads) * head_dim, hidden),
        "o": (hidden, heads * head_dim),
        "gate_up": (2 * ffn, hidden),
        "down": (hidden, ffn),
    }
    gain = 1 + random(hidden)
    layers = [
        {"gain": gain} | {name: random(*shape) for name, shape in shapes.items()}
        for _ in range(config["num_hidden_layers"])
    ]
    caches = [[random(batch, kv_heads, context, head_dim) for _ in range(2)] for _ in layers]
    table = random(config["vocab_size"], hidden)
    tokens = torch.randint(len(table), (batch, rows), device="cuda")
    positions = torch.arange(context - rows, context, device="cuda")
    angles = 100 * random(rows, head_dim // 2)
    cos, sin = angles.cos(), angles.sin()
    compiled = torch.compile(block, dynamic=False, options={"coordinate_descent_tuning": batch * rows == 1})

    def step() -> None:
        x = table[tokens]
        for layer, (keys, values) in zip(layers, caches, strict=True):
            x = compiled(x, layer, keys, values, positions, cos, sin)
        tokens[:, -1] = functional.linear(norm(x[:, -1], gain), table).argmax(-1)

    with torch.no_grad():
        return batch * rows / seconds_each(step, repeats)
