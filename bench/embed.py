"""Times embedding on the CPU beside sentence-transformers, on texts of mixed length: python3 -m bench.embed."""

import argparse
import random
import time
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.server import Server, serving

ROOT = Path(__file__).resolve().parents[1]


def mixed_texts(count: int) -> list[str]:
    """Seeded runs of the manual's words. Most are sentences, and a few are pages, as in a real index."""
    rng = random.Random(1)
    words = [word for page in sorted(ROOT.glob("docs/*.md")) for word in page.read_text().split() if word.isalpha()]
    starts = [rng.randrange(len(words) - 400) for _ in range(count)]
    return [" ".join(words[start : start + min(400, int(rng.lognormvariate(3.6, 0.9)) + 3)]) for start in starts]


def through_kerf(server: Server, texts: list[str]) -> Any:
    reply = server.post("/v1/embeddings", input=texts, truncate=True, encoding_format="base64")
    return np.stack([np.frombuffer(b64decode(item["embedding"]), np.float32) for item in reply["data"]])


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--kerf", type=Path, default=ROOT / "build/kerf")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=512, help="at most 2048")
    parser.add_argument("--rounds", type=int, default=3, help="each engine keeps its best")
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 32], help="the peer's batch sizes")
    parser.add_argument("--quants", nargs="*", default=["q8_0"], help="types that kerf also runs")
    parser.add_argument("--onnx", action="store_true", help="also time ONNX Runtime: sentence-transformers[onnx]")
    args = parser.parse_args()

    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(args.threads)
    texts = mixed_texts(args.texts)
    times: dict[str, float] = {}
    peers = {"PyTorch": SentenceTransformer(args.model, device="cpu")}
    if args.onnx:
        peers["ONNX Runtime"] = SentenceTransformer(args.model, device="cpu", backend="onnx")
    wanted = peers["PyTorch"].encode(texts, normalize_embeddings=True)
    for name, peer in peers.items():
        for batch in args.batches:
            work = partial(peer.encode, texts, batch_size=batch)
            times[f"{name}, batches of {batch}"] = min(seconds(work) for _ in range(args.rounds))
    best = min(times.values())

    for quant in [None, *args.quants]:
        with serving(
            args.kerf, args.model, "--threads", args.threads, *(["--quant", quant] if quant else [])
        ) as server:
            vectors = through_kerf(server, texts)
            cosine = ((vectors * wanted).sum(1) / np.linalg.norm(vectors, axis=1)).min()
            name = f"kerf, {quant or 'as stored'}, over HTTP (least cosine {cosine:.6f})"
            times[name] = min(seconds(partial(through_kerf, server, texts)) for _ in range(args.rounds))

    print("| engine | texts a second | times the best peer |\n|---|---|---|")
    for name, taken in times.items():
        print(f"| {name} | {len(texts) / taken:.1f} | {best / taken:.2f} |")


if __name__ == "__main__":
    main()
