"""Checking and scoring one submission. Both go through `read_predictions`, so they agree on validity.

A fault in the submission is an invalid `Check`. A fault in the spec, the sample or the labels is not the
submitter's, and raises `ScoringError`; so does a submission that cannot be opened.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.metrics import METRICS
from mlproctor_scoring.spec import Check, SubmissionSpec, Verdict
from mlproctor_scoring.submission.answers import Answers, UnfitAnswers
from mlproctor_scoring.submission.ids import ExpectedIds
from mlproctor_scoring.submission.labels import canonical_label
from mlproctor_scoring.submission.predictions import Predictions, Targets, named_columns, read_predictions
from mlproctor_scoring.submission.rewrite import write_plain
from mlproctor_scoring.submission.shape import Shape
from mlproctor_scoring.table import read_table

__all__ = ["answer_problems", "canonical_label", "check", "checker", "repair", "score"]


def checker(spec: SubmissionSpec, sample: Path) -> Callable[[Path], Check]:
    """Read the sample once, to check any number of files against it."""
    read, _ = _reader(spec, sample)
    return lambda submission: read(submission).check


def check(spec: SubmissionSpec, sample: Path, submission: Path) -> Check:
    """Under a metric that we do not have, only the table's shape is checked."""
    return checker(spec, sample)(submission)


def repair(spec: SubmissionSpec, sample: Path, submission: Path, destination: Path) -> Check:
    """The check; a valid file that needed repairs is also written to `destination` as plain CSV."""
    read, free_rows = _reader(spec, sample)
    predictions = read(submission)
    if predictions.check.valid and predictions.check.repairs:
        write_plain(spec, sample, predictions, free_rows, destination)
    return predictions.check


def _reader(spec: SubmissionSpec, sample: Path) -> tuple[Callable[[Path], Predictions], bool]:
    """How files are read against this sample, and whether their rows are free."""
    columns = named_columns(spec)
    targets = Targets(spec) if spec.metric in METRICS else None
    try:
        table = read_table(sample, columns, serial=spec.id_column if targets else None)
        if targets is not None:
            return partial(read_predictions, targets, ExpectedIds(table, spec.id_column)), False
    except ScoringError as error:
        raise ScoringError(f"the sample submission cannot be used: {error}") from None
    shape = Shape(spec, table)
    return shape.read, shape.free


def score(spec: SubmissionSpec, answers: Path, submission: Path) -> Verdict:
    targets = Targets(spec)
    truth = Answers(targets, answers)
    predictions = read_predictions(targets, truth.expected, submission)
    if not predictions.check.valid:
        return Verdict(**predictions.check.model_dump())
    repairs = predictions.check.repairs
    if truth.shares_no_label_with(predictions.columns):
        repairs += (
            "counted every label as wrong, since none is a class; spell them as the training data does",
        )
    return Verdict(valid=True, repairs=repairs, raw_score=repr(truth.score(predictions.columns)))


def answer_problems(spec: SubmissionSpec, answers: Path) -> list[str]:
    """Why these labels cannot be used under this spec; empty if they can."""
    try:
        Answers(Targets(spec), answers)
    except UnfitAnswers as error:
        return error.problems
    except ScoringError as error:
        return [str(error)]
    return []
