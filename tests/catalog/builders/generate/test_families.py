"""Each family's tasks are sound, and reward the skill that the family is for."""

import hashlib
import re

import numpy as np
import pandas as pd
import pytest

from mlproctor_catalog.builders.generate import SKILLS, VERSION, Size, making
from mlproctor_catalog.builders.generate.families import FAMILIES
from mlproctor_catalog.builders.generate.problem import Plan
from mlproctor_catalog.builders.generate.randomness import Random
from mlproctor_catalog.builders.generate.stories import STORIES
from tests.catalog.builders.generate.grading import baseline, grade
from tests.catalog.builders.generate.scripts import SCRIPTS, Data

each_family = pytest.mark.parametrize("family", SKILLS)

# When these change, a secret gives other tasks under the same ids, so VERSION must rise.
DATA_HASHES = {
    1: {
        "shift": "c617c2a957823d79",
        "groups": "af97b71644400524",
        "leak": "e68131ab3dd4f076",
        "label-noise": "8086b135ae09e524",
        "forecast": "a760a0bb1b6c1169",
        "joins": "b0b8e222ddc55fa7",
        "images": "4f0c5d038ce205e6",
        "texts": "509fa9cdbf38b8a0",
    }
}


def gain(record, raw_score):
    """0 for a constant, and 1 for the best score that the noise allows."""
    return (float(raw_score) - record.constant) / (record.best_possible - record.constant)


def with_and_without(made, scratch):
    data, script = Data(made.path / "data", made.record.metric), SCRIPTS[made.record.family]
    return [grade(made.path, script(data, skilled), scratch) for skilled in (True, False)]


def drawn(family, number):
    random = Random(f"{family} {number}".encode())
    story = random.pick(STORIES)
    return FAMILIES[family].draw(random, Plan(story, random.shuffled(story.measures), 800, 600))


def test_every_family_is_listed():
    assert list(FAMILIES) == list(SKILLS) == list(SCRIPTS)


@each_family
def test_a_script_with_the_skill_clearly_outscores_itself_without_it(fresh, family, tmp_path):
    record = fresh(family).record
    skilled, unskilled = with_and_without(fresh(family), tmp_path)
    assert gain(record, skilled.raw_score) > gain(record, unskilled.raw_score) + 0.15
    assert skilled.quadratic_score > unskilled.quadratic_score + 5


@pytest.mark.parametrize(
    ("family", "wide"),
    [
        *((family, False) for family in SKILLS),
        *(
            pytest.param(
                family, True, marks=pytest.mark.system if family == "shift" else pytest.mark.thorough
            )
            for family in SKILLS
        ),
    ],
)
def test_the_baseline_agent_does_not_top_the_board(fresh, family, wide, tmp_path):
    path = fresh(family).path
    assert grade(path, baseline(path, wide=wide), tmp_path).better >= 5


@each_family
def test_the_board_spreads_between_a_constant_and_the_best_possible_score(fresh, family, tmp_path):
    made = fresh(family)
    record, board = made.record, pd.read_csv(made.path / "private/reference.csv")
    gains = [gain(record, score) for score in board["score"]]
    assert len(gains) == record.systems >= 20
    assert 0.1 < min(gains) < 0.6
    assert 0.75 < max(gains) < 1.02
    sample = grade(made.path, pd.read_csv(made.path / "data/sample_submission.csv"), tmp_path)
    assert (float(sample.raw_score), sample.quadratic_score) == (pytest.approx(record.constant), 0)
    assert record.refused_draws == []


@each_family
def test_the_best_possible_estimates_are_the_true_means_and_chances(family):
    """If they are, the answers rise one for one with them, and are no higher or lower on average."""
    estimates, outcomes = [], []
    for problem in (drawn(family, number) for number in range(6)):
        target = problem.public.target
        estimates += list((problem.ideal.ravel() - target.centre) / target.scale)
        outcomes += list((target.columns(problem.answers).ravel() - target.centre) / target.scale)
    assert tuple(np.polyfit(estimates, outcomes, 1)) == pytest.approx((1, 0), abs=0.06)


@each_family
def test_the_structure_varies_from_task_to_task(family):
    drawings = [drawn(family, number).public for number in range(8)]
    assert len({frozenset(each.table) for each in drawings}) == 8
    assert len({(each.target.metric, len(each.target.classes)) for each in drawings}) > 1
    assert len({tuple(map(str, each.table.dtypes)) for each in drawings}) > 1
    assert len({each.story for each in drawings}) > 2


@each_family
def test_nothing_that_an_agent_sees_names_the_family_or_its_skill(fresh, family):
    path = fresh(family).path
    files = [path / "brief.md", path / "task.toml", *path.glob("data/*.csv")]
    text = " ".join([path.name, *(f"{file.name} {file.read_text()}" for file in files)])
    assert not re.findall(r"(?i)\b(?:shift|group|leak|noisy|forecast|season|join|famil|skill|secret)", text)


def test_no_story_uses_a_name_twice():
    for story in STORIES:
        names = [*story.measures, story.group, story.source, story.amount, story.flag, story.grade]
        assert len({*names, "id", "day", "note", "kind"}) == len(names) + 4


@each_family
def test_a_version_always_gives_the_same_data(fresh, family):
    path = fresh(family).path
    files = [path / "brief.md", path / "private/answers.csv", *sorted(path.glob("data/*"))]
    found = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    assert found == DATA_HASHES[VERSION][family]


@pytest.mark.thorough
@pytest.mark.timeout(600)
@each_family
def test_no_first_draw_is_refused_and_the_skill_pays_on_nearly_all(family, tmp_path):
    """Thirteen of each family, so 104 in all."""
    tasks = list(making.generate(b"hundred", tmp_path / "tasks", 13, [family], Size.MICRO))
    assert [made.record.refused_draws for made in tasks] == [[]] * 13
    gains = np.array(
        [[gain(t.record, each.raw_score) for each in with_and_without(t, tmp_path)] for t in tasks]
    )
    scores = np.median(gains, axis=0).round(2)
    print(f"{family}: median gain with and without {scores}; least lead {np.min(gains @ (1, -1)):.2f}")
    assert np.sum(gains @ (1, -1) > 0.1) >= 11
