"""What each agent operation asks of the controller. These block, so they run on threads."""

import base64
import binascii
import hashlib
from collections.abc import Callable
from typing import Any

import structlog

from mlproctor import __version__
from mlproctor import operations as ops
from mlproctor_catalog.format.literature import Literature
from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.evaluations import submissions, validation
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import begin, finish
from mlproctor_controller.papers import search as paper_search
from mlproctor_controller.runs import descriptions, disk_room, hosted, workspaces
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import usage
from mlproctor_gateway.http.batched_reads import Wanted
from mlproctor_scoring.errors import CheckCrashed

logger = structlog.get_logger()

Poll = Callable[[Transaction, Run], tuple[ops.Reply, bool]]
"""Reads a reply, and says whether it is final. A long-poll repeats it."""
LongPoll = Callable[[Transaction, Run, Any], Poll]
"""Does an operation's work once, and says what to watch."""


def _ping(controller: Controller, caller: Caller, request: ops.Ping) -> ops.Reply:
    run = caller.name if caller.role is Role.RUN else None
    return ops.PingReply(protocol=ops.PROTOCOL, version=__version__, run=run)


def _begin(controller: Controller, caller: Caller, request: ops.Begin) -> ops.Reply:
    begin.index_papers(controller, caller, request.task)
    with controller.write() as tx:
        return begin.begin(tx, caller, request)


def _task(controller: Controller, caller: Caller, request: ops.GetTask) -> ops.Reply:
    with controller.read() as tx:
        return descriptions.briefing(tx, run_lookup.find(tx, caller, request.run))


def _list(controller: Controller, caller: Caller, request: ops.List) -> ops.Reply:
    with controller.read() as tx:
        return workspaces.listing(tx, run_lookup.find(tx, caller, request.run), request)


def _read(controller: Controller, caller: Caller, request: ops.Read) -> ops.Reply:
    with controller.read() as tx:
        file = workspaces.file(tx, run_lookup.find(tx, caller, request.run), request.area, request.path)
    content = controller.blobs.read(file.sha256, request.offset, min(request.limit, limits.READ_BYTES))
    eof = request.offset + len(content) >= file.size
    return ops.ReadReply(
        base64=base64.b64encode(content).decode(), size=file.size, eof=eof, sha256=file.sha256
    )


def _write(controller: Controller, caller: Caller, request: ops.Write) -> ops.Reply:
    try:
        # The base64 command wraps its lines.
        content = base64.b64decode(request.base64.encode().translate(None, b" \t\r\n"), validate=True)
    except binascii.Error as error:
        raise Refusal(Code.BAD_REQUEST, f"'base64' is not standard, padded base64: {error}") from None
    with controller.read() as tx:
        run = run_lookup.find(tx, caller, request.run)
        hosted.require_agent(caller, run)
        path, _ = workspaces.room_for(tx, run, request.area, request.path, len(content))
        if request.if_sha256:  # here too, since no quota counts the blob of a write that is refused
            workspaces.require_unchanged(
                tx, run, path, request.if_sha256, hashlib.sha256(content).hexdigest()
            )
        is_artifact = path == tx.task(run).artifact_path
    disk_room.require(controller, request.run, len(content), len(content), artifact=is_artifact)
    stored = Artifact(sha256=controller.blobs.put(content), size=len(content))
    with controller.write() as tx:
        run = run_lookup.find(tx, caller, request.run, lock=True)
        return workspaces.write(tx, run, request.path, stored, request.if_sha256)


def _validate(controller: Controller, caller: Caller, request: ops.Validate) -> ops.Reply:
    with controller.read() as tx:
        tokens.require_good(caller, tx, tx.now)  # its turn may have been long in coming
        run = run_lookup.find(tx, caller, request.run)
        task = tx.task(run)
        try:
            artifact = workspaces.artifact(tx, run, request.path)
        except Refusal as refusal:
            if refusal.code is not Code.NO_ARTIFACT:
                raise
            return ops.ValidateReply(valid=False, problems=[str(refusal)], repairs=[], sha256=None)
    # How long a check takes would tell a hosted agent which files others have had checked.
    apart = [run.id] if run.hosted and not hosted.is_outsider(caller, run) else []
    try:
        (check,) = validation.until_valid(controller, task, [artifact], apart)
    except CheckCrashed:
        logger.exception("could not check an artifact", run=run.id)
        raise Refusal(
            Code.UNAVAILABLE, "the checker failed, which is not the file's fault; try again"
        ) from None
    return ops.ValidateReply(**check.model_dump(), sha256=artifact.sha256)


def _literature(controller: Controller, caller: Caller, run_id: str) -> Literature:
    with controller.read() as tx:
        tokens.require_good(caller, tx, tx.now)  # its turn may have been long in coming
        literature = tx.task(run_lookup.find(tx, caller, run_id)).literature
    if literature is None:
        raise Refusal(Code.BAD_REQUEST, "this task offers no literature search")
    return literature


def _search_papers(controller: Controller, caller: Caller, request: ops.SearchPapers) -> ops.Reply:
    return paper_search.search(controller.blobs, _literature(controller, caller, request.run), request)


def _read_paper(controller: Controller, caller: Caller, request: ops.ReadPaper) -> ops.Reply:
    return paper_search.read(controller.blobs, _literature(controller, caller, request.run), request)


def _report(controller: Controller, caller: Caller, request: ops.Report) -> ops.Reply:
    with controller.write() if request.is_an_entry() else controller.read() as tx:
        run = run_lookup.find(tx, caller, request.run)
        if request.is_an_entry():
            hosted.require_agent(caller, run)
        return usage.add(tx, caller, run, request)


def looked_up(request: ops.Request[Any]) -> Wanted:
    """By the polls that agents hold while a job runs."""
    if isinstance(request, ops.JobStatus):
        return [(job_requests.JOBS, request.job), (job_requests.OUTPUTS, request.job)]
    if isinstance(request, ops.Status):
        return [(descriptions.UNFINISHED_JOBS, request.run), (run_state.ON_GPU_SINCE, request.run)]
    return []


def _poll_run(tx: Transaction, run: Run) -> tuple[ops.Reply, bool]:
    return descriptions.status(tx, run), run.state is ops.RunState.FINISHED


def _poll_job(job_id: str) -> Poll:
    def poll(tx: Transaction, run: Run) -> tuple[ops.Reply, bool]:
        job = job_requests.find(tx, run, job_id)
        return job_requests.view(tx, job), job.state.final

    return poll


def _finish(tx: Transaction, run: Run, request: ops.Finish) -> Poll:
    finish.close(tx, run, ops.StopReason.FINISHED)
    return _poll_run


def _evaluate(tx: Transaction, run: Run, request: ops.Evaluate) -> Poll:
    evaluation_id = submissions.freeze(tx, run, request.request_id).id

    def poll(tx: Transaction, run: Run) -> tuple[ops.Reply, bool]:
        evaluation = submissions.find(tx, run, evaluation_id)
        return submissions.view(tx, run, evaluation), evaluation.state.final

    return poll


def _evaluation_status(tx: Transaction, run: Run, request: ops.EvaluationStatus) -> Poll:
    def poll(tx: Transaction, run: Run) -> tuple[ops.Reply, bool]:
        made = submissions.of_run(tx, run)
        awaited = [submissions.find(tx, run, request.evaluation)] if request.evaluation else made
        views = [submissions.view(tx, run, evaluation) for evaluation in made]
        reply = ops.EvaluationsReply(evaluations=views, submissions_left=run.submissions_left)
        return reply, all(evaluation.state.final for evaluation in awaited)

    return poll


HANDLERS: dict[type[ops.Request[Any]], Callable[[Controller, Caller, Any], ops.Reply]] = {
    ops.Ping: _ping,
    ops.Begin: _begin,
    ops.GetTask: _task,
    ops.List: _list,
    ops.Read: _read,
    ops.Write: _write,
    ops.Validate: _validate,
    ops.SearchPapers: _search_papers,
    ops.ReadPaper: _read_paper,
    ops.Report: _report,
}
LONG_POLLS: dict[type[ops.Request[Any]], LongPoll] = {
    ops.Status: lambda tx, run, request: _poll_run,
    ops.StartJob: lambda tx, run, request: _poll_job(job_requests.start(tx, run, request).id),
    ops.JobStatus: lambda tx, run, request: _poll_job(request.job),
    ops.Cancel: lambda tx, run, request: _poll_job(job_requests.cancel(tx, run, request.job).id),
    ops.Evaluate: _evaluate,
    ops.EvaluationStatus: _evaluation_status,
    ops.Finish: _finish,
}
