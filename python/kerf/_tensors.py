"""NumPy arrays and DLPack tensors, such as PyTorch's, in the form that the library takes."""

import ctypes as c
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _library as api
from .errors import ArgumentError

DLPACK_FLOAT, DLPACK_BFLOAT, DLPACK_CPU = 2, 4, 1
DLPACK_TYPES = {(DLPACK_FLOAT, 32): "f32", (DLPACK_FLOAT, 16): "f16", (DLPACK_BFLOAT, 16): "bf16"}
DLPACK_COUNTS = 0, 1, 6  # the codes of signed and unsigned integers, and of booleans
NUMPY_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("rank", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


open_capsule = c.PYFUNCTYPE(c.POINTER(DLTensor), c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


def described(name: str, kind: str | None, shape: Sequence[int], address: int, owner: object) -> Any:
    if kind is None or len(shape) > 4:
        raise ArgumentError(f"tensor {name} must be float32, float16 or bfloat16, with at most 4 dimensions")
    tensor = api.options(api.NamedTensor, rank=len(shape), name=name, type=kind, shape=tuple(shape), data=address)
    tensor.owner = owner  # keeps the memory
    return tensor


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return all(size == 1 or strides[i] == np.prod(shape[i + 1 :]) for i, size in enumerate(shape))


def from_dlpack(name: str, value: Any) -> Any:
    if hasattr(value, "detach"):  # PyTorch exports no tensor that has a gradient.
        value = value.detach().cpu().contiguous()
    capsule = value.__dlpack__()
    view = open_capsule(capsule, b"dltensor").contents
    if view.code in DLPACK_COUNTS:
        return None
    shape = view.shape[: view.rank]
    if view.device_type != DLPACK_CPU or (view.strides and not is_row_major(shape, view.strides[: view.rank])):
        raise ArgumentError(f"tensor {name} must be contiguous, and in the CPU's memory")
    kind = DLPACK_TYPES.get((view.code, view.bits)) if view.lanes == 1 else None
    return described(name, kind, shape, (view.data or 0) + view.byte_offset, capsule)


def from_array(name: str, value: Any) -> Any:
    if value.dtype.kind in "biu":
        return None
    value = np.ascontiguousarray(value, np.float32 if value.dtype == np.float64 else value.dtype.newbyteorder("="))
    return described(name, NUMPY_TYPES.get(value.dtype.name), value.shape, value.ctypes.data, value)


def named_tensors(state_dict: Mapping[str, Any]) -> list[Any]:
    """Tensors of integers or booleans are no weights, and are left out."""
    tensors = []
    for name, value in state_dict.items():
        if not hasattr(value, "__dlpack__"):
            raise TypeError(f"{name} is a {type(value).__name__}, and neither an array nor a DLPack tensor")
        tensors.append((from_array if isinstance(value, np.ndarray) else from_dlpack)(name, value))
    return [tensor for tensor in tensors if tensor is not None]
