"""The official clients drive `kerf serve` on a real model, and every reply must fit their types strictly."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anthropic
import jsonschema
import openai
import pytest

from bench.server import Server, serving
from harness import ROOT, SMOLLM2, HubModel, Program

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # text completions

QUESTION = "What is the capital of France?"
MESSAGES: Any = [{"role": "user", "content": QUESTION}]
GREEDY: Any = {"model": "smol", "temperature": 0}
SCHEMA: Any = {
    "$defs": {"size": {"anyOf": [{"enum": ["small", "large"]}, {"type": "null"}]}},
    "type": "object",
    "properties": {
        "city": {"type": "string", "minLength": 1, "maxLength": 8},
        "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}, "maxItems": 2},
        "old": {"type": "boolean"},
    },
    "required": ["city", "sizes", "old"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def server(kerf: Program, hub_model: HubModel) -> Iterator[Server]:
    with serving(kerf.path, hub_model(SMOLLM2), "--name", "smol", store=kerf.cache) as running:
        yield running


@pytest.fixture(scope="module")
def client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def claude(server: Server) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=server.url, api_key="-", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def answer(kerf: Program, hub_model: HubModel) -> Any:
    """The command line's."""
    result = kerf.json("run", hub_model(SMOLLM2), "-p", QUESTION, "--temperature", 0, "-n", 8)
    assert "Paris" in result["text"]
    return result


def test_chat(client: openai.OpenAI, answer: Any) -> None:
    request = {"messages": MESSAGES, "max_completion_tokens": 8, "logprobs": True, "top_logprobs": 2, **GREEDY}
    whole = client.chat.completions.create(**request, extra_body={"return_token_ids": True})
    (choice,) = whole.choices
    assert (choice.message.content, choice.finish_reason) == (answer["text"], answer["finish_reason"])
    assert (choice.prompt_token_ids, choice.token_ids) == (answer["prompt_tokens"], answer["tokens"])
    assert whole.system_fingerprint == answer["system_fingerprint"]

    chunks = list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
    parts = [chunk.choices[0] for chunk in chunks[:-1]]
    assert "".join(part.delta.content or "" for part in parts) == answer["text"]
    assert [entry for part in parts if part.logprobs for entry in part.logprobs.content] == choice.logprobs.content
    assert (chunks[-1].choices, chunks[-1].usage.total_tokens) == ([], whole.usage.total_tokens)


def test_completions(client: openai.OpenAI, server: Server) -> None:
    request: Any = {
        "model": "smol",
        "prompt": ["Once upon", "1, 2,"],
        "n": 2,
        "seed": 5,
        "max_tokens": 6,
        "logprobs": 1,
    }
    whole = client.completions.create(**request)
    assert len({choice.text for choice in whole.choices}) > 2
    # OpenAI's own streams have a null reason until the end, which its type does not allow.
    lenient = openai.OpenAI(base_url=f"{server.url}/v1", api_key="-")
    texts = [""] * 4
    for chunk in lenient.completions.create(**request, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [choice.text for choice in whole.choices]


def test_responses(client: openai.OpenAI, answer: Any) -> None:
    request = {"input": QUESTION, "max_output_tokens": 8, "top_logprobs": 1, **GREEDY}
    whole = client.responses.create(**request)
    assert (whole.output_text, whole.usage.input_tokens) == (answer["text"], len(answer["prompt_tokens"]))
    with client.responses.stream(**request) as stream:
        events: list[Any] = list(stream)
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == answer["text"]
    assert events[-1].response.output_text == answer["text"]


def test_messages(claude: anthropic.Anthropic, answer: Any) -> None:
    request: Any = {"model": "smol", "messages": MESSAGES, "max_tokens": 8, "extra_body": {"temperature": 0}}
    whole = claude.messages.create(**request)
    assert whole.content[0].text == answer["text"]
    with claude.messages.stream(**request) as stream:
        assert "".join(stream.text_stream) == answer["text"]
        assert stream.get_final_message().stop_reason == whole.stop_reason
    assert claude.messages.count_tokens(model="smol", messages=MESSAGES).input_tokens == len(answer["prompt_tokens"])


def test_models_and_errors(client: openai.OpenAI, claude: anthropic.Anthropic) -> None:
    assert [model.id for model in client.models.list()] == [model.id for model in claude.models.list()] == ["smol"]
    with pytest.raises(openai.BadRequestError, match="8192") as refusal:
        client.completions.create(model="smol", prompt=[1] * 9000, stream=True)
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 8192 maximum"):
        claude.messages.create(model="smol", max_tokens=1, messages=[{"role": "user", "content": "fig " * 9000}])


def test_sampled_replies_fit_their_schema(client: openai.OpenAI, claude: anthropic.Anthropic) -> None:
    shape: Any = {"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}
    texts = []
    for seed in (1, 2):
        reply = client.chat.completions.create(
            model="smol", messages=MESSAGES, n=100, seed=seed, max_tokens=200, response_format=shape
        )
        assert {choice.finish_reason for choice in reply.choices} == {"stop"}
        texts += [choice.message.content or "" for choice in reply.choices]
    shape = {"type": "json_schema", "schema": SCHEMA}
    texts.append(
        client.responses.create(input=QUESTION, text={"format": shape | {"name": "city"}}, **GREEDY).output_text
    )
    message: Any = claude.messages.create(
        model="smol", messages=MESSAGES, max_tokens=200, output_config={"format": shape}
    )
    for text in [*texts, message.content[0].text]:
        jsonschema.validate(json.loads(text), SCHEMA)
    assert len(set(texts)) > 20


def test_clients_assemble_calls(client: openai.OpenAI, claude: anthropic.Anthropic) -> None:
    """SmolLM2's template has no tools, so they go into its system text, and masks hold the call's form."""
    tool: Any = {"name": "visit", "parameters": SCHEMA}
    once: Any = {"tool_choice": "required", "parallel_tool_calls": False, **GREEDY}
    with client.chat.completions.stream(
        messages=MESSAGES, tools=[{"type": "function", "function": tool}], **once
    ) as chat:
        choice: Any = chat.get_final_completion().choices[0]
    with client.responses.stream(input=QUESTION, tools=[tool | {"type": "function"}], **once) as response:
        item: Any = response.get_final_response().output[0]
    with claude.messages.stream(
        model="smol",
        messages=MESSAGES,
        max_tokens=200,
        extra_body={"temperature": 0},
        tools=[{"name": "visit", "input_schema": SCHEMA}],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
    ) as message:
        block: Any = message.get_final_message().content[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, item.name, block.name) == ("tool_calls", *["visit"] * 3)
    assert json.loads(call.function.arguments) == json.loads(item.arguments) == block.input
    jsonschema.validate(block.input, SCHEMA)


def test_load_changes_nothing(server: Server, kerf: Program, hub_model: HubModel) -> None:
    ids = server.post("/tokenize", prompt=(ROOT / "tests/conformance/prose.txt").read_text())["tokens"]
    # The first three start small and together outgrow the tight server's KV pages.
    sizes = [(28, 42)] * 3 + [(1 + 3 * i // 2, 1 + i % 4) for i in range(29)]
    jobs = [
        {"prompt": ids[seed % 7 :][:prompt], "max_tokens": reply, "seed": seed, "top_p": 0.95, "ignore_eos": True}
        for seed, (prompt, reply) in enumerate(sizes)
    ]

    def replies(target: Server, clients: int, salt: str) -> list[Any]:
        def one(job: dict[str, Any]) -> Any:
            return target.post(
                "/v1/completions", **job, logprobs=2, return_token_ids=True, cache_salt=salt.format(**job)
            )["choices"][0]

        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(one, jobs))

    alone = replies(server, 1, "{seed}")
    assert replies(server, 32, "") == alone
    cached = server.metric("cached_tokens_total")
    assert replies(server, 32, "{seed}") == alone
    assert server.metric("cached_tokens_total") > cached
    with serving(
        kerf.path, hub_model(SMOLLM2), "--context", 128, "--kv-memory", 4, "--chunk", 24, store=kerf.cache
    ) as tight:
        assert replies(tight, 32, "") == alone
        # Whether separate clients overlap is up to the system, but the prompts of one request always start together.
        before = tight.metric("preemptions_total")
        crowd = jobs[0] | {"prompt": [job["prompt"] for job in jobs[:3]], "logprobs": 2, "cache_salt": "crowd"}
        assert tight.post("/v1/completions", **crowd)["choices"] == server.post("/v1/completions", **crowd)["choices"]
        assert tight.metric("preemptions_total") > before
        assert tight.metric("evictions_total") > 0

    texts = [reply["prompt_token_ids"] + reply["token_ids"] for reply in alone]
    scored = server.post("/v1/completions", prompt=texts, echo=True, logprobs=0, max_tokens=0)["choices"]
    for reply, score in zip(alone, scored, strict=True):
        assert (
            score["logprobs"]["token_logprobs"][len(reply["prompt_token_ids"]) :] == reply["logprobs"]["token_logprobs"]
        )


def test_a_reply_that_the_client_saved_verifies(client: openai.OpenAI, kerf: Program, hub_model: HubModel) -> None:
    constraint: Any = {"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}
    request: Any = {"model": "smol", "messages": MESSAGES, "max_tokens": 12, "response_format": constraint}
    request |= {"logprobs": True, "seed": 1}
    saved = client.chat.completions.create(**request, extra_body={"receipt": True}).model_dump()
    verdict = kerf.json("verify", hub_model(SMOLLM2), "-", stdin=json.dumps(saved, indent=2, sort_keys=True))
    assert verdict == {"verified": True, "tokens": saved["usage"]["completion_tokens"]}
    saved["receipt"]["tokens"][0][3] += 1
    assert "token 3 of the reply" in kerf.refusal("verify", hub_model(SMOLLM2), "-", stdin=json.dumps(saved))
    with pytest.raises(openai.BadRequestError, match="cannot be used with stream"):
        client.chat.completions.create(**request, stream=True, extra_body={"receipt": True})


def test_a_batch_has_the_servers_replies(kerf: Program, hub_model: HubModel, answer: Any) -> None:
    body = {"messages": MESSAGES, "max_tokens": 8, **GREEDY}
    line = json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body})
    result = json.loads(kerf("batch", hub_model(SMOLLM2), "-", stdin=line))
    reply = openai.types.chat.ChatCompletion.model_validate(result["response"]["body"])
    assert reply.choices[0].message.content == answer["text"]
