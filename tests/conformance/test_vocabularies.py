"""Folders that have a vocabulary and no tokenizer.json, and encoders' GGUF vocabularies."""

import base64
import json
import shutil
import unicodedata
from pathlib import Path
from typing import Any

import pytest
import tiktoken
from tokenizers import Tokenizer

from harness import GPT2, MINILM, HubModel, Tool, package_files
from tokenizer_texts import corpus

SPECIALS = ["<s>", "</s>", "<|endoftext|>", "[SEP]", "<tool>"]
ADDED = {"added_tokens_decoder": {"32000": {"content": "<tool>", "special": True, "normalized": False}}}
ENDS = {"bos_token": "<s>", "eos_token": "</s>"}
CLASSES: list[tuple[str, dict[str, Any]]] = [
    ("LlamaTokenizer", {"add_bos_token": True, "legacy": True} | ADDED),
    ("LlamaTokenizerFast", {"add_bos_token": False, "add_eos_token": True}),
    ("LlamaTokenizer", {"add_bos_token": True, "add_prefix_space": False}),
    ("GemmaTokenizer", {"add_bos_token": True} | ENDS),
    ("GPT2Tokenizer", {}),
    ("Qwen2Tokenizer", {}),
    ("RobertaTokenizer", {"add_prefix_space": True, "cls_token": "<|endoftext|>", "sep_token": "<|endoftext|>"}),
    ("BertTokenizer", {}),
    ("BertTokenizer", {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}),
]


def usable_texts() -> list[str]:
    """The tokenizers package has an early Unicode's categories, and no way to give runs of spaces equal scores."""
    return [
        text
        for text in corpus(SPECIALS)[::4]
        if all(unicodedata.ucd_3_2_0.category(c) in ("Cn", unicodedata.category(c)) for c in text)
        and "▁▁" not in text.replace(" ", "▁")
    ]


def encode(tool: Tool, model: Path, texts: list[str], scratch: Path) -> list[Any]:
    (scratch / "texts.json").write_text(json.dumps({"texts": texts}))
    return [json.loads(line) for line in tool("tokenizer")(model, scratch / "texts.json").split("\n")[:-1]]


@pytest.mark.parametrize(("name", "config"), CLASSES)
def test_class(tool: Tool, hub_model: HubModel, tmp_path: Path, name: str, config: dict[str, Any]) -> None:
    from transformers import AutoTokenizer

    if name.startswith(("Llama", "Gemma")):
        source = package_files("mistral-common", "1.13.1") / "mistral_common/data/tokenizer.model.v1"
        shutil.copy(source, tmp_path / "tokenizer.model")
    else:
        folder = hub_model(MINILM if name.startswith("Bert") else GPT2, weights=False)
        Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": name}))
    theirs = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    (tmp_path / "config.json").write_text("{}")
    # transformers makes up ids for special tokens that the vocabulary lacks.
    texts = [text for text in usable_texts() if name != "RobertaTokenizer" or "s>" not in text]
    assert len(texts) > 100
    for text, ours in zip(texts, encode(tool, tmp_path / "config.json", texts, tmp_path), strict=True):
        ids = theirs.encode(text).ids
        assert (ours["ids"], ours["text"]) == (ids, theirs.decode(ids, skip_special_tokens=False)), ascii(text)


def test_tiktoken(tool: Tool, tmp_path: Path) -> None:
    """Kimi K2's pattern and config, over Qwen's ranks, which have as much Chinese. Saved with a BOM and CRLF."""
    lines = (package_files("qwen-agent", "0.0.34") / "qwen_agent/utils/qwen.tiktoken").read_text().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, lines)}
    named = {len(ranks): "[BOS]", len(ranks) + 1: "[EOS]", len(ranks) + 11: "<|tool_call_begin|>"}
    ids = {named.get(i, f"<|reserved_token_{i}|>"): i for i in range(len(ranks), len(ranks) + 256)}
    upper, lower = (rf"[\p{{{cased}}}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for cased in (r"Lu}\p{Lt", "Ll"))
    words = (rf"[^\r\n\p{{L}}\p{{N}}]?{upper}{a}{lower}{b}(?i:'s|'t|'re|'ve|'m|'ll|'d)?" for a, b in ("*+", "+*"))
    parts = [r"[\p{Han}]+", *words, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
    theirs = tiktoken.Encoding("kimi", pat_str="|".join(parts), mergeable_ranks=ranks, special_tokens=ids)

    added = {i: {"content": text, "special": "tool" not in text, "normalized": False} for i, text in named.items()}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added, "eos_token": "[EOS]"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "tiktoken.model").write_text("\n".join([*lines, "", ""]), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "config.json").write_text("{}")
    texts = [*usable_texts(), "".join(ids), "[BOS]漢字Kanji漢's かな々〆 HTTPServer'LL 12345<|tool_call_begin|> a"]
    for text, ours in zip(texts, encode(tool, tmp_path / "config.json", texts, tmp_path), strict=True):
        assert (ours["ids"], ours["text"]) == (theirs.encode(text, allowed_special="all"), text), ascii(text)


@pytest.mark.parametrize(
    ("name", "repository"), [("bert-bge", MINILM), ("nomic-bert-moe", "FacebookAI/xlm-roberta-base")]
)
def test_gguf(
    tool: Tool, hub_model: HubModel, llama_cpp_source: Path, tmp_path: Path, name: str, repository: str
) -> None:
    theirs = Tokenizer.from_file(str(hub_model(repository, weights=False) / "tokenizer.json"))
    theirs.no_padding()
    theirs.no_truncation()
    texts = usable_texts()
    found = encode(tool, llama_cpp_source / f"models/ggml-vocab-{name}.gguf", texts, tmp_path)
    for text, ours in zip(texts, found, strict=True):
        assert ours["ids"] == theirs.encode(text).ids, ascii(text)
