"""Times OpenVINO GenAI on the GGUF file, with each of its attention backends that can do the work."""

import time
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from .models import Model
from .work import Rates, Work


def backend_rates(pipeline: Any, vocabulary: int, work: Work, repeats: int) -> list[Rates]:
    generator = np.random.default_rng(1)
    context = generator.integers(vocabulary, size=(work.batch, work.depth))

    def seconds(fresh: int, generated: int) -> float:
        tokens = np.hstack([context, generator.integers(vocabulary, size=(work.batch, fresh))])
        start = time.perf_counter()
        pipeline.generate(openvino.Tensor(tokens), max_new_tokens=generated, ignore_eos=True)
        return time.perf_counter() - start

    def rate(phase: str) -> float:
        if phase == "prompt":
            return work.batch * work.prompt / seconds(work.prompt, 1)
        return work.batch * work.generate / (seconds(1, 1 + work.generate) - seconds(1, 1))

    seconds(max(work.prompt, 1), 2)
    return [{phase: rate(phase) for phase in work.phases} for _ in range(repeats)]


def rates(model: Model, work: Work, threads: int, repeats: int) -> list[Rates]:
    """Only paged attention has a prefix cache, which keeps a context from one call to the next."""
    paged = genai.SchedulerConfig()
    paged.enable_prefix_caching = work.depth > 0
    paged.max_num_batched_tokens = max(work.prompt * work.batch, paged.max_num_batched_tokens)
    backends: list[dict[str, Any]] = [{"scheduler_config": paged}] + [{"ATTENTION_BACKEND": "SDPA"}] * (not work.depth)
    samples = []
    for backend in backends:
        pipeline = genai.LLMPipeline(model.path, "CPU", INFERENCE_NUM_THREADS=threads, **backend)
        samples += backend_rates(pipeline, model.config["vocab_size"], work, repeats)
    return samples
