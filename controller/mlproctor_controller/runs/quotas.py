"""Teams' quotas. A team's row is made by its first run or its first quota."""

import sqlalchemy as sa

from mlproctor._admin.pools import Quota, TeamStatus
from mlproctor.operations import JobState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Job, Run, Team
from mlproctor_controller.storage.transaction import Transaction


def find(tx: Transaction, name: str) -> Team:
    return tx.session.get_one(Team, name)


def enrol(tx: Transaction, name: str) -> Team:
    """The caller holds beginnings."""
    if (team := tx.session.get(Team, name)) is None:
        tx.add(team := Team(name=name))
    return team


def quota(tx: Transaction, name: str) -> Quota:
    team = find(tx, name)
    return Quota(
        live_runs=team.live_runs or tx.settings.team_live_runs,
        running_jobs=team.running_jobs or tx.settings.team_running_jobs,
    )


def set_quota(tx: Transaction, caller: Caller, name: str, wanted: Quota) -> TeamStatus:
    run_lookup.hold_beginnings(tx)
    team = enrol(tx, name)
    team.live_runs, team.running_jobs = wanted.live_runs, wanted.running_jobs
    log_entries.intervention(tx, caller.name, "set_quota", team=name, **wanted.model_dump())
    return _status(tx, name)


def listing(tx: Transaction) -> list[TeamStatus]:
    return [_status(tx, name) for name in tx.session.scalars(sa.select(Team.name).order_by(Team.name)).all()]


def require_room(tx: Transaction, name: str) -> None:
    enrol(tx, name)
    most = quota(tx, name).live_runs
    if most is not None and run_lookup.count_live(tx, Run.team == name) >= most:
        raise Refusal(
            Code.NO_CAPACITY,
            f"the team is at its quota of {most} live runs, so no clock was started; finish one first",
        )


def _status(tx: Transaction, name: str) -> TeamStatus:
    places = sa.func.count(Job.run_id.distinct())  # a run's overlapping jobs count once
    running = sa.select(places).where(Job.state == JobState.RUNNING, Job.team == name)
    return TeamStatus(
        team=name,
        quota=quota(tx, name),
        live_runs=run_lookup.count_live(tx, Run.team == name),
        running_jobs=tx.session.scalars(running).one(),
    )
