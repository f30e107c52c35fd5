"""One request in the engine, and the reply that its events build."""

import ctypes as c
import json
import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library as api
from ._images import Images
from ._library import array, call, lib, options, text_of
from .errors import ArgumentError, Error
from .types import Piece, Reply, Scores, Settings, ToolCall

SAMPLING = [name for name, _ in api.Sampling._fields_[2:]]  # in the order of their bits in `given`
CONSTRAINT_KEYS = "schema", "regex", "grammar"
WAIT_MS = 50  # Python handles signals only between calls
UNLIMITED = 2**31 - 1  # tokens of a reply; where the prompt is scored, the library takes 0 for none
TOKEN_VALUE = np.dtype([("token", np.int32), ("value", np.float32)])


def perplexity_of(logprobs: NDArray[np.float32]) -> float:
    known = logprobs[~np.isnan(logprobs)]
    with np.errstate(over="ignore"):
        return float(np.exp(-known.mean(dtype=np.float64))) if len(known) else math.nan


class Logprobs:
    """Those of a prompt's events, or of a reply's."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.top: list[NDArray[Any]] = []

    def add(self, event: Any) -> None:
        self.values.append(event.logprob)
        if event.top_count:
            self.top.append(np.frombuffer(c.string_at(event.top, event.top_count * TOKEN_VALUE.itemsize), TOKEN_VALUE))

    def top_arrays(self, wanted: int) -> tuple[NDArray[np.int32] | None, NDArray[np.float32] | None]:
        """A prompt's first token has no alternatives, and a small vocabulary may give fewer than are wanted."""
        if not wanted:
            return None, None
        shape = len(self.values), len(self.top[0]) if self.top else wanted
        tokens, values = np.full(shape, -1, np.int32), np.full(shape, np.nan, np.float32)
        for at, row in enumerate(self.top, len(self.values) - len(self.top)):
            tokens[at], values[at] = row["token"], row["value"]
        return tokens, values


def read_tool_choice(settings: Settings) -> tuple[str, str | None]:
    """Whether calls are "auto", "none" or "required", and the name of the one tool to call."""
    match choice := settings.get("tool_choice"):
        case None:
            return "auto", None
        case "auto" | "none" | "required":
            return choice, None
        case str(name) | {"function": {"name": str(name)}}:
            return "required", name
    raise ArgumentError(f'tool_choice is {choice!r}, not "auto", "none", "required" or a tool')


def compile_structure(model: c.c_void_p, settings: Settings) -> Any:
    choice, tool_name = read_tool_choice(settings)
    callable_tools = None if choice == "none" else settings.get("tools") or None
    schema, tools = (
        None if value is None else json.dumps(value).encode() for value in (settings.get("schema"), callable_tools)
    )
    regex, grammar = (
        None if text is None else text.encode() for text in (settings.get("regex"), settings.get("grammar"))
    )
    is_single = tools is not None and settings.get("parallel_tool_calls") is False
    wanted = options(
        api.StructureOptions,
        flags=api.KERF_STRUCTURE_CALL_REQUIRED * (choice == "required") | api.KERF_STRUCTURE_ONE_CALL * is_single,
        schema=schema,
        schema_size=len(schema or b""),
        tools=tools,
        tools_size=len(tools or b""),
        tool_name=tool_name,
        regex=regex,
        regex_size=len(regex or b""),
        grammar=grammar,
        grammar_size=len(grammar or b""),
        reasoning_budget=settings.get("reasoning_budget"),
    )
    return call(lib.kerf_structure_compile, c.c_void_p(), model, c.byref(wanted))


def request_options(prompt: list[int], settings: Settings, flags: int) -> Any:
    sampling = {name: settings.get(name) for name in SAMPLING}
    given = sum(1 << bit for bit, name in enumerate(SAMPLING) if sampling[name] is not None)
    stop = api.listed(settings.get("stop"))
    bias = [
        api.TokenValue(api.narrow("a token of logit_bias", api.i32, token), value)
        for token, value in (settings.get("logit_bias") or {}).items()
    ]
    stop_tokens, allowed_tokens = settings.get("stop_tokens") or [], settings.get("allowed_tokens")
    if allowed_tokens is not None and len(allowed_tokens) == 0:
        raise ArgumentError("allowed_tokens is empty")
    if settings.get("max_tokens") == 0:
        raise ArgumentError("max_tokens must be 1 or more")
    flags |= api.KERF_REQUEST_IGNORE_EOS * bool(settings.get("ignore_eos"))
    flags |= api.KERF_REQUEST_LOGPROBS * bool(settings.get("logprobs") or settings.get("top_logprobs"))
    flags |= api.KERF_REQUEST_PROMPT_LOGPROBS * bool(settings.get("prompt_logprobs"))
    flags |= api.KERF_REQUEST_KEEP_STOP * bool(settings.get("include_stop_str_in_output"))
    flags |= api.KERF_REQUEST_LOGITS_HASH * bool(settings.get("logits"))
    flags |= api.KERF_REQUEST_EXPERTS * bool(settings.get("routed_experts"))
    return options(
        api.RequestOptions,
        flags=flags,
        prompt=array("a token of the prompt", api.i32, prompt),
        prompt_count=len(prompt),
        sampling=c.pointer(options(api.Sampling, given=given, **sampling)),
        max_tokens=settings.get("max_tokens") or (UNLIMITED if settings.get("prompt_logprobs") else None),
        top_logprobs=settings.get("top_logprobs"),
        choice=settings.get("choice"),
        text_flags=api.KERF_TEXT_KEEP_SPECIAL * (settings.get("skip_special_tokens") is False),
        cache_salt=settings.get("cache_salt"),
        adapter=settings.get("adapter"),
        stop=array("a stop string", api.text, [str.encode(text) for text in stop]),
        stop_count=len(stop),
        logit_bias=array("logit_bias", api.TokenValue, bias),
        logit_bias_count=len(bias),
        min_tokens=settings.get("min_tokens"),
        stop_tokens=array("a stop token", api.i32, stop_tokens),
        stop_token_count=len(stop_tokens),
        allowed_tokens=array("an allowed token", api.i32, allowed_tokens or []),
        allowed_token_count=len(allowed_tokens or []),
    )


class Request:
    """One thread reads it, and any may close it."""

    def __init__(
        self,
        model: c.c_void_p,
        engine: c.c_void_p,
        prompt: list[int],
        settings: Settings,
        is_chat: bool,
        flags: int,
        images: Images | None,
    ) -> None:
        self._handle, self._parser = c.c_void_p(), c.c_void_p()
        self._lock = threading.Lock()
        self._logprobs, self._prompt_logprobs = Logprobs(), Logprobs()
        self._logits = bytearray()
        info = lib.kerf_engine_describe(engine).contents
        self._vocabulary, self._route_shape = info.vocabulary, (info.routed_layers, info.experts_per_token)
        wanted = self._options = request_options(prompt, settings, flags)  # which keeps the callback alive
        wanted.images = images.handle if images else None
        continues = not is_chat or bool(settings.get("continue_final_message"))
        wanted.text_flags |= api.KERF_TEXT_CONTINUES * continues
        if settings.get("logits"):
            logits = self._logits
            wanted.on_logits = api.OnLogits(lambda _user, _at, row, count: logits.extend(c.string_at(row, 4 * count)))
        is_constrained = read_tool_choice(settings)[0] == "required" or any(
            settings.get(key) is not None for key in CONSTRAINT_KEYS
        )
        if is_chat and continues and is_constrained:
            raise ArgumentError("a reply that continues a message cannot have a schema or a required call")
        is_structured = (
            is_chat or is_constrained or bool(settings.get("tools")) or settings.get("reasoning_budget") is not None
        )
        structure = wanted.structure = compile_structure(model, settings) if is_structured else None
        try:
            if structure:
                call(lib.kerf_parser_open, self._parser, structure, wanted.prompt, api.size(len(prompt)))
            call(lib.kerf_request_submit, self._handle, engine, c.byref(wanted))
            self.reply = Reply(prompt, lib.kerf_request_sampling(self._handle).contents.seed, choice=wanted.choice)
        except BaseException:
            self.close()
            raise
        finally:
            lib.kerf_structure_free(structure)

    def close(self) -> None:
        with self._lock:
            handle, parser, self._handle, self._parser = self._handle, self._parser, c.c_void_p(), c.c_void_p()
            lib.kerf_request_free(handle)
            lib.kerf_parser_free(parser)

    def poll(self) -> Piece | None:
        """The next piece, or None if none came soon."""
        with self._lock:
            if not self._handle:
                raise Error("the model was closed")
            event = call(lib.kerf_request_next, c.POINTER(api.Event)(), self._handle, WAIT_MS)
            return self._take(event.contents) if event else None

    def _take(self, event: Any) -> Piece | None:
        if event.kind == api.KERF_EVENT_PROMPT:
            self._prompt_logprobs.add(event)
            return None
        piece = self._split(event) if self._parser else Piece(text_of(event))
        self.reply.text += piece.text
        self.reply.reasoning += piece.reasoning
        if event.kind == api.KERF_EVENT_FINISH:
            piece.reply = self._finish(event)
        else:
            piece.token = event.token
            self.reply.tokens.append(event.token)
            if self._options.flags & api.KERF_REQUEST_LOGPROBS:
                self._logprobs.add(event)
                piece.logprob = event.logprob
                piece.top_logprobs = dict(self._logprobs.top[-1].tolist()) if event.top_count else None
        return piece

    def _split(self, event: Any) -> Piece:
        count, piece, calls = api.size(), Piece(), self.reply.tool_calls
        ending = api.KERF_FINISH_LENGTH if event.finish and event.stop_index >= 0 else event.finish
        arguments = (c.byref(count), self._parser, c.c_void_p(event.text), api.size(event.text_size), ending)
        parts = call(lib.kerf_parser_push, c.POINTER(api.Part)(), *arguments)
        for part in parts[: count.value]:
            if part.kind == api.KERF_PART_CONTENT:
                piece.text += text_of(part)
            elif part.kind == api.KERF_PART_REASONING:
                piece.reasoning += text_of(part)
            elif part.kind == api.KERF_PART_CALL:
                calls.append(ToolCall(text_of(part)))
            else:
                calls[-1].arguments += text_of(part)
        return piece

    def _finish(self, event: Any) -> Reply:
        reply = self.reply
        reply.finish_reason = lib.kerf_finish_name(event.finish).decode()
        reply.cached_tokens, reply.logits_hash = event.cached_tokens, event.logits_hash.decode()
        flags, top_count = self._options.flags, self._options.top_logprobs
        reply.model_digest = api.digest(lib.kerf_request_digest, self._handle)
        if flags & api.KERF_REQUEST_EXPERTS:
            shape = event.routed_tokens, *self._route_shape
            experts = np.frombuffer(c.string_at(event.experts, 2 * math.prod(shape)), np.uint16)
            reply.routed_experts = experts.astype(np.int32).reshape(shape)
        if flags & api.KERF_REQUEST_LOGPROBS:
            reply.logprobs = np.array(self._logprobs.values, np.float32)
            reply.top_tokens, reply.top_logprobs = self._logprobs.top_arrays(top_count)
        if flags & api.KERF_REQUEST_PROMPT_LOGPROBS:
            logprobs, top = (
                np.array(self._prompt_logprobs.values, np.float32),
                self._prompt_logprobs.top_arrays(top_count),
            )
            reply.prompt_scores = Scores(
                reply.prompt_tokens, logprobs, perplexity_of(logprobs), reply.logits_hash, *top
            )
        if self._options.on_logits:
            scored = max(len(self._prompt_logprobs.values) - 1, 0)
            is_whole = bool(flags & api.KERF_REQUEST_LAST_LOGITS)
            logits = np.frombuffer(self._logits, np.float32).reshape(-1, self._vocabulary)
            if len(logits) != (rows := scored + is_whole + len(reply.tokens)):  # ctypes drops a callback's exception
                raise Error(f"only {len(logits)} of {rows} rows of logits could be kept")
            reply.logits = logits if is_whole else logits[scored:]
        return reply
