"""Templates give the same bytes as in transformers, and the request's text is marked in them."""

import copy
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from harness import SMOLLM2, HubModel, Program, Tool, package_files
from template_cases import BAD_SOURCES, REQUESTS, SOURCES, VARIABLES

NOW = 1_750_000_000
TOKENS = {"bos_token": "<s>", "eos_token": "<end\u2581of\u2581text>"}
FAMILIES = ["qwen2.5", "qwen3", "qwen3.5", "llama-3", "mistral", "gemma", "phi", "lfm2", "granite"]

Job = dict[str, Any]


@pytest.fixture
def renderer(tool: Tool) -> Program:
    return tool("template")


def answers(renderer: Program, jobs: list[Job]) -> list[Job]:
    output = renderer(stdin="".join(json.dumps({"now": NOW, **job}) + "\n" for job in jobs))
    return [json.loads(line) for line in output.split("\n")[:-1]]


def expected(source: str, messages: list[Job], **variables: Any) -> str | None:
    """What transformers renders, or None if it refuses."""
    utils: Any = chat_template_utils
    try:
        utils._compile_jinja_template(source).globals["strftime_now"] = lambda f: time.strftime(f, time.gmtime(NOW))
        rendered, _ = utils.render_jinja_template([messages], chat_template=source, **variables)
    except Exception:
        return None
    return str(rendered[0])


def mismatches(renderer: Program, sources: list[str]) -> list[tuple[str, str | None, Job]]:
    got = answers(renderer, [{"source": source, "variables": VARIABLES} for source in sources])
    cases = zip(sources, (expected(source, [], **VARIABLES) for source in sources), got, strict=True)
    return [(source, right, answer) for source, right, answer in cases if answer.get("text") != right]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_small_templates(renderer: Program) -> None:
    assert [source for source in SOURCES if expected(source, [], **VARIABLES) is None] == []
    assert mismatches(renderer, SOURCES) == []


def test_small_templates_that_are_refused(renderer: Program) -> None:
    assert [source for source in BAD_SOURCES if expected(source, [], **VARIABLES) is not None] == []
    assert mismatches(renderer, BAD_SOURCES) == []


def test_random_white_space(renderer: Program) -> None:
    rng = random.Random(1)
    texts = ["", " ", "\t", "\n", "\r\n", "\r", "a", "\u00a0"]
    tags = [("{{", "1", "}}"), ("{%", "set a = 1", "%}"), ("{#", "c", "#}")]

    def piece() -> str:
        opener, body, closer = rng.choice(tags)
        before, after = rng.choices(["", "", "-", "+"], k=2)
        return rng.choice([f"{opener}{before} {body} {after}{closer}", *["".join(rng.choices(texts, k=2))] * 2])

    assert mismatches(renderer, ["".join(piece() for _ in range(8)) for _ in range(600)]) == []


def test_random_floats_and_slices(renderer: Program) -> None:
    rng = random.Random(2)
    floats = [f"{{{{ {rng.random() * 10.0 ** rng.randint(-20, 20)!r} }}}}" for _ in range(200)]
    bounds = ["", *map(str, range(-20, 20, 3))]
    slices = [f"{{{{ s[{':'.join(rng.choices(bounds, k=3))}] }}}}" for _ in range(200)]
    assert mismatches(renderer, floats + slices) == []


def is_marked(answer: Job) -> bool:
    """Whether each TAINT lies in the plain ranges."""
    text = bytearray(answer["text"].encode())
    for start, end in answer["plain"]:
        text[start:end] = bytes(end - start)
    return not any(part.encode() in text for part in ("<|\0", "\0|>", "\u00a7"))


def switches(request: Job) -> Job:
    prompt = request.get("add_generation_prompt", True)
    return {"tools": request.get("tools"), "add_generation_prompt": prompt, **request.get("chat_template_kwargs", {})}


def call_forms(messages: list[Job]) -> Iterator[list[Job]]:
    """The conversation as given, then with null for a call's empty content, then both with arguments as text."""
    for as_text, null_content in [(False, False), (False, True), (True, False), (True, True)]:
        shaped = copy.deepcopy(messages)
        for message in shaped:
            if "reasoning_content" in message:
                message["thinking"] = message["reasoning"] = message["reasoning_content"]
            for function in (call["function"] for call in message.get("tool_calls", [])):
                if as_text:
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False, separators=(",", ":"))
                if null_content:
                    message["content"] = message["content"] or None
        yield shaped


def right_form(source: str) -> int:
    """The first form in which transformers shows a call's argument."""
    request = REQUESTS["call"]
    shown = (
        "Bonn" in (expected(source, m, **switches(request), **TOKENS) or "") for m in call_forms(request["messages"])
    )
    return next((form for form, is_shown in enumerate(shown) if is_shown), 0)


def write_model(folder: Path, template: Path) -> None:
    added = [{"id": i, "content": text, "special": True} for i, text in enumerate(TOKENS.values())]
    model = {"type": "BPE", "vocab": {token["content"]: token["id"] for token in added}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": added, "model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))
    (folder / "config.json").write_text("{}")
    (folder / "chat_template.jinja").write_bytes(template.read_bytes())


def shows_all(text: str | None, request: Job) -> bool:
    words = ["Be brief", "What", "Yes", "Wait", "Done", "Does", "Bonn", "2.0", "sky", "Drawn"]
    return text is not None and all(word in text for word in words if word in json.dumps(request))


def check_real_templates(renderer: Program, folder: Path, templates: list[Path]) -> list[str]:
    """Returns the names of the templates that were compared. Where transformers refuses a conversation or loses some,
    or kerf knows no form of call, kerf changes the conversation: test_conversations.py covers that."""
    faults, rendered = [], []
    for template in templates:
        source = template.read_text()
        write_model(folder, template)
        form = right_form(source)
        got = answers(renderer, [{"model": str(folder / "config.json"), "request": r} for r in REQUESTS.values()])
        for (name, request), answer in zip(REQUESTS.items(), got, strict=True):
            right = expected(source, list(call_forms(request["messages"]))[form], **switches(request), **TOKENS)
            if not shows_all(right, request) or (answer.get("generic") and "tools" in request):
                continue
            if answer.get("text") != right or not is_marked(answer):
                faults.append((template.name, name, answer.get("error")))
            if name == "user":
                rendered.append(template.name.lower())
    assert faults == []
    return rendered


def test_templates_in_llama_cpp(renderer: Program, tmp_path: Path, llama_cpp_source: Path) -> None:
    rendered = check_real_templates(renderer, tmp_path, sorted(llama_cpp_source.glob("models/templates/*.jinja")))
    assert [family for family in FAMILIES if not any(family in name for name in rendered)] == []


def test_templates_in_trl(renderer: Program, tmp_path: Path) -> None:
    templates = sorted(package_files("trl", "1.20.0").glob("trl/chat_templates/*.jinja"))
    originals = [template for template in templates if not template.stem.endswith("_training")]
    assert len(check_real_templates(renderer, tmp_path, originals)) > 100


def test_smollm2(renderer: Program, hub_model: HubModel) -> None:
    folder = hub_model(SMOLLM2, weights=False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    got = answers(renderer, [{"model": str(folder / "config.json"), "request": r} for r in REQUESTS.values()])
    for request, answer in zip(REQUESTS.values(), got, strict=True):
        right = tokenizer.apply_chat_template(request["messages"], tokenize=False, **switches(request))
        assert shows_all(answer["text"], request) if "tools" in request else answer["text"] == right
        assert is_marked(answer)
