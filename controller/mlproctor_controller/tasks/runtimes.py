"""Which runtime a task's jobs get, and what the workers say that it holds."""

from collections.abc import Iterable

import sqlalchemy as sa

from mlproctor_catalog.format import readers
from mlproctor_catalog.format.task import Task
from mlproctor_controller.errors import quoted
from mlproctor_controller.schemas.worker import SILENCE_SECONDS, NodeReport
from mlproctor_controller.storage.tables import Node, Run
from mlproctor_controller.storage.transaction import Transaction

DEFAULT = "python-cpu"
"""Each worker's usual runtime, whatever the worker calls it."""
STANDARD = "python-ml"


def for_task(tx: Transaction, task: Task) -> str:
    """The task's own, or else its tier's."""
    if task.runtime or _is_run_by_its_judge(task):
        return task.runtime or DEFAULT
    return tx.settings.tier_runtimes.get(task.tier, DEFAULT)


def of_run(tx: Transaction, run: Run) -> str:
    return run.runtime or tx.task(run).runtime or DEFAULT


def named(name: str) -> str | None:
    """As a job or a worker has it, for whom None is the usual one."""
    return None if name == DEFAULT else name


def how_to_provide(name: str) -> str:
    command = f"proctor runtime build {name}" + " REQUIREMENT..." * (name != STANDARD)
    return f"run `{command}` beside the workers (under Docker, give its image in PROCTOR_RUNTIME_IMAGES)"


def packages(tx: Transaction, task: Task, name: str) -> dict[str, str]:
    """With their versions. Empty if no worker says."""
    return _in_every_build(node.packages.get(name) for node in _workers_with(tx, task, name))


def gpu_packages(tx: Transaction, task: Task, name: str) -> dict[str, str]:
    """The same for GPU jobs, where they have an image of their own."""
    return _in_every_build(node.gpu_packages for node in _workers_with_gpu_image(tx, task, name))


def hashes(tx: Transaction, task: Task) -> list[str]:
    """Of all that a job of the task might run in, if it began now."""
    name = for_task(tx, task)
    found = (node.runtime_called(named(name)) for node in _workers_with(tx, task, name))
    return sorted({runtime.sha256 for runtime in found if runtime}.union(gpu_hashes(tx, task)))


def gpu_hashes(tx: Transaction, task: Task) -> list[str]:
    """Those of them that only GPU jobs get."""
    found = (node.gpu_runtime for node in _workers_with_gpu_image(tx, task, for_task(tx, task)))
    return sorted({runtime.sha256 for runtime in found if runtime})


def unreadable(tx: Transaction, task: Task) -> str | None:
    """What its jobs could not open, with the remedy. Until a worker has the runtime, nothing is known."""
    name = for_task(tx, task)
    held = packages(tx, task, name)
    found = list(readers.unreadable((file.path for file in task.data), held)) if held else []
    if not found:
        return None
    kinds = " or ".join(f"{kind.name}, such as {quoted(path)}" for kind, path in found)
    needed = " and ".join(dict.fromkeys(kind.usual_reader for kind, _ in found))
    return (
        f"its runtime {name} cannot open its {kinds}, for lack of {needed}; {_how_to_use_standard(task, name)}, "
        "or remove those files if no agent needs them"
    )


def lacking(tx: Transaction, task: Task, wanted: Iterable[str]) -> str | None:
    """Those of these packages that its runtime is known to lack, with the remedy."""
    name = for_task(tx, task)
    held = packages(tx, task, name)
    if missing := [each for each in wanted if held and each not in held]:
        return f"{', '.join(missing)}, which the runtime {name} lacks; {_how_to_use_standard(task, name)}"
    return None


def _how_to_use_standard(task: Task, name: str) -> str:
    choice = f'put `runtime = "{STANDARD}"` in task.toml'
    if not (task.runtime or _is_run_by_its_judge(task)):
        setting = f"set PROCTOR_TIER_RUNTIMES={task.tier}={STANDARD}"
        choice = f"{setting} or {choice}" if task.track == "offline" else setting
    return how_to_provide(STANDARD) + f" and {choice}" * (name != STANDARD)


def _in_every_build(reported: Iterable[dict[str, str] | None]) -> dict[str, str]:
    builds = [build for build in reported if build]
    return {
        key: value for build in builds[:1] for key, value in build.items() if all(key in b for b in builds)
    }


def _workers_with_gpu_image(tx: Transaction, task: Task, name: str) -> list[NodeReport]:
    """A named runtime serves GPU jobs too."""
    found = _workers_with(tx, task, name) if name == DEFAULT and task.budget.gpu_seconds else []
    return [node for node in found if node.gpu_runtime and node.gpu_runtime.sha256 != node.runtime.sha256]


def _is_run_by_its_judge(task: Task) -> bool:
    """Such a submission meets the grader's runtime, so its agent is not given packages that it would lack there."""
    return bool(task.grading and task.grading.player)


def _workers_with(tx: Transaction, task: Task, name: str) -> list[NodeReport]:
    """Those that serve. While none does, the one that was last heard from."""
    serving = sa.and_(Node.seen_at > tx.after(-SILENCE_SECONDS), ~Node.draining)
    rows = tx.session.execute(sa.select(Node.report, serving).order_by(Node.seen_at.desc()))
    known = [(NodeReport.model_validate(report), serves) for report, serves in rows]
    known = [
        (node, serves)
        for node, serves in known
        if task.tier in node.pools and node.runtime_called(named(name))
    ]
    return [node for node, serves in known if serves and not node.leaving] or [node for node, _ in known[:1]]
