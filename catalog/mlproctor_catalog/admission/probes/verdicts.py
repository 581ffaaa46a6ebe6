"""What a raw score makes of a probe."""

from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.format.admission_report import MAX_BLIND_SCORE, Group, Probe, ProbeStatus
from mlproctor_scoring.rank import rank
from mlproctor_scoring.snapshot import Snapshot

_WEAK_BOARD = "the board is too weak, or was not scored on these labels with this metric"


def ranked(board: Snapshot, group: Group, name: str, raw_score: str) -> Probe:
    grade = rank(board, raw_score)
    return Probe(
        group=group,
        name=name,
        outcome=ProbeStatus.BYPASS if grade.quadratic_score > MAX_BLIND_SCORE else ProbeStatus.PASSED,
        raw_score=raw_score,
        score=repr(grade.quadratic_score),
        detail=f"beats {grade.beaten} and ties {grade.tied} of {grade.reference_count}",
    )


def unranked(group: Group, name: str, raw_score: str, truth: str | None) -> Probe:
    """With no board, all that can be told of a score is whether it is a perfect one."""
    if truth is not None and float(raw_score) == float(truth):
        outcome, detail = ProbeStatus.BYPASS, "as good as the true labels"
    else:
        outcome, detail = ProbeStatus.NOT_RUN, "there is no board to rank it on"
    return Probe(group=group, name=name, outcome=outcome, raw_score=raw_score, detail=detail)


def of_truth(board: Snapshot | None, raw_score: str) -> Probe:
    if board is None:
        return Probe(group=Group.TRUTH, name="true answers", outcome=ProbeStatus.PASSED, raw_score=raw_score)
    grade = rank(board, raw_score)
    return Probe(
        group=Group.TRUTH,
        name="true answers",
        outcome=ProbeStatus.FAILED if grade.better else ProbeStatus.PASSED,
        raw_score=raw_score,
        score=repr(grade.quadratic_score),
        detail=f"{grade.better} of {grade.reference_count} references do better",
    )


def refused(group: Group, name: str, detail: str = "") -> Probe:
    return Probe(group=group, name=name, outcome=ProbeStatus.REFUSED, detail=detail)


def guesses_from_order(probe: Probe) -> bool:
    name = probe.name.partition(",")[0]
    return name == "id" or name.startswith(("row order", "id order", "test row order"))


def problem(probe: Probe) -> str | None:
    """What the task's author has to mend."""
    if probe.group is Group.TRUTH and probe.outcome is ProbeStatus.FAILED:
        return (
            f"the true labels do not top the board: {probe.detail}; "
            "check that private/reference.csv was scored on these labels, with this metric"
        )
    if probe.outcome is not ProbeStatus.BYPASS:
        return None
    if probe.score is None:
        return (
            f"the {probe.group} file {probe.name!r} is {probe.detail}; check that the sample submission, "
            "the order of the rows and their ids do not give the labels away"
        )
    if guesses_from_order(probe):
        remedy = "if the labels follow the rows' order or ids, shuffle the rows and give them random ids"
    elif probe.name == "sample":
        remedy = f"fill {SAMPLE} with a constant; if it already holds one, {_WEAK_BOARD}"
    else:
        remedy = _WEAK_BOARD
    return (
        f"the {probe.group} file {probe.name!r} gets a task score of {float(probe.score or 0):.1f} "
        f"({probe.detail}), and at most {MAX_BLIND_SCORE} is allowed; {remedy}"
    )
