"""Times llama.cpp, with the settings that are fastest for each phase."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from . import llama
from .models import Model
from .work import Rates, Work

# Settings are tried on an eighth of the model.
TRIAL_CUT = 8
TRIAL_REPEATS = 2


class Runner:
    """With its cache filled to the work's depth, and every weight touched."""

    def __init__(self, context: llama.Context, work: Work) -> None:
        self.context, self.work = context, work
        if work.depth:
            self.seconds(range(work.depth))
        self.rewind: Callable[[], None] = context.mark(work.depth)
        self.seconds(range(work.depth, work.depth + 1))
        self.rewind()

    def seconds(self, positions: range) -> float:
        """Of one step over those positions of every sequence."""
        rows = [
            ((7919 * position + sequence) % self.context.vocabulary, sequence, position, position == positions[-1])
            for sequence in range(self.work.batch)
            for position in positions
        ]
        self.context.prepare(rows)
        start = time.perf_counter()
        self.context.step()
        return time.perf_counter() - start

    def rate(self, phase: str) -> float:
        work = self.work
        if phase == "prompt":
            steps = [range(work.depth, work.depth + work.prompt)]
        else:
            steps = [range(work.depth + i, work.depth + i + 1) for i in range(work.generate)]
        seconds = sum(map(self.seconds, steps))
        self.rewind()
        return work.batch * sum(map(len, steps)) / seconds


@contextmanager
def ready(model: Model, work: Work, settings: llama.Settings, threads: int) -> Iterator[Runner]:
    with llama.load(model.path, settings, work.positions, work.batch, threads) as context:
        yield Runner(context, work)


def alternatives(model: Model, work: Work) -> Iterator[dict[str, Any]]:
    yield {"flash_attention": False}
    if work.is_deep:
        return
    if model.mix.startswith("Q"):
        yield {"repack": False}
    if work.prompt:
        yield {"micro_batch": 128}
    if work.batch > 1:
        yield {"shared_cache": True}


@cache
def best_settings(model: Model, work: Work, threads: int) -> dict[str, llama.Settings]:
    """For each phase, the defaults with every single change that beat them in a trial.

    A deep cache is slow to fill and changes attention alone, so there the other settings come from the shallow trial.
    """
    start = llama.Settings()
    if work.is_deep:
        start = replace(best_settings(model, replace(work, depth=0), threads)["prompt"], flash_attention=True)

    def trial(change: dict[str, Any]) -> Rates:
        with ready(replace(model, cut=max(model.cut, TRIAL_CUT)), work, replace(start, **change), threads) as runner:
            return {phase: max(runner.rate(phase) for _ in range(TRIAL_REPEATS)) for phase in work.phases}

    default = trial({})
    best = dict.fromkeys(default, start)
    for change in alternatives(model, work):
        for phase, rate in trial(change).items():
            if rate > default[phase] and (phase == "prompt" or "micro_batch" not in change):
                best[phase] = replace(best[phase], **change)
    return best


@contextmanager
def runners(model: Model, work: Work, settings: dict[str, llama.Settings], threads: int) -> Iterator[dict[str, Runner]]:
    """One for each phase."""
    with ExitStack() as stack:
        loaded = {each: stack.enter_context(ready(model, work, each, threads)) for each in set(settings.values())}
        yield {phase: loaded[each] for phase, each in settings.items()}
