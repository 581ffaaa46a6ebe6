"""Named runtimes: built by the real pip from wheels that are made here, and run in."""

import os
import shutil
import subprocess
import tarfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from pydantic import ValidationError

from mlproctor_sandbox import named_runtimes
from mlproctor_sandbox.interface import RuntimeMissing
from mlproctor_sandbox.named_runtimes import BuildError
from mlproctor_sandbox.open import DockerOptions, open_sandbox
from mlproctor_sandbox.runtimes.named_store import NamedStore
from mlproctor_sandbox.runtimes.python import SITE_PACKAGES
from mlproctor_workers.settings import NodeSettings
from tests.support.environment import export
from tests.support.needs import missing
from tests.support.wheels import pip_settings, write_wheel

pytestmark = pytest.mark.system

SURVEY = """
import ctypes, importlib.util, os, helper, tiny
top = os.path.dirname(tiny.__file__)
print(tiny.VERSION, helper.VERSION, ctypes.CDLL(top + "/libtiny.so.1").answer())
print(*(os.path.exists(f"{top}/{name}") for name in ("datasets/iris.csv", "tests/copy.txt", "table.csv")))
print(*(importlib.util.find_spec(name) for name in ("mlproctor", "numpy", "pip")))
"""


def library(folder, name, source, *linked):
    if not shutil.which("cc"):
        missing("a C compiler")
    argv = ["cc", "-shared", "-fPIC", "-o", name, "-xc", "-", "-L.", "-Wl,--no-as-needed", *linked]
    subprocess.run(argv, input=source, text=True, cwd=folder, check=True)
    return (folder / name).read_bytes()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """In the usual cache, where the suite's sandboxes, which are open already, look."""
    folder, name = tmp_path_factory.mktemp("wheels"), f"test-{uuid.uuid4().hex}"
    library(folder, "libhost.so", "int half(void) { return 21; }")
    library(folder, "libabsent.so", "")
    doubling = "int half(void); int answer(void) { return 2 * half(); }"
    files = {
        "tiny/libtiny.so.1": library(folder, "a.so", doubling, "-lhost", f"-Wl,-rpath,{folder}"),
        "tiny/optional.so": library(folder, "b.so", "", "-labsent"),
        **dict.fromkeys(("tiny/datasets/iris.csv", "tiny/tests/copy.txt", "tiny/table.csv"), "id,y\n"),
    }
    (folder / "libabsent.so").unlink()
    write_wheel(folder, "tiny", files=files, requires=["helper<3", "mlproctor"], script="tiny-tool")
    for package, version in (("helper", "2"), ("helper", "3"), ("mlproctor", "1")):
        write_wheel(folder, package, version)
    with pytest.MonkeyPatch.context() as patch:
        export(patch, pip_settings(folder))
        made = named_runtimes.build(name, ["tiny"])
    yield made
    named_runtimes.remove(name)


def test_a_job_has_what_pip_resolved_and_its_libraries_but_no_data_sets(built, native_or_not):
    (native_or_not.work / "survey.py").write_text(SURVEY)
    outcome, said = native_or_not.sh_with("python3 survey.py && tiny-tool", runtime=built.name)
    assert said.splitlines() == ["1 2 42", "False False True", "None None None", "run 1"]
    assert outcome.runtime == native_or_not.sandbox.runtimes()[built.name]
    assert set(native_or_not.sandbox.packages(outcome.runtime)) == {"python", "helper", "tiny"}
    assert outcome.runtime.sha256 == built.sha256[native_or_not.sandbox.name]


def test_a_named_runtime_has_bash_and_git(built, bubblewrap):
    _, said = bubblewrap.sh_with(
        "bash -c 'git init -q && echo {a,b} $(git branch --show-current)'", runtime=built.name
    )
    assert said == "a b main\n"


def test_a_build_says_what_it_holds_left_out_and_lacks(built):
    assert built.sha256["bubblewrap"] == built.sha256["none"]
    assert built in named_runtimes.listing()
    assert (built.packages, built.data_files_left_out) == ({"helper": "2", "tiny": "1"}, {"tiny": 2})
    assert built.missing_libraries == ["libabsent.so"]


def test_a_job_can_neither_change_its_runtime_nor_read_its_name(built, bubblewrap):
    _, said = bubblewrap.sh_with("touch /usr/local/x; cat /proc/self/mountinfo; env", runtime=built.name)
    assert "Read-only file system" in said
    assert built.name not in said


def test_a_runtime_that_is_not_there_is_the_sandboxs_fault(bench):
    for name in ("absent", "../named"):
        with pytest.raises(RuntimeMissing):
            bench.sh_with("true", runtime=name)


@pytest.fixture
def wheels(tmp_path, monkeypatch, no_bubblewrap):
    export(monkeypatch, pip_settings(tmp_path / "wheels"))
    return tmp_path / "wheels"


def test_a_runtime_is_replaced_and_removed_but_never_under_a_job(wheels, tmp_path):
    cache = tmp_path / "cache"
    write_wheel(wheels, "tiny", "1", script="tool")
    first = named_runtimes.build("mine", ["tiny==1"], cache=cache)
    (tmp_path / "from windows.txt").write_text("# pinned\r\ntiny==1\r\n", encoding="utf-16")
    with ExitStack() as job:
        module = NamedStore(cache).hold("mine", "none", job).folder / SITE_PACKAGES / "tiny/__init__.py"
        again = named_runtimes.build("mine", files=[tmp_path / "from windows.txt"], cache=cache)
        assert module.exists()
    assert again.sha256 == first.sha256
    named_runtimes.remove("mine", cache)
    assert (named_runtimes.listing(cache), os.listdir(cache / "builds")) == ([], [])
    with pytest.raises(BuildError, match="no runtime called mine"):
        named_runtimes.remove("mine", cache)


def test_a_package_with_no_wheel_is_refused_in_pips_words_and_its_code_is_not_run(wheels, tmp_path):
    wheels.mkdir()
    (tmp_path / "setup.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with tarfile.open(wheels / "tiny-1.tar.gz", "w:gz") as source:
        source.add(tmp_path / "setup.py", "tiny-1/setup.py")
    with pytest.raises(BuildError, match="No matching distribution found for tiny"):
        named_runtimes.build("mine", ["tiny"], cache=tmp_path / "cache")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "requirements", "files", "cause"),
    [
        ("numpy==2.2.6", ["pandas"], [], "give the name first"),
        ("../up", ["tiny"], [], "cannot name a runtime"),
        ("python-cpu", ["tiny"], [], "the default runtime"),
        ("mine", [], [], "needs requirements"),
        ("mine", ["--target=elsewhere"], [], "not a requirement"),
        ("mine", [], [Path("absent.txt")], "does not exist"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_made(tmp_path, name, requirements, files, cause):
    with pytest.raises(BuildError, match=cause):
        named_runtimes.build(name, requirements, files=files, cache=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_the_setting_maps_names_to_images(monkeypatch, tmp_path):
    def read(text):
        monkeypatch.setenv("PROCTOR_RUNTIME_IMAGES", text)
        return NodeSettings(worker_folder=tmp_path).runtime_images

    assert read("a=team/a:1, b=b@sha256:00") == read('{"a": "team/a:1", "b": "b@sha256:00"}')
    assert read("a=team/a:1") == {"a": "team/a:1"}
    for text in ("team/a:1", "a=", "a=x,a=y", "python-cpu=x", "{a"):
        with pytest.raises(ValidationError):
            read(text)


def test_in_docker_a_name_is_an_image_whose_tag_is_followed(contained, engine):
    image = engine.derive("named", "ENV FLAVOUR=first")
    options = DockerOptions("named", engine.image, named_images={"mine": image})
    contained.sandbox = sandbox = open_sandbox("docker", docker=options)
    outcome, said = contained.sh_with("echo $FLAVOUR", runtime="mine")
    assert (said, outcome.runtime.name) == ("first\n", "mine")
    assert f"sha256:{outcome.runtime.sha256}" == engine.client.images.get(image).id

    engine.client.images.remove(image)
    sandbox.reap()
    assert sandbox.runtimes() == {}
    engine.derive("named", "ENV PATH=/nowhere")
    sandbox.reap()
    assert sandbox.runtimes() == {}
    engine.derive("named", "ENV FLAVOUR=second")
    sandbox.reap()
    assert contained.sh_with("echo $FLAVOUR", runtime="mine")[1] == "second\n"
