import hashlib
import json
import re
import uuid
from collections import defaultdict

import pytest

from mlproctor import Client
from mlproctor.operations import OPERATIONS
from mlproctor.training import Kit, KitFile
from tests.gateway.envelope import refusal
from tests.support.distinct_tasks import write_distinct
from tests.support.remote import Remote
from tests.support.tasks import submission, taken_on_trust
from tests.support.waiting import until

pytestmark = pytest.mark.system

# Y: let in. 1: unauthorized. 3: forbidden. 4: answered as if the run did not exist.
CALLERS = ("operator", "team", "other team", "run", "other run", "auditor", "worker", "stranger", "nobody")
OPERATORS = "Y33333311"
WORKERS = "Y33333Y11"
AGENTS = "YY4Y43311"
READERS = "YYY33Y311"
TEAMS = "YYY333311"
OWN = "YY433Y311"
AUDITORS = "Y3333Y311"
PUBLIC = "YYYYYYY1Y"
ROUTES = {
    "GET /healthz": "YYYYYYYYY",
    "POST /v1/ops": "YYYYYYY11",
    "GET /v1/runs/{run}/files/{area}/{path}": AGENTS,
    "PUT /v1/runs/{run}/files/{area}/{path}": AGENTS,
    "GET /v1/runs": READERS,
    "GET /v1/runs/{run}/result": "YY433Y311",
    "POST /v1/runs/{run}/cancel": "YY4333311",
    "POST /v1/runs/{run}/tokens": "YY4333311",
    "GET /v1/runs/{run}/trajectory": OWN,
    "POST /v1/task-refusals": OPERATORS,
    "GET /v1/task-admissions": AUDITORS,
    "POST /v1/runs/{run}/retry": OPERATORS,
    "GET /v1/tasks": READERS,
    "POST /v1/tasks": OPERATORS,
    "POST /v1/task-uploads": OPERATORS,
    "POST /v1/task-uploads/files": OPERATORS,
    "POST /v1/tasks/{task}/grants": OPERATORS,
    "GET /v1/paper-collections": AUDITORS,
    "POST /v1/paper-collections": OPERATORS,
    "POST /v1/tokens": OPERATORS,
    "GET /v1/tokens": OPERATORS,
    "DELETE /v1/tokens/{token}": OPERATORS,
    "POST /v1/runs/{run}/release": OPERATORS,
    "POST /v1/tasks/{task}/withdrawal": OPERATORS,
    "POST /v1/tasks/{task}/retirement": OPERATORS,
    "POST /v1/tasks/{task}/corrections": OPERATORS,
    "POST /v1/experiment-plans": "YYY333311",
    "POST /v1/experiments": "YYY333311",
    "GET /v1/experiments": READERS,
    **{f"GET /v1/experiments/{{experiment}}{tail}": OWN for tail in ("", "/plan", "/report", "/bundle")},
    **{f"GET /v1/experiments/{{experiment}}/{tail}": OWN for tail in ("observations", "attempts")},
    "POST /v1/experiments/{experiment}/attempts": "YY4333311",
    "GET /v1/runs/{run}/attempts": OWN,
    "POST /v1/runs/{run}/attempts": "YY4333311",
    "POST /v1/experiments/{experiment}/close": "YY4333311",
    "POST /v1/experiments/{experiment}/abandon": "YYY333311",  # its body is checked before its owner
    "POST /v1/experiments/{experiment}/resume": TEAMS,
    "POST /v1/launches": TEAMS,
    "GET /v1/launches": READERS,
    "GET /v1/launches/{launch}": OWN,
    "POST /v1/launches/{launch}/cancel": "YY4333311",
    "POST /v1/experiments/{experiment}/release": OPERATORS,
    "POST /v1/experiments/{experiment}/opening": OPERATORS,
    **{
        f"GET /v1/audit/{name}": PUBLIC
        for name in ("key", "keys", "checkpoint", "proofs/inclusion", "proofs/consistency")
    },
    "POST /v1/audit/keys": OPERATORS,
    "GET /v1/audit/entries": AUDITORS,
    "POST /v1/audit/check": AUDITORS,
    "GET /v1/audit/results": READERS,
    "GET /v1/audit/snapshots/{sha256}": OWN,
    "GET /v1/audit/artifacts/{sha256}": OWN,
    "GET /v1/audit/artifacts/{sha256}/lineage": OWN,
    **{f"GET /v1/audit/runs/{{run}}/{name}": OWN for name in ("receipt", "trajectory", "workspace")},
    "POST /v1/audit/runs/{run}/files": READERS,
    **{f"POST /v1/{name}": TEAMS for name in ("suites", "reward-checks", "kits", "promotions")},
    "GET /v1/suites": READERS,
    "GET /v1/suites/{suite}": OWN,
    "GET /v1/kits/{kit}": OWN,
    "GET /v1/promotions/{promotion}": OWN,
    "POST /v1/promotions/{promotion}/decide": "YY4333311",
    **{f"POST /v1/promotions/{{promotion}}/{name}": TEAMS for name in ("runs", "abandon")},
    # tests/controller/reviews has the reviewer's side of these, with a manuscript that exists.
    **{f"{method} /v1/manuscripts": OPERATORS for method in ("GET", "POST")},
    **{f"GET /v1/manuscripts/{{number}}{tail}": "433333311" for tail in ("", "/archive")},
    **{
        f"POST /v1/manuscripts/{{number}}/{x}": OPERATORS
        for x in ("reviews", "automated-reviews", "decision")
    },
    "GET /v1/manuscript-report": READERS,
    **{f"GET /v1/runs/{{run}}/{name}": OWN for name in ("claims", "interventions")},
    "POST /v1/runs/{run}/interventions": TEAMS,
    "POST /v1/sign-in-links": READERS,
    **dict.fromkeys(("GET /v1/models", "POST /v1/models", "POST /v1/models/removals"), OPERATORS),
    "GET /v1/models/{name}": "444333311",
    "POST /v1/models/{name}/trial": TEAMS,  # its body is checked before its grant
    "GET /v1/leaderboard": "YYY33Y31Y",
    "GET /v1/leaderboard/site": OPERATORS,
    "GET /v1/task-ids": OPERATORS,
    "GET /v1/official-tasks": AUDITORS,
    "GET /v1/workers": OPERATORS,
    "POST /v1/workers/{worker}/drain": OPERATORS,
    "GET /v1/agents": READERS,
    "POST /v1/agents": TEAMS,
    "GET /v1/agent-target": TEAMS,
    "POST /v1/agent-uploads": TEAMS,
    "POST /v1/agent-uploads/files": TEAMS,
    "GET /v1/weights": READERS,
    "POST /v1/weights": OPERATORS,
    "POST /v1/weights/removals": OPERATORS,
    "GET /v1/storage": OPERATORS,
    "POST /v1/storage/prune": OPERATORS,
    "GET /v1/teams": OPERATORS,
    "PUT /v1/teams/{team}/quota": OPERATORS,
    "POST /v1/worker/report": WORKERS,
    "POST /v1/worker/claim": WORKERS,
    **{
        f"POST /v1/worker/jobs/{{job}}/{step}": WORKERS
        for step in (
            "take",
            "share",
            "manifest",
            "fetch",
            "upload",
            "heartbeat",
            "orders",
            "commit",
            "writes",
            "storable",
            "save",
            "synced",
            "agent-manifest",
            "agent-fetch",
        )
    },
}
OPS = dict.fromkeys(OPERATIONS, AGENTS) | {"ping": "YYYYYYY11", "begin": "YYY333311"}


def begin(service, token, task="synthetic-linear"):
    return Client(service.url, token).begin(task)


@pytest.fixture(scope="module")
def cast(service):
    """A team's run with a job and a file, and a token for each of CALLERS."""
    team = service.new_token("team")
    run = begin(service, team)
    run.write("file", "content")
    tokens = [service.token, team, service.new_token("team"), run.token, begin(service, team).token]
    tokens += [service.new_token("auditor"), service.new_token("worker"), "mlp_unknown", None]
    return run, run.job(["true"]).wait().job, tokens


def verdicts(service, tokens, method, route, **options):
    row = ""
    for token in tokens:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = service.http.request(method, route, headers=headers, **options)
        assert response.status_code < 500
        row += {401: "1", 403: "3", 404: "4"}.get(response.status_code, "Y")
    return dict(zip(CALLERS, row, strict=True))


def documented(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    return {f"{method.upper()} {path}": route for path in paths for method, route in paths[path].items()}


def test_the_matrix_covers_every_route_and_agrees_with_the_document(service):
    routes = documented(service)
    assert routes.keys() == ROUTES.keys()
    for name, row in ROUTES.items():
        if "security" not in routes[name]:
            allowed = {
                caller.removeprefix("other ")
                for caller, mark in zip(CALLERS, row, strict=True)
                if mark in "Y4"
            }
            assert set(routes[name]["x-roles"]) - {"reviewer"} == allowed, name


def training_names(team):
    suite = uuid.uuid4().hex
    team.post("/v1/suites", {"id": suite, "promotion": ["tecator"]})
    kits = [Kit(files={"prompt.md": KitFile.of(uuid.uuid4().bytes.hex().encode())}) for _ in range(2)]
    old, new = (team.post("/v1/kits", kit.model_dump(mode="json"))["sha256"] for kit in kits)
    promotion = team.post("/v1/promotions", {"suite": suite, "champion": old, "challenger": new})["id"]
    return {"suite": suite, "kit": old, "promotion": promotion}


@pytest.mark.parametrize("name", ROUTES)
def test_a_route_lets_in_only_its_roles(service, cast, name):
    run, job, tokens = cast
    method, route = name.split()
    names = {"run": run.id, "area": "work", "path": "file", "task": "concrete", "job": job}
    names |= {"worker": "w", "team": "t", "number": 1, "name": "absent"}
    team = Remote(service.url, tokens[1])
    if "{token}" in route:
        names["token"] = service.operator.post("/v1/tokens", {"role": "team", "name": "spare"})["id"]
    if "{experiment}" in route:
        names["experiment"] = team.post("/v1/experiments", {"system": "s", "tasks": ["concrete"]})["id"]
    if route.endswith("retirement"):  # Other tests need the shared tasks' labels.
        names["task"] = service.operator.install(taken_on_trust(write_distinct(service.folder)))["id"]
    if "{launch}" in route:
        team.post("/v1/agents", {"spec": {"id": "idle", "command": ["true"]}, "files": []})
        names["launch"] = team.post("/v1/launches", {"task": "concrete", "hosting": {"agent": "idle"}})["id"]
    if re.search("{(suite|kit|promotion)}", route):
        names |= training_names(team)
    if re.search("^/v1/audit/.*{|{run}/release", route):
        with team.begin("synthetic-linear") as ended:
            names["sha256"] = ended.write("submission.csv", uuid.uuid4().hex).sha256
        names["run"] = ended.id
        if "snapshots" in route:
            names["sha256"] = team.result(ended.id).snapshot_sha256
    route = route.format(**names)
    assert verdicts(service, tokens, method, route) == dict(zip(CALLERS, ROUTES[name], strict=True))


@pytest.mark.parametrize("op", OPS)
def test_an_operation_lets_in_only_its_roles(service, cast, op):
    run, job, tokens = cast
    body = {
        "op": op,
        "run": run.id,
        "task": "concrete",
        "path": "file",
        "base64": "",
        "argv": ["true"],
        "job": job,
        "query": "word",
        "paper": "paper",
    }
    assert verdicts(service, tokens, "POST", "/v1/ops", json=body) == dict(zip(CALLERS, OPS[op], strict=True))


def test_anothers_run_looks_like_one_that_does_not_exist(service, run):
    other, absent = service.begin(), "run_" + "0" * 24
    theirs, nobodys = (service.op("finish", run.token, run=name).text for name in (other.id, absent))
    assert theirs.replace(other.id, absent) == nobodys
    assert other.status().state == "active"


def test_a_team_lists_its_own_runs_in_pages(service, run):
    name = uuid.uuid4().hex
    newest_first = [begin(service, service.new_token("team", name)).id for _ in range(3)][::-1]
    token = service.new_token("team", name)
    first = service.request("GET", "/v1/runs?limit=2", token).json()
    rest = service.request("GET", f"/v1/runs?before={first[-1]['run']}", token).json()
    assert (len(first), [each["run"] for each in first + rest]) == (2, newest_first)
    assert {(each["status"], each["score"]) for each in first} == {(None, None)}


@pytest.mark.parametrize("header", ["Bearer", "Basic {}", "{}", "Bearer {}x", "Bearer é"])
def test_a_malformed_authorization_is_unauthorized(service, header):
    headers = {"Authorization": header.format(service.token).encode()}
    response = service.http.post("/v1/ops", json={"op": "ping"}, headers=headers)
    assert refusal(response) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_tokens_are_random_and_only_their_hashes_are_stored(service, run):
    secrets = [service.token, run.token, *(service.new_token("team", "same") for _ in range(3))]
    assert len(set(secrets)) == 5
    # Another process's files: closing them here drops none of SQLite's locks.
    database = service.home / "controller" / "state.db"
    stored = database.with_name("state.db-wal").read_bytes() + database.read_bytes()
    shown = service.request("GET", "/v1/tokens").text + service.log.read_text()
    for secret in secrets:
        assert re.fullmatch(r"mlp_[\w-]{43}", secret)
        assert hashlib.sha256(secret.encode()).hexdigest().encode() in stored
        assert secret[4:].encode() not in stored
        assert secret[4:] not in shown


def test_a_scoped_token_reaches_only_its_tasks(service):
    name = uuid.uuid4().hex
    outside = begin(service, service.new_token("team", name))
    scoped = service.new_token("team", name, scope=["concrete"])
    inside = begin(service, scoped, "concrete")
    assert refusal(service.op("begin", scoped, task="synthetic-linear")) == (403, "forbidden")
    assert refusal(service.op("status", scoped, run=outside.id)) == (404, "not_found")
    assert [task["id"] for task in service.request("GET", "/v1/tasks", scoped).json()] == ["concrete"]
    assert [each["run"] for each in service.request("GET", "/v1/runs", scoped).json()] == [inside.id]


def test_a_token_expires(service):
    lasting, brief = (service.new_token("team", expires_in=seconds) for seconds in (3600, 0.2))
    until(lambda: service.op("ping", brief).status_code == 401)
    assert "expired" in service.op("ping", brief).json()["error"]
    assert service.op("ping", lasting).status_code == 200


def test_revoking_a_token_revokes_its_runs_tokens_and_no_others(service):
    name = uuid.uuid4().hex
    doomed, kept = (service.operator.post("/v1/tokens", {"role": "team", "name": name}) for _ in range(2))
    runs = [begin(service, each["token"]) for each in (doomed, kept)]
    revoked = service.operator.delete(f"/v1/tokens/{doomed['id']}")
    assert service.operator.delete(f"/v1/tokens/{doomed['id']}") == revoked
    tokens = (doomed["token"], runs[0].token, kept["token"], runs[1].token)
    assert [service.op("ping", token).status_code for token in tokens] == [401, 401, 200, 200]
    assert service.op("status", kept["token"], run=runs[0].id).json()["result"]["state"] == "active"


def test_nothing_that_a_runs_token_sees_names_its_source_or_rank(service, run):
    job = run.job(["sh", "-c", "env; cat /proc/self/mountinfo; uname -a; ls -laR /data /work"]).wait()
    assert "PROCTOR_SEED" in job.stdout
    for content in ("id,y\nstranger,1\n", submission(10.5)):
        run.write("submission.csv", content)
        run.evaluate().wait()
    seen = []
    fields = {"run": run.id, "task": "t", "base64": "", "argv": ["true"], "job": job.job}
    for op in [*OPERATIONS, *OPERATIONS]:  # the second round meets a closed run
        for path in ("submission.csv", "/data", "/data/absent"):
            seen.append(service.op(op, run.token, **fields, path=path, wait=20 * (op == "finish")))
    for name in documented(service):
        method, route = name.split()
        names = {"run": run.id, "area": "data", "path": "test.csv", "job": job.job, "sha256": "0" * 64}
        route = route.format_map(defaultdict(lambda: "t", names))
        seen.append(service.request(method, route, run.token))
    text = json.dumps([(response.text, dict(response.headers)) for response in seen]).lower()
    result = service.finished(run)
    assert result.raw_score in text
    hidden = [result.task, result.task_sha256, result.submission_id, result.snapshot_sha256]
    hidden += ["zanzibar", "rank", "percentile", "beaten", "snapshot_sha256", "submission_id"]
    assert [word for word in hidden if re.search(rf"\b{re.escape(word.lower())}\b", text)] == []
