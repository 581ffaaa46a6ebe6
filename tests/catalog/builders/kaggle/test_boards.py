import csv
import io
import json
from datetime import timedelta
from decimal import Decimal

import pytest

from mlproctor_catalog.builders.kaggle.boards import fetch_board, import_board, score_decimals
from mlproctor_catalog.builders.kaggle.steps import freeze
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.leaderboard_csv import find_board_file
from mlproctor_catalog.official import official_task
from mlproctor_scoring.snapshot import rounded_score
from tests.catalog.builders.kaggle.material import BOARDS, LEAF, SPOOKY, dojo_file, losses, platform_of
from tests.support.files import zipped
from tests.support.kaggle import error
from tests.support.repository import needs_vectors


def rows_of(board):
    return [(row["id"], Decimal(row["score"])) for row in csv.DictReader(io.StringIO(board.reference))]


def scores_of(board):
    return [score for _, score in rows_of(board)]


def test_every_page_of_the_private_board_is_frozen_and_the_download_is_never_the_reference(kaggle):
    listing = kaggle.competitions.add(SPOOKY.id, {}, losses(450))
    kaggle.fail("GetLeaderboard", error(429, "slow down"))
    board = fetch_board(SPOOKY, platform_of(kaggle))
    assert rows_of(board) == [(str(team), Decimal(score)) for team, score in listing.private]
    evidence = board.evidence
    assert (evidence.pages, evidence.teams, evidence.score_decimals) == (3, 450, 5)
    assert (evidence.differs_from_public, evidence.doubts) == (True, ())
    assert kaggle.count("DownloadLeaderboard") == 0


def test_benchmark_rows_of_the_paged_view_are_known_by_the_download_and_left_out(kaggle):
    kaggle.competitions.add(SPOOKY.id, {}, losses(47), teams=45, benchmarks=(1010, 1047))
    board = fetch_board(SPOOKY, platform_of(kaggle))
    assert {team for team, _ in rows_of(board)} == {str(team) for team in range(1001, 1047) if team != 1010}
    assert board.evidence.notes == ("left out 2 benchmark rows of the host's",)


def scored(scores):
    return {"private": list(enumerate(scores, 1)), "teams": len(scores)}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (scored(["0.00000"] * 45), "all of its scores are zero"),
        (scored(["0"] * 44 + ["1"]), "nearly all of its scores are zero"),
        (scored([""] * 45), "not a number"),
        (scored([*losses(44), "NaN"]), "row 45 is 'NaN'"),
        (scored(losses(5)), "5 rows"),
        ({"private": []}, "empty"),
        (scored(losses()[::-1]), "sorted worst first"),
        (scored([*losses(), "0.001"]), "row 46 beats the row above"),
        ({"private": [(7, score) for score in losses(450)]}, "repeats the team ids '7'"),
        ({"pages": 1}, "200 rows where the platform counts 450 teams, so it is cut"),
        ({"pages": 2}, "400 rows .* cut"),
        ({"pages": 1, "teams": 0}, "seems to be cut off"),
        ({"teams": 2000}, "450 rows where the platform counts 2,000 teams"),
        ({"deadline": "2099-01-01T00:00:00Z"}, "runs until 2099-01-01"),
    ],
)
def test_a_board_that_is_not_whole_and_final_is_not_frozen(kaggle, changes, reason):
    kaggle.competitions.add(SPOOKY.id, {}, losses(450), **changes)
    with pytest.raises(TaskError, match=reason):
        fetch_board(SPOOKY, platform_of(kaggle))


def test_pages_that_go_round_in_a_circle_end_in_a_refusal(kaggle):
    kaggle.competitions.add(SPOOKY.id, {}, losses())
    kaggle.handlers["GetLeaderboard"] = lambda body: {"submissions": [], "nextPageToken": "again"}
    with pytest.raises(TaskError, match="has no last page"):
        fetch_board(SPOOKY, platform_of(kaggle))


@pytest.mark.parametrize(
    ("task", "changes", "doubt"),
    [
        (SPOOKY, {"private": None}, "identical, which the catalog does not expect"),
        (LEAF, {"private": None}, "identical, as the catalog expects"),
        (SPOOKY, {"public": []}, "could not be compared"),
        (SPOOKY, {"public": [(team, "0") for team in range(1001, 1046)]}, "could not be compared"),
        (SPOOKY, {"teams": 60}, "45 rows where the platform counts 60"),
        (SPOOKY, {"deadline": None}, "no deadline"),
    ],
)
def test_what_no_check_can_settle_is_left_for_a_sign_off(kaggle, task, changes, doubt):
    kaggle.competitions.add(task.id, {}, losses(), **changes)
    (found,) = fetch_board(task, platform_of(kaggle)).evidence.doubts
    assert doubt in found


@pytest.mark.parametrize(
    ("scores", "as_displayed", "decimals"),
    [
        (["0.50000", "0.60000"], True, 5),
        (["0.50000", "0.61000"], False, 2),
        (["3438191.0", "1026497741.0"], True, 0),
        (["0.1", "0.30000000000000004"], False, 1),
        (["0.5555", "1e-05", "-2.4533252951579745e+25"], False, 5),
    ],
)
def test_the_board_tells_how_far_scores_are_rounded(scores, as_displayed, decimals):
    assert score_decimals(scores, as_displayed=as_displayed) == decimals


@needs_vectors
def test_all_38_real_boards_import_and_no_score_is_changed_by_the_decimals_found(tmp_path):
    decimals = {}
    for file in sorted(BOARDS.glob("*.json")):
        real = json.loads(file.read_text())
        task = official_task(real["competition"])
        dojo_file(
            tmp_path / "mledojo/competitions" / task.id / "info/private_leaderboard.csv", real["scores"]
        )
        board = import_board(task, find_board_file(tmp_path, task.id))
        decimals[task.id] = board.evidence.score_decimals
        assert board.evidence.rows == real["teams"]
        rounded = [rounded_score(score, decimals[task.id], "") for score in scores_of(board)]
        assert rounded == list(map(Decimal, real["scores"]))
    assert len(decimals) == 38
    known = {LEAF.id: 5, "bms-molecular-translation": 2, "predict-volcanic-eruptions-ingv-oe": 0}
    assert {slug: decimals[slug] for slug in known} == known


KAGGLE = "Rank,TeamId,TeamName,LastSubmissionDate,Score,SubmissionCount,TeamMemberUserNames\n" + "".join(
    ('0,9,"Uniform Benchmark",2017-01-01,0.0115,1,\n' if rank == 3 else "")
    + f'{rank},{1000 + rank},"Équipe, ""{rank}""",2017-01-01 10:00:00,{score},4,"a,b"\n'
    for rank, score in enumerate(losses(), 1)
)
MLE_BENCH = (
    "scoreNullable,teamId,hasTeamName,submissionDate,score,hasScore\n"
    + "".join(f"{score},{team},True,2017-01-01,{score},True\n" for team, score in enumerate(losses(), 1001))
    + ",77,True,2017-01-01,,False\n"
)
SPREADSHEET = "Final standings;;\r\n\r\nRANK;Team Id;Score\r\n" + "".join(
    f"{rank};1.{rank:03};{score.replace('.', ',')}\r\n" for rank, score in enumerate(losses(), 1)
)


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (KAGGLE.encode("utf-8-sig"), "kaggle"),
        (KAGGLE.encode("cp1252"), "kaggle"),
        (zipped({f"{SPOOKY.id}-privateleaderboard-2026.csv": KAGGLE}), "kaggle"),
        (SPREADSHEET.encode("utf-16"), "kaggle"),
        (MLE_BENCH.encode(), "mle-bench"),
    ],
    ids=["with a mark", "Windows", "zipped", "German spreadsheet", "MLE-bench"],
)
def test_each_layout_gives_the_same_teams_however_it_was_saved(tmp_path, content, layout):
    (tmp_path / "board").write_bytes(content)
    board = import_board(SPOOKY, tmp_path / "board")
    assert rows_of(board) == list(zip(map(str, range(1001, 1046)), map(Decimal, losses()), strict=True))
    assert board.evidence.origin == layout
    assert board.evidence.doubts


def ranked(ranks):
    return "rank,score\n" + "".join(f"{rank},{rank / 1000}\n" for rank in ranks)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("leaderboard.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "git lfs pull"),
        ("board.zip", zipped({f"{SPOOKY.id}-publicleaderboard-2026.csv": KAGGLE}), "is the public board"),
        ("public_leaderboard.csv", ranked(range(1, 46)), "is the public board"),
        (f"{LEAF.id}.csv", ranked(range(1, 46)), "is the board of leaf-classification"),
        ("b.csv", ranked(range(1, 51)), "exactly 50 rows"),
        ("b.csv", ranked(range(21, 66)), "top of the board is missing"),
        ("b.csv", ranked([*range(1, 30), *range(60, 70)]), "teams are missing"),
        ("b.csv", ranked(range(1, 46)) + "Total,1.035\n", "line 47.*not a whole number"),
        ("b.csv", ranked(range(1, 46)) + "46,n/a\n", "line 47.*not a number"),
        ("b.csv", "team,points\na,1\n", "not a leaderboard's"),
        ("b.csv", "rank,score\n", "no rows"),
        ("b.csv", "", "empty"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_is_not_the_final_private_board_is_refused_with_the_reason(
    tmp_path, name, content, reason
):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(TaskError, match=reason):
        import_board(SPOOKY, tmp_path / name)


def test_a_renamed_download_is_known_as_the_public_board_by_its_scores(kaggle, tmp_path):
    public = [(team, f"{team / 100}") for team in range(1, 46)]
    kaggle.competitions.add(SPOOKY.id, {}, losses(), public=public)
    with pytest.raises(TaskError, match="is the public board, judging by its scores"):
        import_board(SPOOKY, dojo_file(tmp_path / "a.csv", dict(public).values()), platform_of(kaggle))
    board = import_board(SPOOKY, dojo_file(tmp_path / "b.csv", losses()), platform_of(kaggle))
    assert (board.evidence.differs_from_public, board.evidence.teams) == (True, 45)


def test_a_board_can_be_imported_while_the_platform_is_away_and_keeps_its_date_when_frozen_again(
    kaggle, store
):
    kaggle.fail("GetCompetition", error(503, "down"), times=9)
    file = dojo_file(store.root / "saved.csv", losses())
    first = freeze(store, SPOOKY, platform_of(kaggle, tries=1), file)
    assert (first.evidence.rows, first.evidence.teams, first.evidence.differs_from_public) == (45, None, None)
    first.evidence = first.evidence.model_copy(
        update={"frozen_at": first.evidence.frozen_at - timedelta(days=1)}
    )
    store.keep_board(SPOOKY.id, first)
    assert freeze(store, SPOOKY, None, file) == first
