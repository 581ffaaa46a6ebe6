"""The runtime and its cache."""

import os
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

from mlproctor_sandbox.interface import SandboxUnavailable
from mlproctor_sandbox.runtimes import python
from mlproctor_sandbox.runtimes.cache import prepare_runtime
from tests.support import docker


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A real build, of one small package that is installed in a folder of its own."""
    site = tmp_path / "site"
    (site / "tiny-1.dist-info").mkdir(parents=True)
    (site / "tiny-1.dist-info/METADATA").write_text("Name: tiny\nVersion: 1\n")
    (site / "tiny-1.dist-info/RECORD").write_text("tiny.py,,\n")
    (site / "tiny.py").write_text("VERSION = 1\n")
    (site / "labels.csv").write_text("id,y\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(python, "PACKAGES", ("tiny",))
    monkeypatch.setattr("mlproctor_sandbox.runtimes.build._COMMON_IMPORTS", ("import tiny",))
    return site


def build(cache):
    return prepare_runtime(cache, isolated=False)


def test_services_that_start_at_once_share_one_runtime(tiny, tmp_path):
    with ThreadPoolExecutor() as pool:
        built = list(pool.map(build, [tmp_path / "cache"] * 4))
    assert {each.folder for each in built} == set((tmp_path / "cache").glob("python-cpu-*"))
    assert len({each.identity for each in built}) == 1


def test_the_hash_follows_the_content_and_not_the_place(tiny, tmp_path):
    first = build(tmp_path / "a").identity
    assert build(tmp_path / "b").identity == first
    (tiny / "tiny.py").write_text("VERSION = 2\n")
    assert build(tmp_path / "c").identity.sha256 != first.sha256


def test_an_upgrade_gives_a_new_runtime(tiny, tmp_path):
    first = build(tmp_path / "cache")
    (tiny / "tiny-1.dist-info/METADATA").write_text("Name: tiny\nVersion: 2\n")
    assert build(tmp_path / "cache").folder != first.folder


def test_environments_with_the_same_packages_share_one_runtime(tiny, tmp_path):
    def installed(module, script):
        record = f"../../../bin/tool,sha256={script},1\ntiny.py,sha256={module},1\n"
        (tiny / "tiny-1.dist-info/RECORD").write_text(record)
        return build(tmp_path / "cache").folder

    assert installed("a", "here") == installed("a", "there") != installed("b", "there")


@pytest.mark.parametrize("recipe", ["build", "python", "system"])
def test_a_changed_recipe_gives_a_new_runtime(tiny, tmp_path, monkeypatch, recipe):
    first = build(tmp_path / "cache")
    (changed := tmp_path / "recipe.py").write_text("# Another way to build it.\n")
    monkeypatch.setattr(f"mlproctor_sandbox.runtimes.{recipe}.__file__", str(changed))
    assert build(tmp_path / "cache").folder != first.folder


@pytest.mark.parametrize("listed", [True, False], ids=["pip", "system-package"])
def test_a_packages_neighbours_are_left_behind(tiny, tmp_path, listed):
    if not listed:
        (tiny / "tiny-1.dist-info/RECORD").unlink()
    site = build(tmp_path / "cache").folder / python.SITE_PACKAGES
    assert (site / "tiny.py").exists()
    assert not (site / "labels.csv").exists()


def test_a_missing_dependency_is_named(tiny, tmp_path):
    (tiny / "tiny-1.dist-info/METADATA").write_text("Name: tiny\nVersion: 1\nRequires-Dist: absent-one\n")
    with pytest.raises(SandboxUnavailable, match="pip install absent-one"):
        build(tmp_path / "cache")


def test_a_broken_package_is_refused_and_not_cached(tiny, tmp_path):
    (tiny / "tiny.py").write_text("raise ImportError('no BLAS')\n")
    with pytest.raises(SandboxUnavailable, match="no BLAS"):
        build(tmp_path / "cache")
    assert os.listdir(tmp_path / "cache") == ["lock"]


def test_old_runtimes_are_pruned_unless_in_use(tiny, tmp_path):
    built = []
    for version in (1, 2, 3):
        (tiny / "tiny-1.dist-info/METADATA").write_text(f"Name: tiny\nVersion: {version}\n")
        built.append(build(tmp_path / "cache"))
        os.utime(built[-1].folder / "sha256", (0, 0))
    unused = built.pop(0).folder
    build(tmp_path / "cache")
    assert not unused.exists()
    assert built[0].folder.exists()


def test_an_unwritable_cache_falls_back_on_a_private_temporary_folder(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tiny / "tiny.py"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache = build(None).folder.parent
    assert (cache.parent, cache.stat().st_mode & 0o777) == (tmp_path, 0o700)
    # One that others can write to may hold anything.
    cache.chmod(0o777)
    assert build(None).folder.parent != cache


@pytest.mark.ci_sandboxes("bubblewrap", "none")
def test_the_runtime_has_the_services_package_versions(bench):
    code = "from importlib.metadata import version; print(version('scikit-learn'))"
    assert bench.python(code).stdout.strip() == metadata.version("scikit-learn")
    assert bench.sandbox.runtime.name == (docker.IMAGE if bench.sandbox.name == "docker" else "python-cpu")


def test_a_sandbox_knows_its_runtimes_packages(bench):
    packages = bench.sandbox.packages(bench.sandbox.runtime)
    assert packages["python"] == platform.python_version()
    assert {name: metadata.version(name) for name in python.PACKAGES}.items() <= packages.items()


@pytest.mark.ci_sandboxes("bubblewrap")
def test_importing_scikit_learn_compiles_nothing(isolated):
    code = (
        "import sys; compiled = []\n"
        "sys.addaudithook(lambda event, args: event == 'compile' and compiled.append(str(args[1])))\n"
        "import sklearn.ensemble, pandas\n"
        "print([name for name in compiled if name.endswith('.py')])"
    )
    assert isolated.python(code).stdout == "[]\n"


@pytest.mark.ci_sandboxes("bubblewrap")
def test_compiled_parts_of_the_standard_library_find_their_libraries(isolated):
    modules = "bz2, ctypes, hashlib, lzma, sqlite3, ssl, uuid, zlib"
    assert isolated.python(f"import {modules}").ended == ("exited", 0)


@pytest.mark.ci_sandboxes("bubblewrap")
def test_time_zones_are_known(isolated):
    code = (
        "import datetime, zoneinfo; print(datetime.datetime.now(zoneinfo.ZoneInfo('Asia/Tokyo')).utcoffset())"
    )
    assert isolated.python(code).stdout == "9:00:00\n"


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_job_reads_parquet_and_images_and_draws_a_plot(bench):
    code = (
        "import matplotlib.pyplot as plt, pandas, PIL.Image\n"
        "pandas.DataFrame({'y': [3, 4]}).to_parquet('t.parquet')\n"
        "plt.figure(figsize=(2, 1), dpi=50).gca().plot(y := pandas.read_parquet('t.parquet').y)\n"
        "plt.savefig('plot.jpg')\n"
        "print(y.sum(), PIL.Image.open('plot.jpg').size)"
    )
    result = bench.python(code)
    assert result.stdout == "7 (100, 50)\n", result


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_job_has_bash_and_a_git_that_needs_no_setting_up(isolated):
    script = (
        "mkdir -p one/{a,b} && cd one && echo 1 >a/f && git init -q && git add . && git commit -qm first && "
        "echo 2 >a/f && git stash -q && git clone -q . ../two && git -C ../two log --format=%an,%s,%D && ls"
    )
    result = isolated.run("bash", "-c", script)
    assert (result.stdout, result.stderr) == (
        "agent,first,HEAD -> main, origin/main, origin/HEAD\na\nb\n",
        "",
    )
