"""`proctor catalog`: the official track's tasks. No server is needed."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.commands.task.prepare import DEFAULT_STORE, StoreOption, open_platform
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_catalog.official.obstacles import Served

app = typer.Typer(no_args_is_help=True)


@app.command("list")
def list_tasks(as_json: AsJson = False) -> None:
    """List the 60 official tasks and what blocks each."""
    from mlproctor_catalog.official import BLOCKER_MEANINGS, official_tasks

    tasks = official_tasks()
    if as_json:
        print_json([task.model_dump(mode="json") for task in tasks])
        return
    print_table(
        ("id", "tier", "kind", "better", "blocked by"),
        ((task.id, task.tier, task.kind, task.metric_direction, ", ".join(task.blockers)) for task in tasks),
    )
    say()
    for blocker, meaning in BLOCKER_MEANINGS.items():
        say(f"{blocker}: {meaning}")
    say("`proctor catalog status` says where each stands on this machine and with your account.")
    say("With one id it also gives the task's hazards, which are known traps and need not block it.")


@app.command()
def status(
    what: Annotated[str, typer.Argument(metavar="[ID|TIER|all]", help="Which tasks.")] = "all",
    directory: StoreOption = DEFAULT_STORE,
    offline: Annotated[bool, typer.Option("--offline", help="Do not contact Kaggle or the service.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what blocks each official task now, and what to do. Asks Kaggle and the service where it can."""
    from mlproctor_catalog.builders.kaggle.status import status as status_of
    from mlproctor_catalog.builders.kaggle.steps import NO_CREDENTIALS, select
    from mlproctor_catalog.builders.kaggle.store import CompetitionStore

    store, tasks = CompetitionStore(directory), select(what)
    platform = "--offline was given" if offline else open_platform(tries=3) or NO_CREDENTIALS
    installed = "--offline was given" if offline else _installed()
    found = [status_of(store, task, platform, installed) for task in tasks]
    if as_json:
        print_json([each.model_dump(mode="json") for each in found])
        return
    rows = []
    for each in found:
        blocked = ", ".join(dict.fromkeys(block.code for block in each.blockers))
        rows.append(
            (each.id, each.tier, each.kind, each.task, blocked or ("?" if each.not_asked else "nothing"))
        )
    print_table(("id", "tier", "kind", "agents' id", "blocked by"), rows)
    # What many tasks need alike is said once.
    alike: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for each in found:
        for block in each.blockers:
            alike.setdefault((block.code, block.action.replace(each.id, "ID")), []).append(
                (each.id, block.action)
            )
    say()
    for (code, general), ((slug, exact), *others) in sorted(alike.items()):
        say(f"{code} ({len(others) + 1} tasks): {general}" if others else f"{code} ({slug}): {exact}")
    if len(tasks) == 1:
        for line in (*(f"{code}: {meaning}" for code, meaning in found[0].hazards.items()), *tasks[0].notes):
            say(f"hazard  {line}")
    say()
    for reason, times in Counter(reason for each in found for reason in each.not_asked).items():
        say(f"For {times} of {len(found)}, {reason}.")
    say(
        f"{sum(not each.blockers and not each.not_asked for each in found)} of {len(found)} are known to be ready."
    )


def _installed() -> "dict[str, Served] | str":
    """The service's official tasks by competition, or why they are not known."""
    if not (os.environ.get("PROCTOR_URL") and os.environ.get("PROCTOR_TOKEN")):
        return "PROCTOR_URL and PROCTOR_TOKEN are not both set"

    from mlproctor import ProctorError
    from mlproctor_catalog.official.obstacles import Served

    try:
        with connect(timeout=20) as admin:
            return {each.competition: Served.model_validate(dict(each)) for each in admin.tasks.official()}
    except ProctorError as error:
        return str(error)


@app.command()
def validate(
    file: Annotated[Path, typer.Argument(help="A catalog in Simreal-MLBench's format.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Has no effect, because the output is always JSON.")
    ] = False,
) -> None:
    """Check a catalog's structure. Exits 2 if it is not valid."""
    from mlproctor_catalog.official import validate_catalog
    from mlproctor_scoring.documents import read_json

    report = validate_catalog(read_json(file))
    print_json(report.model_dump(mode="json"))
    for error in report.errors:
        complain(f"{file}: {error}")
    if not report.valid:
        raise typer.Exit(2)
