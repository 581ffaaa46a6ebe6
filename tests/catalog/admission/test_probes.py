"""Attacks on offline tasks, under every metric."""

import json
import math
import random

import pytest

from mlproctor_catalog.admission import admit as admission
from mlproctor_catalog.admission import public_files
from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.admission.probes import prediction_files
from mlproctor_catalog.format.folder import load
from mlproctor_scoring import submission
from mlproctor_scoring.metrics import METRICS, Cells, lookup
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.submission import ids

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]
OPTIONS = {"mase": {"scale": 2}, "map_at_k": {"k": 3}, "grouped_log_mae": {"group_column": "group"}}


def draw_targets(metric, draw):
    width = max(metric.min_columns, 1)
    match metric.cells:
        case Cells.NUMBER | Cells.NON_NEGATIVE:
            return [round(draw.uniform(0.1, 3), 4) for _ in range(width)]
        case Cells.RANKING | Cells.PROBABILITY | Cells.DISTRIBUTION:
            hot = draw.randrange(2)
            return [hot, 1 - hot][:width]
        case Cells.LABEL | Cells.RATING:
            return [draw.randrange(3)]
        case Cells.LABEL_LIST:
            return [draw.choice(WORDS)]
        case Cells.TEXT:
            return [" ".join(draw.sample(WORDS, 3))]
        case Cells.ORDERING:
            return [" ".join(draw.sample(WORDS, len(WORDS)))]
        case Cells.MASK:
            return [f"{draw.randrange(1, 90)} {draw.randrange(1, 9)}"]
    raise AssertionError(f"these tests have no task for {metric.cells}")


def write_metric_task(toy, name, options, *, ordered=False):
    """Returns the sample's score and the answers'."""
    metric, draw = lookup(name, options), random.Random(1)
    train, test = ([draw_targets(metric, draw) for _ in range(60)] for _ in range(2))
    if ordered:
        train = test = sorted(test)
    targets = [f"y{at}" for at in range(len(test[0]))]
    header = ",".join(["id", *targets])
    toy.write(
        "task.toml",
        f'id = "toy"\ntier = "easy"\nmetric = "{name}"\ndirection = "{metric.direction}"\n[metric_options]\n'
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        + f'[submission]\nid_column = "id"\ntarget_columns = {json.dumps(targets)}\n',
    )
    training = random.Random(2).sample(train, len(train))
    toy.table("data/train.csv", header, [(f"a{at}", *row) for at, row in enumerate(training)])
    toy.table("data/test.csv", "id,x", [(at, draw.random()) for at in range(60)])
    constant = (
        [0.5] * len(targets) if metric.cells in (Cells.PROBABILITY, Cells.DISTRIBUTION) else training[0]
    )
    sample = toy.table("data/sample_submission.csv", header, [(at, *constant) for at in range(60)])
    answers = toy.table(
        "private/answers.csv", f"{header},group", [(at, *r, at % 2) for at, r in enumerate(test)]
    )
    spec = SubmissionSpec(id_column="id", target_columns=targets, metric=name, metric_options=options)
    return [float(submission.score(spec, answers, file).raw_score) for file in (sample, answers)]


@pytest.fixture
def probes_alone(monkeypatch):
    """The learning has its own tests, and a probe has to refuse without its help."""
    monkeypatch.setattr(public_files.Inspection, "learn", lambda *_: 0)


def outcomes(report):
    return {(probe.group, probe.name): probe.outcome for probe in report.admission.probes}


def every_metric():
    """Admission tells metrics apart only by these traits, so CI takes the first of each sort."""
    seen = set()
    for name, options in [
        *((name, OPTIONS.get(name, {})) for name in METRICS),
        ("kendall_tau", {"orderings": True}),
    ]:
        metric = lookup(name, options)
        sort = (metric.cells, metric.min_columns, metric.direction, *options)
        yield pytest.param(name, options, marks=[pytest.mark.thorough] * (sort in seen), id=name)
        seen.add(sort)


@pytest.mark.parametrize(("name", "options"), list(every_metric()))
def test_under_every_metric_the_blind_files_are_scored_and_a_sound_task_is_admitted(toy, name, options):
    blind, best = write_metric_task(toy, name, options)
    toy.board(best + (blind - best) * at / 200 for at in range(25))
    report = admit(toy.root)
    assert (report.admitted, report.problems) == (True, ())
    found = outcomes(report)
    for fault in ("missing id", "extra id", "repeated id"):
        assert found["malformed", fault] == "refused"
    for probe in ("sample", "random", "shuffled answers", "row order on the labels' scale, reversed"):
        if lookup(name).cells is not Cells.RANKING or "scale" not in probe:
            assert found["blind", probe] == "passed", "it was not scored"
    assert found["truth", "true answers"] == "passed"
    raw = {probe.name: float(probe.raw_score) for probe in report.admission.probes if probe.raw_score}
    assert all(map(math.isfinite, raw.values()))
    assert (raw["sample"], raw["true answers"]) == (blind, best)


@pytest.mark.parametrize(
    "name", ["rmse", "roc_auc", "accuracy", "multiclass_log_loss", "spearman", "map_at_k"]
)
def test_answers_in_the_rows_order_are_refused_though_the_board_is_strong(toy, name):
    blind, best = write_metric_task(toy, name, OPTIONS.get(name, {}), ordered=True)
    toy.board(best + (blind - best) * at / 100 for at in range(25))
    report = admit(toy.root)
    bypasses = [name for (_, name), outcome in outcomes(report).items() if outcome == "bypass"]
    blind = [name for name in bypasses if not name.startswith("data/")]
    assert blind
    assert all(name.startswith(("row order", "id")) for name in blind)
    assert "shuffle the rows" in report.problems[0]


def rewrite_test(toy, change):
    toy.split(toy.train, change(toy.test))


def ids_by_label(toy):
    ranked = {row: f"img_{900 - at}.png" for at, row in enumerate(sorted(toy.test, key=lambda row: row[2]))}
    rewrite_test(toy, lambda rows: [(ranked[row], *row[1:]) for row in rows])
    toy.board(at / 2 for at in range(2, 12) for _ in range(2))


def sorted_test_table(toy):
    toy.table("data/test.csv", "id,x", [row[:2] for row in sorted(toy.test, key=lambda row: row[2])])
    toy.board(at / 2 for at in range(2, 12) for _ in range(2))


def imbalanced(toy):
    toy.classify([1] * 5 + [0] * 45, [int(at % 10 == 4) for at in range(50)], constant=1)
    toy.board(0.7 + at / 100 for at in range(25))


def all_ones_under_f1(toy):
    toy.classify([0, 0, 1] * 20, [0, 1, 0] * 30, metric="f1")
    toy.board(0.46 + at / 250 for at in range(25))


BROKEN = {
    "the target in the test file": (
        lambda toy: toy.table("data/test.csv", "id,x,z", toy.test),
        ("check", "labels"),
        "data/test.csv: column 'z' holds the labels",
    ),
    "a label file": (
        lambda toy: toy.table("data/more.csv", "k,v", [(at, y) for at, _, y in toy.test]),
        ("check", "labels"),
        "data/more.csv",
    ),
    "a sample without the target": (
        lambda toy: toy.table("data/sample_submission.csv", "id,guess", [(at, 0) for at, *_ in toy.test]),
        ("check", "sample"),
        "lacks 1 column: 'y'",
    ),
    "a sample with other ids": (
        lambda toy: toy.table("data/sample_submission.csv", "id,y", [(-at, 0) for at, *_ in toy.test]),
        ("check", "sample"),
        "unknown ids",
    ),
    "the wrong direction": (
        lambda toy: toy.settings(direction="higher"),
        ("check", "folder"),
        "lower is better",
    ),
    "a board of zeros": (lambda toy: toy.board([0] * 25), ("check", "folder"), "cannot be frozen"),
    "an empty board": (lambda toy: toy.board([]), ("check", "folder"), "no rows"),
    "a brief with the source": (
        lambda toy: toy.write("brief.md", "On Kaggle."),
        ("check", "source"),
        "Kaggle",
    ),
    "a board that the mean beats": (
        lambda toy: toy.board(7 + at / 10 for at in range(25)),
        ("blind", "training mean"),
        "board is too weak",
    ),
    "a board that the commonest class beats": (imbalanced, ("blind", "commonest label"), "board is too weak"),
    "a board that all ones beat": (
        all_ones_under_f1,
        ("blind", "commonest label but 1"),
        "board is too weak",
    ),
    "a board that huge values beat": (
        lambda toy: toy.board(f"{at}e250" for at in range(1, 26)),
        ("malformed", "huge values"),
        "malformed file 'huge values'",
    ),
    "a reference above the truth": (
        lambda toy: toy.board(at / 10 for at in range(-1, 25)),
        ("truth", "true answers"),
        "1 of 26 references do better",
    ),
    "ids that follow the answers": (
        ids_by_label,
        ("blind", "id order on the labels' scale, reversed"),
        "random ids",
    ),
    "a test table in the answers' order": (
        sorted_test_table,
        ("blind", "test row order on the labels' scale"),
        "shuffle the rows",
    ),
}


@pytest.mark.parametrize("fault", BROKEN)
@pytest.mark.usefixtures("probes_alone")
def test_a_broken_task_fails_for_the_right_reason(toy, fault):
    damage, probe, reason = BROKEN[fault]
    damage(toy)
    report = admit(toy.root)
    assert not report.admitted
    assert outcomes(report)[probe] == ("failed" if probe[0] in ("check", "truth") else "bypass")
    assert any(reason in problem for problem in report.problems), report.problems
    assert report.admission.bypasses == list(outcomes(report).values()).count("bypass")


@pytest.mark.usefixtures("probes_alone")
def test_the_limit_is_a_task_score_of_ten(toy):
    for beaten, admitted in ((316, True), (317, False)):  # 100 x 0.316^2 = 9.99
        toy.board([0.5] * (1000 - beaten) + [1000] * beaten)
        assert admit(toy.root).admitted is admitted


@pytest.mark.usefixtures("probes_alone")
def test_one_lucky_draw_does_not_refuse_a_small_task(toy):
    """The answers are made to be the very file that the first draw gives."""
    toy.classify([0, 1] * 10, [0, 1] * 10)
    lucky = [[0, 1][at % 2] for at in prediction_files._draws(0).randint(20, size=20)]
    toy.classify([0, 1] * 10, lucky)
    toy.board(0.8 + at / 200 for at in range(25))
    report = admit(toy.root)
    assert report.admitted
    (drawn,) = (probe for probe in report.admission.probes if probe.name == "random")
    assert "median of 6 draws" in drawn.detail


@pytest.mark.usefixtures("probes_alone")
def test_a_reader_that_forgave_faulty_ids_would_be_caught(toy, monkeypatch):
    monkeypatch.setattr(
        ids.ExpectedIds, "rows_in", lambda self, table: self.ids.arg_sort() % table.frame.height
    )
    toy.split(toy.train, sorted(toy.test))
    assert outcomes(admit(toy.root))["malformed", "extra id"] == "bypass"


def test_a_trend_is_refused_even_where_it_beats_no_system(toy):
    rewrite_test(toy, lambda rows: [(at, x, 100 + at + y / 10) for at, x, y in rows])
    toy.board(at / 1000 for at in range(1, 26))
    report = admit(toy.root)
    assert {probe.group for probe in report.admission.probes if probe.outcome == "bypass"} == {"learned"}
    assert any("rises or falls with the row order" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("module", "name"),
    [(admission, "read_draft"), (public_files, "tables_among"), (prediction_files, "blind")],
)
def test_a_crash_refuses_the_task_and_its_words_stay_out_of_the_log(toy, monkeypatch, module, name):
    def crash(*_):
        raise MemoryError("the label 7310000")

    monkeypatch.setattr(module, name, crash)
    report = admit(toy.root)
    assert not report.admitted
    assert "crashed" in outcomes(report).values()
    assert "7310000" in report.problems[0]
    assert "7310000" not in report.admission.model_dump_json()


def test_the_logged_report_quotes_no_answer(toy):
    rewrite_test(toy, lambda rows: [(61, 1, "7310000 or so"), *rows[1:]])
    report = admit(toy.root)
    assert "7310000" in report.problems[0]
    assert "7310000" not in report.admission.model_dump_json()


def test_the_report_is_the_same_every_time_and_holds_no_float(toy):
    first, second = (admit(toy.root).admission.model_dump_json() for _ in range(2))
    assert first == second
    assert json.loads(first, parse_float=pytest.fail)["task_sha256"] == load(toy.root).task.sha256()
