"""What an agent says of itself: its reasoning, tokens and cost. The service keeps it, and cannot check it."""

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.storage.tables.exchanges import Exchange, Recording
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import events, redaction


def add(tx: Transaction, caller: Caller, run: Run, request: ops.Report) -> ops.ReportReply:
    """A closed run takes reports too, since an agent's last model call often follows its `finish`."""
    if not request.is_an_entry():
        return totals(tx, run)
    recording = events.hold(tx, {run.id})[run.id]
    same = sa.select(Exchange.number).where(
        Exchange.run_id == run.id, Exchange.request_id == request.request_id
    )
    if request.request_id is not None and tx.session.scalar(same):
        return totals(tx, run)
    if recording.reports >= limits.REPORTS:
        raise Refusal(
            Code.TOO_LARGE,
            f"the run has reached its limit of {limits.REPORTS} reports; continue without them",
        )
    said = redaction.of({"self_reported": request.said()}, limits.REPORT_TEXT)
    if recording.report_bytes >= limits.RECORDED_BYTES:
        said = redaction.shortened(said)
    entry = {
        "kind": "report",
        **events.signature(caller),
        **events.stamp(run, tx.now, tx.task(run).budget.gpu_seconds),
        **said.fields,
        "cut": said.cut,
    }
    recording.report_bytes += len(events.append(tx, recording, entry, request.request_id).line)
    recording.reports += 1
    recording.prompt_tokens += request.prompt_tokens or 0
    recording.completion_tokens += request.completion_tokens or 0
    recording.cached_tokens += request.cached_tokens or 0
    recording.cost_usd += request.cost_usd or 0
    if recording.sealed_entries is None:
        events.note_actor(recording, run, caller)
    return totals(tx, run)


def totals(tx: Transaction, run: Run) -> ops.ReportReply:
    recording = tx.session.get(Recording, run.id) or Recording(run_id=run.id)
    return ops.ReportReply(
        reports=recording.reports,
        prompt_tokens=recording.prompt_tokens,
        completion_tokens=recording.completion_tokens,
        cached_tokens=recording.cached_tokens,
        cost_usd=round(recording.cost_usd, 9),
    )
