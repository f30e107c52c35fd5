"""Jobs whose input has a usual size, times a scale. Those that need a real vocabulary take a model's tokenizer."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..drafts import PASSAGE
from .fixture import ENGINE, TEMPLATE, Fixture, Outcome, byte_vocabulary, tokenizer
from .refusals import HELLO, RULE, circuit, scalings

REPLY_TOKENS = 200


def borrow_tokenizer(fixture: Fixture, model: Path) -> None:
    fixture.write_model(json.loads((model / "config.json").read_text())["vocab_size"], max_position_embeddings=1 << 16)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        fixture.write(name, (model / name).read_bytes())


def prompt(fixture: Fixture, size: int) -> Outcome:
    return fixture.run("tokenize", ".", stdin=PASSAGE * (size // len(PASSAGE)))


def one_word(fixture: Fixture, size: int) -> Outcome:
    return fixture.run("tokenize", ".", stdin="ab" * (size // 2))


def vocabulary(fixture: Fixture, count: int) -> Outcome:
    """Each token is an earlier one and a letter. A schema makes kerf arrange them for masks too."""
    tokens, merges = [*byte_vocabulary(), "<|end|>"], []
    words = [chr(ord("a") + i) for i in range(16)]
    for i in range(count - len(tokens)):
        merges.append([words[i // 16], words[i % 16]])
        words.append("".join(merges[-1]))
    ids = {token: id for id, token in enumerate(tokens + words[16:])}
    fixture.write_model(count)
    fixture.write("tokenizer.json", tokenizer(model={"type": "BPE", "vocab": ids, "merges": merges}))
    return fixture.run("run", ".", "-p", "Hi", "-n", 1, "--schema", fixture.write("schema.json", {}), *ENGINE)


def reply(fixture: Fixture, schema: dict[str, Any]) -> Outcome:
    return fixture.run(
        "run", ".", "-p", "Hi", "-n", REPLY_TOKENS, "--seed", 1, "--schema", fixture.write("s", schema), *ENGINE
    )


def fields(count: int) -> dict[str, Any]:
    kinds = [{"type": "string", "maxLength": 40}, {"type": "integer", "minimum": 0}, {"enum": ["red", "green"]}]
    properties = {f"field_{i}": kinds[i % len(kinds)] for i in range(count)}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def bounded_strings(fixture: Fixture, count: int) -> Outcome:
    strings = [{"type": "string", "minLength": i, "maxLength": 1000 + i} for i in range(count)]
    return reply(fixture, {"type": "array", "minItems": REPLY_TOKENS, "items": {"anyOf": strings}})


def bounded_numbers(fixture: Fixture, count: int) -> Outcome:
    ranges = [{"type": "number", "minimum": 0, "maximum": 1000 + i} for i in range(count)]
    return reply(fixture, {"type": "array", "minItems": REPLY_TOKENS, "items": {"anyOf": ranges}})


def optional_keys(fixture: Fixture, count: int) -> Outcome:
    item = {"properties": {f"key_{i}": {"type": "null"} for i in range(count)}, "additionalProperties": False}
    return reply(fixture, {"type": "array", "minItems": REPLY_TOKENS, "items": item})


def rule_file(fixture: Fixture, count: int) -> Outcome:
    """None of the rules fires, so each is tried at every product of 32 layers."""
    fixture.write_model(num_hidden_layers=32)
    text = "".join(RULE.format(id=f"r{i}", pattern='{op = "linear"}, {op = "scale"}', rows=8192) for i in range(count))
    return fixture.run("plan", "config.json", "--rules", fixture.write("r", "schema = 1\n" + text), *ENGINE)


def template(fixture: Fixture, size: int) -> Outcome:
    line = "{% for m in messages %}{% if m.role == 'system' %}{{ m.content | trim }}{% endif %}{% endfor %}\n"
    fixture.write("chat_template.jinja", line * (size // len(line)) + TEMPLATE)
    return fixture.run("tokenize", ".", "--chat", stdin=HELLO)


def conversation(fixture: Fixture, count: int) -> Outcome:
    messages = [{"role": ("user", "assistant")[i % 2], "content": PASSAGE} for i in range(count)]
    return fixture.post("/tokenize", {"messages": messages})


def tool_list(fixture: Fixture, count: int) -> Outcome:
    """The template leaves a long list out, so that the model's attention to a long prompt is not what is timed."""
    template = TEMPLATE.replace("if tools", "if tools and tools | length < 10")
    fixture.write("chat_template.jinja", "{% set unused = tools | tojson %}" + template)
    tools = [{"type": "function", "function": {"name": f"f{i}", "parameters": fields(6)}} for i in range(count)]
    return fixture.post("/v1/chat/completions", HELLO | {"tools": tools, "tool_choice": "required", "max_tokens": 20})


@dataclass(frozen=True)
class Growth:
    name: str
    usual: int
    job: Callable[[Fixture, int], Outcome]


GROWTHS = [
    Growth("prompt, bytes", 500_000, prompt),
    Growth("prompt of one word, bytes", 500_000, one_word),
    Growth("vocabulary, tokens", 150_000, vocabulary),
    Growth("schema, fields", 200, lambda fixture, count: reply(fixture, fields(count))),
    Growth("schema, bounded strings in an anyOf", 25, bounded_strings),
    Growth("schema, bounded numbers in an anyOf", 10, bounded_numbers),
    Growth("schema, optional keys", 25, optional_keys),
    Growth("rule file, rules", 100, rule_file),
    Growth(
        "circuit, nodes in each of 64 layers", 25, lambda fixture, count: circuit(scalings(count), layers=64)(fixture)
    ),
    Growth("template, bytes", 20_000, template),
    Growth("conversation, messages", 500, conversation),
    Growth("tool list, tools", 100, tool_list),
]
