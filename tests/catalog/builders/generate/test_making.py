import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from scipy import stats

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.generate import SKILLS, Size, making, secret
from mlproctor_catalog.builders.generate.randomness import Random
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.folder import GENERATED, load


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def generate(out, count=1, families=("leak",), key=b"tests", size=Size.MICRO):
    return list(making.generate(key, out, count, families, size))


def test_a_task_depends_on_neither_the_count_nor_the_other_families(fresh, tmp_path):
    first, second, third = generate(tmp_path, 3, ["shift", "leak"])
    assert contents(second.path) == contents(fresh("leak").path)
    assert first.record.family == third.record.family == "shift"
    assert sorted(tmp_path.iterdir()) == sorted([first.path, second.path, third.path])


def test_another_secret_gives_another_id_and_other_labels(fresh, tmp_path):
    ours, other = load(fresh("leak").path).task, load(generate(tmp_path, key=b"other")[0].path).task
    assert ours.id != other.id
    assert ours.answers_sha256 != other.answers_sha256


@pytest.mark.thorough
def test_the_bytes_depend_on_neither_threads_nor_locale_nor_time_zone(fresh, tmp_path):
    program = (
        "import pathlib, sys; from mlproctor_catalog.builders.generate import SKILLS, Size, making;"
        "list(making.generate(b'tests', pathlib.Path(sys.argv[1]), len(SKILLS), list(SKILLS), Size.MICRO))"
    )
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "3")
    elsewhere = threads | {"LC_ALL": "C", "PYTHONUTF8": "0", "TZ": "Asia/Kathmandu", "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", program, tmp_path], env=os.environ | elsewhere, check=True)
    for made in map(fresh, SKILLS):
        assert contents(tmp_path / made.path.name) == contents(made.path)


@pytest.mark.system
def test_a_full_task_is_another_and_larger_one(fresh, tmp_path, monkeypatch):
    monkeypatch.setattr(making.boards, "_KERNEL_ROWS", 300)
    micro, full = (load(made.path).task for made in (fresh("leak"), *generate(tmp_path, size=Size.FULL)))
    assert full.id != micro.id
    assert sum(file.size for file in full.data) > 4 * sum(file.size for file in micro.data)
    assert full.budget.wall_seconds > micro.budget.wall_seconds


@pytest.fixture
def copy(fresh, tmp_path):
    return shutil.copytree(fresh("leak").path, tmp_path / fresh("leak").path.name)


@pytest.mark.parametrize(("cores", "is_generated", "warnings"), [(1, True, 0), (3, True, 1), (1, False, 1)])
@pytest.mark.usefixtures("checks_alone")
def test_admission_warns_only_of_a_budget_that_someone_chose(copy, cores, is_generated, warnings):
    (copy / "task.toml").write_text((copy / "task.toml").read_text().replace("cores = 1", f"cores = {cores}"))
    if not is_generated:
        (copy / GENERATED).unlink()
    assert sum("budget" in each for each in admit(copy).warnings) == warnings


def test_a_task_that_is_there_already_is_kept(fresh, copy):
    (made,) = generate(copy.parent)
    assert (made.kept, made.path, made.record) == (True, copy, fresh("leak").record)


@pytest.mark.parametrize("name", ["brief.md", "data/train.csv", "task.toml", GENERATED])
def test_a_task_that_was_edited_is_not_overwritten(copy, name):
    with (copy / name).open("a") as file:
        file.write("mine\n")
    before = contents(copy)
    with pytest.raises(TaskError, match="has changed since it was generated"):
        generate(copy.parent)
    assert contents(copy) == before


def test_another_folder_of_the_same_name_is_not_overwritten(copy):
    (copy / GENERATED).unlink()
    with pytest.raises(TaskError, match="already exists"):
        generate(copy.parent)


def spoil(monkeypatch, times):
    """The first draws come with their answers among the public files."""
    left, files = iter(range(times)), making.writing.files

    def leaking(*given):
        written = files(*given)
        return written | ({"data/extra.csv": written["private/answers.csv"]} if next(left, -1) >= 0 else {})

    monkeypatch.setattr(making.writing, "files", leaking)


def test_a_refused_draw_is_replaced_and_recorded(fresh, tmp_path, monkeypatch):
    first = fresh("leak")
    spoil(monkeypatch, 1)
    (made,) = generate(tmp_path)
    (problems,) = made.record.refused_draws
    assert "extra.csv" in " ".join(problems)
    assert made.record.id == first.record.id
    assert load(made.path).task.answers_sha256 != load(first.path).task.answers_sha256
    assert generate(tmp_path) == [replace(made, kept=True)]


@pytest.mark.usefixtures("checks_alone")
def test_nothing_is_left_if_every_draw_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(making, "MAX_DRAWS", 2)
    spoil(monkeypatch, 2)
    with pytest.raises(TaskError, match="admission refused all 2 draws"):
        generate(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_random_numbers_have_their_distributions():
    random = Random(b"key")
    assert stats.kstest(random.normal(20_000), "norm").pvalue > 0.01
    assert abs(stats.pearsonr(random.uniform(20_000), random.uniform(20_000)).statistic) < 0.03
    assert {random.integer(2, 4) for _ in range(60)} == {2, 3, 4}
    assert sorted(random.permutation(50)) == list(range(50))


@pytest.mark.parametrize("saved", [b"abc", b"abc\n", b"\xef\xbb\xbfabc\r\n\r\n"])
def test_a_secret_is_the_same_however_an_editor_saved_it(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert secret.read(tmp_path / "secret") == b"abc"


def test_each_new_secret_has_a_private_file_of_its_own(tmp_path):
    paths = [secret.create(tmp_path / "secrets") for _ in range(2)]
    assert len(set(map(secret.read, paths))) == 2
    assert [path.stat().st_mode & 0o777 for path in (*paths, tmp_path / "secrets")] == [0o600, 0o600, 0o700]
