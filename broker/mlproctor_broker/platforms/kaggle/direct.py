"""Submitting and waiting with no controller, for an operator's probes and checks."""

import time
from collections.abc import Callable
from pathlib import Path

from mlproctor_broker.platform import NoEffect, Pending
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import KaggleTrouble, RateLimited, Refused
from mlproctor_broker.platforms.kaggle.notebooks import Notebook
from mlproctor_broker.platforms.kaggle.submissions import ListedSubmission, Submissions, require_score_field


def submit(
    connection: Connection, competition: str, file: Path, *, tag: str, score_field: str, seconds: float
) -> ListedSubmission:
    """Spends one submission, or none if Kaggle already lists one with this tag. It never sends twice.

    So derive the tag from the file's hash, and a repeated command is free. Raises a PlatformError if there
    is no outcome within `seconds`.
    """
    require_score_field(score_field)
    submissions = Submissions(connection, competition)
    made = submissions.find(tag)
    if made is None:
        submissions.require_open(code=False)
        submissions.require_allowance()
        token = connection.with_backoff(lambda: submissions.upload(file, f"submission{file.suffix}"))
        made = unless_in_doubt(lambda: submissions.create(tag, token))
    return await_outcome(connection, submissions, made, tag=tag, score_field=score_field, seconds=seconds)


def await_notebook(connection: Connection, notebook: Notebook, seconds: float) -> int:
    """The version that has run."""
    give_up = time.monotonic() + seconds
    while True:
        try:
            return notebook.finished_version(time.time())
        except Pending as waiting:
            if time.monotonic() >= give_up:
                raise Pending(
                    f"{waiting} after {seconds:g} s; run the same command again to continue"
                ) from None
            time.sleep(connection.settings.kaggle_poll_seconds)


def unless_in_doubt(create: Callable[[], str]) -> str | None:
    """The submission's id, or None if the call may or may not have made one."""
    try:
        return create()
    except KaggleTrouble as trouble:
        if isinstance(trouble, NoEffect):
            raise
        return None


def await_outcome(
    connection: Connection,
    submissions: Submissions,
    made: str | None,
    *,
    tag: str,
    score_field: str,
    seconds: float,
) -> ListedSubmission:
    give_up = time.monotonic() + seconds
    pause = first = connection.settings.kaggle_poll_seconds
    while True:
        try:
            if made := made or submissions.find(tag):
                return submissions.outcome(made, score_field)
            raise Pending("the call to submit got no clear answer, and Kaggle lists no such submission")
        except (Pending, KaggleTrouble) as trouble:
            if isinstance(trouble, Refused) and not isinstance(trouble, RateLimited):
                raise
            if time.monotonic() + trouble.retry_after >= give_up:
                raise KaggleTrouble(
                    f"no score after {seconds:g} s: {trouble}. Look for `mlproctor {tag}` among the account's "
                    "submissions; once it is there, the same command reads its score and spends nothing"
                ) from None
            time.sleep(trouble.retry_after + pause)
        pause = min(2 * pause, 12 * first)
