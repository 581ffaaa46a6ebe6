import base64
import hashlib
import random
import re
import uuid
from datetime import UTC, datetime

import pytest

from mlproctor import __version__
from mlproctor.operations import OPERATIONS
from mlproctor_gateway.operations.handlers import HANDLERS, LONG_POLLS
from tests.gateway.envelope import encoded, refusal
from tests.support.tasks import submission

RFC_3339_UTC = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
JOB = {"job", "state", "exit_code", "stdout", "stderr", "usage"}
STATUS = {"state", "deadline", "seconds_left", "submissions_left", "stop_reason"}


def names(listing):
    return [entry["name"] for entry in listing["entries"]]


def test_each_operation_in_the_table_has_a_handler():
    waiting = {kind for kind in OPERATIONS.values() if "wait" in kind.model_fields}
    assert {kind for kind in OPERATIONS.values() if kind.long_polls} == waiting == set(LONG_POLLS)
    assert set(HANDLERS) == set(OPERATIONS.values()) - waiting


def test_ping_names_the_protocol(service):
    assert service.op("ping").json() == {
        "ok": True,
        "result": {"protocol": "mleb-ssh-v1", "version": __version__, "run": None},
    }


def test_the_requests_that_simreal_documents_carry_a_run(service):
    def send(op, token, **fields):
        answer = service.op(op, token, **fields).json()
        assert answer.keys() == {"ok", "result"}, answer
        return answer["result"]

    begun = send(
        "begin", service.new_token("team"), task="synthetic-linear", model="m", effort="low", seed=17
    )

    def ask(op, **fields):
        return send(op, begun["token"], run=begun["run"], **fields)

    assert ask("task").keys() >= {"brief", "metric", "direction", "submission", "budget"}
    assert ask("status").keys() >= STATUS
    assert names(ask("list", area="data", path="")) == ["sample_submission.csv", "test.csv", "train.csv"]
    sample = ask("read", area="data", path="sample_submission.csv")
    content = base64.b64decode(sample["base64"])
    digest = hashlib.sha256(content).hexdigest()
    assert (sample["size"], sample["eof"]) == (len(content), True)
    assert ask("write", path="draft.csv", base64=sample["base64"]) == {"sha256": digest, "size": len(content)}
    job = ask("job", argv=["cp", "draft.csv", "submission.csv"], seconds=60, gpu=False)
    assert job.keys() >= JOB
    assert ask("job-status", job=job["job"]).keys() >= JOB
    assert ask("job-status", job=job["job"], wait=20)["state"] == "succeeded"
    evaluation = ask("evaluate", request_id="first")
    assert (evaluation["state"], evaluation["raw_score"], evaluation["error"]) == ("pending", None, None)
    assert evaluation["artifact_sha256"] == digest
    assert ask("evaluation-status")["submissions_left"] == 1
    assert ask("finish").keys() >= STATUS
    assert ask("finish", wait=20)["state"] == "finished"
    (scored,) = ask("evaluation-status")["evaluations"]
    assert (scored["evaluation"], scored["state"]) == (evaluation["evaluation"], "scored")
    result = service.request("GET", f"/v1/runs/{begun['run']}/result").json()
    assert isinstance(scored["raw_score"], str)
    assert (result["status"], result["raw_score"], result["track"]) == ("ok", scored["raw_score"], "offline")
    assert (result["artifact_sha256"], result["stop_reason"]) == (digest, "finished")
    assert result["submission_id"]
    assert result["snapshot_sha256"]


def test_times_are_rfc_3339_in_utc(service, run, ask):
    job = ask("job", argv=["true"], wait=20)
    ask("write", path="submission.csv", base64=encoded(submission()))
    evaluation = ask("evaluate")
    deadline = ask("finish", wait=20)["deadline"]
    result = service.request("GET", f"/v1/runs/{run.id}/result").json()
    times = [job["started_at"], job["ended_at"], evaluation["submitted_at"], deadline]
    times += [result["begun_at"], result["finished_at"], result["evaluations"][0]["settled_at"]]
    times += [
        service.operator.get("/v1/tasks")[0]["added_at"],
        service.operator.get("/v1/tokens")[0]["created_at"],
    ]
    assert [time for time in times if not RFC_3339_UTC.fullmatch(time)] == []
    assert 5 * 3600 < (datetime.fromisoformat(deadline) - datetime.now(UTC)).total_seconds() <= 6 * 3600


def test_a_repeated_begin_gives_the_same_run_and_a_working_token(service):
    team, request = service.new_token("team"), {"task": "synthetic-linear", "request_id": uuid.uuid4().hex}
    first, second = (service.op("begin", team, **request).json()["result"] for _ in range(2))
    assert (first["run"], first["deadline"]) == (second["run"], second["deadline"])
    for begun in (first, second):
        assert service.op("task", begun["token"], run=begun["run"]).json()["result"]["seed"] == 17
    assert refusal(service.op("begin", team, **request, seed=18)) == (409, "conflict")
    assert service.op("begin", service.new_token("team"), **request).json()["result"]["run"] != first["run"]


def test_a_repeated_job_runs_once(service, run, ask):
    request = {"argv": ["sh", "-c", "echo once >> tally"], "request_id": "j", "wait": 20}
    assert ask("job", **request) == ask("job", **request)
    assert run.read("tally") == b"once\n"
    assert refusal(service.op("job", run=run.id, argv=["true"], request_id="j")) == (409, "conflict")


def test_wait_defaults_to_none_and_ends_with_the_job(ask):
    sleeper = ask("job", argv=["sleep", "600"], seconds=10**9)
    assert sleeper["state"] == "queued"
    assert sleeper["seconds"] <= 6 * 3600
    assert ask("job-status", job=sleeper["job"], wait=0.2)["state"] in ("queued", "running")
    assert ask("cancel", job=sleeper["job"], wait=20)["state"] == "cancelled"
    job = ask("job", argv=["sh", "-c", "echo out; echo err >&2; exit 3"], wait=20)
    assert (job["state"], job["exit_code"], job["stdout"], job["stderr"]) == ("failed", 3, "out\n", "err\n")


def test_read_gives_a_mebibyte_unless_told(run, ask):
    content = random.Random(0).randbytes(2**20 + 10)
    run.write("big", content)
    for fields, expected, eof in [
        ({}, content[: 2**20], False),
        ({"offset": 2**20}, content[2**20 :], True),
        ({"offset": 10}, content[10:], True),
        ({"offset": 3, "limit": 4}, content[3:7], False),
        ({"offset": "3", "limit": 4.0}, content[3:7], False),
        ({"limit": 0}, b"", False),
        ({"limit": 10**30}, content, True),
        ({"offset": 10**30}, b"", True),
    ]:
        part = ask("read", area="work", path="big", **fields)
        assert (base64.b64decode(part["base64"]), part["eof"], part["size"]) == (expected, eof, len(content))


def test_every_spelling_of_a_path_names_the_same_file(ask):
    written = ask("write", area="work", path="/work/a/b.txt", base64=encoded("hello"))
    for path in ("a/b.txt", "./a//b.txt", "/work/a/b.txt"):
        assert ask("read", area="work", path=path)["sha256"] == written["sha256"]
    assert ask("read", path="/data/test.csv") == ask("read", area="data", path="test.csv")
    assert (
        ask("list", path="/data") == ask("list", area="data", path="") == ask("list", area="data", path=".")
    )
    assert names(ask("list", path="/work/a/")) == ["b.txt"]


def test_base64_may_be_wrapped_or_empty(run, ask):
    ask("write", path="wrapped", base64=base64.encodebytes(b"x" * 500).decode())
    ask("write", path="empty", base64="")
    assert (run.read("wrapped"), run.read("empty")) == (b"x" * 500, b"")


def test_list_tells_files_directories_and_symlinks_apart(service, run, ask):
    ask("job", argv=["sh", "-c", "mkdir d; printf abc > f; ln -s /data/test.csv l"], wait=20)
    entries = ask("list", area="work", path="")["entries"]
    assert [(each["name"], each["type"]) for each in entries] == [
        ("d", "directory"),
        ("f", "file"),
        ("l", "symlink"),
    ]
    assert entries[1]["size"] == 3
    for path in ("d", "l"):
        assert refusal(service.op("read", run=run.id, path=path)) == (400, "bad_request")


def test_validate_is_free_and_says_what_is_wrong(run, ask):
    assert "does not exist" in ask("validate")["problems"][0]
    run.write("short.csv", "id,y\nr0,1\n")
    run.write("submission.csv", submission())
    verdicts = [ask("validate", path="short.csv"), ask("validate")]
    assert [(each["valid"], bool(each["problems"])) for each in verdicts] == [(False, True), (True, False)]
    assert ask("status")["submissions_left"] == 2


def test_evaluations_are_listed_oldest_first(run, ask):
    for error in (4, 2):
        run.write("submission.csv", submission(error))
        ask("evaluate", request_id=str(error))
    listed = ask("evaluation-status", wait=20)
    assert [float(each["raw_score"]) for each in listed["evaluations"]] == pytest.approx([4, 2])
    assert listed["submissions_left"] == 0


def test_a_closed_run_can_be_read_and_retried_but_not_changed(service, run, ask):
    run.write("submission.csv", submission())
    job = ask("job", argv=["true"], request_id="j", wait=20)
    evaluation = ask("evaluate", request_id="e", wait=20)
    finished = ask("finish", wait=20)
    assert (finished["state"], finished["stop_reason"], finished["seconds_left"]) == (
        "finished",
        "finished",
        0,
    )
    assert ask("finish") == ask("status") == finished
    assert ask("job", argv=["true"], request_id="j") == ask("cancel", job=job["job"]) == job
    assert ask("job-status", job=job["job"]) == job
    assert [ask("evaluate", request_id="e")] == ask("evaluation-status")["evaluations"] == [evaluation]
    for refused in (
        service.op("write", run.token, run=run.id, path="late", base64=""),
        service.op("job", run.token, run=run.id, argv=["true"]),
        service.op("evaluate", run.token, run=run.id, request_id="new"),
        service.request("PUT", f"/v1/runs/{run.id}/files/work/late", run.token, content=b"x"),
    ):
        assert refusal(refused) == (409, "run_closed")
    assert ask("task")["metric"] == "rmse"
    assert ask("validate")["valid"]
    assert names(ask("list")) == ["submission.csv"]
    assert ask("read", path="submission.csv")["base64"] == encoded(submission())


def test_an_unknown_field_is_ignored_with_a_warning(service, run):
    answer = service.op("status", run=run.id, wiat=5).json()
    assert answer["result"]["state"] == "active"
    assert "'wiat'" in answer["warnings"][0]


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain"])
def test_json_is_read_whatever_its_content_type_or_byte_order_mark(service, kind):
    bodies = {"/v1/ops": b'{"op": "ping"}\r\n', "/v1/tokens": b'{"role": "team", "name": "curl"}'}
    for route, body in bodies.items():
        response = service.request(
            "POST", route, content=b"\xef\xbb\xbf" + body, headers={"Content-Type": kind}
        )
        assert response.status_code == 200
