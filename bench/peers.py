"""The peers beside llama.cpp. Each runs in a process of its own, since their thread pools spin and bind to cores."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context

from .models import Model
from .work import Rates, Work

REPEATS = 2


@dataclass(frozen=True)
class Peer:
    package: str
    module: str  # Its `rates(model, work, threads, repeats)` gives a list of samples.
    runs: Callable[[Model], bool]


def is_dense(model: Model) -> bool:
    return model.config["model_type"] in ("llama", "qwen3")


PEERS = {
    "PyTorch": Peer("torch", ".torch_peer", lambda model: is_dense(model) and model.mix == "BF16"),
    "OpenVINO": Peer("openvino-genai", ".openvino_peer", lambda model: is_dense(model) and model.mix != "BF16"),
}


def sample_here(name: str, model: Model, work: Work, threads: int) -> list[Rates]:
    samples: list[Rates] = import_module(PEERS[name].module, __package__).rates(model, work, threads, REPEATS)
    return samples


def sample(name: str, model: Model, work: Work, threads: int) -> list[Rates]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(sample_here, name, model, work, threads).result()
