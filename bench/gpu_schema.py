"""Times a batch's decoding with and without a schema, on random weights with a real tokenizer."""

import argparse
import json
import math
import random
import shutil
import statistics
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .serve import SCHEMA, random_ids
from .server import Server, serving

SHORT, LONG = 32, 288
BF16_ONE = b"\x80\x3f"


def tensor_shapes(config: dict[str, Any]) -> dict[str, list[int]]:
    hidden, ffn, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (config["head_dim"] * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    layer = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "mlp.gate_proj": [ffn, hidden],
        "mlp.up_proj": [ffn, hidden],
        "mlp.down_proj": [hidden, ffn],
    }
    shapes = {"model.embed_tokens": [vocabulary, hidden], "model.norm": [hidden], "lm_head": [vocabulary, hidden]}
    layers = range(config["num_hidden_layers"])
    return shapes | {f"model.layers.{i}.{name}": shape for i in layers for name, shape in layer.items()}


def write_model(folder: Path, shape: Path, tokenizer: Path) -> None:
    """Matrices repeat one block of bf16 values near 0.02, whose length no row's divides. Gains are 1."""
    config = json.loads(shape.read_text()) | {"tie_word_embeddings": False, "eos_token_id": 128001}
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(tokenizer, folder / "tokenizer.json")
    block = bytearray(random.Random(1).randbytes(2 * 8_000_009))
    block[1::2] = block[1::2].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    shapes, header, end = tensor_shapes(config), {}, 0
    for name, dims in shapes.items():
        start, end = end, end + 2 * math.prod(dims)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": dims, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for dims in shapes.values():
            values, size = memoryview(block if len(dims) > 1 else BF16_ONE * dims[0]), 2 * math.prod(dims)
            file.writelines(values[: size - at] for at in range(0, size, len(values)))


def batch_seconds(server: Server, clients: int, tokens: int, body: dict[str, Any]) -> float:
    def reply(seed: int) -> None:
        result = server.post("/v1/completions", prompt=random_ids(16), max_tokens=tokens, seed=seed, **body)
        assert result["usage"]["completion_tokens"] == tokens

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(reply, range(clients)))
    return time.perf_counter() - start


def decode_rate(server: Server, clients: int, body: dict[str, Any]) -> float:
    """Short replies' time is taken from long ones', which leaves out the prompts and the connections."""
    short, long = (batch_seconds(server, clients, tokens, body) for tokens in (SHORT, LONG))
    return clients * (LONG - SHORT) / (long - short)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu_schema", description=__doc__, allow_abbrev=False)
    parser.add_argument("tokenizer", type=Path, help="Llama 3's tokenizer.json")
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), metavar="PATH")
    parser.add_argument("--shape", type=Path, default=Path("bench/shapes/llama-3.1-8b.json"), metavar="CONFIG")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    options, flags = parser.parse_known_args()
    free = {"ignore_eos": True}
    bound = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), options.shape, options.tokenizer)
        with serving(options.kerf, folder, "--max-sequences", options.clients, "--draft", "none", *flags) as server:
            for body in (free, bound):
                batch_seconds(server, options.clients, SHORT, body)
            for temperature in (0, 1):
                bodies: list[dict[str, Any]] = [{"temperature": temperature, **body} for body in (free, bound)]
                rounds = [[decode_rate(server, options.clients, b) for b in bodies] for _ in range(options.rounds)]
                without, with_schema = (statistics.median(rates) for rates in zip(*rounds, strict=True))
                print(
                    f"temperature {temperature}: {without:.0f} tok/s, and {with_schema:.0f} with a schema, "
                    f"which costs {1 - with_schema / without:.1%}; rounds {[[round(x) for x in r] for r in rounds]}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
