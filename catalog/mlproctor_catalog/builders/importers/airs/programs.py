"""AIRS-Bench's APPS: the submitted programs run in the player, and the judge holds their expected outputs."""

import csv
import json
from pathlib import Path
from typing import Any

from mlproctor_catalog.builders.importers import files, own_judges
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.downloads import hub_data
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.grading import PLAYER_FILES, STARTER, PlayerAllowance

RUNNER = "testing_util.py"
_COLUMNS = [f"code{n}" for n in range(1, 6)]
# What their grader waits for one program, over all its tests. Their runner has the limit of each test.
_SECONDS = 11
_DAY = 24 * 3600.0
_SOLVED_IN_EXAMPLE = 10


def install_judge(conversion: Conversion, draft: Draft, labelled: Path) -> None:
    """`labelled` is the test split that their preparation saved for their grader."""
    rows = hub_data.read_split(labelled, None, "input_output", "solutions")
    grader, player = conversion.grader, conversion.grader / PLAYER_FILES
    files.copy(conversion.source / RUNNER, player / RUNNER, conversion.source)
    for name in ("programs_player.py", "programs_seam.py"):
        files.copy(TASK_SCRIPTS / name, player / name, TASK_SCRIPTS)
    tested = [_is_tested(at, text) for at, text in enumerate(rows["input_output"])]
    with (grader / "problems.jsonl").open("w", encoding="utf-8", newline="\n") as file:
        for text, has_tests in zip(rows["input_output"], tested, strict=True):
            file.write((text.replace("\r", " ").replace("\n", " ") if has_tests else "null") + "\n")
    if not all(tested):
        conversion.note(f"{tested.count(False)} of its problems have no tests, so no program solves them.")

    # Grading every published solution would take an hour.
    solutions = [_first(text) if at < _SOLVED_IN_EXAMPLE else "" for at, text in enumerate(rows["solutions"])]
    draft.examples = [_write(conversion.scratch / "solutions.csv", solutions)]
    _write(grader / STARTER / draft.artifact, [""] * rows.height)
    _write(conversion.data / "sample_submission.csv", [""] * rows.height)
    waiting = min(_DAY, 600 + rows.height * len(_COLUMNS) * (_SECONDS + 2.0))
    settings = {"columns": _COLUMNS, "problems": rows.height, "seconds": _SECONDS}
    unusable = f"the submission must have the columns {', '.join(_COLUMNS)}, and {rows.height} rows, in UTF-8"
    limits = PlayerAllowance(seconds=waiting, memory_mib=4096, output_mib=2**20)
    grading = own_judges.install_judge(conversion, "programs", settings, {"unusable": unusable}, limits)
    draft.grading = grading.model_copy(update={"seconds": 6 * 3600.0, "memory_mib": 8192})
    draft.adapter = {}
    draft.rules += [
        "Give one row for each test problem, in the same order. An empty cell is a failed attempt.",
        f"Programs run on the Python of your jobs, with 4 GiB of memory and {_SECONDS} seconds for all their tests.",
        f"If all the programs together take more than {waiting / 3600:.1f} hours, the submission is invalid.",
    ]
    conversion.moved(
        "the expected outputs", "the programs run in another sandbox, which gets only the inputs"
    )


def _is_tested(at: int, text: Any) -> bool:
    if not text:
        return False
    try:
        # Some integers have more digits than Python will read, and none is needed here.
        tests = json.loads(text, parse_int=len)
        if not (isinstance(tests["inputs"], list) and isinstance(tests["outputs"], list)):
            raise TypeError
    except (ValueError, TypeError, KeyError) as error:
        raise TaskError(
            f"input_output of test row {at} is not JSON with lists of inputs and outputs"
        ) from error
    return bool(tests["inputs"])


def _first(solutions: Any) -> str:
    try:
        return str(json.loads(solutions)[0])
    except (ValueError, TypeError, LookupError):
        return ""


def _write(path: Path, programs: list[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([_COLUMNS, *([each] * len(_COLUMNS) for each in programs)])
    return path
