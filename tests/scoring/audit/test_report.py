import numpy as np
import pytest
from scipy import stats

from mlproctor_scoring.audit import intervals
from mlproctor_scoring.audit.report import ExperimentReport, report
from tests.scoring.audit.experiment_logs import evaluation, experiment_log, result, totalled
from tests.support.imports import loaded_by


def closed(scores, **options):
    return report(experiment_log(scores, **options), "closed", [])


def test_tiers_weigh_the_same_and_failed_or_missing_runs_are_zero():
    found = closed({"e1": [80, 60], "e2": [20, "agent_failure"], "h1": [None, 20]})
    assert (found.overall, found.tier_means) == (25, {"easy": 40, "hard": 10})
    assert found.missing_tiers == ["medium"]
    assert [line.mean for line in found.tasks] == [70, 10, 10]
    assert [cell.score for cell in found.cells] == [80, 60, 20, 0, 0, 20]
    coverage = found.coverage
    assert (coverage.expected, coverage.scored, coverage.failed, coverage.never_started) == (6, 4, 1, 1)
    assert (found.ranked, found.provisional, found.resources.cpu_hours) == (True, False, 2.5)
    assert ExperimentReport.model_validate_json(found.model_dump_json()) == found


def test_a_replaced_attempt_stays_in_the_failures_the_cell_and_the_costs():
    rerun = result("e1", 1, 50, experiment_attempt=2, attempt=2)
    found = closed({"e1": ["infra_failure"], "e2": ["invalid_submission"]}, more=[rerun])
    assert [(each.blame, each.status, each.runs, each.replaced) for each in found.failures] == [
        ("service", "infra_failure", 1, 1),
        ("agent", "invalid_submission", 1, 0),
    ]
    assert [attempt.score for attempt in found.cells[0].attempts] == [None, 50]
    assert (found.overall, found.coverage.reruns, found.resources.jobs) == (25, 1, 3)
    assert found.feedback.outside_runs == 0


@pytest.mark.parametrize("state", ["open", "abandoned"])
def test_an_unclosed_experiment_is_provisional_unranked_and_has_no_interval(state):
    found = report(experiment_log({f"e{n}": [n, 3 * n] for n in range(9)}), state, [])
    assert (found.provisional, found.ranked, found.overall) == (True, False, 8)
    assert state in found.unranked_because[0]
    assert found.task_interval.bounds is found.seed_interval.bounds is None


def test_a_pending_rerun_is_no_zero():
    found = report(experiment_log({"e1": ["infra_failure", 50], "e2": [10, 20]}), "open", [])
    assert found.overall is found.gain.overall_from_first_submissions is None
    assert [line.mean for line in found.tasks] == [None, 15]
    assert (found.coverage.awaiting_rerun, found.coverage.failed) == (1, 0)


def test_unisolated_runs_and_a_wholly_withdrawn_roster_are_not_ranked():
    assert closed({"e1": [5]}, runs={"flags": ["unisolated"]}).unranked_because == ["1 run had no sandbox"]
    gone = closed({"e1": [5]}, withdrawn=["e1"])
    assert (gone.overall, gone.unranked_because) == (None, ["all its tasks were withdrawn"])


def test_feedback_from_outside_is_that_of_each_tasks_last_run_to_close():
    runs = [
        result("e1", 1, 5, outside_runs=4, outside_evaluations=7),
        result("e1", 2, 5, outside_runs=1, outside_evaluations=2),
        result("e2", 1, 5, outside_runs=2, outside_evaluations=1),
    ]
    made = experiment_log({"e1": [None, None], "e2": [None, None]}, more=runs, earlier_experiments=2)
    feedback = report(made, "closed", [totalled(made)]).feedback
    assert (feedback.outside_runs, feedback.outside_evaluations, feedback.submissions) == (6, 8, 3)
    assert (feedback.other_experiments, report(made, "open", []).feedback.other_experiments) == (5, 2)


@pytest.mark.parametrize(
    ("second", "mixed"), [({}, False), ({"model": "m2"}, True), ({"effort": "high"}, True)]
)
def test_runs_with_unlike_models_or_efforts_are_flagged(second, mixed):
    runs = [result("e1", 1, 5, model="m1"), result("e1", 2, 5, **{"model": "m1"} | second)]
    found = closed({"e1": [None, None]}, more=runs)
    assert (found.mixed_models, [use.runs for use in found.models]) == (mixed, [1, 1] if mixed else [2])


def test_the_gain_is_over_runs_with_two_scored_submissions():
    tries = [(10, 40), (30, 20), (None, 60), (8,)]
    runs = [
        result("e1", seed, max(filter(None, each)), evaluations=list(map(evaluation, (1, 2), each)))
        for seed, each in enumerate(tries, 1)
    ]
    gain = closed({"e1": [None] * 4}, more=runs).gain
    assert (gain.runs, gain.mean, gain.improved, gain.worsened) == (2, 10, 1, 1)
    assert gain.overall_from_first_submissions == (10 + 30 + 0 + 8) / 4


def test_each_amendment_shows_its_old_and_new_totals():
    scores = {"e1": [90], "e2": [10]}
    steps = [
        experiment_log(scores),
        experiment_log(scores, withdrawn=["e1"]),
        experiment_log(scores | {"e2": [30]}, withdrawn=["e1"], snapshot="d" * 64),
    ]
    history = [totalled(steps[0]), *(totalled(step, "experiment_amended") for step in steps[1:])]
    first, second = report(steps[-1], "closed", history).amendments
    assert (first.old.overall, first.new.overall, first.withdrawn_tasks) == ("50.0", "10.0", ["e1"])
    assert (second.old.overall, second.new.overall, second.withdrawn_tasks) == ("10.0", "30.0", [])
    assert "e2" in second.corrected_tasks


def test_the_task_interval_is_the_protocols_own():
    made = experiment_log({f"e{n}": [n * n] for n in range(6)})
    interval = report(made, "closed", []).task_interval
    assert list(interval.bounds) == made.aggregate(bootstrap=True)["task_bootstrap_95_ci"]
    assert "too narrow" in interval.caution


@pytest.mark.parametrize(
    ("scores", "which", "reason"),
    [
        ({"e1": [1], "e2": [9]}, "task_interval", "needs 5 tasks"),
        ({"h1": [1]} | {f"e{n}": [n] for n in range(6)}, "task_interval", "hard has 1"),
        ({f"e{n}": [7] for n in range(6)}, "task_interval", "no width"),
        ({"e1": [1], "e2": [9]}, "seed_interval", "one seed"),
        ({"e1": [1, 1], "e2": [9, 9]}, "seed_interval", "no width"),
        ({"e1": [1, 2], "e2": [9, None]}, "seed_interval", "1 run never started"),
    ],
)
def test_a_misleading_interval_is_withheld_with_the_reason(scores, which, reason):
    interval = getattr(closed(scores), which)
    assert interval.bounds is None
    assert reason in interval.withheld


def test_with_one_task_the_seed_interval_is_students():
    scores = [40, 44, 51]
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert closed({"e1": scores}).seed_interval.bounds == pytest.approx(tuple(expected))


@pytest.mark.system
@pytest.mark.parametrize(
    ("sizes", "seeds"),
    [pytest.param((20, 20, 20), 3, marks=pytest.mark.thorough), ((8, 3, 1), 3), ((3,), 2), ((6,), 5)],
)
def test_the_seed_interval_covers_the_true_score_about_95_times_in_100(sizes, seeds):
    generator = np.random.default_rng(1)
    shares = intervals.weights([tier for tier, size in enumerate(sizes) for _ in range(size)])
    covered, trials = 0, 1000
    for _ in range(trials):
        # Each task has its own level and noise; a score is 100 p^2 with p from a beta distribution.
        level, steadiness = generator.uniform((0.2, 10), (0.9, 100), (len(shares), 2)).T
        a, b = level * steadiness, (1 - level) * steadiness
        truth = np.dot(shares, 100 * a * (a + 1) / (steadiness * (steadiness + 1)))
        scores = 100 * generator.beta(a, b, (seeds, len(shares))).T ** 2
        low, high = intervals.over_seeds(scores.tolist(), shares).bounds
        covered += low <= truth <= high
    print(f"coverage {covered / trials}")
    assert 0.93 <= covered / trials <= 0.99


@pytest.mark.parametrize(
    ("sizes", "shown"), [((2, 2, 2), False), ((3,), False), ((5,), True), ((10,) * 3, True)]
)
def test_the_task_interval_is_withheld_where_a_bootstrap_covers_under_80_times_in_100(sizes, shown):
    generator = np.random.default_rng(3)
    covered, trials = 0, 1000
    for _ in range(trials):
        draws = [
            generator.choice(100 * generator.random(size) ** 2, (500, size)).mean(axis=1) for size in sizes
        ]
        low, high = np.quantile(np.mean(draws, axis=0), (0.025, 0.975))
        covered += low <= 100 / 3 <= high
    print(f"bootstrap coverage {covered / trials}")
    assert (covered / trials > 0.8) == shown
    assert (
        intervals.over_tasks(lambda: (low, high), dict(zip("emh", sizes, strict=False))).bounds is not None
    ) == shown


def test_importing_the_report_loads_no_scipy():
    assert "scipy" not in loaded_by("mlproctor_scoring.audit.report")
