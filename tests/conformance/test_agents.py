"""Agent frameworks finish a task with a tool, against a model whose weights script its replies."""

import asyncio
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import numpy as np
import openai
import pytest
from pydantic import create_model
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.server import Server, serving
from harness import Program

# The frameworks read these when they are imported. They then talk to nothing but the test's server.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OTEL_SDK_DISABLED": "true",
}

QUESTION, RESULT, ANSWER = "Is it warm in Bonn?", "18 degrees", "It is mild."
# The prompt ends with the first token of one script. It is the second's only if the tool's result is the last message.
SCRIPTS = [
    ["?", "<tool_call>", '\n{"name": "weather", "arguments": {"city": "Bonn"}}\n', "</tool_call>", "</s>"],
    ["!", ANSWER, "</s>"],
]
TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}CALLS</s>{% endfor %}"
OPENING = "assistant{{ '!' if '" + RESULT + "' in messages[-1].content else '?' }}"
CALLS = (
    '{% for c in m.tool_calls %}<tool_call>\n{"name": "{{ c.function.name }}", '
    '"arguments": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}'
)
TEMPLATES = {
    "own form": "{{ tools | tojson }}" + TURNS.replace("CALLS", CALLS) + OPENING,
    "generic form": TURNS.replace("CALLS", "") + OPENING,
}
WIDTH = 32


def write_scripted_model(folder: Path, template: str) -> Path:
    """A Llama whose layer does nothing, so that the embedding and the head give each token's successor."""
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = {piece: bytes_only.pre_tokenize_str(piece)[0][0] for script in SCRIPTS for piece in script}
    words = list(dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *spelled.values()]))
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = bytes_only, decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>", "<tool_call>", "</tool_call>"])
    tokenizer.save(str(folder / "tokenizer.json"))

    embedding, head = np.zeros((2, len(words), WIDTH), np.float32)
    steps = [pair for script in SCRIPTS for pair in itertools.pairwise(script)]
    for lane, (before, after) in enumerate(steps):
        embedding[words.index(spelled[before]), lane] = 1
        head[words.index(spelled[after]), lane] = 10
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    for name in "norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm":
        tensors[f"model.{name}.weight"] = np.ones(WIDTH, np.float32)
    for name in *(f"self_attn.{letter}" for letter in "qkvo"), "mlp.gate", "mlp.up", "mlp.down":
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((WIDTH, WIDTH), np.float32)
    save_file(tensors, folder / "model.safetensors")

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {"model_type": "llama", "vocab_size": len(words), "max_position_embeddings": 32768, **sizes}
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": words.index("</s>")}))
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.fixture(scope="module", params=TEMPLATES)
def server(request: pytest.FixtureRequest, kerf: Program, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    model = write_scripted_model(tmp_path_factory.mktemp("scripted"), TEMPLATES[request.param])
    with serving(kerf.path, model, "--device", "cpu", "--threads", 1, store=kerf.cache) as running:
        yield running


def weather(city: str) -> str:
    """Gives the temperature in a city."""
    return RESULT if city == "Bonn" else "unknown"


def openai_settings(server: Server) -> dict[str, Any]:
    return {"base_url": f"{server.url}/v1", "api_key": "-", "max_retries": 0}


def anthropic_settings(server: Server) -> dict[str, Any]:
    return {"base_url": server.url, "api_key": "-", "max_retries": 0}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_agents(server: Server, api: str, streams: bool) -> None:
    import agents

    agents.set_tracing_disabled(True)

    async def run() -> Any:
        async with openai.AsyncOpenAI(**openai_settings(server)) as client:
            model = (agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel)("m", client)
            agent = agents.Agent("guide", instructions="Be brief.", model=model, tools=[agents.function_tool(weather)])
            if not streams:
                return (await agents.Runner.run(agent, QUESTION)).final_output
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result.final_output

    assert asyncio.run(run()) == ANSWER


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_pydantic_ai(server: Server, api: str, streams: bool) -> None:
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run() -> Any:
        async with (
            openai.AsyncOpenAI(**openai_settings(server)) as client,
            anthropic.AsyncAnthropic(**anthropic_settings(server)) as claude,
        ):
            model: Any = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=claude))
            if api != "messages":
                kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
                model = kind("m", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, instructions="Be brief.", tools=[weather])
            if not streams:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    assert asyncio.run(run()) == ANSWER


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_instructor(server: Server, api: str) -> None:
    import instructor

    arguments = create_model("weather", city=(str, ...))
    request: Any = {"model": "m", "response_model": arguments, "messages": [{"role": "user", "content": QUESTION}]}
    client: Any
    if api == "messages":
        client = instructor.from_anthropic(anthropic.Anthropic(**anthropic_settings(server)))
        request["max_tokens"] = 50
    else:
        mode = instructor.Mode.TOOLS if api == "chat" else instructor.Mode.RESPONSES_TOOLS
        client = instructor.from_openai(openai.OpenAI(**openai_settings(server)), mode=mode)
    assert client.create(**request).city == "Bonn"


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_langchain(server: Server, api: str, streaming: bool) -> None:
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    settings: dict[str, Any] = {"model": "m", "streaming": streaming}
    model: Any = (
        ChatAnthropic(**settings, **anthropic_settings(server))
        if api == "messages"
        else ChatOpenAI(**settings, **openai_settings(server), use_responses_api=api == "responses")
    )
    agent = create_agent(model, [weather], system_prompt="Be brief.")
    messages = agent.invoke({"messages": [{"role": "user", "content": QUESTION}]}, {"recursion_limit": 6})["messages"]
    assert [message.text for message in messages] == [QUESTION, "", RESULT, ANSWER]
