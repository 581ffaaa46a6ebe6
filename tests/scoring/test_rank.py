import decimal
import hashlib
import json
import sys

import pytest

from mlproctor_scoring.documents import read_json
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.rank import grade, rank
from mlproctor_scoring.snapshot import Snapshot, seal
from tests.support.imports import loaded_by
from tests.support.repository import VECTORS, needs_vectors

PLACE = {
    "competition_id": "toy",
    "metric": "rmse",
    "direction": "lower",
    "test_set_id": "v1",
    "split": "private",
    "track": "official",
}


def board(scores=(1, 2, 2, 3, 4), **changes):
    rows = [{"id": f"team-{n}", "score": score} for n, score in enumerate(scores)]
    flags = {"unit": "team", "frozen": True, "complete": True, "final": True, "score_decimals": 5}
    origin = {"frozen_at": "2026-01-01T00:00:00Z", "source_url": "https://example.org/toy"}
    return seal(PLACE | flags | origin | {"rows": rows} | changes)


def real_board(path):
    saved = read_json(path)
    direction = "lower" if saved["lower_is_better"] else "higher"
    return Snapshot.parse(board(saved["scores"], direction=direction)), saved["scores"]


@needs_vectors
def test_the_published_results_reproduce_to_the_last_digit():
    published = read_json(VECTORS / "leaderboards_index.json")["published_checks"]
    assert len(published) == 3
    for expected in published:
        snapshot, _ = real_board(VECTORS / "leaderboards" / f"{expected.pop('competition')}.json")
        found = rank(snapshot, expected["raw_score"]).to_json()
        assert {key: found[key] for key in expected} == expected


@needs_vectors
def test_every_real_board_seals_and_ranks_its_own_best_and_worst():
    paths = sorted((VECTORS / "leaderboards").glob("*.json"))
    assert len(paths) == 38
    for path in paths:
        snapshot, scores = real_board(path)
        best, worst = rank(snapshot, scores[0]), rank(snapshot, scores[-1])
        assert (best.better, worst.beaten, best.reference_count) == (0, 0, len(scores)), path.name
        assert best.quadratic_score > worst.quadratic_score > 0


def test_a_grade_has_every_field_and_ties_count_half():
    snapshot = board()
    assert grade(snapshot, PLACE | {"raw_score": 2}).to_json() == PLACE | {
        "raw_score": "2.00000",
        "reference_count": 5,
        "beaten": 2,
        "tied": 2,
        "better": 1,
        "percentile": 0.6,
        "quadratic_score": 36.0,
        "midrank_if_inserted": 3.0,
        "top_10_percent": False,
        "top_1_percent": False,
        "snapshot_sha256": snapshot["sha256"],
    }


def test_the_top_flags_include_their_boundary():
    snapshot = Snapshot.parse(board(range(100), direction="higher"))
    grades = [rank(snapshot, score) for score in (89, 89.5, 98, 98.5)]
    assert [g.top_10_percent + g.top_1_percent for g in grades] == [0, 1, 1, 2]


def test_the_hash_covers_unknown_keys_and_numbers_as_written():
    expected = hashlib.sha256('{"a":[1,1.0,1e+25],"z":"é"}'.encode()).hexdigest()
    assert seal({"z": "é", "sha256": "old", "a": [1, 1.0, 1e25]})["sha256"] == expected
    with pytest.raises(ScoringError, match="does not match"):
        Snapshot.parse(board() | {"note": "added later"})


@pytest.mark.parametrize(
    ("score", "decimals", "rounded"),
    [
        ("0.125", 2, "0.12"),
        (0.135, 2, "0.14"),
        (2.675, 2, "2.68"),
        (2.5, 0, "2"),
        ("0.1234567", None, "0.1234567"),
        (1e25, 5, "1" + "0" * 25 + ".00000"),
        (sys.float_info.max, 15, "17976931348623157" + "0" * 292 + "." + "0" * 15),
        (5e-324, 5, "0.00000"),
    ],
)
def test_scores_round_half_to_even_whatever_the_callers_decimal_context(score, decimals, rounded):
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP):
        assert rank(Snapshot.parse(board(score_decimals=decimals)), score).raw_score == rounded


@pytest.mark.parametrize(
    "score",
    [True, None, [1], "", "1,5", "nan", "sNaN", float("inf"), "1e999999999", "1e-999999999", "9" * 2000],
    ids=lambda score: repr(score)[:16],
)
def test_what_is_not_a_score_is_refused(score):
    with pytest.raises(ScoringError, match="raw_score"):
        grade(board(), PLACE | {"raw_score": score})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"frozen": "true"}, "not frozen"),
        ({"source_url": ""}, "source_url"),
        ({"frozen_at": None}, "frozen_at"),
        ({"split": "unknown"}, "split is 'unknown'"),
        ({"test_set_id": "unverified"}, "test_set_id is 'unverified'"),
        ({"split": "holdout"}, "public or private"),
        ({"final": False}, "not final"),
        ({"complete": False}, "not complete"),
        ({"unit": "submission"}, "'team'"),
        ({"track": "offline"}, "reference_system"),
        ({"direction": "up"}, "direction"),
        ({"score_decimals": 16}, "score_decimals"),
        ({"score_decimals": True}, "score_decimals"),
        ({"scores": [1]}, "at least two rows"),
        ({"scores": [1, 1.000001]}, "equal"),
        ({"scores": [1, "Infinity"]}, "infinite"),
        ({"scores": [1, float("nan")]}, "NaN"),
        ({"rows": [{"id": "a", "score": 1}, {"id": "a", "score": 2}]}, "repeats the id 'a'"),
        ({"rows": [{"id": "a", "score": 1}, {"id": "", "score": 2}]}, "empty id"),
        ({"rows": [1, 2]}, "must be a JSON object"),
        ({"note": "\ud800"}, "Unicode"),
    ],
)
def test_an_unfit_snapshot_is_refused_with_its_cause(changes, cause):
    with pytest.raises(ScoringError, match=cause):
        Snapshot.parse(board(**changes))


@pytest.mark.parametrize("key", PLACE)
def test_a_result_from_another_test_is_refused(key):
    with pytest.raises(ScoringError, match=f"its {key} is 'other'"):
        grade(board(), PLACE | {"raw_score": 1, key: "other"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_sealed_file_keeps_its_hash_in_any_unicode_encoding(tmp_path, encoding):
    snapshot = board(note="é")
    (tmp_path / "s").write_text(json.dumps(snapshot, ensure_ascii=False), encoding=encoding)
    assert Snapshot.parse(read_json(tmp_path / "s")).sha256 == snapshot["sha256"]


def test_the_pure_modules_load_no_numerics():
    modules = (f"mlproctor_scoring.{name}" for name in ("rank", "aggregate", "isolated"))
    assert not {"numpy", "polars"} & loaded_by(*modules)
