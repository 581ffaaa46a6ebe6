"""Attempts: the versions of a finished run's artifact, scored afterwards. They use no slot and change no result.

Each is test feedback all the same, so it is logged, and the team's later results on the task count it.
"""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

import sqlalchemy as sa
from pydantic import JsonValue

from mlproctor._admin.experiments import Progress
from mlproctor._admin.runs import Attempts, Step
from mlproctor.operations import EvaluationState, Purpose, RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.evaluations import deliveries, log_fields, submissions, validation
from mlproctor_controller.evaluations import state as evaluation_state
from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_controller.storage.tables import ArtifactVersion, Evaluation, Experiment, ExperimentState, Run
from mlproctor_controller.storage.tables.evaluations import Attempt
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry
from mlproctor_scoring.audit.entries import Kind
from mlproctor_scoring.spec import Direction, Track

MOST_PER_RUN = 100
UNSCORED: Literal["unscored"] = "unscored"
_UNFINISHED = "the run is not finished; its attempts are scored afterwards, so that its agent learns nothing"
_NO_VERDICT = "there is no verdict, which is not the agent's fault"

_PENDING = Attempt.state == EvaluationState.PENDING
_IN_HAND = sa.select(Attempt.id).where(_PENDING, Attempt.give_up_at.is_not(None)).correlate(None)
_EVALUATING = sa.exists().where(
    Evaluation.state == EvaluationState.PENDING, Evaluation.platform == registry.GRADER
)
NEXT = (
    sa.select(Attempt.id)
    .where(_PENDING, Attempt.give_up_at.is_(None), ~_IN_HAND.exists(), ~_EVALUATING)
    .order_by(Attempt.position, Attempt.step)
    .limit(1)
)
"""Attempts go one at a time, and one begins only while no evaluation awaits the grader."""


def request(tx: Transaction, caller: Caller, run: Run) -> None:
    """Repeating it asks again only for those that were blocked. The caller has locked the run."""
    if fault := _why_not(tx, run):
        raise Refusal(Code.CONFLICT, fault)
    known = of_run(tx, run)
    asked = [each for each in known if each.state is EvaluationState.BLOCKED]
    for each in asked:
        evaluation_state.reopen(each)
        each.submission_id = each.intent_at = each.give_up_at = None
    wanted = {} if known else _chosen(tx, run)
    fresh = [
        Attempt(
            id=new_id("attempt"),
            run_id=run.id,
            platform=registry.GRADER,
            step=step,
            artifact_sha256=each.sha256,
            due_at=tx.now,
        )
        for step, each in wanted.items()
    ]
    if not (asked or fresh):
        return
    listed: list[JsonValue] = [log_fields.requested(each) for each in (*asked, *fresh)]
    position = log_entries.append(tx, Kind.ATTEMPTS_REQUESTED, run=run.id, by=caller.name, attempts=listed)
    for each in fresh:
        each.position = position
        tx.add(each)
        if oversize := validation.oversize(wanted[each.step]):
            each.problems = list(oversize.problems)
            evaluation_state.settle(tx, run, each, EvaluationState.INVALID)


def begin(tx: Transaction, attempt_id: str) -> None:
    """Give an attempt its turn. From here on it travels as an evaluation does."""
    run, attempt = deliveries.lock(tx, attempt_id)
    if not attempt.state.final and attempt.give_up_at is None:
        attempt.give_up_at = tx.after(deliveries.patience(tx, tx.task(run)))
        evaluation_state.offer(tx, attempt)


def runs_to_score(tx: Transaction, experiment: Experiment) -> list[str]:
    """Those of an ended experiment that `request` takes. If there are none, the refusal says why."""
    if experiment.state is ExperimentState.OPEN:
        raise Refusal(Code.CONFLICT, _still_open(experiment.id))
    faults = {run.id: _why_not(tx, run) for run in declarations.all_runs(tx, experiment)}
    if all(faults.values()):
        raise Refusal(Code.CONFLICT, next(filter(None, faults.values()), "the experiment has no runs"))
    return [run for run, fault in faults.items() if not fault]


def of_run(tx: Transaction, run: Run) -> list[Attempt]:
    return list(tx.session.scalars(sa.select(Attempt).where(Attempt.run_id == run.id).order_by(Attempt.step)))


def steps(tx: Transaction, run: Run) -> list[Step]:
    known: dict[str, Attempt | Evaluation] = {each.artifact_sha256: each for each in of_run(tx, run)}
    known |= {each.artifact_sha256: each for each in submissions.of_run(tx, run)}
    written = dict.fromkeys([*(each.sha256 for each in _versions(tx, run)), *known])
    return [_step(number, sha256, known.get(sha256)) for number, sha256 in enumerate(written, 1)]


def view(tx: Transaction, run: Run) -> Attempts:
    if run.state is not RunState.FINISHED:
        raise Refusal(Code.CONFLICT, _UNFINISHED)
    found, best = steps(tx, run), max if tx.task(run).direction is Direction.HIGHER else min

    def best_of(among: Sequence[Step]) -> str | None:
        return best((each.raw_score for each in among if each.raw_score), key=Decimal, default=None)

    submitted = [each for each in found if each.slot]
    return Attempts(run=run.id, best_attempt=best_of(found), best_submission=best_of(submitted), steps=found)


def progress(tx: Transaction, experiment: Experiment) -> Progress:
    finished = (run for run in declarations.all_runs(tx, experiment) if run.state is RunState.FINISHED)
    states = Counter(str(step.state) for run in finished for step in steps(tx, run))
    return Progress(
        experiment=experiment.id, versions={str(s): states[s] for s in (*EvaluationState, UNSCORED)}
    )


def _why_not(tx: Transaction, run: Run) -> str | None:
    task = tx.task(run)
    if task.track is not Track.OFFLINE:
        return f"{quoted(task.id)} is an official task, whose platform scores only a run's own submissions"
    if task.manuscript:
        return "a manuscript has no score, so its drafts cannot be scored"
    if run_state.phase(run, tx.now)[0] is not RunState.FINISHED:
        return _UNFINISHED
    if run.purpose is Purpose.PROMOTION:
        return "a promotion task is held back from learning, so its runs give no more feedback than their results"
    # Feedback between an experiment's own runs is in none of its counts of outside feedback.
    experiment = tx.session.get(Experiment, run.experiment_id) if run.experiment_id else None
    return _still_open(experiment.id) if experiment and experiment.state is ExperimentState.OPEN else None


def _still_open(experiment_id: str) -> str:
    return f"the experiment {experiment_id} is open, and its other runs could learn from attempts; close it first"


def _versions(tx: Transaction, run: Run) -> list[Artifact]:
    written = sa.select(ArtifactVersion.sha256, ArtifactVersion.size).where(ArtifactVersion.run_id == run.id)
    rows = tx.session.execute(written.order_by(ArtifactVersion.id))
    return list(dict.fromkeys(Artifact(sha256=sha256, size=size) for sha256, size in rows))


def _chosen(tx: Transaction, run: Run) -> dict[int, Artifact]:
    """By step. Of too many, the first, the last and others evenly between."""
    submitted = {each.artifact_sha256 for each in submissions.of_run(tx, run)}
    rest = [(step, each) for step, each in enumerate(_versions(tx, run), 1) if each.sha256 not in submitted]
    if len(rest) > MOST_PER_RUN:
        rest = [rest[at * (len(rest) - 1) // (MOST_PER_RUN - 1)] for at in range(MOST_PER_RUN)]
    return dict(rest)


def _step(number: int, sha256: str, judged: Attempt | Evaluation | None) -> Step:
    if judged is None:
        return Step(step=number, artifact_sha256=sha256, state=UNSCORED)
    # What the grader said of its own fault can quote a judge, and so the labels.
    blocked = _NO_VERDICT if judged.state is EvaluationState.BLOCKED else None
    return Step(
        step=number,
        artifact_sha256=sha256,
        state=judged.state,
        raw_score=judged.raw_score,
        error="; ".join(judged.problems) or blocked,
        slot=judged.slot if isinstance(judged, Evaluation) else None,
    )
