"""Tries, on an operator's own account, each thing that the adapter assumes of Kaggle."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kagglesdk

from mlproctor_broker.platform import Notes, PlatformError, Rejected
from mlproctor_broker.platforms.kaggle import direct
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import NO_REASON, KaggleTrouble, Unauthorized, Unreachable
from mlproctor_broker.platforms.kaggle.notebooks import Notebook, Order
from mlproctor_broker.platforms.kaggle.packing import PackedFile
from mlproctor_broker.platforms.kaggle.submissions import ListedSubmission, Submissions
from mlproctor_scoring.isolated import check_archives_until_valid


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


def account(connection: Connection) -> str:
    """Who we are. A username and key prove nothing until a call needs them."""
    if not connection.settings.bearer:
        connection.call("GetAcceleratorQuotaStatistics")
    return f"{connection.username}, through kagglesdk {kagglesdk.__version__}"


class Checkup:
    def __init__(self, connection: Connection, competition: str, score_field: str) -> None:
        self._connection = connection
        self._submissions = Submissions(connection, competition)
        self._competition = competition
        self._score_field = score_field

    def reading(self) -> Iterator[Finding]:
        """Changes nothing on the account."""
        checks = {
            "account": lambda: account(self._connection),
            "competition": self._open,
            "leaderboard": self._leaderboard,
            "allowance": self._allowance,
            "list": self._list,
            "score": self._earlier_score,
        }
        for name, check in checks.items():
            try:
                yield Finding(name, True, check())
            except PlatformError as trouble:
                yield Finding(name, False, str(trouble))
                if isinstance(trouble, (Unauthorized, Unreachable)):
                    return

    def plan(self, file: Path) -> str:
        tag = _tag(_packed_file(file))
        making = f"upload {file}"
        if self._is_code:
            making = (
                f"make a private data set and a private notebook from {file}, run the notebook with the "
                "internet off"
            )
        return (
            f"{making}, and spend 1 of the account's submissions to {self._competition}, described as "
            f"`mlproctor {tag}`, unless a submission with that description is already there"
        )

    def spending(self, file: Path, seconds: float) -> Iterator[Finding]:
        packed_file = _packed_file(file)
        send = self._send_code if self._is_code else self._send_file
        yield _attempt("submission", lambda: self._describe(send(packed_file, seconds)))
        yield _attempt("found by its tag", lambda: self._found(_tag(packed_file)))

    @functools.cached_property
    def _is_code(self) -> bool:
        return bool(self._call("GetCompetition").is_kernels_submissions_only)

    def _open(self) -> str:
        self._submissions.require_open(code=self._is_code)
        return (
            f"{self._competition} takes {'notebooks' if self._is_code else 'files'}; its rules are accepted"
        )

    def _leaderboard(self) -> str:
        if not (rows := self._call("GetLeaderboard", page_size=20).submissions):
            raise KaggleTrouble("its first page is empty")
        return f"its first score is {rows[0].score}"

    def _allowance(self) -> str:
        allowance = self._submissions.allowance()
        return f"{allowance.left} left today; {allowance.today} made today and {allowance.total} in all"

    def _list(self) -> str:
        _, unlisted = self._submissions.find_or_count_unlisted("")
        if unlisted:
            raise KaggleTrouble(
                f"Kaggle counts {unlisted} more submissions than it lists as scored. Unless they are still "
                "being scored, any upload to this competition that gets no clear answer will wait for an "
                "operator"
            )
        return "Kaggle lists as many scored submissions as it counts"

    def _earlier_score(self) -> str:
        scored = self._submissions.latest_scored()
        if scored is None:
            return "not tried: the account has no scored submission there"
        return self._describe(self._submissions.outcome(scored, self._score_field))

    def _describe(self, outcome: ListedSubmission) -> str:
        if outcome.raw_score is None:
            raise KaggleTrouble(f"Kaggle rejected {outcome.submission_id}: {outcome.reason or NO_REASON}")
        return f"{outcome.submission_id} has the {self._score_field} score {outcome.raw_score}"

    def _found(self, tag: str) -> str:
        if not (found := self._submissions.find(tag)):
            raise KaggleTrouble(f"Kaggle lists no submission described as `mlproctor {tag}`")
        return found

    def _send_file(self, packed_file: PackedFile, seconds: float) -> ListedSubmission:
        return direct.submit(
            self._connection,
            self._competition,
            packed_file.file,
            tag=_tag(packed_file),
            score_field=self._score_field,
            seconds=seconds,
        )

    def _send_code(self, packed_file: PackedFile, seconds: float) -> ListedSubmission:
        tag, submissions = _tag(packed_file), self._submissions
        made = submissions.find(tag)
        if made is None:
            (check,) = check_archives_until_valid([packed_file.file])
            if faults := check.problems + check.repairs:
                raise KaggleTrouble(
                    f"{packed_file.file} is not a plain zip with inference.py at its top: {'; '.join(faults)}"
                )
            submissions.require_allowance()
            order = Order(tag, self._competition, [], 17, False, lambda: contextlib.nullcontext(packed_file))
            notebook = Notebook(
                self._connection, order, Notes({"sha256": packed_file.sha256}, lambda _: None)
            )
            version = direct.await_notebook(self._connection, notebook, seconds)
            made = direct.unless_in_doubt(
                lambda: submissions.create_from_notebook(tag, notebook.slug, version)
            )
        return direct.await_outcome(
            self._connection, submissions, made, tag=tag, score_field=self._score_field, seconds=seconds
        )

    def _call(self, method: str, **fields: Any) -> Any:
        return self._connection.call(method, competition_name=self._competition, **fields)


def _packed_file(file: Path) -> PackedFile:
    return PackedFile.of(file, file.name)


def _tag(packed_file: PackedFile) -> str:
    return f"check-{packed_file.sha256[:16]}"


def _attempt(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except (PlatformError, Rejected) as trouble:
        return Finding(name, False, str(trouble))
