"""Ollama's Python client, against a server with several models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import ollama
import pytest
from pydantic import BaseModel

from bench.server import Server, serving
from harness import SMOLLM2, HubModel, Program
from test_agents import ANSWER, QUESTION, TEMPLATES, weather, write_scripted_model

CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
OPTIONS = {"temperature": 0.7, "seed": 5, "num_predict": 12}


@pytest.fixture(scope="module")
def server(kerf: Program, hub_model: HubModel, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    models: dict[str, Path | str] = {
        "smol": hub_model(SMOLLM2),
        "scripted": write_scripted_model(tmp_path_factory.mktemp("scripted"), TEMPLATES["own form"]),
        "mini": MINILM,
    }
    names = [f"--name={name}" for name in models]
    with serving(kerf.path, *models.values(), *names, "--threads", 1, store=kerf.cache) as running:
        yield running


@pytest.fixture(scope="module")
def client(server: Server) -> ollama.Client:
    return ollama.Client(server.url)


def test_chats_streams_and_generates_as_openais_chat_does(server: Server, client: ollama.Client) -> None:
    wanted = server.post("/v1/chat/completions", model="smol", messages=CAPITAL, temperature=0.7, seed=5, max_tokens=12)
    text, usage = wanted["choices"][0]["message"]["content"], wanted["usage"]
    assert "Paris" in text
    reply = client.chat("smol:latest", CAPITAL, options=OPTIONS)
    assert (reply.message.content, reply.done) == (text, True)
    assert (reply.prompt_eval_count, reply.eval_count) == (usage["prompt_tokens"], usage["completion_tokens"])
    lines = list(client.chat("smol", CAPITAL, options=OPTIONS, stream=True))
    assert "".join(line.message.content or "" for line in lines) == text
    assert [line.done for line in lines[-3:]] == [False, False, True]
    pieces = client.generate("smol", CAPITAL[0]["content"], options=OPTIONS, stream=True)
    assert "".join(piece.response or "" for piece in pieces) == text


def test_a_format(client: ollama.Client) -> None:
    class Answer(BaseModel):
        city: Literal["Paris", "Rome"]

    reply = client.chat("smol", CAPITAL, format=Answer.model_json_schema(), options={"temperature": 0})
    assert Answer.model_validate_json(reply.message.content or "").city == "Paris"


@pytest.mark.parametrize("streams", [False, True])
def test_calls_a_tool(client: ollama.Client, streams: bool) -> None:
    def ask() -> list[ollama.Message]:
        if streams:
            return [line.message for line in client.chat("scripted", messages, tools=[weather], stream=True)]
        return [client.chat("scripted", messages, tools=[weather]).message]

    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    (message,) = (message for message in ask() if message.tool_calls)
    (call,) = message.tool_calls or []
    result = {"role": "tool", "tool_name": call.function.name, "content": weather(**call.function.arguments)}
    messages += [message, result]
    assert "".join(message.content or "" for message in ask()) == ANSWER


def test_embeds_as_openais_embeddings_do(server: Server, client: ollama.Client) -> None:
    texts = ["A cat sleeps.", "A kitten naps.", "Interest rates rose."]
    wanted = server.post("/v1/embeddings", model="mini", input=texts)
    reply = client.embed("mini:latest", texts)
    vectors = np.array(reply.embeddings)
    np.testing.assert_allclose(vectors, [entry["embedding"] for entry in wanted["data"]], atol=1e-6)
    assert reply.prompt_eval_count == wanted["usage"]["prompt_tokens"]
    assert vectors[0] @ vectors[1] > 0.4 + vectors[0] @ vectors[2]
    assert client.embeddings("mini", texts[0]).embedding == wanted["data"][0]["embedding"]
    (short,) = client.embed("mini", texts[0], dimensions=32).embeddings
    np.testing.assert_allclose(short, vectors[0, :32] / np.linalg.norm(vectors[0, :32]), atol=1e-6)
    assert client.embed("mini").embeddings == []
    assert client.embed("mini", "word " * 600).prompt_eval_count == 256
    with pytest.raises(ollama.ResponseError, match="256"):
        client.embed("mini", "word " * 600, truncate=False)
    with pytest.raises(ollama.ResponseError, match="embed"):
        client.embed("scripted", texts)
    assert client.show("mini").capabilities == ["embedding"]


def test_lists_shows_and_loads(client: ollama.Client) -> None:
    assert [model.model for model in client.list().models] == ["smol:latest", "scripted:latest", "mini:latest"]
    shown = client.show("smol")
    assert shown.details
    assert (shown.details.parameter_size, shown.capabilities) == ("134.5M", ["completion", "tools"])
    assert client.generate("scripted", keep_alive="1h").done_reason == "load"
    assert "scripted:latest" in [model.name for model in client.ps().models]


def test_errors(client: ollama.Client) -> None:
    with pytest.raises(ollama.ResponseError, match="'llama3' not found") as raised:
        client.chat("llama3", CAPITAL)
    assert raised.value.status_code == 404
    with pytest.raises(ollama.ResponseError, match="context"):
        list(client.generate("scripted", "word " * 9000, stream=True))
