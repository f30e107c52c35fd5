"""Sampled replies against jsonschema and pydantic."""

import datetime
import enum
import ipaddress
import json
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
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
FIELD_TYPES: list[Any] = [
    *(bytes, Path, Decimal, datetime.timedelta, uuid.UUID, pydantic.UUID4, pydantic.UUID1, pydantic.Base64Bytes),
    *(pydantic.AwareDatetime, pydantic.AnyUrl, pydantic.EmailStr, pydantic.NameEmail, pydantic.SecretStr),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Interface, pydantic.IPvAnyAddress),
    *(pydantic.PositiveInt, pydantic.NonNegativeFloat, pydantic.FiniteFloat, pydantic.JsonValue),
    *(set[int], set[str], set[float], frozenset[Colour], set[uuid.UUID], set[str] | None, tuple[int, ...]),
    *(dict[str, Any], dict[Colour, int], dict[uuid.UUID, bool], dict[Annotated[str, Field(pattern="^k[0-9]$")], int]),
    Annotated[Decimal, Field(gt=0, le=100)],
    Annotated[str, Field(pattern=r"^[A-Z]{2}-\d+\W$", max_length=8)],
    Annotated[int, Field(multiple_of=15, lt=1000)],
    Annotated[float, Field(multiple_of=0.25, ge=-1, le=50)],
    Annotated[dict[str, int], Field(min_length=2, max_length=3)],
    Annotated[set[Literal[1, 2, 3]], Field(min_length=3)],
]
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
GEMMA4 = "google-gemma-4-31B-it"
NO_THOUGHT = "<|channel>thought\n<channel|>"  # ends its prompts, and is left out of a finished turn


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


@pytest.mark.parametrize("field", FIELD_TYPES, ids=range(len(FIELD_TYPES)))
def test_pydantic_reads_what_is_drawn_for_its_field_types(tool: Tool, field: Any) -> None:
    adapter = pydantic.TypeAdapter(field)
    schema = adapter.json_schema()
    drawn = json.loads(tool("grammar")(stdin=json.dumps({"schema": json.dumps(schema), "draws": 40, "length": 300})))
    assert len(drawn.get("replies", [])) > 20, drawn
    for text in drawn["replies"]:
        validate(text, schema)
        if "Decimal" not in str(field):  # whose schema takes any string
            adapter.validate_json(text)


@pytest.mark.parametrize(("prompt", "thinks"), [("<think>\n", True), ("<think>\n\n</think>\n\n", False)])
def test_reasoning_comes_before_the_json(tool: Tool, prompt: str, thinks: bool) -> None:
    schema = Cat.model_json_schema()
    drawn = finished(tool, 12, template="</think>", prompt=prompt, schema=json.dumps(schema))
    assert any(reply["reasoning"] for reply in drawn) == thinks
    for reply in drawn:
        validate(reply["content"], schema)


@pytest.mark.parametrize("schema", [*SCHEMAS[:-1], Person.model_json_schema()], ids=range(len(SCHEMAS)))
def test_every_schema_can_be_written_between_quote_marks(tool: Tool, llama_cpp_source: Path, schema: Any) -> None:
    definitions = schema.get("$defs", {}) if isinstance(schema, dict) else {}
    parameters = {"type": "object", "properties": {"a b": schema}, "required": ["a b"], "$defs": definitions}
    tools = json.dumps([{"name": "f", "parameters": parameters}])
    template = template_text(llama_cpp_source, GEMMA4)
    for reply in finished(tool, 8, template=template, prompt=NO_THOUGHT, tools=tools, tool_name="f"):
        validate(reply["calls"][0]["arguments"], parameters)


@pytest.mark.parametrize("seed", range(3))
def test_a_real_model_fills_a_schema(kerf: Program, hub_model: HubModel, tmp_path: Path, seed: int) -> None:
    (tmp_path / "person.json").write_text(json.dumps(Person.model_json_schema()))
    options = ["--schema", tmp_path / "person.json", "--seed", seed, "--temperature", 0.7, "-n", 300, "-t", 1]
    reply = kerf.json("run", hub_model(SMOLLM2), "-p", "Describe Ann and her pet as JSON.", *options)
    assert reply["finish_reason"] == "stop"
    Person.model_validate_json(reply["text"])
