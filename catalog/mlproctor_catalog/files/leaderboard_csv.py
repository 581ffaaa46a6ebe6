"""A leaderboard saved as CSV, in the layout of Kaggle, MLE-Dojo or MLE-bench."""

import re
import zipfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import polars as pl

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.files import is_lfs_pointer
from mlproctor_catalog.official import official_tasks
from mlproctor_scoring.archive.unpack import zip_lists_over
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import Table, read_table
from mlproctor_scoring.table.numbers import NotationError, plain_notation
from mlproctor_scoring.wording import counted

_MAX_BYTES = 64 * 2**20
_MAX_NAMES = 1000
_NO_SCORE = ["", "none", "null"]
_KAGGLE_NAME = re.compile(r"(.+)-(?:public|private)leaderboard", re.IGNORECASE)
_PUBLIC = re.compile(r"public[\W_]*(?:leader[\W_]*)?board|(?:^|[\W_])public(?:$|[\W_])", re.IGNORECASE)
_PLACES = (
    "{slug}/info/private_leaderboard.csv",
    "{slug}/private_leaderboard.csv",
    "{slug}/leaderboard.csv",
    "{slug}.csv",
    "{slug}-privateleaderboard*",
)
_CHECKOUTS = ("", "mledojo/competitions/", "mlebench/competitions/")


class Layout(StrEnum):
    KAGGLE = "kaggle"
    MLE_DOJO = "mle-dojo"
    MLE_BENCH = "mle-bench"
    PLAIN = "id,score"


# The columns that tell a layout, besides the score. The first that fits is taken.
_LAYOUTS: dict[Layout, list[tuple[str, ...]]] = {
    Layout.KAGGLE: [("Rank", "TeamId"), ("TeamId", "TeamName")],
    Layout.MLE_BENCH: [("teamId",)],
    Layout.MLE_DOJO: [("rank",)],
    Layout.PLAIN: [("id",)],
}


@dataclass(frozen=True)
class SavedBoard:
    layout: Layout
    rows: list[tuple[str, str]]
    """Each team's id and score, in the file's order. A team without a score has an empty one."""
    benchmarks: frozenset[str]
    """The ids of the host's own rows, which are not among `rows`."""
    named_public: bool


def find_board_file(place: Path, slug: str) -> Path:
    """The file itself, or this competition's in a folder of boards or a checkout of MLE-Dojo or MLE-bench."""
    if not place.is_dir():
        return place
    for pattern in (checkout + name.format(slug=slug) for name in _PLACES for checkout in _CHECKOUTS):
        if found := sorted(place.glob(pattern)):
            return found[-1]
    raise TaskError(f"{place} holds no board for {slug}; put it there as {slug}.csv")


def read_board_file(path: Path, slug: str) -> SavedBoard:
    try:
        if is_lfs_pointer(path):
            raise TaskError(
                f"{path} is a Git LFS pointer, not the board; run `git lfs pull` in its repository"
            )
        names = _names(path)
        _require_competition(path, names, slug)
        layout, table = _read(path)
        rows, benchmarks = _rows(table)
    except OSError as error:
        raise TaskError(f"{path} cannot be read: {error.strerror}") from error
    except ScoringError as error:
        raise TaskError(f"{path}: {error}") from error
    return SavedBoard(layout, rows, benchmarks, any(map(_PUBLIC.search, names)))


def _names(path: Path) -> list[str]:
    """Kaggle's download is <slug>.zip, and only the file inside says which board it is."""
    try:
        with path.open("rb") as file:
            if zip_lists_over(file, _MAX_NAMES):
                return [path.name]
        with zipfile.ZipFile(path) as archive:
            return [path.name, *(name.rpartition("/")[2] for name in archive.namelist())]
    except Exception:  # It is no zip, or a damaged one, which the reader of tables will say.
        return [path.name]


def _require_competition(path: Path, names: list[str], slug: str) -> None:
    """A board holds nothing that says whose it is, but the place where it was saved may."""
    hints = [found[1] if (found := _KAGGLE_NAME.match(name)) else name.partition(".")[0] for name in names]
    hints += path.absolute().parts[-2:-4:-1]
    slugs = {task.id.lower(): task.id for task in official_tasks()}
    named = next((slugs[hint.lower()] for hint in hints if hint.lower() in slugs), slug)
    if named != slug:
        raise TaskError(f"by its name, {path} is the board of {named}; give that of {slug}")


def _read(path: Path) -> tuple[Layout, Table]:
    for layout, choices in _LAYOUTS.items():
        for columns in choices:
            try:
                return layout, read_table(path, ["score", *columns], max_bytes=_MAX_BYTES)
            except ScoringError as error:
                if not str(error).startswith("the header lacks"):
                    raise
    raise ScoringError(
        "the header is not a leaderboard's; it needs the columns Rank, TeamId and Score (Kaggle), rank and score "
        "(MLE-Dojo), or teamId and score (MLE-bench)"
    )


def _rows(table: Table) -> tuple[list[tuple[str, str]], frozenset[str]]:
    columns = {name.lower(): name for name in table.frame.columns}
    scored = ~table.frame["score"].str.to_lowercase().is_in(_NO_SCORE)
    if not scored.any():
        raise ScoringError("no row has a score")
    # The reader takes a column whole, so the gaps borrow a score that is in the file's own notation.
    filler = table.frame["score"].filter(scored)[0]
    table.frame = table.frame.with_columns(table.frame["score"].set(~scored, filler))
    scores = [text if has else "" for text, has in zip(table.number_texts("score"), scored, strict=True)]
    if team := columns.get("teamid"):
        ids = _whole_numbers(table, team)
    else:
        ids = table.frame["id"].to_list() if "id" in columns else [f"row-{n + 1}" for n in range(len(scores))]
    rows = list(zip(ids, scores, strict=True))
    if "rank" not in columns:
        return rows, frozenset()
    ranks = [int(rank) for rank in _whole_numbers(table, columns["rank"])]
    # Kaggle gives a benchmark rank 0. Without team ids, a 0 is just where a count began.
    benchmarks = frozenset(name for name, rank in zip(ids, ranks, strict=True) if team and rank == 0)
    rows = [row for row in rows if row[0] not in benchmarks]
    if rows:
        _require_every_rank([rank for rank in ranks if rank or not team], len(benchmarks))
    return rows, benchmarks


def _whole_numbers(table: Table, column: str) -> list[str]:
    """Ranks and ids, to which a spreadsheet may have added thousands separators or a decimal zero."""
    texts = table.frame[column].str.replace(r"[.,]0{1,2}$", "")
    grouped = texts.str.contains(r"^\d{1,3}([., '\u00a0\u202f\u2019]\d{3})+$")
    texts = texts.str.replace_all(r"\D", "").zip_with(grouped, texts)
    try:
        texts = plain_notation(texts, ",", False, [])
    except NotationError as error:
        table.refuse(column, error.cells, "is not a whole number")
    numbers = texts.cast(pl.UInt64, strict=False)
    table.refuse(column, numbers.is_null(), "is not a whole number")
    return numbers.cast(pl.String).to_list()


def _require_every_rank(ranks: list[int], benchmarks: int) -> None:
    if min(ranks) > 1:
        raise ScoringError(f"the best rank is {min(ranks)}, so the top of the board is missing")
    # A team that was removed after the ranks were given leaves a gap, so a few are borne.
    if max(ranks) > (len(ranks) + benchmarks) * 1.02:
        raise ScoringError(
            f"the ranks run to {max(ranks):,} over only {counted(len(ranks), 'row')}, so teams are missing"
        )
