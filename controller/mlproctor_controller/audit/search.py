"""Finding results by what they bind."""

import sqlalchemy as sa

from mlproctor._admin.audit import Search
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Evaluation, Experiment, Run, RunResult
from mlproctor_controller.storage.transaction import Transaction


def results(tx: Transaction, caller: Caller, search: Search) -> dict[int, bool]:
    """The indexes that match, one more than the limit if there are more, each with whether it still stands.

    A submission id or an artifact finds its run whichever evaluation it belongs to. A system finds its
    experiments' runs, and other runs by their `model`.
    """
    query = sa.select(RunResult.position, Run.result_position).join(Run)
    query = query.where(RunResult.position >= search.start, *run_lookup.visible_to(caller))
    for column, value in (
        (RunResult.run_id, search.run),
        (RunResult.snapshot_sha256, search.snapshot_sha256),
        (Run.task_id, search.task),
        (Run.experiment_id, search.experiment),
    ):
        if value:
            query = query.where(column == value)
    for field, value in (
        (Evaluation.submission_id, search.submission_id),
        (Evaluation.artifact_sha256, search.artifact_sha256),
    ):
        if value:
            query = query.where(Run.id.in_(sa.select(Evaluation.run_id).where(field == value)))
    if search.system:
        declared = sa.select(Experiment.id).where(Experiment.system_id == search.system)
        query = query.where(sa.or_(Run.experiment_id.in_(declared), Run.model == search.system))
    if search.since:
        query = query.where(RunResult.at >= search.since)
    if search.until:
        query = query.where(RunResult.at < search.until)
    rows = tx.session.execute(query.order_by(RunResult.position).limit(search.limit + 1))
    return {position: position == standing for position, standing in rows}
