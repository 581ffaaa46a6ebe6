"""Works through an experiment.

An external agent's command stays on this machine. The service keeps only a name and hashes, so it cannot make a
runner execute anything.
"""

from functools import partial

from mlproctor import operations as ops
from mlproctor._admin.experiments import Cell, ExperimentDetail, ExperimentState
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.pool import RESOLVED, AgentPool, PlannedRun
from mlproctor_runner.errors import RunnerError


def run(pool: AgentPool, experiment: str) -> tuple[ExperimentDetail, str | None]:
    """The experiment as it ends up, and why the work stopped short, if it did."""

    def look() -> ExperimentDetail:
        found = pool.client.experiments.read(experiment)
        if found.state is not ExperimentState.OPEN:
            raise RunnerError(f"{experiment} was {found.state} while it ran")
        return found

    def planned(cell: Cell) -> PlannedRun:
        # The model is named, so that the service refuses one other than the declared one.
        model = pool.supervisor.settings.model
        request = ops.Begin(task=cell.task, seed=cell.seed, model=model, experiment=experiment)
        return PlannedRun(_label(cell), partial(pool.supervisor.begin, request), cell.state)

    with alone(pool.supervisor.url, experiment):
        played = pool.play([planned(cell) for cell in look().cells], check=look)
        ended = look()
    return ended, played.shortfall([_label(cell) for cell in ended.cells if cell.state in RESOLVED])


def _label(cell: Cell) -> str:
    return f"{cell.task} seed {cell.seed}"
