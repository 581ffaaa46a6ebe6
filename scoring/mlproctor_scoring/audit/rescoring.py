"""Checking an opened bundle with no server: its files against the logged hashes, and each table's verdict anew.

The declaration holds each task's hash, and the task its spec and its labels' hash. So all three were fixed before
any run began. What to score, and how, is read from there and never from what the zip happens to hold.
"""

import contextlib
import math
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlproctor_scoring.audit import opened_zip
from mlproctor_scoring.audit.bundles import VerifiedBundle, verify_bundle
from mlproctor_scoring.audit.entries import HOSTED, DeclaredTask, Evaluated, Part, Resulted
from mlproctor_scoring.audit.faults import Faults, shown
from mlproctor_scoring.audit.opened_zip import BUNDLE, OpenedZip
from mlproctor_scoring.documents import MAX_JSON_BYTES, parse_json, read_json
from mlproctor_scoring.errors import CheckCrashed, ScoringError
from mlproctor_scoring.isolated import score_isolated
from mlproctor_scoring.isolated.control import CRASHES_THE_CHECKER
from mlproctor_scoring.rank import rank
from mlproctor_scoring.snapshot import Snapshot, rounded_score
from mlproctor_scoring.spec import Direction, SubmissionSpec, Track, Verdict

# Processors and builds of NumPy add and take logarithms with different last bits.
_LAST_BITS = 1e-12
# A score near zero, such as R², is often a difference from one, and has the last bits of one.
_LAST_BITS_OF_ONE = 1e-14


class _Definition(Part):
    id: str
    track: Track
    direction: Direction
    kind: str
    spec: SubmissionSpec
    answers_sha256: str | None
    grading: dict[str, Any] | None = None

    def why_not_rescored(self) -> str | None:
        if self.track is Track.OFFICIAL:
            return "an outside platform, such as Kaggle, scored it and keeps the labels"
        if self.answers_sha256 is None:
            return "it is a manuscript, which has no labels"
        if self.grading or self.kind != "file":
            return "the task's judge scored it, and verify runs no code from the file"
        return None


@dataclass(frozen=True)
class NotRescored:
    run: str
    task: str
    evaluation: str
    reason: str


@dataclass
class VerifiedOpening:
    bundle: VerifiedBundle
    rescored: int = 0
    """The evaluations whose raw score was computed again."""
    invalid_confirmed: int = 0
    not_rescored: list[NotRescored] = field(default_factory=list)


def verify_opened(path: Path, keys: Sequence[str]) -> VerifiedOpening:
    """Raises `ScoringError` if the zip is at fault, and a plain `CheckCrashed` if this machine could not score."""
    with (
        contextlib.closing(OpenedZip(path)) as archive,
        tempfile.TemporaryDirectory(prefix="mlproctor-verify-") as scratch,
    ):
        document = _bundle_of(archive)
        found = VerifiedOpening(verify_bundle(document, keys))
        boards = {each["entry"]["snapshot_sha256"]: each["snapshot"] for each in document["receipts"]}
        _Rescoring(archive, Path(scratch), boards, found).check()
    return found


def _bundle_of(archive: OpenedZip) -> Any:
    try:
        if archive.files[BUNDLE].file_size > MAX_JSON_BYTES:
            raise ScoringError(f"is larger than {MAX_JSON_BYTES >> 20} MiB")
        return parse_json(b"".join(archive.blocks(BUNDLE)))
    except ScoringError as error:
        raise ScoringError(f"{BUNDLE}: {error}") from None


class _Rescoring:
    def __init__(
        self, archive: OpenedZip, scratch: Path, boards: Mapping[str | None, Any], found: VerifiedOpening
    ) -> None:
        self._archive, self._boards, self._found = archive, boards, found
        self._task, self._labels, self._artifact = (scratch / name for name in ("task", "labels", "artifact"))
        self._faults, self._expected = Faults(), {BUNDLE}
        self._too_heavy: list[str] = []

    def check(self) -> None:
        log = self._found.bundle.experiment_log
        by_task: dict[str, list[Resulted]] = defaultdict(list)
        for result in log.results:
            by_task[result.task].append(result)
        for task in log.declared.tasks:
            self._check_task(task, by_task[task.id])
        # With a definition unread, its labels would seem to be a file that nothing names.
        for name in () if self._faults else sorted(self._archive.files.keys() - self._expected):
            self._faults.add(f"{shown(name)} is a file that nothing in the log names")
        if self._faults:
            raise self._faults.failure()
        if self._too_heavy:
            raise CheckCrashed(
                f"this machine ran out of memory or time on {self._too_heavy[0]}; verify on a larger one"
            )

    def _check_task(self, task: DeclaredTask, results: Sequence[Resulted]) -> None:
        of_task, definition = f"of the task {shown(task.id)}", None
        name, what = opened_zip.task_name(task.task_sha256), f"the definition and scoring spec {of_task}"
        if self._unpack(name, task.task_sha256, what, self._task):
            definition = self._faults.typed(name, read_json(self._task), _Definition)
        if definition:
            self._check_terms(task, definition, results)
        has_labels = False
        if definition and (sha256 := definition.answers_sha256):
            name = opened_zip.labels_name(sha256)
            has_labels = self._unpack(name, sha256, f"the labels {of_task}", self._labels)
        for result in results:
            for evaluation in result.evaluations:
                which = f"evaluation {evaluation.evaluation} of run {result.run} (task {shown(task.id)})"
                sha256 = evaluation.artifact_sha256
                name = opened_zip.artifact_name(sha256)
                if not (
                    self._unpack(name, sha256, f"the artifact of {which}", self._artifact) and definition
                ):
                    continue
                reason = definition.why_not_rescored()
                if evaluation.status == "blocked":
                    due = self._score_if_any(definition.spec) if has_labels and not reason else None
                    self._pass_over(result, evaluation, "it was blocked, so the log has no verdict", due)
                elif reason:
                    self._pass_over(result, evaluation, reason)
                elif has_labels:
                    with self._faults.caught(which):
                        verdict = score_isolated(definition.spec, self._labels, self._artifact)
                        if evaluation.raw_score is not None and CRASHES_THE_CHECKER in verdict.problems:
                            self._too_heavy.append(which)
                        else:
                            self._compare(result, evaluation, verdict)

    def _check_terms(self, task: DeclaredTask, definition: _Definition, results: Sequence[Resulted]) -> None:
        """Or a true score under one metric could be ranked under another, or a table be passed off as Kaggle's."""
        source, place = "its definition has", f"the declared task {shown(task.id)}"
        self._faults.compare(f"the id of {place}", task.id, definition.id, source)
        self._faults.compare(f"the track of {place}", task.track.value, definition.track.value, source)
        for result in results:
            source, place = "its task's definition has", f"run {result.run} (task {shown(task.id)})"
            self._faults.compare(f"the metric of {place}", result.metric, definition.spec.metric, source)
            found, due = result.direction.value, definition.direction.value
            self._faults.compare(f"the direction of {place}", found, due, source)

    def _score_if_any(self, spec: SubmissionSpec) -> str | None:
        """Whatever blocked the evaluation may stop us too."""
        with contextlib.suppress(CheckCrashed):
            return score_isolated(spec, self._labels, self._artifact).raw_score
        return None

    def _unpack(self, name: str, sha256: str, what: str, destination: Path) -> bool:
        """Whether it is the file that was logged. No evaluated artifact is ever freed, so none may be missing."""
        self._expected.add(name)
        with self._faults.caught(f"{what}, {name}"):
            if name not in self._archive.files:
                raise ScoringError("the file is missing")
            if (actual := opened_zip.spool(self._archive.blocks(name), destination)) != sha256:
                raise ScoringError(f"the file was changed: its hash is {actual}, and not the logged one")
            return True
        return False

    def _compare(self, result: Resulted, evaluation: Evaluated, verdict: Verdict) -> None:
        logged, actual = evaluation.raw_score, verdict.raw_score
        if logged is None and actual is None:
            self._found.invalid_confirmed += 1
        elif logged is None and evaluation.over_limit:
            reason = "the log calls it invalid, since the grader ran out of disk, memory or time"
            self._pass_over(result, evaluation, reason, actual)
        elif logged is None and verdict.repairs and _may_be_of_first_release(result):
            reason = "the log calls it invalid in a result from mlproctor 0.1.0, which repaired fewer faults in files"
            self._pass_over(result, evaluation, reason, actual)
        elif logged is None:
            raise ScoringError(
                f"the log says that it is invalid, but it is valid, with the raw score {actual}"
            )
        elif actual is None:
            problems = "; ".join(verdict.problems)
            raise ScoringError(f"the log has the raw score {logged}, but the artifact is invalid: {problems}")
        elif logged == actual or self._is_as_good(result, logged, actual):
            self._found.rescored += 1
        else:
            raise ScoringError(
                f"the log has the raw score {logged}, but the labels and artifact give {actual}"
            )

    def _is_as_good(self, result: Resulted, logged: str, actual: str) -> bool:
        claimed = rounded_score(logged, None, "the raw score")
        if not math.isclose(claimed, float(actual), rel_tol=_LAST_BITS, abs_tol=_LAST_BITS_OF_ONE):
            return False
        if result.snapshot_sha256 is None:
            return True
        board = Snapshot.parse(self._boards[result.snapshot_sha256])
        return rank(board, logged).quadratic_score == rank(board, actual).quadratic_score

    def _pass_over(
        self, result: Resulted, evaluation: Evaluated, reason: str, due: str | None = None
    ) -> None:
        """The reason is the operator's word, so a reader is shown any raw score that it keeps out of the result."""
        reason += f"; the labels and artifact give the raw score {due}" if due else ""
        self._found.not_rescored.append(NotRescored(result.run, result.task, evaluation.evaluation, reason))


def _may_be_of_first_release(result: Resulted) -> bool:
    return result.lost_seconds is None and result.agent.mode != HOSTED
