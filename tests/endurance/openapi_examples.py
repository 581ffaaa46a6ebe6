"""For each operation, a request that the service grants, made with whatever it uses up.

An example names the `body`, the query's and the path's parameters, and perhaps a `bearer` token. The rest of the
path comes from the scene's stable ids, so an operation that needs no more than those has no example here.
"""

import contextlib
import functools

from mlproctor_catalog.format.task import Task
from mlproctor_controller.schemas import frames
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.snapshot import seal
from tests.compatibility.history import CRITERIA
from tests.endurance.openapi_scene import unique
from tests.support.model_endpoint import ScriptedEndpoint
from tests.support.tasks import submission

REVIEW = {"scores": dict.fromkeys(CRITERIA, 1), "decision": "reject", "summary": "By a script.", "minutes": 1}
REASON = {"reason": "It is an example."}
FRAMED = b"".join(frames.pack([(1, [b"x"])]))
OUTPUT = {"stdout": "out", "stderr": ""}


def op(name, **fields):
    return lambda scene: {"body": {"op": name, "run": scene.live_run().id, **fields}}


def op_on_a_job(name):
    def example(scene):
        run = scene.live_run()
        return {"body": {"op": name, "run": run.id, "job": run.job(["true"]).job}}

    return example


def evaluation_status(scene):
    run = scene.live_run()
    return {"body": {"op": "evaluation-status", "run": run.id, "evaluation": run.evaluate().evaluation}}


OPS = {
    "ping": lambda s: {"body": {"op": "ping"}},
    "begin": lambda s: {"body": {"op": "begin", "task": s.task, "model": "m", "seed": 1}},
    "task": op("task"),
    "status": op("status"),
    "list": op("list", area="data"),
    "read": op("read", path="submission.csv", offset=1, limit=9),
    "write": op("write", path="a/b", base64="eA=="),
    "job": op("job", argv=["true"], seconds=5),
    "job-status": op_on_a_job("job-status"),
    "cancel": op_on_a_job("cancel"),
    "validate": op("validate"),
    "evaluate": op("evaluate"),
    "evaluation-status": evaluation_status,
    "search-papers": op("search-papers", query="dropout", limit=2),
    "read-paper": op("read-paper", paper="trees.md", offset=1, limit=9),
    "report": op("report", reasoning="Why.", prompt_tokens=1, cost_usd=0.5),
    "finish": op("finish"),
}


def leased(**fields):
    def example(scene):
        held = scene.held_job()
        return {"job": held["job"], "body": {"lease": held["lease"], **fields}}

    return example


def claim(scene):
    queued = scene.queued_job()
    return {"body": {"lease": queued["lease"], "node": queued["worker"], "boot": "1", "wait": 0}}


def take(scene):
    held = scene.held_job(sandbox="kubernetes")
    return {"job": held["job"], "body": {"lease": held["lease"], "pod": "pod"}}


def orders(scene):
    """Of a cancelled job, so that no `wait` is waited out."""
    held = scene.held_job()
    scene.post("/v1/ops", {"op": "cancel", "run": held["run"], "job": held["job"]})
    return {"job": held["job"], "body": {"lease": held["lease"], "run": held["run"], "wait": 1}}


def upload(scene):
    held = scene.held_job()
    return {"job": held["job"], "lease": held["lease"], "body": FRAMED}


def commit(scene):
    file = {"type": "file", "sha256": scene.result.artifact_sha256, "size": len(submission(3)), "mode": 0o644}
    changes = {"put": {"a": file}, "deleted": ["submission.csv"]}
    return leased(exit_code=0, output=OUTPUT, changes=changes, wall_seconds=1, cpu_seconds=1)(scene)


def refusal(scene):
    task = scene.installed()
    probe = {"group": "blind", "name": "sample", "outcome": "bypass", "score": "1.0"}
    return {"body": {"task": task["id"], "task_sha256": task["task_sha256"], "probes": [probe]}}


def model(scene):
    file = {"path": "model.bin", "sha256": scene.result.artifact_sha256, "size": len(submission(3))}
    return {"name": unique(), "files": [file]}


def removal(scene):
    scene.service.operator.post("/v1/weights", added := model(scene))
    return {"body": {"name": added["name"]}}


def endpoint():
    """It has prices, since looking up the published ones takes a second."""
    where = {"url": "http://model.invalid/v1", "api": "openai", "key_env": "ABSENT_KEY"}
    return {"name": unique(), **where, "input_price": 1, "output_price": 2}


def added_endpoint(scene):
    scene.service.operator.post("/v1/models", added := endpoint() | {"teams": [scene.team]})
    return {"name": added["name"]}


@functools.cache
def _vendor():
    """It lasts as long as this process, and takes any key."""
    return ScriptedEndpoint(key=None).__enter__()


def model_trial(scene):
    answering = {"url": _vendor().url(), "key_env": "SERVICE_SECRET", "teams": [scene.team]}
    scene.service.operator.post("/v1/models", added := endpoint() | answering)
    return {"name": added["name"], "body": {"api": "chat"}}


def correction(scene):
    task = scene.installed()
    old = scene.service.operator.get(f"/v1/audit/snapshots/{task['snapshot_sha256']}")
    new = seal(old | {"rows": old["rows"][1:]})
    return {"task": task["id"], "body": REASON | {"replaces": task["snapshot_sha256"], "snapshot": new}}


def declaration(scene):
    return {
        "body": {"id": unique(), "system": "s", "profile": {"a": 1}, "tasks": [scene.task], "seeds": [1, 2]}
    }


def opening(scene):
    task = scene.distinct_task()
    experiment = scene.post("/v1/experiments", {"system": unique(), "tasks": [task]})["id"]
    scene.post(f"/v1/experiments/{experiment}/close")
    scene.service.operator.post(f"/v1/tasks/{task}/retirement", {})
    return {"experiment": experiment}


def decision(scene):
    scene.post(f"/v1/manuscripts/{scene.stable['number']}/reviews", REVIEW, "reviewer")
    return {"body": {"decision": "accept", "note": "On the reviews."}}


EXAMPLES = {
    "POST /v1/worker/report": lambda s: {"body": s.node()},
    "POST /v1/worker/claim": claim,
    "POST /v1/worker/jobs/{job}/manifest": leased(area="work", since=0),
    "POST /v1/worker/jobs/{job}/fetch": leased(area="data", paths=["train.csv"]),
    "POST /v1/worker/jobs/{job}/agent-manifest": leased(),
    "POST /v1/worker/jobs/{job}/agent-fetch": leased(paths=[]),
    "POST /v1/worker/jobs/{job}/upload": upload,
    "POST /v1/worker/jobs/{job}/heartbeat": leased(output=OUTPUT),
    "POST /v1/worker/jobs/{job}/orders": orders,
    "POST /v1/worker/jobs/{job}/writes": leased(since=0),
    "POST /v1/worker/jobs/{job}/storable": leased(autosave=True),
    "POST /v1/worker/jobs/{job}/save": leased(changes={"deleted": ["submission.csv"]}, writes_version=9),
    "POST /v1/worker/jobs/{job}/take": take,
    "POST /v1/worker/jobs/{job}/share": leased(kind="save"),
    "POST /v1/worker/jobs/{job}/synced": leased(number=1),
    "POST /v1/worker/jobs/{job}/commit": commit,
    "PUT /v1/runs/{run}/files/{area}/{path}": lambda s: {"run": s.live_run().id, "body": b"x"},
    "POST /v1/runs/{run}/tokens": lambda s: {"run": s.live_run().id},
    "POST /v1/runs/{run}/cancel": lambda s: {"run": s.live_run().id},
    "POST /v1/runs/{run}/retry": lambda s: {"run": s.blocked_run()},
    "POST /v1/storage/prune": lambda s: {"body": {"older_than_seconds": 60, "dry_run": False}},
    "POST /v1/tasks": lambda s: {"body": s.uploaded(s.ids["task"][3])},
    "POST /v1/task-uploads": lambda s: {"body": {"files": ["0" * 64], "answers_sha256": "1" * 64}},
    "POST /v1/task-uploads/files": lambda s: {"body": FRAMED},
    "POST /v1/paper-collections": lambda s: {"body": {"name": "papers", "sha256": s.papers}},
    "POST /v1/task-refusals": refusal,
    "POST /v1/agents": lambda s: {"body": {"spec": {"id": unique(), "command": ["true"]}, "files": []}},
    "POST /v1/agent-uploads": lambda s: {"body": {"files": ["0" * 64]}},
    "POST /v1/agent-uploads/files": lambda s: {"files": 1, "size": 1, "body": FRAMED},
    "POST /v1/weights": lambda s: {"body": model(s)},
    "POST /v1/weights/removals": removal,
    "POST /v1/models": lambda s: {"body": endpoint()},
    "GET /v1/models/{name}": added_endpoint,
    "POST /v1/models/{name}/trial": model_trial,
    "POST /v1/models/removals": lambda s: {"body": added_endpoint(s)},
    "POST /v1/tasks/{task}/grants": lambda s: {"task": s.official, "body": {"team": unique()}},
    "POST /v1/tasks/{task}/withdrawal": lambda s: {"task": s.installed()["id"], "body": REASON},
    "POST /v1/tasks/{task}/retirement": lambda s: {"task": s.distinct_task(), "body": {}},
    "POST /v1/experiments/{experiment}/opening": opening,
    "POST /v1/tasks/{task}/corrections": correction,
    "POST /v1/tokens": lambda s: {"body": {"role": "team", "name": unique(), "expires_in": 60}},
    "DELETE /v1/tokens/{token}": lambda s: {"token": s.token()},
    "POST /v1/workers/{worker}/drain": lambda s: {"body": {"draining": False}},
    "PUT /v1/teams/{team}/quota": lambda s: {"body": {"live_runs": 1000, "running_jobs": 1000}},
    "POST /v1/experiment-plans": declaration,
    "POST /v1/experiments": declaration,
    "POST /v1/experiments/{experiment}/close": lambda s: {"experiment": s.experiment()},
    "POST /v1/experiments/{experiment}/abandon": lambda s: {"experiment": s.experiment(), "body": REASON},
    "POST /v1/experiments/{experiment}/resume": lambda s: {
        "experiment": s.hosted_experiment(),
        "body": {"parallel": 1},
    },
    "POST /v1/launches": lambda s: {"body": s.launch()},
    "GET /v1/audit/proofs/inclusion": lambda s: {"index": 2, "size": 9},
    "GET /v1/audit/proofs/consistency": lambda s: {"old": 2, "new": 9},
    "GET /v1/audit/snapshots/{sha256}": lambda s: {"sha256": s.result.snapshot_sha256},
    "POST /v1/audit/runs/{run}/files": lambda s: {"body": {"sha256s": [s.result.artifact_sha256]}},
    "POST /v1/suites": lambda s: {"body": s.splits() | {"seeds": [1], "min_gain": 2}},
    "POST /v1/reward-checks": lambda s: {"body": {"tasks": [s.reward], "suite": s.stable["suite"]}},
    "POST /v1/kits": lambda s: {"body": {"files": {"code/run.sh": {"base64": "eA=="}}}},
    "POST /v1/promotions": lambda s: {"body": s.challenge()},
    "POST /v1/promotions/{promotion}/runs": lambda s: {
        "promotion": s.promotion(),
        "body": {"task": s.trial, "seed": 17, "side": "champion"},
    },
    "POST /v1/promotions/{promotion}/decide": lambda s: {"promotion": s.promotion(tried=True)},
    "POST /v1/promotions/{promotion}/abandon": lambda s: {"promotion": s.promotion(), "body": REASON},
    "POST /v1/manuscripts": lambda s: {"body": {"run": s.paper}},
    "POST /v1/manuscripts/{number}/reviews": lambda s: {
        "bearer": s.service.new_token("reviewer"),
        "body": REVIEW,
    },
    "POST /v1/manuscripts/{number}/automated-reviews": lambda s: {
        "body": {"review": REVIEW, "automation": {"model": unique(), "cost_usd": 0.5}}
    },
    "POST /v1/manuscripts/{number}/decision": decision,
    "GET /v1/manuscript-report": lambda s: {"run": s.paper},
    "POST /v1/runs/{run}/interventions": lambda s: {"body": {"kind": "figure fix", "minutes": 2}},
}


def examples(label):
    if label == "POST /v1/ops":
        return {f"{label} {name}": example for name, example in OPS.items()}
    return {label: EXAMPLES.get(label, lambda scene: {})}


def resealed(body):
    """A changed board or task gets the hashes that would otherwise have it refused unread."""
    with contextlib.suppress(KeyError, TypeError, ScoringError):
        holder = body if "snapshot" in body else body["task"]
        holder["snapshot"] = seal(holder["snapshot"])
    with contextlib.suppress(KeyError, TypeError, ValueError):
        task = Task.model_validate(body["task"])
        body["admission"] |= {"task": task.id, "task_sha256": task.sha256()}
    return body
