"""Embeddings and rankings from the command line, against sentence-transformers."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from encoder_cases import CASES, QUERY, TEXTS, Case, jsonl, write_cases, write_transformer
from harness import MINILM, RERANKER, Program, cached_models, convert_to_gguf, hub_files, sentence_model

PASSAGES = [
    "Berlin has about 3.7 million registered inhabitants.",
    "Berlin is well known for its museums.",
    "The population of Paris is just over two million.",
    "A sourdough loaf needs a long, cool rise.",
    "In 2014 some 37,000 children were born in Berlin.",
]


def embed(kerf: Program, model: object, texts: list[str], *flags: object) -> Any:
    output = kerf("embed", model, "--threads", 1, *flags, stdin=jsonl(texts))
    rows = sorted(map(json.loads, output.splitlines()), key=lambda row: row["index"])
    return np.array([row.get("embedding", row.get("logit")) for row in rows], np.float32)


@pytest.fixture(scope="module")
def cases() -> Path:
    return cached_models("encoders", write_cases, "encoder_cases.py")


@pytest.mark.parametrize("name", CASES)
def test_tiny_model(kerf: Program, cases: Path, name: str) -> None:
    """The last text is too long, and both cut it."""
    flags = ["--truncate", *(["--query", QUERY] if CASES[name].reranks else [])]
    for prompt, wanted in zip([[], ["--prompt-name", "query"]], np.load(cases / name / "answers.npy"), strict=True):
        actual = embed(kerf, cases / name, TEXTS, *flags, *prompt)
        assert np.abs(actual - wanted).max() < 5e-5 * np.abs(wanted).max(), np.abs(actual - wanted).max(-1)


@pytest.mark.parametrize("repository", [MINILM, "intfloat/e5-small-v2"])
def test_trained_embedder(kerf: Program, repository: str) -> None:
    from sentence_transformers import SentenceTransformer

    folder, texts = sentence_model(repository), [*PASSAGES, *TEXTS]
    wanted = SentenceTransformer(str(folder), device="cpu").encode(texts)
    actual = embed(kerf, folder, texts, "--truncate")
    assert (actual * wanted).sum(1).min() >= 0.9999
    assert embed(kerf, folder, texts[2:3], "--threads", 2).tobytes() == actual[2].tobytes()


def test_trained_reranker(kerf: Program) -> None:
    from sentence_transformers import CrossEncoder

    folder, query = sentence_model(RERANKER), "How many people live in Berlin?"
    wanted = CrossEncoder(str(folder), device="cpu").rank(query, PASSAGES)
    rows = [
        json.loads(line) for line in kerf("embed", folder, "--query", query, stdin="\n".join(PASSAGES)).splitlines()
    ]
    assert [row["index"] for row in rows] == [row["corpus_id"] for row in wanted]
    assert [row["logit"] for row in rows] == pytest.approx([row["score"] for row in wanted], abs=1e-3)


def test_files_as_users_save_them(kerf: Program, cases: Path, tmp_path: Path) -> None:
    model, path = cases / "bert", tmp_path / "vectors.npy"
    texts = [f"text number {i}" for i in range(300)]
    wanted = embed(kerf, model, texts)
    kerf("embed", model, "--npy", path, stdin="\ufeff" + "\r\n\r\n".join(texts))
    assert np.load(path).tobytes() == wanted.tobytes()
    assert np.load(path).shape == wanted.shape

    message = kerf.refusal("embed", model, "--npy", path, stdin="\n".join([*texts, "", "word " * 300]))
    assert "stdin:302: it has 302 tokens, and the context holds 200" in message
    assert [file.name for file in tmp_path.iterdir()] == [path.name]
    assert np.load(path).shape == wanted.shape

    lines = f'\n{{"id": "a", "body": "{texts[0]}"}}\n"{texts[1]}"\n'
    first, second = map(json.loads, kerf("embed", model, "--field", "body", stdin=lines).splitlines())
    assert (first["id"], first["line"], second["index"]) == ("a", 2, 1)
    assert np.array(second["embedding"], np.float32).tobytes() == wanted[1].tobytes()
    assert "stdin:2: it must be a string, or an object whose 'text'" in kerf.refusal("embed", model, stdin=lines)
    assert "it is an embedding model" in kerf.refusal("run", model, "-p", "Hello")


def test_gguf(kerf: Program, cases: Path, llama_cpp_source: Path, tmp_path: Path) -> None:
    """Each file, as llama.cpp's converter writes it, answers as its folder does."""
    reranker, vocabulary = tmp_path / "reranker", "FacebookAI/xlm-roberta-base"
    write_transformer(reranker, Case("xlm-roberta", vocabulary, "classifier", {"type_vocab_size": 1}))
    shutil.copy(hub_files(vocabulary, "sentencepiece.bpe.model") / "sentencepiece.bpe.model", reranker)
    # The converter asks for the keys of the published config.
    nomic = Path(shutil.copytree(cases / "nomic-bert", tmp_path / "nomic-bert"))
    config = json.loads((nomic / "config.json").read_text())
    config |= {"n_positions": 8192, "activation_function": "swiglu", "rotary_emb_base": 1000}
    config |= {"rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None, "rotary_emb_interleaved": False}
    config |= dict.fromkeys(["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "prenorm"], False)
    (nomic / "config.json").write_text(json.dumps(config))
    folders = [sentence_model(MINILM), reranker, cases / "qwen3", nomic]
    jobs = [(folder, "f32", tmp_path / f"{index}.gguf") for index, folder in enumerate(folders)]
    convert_to_gguf(llama_cpp_source, jobs)
    for folder, _, file in jobs:
        flags = ["--query", QUERY] if folder == reranker else ["--normalize"]
        wanted, actual = (embed(kerf, model, PASSAGES, *flags) for model in (folder, file))
        assert actual == pytest.approx(wanted, abs=1e-5), folder.name
