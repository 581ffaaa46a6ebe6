"""`proctor run`: examine an agent that the service hosts, or a program on this machine."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.commands.run import hosting
from mlproctor_cli.commands.run.agent_options import AgentOptions, takes_agent
from mlproctor_cli.commands.run.supervising import reporting, supervising
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json

if TYPE_CHECKING:
    from mlproctor._admin.client import AdminClient
    from mlproctor._admin.launches import Launch
    from mlproctor.results import Result

app = typer.Typer()

_Ending = tuple["Result", str | None]
"""The result, and how the agent failed, if it did."""


@app.command()
@takes_agent
def run(
    task: Annotated[str, typer.Option(metavar="ID", help="The task's id, from `proctor task list`.")],
    agent: AgentOptions,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The run's seed, which jobs see as PROCTOR_SEED.")
    ] = 17,
    effort: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The model's reasoning effort. It is only recorded.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Examine one agent on one task, with live progress, and print the result. Only experiments are ranked."""
    from mlproctor_cli.output.result_text import print_result

    result, failure = _hosted(task, agent, seed, effort) or _external(task, agent, seed, effort)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_result(result)
    if failure:
        raise CommandError(f"the agent {failure}; its run was scored on what it had")


def _external(task: str, agent: AgentOptions, seed: int, effort: str | None) -> _Ending:
    from mlproctor import operations as ops
    from mlproctor._client import wire

    argv, settings = agent.resolve()
    model = settings.model or (agent.agent and f"mlproctor-{agent.agent}")
    request = wire.checked(ops.Begin, task=task, model=model, effort=effort, seed=seed)
    with supervising(argv, settings, "The agent has been stopped", unconfined=agent.unconfined) as supervisor:
        complain("This run is external: its agent runs on this machine, and the service does not meter it.")
        result, ended = supervisor.run_once(request)
    return result, str(ended) if ended and ended.code else None


def _hosted(task: str, agent: AgentOptions, seed: int, effort: str | None) -> _Ending | None:
    if not hosting.may_be_hosted(agent):
        return None

    import uuid

    from mlproctor.results import RunStatus
    from mlproctor_cli.commands.run import following
    from mlproctor_runner.agents.client import PatientClient

    with reporting("The agent has been stopped") as progress:
        if (found := _find(task, agent, progress)) is None:
            return None
        if found.hosting.model and not any(found.hosting.limits.model_dump().values()):
            progress("Warning: only the deadline limits what the model costs; set a limit with --max-cost")
        with connect(timeout=30) as admin, PatientClient(progress) as client:
            launch = admin.launches.create(
                task, found.hosting, seed=seed, effort=effort, request_id=uuid.uuid4().hex
            )
            try:
                result, job = following.follow(client, launch, progress)
            except KeyboardInterrupt:
                _cancel(admin, launch)
                raise
    # Most agents exit with an error when their budget is spent, and that is no failure if they were scored.
    return result, None if result.status is RunStatus.OK else following.failure(job)


def _find(task: str, agent: AgentOptions, progress: Callable[[str], None]) -> hosting.Hosted | None:
    from mlproctor import ProctorError, agents

    try:
        with connect() as admin:
            admin.ping()
    except ProctorError:
        if agent.agent in agents.NAMES:  # An external run reports a wrong option before a missing service.
            return None
        raise
    with connect() as admin:
        return hosting.hosted(admin, agent, progress, task=task)


def _cancel(admin: "AdminClient", launch: "Launch") -> None:
    """Nothing would follow it again, and its model calls cost money."""
    if begun := admin.launches.cancel(launch.id).run:
        admin.runs.cancel(begun)
