import json

import pytest
from hypothesis import strategies as st

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats import files
from mlproctor_scoring.stats.inputs import Settings
from mlproctor_scoring.stats.report import every_benchmark
from mlproctor_scoring.stats.tables import sections
from tests.fuzz.fuzzing import ALTERATION, CSV_DAMAGE, folder_of, fuzz, unless_refused

RUNS = "system,task,direction,seed,step,score\n" + "".join(
    f"{system},{task},{direction},{seed},1,0.{at + seed + 2}\n"
    for at, system in enumerate(["baseline", "a", "b"])
    for task, direction in (("t", "higher"), ("u", "lower"))
    for seed in (1, 2)
)
FILES = {
    "runs.csv": RUNS.encode(),
    "constants.csv": b"task,sota,optimum,gold,silver,bronze,median,board\n"
    b"t,0.9,1,0.9,0.8,0.7,0.5,\nu,0.1,0,,,,,board.csv\n",
    "board.csv": b"score\n0.1\n0.2\n0.6\n",
    "actions.csv": b"system,task,step,action\na,t,1,ls\na,t,2,python x.py\nb,u,1,submit\n",
}
CONSTANTS = {
    "t": {
        "sota": 0.9,
        "optimum": 1,
        "reference": 0.3,
        "board": [0.9, 0.5, 0.1],
        "group": "g",
        "direction": "max",
    },
    "u": {"sota": 0.1, "optimum": 0, "worst": 2, "board": "board.csv"},
}


def report(given, constants="constants.csv"):
    with folder_of(given) as root:
        rows, known = files.read_rows(root / "runs.csv", []), files.read_constants(root / constants, [])
        actions = files.read_actions(root / "actions.csv", [])
    return every_benchmark(rows, known, actions=actions, settings=Settings(draws=100))


def can_be_shown(found):
    shown = [sections(outcome.statistics) for _, outcome in found if outcome.statistics]
    return (
        all(map(list, shown)) and json.dumps(found.model_dump(), allow_nan=False, ensure_ascii=False).encode()
    )


def test_the_undamaged_files_give_every_benchmarks_statistics():
    for found in (report(FILES), report(FILES | {"c.json": json.dumps(CONSTANTS)}, "c.json")):
        assert [outcome.reason for _, outcome in found] == [None] * 5


@pytest.mark.parametrize("given", [{"board": "\0"}, {"board": "\ud800"}, {"group": "\ud800"}])
def test_text_that_no_path_or_terminal_takes_is_refused(given):
    with pytest.raises(ScoringError, match=r"task 't': .* holds a NUL, or is not valid Unicode"):
        report(FILES | {"c.json": json.dumps({"t": given})}, "c.json")


@fuzz(25, name=st.sampled_from(list(FILES)), damage=CSV_DAMAGE)
def test_a_damaged_table_is_refused_or_gives_finite_statistics(name, damage):
    found = unless_refused(lambda: report(FILES | {name: damage(FILES[name])}))
    assert found is None or can_be_shown(found)


@fuzz(15, alter=ALTERATION)
def test_constants_of_any_value_are_refused_or_give_finite_statistics(alter):
    found = unless_refused(lambda: report(FILES | {"c.json": json.dumps(alter(CONSTANTS))}, "c.json"))
    assert found is None or can_be_shown(found)
