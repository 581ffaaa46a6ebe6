"""The job that is a hosted run's agent. It runs in the background, and so keeps the run's workstation and its slot."""

import sqlalchemy as sa

from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import HostedAgent
from mlproctor_controller.storage.tables import Job, Run
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import runtimes


def enqueue(tx: Transaction, run: Run, agent: HostedAgent, *, at_once: bool = True) -> Job:
    gpu = hosted.holds_gpu(tx.task(run), agent)
    run.job_count += 1
    job = Job(
        id=new_id("job"),
        run_id=run.id,
        number=run.job_count,
        request_id=None,
        argv=list(agent.spec.command),
        seconds=run_state.seconds_left(tx, run),
        gpu=gpu,
        gpu_memory_mib=0,
        background=True,
        agent=True,
        team=run.team,
        queue=job_state.job_queue(run.pool, gpu=gpu),
        created_at=tx.now,
        runtime=runtimes.named(runtimes.of_run(tx, run)),
    )
    job_state.enqueue(tx, job, is_next=at_once)
    tx.session.flush()
    tx.notify(run)
    return job


def of_run(tx: Transaction, run_id: str) -> list[Job]:
    """One for each start of the agent, in order."""
    return list(
        tx.session.scalars(sa.select(Job).where(Job.run_id == run_id, Job.agent).order_by(Job.number))
    )
