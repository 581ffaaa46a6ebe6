"""Tasks, snapshots, experiments, grants, quotas and tokens: the rows against what the log's entries add up to."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from mlproctor_controller.audit.integrity import token_checks
from mlproctor_controller.audit.integrity.findings import Findings, as_far_as
from mlproctor_controller.auth.tokens import logged_fields
from mlproctor_controller.experiments import totals
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.papers import collections as paper_collections
from mlproctor_controller.schemas import paths
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import (
    Amendment,
    Experiment,
    ExperimentTask,
    LogEntry,
    OfficialGrant,
    RetiredLabels,
    Snapshot,
    TaskVersion,
    Team,
    Token,
    TreeEntry,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry, snapshots
from mlproctor_scoring.audit.entries import Kind
from mlproctor_scoring.canonical import canonical_json

Facts = dict[str, dict[str, Any]]


class _Logged:
    """The state that the entries outside runs lead to."""

    def __init__(self) -> None:
        self.tasks: Facts = {}
        self.experiments: Facts = {}
        self.tokens: Facts = {}
        self.snapshots: Facts = {}
        self.revoked: set[str] = set()
        self.quotas: dict[str, tuple[int | None, int | None]] = {}
        self.grants: set[tuple[str, str]] = set()
        self.amendments: set[tuple[str, int]] = set()
        self.retired: set[tuple[str, str, int]] = set()

    def take(self, index: int, entry: dict[str, Any]) -> None:
        if entry.get("snapshot_sha256"):
            self.snapshots[entry["snapshot_sha256"]] = {}
        if entry["kind"] in (Kind.EXPERIMENT_CLOSED, Kind.EXPERIMENT_ABANDONED):
            self.experiments[entry["experiment"]]["ended_at"] = entry["at"]
        match entry["kind"], entry.get("action"):
            case Kind.TASK_ADMITTED, _:
                for other in self.tasks.values():
                    other["current"] &= other["task"] != entry["task"]
                added_at = self.tasks.get(entry["task_sha256"], {}).get("added_at", entry["at"])
                self.tasks[entry["task_sha256"]] = entry | {
                    "added_at": added_at,
                    "current": True,
                    "withdrawn": False,
                    "suspended": False,
                }
            case Kind.TASK_REFUSED, _ if entry["suspends"]:
                self.tasks[entry["task_sha256"]]["suspended"] = True
            case Kind.TASK_WITHDRAWN | Kind.SNAPSHOT_CORRECTED as kind, _:
                withdrawal = {"current": False, "withdrawn": True}
                for sha256 in entry["task_sha256s"]:
                    self.tasks[sha256] |= (
                        withdrawal
                        if kind == Kind.TASK_WITHDRAWN
                        else {"snapshot_sha256": entry["snapshot_sha256"]}
                    )
                    self.amendments.add((sha256, index))
            case Kind.TASK_RETIRED, _:
                self.retired.update((mark, entry["task"], index) for mark in entry["marks"])
            case Kind.EXPERIMENT_DECLARED, _:
                roster = sorted(task["task_sha256"] for task in entry["tasks"])
                start = {"declaration": index, "roster": roster, "state": "open", "released": False}
                self.experiments[entry["experiment"]] = entry | start
            case Kind.EXPERIMENT_CLOSED | Kind.EXPERIMENT_AMENDED, _:
                end = {"state": "closed", "totals_index": index, "counted": entry}
                self.experiments[entry["experiment"]] |= end
            case Kind.EXPERIMENT_ABANDONED, _:
                self.experiments[entry["experiment"]] |= {"state": "abandoned", "reason": entry["reason"]}
            case _, "release_experiment":
                self.experiments[entry["experiment"]]["released"] = True
            case _, "create_token":
                self.tokens[entry["token"]] = entry
            case _, "revoke_token":
                self.revoked.add(entry["token"])
                if entry["token"] in self.tokens:
                    self.tokens[entry["token"]]["revoked_at"] = entry["at"]
            case _, "set_quota":
                self.quotas[entry["team"]] = (entry["live_runs"], entry["running_jobs"])
            case _, "grant":
                self.grants.add((entry["team"], entry["task"]))
            case _, "take_back_grant":
                self.grants.discard((entry["team"], entry["task"]))


def check(tx: Transaction, findings: Findings, blobs: dict[str, str]) -> None:
    logged = _Logged()
    outside_runs = sa.select(LogEntry.position, LogEntry.entry).where(LogEntry.run_id.is_(None))
    for index, entry in tx.session.execute(outside_runs.order_by(LogEntry.position)).all():
        with findings.about(f"entry {index}"):
            logged.take(index, json.loads(entry))

    def each(kind: str, key: Any, facts: Facts, *where: sa.ColumnElement[bool]) -> Iterator[str]:
        stored = set(tx.session.scalars(sa.select(key).where(*where)))
        for name in sorted(stored ^ facts.keys()):
            findings.add(f"{kind} {name}", f"it is only in the {'database' if name in stored else 'log'}")
        yield from sorted(stored & facts.keys())

    for sha256 in each("task version", TaskVersion.sha256, logged.tasks):
        with findings.about(subject := f"task {logged.tasks[sha256]['task']} ({sha256[:12]})"):
            findings.compare(
                subject, _task(tx, tx.session.get_one(TaskVersion, sha256), blobs), logged.tasks[sha256]
            )
    for name in each("experiment", Experiment.id, logged.experiments):
        findings.experiments += 1
        with findings.about(subject := f"experiment {name}"):
            experiment = tx.session.get_one(Experiment, name)
            findings.compare(subject, _experiment(tx, experiment), logged.experiments[name])
            if counted := logged.experiments[name].get("counted"):
                findings.compare(subject, as_far_as(_counted(tx, experiment), counted), counted)
            findings.compare(
                subject, {"place": [experiment.division, experiment.overall]}, _place(tx, experiment)
            )
    for name in each("token", Token.id, logged.tokens, ~token_checks.UNLOGGED):
        with findings.about(subject := f"token {name}"):
            token = tx.session.get_one(Token, name)
            findings.compare(
                subject,
                logged_fields(token)
                | {"revoked_at": token.revoked_at and log_entries.timestamp(token.revoked_at)},
                logged.tokens[name],
            )
    with findings.about("the tokens"):
        token_checks.check(tx, findings, logged.revoked)
    _check_quotas(tx, findings, logged)
    with findings.about("the collections of papers"):
        for sha256, collection in paper_collections.installed(tx).items():
            blobs[sha256] = f"the collection of papers {collection.name}"
    for sha256 in each("snapshot", Snapshot.sha256, logged.snapshots):
        with findings.about(subject := f"snapshot {sha256}"):
            stored = tx.session.get_one(Snapshot, sha256).document
            if snapshots.parsed(tx, sha256).sha256 != sha256 or stored != canonical_json(json.loads(stored)):
                findings.add(subject, "it is not what was stored under this hash")
    for tree, path, parent in tx.session.execute(sa.select(TreeEntry.tree, TreeEntry.path, TreeEntry.parent)):
        if parent != paths.parent(path):
            findings.add(f"manifest {tree}", f"{path!r} is listed in the folder {parent!r}")
    for what, columns, expected in (
        ("grants", (OfficialGrant.team, OfficialGrant.task_id), logged.grants),
        ("amendments", (Amendment.task_sha256, Amendment.position), logged.amendments),
        ("retirements", (RetiredLabels.mark, RetiredLabels.task_id, RetiredLabels.position), logged.retired),
    ):
        findings.compare_rows(
            f"the {what}", {tuple(row) for row in tx.session.execute(sa.select(*columns))}, expected
        )


def _check_quotas(tx: Transaction, findings: Findings, logged: _Logged) -> None:
    stored = {team.name: (team.live_runs, team.running_jobs) for team in tx.session.scalars(sa.select(Team))}
    for name in sorted(stored.keys() | logged.quotas.keys()):
        findings.compare(
            f"team {name}", {"quota": stored.get(name)}, {"quota": logged.quotas.get(name, (None, None))}
        )


def _task(tx: Transaction, version: TaskVersion, blobs: dict[str, str]) -> dict[str, Any]:
    blobs[version.document_sha256] = f"the definition of the task {version.task_id}"
    task = tx.definition(version)
    blobs.update((file.sha256, f"{file.path} of the task {task.id}") for file in (*task.data, *task.starter))
    served = manifests.manifest_sha256(manifests.manifest(tx, version.data_sha256, registry.DATA_VERSION))
    latest = manifests.manifest_sha256(manifests.manifest(tx, version.data_sha256))
    return {
        "task": version.task_id,
        "task_sha256": task.sha256(),
        "data_sha256": served if served == latest else None,
        "snapshot_sha256": version.snapshot_sha256 and snapshots.parsed(tx, version.snapshot_sha256).sha256,
        "added_at": log_entries.timestamp(version.added_at),
        "current": version.current,
        "withdrawn": version.withdrawn,
        "suspended": version.suspended,
    }


def _experiment(tx: Transaction, experiment: Experiment) -> dict[str, Any]:
    roster = sa.select(ExperimentTask.task_sha256).where(ExperimentTask.experiment_id == experiment.id)
    return {
        "declaration": experiment.position,
        "team": experiment.team,
        "system_id": experiment.system_id,
        "profile_manifest_sha256": hashlib.sha256(experiment.profile).hexdigest(),
        "roster": sorted(tx.session.scalars(roster)),
        "state": experiment.state.value,
        "ended_at": experiment.ended_at and log_entries.timestamp(experiment.ended_at),
        "reason": experiment.reason,
        "released": experiment.released,
        "totals_index": experiment.totals_position,
    }


def _place(tx: Transaction, experiment: Experiment) -> dict[str, Any]:
    history = list(totals.history(tx, experiment).values())
    place = (
        totals.place(totals.experiment_log(tx, experiment), history[-1].totals) if history else (None, None)
    )
    return {"place": list(place)}


def _counted(tx: Transaction, experiment: Experiment) -> dict[str, Any]:
    return {
        "other_experiments": totals.other_experiments(tx, experiment),
        "totals": totals.experiment_log(tx, experiment).totals().model_dump(mode="json"),
        "runs": [run.model_dump(mode="json") for run in totals.counted_runs(tx, experiment)],
    }
