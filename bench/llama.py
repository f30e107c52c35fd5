"""llama.cpp, through the bare C API that llama-cpp-python loads."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp as api
import numpy as np
from numpy.typing import NDArray

_log: deque[bytes] = deque(maxlen=8)
_keep_log = api.llama_log_callback(lambda _level, text, _data: _log.append(text))
api.llama_log_set(_keep_log, None)
api.llama_backend_init()


def _require(success: object, action: str) -> None:
    if not success:
        raise RuntimeError(f"llama.cpp could not {action}: {b''.join(_log).decode(errors='replace')}")


def version() -> str:
    return f"{api.llama_version().decode()} (llama-cpp-python {api.__version__})"


def features() -> str:
    return str(api.llama_print_system_info().decode().strip(" |"))


def quantize(source: Path, target: Path, mix: str, *, pure: bool = False, float_head: bool = False) -> None:
    """`mix` is a file type, such as Q4_K_M. With `pure`, every matrix takes its base type."""
    options = api.llama_model_quantize_default_params()
    options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{mix}")
    options.pure = pure
    if float_head:
        options.token_embedding_type = options.output_tensor_type = api.GGML_TYPE_F16
    options.nthread = len(os.sched_getaffinity(0))
    _require(api.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)) == 0, f"quantize {source}")


@dataclass(frozen=True)
class Settings:
    repack: bool = True
    flash_attention: bool = True
    micro_batch: int = 512
    shared_cache: bool = False
    cache_type: str = "F16"


@dataclass(frozen=True)
class Context:
    handle: Any
    batch: Any
    vocabulary: int

    def prepare(self, rows: Sequence[tuple[int, int, int, bool]]) -> None:
        """Sets the next step's rows: token, sequence, position, and whether its logits are wanted."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for i, (token, sequence, position, wanted) in enumerate(rows):
            batch.token[i], batch.pos[i], batch.logits[i] = token, position, wanted
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence

    def step(self) -> None:
        _require(api.llama_decode(self.handle, self.batch) == 0, "decode")
        api.llama_synchronize(self.handle)

    def mark(self, positions: int) -> Callable[[], None]:
        """A way back to now, when every sequence has `positions`. Recurrent state cannot be cut, so it is saved."""
        memory = api.llama_get_memory(self.handle)
        if not positions:
            return lambda: api.llama_memory_clear(memory, False)
        if not api.llama_model_is_hybrid(api.llama_get_model(self.handle)):
            return lambda: _require(api.llama_memory_seq_rm(memory, -1, positions, -1), "truncate its cache")
        saved = (ctypes.c_uint8 * api.llama_state_get_size(self.handle))()
        _require(api.llama_state_get_data(self.handle, saved, len(saved)), "save its state")
        return lambda: _require(api.llama_state_set_data(self.handle, saved, len(saved)), "restore its state")


@contextmanager
def load(
    path: Path, settings: Settings, positions: int, sequences: int = 1, threads: int = 2, observer: Any = None
) -> Iterator[Context]:
    """A model and its cache, with room for `positions` in each sequence. `observer` is called back for each node."""
    model_options = api.llama_model_default_params()
    model_options.use_extra_bufts = settings.repack
    model = api.llama_model_load_from_file(bytes(path), model_options)
    _require(model, f"load {path}")

    options = api.llama_context_default_params()
    options.n_ctx = options.n_batch = positions * sequences
    options.n_ubatch = settings.micro_batch
    options.n_seq_max = sequences
    options.n_threads = options.n_threads_batch = threads
    options.flash_attn_type = int(settings.flash_attention)
    options.kv_unified = settings.shared_cache
    options.type_k = options.type_v = getattr(api, f"GGML_TYPE_{settings.cache_type}")
    if observer:
        options.cb_eval = observer
    handle = api.llama_init_from_model(model, options)
    batch = api.llama_batch_init(positions * sequences, 0, 1)
    try:
        _require(handle, f"make a context for {path}")
        yield Context(handle, batch, api.llama_vocab_n_tokens(api.llama_model_get_vocab(model)))
    finally:
        api.llama_batch_free(batch)
        api.llama_free(handle)
        api.llama_model_free(model)


def logits(path: Path, tokens: Sequence[int], settings: Settings, threads: int = 2) -> NDArray[np.float32]:
    """[position, vocabulary]"""
    with load(path, settings, len(tokens), threads=threads) as context:
        context.prepare([(token, 0, position, True) for position, token in enumerate(tokens)])
        context.step()
        return np.ctypeslib.as_array(api.llama_get_logits(context.handle), (len(tokens), context.vocabulary)).copy()


class _Tensor(ctypes.Structure):
    """ggml_tensor, as far as its name."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("sizes", ctypes.c_int64 * 4),
        ("strides", ctypes.c_size_t * 4),
        ("op", ctypes.c_int32 * 18),
        ("sources", ctypes.c_void_p * 10),
        ("view", ctypes.c_void_p * 2),
        ("data", ctypes.POINTER(ctypes.c_float)),
        ("name", ctypes.c_char * 64),
    )


def importance(path: Path, tokens: Sequence[int], threads: int = 2) -> dict[str, NDArray[np.float32]]:
    """The importance matrix of a dense model: for each weight matrix, the mean square of each column's input."""
    found = {}

    def observe(address: int, is_asking: bool, _data: object) -> bool:
        sources = _Tensor.from_address(address).sources
        if not sources[0] or not sources[1]:
            return not is_asking
        weights, rows = _Tensor.from_address(sources[0]), _Tensor.from_address(sources[1])
        is_matmul = weights.name.startswith(b"blk.") and weights.sizes[1] > 1
        if is_matmul and not is_asking:
            values = np.ctypeslib.as_array(rows.data, (rows.sizes[1], rows.sizes[0]))
            found[weights.name.decode()] = np.square(values).mean(axis=0)
        return is_matmul or not is_asking

    observer = api.ggml_backend_sched_eval_callback(observe)
    with load(path, Settings(micro_batch=len(tokens)), len(tokens), threads=threads, observer=observer) as context:
        context.prepare([(token, 0, position, True) for position, token in enumerate(tokens)])
        context.step()
    return found
