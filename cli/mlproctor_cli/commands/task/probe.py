"""`proctor task probe`: admission's attacks that spend a platform's quota."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.task.author import print_findings, print_probes, report_json
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, say

if TYPE_CHECKING:
    from collections.abc import Sequence

    from mlproctor_catalog.admission.probes.official import QuotaProbe
    from mlproctor_catalog.format.folder import TaskFolder

app = typer.Typer()


@app.command()
def probe(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="An official task's folder.")],
    run: Annotated[
        bool, typer.Option("--run", help="Send the probes. Without this, they are only shown.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Send at most this many probes, to leave quota for runs."),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for each probe's score.")
    ] = 1800,
    as_json: AsJson = False,
) -> None:
    """Show or send an official task's probes: admission checks that use the platform's submission quota.

    Exits 1 if the task is not admitted.
    """
    from mlproctor_catalog.admission.admit import admit
    from mlproctor_scoring.spec import Track

    report = admit(directory)
    if run and report.admitted and report.folder and report.unsettled:
        _send(report.folder, report.unsettled[:limit], wait)
        report = admit(directory)
    if report.folder and report.folder.task.track is Track.OFFLINE:
        raise CommandError("an offline task's probes are all free; `proctor task check` runs them")
    print_findings(report)
    if as_json:
        print_json(report_json(report))
    else:
        print_probes(report.admission)
    if not report.admitted:
        complain(
            "No further probe is sent. If the task is installed, `proctor task add` stops new runs of it."
        )
        raise typer.Exit(1)
    if not as_json:
        say(
            "Give --run to send them. Each uses one submission, and those that have already run are skipped."
            if report.unsettled
            else "Every probe has run. `proctor task add` logs the full report."
        )


def _send(folder: "TaskFolder", probes: "Sequence[QuotaProbe]", seconds: float) -> None:
    """Stops at the first bypass, which decides the matter, and when the day's quota is spent."""
    from mlproctor_broker.platforms.kaggle.connection import Connection
    from mlproctor_broker.platforms.kaggle.errors import QuotaSpent
    from mlproctor_broker.platforms.kaggle.probes import Prober
    from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
    from mlproctor_catalog.admission.probes import ledger
    from mlproctor_catalog.admission.probes.official import outcome_of
    from mlproctor_catalog.format.admission_report import ProbeStatus
    from mlproctor_cli.services.process import load
    from mlproctor_scoring.snapshot import Snapshot

    if (folder.task.source.platform or "").lower() != "kaggle":
        raise CommandError(f"mlproctor cannot send probes to the platform {folder.task.source.platform!r}")
    prober = Prober(Connection(load(KaggleSettings)), folder, seconds)
    board = Snapshot.parse(folder.task.snapshot or {})
    with ledger.held(folder.root):
        for number, each in enumerate(probes, 1):
            complain(f"probe {number} of {len(probes)}: {each.name}")
            try:
                settled = prober.settle(each)
            except QuotaSpent as spent:
                complain(f"Stopped: {spent}.")
                return
            if outcome_of(board, each.group, each.name, settled).outcome is ProbeStatus.BYPASS:
                return
