"""The chart's pods at work on a real node, in namespaces that enforce `restricted`.

The tests that CI runs share one release, and the last of them uninstalls it.
"""

import contextlib
import fcntl
import json
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from mlproctor import Refused
from mlproctor._admin.tokens import TokenRequest
from tests.deploy.hosted import MODEL_KEYS, check_a_hosted_agent_is_scored
from tests.deploy.installed import Installed
from tests.deploy.node.api import ADDRESS
from tests.support.cluster import judged_task
from tests.support.model_endpoint import ScriptedEndpoint
from tests.support.remote import Remote
from tests.support.repository import ROOT
from tests.support.service import PROCTOR
from tests.support.tasks import SECRET, submission
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

FIRST_RELEASE = "662f394"
WORKER = "deployment/worker-easy"
GPU = "nvidia.com/gpu"
NO_WORKERS = {
    "workers": {"easy": {"replicas": 0}},
    "policy": {"allowSmallNodes": True, "beginWithoutWorkers": True},
}
UNTIL_TOLD = ["bash", "-c", "echo started; until [ -e go ]; do sleep 0.2; done; echo told"]


@pytest.fixture(autouse=True)
def in_the_nodes_network(node):
    with node.network():
        yield


@pytest.fixture(scope="module")
def endpoint(node):
    with node.network():
        made = ScriptedEndpoint(host=ADDRESS)
    with made:
        yield made


@pytest.fixture(scope="module")
def release(node, endpoint, tmp_path_factory):
    values = {
        "grader": {"sandbox": {"enabled": True}},
        "runtime": {"gpuImage": node.images.runtime()},
        "workers": {
            "easy": {
                "pools": ["easy", "medium"],
                "slots": 4,
                "gpus": 1,
                "gpuTest": False,
                "cacheClaim": "cache",
            }
        },
        "policy": {"autosaveSeconds": 1},
        "models": {
            "existingSecret": "models",
            "keys": list(MODEL_KEYS),
            "port": endpoint.port,
            "peers": [{"ipBlock": {"cidr": f"{ADDRESS}/32"}}],
        },
    }
    with node.namespace() as space, Installed(space, tmp_path_factory.mktemp("release"), **values) as made:
        made.cache = space.claim("cache")
        space.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "models"}, "stringData": MODEL_KEYS}
        )
        made.apply()
        made.wait(WORKER)
        with node.network():
            made.connect()
            made.add_task("plain")
        yield made


@pytest.fixture
def fresh(space, tmp_path):
    """A release of the test's own, which is not installed yet."""
    with Installed(space, tmp_path) as made:
        yield made


def started(run):
    job = run.job(UNTIL_TOLD, background=True)

    def has_begun():
        with contextlib.suppress(TimeoutError):
            job.wait(1)
        assert not job.state.final, job
        return "started" in job.stdout

    until(has_begun, 180)
    return job


def scored(operator, run):
    run.write("submission.csv", submission(10.5))
    run.evaluate().wait(120)
    run.finish(timeout=120)
    return operator.result(run.id)


def uids(pods):
    return {each["metadata"]["uid"] for each in pods}


@contextlib.contextmanager
def asking_all_the_while(release):
    """Gives the outcome of each request, none of which is tried again. Some keep their connection."""
    outcomes, over = [], threading.Event()

    def ask(connection):
        headers = {"Connection": connection, "Authorization": f"Bearer {release.token}"}
        with httpx.Client(headers=headers, trust_env=False, timeout=30) as client:
            while not over.wait(0.1):
                try:
                    outcomes.append(client.get(f"{release.url}/v1/tasks").status_code)
                except httpx.TransportError as error:
                    outcomes.append(repr(error))

    with ThreadPoolExecutor() as threads:
        askers = [threads.submit(ask, connection) for connection in ("close", "keep-alive")]
        try:
            yield outcomes
        finally:
            over.set()
    for each in askers:
        each.result()


def test_a_hosted_agent_is_scored(release, endpoint):
    check_a_hosted_agent_is_scored(release.operator, endpoint, release.folder)


def test_a_judged_task_is_scored_in_a_pod_that_then_goes(release):
    release.operator.install(judged_task(release.folder / "judged"))
    run = release.operator.begin("judged")
    run.write("guess.txt", str(SECRET + 3))
    run.evaluate()
    until(lambda: release.pods("judge"), 120)
    run.finish(timeout=180)
    result = release.operator.result(run.id)
    assert (result.status, float(result.raw_score)) == ("ok", 3)
    until(lambda: not release.pods("judge"))


def test_a_gpu_is_requested_only_while_a_gpu_job_runs(release):
    def held():
        pods = [
            each for each in release.pods("workstation") if each["status"]["phase"] in ("Pending", "Running")
        ]
        containers = [
            one for each in pods for one in each["spec"]["containers"] + each["spec"]["initContainers"]
        ]
        return sum(int(each["resources"].get("requests", {}).get(GPU, 0)) for each in containers)

    def counted(component, name):
        (pod,) = release.pods(component)
        metrics = httpx.get(f"http://{pod['status']['podIP']}:9750/metrics", trust_env=False).text
        return float(metrics.partition(f"\nproctor_{name}_seconds_total ")[2].split()[0])

    run = release.operator.begin(release.add_task("with-gpu", tier="medium", data={"mark": "cached"}))
    assert run.job(["bash", "-c", "echo before > notes"]).wait(180).state == "succeeded"
    (entry,) = (each.parents[1] for each in release.cache.glob("*/files/mark"))
    (entry / "whole").unlink()
    with (entry / "fill.lock").open() as lock:  # as if the data took this long to come
        fcntl.flock(lock, fcntl.LOCK_EX)
        line = "cat /data/mark; sleep 2; until [ -e /data/go ]; do sleep 0.1; done; echo after >> notes"
        job = run.job(["bash", "-c", line], gpu=True)
        until(lambda: job.refresh().state == "running")
        with pytest.raises(TimeoutError):
            job.wait(3)
        assert held() == 0
    assert until(lambda: (held(), (entry / "whole").exists()) if held() else None) == (1, True)
    (entry / "files/go").touch()
    assert (job.wait(180).state, job.stdout) == ("succeeded", "cached")
    until(lambda: held() == 0)
    assert 2 <= counted("controller", "gpu_charged") == job.usage.gpu_seconds
    until(lambda: counted("worker", "worker_gpu_held") > job.usage.gpu_seconds)
    assert run.job(["cat", "notes"]).wait(180).stdout == "before\nafter\n"
    run.finish(timeout=120)


def test_a_deleted_pod_is_lost_time_and_not_a_zero(release):
    run, before = release.operator.begin("plain"), uids(release.pods("workstation"))
    job = started(run)
    (pod,) = (each for each in release.pods("workstation") if each["metadata"]["uid"] not in before)
    release.space.request("DELETE", f"pods/{pod['metadata']['name']}").raise_for_status()
    assert job.wait(120).state == "lost"
    assert run.job(["true"]).wait(180).state == "succeeded"
    run.finish(timeout=120)
    result = release.operator.result(run.id)
    assert (result.status, result.score) == ("infra_failure", None)
    assert result.lost_to["job_lost"] > 0


def test_a_running_job_survives_an_upgrade_in_which_no_request_fails(release):
    parts = ("gateway", "controller", "broker", "grader", "worker")

    def replaceable():
        return uids(release.pods(*parts))

    run = release.operator.begin("plain")
    job, before = started(run), replaceable()
    assert len(before) == len(parts)
    with asking_all_the_while(release) as outcomes:
        release.apply(extraEnv=[{"name": "UPGRADED", "value": "yes"}])
        release.wait(WORKER)
        until(lambda: not before & replaceable(), 180)
    assert set(outcomes) == {200}, Counter(outcomes)
    run.write("go", "")
    assert (job.wait(120).state, job.stdout) == ("succeeded", "started\ntold\n")
    result = scored(release.operator, run)
    assert (result.status, result.score, result.conditions.sandboxes) == ("ok", 25, ["kubernetes"])
    assert not {"job_lost", "outage"} & result.lost_to.keys()


def test_no_job_is_served_while_policies_are_not_enforced(release):
    def refused():
        try:
            release.operator.begin("plain").finish(timeout=60)
        except Refused as refusal:
            return refusal.code

    def has_said_why():
        logs = (
            release.space.request("GET", f"pods/{pod['metadata']['name']}/log")
            for pod in release.pods("worker")
        )
        return any("does not enforce NetworkPolicy" in log.text for log in logs)

    release.space.enforce_policies(False)
    try:
        release.space.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=worker")
        until(has_said_why, 180)
        assert until(refused) == "no_capacity"
        assert not release.pods("worker")[0]["status"]["containerStatuses"][0]["ready"]
    finally:
        release.space.enforce_policies(True)
    release.wait(WORKER)
    until(lambda: not refused())


def check_uninstalling_removes_workstations(release):
    release.space.helm("uninstall", "mlproctor")
    until(lambda: all("deletionTimestamp" in each["metadata"] for each in release.pods("workstation")))
    # It tries to save its files until its lease ends. Its grace period is ten minutes.
    until(lambda: not release.pods("workstation"), 180)


def test_uninstalling_removes_a_workstation_that_is_at_work(release):
    started(release.operator.begin("plain"))
    check_uninstalling_removes_workstations(release)


@pytest.mark.thorough
@pytest.mark.parametrize("first", ["deployment/gateway", "statefulset/postgres"])
def test_uninstalling_removes_a_workstation_that_can_no_longer_save(fresh, space, first):
    fresh.apply(policy={"autosaveSeconds": 1})
    fresh.wait(WORKER)
    started(fresh.connect().begin(fresh.add_task("plain")))
    space.kubectl("scale", first.replace("/", "/mlproctor-"), "--replicas=0")
    selector = f"--selector=app.kubernetes.io/component={first.partition('/')[2]}"
    space.kubectl("delete", "pods", selector, "--grace-period=1")
    check_uninstalling_removes_workstations(fresh)


@pytest.mark.thorough
def test_a_stopping_pod_waits_no_longer_than_its_lease_for_a_gateway_that_has_gone_silent(node, fresh):
    fresh.apply()
    fresh.wait(WORKER)
    started(fresh.connect().begin(fresh.add_task("plain")))
    (gateway,), (pod,) = fresh.pods("gateway"), fresh.pods("workstation")
    fresh.space.kubectl(
        "exec", pod["metadata"]["name"], "-c", "jobs", "--", "sh", "-c", "echo a > /work/unsaved"
    )
    node.signal(gateway, "STOP")
    try:
        fresh.space.request("DELETE", f"pods/{pod['metadata']['name']}").raise_for_status()
        until(lambda: not fresh.pods("workstation"), 90)
    finally:
        node.signal(gateway, "CONT")


@pytest.mark.thorough
def test_revoking_the_pools_token_ends_the_jobs_in_its_pods(fresh):
    fresh.apply()
    fresh.wait(WORKER)
    operator = fresh.connect()
    job = started(operator.begin(fresh.add_task("plain")))
    (token,) = (each for each in operator.tokens.all() if each.role == "worker")
    operator.tokens.revoke(token.id)
    assert job.wait(120).state == "lost"
    (pod,) = fresh.pods("workstation")
    look = ("exec", pod["metadata"]["name"], "-c", "jobs", "--", "sh", "-c", "cat /proc/[0-9]*/comm; true")
    until(lambda: "bash" not in fresh.space.kubectl(*look).split(), 30)


def proctor(release, *arguments):
    env = {"PROCTOR_URL": release.url, "PROCTOR_TOKEN": release.token}
    return release.space.node.run(PROCTOR, *arguments, env=env, cwd=release.folder)


def check_receipt(release, run, key):
    proctor(release, "audit", "receipt", run, "--out", file := release.folder / "receipt.json")
    proctor(release, "verify", file, "--key", key)
    file.unlink()
    assert release.operator.post("/v1/audit/check")["problems"] == []


@pytest.mark.thorough
def test_an_upgrade_from_the_first_chart_keeps_runs_and_receipts(node, fresh, tmp_path):
    (source := tmp_path / "first").mkdir()
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    # The namespace admits none of its workers' pods, but their Deployment is there to be upgraded.
    first = {
        "image": node.images.service(source),
        "starters": {"enabled": True},
        "policy": {"allowSmallNodes": True},
    }
    fresh.apply(chart=source / "deploy/helm/mlproctor", **first)
    fresh.wait()
    fresh.wait_for_job("starters")
    operator = fresh.connect()
    done, live = (operator.begin("synthetic-linear") for _ in range(2))
    for run in (done, live):
        run.write("submission.csv", run.read("/data/sample_submission.csv"))
    done.evaluate().wait(120)
    done.finish(timeout=120)
    before, key = operator.get(f"/v1/runs/{done.id}/result"), operator.get("/v1/audit/keys")[-1]["key"]
    assert before["status"] == "ok"

    stores = uids(fresh.pods("postgres"))
    fresh.space.kubectl(
        "delete", "statefulset", "--cascade=orphan", "-l", "app.kubernetes.io/instance=mlproctor"
    )
    assert (
        uids(each for each in fresh.pods("postgres") if "deletionTimestamp" not in each["metadata"]) == stores
    )
    fresh.apply()
    fresh.wait("statefulset/postgres", "statefulset/s3", "statefulset/redis")
    operator = fresh.connect()
    after = operator.get(f"/v1/runs/{done.id}/result")
    assert [after[name] for name in ("status", "score", "raw_score")] == [
        before[name] for name in ("status", "score", "raw_score")
    ]
    check_receipt(fresh, done.id, key)
    live = operator.run(live.id)
    assert str(live.evaluate().wait(120).raw_score) == str(before["raw_score"])
    fresh.wait(WORKER)
    assert live.job(["test", "-s", "submission.csv"]).wait(180).state == "succeeded"


@pytest.mark.thorough
def test_a_scheduled_backup_restores_with_its_labels_after_every_volume_is_lost(fresh, space):
    folder = space.claim("backups")
    fresh.values |= NO_WORKERS | {"backup": {"claim": "backups"}}
    fresh.apply()
    fresh.wait()
    operator = fresh.connect()
    task = fresh.add_task("plain")
    result, live = scored(operator, operator.begin(task)), operator.begin(task)
    key = operator.get("/v1/audit/keys")[-1]["key"]
    for number in range(2):  # the second brings the first up to date
        live.write("submission.csv", submission(10.5 + 5 * number))
        space.kubectl("create", "job", f"backup-{number}", "--from=cronjob/mlproctor-backup")
        fresh.wait_for_job("backup")
    assert json.loads((folder / "latest/manifest.json").read_text())["extras"] == ["grader"]
    assert "only into empty stores" in fresh.try_to_apply(backup={"restore": True}).stderr

    space.helm("uninstall", "mlproctor")
    space.kubectl("delete", "jobs,pods,persistentvolumeclaims", "--selector=app.kubernetes.io/name=mlproctor")
    assert [each["metadata"]["name"] for each in space.get("persistentvolumeclaims")["items"]] == ["backups"]
    fresh.apply(backup={"restore": True})
    fresh.wait_for_job("backup")
    fresh.apply()
    fresh.wait()
    operator = fresh.connect()
    assert operator.result(result.run) == result
    check_receipt(fresh, result.run, key)
    assert float(operator.run(live.id).evaluate().wait(120).raw_score) == 15.5


@pytest.mark.thorough
def test_a_mistyped_image_is_undone_by_correcting_it_or_by_rolling_back(fresh, space):
    def cannot_pull(component):
        states = [
            one["state"]
            for pod in fresh.pods(component)
            for one in pod["status"].get("containerStatuses", [])
        ]
        return any("Pull" in each.get("waiting", {}).get("reason", "") for each in states)

    fresh.values |= NO_WORKERS
    wrong = "test.invalid/mistyped:1"
    store = {"database": {"builtIn": {"image": wrong}}}
    fresh.apply(image=wrong, **store)
    until(lambda: cannot_pull("grader") and cannot_pull("postgres"))
    fresh.apply()
    fresh.wait()
    healthy = {part: uids(fresh.pods(part)) for part in ("gateway", "postgres")}
    good = json.loads(space.helm("history", "mlproctor", "--output=json"))[-1]["revision"]

    assert "pre-upgrade" in fresh.try_to_apply("--timeout=10s", **store).stderr
    fresh.apply(image=wrong, migration={"hook": False})
    until(lambda: cannot_pull("grader") and cannot_pull("gateway"))
    space.helm("rollback", "mlproctor", str(good))
    fresh.wait()
    assert {part: uids(fresh.pods(part)) & before for part, before in healthy.items()} == healthy
    fresh.connect()
    assert fresh.add_task("plain") == "plain"


@pytest.mark.thorough
def test_a_mistyped_runtime_removes_no_healthy_worker(fresh, space):
    fresh.apply()
    fresh.wait(WORKER)
    healthy = uids(fresh.pods("worker"))
    fresh.apply(runtime={"image": "test.invalid/mistyped:1"})
    until(lambda: "mistyped" in json.dumps(space.get("events", fieldSelector="reason=Failed")), 120)
    operator = fresh.connect()
    assert operator.begin(fresh.add_task("plain")).job(["true"]).wait(180).state == "succeeded"
    assert healthy < uids(fresh.pods("worker"))


@pytest.mark.thorough
def test_upgrades_succeed_after_the_first_operator_token_is_revoked(fresh):
    fresh.values |= NO_WORKERS | {"starters": {"enabled": True}}
    fresh.apply()
    fresh.wait()
    fresh.wait_for_job("starters")
    first = fresh.connect()
    (token,) = (each for each in first.tokens.all() if each.role == "operator")
    with Remote(fresh.url, first.tokens.create(TokenRequest(role="operator", name="second")).token) as second:
        second.tokens.revoke(token.id)
        fresh.apply(starters={"podLabels": {"upgraded": "yes"}})
        fresh.wait_for_job("starters")
        assert "was revoked" in fresh.space.kubectl("logs", "--selector=upgraded=yes")
        assert "synthetic-linear" in second.tasks.ever_installed()
