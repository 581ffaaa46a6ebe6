"""From a task's folder to a stranger's `verify`, by the commands alone, with no service running beforehand."""

import json
import zipfile

from tests.support.distinct_tasks import write_distinct
from tests.support.evals import write_agent
from tests.support.service import proctor


def test_an_experiment_is_opened_and_rescored_with_no_url(tmp_path):
    def run(*arguments, status=0):
        done = proctor(
            *arguments, env={"PROCTOR_HOME": tmp_path / "home", "PROCTOR_STARTER_TASKS": False}, cwd=tmp_path
        )
        assert done.returncode == status, done.stderr
        return done

    assert "is not a service's home" in run("task", "retire", "concrete", status=2).stderr
    folder = write_distinct(tmp_path)
    agent = write_agent(tmp_path / "guesser", "import os; os.system('sh guess.sh 10.5')", "")
    key = json.loads(run("eval", "--agent", agent, "--task", folder, "--id", "e", "--json").stdout)["key"]
    run("task", "retire", folder.name)
    run("experiment", "export", "e", "--open", "--out", "e.zip")
    assert json.loads(run("verify", "e.zip", "--key", key, "--json").stdout)["rescored"] == 1
    assert "1 raw score, as logged" in run("verify", "e.zip", "--key", key).stdout

    with zipfile.ZipFile(tmp_path / "e.zip") as whole, zipfile.ZipFile(tmp_path / "less.zip", "w") as less:
        for name in whole.namelist():
            if name.startswith("labels/"):
                assert whole.read(name) == (folder / "private/answers.csv").read_bytes()
            else:
                less.writestr(name, whole.read(name))
    assert (
        f"the labels of the task '{folder.name}'" in run("verify", "less.zip", "--key", key, status=1).stderr
    )


def test_an_experiment_is_not_opened_before_its_task_is_retired(service, tmp_path):
    declared = {"system": "mine", "tasks": [service.add_task(write_distinct(tmp_path))]}
    experiment = service.operator.post("/v1/experiments", declared)["id"]
    service.operator.experiments.close(experiment)
    refused = service.proctor("experiment", "export", experiment, "--open", "--out", tmp_path / "e.zip")
    assert (refused.returncode, "is not retired" in refused.stderr) == (2, True), refused.stderr
    assert not (tmp_path / "e.zip").exists()


def test_only_an_operator_retires_or_opens(service, tmp_path):
    for token in (service.new_token("team"), service.new_token("auditor")):
        for command in (
            ("task", "retire", "t"),
            ("experiment", "export", "e", "--open", "--out", tmp_path / "e"),
        ):
            refused = service.proctor(*command, token=token)
            assert (refused.returncode, "operator" in refused.stderr) == (2, True), refused.stderr
