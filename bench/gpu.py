"""Times kerf beside PyTorch and llama.cpp on one GPU, on random weights in the shapes of real models."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHAPES = Path(__file__).with_name("shapes")
GENERATE = 128


@dataclass(frozen=True)
class Work:
    shape: str
    label: str
    batch: int = 1
    depth: int = 192  # Decoding starts here, and so sees 256 positions on average.
    prompt: int = 0
    quant: str | None = None
    kv: str | None = None
    device: str = "cuda"
    arithmetic: str | None = None
    has_torch: bool = True  # The baseline runs dense models in bf16.
    gpu_memory: int | None = None  # The MB of the card that an engine may use. The CPU has the other experts.


Q4: dict[str, Any] = {"quant": "q4_k_m", "has_torch": False}
WORK = {
    "1b": Work("llama-3.2-1b", "bf16, decode"),
    "8b": Work("llama-3.1-8b", "bf16, decode"),
    "batch": Work("llama-3.1-8b", "bf16, batch 32", batch=32),
    "prompt": Work("llama-3.1-8b", "bf16, 4,096-token prompt", depth=0, prompt=4096),
    "deep": Work("llama-3.1-8b", "bf16, decode at depth 16,384", depth=16384),
    "q4": Work("llama-3.1-8b", "Q4_K_M, decode", quant="q4_k_m", has_torch=False),
    "q8": Work("llama-3.1-8b", "Q8_0, decode", quant="q8_0", has_torch=False),
    "27b": Work("qwen3.5-27b", "Q4_K_M, decode", **Q4),
    "27b-prompt": Work("qwen3.5-27b", "Q4_K_M, 2,048-token prompt", depth=0, prompt=2048, **Q4),
    "universal": Work("llama-3.1-8b", "Q4_K_M, universal, decode", arithmetic="universal", **Q4),
    "universal-prompt": Work(
        "llama-3.1-8b", "Q4_K_M, universal, 512-token prompt", depth=0, prompt=512, arithmetic="universal", **Q4
    ),
    "vulkan": Work("llama-3.1-8b", "Q4_K_M, Vulkan, decode", device="vulkan", **Q4),
    "vulkan-prompt": Work(
        "llama-3.1-8b", "Q4_K_M, Vulkan, 512-token prompt", depth=0, prompt=512, device="vulkan", **Q4
    ),
    "fp8": Work("llama-3.1-8b", "FP8, decode", quant="fp8", has_torch=False),
    "fp8-batch": Work("llama-3.1-8b", "FP8, batch 256", batch=256, quant="fp8", has_torch=False),
    "fp8-prompt": Work("llama-3.1-8b", "FP8, 4,096-token prompt", depth=0, prompt=4096, quant="fp8", has_torch=False),
    "deep-q8": Work("llama-3.1-8b", "bf16, q8_0 KV, decode at depth 16,384", depth=16384, kv="q8_0", has_torch=False),
    "deep-fp8": Work("llama-3.1-8b", "bf16, fp8 KV, decode at depth 16,384", depth=16384, kv="fp8", has_torch=False),
    "deep-q4": Work("llama-3.1-8b", "bf16, q4_0 KV, decode at depth 16,384", depth=16384, kv="q4_0", has_torch=False),
    "hybrid": Work("qwen3.5-9b", "bf16, decode", has_torch=False),
    "hybrid-batch": Work("qwen3.5-9b", "bf16, batch 32", batch=32, has_torch=False),
    "hybrid-prompt": Work("qwen3.5-9b", "bf16, 4,096-token prompt", depth=0, prompt=4096, has_torch=False),
    "hybrid-small": Work("qwen3.5-0.8b", "bf16, decode", has_torch=False),
    "gemma": Work("gemma-4-e2b", "bf16, decode", has_torch=False),
    "gemma-prompt": Work("gemma-4-e2b", "bf16, 4,096-token prompt", depth=0, prompt=4096, has_torch=False),
    "experts": Work("qwen3-30b-a3b", "bf16, decode", has_torch=False),
    "experts-batch": Work("qwen3-30b-a3b", "bf16, batch 32", batch=32, has_torch=False),
    "experts-prompt": Work("qwen3-30b-a3b", "bf16, 4,096-token prompt", depth=0, prompt=4096, has_torch=False),
    "latent": Work("glm-4.7-flash", "Q4_K_M, decode", quant="q4_k_m", has_torch=False),
    "latent-prompt": Work("glm-4.7-flash", "Q4_K_M, 4,096-token prompt", 1, 0, 4096, "q4_k_m", has_torch=False),
    "mamba": Work("nemotron-3-nano-30b-a3b", "Q8_0, decode", quant="q8_0", has_torch=False),
    "mamba-prompt": Work("nemotron-3-nano-30b-a3b", "Q8_0, 4,096-token prompt", 1, 0, 4096, "q8_0", has_torch=False),
    "experts-q4": Work("qwen3-30b-a3b", "Q4_K_M, decode", quant="q4_k_m", has_torch=False),
    "offload": Work("qwen3-30b-a3b", "Q4_K_M in 12 GB, decode", quant="q4_k_m", has_torch=False, gpu_memory=12000),
    "offload-prompt": Work(
        "qwen3-30b-a3b", "Q4_K_M in 12 GB, 4,096-token prompt", 1, 0, 4096, "q4_k_m", has_torch=False, gpu_memory=12000
    ),
}

# The layers whose experts must leave, by their sizes, for llama.cpp's weights, KV, context and scratch to fit in 12 GB
# with steps of 512 rows. The scratch for steps of 4,096 rows takes two more.
LLAMA_CPU_EXPERTS = 22


def bench(kerf: Path, shape: str, flags: dict[str, object], cache: str | None = None) -> Any:
    command = [kerf, "bench", SHAPES / f"{shape}.json", "--json"]
    flags = {"device": "cuda", **flags}
    words = [*map(str, command), *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    env = os.environ | ({"KERF_CACHE": cache} if cache else {})
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, env=env, check=True).stdout)


def time_kerf(kerf: Path, work: Work) -> str:
    flags: dict[str, object] = {"batch": work.batch, "depth": work.depth, "prompt": work.prompt, "quant": work.quant}
    flags |= {"generate": 0 if work.prompt else GENERATE, "repeat": 3}
    flags |= {"device": work.device, "arithmetic": work.arithmetic}
    if work.gpu_memory:
        flags |= {"device": "cuda,cpu", "gpu-memory": work.gpu_memory}
    report = bench(kerf, work.shape, flags | {"kv-cache-dtype": work.kv})
    if work.prompt:
        return f"{report['prefill_tok_s']:,.0f} |"
    bandwidth = report["bandwidth_bytes_s"] / 1e12
    return f"{report['decode_tok_s']:,.0f} | {report['bandwidth_share']:.0%} of {bandwidth:.2f} TB/s"


def time_torch(work: Work) -> str:
    from .gpu_torch import tokens_a_second  # Importing PyTorch takes seconds.

    rows, context = work.prompt or 1, work.prompt or work.depth + GENERATE // 2
    rate = tokens_a_second(SHAPES / f"{work.shape}.json", work.batch, rows, context, 3 if work.prompt else GENERATE)
    return f"{rate:,.0f}"


def time_llama(folder: Path, work: Work) -> str:
    from .gpu_llama import tokens_a_second  # It needs the gguf package.

    if work.batch > 1 or work.kv or work.quant == "fp8":
        return ""
    mix = (work.quant or "bf16").upper()
    cpu_experts = LLAMA_CPU_EXPERTS + (2 if work.prompt else 0) if work.gpu_memory else 0
    return f"{tokens_a_second(folder, work.shape, mix, work.prompt, work.depth, GENERATE, cpu_experts):,.0f}"


def time_starts(kerf: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty store", "its code in the store"):
            start = time.perf_counter()
            bench(kerf, "llama-3.2-1b", {"prompt": 8, "generate": 0, "repeat": 1}, cache)
            print(
                f"llama-3.2-1b, from start through a first token to exit, {state}: {time.perf_counter() - start:.1f} s"
            )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), metavar="PATH")
    parser.add_argument("--rows", nargs="+", choices=[*WORK, "start"], default=[*WORK, "start"])
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="its source, with a CUDA build in build/")
    arguments = parser.parse_args()
    if "start" in arguments.rows:
        time_starts(arguments.kerf)
    cells = {}
    for work in (WORK[row] for row in arguments.rows if row in WORK):
        llama = time_llama(arguments.llama_cpp, work) if arguments.llama_cpp else ""
        cells[work] = f"{llama} | {time_kerf(arguments.kerf, work)}"
        print(f"{work.shape} {work.label}: {cells[work]}", file=sys.stderr, flush=True)
    # PyTorch goes last, since it keeps the memory that it has used.
    print("\n| work, in tok/s | PyTorch | llama.cpp | kerf | of the measured bandwidth |\n|---|---|---|---|---|")
    for work, result in cells.items():
        theirs = time_torch(work) if work.has_torch and not arguments.no_torch else ""
        print(f"| {work.shape} {work.label} | {theirs} | {result} |", flush=True)


if __name__ == "__main__":
    main()
