"""Writes a tiny model, and runs kerf on it under a memory cap. It needs GNU time and util-linux's prlimit."""

import http.client
import json
import math
import os
import signal
import struct
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..server import TIMEOUT_SECONDS, listening

MEMORY_CAP = 10**9
MIB = 1 << 20
WIDTH = 32
CONFIG = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1}
CONFIG |= {"num_attention_heads": 1, "max_position_embeddings": 4096, "tie_word_embeddings": True}
TEMPLATE = """{% if tools %}Write <tool_call>{"name": NAME, "arguments": OBJECT}</tool_call> to call one of:
{% for tool in tools %}{{ tool | tojson + '\\n' }}{% endfor %}{% endif %}
{% for message in messages %}{{ message.role + ': ' + message.content + '\\n' }}{% endfor %}"""
ENGINE = ("--device", "cpu", "--threads", 1, "--kv-memory", 64)

Content = bytes | str | dict[str, Any] | list[Any]


def encoded(content: Content) -> bytes:
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content, separators=(",", ":"))).encode()


def byte_vocabulary() -> dict[str, int]:
    moved = iter(range(256, 512))
    return {chr(byte if 32 < byte < 127 or 160 < byte != 173 else next(moved)): byte for byte in range(256)}


def tokenizer(**members: Any) -> dict[str, Any]:
    stage = {"type": "ByteLevel", "add_prefix_space": False}
    end = {"id": 256, "content": "<|end|>", "special": True}
    model = {"type": "BPE", "vocab": byte_vocabulary(), "merges": []}
    return {"added_tokens": [end], "pre_tokenizer": stage, "decoder": stage, "model": model} | members


@dataclass(frozen=True)
class Outcome:
    status: int  # The exit status, or HTTP's.
    message: str
    seconds: float  # Of CPU time, in the whole process.
    peak_bytes: int


@dataclass(frozen=True)
class Fixture:
    program: Path
    folder: Path

    def write(self, name: str, content: Content, size: int | None = None) -> Path:
        """Zeros, which take no disk, follow the content up to `size`."""
        path = self.folder / name
        path.write_bytes(encoded(content))
        if size:
            os.truncate(path, size)
        return path

    def write_model(self, vocabulary: int = 288, **config: Any) -> None:
        """One layer of zeros, so that all tokens are equally likely and a step costs next to nothing."""
        products = [f"self_attn.{name}" for name in "qkvo"] + [f"mlp.{name}" for name in ("gate", "up", "down")]
        shapes = {f"layers.0.{name}_proj": [WIDTH, WIDTH] for name in products}
        shapes |= {name: [WIDTH] for name in ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm")}
        shapes["embed_tokens"] = [vocabulary, WIDTH]
        header, end = {}, 0
        for name, shape in shapes.items():
            start, end = end, end + 2 * math.prod(shape)
            header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        text = encoded(header)
        self.write("model.safetensors", struct.pack("<Q", len(text)) + text, 8 + len(text) + end)
        self.write("config.json", CONFIG | {"vocab_size": vocabulary} | config)
        self.write("tokenizer.json", tokenizer())
        self.write("tokenizer_config.json", {"eos_token": "<|end|>"})
        self.write("chat_template.jinja", TEMPLATE)

    def start(self, *words: object, **environment: str) -> subprocess.Popen[str]:
        """The cap counts all writable memory, touched or not, and leaves out files that are mapped to be read."""
        line = ["prlimit", f"--data={MEMORY_CAP}", "time", "-qo", "usage", "-f", "%U %S %M", self.program.resolve()]
        (self.folder / "stdin").touch()
        with (self.folder / "stdin").open("rb") as stdin:
            return subprocess.Popen(
                list(map(str, [*line, *words])),
                cwd=self.folder,
                env=os.environ | {"KERF_CACHE": str(self.folder / "cache")} | environment,
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                process_group=0,
            )

    def finish(self, process: subprocess.Popen[str]) -> Outcome:
        log = process.communicate(timeout=TIMEOUT_SECONDS)[1].strip()
        user, system, kib = (self.folder / "usage").read_text().split()
        message = next((line for line in log.splitlines() if line.startswith("kerf")), log)
        return Outcome(process.returncode, message, float(user) + float(system), int(kib) * 1024)

    def run(self, *words: object, stdin: Content | None = None, **environment: str) -> Outcome:
        if stdin is not None:
            self.write("stdin", stdin)
        return self.finish(self.start(*words, **environment))

    def post(self, path: str, body: Content, *flags: object) -> Outcome:
        """One request to a server of its own, whose start and end count too."""
        process = self.start("serve", ".", "--port", 0, *ENGINE, *flags)
        assert process.stderr
        address = listening(process.stderr).address
        try:
            with closing(http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)) as connection:
                with suppress(ConnectionError):  # A refusal may come before the whole request is sent.
                    connection.request("POST", path, encoded(body))
                response = connection.getresponse()
                reply = response.read().decode()
        finally:
            os.killpg(process.pid, signal.SIGINT)  # time ignores it, and waits.
        message = json.loads(reply)["error"]["message"] if reply.startswith('{"error"') else reply[:200]
        return replace(self.finish(process), status=response.status, message=message)
