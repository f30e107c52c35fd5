"""A model loaded on a device."""

import ctypes as c
import json
import logging
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any, Self, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from . import _library as api
from ._library import array, call, lib, narrow, options, text_of
from ._request import Request
from .errors import ArgumentError, Error
from .types import EngineSettings, Message, Piece, Prompt, Reply, Scores, Settings

T = TypeVar("T")
LEVELS = [logging.DEBUG, logging.INFO, logging.WARNING]
BATCH_QUEUE = 128  # requests of a batch that wait in the engine beside those that run

log = api.Log(lambda _user, level, line: logging.getLogger("kerf").log(LEVELS[level], line.decode(errors="replace")))


def interruptibly(work: Callable[[threading.Event], T]) -> T:
    """Works on another thread, since Ctrl-C would be lost in a callback on this one. The event asks it to end."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as worker:
        try:
            return worker.submit(work, stop).result()
        finally:
            stop.set()


def refuse_unknown(settings: Mapping[str, Any], known: Any) -> None:
    if unknown := settings.keys() - known.__annotations__.keys():
        raise TypeError(f"no setting is named {min(unknown)!r}; there are {', '.join(known.__annotations__)}")


def refuse_other_prompts(prompt: object) -> None:
    if isinstance(prompt, bytes | bytearray | Mapping):
        raise TypeError(f"a prompt is a str, a list of ids or a list of messages, not {type(prompt).__name__}")
    if isinstance(prompt, list | tuple) and any(isinstance(item, str) for item in prompt):
        raise TypeError("a prompt's list holds ids or messages; for several texts, call batch")


def release(requests: set[Request], engine: c.c_void_p, model: c.c_void_p, lock: threading.RLock, pid: int) -> None:
    if os.getpid() != pid:  # A forked child lacks the threads that freeing waits for.
        return
    with lock:
        for request in list(requests):
            request.close()
        lib.kerf_engine_free(engine)
        lib.kerf_model_free(model)
        engine.value = model.value = None


class Model:
    """Threads may share it, and their requests then run as one batch."""

    def __init__(self, name: str | PathLike[str], **settings: Unpack[EngineSettings]) -> None:
        """`name` is a folder, a GGUF file or a hub name, which is downloaded unless it is in the cache."""
        refuse_unknown(settings, EngineSettings)
        self._model, self._engine = c.c_void_p(), c.c_void_p()
        self._requests: set[Request] = set()
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._release = weakref.finalize(
            self, release, self._requests, self._engine, self._model, self._lock, self._pid
        )
        try:
            interruptibly(lambda stop: self._open(name, settings, stop))
        except BaseException:
            self.close()
            raise
        info = lib.kerf_engine_describe(self._engine).contents
        self.system_fingerprint: str = info.system_fingerprint.decode()
        self.reproducible: bool = info.reproducible
        self.vocabulary: int = info.vocabulary
        self.context: int = info.context
        self._batch_size: int = info.max_sequences + min(BATCH_QUEUE, settings.get("max_queue") or BATCH_QUEUE)

    def _open(self, name: str | PathLike[str], settings: EngineSettings, stop: threading.Event) -> None:
        callbacks = {"log": log, "progress": api.Progress(lambda *_: not stop.is_set())}
        levers = array("a lever", api.text, api.listed(settings.get("levers")))
        counts = {key: str(value) for key in ("gpu_layers", "cpu_experts") if (value := settings.get(key)) is not None}
        wanted = options(
            api.EngineOptions, **{**settings, **counts, "levers": levers, "chat_template": None}, **callbacks
        )
        files = {key: settings.get(key) for key in ("chat_template", "circuit_path")}
        path = narrow("the name", api.text, name)
        call(lib.kerf_model_open, self._model, path, c.byref(options(api.ModelOptions, **files, **callbacks)))
        call(lib.kerf_engine_open, self._engine, self._model, c.byref(wanted))
        self.model_digest: str = call(lib.kerf_model_digest, api.text(), self._model).value.decode()

    def close(self) -> None:
        """Frees the weights now. Requests that are running fail."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _tokens(self, function: Any, *arguments: Any) -> tuple[list[int], str]:
        with self._lock:
            if not self._model:
                raise Error("the model was closed")
            tokens = call(function, c.POINTER(api.Tokens)(), self._model, *arguments)
        try:
            return tokens.contents.ids[: tokens.contents.count], text_of(tokens.contents)
        finally:
            lib.kerf_tokens_free(tokens)

    def tokenize(self, text: str, *, bare: bool = False) -> list[int]:
        """With `bare`, without the start and end tokens that the tokenizer adds."""
        encoded = str.encode(text)
        return self._tokens(lib.kerf_tokenize, encoded, api.size(len(encoded)), api.KERF_TOKENIZE_BARE * bare)[0]

    def detokenize(self, ids: Iterable[int]) -> str:
        listed = list(ids)
        return self._tokens(lib.kerf_detokenize, array("an id", api.i32, listed), api.size(len(listed)), 0)[1]

    def _chat_ids(self, messages: Sequence[Message], settings: Settings) -> list[int]:
        extras = {key: settings.get(key) for key in ("tools", "chat_template_kwargs") if settings.get(key)}
        encoded = json.dumps({"messages": list(messages), **extras}, ensure_ascii=False).encode()
        return self._tokens(lib.kerf_tokenize_chat, encoded, api.size(len(encoded)), c.c_int64(0))[0]

    def _submit(self, prompt: Prompt, settings: Settings, flags: int = 0) -> Request:
        if os.getpid() != self._pid:
            raise Error("a model does not survive fork: open it in each process")
        refuse_unknown(settings, Settings)
        refuse_other_prompts(prompt)
        is_chat = len(prompt) > 0 and isinstance(prompt[0], Mapping)
        if is_chat:
            ids = self._chat_ids(cast(Sequence[Message], prompt), settings)
        elif settings.get("chat_template_kwargs"):
            raise ArgumentError("chat_template_kwargs needs a conversation, since a text or ids pass no template")
        else:
            ids = self.tokenize(prompt) if isinstance(prompt, str) else [narrow("an id", api.i32, i) for i in prompt]
        with self._lock:
            if not self._engine:
                raise Error("the model was closed")
            request = Request(self._model, self._engine, ids, settings, is_chat, flags)
            self._requests.add(request)
        return request

    def _free(self, request: Request) -> None:
        request.close()
        self._requests.discard(request)

    def _run(self, prompts: Iterable[Prompt], settings: Settings, flags: int = 0) -> list[Reply]:
        waiting = deque(prompts)

        def work(stop: threading.Event) -> list[Reply]:
            running: deque[Request] = deque()
            replies = []
            try:
                while (running or waiting) and not stop.is_set():
                    if waiting and len(running) < self._batch_size:
                        running.append(self._submit(waiting.popleft(), settings, flags))
                    elif (piece := running[0].poll()) and piece.reply:
                        replies.append(piece.reply)
                        self._free(running.popleft())
            finally:
                for request in running:
                    self._free(request)
            return replies

        return interruptibly(work)

    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> Reply:
        """Continues a text or ids as they are, or answers a conversation."""
        return self._run([prompt], settings)[0]

    def chat(self, messages: str | Sequence[Message], **settings: Unpack[Settings]) -> Reply:
        """Answers a conversation, or one message from a user, through the model's chat template."""
        conversation = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        if not all(isinstance(message, Mapping) for message in conversation):
            raise TypeError('a conversation is a list of messages, each as {"role": "user", "content": "Hi"}')
        return self.generate(conversation, **settings)

    def batch(self, prompts: Iterable[Prompt], **settings: Unpack[Settings]) -> list[Reply]:
        """Each reply is what `generate` would give, and they run together."""
        if isinstance(prompts, str):
            raise TypeError("a batch is a list of prompts, not one str")
        return self._run(prompts, settings)

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Iterator[Piece]:
        """Like `generate`, a token at a time. Leaving the loop ends the request."""
        request = self._submit(prompt, settings)
        try:
            while not request.reply.finish_reason:
                if piece := request.poll():
                    yield piece
        finally:
            self._free(request)

    def score(self, prompt: Prompt) -> Scores:
        """The log-probability of each token, given those before it."""
        (reply,) = self._run([prompt], {}, api.KERF_REQUEST_PROMPT_LOGPROBS | api.KERF_REQUEST_LOGITS_HASH)
        logprobs = cast(NDArray[np.float32], reply.logprobs)
        perplexity = math.exp(-logprobs[1:].mean(dtype=np.float64)) if len(logprobs) > 1 else math.nan
        return Scores(reply.tokens, logprobs, perplexity, reply.logits_hash)

    def logits(self, prompt: Prompt) -> NDArray[np.float32]:
        """[position, vocabulary]: the raw logits that follow each token."""
        (reply,) = self._run(
            [prompt], {"logits": True}, api.KERF_REQUEST_PROMPT_LOGPROBS | api.KERF_REQUEST_LAST_LOGITS
        )
        return cast(NDArray[np.float32], reply.logits)
