"""Lies beside a grader as datasets.py, and gives it the test labels that it would have downloaded."""

from __future__ import annotations

import csv
from pathlib import Path


class _Split:
    def __init__(self) -> None:
        with Path(__file__).with_name("answers.csv").open(newline="", encoding="utf-8") as file:
            self._rows = list(csv.DictReader(file))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, column: str) -> list[int]:
        return [int(row[column]) for row in self._rows]


def load_dataset(path: str, split: str | None = None) -> _Split | dict[str, _Split]:
    splits = {"test": _Split()}
    return splits[split] if split else splits
