"""What a model takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from .errors import Error

Message = Mapping[str, Any]
"""As in OpenAI's chat API."""

Image = Any
"""A path, a file's bytes, a data URL or a PIL image."""

Prompt = str | Sequence[int] | NDArray[np.integer[Any]] | Sequence[Message]
"""A text to continue, its ids, or a conversation to answer."""


class EngineSettings(TypedDict, total=False):
    """The fields of `kerf_engine_options` and some of `kerf_model_options`, with their defaults."""

    device: str
    isa: str
    quant: str
    kv_cache_dtype: str
    levers: str | Sequence[str]
    circuit_path: str | PathLike[str]
    chat_template: str | PathLike[str]
    pooling: str
    mmproj: str | PathLike[str]
    rules_path: str | PathLike[str]
    bundle_path: str | PathLike[str]
    threads: int
    chunk: int
    context: int
    max_sequences: int
    max_queue: int
    kv_bytes: int
    prefer: str
    draft: str | PathLike[str]
    draft_length: int
    gpu_layers: int | str
    cpu_experts: int | str
    hot_experts: int | str
    gpu_memory_bytes: int
    arithmetic: str
    stream_weights: str
    adapter: str | PathLike[str]
    adapters: Mapping[str, str | PathLike[str]]  # by name


class SharedSettings(TypedDict, total=False):
    """What both a reply and a score take."""

    top_logprobs: int | None
    tools: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None
    reasoning_effort: str | None
    adapter: str | None  # a name
    routed_experts: bool


class ScoreSettings(SharedSettings, total=False):
    last_reply: bool  # scores only the assistant's message that ends a conversation


class Settings(SharedSettings, total=False):
    """Of one reply. A sampling setting that is left out, or None, is the model's own."""

    max_tokens: int | None
    seed: int | None
    choice: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    stop: str | Sequence[str] | None
    min_tokens: int | None
    stop_tokens: Sequence[int] | None
    allowed_tokens: Sequence[int] | None
    logit_bias: Mapping[int, float] | None
    ignore_eos: bool
    logprobs: bool
    prompt_logprobs: bool
    logits: bool
    include_stop_str_in_output: bool
    skip_special_tokens: bool
    cache_salt: str | None
    schema: Mapping[str, Any] | None
    regex: str | None
    grammar: str | None
    reasoning_budget: int | None
    tool_choice: str | Mapping[str, Any] | None  # "auto", "none", "required", a tool's name, or OpenAI's object for it
    parallel_tool_calls: bool
    continue_final_message: bool
    suffix: str | None  # the reply fills in between a text prompt and this


@dataclass
class ToolCall:
    name: str
    arguments: str = ""  # JSON, unless the reply was cut off


@dataclass
class Scores:
    tokens: list[int]
    logprobs: NDArray[np.float32]  # [token]; NaN for one that nothing precedes
    perplexity: float
    logits_hash: str
    top_tokens: NDArray[np.int32] | None = None  # as in a reply; -1 and NaN for a token that nothing precedes
    top_logprobs: NDArray[np.float32] | None = None
    prompt_tokens: list[int] = field(default_factory=list)  # with `last_reply`, those before `tokens`
    error: Error | None = None  # only in a batch
    model_digest: str = ""
    routed_experts: NDArray[np.int32] | None = None  # as in a reply


@dataclass
class Reply:
    prompt_tokens: list[int]
    seed: int
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    finish_reason: Literal["stop", "length", "cancelled", "error", ""] = ""
    cached_tokens: int = 0
    logprobs: NDArray[np.float32] | None = None  # [token]
    logits: NDArray[np.float32] | None = None  # [token, vocabulary]: those that each token was drawn from
    logits_hash: str = ""  # with `logits`
    choice: int = 0
    top_tokens: NDArray[np.int32] | None = None  # [token, top_logprobs]: the likeliest first
    top_logprobs: NDArray[np.float32] | None = None  # theirs
    prompt_scores: Scores | None = None  # with `prompt_logprobs`
    error: Error | None = None  # only in a batch
    model_digest: str = ""  # of the weights and the adapter that gave it
    routed_experts: NDArray[np.int32] | None = None  # [token of the prompt or the reply but the last, layer, expert]


@dataclass
class Piece:
    """What one token adds to a reply. The last piece has no token, and has the whole reply."""

    text: str = ""
    reasoning: str = ""
    token: int | None = None
    reply: Reply | None = None
    logprob: float | None = None
    top_logprobs: dict[int, float] | None = None  # by id, the likeliest first


class RerankSettings(TypedDict, total=False):
    """The fields and flags of `kerf_embed_options`."""

    prompt_name: str | None
    prompt: str | None
    truncate: bool
    context: int | None


class EmbedSettings(RerankSettings, total=False):
    dimensions: int | None
    normalize: bool


@dataclass
class Ranking:
    order: list[int]  # the documents' indices, best first
    scores: NDArray[np.float32]  # of each document as it was given: the sigmoid of its logit
    logits: NDArray[np.float32]
