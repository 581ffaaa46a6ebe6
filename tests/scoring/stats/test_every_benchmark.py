import json
import random

import numpy as np
import pytest
from scipy import stats

from mlproctor_scoring.stats.inputs import Constants, Settings
from mlproctor_scoring.stats.report import BenchmarkStatistics, every_benchmark
from mlproctor_scoring.stats.tables import sections

QUICK = Settings(draws=100)


def test_each_benchmark_has_its_statistics_or_the_reason_why_not(rows):
    report = every_benchmark(rows({"t": {"a": [2, 3], "baseline": [1]}}), settings=QUICK)
    assert [name for name, outcome in report if outcome.statistics] == ["mlagentbench", "mlgym", "elo"]
    assert "'sota'" in report.airs.reason
    assert "'board'" in report.mlebench.reason
    assert BenchmarkStatistics.model_validate_json(report.model_dump_json()) == report
    assert {outcome.reason for _, outcome in every_benchmark([])} == {"there are no runs"}


def test_partial_statistics_name_the_tasks_that_they_leave_out(rows):
    some = rows({"t": {"a": [2], "baseline": [1]}, "u": {"a": [1], "b": [1]}})
    assert "('u')" in every_benchmark(some).mlagentbench.reason
    result = every_benchmark(some, settings=Settings(partial=True)).mlagentbench.statistics
    assert (list(result.references), list(result.systems)) == (["t"], ["a", "baseline"])
    assert result.notes[0].startswith("Left out 1 task ('u')")


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_extreme_scores_in_any_order_give_the_same_finite_report(rows, seed):
    chance = random.Random(seed)
    numbers = [0.0, -0.0, 1.0, -1.0, 0.5, 5e-324, 1e-300, 1e25, 1.7e308, -1.7e308]
    tasks = {
        task: {
            system: [
                chance.choices([None, *numbers], k=chance.randint(1, 2)) for _ in range(chance.randint(1, 3))
            ]
            for system in ("a", "b", "baseline")
        }
        for task in ("t", "loss")
    }
    constants = {
        task: Constants(
            reference=chance.choice(numbers),
            sota=chance.choice(numbers),
            optimum=1.7e308 if task == "t" else -1.7e308,
            board=tuple(chance.choices(numbers, k=4)),
        )
        for task in tasks
    }
    given = rows(tasks)
    report = every_benchmark(given, constants, settings=QUICK)
    assert [outcome.reason for _, outcome in report] == [None] * 5
    json.dumps(report.model_dump(), allow_nan=False)
    for _, outcome in report:
        assert all(
            len(row) == len(table.headers) for table in sections(outcome.statistics) for row in table.rows
        )
    chance.shuffle(given)
    assert every_benchmark(given, constants, settings=QUICK) == report


@pytest.mark.parametrize("seed", range(5))
def test_ratings_predict_each_players_own_number_of_wins(compute, seed):
    chance = random.Random(seed)
    scores = {f"p{at}": [chance.gauss(at, 2) for _ in range(20)] for at in range(6)}
    result = compute("elo", {"t": scores})
    assert np.mean(list(result.elo.values())) == pytest.approx(1000)
    for player, rating in result.elo.items():
        expected = sum(400 / (1 + 10 ** ((other - rating) / 400)) for other in result.elo.values()) - 200
        assert expected == pytest.approx(result.players[player].wins)
        assert result.players[player].interval[0] < rating < result.players[player].interval[1]


def test_an_interval_follows_its_seed_and_agrees_with_scipys_bootstrap(compute):
    scores = np.random.default_rng(1).uniform(size=(2, 15))
    tasks = {task: {"a": list(runs)} for task, runs in zip("tu", scores, strict=True)}
    constants = {task: {"sota": 1, "worst": 0} for task in tasks}
    first, again, other = (
        compute("airs", tasks, constants, seed=seed, draws=5000).systems["a"].identity.interval
        for seed in (1, 1, 2)
    )
    assert first == again != other
    theirs = stats.bootstrap(
        scores, lambda t, u, axis: (t.mean(axis) + u.mean(axis)) / 2, method="percentile", rng=0
    )
    assert first == pytest.approx(tuple(theirs.confidence_interval), abs=0.01)
