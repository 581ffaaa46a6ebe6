"""Admission through a real service."""

import json
import uuid

import pytest

from tests.support.tasks import write_task

pytestmark = pytest.mark.system


def test_a_refusal_and_then_an_admission_are_logged_for_operators_and_auditors_alone(service, tmp_path):
    task = f"task-{uuid.uuid4().hex}"
    folder = write_task(tmp_path / task, task)
    board = folder / "private/reference.csv"
    sound = board.read_text()
    board.write_text("id,score\n" + "".join(f"system-{at},{at}e9\n" for at in range(1, 21)))
    done = service.proctor("task", "add", folder, "--json")
    assert (done.returncode, json.loads(done.stdout)["admitted"]) == (1, False)
    assert "of the log" in done.stderr
    assert service.op("begin", task=task).json()["code"] == "not_found"

    board.write_text(sound)
    service.add_task(folder)
    route, auditor = f"/v1/task-admissions?task={task}", service.new_token("auditor")
    refusal, admission = (each["admission"] for each in service.request("GET", route, auditor).json())
    assert refusal["bypasses"] == json.loads(done.stdout)["bypasses"] > 0
    assert (admission["admitted"], admission["bypasses"]) == (True, 0)
    shown = service.proctor("task", "report", task, token=auditor).stdout
    assert "Bypasses: 0" in shown
    assert f"{task} was admitted" in shown

    for token in (service.new_token("team"), service.operator.begin(task).token):
        assert service.request("GET", route, token).status_code == 403
