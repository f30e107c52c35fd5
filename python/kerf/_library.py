"""The C API, as ctypes sees it. A struct may end early here: the library only ever adds fields."""

import ctypes as c
import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .errors import BY_STATUS, ArgumentError, Error

u32, u64, i32, size, text, pointer = c.c_uint32, c.c_uint64, c.c_int32, c.c_size_t, c.c_char_p, c.c_void_p
Log = c.CFUNCTYPE(None, pointer, c.c_int, text)
Progress = c.CFUNCTYPE(c.c_bool, pointer, text, u64, u64)
OnLogits = c.CFUNCTYPE(None, pointer, u32, pointer, u32)

STRUCTS: dict[str, Any] = {}

KERF_TOKENIZE_BARE = 1
KERF_TEXT_KEEP_SPECIAL, KERF_TEXT_CONTINUES = 1, 2
KERF_REQUEST_IGNORE_EOS, KERF_REQUEST_LOGPROBS, KERF_REQUEST_PROMPT_LOGPROBS = 1, 2, 4
KERF_REQUEST_LOGITS_HASH, KERF_REQUEST_LAST_LOGITS, KERF_REQUEST_KEEP_STOP = 8, 16, 32
KERF_REQUEST_EXPERTS, KERF_ENGINE_UPDATES, KERF_UPDATE_CANCEL = 64, 16, 1
KERF_PAUSE_CANCEL, KERF_PAUSE_RELEASE_CACHE, KERF_PAUSE_RELEASE_WEIGHTS = 1, 2, 4
KERF_ADAPTER_NAME_LIMIT, KERF_DIGEST_SIZE = 255, 33
KERF_EVENT_PROMPT, KERF_EVENT_FINISH, KERF_FINISH_LENGTH = 1, 3, 2
KERF_STRUCTURE_CALL_REQUIRED, KERF_STRUCTURE_ONE_CALL = 1, 2
KERF_PART_CONTENT, KERF_PART_REASONING, KERF_PART_CALL = 1, 2, 3
KERF_EMBED_TRUNCATE, KERF_EMBED_NORMALIZE = 1, 2


def struct(name: str, *groups: tuple[str, Any]) -> Any:
    fields = [(field, kind) for names, kind in groups for field in names.split()]
    STRUCTS[name] = type(name, (c.Structure,), {"_fields_": fields})
    return STRUCTS[name]


HEAD, CALLBACKS = ("size flags", u32), (("log", Log), ("progress", Progress), ("user", pointer))
Failure = struct("kerf_error", ("status", c.c_int), ("message", c.c_char * 508))
Sampling = struct(
    "kerf_sampling",
    ("size given", u32),
    ("seed", u64),
    ("temperature", c.c_double),
    ("top_k", c.c_int64),
    ("top_p min_p repetition_penalty presence_penalty frequency_penalty", c.c_double),
)
ModelOptions = struct(
    "kerf_model_options", HEAD, *CALLBACKS, ("chat_template circuit_path pooling adapter mmproj", text)
)
ModelInfo = struct(
    "kerf_model_info",
    ("name path", text),
    ("sampling", pointer),
    ("end_tokens", c.POINTER(i32)),
    ("end_token_count", u32),
)
Tokens = struct(
    "kerf_tokens", ("ids", c.POINTER(i32)), ("count", size), ("text", pointer), ("text_size", size), ("images", pointer)
)
EngineOptions = struct(
    "kerf_engine_options",
    HEAD,
    ("device isa quant kv_cache_dtype", text),
    ("levers", c.POINTER(text)),
    ("circuit_path rules_path", text),
    ("threads chunk context max_sequences", u32),
    ("max_queue kv_bytes", u64),
    *CALLBACKS,
    ("prefer bundle_path draft", text),
    ("draft_length", u64),
    ("gpu_layers cpu_experts", text),
    ("gpu_memory_bytes", u64),
    ("cluster", pointer),
    ("split", text),
    ("ranks rank_bytes", u64),
    ("device_context", pointer),
    ("arithmetic", text),
    ("adapters", c.POINTER(text)),
    ("stream_weights hot_experts", text),
)
EngineInfo = struct(
    "kerf_engine_info",
    ("device", pointer),
    ("circuit kv_cache_dtype system_fingerprint", text),
    ("reproducible fits", c.c_bool),
    ("layers vocabulary threads chunk max_sequences context longest_context", u32),
    ("memory_bytes weight_bytes scratch_bytes kv_bytes kv_pool_bytes graph_ns plan_ns weights_ns", u64),
    ("bandwidth flops", c.c_double),
    ("state_bytes", u64),
    ("placement", text),
    ("shares", pointer),
    ("share_count", size),
    ("split", text),
    ("ranks dimensions routed_layers experts_per_token", u32),
)
TokenValue = struct("kerf_token_value", ("token", i32), ("value", c.c_float))
RequestOptions = struct(
    "kerf_request_options",
    HEAD,
    ("prompt", c.POINTER(i32)),
    ("prompt_count", size),
    ("sampling", c.POINTER(Sampling)),
    ("max_tokens top_logprobs choice text_flags", u32),
    ("stop", c.POINTER(text)),
    ("stop_count", size),
    ("logit_bias", c.POINTER(TokenValue)),
    ("logit_bias_count", size),
    ("cache_salt", text),
    ("on_logits", OnLogits),
    ("user structure", pointer),
    ("client", u64),
    ("max_unread min_tokens", u32),
    ("stop_tokens", c.POINTER(i32)),
    ("stop_token_count", size),
    ("allowed_tokens", c.POINTER(i32)),
    ("allowed_token_count", size),
    ("adapter", text),
    ("images", pointer),
)
Event = struct(
    "kerf_event",
    ("kind", c.c_int),
    ("token", i32),
    ("text", pointer),
    ("text_size", size),
    ("logprob", c.c_float),
    ("top_count", u32),
    ("top", pointer),
    ("finish", c.c_int),
    ("stop_index", i32),
    ("prompt_tokens cached_tokens generated_tokens", u32),
    ("logits_hash", text),
    ("queue_ns prompt_ns reply_ns", u64),
    ("drafted_tokens accepted_tokens", u32),
    ("experts", pointer),
    ("routed_tokens", u32),
)
StructureOptions = struct(
    "kerf_structure_options",
    HEAD,
    ("schema", text),
    ("schema_size", size),
    ("tools", text),
    ("tools_size", size),
    ("tool_name regex", text),
    ("regex_size", size),
    ("grammar", text),
    ("grammar_size", size),
    ("reasoning_budget", u64),
)
Part = struct("kerf_part", ("kind", c.c_int), ("call", u32), ("text", pointer), ("text_size", size))
Input = struct("kerf_input", ("text", text), ("size", size), ("ids", c.POINTER(i32)), ("id_count", size))
EmbedOptions = struct(
    "kerf_embed_options", HEAD, ("prompt_name prompt", text), ("dimensions context", u32), *CALLBACKS[1:]
)
COUNTS, floats = (("count", size), ("tokens", u64), ("truncated", size)), c.POINTER(c.c_float)
Embeddings = struct("kerf_embeddings", *COUNTS, ("values", floats), ("dimensions", u32))
Ranking = struct("kerf_ranking", *COUNTS, ("logits scores", floats), ("order", c.POINTER(size)))
NamedTensor = struct(
    "kerf_named_tensor", ("size rank", u32), ("name type", text), ("shape", u64 * 4), ("data", pointer)
)
UpdateOptions = struct(
    "kerf_update_options",
    HEAD,
    ("path within", text),
    ("tensors", c.POINTER(c.POINTER(NamedTensor))),
    ("tensor_count", size),
    *CALLBACKS,
)

lib = c.CDLL(str(Path(__file__).with_name("libkerf.so")))
for _name, _result, *_arguments in [
    ("version", text),
    ("finish_name", text, c.c_int),
    ("engine_adapter_name", c.c_bool, pointer, pointer, size),
    ("model_describe", c.POINTER(ModelInfo), pointer),
    ("engine_describe", c.POINTER(EngineInfo), pointer),
    ("request_sampling", c.POINTER(Sampling), pointer),
    *((f"{kind}_free", None, pointer) for kind in ("model", "engine", "tokens", "request", "structure", "parser")),
    *((f"{kind}_free", None, pointer) for kind in ("embeddings", "ranking")),
]:
    getattr(lib, f"kerf_{_name}").restype = _result
    getattr(lib, f"kerf_{_name}").argtypes = _arguments


def perform(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function that can fail."""
    failure = Failure()
    if status := function(*arguments, c.byref(failure)):
        raise BY_STATUS.get(status, Error)(failure.message.decode(errors="replace"))


def call(function: Callable[..., int], out: Any, *arguments: Any) -> Any:
    """Calls a function that fills `out` and can fail, and returns `out`."""
    perform(function, c.byref(out), *arguments)
    return out


def digest(function: Callable[..., int], *arguments: Any) -> str:
    return str(call(function, c.create_string_buffer(KERF_DIGEST_SIZE), *arguments).value.decode())


def narrow(name: str, kind: Any, value: Any) -> Any:
    """The value for a C type. ctypes would wrap an integer around, and C would end a text at a NUL."""
    if kind is text:
        if b"\0" in (encoded := os.fsencode(value)):
            raise ArgumentError(f"{name} contains a NUL")
        return encoded
    if kind in (u32, u64, i32, c.c_int64) and kind(value := operator.index(value)).value != value:
        raise ArgumentError(f"{name} is {value}, which is out of range")
    return value


def options(kind: Any, **values: Any) -> Any:
    """A sized struct. None leaves a field at its default."""
    kinds = dict(kind._fields_)
    given = {name: narrow(name, kinds[name], value) for name, value in values.items() if value is not None}
    return kind(size=c.sizeof(kind), **given)


def array(name: str, kind: Any, values: Sequence[Any]) -> Any:
    """With a zero after the last."""
    return (kind * (len(values) + 1))(*(narrow(name, kind, value) for value in values))


def listed(texts: str | Sequence[str] | None) -> Sequence[str]:
    """A str is one text, and not a sequence of letters."""
    return [texts] if texts and isinstance(texts, str) else texts or []


def text_of(holder: Any) -> str:
    return c.string_at(holder.text, holder.text_size).decode()
