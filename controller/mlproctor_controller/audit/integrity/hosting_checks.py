"""Hosted runs and experiments: their agents, limits and launches, against what the log says of them."""

import sqlalchemy as sa

from mlproctor._admin.launches import LaunchState
from mlproctor_controller.agents import registry as agent_registry
from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.experiments import declarations
from mlproctor_controller.jobs import agent_jobs
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.models import prices
from mlproctor_controller.models import registry as model_registry
from mlproctor_controller.results import compute
from mlproctor_controller.schemas.worker import HostedAgent
from mlproctor_controller.storage.tables import AgentVersion, Experiment, HostedRun, Launch, Run, TaskVersion
from mlproctor_controller.storage.tables.models import Meter, Model
from mlproctor_controller.storage.transaction import Transaction

_ENDINGS = ("cancel_run", "finish_run")


def check(tx: Transaction, findings: Findings) -> None:
    for experiment in tx.session.scalars(sa.select(Experiment)).all():
        with findings.about(subject := f"experiment {experiment.id}"):
            agent = declarations.hosted_agent(tx, experiment)
            findings.compare(
                subject,
                {"hosting": agent and declarations.logged_hosting(agent)},
                {"hosting": declarations.declared(tx, experiment).hosting},
            )
            if agent:
                _check_version(tx, findings, subject, agent)
    for row in tx.session.scalars(sa.select(HostedRun)).all():
        with findings.about(subject := f"run {row.run_id}"):
            run, agent = tx.session.get_one(Run, row.run_id), HostedAgent.model_validate(row.agent)
            ended = any(entry["action"] in _ENDINGS for _, entry in log_entries.interventions(tx, run.id))
            findings.compare(
                subject,
                {"agent": agent.sha256, "model": agent.model, "ended from outside": row.touched_from_outside},
                {"agent": run.agent_sha256, "model": run.model, "ended from outside": ended},
            )
            if (result := compute.current(tx, run)) and result.agent:  # Its entry leaves out an absent image.
                findings.compare(subject, {"image": row.image_sha256}, {"image": result.agent.image_sha256})
            if row.restarts != (restarts := len(agent_jobs.of_run(tx, run.id)) - 1):
                findings.add(subject, f"it counts {row.restarts} restarts, and its jobs show {restarts}")
            _check_version(tx, findings, subject, agent)
            _check_launch(tx, findings, subject, run, agent)
            if agent.model is not None:
                _check_meter(tx, findings, subject, run, agent)
    stray = sa.select(Launch.id).where(
        Launch.run_id.not_in(sa.select(HostedRun.run_id)) & Launch.run_id.is_not(None)
        | (Launch.state == LaunchState.BEGUN) & Launch.run_id.is_(None)
    )
    for launch_id in tx.session.scalars(stray):
        findings.add(f"launch {launch_id}", "it is said to have begun a hosted run, and there is none")


def _check_version(tx: Transaction, findings: Findings, subject: str, agent: HostedAgent) -> None:
    version = tx.session.get_one(AgentVersion, agent.sha256)
    if (agent.spec, agent.manifest_sha256) != (agent_registry.spec(version), version.manifest_sha256):
        findings.add(subject, "its agent is not the one that is stored under that hash")
    model = tx.session.get_one(Model, agent.model_id) if agent.model_id else None
    if (agent.model, agent.model_apis) != ((model.name, model_registry.apis(model)) if model else (None, [])):
        findings.add(subject, "its model is not the one that was added under that name")


def _check_launch(tx: Transaction, findings: Findings, subject: str, run: Run, agent: HostedAgent) -> None:
    """A task may have got a new version while the launch waited."""
    launch = tx.session.scalar(sa.select(Launch).where(Launch.run_id == run.id))
    if launch is None:
        findings.add(subject, "it is hosted, and has no launch")
        return
    same = ("team", "task_id", "seed", "experiment_id", "purpose", "suite_id")
    # In an experiment, a launch with no effort of its own gets the profile's.
    effort = run.effort if run.experiment_id and not launch.effort else launch.effort
    findings.compare(
        f"{subject}, launch",
        {name: getattr(launch, name) for name in (*same, "state", "refusal")}
        | {
            "effort": effort,
            "task": tx.session.get_one(TaskVersion, launch.task_sha256).task_id,
            "agent": HostedAgent.model_validate(launch.agent),
        },
        {name: getattr(run, name) for name in same}
        | {"state": LaunchState.BEGUN, "effort": run.effort, "task": run.task_id, "agent": agent},
    )


def _check_meter(tx: Transaction, findings: Findings, subject: str, run: Run, agent: HostedAgent) -> None:
    """The checks of its run hold the agent's limits to the logged `begin`."""
    if (meter := tx.session.get(Meter, run.id)) is None:
        findings.add(subject, "it has a model, and no meter")
        return
    limits = agent.limits
    findings.compare(
        f"{subject}, meter",
        {"max_cost": meter.max_cost, "max_tokens": meter.max_tokens, "max_steps": meter.max_steps},
        limits.model_dump()
        | {"max_cost": None if limits.max_cost is None else prices.from_dollars(limits.max_cost)},
    )
