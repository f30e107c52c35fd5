"""Compares logits with an oracle's."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Score = Callable[..., Logits]

# Bounds on `error`, by the weights' type. kerf rounds a bf16 matmul's activations to bf16.
TOLERANCE = {"f32": 5e-5, "f16": 5e-5, "bf16": 5e-2}


def error(actual: Logits, expected: Logits) -> NDArray[np.float32]:
    """For each position, the root mean square of the difference over that of the expected logits."""
    assert actual.shape == expected.shape
    relative: NDArray[np.float32] = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return relative


def assert_close(actual: Logits, expected: Logits, tolerance: float) -> None:
    errors = error(actual, expected)
    wrong = np.flatnonzero(~(errors <= tolerance))
    assert not wrong.size, f"error {errors.max():.3g} is over {tolerance}, first at position {wrong[0]}"
