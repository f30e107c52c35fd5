"""Sampled replies against jsonschema and pydantic, and tool calls against real chat templates."""

import datetime
import enum
import json
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import jinja2.sandbox
import pytest
from jsonschema import Draft202012Validator
from openai import pydantic_function_tool
from pydantic import BaseModel, Field

from harness import SMOLLM2, HubModel, Program, Tool


class Colour(enum.Enum):
    RED = "red"
    GREEN = 'gr"ün'


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    colour: Colour = Field(description="of its coat")


class Person(BaseModel):
    name: str = Field(min_length=1, max_length=12)
    score: float = Field(gt=0, lt=1)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    nickname: str | None = None


class Event(BaseModel):
    id: uuid.UUID
    day: datetime.date
    at: datetime.datetime
    clock: datetime.time
    place: tuple[float, float]
    counts: dict[str, int]
    extra: Any


class Tree(BaseModel):
    label: Literal["a", "b", 3, None]
    children: list["Tree"] = Field(max_length=2)


MODELS: list[type[BaseModel]] = [Person, Event, Tree]
SCHEMAS: list[Any] = [
    {"type": "object"},
    True,
    {"type": "string", "minLength": 3, "maxLength": 5},
    {"type": ["integer", "null"], "exclusiveMinimum": -1234.5, "exclusiveMaximum": 87},
    {"type": "array", "items": {"type": "number", "minimum": -0.07, "maximum": 1e3}, "minItems": 4},
    {"prefixItems": [{"const": {"a": [1]}}, {"type": "boolean"}], "items": {"maxLength": 1}, "minItems": 3},
    {"properties": {"a": {"type": "null"}, "é\n": {"const": 1}}, "additionalProperties": {"type": "boolean"}},
    {"type": "object", "required": ["x", "y"], "additionalProperties": {"enum": [1, 12, "1", 1.5]}},
    {"anyOf": [{"type": "string", "maxLength": 2}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 3}]},
]
PARAMETERS = {
    "weather": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "where"},
            "code": {"type": "string", "description": "digits", "minLength": 2, "maxLength": 4},
            "days": {"type": "integer", "description": "how long", "minimum": 1, "maximum": 14},
            "units": {"type": "array", "description": "which", "items": {"enum": ["C", "F"]}},
            "exact": {"type": "boolean", "description": "whether"},
        },
        "required": ["city", "days"],
    },
    "wait": {"type": "object", "properties": {}},
}
TOOLS = [
    {"type": "function", "function": {"name": n, "description": n, "parameters": p}} for n, p in PARAMETERS.items()
]
GEMMA4 = "google-gemma-4-31B-it"
NO_THOUGHT = "<|channel>thought\n<channel|>"  # ends its prompts, and is left out of a finished turn
TEMPLATES = [
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "Qwen3-Coder",
    "Qwen3.5-4B",
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "unsloth-mistral-Devstral-Small-2507",
    GEMMA4,
]


def replies(tool: Tool, **job: Any) -> list[Any]:
    output = tool("structure")(stdin=json.dumps({"template": "none", "prompt": "hi", **job}))
    return [json.loads(line) for line in output.split("\n")[:-1]]


def finished(tool: Tool, count: int, **job: Any) -> list[Any]:
    """A random model may run out of context, but seldom."""
    whole = [reply for reply in replies(tool, count=count + count // 4, **job) if reply["finish"] == "stop"]
    assert len(whole) >= count
    return whole


def validate(text: str, schema: Any) -> None:
    Draft202012Validator(schema).validate(json.loads(text, parse_constant=pytest.fail))


def template_text(llama_cpp_source: Path, name: str) -> str:
    return (llama_cpp_source / "models/templates" / f"{name}.jinja").read_text()


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_sampled_replies_validate(tool: Tool, schema: Any) -> None:
    texts = [reply["content"] for reply in finished(tool, 24, schema=json.dumps(schema))]
    assert len(set(texts)) > len(texts) // 2
    for text in texts:
        validate(text, schema)


@pytest.mark.parametrize("model", MODELS)
def test_what_pydantic_and_openai_emit(tool: Tool, model: type[BaseModel]) -> None:
    for schema in model.model_json_schema(), pydantic_function_tool(model)["function"]["parameters"]:
        for reply in finished(tool, 12, schema=json.dumps(schema)):
            validate(reply["content"], schema)
            model.model_validate_json(reply["content"])


@pytest.mark.parametrize(("prompt", "thinks"), [("<think>\n", True), ("<think>\n\n</think>\n\n", False)])
def test_reasoning_comes_before_the_json(tool: Tool, prompt: str, thinks: bool) -> None:
    schema = Cat.model_json_schema()
    drawn = finished(tool, 12, template="</think>", prompt=prompt, schema=json.dumps(schema))
    assert any(reply["reasoning"] for reply in drawn) == thinks
    for reply in drawn:
        validate(reply["content"], schema)


@pytest.mark.parametrize("name", TEMPLATES)
def test_required_calls_fit_their_tools(tool: Tool, llama_cpp_source: Path, name: str) -> None:
    job = {"template": template_text(llama_cpp_source, name), "prompt": NO_THOUGHT, "tools": json.dumps(TOOLS)}
    required, named = finished(tool, 8, required=True, **job), finished(tool, 4, tool_name="weather", **job)
    assert all([call["name"] for call in reply["calls"]] == ["weather"] for reply in named)
    for reply in required + named:
        assert reply["calls"]
        assert reply["content"] == ""
        for call in reply["calls"]:
            validate(call["arguments"], PARAMETERS[call["name"]])


@pytest.mark.parametrize("schema", [*SCHEMAS[:-1], Person.model_json_schema()], ids=range(len(SCHEMAS)))
def test_every_schema_can_be_written_between_quote_marks(tool: Tool, llama_cpp_source: Path, schema: Any) -> None:
    definitions = schema.get("$defs", {}) if isinstance(schema, dict) else {}
    parameters = {"type": "object", "properties": {"a b": schema}, "required": ["a b"], "$defs": definitions}
    tools = json.dumps([{"name": "f", "parameters": parameters}])
    template = template_text(llama_cpp_source, GEMMA4)
    for reply in finished(tool, 8, template=template, prompt=NO_THOUGHT, tools=tools, tool_name="f"):
        validate(reply["calls"][0]["arguments"], parameters)


def render(template: str, messages: list[Any], prompts: bool) -> str:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, ensure_ascii=False, **options)
    variables = {"bos_token": "", "eos_token": "<|im_end|>", "strftime_now": datetime.date(2025, 1, 2).strftime}
    return environment.from_string(template).render(
        variables, messages=messages, tools=TOOLS, add_generation_prompt=prompts
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_as_the_template_writes_it_is_read_back(tool: Tool, llama_cpp_source: Path, name: str) -> None:
    template = template_text(llama_cpp_source, name)
    arguments = {"city": 'Zürich\n"}', "code": "123", "days": 3, "units": ["C"], "exact": True}
    call = {"id": "123456789", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    question, answer = {"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [call]}
    prompt, whole = render(template, [question], True), render(template, [question, answer], False)
    prompt = prompt.removesuffix(NO_THOUGHT)
    assert whole.startswith(prompt)
    text = whole[len(prompt) :].split("<|tool_response>" if name == GEMMA4 else "<|")[0]
    (reply,) = replies(tool, template=template, tools=json.dumps(TOOLS), prompt=prompt, reply=text)
    assert reply["content"] == ""
    assert [(call["name"], json.loads(call["arguments"])) for call in reply["calls"]] == [("weather", arguments)]


@pytest.mark.parametrize("name", ["GLM-4.6", "google-gemma-2-2b-it", "deepseek-ai-DeepSeek-V3.1", "MiniMax-M2"])
def test_other_forms_of_call_are_refused(tool: Tool, llama_cpp_source: Path, name: str) -> None:
    job = {"template": template_text(llama_cpp_source, name), "prompt": "", "tools": json.dumps(TOOLS)}
    assert "no form of tool call" in tool("structure").refusal(stdin=json.dumps(job))


@pytest.mark.parametrize("seed", range(3))
def test_a_real_model_fills_a_schema(kerf: Program, hub_model: HubModel, tmp_path: Path, seed: int) -> None:
    (tmp_path / "person.json").write_text(json.dumps(Person.model_json_schema()))
    options = ["--schema", tmp_path / "person.json", "--seed", seed, "--temperature", 0.7, "-n", 300, "-t", 1]
    reply = kerf.json("run", hub_model(SMOLLM2), "-p", "Describe Ann and her pet as JSON.", *options)
    assert reply["finish_reason"] == "stop"
    Person.model_validate_json(reply["text"])
