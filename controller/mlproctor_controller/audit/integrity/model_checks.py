"""The models against the log, and each run's record of calls against its hashes and its totals."""

import hashlib
import json
from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import RunState
from mlproctor_controller.audit.integrity.findings import Findings, as_far_as
from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.models import budgets, calls, prices, registry
from mlproctor_controller.models.outcomes import Ending
from mlproctor_controller.storage.tables import Experiment, HostedExperiment, Run
from mlproctor_controller.storage.tables.models import CallInFlight, Meter, Model
from mlproctor_controller.storage.transaction import Transaction

_TOTALS = ("calls", "input_tokens", "output_tokens", "cached_tokens", "cost", "entries")


def check(tx: Transaction, findings: Findings) -> None:
    logged, changes = _logged(tx)
    stored = {each.id: each for each in tx.session.scalars(sa.select(Model))}
    findings.compare_rows("the models", {(each,) for each in stored}, {(each,) for each in logged})
    for model_id in sorted(stored.keys() & logged.keys()):
        model, entry = stored[model_id], logged[model_id]
        findings.compare(
            f"model {entry['name']}",
            as_far_as(registry.logged_fields(model), entry)
            | {"added_at": log_entries.timestamp(model.added_at), "current": model.current},
            entry | {"current": changes[entry["name"]][-1][1] == model_id},
        )

    def check_choice(subject: str, name: str | None, model_id: str | None, position: int) -> None:
        before = [each for at, each in changes.get(name or "", []) if at < position]
        findings.compare(subject, {"model": model_id}, {"model": before[-1] if before else None})

    for experiment in tx.session.scalars(sa.select(Experiment).join(HostedExperiment)).all():
        with findings.about(subject := f"experiment {experiment.id}"):
            if agent := declarations.hosted_agent(tx, experiment):
                check_choice(subject, agent.model, agent.model_id, experiment.position)
    for meter in tx.session.scalars(sa.select(Meter).order_by(Meter.run_id)).all():
        with findings.about(subject := f"run {meter.run_id}, model calls"):
            _check_calls(tx, findings, subject, meter, stored[meter.model_id])
            run = tx.session.get_one(Run, meter.run_id)
            _check_state(tx, findings, subject, meter, run)
            if run.hosted:
                check_choice(subject, run.model, meter.model_id, run.position)


def _check_state(tx: Transaction, findings: Findings, subject: str, meter: Meter, run: Run) -> None:
    held = tx.session.scalars(sa.select(CallInFlight).where(CallInFlight.run_id == run.id)).all()
    if (meter.held_calls, meter.held_tokens, meter.held_cost) != (
        len(held),
        sum(call.input_tokens + call.output_tokens for call in held),
        sum(call.cost for call in held),
    ):
        findings.add(subject, "what its meter holds is not the sum of its calls in flight")
    if meter.sealed and (held or meter.failing or run.state is RunState.ACTIVE):
        findings.add(subject, "its meter is sealed, but its run, a call or an outage is still going on")


def _check_calls(tx: Transaction, findings: Findings, subject: str, meter: Meter, model: Model) -> None:
    """The checks of its run hold these hashes and totals to the signed result."""
    totals, names = Counter[str](), list[str]()
    for number, sha256 in enumerate(calls.digests(tx, meter.run_id), 1):
        line = calls.line(tx, meter.run_id, number)
        if hashlib.sha256(line).hexdigest() != sha256:
            findings.add(subject, f"call {number} is not what was stored under its hash")
        entry = json.loads(line)
        used = prices.Tokens(*(entry["usage"][f"{name}_tokens"] for name in prices.Tokens._fields))
        if entry["ending"] != Ending.REFUSED and entry["model"]:
            names.append(entry["model"])
        totals.update(
            entries=1,
            calls=int(entry["ending"] != Ending.REFUSED),
            input_tokens=used.input,
            output_tokens=used.output,
            cached_tokens=used.cache_read,
            cost=prices.cost(model, used),
        )
    for name in _TOTALS:
        if (metered := getattr(meter, name)) != totals[name]:
            findings.add(subject, f"{name} is {metered} on its meter, and {totals[name]} by its record")
    if meter.answered_by != list(dict.fromkeys(names))[: budgets.MOST_NAMES]:
        findings.add(subject, "the models that its meter names are not those that answered by its record")


def _logged(tx: Transaction) -> tuple[dict[str, dict[str, Any]], dict[str, list[tuple[int, str | None]]]]:
    """Each model that there has been by its id, and the id that each name had from each index of the log on."""
    found, changes = {}, defaultdict(list)
    for position, entry in log_entries.interventions(tx, None):
        if entry["action"] == registry.ADD:
            found[entry["model"]["id"]] = entry["model"] | {"added_at": entry["at"]}
            changes[entry["model"]["name"]].append((position, entry["model"]["id"]))
        elif entry["action"] == registry.REMOVE:
            changes[entry["name"]].append((position, None))
    return found, changes
