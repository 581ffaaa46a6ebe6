"""The grader's own storage: labels by hash, and one record per submission."""

import contextlib
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO, Self

from fastapi.concurrency import contextmanager_in_threadpool
from pydantic import BaseModel, model_validator

from mlproctor._atomic import atomic_write
from mlproctor._disk import measure, write_sparse
from mlproctor._errors import Error
from mlproctor_catalog.format.grading import NO_ROOM, Grading
from mlproctor_catalog.format.task import Sha256
from mlproctor_grader.judges.session import remove
from mlproctor_grader.weights import Weights
from mlproctor_scoring.manuscripts.rules import ManuscriptRules
from mlproctor_scoring.spec import SubmissionSpec, Verdict


class WrongHash(Error, ValueError):
    pass


class NoRoom(Error):
    pass


class Order(BaseModel):
    """What a broker asks to have graded."""

    tag: str
    artifact_sha256: Sha256
    answers_sha256: Sha256 | None = None
    """Of a table's labels, or of a judge's archive."""
    spec: SubmissionSpec | None = None
    grading: Grading | None = None
    manuscript: ManuscriptRules | None = None
    artifact_path: str = "submission.csv"
    required: tuple[str, ...] = ()
    seed: int = 17
    example_sha256: Sha256 | None = None
    """Of an artifact that the task ships, uploaded under the same tag. It shows whose fault a judge's crash is."""
    weights_sha256: Sha256 | None = None
    """Of the pretrained weights that the judge's players get."""

    @model_validator(mode="after")
    def _says_how(self) -> Self:
        if not ((self.spec or self.grading) if self.answers_sha256 else self.manuscript):
            raise ValueError(
                "an order needs answers_sha256 with a spec or a grading, or else a manuscript's rules"
            )
        return self


class Submission(BaseModel):
    id: str
    order: Order
    verdict: Verdict | None = None


def submission_id(tag: str) -> str:
    """One tag is one submission, however often it is sent."""
    return f"sub_{hashlib.sha256(tag.encode(errors='replace')).hexdigest()[:24]}"


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.scratch = folder.absolute() / "judging"
        for part in ("incoming", "judging"):
            remove(folder / part)
        for part in ("answers", "uploads", "submissions", "incoming", "judging"):
            (folder / part).mkdir(exist_ok=True)
        self.weights = Weights(folder)

    def answers(self, sha256: str) -> Path:
        return self._folder / "answers" / sha256

    def upload(self, tag: str, sha256: str) -> Path:
        return self._folder / "uploads" / f"{submission_id(tag)}-{sha256}"

    async def receive(
        self, chunks: AsyncIterator[bytes], sha256: str, destination: Path, *, is_artifact: bool = False
    ) -> None:
        digest = hashlib.sha256()
        async with contextmanager_in_threadpool(self._writing(destination)) as file:
            async for chunk in chunks:
                if is_artifact and not measure(self._folder).bytes.allows(file.tell(), len(chunk)):
                    raise NoRoom(NO_ROOM)
                digest.update(chunk)
                write_sparse(file, chunk)
            if digest.hexdigest() != sha256:
                raise WrongHash(
                    "the file does not have the hash that was announced; did it change meanwhile?"
                )

    def submission(self, identifier: str) -> Submission | None:
        try:
            return Submission.model_validate_json(self._record(identifier).read_bytes())
        except FileNotFoundError:
            return None

    def save(self, submission: Submission) -> None:
        with self._writing(self._record(submission.id)) as file:
            file.write(submission.model_dump_json().encode())

    def keep_log(self, identifier: str, text: str) -> None:
        """What a judge and its players printed. It may quote labels, so no route serves it."""
        with contextlib.suppress(OSError):
            self._record(identifier).with_suffix(".log").write_text(f"{text}\n", "utf-8", errors="replace")

    def _record(self, identifier: str) -> Path:
        return self._folder / "submissions" / f"{identifier}.json"

    def _writing(self, path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
        return atomic_write(path, durable=True, drafts=self._folder / "incoming")
