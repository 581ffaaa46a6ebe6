"""Whether a pool's workers can give a task the cores, the memory and the GPU that its budget promises."""

from collections.abc import Sequence

import sqlalchemy as sa

from mlproctor_catalog.format.protocol import TIER_BUDGETS, Budget
from mlproctor_catalog.format.task import Task
from mlproctor_controller import limits
from mlproctor_controller.errors import quoted
from mlproctor_controller.schemas.worker import NodeReport
from mlproctor_controller.storage.tables import Node
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import runtimes
from mlproctor_scoring.spec import Tier

_REMEMBERED_SECONDS = 900


def recent_workers(tx: Transaction, pool: str) -> list[NodeReport]:
    """One that is draining or briefly away still counts."""
    heard = tx.session.scalars(sa.select(Node.report).where(Node.seen_at > tx.after(-_REMEMBERED_SECONDS)))
    return [NodeReport.model_validate(report) for report in heard if pool in report["pools"]]


def fits_pool(cores: int, memory_bytes: int, pool: str) -> bool:
    return _fits(cores, memory_bytes, TIER_BUDGETS[Tier(pool)])


def with_runtime(workers: Sequence[NodeReport], pool: str, runtime: str) -> list[NodeReport]:
    """Only these get the jobs, so the others' cores and GPUs are of no use to them."""
    return [node for node in workers if pool in node.pools and node.runtime_called(runtimes.named(runtime))]


def largest_gpu_mib(workers: Sequence[NodeReport], pool: str, runtime: str) -> int:
    return max(
        (gpu.memory_mib for node in with_runtime(workers, pool, runtime) for gpu in node.gpus), default=0
    )


def shortfall(tx: Transaction, task: Task, workers: Sequence[NodeReport]) -> str | None:
    """Why no one of these workers can give the task its runtime and all of its budget."""
    budget, runtime = task.budget, runtimes.for_task(tx, task)
    which = f" with the runtime {quoted(runtime)}" if runtimes.named(runtime) else ""
    pool, none = with_runtime(workers, task.tier, runtime), f"no worker of the {task.tier} pool{which} has"
    large = [node for node in pool if _fits(node.hardware.cores, node.hardware.memory_bytes, budget)]
    if budget.gpu_seconds and not any(node.gpus for node in pool):
        tested = " that passes its test" if any(node.failed_gpus for node in pool) else ""
        return f"the task's budget includes GPU time, but {none} a GPU{tested}"
    if not any(node.gpus or not budget.gpu_seconds for node in large):
        return f"{none} the task's {budget.cores} cores and {budget.memory_mib} MiB{' with a GPU' if large else ''}"
    return None


def _fits(cores: int, memory_bytes: int, budget: Budget) -> bool:
    return cores >= budget.cores and memory_bytes >= budget.memory_mib * limits.MIB
