"""The rows of the GPU benchmark, by the names that --rows takes."""

from dataclasses import dataclass
from typing import Any

GENERATE = 128
DEPTH = 192  # Decoding starts here, and so sees 256 positions on average.
DENSE, EXPERTS = "llama-3.1-8b", "qwen3-30b-a3b"
Q4 = "q4_k_m"


@dataclass(frozen=True)
class Work:
    shape: str
    quant: str | None = None  # None is bf16.
    prompt: int = 0
    generate: int = GENERATE
    depth: int = DEPTH
    batch: int = 1
    kv: str | None = None
    device: str = "cuda"
    arithmetic: str | None = None
    cut: int = 1  # For a model whose file would be over 25 GB.
    gpu_memory: int | None = None  # The MB of the card that an engine may use. The CPU has the other experts.
    llama_cpu_experts: int = 0  # A first guess at the layers whose experts llama.cpp must then leave there.

    @property
    def has_torch(self) -> bool:
        return self.shape.startswith("llama") and not self.quant and not self.kv

    @property
    def has_llama(self) -> bool:
        return self.batch == 1 and not self.kv and self.quant not in ("fp8", "mxfp4")


def prefill(shape: str, quant: str | None = None, prompt: int = 4096, **settings: Any) -> Work:
    return Work(shape, quant, prompt, generate=0, depth=0, **settings)


def both_phases(shape: str, quant: str = Q4, cut: int = 1) -> Work:
    return Work(shape, quant, prompt=2048, depth=0, cut=cut)


FAMILIES = {
    "gpt_oss": both_phases("gpt-oss-20b", "mxfp4_moe"),
    "deepseek_v3": both_phases("moonlight-16b-a3b"),
    "glm4_moe": both_phases("glm-4.5-air", cut=4),
    "glm4_moe_lite": both_phases("glm-4.7-flash"),
    "nemotron_h": both_phases("nemotron-3-nano-4b"),
    "nemotron_h_moe": both_phases("nemotron-3-nano-30b-a3b"),
    "granite": both_phases("granite-3.3-2b"),
    "granitemoehybrid": both_phases("granite-4.0-h-350m"),
    "qwen3_next": both_phases("qwen3-next-80b-a3b", cut=3),
    "lfm2_moe": both_phases("lfm2-8b-a1b"),
    "ministral3": both_phases("ministral-3-3b"),
    "smollm3": both_phases("smollm3-3b"),
    "minimax_m2": both_phases("minimax-m2.7", cut=8),
}

WORK = {
    "1b": Work("llama-3.2-1b"),
    "8b": Work(DENSE),
    "batch": Work(DENSE, batch=32),
    "prompt": prefill(DENSE),
    "deep": Work(DENSE, depth=16384),
    "q4": Work(DENSE, Q4),
    "q8": Work(DENSE, "q8_0"),
    "27b": Work("qwen3.5-27b", Q4),
    "27b-prompt": prefill("qwen3.5-27b", Q4, 2048),
    "universal": Work(DENSE, Q4, arithmetic="universal"),
    "universal-prompt": prefill(DENSE, Q4, 512, arithmetic="universal"),
    "vulkan": Work(DENSE, Q4, device="vulkan"),
    "vulkan-prompt": prefill(DENSE, Q4, 512, device="vulkan"),
    "fp8": Work(DENSE, "fp8"),
    "fp8-batch": Work(DENSE, "fp8", batch=256),
    "fp8-prompt": prefill(DENSE, "fp8"),
    "deep-q8": Work(DENSE, depth=16384, kv="q8_0"),
    "deep-fp8": Work(DENSE, depth=16384, kv="fp8"),
    "deep-q4": Work(DENSE, depth=16384, kv="q4_0"),
    "hybrid": Work("qwen3.5-9b"),
    "hybrid-batch": Work("qwen3.5-9b", batch=32),
    "hybrid-prompt": prefill("qwen3.5-9b"),
    "hybrid-small": Work("qwen3.5-0.8b"),
    "gemma": Work("gemma-4-e2b"),
    "gemma-prompt": prefill("gemma-4-e2b"),
    "experts": Work(EXPERTS),
    "experts-batch": Work(EXPERTS, batch=32),
    "experts-prompt": prefill(EXPERTS),
    "experts-q4": Work(EXPERTS, Q4),
    "offload": Work(EXPERTS, Q4, device="cuda,cpu", gpu_memory=12000, llama_cpu_experts=20),
    "offload-prompt": prefill(EXPERTS, Q4, device="cuda,cpu", gpu_memory=12000, llama_cpu_experts=22),
    "gpt-oss-safetensors": Work("gpt-oss-20b", "mxfp4"),
    **FAMILIES,
}
