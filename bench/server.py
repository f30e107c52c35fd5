"""Runs `kerf serve`, and talks to it with the standard library alone."""

import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 600
READY = "Listening on http://"
TOKEN_IDS = re.compile(rb'"token_ids":\[([^\]]+)\]')
STREAMED = {"stream": True, "return_token_ids": True}


def count_tokens(line: bytes) -> int:
    """In a line of a streamed text completion."""
    if line.startswith(b'data: {"error"'):
        raise RuntimeError(line.decode())
    ids = TOKEN_IDS.search(line)
    return len(ids[1].split(b",")) if ids else 0


@dataclass(frozen=True)
class Server:
    address: str
    pid: int = 0

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    @contextmanager
    def open(self, path: str, body: dict[str, Any] | None = None) -> Iterator[http.client.HTTPResponse]:
        with closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{path} gave {response.status}: {response.read().decode()}")
            yield response

    def post(self, path: str, **body: Any) -> Any:
        with self.open(path, body) as response:
            return json.load(response)

    def token_times(self, **body: Any) -> list[float]:
        """When a text completion was asked for, and then when each of its tokens came."""
        times = [time.perf_counter()]
        with self.open("/v1/completions", body | STREAMED) as response:
            for line in response:
                times += [time.perf_counter()] * count_tokens(line)
        return times

    def metric(self, name: str) -> float:
        with self.open("/metrics") as response:
            lines = response.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"kerf_{name} "))


def listening(log: Iterable[str]) -> Server:
    """Reads a server's log up to the line that gives its address."""
    said = ""
    for line in log:
        if line.startswith(READY):
            return Server(line.removeprefix(READY).strip())
        said += line
    raise RuntimeError(f"kerf serve did not start: {said}")


@contextmanager
def serving(program: Path, model: Path | str, *flags: object, store: Path | None = None) -> Iterator[Server]:
    """The server, on a free port of this machine. It must end cleanly."""
    line = [program, "serve", model, "--port", 0, *flags]
    environment = os.environ | ({"KERF_CACHE": str(store)} if store else {})
    process = subprocess.Popen(list(map(str, line)), stderr=subprocess.PIPE, text=True, env=environment)
    with process, ThreadPoolExecutor(1) as reader:
        assert process.stderr
        try:
            server = listening(process.stderr)
            log = reader.submit(process.stderr.read)  # It logs each request, and a full pipe would stall it.
            yield Server(server.address, process.pid)
        finally:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"kerf serve ended with status {process.returncode}: {log.result()}")
