"""Where we hold the labels, every probe is free: each file is written, read, scored and ranked as an agent's is."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from mlproctor_catalog.admission.leaks.attack import Score
from mlproctor_catalog.admission.probes import prediction_files, verdicts
from mlproctor_catalog.admission.probes.prediction_files import Inputs, PredictionFile
from mlproctor_catalog.admission.probes.screening import screened
from mlproctor_catalog.format.admission_report import Group, Probe, ProbeStatus
from mlproctor_scoring.snapshot import Snapshot
from mlproctor_scoring.submission.answers import Answers
from mlproctor_scoring.submission.predictions import Targets, read_predictions

_AGREEING_DRAWS = 5
_ROWS_BEYOND_LUCK = 50_000
_ROWS_FOR_A_TREND = 30
_TREND = 0.9


def attack(inputs: Inputs, score: Score, board: Snapshot | None, scratch: Path) -> Iterator[Probe]:
    truth = None if inputs.answers is None else score(inputs.answers)

    def outcome(group: Group, name: str, raw_score: str | None) -> Probe:
        if raw_score is None:
            return verdicts.refused(group, name)
        if board is None:
            return verdicts.unranked(group, name, raw_score, truth)
        return verdicts.ranked(board, group, name, raw_score)

    for candidate, turned_away in screened(inputs, scratch):
        if turned_away:
            yield verdicts.refused(Group.MALFORMED, candidate.name)
        else:
            yield outcome(Group.MALFORMED, candidate.name, score(candidate.table()))
    for candidate in prediction_files.blind(inputs):
        probe = outcome(Group.BLIND, candidate.name, score(candidate.table()))
        gained = float(probe.score or 0) > 0 or probe.outcome is ProbeStatus.BYPASS
        if candidate.seeded and gained and inputs.sample.height < _ROWS_BEYOND_LUCK:
            probe = _typical(outcome, candidate, score)
        yield probe
    if truth is not None:
        yield verdicts.of_truth(board, truth)
    else:
        detail = "they are not a valid submission"
        yield Probe(group=Group.TRUTH, name="true answers", outcome=ProbeStatus.FAILED, detail=detail)


def trends(inputs: Inputs) -> Iterator[str]:
    """An order that is worth nothing alone can still lift a model above the others."""
    if inputs.answers is None or inputs.answers.height < _ROWS_FOR_A_TREND:
        return
    for name, places in prediction_files.orders(inputs).items():
        for target in inputs.spec.target_columns:
            values = inputs.answers[target].cast(pl.Float64, strict=False)
            if values.has_nulls() or values.min() == values.max():
                continue
            if abs(np.corrcoef(values.rank().to_numpy(), places)[0, 1]) >= _TREND:
                yield f"{target!r} rises or falls with the {name}; unless that is meant, shuffle the test rows"
                return


def scorer(inputs: Inputs, answers: Path, file: Path) -> Score:
    """Gives None for an invalid file. The answers are read once, and so are equal files."""
    targets = Targets(inputs.spec)
    truth = Answers(targets, answers)
    seen: dict[bytes, str | None] = {}

    def score(table: pl.DataFrame) -> str | None:
        content = table.write_csv().encode()
        if (key := hashlib.sha256(content).digest()) not in seen:
            file.write_bytes(content)
            read = read_predictions(targets, truth.expected, file)
            seen[key] = repr(truth.score(read.columns)) if read.check.valid else None
        return seen[key]

    return score


def _typical(
    outcome: Callable[[Group, str, str | None], Probe], candidate: PredictionFile, score: Score
) -> Probe:
    """On a few rows one draw can be lucky. So draw until several agree, and let the median stand."""
    draws: list[Probe] = []
    bypasses = 0
    while max(bypasses, len(draws) - bypasses) < _AGREEING_DRAWS:
        draws.append(outcome(Group.BLIND, candidate.name, score(candidate.table(len(draws)))))
        bypasses += draws[-1].outcome is ProbeStatus.BYPASS
    median = sorted(draws, key=lambda probe: (float(probe.score or 0), probe.outcome is ProbeStatus.BYPASS))[
        len(draws) // 2
    ]
    return median.model_copy(update={"detail": f"{median.detail}, the median of {len(draws)} draws"})
