"""Times transformers on eager PyTorch, in bf16."""

import time
from copy import deepcopy
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

from .models import Model
from .work import Rates, Work

# Its length is prime, so that rows do not repeat.
DISTINCT_WEIGHTS = 1_000_003


def build(model: Model) -> Any:
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(**model.config), dtype=torch.bfloat16)
    network.to_empty(device="cpu").tie_weights()
    values = torch.randn(DISTINCT_WEIGHTS)
    for weight in network.parameters():
        scaled = (values * weight.shape[-1] ** -0.5 if weight.dim() > 1 else 1 + values / 10).to(weight.dtype)
        for part in weight.view(-1).split(DISTINCT_WEIGHTS):
            part.copy_(scaled[: len(part)])
    for frequencies in network.buffers():
        frequencies.uniform_()
    return network.eval()


def seconds(network: Any, cache: Any, batch: int, rows: int) -> float:
    tokens = torch.randint(network.config.vocab_size, (batch, rows))
    start = time.perf_counter()
    network(tokens, cache=cache, logits_to_keep=1)
    return time.perf_counter() - start


def rates(model: Model, work: Work, threads: int, repeats: int) -> list[Rates]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    network, context = build(model), DynamicCache()
    if work.depth:
        seconds(network, context, work.batch, work.depth)
    seconds(network, deepcopy(context), work.batch, 1)

    def rate(phase: str) -> float:
        cache, steps = deepcopy(context), [work.prompt] if phase == "prompt" else [1] * work.generate
        return work.batch * sum(steps) / sum(seconds(network, cache, work.batch, rows) for rows in steps)

    return [{phase: rate(phase) for phase in work.phases} for _ in range(repeats)]
