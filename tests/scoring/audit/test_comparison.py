import numpy as np
import pytest
from scipy import stats

from mlproctor_scoring.audit import intervals
from mlproctor_scoring.audit.comparison import Incomparable, compare, wins_needed
from mlproctor_scoring.audit.report import report
from tests.scoring.audit.experiment_logs import MACHINE, experiment_log

SCORES = {"e1": [10], "e2": [20]}


def closed(scores=SCORES, state="closed", **options):
    return report(experiment_log(scores, **options), state, [])


def ahead_by(*steps):
    return closed({f"e{n}": [50 + step] for n, step in enumerate(steps)})


def test_a_steady_lead_is_a_verdict_and_swapping_the_sides_mirrors_it():
    a, b = ahead_by(*range(1, 21)), ahead_by(*[3] * 20)
    found, mirrored = compare(a, b), compare(b, a)
    assert (found.verdict, mirrored.verdict) == ("a_better", "b_better")
    assert (found.wins, found.ties, found.losses) == (17, 1, 2)
    assert found.p_value == mirrored.p_value < 0.001
    low, high = found.interval.bounds
    assert 0 < low < found.difference < high
    assert mirrored.interval.bounds == (-high, -low)


def test_the_difference_is_that_of_the_overall_scores():
    a, b = closed({"e1": [10], "e2": [30], "h1": [90]}), closed({"h1": [10], "e2": [30], "e1": [50]})
    assert compare(a, b).difference == a.overall - b.overall == 30


def test_five_tasks_give_no_verdict_however_large_the_lead_and_six_can():
    five = compare(ahead_by(40, 41, 42, 43, 44), ahead_by(*[0] * 5))
    assert (five.verdict, five.p_value, five.interval.bounds) == ("no_clear_difference", 2 / 32, None)
    assert "does not show that they are equal" in five.cautions[0]
    six = compare(ahead_by(40, 41, 42, 43, 44, 45), ahead_by(*[0] * 6))
    assert (six.verdict, six.p_value) == ("a_better", 2 / 64)
    assert six.interval.bounds == pytest.approx((40, 45))


def test_equal_experiments_tie_with_no_interval():
    found = compare(ahead_by(*range(8)), ahead_by(*range(8)))
    assert (found.verdict, found.p_value, found.ties) == ("no_clear_difference", 1, 8)
    assert found.interval.bounds is None


def test_the_seed_interval_of_one_task_is_the_paired_t_interval():
    a, b = [50, 62, 57], [41, 50, 49]
    found = compare(closed({"e1": a}), closed({"e1": b}))
    assert found.seed_interval.bounds == pytest.approx(tuple(stats.ttest_rel(a, b).confidence_interval()))
    assert found.verdict == "no_clear_difference"


@pytest.mark.parametrize("seed", range(10))
def test_the_p_value_is_scipys_and_the_interval_is_what_it_does_not_reject(seed):
    shares = np.array(intervals.weights("eeeeemmmhh"))
    differences = np.random.default_rng(seed).integers(-3, 8, len(shares)).astype(float)
    p_value, interval = intervals.over_pairs(differences, shares)
    whole = np.round(shares * 90) * differences  # exact, so that scipy sees the ties
    assert p_value == pytest.approx(
        stats.permutation_test([whole], np.sum, permutation_type="samples").pvalue
    )
    for bound, outward in zip(interval.bounds, (-1e-6, 1e-6), strict=True):
        assert intervals.over_pairs(differences - bound, shares)[0] > 0.05
        assert intervals.over_pairs(differences - bound - outward, shares)[0] <= 0.05


@pytest.mark.system
@pytest.mark.parametrize(
    ("sizes", "trials"),
    [((6,), 2000), ((8, 3, 1), 2000), pytest.param((20, 20, 20), 500, marks=pytest.mark.thorough)],
)
def test_equal_systems_are_told_apart_about_5_times_in_100_at_most(sizes, trials):
    generator = np.random.default_rng(2)
    shares = intervals.weights([tier for tier, size in enumerate(sizes) for _ in range(size)])
    alarms = 0
    for _ in range(trials):
        level = generator.uniform(0.2, 0.9, len(shares))
        runs = 100 * generator.beta(20 * level, 20 * (1 - level), (2, 3, len(shares))) ** 2
        a, b = (runs * (generator.random(runs.shape) > 0.1)).mean(axis=1)  # one run in ten fails
        alarms += intervals.over_pairs(a - b, shares)[0] <= 0.05
    print(f"false positives {alarms / trials}")
    assert 0.015 <= alarms / trials <= 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"protocol_sha256": "f" * 64}, "protocols differ"),
        ({"track": "official"}, "tracks differ"),
        ({"scores": SCORES | {"e3": [1]}}, "lists of tasks differ .*'e3'"),
        ({"withdrawn": ["e2"]}, "lists of tasks differ .*'e2'"),
        ({"withdrawn": ["e1", "e2"]}, "no overall score"),
        ({"task": {"task_sha256": "f" * 64}}, "different versions of 'e1'"),
        ({"snapshot": "f" * 64}, "different snapshots of 'e1'"),
        ({"scores": {"e1": [1, 2], "e2": [3, 4]}}, "seeds differ"),
        ({"state": "open"}, "is open"),
        ({"state": "abandoned"}, "is abandoned"),
        ({"runs": {"sandboxes": ["none"], "flags": ["unisolated"]}}, "isolation differs"),
        ({"runs": {"unenforced_limits": ["memory"]}}, "not enforcing memory"),
    ],
)
def test_unlike_experiments_are_refused_by_name_even_with_the_hardware_override(other, cause):
    for a, b in ((closed(), closed(**other)), (closed(**other), closed())):
        with pytest.raises(Incomparable, match=cause):
            compare(a, b, allow_unlike_hardware=True)


@pytest.mark.parametrize("change", [{"cores": 8}, {"memory_bytes": 32 << 30}, {"gpu": "H100"}])
def test_unlike_hardware_is_refused_unless_allowed_and_then_marked(change):
    other = closed(runs={"hardware": [MACHINE | change]})
    with pytest.raises(Incomparable, match="hardware differs on 2 tasks"):
        compare(closed(), other)
    assert compare(closed(), other, allow_unlike_hardware=True).unlike_hardware == ["e1", "e2"]


def ran_in(*runtimes):
    return closed(runs={"runtimes": [{"name": name, "sha256": digit * 64} for name, digit in runtimes]})


@pytest.mark.parametrize("other", [[("ml", "2")], [("cpu", "2")], [("ml", "1"), ("ml", "2")]])
def test_unlike_runtimes_are_refused_unless_allowed_and_then_marked(other):
    a, b = ran_in(("ml", "1")), ran_in(*other)
    with pytest.raises(Incomparable, match=r"runtimes differ on 2 tasks \(e1: ml 1111"):
        compare(a, b, allow_unlike_hardware=True)
    assert compare(a, b, allow_unlike_runtimes=True).unlike_runtimes == ["e1", "e2"]


@pytest.mark.parametrize("other", [[], [("renamed", "1")], [("ml", "1"), ("image:gpu", "2")]])
def test_no_jobs_another_name_or_a_use_of_the_gpu_image_is_no_other_runtime(other):
    assert compare(ran_in(("ml", "1")), ran_in(*other)).unlike_runtimes == []


def test_small_differences_of_condition_are_cautions():
    machine = MACHINE | {"cpu_model": "another", "memory_bytes": MACHINE["memory_bytes"] - 4096}
    found = compare(closed(), closed(runs={"hardware": [machine], "outside_runs": 1}))
    assert found.unlike_hardware == []
    assert "different CPU models" in found.cautions[-1]
    assert "2 runs with 0 evaluations for trial" in found.cautions[-2]


@pytest.mark.parametrize(
    ("team", "outside", "told"),
    [
        (
            "team",
            1,
            "includes the other experiment's own runs that had begun by then; those may be all of the runs counted",
        ),
        (
            "team",
            3,
            "includes the other experiment's own runs that had begun by then; that leaves at least 4 runs",
        ),
        ("rival", 1, "by the team of first, 2 runs with 0 evaluations by the team of trial"),
    ],
)
def test_a_caution_says_when_it_counts_the_other_arms_runs(team, outside, told):
    first, second = closed(experiment="first"), closed(team=team, runs={"outside_runs": outside})
    assert told in compare(first, second).cautions[-1]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (
            [-4] * 6,
            "system (other) scored 4.00 more overall and won 6 of 6 tasks. Two equally good systems would rarely",
        ),
        ([4, 6], "system (trial) scored 5.00 more overall and won 2 of 2 tasks, but that is too few tasks"),
        ([9, 9, 9, -1, -1, -1], "won 3 of 6 tasks, but chance could explain that (p = 0.25,"),
        ([0, 0], "the same on every task"),
        ([3, -3], "cancel out"),
    ],
)
def test_the_reason_names_the_leader(steps, reason):
    level = closed({f"e{n}": [50] for n in range(len(steps))}, experiment="other")
    assert reason in compare(ahead_by(*steps), level).reason


def test_an_experiment_that_never_ran_loses_to_nobody():
    idle = closed({f"e{n}": [None] for n in range(6)}, experiment="idle")
    with pytest.raises(Incomparable, match="no run of idle was started"):
        compare(ahead_by(*range(6)), idle)


@pytest.mark.parametrize("tasks", [0, 1, 5, 6, 8, 9, 12])
def test_the_wins_that_are_said_to_be_needed_are_the_fewest_that_give_a_verdict(tasks):
    def is_clear(wins):
        differences = [1] * wins + [-1] * (tasks - wins)
        return intervals.over_pairs(differences, [1 / tasks] * tasks)[0] <= intervals.ALPHA

    assert wins_needed(tasks) == min(filter(is_clear, range(tasks // 2 + 1, tasks + 1)), default=None)
