"""What a benchmark reports: one figure of ours, beside its baseline and its target."""

import contextlib
import importlib
import os
import sys
from dataclasses import dataclass

import structlog

ABOUT_TEN = 12
"""The most that ten times the work may cost, as a ratio."""


class CannotRun(Exception):
    """This machine lacks something that the benchmark needs. The message says what."""


@dataclass(frozen=True)
class Row:
    """With a baseline, the bounds apply to the ratio of ours to it. Without one, they apply to our figure."""

    work: str
    ours: float
    unit: str
    baseline_name: str = ""
    baseline: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.baseline is None else self.ours / self.baseline

    @property
    def target(self) -> str:
        unit = f" {self.unit}" if self.baseline is None else "x"
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        return ", ".join(f"{sign} {bound:g}{unit}" for sign, bound in bounds if bound is not None)

    @property
    def met(self) -> bool | None:
        """None for a figure that has no target."""
        if not self.target:
            return None
        figure = self.ours if self.ratio is None else self.ratio
        return (self.at_most is None or figure <= self.at_most) and (
            self.at_least is None or figure >= self.at_least
        )


def rows_of(name: str) -> list[Row]:
    os.environ["TEST_COLD_STARTS"] = "1"  # A forked service would share memory with its parent.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    with contextlib.redirect_stdout(sys.stderr):
        try:
            return importlib.import_module(f"benchmarks.{name}").measure()
        except BaseException as error:
            # The tests' services say what they lack by skipping.
            if type(error).__name__ == "Skipped":
                raise CannotRun(str(error)) from None
            raise
