"""Ids and decoded text against the tokenizers package, transformers and llama.cpp."""

import json
import random
import shutil
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llama_cpp
import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from harness import GPT2, MINILM, ROOT, SMOLLM2, HubModel, Tool, package_files
from tokenizer_files import early_special_tokens, from_ranks, from_sentencepiece, save, start_with, write_gguf
from tokenizer_texts import RUNS, SAMPLES, corpus, random_texts

Results = list[dict[str, Any]]
Encode = Callable[[Path, list[str]], Results]


@pytest.fixture
def encode(tool: Tool, tmp_path: Path) -> Encode:
    def run(model: Path, texts: list[str]) -> Results:
        (tmp_path / "texts.json").write_text(json.dumps({"texts": texts}))
        return [json.loads(line) for line in tool("tokenizer")(model, tmp_path / "texts.json").split("\n")[:-1]]

    return run


def expected(tokenizer: Any, texts: list[str]) -> Results:
    return [
        {
            "bare": [i for i, added in zip(ids, result.special_tokens_mask, strict=True) if not added],
            "ids": ids,
            "text": tokenizer.decode(ids, skip_special_tokens=False),
            "plain_text": tokenizer.decode(ids),
        }
        for result in tokenizer.encode_batch_fast(texts)
        for ids in [result.ids]
    ]


def assert_equal(texts: list[str], actual: Results, wanted: Results) -> None:
    for text, ours, theirs in zip(texts, actual, wanted, strict=True):
        for key, value in theirs.items():
            if ours[key] != value:
                pytest.fail(f"{key} of {text[:200]!a}: {ours[key][:200]!a} is not {value[:200]!a}")


def check(encode: Encode, tokenizer: Any, texts: list[str], *paths: Path) -> None:
    wanted = expected(tokenizer, texts)
    for path in paths:
        assert_equal(texts, encode(path, texts), wanted)


@pytest.mark.parametrize(("repository", "name"), [(SMOLLM2, "smollm"), (GPT2, "gpt-2")])
def test_hub_model(encode: Encode, hub_model: HubModel, tmp_path: Path, repository: str, name: str) -> None:
    folder = hub_model(repository, weights=False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = corpus(["<|endoftext|>", "<|im_end|>", "<|im_"]) + RUNS
    check(encode, tokenizer, texts, folder / "config.json", write_gguf(tmp_path / "vocab.gguf", tokenizer, pre=name))


@pytest.mark.parametrize("repository", [MINILM, "google-bert/bert-base-cased", "FacebookAI/xlm-roberta-base"])
def test_word_piece_and_unigram(encode: Encode, hub_model: HubModel, repository: str) -> None:
    folder = hub_model(repository, weights=False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = corpus(["[SEP]", "<mask>", "</s>", "n't", "\U00020000", "\ue000"]) + [run[:5000] for run in RUNS]
    # The tokenizers package has an early Unicode's categories.
    texts = [t for t in texts if all(unicodedata.ucd_3_2_0.category(c) in ("Cn", unicodedata.category(c)) for c in t)]
    assert len(texts) > 1000
    check(encode, tokenizer, texts, folder / "config.json")


def test_unigram_with_bytes(encode: Encode, tmp_path: Path) -> None:
    """Whole scores make ties, and some bytes have no token."""
    rng = random.Random(1)
    pieces = sorted({text[:size] for text in random_texts(200, [], wide=False) for size in (2, 3)} | set("abe "))
    spelled = [f"<0x{byte:02X}>" for byte in range(0xF0)]
    vocab = [(piece, -rng.randrange(1, 6)) for piece in ["<unk>", *spelled, *pieces]]
    tokenizer = Tokenizer(models.Unigram(vocab, 0, True))
    texts = random_texts(500, [], wide=False)
    assert_equal(texts, encode(save(tokenizer, tmp_path), texts), [{"ids": tokenizer.encode(t).ids} for t in texts])


def test_qwen(encode: Encode, llama_cpp_source: Path, tmp_path: Path) -> None:
    ranks = package_files("qwen-agent", "0.0.34") / "qwen_agent/utils/qwen.tiktoken"
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = from_ranks(ranks, r"\p{N}", specials, ignore_merges=False)
    tokenizer.normalizer = norm.NFC()
    texts = [*corpus(specials), *RUNS, "a" + "\u0301\u0323" * 50_000]
    check(encode, tokenizer, texts, save(tokenizer, tmp_path), llama_cpp_source / "models/ggml-vocab-qwen2.gguf")


def test_llama3(encode: Encode, llama_cpp_source: Path, tmp_path: Path) -> None:
    ranks = package_files("llama-models", "0.3.0") / "llama_models/llama3/tokenizer.model"
    specials = ["<|begin_of_text|>", "<|end_of_text|>"]
    tokenizer = from_ranks(ranks, r"\p{N}{1,3}", specials, ignore_merges=True)
    start_with(tokenizer, specials[0])
    paths = [save(tokenizer, tmp_path), llama_cpp_source / "models/ggml-vocab-llama-bpe.gguf"]
    check(encode, tokenizer, corpus(specials), *paths)


@pytest.mark.parametrize("legacy", [True, False])
def test_sentencepiece(encode: Encode, tmp_path: Path, legacy: bool) -> None:
    path = package_files("mistral-common", "1.13.1") / "mistral_common/data/tokenizer.model.v1"
    model = SentencePieceProcessor(model_file=str(path))
    tokenizer = from_sentencepiece(model, legacy=legacy)
    check(encode, tokenizer, corpus(["<s>", "</s>"]) + RUNS, save(tokenizer, tmp_path))
    if legacy:
        scores = [model.get_score(i) for i in range(model.vocab_size())]
        vocab = write_gguf(tmp_path / "vocab.gguf", tokenizer, scores=scores)
        texts = [text for text in corpus([]) if "<s>" not in text] + RUNS
        assert_equal(texts, encode(vocab, texts), [{"bare": ids} for ids in model.encode(texts)])
        # Runs of spaces have equal scores, which a list of merges cannot express.
        texts = [text for text in corpus(["<s>", "</s>"]) if "▁▁▁" not in ("▁" + text).replace(" ", "▁")]
        check(encode, tokenizer, texts, vocab)


@pytest.mark.parametrize("name", ["tekken_240718.json", "tekken_240911.json"])
def test_tekken(encode: Encode, tmp_path: Path, name: str) -> None:
    from transformers.integrations.mistral.tokenizer import MistralConverter

    package = package_files("mistral-common", "1.13.1")
    shutil.copy(package / "mistral_common/data" / name, tmp_path / "tekken.json")
    (tmp_path / "config.json").write_text("{}")
    content = json.loads((tmp_path / "tekken.json").read_text())
    content["special_tokens"] = early_special_tokens(package)
    listed = tmp_path / "listed"
    listed.mkdir()
    (listed / "tekken.json").write_text(json.dumps(content))
    (listed / "config.json").write_text("{}")
    tokenizer = MistralConverter(str(listed / "tekken.json")).converted()
    start_with(tokenizer, "<s>")
    specials = [token["token_str"] for token in content["special_tokens"]] + ["<SPECIAL_20>", "<SPECIAL_999>"]
    check(encode, tokenizer, corpus(specials) + RUNS, tmp_path / "config.json", listed / "config.json")


def test_long_words(encode: Encode, hub_model: HubModel, tmp_path: Path) -> None:
    """With no splits, each text is one word, of many of the windows in which kerf merges."""
    tokenizer = Tokenizer.from_file(str(hub_model(SMOLLM2, weights=False) / "tokenizer.json"))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    rng = random.Random(1)
    texts = ["".join(rng.choices(units, k=100_000)) for units in ["ab", "acgt", " \n", "-=", "etaoin s", "é一a"]]
    texts += ["".join(rng.choice(" -=.a") * rng.randrange(3000) for _ in range(100)), " ".join(corpus([]))]
    check(encode, tokenizer, texts, save(tokenizer, tmp_path))


VOCABULARIES = (
    "llama-spm llama-bpe qwen2 qwen35 gpt-2 starcoder refact mpt falcon deepseek-coder deepseek-llm command-r gemma-4 "
    "phi-3"
)


@pytest.mark.parametrize("name", VOCABULARIES.split())
def test_gguf_against_llama_cpp(encode: Encode, llama_cpp_source: Path, name: str) -> None:
    path = llama_cpp_source / f"models/ggml-vocab-{name}.gguf"
    model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    # llama.cpp skips the normalizer that some of these models declare.
    texts = [
        unicodedata.normalize("NFC", text)
        for text in corpus([model.detokenize([model.token_eos()], special=True).decode()])[:500]
    ]
    assert_equal(texts, encode(path, texts), [{"ids": model.tokenize(t.encode(), special=True)} for t in texts])


NAME_TEXTS = SAMPLES + random_texts(200, [], wide=False)


@pytest.fixture(scope="module")
def byte_model() -> Any:
    """Like small_model, but with every byte."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(NAME_TEXTS, trainer)
    return tokenizer


@pytest.fixture(scope="module")
def small_model() -> str:
    """A tokenizer whose merges cross every kind of boundary, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    texts = random_texts(1000, [], wide=False)
    spell = norm.ByteLevel().normalize_str
    trainer = trainers.BpeTrainer(vocab_size=2500, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator(texts + [spell(text) for text in texts], trainer)
    return str(tokenizer.to_str())


NAMED = tomllib.loads((ROOT / "circuits/text/pretokenizers.toml").read_text())["pre_tokenizer"]


@pytest.mark.parametrize("name", [name for entry in NAMED for name in entry["names"]])
def test_pre_tokenizer_name_against_llama_cpp(encode: Encode, byte_model: Any, tmp_path: Path, name: str) -> None:
    path = write_gguf(tmp_path / "vocab.gguf", byte_model, pre=name)
    model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    # llama.cpp's own patterns know letter case only in ASCII, and leave wide spaces out of ranges of characters.
    reads_case = any("Lu" in split for entry in NAMED if name in entry["names"] for split in entry["splits"])
    texts = [unicodedata.normalize("NFC", text) for text in NAME_TEXTS]
    if name == "kimi-k2":  # Unlike Moonshot's pattern, llama.cpp's splitter ignores case and ends a word at a mark.
        texts = ["".join(c for c in text.lower() if not unicodedata.category(c).startswith("M")) for text in texts]
    texts = [
        text
        for text in texts
        if not any((c.isspace() and c > "\u07ff") or (reads_case and c > "~" and c.swapcase() != c) for c in text)
    ]
    assert len(texts) > 50
    assert_equal(texts, encode(path, texts), [{"bare": model.tokenize(t.encode(), add_bos=False)} for t in texts])


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PATTERNS: list[Any] = [Regex(r"[ae\s]"), Regex(r"\d*"), "."]
PIPELINES: list[dict[str, Any]] = [
    *({"normalizer": form()} for form in [norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.Lowercase, norm.Strip]),
    {"normalizer": norm.Sequence([norm.Strip(left=False), norm.Replace(Regex(" {2,}|x*"), "_"), norm.Prepend("a")])},
    {"normalizer": norm.ByteLevel()},
    {"normalizer": norm.Sequence([norm.NFD(), norm.StripAccents()])},
    {"normalizer": norm.BertNormalizer(strip_accents=False), "pre_tokenizer": pre.BertPreTokenizer()},
    *(
        {"pre_tokenizer": pre.Split(pattern, behavior, invert)}
        for pattern in PATTERNS
        for behavior in BEHAVIORS
        for invert in [False, True]
    ),
    *({"pre_tokenizer": pre.Punctuation(behavior)} for behavior in BEHAVIORS),
    *({"pre_tokenizer": pre.Digits(singly)} for singly in [False, True]),
    *({"pre_tokenizer": stage} for stage in [pre.Whitespace(), pre.WhitespaceSplit(), pre.CharDelimiterSplit("a")]),
    *(
        {"pre_tokenizer": pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=prefix, use_regex=splits)])}
        for prefix in [False, True]
        for splits in [False, True]
    ),
    *(
        {"pre_tokenizer": pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme=scheme, split=splits)])}
        for scheme in ["always", "first", "never"]
        for splits in [False, True]
    ),
    {"decoder": decoders.Metaspace(prepend_scheme="never")},
]
ADDED = [
    AddedToken("<a>", normalized=False, special=True),
    AddedToken("<a>b", normalized=False),
    AddedToken("<l>", lstrip=True, normalized=False),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("<n>", normalized=True),
]


@pytest.mark.parametrize("index", range(len(PIPELINES)))
def test_stage(encode: Encode, small_model: str, tmp_path: Path, index: int) -> None:
    tokenizer = Tokenizer.from_str(small_model)
    for name, stage in PIPELINES[index].items():
        setattr(tokenizer, name, stage)
    tokenizer.model.fuse_unk = index % 2 == 0
    tokenizer.add_tokens(ADDED)
    texts = SAMPLES + random_texts(300, [token.content for token in ADDED], wide=False)
    check(encode, tokenizer, texts, save(tokenizer, tmp_path))


@pytest.mark.parametrize("has_template", [False, True])
def test_config_against_transformers(encode: Encode, small_model: str, tmp_path: Path, has_template: bool) -> None:
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer.from_str(small_model)
    tokenizer.add_special_tokens(["<s>"])
    if has_template:
        start_with(tokenizer, "<s>")
    path = save(tokenizer, tmp_path)
    late = {"content": "<late>", "special": True, "lstrip": True, "normalized": False}
    config = {
        "added_tokens_decoder": {str(tokenizer.get_vocab_size()): late},
        "bos_token": "<s>",
        "eos_token": "the",
        "add_bos_token": not has_template,
        "add_eos_token": True,
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    texts = random_texts(200, ["<s>", "<late>"], wide=False)
    assert_equal(texts, encode(path, texts), [{"ids": reference.encode(text)} for text in texts])


@pytest.mark.parametrize("has_table", [False, True])
def test_old_files_against_transformers(encode: Encode, small_model: str, tmp_path: Path, has_table: bool) -> None:
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer.from_str(small_model)
    path = save(tokenizer, tmp_path)
    added = ["<end>", "<sep>", "newword"]
    files: dict[str, dict[str, Any]] = {
        "added_tokens": {text: tokenizer.get_vocab_size() + i for i, text in enumerate(added)},
        "special_tokens_map": {} if has_table else {"eos_token": "<end>", "sep_token": "<sep>"},
        "tokenizer_config": {"eos_token": "the", "turn_token": "in"}
        | ({"added_tokens_decoder": {}} if has_table else {}),
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    texts = random_texts(200, added, wide=False)
    wanted = [
        {"ids": ids, "plain_text": reference.backend_tokenizer.decode(ids)} for ids in map(reference.encode, texts)
    ]
    assert_equal(texts, encode(path, texts), wanted)
