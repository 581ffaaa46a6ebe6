"""Runtimes that are made from an environment that exists."""

import json
import os
import shutil
import sys
import uuid
import venv
from pathlib import Path

import pytest

from mlproctor_sandbox import named_runtimes
from mlproctor_sandbox.named_runtimes import BuildError
from mlproctor_sandbox.runtimes import adopted
from mlproctor_sandbox.runtimes.python import SITE_PACKAGES
from tests.sandbox.runtimes.test_named_runtimes import library
from tests.support import nvidia
from tests.support.files import write_files
from tests.support.service import proctor

EXTENSION = """
#include <Python.h>
static struct PyModuleDef made = {PyModuleDef_HEAD_INIT, "made"};
PyMODINIT_FUNC PyInit_made(void) { return PyModule_Create(&made); }
"""
THREADS = "#include <iostream>\n#include <omp.h>\nint main() { std::cout << omp_get_max_threads(); }\n"


def install(environment, name, files=None, *, requires=(), editable=False):
    info = f"{name}-1.dist-info"
    content = {
        **({f"{name}/__init__.py": ""} if files is None else files),
        f"{info}/METADATA": f"Name: {name}\nVersion: 1\n"
        + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{info}/direct_url.json": json.dumps({"url": str(environment), "dir_info": {"editable": editable}}),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in content)
    write_files(environment / SITE_PACKAGES, content)


def environment(folder):
    venv.create(folder, symlinks=True)
    return folder


@pytest.fixture(scope="module")
def adoption(tmp_path_factory):
    """In the usual cache, where the suite's sandboxes look. The environment is gone before any job runs."""
    folder, name = tmp_path_factory.mktemp("adopted"), f"test-{uuid.uuid4().hex}"
    env = environment(folder / "env")
    write_files(folder, {"source/draft.py": "", "env/home/answers.csv": "id,y\n"})
    write_files(env / SITE_PACKAGES, {"answers.csv": "id,y\n", "loose.pth": f"{folder}/source\n"})
    library(folder, "libcuda.so.1", "")
    torch = {
        "torch/__init__.py": "VERSION = 'adopted'\n",
        "torch/gpu.so": library(folder, "gpu.so", "", "-l:libcuda.so.1", f"-Wl,-rpath,{folder}"),
        "torch/datasets/answers.csv": "id,y\n",
        "../../../bin/launch": f"#!{env}/bin/python\nimport torch; print(torch.VERSION)\n",
    }
    install(env, "torch", torch)
    install(env, "draft", {"__editable__.draft.pth": f"{folder}/source\n"}, editable=True)
    install(env, "mlproctor", {"mlproctor_catalog/answers.csv": "id,y\n"})
    (env / "bin/launch").chmod(0o755)
    ended = proctor("runtime", "adopt", name, env / "bin/python", "--json")
    assert ended.returncode == 0, ended.stderr
    assert (env / "bin/launch").read_text().startswith(f"#!{env}")
    shutil.rmtree(env)
    yield json.loads(ended.stdout), ended.stderr
    named_runtimes.remove(name)


@pytest.mark.system
def test_a_job_has_the_environments_packages_and_their_commands(adoption, native_or_not):
    built, said = adoption
    assert (built["packages"], built["editable_left_out"]) == ({"torch": "1"}, ["draft"])
    assert "editable installs draft" in said
    assert native_or_not.sh_with("launch", runtime=built["name"])[1] == "adopted\n"


@pytest.mark.system
def test_no_answers_sources_or_gpu_driver_come_along(adoption, bubblewrap):
    names = "-name answers.csv -o -name '*proctor*' -o -name '*draft*' -o -name 'libcuda.*' -o -name gpu.so"
    _, found = bubblewrap.sh_with(f"find /usr /etc {names}", runtime=adoption[0]["name"])
    assert (found, adoption[0]["missing_libraries"]) == (f"/usr/local/{SITE_PACKAGES}/torch/gpu.so\n", [])


@pytest.mark.system
def test_a_gpu_job_in_it_has_the_hosts_driver_to_load_and_link_to(
    adoption, bubblewrap, tmp_path, monkeypatch
):
    nvidia.install(tmp_path / "driver", monkeypatch)
    write_files(bubblewrap.work, {"init.c": "int cuInit(unsigned); int main() { return cuInit(0); }\n"})
    script = f"{nvidia.CUDA_INIT} && gcc init.c -lcuda && ./a.out"
    outcome, said = bubblewrap.sh_with(script, runtime=adoption[0]["name"], gpu=nvidia.SMALL)
    assert (outcome.exit_code, said, outcome.runtime.sha256) == (
        0,
        "0\n",
        adoption[0]["sha256"]["bubblewrap"],
    )


@pytest.mark.system
def test_a_runtime_with_pytorch_compiles_an_extension_and_threaded_cpp(adoption, bubblewrap):
    write_files(bubblewrap.work, {"made.c": EXTENSION, "threads.cpp": THREADS})
    script = (
        "gcc -shared -fPIC -O3 -I$(python3 -c 'import sysconfig; print(sysconfig.get_path(\"include\"))') "
        "-o made.so made.c && python3 -c 'import made; print(made.__name__)' && "
        "g++ -fopenmp threads.cpp && openssl sha512 a.out >/dev/null && ./a.out"
    )
    assert bubblewrap.sh_with(script, runtime=adoption[0]["name"])[1] == "made\n2"


@pytest.mark.system
def test_the_hash_follows_the_packages_and_not_their_place_name_or_installer(tmp_path, no_bubblewrap):
    def hashes(name, version, header):
        env = environment(tmp_path / name)
        install(
            env,
            "tiny",
            {"tiny.py": f"VERSION = {version}\n", "../../../bin/tool": f"#!{env}/bin/python\n{header}"},
        )
        return named_runtimes.adopt(name, env / "bin/python", cache=tmp_path / "cache").sha256

    first = hashes("a", 1, "# by pip\n")
    assert hashes("b", 1, "# by uv\n") == first
    assert hashes("c", 2, "# by pip\n") != first


@pytest.mark.system
def test_a_broken_environment_is_refused_and_the_runtime_stays_as_it_was(tmp_path, no_bubblewrap):
    env, cache = environment(tmp_path / "env"), tmp_path / "cache"
    with pytest.raises(BuildError, match="no package that a runtime may hold"):
        named_runtimes.adopt("mine", env / "bin/python", cache=cache)
    install(env, "tiny")
    first = named_runtimes.adopt("mine", env / "bin/python", cache=cache)
    install(env, "numpy", {"numpy/__init__.py": "import its_engine"})
    with pytest.raises(BuildError, match=r"numpy does not work.*No module named 'its_engine'"):
        named_runtimes.adopt("mine", env / "bin/python", cache=cache)
    assert (named_runtimes.listing(cache), len(os.listdir(cache / "builds"))) == ([first], 1)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("absent", "is not a program"),
        ("folder", "is not a program"),
        ("dangling", "is a broken link"),
        ("folder/text", "cannot be run"),
        ("false", "is not a Python that works"),
        ("homeless", "is not a Python that works: Fatal Python error"),
    ],
)
def test_what_is_no_working_python_is_refused_before_anything_is_made(tmp_path, program, cause):
    homeless = f'#!/bin/sh\nshift\nPYTHONHOME={tmp_path} exec {sys.executable} "$@"\n'
    write_files(tmp_path, {"folder/text": "words", "homeless": homeless})
    (tmp_path / "homeless").chmod(0o755)
    (tmp_path / "dangling").symlink_to("absent")
    (tmp_path / "false").symlink_to(shutil.which("false"))
    with pytest.raises(BuildError, match=cause):
        named_runtimes.adopt("mine", tmp_path / program, cache=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def taken(env, *only):
    return adopted.take(adopted.describe(env / "bin/python"), only, env / "scratch")


def test_only_takes_a_package_with_what_it_needs(tmp_path):
    env = environment(tmp_path)
    install(env, "wanted", requires=["needed", "spare; extra == 'all'"])
    for name in ("needed", "spare"):
        install(env, name)
    assert set(taken(env, "Wanted").versions) == {"wanted", "needed"}
    with pytest.raises(BuildError, match="the environment lacks absent"):
        taken(env, "absent")


def test_a_wheels_folder_of_libraries_is_not_taken_for_its_module(tmp_path):
    install(environment(tmp_path), "opencv", {"cv2/cv2.abi3.so": "", "opencv.libs/libav.so": ""})
    assert taken(tmp_path).modules == {"opencv": ["cv2"]}


def test_condas_own_lists_and_libraries_are_taken(tmp_path):
    env = environment(tmp_path)
    install(env, "opencv", {})
    listed = [f"{SITE_PACKAGES}/{name}" for name in ("cv2.so", "opencv-1.dist-info/METADATA")]
    record = {"conda-meta/py-opencv-1.json": json.dumps({"files": listed})}
    write_files(env, record | dict.fromkeys((listed[0], "lib/libmkl_core.so.2", "lib/libcuda.so.1"), ""))
    names = {place.name for place in taken(env).files}
    assert names == {"cv2.so", "METADATA", "libmkl_core.so.2"}


def test_a_system_package_with_no_list_of_files_is_taken_with_its_metadata(tmp_path, monkeypatch):
    env = environment(tmp_path)
    monkeypatch.setattr(adopted, "_SYSTEM_FOLDERS", (str(env),))
    info = {
        "PyYAML-6.egg-info/PKG-INFO": "Name: PyYAML\nVersion: 6\n",
        "PyYAML-6.egg-info/top_level.txt": "yaml\n",
    }
    write_files(
        env / SITE_PACKAGES,
        info | {"yaml/__init__.py": "", "_backend.so": "", "answers.csv": "", "notes/a.txt": ""},
    )
    found = taken(env)
    assert {str(place.relative_to(SITE_PACKAGES)) for place in found.files} == {
        *info,
        "yaml/__init__.py",
        "_backend.so",
    }
    assert (found.versions, found.modules) == ({"pyyaml": "6"}, {"pyyaml": ["yaml"]})
    assert found.asked_for == []


def test_the_services_own_environment_gives_nothing_of_the_service_and_no_data_set(tmp_path):
    own = adopted.describe(Path(sys.executable))
    assert [name for name in adopted._distributions(own) if "proctor" in name] == []
    found = adopted.take(own, ["scikit-learn"], tmp_path)
    assert "numpy" in found.versions
    assert [place for place in found.files if "proctor" in str(place) or place.name == "iris.csv"] == []
