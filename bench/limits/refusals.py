"""Input just past each limit of docs/limits.md, and the words that its refusal must have."""

import re
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from .fixture import CONFIG, ENGINE, MIB, Content, Fixture, Outcome, byte_vocabulary, encoded, tokenizer

VALUES = 1 << 21
LONG_MESSAGE = {"role": "user", "content": "a b " * 4000}
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}
RULE = """[[rule]]
id = "{id}"
pattern = [{pattern}]
kernels = ["linear"]
emitter = "linear"
repeat = "once"
rows = [1, {rows}]
modes = ["decode", "multi_seq", "prefill", "verify", "verify_batch"]
numerics = "bit_identical"
microtest = "none"
priority = 500
cite = "none"
"""
CIRCUIT = 'schema = 1\nname = "mine"\nextends = "llama"\nmodel_types = ["llama"]\n'

Job = Callable[[Fixture], Outcome]
Lazy = Callable[[], Content]  # Large input is made only when its case runs.


@dataclass(frozen=True)
class Refusal:
    name: str
    words: object
    job: Job

    def is_met_by(self, outcome: Outcome) -> bool:
        is_named = re.search(rf"\b{self.words}\b", outcome.message) is not None
        return is_named and outcome.status in (1, 2, 400, 413, 429)


def items(item: str, count: int) -> str:
    return f"[{(item + ',') * (count - 1)}{item}]"


def holding(item: str, count: int) -> Lazy:
    return lambda: f'{{"x":{items(item, count)}}}'


def nested(depth: int) -> str:
    return '{"items":' * depth + "1" + "}" * depth


def file(
    name: str, content: Content | Lazy, *words: object, size: int | None = None, stdin: Content | None = None
) -> Job:
    """Runs a command once that file is in the model's folder. By default it answers a chat."""

    def job(fixture: Fixture) -> Outcome:
        if name.endswith("index.json"):
            (fixture.folder / "model.safetensors").unlink()
        fixture.write(name, content() if callable(content) else content, size)
        return fixture.run(*(words or ("run", ".", "-p", "Hi", "-n", 1, *ENGINE)), stdin=stdin)

    return job


def command(*words: object) -> Job:
    return lambda fixture: fixture.run(*words)


def config(**members: Any) -> Job:
    return file("config.json", CONFIG | {"vocab_size": 288} | members, "plan", "config.json", *ENGINE)


def header(content: Lazy) -> Job:
    return file("model.safetensors", lambda: sized(encoded(content())))


def sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def gguf(body: Lazy, pairs: int = 1, tensors: int = 0) -> Job:
    head = b"GGUF" + struct.pack("<IQQ", 3, tensors, pairs)
    return file("m.gguf", lambda: head + encoded(body()), "plan", "m.gguf")


def gguf_tensors(count: int) -> bytes:
    return b"".join(sized(b"%d" % i) + struct.pack("<IIQ", 0, 0, 32 * i) for i in range(count))


def shards(fixture: Fixture) -> Outcome:
    for i in range(4097):
        fixture.write(str(i), sized(b"{}"))
    return file("model.safetensors.index.json", {"weight_map": {str(i): str(i) for i in range(4097)}})(fixture)


def hub(page: Lazy) -> Job:
    """Pulls from a mock whose list of files never ends."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = encoded(page() if "/tree/" in self.path else {"sha": "0" * 40})
            self.send_response(200)
            self.send_header("Link", '</?more>; rel="next"')
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    def job(fixture: Fixture) -> Outcome:
        with HTTPServer(("127.0.0.1", 0), Handler) as mock:
            threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
            place = {"HF_ENDPOINT": f"http://127.0.0.1:{mock.server_port}", "HF_HUB_CACHE": str(fixture.folder / "hub")}
            outcome = fixture.run("pull", "a/b", HF_HUB_OFFLINE="0", HF_TOKEN="none", no_proxy="*", **place)
            mock.shutdown()
        return outcome

    return job


def tokenizer_with(stdin: Content | None = None, **members: Any) -> Job:
    return file("tokenizer.json", tokenizer(**members), "tokenize", ".", stdin=stdin or "Hi")


def vocabulary(**tokens: int) -> Job:
    return tokenizer_with(model={"type": "BPE", "vocab": byte_vocabulary() | tokens, "merges": []})


def split_on(pattern: str, stdin: str | None = None) -> Job:
    return tokenizer_with(stdin, pre_tokenizer={"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"})


def template(text: str) -> Job:
    return file("chat_template.jinja", text)


def rules(text: str = RULE, size: int | None = None, **fields: object) -> Job:
    text = text.format_map({"id": "mine", "pattern": '{op = "linear"}', "rows": 8} | fields)
    return file("rules.toml", "schema = 1\n" + text, "plan", ".", "--rules", "rules.toml", *ENGINE, size=size)


def circuit(text: str, layers: int = 1, size: int | None = None) -> Job:
    def job(fixture: Fixture) -> Outcome:
        fixture.write_model(num_hidden_layers=layers)
        fixture.write("circuit.toml", CIRCUIT + text, size)
        return fixture.run("plan", "config.json", "--circuit", "circuit.toml", *ENGINE)

    return job


def scalings(count: int, factor: str = "2") -> str:
    """Adds so many nodes to each layer."""
    inputs = ["x", *(f"n{i}" for i in range(count - 1))]
    nodes = "".join(
        f'{{id = "n{i}", op = "scale", inputs = "{name}", params.scale = "{factor}"}},\n'
        for i, name in enumerate(inputs)
    )
    return f'[blocks.attention]\nthen = "more"\n[blocks.more]\nnodes = [{nodes}]\n'


def schema(content: Content | Lazy, size: int | None = None) -> Job:
    return file("schema.json", content, "run", ".", "-p", "Hi", "--schema", "schema.json", *ENGINE, size=size)


def grammar(text: str) -> Job:
    return file("g.gbnf", text, "run", ".", "-p", "Hi", "--grammar", "g.gbnf", *ENGINE)


def references(count: int) -> dict[str, Any]:
    targets = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(count)}
    return {"$defs": targets | {str(count): {}}, "$ref": "#/$defs/0"}


def post(body: Content | Lazy, *flags: object, path: str = "/v1/chat/completions") -> Job:
    return lambda fixture: fixture.post(path, body() if callable(body) else body, *flags)


def tools(count: int, **function: str) -> Job:
    def body() -> Content:
        return HELLO | {"tools": [{"type": "function", "function": {"name": f"f{i}"} | function} for i in range(count)]}

    return post(body)


def calls(count: int, arguments: Lazy) -> Lazy:
    def body() -> Content:
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments()}}
        return {"messages": [{"role": "assistant", "tool_calls": [call] * count}]}

    return body


ARRAY = struct.pack("<I", 9)
MERGE = '"a b"'
REPLACE = {"type": "Replace", "pattern": {"String": "a"}, "content": "b" * 20}
LOOPS = (
    "{% set n = namespace(x=0) %}{% for a in range(100000) %}{% for b in range(100000) %}BODY{% endfor %}{% endfor %}"
)
DOUBLING = {"anyOf": [{"minimum": 0}, {"maximum": 9}]}
REFUSALS = [
    Refusal("config: size", 4 * MIB, file("config.json", "", size=4 * MIB + 1)),
    Refusal("config: nesting", 128, file("config.json", nested(129))),
    Refusal("generation config: size", 4 * MIB, file("generation_config.json", "", size=4 * MIB + 1)),
    Refusal("end tokens", 256, file("generation_config.json", {"eos_token_id": list(range(257))})),
    Refusal("safetensors header: size", 32 * MIB, header(lambda: "{}".ljust(32 * MIB + 1))),
    Refusal("safetensors header: values", VALUES, header(holding("0", VALUES))),
    Refusal("safetensors header: 32 MiB of objects", VALUES, header(holding("{}", 32 * MIB // 3 - 9))),
    Refusal("shard index: size", 32 * MIB, file("model.safetensors.index.json", "", size=32 * MIB + 1)),
    Refusal("shards", 4096, shards),
    Refusal("GGUF: name", 1024, gguf(lambda: sized(b"k" * 1025))),
    Refusal("GGUF: string", 64 * MIB, gguf(lambda: sized(b"k") + struct.pack("<IQ", 8, 64 * MIB + 1))),
    Refusal("GGUF: array", 1 << 24, gguf(lambda: sized(b"k") + ARRAY + struct.pack("<IQ", 0, 2**24 + 1))),
    Refusal("GGUF: nesting", "limit of 8", gguf(lambda: sized(b"k") + ARRAY + struct.pack("<IQ", 9, 1) * 10)),
    Refusal("GGUF: values", MIB, gguf(lambda: sized(b"k") + ARRAY + struct.pack("<IQ", 0, MIB) + bytes(MIB))),
    Refusal("GGUF: parts", 4096, gguf(lambda: sized(b"split.count") + struct.pack("<II", 4, 4097))),
    Refusal("GGUF: tensors", 1 << 19, gguf(lambda: gguf_tensors(2**19 + 1), pairs=0, tensors=2**19 + 1)),
    Refusal("hub: pages", "100 pages", hub(lambda: "[]")),
    Refusal("hub: bytes", 32 * MIB, hub(lambda: "[]".ljust(MIB))),
    Refusal("hub: objects", VALUES, hub(lambda: items("{}", 30000))),
    Refusal("layers", 1024, config(num_hidden_layers=1025)),
    Refusal("width", 1 << 21, config(intermediate_size=2**21 + 32)),
    Refusal("vocabulary", 1 << 21, config(vocab_size=2**21 + 1)),
    Refusal("head_dim", 512, config(head_dim=544)),
    Refusal("experts", 1024, config(model_type="mixtral", num_key_value_heads=1, num_local_experts=1025)),
    Refusal("tokenizer: size", 256 * MIB, file("tokenizer.json", "{", size=256 * MIB + 1)),
    Refusal("tokenizer: nesting", 128, file("tokenizer.json", nested(129))),
    Refusal("tokenizer: objects", VALUES, file("tokenizer.json", holding("{}", VALUES + 1))),
    Refusal("tokenizer: values", VALUES, file("tokenizer.json", holding("0", VALUES))),
    Refusal("tokenizer: ids", 2**22 - 1, vocabulary(far=1 << 22)),
    Refusal(
        "tokenizer: merges",
        1 << 22,
        file("tokenizer.json", lambda: f'{{"model":{{"merges":{items(MERGE, 2**22 + 1)}}}}}'),
    ),
    Refusal("tokenizer: a token", 16384, vocabulary(**{"a" * 16385: 257})),
    Refusal("tokenizer: an added token", 1024, tokenizer_with(added_tokens=[{"id": 256, "content": "a" * 1025}])),
    Refusal("tokenizer: a pattern", 16384, split_on("a" * 16385)),
    Refusal("tokenizer: backtracking", 512, split_on("(a|aa)+b", "a" * 4000)),
    Refusal("tokenizer: stages", 32, tokenizer_with(normalizer={"type": "Sequence", "normalizers": [REPLACE] * 33})),
    Refusal("tokenizer: growth", "16 times", tokenizer_with("a" * 10000, normalizer=REPLACE)),
    Refusal("tokenizer config: size", 64 * MIB, file("tokenizer_config.json", "", size=64 * MIB + 1)),
    Refusal("tokenizer config: 64 MiB of objects", VALUES, file("tokenizer_config.json", holding("{}", 21 * MIB))),
    Refusal("template: size", MIB, file("chat_template.jinja", "", size=MIB + 1)),
    Refusal("template: nesting", 100, template("{% if 1 %}" * 101 + "{% endif %}" * 101)),
    Refusal("template: depth", 600, template("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}")),
    Refusal("template: steps", "steps", template(LOOPS.replace("BODY", "{% set n.x = n.x + 1 %}"))),
    Refusal("template: steps of an empty loop", "steps", template(LOOPS.replace("BODY", ""))),
    Refusal("template: length", 1 << 24, template("{{ 'a' * (2 ** 24 + 1) }}")),
    Refusal("template: range", 100000, template("{{ range(100001) }}")),
    Refusal("template: memory", "MiB", template(LOOPS.replace("BODY", "{% set n.x = 'abcdefgh' * 100000 %}"))),
    Refusal("rules: size", 4 * MIB, rules(size=4 * MIB + 1)),
    Refusal("rules: nesting", 32, rules("a = " + "[" * 33 + "]" * 33)),
    Refusal("rules: dots", 256, rules("a." * 257 + "a = 1")),
    Refusal("rules: a pattern", 16, rules(pattern='{op = "linear"},' * 17)),
    Refusal("rules: a list", 64, rules(RULE + "requires = " + items('"a"', 65))),
    Refusal("rules: a name", 64, rules(id="a" * 65)),
    Refusal("rules: a bound", MIB, rules(rows=MIB + 1)),
    Refusal("circuit: size", 4 * MIB, circuit("", size=4 * MIB + 1)),
    Refusal("circuit: items", 256, circuit(scalings(257))),
    Refusal("circuit: nodes", 65536, circuit(scalings(65), layers=1024)),
    Refusal("circuit: an expression", 1024, circuit(scalings(1, "1+" * 512 + "1"))),
    Refusal("circuit: nesting", 64, circuit(scalings(1, "(" * 65 + "1" + ")" * 65))),
    Refusal("circuit: evaluation", 2 * MIB, circuit(scalings(3, "1+" * 500 + "1"), layers=1024)),
    Refusal("schema: size", MIB, schema("{}".ljust(MIB + 1))),
    Refusal("schema: nesting", 128, schema(nested(129))),
    Refusal("schema: references", 512, schema(references(513))),
    Refusal(
        "schema: states",
        f"{MIB} states",
        schema({"prefixItems": [{"pattern": f"^.{{{9000 + i}}}$"} for i in range(9)]}),
    ),
    Refusal("schema: steps", f"{8 * MIB} steps", schema({"allOf": [*[DOUBLING] * 40, {"type": "null"}]})),
    Refusal("schema: a pattern's states", "65536 states", schema({"pattern": "^a{70000}$"})),
    Refusal("schema: patterns of keys", 64, schema({"patternProperties": {f"^{i}$": {} for i in range(65)}})),
    Refusal("grammar: size", MIB, grammar("root ::= .".ljust(MIB + 1))),
    Refusal("grammar: nesting", 128, grammar("root ::= " + "(" * 129)),
    Refusal("grammar: a count", 1000000, grammar("root ::= .{1000001}")),
    Refusal("grammar: readings", 131072, grammar('root ::= ("a"?){500000}')),
    Refusal("report: size", 64 * MIB, file("r.json", "", "tune", ".", "--read-report", "r.json", size=64 * MIB + 1)),
    Refusal("bundle: size", 1 << 30, file("b", b"SQLite format 3\0", "bundle", "show", "b", size=2**30 + 1)),
    Refusal("stdin: size", 32 * MIB, file("stdin", "", "tokenize", ".", size=32 * MIB + 1)),
    Refusal("stdin: a line of a chat", 32 * MIB, file("stdin", "", "run", ".", "--chat", *ENGINE, size=32 * MIB + 1)),
    Refusal("stdin: text", 16 * MIB, file("stdin", "", "tokenize", ".", size=16 * MIB + 1)),
    Refusal("stdin: a word", 8 * MIB, file("stdin", lambda: "a" * (8 * MIB + 1), "tokenize", ".")),
    Refusal("stdin: a message", 16 * MIB, file("stdin", lambda: "a" * (16 * MIB + 1), "run", ".")),
    Refusal("stdin: a message of 30 MiB", 16 * MIB, file("stdin", lambda: "a" * (30 * MIB), "run", ".")),
    Refusal("stdin: ids", VALUES, file("stdin", lambda: items("1", VALUES + 1), "score", ".", "--ids")),
    Refusal("stdin: a chat's objects", VALUES, file("stdin", holding("{}", 10 * MIB), "tokenize", ".", "--chat")),
    Refusal("stdin: context", 4096, file("stdin", "a" * 4097, "run", ".", "--raw", *ENGINE)),
    Refusal("stdin: far past the context", 4096, file("stdin", lambda: "a b " * (4 * MIB - 99), "run", ".", *ENGINE)),
    Refusal("stdin: far too much to score", 4096, file("stdin", lambda: "a b " * (4 * MIB), "score", ".", *ENGINE)),
    Refusal("flags", 256, command("run", ".", *["--verbose"] * 257)),
    Refusal("--threads", 1024, command("run", ".", "--threads", 1025)),
    Refusal("--chunk", 8192, command("run", ".", "--chunk", 8193)),
    Refusal("--draft-length", 15, command("run", ".", "--draft-length", 16)),
    Refusal("--max-sequences", 1024, command("serve", ".", "--max-sequences", 1025)),
    Refusal("--ranks", 64, command("plan", ".", "--ranks", 65)),
    Refusal("request: size", 64 * MIB, post(lambda: "{}".ljust(64 * MIB + 1))),
    Refusal("request: nesting", 128, post(nested(129))),
    Refusal("request: objects", VALUES, post(holding("{}", VALUES))),
    Refusal("request: keys", VALUES, post(lambda: "{" + '"":0,' * VALUES + '"":0}')),
    Refusal("request: values", VALUES, post(holding("0", VALUES))),
    Refusal("request: a word", 8 * MIB, post(lambda: {"prompt": "a" * (16 * MIB - 20)}, path="/tokenize")),
    Refusal("request: objects in arguments", VALUES, post(calls(50, holding("{}", 100000)))),
    Refusal("request: context", 4096, post({"prompt": "a" * 4097}, path="/v1/completions")),
    Refusal("request: far past the context", 4096, post(lambda: {"messages": [LONG_MESSAGE] * 1000})),
    Refusal("request: prompts", 1024, post({"prompt": ["a"] * 1025}, path="/v1/completions")),
    Refusal("request: n", 128, post(HELLO | {"n": 129})),
    Refusal("request: memory", 4 * MIB, post(lambda: "{}".ljust(5 * MIB), "--request-memory-mib", 16)),
    Refusal("request: top_logprobs", 20, post(HELLO | {"logprobs": True, "top_logprobs": 21})),
    Refusal("request: stop strings", 256, post(HELLO | {"stop": ["a"] * 257})),
    Refusal("request: a stop string", 4096, post(HELLO | {"stop": "a" * 4097})),
    Refusal("request: tools", 2048, tools(2049)),
    Refusal("request: size of tools", 4 * MIB, tools(1, description="a" * 4 * MIB)),
    Refusal("request: a tool's name", 256, tools(1, name="a" * 257)),
]
