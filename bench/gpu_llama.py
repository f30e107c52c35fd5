"""Times a CUDA build of llama.cpp by its own llama-bench."""

import json
import subprocess
from functools import cache
from pathlib import Path

from .gpu_rows import Work

USUAL_STEP = 512


def write_model(folder: Path, work: Work) -> Path:
    from .models import Model  # It needs the gguf package.

    return Model(work.shape, (work.quant or "bf16").upper(), work.cut, folder).path


@cache  # Rows that differ only for kerf share a run.
def run(*command: str) -> dict[str, float]:
    runs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    if not all("CUDA" in each["backends"] and each["gpu_info"] for each in runs):
        raise ValueError(f"{command[0]} did not run on a CUDA card")
    rates: dict[str, float] = {}
    for each in runs:
        phase = "prefill" if each["n_prompt"] else "decode"
        rates[phase] = max(rates.get(phase, 0), *each["samples_ts"])
    return rates


def tokens_a_second(folder: Path, model: Path, work: Work, repeat: int) -> dict[str, float]:
    """Of each phase. It keeps its best sample, and takes a prompt in the better of two sizes of step."""
    flags = {"-m": model, "-p": work.prompt, "-n": work.generate, "-d": work.depth, "-o": "json"}
    flags |= {"-r": 1 + repeat}  # Its first sample also captures CUDA graphs.
    steps = f"{USUAL_STEP},{work.prompt}" if work.prompt > USUAL_STEP else USUAL_STEP
    flags |= {"-ngl": 999, "-fa": "on", "-b": 4096, "-ub": steps}
    if work.llama_cpu_experts:  # Without a mapped file it pins those weights, and so copies them faster.
        flags |= {"--n-cpu-moe": work.llama_cpu_experts, "--load-mode": "none"}
    return run(str(folder / "build/bin/llama-bench"), *(str(word) for pair in flags.items() for word in pair))
