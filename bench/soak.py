"""Sends many requests to several models that cannot all be loaded at once. Each reply must equal that model's alone,
and the server's memory must not grow. Run it as `python -m bench.soak A B C`; flags that it does not know go to kerf.
"""

import argparse
import json
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .server import Server, serving

SEEDS, PARTS, MOST_GROWTH = 16, 10, 0.05


def ask(server: Server, model: str, seed: int) -> Any:
    prompt = random.Random(seed).choices(range(256), k=1 + seed)
    reply = server.post("/v1/completions", model=model, prompt=prompt, seed=seed, max_tokens=4, logprobs=0)
    return [reply[key] for key in ("model_digest", "system_fingerprint", "choices")]


def settled_mib(server: Server, models: list[str]) -> float:
    """The resident memory after asking each model in turn, which leaves the same ones loaded every time."""
    for model in models:
        ask(server, model, 0)
    resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert resident
    return round(int(resident[1]) / 1024, 1)


def draw_requests(models: list[str], count: int, stay: float) -> list[tuple[str, int]]:
    """A request names the model of the one before it with the chance `stay`."""
    dice, model, requests = random.Random(1), models[0], []
    for _ in range(count):
        model = model if dice.random() < stay else dice.choice(models)
        requests.append((model, dice.randrange(SEEDS)))
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("models", nargs="+", help="as kerf takes them")
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), help="the program")
    parser.add_argument("--requests", type=int, default=10000, help="in all")
    parser.add_argument("--clients", type=int, default=8, help="at once")
    parser.add_argument("--stay", type=float, default=0.9, help="the chance that a request names the last one's model")
    options, flags = parser.parse_known_args()
    models = options.models
    alone: dict[tuple[str, int], Any] = {}
    for model in models:
        with serving(options.kerf, model, *flags) as server:
            alone |= {(model, seed): ask(server, model, seed) for seed in range(SEEDS)}

    requests, wrong, resident = draw_requests(models, options.requests, options.stay), 0, []
    with (
        serving(options.kerf, *models, "--max-models", len(models) - 1, *flags) as server,
        ThreadPoolExecutor(options.clients) as pool,
    ):
        for part in range(PARTS):
            some = requests[part * len(requests) // PARTS : (part + 1) * len(requests) // PARTS]
            wrong += sum(pool.map(lambda request: ask(server, *request) != alone[request], some))
            resident.append(settled_mib(server, models))
        loads = sum(server.metric(f"model_loads_total{{model={json.dumps(model)}}}") for model in models)
    print(json.dumps({"requests": len(requests), "wrong": wrong, "loads": int(loads), "resident_mib": resident}))
    if wrong or min(resident[-3:]) > (1 + MOST_GROWTH) * max(resident[:3]):
        sys.exit("replies differ" if wrong else "the memory grows")


if __name__ == "__main__":
    main()
