"""`proctor task generate` and `families`: fresh tasks from a secret. No server is needed."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from mlproctor_catalog.builders.generate import SKILLS, Size
from mlproctor_cli.commands.connection import embedded_home
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say
from mlproctor_scoring.wording import counted

app = typer.Typer()


@app.command()
def generate(
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many tasks to make.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write the tasks, each in its own folder.")
    ],
    family: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Make tasks of this family only. Default: every family in turn."),
    ] = None,
    size: Annotated[Size, typer.Option(help="A full task has ten times the rows.")] = Size.MICRO,
    secret_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A file with the secret. The same secret gives the same tasks. By default, a new one is drawn.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Generate fresh tasks from a secret, with labels that no model has seen. Each has passed admission."""
    from mlproctor_catalog.builders.generate import secret
    from mlproctor_cli.services.labels import notes

    chosen = list(dict.fromkeys(name.strip().lower() for name in family or SKILLS))
    if unknown := [name for name in chosen if name not in SKILLS]:
        raise CommandError(f"there is no family {unknown[0]!r}; choose from {', '.join(SKILLS)}")
    if out.exists() and not out.is_dir():
        raise CommandError(f"{out} is not a folder; choose another --out")
    if secret_file is None:
        # No sandbox shows the service's home. The tasks' own folder would not do, since it gets copied about.
        secret_file = secret.create(embedded_home() / "task-secrets")
        notes.add(notes.LABELS, secret_file.parent)  # so that a running agent sees no later secret either
        complain(f"Drew a new secret. To make these tasks again, or more: --secret-file {secret_file}")
    if len(content := secret.read(secret_file)) < secret.SAFE_BYTES:
        complain(
            f"warning: the secret has under {secret.SAFE_BYTES} bytes; whoever guesses it has the labels"
        )
    if secret_file.is_file():  # not a pipe
        notes.add(notes.LABELS, secret_file)

    from mlproctor_catalog.builders.generate import making

    rows: list[dict[str, object]] = []
    for made in making.generate(secret.key(content), out, count, chosen, size):
        notes.add_task(made.path)
        state = "kept" if made.kept else "made"
        complain(f"[{len(rows) + 1}/{count}] {state} {made.path}")
        for problems in made.record.refused_draws:
            complain(
                f"warning: {made.record.id} was generated again, because it failed admission: {'; '.join(problems)}"
            )
        place = {
            "state": state,
            "path": str(made.path.absolute()),
            "secret_file": str(secret_file.absolute()),
        }
        rows.append(made.record.model_dump(mode="json") | place)
    if as_json:
        print_json(rows)
        return
    columns = ("id", "family", "metric", "constant", "best_system", "best_possible", "systems")
    print_table(columns, ([row[column] for column in columns] for row in rows))
    install = shlex.join(["proctor", "task", "add", str(out)])
    say(
        f"\nAdmitted {counted(count, 'task')}. Install with `{install}`, or give the folder to `proctor eval --task`."
    )


@app.command()
def families(as_json: AsJson = False) -> None:
    """List the families of generated tasks, and the skill that each tests."""
    if as_json:
        print_json([{"name": name, "skill": skill} for name, skill in SKILLS.items()])
    else:
        print_table(("family", "skill"), SKILLS.items())
