"""The stand-in's competitions as preparation meets them: facts, both leaderboards, and the data's download."""

import hashlib
from dataclasses import dataclass

from tests.support.files import zipped
from tests.support.kaggle.server import Refusal, Reply
from tests.support.kaggle.submissions import Contest


@dataclass
class Listing:
    archive: bytes
    private: list[tuple[int, str]] | None
    """Team ids and scores. With None the platform shows the public board, and does not say so."""
    public: list[tuple[int, str]]
    teams: int
    deadline: str | None = "2017-02-28T23:59:00Z"
    benchmarks: tuple[int, ...] = ()
    pages: int | None = None
    """No token follows this many pages."""


class Competitions:
    def __init__(self, server):
        self.server = server
        self.listings = {}
        self.cut_downloads_after = []
        """For each of the next downloads, the bytes that are sent before the connection ends."""
        self.honours_ranges = True
        self._facts = server.handlers["GetCompetition"]
        server.storage["data"] = self._send
        server.handlers |= {
            "GetCompetition": self._competition,
            "GetLeaderboard": self._board,
            "DownloadLeaderboard": self._board_file,
            "DownloadDataFiles": self._redirect,
        }

    def add(self, slug, files, scores, contest=None, **changes):
        """On its public board the teams have the same scores, but each its neighbour's."""
        teams = list(range(1001, 1001 + len(scores)))
        fields = {
            "archive": zipped(files),
            "private": list(zip(teams, scores, strict=True)),
            "public": list(zip(teams[1:] + teams[:1], scores, strict=True)),
            "teams": len(scores),
        }
        self.server.contests[slug] = contest or Contest()
        self.listings[slug] = Listing(**fields | changes)
        return self.listings[slug]

    def _of(self, body):
        self.server.submissions.contest(body)
        return self.listings[body["competitionName"]]

    def _competition(self, body):
        facts = self._facts(body)
        if listing := self.listings.get(body["competitionName"]):
            facts |= {"teamCount": listing.teams, "deadline": listing.deadline}
        return {name: value for name, value in facts.items() if value}

    def _board(self, body):
        listing = self._of(body)
        rows = listing.public if body.get("overridePublic") or listing.private is None else listing.private
        start, size = int(body.get("pageToken") or 0), min(body.get("pageSize", 20), 200)
        end = min(len(rows), size * (listing.pages or len(rows)))
        page = [
            {"teamId": team, "teamName": f"Team {team}", "score": score}
            for team, score in rows[start:][:size]
        ]
        return {"submissions": page} | ({"nextPageToken": str(start + size)} if start + size < end else {})

    def _board_file(self, body):
        listing, rank = self._of(body), 0
        lines = ["\ufeffRank,TeamId,TeamName,LastSubmissionDate,Score,SubmissionCount,TeamMemberUserNames"]
        for team, score in listing.public:
            rank += team not in listing.benchmarks
            shown = 0 if team in listing.benchmarks else rank
            lines.append(f'{shown},{team},"Team {team}","2017-02-28 10:00:00",{score},3,"a,b"')
        name = f"{body['competitionName']}-publicleaderboard-2026-01-01T00:00:00.csv"
        return Reply(body=zipped({name: "\n".join(lines)}))

    def _redirect(self, body):
        if not self.server.submissions.contest(body).entered:
            raise Refusal(
                403, "You must accept this competition's rules before you'll be able to download files."
            )
        location = f"{self.server.storage_url}/data/{body['competitionName']}?signature=signed"
        return Reply(302, headers={"Location": location})

    def _send(self, call):
        if "Authorization" in call.headers:
            return Reply(401)
        archive = self.listings[call.path.partition("?")[0].rpartition("/")[2]].archive
        headers = {"ETag": f'"{hashlib.sha256(archive).hexdigest()[:32]}"'}
        cut = self.cut_downloads_after.pop(0) if self.cut_downloads_after else None
        if not (self.honours_ranges and call.headers.get("If-Range") == headers["ETag"]):
            return Reply(200, archive, headers, cut)
        start = int(call.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(archive) - 1}/{len(archive)}"
        return Reply(206, archive[start:], headers, cut)
