"""Tiny random embedders and rerankers, saved by sentence-transformers beside its answers for some texts."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness import MINILM, ROOT, SMOLLM2, hub_files

ROBERTA = "FacebookAI/roberta-base"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
PROSE = (ROOT / "tests/conformance/prose.txt").read_text()
QUERY = "How does the story end?"
TEXTS = ["Hello", "Größere Übungen für Anfänger, 今天天气很好 🌲", " two\nlines ", PROSE[:300], PROSE[300:1000], PROSE]
CONTEXT = 200
PAIR_TEMPLATE = """{% macro said(role) %}
{{- messages | selectattr("role", "eq", role) | map(attribute="content") | first | default("Find") }}
{%- endmacro %}<|im_start|>user
{{ said("system") }} Q: {{ said("query") }} D: {{ said("document") }}<|im_end|>
<|im_start|>assistant:"""
DECODER = {"num_key_value_heads": 1, "head_dim": 20}


@dataclass(frozen=True)
class Case:
    model_type: str
    tokenizer: str
    head: str  # a way of pooling; or "classifier", "logits" or "layers", which rerank
    config: dict[str, Any] = field(default_factory=dict)
    dense: tuple[str, ...] = ()  # the activation of each layer
    include_prompt: bool = True

    @property
    def reranks(self) -> bool:
        return self.head in ("classifier", "logits", "layers")


CASES = {
    "bert": Case("bert", MINILM, "mean", dense=("Tanh",), include_prompt=False),
    "bert-tanh-gelu": Case("bert", MINILM, "max", {"hidden_act": "gelu_new"}),
    "bert-reranker": Case("bert", MINILM, "classifier"),
    "xlm-roberta": Case("xlm-roberta", ROBERTA, "cls", {"type_vocab_size": 1}),
    "xlm-roberta-reranker": Case("xlm-roberta", ROBERTA, "classifier", {"type_vocab_size": 1}),
    "modernbert": Case("modernbert", ROBERTA, "mean", {"local_attention": 22}),
    "modernbert-reranker": Case(
        "modernbert",
        ROBERTA,
        "classifier",
        {"local_attention": 22, "classifier_pooling": "mean", "hidden_activation": "silu"}
        | dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
    ),
    "modernbert-layers": Case("modernbert", ROBERTA, "layers"),
    "nomic-bert": Case("nomic_bert", MINILM, "mean"),
    "qwen3": Case("qwen3", SMOLLM2, "lasttoken", DECODER),
    "qwen3-reranker": Case("qwen3", SMOLLM2, "logits", DECODER),
    "qwen3-classifier": Case("qwen3", SMOLLM2, "classifier", DECODER),
    "embeddinggemma": Case(
        "gemma3_text",
        SMOLLM2,
        "mean",
        DECODER | {"use_bidirectional_attention": True, "sliding_window": 24, "sliding_window_pattern": 2},
        dense=("Identity", "Identity"),
    ),
}


def write_transformer(folder: Path, case: Case) -> None:
    import torch
    import transformers as tf

    tokenizer: Any = tf.AutoTokenizer.from_pretrained(hub_files(case.tokenizer, *TOKENIZER_FILES))
    tokenizer.chat_template = PAIR_TEMPLATE if case.head == "logits" else None
    tokenizer.model_max_length = CONTEXT
    sizes = {"hidden_size": 36, "intermediate_size": 50, "num_hidden_layers": 3, "num_attention_heads": 3}
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": 256, "pad_token_id": tokenizer.pad_token_id}
    config = tf.AutoConfig.for_model(case.model_type, num_labels=1, **sizes, **case.config)
    kinds: Any = {"classifier": tf.AutoModelForSequenceClassification, "logits": tf.AutoModelForCausalLM}
    model = kinds.get(case.head, tf.AutoModel).from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_case(folder: Path, case: Case) -> None:
    import torch
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as m

    torch.manual_seed(1)
    source = folder.with_name(folder.name + "-source")
    write_transformer(source, case)
    model: Any
    if case.head == "layers":
        layers = [m.Dense(36, 20, bias=False, activation_function=torch.nn.GELU()), m.LayerNorm(20)]
        last = m.Dense(20, 1, activation_function=torch.nn.Identity(), module_output_name="scores")
        model = CrossEncoder(modules=[m.Transformer(str(source)), m.Pooling(36, "cls"), *layers, last], device="cpu")
    elif case.reranks:
        model = CrossEncoder(str(source), device="cpu")
    else:
        pooling = m.Pooling(36, case.head, include_prompt=case.include_prompt)
        layers = [m.Dense(36 + i, 37 + i, i == 0, getattr(torch.nn, name)()) for i, name in enumerate(case.dense)]
        layers += [m.Normalize()] * bool(case.dense)
        model = SentenceTransformer(modules=[m.Transformer(str(source)), pooling, *layers], device="cpu")
    model.prompts = {"query": "Search for this: "}
    model.save(str(folder), create_model_card=False)
    if case.reranks:
        pairs = [(QUERY, text) for text in TEXTS]
        options = {"activation_fn": torch.nn.Identity(), "batch_size": 1}
        answers = [model.predict(pairs, prompt_name=name, **options) for name in (None, "query")]
    else:
        answers = [model.encode(TEXTS, prompt_name=name, batch_size=1) for name in (None, "query")]
    np.save(folder / "answers.npy", np.stack(answers))
    for file in source.iterdir():
        file.unlink()


def write_cases(folder: Path) -> None:
    for name, case in CASES.items():
        write_case(folder / name, case)


def jsonl(texts: list[str]) -> str:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts)
