"""Turns the vocabularies that model makers ship in Python packages into tokenizer.json and GGUF files."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def save(tokenizer: Any, folder: Path) -> Path:
    """The path to give kerf for a folder with no weights."""
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "config.json").write_text("{}")
    return folder / "config.json"


def merges_of(vocab: dict[str, int], tokens: list[str]) -> list[tuple[str, str]]:
    """Every way to make each of `tokens` from two others."""
    return [(t[:i], t[i:]) for t in tokens for i in range(1, len(t)) if t[:i] in vocab and t[i:] in vocab]


def from_ranks(path: Path, digits: str, specials: list[str], *, ignore_merges: bool) -> Any:
    """A byte-level tokenizer from a file of base64 tokens in the order of their ranks."""
    hidden = [*range(33), *range(127, 161), 173]
    spelling = {byte: 256 + i for i, byte in enumerate(hidden)}
    tokens = [base64.b64decode(word).decode("latin-1").translate(spelling) for word in path.read_text().split()[::2]]
    vocab = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, merges_of(vocab, tokens), ignore_merges=ignore_merges))
    words = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, spell])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def early_special_tokens(mistral_common: Path) -> list[dict[str, Any]]:
    """The list that mistral-common assumes for a tekken.json with none, read from its source."""
    folder = mistral_common / "mistral_common/tokens/tokenizers"
    texts = dict(re.findall(r'^    (\w+) = "([<\[].+)"$', (folder / "base.py").read_text(), re.MULTILINE))
    entries = re.findall(r"rank=(\d+), token_str=SpecialTokens\.(\w+)", (folder / "tekken.py").read_text())
    return [{"rank": int(rank), "token_str": texts[name]} for rank, name in entries]


def start_with(tokenizer: Any, token: str) -> None:
    special = [(token, tokenizer.token_to_id(token))]
    template = processors.TemplateProcessing(single=f"{token} $A", special_tokens=special)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])


def from_sentencepiece(model: Any, *, legacy: bool) -> Any:
    ids = range(model.vocab_size())
    vocab = {model.id_to_piece(i): i for i in ids}
    by_score = [model.id_to_piece(i) for i in sorted(ids, key=lambda i: -model.get_score(i))]
    bpe = models.BPE(vocab, merges_of(vocab, by_score), unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in ["<unk>", "<s>", "</s>"]])
    start_with(tokenizer, "<s>")
    return tokenizer


def write_gguf(path: Path, tokenizer: Any, *, pre: str = "default", scores: list[float] | None = None) -> Path:
    """A vocabulary-only GGUF: SentencePiece-style if it has scores, and otherwise byte-level."""
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    types = [gguf.TokenType.BYTE if scores and t.startswith("<0x") else gguf.TokenType.NORMAL for t in tokens]
    for i in tokenizer.get_added_tokens_decoder():
        types[i] = gguf.TokenType.CONTROL
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama" if scores else "gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    if scores:
        writer.add_token_scores(scores)
    else:
        writer.add_token_merges([" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path
