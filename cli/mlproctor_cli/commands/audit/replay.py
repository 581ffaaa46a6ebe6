"""`proctor replay` and `proctor audit lineage`."""

import contextlib
import re
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json

_EXIT_STATUS = {"same": 0, "different": 1, "undecided": 2}


def replay(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's id.")],
    sandbox: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The sandbox for the jobs: auto, bubblewrap, or none for trusted code."
        ),
    ] = "auto",
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Leave the replay's files in this new or empty folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Execute a run's jobs again on this machine, and say whether its artifacts come out the same.

    Exits with 0 if they do, 1 if one differs, and 2 if it cannot tell.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from mlproctor_cli.commands.audit import replay_text
    from mlproctor_controller import limits
    from mlproctor_sandbox.open import open_sandbox
    from mlproctor_workers.replay import machine
    from mlproctor_workers.replay import record as replay_record
    from mlproctor_workers.replay.engine import Replay
    from mlproctor_workers.replay.files import Store
    from mlproctor_workers.replay.workspace import Unreplayable
    from mlproctor_workers.workspace.staging import DamagedFile

    with connect() as admin:
        # The trajectory first: its refusals say best why a run cannot be replayed.
        document = admin.records.trajectory(run, limits.MANIFEST_BYTES)
        receipt = admin.audit.receipt(run)
        chosen = open_sandbox(sandbox)
        if "isolation" in chosen.unenforced:
            complain("warning: the run's code is about to run with no isolation, and with all of your rights")
        with _folder(keep) as folder:
            store = Store(folder / "files", lambda hashes: admin.records.files(run, hashes))
            try:
                record = replay_record.load(run, receipt, document, store)
                (folder / "trajectory.json").write_bytes(document)
                report = Replay(record, store, chosen, folder, machine.first_gpu(chosen, complain)).run(
                    lambda job: complain(f"Replaying job {job.number}: {replay_text.command(job.argv)}")
                )
            except (Unreplayable, DamagedFile) as fault:
                raise CommandError(f"{run} cannot be replayed: {fault}") from None
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        replay_text.print_report(report)
    raise typer.Exit(_EXIT_STATUS[report.verdict])


def lineage(
    sha256: Annotated[str, typer.Argument(metavar="SHA256", help="The artifact's hash.")],
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Look only in this run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what made an artifact, and the jobs and files that led to it."""
    from mlproctor_cli.commands.audit import replay_text

    if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise CommandError(
            f"{sha256[:80]!r} is not a SHA-256; give all 64 digits, as `sha256sum FILE` prints them"
        )
    with connect() as admin:
        answer = admin.records.lineage(sha256.lower(), run)
    if as_json:
        print_json(answer)
    else:
        replay_text.print_lineage(answer)


@contextlib.contextmanager
def _folder(keep: Path | None) -> Iterator[Path]:
    from mlproctor_workers.workspace import staging

    if keep is None:
        folder = Path(tempfile.mkdtemp(prefix="mlproctor-replay-"))
        try:
            yield folder
        finally:
            staging.remove(folder)
        return
    folder = keep.expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CommandError(f"{folder} is not an empty folder; give --keep a new one")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    yield folder
