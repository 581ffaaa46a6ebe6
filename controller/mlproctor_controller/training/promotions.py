"""Promotions: a champion's kit against a challenger, on a suite's promotion tasks, under the suite's rule.

A team's promotions on one suite form one line. Only one is open at a time, and no pair of kits meets twice.
"""

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, StrictInt

from mlproctor._admin.experiments import CellState
from mlproctor._admin.fields import Name
from mlproctor._admin.training import Challenge
from mlproctor.operations import Purpose
from mlproctor_controller.auth.tokens import OPERATORS, Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments.declarations import Cell
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role, Run, TaskVersion
from mlproctor_controller.storage.tables.training import Promotion, Suite
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry, retired
from mlproctor_controller.training import kits, suites
from mlproctor_scoring.audit import promotion as logged
from mlproctor_scoring.audit.entries import Resulted
from mlproctor_scoring.audit.promotion import Decision, Pair, PromotionDecided, PromotionDeclared, Side


class Trial(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    task: Name
    seed: StrictInt
    side: Side


def declare(tx: Transaction, caller: Caller, challenge: Challenge) -> Promotion:
    """Repeating it while it is open is safe."""
    run_lookup.hold_beginnings(tx)
    suite = suites.find(tx, caller, challenge.suite)
    if suite.team not in (caller.team, OPERATORS):
        raise Refusal(Code.FORBIDDEN, f"the suite {suite.id} belongs to {suite.team}; use that team's token")
    earlier = line(tx, caller.team, suite)
    if earlier and earlier[-1].decision_position is None:
        if (
            declared(tx, earlier[-1]).model_dump(include=set(Challenge.model_fields))
            == challenge.model_dump()
        ):
            return earlier[-1]
        raise Refusal(
            Code.CONFLICT, f"{earlier[-1].id} is still open on this suite; decide or abandon it first"
        )
    _require_new_match(tx, caller, challenge, earlier)
    terms = suites.declared(tx, suite)
    current = sa.select(TaskVersion).where(TaskVersion.current, TaskVersion.task_id.in_(terms.promotion))
    versions = tx.session.scalars(current.order_by(TaskVersion.task_id)).all()
    if not versions:
        raise Refusal(Code.CONFLICT, f"the suite {suite.id} has no promotion task to compare kits on")
    for version in versions:
        registry.require_access(tx, caller, tx.definition(version))
        retired.require_unretired(tx, version)
        suites.require_allowed(tx, caller.team, version, Purpose.PROMOTION, suite.id)
    entry = PromotionDeclared(
        **challenge.model_dump(),
        at=log_entries.timestamp(tx.now),
        promotion=new_id("pro"),
        team=caller.team,
        round=len(earlier) + 1,
        previous=earlier[-1].id if earlier else None,
        task_sha256s={version.task_id: version.sha256 for version in versions},
        seeds=terms.seeds,
        rule=terms.rule,
    )
    promotion = Promotion(
        id=entry.promotion,
        team=entry.team,
        suite_id=suite.id,
        champion=entry.champion,
        challenger=entry.challenger,
        position=log_entries.record(tx, entry),
    )
    tx.add(promotion)
    return promotion


def declared(tx: Transaction, promotion: Promotion) -> PromotionDeclared:
    return log_entries.read(tx, PromotionDeclared, promotion.position)


def decided(tx: Transaction, promotion: Promotion) -> PromotionDecided | None:
    position = promotion.decision_position
    return None if position is None else log_entries.read(tx, PromotionDecided, position)


def find(tx: Transaction, caller: Caller, promotion_id: str, *, lock: bool = False) -> Promotion:
    if lock:
        run_lookup.hold_beginnings(tx)
    promotion = tx.session.get(Promotion, promotion_id)
    if (
        promotion is None
        or (caller.role is Role.TEAM and promotion.team != caller.team)
        or not suites.sees(tx, caller, tx.session.get_one(Suite, promotion.suite_id))
    ):
        raise Refusal(
            Code.NOT_FOUND,
            f"there is no promotion {quoted(promotion_id)} that this token can use; see `proctor training-suite show`",
        )
    return promotion


def line(tx: Transaction, team: str, suite: Suite) -> list[Promotion]:
    """Oldest first."""
    query = sa.select(Promotion).where(Promotion.team == team, Promotion.suite_id == suite.id)
    return list(tx.session.scalars(query.order_by(Promotion.position)))


def champion(tx: Transaction, earlier: list[Promotion]) -> str | None:
    if not earlier:
        return None
    last = decided(tx, earlier[-1])
    return last.challenger if last and last.decision.accepted else earlier[-1].champion


def cells(tx: Transaction, promotion: Promotion) -> dict[Trial, Cell]:
    """The two sides of each task and seed are neighbours, so that they run under the same load."""
    entry = declared(tx, promotion)
    grid = {
        Trial(task=task, seed=seed, side=side): Cell(tx.session.get_one(TaskVersion, sha256), seed)
        for task, sha256 in entry.task_sha256s.items()
        for seed in entry.seeds
        for side in Side
    }
    sides = {entry.kit(side): side for side in Side}
    for run in tx.session.scalars(
        sa.select(Run).where(Run.promotion_id == promotion.id).order_by(Run.position)
    ):
        grid[Trial(task=run.task_id, seed=run.seed, side=sides[str(run.kit_sha256)])].attempts.append(run)
    return grid


def cell_to_begin(tx: Transaction, promotion: Promotion, wanted: Trial) -> Cell:
    if promotion.decision_position is not None:
        raise Refusal(Code.CONFLICT, "the promotion is decided, and takes no more runs")
    cell = cells(tx, promotion).get(wanted)
    if cell is None:
        raise Refusal(
            Code.CONFLICT,
            f"the promotion did not declare the task {quoted(wanted.task)} with seed {wanted.seed}",
        )
    cell.require_unresolved(tx)
    return cell


def decide(tx: Transaction, caller: Caller, promotion: Promotion) -> None:
    """Repeatable. The caller holds beginnings, so no correction can rescore one side halfway through."""
    if promotion.decision_position is not None:
        return
    grid = cells(tx, promotion)
    counted = {trial: cell for trial, cell in grid.items() if not cell.version.withdrawn}
    if waiting := [
        (trial, state) for trial, cell in counted.items() if (state := cell.state(tx)) != CellState.DONE
    ]:
        first, state = waiting[0]
        raise Refusal(
            Code.CONFLICT,
            f"{len(waiting)} of the promotion's {len(counted)} runs have no score yet, such as the {first.side}'s on "
            f"{quoted(first.task)} with seed {first.seed} ({state}); run them, or abandon it",
        )
    places: dict[tuple[str, int], dict[str, int | None]] = {}
    for trial, cell in counted.items():
        places.setdefault((trial.task, trial.seed), {})[trial.side] = cell.attempts[-1].result_position
    pairs = [
        Pair.model_validate({"task": task, "seed": seed} | sides) for (task, seed), sides in places.items()
    ]
    _record(tx, caller, promotion, pairs, by_rule(tx, promotion, pairs), abandoned=False)


def by_rule(tx: Transaction, promotion: Promotion, pairs: list[Pair]) -> Decision:
    """From the log alone."""
    results = {
        at: log_entries.read(tx, Resulted, at) for pair in pairs for at in (pair.champion, pair.challenger)
    }
    return logged.decide(declared(tx, promotion).rule, pairs, results)


def abandon(tx: Transaction, caller: Caller, promotion: Promotion, reason: str) -> None:
    """The champion stays, and this challenger has had its turn."""
    if (earlier := decided(tx, promotion)) is None:
        decision = Decision(accepted=False, reasons=[f"abandoned: {reason}"])
        _record(tx, caller, promotion, [], decision, abandoned=True)
    elif not earlier.abandoned:
        raise Refusal(Code.CONFLICT, "the promotion is decided, so it cannot be abandoned")


def _record(
    tx: Transaction,
    caller: Caller,
    promotion: Promotion,
    pairs: list[Pair],
    decision: Decision,
    *,
    abandoned: bool,
) -> None:
    entry = PromotionDecided(
        at=log_entries.timestamp(tx.now),
        promotion=promotion.id,
        suite=promotion.suite_id,
        team=promotion.team,
        by=caller.name,
        declaration=promotion.position,
        champion=promotion.champion,
        challenger=promotion.challenger,
        abandoned=abandoned,
        pairs=pairs,
        replaced=[run.id for cell in cells(tx, promotion).values() for run in cell.attempts[:-1]],
        decision=decision,
    )
    promotion.decision_position = log_entries.record(tx, entry)


def _require_new_match(
    tx: Transaction, caller: Caller, challenge: Challenge, earlier: list[Promotion]
) -> None:
    for sha256 in (challenge.champion, challenge.challenger):
        kits.find(tx, caller, sha256)
    if challenge.champion == challenge.challenger:
        raise Refusal(Code.BAD_REQUEST, "the challenger is the champion's own kit; give a different kit")
    if (reigning := champion(tx, earlier)) not in (None, challenge.champion):
        raise Refusal(Code.CONFLICT, f"the champion on this suite is the kit {reigning}; challenge that one")
    for each in earlier:
        if (each.champion, each.challenger) == (challenge.champion, challenge.challenger):
            raise Refusal(
                Code.CONFLICT,
                f"these kits were already compared in {each.id}, and a second try could pass by luck; change "
                "the challenger",
            )
