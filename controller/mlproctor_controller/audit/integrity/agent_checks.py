"""Stored agents: the additions against the log, and each version against its hash."""

import sqlalchemy as sa

from mlproctor_controller.agents import contents, registry
from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import AgentAddition, AgentVersion
from mlproctor_controller.storage.transaction import Transaction


def check(tx: Transaction, findings: Findings, blobs: dict[str, str]) -> None:
    logged = {
        (position, entry["team"], entry["agent"], entry["agent_sha256"], entry["at"])
        for position, entry in log_entries.interventions(tx, None)
        if entry["action"] == registry.ADD
    }
    stored = {
        (row.position, row.team, row.agent_id, row.sha256, log_entries.timestamp(row.added_at))
        for row in tx.session.scalars(sa.select(AgentAddition))
    }
    findings.compare_rows("the agents", stored, logged)
    versions = tx.session.scalars(sa.select(AgentVersion)).all()
    findings.compare_rows(
        "the agents' versions",
        {(each.agent_id, each.sha256) for each in versions},
        {(agent_id, sha256) for _, _, agent_id, sha256, _ in logged},
    )
    for version in versions:
        subject, files = f"agent {version.agent_id} {version.sha256[:12]}", registry.files(tx, version)
        if (
            registry.version_sha256(version.spec, version.manifest_sha256) != version.sha256
            or version.spec["id"] != version.agent_id
        ):
            findings.add(subject, "it is not what was stored under this hash")
        if manifests.manifest_sha256(files) != version.manifest_sha256:
            findings.add(subject, "its files are not those that have this hash")
        elif (version.packages, version.files, version.size) != (
            contents.packages(files),
            len(files),
            sum(entry.size for entry in files.values()),
        ):
            findings.add(subject, "its packages, number of files or size are not those of its manifest")
        blobs[version.manifest_sha256] = f"the manifest of the {subject}"
        blobs.update((entry.sha256, f"a file of the {subject}") for entry in files.values() if entry.sha256)
