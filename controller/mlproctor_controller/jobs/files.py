"""The files that a job's lease opens. A worker asks by path, so it can read only what its job may."""

from collections.abc import Iterable, Mapping

from mlproctor.operations import Area
from mlproctor_controller.agents import registry as agent_registry
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import leases
from mlproctor_controller.runs import workspaces
from mlproctor_controller.schemas.agents import AgentFetchRequest
from mlproctor_controller.schemas.worker import (
    Artifact,
    Changes,
    FetchRequest,
    FileEntry,
    Leased,
    ManifestRequest,
)
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import AgentVersion, Job
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks.registry import DATA_VERSION


def manifest(tx: Transaction, caller: Caller, job_id: str, request: ManifestRequest) -> Changes:
    run, job = leases.held(tx, caller, job_id, request.lease)
    tree = workspaces.tree(tx, run, request.area)
    return manifests.difference(tx, tree, request.since, _version(job, request))


def fetch(tx: Transaction, caller: Caller, job_id: str, request: FetchRequest) -> list[Artifact]:
    run, job = leases.held(tx, caller, job_id, request.lease)
    tree = workspaces.tree(tx, run, request.area)
    entries = manifests.lookup(tx, tree, request.paths, _version(job, request))
    return _contents(entries, request.paths, "one of the job's files")


def agent_manifest(tx: Transaction, caller: Caller, job_id: str, request: Leased) -> Changes:
    """Empty, unless the job is the agent itself."""
    run, job = leases.held(tx, caller, job_id, request.lease)
    if not job.agent:
        return Changes()
    return Changes(put=agent_registry.manifest(tx, tx.session.get_one(AgentVersion, run.agent_sha256)))


def agent_fetch(tx: Transaction, caller: Caller, job_id: str, request: AgentFetchRequest) -> list[Artifact]:
    entries = agent_manifest(tx, caller, job_id, request).put
    return _contents(entries, request.paths, "a file of this job's agent")


def _version(job: Job, request: ManifestRequest | FetchRequest) -> int:
    return (request.version or job.base_version or 0) if request.area is Area.WORK else DATA_VERSION


def _contents(entries: Mapping[str, FileEntry], paths: Iterable[str], expected: str) -> list[Artifact]:
    contents = []
    for path in paths:
        entry = entries.get(path)
        if entry is None or entry.sha256 is None:
            raise Refusal(Code.NOT_FOUND, f"{quoted(path)} is not {expected}")
        contents.append(Artifact(sha256=entry.sha256, size=entry.size))
    return contents
