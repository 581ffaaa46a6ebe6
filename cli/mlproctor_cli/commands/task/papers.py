"""`proctor papers`: the collections in which tasks offer literature search."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_columns, print_json, print_table, say
from mlproctor_scoring.wording import counted

if TYPE_CHECKING:
    from mlproctor_catalog.papers.folder import Packed

app = typer.Typer(no_args_is_help=True)

_SECONDS_BETWEEN_LINES = 10


@app.command()
def add(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder of PDF, Markdown or text files.")
    ],
    name: Annotated[
        str | None, typer.Option(help="A name to show in `proctor papers list`. Default: the folder's name.")
    ] = None,
    index: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A table with the columns file, date and title. Default: DIR/index.csv."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show each paper's date and title, and install nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Install a folder of papers under its hash. Those with no readable text or no date are left out, and listed."""
    from mlproctor_catalog.format.files import file_sha256
    from mlproctor_cli.services.installation import install_papers

    with contextlib.ExitStack() as stack:
        admin = None if dry_run else stack.enter_context(connect())
        if admin:
            admin.ping()  # Reading can take minutes, so a wrong address or token is told first.
        file = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="mlproctor-papers-")), "collection"
        )
        packed = _pack(directory, index, file)
        sha256 = file_sha256(file)
        installed = admin and install_papers(admin, name or directory.resolve().name, file, sha256)
    if as_json:
        print_json({"sha256": sha256} | dict(installed or {}) | vars(packed))
        return
    tally = f"{counted(len(packed.included), 'paper')}, and {len(packed.left_out):,} left out"
    if installed:
        say(f"{installed.name} is installed: {tally}. A task asks for it with these lines in task.toml:")
        say(f'[literature]\ncollection = "{sha256}"\ncutoff = YYYY-MM-DD')
    else:
        columns = ("id", "date", "title")
        print_table(columns, ([paper[column] for column in columns] for paper in packed.included))
        say(f"Would install {tally}; hash {sha256}")


def _pack(directory: Path, index: Path | None, file: Path) -> "Packed":
    from mlproctor_catalog.papers.folder import pack

    said_at = time.monotonic()

    def progress(done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
            complain(f"Read {done:,} of {total:,} papers.")
            said_at = time.monotonic()

    packed = pack(directory, index, file, progress)
    for name, why in packed.left_out.items():
        complain(f"Left out {name}: {why}")
    if not packed.included:
        raise CommandError(f"{directory} holds no paper with readable text and a date; nothing was installed")
    return packed


@app.command("list")
def list_collections(as_json: AsJson = False) -> None:
    """List the collections, with the hashes by which tasks ask for them."""
    with connect() as admin:
        collections = admin.papers.all()
    if as_json:
        print_json(collections)
    else:
        print_columns(("name", "papers", "oldest", "newest", "sha256"), collections)
