"""The folder where an operator keeps official tasks: one task folder for each competition, and the caches."""

import contextlib
import hmac
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
from pydantic import ValidationError

from mlproctor_catalog.builders.kaggle.boards import FrozenBoard
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.official.preparation_record import replace_text, text_sha256

_KEY_BYTES = 32


class CompetitionStore:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()

    def folder(self, slug: str) -> Path:
        return self.root / slug

    def download(self, slug: str) -> Path:
        return self.root / ".downloads" / f"{slug}.zip"

    def board(self, slug: str) -> FrozenBoard | None:
        try:
            board = FrozenBoard.model_validate_json(self._board_file(slug).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None
        return board if text_sha256(board.reference) == board.evidence.sha256 else None

    def keep_board(self, slug: str, board: FrozenBoard) -> None:
        replace_text(self._board_file(slug), board.model_dump_json())

    def opaque_id(self, slug: str) -> str:
        """Keyed, since anyone can hash the 60 slugs of our public catalog and look a plain hash up."""
        path = self.root / ".id-key"
        with self._locked(".id-key", wait=True):
            if not path.exists():
                replace_text(path, secrets.token_hex(_KEY_BYTES) + "\n")
                path.chmod(0o600)
        key = path.read_bytes().strip()
        if len(key) < 2 * _KEY_BYTES:
            raise TaskError(f"{path} is damaged; restore it, or remove it to give new tasks new ids")
        return "task-" + hmac.digest(key, slug.encode(), "sha256").hex()[:12]

    @contextlib.contextmanager
    def working_on(self, slug: str) -> Iterator[Path]:
        """Scratch space on the store's own disk. Other commands are kept off the task meanwhile."""
        scratch = self._scratch(slug)
        with self._locked(slug, wait=False):
            self._tidy(slug)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                self._tidy(slug)

    def publish(self, slug: str, draft: Path) -> None:
        """Within `working_on`. If this is cut short, the next command finds the old folder or the new."""
        if self.folder(slug).exists():
            self.folder(slug).rename(self._scratch(slug) / "replaced")
        draft.rename(self.folder(slug))

    def _tidy(self, slug: str) -> None:
        scratch = self._scratch(slug)
        if (scratch / "replaced").exists() and not self.folder(slug).exists():
            (scratch / "replaced").rename(self.folder(slug))
        if scratch.exists():
            shutil.rmtree(scratch)

    def _scratch(self, slug: str) -> Path:
        return self.root / ".work" / slug

    def _board_file(self, slug: str) -> Path:
        return self.root / ".boards" / f"{slug}.json"

    @contextlib.contextmanager
    def _locked(self, name: str, *, wait: bool) -> Iterator[None]:
        lock = filelock.FileLock(self.root / ".work" / f"{name}.lock")
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            held = lock.acquire(blocking=wait)
        except filelock.Timeout:
            raise TaskError(f"another command is working on {name}; wait for it to end") from None
        except OSError as error:
            raise TaskError(
                f"{self.root} cannot hold tasks: {error.strerror}; choose another --dir"
            ) from error
        with held:
            yield
