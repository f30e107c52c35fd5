"""Many clients of a server at once. They share a few processes, so that a thousand cost less than the server does."""

import asyncio
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from .server import STREAMED, count_tokens

CLIENTS_A_PROCESS = 256
Body = dict[str, Any]


async def token_times(address: str, body: bytes) -> list[float]:
    """As Server.token_times."""
    times = [time.perf_counter()]
    host, port = address.rsplit(":", 1)
    reader, writer = await asyncio.open_connection(host, int(port))
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {len(body)}"
    writer.write(f"{head}\r\n\r\n".encode() + body)
    status = await reader.readline()
    if b" 200 " not in status:
        raise RuntimeError((status + await reader.read()).decode())
    rest = b""
    while data := await reader.read(1 << 16):
        *lines, rest = (rest + data).split(b"\n")
        times += [time.perf_counter()] * sum(map(count_tokens, lines))
    writer.close()
    return times


def run_clients(address: str, clients: list[list[bytes]]) -> list[list[float]]:
    async def client(bodies: list[bytes]) -> list[list[float]]:
        return [await token_times(address, body) for body in bodies]

    async def together() -> list[list[float]]:
        return [times for replies in await asyncio.gather(*map(client, clients)) for times in replies]

    return asyncio.run(together())


def load(address: str, clients: list[list[Body]]) -> list[list[float]]:
    """The token times of every reply. A client sends each of its requests when the one before has been answered."""
    encoded = [[json.dumps(body | STREAMED).encode() for body in bodies] for bodies in clients]
    count = min(-(-len(clients) // CLIENTS_A_PROCESS), os.cpu_count() or 1)
    with ProcessPoolExecutor(count) as pool:
        shares = pool.map(run_clients, [address] * count, [encoded[i::count] for i in range(count)])
        return [times for share in shares for times in share]
