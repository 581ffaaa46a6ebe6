"""`proctor task add`, `list`, `report` and `grant`: the task commands that talk to a service."""

import time
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.commands.task.author import JudgeSandbox, admit_and_print, print_probes, report_json, tally
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_catalog.format.admission_report import Admission

app = typer.Typer(no_args_is_help=True)


@app.command()
def add(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="A folder that holds task.toml, or a folder of such folders."),
    ],
    sandbox: JudgeSandbox = None,
    as_json: AsJson = False,
) -> None:
    """Check task folders and install them. Runs that have begun keep the version that they have."""
    from mlproctor_cli.services.installation import install, task_folders

    folders = [folder for directory in directories for folder in task_folders(directory)]
    alone = folders == directories[:1]
    documents, refused = [], False
    for folder in folders:
        report = admit_and_print(folder, sandbox)
        if not report.admitted or report.folder is None:
            complain("Nothing was installed." if alone else f"{folder} was not installed.")
            if (folder / "task.toml").exists():
                log_refusal(report.admission)
            documents.append(report_json(report))
            refused = True
            continue
        with connect() as admin:
            installed = install(admin, report.folder)
        documents.append(dict(installed) | {"admission": report.admission.model_dump(mode="json")})
        if not as_json:
            done = "is installed" if installed.changed else "was installed already"
            say(f"{installed.id} {done}; hash {installed.task_sha256}")
            say(tally(report.admission))
    if as_json:
        print_json(documents[0] if alone else documents)
    if refused:
        raise typer.Exit(1)


def log_refusal(admission: "Admission") -> None:
    """The folder is at fault whether or not a service hears of it."""
    from mlproctor import ProctorError

    try:
        with connect(timeout=30) as admin:
            logged = admin.tasks.log_refusal(admission)
    except ProctorError as error:
        complain(f"The refusal was not logged: {error}")
        return
    suspension = " This version is already installed, so no new run of it can begin." * logged.suspends
    complain(f"The refusal is entry {logged.log_index} of the log.{suspension}")


@app.command("report")
def show_report(
    task: Annotated[str, typer.Argument(metavar="ID", help="A task that was added or refused.")],
    as_json: AsJson = False,
) -> None:
    """Show a task's latest admission report from the log; with --json, all of them."""
    from mlproctor_catalog.format.admission_report import LoggedAdmission

    with connect() as admin:
        logged = admin.tasks.admissions(LoggedAdmission, task)
    if not logged:
        raise CommandError(f"the log has no admission report of {task}; `proctor task list` shows the tasks")
    if as_json:
        print_json(logged)
        return
    latest = logged[-1]
    admission = latest.admission
    print_probes(admission)
    for kind, lines in (("warning", admission.warnings), ("problem", admission.problems)):
        for line in lines:
            say(f"{kind}: {line}")
    verdict = "admitted" if admission.admitted else "refused"
    say(f"{task} was {verdict} at {latest.at}, added by {latest.by} (log entry {latest.log_index}).")


@app.command()
def add_starters(
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the service to start.")
    ] = 300,
    unless_revoked: Annotated[
        bool,
        typer.Option(
            "--unless-revoked",
            help="Succeed with a note if the token was revoked. This is meant for a deployment's setup job.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Install the starter tasks that the service has never had, as `proctor serve` does by itself."""
    from mlproctor import Refused, Unreachable
    from mlproctor._admin.tasks import GraderError
    from mlproctor_catalog.builders.starter import STARTER_TASKS
    from mlproctor_cli.services.installation import install_starter

    give_up, added = time.monotonic() + wait, []
    with connect() as admin:
        while True:
            try:
                known = admin.tasks.ever_installed()
                for task in STARTER_TASKS:
                    if task not in known:
                        install_starter(admin, task)
                        added.append(task)
                break
            except (Unreachable, Refused, GraderError, CommandError) as error:
                if isinstance(error, Refused) and error.status == 401 and "was revoked" in error.message:
                    if not unless_revoked:
                        raise
                    complain(
                        "note: the token was revoked; to add starter tasks, run this command with another token"
                    )
                    if as_json:
                        print_json(added)
                    return
                # The first tokens are stored just after the schema, so any other 401 may pass.
                if time.monotonic() > give_up or (isinstance(error, Refused) and error.status in (400, 403)):
                    raise
                time.sleep(1)
    if as_json:
        print_json(added)
    else:
        say(f"Installed {', '.join(added)}." if added else "Every starter task was installed before.")


@app.command("list")
def list_tasks(as_json: AsJson = False) -> None:
    """List the tasks that you can run."""
    with connect() as admin:
        tasks = admin.tasks.all()
    if as_json:
        print_json(tasks)
    else:
        columns = ("id", "tier", "track", "kind", "metric", "direction")
        rows = (
            [*attrgetter(*columns)(task), "yes" if task.snapshot_sha256 else "none", task.wall_seconds]
            for task in tasks
        )
        print_table((*columns, "board", "wall_seconds"), rows)
        if retired := [task.id for task in tasks if task.retired]:
            say(f"Retired, so that no new run counts: {', '.join(retired)}")


@app.command()
def grant(
    task: Annotated[str, typer.Argument(metavar="ID", help="An official task.")],
    team: Annotated[str, typer.Option(help="The name on the team's tokens.")],
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the grant back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let a team begin runs of an official task."""
    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.tasks import OfficialGrant

    with connect() as admin:
        granted = admin.tasks.grant(task, unchecked(OfficialGrant, team=team, allowed=not revoke))
    if as_json:
        print_json(granted)
    else:
        say(f"{team} may {'no longer ' if revoke else ''}begin {task}.")
