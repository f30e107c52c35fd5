"""Times a CUDA build of llama.cpp by its own llama-bench."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import configs
from .gpu_rows import Work

USUAL_STEP, SHORT_STEP = 512, 16
CONTEXT_BYTES = 600 << 20  # What the driver takes of an H100 for any process.


def write_model(folder: Path, work: Work) -> Path:
    from .models import Model  # It needs the gguf package.

    return Model(work.shape, (work.quant or "bf16").upper(), work.cut, folder).path


@dataclass(frozen=True)
class Run:
    rates: dict[str, float]  # The best sample of each phase.
    card_bytes: float


def read_card_bytes(log: str) -> float:
    """The largest buffer of each kind that it logs, and the driver's context."""
    sizes: dict[str, float] = {}
    for kind, mib in re.findall(r"CUDA0 +(\w+) buffer size = +([\d.]+) MiB", log):
        sizes[kind] = max(sizes.get(kind, 0), float(mib) * 2**20)
    if not {"model", "KV", "compute"} <= sizes.keys():
        raise ValueError("llama-bench's log lacks the sizes of its buffers")
    return sum(sizes.values()) + CONTEXT_BYTES


@cache  # Rows that differ only for kerf share a run.
def run(*command: str) -> Run:
    logs = "-v" in command
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE if logs else None, errors="replace", check=True
    )
    runs = json.loads(done.stdout)
    if not all("CUDA" in each["backends"] and each["gpu_info"] for each in runs):
        raise ValueError(f"{command[0]} did not run on a CUDA card")
    rates: dict[str, float] = {}
    for each in runs:
        phase = "prefill" if each["n_prompt"] else "decode"
        rates[phase] = max(rates.get(phase, 0), *each["samples_ts"])
    return Run(rates, read_card_bytes(done.stderr) if logs else 0)


def experts_bytes(model: Path) -> list[int]:
    """By layer."""
    import gguf

    sizes: Counter[int] = Counter()
    for tensor in gguf.GGUFReader(model).tensors:
        if "_exps." in tensor.name:
            sizes[int(tensor.name.split(".")[1])] += int(tensor.n_bytes)
    return [sizes[layer] for layer in range(max(sizes) + 1)]


def within_memory(command: list[str], model: Path, limit: int, guess: int) -> dict[str, float]:
    """With the fewest layers' experts on the CPU that let it fit. It runs again if that is not the guess."""

    def run_with(layers: int) -> Run:  # Without a mapped file it pins those weights, and so copies them faster.
        return run(*command, "-v", "--load-mode", "none", "--n-cpu-moe", str(layers))

    sizes = experts_bytes(model)
    others = run_with(guess).card_bytes - sum(sizes[guess:])
    layers = next((n for n in range(len(sizes)) if others + sum(sizes[n:]) <= limit), len(sizes))
    best = run_with(layers)
    print(f"llama.cpp took {best.card_bytes / 1e6:,.0f} MB with --n-cpu-moe {layers}", file=sys.stderr)
    return best.rates


def unused_logits_bytes(work: Work) -> int:
    """llama-bench keeps room for the logits of every row of a step. A server need not, so that room is free."""
    return 4 * work.prompt * int(configs.read(work.shape, work.cut)["vocab_size"])


def tokens_a_second(folder: Path, model: Path, work: Work, repeat: int) -> dict[str, float]:
    """Of each phase. It keeps its best sample, and takes a prompt in the better of two sizes of step."""
    flags = {"-m": model, "-p": work.prompt, "-n": work.generate, "-d": work.depth, "-o": "json"}
    flags |= {"-r": 1 + repeat}  # Its first sample also captures CUDA graphs.
    steps = f"{USUAL_STEP},{work.prompt}" if work.prompt > USUAL_STEP else USUAL_STEP
    if work.gpu_memory:  # Each step of a prompt copies the CPU's experts, and decoding needs the least scratch.
        steps = work.prompt or SHORT_STEP
    flags |= {"-ngl": 999, "-fa": "on", "-b": 4096, "-ub": steps}
    command = [str(folder / "build/bin/llama-bench"), *(str(word) for pair in flags.items() for word in pair)]
    if work.gpu_memory:
        return within_memory(
            command, model, work.gpu_memory * 10**6 + unused_logits_bytes(work), work.llama_cpu_experts
        )
    return run(*command).rates
