"""`[grading]` in task.toml, and the one archive in which `private/grader/` travels to the grader."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictInt, field_validator, model_validator

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.frozen import Frozen

FOLDER = "private/grader"
PLAYER_FILES = "player"
"""The one part of the folder that submitted code can read."""
STARTER = "starter"
"""A submission that is known to work, unpacked."""
UNISOLATED = "graded without isolation, so the submission could have read the labels"
"""Among the `repairs` of every verdict that was reached under `--sandbox none`."""
NO_ROOM = "the submission needs more room than the grader's disk has; submit a smaller one"

_NONSENSE = b"nonsense = 'a,b,c'\n"  # Also Python, so it gets as far as the judge's first call.
_Seconds = Annotated[float, Field(gt=0, le=24 * 3600, strict=True)]
_Mib = Annotated[StrictInt, Field(ge=1, le=4096 * 1024)]


class Allowance(Frozen):
    """What one side of a grading runs in."""

    runtime: Annotated[str, Field(min_length=1, max_length=128)] | None = None
    seconds: _Seconds = 600.0
    cores: Annotated[StrictInt, Field(ge=1, le=1024)] = 1
    memory_mib: Annotated[_Mib, Field(ge=64)] = 2048
    disk_mib: _Mib = 8192


class PlayerAllowance(Allowance):
    """The sandbox of the submitted code. `seconds` is how long the judge waits for it, all calls together."""

    output_mib: _Mib = 256
    """What it may send to the judge in all."""


class Speed(Frozen):
    function: Annotated[str, Field(max_length=200)]
    """What is timed, as `module.function`."""
    repeats: Annotated[StrictInt, Field(ge=1, le=100)] = 5
    starter_seconds: _Seconds | None = None
    """If it is given, the score is this over the speed-up: seconds on a machine where the starter takes so long."""

    @field_validator("function")
    @classmethod
    def _names_its_module(cls, value: str) -> str:
        parts = value.split(".")
        if len(parts) < 2 or not all(map(str.isidentifier, parts)):
            raise ValueError("must be a module and a function, such as solution.solve")
        return value


class Grading(Allowance):
    """How a task's own program grades it. The limits here are the judge's."""

    judge: str = "judge.py"
    reasons: Annotated[
        tuple[Annotated[str, Field(min_length=1, max_length=500)], ...], Field(max_length=100)
    ] = ()
    """The only words of the judge that reach an agent."""
    player: PlayerAllowance | None = None
    speed: Speed | None = None

    @model_validator(mode="before")
    @classmethod
    def _what_is_timed_is_played(cls, value: object) -> object:
        if isinstance(value, dict) and value.get("speed") is not None and value.get("player") is None:
            return value | {"player": {}}
        return value

    @field_validator("judge")
    @classmethod
    def _is_a_private_script(cls, value: str) -> str:
        parts = value.split("/")
        if (
            {"", ".", ".."} & set(parts)
            or "\\" in value
            or not (value.isprintable() and value.endswith(".py"))
        ):
            raise ValueError(f"must name a Python file under {FOLDER}/, such as judge.py")
        if parts[0] in (PLAYER_FILES, STARTER):
            raise ValueError(
                f"must not be in {parts[0]}/, which holds files for the player, where submitted code runs"
            )
        return value

    @property
    def runtimes(self) -> tuple[str, ...]:
        """The named runtimes that the grader needs."""
        return tuple(sorted({side.runtime for side in (self, self.player) if side and side.runtime}))

    @property
    def longest_seconds(self) -> float:
        """What one run of the judge may take, with its wait for the players."""
        waiting = self.player.seconds if self.player else 0
        return self.seconds + waiting * (2 if self.speed else 1)

    def problems(self, folder: Path) -> list[str]:
        """What `folder`, a task's `private/grader/`, lacks for this grading."""
        found = []
        if not (folder / self.judge).is_file():
            found.append(f"{FOLDER}/{self.judge} is missing; it is the program that grades a submission")
        if self.speed and not (folder / STARTER).is_dir():
            found.append(
                f"{FOLDER}/{STARTER}/ is missing; copy there the code that submissions are timed against"
            )
        found += (
            f"{FOLDER}/{name} must be a folder"
            for name in (PLAYER_FILES, STARTER)
            if (folder / name).is_file()
        )
        return found


def write_nonsense(file: Path, artifact_path: str, required: Sequence[str]) -> None:
    """An artifact that reaches the judge and means nothing. No task is admitted whose judge it crashes."""
    if artifact_path.lower().endswith(".zip"):
        with zipfile.ZipFile(file, "w") as archive:
            for member in {glob.replace("*", "x").replace("?", "x") for glob in required} or ["x.txt"]:
                archive.writestr(member, _NONSENSE)
    else:
        file.write_bytes(_NONSENSE)


def pack(folder: Path, destination: Path) -> None:
    """Write `folder`, a task's `private/grader/`, as one archive. The same files always give the same bytes."""
    # The listing describes files as `Task` does, and `Task` holds a `Grading`.
    from mlproctor_catalog.format.files import list_files, write_zip

    problems: list[str] = []
    files = list_files(folder.parent, folder.name, problems)
    if problems or not files:
        raise TaskError(problems or f"{FOLDER}/ is missing or empty; put the judge and its files there")
    write_zip(folder, files, destination)
