"""A multi-token-prediction head, assembled from transformers' layers as vLLM and llama.cpp assemble it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from family_cases import CASES
from harness import convert_to_gguf
from tiny_models import experts_apart, random_weight, stored_gain, write_case, write_weights

TRAINING_STEPS = 150


def make_head(model: Any) -> Any:
    """With the names that Qwen publishes. Its layers are like the model's last, of which one attends."""
    config, is_nemotron = model.config, model.config.model_type == "nemotron_h"
    norm = type(model.model.norm_f if is_nemotron else model.model.norm)
    eps = config.layer_norm_epsilon if is_nemotron else config.rms_norm_eps
    places = range(config.num_hidden_layers)[-2 if is_nemotron else -1 :]
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    head = torch.nn.ModuleDict({name: norm(config.hidden_size, eps=eps) for name in norms})
    head["fc"] = torch.nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
    head["layers"] = torch.nn.ModuleList(type(model.model.layers[i])(config, i) for i in places)
    with torch.no_grad():
        for name, parameter in head.named_parameters():
            parameter.copy_(stored_gain(config.model_type, name, random_weight(name, parameter.shape)))
    return head


def run_head(model: Any, head: Any, hidden: Any, next_ids: Any) -> Any:
    """Row i reads a hidden state of position i and the token at i + 1, and gives the next hidden state."""
    token = head["pre_fc_norm_embedding"](model.get_input_embeddings()(next_ids))
    x = head["fc"](torch.cat([token, head["pre_fc_norm_hidden"](hidden)], -1))[None]
    count = len(next_ids)
    angles = None
    if hasattr(model.model, "rotary_emb"):
        axes = [3] if "mrope_section" in model.config.rope_parameters else []
        angles = model.model.rotary_emb(x, torch.arange(count).expand(*axes, 1, count))
    mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
    for layer in head["layers"]:
        x = layer(x, position_embeddings=angles, attention_mask=mask)
    return head["norm"](x)[0]


def draft_logits(model: Any, head: Any, hidden: Any, ids: Any, length: int) -> Any:
    """Of each token of a greedy draft that follows `ids`."""
    hidden, ids, rows = hidden[: len(ids) - 1], ids[1:], []
    for _ in range(length):
        last = run_head(model, head, hidden, ids)[-1:]
        rows.append(model.lm_head(last))
        hidden, ids = torch.cat([hidden, last]), torch.cat([ids, rows[-1].argmax(-1)])
    return torch.cat(rows)


def train(model: Any, head: Any, hidden: Any, ids: Any) -> None:
    """Teaches the head one text, from the model's hidden states and from its own."""
    optimizer = torch.optim.Adam(head.parameters(), lr=5e-3)
    for _ in range(TRAINING_STEPS):
        first = run_head(model, head, hidden[:-2], ids[1:-1])
        second = run_head(model, head, torch.cat([hidden[:1], first[:-1]]), ids[1:-1])
        loss: Any = torch.nn.functional.cross_entropy(model.lm_head(torch.cat([first, second])), ids[2:].repeat(2))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def published_name(name: str, config: dict[str, Any]) -> str:
    """GLM and DeepSeek hold the head as one more layer, and Nemotron its own parts in the first and the last."""
    if config["model_type"].startswith("qwen"):
        return f"mtp.{name}"
    own = {"pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm", "fc": "eh_proj", "norm": "shared_head.norm"}
    module, rest = name.removeprefix("layers.0.").split(".", 1)
    if config["model_type"] == "nemotron_h":
        place = "1.final_layernorm" if name == "norm.weight" else f"0.{own.get(module)}"
        return f"mtp.{name}" if name.startswith("layers.") else f"mtp.layers.{place}.{rest}"
    return f"model.layers.{config['num_hidden_layers']}.{own.get(module, module)}.{rest}"


def write_model(folder: Path, case_name: str, trained: bool, prompt: str, reply: int, length: int) -> None:
    """Writes the model, and beside it the greedy text's ids and the logits of a draft after each part of the reply."""
    case = CASES[case_name]
    write_case(folder, case)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval().requires_grad_(False)
    ids = torch.tensor(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(prompt).ids)
    for _ in range(reply):
        ids = torch.cat([ids, model(ids[None]).logits[0, -1:].argmax(-1)])
    hidden = model.model(ids[None]).last_hidden_state[0]
    head = make_head(model)
    if trained:
        train(model, head, hidden, ids)
    head.requires_grad_(False)
    logits = [draft_logits(model, head, hidden, ids[:count], length) for count in range(len(ids) - reply + 1, len(ids))]
    np.savez(folder.with_suffix(".npz"), ids=ids.numpy(), logits=torch.stack(logits).numpy())

    # Published checkpoints hold the head's experts apart, even where the model's are joined.
    own = {published_name(name, case.config): values for name, values in head.state_dict().items()}
    weights = load_file(folder / "model.safetensors") | experts_apart(case.config["model_type"], own)
    write_weights(folder, {name: values.clone() for name, values in weights.items()}, 1)
    count = "mtp_num_hidden_layers" if case_name.startswith("qwen") else "num_nextn_predict_layers"
    (folder / "config.json").write_text(json.dumps(case.config | {count: 1}))


def write_all(root: Path, llama_cpp_source: Path, cases: dict[str, str], prompt: str, reply: int, length: int) -> None:
    """Writes NAME/, NAME.npz and NAME.gguf for each name in `cases`. The one called "trained" is."""
    torch.set_num_threads(1)
    for name, case_name in cases.items():
        write_model(root / name, case_name, name == "trained", prompt, reply, length)
    convert_to_gguf(llama_cpp_source, [(root / name, "f32", root / f"{name}.gguf") for name in cases])
