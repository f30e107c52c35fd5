"""One picture gives one reply, by the command line, each API's own client, a batch and a receipt."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import numpy as np
import ollama
import openai
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from bench.server import Server, serving
from harness import Program, Tool
from pictures import data_url, encoded, orientation, photo, png, saved, shape
from seeing_model import WIDTH, write_seeing_model

QUESTION = "What is this?"
PHOTO, OTHER = saved(photo(96, 64)), saved(shape("red"))
GREEDY: Any = {"model": "seeing", "temperature": 0}
FLAGS = "--temperature", 0, "-n", 6, "--threads", 1


def asking(url: str) -> Any:
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}}, {"type": "text", "text": QUESTION}]
    return [{"role": "user", "content": parts}]


def block(file: bytes) -> Any:
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(file)}}


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = write_seeing_model(tmp_path_factory.mktemp("seeing"))
    (folder / "a photo.png").write_bytes(PHOTO)
    (folder / "other.png").write_bytes(OTHER)
    return folder


@pytest.fixture(scope="module")
def server(kerf: Program, model: Path) -> Iterator[Server]:
    with serving(kerf.path, model, "--name", "seeing", "--threads", 1, store=kerf.cache) as running:
        yield running


@pytest.fixture(scope="module")
def client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def claude(server: Server) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=server.url, api_key="-", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def answer(kerf: Program, model: Path) -> Any:
    own, other = (
        kerf.json("run", model, "--image", model / name, "-p", QUESTION, *FLAGS)
        for name in ("a photo.png", "other.png")
    )
    assert own["prompt_tokens"] == other["prompt_tokens"]
    assert own["text"] != other["text"]
    return own


def test_a_turned_file_gives_the_same_logits(kerf: Program, model: Path, answer: Any, tmp_path: Path) -> None:
    turned = photo(96, 64).transpose(Image.Transpose.ROTATE_90)
    (tmp_path / "turned").write_bytes(saved(turned, "WEBP", lossless=True, exif=orientation(6)))
    result = kerf.json("run", model, "--image", tmp_path / "turned", *FLAGS, stdin=QUESTION)
    assert result["logits_hash"] == answer["logits_hash"]


def test_the_terminal_chat_keeps_its_images(kerf: Program, model: Path, answer: Any, client: openai.OpenAI) -> None:
    escaped = str(model / "a photo.png").replace(" ", "\\ ")
    turns = (
        f"{QUESTION}\nAnd?\n/clear\n/image {escaped}\n{QUESTION}\n/clear\n/image '{model}/a photo.png'\n{QUESTION}\n"
    )
    output = kerf("run", model, "--chat", "--json", "--image", model / "a photo.png", *FLAGS, stdin=turns)
    first, second, *again = map(json.loads, output.splitlines())
    assert [each["logits_hash"] for each in (first, *again)] == [answer["logits_hash"]] * 3
    later = [{"role": "assistant", "content": first["text"]}, {"role": "user", "content": "And?"}]
    reply = client.chat.completions.create(messages=asking(data_url(PHOTO)) + later, max_tokens=6, **GREEDY)
    assert reply.choices[0].message.content == second["text"]


def test_the_command_line_names_a_bad_file(kerf: Program, model: Path, tool: Tool, tmp_path: Path) -> None:
    (tmp_path / "cut.png").write_bytes(PHOTO[:999])
    good = "--image", model / "other.png", "-p", "Hi"
    assert f"{tmp_path}/cut.png is a damaged PNG" in kerf.refusal("run", model, *good, "--image", tmp_path / "cut.png")
    assert f"cannot read {tmp_path}/none" in kerf.refusal("run", model, *good, "--image", tmp_path / "none")
    assert kerf.run("run", model, *good, "--raw").returncode == 2
    tool("tiny_model")(tmp_path / "text", "llama", env={"TMPDIR": str(tmp_path)})
    cause = "other.png is an image, but the model reads only text: it has no vision tower"
    assert cause in kerf.refusal("run", tmp_path / "text", *good)


def test_openai(client: openai.OpenAI, answer: Any) -> None:
    request = {"messages": asking(data_url(PHOTO)), "max_tokens": 6, **GREEDY}
    raw = client.chat.completions.with_raw_response.create(**request, n=2)
    assert [choice.message.content for choice in raw.parse().choices] == [answer["text"]] * 2
    assert "Kerf-Ignored-Fields" not in raw.headers
    chunks = client.chat.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == answer["text"]
    parts = [{"type": "input_image", "image_url": data_url(PHOTO)}, {"type": "input_text", "text": QUESTION}]
    asked: Any = [{"role": "user", "content": parts}]
    assert client.responses.create(input=asked, max_output_tokens=6, **GREEDY).output_text == answer["text"]


def test_anthropic(claude: anthropic.Anthropic, answer: Any) -> None:
    messages: Any = [{"role": "user", "content": [block(PHOTO), {"type": "text", "text": QUESTION}]}]
    reply: Any = claude.messages.create(model="seeing", messages=messages, max_tokens=6, extra_body=GREEDY)
    assert reply.content[0].text == answer["text"]
    assert claude.messages.count_tokens(model="seeing", messages=messages).input_tokens == len(answer["prompt_tokens"])


def test_ollama(server: Server, model: Path, answer: Any) -> None:
    client, options = ollama.Client(server.url), {"temperature": 0, "num_predict": 6}
    messages = [{"role": "user", "content": QUESTION, "images": [model / "a photo.png"]}]
    assert client.chat("seeing", messages, options=options).message.content == answer["text"]
    reply = client.generate("seeing", QUESTION, images=[PHOTO], options=options)
    assert (reply.response, reply.context) == (answer["text"], None)
    assert "vision" in (client.show("seeing").capabilities or [])
    for settings in {"context": [5]}, {"raw": True}:
        with pytest.raises(RuntimeError, match=r"gave 400.*(context|raw)"):
            server.post("/api/generate", model="seeing", prompt="Hi", images=[encoded(PHOTO)], **settings)


def test_tool_results(server: Server, client: openai.OpenAI, claude: anthropic.Anthropic) -> None:
    def replies(file: bytes) -> set[str | None]:
        question, url = {"role": "user", "content": "Look."}, data_url(file)
        call = {"id": "call00000", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "call00000", "content": asking(url)[0]["content"][:1]}
        chat: Any = [question, {"role": "assistant", "tool_calls": [call]}, result]
        items: Any = [
            question,
            {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": url}]},
        ]
        turns: Any = [
            question,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [block(file)]}]},
        ]
        calling = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}
        messages: Any = [question, calling, {"role": "tool", "images": [file]}]
        claudes: Any = claude.messages.create(model="seeing", messages=turns, max_tokens=6, extra_body=GREEDY)
        return {
            client.chat.completions.create(messages=chat, max_tokens=6, **GREEDY).choices[0].message.content,
            client.responses.create(input=items, max_output_tokens=6, **GREEDY).output_text,
            claudes.content[0].text,
            ollama.Client(server.url)
            .chat("seeing", messages, options={"temperature": 0, "num_predict": 6})
            .message.content,
        }

    (own,), (other,) = replies(PHOTO), replies(OTHER)
    assert own != other


def test_the_server_fetches_no_url_and_reads_no_path(
    client: openai.OpenAI, claude: anthropic.Anthropic, model: Path
) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        for source in url, f"file://{model}/other.png", f"{model}/other.png":
            with pytest.raises(openai.BadRequestError, match=r"messages\[0\].content\[0\] .*(fetches none|no path)"):
                client.chat.completions.create(messages=asking(source), **GREEDY)
        linked: Any = [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": url}}]}]
        with pytest.raises(anthropic.BadRequestError, match="fetches none"):
            claude.messages.create(model="seeing", messages=linked, max_tokens=1)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_body_holds_several_large_photos(client: openai.OpenAI) -> None:
    messages = asking(data_url(PHOTO + bytes(5 << 20))) * 4
    assert client.chat.completions.create(messages=messages, max_tokens=1, **GREEDY).choices


def test_adapters(kerf: Program, model: Path, answer: Any, tmp_path: Path) -> None:
    text, tower = "model.text_model.layers.0.self_attn.v_proj", "model.vision_model.encoder.layers.0.self_attn.v_proj"
    a, b = (np.random.default_rng(0).normal(size=shape).astype("f4") / 4 for shape in ((2, WIDTH), (WIDTH, 2)))

    def adapted(tower_scale: int) -> list[object]:
        factors = {f"{text}.lora_A": a, f"{text}.lora_B": b, f"{tower}.lora_A": a, f"{tower}.lora_B": b * tower_scale}
        named = {f"base_model.model.{name}.weight": values.copy() for name, values in factors.items()}
        save_file(named, tmp_path / "adapter_model.safetensors")
        (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 2}')
        return ["run", model, "--lora", tmp_path, "-p", QUESTION, *FLAGS]

    merged, image = write_seeing_model(tmp_path / "merged"), ("--image", model / "a photo.png")
    weights = load_file(merged / "model.safetensors")
    save_file(weights | {f"{text}.weight": weights[f"{text}.weight"] + b @ a}, merged / "model.safetensors")
    wanted = kerf.json("run", merged, *image, "-p", QUESTION, *FLAGS)["text"]
    assert kerf.json(*adapted(0), *image)["text"] == wanted != answer["text"]
    assert kerf.json(*adapted(1))["logits_hash"] == kerf.json(*adapted(0))["logits_hash"]
    assert "the adapter changes the vision tower" in kerf.refusal(*adapted(1), *image)


def test_bad_images_get_a_400(client: openai.OpenAI) -> None:
    cases = {
        "is a damaged PNG": asking(data_url(PHOTO[:999])),
        "has 60000 by 60000 pixels": asking(data_url(png(60000, 60000, 8, 0, b""))),
        r"messages\[2\].* Not enough": asking(data_url(png(9, 9, 8, 0, b""))) * 3,  # the newest is read first
        "is a GIF": asking(data_url(saved(shape("red"), "GIF"))),
        "the context holds 512": asking(data_url(png(9, 9, 8, 0, b""))) * 50,  # before any is decoded
    }
    for cause, messages in cases.items():
        with pytest.raises(openai.BadRequestError, match=cause):
            client.chat.completions.create(messages=messages, stream=True, **GREEDY)


def test_batches_and_receipts(kerf: Program, model: Path, answer: Any, tmp_path: Path) -> None:
    body = {"messages": asking(data_url(PHOTO)), "max_tokens": 6, "receipt": True, **GREEDY}
    line = json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": body})
    kerf("batch", model, "-", "--output", tmp_path / "results", "--threads", 1, stdin=line)
    served = (tmp_path / "results").read_text()
    assert json.loads(served)["response"]["body"]["choices"][0]["message"]["content"] == answer["text"]
    for reply in served, json.dumps(answer):
        assert "verified" in kerf("verify", model, "-", "--threads", 1, stdin=reply)
        forged = reply.replace(encoded(PHOTO), encoded(OTHER))
        assert "the model gives" in kerf.refusal("verify", model, "-", "--threads", 1, stdin=forged)


def test_the_layout_is_part_of_the_digest(kerf: Program, answer: Any, tmp_path: Path) -> None:
    def digest() -> str:
        return str(kerf.json("run", tmp_path, "-p", "Hi", *FLAGS)["model_digest"])

    write_seeing_model(tmp_path)
    assert digest() == answer["model_digest"]
    (tmp_path / "preprocessor_config.json").write_text('{"size": {"longest_edge": 64}, "resample": 2}')
    assert digest() != answer["model_digest"]
