"""The agents that teams have stored. An operator's are open to all, and every version is kept."""

import hashlib
import platform
from collections import Counter
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from mlproctor._admin import agents as admin
from mlproctor._admin.agents import AgentSpec
from mlproctor.operations import EntryType
from mlproctor_catalog.format.task import Task
from mlproctor_controller.agents import contents, uploads
from mlproctor_controller.auth.tokens import OPERATORS, Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.schemas.worker import Changes, FileEntry
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.storage.tables import AgentAddition, AgentVersion, Node, Role
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import runtimes
from mlproctor_controller.tasks.registry import DATA_VERSION, answer_hashes
from mlproctor_scoring.audit.entries import Kind
from mlproctor_scoring.canonical import canonical_json

ADD = "add_agent"


def find(tx: Transaction, caller: Caller, agent_id: str) -> AgentVersion:
    """The current version of the team's own agent, or else of the operators'."""
    addition = _latest(tx, caller.team, agent_id) or _latest(tx, OPERATORS, agent_id)
    if addition is None:
        raise Refusal(
            Code.NOT_FOUND,
            f"there is no agent {quoted(agent_id)} that this token can use; `proctor agent list` shows them, "
            "and `proctor agent add` stores one",
        )
    return tx.session.get_one(AgentVersion, addition.sha256)


def spec(version: AgentVersion) -> AgentSpec:
    return AgentSpec.model_validate(version.spec)


def require_fit(tx: Transaction, version: AgentVersion, task: Task) -> None:
    """Its compiled packages must suit the Python of the task's runtime. That of an agent's own image is not known."""
    if not version.packages or spec(version).image:
        return
    runtime = runtimes.for_task(tx, task)
    python = ".".join(runtimes.packages(tx, task, runtime).get("python", "").split(".")[:2])
    if python and (wheel := contents.unfit_wheel(files(tx, version), python)):
        raise Refusal(
            Code.CONFLICT,
            f"the agent {version.agent_id} has {wheel}, and the runtime {runtime} has Python {python}; "
            f"run `proctor agent add` again with `--python {python}`",
        )


def target(tx: Transaction) -> admin.PackageTarget:
    """The Python that most workers' usual runtime has. They are taken to be machines of the service's own kind."""
    reported = (report.get("packages", {}) for report in tx.session.scalars(sa.select(Node.report)))
    pythons = Counter(filter(None, (each.get(runtimes.DEFAULT, {}).get("python") for each in reported)))
    python = pythons.most_common(1)[0][0] if pythons else platform.python_version()
    return admin.PackageTarget(
        python=".".join(python.split(".")[:2]),
        machine=platform.machine(),
        glibc=platform.libc_ver()[1] or "2.17",
    )


def add(tx: Transaction, caller: Caller, new: admin.NewAgent) -> admin.AddedAgent:
    """The caller holds the beginnings of runs, or two copies could be logged."""
    manifest = contents.manifest(new.files)
    _require_uploaded(tx, caller, manifest)
    document = new.spec.model_dump(mode="json", exclude_defaults=True)
    manifest_sha256 = tx.blobs.put(manifests.manifest_json(manifest))
    sha256 = version_sha256(document, manifest_sha256)
    version = tx.session.get(AgentVersion, sha256)
    if version is None:
        manifests.apply(tx, contents.tree(manifest_sha256), DATA_VERSION, Changes(put=manifest))
        version = AgentVersion(
            sha256=sha256,
            agent_id=new.spec.id,
            spec=document,
            manifest_sha256=manifest_sha256,
            packages=contents.packages(manifest),
            files=len(manifest),
            size=sum(entry.size for entry in manifest.values()),
        )
        tx.add(version)
    uploads.take(tx, caller, {entry.sha256 for entry in manifest.values() if entry.sha256})
    addition = _latest(tx, caller.team, new.spec.id)
    changed = addition is None or addition.sha256 != sha256
    if addition is None or changed:
        position = log_entries.append(
            tx,
            Kind.INTERVENTION,
            by=caller.name,
            action=ADD,
            team=caller.team,
            agent=new.spec.id,
            agent_sha256=sha256,
            manifest_sha256=manifest_sha256,
        )
        addition = AgentAddition(
            position=position,
            team=caller.team,
            agent_id=new.spec.id,
            sha256=sha256,
            ready_made=None,
            added_at=tx.now,
        )
        tx.add(addition)
    addition.ready_made = new.ready_made
    return admin.AddedAgent(**dict(_described(caller, addition, version, current=True)), changed=changed)


def listing(tx: Transaction, caller: Caller, *, versions: bool) -> list[admin.StoredAgent]:
    """By id, the caller's own first, and the newest version first."""
    visible = [AgentAddition.team.in_((caller.team, OPERATORS))] if caller.role is Role.TEAM else []
    latest = sa.select(sa.func.max(AgentAddition.position)).where(*visible)
    latest = latest.group_by(AgentAddition.team, AgentAddition.agent_id)
    current = set(tx.session.scalars(latest))
    wanted = latest.group_by(AgentAddition.sha256) if versions else latest
    rows = tx.session.execute(
        sa.select(AgentAddition, AgentVersion)
        .join(AgentVersion)
        .where(AgentAddition.position.in_(wanted))
        .order_by(AgentAddition.position.desc())
    )
    found = [
        _described(caller, addition, version, current=addition.position in current)
        for addition, version in rows
    ]
    return sorted(found, key=lambda each: (each.id, each.team != caller.team, each.team))


def version_sha256(document: Mapping[str, Any], manifest_sha256: str) -> str:
    """`document` leaves out the spec's defaults, so that a new key changes no hash."""
    return hashlib.sha256(
        canonical_json({"spec": dict(document), "manifest_sha256": manifest_sha256})
    ).hexdigest()


def manifest(tx: Transaction, version: AgentVersion) -> dict[str, FileEntry]:
    return manifests.manifest(tx, contents.tree(version.manifest_sha256), DATA_VERSION)


def files(tx: Transaction, version: AgentVersion) -> dict[str, FileEntry]:
    """With its links, and without its folders: what its manifest's hash is of."""
    return {
        path: entry for path, entry in manifest(tx, version).items() if entry.type is not EntryType.DIRECTORY
    }


def _latest(tx: Transaction, team: str, agent_id: str) -> AgentAddition | None:
    query = sa.select(AgentAddition).where(AgentAddition.team == team, AgentAddition.agent_id == agent_id)
    return tx.session.scalar(query.order_by(AgentAddition.position.desc()).limit(1))


def _require_uploaded(tx: Transaction, caller: Caller, manifest: Mapping[str, FileEntry]) -> None:
    listed = [(path, entry.sha256, entry.size) for path, entry in manifest.items() if entry.sha256]
    held = uploads.held(tx, caller)
    stored = freed.stored_sizes(tx, ((sha256, size) for _, sha256, size in listed if sha256 in held))
    answers = answer_hashes(tx)
    for path, sha256, size in listed:
        if stored.get(sha256) != size:
            raise Refusal(
                Code.BAD_REQUEST, f"{quoted(path)} has not been uploaded; run `proctor agent add` again"
            )
        if sha256 in answers:
            raise Refusal(
                Code.BAD_REQUEST, f"{quoted(path)} holds a task's labels; remove it from the agent's folder"
            )


def _described(
    caller: Caller, addition: AgentAddition, version: AgentVersion, *, current: bool
) -> admin.StoredAgent:
    return admin.StoredAgent(
        id=version.agent_id,
        team=addition.team,
        sha256=version.sha256,
        current=current,
        available=addition.team in (caller.team, OPERATORS),
        spec=spec(version),
        packages=version.packages,
        files=version.files,
        bytes=version.size,
        ready_made=addition.ready_made,
        added_at=addition.added_at,
    )
