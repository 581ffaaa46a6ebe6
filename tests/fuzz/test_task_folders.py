import json
import tomllib

import pytest
from hypothesis import strategies as st

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.admission_report import ProbeStatus
from mlproctor_catalog.format.folder import load
from mlproctor_catalog.format.task import Task
from tests.fuzz.fuzzing import ALTERATION, CSV_DAMAGE, DAMAGE, folder_of, fuzz, is_clear
from tests.support import tasks

TABLE_EXTRAS = {
    "score_decimals": 3,
    "frozen_at": "2026-01-31T12:00:00Z",
    "test_set_id": "final",
    "runtime": "standard",
    "workspace": {"read_only": ["notes.txt"], "links": {"input": "/data/train.csv"}},
}
JUDGE_TABLES = '[grading.player]\nseconds = 5\n[grading.speed]\nfunction = "a.b"\nrepeats = 2\n'
LABEL_SETTINGS = {
    "metric": "f1",
    "direction": "higher",
    "metric_options": {"average": "macro"},
    "submission": {"id_column": "id", "target_columns": ["y"], "classes": ["a", "b"], "path": "out.csv"},
}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """Each kind of task as its files, and the keys to add to its task.toml."""

    def files(write, **options):
        root = write(tmp_path_factory.mktemp("task"), "toy", **options)
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    table = files(tasks.write_task, starter={"notes.txt": "Read me."}, wall_seconds=60, memory_mib=512)
    starter = {"private/grader/starter/a.py": "b = print"}
    rules = {"min_words": 100, "max_words": 900, "sections": ["Results"], "formats": ["markdown"]}
    return [
        (table, TABLE_EXTRAS),
        (table, LABEL_SETTINGS),
        (files(tasks.write_task, official=True), {}),
        (
            files(
                tasks.write_judged_task,
                board=True,
                benchmark={"name": "mlgym"},
                tables=JUDGE_TABLES,
                files=starter,
            ),
            {"direction": "higher", "submission": {"kind": "code", "required": ["a.py"]}},
        ),
        (files(tasks.write_manuscript_task, **rules), {}),
    ]


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return "nan" if value is None else json.dumps(value)


def as_toml(document):
    return "".join(f"{key} = {inline(value)}\n" for key, value in document.items())


def settings_of(files, extras):
    return tomllib.loads(files["task.toml"].decode()) | extras


def loads_whole_or_is_refused(files):
    with folder_of(files) as root:
        try:
            task = load(root).task
        except TaskError as error:
            return bool(error.problems) and all(map(is_clear, error.problems))
    return Task.model_validate_json(task.model_dump_json()).sha256() == task.sha256()


def test_the_undamaged_folders_load(kinds):
    for files, extras in kinds:
        with folder_of(files | {"task.toml": as_toml(settings_of(files, extras))}) as root:
            assert load(root).task.id == "toy"


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("private/reference.csv", ",20", ",1e-" + "9" * 20, "line 21.*exponent that is out of range"),
        ("task.toml", "512", f'"{"9" * 5000}"', "budget.memory_mib"),
        ("task.toml", "512", "0x" + "f" * 5000, "not valid TOML"),
    ],
    ids=["exponent", "digits", "hexadecimal"],
)
def test_a_number_that_python_cannot_convert_is_refused(kinds, name, old, new, cause):
    files, _ = kinds[0]
    with (
        folder_of(files | {name: files[name].decode().replace(old, new)}) as root,
        pytest.raises(TaskError, match=cause),
    ):
        load(root)


@fuzz(50, kind=st.integers(0, 4), alter=ALTERATION)
def test_settings_of_any_value_give_a_task_or_a_refusal(kinds, kind, alter):
    files, extras = kinds[kind]
    assert loads_whole_or_is_refused(files | {"task.toml": as_toml(alter(settings_of(files, extras)))})


@fuzz(25, kind=st.integers(0, 4), name=st.sampled_from(["task.toml", "brief.md"]), damage=DAMAGE)
def test_damaged_text_gives_a_task_or_a_refusal(kinds, kind, name, damage):
    files, _ = kinds[kind]
    assert loads_whole_or_is_refused(files | {name: damage(files[name])})


@fuzz(25, damage=CSV_DAMAGE)
def test_a_damaged_reference_gives_a_task_or_a_refusal(kinds, damage):
    files, name = kinds[0][0], "private/reference.csv"
    assert loads_whole_or_is_refused(files | {name: damage(files[name] + b"mean,10.5\n")})


@fuzz(
    4,
    name=st.sampled_from(
        [
            "data/train.csv",
            "data/test.csv",
            "data/sample_submission.csv",
            "private/answers.csv",
            "private/reference.csv",
        ]
    ),
    damage=CSV_DAMAGE,
)
def test_admission_does_not_crash_on_a_damaged_table(kinds, name, damage):
    files, _ = kinds[0]
    with folder_of(files | {name: damage(files[name])}) as root:
        report = admit(root)
    assert ProbeStatus.CRASHED not in {probe.outcome for probe in report.admission.probes}, report.problems
    assert report.admitted != bool(report.problems)
