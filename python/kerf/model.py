"""A model loaded on a device."""

import ctypes as c
import json
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any, Literal, Self, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import NDArray

from . import _encoder
from . import _library as api
from ._batch import Job, run, with_choices
from ._images import Images, encode_messages, with_images
from ._library import array, call, lib, narrow, options, text_of
from ._request import Request, perplexity_of
from ._tensors import named_tensors
from .errors import ArgumentError, Error, UnsupportedError
from .types import (
    EmbedSettings,
    EngineSettings,
    Image,
    Message,
    Piece,
    Prompt,
    Ranking,
    Reply,
    RerankSettings,
    Scores,
    ScoreSettings,
    Settings,
)

T = TypeVar("T")
Encoded = tuple[list[int], Images | None]
LEVELS = [logging.DEBUG, logging.INFO, logging.WARNING]
BATCH_QUEUE = 128  # requests of a batch that wait in the engine beside those that run
TEMPLATE_KEYS = "chat_template_kwargs", "reasoning_effort", "continue_final_message"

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


def list_prompts(prompts: Iterable[Prompt]) -> list[Prompt]:
    if isinstance(prompts, str):
        raise TypeError("a batch is a list of prompts, not one str")
    return list(prompts)


def is_conversation(prompt: Prompt) -> bool:
    return not isinstance(prompt, Mapping) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def common_length(a: list[int], b: list[int]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def scores_from(reply: Reply, start: int) -> Scores:
    """Those of the prompt's tokens from `start` on."""
    if not (whole := reply.prompt_scores):
        return Scores([], np.empty(0, np.float32), math.nan, "", error=reply.error)
    return Scores(
        whole.tokens[start:],
        whole.logprobs[start:],
        perplexity_of(whole.logprobs[start:]),
        whole.logits_hash,
        None if whole.top_tokens is None else whole.top_tokens[start:],
        None if whole.top_logprobs is None else whole.top_logprobs[start:],
        whole.tokens[:start],
        model_digest=reply.model_digest,
        routed_experts=reply.routed_experts,
    )


def listed_adapters(adapters: Mapping[str, str | PathLike[str]]) -> list[str]:
    if any("=" in name for name in adapters):
        raise ArgumentError("a name in `adapters` has an equals sign")
    return [f"{name}={os.fspath(path)}" for name, path in adapters.items()]


def release(
    requests: "set[Request | _encoder.Call]",
    engine: c.c_void_p,
    model: c.c_void_p,
    locks: tuple[threading.RLock, threading.RLock],
    pid: int,
) -> None:
    if os.getpid() != pid:  # A forked child lacks the threads that freeing waits for.
        return
    with locks[0], locks[1]:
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
        self._requests: set[Request | _encoder.Call] = set()
        self._lock = threading.RLock()
        self._change_lock = threading.RLock()  # keeps the engine open through a long call, while requests go on
        self._pid = os.getpid()
        self._release = weakref.finalize(
            self, release, self._requests, self._engine, self._model, (self._change_lock, self._lock), self._pid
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
        files = lib.kerf_model_describe(self._model).contents
        self._end_tokens: set[int] = set(files.end_tokens[: files.end_token_count] if files.end_token_count else [])
        self._batch_size: int = info.max_sequences + min(BATCH_QUEUE, settings.get("max_queue") or BATCH_QUEUE)

    def _open(self, name: str | PathLike[str], settings: EngineSettings, stop: threading.Event) -> None:
        callbacks = {"log": log, "progress": api.Progress(lambda *_: not stop.is_set())}
        levers = array("a lever", api.text, api.listed(settings.get("levers")))
        counted = ("gpu_layers", "cpu_experts", "hot_experts")
        counts = {key: str(value) for key in counted if (value := settings.get(key)) is not None}
        adapters = array("an adapter", api.text, listed_adapters(settings.get("adapters") or {}))
        own = {
            "levers": levers,
            "adapters": adapters,
            "chat_template": None,
            "pooling": None,
            "adapter": None,
            "mmproj": None,
        }
        wanted = options(api.EngineOptions, flags=api.KERF_ENGINE_UPDATES, **{**settings, **counts, **own}, **callbacks)
        files = {key: settings.get(key) for key in ("chat_template", "circuit_path", "pooling", "adapter", "mmproj")}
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

    def _new_tokens(self, function: Any, *arguments: Any) -> Any:
        with self._lock:
            if not self._model:
                raise Error("the model was closed")
            return call(function, c.POINTER(api.Tokens)(), self._model, *arguments)

    def _tokens(self, function: Any, *arguments: Any) -> tuple[list[int], str]:
        tokens = self._new_tokens(function, *arguments)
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

    def _chat_ids(self, messages: Sequence[Message], settings: Mapping[str, Any], now: int = 0) -> Encoded:
        extras = {key: settings[key] for key in ("tools", *TEMPLATE_KEYS) if settings.get(key)}
        opens_turn = {"add_generation_prompt": settings.get("add_generation_prompt", True)}
        encoded = json.dumps(
            {"messages": encode_messages(messages), **extras, **opens_turn}, ensure_ascii=False
        ).encode()
        tokens = self._new_tokens(lib.kerf_tokenize_chat, encoded, api.size(len(encoded)), c.c_int64(now))
        images = Images(tokens, encoded)
        return tokens.contents.ids[: tokens.contents.count], images if images.handle else None

    def _ids(self, prompt: Prompt, settings: Mapping[str, Any]) -> Encoded:
        refuse_other_prompts(prompt)
        if is_conversation(prompt):
            return self._chat_ids(cast(Sequence[Message], prompt), settings)
        for key in (*TEMPLATE_KEYS, "last_reply"):
            if settings.get(key):
                raise ArgumentError(f"{key} needs a conversation, since a text or ids pass no template")
        return self.tokenize(prompt) if isinstance(prompt, str) else [narrow("an id", api.i32, i) for i in prompt], None

    def _infill_job(self, prefix: Prompt, suffix: str, settings: Settings) -> Job:
        if not isinstance(prefix, str) or any(settings.get(key) for key in TEMPLATE_KEYS):
            raise ArgumentError("suffix needs a text as the prompt, and passes no template")
        before, after = str.encode(prefix), str.encode(suffix)
        ids = self._tokens(lib.kerf_tokenize_infill, before, api.size(len(before)), after, api.size(len(after)), 0)[0]
        stop_tokens = [*(settings.get("stop_tokens") or []), *self._tokens(lib.kerf_infill_stop_tokens)[0]]
        return Job(ids, {**settings, "stop_tokens": stop_tokens})

    def _job(self, prompt: Prompt, settings: Settings, flags: int = 0) -> Job:
        refuse_unknown(settings, Settings)
        try:
            if suffix := settings.get("suffix"):
                return self._infill_job(prompt, suffix, settings)
            ids, images = self._ids(prompt, settings)
            return Job(ids, settings, is_conversation(prompt), flags, images=images)
        except Error as error:
            return Job([], settings, error=error)

    def _last_reply(self, messages: Sequence[Message], settings: ScoreSettings) -> tuple[Encoded, int]:
        """The ids up to the end token of the last message, and where that message's begin."""
        if len(messages) < 2 or messages[-1].get("role") != "assistant":
            raise ArgumentError("last_reply needs a conversation that ends with the assistant's answer to a message")
        now, closed = int(time.time()), {**settings, "add_generation_prompt": False}
        asking = self._chat_ids(messages[:-1], settings, now)[0]
        whole, images = self._chat_ids(messages, closed, now)
        start = common_length(asking, whole)
        # The history's last token may merge with what follows it.
        if start < max(common_length(asking, self._chat_ids(messages[:-1], closed, now)[0]) - 1, 1):
            raise UnsupportedError("the chat template rewrites earlier messages once a reply follows: score ids")
        end = next((at + 1 for at in range(start, len(whole)) if whole[at] in self._end_tokens), len(whole))
        return (whole[:end], images), start

    def _refuse_fork(self) -> None:
        if os.getpid() != self._pid:
            raise Error("a model does not survive fork: open it in each process")

    def _submit(self, job: Job) -> Request:
        self._refuse_fork()
        if job.error:
            raise job.error
        with self._lock:
            if not self._engine:
                raise Error("the model was closed")
            request = Request(self._model, self._engine, job.ids, job.settings, job.is_chat, job.flags, job.images)
            self._requests.add(request)
        return request

    def _free(self, request: Request) -> None:
        request.close()
        self._requests.discard(request)

    def _run(self, jobs: list[Job], n: int = 1) -> list[Reply]:
        """Each prompt has `n` of the jobs. A failure is raised only if no job was done."""
        replies = interruptibly(lambda stop: run(jobs, self._submit, self._free, self._batch_size, stop))
        errors = {at // n: reply.error for at, reply in enumerate(replies) if reply.error}
        for index, error in errors.items():
            if all(reply.error for reply in replies):
                raise error
            logging.getLogger("kerf").warning("prompts[%d] failed, and its result has only `error`: %s", index, error)
        return replies

    @overload
    def generate(self, prompt: Prompt, *, n: None = None, **settings: Unpack[Settings]) -> Reply: ...
    @overload
    def generate(self, prompt: Prompt, *, n: int, **settings: Unpack[Settings]) -> list[Reply]: ...
    def generate(self, prompt: Prompt, *, n: int | None = None, **settings: Unpack[Settings]) -> Reply | list[Reply]:
        """Continues a text or ids as they are, or answers a conversation. With `n`, gives a list of that many."""
        replies = self.batch([prompt], n=1 if n is None else n, **settings)
        return replies[0] if n is None else replies

    @overload
    def chat(
        self,
        messages: str | Sequence[Message],
        *,
        images: Iterable[Image] = (),
        n: None = None,
        **settings: Unpack[Settings],
    ) -> Reply: ...
    @overload
    def chat(
        self, messages: str | Sequence[Message], *, images: Iterable[Image] = (), n: int, **settings: Unpack[Settings]
    ) -> list[Reply]: ...
    def chat(
        self,
        messages: str | Sequence[Message],
        *,
        images: Iterable[Image] = (),
        n: int | None = None,
        **settings: Unpack[Settings],
    ) -> Reply | list[Reply]:
        """Answers a conversation, or one message from a user, through the model's chat template.

        `images` join the last message.
        """
        conversation: list[Message] = (
            [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        )
        if not all(isinstance(message, Mapping) for message in conversation):
            raise TypeError('a conversation is a list of messages, each as {"role": "user", "content": "Hi"}')
        if isinstance(images, str | bytes | PathLike):
            raise TypeError("images is a list, not one image")
        if conversation and (listed := list(images)):
            conversation[-1] = with_images(conversation[-1], listed)
        return self.generate(conversation, n=n, **settings)

    def batch(
        self,
        prompts: Iterable[Prompt],
        settings: Iterable[Settings] | None = None,
        *,
        n: int = 1,
        **shared: Unpack[Settings],
    ) -> list[Reply]:
        """`n` replies to each prompt, in order. `settings` has each prompt's own, which override the shared ones."""
        listed = list_prompts(prompts)
        if isinstance(settings, Mapping):
            raise TypeError("settings is a list, with a dict for each prompt; give shared settings as keywords")
        own: list[Settings] = [{} for _ in listed] if settings is None else list(settings)
        if len(own) != len(listed):
            raise ArgumentError(f"there are {len(listed)} prompts, and settings for {len(own)}")
        if n < 1:
            raise ArgumentError("n must be 1 or more")
        jobs = [self._job(prompt, {**shared, **its}) for prompt, its in zip(listed, own, strict=True)]
        return self._run(list(with_choices(jobs, n)), n)

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Iterator[Piece]:
        """Like `generate`, a token at a time. Leaving the loop ends the request."""
        request = self._submit(self._job(prompt, settings))
        try:
            while not request.reply.finish_reason:
                if piece := request.poll():
                    yield piece
        finally:
            self._free(request)

    def score(self, prompt: Prompt, **settings: Unpack[ScoreSettings]) -> Scores:
        """The log-probability of each token, given those before it."""
        return self.score_batch([prompt], **settings)[0]

    def score_batch(self, prompts: Iterable[Prompt], **settings: Unpack[ScoreSettings]) -> list[Scores]:
        """Each result is what `score` would give, and they run together."""
        refuse_unknown(settings, ScoreSettings)
        wanted: Settings = {
            "top_logprobs": settings.get("top_logprobs"),
            "adapter": settings.get("adapter"),
            "routed_experts": bool(settings.get("routed_experts")),
        }

        def prepare(prompt: Prompt) -> tuple[Job, int]:
            try:
                if settings.get("last_reply") and is_conversation(prompt):
                    (ids, images), start = self._last_reply(cast(Sequence[Message], prompt), settings)
                else:
                    (ids, images), start = self._ids(prompt, settings), 0
            except Error as error:
                return Job([], wanted, error=error), 0
            flags = api.KERF_REQUEST_PROMPT_LOGPROBS | api.KERF_REQUEST_LOGITS_HASH
            return Job(ids, wanted, flags=flags, images=images), start

        prepared = [prepare(prompt) for prompt in list_prompts(prompts)]
        replies = self._run([job for job, _ in prepared])
        return [scores_from(reply, start) for reply, (_, start) in zip(replies, prepared, strict=True)]

    def logits(self, prompt: Prompt, *, adapter: str | None = None) -> NDArray[np.float32]:
        """[position, vocabulary]: the raw logits that follow each token."""
        flags = api.KERF_REQUEST_PROMPT_LOGPROBS | api.KERF_REQUEST_LAST_LOGITS
        (reply,) = self._run([self._job(prompt, {"logits": True, "adapter": adapter}, flags)])
        return cast(NDArray[np.float32], reply.logits)

    def _encode(self, function: Callable[..., T], settings: Mapping[str, Any], *inputs: Any) -> T:
        def work(stop: threading.Event) -> T:
            running = _encoder.Call(stop)
            with self._lock:
                if not self._engine:
                    raise Error("the model was closed")
                self._requests.add(running)
            try:
                return function(self._engine, *inputs, _encoder.as_options(settings, stop))
            finally:
                running.ended.set()
                self._requests.discard(running)

        self._refuse_fork()
        return interruptibly(work)

    def embed(
        self, texts: str | Iterable[str | Sequence[int]], **settings: Unpack[EmbedSettings]
    ) -> NDArray[np.float32]:
        """[text, dimension]; or for one str, its vector. In place of a text there may be all its ids."""
        refuse_unknown(settings, EmbedSettings)
        vectors = self._encode(
            _encoder.embed, settings, _encoder.as_inputs([texts] if isinstance(texts, str) else texts)
        )
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    def rerank(self, query: str, documents: Iterable[str], **settings: Unpack[RerankSettings]) -> Ranking:
        refuse_unknown(settings, RerankSettings)
        return self._encode(_encoder.rerank, settings, _encoder.as_inputs([query]), _encoder.as_inputs(documents))

    def _change(self, work: Callable[[threading.Event], T]) -> T:
        def locked(stop: threading.Event) -> T:
            with self._change_lock:
                if not self._engine:
                    raise Error("the model was closed")
                return work(stop)

        self._refuse_fork()
        return interruptibly(locked)

    def add_adapter(self, name: str, path: str | PathLike[str]) -> None:
        """Loads a LoRA adapter, in place of any other of that name."""
        texts = narrow("the name", api.text, name), narrow("the path", api.text, path)
        self._change(lambda _: api.perform(lib.kerf_engine_add_adapter, self._engine, *texts, None))

    def remove_adapter(self, name: str) -> None:
        encoded = narrow("the name", api.text, name)
        self._change(lambda _: api.perform(lib.kerf_engine_remove_adapter, self._engine, encoded))

    @property
    def adapters(self) -> list[str]:
        """The names that a reply's `adapter` can be."""

        def work(_: threading.Event) -> list[str]:
            names: list[str] = []
            name = c.create_string_buffer(api.KERF_ADAPTER_NAME_LIMIT + 1)
            while lib.kerf_engine_adapter_name(name, self._engine, len(names)):
                names.append(os.fsdecode(name.value))
            return names

        return self._change(work)

    def update_weights(self, source: str | PathLike[str] | Mapping[str, Any], *, cancel: bool = False) -> None:
        """Replaces all weights with a checkpoint's, or a state dict's. Earlier requests end on the old ones."""

        def work(stop: threading.Event) -> None:
            progress = api.Progress(lambda *_: not stop.is_set())
            wanted = options(api.UpdateOptions, flags=api.KERF_UPDATE_CANCEL * cancel, log=log, progress=progress)
            if isinstance(source, Mapping):
                tensors = named_tensors(source)
                wanted.tensors = array("a tensor", c.POINTER(api.NamedTensor), [c.pointer(t) for t in tensors])
                wanted.tensor_count = len(tensors)
            else:
                wanted.path = narrow("the path", api.text, source)
            api.perform(lib.kerf_engine_update, self._engine, c.byref(wanted))
            self.model_digest = api.digest(lib.kerf_engine_digest, self._engine, None)

        self._change(work)

    def pause(self, *, release: Literal["cache", "weights"] | None = None, cancel: bool = False) -> None:
        """Ends the requests so far, and holds later ones until `resume`. Releasing the weights frees the cache too."""
        flags = {None: 0, "cache": api.KERF_PAUSE_RELEASE_CACHE, "weights": api.KERF_PAUSE_RELEASE_WEIGHTS}.get(release)
        if flags is None:
            raise ArgumentError(f'release is {release!r}, not "cache", "weights" or None')
        self._change(lambda _: api.perform(lib.kerf_engine_pause, self._engine, flags | api.KERF_PAUSE_CANCEL * cancel))

    def resume(self) -> None:
        self._change(lambda _: api.perform(lib.kerf_engine_resume, self._engine))
