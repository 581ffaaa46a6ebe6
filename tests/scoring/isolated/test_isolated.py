import gzip
import os
from pathlib import Path

import pytest

from mlproctor_scoring import isolated
from mlproctor_scoring.errors import CheckCrashed, ScoringError
from mlproctor_scoring.isolated import check_until_valid, repair_isolated, score_isolated
from mlproctor_scoring.isolated.control import CRASHES_THE_CHECKER
from mlproctor_scoring.isolated.process_pool import run_child
from mlproctor_scoring.spec import SubmissionSpec
from tests.support.files import zipped

SPEC = SubmissionSpec(id_column="id", target_columns=("y",), metric="mae")
ANSWERS, GOOD = "id,y\n1,1\n2,2", "id,y\n2,2\n1,2"
MIB = 2**20


def test_a_child_scores_without_importing_from_the_current_folder(blob, tmp_path, monkeypatch):
    (tmp_path / "polars.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert score_isolated(SPEC, blob(ANSWERS), blob(GOOD).relative_to(tmp_path)).raw_score == "0.5"


def test_thousands_of_files_are_checked_in_order_until_one_is_valid(blob, tmp_path):
    files = [*[blob("id\n1")] * 3000, blob(GOOD), tmp_path / "never opened"]
    assert [check.valid for check in check_until_valid(SPEC, blob(ANSWERS), files)] == [False] * 3000 + [True]
    assert check_until_valid(SPEC, blob(ANSWERS), []) == []


def test_hostile_files_are_invalid_within_a_small_memory_limit(blob):
    header = b"id,y\n"
    long_rows = gzip.compress((b"1," + b"1" * 99_997 + b"\n") * 100, 1)
    cases = [
        (gzip.compress(header) + long_rows * 100, "unpacks to a size too large"),
        (zipped([("s", header + b"1" * 20 * MIB)]), "unpacks to a size too large"),
        (zipped((str(n), "") for n in range(3000)), "many files"),
        (gzip.compress(b"") * 100_001, "parts"),
        (header + b"1,1\n" * 2 * MIB, "too many rows"),
        (header + b"\n" * 8 * MIB, "too many rows"),
        (b"id,y" + b"," * 2 * MIB + b"\n1,1", "columns"),
        (b"id,y" + b"," * 900 + (b"\n1,1" + b"," * 900) * 9000, "too many extra columns"),
        (header + b"1" + b"," * 3 * MIB, "cells"),
        (header + b"1," + b"9" * 8 * MIB, "longer than"),
        (header + (b'"' + b"\n" + b'"' + b"," * MIB) * 8, "longer than"),
        (header + ("\ufdfa" * 500_000 + "," + "\ufdfa" * 500_000 + "\n").encode() * 5, "unknown id"),
        (b"\0" * 17 * MIB, "too large"),
    ]
    checks = check_until_valid(SPEC, blob(ANSWERS), [blob(data) for data, _ in cases], memory_bytes=768 * MIB)
    for check, (_, cause) in zip(checks, cases, strict=True):
        assert cause in " ".join(check.problems)
        assert len(check.model_dump_json()) < 2000


def test_a_child_that_hits_a_limit_is_a_crash_not_a_verdict(blob):
    with pytest.raises(CheckCrashed, match="no verdict"):
        score_isolated(SPEC, blob(ANSWERS), blob(GOOD), memory_bytes=MIB)
    with pytest.raises(CheckCrashed, match="time limit"):
        score_isolated(SPEC, blob(ANSWERS), blob(GOOD), seconds_per_file=0.0001)


def test_broken_labels_are_both_a_refusal_and_no_verdict(blob):
    with pytest.raises(CheckCrashed, match="repeated id") as failure:
        score_isolated(SPEC, blob("id,y\n1,1\n1,2"), blob(GOOD))
    assert isinstance(failure.value, ScoringError)


def test_a_file_that_ends_the_child_where_the_labels_do_not_is_invalid(blob, tmp_path, monkeypatch):
    def short_for_the_endless_file(module, request, *others):
        limit = {"seconds": 0.05} if request["files"] == [str(endless)] else {}
        return run_child(module, request | limit, *others)

    os.mkfifo(endless := tmp_path / "endless")
    monkeypatch.setattr(isolated, "run_child", short_for_the_endless_file)
    verdict = score_isolated(SPEC, blob(ANSWERS), endless)
    assert (verdict.valid, verdict.problems) == (False, (CRASHES_THE_CHECKER,))


def test_a_repaired_file_that_cannot_be_written_is_no_verdict(blob):
    with pytest.raises(CheckCrashed, match="No space left"):
        repair_isolated(SPEC, blob(ANSWERS), blob(GOOD.replace(",", ";")), Path("/dev/full"))
