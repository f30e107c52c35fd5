"""The measurements, each a result for the report."""

import json
import os
import statistics
import subprocess
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from . import llama_peer, peers
from .models import Model
from .report import Result
from .work import Rates, Work

SPEED = Work(prompt=512, generate=32)
DEPTH = replace(SPEED, depth=4096)
BATCH = Work(prompt=0, generate=32, depth=128, batch=8)
START_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START_REPEATS = 5
KERF_SERIES = {"prompt": "prefill_samples", "decode": "decode_samples"}


@dataclass(frozen=True)
class Bench:
    program: Path
    store: Path
    threads: int
    rounds: int
    peers: list[str]  # Beside llama.cpp.

    def kerf(self, command: str, model: Path | str, *flags: object) -> Any:
        line = [self.program, command, model, "--device", "cpu", "--threads", self.threads, "--json", *flags]
        environment = os.environ | {"KERF_CACHE": str(self.store)}
        result = subprocess.run(list(map(str, line)), input="", capture_output=True, text=True, env=environment)
        if result.returncode:
            raise RuntimeError(f"kerf {command} ended with status {result.returncode}: {result.stderr}")
        return json.loads(result.stdout)

    def compare(self, model: Model, work: Work) -> Result:
        """A round times llama.cpp, then kerf and each other peer twice, and llama.cpp again. Each keeps its best."""
        flags = [part for name, value in asdict(work).items() for part in (f"--{name}", value)]
        settings = llama_peer.best_settings(model, work, self.threads)
        others = [name for name in self.peers if peers.PEERS[name].runs(model)]
        ours = []
        theirs: dict[str, list[Rates]] = {name: [] for name in ["llama.cpp", *others]}
        with llama_peer.runners(model, work, settings, self.threads) as runners:
            for _ in range(self.rounds):
                theirs["llama.cpp"].append({phase: runner.rate(phase) for phase, runner in runners.items()})
                ours.append(self.kerf("bench", model.path, *flags, "--repeat", 2))
                for name in others:
                    theirs[name] += peers.sample(name, model, work, self.threads)
                theirs["llama.cpp"].append({phase: runner.rate(phase) for phase, runner in runners.items()})

        rates = {phase: max(rate for run in ours for rate in run[KERF_SERIES[phase]]) for phase in work.phases}
        bandwidth = max(rate for run in ours for rate in run["bandwidth_samples"])
        return {
            "shape": model.shape,
            "type": model.mix,
            "kerf": rates,
            "peers": {name: {p: max(each[p] for each in theirs[name]) for p in work.phases} for name in theirs},
            "bandwidth": bandwidth,
            "bandwidth_share": rates["decode"] / work.batch * ours[0]["step_bytes"] / bandwidth,
            "weight_bytes": model.weight_bytes,
            "peak_bytes": max(run["peak_rss_bytes"] for run in ours),
            "bound_bytes": 1.15 * model.weight_bytes + model.cache_bytes(work.positions * work.batch) + 100e6,
            "llama.cpp settings": {phase: asdict(each) for phase, each in settings.items()},
            "samples": {"kerf": ours, **theirs},
        }

    def batch(self, model: Model) -> Result:
        return self.compare(model, BATCH) | {"alone": self.compare(model, replace(BATCH, batch=1))}

    def start(self) -> Result:
        """The median time of a whole command that gives one token, after a run that brings its files into memory."""

        def seconds() -> float:
            begin = time.perf_counter()
            self.kerf("run", START_MODEL, "-p", "Why is the sky blue?", "-n", 1)
            return time.perf_counter() - begin

        samples = [seconds() for _ in range(1 + START_REPEATS)][1:]
        return {"shape": START_MODEL, "type": "BF16", "seconds": statistics.median(samples), "samples": samples}
