"""What an experiment would spend, and everything that stands in its way, before anything is spent."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from mlproctor._admin.experiments import Declaration, Plan
from mlproctor._terms import MOST_RERUNS
from mlproctor_catalog.format.protocol import HOUR
from mlproctor_catalog.format.task import Task
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Refusal, quoted
from mlproctor_controller.hosting import checks
from mlproctor_controller.jobs import tiers
from mlproctor_controller.jobs import workers as known_workers
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import HostedAgent, NodeReport
from mlproctor_controller.storage.tables import TaskVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry, retired, runtimes
from mlproctor_scoring.audit.inclusion import MAX_PART_DEPTH, too_deep_to_bundle
from mlproctor_scoring.canonical import canonical_json, canonical_sha256
from mlproctor_scoring.wording import some


def protocol_of(roster: Sequence[Task]) -> str:
    each = {task.id: registry.protocol(task) for task in roster}
    shared = set(each.values())
    return shared.pop() if len(shared) == 1 else canonical_sha256(each)


def roster_of(
    tx: Transaction, caller: Caller, declaration: Declaration
) -> tuple[list[TaskVersion], list[str]]:
    """The tasks' current versions, and what makes the declaration itself unacceptable."""
    versions, faults = [], []
    for name, values in (("task", declaration.tasks), ("seed", declaration.seeds)):
        faults += [
            f"the {name} {quoted(str(each))} is given twice"
            for each, n in Counter[Any](values).items()
            if n > 1
        ]
    if len(declaration.tasks) * len(declaration.seeds) > limits.EXPERIMENT_RUNS:
        faults.append(f"an experiment may have at most {limits.EXPERIMENT_RUNS} runs")
    if not declaration.system.strip():
        faults.append("the system has no name")
    faults += _profile_faults(declaration.profile)
    for task_id in dict.fromkeys(declaration.tasks):
        try:
            version = registry.current(tx, task_id)
            registry.require_access(tx, caller, tx.definition(version))
            retired.require_unretired(tx, version)
            versions.append(version)
        except Refusal as refusal:
            faults.append(f"{quoted(task_id)}: {refusal}")
    roster = [tx.definition(version) for version in versions]
    if len({task.track for task in roster}) > 1:
        faults.append("the tasks mix the official and offline tracks; declare an experiment for each")
    if roster and declaration.protocol_sha256 not in (None, protocol_of(roster)):
        faults.append(f"the tasks' protocol is {protocol_of(roster)}, not the one that was asked for")
    return versions, faults


def agent_of(
    tx: Transaction, caller: Caller, declaration: Declaration, versions: Sequence[TaskVersion]
) -> tuple[HostedAgent | None, list[str]]:
    """What the service would host, and what keeps it from doing so."""
    if declaration.hosting is None:
        return None, ["`parallel` is for a hosted experiment; add `hosting`"] * bool(declaration.parallel)
    try:
        agent = checks.resolve(tx, caller, declaration.hosting)
    except Refusal as refusal:
        return None, [str(refusal)]
    faults = worker_faults(tx, versions, agent)
    if declaration.profile.get("model", agent.model) != agent.model:
        faults.append(
            "the profile and `hosting` name different models; leave the model out of the profile, or make them the same"
        )
    return agent, faults


def worker_faults(tx: Transaction, versions: Sequence[TaskVersion], agent: HostedAgent) -> list[str]:
    return list(
        dict.fromkeys(filter(None, (checks.worker_fault(tx, tx.definition(v), agent) for v in versions)))
    )


def for_declaration(tx: Transaction, caller: Caller, declaration: Declaration) -> Plan:
    versions, faults = roster_of(tx, caller, declaration)
    roster = [tx.definition(version) for version in versions]
    protocol = protocol_of(roster) if roster else None
    agent, hosting_faults = agent_of(tx, caller, declaration, versions)
    wanted = dict.fromkeys(versions, len(set(declaration.seeds)))
    return plan(tx, wanted, protocol, faults + hosting_faults, agent)


def plan(
    tx: Transaction,
    wanted: Mapping[TaskVersion, int],
    protocol: str | None,
    blockers: list[str],
    agent: HostedAgent | None = None,
) -> Plan:
    """For so many runs of each task."""
    counted = [(tx.definition(version), count) for version, count in wanted.items() if count]
    uploads = Counter[str]()
    for task, count in counted:
        uploads[registry.platform(task)] += count * task.budget.submissions
    workers = known_workers.serving(tx)
    roster = [task for task, _ in counted]
    runs, each = sum(count for _, count in counted), checks.most_cost(tx, agent) if agent else None
    warnings = list(dict.fromkeys(_warnings(tx, roster, workers)))
    if agent and agent.spec.runtime_wants and not agent.spec.image:
        lacks = dict.fromkeys(runtimes.lacking(tx, task, agent.spec.runtime_wants) for task in roster)
        warnings += [f"the agent {quoted(agent.spec.id)} does worse without {each}" for each in lacks if each]
    if agent and agent.model and not any(agent.limits.model_dump().values()):
        warnings.append("only the deadline limits the model calls; set a limit on cost, tokens or steps")
    return Plan(
        runs=runs,
        wall_hours=sum(count * task.budget.wall_seconds for task, count in counted) / HOUR,
        cpu_hours=sum(count * task.budget.wall_seconds * task.budget.cores for task, count in counted) / HOUR,
        gpu_hours=sum(count * task.budget.gpu_seconds for task, count in counted) / HOUR,
        uploads=dict(uploads),
        protocol_sha256=protocol,
        blockers=list(dict.fromkeys([*blockers, *blockers_of(tx, roster, workers)])),
        warnings=warnings,
        max_cost=None if each is None else round(runs * each, 6),
        max_cost_with_reruns=None if each is None else round(runs * each * (1 + MOST_RERUNS), 6),
    )


def _profile_faults(profile: dict[str, JsonValue]) -> Iterator[str]:
    if too_deep_to_bundle(profile):
        yield f"the profile is nested more than {MAX_PART_DEPTH} deep; flatten it, or name a part by its hash"
    try:
        if len(canonical_json(profile)) > limits.PROFILE_BYTES:
            yield f"the profile is over {limits.PROFILE_BYTES} bytes; name large files by their hashes"
    except ValueError:
        yield "the profile holds a number too large for JSON"
    for name in ("model", "effort"):
        value = profile.get(name, "")
        if not isinstance(value, str) or len(value) > 200 or "\0" in value:
            yield f"the profile's {name} goes on each run, so it must be text of up to 200 characters"


def blockers_of(tx: Transaction, roster: list[Task], workers: list[NodeReport]) -> Iterator[str]:
    for task in roster:
        if fault := registry.platform_fault(tx, task):
            yield f"{quoted(task.id)}: {fault}"
        if not any(task.tier in node.pools for node in workers):
            yield f"no worker serves the {task.tier} pool; start one with `proctor worker`, or resume a drained one"
        if fault := known_workers.runtime_fault(tx, task, lambda: workers):
            yield f"{quoted(task.id)}: {fault}"
        is_served = tiers.with_runtime(workers, task.tier, runtimes.for_task(tx, task))
        if is_served and not tx.settings.allow_small_nodes and (lack := tiers.shortfall(tx, task, workers)):
            yield f"{quoted(task.id)}: {lack}; add such a worker, or set PROCTOR_ALLOW_SMALL_NODES"


def _warnings(tx: Transaction, roster: list[Task], workers: list[NodeReport]) -> Iterator[str]:
    if boardless := [task.id for task in roster if task.snapshot is None]:
        rest = (
            "there will be no overall score"
            if len(boardless) == len(roster)
            else "they are left out of the totals"
        )
        yield f"the tasks with no reference board ({some(boardless)}) give raw scores only, so {rest}"
    for task in roster:
        pool = tiers.with_runtime(workers, task.tier, runtimes.for_task(tx, task))
        if pool and task.budget.gpu_seconds and not any(node.gpus for node in pool):
            yield f"no worker of the {task.tier} pool has a GPU and the runtime, so `gpu` jobs will be refused"
        for node in pool:
            if "isolation" in node.unenforced:
                yield f"a worker of the {task.tier} pool has no sandbox, so its runs will not be ranked"
            hardware = node.hardware
            if (
                hardware.cores < task.budget.cores
                or hardware.memory_bytes < task.budget.memory_mib * limits.MIB
            ):
                yield f"a worker of the {task.tier} pool is smaller than the budget, and results will say so"
    for tier in dict.fromkeys(task.tier for task in roster):
        if run_lookup.live_in(tx, tier) >= tx.settings.pool_live_runs:
            yield f"the {tier} pool is at its limit of live runs, so runs will have to wait"
