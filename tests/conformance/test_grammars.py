"""What masks let through, against jsonschema and Python's re: random schemas and patterns, and outside collections.

The collections are read from the folder $KERF_SCHEMAS, which docs/development.md describes.
"""

import itertools
import json
import lzma
import os
import random
import re
import tarfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import pytest
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from harness import Tool

KEYS = ["a", "b", "ab", "é"]
SCALARS: list[Any] = [None, True, False, 0, 1, 2, -3, 1.5, 10, "", "a", "b", "ab", "abc"]


def answers(tool: Tool, jobs: Iterable[dict[str, Any]]) -> list[Any]:
    output = tool("grammar")(stdin="".join(json.dumps(job) + "\n" for job in jobs))
    return [json.loads(line) for line in output.split("\n")[:-1]]


def without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    assert len(dict(members)) == len(members), f"a key is written twice in {members}"
    return dict(members)


def faults(text: str, schema: Any) -> list[ValidationError]:
    """jsonschema divides in binary, so it finds 0.07 no multiple of 0.01. Such a fault is tested again in decimal."""
    kind = validators.validator_for(schema, Draft202012Validator)
    found = kind(schema, registry=Registry()).iter_errors(json.loads(text, object_pairs_hook=without_repeats))
    return [fault for fault in found if not is_rounding(fault)]


def is_rounding(fault: ValidationError) -> bool:
    return fault.validator == "multipleOf" and Fraction(str(fault.instance)) % Fraction(str(fault.validator_value)) == 0


def random_value(rng: random.Random, depth: int = 2) -> Any:
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 3:
        return {key: random_value(rng, depth - 1) for key in KEYS if rng.random() < 0.4}
    return rng.choice(SCALARS)


def random_schema(rng: random.Random, depth: int = 3) -> Any:
    def child() -> Any:
        return random_schema(rng, depth - 1)

    def some(items: list[Any]) -> list[Any]:
        return rng.sample(items, rng.randint(1, 2))

    if rng.random() < 0.08:
        return rng.random() < 0.7
    plain = {
        "type": lambda: some(["null", "boolean", "integer", "number", "string", "array", "object"]),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "pattern": lambda: rng.choice(["^a", "b$", "^[ab]{1,2}$", "^(aa)*$", "\\W"]),
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "required": lambda: some(KEYS),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(KEYS): some(KEYS)},
    }
    counts = [side + what for side in ("min", "max") for what in ("Length", "Items", "Properties")]
    plain |= dict.fromkeys(counts, lambda: rng.randrange(4))
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    plain |= dict.fromkeys(bounds, lambda: rng.choice([-3, 0, 1, 1.5, 10]))
    nested = dict.fromkeys(["items", "additionalProperties", "propertyNames", "not", "if", "then", "else"], child)
    nested |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], lambda: [child(), child()])
    nested["properties"] = lambda: {key: child() for key in some(KEYS)}
    nested["patternProperties"] = lambda: {key: child() for key in some(["^a", "b$", "^[ab]$"])}
    makers: list[Any] = [*plain.items(), *[("type", plain["type"])] * 3, *list(nested.items()) * (2 if depth else 0)]
    return {name: make() for name, make in rng.sample(makers, rng.randint(1, 4))}


def test_random_schemas_let_only_valid_values_through(tool: Tool) -> None:
    rng = random.Random(1)
    schemas = [random_schema(rng) for _ in range(3000)]
    texts = [json.dumps(random_value(rng), ensure_ascii=False) for _ in range(60)]
    jobs = [{"schema": json.dumps(schema), "texts": texts, "draws": 4, "length": 80} for schema in schemas]
    checked = 0
    for schema, answer in zip(schemas, answers(tool, jobs), strict=True):
        for text in [*itertools.compress(texts, answer.get("accepted", [])), *answer.get("replies", [])]:
            assert not faults(text, schema), (schema, text)
            checked += 1
    assert checked > 10 * len(schemas)


def random_regex(rng: random.Random, depth: int = 3) -> str:
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "b", "é", ".", "[^a]", "[a-b]", "\\S", "", "a", "b", "^", "\\Z"])
    first, second = random_regex(rng, depth - 1), random_regex(rng, depth - 1)
    repeat = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])
    forms = [first + second, f"({first}|{second})", f"({first}){repeat}", f"({first}){repeat}{second}"]
    return rng.choice([*forms, *forms, f"(?={first}){second}", f"(?!{first}){second}"])


def test_random_patterns_match_what_python_matches(tool: Tool) -> None:
    rng = random.Random(1)
    patterns = [random_regex(rng) for _ in range(1500)]
    texts = ["".join(letters) for size in range(5) for letters in itertools.product("ab-", repeat=size)] + ["aé"]
    found = answers(tool, [{"regex": pattern, "texts": texts} for pattern in patterns])
    for pattern, answer in zip(patterns, found, strict=True):
        assert answer.get("error", "no text fits") == "no text fits", pattern
        expected = [bool(re.fullmatch(pattern, text)) for text in texts]
        assert answer.get("accepted", [False] * len(texts)) == expected, pattern
    quoted = [f'"{text}"' for text in texts]
    schemas = [json.dumps({"pattern": pattern, "minLength": 2, "maxLength": 3}) for pattern in patterns]
    found = answers(tool, [{"schema": schema, "texts": quoted, "draws": 2, "length": 20} for schema in schemas])
    for pattern, answer in zip(patterns, found, strict=True):
        expected = [bool(re.search(pattern, text)) and 2 <= len(text) <= 3 for text in texts]
        assert answer.get("accepted", [False] * len(texts)) == expected, pattern


@pytest.fixture
def collections() -> Path:
    if "KERF_SCHEMAS" not in os.environ:
        pytest.skip("KERF_SCHEMAS names no folder of outside schemas")
    return Path(os.environ["KERF_SCHEMAS"])


@pytest.fixture
def cases(collections: Path) -> list[Any]:
    with lzma.open(collections / "real_world.jsonl.xz", "rt") as lines:
        return [json.loads(line) for line in lines]


def test_a_random_model_fits_real_schemas(tool: Tool, cases: list[Any]) -> None:
    ended = 0
    found = answers(tool, [{"schema": json.dumps(case["schema"])} for case in cases])
    for case in itertools.compress(cases, ("error" not in answer for answer in found)):
        job = {"template": "none", "prompt": "hi", "schema": json.dumps(case["schema"]), "count": 1}
        reply = json.loads(tool("structure")(stdin=json.dumps(job)))
        ended += reply["finish"] == "stop"
        assert reply["finish"] != "stop" or not faults(reply["content"], case["schema"]), (case["name"], reply)
    print(f"{ended} replies ended")
    assert ended > 0.8 * len(cases)


def test_real_schemas_are_accepted_and_enforced(tool: Tool, cases: list[Any]) -> None:
    found = answers(tool, [{"schema": json.dumps(case["schema"]), "draws": 8, "length": 1500} for case in cases])
    replies = [(case, text) for case, answer in zip(cases, found, strict=True) for text in answer.get("replies", [])]
    accepted = sum("error" not in answer for answer in found)
    print(f"{accepted} of {len(cases)} schemas are accepted; {len(replies)} replies ended")
    assert accepted >= 0.9 * len(cases)
    assert len(replies) > 6 * accepted
    for case, text in replies:
        assert not faults(text, case["schema"]), (case["name"], text)


def test_no_invalid_instance_of_the_specification_gets_through(tool: Tool, collections: Path) -> None:
    with tarfile.open(collections / "spec_tests.tar.xz") as archive:
        files = [archive.extractfile(member) for member in archive if member.name.endswith(".json")]
        groups = [group for file in files if file for group in json.load(file)]
    jobs = [
        {
            "schema": json.dumps(group["schema"]),
            "texts": [json.dumps(test["data"], ensure_ascii=False, separators=(",", ":")) for test in group["tests"]],
        }
        for group in groups
    ]
    tried = {False: 0, True: 0}
    passed = 0
    for group, answer in zip(groups, answers(tool, jobs), strict=True):
        for test, is_accepted in zip(group["tests"], answer.get("accepted", []), strict=False):
            assert test["valid"] or not is_accepted, (group["description"], test["description"])
            tried[test["valid"]] += 1
            passed += is_accepted
    print(f"{tried[False]} invalid instances are stopped; {passed} of {tried[True]} valid ones get through")
    assert tried[False] > 300
    assert passed > tried[True] // 2
