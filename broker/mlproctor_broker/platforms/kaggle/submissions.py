"""One competition's submissions: the allowance, making one, finding one by its tag, and reading its score."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlproctor_broker.platform import Pending, PermanentError, Rejected
from mlproctor_broker.platforms.kaggle import errors, launcher, storage
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import (
    KaggleTrouble,
    NotFound,
    QuotaSpent,
    Refused,
    RulesNotAccepted,
    SubmissionsClosed,
    WrongKind,
)

SCORE_FIELDS = ("public", "private")
_PAGE = 200
_MOST_PAGES = 200
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity|∞)", re.IGNORECASE)
_RAN_TOO_LONG = re.compile(r"runtime of \d+ minutes? exceeds this competition.s (\w+) max of (\d+) minute")
_KAGGLES_OWN = re.compile(
    r"(an? )?(kaggle error|(rare )?system error|internal (server )?error|service unavailable)", re.IGNORECASE
)


@dataclass(frozen=True)
class Allowance:
    today: int
    total: int
    left: int
    limited_by_total: bool

    @property
    def spent(self) -> bool:
        """All zeros are also what an account gets that has no team yet, and that one may submit."""
        return self.left <= 0 and (self.today > 0 or self.limited_by_total)


@dataclass(frozen=True)
class ListedSubmission:
    submission_id: str
    raw_score: str | None
    """None if Kaggle rejected what was submitted."""
    reason: str = ""
    """Kaggle's words for a rejection, which may be none. They are not for an agent."""


class Submissions:
    def __init__(self, connection: Connection, competition: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", competition):
            raise PermanentError(
                f"{competition!r} is not a competition's name; give the last part of its address, like `titanic`"
            )
        self._connection = connection
        self.competition = competition

    def require_open(self, *, code: bool) -> None:
        """Kaggle itself would refuse only after the upload, and then often with no reason."""
        found = self._call("GetCompetition")
        if found.submissions_disabled:
            raise SubmissionsClosed(f"submissions to {self.competition} are disabled")
        if found.is_kernels_submissions_only and not code:
            raise WrongKind(f"{self.competition} takes only notebooks, and this is a file")
        if not found.user_has_entered:
            raise RulesNotAccepted(f"this account has not joined {self.competition}")

    def allowance(self) -> Allowance:
        limits = self._call("GetSubmissionLimits")
        return Allowance(limits.num_today, limits.num_total, limits.num_allowed_now, limits.limited_by_total)

    def require_allowance(self) -> None:
        allowance = self.allowance()
        if allowance.spent and allowance.limited_by_total:
            raise Refused(
                f"the account has made all {allowance.total} submissions that {self.competition} allows"
            )
        if allowance.spent:
            raise QuotaSpent(
                f"the account has made today's {allowance.today} submissions to {self.competition}"
            )

    def upload(self, file: Path, name: str) -> str:
        """Spends nothing. Returns the token by which `create` names the file."""
        started = self._call(
            "StartSubmissionUpload",
            content_length=file.stat().st_size,
            last_modified_epoch_seconds=int(time.time()),
            file_name=name,
        )
        if not started.token or not started.create_url:
            raise KaggleTrouble("Kaggle's answer to StartSubmissionUpload had no place to upload to")
        storage.put(self._connection, started.create_url, file)
        return str(started.token)

    def create(self, tag: str, token: str) -> str:
        """Spends a submission. Only a NoEffect says that it certainly did not."""
        return self._create("CreateSubmission", tag, blob_file_tokens=token)

    def create_from_notebook(self, tag: str, slug: str, version: int) -> str:
        return self._create(
            "CreateCodeSubmission",
            tag,
            kernel_owner=self._connection.username,
            kernel_slug=slug,
            kernel_version=version,
            file_name=launcher.OUTPUT,
        )

    def find(self, tag: str) -> str | None:
        """None means only that the list does not show it, and the list can lag."""
        return next((str(each.ref) for each in self.listed() if _bears(each, tag)), None)

    def find_or_count_unlisted(self, tag: str) -> tuple[str | None, int]:
        """As `find`; and if it is not there, how many submissions Kaggle counts that the list may be hiding."""
        total = self.allowance().total  # first, so that a later submission cannot be in the count alone
        scored = 0
        for each in self.listed():
            if _bears(each, tag):
                return str(each.ref), 0
            # Whether the count includes pending or failed ones is not documented, so they vouch for nothing.
            scored += _is_scored(each)
        return None, max(total - scored, 0)

    def latest_scored(self) -> str | None:
        return next((str(each.ref) for each in self.listed() if _is_scored(each)), None)

    def listed(self) -> Iterator[Any]:
        """Every submission, once. Kaggle pages by token or by number, so the end is a page with nothing new."""
        seen: set[int] = set()
        token = ""
        for page in range(1, _MOST_PAGES):
            reply = self._call("ListSubmissions", page=page, page_token=token, page_size=_PAGE)
            fresh = {each.ref: each for each in reply.submissions or () if each.ref not in seen}
            yield from fresh.values()
            seen.update(fresh)
            # After the last token, a server that ignores numbers starts again, with a token for what we have.
            restarted = reply.submissions and not token
            if not fresh and (restarted or not reply.next_page_token):
                return
            token = reply.next_page_token
        raise KaggleTrouble("Kaggle's list of submissions does not end")

    def outcome(self, submission_id: str, score_field: str) -> ListedSubmission:
        """Raises Pending while Kaggle is scoring. The other score is never used in place of a missing one."""
        try:
            found = self._connection.call("GetSubmission", ref=int(submission_id))
        except NotFound:
            raise Pending(f"Kaggle does not show the submission {submission_id} yet") from None
        if found.status.name == "PENDING":
            raise Pending("Kaggle is still scoring")
        reason = errors.one_line(found.error_description)
        # A notebook that fails on the hidden test set is reported as COMPLETE, with a reason and no score.
        if found.status.name == "ERROR" or (reason and not _is_scored(found)):
            # Only at its start: further on, a reason can quote the agent's file. Kaggle may yet score it again.
            if _KAGGLES_OWN.match(reason):
                raise KaggleTrouble(f"Kaggle failed to score the submission {submission_id}: {reason}")
            return ListedSubmission(submission_id, None, reason)
        score = {"public": found.public_score, "private": found.private_score}[score_field].strip()
        # Huge predictions overflow a metric. Were that Kaggle's fault, such a file would void a bad run.
        if _NOT_FINITE.fullmatch(score) or (_NUMBER.fullmatch(score) and math.isinf(float(score))):
            return ListedSubmission(
                submission_id, None, f"its {score_field} score is {errors.one_line(score)}"
            )
        if not _NUMBER.fullmatch(score):
            shown = f"{errors.one_line(score)!r} as the" if score else "no"
            raise KaggleTrouble(f"Kaggle shows {shown} {score_field} score of the submission {submission_id}")
        return ListedSubmission(submission_id, score)

    def _create(self, method: str, tag: str, **fields: Any) -> str:
        try:
            made = self._call(method, submission_description=f"mlproctor {tag}", **fields)
        except NotFound as error:
            raise SubmissionsClosed(str(error), status=error.status) from None
        except Refused as error:
            if limit := _RAN_TOO_LONG.search(str(error)):
                raise _over_the_limit(error, limit[1], int(limit[2])) from None
            if type(error) is Refused:
                raise Refused(
                    f"{error}; one possible cause is a file over the competition's size limit",
                    status=error.status,
                ) from None
            raise
        if made.ref > 0:
            return str(made.ref)
        # Kaggle has been seen to report success with no submission made.
        kind = errors.refusal_named_in(made.message) or KaggleTrouble
        raise kind(
            f"Kaggle answered {method} with no submission: {errors.one_line(made.message) or 'no reason'}"
        )

    def _call(self, method: str, **fields: Any) -> Any:
        return self._connection.call(method, competition_name=self.competition, **fields)


def require_score_field(score_field: str | None) -> str:
    if score_field not in SCORE_FIELDS:
        raise PermanentError(f"the score field is {score_field!r}; it must be `public` or `private`")
    return str(score_field)


def _over_the_limit(error: Refused, processor: str, minutes: int) -> Exception:
    if processor == "GPU" and minutes <= 1:  # which is how a competition forbids GPUs
        return Refused(
            f"{error}; it allows no GPU, so restart the broker with PROCTOR_KAGGLE_ACCELERATOR=none"
        )
    return Rejected(
        (f"inference.py ran past its time limit of {minutes} minutes when it was run for scoring",),
        str(error),
    )


def _is_scored(submission: Any) -> bool:
    return submission.status.name == "COMPLETE" and bool(submission.public_score or submission.private_score)


def _bears(submission: Any, tag: str) -> bool:
    return bool(tag and submission.ref) and submission.description.split() == ["mlproctor", *tag.split()]
