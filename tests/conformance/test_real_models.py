"""Real models from the hub agree with tokenizers, transformers and llama.cpp."""

import json
import zlib
from collections import Counter
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench import llama
from harness import DISTILGPT2, GPT2, SMOLLM2, HubModel, Program, cached, convert_to_gguf

PROSE = Path(__file__).with_name("prose.txt").read_text()
POSITIONS = 1024
QUANTIZED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
GGUF_PREFIX = f"quantized/{version('llama-cpp-python')}/distilgpt2"
CHATS = [
    [{"role": "user", "content": "Why is the sky blue?"}],
    [
        {"role": "system", "content": "Answer in one word."},
        {"role": "user", "content": "  Où est le café? 🌲\n"},
        {"role": "assistant", "content": "Là."},
        {"role": "user", "content": "And 12345 + 1?"},
    ],
]


def prose_ids(folder: Path) -> list[int]:
    return list(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROSE).ids)


def perplexity(logits: NDArray[np.float32], ids: list[int]) -> float:
    return float(torch.nn.functional.cross_entropy(torch.from_numpy(logits[:-1]), torch.tensor(ids[1:])).exp())


@cache
def reference_perplexity(folder: Path) -> float:
    ids = prose_ids(folder)[:POSITIONS]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return perplexity(model(torch.tensor([ids])).logits[0].numpy(), ids)


def score(kerf: Program, model: Path, ids: list[int], *flags: str) -> float:
    return float(kerf.json("score", model, "--ids", "--device", "cpu", *flags, stdin=json.dumps(ids))["perplexity"])


def chat_ids(folder: Path, messages: list[dict[str, str]]) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


@pytest.mark.parametrize("name", [SMOLLM2, GPT2])
def test_ids(kerf: Program, hub_model: HubModel, name: str) -> None:
    folder = hub_model(name)
    assert len(prose_ids(folder)) >= POSITIONS
    assert kerf.json("tokenize", folder, stdin=PROSE)["tokens"] == prose_ids(folder)


@pytest.mark.parametrize(("flags", "tolerance"), [((), 0.005), (("--quant", "q8_0"), 0.015)], ids=["float", "q8_0"])
@pytest.mark.parametrize("name", [SMOLLM2, GPT2])
def test_perplexity(kerf: Program, hub_model: HubModel, name: str, flags: tuple[str, ...], tolerance: float) -> None:
    folder = hub_model(name)
    ours, theirs = score(kerf, folder, prose_ids(folder)[:POSITIONS], *flags), reference_perplexity(folder)
    print(f"{name} {' '.join(flags)}: kerf {ours:.4f}, transformers {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=tolerance)


@pytest.mark.parametrize("messages", CHATS)
def test_chat_prompt(kerf: Program, hub_model: HubModel, messages: list[dict[str, str]]) -> None:
    folder = hub_model(SMOLLM2)
    request = json.dumps({"messages": messages})
    assert kerf.json("tokenize", folder, "--chat", stdin=request)["tokens"] == chat_ids(folder, messages)


def test_answer(kerf: Program, hub_model: HubModel) -> None:
    folder, question = hub_model(SMOLLM2), "What is the capital of France?"
    reply = kerf.json("run", folder, "-p", question, "--temperature", 0, "-n", 64)
    assert reply["prompt_tokens"] == chat_ids(folder, [{"role": "user", "content": question}])
    assert "Paris" in reply["text"]


@pytest.mark.parametrize("name", [SMOLLM2, GPT2])
def test_check(kerf: Program, hub_model: HubModel, name: str) -> None:
    report = kerf.json("check", hub_model(name))
    assert report["identical"] is True
    assert sum(case["result"] == "identical" for case in report["cases"]) > 10


@pytest.fixture(scope="module")
def float_gguf(hub_model: HubModel, llama_cpp_source: Path) -> Path:
    """GPT-2's rows are whole blocks of 256, so no type falls back to another.

    The tied head stays f16. Quantized as the blocks are, it would decide the perplexity more than they do.
    """

    def convert(path: Path) -> None:
        # Saving it again drops the stored attention masks, which the converter refuses.
        folder = path.with_name("model")
        AutoModelForCausalLM.from_pretrained(hub_model(DISTILGPT2)).save_pretrained(folder)
        AutoTokenizer.from_pretrained(hub_model(DISTILGPT2)).save_pretrained(folder)
        convert_to_gguf(llama_cpp_source, [(folder, "f16", path)])

    return cached(f"{GGUF_PREFIX}-F16.gguf", convert)


@pytest.mark.parametrize("type_name", QUANTIZED)
def test_quantized_perplexity(kerf: Program, hub_model: HubModel, float_gguf: Path, type_name: str) -> None:
    mix = {"Q3_K": "Q3_K_S", "Q4_K": "Q4_K_S", "Q5_K": "Q5_K_S"}.get(type_name, type_name)
    # Q2_K alone ruins the model: rounding the activations then moves either engine's perplexity by 0.6% or more from
    # that of exact arithmetic. So it is mixed as llama.cpp mixes it for users.
    pure = type_name != "Q2_K"
    name = f"{GGUF_PREFIX}-{type_name}{'' if pure else '-mixed'}"
    model = cached(f"{name}.gguf", lambda path: llama.quantize(float_gguf, path, mix, pure=pure, float_head=True))
    matrices = [tensor for tensor in gguf.GGUFReader(model).tensors if len(tensor.shape) == 2]
    types = Counter(tensor.tensor_type.name for tensor in matrices if "blk." in tensor.name)
    assert types == ({type_name: 24} if pure else {"Q2_K": 6, "Q3_K": 18})

    ids = prose_ids(hub_model(DISTILGPT2))[:POSITIONS]

    def ask_llama_cpp(path: Path) -> None:
        path.write_text(str(perplexity(llama.logits(model, ids, llama.Settings(flash_attention=False)), ids)))

    answer = cached(f"{name}-{zlib.crc32(str(ids).encode()):08x}.perplexity", ask_llama_cpp)
    ours, theirs = score(kerf, model, ids), float(answer.read_text())
    print(f"{type_name}: kerf {ours:.4f}, llama.cpp {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=0.01)


def test_quantize_is_within_a_percent_of_llama_cpps(
    kerf: Program, hub_model: HubModel, float_gguf: Path, tmp_path: Path
) -> None:
    """llama.cpp runs both files. kerf's comes from the safetensors, and keeps the head in f16 by itself."""
    ids = prose_ids(hub_model(DISTILGPT2))[:POSITIONS]

    def perplexity_of(model: Path) -> float:
        return perplexity(llama.logits(model, ids, llama.Settings(flash_attention=False)), ids)

    def ask_llama_cpp(path: Path) -> None:
        llama.quantize(float_gguf, tmp_path / "theirs.gguf", "Q4_K_M", float_head=True)
        path.write_text(str(perplexity_of(tmp_path / "theirs.gguf")))

    answer = cached(f"{GGUF_PREFIX}-Q4_K_M-{zlib.crc32(str(ids).encode()):08x}.perplexity", ask_llama_cpp)
    kerf("quantize", hub_model(DISTILGPT2), tmp_path / "ours.gguf")
    ours, theirs = perplexity_of(tmp_path / "ours.gguf"), float(answer.read_text())
    print(f"Q4_K_M: kerf's {ours:.4f}, llama.cpp's {theirs:.4f}")
    assert ours <= 1.01 * theirs
