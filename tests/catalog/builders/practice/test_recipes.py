"""Every recipe, on a made-up source. test_building.py reads two real ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.practice import forecasters, writing
from mlproctor_catalog.builders.practice.entries import Kind, entries, select
from mlproctor_catalog.builders.practice.recipes import RECIPES
from mlproctor_catalog.builders.starter import starter_folder
from mlproctor_catalog.errors import TaskError
from tests.catalog.builders.practice.sources import ROWS, SOURCES
from tests.support.repository import JUDGED_TASKS


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root, specs = tmp_path_factory.mktemp("recipes"), {}
    for entry in select(list(RECIPES)):
        sources = SOURCES[entry.id]()
        specs[entry.id] = writing.write_task(root / entry.id, entry, entry.origin, sources)
    return root, specs


def sides(written, task):
    return [pd.read_csv(written[0] / task / "data" / name) for name in ("train.csv", "test.csv")]


def test_the_suite_has_real_tasks_of_every_kind_and_a_recipe_for_each_that_is_built():
    assert {entry.kind for entry in entries()} == set(Kind)
    assert sum(entry.kind not in (Kind.SPEED, Kind.GAME) for entry in entries()) >= 12
    assert {entry.id for entry in entries() if entry.origin} == RECIPES.keys()
    for entry in entries():
        if not entry.origin:
            folder = (
                JUDGED_TASKS / entry.id if entry.kind in (Kind.SPEED, Kind.GAME) else starter_folder(entry.id)
            )
            assert folder.as_posix().endswith(f"starter/{entry.shipped}")
            assert f'metric = "{entry.metric}"' in (folder / "task.toml").read_text()


def test_tasks_are_chosen_by_id_or_kind_and_a_stranger_is_named():
    assert [entry.id for entry in select(["Audio", "concrete", "speakers"])] == [
        "concrete",
        "spoken-digits",
        "speakers",
    ]
    with pytest.raises(TaskError, match=r"no 'sound'.*hydration.*audio"):
        select(["sound"])


@pytest.mark.parametrize("task", RECIPES)
def test_a_recipe_makes_an_admissible_task_that_its_systems_learn(task, written, monkeypatch):
    (entry,), folder, spec = select([task]), written[0] / task, written[1][task]
    systems = RECIPES[task].systems(folder / "data", spec)
    assert len(systems) > writing.MIN_SYSTEMS
    # The full list of systems is fitted in test_building.py. Here, one for each view.
    few = {n: s for n, s in systems.items() if n.endswith(("logistic-c-1", "ridge-cross-validated", "blend"))}
    monkeypatch.setitem(RECIPES, task, replace(RECIPES[task], systems=lambda *_: few))
    monkeypatch.setattr(writing, "MIN_SYSTEMS", max(len(few), 1))
    writing.write_board(folder, entry, spec, lambda _: None)

    fitted = pd.read_csv(folder / "private/reference.csv").score.iloc[-1]
    worse = -1 if entry.metric in ("accuracy", "roc_auc") else 1
    rows = "".join(f"system-{n},{fitted + worse * n / 1000}\n" for n in range(20))
    (folder / "private/reference.csv").write_text(f"id,score\n{rows}")
    assert admit(folder).problems == ()
    assert entry.origin.credit in (folder / "NOTICE").read_text()

    answers = pd.read_csv(folder / "private/answers.csv")
    assert answers.id.is_monotonic_increasing
    assert abs(answers.id.corr(answers.iloc[:, -1].rank(), method="spearman")) < 3.5 / len(answers) ** 0.5


@pytest.mark.parametrize(("task", "group"), [("doctor-visits", "person"), ("film-reviews", "film")])
def test_no_group_is_on_both_sides(written, task, group):
    train, test = sides(written, task)
    assert not set(train[group]) & set(test[group])
    assert train[group].nunique() == 3 * test[group].nunique()


@pytest.mark.parametrize(
    ("task", "column", "first"),
    [
        ("home-prices", "year_sold", 2009),
        ("wildlife-strikes", "date", "1997-09-30"),
        ("monthly-demand", "month", 1),
    ],
)
def test_the_test_side_is_the_later_one(written, task, column, first):
    train, test = sides(written, task)
    assert train[column].max() < test[column].min() == first


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("home-prices", ["ames", "iowa", "latitude"]),
        ("doctor-visits", ["meddol", "zper"]),
        ("film-reviews", ["a plot"]),
        ("food-reviews", ["amazon", "href", "product"]),
        ("monthly-demand", ["scale"]),
        ("wildlife-strikes", ["aborted"]),
        ("hydration", ["calc"]),
    ],
)
def test_what_gives_the_answer_or_the_source_away_is_removed(written, task, words):
    text = "".join(side.to_csv().lower() for side in sides(written, task))
    assert [word for word in words if word in text] == []


@pytest.mark.parametrize(("task", "rows"), [("film-reviews", ROWS), ("food-reviews", 479), ("garments", 479)])
def test_an_example_that_repeats_another_is_dropped(written, task, rows):
    assert sum(map(len, sides(written, task))) == rows


def test_pictures_and_frames_stay_with_their_rows(written):
    train, _ = sides(written, "written-digits")
    images = np.load(written[0] / "written-digits/data/train_images.npy")
    assert list(images.mean(axis=2).argmax(axis=1)) == list(train.digit * 2 + 3)
    train, _ = sides(written, "speakers")
    frames = pd.read_csv(written[0] / "speakers/data/train_frames.csv").drop(columns="frame")
    assert list(frames.groupby("id").mean().to_numpy().argmax(axis=1)) == list(train.speaker)


def test_a_licence_that_must_travel_with_the_data_does(written):
    assert (written[0] / "garments/LICENSE").read_text() == "the licence"


def test_a_series_is_scaled_by_its_own_change_over_a_year(written):
    train, test = sides(written, "monthly-demand")
    scales = test.merge(pd.read_csv(written[0] / "monthly-demand/private/answers.csv")).scale
    assert train.series.nunique() == 12
    assert sorted(set(scales.round(1))) == [round(n * 12 / 9, 1) for n in range(1, 13)]


def test_every_seasonal_forecaster_continues_a_season_from_any_month():
    months = np.arange(200)
    whole = [100 + 30 * np.sin((months[: 80 + n] + n) * np.pi / 6) for n in range(12)]
    for name, forecaster in forecasters._forecasters().items():
        if not name.startswith(("mean-of", "pooled", "blend")):
            found = forecaster([series[:-24] for series in whole])
            assert found == pytest.approx(np.array([series[-24:] for series in whole])), name
