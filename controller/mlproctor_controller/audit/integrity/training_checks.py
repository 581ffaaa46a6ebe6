"""Suites, kits and promotions: the rows against the log, and each decision against its rule."""

import hashlib
from typing import Any

import sqlalchemy as sa

from mlproctor_controller.audit.integrity.findings import Findings, as_far_as
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.tables.training import Promotion, StoredKit, Suite, SuiteTask
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.training import promotions
from mlproctor_scoring.audit.entries import Kind, Resulted
from mlproctor_scoring.audit.promotion import PromotionDecided, Side, Split

_Rows = set[tuple[Any, ...]]


def check(tx: Transaction, findings: Findings) -> None:
    for subject, logged, stored in (
        ("the suites", _suites, (Suite.id, Suite.team, Suite.position)),
        ("the suites' tasks", _suite_tasks, (SuiteTask.suite_id, SuiteTask.task_id, SuiteTask.split)),
        ("the kits", _kits, (StoredKit.team, StoredKit.sha256, StoredKit.position)),
        ("the promotions", _promotions, Promotion.__table__.columns),
    ):
        with findings.about(subject):
            rows: _Rows = {tuple(row) for row in tx.session.execute(sa.select(*stored))}
            findings.compare_rows(subject, rows, logged(tx))
    with findings.about("the kits"):
        documents = sa.select(StoredKit.sha256, StoredKit.document)
        for sha256, document in tx.session.execute(documents, execution_options={"yield_per": 16}):
            if hashlib.sha256(document).hexdigest() != sha256:
                findings.add(f"kit {sha256}", "it is not what was stored under this hash")
    for name in tx.session.scalars(sa.select(Promotion.id)).all():
        with findings.about(subject := f"promotion {name}"):
            promotion = tx.session.get_one(Promotion, name)
            if (entry := promotions.decided(tx, promotion)) and not entry.abandoned:
                _check_decision(tx, findings, subject, promotion, entry)


def _check_decision(
    tx: Transaction, findings: Findings, subject: str, promotion: Promotion, entry: PromotionDecided
) -> None:
    logged = entry.decision.model_dump(mode="json")
    again = promotions.by_rule(tx, promotion, entry.pairs).model_dump(mode="json", exclude={"reasons"})
    findings.compare(subject, as_far_as(again, logged), logged)
    counted = {
        promotions.Trial(task=pair.task, seed=pair.seed, side=side): log_entries.read(
            tx, Resulted, getattr(pair, side)
        ).run
        for pair in entry.pairs
        for side in Side
    }
    for trial, cell in promotions.cells(tx, promotion).items():
        last = cell.attempts[-1].id if cell.attempts else None
        if (trial in counted or not cell.version.withdrawn) and counted.get(trial, "") != last:
            findings.add(
                subject, f"it does not count the {trial.side}'s last run of {trial.task}, seed {trial.seed}"
            )


def _suites(tx: Transaction) -> _Rows:
    return {
        (entry["suite"], entry["team"], index)
        for index, entry in log_entries.of_kind(tx, Kind.SUITE_DECLARED)
    }


def _suite_tasks(tx: Transaction) -> _Rows:
    declared = log_entries.of_kind(tx, Kind.SUITE_DECLARED)
    return {
        (entry["suite"], task, split) for _, entry in declared for split in Split for task in entry[split]
    }


def _kits(tx: Transaction) -> _Rows:
    return {
        (entry["team"], entry["kit_sha256"], index)
        for index, entry in log_entries.of_kind(tx, Kind.KIT_STORED)
    }


def _promotions(tx: Transaction) -> _Rows:
    decisions = {
        entry["promotion"]: index for index, entry in log_entries.of_kind(tx, Kind.PROMOTION_DECIDED)
    }
    names = ("promotion", "team", "suite", "champion", "challenger")
    return {
        (*(entry[name] for name in names), index, decisions.get(entry["promotion"]))
        for index, entry in log_entries.of_kind(tx, Kind.PROMOTION_DECLARED)
    }
