"""Small task folders whose right answers the tests know."""

import dataclasses
import json
import uuid

from mlproctor_catalog.format.admission_report import Admission, Probe
from mlproctor_catalog.format.folder import load
from tests.support.files import write_files

ROWS = 20
# No other file holds these digits, so finding them anywhere means finding the labels.
LABELS = {f"r{row}": 7_310_000.517 + 13 * row for row in range(ROWS)}


def submission(error=0.0):
    """A valid file whose RMSE is `error`."""
    return "id,y\n" + "".join(f"{row},{label + error}\n" for row, label in LABELS.items())


def passing_report(task):
    """For tests of the controller's rules, whose tasks need not stand up to admission."""
    probe = Probe(group="blind", name="sample", outcome="passed")
    return Admission(task=task.id, task_sha256=task.sha256(), probes=[probe])


def taken_on_trust(folder):
    """Ready to install, without the time that admission takes."""
    loaded = load(folder)
    return dataclasses.replace(loaded, admission=passing_report(loaded.task))


def write_task(folder, task_id, *, tier="easy", official=False, starter=None, data=None, path=None, **budget):
    """An RMSE task whose 20 references score 1 to 20, so an error of 10.5 beats half of them."""
    settings = [f'id = "{task_id}"', f'tier = "{tier}"', 'metric = "rmse"', 'direction = "lower"']
    settings += ['track = "official"', 'test_set_id = "final"'] * official
    settings += ["[submission]", 'id_column = "id"', 'target_columns = ["y"]'] + [f'path = "{path}"'] * bool(
        path
    )
    settings += ["[budget]", *(f"{name} = {json.dumps(value)}" for name, value in budget.items())]
    settings += ["[source]", 'names = ["Zanzibar Widgets 2020"]']
    settings += [
        'platform = "kaggle"',
        'competition = "zanzibar-widgets"',
        'score_field = "private"',
    ] * official
    files = {
        "task.toml": "\n".join(settings) + "\n",
        "brief.md": "Predict y for each row of test.csv.\n",
        "data/train.csv": "id,x,y\n" + "".join(f"t{row},{row % 7},{row * row}\n" for row in range(30)),
        "data/test.csv": "id,x\n" + "".join(f"{row},{at % 7}\n" for at, row in enumerate(LABELS)),
        "data/sample_submission.csv": "id,y\n" + "".join(f"{row},0\n" for row in LABELS),
        "private/reference.csv": "id,score\n"
        + "".join(f"system-{score},{score}\n" for score in range(1, 21)),
        **({} if official else {"private/answers.csv": submission()}),
        **{f"starter/{name}": text for name, text in (starter or {}).items()},
        **{f"data/{name}": text for name, text in (data or {}).items()},
    }
    return write_files(folder, files)


def install_new_task(operator, parent, **options):
    task = f"task-{uuid.uuid4().hex[:12]}"
    return operator.install(taken_on_trust(write_task(parent / task, task, **options)))["id"]


def write_boardless_task(folder, task_id, *, benchmark=None, **options):
    """The RMSE task, from a benchmark and with no board. `benchmark` adds to its `[benchmark]`, or overrides."""
    write_task(folder, task_id, **options)
    (folder / "private/reference.csv").unlink()
    with (folder / "task.toml").open("a") as settings:
        settings.write(_table("benchmark", {"name": "mlgym", "task": task_id} | (benchmark or {})))
    return folder


JUDGE = """\
import proctor_judge as judge

secret = float((judge.FILES / "secret.txt").read_text())
with judge.blaming("write one number"):
    error = abs(int(judge.SUBMISSION.read_text()) - secret)
judge.score(error)
"""
SECRET = 7_310_000


def write_judged_task(folder, task_id, *, board=False, benchmark=None, tables="", files=None, **budget):
    """`guess.txt` holds a whole number, and its raw score is how far that is from SECRET. The starter's is 0.

    With `board`, 20 references score 1 to 20. `tables` is added to task.toml, and `files` to the folder.
    """
    settings = f'id = "{task_id}"\ntier = "easy"\nmetric = "distance"\ndirection = "lower"\n'
    settings += _table("submission", {"path": "guess.txt"}) + _table("budget", budget)
    settings += _table("grading", {"reasons": ["write one number"]})
    if benchmark:
        settings += _table("benchmark", {"name": "mlgym", "task": task_id} | benchmark)
    written = {
        "task.toml": settings + tables,
        "brief.md": "Write your guess of the number in guess.txt.\n",
        "starter/guess.txt": "0\n",
        "private/grader/judge.py": JUDGE,
        "private/grader/secret.txt": f"{SECRET}.0\n",
    }
    if board:
        written["private/reference.csv"] = "id,score\n" + "".join(f"s{at},{at}\n" for at in range(1, 21))
    return write_files(folder, written | (files or {}))


def write_manuscript_task(folder, task_id, **rules):
    settings = f'id = "{task_id}"\ntier = "easy"\nmetric = "desk_check"\ndirection = "higher"\n'
    settings += _table("submission", {"kind": "manuscript"}) + _table("manuscript", rules)
    return write_files(
        folder, {"task.toml": settings, "brief.md": "Does depth help a tree? Write a paper.\n"}
    )


def _table(name, values):
    return f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())
