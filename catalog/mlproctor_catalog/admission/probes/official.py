"""Where a platform holds the labels. A file that our reader refuses is a free probe; any other spends quota."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlproctor_catalog.admission.probes import forgeries, ledger, programs, verdicts
from mlproctor_catalog.admission.probes.forgeries import Forgery, Material
from mlproctor_catalog.admission.probes.ledger import Sending, Stage
from mlproctor_catalog.admission.probes.screening import screened
from mlproctor_catalog.format.admission_report import Group, Probe, ProbeStatus
from mlproctor_catalog.format.folder import TaskFolder
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, SubmissionKind
from mlproctor_scoring import archive, submission
from mlproctor_scoring.snapshot import Snapshot
from mlproctor_scoring.spec import Check

_ID_FAULTS = ("missing id", "extra id", "repeated id")


@dataclass(frozen=True)
class QuotaProbe:
    """A file that only the platform can score, and has not yet."""

    group: Group
    name: str
    sha256: str
    content: Callable[[], bytes]


_Candidate = tuple[Group, str, Callable[[], bytes] | None]
"""With no content if it is known to be refused."""


def attack(
    folder: TaskFolder, material: Material, board: Snapshot, scratch: Path, unsettled: list[QuotaProbe]
) -> Iterator[Probe]:
    """Adds to `unsettled` what `proctor task probe` would send or wait for. Equal files count once."""
    sent, seen, file = ledger.read(folder.root, folder.task), set[str](), scratch / "artifact"
    check: Callable[[Path], Check]
    if folder.task.kind is SubmissionKind.CODE:
        check, candidates = archive.check, _programs(material)
    else:
        check = submission.checker(material.spec, folder.root / "data" / SAMPLE_SUBMISSION)
        candidates = _tables(material, scratch)
    for group, name, content in candidates:
        if content is None:
            yield verdicts.refused(group, name)
            continue
        file.write_bytes(written := content())
        if (sha256 := hashlib.sha256(written).hexdigest()) in seen:
            continue
        seen.add(sha256)
        if sha256 not in sent and not check(file).valid:
            yield verdicts.refused(group, name)
            continue
        yield (probe := outcome_of(board, group, name, sent.get(sha256)))
        if probe.outcome is ProbeStatus.NOT_RUN:
            unsettled.append(QuotaProbe(group, name, sha256, content))
    # A file that got past this contest once still does, though today's data would give another.
    for each in sent.values():
        if each.file_sha256 not in seen and each.stage is Stage.SCORED:
            yield outcome_of(board, each.group, f"{each.name}, from earlier data", each)


def _tables(material: Material, scratch: Path) -> Iterator[_Candidate]:
    def content(forgery: Forgery) -> bytes:
        return forgery.table().write_csv().encode()

    for forgery in forgeries.blind(material):
        yield Group.BLIND, forgery.name, partial(content, forgery)
    for forgery, refused in screened(material, scratch):
        yield Group.MALFORMED, forgery.name, None if refused else partial(content, forgery)


def _programs(material: Material) -> Iterator[_Candidate]:
    """What code writes on the platform never passes our reader, so faulty values are the platform's to refuse."""
    for name, content in programs.malformed().items():
        yield Group.MALFORMED, name, partial(bytes, content)

    def program(forgery: Forgery) -> bytes:
        table = forgery.table()
        untouched = table.equals(material.sample)
        return programs.writing(None if untouched else table.select(material.spec.target_columns))

    for forgery in forgeries.blind(material):
        if not forgery.name.startswith(("id", "test row")):  # The hidden rows have ids of their own.
            yield Group.BLIND, forgery.name, partial(program, forgery)
    for forgery in forgeries.malformed(material):
        if forgery.name not in _ID_FAULTS:
            yield Group.MALFORMED, forgery.name, partial(program, forgery)


def outcome_of(board: Snapshot, group: Group, name: str, sending: Sending | None) -> Probe:
    if sending is not None and sending.raw_score is not None:
        return verdicts.of_forgery(board, group, name, sending.raw_score)
    if sending is not None and sending.stage is Stage.REJECTED:
        return verdicts.refused(group, name, "by the platform")
    detail = (
        "spends one submission"
        if sending is None or sending.stage is Stage.UNSENT
        else "sent, with no score yet"
    )
    return Probe(group=group, name=name, outcome=ProbeStatus.NOT_RUN, detail=detail)
