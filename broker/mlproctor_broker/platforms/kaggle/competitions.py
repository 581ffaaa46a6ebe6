"""Kaggle as preparation sees it: a competition's facts, its leaderboards and its data."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC

import requests

from mlproctor_broker.platforms.kaggle import errors
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_catalog.builders.kaggle.platform import BoardPage, Cause, Competition, Transfer, Unavailable

PAGE_SIZE = 200

_CHUNK_BYTES = 2**16
_MAX_BOARD_BYTES = 64 * 2**20
_PATIENCE = {Cause.CREDENTIALS: 1, Cause.THROTTLED: 1, Cause.OUTAGE: 3}
"""After so many such faults in a row a method is asked no more. Throttling lasts, and asking prolongs it."""


class KaggleCompetitions:
    """For one command: it remembers the answers, and which methods have stopped giving any."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[str, Competition] = {}
        self._faults: Counter[str] = Counter()
        self._given_up: dict[str, Unavailable] = {}

    def competition(self, slug: str) -> Competition:
        if slug not in self._known:
            with self._asking("GetCompetition", slug):
                reply = self._connection.call("GetCompetition", competition_name=slug)
            self._known[slug] = Competition(
                # The SDK gives a naive time, in UTC, and 0 for an absent number.
                deadline=reply.deadline and reply.deadline.replace(tzinfo=UTC),
                teams=reply.team_count or None,
                rules_accepted=bool(reply.user_has_entered),
                takes_code=bool(reply.is_kernels_submissions_only),
                submissions_closed=bool(reply.submissions_disabled),
            )
        return self._known[slug]

    def board_page(self, slug: str, token: str, *, public: bool) -> BoardPage:
        with self._asking("GetLeaderboard", slug):
            reply = self._connection.call(
                "GetLeaderboard",
                competition_name=slug,
                page_size=PAGE_SIZE,
                page_token=token,
                override_public=public or None,  # None leaves it out of the request.
            )
        rows = tuple((str(row.team_id or ""), str(row.score).strip()) for row in reply.submissions or ())
        return BoardPage(rows, reply.next_page_token or "")

    def board_file(self, slug: str) -> bytes:
        content = bytearray()
        with (
            self._asking("DownloadLeaderboard", slug),
            self._connection.call("DownloadLeaderboard", competition_name=slug) as response,
        ):
            for chunk in self._chunks(response):
                content += chunk
                if len(content) > _MAX_BOARD_BYTES:
                    raise Unavailable(
                        Cause.OUTAGE, "Kaggle's leaderboard download is too large to be a leaderboard"
                    )
        return bytes(content)

    @contextlib.contextmanager
    def archive(self, slug: str, offset: int, version: str | None) -> Iterator[Transfer]:
        # The SDK follows the redirect to the storage host, and takes these along.
        headers = {"Accept-Encoding": "identity"}
        if offset and version:
            headers |= {"Range": f"bytes={offset}-", "If-Range": version}
        with self._asking("DownloadDataFiles", slug):
            response = self._connection.call("DownloadDataFiles", competition_name=slug, headers=headers)
        with response:
            if re.search("html|json", response.headers.get("Content-Type", "")):
                raise Unavailable(
                    Cause.OUTAGE, "Kaggle sent a web page in place of the data; try again later"
                )
            start, size = _extent(response)
            # If-Range takes no weak tag.
            tag = response.headers.get("ETag", "")
            strong = tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified")
            yield Transfer(start, size, strong, self._chunks(response))

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        try:
            with self._connection.translating("Kaggle's storage host"):
                yield from response.iter_content(_CHUNK_BYTES)
        except errors.KaggleTrouble as trouble:
            raise Unavailable(Cause.INTERRUPTED, str(trouble)) from None

    @contextlib.contextmanager
    def _asking(self, method: str, slug: str) -> Iterator[None]:
        if earlier := self._given_up.get(method):
            raise Unavailable(earlier.cause, str(earlier))
        try:
            yield
        except errors.KaggleTrouble as trouble:
            fault = self._explained(trouble, slug)
            self._faults[method] = self._faults[method] + 1 if fault.cause in _PATIENCE else 0
            if self._faults[method] >= _PATIENCE.get(fault.cause, 1):
                self._given_up[method] = fault
            raise fault from None
        self._faults[method] = 0

    def _explained(self, trouble: errors.KaggleTrouble, slug: str) -> Unavailable:
        has_not_entered = slug in self._known and not self._known[slug].rules_accepted
        # The words of this refusal vary, but a competition that we could look up does exist.
        if isinstance(trouble, errors.RulesNotAccepted) or (trouble.status == 403 and has_not_entered):
            return Unavailable(
                Cause.RULES,
                f"the rules are not accepted; accept them at https://www.kaggle.com/competitions/{slug}/rules, "
                "signed in as the broker's account",
            )
        if isinstance(trouble, errors.Unauthorized):
            return Unavailable(Cause.CREDENTIALS, str(trouble))
        if isinstance(trouble, errors.Forbidden | errors.NotFound):
            return Unavailable(
                Cause.UNKNOWN, f"{slug} does not exist, or this account may not see it: {trouble}"
            )
        if isinstance(trouble, errors.RateLimited):
            advice = "that can last over half an hour; run the command again later, and it continues where it stopped"
            return Unavailable(Cause.THROTTLED, f"the account is throttled ({trouble}); {advice}")
        return Unavailable(Cause.OUTAGE, f"{trouble}; try again later")


def _extent(response: requests.Response) -> tuple[int, int | None]:
    """Where the body begins in the archive, and the archive's size."""
    if response.status_code != 206:
        length = response.headers.get("Content-Length", "")
        plain = response.headers.get("Content-Encoding", "identity") == "identity"
        return 0, int(length) if plain and length.isdecimal() else None
    if span := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", "")):
        return int(span[1]), int(span[2])
    raise Unavailable(Cause.OUTAGE, "Kaggle's storage host sent a part of the data without saying which part")
