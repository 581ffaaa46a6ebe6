"""`proctor workers` and `proctor team`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.pools import NodeView, TeamStatus


workers = typer.Typer(no_args_is_help=True)
team = typer.Typer(no_args_is_help=True)

_Worker = Annotated[
    str, typer.Argument(metavar="NAME", help="The worker's name, from `proctor workers list`.")
]


@workers.command("list")
def list_workers(as_json: AsJson = False) -> None:
    """List workers with their slots, named runtimes, GPUs and running jobs."""
    with connect() as admin:
        _show_workers(admin.pools.workers(), as_json)


@workers.command()
def drain(name: _Worker, as_json: AsJson = False) -> None:
    """Let a worker finish its jobs and take no more. It is safe to stop once it is `drained`."""
    _set_draining(name, as_json, draining=True)


@workers.command()
def resume(name: _Worker, as_json: AsJson = False) -> None:
    """Put a drained worker back to work."""
    _set_draining(name, as_json, draining=False)


@team.command("list")
def list_teams(as_json: AsJson = False) -> None:
    """List teams with their quotas, live runs and running jobs."""
    with connect() as admin:
        _show_teams(admin.pools.teams(), as_json)


@team.command()
def quota(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name on the team's tokens.")],
    live_runs: Annotated[
        int | None, typer.Option(help="The most runs that the team may have live at once.")
    ] = None,
    running_jobs: Annotated[
        int | None,
        typer.Option(
            help="The most jobs that the team may have running at once. A run's overlapping jobs count as one."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replace a team's quota. A limit that you leave out returns to the service's default."""
    from mlproctor._admin.pools import Quota
    from mlproctor._admin.resource import unchecked

    with connect() as admin:
        set_to = admin.pools.set_quota(name, unchecked(Quota, live_runs=live_runs, running_jobs=running_jobs))
        if not any(each.role == "team" and each.name == name for each in admin.tokens.all()):
            complain(f"warning: no team's token has the name {name!r} yet; `proctor token list` shows them")
    _show_teams(set_to, as_json)


def _set_draining(name: str, as_json: bool, *, draining: bool) -> None:
    with connect() as admin:
        _show_workers(admin.pools.drain(name, draining=draining), as_json)


def _show_workers(answer: "NodeView | list[NodeView]", as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    nodes = answer if isinstance(answer, list) else [answer]
    rows = (
        (
            each.name,
            f"{each.state}: {each.trouble}" if each.state == "unwell" else each.state,
            ",".join(each.pools),
            f"{each.running_jobs}/{each.slots}",
            each.sandbox,
            ",".join(runtime.name for runtime in each.runtimes) or None,
            ", ".join(f"{gpu.model} ({gpu.memory_mib} MiB)" for gpu in each.gpus) or None,
        )
        for each in nodes
    )
    print_table(("name", "state", "pools", "jobs", "sandbox", "runtimes", "gpus"), rows)
    failures = [
        (each.name, f"{failed.gpu.model}, {failed.gpu.uuid}" if failed.gpu else "all", failed.cause)
        for each in nodes
        for failed in each.failed_gpus
    ]
    if failures:
        say()
        print_table(("name", "gpu not offered", "cause"), failures)


def _show_teams(answer: "TeamStatus | list[TeamStatus]", as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    rows = (
        (
            each.team,
            f"{each.live_runs}/{each.quota.live_runs or 'any'}",
            f"{each.running_jobs}/{each.quota.running_jobs or 'any'}",
        )
        for each in (answer if isinstance(answer, list) else [answer])
    )
    print_table(("team", "live runs", "running jobs"), rows)
