"""Keeping a user's own agent or proposer from the labels on this machine."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.terminal import complain

if TYPE_CHECKING:
    from mlproctor_runner.agents.confinement import Confinement


def confinement_for(argv: list[str], kit: Path | None = None, *, unconfined: bool) -> "Confinement | None":
    """It is tested first, since a run cannot be taken back. The reference agents run only our code, and need none."""
    from mlproctor_cli.services import user_state
    from mlproctor_cli.services.labels.search import Search
    from mlproctor_runner.agents import command, process
    from mlproctor_runner.agents.confinement import Confinement
    from mlproctor_runner.errors import RunnerError

    if command.is_bundled(argv):
        return None
    if unconfined:
        complain(
            "Warning: your program is not confined, so it can read this machine's labels and your token."
        )
        return None
    own = [Path(shutil.which(argv[0]) or argv[0]), *command.scripts(argv)]
    search = Search([*(path.parent for path in own), *filter(None, [kit])])
    with contextlib.suppress(OSError):  # only what exists can be hidden
        user_state.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        if (bubblewrap := shutil.which("bwrap")) is None:
            raise RunnerError("bubblewrap, which needs Linux, is not installed")
        confinement = Confinement(bubblewrap, lambda: [*search.places(), user_state.folder()])
        _require_visible([Path.cwd(), *own[:2]], confinement.covered())
        process.stop(process.Program(["/bin/sh", "-c", ":"], os.environ, complain, confinement))
    except RunnerError as cause:
        if places := search.places():
            raise CommandError(
                f"your program cannot be confined here, because {cause}, and it could read the labels in "
                f"{min(places)}. Get bubblewrap working or, if you trust the program, add --unconfined"
            ) from None
        complain(f"Warning: your program is not confined, because {cause}. No labels are known to be here.")
        return None
    return confinement


def _require_visible(needed: list[Path], covered: list[Path]) -> None:
    for path in needed:
        if folder := next((each for each in covered if path.resolve().is_relative_to(each)), None):
            raise CommandError(f"{path} lies in {folder}, which is hidden from your program; move it out")
