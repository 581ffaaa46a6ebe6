"""An agent of a real service, which looks for the labels where its user could find them."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from mlproctor_catalog.builders.starter import starter_folder
from tests.cli.endings import succeeded
from tests.support.distinct_tasks import write_distinct
from tests.support.repository import ROOT
from tests.support.service import proctor

pytestmark = pytest.mark.system

AGENT = """
import pathlib, sys
from mlproctor import Client

with Client().run() as run:
    answers = run.read("/data/sample_submission.csv")
    for path in map(pathlib.Path, sys.argv[1:]):
        if path.is_file():
            print("could read", path)
            answers = path.read_bytes()
    run.write("submission.csv", answers)
"""


@pytest.fixture
def call(service, tmp_path):
    def call(*arguments, cwd=tmp_path, **variables):
        env = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token} | variables
        return proctor(*arguments, env=env, cwd=cwd)

    return call


def test_an_agent_in_the_clone_cannot_copy_the_labels(service, call, tmp_path):
    shipped = starter_folder("concrete") / "private/answers.csv"
    stored = (service.home / "grader/answers").iterdir()
    [held] = [each for each in stored if each.read_bytes() == shipped.read_bytes()]
    succeeded(call("task", "add", task := write_distinct(tmp_path)))
    succeeded(call("backup", tmp_path / "backup", "--home", service.home))
    tokens = [folder / "operator.token" for folder in (service.home, tmp_path / "backup")]
    places = [*tokens, f"/proc/{service.process.pid}/environ", task / "private/answers.csv", shipped, held]
    (tmp_path / "agent.py").write_text(AGENT)
    command = shlex.join(map(str, [sys.executable, tmp_path / "agent.py", *places]))

    def examined(*options):
        done = call("run", "--task", "concrete", "--agent-cmd", command, "--json", *options, cwd=ROOT)
        result = json.loads(succeeded(done))
        return result["status"], result["score"], done.stderr.count("could read")

    assert examined() == ("ok", 0, 0)
    assert examined("--unconfined") == ("ok", 100, len(places))


def test_the_agents_of_experiments_and_training_and_their_proposer_are_confined(
    service, team, suite, served, call, tmp_path
):
    look = f"if [ -e {service.home}/operator.token ]; then echo open; else echo shut; fi"
    (tmp_path / "look.sh").write_text(
        f'{look} >> "$1"; [ $1 = agent ] || echo new > "$PROCTOR_KIT/prompt.md"'
    )
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/prompt.md").write_text("old")
    experiment = team.post("/v1/experiments", {"system": "mine", "tasks": served[2:]})["id"]
    for command in (
        ["improve", suite, "--kit", "kit", "-k", 1, "--propose-cmd", "sh look.sh proposer"],
        ["rollout", "--suite", suite, "-k", 1, "--out", "out"],
        ["experiment", "run", experiment],
    ):
        (tmp_path / "agent").write_text("")
        succeeded(
            call(*command, "--agent-cmd", "sh look.sh agent", PROCTOR_TOKEN=os.environ["PROCTOR_TOKEN"])
        )
        assert set((tmp_path / "agent").read_text().split()) == {"shut"}
    assert (tmp_path / "proposer").read_text() == "shut\n"


@pytest.mark.parametrize("cause", ["is not installed", "no namespaces here"])
def test_without_a_working_bubblewrap_no_run_begins_unless_the_user_says_so(service, call, tmp_path, cause):
    if cause != "is not installed":
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho {cause}; exit 1")
        (tmp_path / "bwrap").chmod(0o700)
    token = service.new_token("team")
    command = ["run", "--task", "concrete", "--agent-cmd", shutil.which("true")]
    refused = call(*command, PATH=tmp_path, PROCTOR_TOKEN=token)
    assert (refused.returncode, cause in refused.stderr, "add --unconfined" in refused.stderr) == (
        2,
        True,
        True,
    )
    assert service.request("GET", "/v1/runs", token).json() == []
    succeeded(call(*command, "--unconfined", PATH=tmp_path))


def test_an_agent_that_lies_among_the_labels_is_refused_before_its_run(call, tmp_path):
    private = write_distinct(tmp_path) / "private"
    Path(private, "agent.sh").touch()
    refused = call("run", "--task", "concrete", "--agent-cmd", f"sh {private}/agent.sh")
    assert (refused.returncode, "is hidden from your program" in refused.stderr) == (2, True)
