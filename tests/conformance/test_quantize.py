"""llama.cpp runs what `kerf quantize` writes. test_real_models.py compares the two quantizers' perplexities."""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, normalizers

from bench import llama, random_gguf
from bench.models import Model
from family_cases import CASES, tokens
from harness import SMOLLM2, HubModel, Program, cached_models, package_files
from logits import TOLERANCE, Score, assert_close
from tokenizer_files import from_ranks, from_sentencepiece, start_with
from tokenizer_texts import SAMPLES

WRITTEN = [
    *("llama-odd", "llama-llama3", "llama-attention_bias", "mistral-head_dim", "mixtral", "qwen2-yarn", "qwen3-tied"),
    *("qwen3_moe", "gemma3-linear", "gemma3-nested", "phi3", "phi3-mini", "gpt2"),
]
REFUSED = {
    "llama-yarn_untruncated": "RoPE settings",
    "qwen2-window_by_type": "all of this config",
    "lfm2": "this family",
}
SMALL = {"vocab_size": 300, "hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 2}
SMALL |= {"num_key_value_heads": 1, "head_dim": 48}


@pytest.fixture(scope="module")
def root() -> Path:
    def write(target: Path) -> None:
        import tiny_models

        for name in [*WRITTEN, *REFUSED]:
            tiny_models.write_case(target / name, CASES[name])

    return cached_models("quantize", write, "test_quantize.py")


@pytest.mark.parametrize("name", WRITTEN)
def test_both_engines_give_transformers_logits(
    kerf: Program, score: Score, root: Path, tmp_path: Path, name: str
) -> None:
    """llama.cpp reads GELU from an f16 table."""
    file, positions, expected = tmp_path / "model.gguf", CASES[name].positions, np.load(root / f"{name}.npy")
    assert kerf.json("quantize", root / name, file, "--quant", "f32", "-t", 1)["bytes"] == file.stat().st_size
    assert_close(score(file, positions), expected, TOLERANCE["f32"])
    settings = llama.Settings(flash_attention=False, cache_type="F32")
    assert_close(llama.logits(file, tokens(positions), settings, threads=1), expected, 2e-3)


@pytest.mark.parametrize("name", REFUSED)
def test_what_gguf_would_lose_is_refused(kerf: Program, root: Path, tmp_path: Path, name: str) -> None:
    assert REFUSED[name] in kerf.refusal("quantize", root / name, tmp_path / "model.gguf", "-t", 1)
    assert not list(tmp_path.iterdir())


def decoded(path: Path) -> dict[str, tuple[str, Any]]:
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (t.tensor_type.name, gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


@pytest.mark.parametrize(
    ("shape", "mix"),
    [
        *(("qwen3-0.6b", mix) for mix in ["Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "Q4_0", "Q5_1"]),
        ("qwen3-30b-a3b", "Q4_K_M"),
    ],
)
def test_types_are_llama_cpps_and_errors_no_larger(kerf: Program, tmp_path: Path, shape: str, mix: str) -> None:
    config = Model(shape, mix).config | SMALL | {"num_hidden_layers": 8}
    if "num_experts" in config:
        config |= {"num_experts": 8, "moe_intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 128}
    paths = [tmp_path / f"{name}.gguf" for name in ("floats", "ours", "theirs")]
    random_gguf.write(paths[0], config, "F16")
    kerf("quantize", paths[0], paths[1], "--quant", mix, "-t", 1)
    llama.quantize(paths[0], paths[2], mix)
    floats, ours, theirs = map(decoded, paths)
    assert {name: kind for name, (kind, _) in ours.items()} == {name: kind for name, (kind, _) in theirs.items()}
    for name, (_, values) in floats.items():
        assert np.linalg.norm(ours[name][1] - values) <= np.linalg.norm(theirs[name][1] - values), name
    assert np.isfinite(llama.logits(paths[1], range(4), llama.Settings(), threads=1)).all()


def real_tokenizer(name: str, hub_model: HubModel) -> Any:
    if name == "smollm":
        return Tokenizer.from_file(str(hub_model(SMOLLM2, weights=False) / "tokenizer.json"))
    if name == "sentencepiece":
        path = package_files("mistral-common", "1.13.1") / "mistral_common/data/tokenizer.model.v1"
        return from_sentencepiece(SentencePieceProcessor(model_file=str(path)), legacy=True)
    if name == "qwen":
        ranks = package_files("qwen-agent", "0.0.34") / "qwen_agent/utils/qwen.tiktoken"
        tokenizer = from_ranks(ranks, r"\p{N}", ["<|endoftext|>"], ignore_merges=False)
        tokenizer.normalizer = normalizers.NFC()
        return tokenizer
    ranks = package_files("llama-models", "0.3.0") / "llama_models/llama3/tokenizer.model"
    tokenizer = from_ranks(ranks, r"\p{N}{1,3}", ["<|begin_of_text|>"], ignore_merges=True)
    start_with(tokenizer, "<|begin_of_text|>")
    return tokenizer


@pytest.mark.parametrize("name", ["smollm", "sentencepiece", "qwen", "llama3"])
def test_llama_cpp_gets_the_tokenizer_and_the_template(
    kerf: Program, root: Path, hub_model: HubModel, tmp_path: Path, name: str
) -> None:
    folder, tokenizer = shutil.copytree(root / "llama-odd", tmp_path / "model"), real_tokenizer(name, hub_model)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    template = "{% for m in messages %}{{ m.content + '\\n' }}{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    rows = tokenizer.get_vocab_size() + 3
    (folder / "config.json").write_text(json.dumps(CASES["llama-odd"].config | {"vocab_size": rows}))
    weights = load_file(folder / "model.safetensors")
    tables = {key: np.resize(value, (rows, value.shape[1])) for key, value in weights.items() if len(value) == 300}
    save_file(weights | tables, folder / "model.safetensors")
    kerf("quantize", folder, tmp_path / "model.gguf", "-t", 1)
    peer = llama_cpp.Llama(str(tmp_path / "model.gguf"), vocab_only=True, verbose=False)
    assert peer.metadata["tokenizer.chat_template"] == template
    for text in [*SAMPLES[2:7], *SAMPLES[9:13]]:
        assert peer.tokenize(text.encode()) == tokenizer.encode(text).ids
