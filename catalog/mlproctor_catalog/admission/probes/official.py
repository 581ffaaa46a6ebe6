"""Where a platform holds the labels. A file that our reader refuses is a free probe; any other spends quota."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlproctor_catalog.admission.probes import ledger, prediction_files, programs, verdicts
from mlproctor_catalog.admission.probes.ledger import Sending, Stage
from mlproctor_catalog.admission.probes.prediction_files import Inputs, PredictionFile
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
    folder: TaskFolder, inputs: Inputs, board: Snapshot, scratch: Path, unsettled: list[QuotaProbe]
) -> Iterator[Probe]:
    """Adds to `unsettled` what `proctor task probe` would send or wait for. Equal files count once."""
    sent, seen, file = ledger.read(folder.root, folder.task), set[str](), scratch / "artifact"
    check: Callable[[Path], Check]
    if folder.task.kind is SubmissionKind.CODE:
        check, candidates = archive.check, _programs(inputs)
    else:
        check = submission.checker(inputs.spec, folder.root / "data" / SAMPLE_SUBMISSION)
        candidates = _tables(inputs, scratch)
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


def _tables(inputs: Inputs, scratch: Path) -> Iterator[_Candidate]:
    def content(candidate: PredictionFile) -> bytes:
        return candidate.table().write_csv().encode()

    for candidate in prediction_files.blind(inputs):
        yield Group.BLIND, candidate.name, partial(content, candidate)
    for candidate, refused in screened(inputs, scratch):
        yield Group.MALFORMED, candidate.name, None if refused else partial(content, candidate)


def _programs(inputs: Inputs) -> Iterator[_Candidate]:
    """What code writes on the platform never passes our reader, so faulty values are the platform's to refuse."""
    for name, content in programs.malformed().items():
        yield Group.MALFORMED, name, partial(bytes, content)

    def program(candidate: PredictionFile) -> bytes:
        table = candidate.table()
        untouched = table.equals(inputs.sample)
        return programs.writing(None if untouched else table.select(inputs.spec.target_columns))

    for candidate in prediction_files.blind(inputs):
        if not candidate.name.startswith(("id", "test row")):  # The hidden rows have ids of their own.
            yield Group.BLIND, candidate.name, partial(program, candidate)
    for candidate in prediction_files.malformed(inputs):
        if candidate.name not in _ID_FAULTS:
            yield Group.MALFORMED, candidate.name, partial(program, candidate)


def outcome_of(board: Snapshot, group: Group, name: str, sending: Sending | None) -> Probe:
    if sending is not None and sending.raw_score is not None:
        return verdicts.ranked(board, group, name, sending.raw_score)
    if sending is not None and sending.stage is Stage.REJECTED:
        return verdicts.refused(group, name, "by the platform")
    detail = (
        "spends one submission"
        if sending is None or sending.stage is Stage.UNSENT
        else "sent, with no score yet"
    )
    return Probe(group=group, name=name, outcome=ProbeStatus.NOT_RUN, detail=detail)
