"""Times `kerf serve` over HTTP. Run it as `python -m bench.serve`; flags that it does not know go to kerf."""

import argparse
import json
import random
import statistics
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from .load import Body, load
from .server import Server, serving

# No reply reaches its end, so that every run has the same length.
SCHEMA = {
    "type": "array",
    "minItems": 100,
    "items": {
        "type": "object",
        "properties": {"name": {"type": "string", "maxLength": 24}, "age": {"type": "integer"}},
        "required": ["name", "age"],
        "additionalProperties": False,
    },
}
Figures = dict[str, float]


def random_ids(count: int) -> list[int]:
    """No two prompts share a page, and every vocabulary has these ids."""
    return random.choices(range(256), k=count)


def decode_rate(times: list[float]) -> float:
    return (len(times) - 2) / (times[-1] - times[1])


def spread(name: str, seconds: list[float]) -> Figures:
    ordered = sorted(seconds)
    return {
        f"{name}_median_ms": 1e3 * statistics.median(ordered),
        f"{name}_p99_ms": 1e3 * ordered[len(ordered) * 99 // 100],
    }


@dataclass(frozen=True)
class Run:
    server: Server
    options: argparse.Namespace
    engine_flags: list[str]

    def request(self) -> Body:
        prompt = random_ids(self.options.prompt)
        return {"prompt": prompt, "max_tokens": self.options.generate, "ignore_eos": True, "temperature": 0}

    def reply(self, **body: Any) -> list[float]:
        return self.server.token_times(**self.request() | body)

    def bench_rate(self) -> float:
        options = self.options
        work = ["--prompt", 0, "--depth", options.prompt, "--generate", options.generate, "--repeat", 1]
        line = [options.kerf, "bench", options.model, "--json", *work, *self.engine_flags]
        return float(json.loads(subprocess.check_output(list(map(str, line))))["decode_tok_s"])

    def one_client(self) -> Figures:
        """The two take turns, so that drift favours neither. Each keeps its best."""
        rounds = [(self.bench_rate(), decode_rate(self.reply())) for _ in range(self.options.rounds)]
        bench, served = map(max, zip(*rounds, strict=True))
        return {"bench_decode_tok_s": bench, "decode_tok_s": served, "share_of_bench": served / bench}

    def clients(self, count: int) -> Figures:
        """Each sends a request a round. The rate is of output tokens, from the first request to the last token."""
        names = ("steps_total", "step_rows_total", "step_seconds_total")
        before = [self.server.metric(name) for name in names]
        replies = load(
            self.server.address, [[self.request() for _ in range(self.options.rounds)] for _ in range(count)]
        )
        steps, rows, busy = (self.server.metric(name) - old for name, old in zip(names, before, strict=True))
        seconds = max(times[-1] for times in replies) - min(times[0] for times in replies)
        return {
            "total_tok_s": sum(len(times) - 1 for times in replies) / seconds,
            "rows_a_step": rows / steps,
            "share_in_steps": busy / seconds,
            **spread("first_token", [times[1] - times[0] for times in replies]),
            **spread("between_tokens", [b - a for times in replies for a, b in pairwise(times[1:])]),
        }

    def prefix(self) -> Figures:
        prefix = random_ids(self.options.prefix)
        replies = [self.reply(prompt=prefix + random_ids(8), max_tokens=1) for _ in range(1 + self.options.rounds)]
        cold, *warm = (1e3 * (times[1] - times[0]) for times in replies)
        return {"cold_ms": cold, "warm_ms": statistics.median(warm), "gain": cold / statistics.median(warm)}

    def schema(self) -> Figures:
        shaped = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}, "ignore_eos": False}
        rounds = [
            [decode_rate(self.reply(temperature=1, seed=seed, **extra)) for extra in ({}, shaped)]
            for seed in range(self.options.rounds)
        ]
        free, bound = map(max, zip(*rounds, strict=True))
        return {"free_tok_s": free, "schema_tok_s": bound, "cost": 1 - bound / free}


def measure(run: Run) -> dict[str, Figures]:
    run.reply()
    figures = {f"{count} clients": run.clients(count) for count in run.options.clients}
    if run.options.only_clients:
        return figures
    alone = run.clients(1)
    for together in figures.values():
        together["times_one_client"] = together["total_tok_s"] / alone["total_tok_s"]
    figures = {"1 client": run.one_client() | alone} | figures
    if run.options.prefix:
        figures["repeated prefix"] = run.prefix()
    if not run.options.no_schema:
        figures["schema"] = run.schema()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), help="the program")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="as kerf takes it")
    parser.add_argument("--clients", type=int, nargs="+", default=[8], help="at once; each number is timed")
    parser.add_argument("--only-clients", action="store_true", help="time nothing else")
    parser.add_argument("--prompt", type=int, default=16, help="tokens a request")
    parser.add_argument("--generate", type=int, default=128, help="tokens a reply")
    parser.add_argument("--prefix", type=int, default=2000, help="tokens of the repeated prefix; 0 skips it")
    parser.add_argument("--no-schema", action="store_true", help="for a model with no tokenizer")
    parser.add_argument("--rounds", type=int, default=3, help="of each measurement")
    options, flags = parser.parse_known_args()
    with serving(options.kerf, options.model, *flags) as server:
        figures = measure(Run(server, options, flags))
    print(
        json.dumps(
            {name: {key: round(value, 3) for key, value in row.items()} for name, row in figures.items()}, indent=2
        )
    )


if __name__ == "__main__":
    main()
