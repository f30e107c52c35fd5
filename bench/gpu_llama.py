"""Times a CUDA build of llama.cpp by its own llama-bench."""

import json
import subprocess
from pathlib import Path

from .models import Model


def tokens_a_second(
    folder: Path, shape: str, mix: str, prompt: int, depth: int, generate: int, cpu_experts: int = 0
) -> float:
    """Of a prompt, or else of decoding. It keeps its best sample, and takes a prompt in its best size of step."""
    # llama.cpp keeps only experts in MXFP4.
    model = Model(shape, "MXFP4_MOE" if mix == "MXFP4" else mix, llama_cpp=folder)
    flags = {"-m": model.path, "-p": prompt, "-n": 0 if prompt else generate, "-d": depth, "-r": 3, "-o": "json"}
    flags |= {"-ngl": 999, "-fa": 1, "-b": 4096, "-ub": "512,4096" if prompt > 512 else 512}
    if cpu_experts:  # Without a mapped file it pins those weights, and so copies them faster.
        flags |= {"--n-cpu-moe": cpu_experts, "--load-mode": "none"}
    command = [str(folder / "build/bin/llama-bench"), *(str(word) for pair in flags.items() for word in pair)]
    runs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    if not all("CUDA" in run["backends"] and run["gpu_info"] for run in runs):
        raise SystemExit(f"{command[0]} did not run on a CUDA card")
    return float(max(rate for run in runs for rate in run["samples_ts"]))
