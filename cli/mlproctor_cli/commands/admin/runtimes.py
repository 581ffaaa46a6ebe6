"""`proctor runtime`: the named runtimes of this machine and user."""

import dataclasses
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_sandbox.named_runtimes import Built

app = typer.Typer(no_args_is_help=True)

_Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help='The runtime\'s name, which a task asks for with `runtime = "NAME"`.'
    ),
]
_SHOWN_PACKAGES = 6


@app.command()
def build(
    name: _Name,
    requirements: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="REQUIREMENT...",
            help="Packages in pip's format, such as numpy==2.2.6. For python-ml, you can leave them out.",
        ),
    ] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option("--requirement", "-r", metavar="FILE", help="A requirements file. Can be repeated."),
    ] = None,
    allow_source: Annotated[
        bool,
        typer.Option(
            "--allow-source",
            help="Allow packages with no wheel to be built from source. Their build code runs outside the sandbox.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build or replace a runtime with pip, and test it. Running workers start using it without a restart."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from mlproctor_sandbox import named_runtimes

    built = named_runtimes.build(
        name, requirements or (), files=files or (), allow_source=allow_source, progress=complain
    )
    _report(built, as_json)


@app.command()
def adopt(
    name: _Name,
    python: Annotated[
        Path, typer.Argument(metavar="PYTHON", help="The Python of a virtual, conda or system environment.")
    ],
    only: Annotated[
        list[str] | None,
        typer.Option(
            "--only",
            metavar="PACKAGE",
            help="Include only this package and its dependencies. Can be repeated.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make or replace a runtime by copying an existing Python environment, and test it. This needs no network."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from mlproctor_sandbox import named_runtimes

    _report(named_runtimes.adopt(name, python, only=only or (), progress=complain), as_json)


@app.command("list")
def list_runtimes(as_json: AsJson = False) -> None:
    """List the runtimes that were built here. `proctor workers list --json` shows each worker's."""
    from mlproctor_sandbox import named_runtimes

    found = named_runtimes.listing()
    if as_json:
        print_json([dataclasses.asdict(each) for each in found])
    elif not found:
        say(
            "There is only the default runtime. `proctor runtime build python-ml` makes one for deep learning."
        )
    else:
        rows = []
        for each in found:
            pins = _pins(each.packages)
            more = f" and {len(pins) - _SHOWN_PACKAGES} more" if len(pins) > _SHOWN_PACKAGES else ""
            hashes = ", ".join(f"{sandbox} {sha256[:12]}" for sandbox, sha256 in each.sha256.items())
            rows.append([each.name, hashes or None, each.built_at, " ".join(pins[:_SHOWN_PACKAGES]) + more])
        print_table(["NAME", "SHA-256", "BUILT", "PACKAGES"], rows)


@app.command()
def remove(name: _Name, as_json: AsJson = False) -> None:
    """Remove a runtime. Running jobs can finish, but later jobs that need it end as `lost`."""
    from mlproctor_sandbox import named_runtimes

    named_runtimes.remove(name)
    if as_json:
        print_json({"removed": name})
    else:
        say(f"Removed the runtime {name}.")


def _report(built: "Built", as_json: bool) -> None:
    if built.editable_left_out:
        complain(
            f"warning: jobs do not get the editable installs {', '.join(built.editable_left_out)}; if they "
            "need one, install it without -e and adopt the environment again"
        )
    if built.missing_libraries:
        complain(
            f"warning: this machine lacks {', '.join(built.missing_libraries)}, so code that needs them will "
            "fail; if your jobs need them, install them and build again"
        )
    if as_json:
        print_json(dataclasses.asdict(built))
        return
    say(f"Built the runtime {built.name}, with Python {built.python} and {', '.join(_pins(built.packages))}.")
    for package, count in built.data_files_left_out.items():
        say(f"Data files of {package} left out: {count}")
    print_table(["SANDBOX", "SHA-256"], built.sha256.items())


def _pins(packages: dict[str, str]) -> list[str]:
    return [f"{package}=={version}" for package, version in packages.items()]
