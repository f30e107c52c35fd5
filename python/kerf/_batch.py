"""Many requests on their way through the engine, of which one may fail alone."""

import secrets
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from ._images import Images
from ._request import Request
from .errors import BusyError, Error
from .types import Reply, Settings

SEED_BITS = 53  # as in the library's own fresh seeds


@dataclass(frozen=True)
class Job:
    """A request that is yet to be submitted."""

    ids: list[int]
    settings: Settings
    is_chat: bool = False
    flags: int = 0
    error: Error | None = None  # why the prompt gave no ids
    images: Images | None = None


def with_choices(jobs: Iterable[Job], n: int) -> Iterator[Job]:
    """`n` of each job, which share a seed. A job that equals an earlier one takes the next choices of that seed."""
    repeats: Counter[tuple[tuple[int, ...], str, int]] = Counter()
    for job in jobs:
        seed, first = job.settings.get("seed"), job.settings.get("choice")
        if first is None and seed is not None:
            key = tuple(job.ids), repr(sorted(job.settings.items())), job.images.key if job.images else 0
            first, repeats[key] = repeats[key], repeats[key] + n
        if seed is None and n > 1:
            seed = secrets.randbits(SEED_BITS)
        for i in range(n):
            yield replace(job, ids=list(job.ids), settings={**job.settings, "seed": seed, "choice": (first or 0) + i})


def failed(job: Job, error: Error) -> Reply:
    return Reply(job.ids, job.settings.get("seed") or 0, finish_reason="error", error=error.with_traceback(None))


def run(
    jobs: list[Job], submit: Callable[[Job], Request], free: Callable[[Request], None], most: int, stop: threading.Event
) -> list[Reply]:
    """Keeps up to `most` requests in the engine, until all have ended or `stop` is set."""
    waiting = deque(enumerate(jobs))
    running: deque[tuple[int, Request]] = deque()
    replies: dict[int, Reply] = {}

    def start_next() -> bool:
        index, job = waiting[0]
        try:
            running.append((index, submit(job)))
        except Error as error:
            if isinstance(error, BusyError) and running:  # Other threads have filled the queue.
                return False
            replies[index] = failed(job, error)
        waiting.popleft()
        return True

    def read_oldest() -> None:
        index, request = running[0]
        try:
            while not request.reply.finish_reason and not stop.is_set():
                request.poll()
            replies[index] = request.reply
        except Error as error:
            replies[index] = failed(jobs[index], error)
        free(running.popleft()[1])

    try:
        while (running or waiting) and not stop.is_set():
            if not (waiting and len(running) < most and start_next()):
                read_oldest()
    finally:
        for _, request in running:
            free(request)
    return [replies[index] for index in sorted(replies)]
