import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlproctor.operations import OPERATIONS
from tests.endurance.depth import DEPTH
from tests.gateway.envelope import encoded, refusal

pytestmark = pytest.mark.system

BAD = (400, "bad_request")
MISSING = (404, "not_found")


@pytest.fixture(scope="module")
def victim(service):
    run = service.begin()
    run.write("folder/file", "kept")
    yield run
    assert run.finish().submissions_left == 2
    assert service.operator.result(run.id).resources.jobs == 0


@pytest.fixture
def refused(service, victim):
    """Send a body that must be refused, and see that the run is as it was."""

    def refused(body):
        response = service.request("POST", "/v1/ops", content=body)
        assert [entry.name for entry in victim.list()] == ["folder"]
        assert [(entry.name, entry.size) for entry in victim.list("folder")] == [("file", 4)]
        assert victim.status().state == "active"
        return refusal(response)

    return refused


BODIES = {
    "empty": b"",
    "cut short": b'{"op": "ping"',
    "two objects": b'{"op": "ping"}{"op": "ping"}',
    "a list": b'[{"op": "ping"}]',
    "null": b"null",
    "no op": b"{}",
    "op is a list": b'{"op": ["ping"]}',
    "unknown op": b'{"op": "launch"}',
    "huge op": b'{"op": "%s"}' % (b"x" * 10**6),
    "not UTF-8": b'{"op": "ping", "x": "\xff"}',
    "UTF-16": '{"op": "ping"}'.encode("utf-16"),
    "lone surrogate": b'{"op": "ping", "x": "\\ud800"}',
    "NaN": b'{"op": "ping", "x": NaN}',
    "deep nesting": b'{"op": "ping", "x": %s%s}' % (b"[" * 10**5, b"]" * 10**5),
    "endless number": b'{"op": "ping", "x": %s}' % (b"9" * 10**5),
    "infinite wait": b'{"op": "status", "run": "r", "wait": 1e999}',
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_that_is_not_one_operation_is_refused(service, refused, name):
    assert refused(BODIES[name]) == BAD
    assert refusal(service.request("POST", "/v1/tokens", content=BODIES[name])) == BAD


@pytest.mark.parametrize(
    ("op", "fields", "expected"),
    [
        ("begin", {}, BAD),
        ("begin", {"task": "no-such-task"}, MISSING),
        *(("begin", {"task": "synthetic-linear", "seed": seed}, BAD) for seed in (True, -1, 1.5, 2**32, "x")),
        ("status", {"run": None}, BAD),
        ("status", {"run": "a\0"}, BAD),
        ("status", {"run": "run_0"}, MISSING),
        *(("finish", {"wait": wait}, BAD) for wait in (True, -1, "soon", "nan", "inf", [], 10**400)),
        *(("read", {"path": "folder/file", "offset": offset}, BAD) for offset in (True, -1, 0.5)),
        ("read", {"path": "folder/file", "limit": False}, BAD),
        ("read", {"area": "private", "path": "answers.csv"}, BAD),
        ("read", {"area": "data", "path": "../private/answers.csv"}, BAD),
        ("read", {"area": "data", "path": "/work/folder/file"}, BAD),
        ("read", {"path": "absent"}, MISSING),
        ("list", {"path": ".."}, BAD),
        ("list", {"path": "absent"}, MISSING),
        ("validate", {"path": "../x"}, BAD),
        *(
            ("write", {"path": "x", "base64": text}, BAD)
            for text in ("QQ", "!!!!", "QQ==QQ==", "é", "-_-_", 5, None)
        ),
        *(
            ("write", {"path": path, "base64": encoded("lost")}, BAD)
            for path in (
                "",
                "..",
                "a/../b",
                "/elsewhere/x",
                "a\0b",
                "x" * 256,
                "a/" * 600 + "b",
                "folder",
                "new/",
                7,
            )
        ),
        ("write", {"path": "folder/file/below", "base64": ""}, BAD),
        ("write", {"path": "/data/test.csv", "base64": ""}, (403, "forbidden")),
        ("write", {"area": "data", "path": "test.csv", "base64": ""}, (403, "forbidden")),
        *(
            ("job", {"argv": argv}, BAD)
            for argv in ("ls -l", [], [""], ["sleep", 1], ["a\0"], [["ls"]], [0] * 10**5)
        ),
        *(("job", {"argv": ["true"], "seconds": seconds}, BAD) for seconds in (True, 0, -1, "1h")),
        ("job", {"argv": ["true"], "gpu": 2}, BAD),
        ("job", {"argv": ["true"], "gpu": True}, (409, "gpu_unavailable")),
        ("job", {"argv": ["echo", "x" * 2**20]}, (413, "too_large")),
        ("job-status", {"job": "job_0"}, MISSING),
        ("cancel", {"job": "job_0"}, MISSING),
        ("evaluate", {"request_id": "x" * 201}, BAD),
        ("evaluate", {"request_id": "r"}, (409, "no_artifact")),
        ("evaluation-status", {"evaluation": "eval_0"}, MISSING),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_a_bad_field_is_refused_and_changes_nothing(refused, victim, op, fields, expected):
    assert refused(json.dumps({"op": op, "run": victim.id, **fields})) == expected


def test_a_quoted_false_does_not_ask_for_a_gpu(ask):
    job = ask("job", argv=["true"], gpu="false", seconds="30")
    assert (job["gpu"], job["seconds"]) == (False, 30)


@pytest.mark.parametrize("program", ["no-such-program", "python3 train.py"])
def test_a_missing_program_fails_its_job_with_a_code(ask, program):
    job = ask("job", argv=[program], wait=20)
    assert (job["state"], job["code"]) == ("failed", "program_not_found")
    assert program in job["error"]


def test_a_job_of_another_run_is_not_found(service, victim, run):
    job = run.job(["true"])
    for op in ("job-status", "cancel"):
        assert refusal(service.op(op, victim.token, run=victim.id, job=job.job)) == MISSING


@pytest.mark.parametrize(
    ("method", "route", "expected"),
    [
        ("GET", "/v1/ops", (405, "bad_request")),
        ("DELETE", "/v1/runs/r/files/work/x", (405, "bad_request")),
        ("POST", "/v1/ops/", MISSING),
        ("GET", "/v1", MISSING),
        ("GET", "/%FF%00", MISSING),
        ("GET", "/v1/runs/%00/result", BAD),
        ("GET", "/v1/runs?before=%ED%A0%80", BAD),
        ("GET", "/v1/runs?limit=0", BAD),
        ("GET", "/v1/runs?limit=many", BAD),
        ("GET", "/v1/runs?before=run_0", MISSING),
        ("DELETE", "/v1/tokens/tok_0", MISSING),
    ],
)
def test_a_wrong_method_or_url_gets_the_envelope(service, method, route, expected):
    assert refusal(service.request(method, route)) == expected


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/tokens", {"role": "run", "name": "n"}),
        ("/v1/tokens", {"role": "team", "name": "(operators)"}),
        ("/v1/tokens", {"role": "team", "name": "n", "expires": 5}),
        ("/v1/tokens", {"role": "team", "name": "n", "expires_in": True}),
        ("/v1/tokens", {"role": "team", "name": "n", "expires_in": 1e300}),
        ("/v1/tokens", {"role": "team", "name": "n", "scope": []}),
        ("/v1/tokens", {"role": "operator", "name": "n", "scope": ["concrete"]}),
        ("/v1/tasks/absent/grants", {"team": "n", "allow": False}),
        ("/v1/tasks", {"task": {"id": "x"}}),
        ("/v1/task-uploads", {"files": ["../state.db"]}),
        ("/v1/task-uploads/files", "cut"),
    ],
)
def test_an_operators_slip_is_refused(service, route, body):
    assert refusal(service.request("POST", route, json=body)) == BAD


EDGES = [
    None,
    True,
    -1,
    0,
    2**31,
    2**63,
    10**400,
    1e308,
    5e-324,
    "",
    " ",
    "\0",
    "\ud800",
    "..",
    "/",
    "{x}",
    "%s",
]
EDGES += ["x" * 5000, "é" * 200, [], {}, [None], ["{0}"], ["\n"]]
ODD = st.recursive(
    st.integers() | st.floats() | st.text() | st.text("/.\\ %_'aé"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize("op", OPERATIONS)
def test_no_value_of_any_field_breaks_the_service(service, run, op):
    run.write("file", "content")
    job = run.job(["true"]).wait().job
    if op == "status":
        run.finish()  # or a good `wait` would be waited out
    good = {
        "run": run.id,
        "task": "synthetic-linear",
        "path": "file",
        "base64": "",
        "argv": ["true"],
        "job": job,
        "query": "word",
        "paper": "paper",
    }
    fields = OPERATIONS[op].model_fields
    good = {"op": op} | {name: value for name, value in good.items() if name in fields}

    def send(changes):
        response = service.request("POST", "/v1/ops", content=json.dumps(good | changes))
        assert response.status_code == 200 or refusal(response)[0] < 500, changes

    # Every operation has the same `run`, so one that waits and one that does not will do.
    for name in (name for name in fields if name != "run" or op in ("status", "read")):
        for value in EDGES:
            send({name: value})

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=10 * DEPTH,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.dictionaries(st.sampled_from([*fields, "stranger"]), ODD, min_size=1, max_size=2))
    def send_odd(changes):
        send(changes)

    send_odd()
    run.finish()
