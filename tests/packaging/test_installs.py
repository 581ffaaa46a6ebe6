"""The product as users install it, far from the checkout."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mlproctor_cli.services.embedded.presence import Presence
from tests.support import evals
from tests.support.environment import inherited
from tests.support.model_endpoint import Say, ScriptedEndpoint, call
from tests.support.repository import ROOT, copy_working_tree
from tests.support.tasks import submission, write_task

pytestmark = pytest.mark.timeout(900)


def run(*command, cwd, **variables):
    env = inherited("PYTHON", "GIT_") | variables
    if Path(command[0]).name == "proctor":
        env["XDG_CACHE_HOME"] = str(cwd / "cache")  # so that it builds its own runtime
    ended = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def installed(requirement, folder):
    """By this environment's pip, which saves putting one in the new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "venv/bin/python")
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Without what git ignores."""
    return copy_working_tree(tmp_path_factory.mktemp("tree"))


@pytest.fixture
def repository(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "repository")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "-A"], [*author, "commit", "-m", "test"]):
        run("git", *arguments, cwd=copy)
    return copy


def check_eval(proctor, folder):
    """The bundled `react` writes what its model dictates, which beats half of the board."""
    asked = ("--agent", "react", "--model", "scripted", "--task", write_task(folder / "prices", "prices"))
    steps = call("write_file", path="submission.csv", content=submission(10.5)), call("finish"), Say("Done.")
    presence = Presence(folder / "examined")
    with ScriptedEndpoint(*steps) as endpoint:
        try:
            shown = run(
                proctor, "eval", *asked, "--home", presence.home, cwd=folder, **evals.variables(endpoint)
            )
            assert presence.find() is None
        finally:
            if presence.find():
                presence.stop()
    bundle, key = re.search(r"proctor verify (\S+) --key (\S+)", shown).groups()
    found = json.loads(run(proctor, "verify", bundle, "--key", key, "--json", cwd=folder))
    assert (found["agent_mode"], found["sealed"], float(found["overall"])) == ("hosted", True, 25)
    assert found["model_usage"]["calls"] == len(endpoint.requests) > 0


@pytest.mark.thorough
def test_the_wheel_and_a_git_url_install_the_same_files_and_demo_and_eval_work(repository, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=repository)
    (wheel,) = tmp_path.glob("dist/*.whl")
    programs = installed(f"git+{repository.as_uri()}", tmp_path)
    shutil.rmtree(repository)
    (site,) = programs.parent.glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as built:
        wanted = {name: built.read(name) for name in built.namelist() if not name.endswith("/RECORD")}
    files = [file for top in site.glob("mlproctor*") for file in top.rglob("*") if file.is_file()]
    found = {file.relative_to(site).as_posix(): file.read_bytes() for file in files}
    assert {name: content for name, content in found.items() if name in wanted} == wanted
    assert not [name for name in found.keys() - wanted.keys() if ".dist-info/" not in name]

    shown = run(programs / "proctor", "demo", "--home", "home", cwd=tmp_path)
    for line in (
        r"Submission 1 +raw score \d",
        r"Submission 2 +raw score \d",
        r"Rank +[\d.]+ among \d+",
        r"The receipt verifies",
        r"agent +hosted, baseline",
        r"Task score +\d",
        r"Submission id +sub_",
        r"Artifact hash +[0-9a-f]{64}",
        r"Snapshot hash +[0-9a-f]{64}",
    ):
        assert re.search(line, shown), shown
    result = json.loads((tmp_path / "home/receipt.json").read_text())["entry"]
    assert (result["status"], result["task"], result["sandboxes"]) == ("ok", "concrete", ["bubblewrap"])
    assert [each["status"] for each in result["evaluations"]] == ["scored", "scored"]
    assert float(result["score"]) > 10
    assert not [flag for flag in result["flags"] if flag.startswith("missing")]
    assert len(json.loads(run(programs / "proctor", "catalog", "list", "--json", cwd=tmp_path))) == 60
    check_eval(programs / "proctor", tmp_path)


def test_the_wheel_holds_every_file_of_the_packages(tree, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", cwd=tree)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as built:
        held = {name for name in built.namelist() if ".dist-info/" not in name}
    packages = [path.parent for path in tree.glob("*/mlproctor*/__init__.py")]
    files = {
        str(file.relative_to(top.parent)) for top in packages for file in top.rglob("*") if file.is_file()
    }
    assert held == files


def test_the_sdk_installs_alone(tree, tmp_path):
    programs = installed(tree / "sdk", tmp_path)
    run(
        programs / "python",
        "-c",
        "import mlproctor.agents.baseline, mlproctor.tools, mlproctor.training",
        cwd=tmp_path,
    )
    assert "--connection" in run(programs / "mleb-remote", "--help", cwd=tmp_path)
    listed = {each.name.partition("-")[0].lower() for each in programs.parent.glob("lib/*/*/*.dist-info")}
    assert listed & {"mlproctor_sdk", "numpy", "fastapi", "sqlalchemy"} == {"mlproctor_sdk"}
