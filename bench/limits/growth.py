"""Jobs whose input has a usual size, times a scale. Those that need a real vocabulary take a model's tokenizer."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..drafts import PASSAGE
from .refusals import HELLO, RULE, circuit, scalings
from .rig import ENGINE, TEMPLATE, Outcome, Rig, byte_vocabulary, tokenizer

REPLY_TOKENS = 200


def borrow_tokenizer(rig: Rig, model: Path) -> None:
    rig.write_model(json.loads((model / "config.json").read_text())["vocab_size"], max_position_embeddings=1 << 16)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        rig.write(name, (model / name).read_bytes())


def prompt(rig: Rig, size: int) -> Outcome:
    return rig.run("tokenize", ".", stdin=PASSAGE * (size // len(PASSAGE)))


def one_word(rig: Rig, size: int) -> Outcome:
    return rig.run("tokenize", ".", stdin="ab" * (size // 2))


def vocabulary(rig: Rig, count: int) -> Outcome:
    """Each token is an earlier one and a letter. A schema makes kerf arrange them for masks too."""
    tokens, merges = [*byte_vocabulary(), "<|end|>"], []
    words = [chr(ord("a") + i) for i in range(16)]
    for i in range(count - len(tokens)):
        merges.append([words[i // 16], words[i % 16]])
        words.append("".join(merges[-1]))
    ids = {token: id for id, token in enumerate(tokens + words[16:])}
    rig.write_model(count)
    rig.write("tokenizer.json", tokenizer(model={"type": "BPE", "vocab": ids, "merges": merges}))
    return rig.run("run", ".", "-p", "Hi", "-n", 1, "--schema", rig.write("schema.json", {}), *ENGINE)


def reply(rig: Rig, schema: dict[str, Any]) -> Outcome:
    return rig.run("run", ".", "-p", "Hi", "-n", REPLY_TOKENS, "--seed", 1, "--schema", rig.write("s", schema), *ENGINE)


def fields(count: int) -> dict[str, Any]:
    kinds = [{"type": "string", "maxLength": 40}, {"type": "integer", "minimum": 0}, {"enum": ["red", "green"]}]
    properties = {f"field_{i}": kinds[i % len(kinds)] for i in range(count)}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def bounded_strings(rig: Rig, count: int) -> Outcome:
    strings = [{"type": "string", "minLength": i, "maxLength": 1000 + i} for i in range(count)]
    return reply(rig, {"type": "array", "minItems": REPLY_TOKENS, "items": {"anyOf": strings}})


def bounded_numbers(rig: Rig, count: int) -> Outcome:
    ranges = [{"type": "number", "minimum": 0, "maximum": 1000 + i} for i in range(count)]
    return reply(rig, {"type": "array", "minItems": REPLY_TOKENS, "items": {"anyOf": ranges}})


def optional_keys(rig: Rig, count: int) -> Outcome:
    item = {"properties": {f"key_{i}": {"type": "null"} for i in range(count)}, "additionalProperties": False}
    return reply(rig, {"type": "array", "minItems": REPLY_TOKENS, "items": item})


def rule_file(rig: Rig, count: int) -> Outcome:
    """None of the rules fires, so each is tried at every product of 32 layers."""
    rig.write_model(num_hidden_layers=32)
    text = "".join(RULE.format(id=f"r{i}", pattern='{op = "linear"}, {op = "scale"}', rows=8192) for i in range(count))
    return rig.run("plan", "config.json", "--rules", rig.write("r", "schema = 1\n" + text), *ENGINE)


def template(rig: Rig, size: int) -> Outcome:
    line = "{% for m in messages %}{% if m.role == 'system' %}{{ m.content | trim }}{% endif %}{% endfor %}\n"
    rig.write("chat_template.jinja", line * (size // len(line)) + TEMPLATE)
    return rig.run("tokenize", ".", "--chat", stdin=HELLO)


def conversation(rig: Rig, count: int) -> Outcome:
    messages = [{"role": ("user", "assistant")[i % 2], "content": PASSAGE} for i in range(count)]
    return rig.post("/tokenize", {"messages": messages})


def tool_list(rig: Rig, count: int) -> Outcome:
    """The template leaves a long list out, so that the model's attention to a long prompt is not what is timed."""
    template = TEMPLATE.replace("if tools", "if tools and tools | length < 10")
    rig.write("chat_template.jinja", "{% set unused = tools | tojson %}" + template)
    tools = [{"type": "function", "function": {"name": f"f{i}", "parameters": fields(6)}} for i in range(count)]
    return rig.post("/v1/chat/completions", HELLO | {"tools": tools, "tool_choice": "required", "max_tokens": 20})


@dataclass(frozen=True)
class Growth:
    name: str
    usual: int
    job: Callable[[Rig, int], Outcome]


GROWTHS = [
    Growth("prompt, bytes", 500_000, prompt),
    Growth("prompt of one word, bytes", 500_000, one_word),
    Growth("vocabulary, tokens", 150_000, vocabulary),
    Growth("schema, fields", 200, lambda rig, count: reply(rig, fields(count))),
    Growth("schema, bounded strings in an anyOf", 25, bounded_strings),
    Growth("schema, bounded numbers in an anyOf", 10, bounded_numbers),
    Growth("schema, optional keys", 25, optional_keys),
    Growth("rule file, rules", 100, rule_file),
    Growth("circuit, nodes in each of 64 layers", 25, lambda rig, count: circuit(scalings(count), layers=64)(rig)),
    Growth("template, bytes", 20_000, template),
    Growth("conversation, messages", 500, conversation),
    Growth("tool list, tools", 100, tool_list),
]
