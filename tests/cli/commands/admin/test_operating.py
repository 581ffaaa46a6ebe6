import json
import socket
import uuid

import pytest

from mlproctor import Client
from tests.cli.endings import refused, succeeded
from tests.support.service import Service, proctor
from tests.support.tasks import submission, write_task
from tests.support.waiting import until

pytestmark = pytest.mark.system


def as_json(service, *arguments, **options):
    return json.loads(succeeded(service.proctor(*arguments, "--json", **options)))


@pytest.fixture
def task():
    return f"task-{uuid.uuid4().hex[:12]}"


def test_a_new_version_of_a_task_leaves_begun_runs_on_the_old_one(service, task, tmp_path):
    folder = write_task(tmp_path / "my task", task, data={"note.txt": "old"})
    first = as_json(service, "task", "add", folder)
    assert first["changed"]
    assert f"{task} was installed already" in succeeded(service.proctor("task", "add", folder))
    earlier = service.operator.begin(task)
    write_task(folder, task, data={"note.txt": "new"})
    (folder / "private/answers.csv").write_text(submission(3))
    second = as_json(service, "task", "add", folder)
    later = service.operator.begin(task)
    assert first["task_sha256"] != second["task_sha256"]
    for run, version, note, error in ((earlier, first, b"old", 0), (later, second, b"new", 3)):
        run.write("submission.csv", submission())
        assert float(run.evaluate().wait().raw_score) == pytest.approx(error)
        assert run.read("/data/note.txt") == note
        assert service.operator.result(run.id).task_sha256 == version["task_sha256"]
    rows = [line.split() for line in succeeded(service.proctor("task", "list")).splitlines()]
    assert [row for row in rows if row[0] == task] == [
        [task, "easy", "offline", "file", "rmse", "lower", "yes", "21600"]
    ]


def test_a_folder_at_fault_exits_1_and_installs_nothing(service, task, tmp_path):
    assert "absent" in refused(service.proctor("task", "add", tmp_path / "absent"), 1)
    folder = write_task(tmp_path / task, task)
    (folder / "brief.md").write_text("This is Zanzibar Widgets 2020.\n")
    assert "brief.md" in refused(service.proctor("task", "add", folder), 1)
    assert task not in [each["id"] for each in as_json(service, "task", "list")]


def test_a_token_is_printed_alone_listed_without_its_secret_and_revoked(service):
    name = uuid.uuid4().hex
    options = ("--role", "team", "--name", name, "--scope", "concrete", "--expires-in", "12h")
    created = service.proctor("token", "create", *options)
    (secret,) = succeeded(created).splitlines()
    assert created.stderr == ""
    assert [each["id"] for each in as_json(service, "task", "list", token=secret)] == ["concrete"]
    table = succeeded(service.proctor("token", "list"))
    assert secret not in table
    (row,) = (line.split() for line in table.splitlines() if name in line)
    assert (row[1:4], row[4][:2], row[5]) == (["team", name, "concrete"], "20", "-")
    assert name in succeeded(service.proctor("token", "revoke", row[0]))
    assert "revoked" in refused(service.proctor("task", "list", token=secret))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["token", "create", "--role", "king", "--name", "n"], "auditor"),
        (["token", "create", "--role", "team", "--name", "n", "--expires-in", "soon"], "12h"),
        (["token", "create", "--role", "team", "--name", "caf\udce9"], "Unicode"),
        (["token", "revoke", "tok_0"], "not_found"),
        (["task", "grant", "concrete", "--team", "n"], "offline"),
        (["runs", "result", "../tokens"], "not_found"),
        (["runs", "list", "--limit", "0"], "limit"),
    ],
)
def test_a_refusal_exits_2_and_names_its_cause(service, arguments, cause):
    assert cause in refused(service.proctor(*arguments))


def test_a_command_without_the_role_or_a_token_exits_2(service, task, tmp_path):
    folder = write_task(tmp_path / task, task)
    assert "operator" in refused(service.proctor("task", "add", folder, token=service.new_token("team")))
    said = refused(proctor("runs", "list", env={"PROCTOR_URL": service.url}))
    assert "PROCTOR_TOKEN is not set; paste the `export` line" in said


def test_a_misspelt_scope_or_team_gets_a_warning(service):
    team = uuid.uuid4().hex
    assert f"no team's token has the name '{team}'" in service.proctor("team", "quota", team).stderr
    scopes = ("--scope", "synthetic-linear", "--scope", "synthetic-lineer")
    made = service.proctor("token", "create", "--role", "team", "--name", team, *scopes)
    assert len(succeeded(made).split()) == 1
    (warning,) = made.stderr.splitlines()
    assert "no task called 'synthetic-lineer'" in warning
    assert service.proctor("team", "quota", team).stderr == ""


def test_a_result_says_why_nothing_was_submitted(service):
    with Client(service.url, service.token).begin("synthetic-linear") as run:
        run.write("submission.csv", "")
    assert "no version of its artifact was valid" in succeeded(service.proctor("runs", "result", run.id))


def test_a_service_that_is_away_exits_2(task, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"PROCTOR_URL": f"http://127.0.0.1:{closed.getsockname()[1]}", "PROCTOR_TOKEN": "mlp_any"}
        for arguments in (["token", "list"], ["task", "add", write_task(tmp_path / task, task)]):
            assert env["PROCTOR_URL"] in refused(proctor(*arguments, env=env))


def test_a_cancelled_run_is_scored_on_what_it_has(service):
    team = service.new_token("team")
    run = Client(service.url, team).begin(service.new_task())
    run.write("submission.csv", submission(10.5))
    assert "active" in succeeded(service.proctor("runs", "result", run.id, token=team))
    assert as_json(service, "runs", "cancel", run.id, token=team)["stop_reason"] == "cancelled"
    result = service.finished(run)
    text = succeeded(service.proctor("runs", "result", run.id, token=team))
    for expected in (
        "25.00",
        "(automatic) (stands)",
        result.submission_id,
        result.snapshot_sha256,
        "SUMMARY.md",
    ):
        assert expected in text
    _, row = succeeded(service.proctor("runs", "list", token=team)).splitlines()
    assert (row.split()[0], row.split()[-3:]) == (run.id, ["ok", result.raw_score, "25.0"])
    assert "nothing to retry" in refused(service.proctor("runs", "retry", run.id))
    assert "forbidden" in refused(service.proctor("runs", "result", run.id, token=run.token))


def begin_code(service, token, task):
    return service.op("begin", token, task=task).json().get("code")


def test_an_official_task_needs_a_grant_and_then_its_platform(service, task, tmp_path):
    succeeded(service.proctor("task", "add", write_task(tmp_path / task, task, official=True)))
    team = service.new_token("team", task)

    def seen():
        return task in service.request("GET", "/v1/tasks", team).text, begin_code(service, team, task)

    assert seen() == (False, "forbidden")
    succeeded(service.proctor("task", "grant", task, "--team", task))
    assert seen() == (True, "platform_unavailable")
    assert begin_code(service, service.new_token("team"), task) == "forbidden"
    succeeded(service.proctor("task", "grant", task, "--team", task, "--revoke"))
    assert seen() == (False, "forbidden")
    assert service.request("GET", "/v1/runs", team).json() == []


@pytest.mark.thorough
def test_a_granted_run_begins_and_its_blocked_evaluation_can_be_retried(tmp_path):
    with Service(
        tmp_path, starter_tasks=False, platforms='["grader","kaggle"]', platform_patience_seconds=0.3
    ) as service:
        task, team = service.new_task(official=True), service.new_token("team", "alpha")
        succeeded(service.proctor("task", "grant", task, "--team", "alpha"))
        with Client(service.url, team).begin(task) as run:
            run.write("submission.csv", submission())
            evaluation = run.evaluate().wait()
        assert evaluation.state == "blocked"
        assert "kaggle" not in evaluation.error.lower()
        assert "infra_failure (blame: platform)" in succeeded(service.proctor("runs", "result", run.id))
        retried = as_json(service, "runs", "retry", run.id)
        assert (retried["state"], retried["status"]) == ("finalizing", None)
        assert until(lambda: service.operator.result(run.id).status) == "infra_failure"


def test_quotas_and_workers_are_steered_from_the_command_line(service):
    assert service.proctor("team", "quota", "frugal", "--live-runs", 1).stdout.split()[-3:] == [
        "frugal",
        "0/1",
        "0/any",
    ]
    token = service.new_token("team", "frugal")
    codes = [service.op("begin", token, task="concrete").json().get("code") for _ in range(2)]
    assert codes == [None, "no_capacity"]
    assert "frugal" in service.proctor("team", "list").stdout
    assert "serving" in service.proctor("workers", "list").stdout
    assert "nobody" in refused(service.proctor("workers", "drain", "nobody"))
    refused(service.proctor("team", "quota", "frugal", "--live-runs", 0))
