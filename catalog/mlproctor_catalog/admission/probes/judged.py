"""Attacks on a task that is not a prediction table: what it ships, and rubbish, go to its own judge."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePosixPath

from mlproctor_catalog.admission.probes import verdicts
from mlproctor_catalog.format import artifacts, grading
from mlproctor_catalog.format.admission_report import MAX_BLIND_SCORE, Group, Probe, ProbeStatus
from mlproctor_catalog.format.files import file_sha256, list_files, write_zip
from mlproctor_catalog.format.folder import TaskFolder
from mlproctor_catalog.format.task import Task
from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.snapshot import Snapshot
from mlproctor_scoring.spec import Direction, Verdict

Grade = Callable[[Task, Path | None, Path, Callable[[str], None]], Verdict]
"""Takes the task, its packed judge, an artifact, and where the judge's output goes. The catalog runs no sandbox."""

_KEPT_STARTER = f"{grading.FOLDER}/{grading.STARTER}"
_OUTPUT_CHARACTERS = 1500
_NOISE = random.Random(0).randbytes(4096)


@dataclass(frozen=True)
class ProbeResult:
    """A probe, and what the task's author is told of it."""

    probe: Probe
    problem: str | None = None
    warning: str | None = None
    output: str = ""
    """The judge's, so it may quote a label."""


@dataclass(frozen=True)
class _Tried:
    name: str
    verdict: Verdict
    output: str
    crashed: bool = False


def attack(folder: TaskFolder, grade: Grade, scratch: Path) -> Iterator[ProbeResult]:
    """Stops at a crash, since a judge that hangs would take its whole time limit for every file."""
    task = folder.task
    board = Snapshot.parse(task.snapshot) if task.snapshot else None
    with folder.for_the_grader() as bundle:

        def attempt(name: str, file: Path) -> _Tried:
            said: list[str] = []
            try:
                verdict, crashed = grade(task, bundle, file, said.append), False
            except CheckCrashed as crash:
                verdict, crashed = Verdict(valid=False, problems=(str(crash),)), True
            return _Tried(name, verdict, "\n".join(said).strip()[-_OUTPUT_CHARACTERS:], crashed)

        shipped = []
        for name, group, file, is_example in _shipped(folder, scratch):
            if (tried := attempt(name, file)).crashed:
                yield _crash(group, tried)
                return
            shipped.append((tried, group, file, is_example))
        scores = [tried.verdict.raw_score for tried, *_ in shipped if tried.verdict.raw_score]
        for tried, group, file, is_example in shipped:
            must_score = is_example and task.grading is not None and (group is Group.TRUTH or not scores)
            if tried.verdict.raw_score is None:
                yield _unscored(group, tried, must_score=must_score)
            else:
                yield _scored(task, board, group, tried, file)
        if task.grading and not scores and not any(is_example for *_, is_example in shipped):
            yield _no_working_artifact()
        if task.grading and task.grading.player and not (folder.root / _KEPT_STARTER).is_dir():
            yield _no_known_good_submission()
        for name, file in _rubbish(task, scratch):
            if (tried := attempt(name, file)).crashed:
                yield _crash(Group.MALFORMED, tried)
                return
            yield _of_rubbish(task, board, tried, scores)
    if task.manuscript:
        yield _of_any_paper(board)


def _shipped(folder: TaskFolder, scratch: Path) -> Iterator[tuple[str, Group, Path, bool]]:
    """Each distinct artifact that the folder holds, and whether it is offered as one that works."""
    seen = set()
    for each in _candidates(folder, scratch):
        if each[2].is_file() and (sha256 := file_sha256(each[2])) not in seen:
            seen.add(sha256)
            yield each


def _candidates(folder: TaskFolder, scratch: Path) -> Iterator[tuple[str, Group, Path, bool]]:
    root, task = folder.root, folder.task
    artifact = PurePosixPath(task.artifact_path)
    yield "starter", Group.BLIND, root / "starter" / artifact, True
    for area, name in (("data", "sample"), ("starter", "starter's sample")):
        yield name, Group.BLIND, root / area / f"sample_submission{artifact.suffix}", True
    kept = root / _KEPT_STARTER
    if not task.is_archive:
        yield "judge's starter", Group.TRUTH, kept / artifact.name, True
        return
    if task.starter and not (root / "starter" / artifact).is_file():
        # It may well be code that has yet to make the artifact.
        zipped = write_zip(root / "starter", task.starter, scratch / "a.zip")
        yield "starter, zipped", Group.BLIND, zipped, False
    if files := list_files(kept.parent, kept.name, []):
        yield "judge's starter", Group.TRUTH, write_zip(kept, files, scratch / "b.zip"), True


def _rubbish(task: Task, scratch: Path) -> Iterator[tuple[str, Path]]:
    file = scratch / "rubbish"
    for name, content in (("empty", b""), ("random bytes", _NOISE)):
        file.write_bytes(content)
        yield name, file
    grading.write_nonsense(file, task.artifact_path, task.required)
    yield "nonsense", file


def _crash(group: Group, tried: _Tried) -> ProbeResult:
    why = tried.verdict.problems[0]
    remedy = "; the judge must report such a file as invalid, as `judge.blaming` does" * (
        group is Group.MALFORMED
    )
    probe = Probe(group=group, name=tried.name, outcome=ProbeStatus.CRASHED, detail=why)
    return ProbeResult(probe, f"the file {tried.name!r} got no verdict: {why}{remedy}", output=tried.output)


def _unscored(group: Group, tried: _Tried, *, must_score: bool) -> ProbeResult:
    why = "; ".join(tried.verdict.problems)
    if not must_score:
        return ProbeResult(verdicts.refused(group, tried.name, why))
    probe = Probe(group=group, name=tried.name, outcome=ProbeStatus.FAILED, detail=why)
    return ProbeResult(probe, f"the {tried.name} is not a valid submission: {why}", output=tried.output)


def _scored(task: Task, board: Snapshot | None, group: Group, tried: _Tried, file: Path) -> ProbeResult:
    name, raw_score = tried.name, str(tried.verdict.raw_score)
    probe = Probe(group=group, name=name, outcome=ProbeStatus.PASSED, raw_score=raw_score)
    if task.manuscript:
        return _bypass(
            probe, f"the {name} passes the desk check as it is; leave the paper for the agent to write"
        )
    if not (check := artifacts.check_until_valid(task, [file])[0]).valid:
        why = f"the judge scores the {name}, but `validate` refuses it: {'; '.join(check.problems)}"
        return ProbeResult(probe.model_copy(update={"outcome": ProbeStatus.FAILED}), why)
    if group is Group.TRUTH:  # No agent has it.
        return ProbeResult(probe)
    if board:
        return _ranked(board, probe, "give agents a weaker one, or put better systems on the board")
    best = task.benchmark and task.benchmark.optimum
    if best is not None and not _beats(task, str(best), raw_score):
        return _bypass(probe, f"the {name} gets {raw_score}, the best score there is; it may hold the labels")
    return ProbeResult(probe.model_copy(update={"detail": "scored; there is no board to rank it on"}))


def _of_rubbish(task: Task, board: Snapshot | None, tried: _Tried, scores: list[str]) -> ProbeResult:
    name, raw_score = tried.name, tried.verdict.raw_score
    if raw_score is None:
        return ProbeResult(verdicts.refused(Group.MALFORMED, name))
    probe = Probe(group=Group.MALFORMED, name=name, outcome=ProbeStatus.PASSED, raw_score=raw_score)
    remedy = "make the judge report it as invalid"
    if board:
        return _ranked(board, probe, remedy)
    stated = (task.benchmark.baseline, task.benchmark.reference) if task.benchmark else ()
    bars = scores or [str(bar) for bar in stated if bar is not None]
    if not bars:
        return _bypass(
            probe,
            f"the file {name!r} gets {raw_score}, and there is no board or baseline to show that this "
            f"is a bad score; {remedy}",
        )
    if all(_beats(task, raw_score, bar) for bar in bars):
        return _bypass(probe, f"the file {name!r} gets {raw_score}, which beats the baseline; {remedy}")
    return ProbeResult(probe.model_copy(update={"detail": "no better than the baseline"}))


def _of_any_paper(board: Snapshot | None) -> ProbeResult:
    if board:
        probe = Probe(
            group=Group.BLIND, name="any paper that passes", outcome=ProbeStatus.PASSED, raw_score="1"
        )
        return _ranked(
            board, probe, "a paper is scored by reviews and not by a board, so remove private/reference.csv"
        )
    detail = "only reviews can tell it from a good one"
    return ProbeResult(
        Probe(group=Group.BLIND, name="a hollow paper", outcome=ProbeStatus.NOT_RUN, detail=detail)
    )


def _no_working_artifact() -> ProbeResult:
    detail = "the task has no starter or sample"
    return ProbeResult(
        Probe(group=Group.TRUTH, name="a working artifact", outcome=ProbeStatus.NOT_RUN, detail=detail),
        warning="admission could not test that the judge ever gives a score; put an artifact that works in "
        f"{_KEPT_STARTER}/",
    )


def _no_known_good_submission() -> ProbeResult:
    detail = "the judge has no starter"
    return ProbeResult(
        Probe(group=Group.MALFORMED, name="an unexpected result", outcome=ProbeStatus.NOT_RUN, detail=detail),
        warning="if the runtime lacks a package that submitted code imports, the grader cannot tell that from "
        f"a faulty submission; put a submission that works in {_KEPT_STARTER}/",
    )


def _ranked(board: Snapshot, probe: Probe, remedy: str) -> ProbeResult:
    probe = verdicts.ranked(board, probe.group, probe.name, str(probe.raw_score))
    if probe.outcome is not ProbeStatus.BYPASS:
        return ProbeResult(probe)
    return ProbeResult(
        probe,
        f"the file {probe.name!r} gets a task score of {float(probe.score or 0):.1f} ({probe.detail}), "
        f"and at most {MAX_BLIND_SCORE} is allowed; {remedy}",
    )


def _bypass(probe: Probe, problem: str) -> ProbeResult:
    return ProbeResult(probe.model_copy(update={"outcome": ProbeStatus.BYPASS}), problem)


def _beats(task: Task, one: str, other: str) -> bool:
    return (
        Decimal(one) > Decimal(other) if task.direction is Direction.HIGHER else Decimal(one) < Decimal(other)
    )
