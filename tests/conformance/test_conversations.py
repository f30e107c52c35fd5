"""Every conversation that an API allows gets a prompt from every public template, and none of it is lost."""

import itertools
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import Program, Tool, package_files
from template_cases import TAINT
from test_templates import Job, answers, is_marked, write_model

# These take no conversation: they are for speech, transcription and translation.
NOT_FOR_CHAT = re.compile(r"-tts|-asr|translategemma")
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TEXT = {"type": "string", "description": "Text"}
SCHEMAS: list[Job | None] = [
    {"type": "object", "properties": {"text": TEXT}, "required": ["text"]},
    {"type": "object", "properties": {"text": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "any": True}},
    {"type": "object", "properties": {"text": {"type": ["string", "null"]}, "rows": {"type": "array"}}},
    {"properties": {"text": {"$ref": "#/$defs/Text"}}, "$defs": {"Text": TEXT}},
    {},
    None,
]


class Writer:
    """Writes random conversations, in which each text that must reach the prompt has a word of its own."""

    def __init__(self, seed: int) -> None:
        self.rng, self.numbers = random.Random(seed), itertools.count()

    def word(self) -> str:
        return f"Word{next(self.numbers)}x"

    def message(self, role: str, **more: Any) -> Job:
        text: Any = f"{self.word()} {TAINT}"
        if self.rng.random() < 0.15:
            text = self.rng.choice(["", [{"type": "text", "text": self.word()}, {"type": "text", "text": self.word()}]])
        if role == "assistant" and self.rng.random() < 0.3:
            more["reasoning_content"] = "Hmm."
        return {"role": role, "content": text, **more}

    def call(self) -> Job:
        arguments = json.dumps({"text": self.word(), **self.rng.choice([{}, {"n": 1, "rows": [{"a": None}, True]}])})
        arguments = self.rng.choice([arguments] * 4 + [arguments[:-1], ""])
        prefix = self.rng.choice(["toolu_01A09q90qw90lq9178", "call_", "abcdefghi"])
        return {"id": f"{prefix}{next(self.numbers)}", "function": {"name": "save", "arguments": arguments}}

    def step(self) -> list[Job]:
        kind = self.rng.choice(["user"] * 4 + ["assistant"] * 3 + ["calls"] * 4 + ["system", "developer", "tool"])
        if kind != "calls":
            return [self.message(kind, **({"tool_call_id": "stray"} if kind == "tool" else {}))]
        calls = [self.call() for _ in range(self.rng.choice([1, 1, 2, 3]))]
        answered = self.rng.sample(calls, len(calls) - (self.rng.random() < 0.15))
        said = self.message("assistant", tool_calls=calls) | self.rng.choice([{}, {"content": None}])
        return [said, *(self.message("tool", tool_call_id=call["id"]) for call in answered)]

    def tool(self, name: str) -> Job:
        function = {"name": name, "description": self.rng.choice([self.word(), self.word(), None])}
        function |= {"parameters": self.rng.choice(SCHEMAS)}  # type: ignore[dict-item]
        return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}

    def request(self) -> Job:
        messages = [self.message(role) for role in self.rng.choices(["system", "developer"], k=self.rng.randrange(3))]
        messages += [message for _ in range(self.rng.randint(1, 6)) for message in self.step()]
        tools = [self.tool(name) for name in ["save", "find"][: self.rng.randrange(3)]]
        return {"messages": messages, "tools": tools, "reasoning_effort": self.rng.choice(EFFORTS + [None] * 7)}


@pytest.fixture
def renderer(tool: Tool) -> Program:
    return tool("template")


@pytest.fixture(scope="module")
def templates(llama_cpp_source: Path) -> list[Path]:
    found = sorted(llama_cpp_source.glob("models/templates/*.jinja"))
    found += sorted(package_files("trl", "1.20.0").glob("trl/chat_templates/*.jinja"))
    assert len(found) > 150
    return [
        path for path in found if not NOT_FOR_CHAT.search(path.stem.lower()) and not path.stem.endswith("_training")
    ]


def render_all(
    renderer: Program, folder: Path, templates: list[Path], requests: list[Job]
) -> Iterator[tuple[str, list[Job]]]:
    for template in templates:
        write_model(folder, template)
        yield template.stem, answers(renderer, [{"model": str(folder / "config.json"), "request": r} for r in requests])


def test_all_of_a_random_conversation_reaches_the_prompt(
    renderer: Program, templates: list[Path], tmp_path: Path
) -> None:
    requests = [Writer(seed).request() for seed in range(150)]
    faults = []
    for name, got in render_all(renderer, tmp_path, templates, requests):
        for seed, (request, answer) in enumerate(zip(requests, got, strict=True)):
            lost = [word for word in re.findall(r"Word\d+x", json.dumps(request)) if word not in answer.get("text", "")]
            if "error" in answer or lost or not is_marked(answer):
                faults.append((name, seed, answer.get("error", lost)))
    assert faults == []


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_late_reminder_keeps_the_prompt_before_it(
    renderer: Program, templates: list[Path], tmp_path: Path, role: str
) -> None:
    turns = [("system", "Be brief."), ("user", "Pears?"), ("assistant", "Plums."), ("user", "Figs?")]
    messages = [{"role": who, "content": text} for who, text in turns]
    requests = [{"messages": messages}, {"messages": [*messages, {"role": role, "content": "It is Tuesday."}]}]
    prompts = {name: [a["text"] for a in got] for name, got in render_all(renderer, tmp_path, templates, requests)}
    starts = {name: [text[: text.index("Plums.")] for text in pair] for name, pair in prompts.items()}
    assert [name for name, (before, after) in starts.items() if before != after] == []
