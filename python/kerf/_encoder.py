"""The calls of an embedder and of a reranker."""

import ctypes as c
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library as api
from ._library import array, call, lib, options
from .types import Ranking


class Call:
    """One that is running, which closing its model cancels and waits for."""

    def __init__(self, stop: threading.Event) -> None:
        self.stop, self.ended = stop, threading.Event()

    def close(self) -> None:
        self.stop.set()
        self.ended.wait()


def as_inputs(texts: Iterable[str | Sequence[int]]) -> Any:
    """The array keeps alive all that it points to."""
    if isinstance(texts, str):
        raise TypeError("give a list of texts, not one str")
    inputs = []
    for text in texts:
        if isinstance(text, str):
            inputs.append(api.Input(text=(encoded := text.encode()), size=len(encoded)))
        elif isinstance(text, bytes | bytearray | Mapping) or not isinstance(text, Iterable):
            raise TypeError(f"a text is a str or a list of ids, not {type(text).__name__}")
        else:
            inputs.append(api.Input(ids=array("an id", api.i32, text), id_count=len(text)))
    return (api.Input * len(inputs))(*inputs)


def as_options(settings: Mapping[str, Any], stop: threading.Event) -> Any:
    flags = {"truncate": api.KERF_EMBED_TRUNCATE, "normalize": api.KERF_EMBED_NORMALIZE}
    return options(
        api.EmbedOptions,
        flags=sum(flag for name, flag in flags.items() if settings.get(name)),
        progress=api.Progress(lambda *_: not stop.is_set()),
        **{name: value for name, value in settings.items() if name not in flags},
    )


def copy_of(values: Any, count: int) -> NDArray[np.float32]:
    return np.frombuffer(c.string_at(values, count * c.sizeof(c.c_float)), np.float32).copy()


def embed(engine: c.c_void_p, inputs: Any, wanted: Any) -> NDArray[np.float32]:
    result = call(lib.kerf_embed, c.POINTER(api.Embeddings)(), engine, inputs, api.size(len(inputs)), c.byref(wanted))
    try:
        shape = result.contents.count, result.contents.dimensions
        return np.array(np.ctypeslib.as_array(result.contents.values, shape))
    finally:
        lib.kerf_embeddings_free(result)


def rerank(engine: c.c_void_p, query: Any, documents: Any, wanted: Any) -> Ranking:
    count = len(documents)
    result = call(lib.kerf_rerank, c.POINTER(api.Ranking)(), engine, query, documents, api.size(count), c.byref(wanted))
    try:
        ranking = result.contents
        return Ranking(ranking.order[:count], copy_of(ranking.scores, count), copy_of(ranking.logits, count))
    finally:
        lib.kerf_ranking_free(result)
