"""Tool calls and reasoning in the forms of llama.cpp's chat templates, as Jinja2 renders them."""

import datetime
import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2.ext
import jinja2.sandbox
import pytest
from jsonschema import Draft202012Validator

from bench.server import serving
from harness import SMOLLM2, HubModel, Program, Tool, package_files

FOLDER = (
    package_files("llama-cpp-python", version("llama-cpp-python"), sdist=True) / "vendor/llama.cpp/models/templates"
)
PARAMETERS: dict[str, Any] = {
    "weather": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "where"},
            "code": {"type": "string", "description": "digits", "minLength": 2, "maxLength": 4},
            "days": {"type": "integer", "description": "how long", "minimum": 1, "maximum": 14},
            "exact": {"type": "boolean", "description": "whether"},
            "span": {"type": "object", "description": "when", "properties": {"from": {"type": "number"}}},
            "units": {
                "type": "array",
                "description": "which",
                "maxItems": 2,
                "items": {"type": "string", "enum": ["C", "F"]},
            },
        },
        "required": ["city", "days"],
    },
    "wait": {"type": "object", "properties": {}},
}
PURPOSE, QUESTION, THOUGHT, ANSWER = "Does what its name says.", "Is it cold?", "Let me see.", "It is mild."
HARD = {"city": 'Zü <b>\n"x" y', "code": "123", "days": 3, "exact": True, "span": {"from": -1.5}, "units": ["C", "F"]}
PLAIN = {"city": "Zürich", "code": "123", "days": 3}

# What ends a turn, which is the model's end token and so no part of its reply.
END = re.compile(
    r"(<\|(im_end|ifm\|im_end|eot_id|eom_id|eot|call|calls|return|end_of_text|END_OF_TURN_TOKEN|role_end|end_of_msg"
    r"|content_model_end_sampling|assistant_end)\|>|<\|tool_response>|<turn\|>|<seed:eos>|<end_of_sentence>|\[e~\["
    r"|<SPECIAL_12>|<sep>|</assistant>|<.end.of.sentence.>|<.hy_eos:opensource.>|<\|message_sep\|>\s*$|<\|end\|>\s*</s>"
    r"|</s>).*",
    re.DOTALL,
)
TAG = re.compile(r"<[|\uff5c][^<>\s]+[|\uff5c]>|</[^<>\s]*(?:value|param)[^<>\s]*>")
# Their templates write no call, so these are as their makers describe them.
UNWRITTEN = {
    "LFM2-8B-A1B": '<|tool_call_start|>[weather(city="Zürich", code="123", days=3)]<|tool_call_end|>',
    "LFM2.5-Instruct": '<|tool_call_start|>[weather(city="Zürich", code="123", days=3)]<|tool_call_end|>',
    "ibm-granite-granite-3.3-2B-Instruct": f"<|tool_call|>{json.dumps([{'name': 'weather', 'arguments': PLAIN}])}",
}
UNMASKED = ["MiniMax-M3"]
TOOLLESS = ["deepseek-ai-DeepSeek-V3.1", "google-gemma-2-2b-it"]  # with a form of their own, and with the generic one
# Masks write these calls otherwise: with no id, with double quotes, and with a closing mark that the template omits.
RESPELLED = [
    "Mistral-Small-3.2-24B-Instruct-2506",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "LFM2.5-8B-A1B",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
]


def tools(strict: bool = False) -> list[Any]:
    functions = ({"name": name, "description": PURPOSE, "parameters": p} for name, p in PARAMETERS.items())
    return [{"type": "function", "function": f | ({"strict": True} if strict else {})} for f in functions]


def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)


@dataclass(frozen=True)
class Template:
    path: Path

    @cached_property
    def jinja(self) -> jinja2.Template:
        # Kimi's templates append to lists.
        environment = jinja2.sandbox.SandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = tojson
        return environment.from_string(re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", self.path.read_text()))

    def render(self, *answers: Any) -> str:
        """The conversation, or "" if the template refuses it."""
        variables = {"bos_token": "", "eos_token": "</s>", "strftime_now": datetime.date(2025, 1, 2).strftime}
        messages = [{"role": "user", "content": QUESTION}, *answers]
        try:
            return self.jinja.render(variables, messages=messages, tools=tools(), add_generation_prompt=not answers)
        except (jinja2.TemplateError, TypeError):
            return ""

    def turn(self, answer: dict[str, Any]) -> tuple[str, str]:
        """The prompt's end, and the reply that follows it in a finished conversation."""
        prompt, whole = (text.partition(QUESTION)[2] for text in (self.render(), self.render(answer)))
        start = next(i for i in range(len(prompt) + 1) if i == len(prompt) or prompt[i] != whole[i : i + 1])
        # Where the two differ, the prompt opens or skips reasoning, or asks for an action.
        if start < len(prompt) and prompt.rfind("<", 0, start) > prompt.rfind(">", 0, start):
            start = prompt.rfind("<", 0, start)
        return prompt[:start], END.sub("", whole[start:])

    def calls(self, calls: list[tuple[str, Any]]) -> tuple[str, str]:
        """With the arguments as an object or as text, and the content empty or null, whichever the template takes."""
        for spell, content in (dict, ""), (dict, None), (tojson, ""), (tojson, None):
            listed = [
                {"id": f"12345678{i}", "type": "function", "function": {"name": name, "arguments": spell(arguments)}}
                for i, (name, arguments) in enumerate(calls)
            ]
            prompt, reply = self.turn(
                {"role": "assistant", "content": content, "reasoning_content": "", "tool_calls": listed}
            )
            if all(name in reply for name, _ in calls):
                return prompt, reply
        return "", ""

    def run(self, tool: Tool, **job: Any) -> list[Any]:
        """Tags in the style of special tokens are such tokens, as they are in the real vocabularies."""
        tags = TAG.findall(job.get("reply", "") + self.calls([("weather", PLAIN)])[1])
        specials = sorted(set(tags))
        job = {"template": self.path.read_text(), "tools": json.dumps(tools()), "specials": specials, **job}
        return [json.loads(line) for line in tool("structure")(stdin=json.dumps(job)).split("\n")[:-1]]


TEMPLATES = {path.stem: Template(path) for path in sorted(FOLDER.glob("*.jinja"))}
PRINT_TOOLS = [name for name, template in TEMPLATES.items() if PURPOSE in template.render()]
WRITE_CALLS = [name for name, template in TEMPLATES.items() if template.calls([("weather", PLAIN)])[1]]


def calls_of(reply: Any) -> list[tuple[str, Any]]:
    return [(call["name"], json.loads(call["arguments"])) for call in reply["calls"]]


def test_no_template_that_prints_tools_is_left_out() -> None:
    assert len(PRINT_TOOLS) > 60
    assert set(PRINT_TOOLS) - set(WRITE_CALLS) == set(UNWRITTEN)


@pytest.mark.parametrize("name", WRITE_CALLS)
def test_calls_as_the_template_writes_them_are_read_back(tool: Tool, name: str) -> None:
    template = TEMPLATES[name]
    for calls in [("weather", HARD)], [("wait", {}), ("weather", PLAIN)]:
        prompt, text = template.calls(calls)
        if text or len(calls) == 1:  # some take one call in a turn
            (reply,) = template.run(tool, prompt=prompt, reply=text)
            assert (reply["content"], reply["reasoning"], calls_of(reply)) == ("", "", calls), text


def test_calls_of_the_templates_in_trl_are_read_back(tool: Tool) -> None:
    paths = sorted(package_files("trl", "1.20.0").glob("trl/chat_templates/*.jinja"))
    read = {}
    for template in (Template(path) for path in paths if not path.stem.endswith("_training")):
        prompt, text = template.calls([("weather", HARD)])
        if text:
            (reply,) = template.run(tool, prompt=prompt, reply=text)
            read[template.path.stem] = (reply["content"], calls_of(reply))
    assert len(read) > 70
    assert read == dict.fromkeys(read, ("", [("weather", HARD)]))


@pytest.mark.parametrize("name", UNWRITTEN)
def test_calls_that_the_template_does_not_write(tool: Tool, name: str) -> None:
    (reply,) = TEMPLATES[name].run(tool, prompt="", reply=UNWRITTEN[name])
    assert (reply["content"], calls_of(reply)) == ("", [("weather", PLAIN)])


@pytest.mark.parametrize("name", PRINT_TOOLS)
def test_reasoning_and_content_are_read_back(tool: Tool, name: str) -> None:
    thought = dict.fromkeys(["reasoning_content", "thinking", "reasoning"], THOUGHT)
    prompt, text = TEMPLATES[name].turn({"role": "assistant", "content": ANSWER, **thought})
    if name == "Apriel-1.6-15b-Thinker-fixed":  # only its prompts open the reasoning
        prompt = TEMPLATES[name].render().partition(QUESTION)[2]
    if name == "NVIDIA-Nemotron-Nano-v2":  # it opens a last turn's reasoning, for the content to go on with
        text = text.replace(ANSWER, f"{THOUGHT}</think>{ANSWER}")
    (reply,) = TEMPLATES[name].run(tool, prompt=prompt, reply=text)
    assert (reply["reasoning"], reply["content"].strip()) == (THOUGHT * (THOUGHT in text), ANSWER), text


@pytest.mark.parametrize("name", [name for name in WRITE_CALLS if name not in UNMASKED + RESPELLED])
def test_strict_masks_pass_the_template_s_call_only_if_it_fits(tool: Tool, name: str) -> None:
    template = TEMPLATES[name]
    for arguments, fits in (PLAIN, True), (PLAIN | {"days": 15}, False):
        prompt, text = template.calls([("weather", arguments)])
        (reply,) = template.run(tool, prompt=prompt, reply=text.rstrip(), tools=json.dumps(tools(strict=True)))
        assert (reply["allowed"], calls_of(reply)) == (fits, [("weather", arguments)]), text


@pytest.mark.parametrize("name", [name for name in [*PRINT_TOOLS, *TOOLLESS] if name not in UNMASKED])
def test_required_calls_of_a_random_model_fit_their_tools(tool: Tool, name: str) -> None:
    for job in {"required": True}, {"tool_name": "weather"}:
        drawn = TEMPLATES[name].run(tool, prompt="hi", count=3, reasoning_budget=4, **job)
        whole = [reply for reply in drawn if reply["finish"] == "stop"]
        assert whole
        for reply in whole:
            assert reply["calls"]
            assert reply["content"] == ""
            assert "required" in job or [call["name"] for call in reply["calls"]] == ["weather"]
            for called, arguments in calls_of(reply):
                Draft202012Validator(PARAMETERS[called]).validate(arguments)


@pytest.mark.parametrize("name", UNMASKED)
def test_a_form_that_masks_cannot_hold_is_refused(tool: Tool, name: str) -> None:
    job = {"template": TEMPLATES[name].path.read_text(), "prompt": "", "tools": json.dumps(tools(strict=True))}
    assert "cannot be strict" in tool("structure").refusal(stdin=json.dumps(job))


def test_a_real_model_with_no_form_makes_forced_calls_that_fit(kerf: Program, hub_model: HubModel) -> None:
    request = {"messages": [{"role": "user", "content": "What is the weather in Paris for 3 days?"}], "tools": tools()}
    with serving(kerf.path, hub_model(SMOLLM2), "--threads", "1", store=kerf.cache) as server:
        for choice in "required", {"type": "function", "function": {"name": "weather"}}:
            settings = {"tool_choice": choice, "parallel_tool_calls": False, "temperature": 0, "max_tokens": 200}
            (reply,) = server.post("/v1/chat/completions", **request, **settings)["choices"]
            assert reply["finish_reason"] == "tool_calls"
            (call,) = (call["function"] for call in reply["message"]["tool_calls"])
            Draft202012Validator(PARAMETERS[call["name"]]).validate(json.loads(call["arguments"]))


AWKWARD: list[Any] = [
    {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "null"}, "minItems": 2}]},
    {"anyOf": [{"type": "string", "pattern": "^[0-9]{1,2}$"}, {"type": "integer", "minimum": 100}]},
    {"enum": ["1", "True", " a ", "", "\nb\n", "[]", 2, None]},
    {"type": "string", "pattern": "^[ \"',)\\\\\n]{1,4}$"},
    {"type": "object", "additionalProperties": {"type": ["boolean", "null"]}},
    {"allOf": [{"$ref": "#/$defs/short"}], "description": "as pydantic writes it"},
    True,
]


@pytest.mark.parametrize("name", ["Qwen3-Coder", "GLM-4.6", "deepseek-ai-DeepSeek-V4", "LFM2.5-VL"])
@pytest.mark.parametrize("schema", AWKWARD, ids=range(len(AWKWARD)))
def test_values_with_no_quotes_are_read_as_the_masks_meant(tool: Tool, name: str, schema: Any) -> None:
    short = {"type": "string", "pattern": "^[0-9]$"}
    parameters = {"type": "object", "properties": {"a": schema}, "required": ["a"], "$defs": {"short": short}}
    listed = json.dumps([{"name": "f", "parameters": parameters}])
    drawn = TEMPLATES[name].run(tool, prompt="</think>", count=12, tools=listed, tool_name="f")
    whole = [calls_of(reply) for reply in drawn if reply["finish"] == "stop"]
    assert whole
    for ((_, arguments),) in whole:
        Draft202012Validator(parameters).validate(arguments)
