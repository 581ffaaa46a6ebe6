import json
from decimal import Decimal
from fractions import Fraction

from hypothesis import strategies as st

from mlproctor_catalog.files.leaderboard_csv import read_board_file
from mlproctor_scoring.aggregate import aggregate_experiment
from mlproctor_scoring.documents import read_json
from mlproctor_scoring.rank import grade
from mlproctor_scoring.snapshot import Snapshot, seal
from tests.fuzz.fuzzing import ALTERATION, CSV_DAMAGE, DAMAGE, folder_of, fuzz, unless_refused
from tests.scoring.audit.forgery import BOARD, closed
from tests.support.files import zipped

RESULT = {
    key: BOARD[key] for key in ("competition_id", "metric", "direction", "test_set_id", "split", "track")
}
FILES = list(closed().experiment_log.files())
LAYOUTS = [
    b'Rank,TeamId,TeamName,Score\n0,9,host,0.1\n1,11,"a, b",0.9\n2,12,c,0.8\n3,13,d,\n',
    b"rank,score\n1,0.9\n2,0.8\n3,0.7\n",
    b"scoreNullable,teamId,score\n0.9,11,0.9\n0.8,12,0.8\nNone,13,None\n",
    b"id,score\na,0.9\nb,0.8\n",
]


@fuzz(75, alter=ALTERATION)
def test_any_sealed_snapshot_is_refused_or_ranks_as_plain_counting_does(alter):
    document = alter({"board": BOARD, "result": RESULT | {"raw_score": "2"}})
    board, result = document.get("board"), document.get("result")
    if graded := unless_refused(lambda: grade(seal(board), result)):

        def exact(score):
            value, decimals = Fraction(Decimal(str(score))), board.get("score_decimals")
            return value if decimals is None else round(value, decimals)

        ours, others = exact(result["raw_score"]), [exact(row["score"]) for row in board["rows"]]
        assert (graded.beaten, graded.tied) == (sum(other > ours for other in others), others.count(ours))


@fuzz(50, damage=DAMAGE, encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_damaged_snapshot_is_refused_or_is_the_same(damage, encoding):
    with folder_of({"board": damage(json.dumps(BOARD, ensure_ascii=False).encode(encoding))}) as root:
        assert unless_refused(lambda: Snapshot.parse(read_json(root / "board"))) in (
            None,
            Snapshot.parse(BOARD),
        )


@fuzz(30, alter=ALTERATION)
def test_an_experiments_files_are_refused_or_give_a_score_in_range(alter):
    files = alter(FILES)
    if len(files) == 3 and (
        total := unless_refused(lambda: aggregate_experiment(*files, partial_tiers=True))
    ):
        assert total["overall"] is None or 0 <= total["overall"] <= 100
        json.dumps(total, allow_nan=False)


@fuzz(40, layout=st.sampled_from(LAYOUTS), damage=CSV_DAMAGE)
def test_a_damaged_board_file_is_refused_or_has_finite_scores(layout, damage):
    with folder_of({"board.csv": damage(layout)}) as root:
        if board := unless_refused(lambda: read_board_file(root / "board.csv", "toy")):
            assert all(Decimal(score).is_finite() for _, score in board.rows if score)


@fuzz(30, damage=DAMAGE)
def test_a_damaged_download_of_a_board_is_refused_or_is_the_same(damage):
    with folder_of({"toy.zip": damage(zipped({"tabl\u00e9.csv": LAYOUTS[0]}))}) as root:
        if board := unless_refused(lambda: read_board_file(root / "toy.zip", "toy")):
            assert board.rows == [("11", "0.9"), ("12", "0.8"), ("13", "")]
