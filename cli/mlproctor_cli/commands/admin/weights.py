"""`proctor weights`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.weights import WeightSet

app = typer.Typer(no_args_is_help=True)


@app.command()
def add(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A Hugging Face model, such as timm/resnet18.a1_in1k, or a folder."
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The name of its folder in /models. Default: the last part of SOURCE.",
        ),
    ] = None,
    revision: Annotated[
        str | None,
        typer.Option(metavar="COMMIT", help="A commit, tag or branch on Hugging Face. Default: main."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Store a pretrained model, which the jobs of new runs can then load offline."""
    from mlproctor._admin.tasks import UploadRequest
    from mlproctor._admin.weights import MODEL_NAME
    from mlproctor_catalog.files.progress import size_text
    from mlproctor_cli.output.progress import showing_progress
    from mlproctor_cli.services.weights import sources, upload

    is_here = os.path.exists(source)
    if is_here and revision:
        raise CommandError(f"{source} is a local folder, and --revision is only for a model on Hugging Face")
    if is_here and name is None:
        name = os.path.basename(os.path.abspath(source))
    if name is not None and not re.fullmatch(MODEL_NAME, name):
        raise CommandError(
            f"{name!r} is not a valid name for a model; give --name NAME or OWNER/NAME, using letters, digits, "
            "'.', '_' and '-'"
        )
    with connect() as admin, showing_progress(name or source) as progress:
        # Anyone but an operator is refused here, before the download.
        admin.tasks.plan_upload(UploadRequest(files=[]))
        if is_here:
            model = sources.from_folder(Path(source), str(name))
        else:
            from mlproctor_cli.services.weights import hub

            model = hub.download(source, name, revision, progress)
        change = upload.add(admin, model, progress)
    if as_json:
        print_json(change)
        return
    added = next(each for each in change.models if each.name == model.name)
    verb = "Added" if change.changed else "Already there:"
    say(
        f"{verb} /models/{added.name} ({size_text(added.bytes)}), which loads as {' or '.join(added.hub_names)}."
    )
    _say_set(change)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the pretrained models that new runs get."""
    with connect() as admin:
        current = admin.weights.current()
    if as_json:
        print_json(current)
        return
    if current.models:
        rows = (
            (
                each.name,
                each.hub_names[0],
                each.revision and each.revision[:12],
                each.files,
                each.bytes,
                each.sha256[:12],
            )
            for each in current.models
        )
        print_table(("name", "loads_as", "revision", "files", "bytes", "sha256"), rows)
    _say_set(current)


@app.command()
def remove(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The pretrained model's name, from `proctor weights list`.")
    ],
    as_json: AsJson = False,
) -> None:
    """Stop giving a pretrained model to new runs. Its files stay until the runs that had it are pruned."""
    with connect() as admin:
        change = admin.weights.remove(name)
    if as_json:
        print_json(change)
        return
    say(f"Removed {name}. Runs and experiments that began with it keep it.")
    _say_set(change)


def _say_set(current: "WeightSet") -> None:
    say(
        f"New runs get the set of weights {current.sha256}."
        if current.sha256
        else "New runs get no pretrained weights."
    )
