"""Whether stopping the service would cost anyone time."""

import sqlalchemy as sa

from mlproctor.operations import RunState
from mlproctor_controller.lifecycle import hosted_experiments, launches
from mlproctor_controller.storage.tables import Experiment, ExperimentState, HostedExperiment, Launch, Run
from mlproctor_controller.storage.transaction import Transaction

_UNDER_WAY = (
    sa.select(Run.id).where(Run.state.in_((RunState.ACTIVE, RunState.FINALIZING))).limit(1),
    sa.select(Launch.id).where(launches.IS_WAITING).limit(1),
)
_OPEN = (
    sa.select(Experiment, HostedExperiment)
    .join(HostedExperiment, HostedExperiment.experiment_id == Experiment.id)
    .where(Experiment.state == ExperimentState.OPEN)
)


def is_idle(tx: Transaction) -> bool:
    return not any(tx.session.scalar(query) for query in _UNDER_WAY) and all(
        hosted_experiments.progress(tx, experiment, row).stuck
        for experiment, row in tx.session.execute(_OPEN).all()
    )
