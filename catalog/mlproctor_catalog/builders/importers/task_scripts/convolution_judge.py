"""Inputs and the check of correctness for a convolution layer that is to be made faster."""

from typing import Any

import numpy as np


def inputs(seed: int) -> tuple[Any, ...]:
    random = np.random.default_rng(seed)
    return (
        random.normal(size=(32, 64, 64, 3)),
        random.normal(size=(3, 3, 3, 8)),
        random.normal(size=(1, 1, 1, 8)),
    )


def correct(arguments: Any, expected: Any, got: Any) -> bool:
    return bool(np.shape(got) == np.shape(expected) and np.allclose(got, expected, rtol=1e-6, atol=1e-6))
