"""Decide whether a task folder may be installed, and name everything that stands in the way.

Admission fails closed: a check or an attack that crashes refuses the task, and the others still run.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.admission.acceptance import Acceptances, how_to_accept
from mlproctor_catalog.admission.leaks.features import ROW_ORDER
from mlproctor_catalog.admission.probes import judged, official, offline, verdicts
from mlproctor_catalog.admission.probes.judged import Grade
from mlproctor_catalog.admission.probes.official import QuotaProbe
from mlproctor_catalog.admission.probes.prediction_files import Inputs
from mlproctor_catalog.admission.public_files import Inspection
from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format import consistency
from mlproctor_catalog.format.admission_report import MAX_LINES, Admission, Group, Probe, ProbeStatus
from mlproctor_catalog.format.board import REFERENCE, board_problems, board_warnings
from mlproctor_catalog.format.classes import twin_warnings
from mlproctor_catalog.format.config import SETTINGS, Settings
from mlproctor_catalog.format.folder import ANSWERS, GENERATED, Draft, TaskFolder, read_draft
from mlproctor_catalog.format.protocol import GENERATED_BUDGETS, departures
from mlproctor_catalog.format.task import Source, SubmissionKind, Task
from mlproctor_catalog.official import preparation_record
from mlproctor_scoring import metrics, submission
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts import desk
from mlproctor_scoring.snapshot import Snapshot
from mlproctor_scoring.spec import Track, Verdict
from mlproctor_scoring.table import read_table

_MAX_FINDINGS = 100


@dataclass(frozen=True)
class AdmissionResult:
    folder: TaskFolder | None
    """None if the folder could not be read as a task."""
    problems: tuple[str, ...]
    """For the task's author. Unlike those of `admission`, they may quote a label."""
    warnings: tuple[str, ...]
    admission: Admission
    unsettled: tuple[QuotaProbe, ...] = ()

    @property
    def admitted(self) -> bool:
        return self.admission.admitted


class _Results:
    """What admission has found so far."""

    def __init__(self) -> None:
        self.probes: list[Probe] = []
        self.warnings: list[str] = []
        self.unsearched: list[str] = []
        self.unsettled: list[QuotaProbe] = []
        self.problems: dict[str, str] = {}
        """Each with the wording that may leave the author's machine."""

    def check(self, name: str, find: Callable[[], Iterable[str]], *, discreet: str | None = None) -> bool:
        """Whether it ran, and found nothing."""
        with self.guarded(name):
            found = list(find())
            self.problems |= {problem: discreet or problem for problem in found}
            self.probes.append(
                Probe(
                    group=Group.CHECK, name=name, outcome=ProbeStatus.FAILED if found else ProbeStatus.PASSED
                )
            )
            return not found
        return False

    def amend(self, check: str, **fields: object) -> None:
        self.probes = [
            probe.model_copy(update=fields)
            if probe.name == check and probe.outcome is ProbeStatus.PASSED
            else probe
            for probe in self.probes
        ]

    @contextmanager
    def guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except TaskError as error:
            self.problems |= {problem: problem for problem in error.problems}
            self.probes.append(Probe(group=Group.CHECK, name=name, outcome=ProbeStatus.FAILED))
        except (Exception, pl.exceptions.PanicException) as error:
            crash = f"admission crashed on the {name} ({type(error).__name__}), so the task is refused"
            self.problems[f"{crash}: {error!s:.300}"] = crash
            self.probes.append(Probe(group=Group.CHECK, name=name, outcome=ProbeStatus.CRASHED))

    def report(self, draft: Draft) -> AdmissionResult:
        whole = None if draft.problems else draft.folder
        warnings = tuple(dict.fromkeys(self.warnings))
        admission = Admission(
            task=draft.settings.id if draft.settings else None,
            task_sha256=whole.task.sha256() if whole else None,
            probes=tuple(self.probes),
            problems=tuple(dict.fromkeys(self.problems.values()))[:MAX_LINES],
            warnings=warnings[:MAX_LINES],
            unsearched=tuple(dict.fromkeys(self.unsearched))[:MAX_LINES],
        )
        folder = replace(whole, admission=admission) if whole else None
        return AdmissionResult(folder, tuple(self.problems), warnings, admission, tuple(self.unsettled))


def admit(path: Path, grade: Grade | None = None) -> AdmissionResult:
    """A task with a judge is refused unless `grade` is there to run it."""
    results, draft = _Results(), Draft(())
    with results.guarded("folder"):
        draft = read_draft(path)
        results.check("folder", lambda: draft.problems)
    if draft.folder is None or draft.settings is None:
        results.check(
            "source",
            lambda: source_scan.scan_text("brief.md", draft.brief, Source(), source_scan.Reading.PROSE),
        )
    elif draft.folder.task.needs_sample:
        _examine(draft.folder, draft.settings, results)
    else:
        _examine_judged(
            draft.folder, draft.settings, None if draft.problems else grade or _no_sandbox, results
        )
    return results.report(draft)


def _examine(folder: TaskFolder, settings: Settings, results: _Results) -> None:
    task, inspection = folder.task, Inspection(folder, results.warnings)
    acceptances = Acceptances(settings.accepted_findings)
    results.check("labels", inspection.labels)
    results.check("source", inspection.source)
    fit = results.check(
        "submission kind", lambda: [f"{SETTINGS}: {each}" for each in consistency.problems(task)]
    )
    if task.track is Track.OFFLINE:
        # Reading the folder has reported missing answers and an unknown metric.
        fit &= folder.answers is not None and task.spec.metric in metrics.METRICS
        discreet = f"{ANSWERS} cannot be scored; `proctor task check` says why"
        fit = fit and results.check("answers", lambda: _answer_problems(folder), discreet=discreet)
        if fit and inspection.answers is not None and metrics.METRICS[task.spec.metric].compares_labels:
            results.warnings += twin_warnings(inspection.answers[list(task.spec.target_columns)])
    known = task.track is Track.OFFICIAL or task.spec.metric in metrics.METRICS
    present = known and (folder.root / SAMPLE).is_file()
    fit = present and results.check("sample", lambda: _sample_problems(folder, graded=fit)) and fit
    if task.snapshot:
        results.check("board", lambda: _board_problems(folder, settings, results.warnings))
    if task.track is Track.OFFICIAL:
        results.check("preparation", lambda: preparation_record.problems(folder.root, task.data))
    if fit and (task.snapshot or not (task.needs_board or (folder.root / REFERENCE).exists())):
        with results.guarded("attacks"):
            _attack(folder, inspection, results, acceptances)
    _conclude(inspection, results, acceptances)
    results.warnings += _budget_warnings(folder)


def _examine_judged(folder: TaskFolder, settings: Settings, grade: Grade | None, results: _Results) -> None:
    task, inspection = folder.task, Inspection(folder, results.warnings)
    results.check("labels", lambda: inspection.private_files(settings.workspace.shared))
    if left := inspection.compared_whole:
        more = f" and {len(left) - 1} more" * (len(left) > 1)
        detail = f"only whole copies of {left[0]}{more} were looked for"
        results.probes.append(
            Probe(group=Group.CHECK, name="labels in part", outcome=ProbeStatus.NOT_RUN, detail=detail)
        )
    results.check("source", inspection.source)
    if task.snapshot:
        results.check("board", lambda: _board_problems(folder, settings, results.warnings))
    if grade:
        with results.guarded("attacks"), tempfile.TemporaryDirectory(prefix="mlproctor-probes-") as scratch:
            for found in judged.attack(folder, _desk_check if task.manuscript else grade, Path(scratch)):
                results.probes.append(found.probe)
                results.warnings += filter(None, [found.warning])
                if found.problem:
                    said = f". The judge's output ends:\n{found.output}" * bool(found.output)
                    results.problems[found.problem + said] = found.problem
    _conclude(inspection, results, Acceptances(settings.accepted_findings))
    results.warnings += _budget_warnings(folder)


def _conclude(inspection: Inspection, results: _Results, acceptances: Acceptances) -> None:
    settled = [(found, acceptances.probe(found)) for found in inspection.findings.values()]
    settled.sort(
        key=lambda each: (each[1].outcome is ProbeStatus.PASSED, each[1].outcome is not ProbeStatus.BYPASS)
    )
    for found, probe in settled[:_MAX_FINDINGS]:
        results.probes.append(probe)
        if probe.outcome is ProbeStatus.BYPASS:
            problem = f"{found.message}; {found.remedy}. {how_to_accept(found.name)}"
            results.problems[problem] = problem
            results.amend("labels", outcome=ProbeStatus.FAILED)
    results.warnings += acceptances.unmatched()
    with results.guarded("labels"):
        results.unsearched += inspection.left_out()


def _desk_check(task: Task, _bundle: Path | None, artifact: Path, _log: object) -> Verdict:
    assert task.manuscript
    return desk.check_isolated(task.manuscript, artifact)


def _no_sandbox(*_: object) -> Verdict:
    raise TaskError("this task has a judge, and admission was given no way to run it; use `proctor task add`")


def _attack(folder: TaskFolder, inspection: Inspection, results: _Results, acceptances: Acceptances) -> None:
    task = folder.task
    if inspection.sample is None or inspection.survey is None:
        raise TaskError(f"{SAMPLE} was not read, so admission could not try to cheat on the task")
    inputs = Inputs.of(task.spec, inspection.sample, inspection.survey, inspection.answers)
    board = Snapshot.parse(task.snapshot) if task.snapshot else None
    with tempfile.TemporaryDirectory(prefix="mlproctor-probes-") as scratch:
        if folder.answers is None:
            assert board
            probes = official.attack(folder, inputs, board, Path(scratch), results.unsettled)
        else:
            score = offline.scorer(inputs, folder.answers, Path(scratch, "submission.csv"))
            results.amend("labels", detail=f"{inspection.learn(score, board):,} tries to learn them")
            probes = offline.attack(inputs, score, board, Path(scratch))
            results.warnings += offline.trends(inputs)
        for tried in probes:
            is_finding = folder.answers is not None and verdicts.guesses_from_order(tried)
            is_finding &= tried.outcome is ProbeStatus.BYPASS or float(tried.score or 0) > 0
            probe = acceptances.settle(ROW_ORDER, tried) if is_finding else tried
            results.probes.append(probe)
            if problem := verdicts.problem(probe):
                problem += f". {how_to_accept(ROW_ORDER)}" * is_finding
                results.problems[problem] = problem
            if probe.name == "sample" and probe.outcome is ProbeStatus.REFUSED:
                results.warnings.append(
                    f"the platform refused {SAMPLE}; check that it accepts submissions at all"
                )


def _answer_problems(folder: TaskFolder) -> Iterator[str]:
    if folder.answers is not None:
        yield from (
            f"{ANSWERS}: {fault}" for fault in submission.answer_problems(folder.task.spec, folder.answers)
        )


def _sample_problems(folder: TaskFolder, *, graded: bool) -> Iterator[str]:
    """Grade the sample as an agent's file would be, so that no run is the first to meet a broken task."""
    spec, sample, answers = folder.task.spec, folder.root / SAMPLE, folder.answers
    try:
        if folder.task.kind is SubmissionKind.CODE:  # Its sample only stands in for the hidden one.
            read_table(sample, [spec.id_column, *spec.target_columns])
            return
        check = submission.check(spec, sample, sample)
        yield from (f"{SAMPLE} is not a valid submission: {problem}" for problem in check.problems)
        if not (check.valid and graded and answers):
            return
        verdict = submission.score(spec, answers, sample)
    except ScoringError as error:
        yield f"{SAMPLE}: {error}"
        return
    yield from (f"{SAMPLE} does not fit {ANSWERS}: {problem}" for problem in verdict.problems)


def _board_problems(folder: TaskFolder, settings: Settings, warnings: list[str]) -> list[str]:
    """A prepared board was checked against the platform's own count and order when it was frozen."""
    evidenced = settings.track is Track.OFFICIAL and (folder.root / preparation_record.RECORD).exists()
    warnings += board_warnings(folder.root, settings, evidenced=evidenced)
    return [] if evidenced else board_problems(folder.root, settings)


def _budget_warnings(folder: TaskFolder) -> Iterator[str]:
    task = folder.task
    changed = departures(task.tier, task.budget)
    if task.budget.shm_mib == task.budget.memory_mib and "memory_mib" in changed:
        changed.pop("shm_mib", None)
    is_as_generated = changed in GENERATED_BUDGETS.values() and (folder.root / GENERATED).is_file()
    if changed and not is_as_generated:
        yield (
            f"the budget departs from the {task.tier} tier in {', '.join(changed)}, so results will not be "
            "ranked with those that used the standard budget"
        )
