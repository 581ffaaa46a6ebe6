"""Validate and score a shuffled submission as a whole process, beside pandas and scikit-learn."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.rows import Row

BASELINE = "pandas + scikit-learn"
REPEATS = {1_000_000: 7, 10_000_000: 3}

# In a process of its own, because a child's peak memory starts from its parent's.
WRITE = """
import sys
import numpy as np
import polars as pl

rows, generator = int(sys.argv[3]), np.random.default_rng(0)
ids, labels = pl.int_range(rows, eager=True), generator.integers(2, size=rows)
pl.DataFrame({"id": ids, "y": labels}).write_csv(sys.argv[1])
scores = pl.DataFrame({"id": ids, "y": 0.2 * labels + 0.8 * generator.random(rows)})
scores[generator.permutation(rows)].write_csv(sys.argv[2])
"""

OURS = """
import sys
from pathlib import Path
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.submission import score

spec = SubmissionSpec(id_column="id", target_columns=("y",), metric="roc_auc")
print(score(spec, Path(sys.argv[1]), Path(sys.argv[2])).raw_score)
"""

PANDAS = """
import sys
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

answers, submission = (pd.read_csv(path).sort_values("id", ignore_index=True) for path in sys.argv[1:])
assert answers["id"].equals(submission["id"]) and np.isfinite(submission["y"]).all()
print(roc_auc_score(answers["y"], submission["y"]))
"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    score: float


def run(program: str, files: list[Path]) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", program, *files], stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("a contender failed; its error is above")
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - start, mebibytes, float(output))


def compare(rows: int, repeats: int) -> tuple[Cost, Cost]:
    """Our medians and the baseline's."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "answers.csv"), Path(folder, "submission.csv")]
        subprocess.run([sys.executable, "-c", WRITE, *files, str(rows)], check=True)
        # In turns, so that other load on the machine falls on both alike.
        rounds = [(run(OURS, files), run(PANDAS, files)) for _ in range(repeats)]
    ours, theirs = (
        Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    )
    if not math.isclose(ours.score, theirs.score, rel_tol=1e-12):
        raise SystemExit(f"the scores differ: {ours.score} and {theirs.score}")
    return ours, theirs


def measure() -> list[Row]:
    found, costs = [], []
    for rows, repeats in REPEATS.items():
        ours, theirs = compare(rows, repeats)
        costs.append(ours)
        work = f"Validate and score {rows // 10**6}M shuffled rows"
        found += [
            Row(f"{work}: time", ours.seconds, "s", BASELINE, theirs.seconds, at_most=1 / 2.5),
            Row(f"{work}: peak memory", ours.mebibytes, "MiB", BASELINE, theirs.mebibytes, at_most=1),
        ]
    few, many = costs
    return [
        *found,
        Row("Ten times the rows: time", many.seconds, "s", "1M rows", few.seconds, at_most=10),
        Row("Ten times the rows: peak memory", many.mebibytes, "MiB", "1M rows", few.mebibytes, at_most=10),
    ]
