"""On the GPU, tiny random embedders and rerankers give sentence-transformers' answers."""

import json
import string
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import encoder_cases
from encoder_cases import CASES, PROSE, QUERY, jsonl, write_case
from harness import BUILD, Program

# A letter is a token, and all of these fit the context.
TEXTS = ["Hello", " two\nlines ", PROSE[:70], PROSE[300:400]]


def write_tokenizer(folder: Path, has_types: bool) -> Path:
    """It stands in for the hub's, which a GPU's machine may not reach."""
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "yes", "no", *string.punctuation, *string.ascii_letters]
    names += [f"##{letter}" for letter in string.ascii_letters]
    pieces = Tokenizer(models.WordPiece({name: index for index, name in enumerate(names)}, unk_token="[UNK]"))
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pair = f"[CLS] $A [SEP] $B:{has_types:d} [SEP]:{has_types:d}"
    pieces.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", pair, [("[CLS]", 2), ("[SEP]", 3)])
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * has_types]
    wrap: Any = transformers.PreTrainedTokenizerFast
    wrap(tokenizer_object=pieces, pad_token="[PAD]", model_input_names=inputs).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_tiny_model(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    case, model = CASES[name], tmp_path / name
    tokenizer = write_tokenizer(tmp_path / "tokenizer", case.model_type == "bert")
    monkeypatch.setattr(encoder_cases, "hub_files", lambda *_: tokenizer)
    monkeypatch.setattr(encoder_cases, "TEXTS", TEXTS)
    write_case(model, case)
    wanted = np.load(model / "answers.npy")[0]

    flags = ["--device", "cuda", "--chunk", 256, *(["--query", QUERY] if case.reranks else [])]
    output = Program(BUILD / "kerf", tmp_path / "cache")("embed", model, *flags, stdin=jsonl(TEXTS))
    rows = sorted(map(json.loads, output.splitlines()), key=lambda row: row["index"])
    actual = np.array([row.get("embedding", row.get("logit")) for row in rows])
    if case.reranks:
        print(f"{name}: off by {np.abs(actual - wanted).max():.2g}")
        assert np.abs(actual - wanted).max() < 1e-2 * max(1, np.abs(wanted).max())
        return
    cosines = (actual * wanted).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(wanted, axis=1)
    print(f"{name}: least cosine {cosines.min():.7f}")
    assert cosines.min() >= 0.9999
