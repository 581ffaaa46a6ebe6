"""What a trainer needs of a result, and the kit that a self-improving agent carries."""

import base64
import hashlib
import json
import os
import stat
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError, field_validator, model_validator

from mlproctor._errors import BadArgument
from mlproctor.operations import RunState
from mlproctor.results import Result

__all__ = ["KIT_BYTES", "KIT_FILES", "Kit", "KitFile", "advantages", "reward"]

KIT_BYTES = 4 * 2**20
KIT_FILES = 1000
_STD_FLOOR = 1e-4  # as in TRL's GRPOTrainer


def reward(result: Result) -> float | None:
    """p², from 0 to 1. The agent's own failure is 0. None masks the episode: the fault was not the agent's."""
    if result.state is not RunState.FINISHED:
        raise BadArgument(f"the run {result.run} is {result.state}, and has no reward until it is finished")
    if result.score is None or "task_withdrawn" in result.flags:
        return None
    if result.rank is None:
        # A result of 0.1.0 has this flag where a later one is an infra_failure.
        return None if "job_never_started" in result.flags else 0.0
    return result.rank.percentile * result.rank.percentile


def advantages(rewards: Sequence[float | None], *, scale: bool = True) -> list[float]:
    """GRPO's, for one group: (reward - mean) / (sample deviation + 0.0001), or with no `scale`, the numerator.

    A masked episode gets 0, and is in neither the mean nor the deviation.
    """
    counted = [each for each in rewards if each is not None]
    if len(counted) < 2:
        return [0.0] * len(rewards)
    mean, divisor = statistics.mean(counted), statistics.stdev(counted) + _STD_FLOOR if scale else 1.0
    return [0.0 if each is None else (each - mean) / divisor for each in rewards]


class KitFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    base64: str
    executable: StrictBool = False

    @classmethod
    def of(cls, content: bytes, *, executable: bool = False) -> Self:
        return cls(base64=base64.b64encode(content).decode(), executable=executable)

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.base64)

    @field_validator("base64")
    @classmethod
    def _one_spelling(cls, text: str) -> str:
        return base64.b64encode(base64.b64decode(text, validate=True)).decode()


class Kit(BaseModel):
    """An agent's prompts, skills and code, as a value: files by their relative paths."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    files: dict[str, KitFile]

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """Everything in the folder but `__pycache__` and hidden files, which may well be secrets such as `.env`."""
        root, files, size = Path(folder), dict[str, KitFile](), 0
        try:
            for path, status in _files(root):
                if (size := size + status.st_size) > KIT_BYTES or len(files) == KIT_FILES:
                    raise BadArgument(f"{root} is not a kit: {_TOO_LARGE}")
                executable = bool(status.st_mode & stat.S_IXUSR)
                files[path.relative_to(root).as_posix()] = KitFile.of(
                    path.read_bytes(), executable=executable
                )
            return cls(files=files)
        except OSError as error:
            raise BadArgument(f"the kit cannot be read: {error.filename}: {error.strerror}") from None
        except ValidationError as error:
            raise BadArgument(f"{root} is not a kit: {error.errors()[0]['msg']}") from None

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        root = Path(folder)
        try:
            root.mkdir(parents=True, exist_ok=True)
            if any(root.iterdir()):
                raise BadArgument(f"{root} is not empty; name a new folder for the kit")
            for name, file in self.files.items():
                (path := root / name).parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as opened:  # where case is ignored, two names may be one file
                    opened.write(file.content)
                path.chmod(0o755 if file.executable else 0o644)
        except OSError as error:
            raise BadArgument(f"the kit cannot be written: {error.filename}: {error.strerror}") from None

    def document(self) -> bytes:
        """Its canonical JSON, which is what the service stores and `sha256` hashes."""
        return json.dumps(
            self.model_dump(), sort_keys=True, separators=(",", ":"), ensure_ascii=False
        ).encode()

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.document()).hexdigest()

    @model_validator(mode="after")
    def _fits_in_a_folder(self) -> Self:
        if len(self.files) > KIT_FILES or sum(len(file.content) for file in self.files.values()) > KIT_BYTES:
            raise ValueError(_TOO_LARGE)
        for name in self.files:
            parts = name.split("/")
            if not name.isprintable() or "\\" in name or "" in parts or any(map(_is_left_out, parts)):
                raise ValueError(f"{name[:80]!a} is not a plain relative path, like skills/cv.md; rename it")
            if len(name.encode()) > 255:
                raise ValueError(f"the path {name[:80]!a} is over 255 bytes")
            if any("/".join(parts[:depth]) in self.files for depth in range(1, len(parts))):
                raise ValueError(f"{name!a} is inside a path that is a file, not a folder")
        return self


_TOO_LARGE = f"a kit may have at most {KIT_FILES} files and {KIT_BYTES // 2**20} MiB"


def _is_left_out(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in sorted(folder.iterdir()):
        if _is_left_out(path.name):
            continue
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            yield from _files(path)
        elif stat.S_ISREG(status.st_mode):
            yield path, status
        else:
            raise BadArgument(f"{path} is a link or a special file, and a kit holds only plain files")
