"""Freezing a competition's complete final private leaderboard, from the platform or from a saved file."""

import contextlib
import csv
import io
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Context, Decimal
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from mlproctor_catalog.builders.kaggle.platform import Competition, Competitions
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.leaderboard_csv import Layout, read_board_file
from mlproctor_catalog.format.board import MIN_ROWS, PAGE_SIZES
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.official import Hazard, OfficialTask
from mlproctor_catalog.official.obstacles import rolling_problem
from mlproctor_catalog.official.preparation_record import BoardEvidence, text_sha256
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.snapshot import MAX_DECIMALS, rounded_score
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.wording import counted, some

MAX_PAGES = 5000

_ONE_TEST_SET = {Hazard.IDENTICAL_BOARDS, Hazard.PROBABLY_IDENTICAL_BOARDS}
_Rows = list[tuple[str, str]]


class FrozenBoard(BaseModel):
    reference: str
    """The text of private/reference.csv. It holds no team's name."""
    evidence: BoardEvidence


@dataclass
class _Board:
    rows: _Rows
    pages: int | None = None
    ends_on_a_page: bool = False
    differs_from_public: bool | None = None
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def fetch_board(task: OfficialTask, platform: Competitions) -> FrozenBoard:
    competition = platform.competition(task.id)
    require_final(task, competition)
    board = _read_pages(platform, task.id, public=False)
    if competition.teams and len(board.rows) > competition.teams:
        _drop_benchmarks(board, platform, task.id)
    listed = board.rows
    _check(board, task, competition)
    public = _read_pages(platform, task.id, public=True).rows
    # Only teams on both count: a public board that is cut, empty or all zeros differs, yet proves nothing.
    ours, theirs = _numbers(listed), _numbers(public)
    shared = ours.keys() & theirs.keys()
    if len(shared) < min(MIN_ROWS, len(ours)) or len({theirs[team] for team in shared}) == 1:
        board.doubts.append("the public board could not be compared, so this one may be it")
    else:
        board.differs_from_public = any(ours[team] != theirs[team] for team in shared)
    if board.differs_from_public is False:
        board.doubts.append(
            "the public board is identical, "
            + (
                "as the catalog expects of a competition with one test set"
                if _ONE_TEST_SET & set(task.hazards)
                else "which the catalog does not expect: the platform may be holding the private one back"
            )
        )
    return _freeze(board, task, competition, "platform", None)


def import_board(task: OfficialTask, path: Path, platform: Competitions | None = None) -> FrozenBoard:
    """With a platform, the file is also held against the deadline, the count of teams and the public board."""
    competition = platform.competition(task.id) if platform else None
    require_final(task, competition)
    saved = read_board_file(path, task.id)
    board = _Board(saved.rows, ends_on_a_page=len(saved.rows) + len(saved.benchmarks) in PAGE_SIZES)
    if saved.benchmarks:
        board.notes.append(f"left out {counted(len(saved.benchmarks), 'benchmark row')} of the host's")
    _check(board, task, competition)
    public = saved.named_public
    if platform and not public:
        theirs = _numbers(_read_pages(platform, task.id, public=True).rows)
        if len(set(theirs.values())) > 1:
            public = not Counter(_numbers(board.rows).values()) - Counter(theirs.values())
            board.differs_from_public = not public
    if public and not _ONE_TEST_SET & set(task.hazards):
        raise TaskError(
            f"{path} is the public board, judging by its {'name' if saved.named_public else 'scores'}, but "
            "runs are scored on the private one; give the private board (Kaggle's leaderboard download is "
            "the public board)"
        )
    if public:
        board.doubts.append(
            "the file is the public board, which the catalog expects to equal the private one"
        )
    elif saved.layout is Layout.KAGGLE and not board.differs_from_public:
        board.doubts.append(
            "the file has the layout of Kaggle's download, which as a rule is the public board"
        )
    else:
        board.doubts.append("it was imported, and a file cannot show that it is complete, final and private")
    return _freeze(board, task, competition, saved.layout, file_sha256(path))


def require_final(task: OfficialTask, competition: Competition | None) -> None:
    if problem := rolling_problem(task):
        raise TaskError(problem)
    if competition and competition.deadline and competition.deadline > datetime.now(UTC):
        raise TaskError(
            f"{task.id} runs until {competition.deadline:%Y-%m-%d}, so its board is not final; wait until then"
        )


def _read_pages(platform: Competitions, slug: str, *, public: bool) -> _Board:
    rows: _Rows = []
    sizes, token, seen = [], "", {""}
    while True:
        page = platform.board_page(slug, token, public=public)
        rows += page.rows
        sizes.append(len(page.rows))
        if not (token := page.next_token):
            break
        if token in seen or len(seen) >= MAX_PAGES:
            raise TaskError(
                "the board is not frozen: the platform's leaderboard has no last page; try again later"
            )
        seen.add(token)
    full = sizes[-1] in (0, sizes[0]) if len(sizes) > 1 else sizes[0] in PAGE_SIZES
    return _Board(rows, pages=len(sizes), ends_on_a_page=full)


def _drop_benchmarks(board: _Board, platform: Competitions, slug: str) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix="mlproctor-board-") as scratch:
            (file := Path(scratch, "board.zip")).write_bytes(platform.board_file(slug))
            benchmarks = read_board_file(file, slug).benchmarks
    except TaskError:
        board.notes.append("the host's benchmark rows could not be told from teams, and stay")
        return
    teams = [row for row in board.rows if row[0] not in benchmarks]
    if dropped := len(board.rows) - len(teams):
        board.notes.append(f"left out {counted(dropped, 'benchmark row')} of the host's")
    board.rows = teams


def _numbers(rows: _Rows) -> dict[str, Decimal]:
    numbers = {}
    for team, score in rows:
        with contextlib.suppress(ScoringError):
            numbers[team] = rounded_score(score, None, "")
    return numbers


def _check(board: _Board, task: OfficialTask, competition: Competition | None) -> None:
    """Refuse with every fault at once. Teams without a score at the foot of the board are left out."""
    listed = len(board.rows)
    if not listed:
        raise TaskError("the board is not frozen: it is empty; try again later, or import one with --board")
    last = max((at for at, (_, score) in enumerate(board.rows, 1) if score), default=0)
    if listed / 2 < last < listed:
        board.doubts.append(f"left out {counted(listed - last, 'team')} without a score")
        board.rows = board.rows[:last]
    faults = []
    if len(board.rows) < MIN_ROWS:
        faults.append(f"it has {counted(len(board.rows), 'row')}, and a board needs at least {MIN_ROWS}")
    teams = Counter(team for team, _ in board.rows)
    if "" in teams:
        faults.append("a row has no team id")
    if repeated := [team for team, times in teams.items() if team and times > 1]:
        faults.append(f"it repeats the team ids {some(repeated)}")
    faults += _score_faults(board.rows, task.metric_direction)
    faults += _count_faults(board, listed, task, competition.teams if competition else None)
    if competition and competition.deadline is None:
        board.doubts.append("the platform gave no deadline, so the board may not be final")
    if faults:
        remedy = (
            "try again later, or import one with --board" if board.pages else "give the board as published"
        )
        raise TaskError(f"the board is not frozen: {'; '.join(faults)}; {remedy}")


def _score_faults(rows: _Rows, direction: Direction) -> list[str]:
    try:
        scores = [
            rounded_score(score, None, f"the score of row {at}") for at, (_, score) in enumerate(rows, 1)
        ]
    except ScoringError as error:
        return [str(error)]
    commonest, times = Counter(scores).most_common(1)[0]
    if times > 0.9 * len(scores):
        share = "all" if times == len(scores) else "nearly all"
        return [f"{share} of its scores are {'zero' if commonest == 0 else f'equal ({commonest})'}"]
    if direction is Direction.HIGHER:
        scores = [score.copy_negate() for score in scores]
    wrong = [at for at, (above, below) in enumerate(pairwise(scores), 2) if below < above]
    if wrong and scores == sorted(scores, reverse=True):
        return [f"it is sorted worst first, given that {direction} is better for this task"]
    return [f"it is not sorted best first: row {wrong[0]} beats the row above it"] if wrong else []


def _count_faults(board: _Board, listed: int, task: OfficialTask, teams: int | None) -> list[str]:
    if teams is None:
        if board.ends_on_a_page:
            return [f"it has exactly {listed} rows, so it seems to be cut off at the end of a page"]
        if board.pages:
            board.doubts.append("the platform gave no count of teams to hold the rows against")
        return []
    mismatch = f"it has {counted(listed, 'row')} where the platform counts {counted(teams, 'team')}"
    if abs(listed - teams) <= max(5, teams // 50):
        if listed < teams and board.ends_on_a_page:
            board.doubts.append(f"{mismatch}, and ends with a full page")
        return []
    if listed < teams and board.ends_on_a_page:
        return [f"{mismatch}, so it is cut off at the end of a page"]
    # Where the final test set came later, the teams that did not return for it are counted but not listed.
    if listed > 2 * teams or (listed < teams / 2 and Hazard.LATE_SCORES_IN_DOUBT not in task.hazards):
        return [mismatch]
    board.doubts.append(mismatch)
    return []


def score_decimals(scores: list[str], *, as_displayed: bool) -> int:
    """How far the platform rounds. A saved file's trailing zeros are its last editor's, and say nothing."""
    written = {-int(Decimal(score).as_tuple().exponent) for score in scores}
    if as_displayed and len(written) == 1 and 1 < max(written) <= MAX_DECIMALS:
        return max(written)
    # Past 15 digits lies the noise of a float: 0.30000000000000004 was displayed as 0.3.
    context = Context(prec=15)
    needed = (-int(Decimal(score).normalize(context).as_tuple().exponent) for score in scores)
    return min(MAX_DECIMALS, max(0, *needed))


def _freeze(
    board: _Board, task: OfficialTask, competition: Competition | None, origin: str, sha256: str | None
) -> FrozenBoard:
    rows = [(team, str(Decimal(score))) for team, score in board.rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("id", "score"), *rows])
    evidence = BoardEvidence(
        origin=origin,
        file_sha256=sha256,
        frozen_at=datetime.now(UTC).replace(microsecond=0),
        direction=task.metric_direction,
        rows=len(rows),
        score_decimals=score_decimals([score for _, score in rows], as_displayed=bool(board.pages)),
        sha256=text_sha256(text.getvalue()),
        pages=board.pages,
        teams=competition.teams if competition else None,
        deadline=competition.deadline if competition else None,
        differs_from_public=board.differs_from_public,
        notes=tuple(board.notes),
        doubts=tuple(board.doubts),
    )
    return FrozenBoard(reference=text.getvalue(), evidence=evidence)
