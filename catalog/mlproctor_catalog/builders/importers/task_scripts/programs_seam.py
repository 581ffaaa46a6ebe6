"""AIRS-Bench's test runner both runs a program and compares its output. This parts the two at its module loader.

The player loads the real program and records what it gives. The judge loads a stand-in that gives the same again.
"""

from __future__ import annotations

import importlib
import sys
import types
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any


def runner(load: Callable[[str], object]) -> Any:
    """Their testing_util, which gets each program from `load`. pyext, which it asks, does not run on Python 3.11."""
    pyext = sys.modules.setdefault("pyext", types.ModuleType("pyext"))
    loader = vars(pyext).setdefault("RuntimeModule", types.SimpleNamespace())
    loader.from_string = lambda name, description, source: load(source)
    # Some tests hold integers of more digits than newer Pythons will read.
    getattr(sys, "set_int_max_str_digits", int)(0)
    return importlib.import_module("testing_util")


def encode(value: Any) -> Any:
    """For JSON, keeping what their comparison tells apart. An object that could claim to equal anything is refused."""
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, (Decimal, Fraction)) and value in (int(value), float(value)):
        value = int(value) if value == int(value) else float(value)
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return {"dict": [encode(pair) for pair in value.items()]}
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return {kind.__name__: list(map(encode, value))}
    raise TypeError(f"a {type(value).__name__} is not a plain value")


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, items),) = value.items()
    return {"list": list, "tuple": tuple, "set": set, "dict": dict}[kind](map(decode, items))
