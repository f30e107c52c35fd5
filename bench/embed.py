"""Times embedding beside sentence-transformers, on texts of mixed length: python3 -m bench.embed."""

import argparse
import json
import random
import string
import tempfile
import time
from base64 import b64decode
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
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


def write_random_model(folder: Path, config: dict[str, Any], dtype: str) -> None:
    """Random weights, mean pooling, and a WordPiece tokenizer that splits the rarer words, as a trained one does."""
    import torch
    import transformers as tf
    from sentence_transformers import SentenceTransformer

    words = Counter(" ".join(mixed_texts(2048)).lower().split())
    pieces = [*string.ascii_lowercase, *(a + b for a in string.ascii_lowercase for b in string.ascii_lowercase)]
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *(f"##{piece}" for piece in pieces)]
    vocabulary = dict.fromkeys([*names, *(word for word, _ in words.most_common(1000))])
    tokenizer: Any = tf.BertTokenizer({name: i for i, name in enumerate(vocabulary)}, model_max_length=512)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(folder / "source")
    torch.manual_seed(1)
    model_class: Any = tf.AutoModel
    model = model_class.from_config(tf.AutoConfig.for_model(**config), dtype=getattr(torch, dtype))
    model.save_pretrained(folder / "source")
    SentenceTransformer(str(folder / "source"), device="cpu").save(str(folder), create_model_card=False)


def through_kerf(server: Server, texts: list[str]) -> Any:
    reply = server.post("/v1/embeddings", input=texts, truncate=True, encoding_format="base64")
    return np.stack([np.frombuffer(b64decode(item["embedding"]), np.float32) for item in reply["data"]])


def through_onnx(model: str, exported: str, threads: int) -> Any:
    """sentence-transformers, with ONNX Runtime in place of the model's layers."""
    import onnxruntime
    import torch
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download(exported, "onnx/model.onnx"), options)

    def forward(features: dict[str, Any], **_: object) -> dict[str, Any]:
        rows = session.run(None, {each.name: features[each.name].numpy() for each in session.get_inputs()})[0]
        return {**features, "token_embeddings": torch.from_numpy(rows)}

    peer: Any = SentenceTransformer(model, device="cpu")
    peer[0].forward = forward
    return peer


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(args: argparse.Namespace) -> None:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(args.threads)
    texts = mixed_texts(args.texts)
    peers = {"PyTorch": SentenceTransformer(args.model, device=args.device, model_kwargs={"dtype": args.dtype})}
    if args.onnx:
        peers["ONNX Runtime"] = through_onnx(args.model, args.onnx, args.threads)
    # In batches that are also timed, since cuDNN spends about a second on each new shape.
    wanted = peers["PyTorch"].encode(texts, batch_size=args.batches[-1]).astype(np.float32)
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    theirs = {
        f"{name}, batches of {batch}": partial(peer.encode, texts, batch_size=batch)
        for name, peer in peers.items()
        for batch in args.batches
    }
    engines: dict[str, Callable[[], object]] = dict(theirs)
    with ExitStack() as servers:
        for quant in [None, *args.quants]:
            flags = ["--device", args.device, "--threads", args.threads, *(["--quant", quant] if quant else [])]
            server = servers.enter_context(serving(args.kerf, args.model, *flags))
            vectors = through_kerf(server, texts)
            cosine = ((vectors * wanted).sum(1) / np.linalg.norm(vectors, axis=1)).min()
            name = f"kerf, {quant or 'as stored'}, over HTTP (least cosine {cosine:.6f})"
            engines[name] = partial(through_kerf, server, texts)
        # Engines take turns, so that a change in the machine's speed reaches them all.
        rounds = [{name: seconds(work) for name, work in engines.items()} for _ in range(args.rounds)]
    times = {name: min(each[name] for each in rounds) for name in engines}
    best = min(times[name] for name in theirs)

    print("| engine | texts a second | times the best peer |\n|---|---|---|")
    for name, taken in times.items():
        print(f"| {name} | {len(texts) / taken:.1f} | {best / taken:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="or a config, as in bench/shapes"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", default="float32", help="of the peer, and of random weights; on a GPU, give float16")
    parser.add_argument("--kerf", type=Path, default=ROOT / "build/kerf")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=512, help="at most 2048")
    parser.add_argument("--rounds", type=int, default=3, help="each engine keeps its best")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 32], help="the peer's batch sizes")
    parser.add_argument("--quants", nargs="*", default=["q8_0"], help="types that kerf also runs")
    parser.add_argument("--onnx", metavar="OWNER/NAME", help="also time ONNX Runtime, on this export of the model")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.model.endswith(".json"):
            write_random_model(Path(folder), json.loads(Path(args.model).read_text()), args.dtype)
            args.model = folder
        compare(args)


if __name__ == "__main__":
    main()
