"""Jobs as an agent sees them: queueing, cancelling and reading."""

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor.operations import JobState
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.jobs import tiers, workers
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.lookups import Lookup, among
from mlproctor_controller.storage.tables import Job, JobOutput, Node, Run
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import runtimes

# Building a statement costs several times what running it does, so those that every job needs are built once.
_BY_ID = sa.select(Job).where(among(Job.id, "ids"))
_BY_REQUEST = sa.select(Job.id).where(
    Job.run_id == sa.bindparam("run"), Job.request_id == sa.bindparam("request")
)
_OUTPUT = sa.select(JobOutput.job_id, JobOutput.stdout, JobOutput.stderr).where(
    among(JobOutput.job_id, "ids")
)
JOBS = Lookup(lambda session, ids: {job.id: job for job in session.scalars(_BY_ID, {"ids": ids}).all()})
OUTPUTS = Lookup(
    lambda session, ids: {row.job_id: row for row in session.connection().execute(_OUTPUT, {"ids": ids})}
)

_EXPLANATIONS = {
    JobCode.PROGRAM_NOT_FOUND: "{program} is not a program that this runtime can start; argv[0] is one program, "
    'and a shell line goes in ["sh", "-c", LINE]',
    JobCode.TIME_LIMIT: "the job was stopped at its limit of {seconds:g} seconds; what it had written is kept",
    JobCode.MEMORY_LIMIT: "the job was stopped at its memory limit; what it had written is kept",
    JobCode.DISK_LIMIT: "/work or /tmp passed its limit of bytes, files or history; `skipped` lists what was dropped",
    JobCode.GPU_UNAVAILABLE: "the run's GPU time was spent before this job's turn",
    JobCode.DEADLINE: "the run reached its deadline; what the job had written by then is kept",
    JobCode.CANCELLED: "the job was cancelled; what it had written is kept",
    JobCode.NO_WORKER: "no worker took the job before its run closed, which is not the job's fault",
    JobCode.WORKER_LOST: "the job's worker stopped, which is not the job's fault; start it again",
    JobCode.NODE_FAULT: "the job's machine failed, which is not the job's fault; start it again",
    JobCode.NODE_DISK_FULL: "the service's own disk is full, which is not the job's fault; tell the operator",
    JobCode.CUT_OFF: "the agent exited with an error just after the service had dropped one of its calls",
    JobCode.RUNTIME_MISSING: "the service has lost the task's runtime, which is not the job's fault; "
    "tell the operator",
}
_OF_AGENTS = {
    JobCode.PROGRAM_NOT_FOUND: "{program} is not a program that the agent can start; fix `command` in agent.toml",
    JobCode.CANCELLED: "the agent was stopped because its run had ended; what it had written is kept",
    JobCode.WORKER_LOST: "the agent's worker stopped, which is not the agent's fault",
    JobCode.NODE_FAULT: "the agent's machine failed, which is not the agent's fault",
}


def start(tx: Transaction, run: Run, request: ops.StartJob) -> Job:
    if earlier := _by_request(tx, run, request):
        return earlier
    run_state.require_open(tx, run)
    _require_runnable(request.argv)
    ahead, in_background = job_state.count_unended(tx, run)
    _require_room(_started(tx, run), request, ahead[JobState.QUEUED], in_background)
    seconds = run_state.seconds_left(tx, run)
    if request.gpu:
        _require_gpu(tx, run, request.gpu_memory_mib)
        seconds = min(seconds, tx.task(run).budget.gpu_seconds - run.gpu_seconds)
    run.job_count += 1
    job = Job(
        id=new_id("job"),
        run_id=run.id,
        number=run.job_count,
        request_id=request.request_id,
        argv=request.argv,
        seconds=min(seconds, request.seconds or seconds),
        gpu=request.gpu,
        gpu_memory_mib=request.gpu_memory_mib if request.gpu else 0,
        background=request.background,
        team=run.team,
        queue=job_state.job_queue(run.pool, gpu=request.gpu),
        created_at=tx.now,
        runtime=runtimes.named(runtimes.of_run(tx, run)),
    )
    job_state.enqueue(tx, job, is_next=request.background or not ahead)
    return job


def find(tx: Transaction, run: Run, job_id: str) -> Job:
    job = next((job for job in tx.offered if job.id == job_id), None) or JOBS(tx.session, job_id)
    if job is None or job.run_id != run.id:
        raise Refusal(Code.NOT_FOUND, f"the run has no job {quoted(job_id)}; use the id that `job` gave")
    return job


def cancel(tx: Transaction, run: Run, job_id: str) -> Job:
    """A running job ends when its worker has stopped it and committed what it wrote."""
    job = find(tx, run, job_id)
    if job.agent and not job.state.final:
        raise Refusal(
            Code.CONFLICT, "this job is the run's hosted agent itself; to end the run, call `finish`"
        )
    if job.state is JobState.QUEUED:
        job_state.end(tx, run, job, JobCode.CANCELLED)
    elif job.state is JobState.RUNNING:
        job.cancel_requested = True
        tx.notify(run)  # its worker waits for orders
    return job


def view(tx: Transaction, job: Job) -> ops.JobReply:
    output = OUTPUTS(tx.session, job.id) if job.started_at else None
    gpu_seconds = job.wall_seconds - job.shared_gpu_seconds + job.gpu_transfer_seconds
    return ops.JobReply(
        job=job.id,
        state=job.state,
        argv=job.argv,
        seconds=job.seconds,
        gpu=job.gpu,
        background=job.background,
        agent=job.agent,
        exit_code=job.exit_code,
        stdout=output.stdout.decode() if output else "",
        stderr=output.stderr.decode() if output else "",
        usage=ops.Usage(
            wall_seconds=job.wall_seconds,
            cpu_seconds=job.cpu_seconds,
            gpu_seconds=gpu_seconds if job.gpu else 0,
            peak_memory_bytes=job.peak_memory_bytes,
            hardware=job.conditions["hardware"] if job.conditions else None,
        ),
        code=job.code,
        error=_explanation(job),
        skipped=job.skipped,
        started_at=job.started_at,
        ended_at=job.ended_at,
    )


def _explanation(job: Job) -> str | None:
    if job.code is None:
        return None
    text = (job.agent and _OF_AGENTS.get(job.code)) or _EXPLANATIONS[job.code]
    if job.agent and job.gpu and job.code is JobCode.TIME_LIMIT:
        text = "the agent was stopped when the run's GPU time was spent; what it had written is kept"
    text = text.format(program=quoted(job.argv[0]), seconds=job.seconds)
    return f"{text} ({job.cause})" if job.cause else text


def _by_request(tx: Transaction, run: Run, request: ops.StartJob) -> Job | None:
    if request.request_id is None:
        return None
    earlier = tx.session.connection().scalar(_BY_REQUEST, {"run": run.id, "request": request.request_id})
    job = JOBS(tx.session, earlier) if earlier else None
    if job and (job.argv, job.gpu, job.background) != (request.argv, request.gpu, request.background):
        raise Refusal(Code.CONFLICT, "this request_id was already used for another command; use a new one")
    return job


def _require_runnable(argv: list[str]) -> None:
    if not argv[0].strip():
        raise Refusal(Code.BAD_REQUEST, "argv[0] is empty; name the program to run")
    sizes = [len(word.encode()) for word in argv]
    if len(argv) > limits.ARGV_ITEMS or sum(sizes) > limits.ARGV_BYTES or max(sizes) > limits.ARGUMENT_BYTES:
        raise Refusal(
            Code.TOO_LARGE,
            f"argv may have at most {limits.ARGV_ITEMS} items, of {limits.ARGUMENT_BYTES} bytes each and "
            f"{limits.ARGV_BYTES} in all; write a script to /work and run that",
        )


def _started(tx: Transaction, run: Run) -> int:
    """A hosted agent's own jobs are the service's doing."""
    row = hosted.of(tx, run)
    return run.job_count - (row.restarts + 1 if row else 0)


def _require_room(started: int, request: ops.StartJob, queued: int, in_background: int) -> None:
    if started >= limits.JOBS:
        raise Refusal(
            Code.TOO_LARGE, f"a run may start at most {limits.JOBS} jobs, and this one has reached that limit"
        )
    if request.background and in_background >= limits.BACKGROUND_JOBS:
        raise Refusal(
            Code.CONFLICT,
            f"the run has {limits.BACKGROUND_JOBS} jobs in the background; cancel one, wait for one to end, "
            "or queue this one with background=false",
        )
    if not request.background and queued >= limits.QUEUED_JOBS:
        raise Refusal(
            Code.RATE_LIMITED, f"the run has {limits.QUEUED_JOBS} jobs queued; wait for some to end"
        )


def _require_gpu(tx: Transaction, run: Run, memory_mib: int) -> None:
    """A wait is time lost by us, so a job may ask only for what is on offer, or was when its run began."""
    on_offer = tiers.largest_gpu_mib(workers.serving(tx), run.pool, runtimes.of_run(tx, run))
    largest = max(run.largest_gpu_mib, on_offer)
    if tx.task(run).budget.gpu_seconds == 0:
        cause = "this task's budget has no GPU"
    elif run.gpu_seconds >= tx.task(run).budget.gpu_seconds:
        cause = "the run's GPU time is spent"
    elif run.lacks_gpu and not largest:
        cause = "no worker of this pool has a GPU"
    elif 0 < largest < memory_mib:
        raise Refusal(
            Code.GPU_UNAVAILABLE, f"the pool's largest GPU has {largest} MiB; ask for no more than that"
        )
    elif any(job.agent and job.gpu and job.pod for job in job_state.running(tx, run)):
        raise Refusal(
            Code.GPU_UNAVAILABLE,
            "the agent holds the run's GPU, which a pod cannot share with a job; run the command directly",
        )
    elif _is_kept_from_gpus(tx, run, memory_mib):
        if run.hosted:
            raise Refusal(
                Code.GPU_UNAVAILABLE,
                "the agent's machine has no working GPU for this job; ask for less memory, or use gpu=false",
            )
        raise Refusal(
            Code.GPU_UNAVAILABLE,
            "the run's background jobs keep it on a machine that has no working GPU for this job; cancel them or "
            "wait for them to end, and ask again",
        )
    else:
        return
    raise Refusal(Code.GPU_UNAVAILABLE, f"{cause}; start the job with gpu=false")


def _is_kept_from_gpus(tx: Transaction, run: Run, memory_mib: int) -> bool:
    """A run moves only while none of its jobs runs, and one in the background may never end."""
    staying = (job for job in job_state.running(tx, run) if job.background and not job.cancel_requested)
    if job := next(staying, None):
        return all(
            gpu["memory_mib"] < memory_mib for gpu in tx.session.get_one(Node, job.node).report["gpus"]
        )
    return False
