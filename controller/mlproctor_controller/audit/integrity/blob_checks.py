"""Reads every blob that something refers to, and hashes it again."""

import hashlib

from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.runs import freeing
from mlproctor_controller.storage.context import Controller


def check(controller: Controller, wanted: dict[str, str], findings: Findings) -> None:
    """`wanted` says what each hash is. A store that is away has lost nothing, so that is raised and not found."""
    blobs = controller.blobs
    for (sha256, what), chunks in zip(wanted.items(), blobs.stream_many(wanted), strict=True):
        findings.blobs += 1
        subject, digest = f"blob {sha256} ({what})", hashlib.sha256()
        try:
            for chunk in chunks:
                digest.update(chunk)
        except FileNotFoundError:
            with findings.about(subject), controller.read() as tx:
                if not freeing.is_given_up(tx, sha256):  # as it may have been since the check began
                    findings.add(subject, "it is missing")
        except OSError as error:
            blobs.probe()
            findings.add(subject, f"cannot be read ({error!s:.200})")
        else:
            if digest.hexdigest() != sha256:
                findings.add(subject, "its content has changed")
