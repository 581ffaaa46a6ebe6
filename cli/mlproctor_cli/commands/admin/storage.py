"""Commands that work on the service's storage itself: an embedded home, or a cluster's database and blob store."""

from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.output.options import AsJson, duration
from mlproctor_cli.output.terminal import complain, print_json, say
from mlproctor_cli.services.labels import notes as label_notes

_Home = Annotated[
    Path | None,
    typer.Option(
        help="The home folder of an embedded service. For a cluster, set PROCTOR_DATABASE_URL and PROCTOR_BLOB_URL."
    ),
]


def gc(
    older_than: Annotated[
        str, typer.Option(metavar="TIME", help="Remove only what is older than this, such as 90m, 12h or 7d.")
    ] = "24h",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be removed, and change nothing.")
    ] = False,
    home: _Home = None,
    as_json: AsJson = False,
) -> None:
    """Remove stored files that nothing refers to. The service may be running."""
    from mlproctor_cli.services import storage
    from mlproctor_controller.maintenance import gc as garbage

    age = duration(older_than)
    with storage.existing(storage.chosen_home(home)) as controller:
        done = garbage.collect(controller, age, dry_run=dry_run)
    if as_json:
        print_json(done.model_dump())
        return
    say(f"{'Would set' if dry_run else 'Set'} aside: blobs {done.set_aside} ({done.set_aside_bytes} bytes).")
    say(
        f"{'Would remove' if dry_run else 'Removed'}: blobs {done.removed} ({done.removed_bytes} bytes), "
        f"unfinished uploads {done.uploads}, run tokens {done.tokens}, cached checks {done.checks}."
    )
    if done.set_aside or done.waiting:
        say(
            "A blob is removed by the first garbage collection that runs an hour or more after it was set aside."
        )


def backup(
    destination: Annotated[
        Path,
        typer.Argument(
            metavar="DEST", help="A new or empty folder, or an earlier backup to bring up to date."
        ),
    ],
    home: _Home = None,
    grader: Annotated[
        Path | None, typer.Option(help="Also back up this grader's folder, which holds the labels.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy the database and its blobs to a folder. The service may be running."""
    from mlproctor_cli.services import storage
    from mlproctor_controller.maintenance import backups

    embedded = storage.chosen_home(home)
    label_notes.add(label_notes.HOMES, destination)
    with storage.existing(embedded) as controller:
        made, copied = backups.make(controller, destination, storage.extras_to_take(embedded, grader))
    if as_json:
        print_json(made.summary() | {"copied_bytes": copied})
    else:
        say(f"Backed up to {destination}: {made.describe()}. Copied {copied} bytes of blobs.")
    if grader is None:
        complain(
            "note: the labels are not in this backup; to include them, name the grader's folder with --grader"
        )


def restore(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A folder that `proctor backup` made.")],
    home: _Home = None,
    grader: Annotated[
        Path | None,
        typer.Option(
            help="A new or empty folder for the grader's files. With --home, the default is inside that folder."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Restore a backup into empty storage. Start the service afterwards."""
    from mlproctor_cli.services import storage
    from mlproctor_controller.maintenance import backups

    embedded = storage.chosen_home(home)
    manifest = backups.open_backup(source)
    extras = storage.extras_to_place(manifest, embedded, grader)
    with storage.empty(embedded, grader) as controller:
        backups.restore(controller, source, manifest, extras)
        notes = storage.notes(controller, source, extras)
    if as_json:
        print_json(manifest.summary())
    else:
        say(f"Restored the backup of {manifest.made_at:%Y-%m-%d %H:%M:%S} UTC: {manifest.describe()}.")
    for note in notes:
        complain(f"note: {note}")
