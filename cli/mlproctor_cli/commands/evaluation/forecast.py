"""What experiments may cost, and what they can show, said before they are declared."""

from collections.abc import Iterator, Sequence

from mlproctor._admin.experiments import Declaration, Plan
from mlproctor._admin.hosting import Hosting, ModelLimits
from mlproctor._admin.tasks import TaskSummary
from mlproctor_scoring.audit.comparison import wins_needed
from mlproctor_scoring.audit.intervals import FEWEST_FLIPPED_TASKS
from mlproctor_scoring.wording import counted, dollars


def lines(
    declarations: Sequence[Declaration],
    plans: Sequence[Plan],
    tasks: Sequence[TaskSummary],
    given: ModelLimits,
) -> Iterator[str]:
    for declaration, plan in zip(declarations, plans, strict=True):
        size = f"{counted(plan.runs, 'run')}, with {_time(plan.wall_hours)} allowed in all"
        yield f"{declaration.system}: {size}. {_cost(declaration.hosting, plan, given)}"
    if len(plans) > 1 and all(plan.max_cost for plan in plans):
        yield f"Together they may cost at most {dollars(sum(plan.max_cost or 0 for plan in plans))}, before reruns."
    for warning in dict.fromkeys(warning for plan in plans for warning in plan.warnings):
        yield f"Warning: {warning}"
    yield _power(sum(task.snapshot_sha256 is not None for task in tasks), len(tasks))


def _time(in_hours: float) -> str:
    hours, minutes = divmod(max(1, round(in_hours * 60)), 60)
    return " ".join(f"{count:,} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)


def _cost(hosting: Hosting | None, plan: Plan, given: ModelLimits) -> str:
    if hosting is None or hosting.model is None:
        return "It calls no model, so it costs nothing."
    if plan.max_cost is None:
        if tokens := hosting.limits.max_tokens:
            most = counted(tokens * plan.runs, "token")
            usual = "" if given.max_tokens else " That is the default, which --max-tokens changes."
            return f"Its model has no known price. It may use at most {most}, before reruns.{usual}"
        return "There is NO LIMIT on what it may cost; --max-tokens sets one, and so does --max-cost with a price."
    told = (
        f"It may cost at most {dollars(plan.max_cost)}, or {dollars(plan.max_cost_with_reruns)} if every run "
        "had to be repeated after faults of the service."
    )
    if hosting.limits.max_cost != given.max_cost:
        told += (
            f" A run has the default limit of {dollars(hosting.limits.max_cost)}, which --max-cost changes."
        )
    return told


def _power(ranked: int, tasks: int) -> str:
    subject = counted(ranked, "task") + " with a board" * (ranked < tasks)
    if (wins := wins_needed(ranked)) is None:
        return (
            f"With {subject}, no comparison can show a difference, however large. That takes at least "
            f"{FEWEST_FLIPPED_TASKS} tasks, and more seeds do not help."
        )
    return (
        f"With {subject}, a comparison can show a difference, if one system wins {wins} by similar margins."
    )
