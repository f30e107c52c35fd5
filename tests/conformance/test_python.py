"""The Python package, laid out as a wheel installs it, against the command line and transformers."""

import ctypes
import importlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pytest
from PIL import Image

from harness import BUILD, MINILM, RERANKER, ROOT, SMOLLM2, HubModel, Program, sentence_model, with_template
from pictures import data_url, orientation, photo, saved, shape
from seeing_model import write_seeing_model

if TYPE_CHECKING:
    from kerf import Model

QUESTION = [{"role": "user", "content": "Name a river."}]


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "python/kerf", folder / "kerf")
    for name in "kerf", "libkerf.so":
        shutil.copy(BUILD / name, folder / "kerf")
    return folder


@pytest.fixture(scope="module")
def package(site: Path) -> Iterator[Any]:
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("KERF_CACHE", str(site))
        yield importlib.import_module("kerf")


@pytest.fixture(scope="module")
def folder(hub_model: HubModel) -> Path:
    return hub_model(SMOLLM2)


@pytest.fixture(scope="module")
def model(package: Any, folder: Path) -> "Iterator[Model]":
    with package.Model(folder, device="cpu", quant="q8_0", max_sequences=4, max_queue=4, context=256) as opened:
        yield opened


def python(site: Path, *words: str) -> "subprocess.Popen[str]":
    environment = os.environ | {"PYTHONPATH": str(site), "KERF_CACHE": str(site)}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, *words], env=environment, stdout=pipe, stderr=pipe, text=True, cwd=site)


def test_structs_and_constants_are_the_headers(package: Any, tmp_path: Path) -> None:
    api = package._library
    facts = [f"{name} == {value}" for name, value in vars(api).items() if name.startswith("KERF_")]
    for name, struct in api.STRUCTS.items():
        for field, kind in struct._fields_:
            facts.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
            facts.append(f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}")
    facts += [f"KERF_GIVEN_{name.upper()} == {1 << bit}" for bit, name in enumerate(package._request.SAMPLING)]
    facts += [f"sizeof(kerf_part) == {ctypes.sizeof(api.Part)}"]
    source = tmp_path / "facts.c"
    source.write_text("#include <kerf/kerf.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts))
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}/include", source], check=True)


def test_replies_are_the_command_lines(kerf: Program, model: "Model", folder: Path) -> None:
    flags = "--device", "cpu", "--quant", "q8_0", "-n", 12, "--seed", 0, "--temperature", 0.8, "--top-k", 20
    raw = model.generate("Zürich is", max_tokens=12, seed=0, temperature=0.8, top_k=20, logits=True)
    chat = model.chat("Name a river.", max_tokens=12, seed=0, temperature=0.8, top_k=20, logits=True)
    for reply, prompt in (raw, ("--raw", "-p", "Zürich is")), (chat, ("-p", "Name a river.")):
        expected = kerf.json("run", folder, *flags, *prompt)
        for key in "text", "tokens", "prompt_tokens", "finish_reason", "seed", "logits_hash":
            assert getattr(reply, key) == expected[key]
        assert model.system_fingerprint == expected["system_fingerprint"]
        assert model.model_digest == expected["model_digest"]


def test_logits_and_scores_are_transformers(package: Any, folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    with package.Model(folder, device="cpu", quant="f32", kv_cache_dtype="f32") as exact:
        ids = exact.tokenize("The ferry leaves the north pier at seven.")
        logits, scores = exact.logits(np.array(ids)), exact.score(ids)
    with torch.no_grad():
        output = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(
            torch.tensor([ids]), labels=torch.tensor([ids])
        )
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, output.logits[0], atol=1e-3)
    np.testing.assert_allclose(
        scores.logprobs[1:], output.logits[0].log_softmax(1)[range(len(ids) - 1), ids[1:]], atol=1e-3
    )
    assert scores.perplexity == pytest.approx(float(output.loss.exp()), rel=1e-4)


def test_streams_batches_and_threads_agree(model: "Model") -> None:
    prompts: list[Any] = [QUESTION, *(f"{n} plus {n} is" for n in range(11))]  # more than the queue holds
    alone = [model.generate(prompt, max_tokens=4, seed=1, logits=True) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda prompt: model.generate(prompt, max_tokens=4, seed=1, logits=True), prompts))
    for together in model.batch(prompts, max_tokens=4, seed=1, logits=True), threaded:
        assert [np.asarray(reply.logits).tobytes() for reply in together] == [
            np.asarray(reply.logits).tobytes() for reply in alone
        ]
    *pieces, last = model.stream(QUESTION, max_tokens=4, seed=1)
    assert [piece.token for piece in pieces] == alone[0].tokens
    assert last.reply
    assert "".join(piece.text for piece in [*pieces, last]) == last.reply.text == alone[0].text


def test_choices_differ_and_each_replays_alone(model: "Model") -> None:
    settings: Any = {"max_tokens": 5, "temperature": 1.5}
    assert len({reply.seed for reply in model.generate("Once", n=2, max_tokens=1)}) == 1
    seed = 5
    choices = model.generate("Once", n=3, seed=seed, **settings)
    assert [(reply.seed, reply.choice) for reply in choices] == [(seed, 0), (seed, 1), (seed, 2)]
    assert model.generate("Once", seed=seed, choice=2, **settings).tokens == choices[2].tokens
    repeats = model.batch(["Once", "Twice", "Once"], seed=1, n=2, **settings)
    assert [reply.choice for reply in repeats] == [0, 1, 0, 1, 2, 3]
    assert len({reply.text for reply in repeats}) == 6
    assert [reply.text for reply in model.batch(["Once"] * 2, seed=1, choice=0, **settings)] == [repeats[0].text] * 2
    own = model.batch(["Once"] * 2, [{"max_tokens": 2}, {}], seed=1, **settings)
    assert [reply.tokens for reply in own] == [repeats[0].tokens[:2], repeats[0].tokens]


def test_a_prompt_fails_alone(package: Any, model: "Model", caplog: pytest.LogCaptureFixture) -> None:
    prompts: list[Any] = ["a", [5] * 300, [{"role": "user"}], "b"]
    replies = model.batch(prompts, max_tokens=1)
    assert [len(reply.tokens) for reply in replies] == [1, 0, 0, 1]
    assert replies[1].finish_reason == "error"
    assert "prompts[1] failed" in caplog.text
    for results in replies, model.score_batch(prompts):
        kinds = [result.error and type(result.error) for result in results]
        assert kinds == [None, package.ContextError, package.ArgumentError, None]
    with pytest.raises(package.ArgumentError, match="temperature"):
        model.batch(["a", "b"], temperature=-1)
    with pytest.raises(ValueError, match="settings for 1"):
        model.batch(["a", "b"], [{}])


def test_top_logprobs_are_the_highest_of_the_logits(model: "Model") -> None:
    reply = model.generate("The ferry leaves", max_tokens=2, top_logprobs=3, prompt_logprobs=True, logits=True, seed=1)
    logits = model.logits(reply.prompt_tokens + reply.tokens)[:-1]
    likeliest = np.argsort(-logits, 1, kind="stable")[:, :3]
    expected = np.take_along_axis(logits - np.log(np.exp(logits.astype(np.float64)).sum(1))[:, None], likeliest, 1)
    prompt: Any = reply.prompt_scores
    assert np.array_equal(np.asarray(reply.logits), logits[-2:])
    assert np.vstack([prompt.top_tokens, np.asarray(reply.top_tokens)]).tolist() == [[-1] * 3, *likeliest.tolist()]
    np.testing.assert_allclose(
        np.vstack([prompt.top_logprobs[1:], np.asarray(reply.top_logprobs)]), expected, atol=1e-4
    )
    piece = next(model.stream("The ferry leaves", top_logprobs=3, prompt_logprobs=True, seed=1))
    assert list(piece.top_logprobs or {}) == likeliest[-2].tolist()
    assert piece.logprob == np.asarray(reply.logprobs)[0]


def test_a_last_reply_scores_as_it_was_generated(package: Any, model: "Model", folder: Path, tmp_path: Path) -> None:
    reply = model.chat(QUESTION, regex="The Nile", temperature=0, logprobs=True)
    chats = [[*QUESTION, {"role": "assistant", "content": text}] for text in (reply.text, "A spoon")]
    said, other = model.score_batch(chats, last_reply=True)
    assert (said.prompt_tokens, said.tokens) == (reply.prompt_tokens, reply.tokens)
    assert said.logprobs.tobytes() == np.asarray(reply.logprobs).tobytes()
    assert other.logprobs.tobytes() == model.score(chats[1], last_reply=True).logprobs.tobytes()
    assert other.perplexity > said.perplexity
    with pytest.raises(ValueError, match="ends with the assistant's"):
        model.score(QUESTION, last_reply=True)
    (tmp_path / "t.jinja").write_text("{{ messages | length }}: {% for m in messages %}{{ m.content }} {% endfor %}")
    with (
        package.Model(folder, device="cpu", context=32, chat_template=tmp_path / "t.jinja") as rewriting,
        pytest.raises(package.UnsupportedError, match="rewrites earlier messages"),
    ):
        rewriting.score(chats[0], last_reply=True)


def test_the_servers_other_settings_work(model: "Model") -> None:
    assert model.generate("1, 2, 3,", temperature=0, stop="5", include_stop_str_in_output=True).text == " 4, 5"
    assert model.generate("a", allowed_tokens=[1], max_tokens=1, skip_special_tokens=False).text == "<|im_start|>"
    begun = [*QUESTION, {"role": "assistant", "content": "The river"}]
    first, same, other = (
        model.chat(begun, continue_final_message=True, max_tokens=1, temperature=0, cache_salt=salt) for salt in "aab"
    )
    assert model.detokenize(first.prompt_tokens).endswith("assistant\nThe river")
    assert first.text.startswith(" ")
    assert same.cached_tokens > other.cached_tokens == 0


def test_settings_reach_the_engine(model: "Model") -> None:
    assert model.generate("1, 2, 3,", temperature=0, stop="6", max_tokens=30).text == " 4, 5, "
    (comma,) = model.tokenize(",")
    reply = model.generate("Hello", logit_bias={comma: 100}, max_tokens=3, logprobs=True, logits=True)
    assert reply.text == model.detokenize(reply.tokens) == ",,,"
    logits = np.asarray(reply.logits, np.float64)
    np.testing.assert_allclose(np.asarray(reply.logprobs), logits[:, comma] - np.log(np.exp(logits).sum(1)), atol=1e-4)
    schema = {"properties": {"wet": {"type": "boolean"}}, "required": ["wet"]}
    assert isinstance(json.loads(model.chat("Is water wet?", schema=schema, max_tokens=40).text)["wet"], bool)


def test_tool_calls(package: Any, folder: Path, llama_cpp_source: Path, tmp_path: Path) -> None:
    template = (llama_cpp_source / "models/templates/Qwen-Qwen2.5-7B-Instruct.jinja").read_text()
    parameters = {"properties": {"room": {"enum": ["hall", "attic"]}}, "required": ["room"]}
    tools = [{"type": "function", "function": {"name": "light", "parameters": parameters}}]
    with package.Model(with_template(folder, tmp_path, template), quant="q8_0") as caller:
        (call,) = caller.chat("Light the attic.", tools=tools, tool_choice="light", max_tokens=99).tool_calls
        as_openai = {"type": "function", "function": {"name": "light"}}
        assert caller.chat("Hi", tools=tools, tool_choice=as_openai, max_tokens=99).tool_calls[0].name == "light"
        assert not caller.chat("Hi", tools=tools, tool_choice="none", max_tokens=2).tool_calls
    assert call.name == "light"
    assert json.loads(call.arguments)["room"] in ("hall", "attic")


@pytest.mark.parametrize(
    ("prompt", "settings", "kind", "words"),
    [
        ("a", {"temperature": -1}, "ArgumentError", "temperature"),
        ("a", {"max_tokens": 2**32 + 1}, "ArgumentError", "max_tokens is 4294967297"),
        ("a", {"max_tokens": 0}, "ArgumentError", "max_tokens"),
        ("a", {"seed": -1}, "ArgumentError", "seed is -1"),
        ("a", {"stop": "a\0b"}, "ArgumentError", "NUL"),
        ("a", {"schema": {"uniqueItems": True}}, "UnsupportedError", "uniqueItems"),
        ("", {}, "ArgumentError", "no tokens"),
        ([2**32 + 5], {}, "ArgumentError", "out of range"),
        ([99_999], {}, "ArgumentError", "99999"),
        ([5] * 300, {}, "ContextError", "300"),
    ],
)
def test_errors_are_exceptions(package: Any, model: "Model", prompt: Any, settings: Any, kind: str, words: str) -> None:
    with pytest.raises(getattr(package, kind), match=words):
        model.generate(prompt, **settings)


def test_mistakes_are_named(package: Any, model: "Model", folder: Path, tmp_path: Path) -> None:
    misspelled: Any = {"temprature": 0}
    with pytest.raises(TypeError, match="temprature"):
        model.generate("a", **misspelled)
    with pytest.raises(ValueError, match="no tools"):
        model.generate("a", tool_choice="required")
    with pytest.raises(ValueError, match="needs a conversation"):
        model.generate("a", chat_template_kwargs={"enable_thinking": False})
    with pytest.raises(TypeError, match="not one str"):
        model.batch("abc")
    for wrong, words in (QUESTION[0], "not dict"), (["a", "b"], "call batch"), (b"a", "not bytes"):
        with pytest.raises(TypeError, match=words):
            model.generate(cast(Any, wrong))
    with pytest.raises(TypeError, match="list of messages"):
        model.chat(cast(Any, [1, 2]))
    with pytest.raises(ValueError, match="tool_choice is"):
        model.generate("a", tool_choice={"name": "f"})
    with pytest.raises(ValueError, match="'no_such_lever'"):
        package.Model(folder, levers="no_such_lever")
    with pytest.raises(OSError, match="absent"):
        package.Model(tmp_path / "absent")


def test_closing_ends_what_is_running(package: Any, folder: Path) -> None:
    closing = package.Model(folder, quant="q8_0")
    stream = closing.stream("a", ignore_eos=True)
    next(stream)
    threading.Timer(0.2, closing.close).start()
    for use in (
        (lambda: closing.generate("b", ignore_eos=True)),
        (lambda: list(stream)),
        (lambda: closing.tokenize("c")),
    ):
        with pytest.raises(package.Error, match="closed"):
            use()


@pytest.mark.parametrize(
    "work", ["model.generate('a', ignore_eos=True, logits=True)", "list(model.stream('a', ignore_eos=True))"]
)
def test_ctrl_c_interrupts_and_leaves_the_model_usable(site: Path, folder: Path, work: str) -> None:
    program = f"""
import kerf, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
model = kerf.Model(sys.argv[1], quant="q8_0")
try:
    threading.Timer(0.3, print, ["busy"], {{"flush": True}}).start()
    {work}
except KeyboardInterrupt:
    print(model.generate("1, 2, 3,", temperature=0, max_tokens=2).text)
"""
    process = python(site, "-c", program, str(folder))
    try:
        assert process.stdout
        assert process.stdout.readline() == "busy\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == (" 4\n", "")
    finally:
        process.kill()


def test_a_forked_child_is_refused_and_can_leave(site: Path, folder: Path) -> None:
    program = """
import kerf, os, sys
model = kerf.Model(sys.argv[1], quant="q8_0", threads=2)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
try:
    model.generate("a", max_tokens=1)
except kerf.Error as error:
    print(error)
"""
    process = python(site, "-c", program, str(folder))
    assert "open it in each process" in process.communicate(timeout=60)[0]
    assert process.returncode == 0


def test_the_command_is_the_program(site: Path, package: Any) -> None:
    assert python(site, "-m", "kerf", "--version").communicate() == (f"kerf {package.__version__}\n", "")


@pytest.mark.usefixtures("folder")
def test_the_manuals_examples_run(site: Path) -> None:
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    process = python(site, "-c", "\n".join(examples))
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    assert "Paris" in output


def test_lists_of_tokens_shape_a_reply(model: "Model") -> None:
    free = model.generate("One, two,", max_tokens=6, temperature=0).tokens
    assert model.generate("One, two,", max_tokens=6, temperature=0, stop_tokens=[free[0]]).tokens == free[:1]
    longer = model.generate("One, two,", max_tokens=6, temperature=0, stop_tokens=[free[0]], min_tokens=2).tokens
    assert len(longer) > 2
    assert free[0] not in longer[:2]
    assert set(model.generate("One, two,", max_tokens=6, allowed_tokens=[500, 501]).tokens) <= {500, 501}


def test_a_regex_or_a_grammar_holds_the_text(model: "Model") -> None:
    assert re.fullmatch(r"[A-Z]\d{3}", model.chat("Name a road.", regex=r"[A-Z]\d{3}", seed=1).text)
    assert model.generate("Is it?", grammar='root ::= " yes" | " no"', seed=1).text in (" yes", " no")


def test_a_template_file_replaces_the_models_own(package: Any, model: "Model", folder: Path, tmp_path: Path) -> None:
    (tmp_path / "t.jinja").write_text("Q: {{ messages[0].content }}")
    with package.Model(folder, device="cpu", context=32, chat_template=tmp_path / "t.jinja") as other:
        assert other.chat("Hi", max_tokens=1).prompt_tokens == other.tokenize("Q: Hi")
        assert other.model_digest != model.model_digest


def test_a_suffix_makes_a_prompt_to_fill_in(package: Any, model: "Model", folder: Path, tmp_path: Path) -> None:
    with pytest.raises(package.UnsupportedError, match="fill-in-the-middle"):
        model.generate("a", suffix="b")
    with pytest.raises(package.ArgumentError, match="needs a text"):
        model.chat("a", suffix="b")
    marks = {"<jupyter_start>": "<fim_prefix>", "<jupyter_text>": "<fim_suffix>", "<jupyter_code>": "<fim_middle>"}
    for file in folder.iterdir():
        if file.suffix == ".safetensors":
            (tmp_path / file.name).symlink_to(file)
        elif file.suffix == ".json":
            (tmp_path / file.name).write_text(re.sub("|".join(marks), lambda old: marks[old[0]], file.read_text()))
    with package.Model(tmp_path, device="cpu", threads=1, context=32) as coder:
        (ending,) = coder.tokenize("<file_sep>")
        reply = coder.generate("def f(", suffix="): pass", logit_bias={ending: 100}, max_tokens=2)
        assert reply.prompt_tokens == coder.tokenize("<fim_prefix>def f(<fim_suffix>): pass<fim_middle>")
        assert (reply.tokens, reply.finish_reason) == ([ending], "stop")


def test_embeds_and_reranks_as_the_command_line_does(package: Any, kerf: Program) -> None:
    texts, folder = ["A loaf of bread.", "The ferry leaves at seven.", "a\0b"], sentence_model(MINILM)
    lines = kerf("embed", folder, "--prompt", "Q: ", stdin="\n".join(texts)).splitlines()
    wanted = np.array([json.loads(line)["embedding"] for line in lines], np.float32)
    with package.Model(folder, threads=1) as embedder:
        assert embedder.embed(iter(texts), prompt="Q: ").tobytes() == wanted.tobytes()
        assert embedder.embed([embedder.tokenize("Q: " + texts[0])]).tobytes() == wanted[0].tobytes()
        assert embedder.embed("word " * 300, truncate=True, dimensions=8).shape == (8,)
        assert embedder.embed([]).shape == (0, 384)
        with pytest.raises(package.ContextError, match="input 1"):
            embedder.embed(["word", "word " * 300])
        with pytest.raises(package.UnsupportedError, match="embedding model"):
            embedder.generate("Hello")
    with pytest.raises(package.Error, match="closed"):
        embedder.embed(texts)
    with package.Model(sentence_model(RERANKER), threads=1) as reranker:
        ranking = reranker.rerank("When does the ferry leave?", texts)
    assert ranking.order[0] == ranking.scores.argmax() == ranking.logits.argmax() == 1


def test_images(package: Any, kerf: Program, tmp_path: Path) -> None:
    folder, picture, path = write_seeing_model(tmp_path), photo(96, 64), tmp_path / "photo.png"
    path.write_bytes(saved(picture))
    wanted = kerf.json("run", folder, "--image", path, "-p", "What?", "--temperature", 0, "-n", 4, "--threads", 1)
    turned = Image.open(io.BytesIO(saved(picture.transpose(Image.Transpose.ROTATE_90), exif=orientation(6))))

    def asking(image: object) -> Any:
        return [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": "What?"}]}]

    with package.Model(folder, device="cpu", threads=1) as model:
        settings = {"temperature": 0, "max_tokens": 4, "logits": True}
        for image in path, str(path), path.read_bytes(), data_url(saved(picture)), picture, turned:
            assert model.chat("What?", images=[image], **settings).logits_hash == wanted["logits_hash"]
        own, other, bad = model.batch([asking(path), asking(shape("red")), asking(b"GIF89a")], **settings)
        assert own.logits_hash == wanted["logits_hash"] != other.logits_hash
        assert "is a GIF" in str(bad.error)
        assert np.array_equal(model.logits(asking(path))[-1], own.logits[0])
        answered = [[*asking(image), {"role": "assistant", "content": "A cat."}] for image in (path, shape("red"))]
        assert len({scores.perplexity for scores in model.score_batch(answered, last_reply=True)}) == 2
        with pytest.raises(package.ArgumentError, match="reads no path"):
            model.chat(asking(str(path)))
        with pytest.raises(package.FileError, match="cannot read"):
            model.chat("What?", images=[tmp_path / "none"])
