"""Two gateways and two workers, on real PostgreSQL, Redis, S3 and Docker."""

import contextlib
import functools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mlproctor import Client
from mlproctor_controller.jobs.placement import RESERVED_SECONDS
from mlproctor_controller.models import budgets
from tests.cluster import forked, hosted_faults
from tests.support import proxied
from tests.support.cluster import Cluster, judged_task
from tests.support.distinct_tasks import write_distinct
from tests.support.job_starts import JobStarts
from tests.support.model_endpoint import KEY, Reply, ScriptedEndpoint
from tests.support.nvidia import SMALL as GPU
from tests.support.nvidia import entry, report, write_driver, write_smi
from tests.support.refusals import refused
from tests.support.service import proctor
from tests.support.tasks import SECRET, submission, taken_on_trust
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)

# A job that says this goes on once `release` is called.
HOLD = ": > /tmp/held; while [ -e /tmp/held ]; do sleep 0.1; done"
AGENT = f"""
import os
from mlproctor import Client

# Whichever gateway began the run, this works through the other.
with Client(os.environ["OTHER_GATEWAY"]).run() as run:
    run.write("part", {submission(10.5)!r})
    for line in ("{HOLD}; cp part middle", "cp middle submission.csv"):
        assert run.job(["sh", "-c", line]).wait().state == "succeeded"
    run.evaluate().wait()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # The lease outlasts a gateway's restart on a busy machine.
    policy = {"lease_seconds": 180, "autosave_seconds": 1}
    with Cluster(
        tmp_path_factory.mktemp("cluster"), runtime="marked", popen=forked.popen, **policy
    ) as running:
        yield running


def node_of(cluster, job):
    (started,) = until(lambda: [each for each in cluster.logged("job started") if each["job"] == job.job])
    return started["node"]


def held(cluster):
    """A file for each job that has come to HOLD."""
    with contextlib.suppress(FileNotFoundError):  # a worker may be removing a workstation
        return list(cluster.folder.glob("worker-*/scratch/*/tmp/held"))
    return []


def release(cluster, jobs=1):
    for file in until(lambda: len(found := held(cluster)) == jobs and found, 120):
        file.unlink()


def sleepers(cluster):
    """The processes in the engine's containers that run `sleep 300`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_text(errors="replace") == "sleep\x00300\x00":
                found += [process] * (cluster.engine.cgroup in (process / "cgroup").read_text())
    return found


def samples(part):
    families = text_string_to_metric_families(part.get("/metrics").text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_killing_each_component_during_a_model_call_loses_nothing_and_charges_nothing_twice(
    cluster, tmp_path
):
    """It comes first, since it looks at all that the cluster has run and logged."""
    hosted_faults.check_nothing_is_lost_or_charged_twice(cluster, tmp_path)


def test_an_experiment_runs_across_both_gateways_and_both_workers_and_verifies(cluster, tmp_path):
    tasks = [cluster.new_task(tier=tier) for tier in ("easy", "medium", "hard")]
    declaration = {"system": "spread", "tasks": tasks, "seeds": [1]}
    experiment = cluster.operator.post("/v1/experiments", declaration)["id"]
    (tmp_path / "agent.py").write_text(AGENT)
    env = {"PROCTOR_URL": cluster.urls[0], "PROCTOR_TOKEN": cluster.token, "OTHER_GATEWAY": cluster.urls[1]}
    agent = f"{sys.executable} {tmp_path}/agent.py"
    with ThreadPoolExecutor(1) as thread:
        ran = thread.submit(
            proctor, "experiment", "run", experiment, "--agent-cmd", agent, "--parallel", 3, env=env
        )
        release(cluster, jobs=3)  # more than one worker has slots for
    assert ran.result().returncode == 0, ran.result().stderr
    cluster.operator.post(f"/v1/experiments/{experiment}/close")
    cluster.proctor("experiment", "export", experiment, "--out", tmp_path / "bundle.json", gateway=1)
    key = cluster.operator.get("/v1/audit/keys")[-1]["key"]
    assert (
        json.loads(proctor("verify", tmp_path / "bundle.json", "--key", key, "--json").stdout)["overall"]
        == 25
    )
    results = [
        each["entry"] for each in cluster.operator.get("/v1/audit/results", experiment=experiment)["results"]
    ]
    assert [(each["sandboxes"], each["ranked"]) for each in results] == [(["docker"], True)] * 3
    runs = {each["run"] for each in results}
    assert {each["node"] for each in cluster.logged("job started") if each["run"] in runs} == {
        "worker-0",
        "worker-1",
    }
    assert cluster.operator.post("/v1/audit/check")["problems"] == []


def test_retired_labels_come_from_the_grader_and_the_raw_score_is_computed_again(cluster, tmp_path):
    task = cluster.operator.install(taken_on_trust(write_distinct(tmp_path)))["id"]
    experiment = cluster.operator.post("/v1/experiments", {"system": "opened", "tasks": [task]})["id"]
    with cluster.operator.begin(task, experiment=experiment) as run:
        run.write("submission.csv", submission())
    cluster.operator.post(f"/v1/experiments/{experiment}/close")
    export = ("experiment", "export", experiment, "--open", "--out", tmp_path / "opened.zip")
    assert cluster.proctor(*export).returncode == 2
    assert cluster.proctor("task", "retire", task).returncode == 0
    exported = cluster.proctor(*export, gateway=1)
    assert exported.returncode == 0, exported.stderr
    key = cluster.operator.get("/v1/audit/keys")[-1]["key"]
    verified = proctor("verify", tmp_path / "opened.zip", "--key", key, "--json")
    assert json.loads(verified.stdout)["rescored"] == 1


def test_jobs_start_without_redis_and_a_running_one_runs_once_through_its_restart(cluster):
    with JobStarts(cluster) as starts:
        tag, argv = starts.counted(f"{HOLD}; echo ran >> count")
        run = cluster.operator.begin(cluster.new_task())
        job = run.job(argv)
        until(lambda: held(cluster))
        cluster.redis.kill()
        try:
            meanwhile = cluster.operator.begin(cluster.new_task()).job(["true"]).wait()
        finally:
            cluster.redis.start()
        release(cluster)
        assert (meanwhile.state, job.wait().state) == ("succeeded", "succeeded")
    assert (run.read("count"), len(starts.workers[tag])) == (b"ran\n", 1)
    cluster.until_ready()


def test_cancel_and_the_deadline_end_a_job_and_keep_its_files(cluster, tmp_path):
    def use_up_the_clock(tx, run):
        run.begun_at, run.deadline = tx.now - (run.deadline - run.begun_at), tx.now

    write = ["sh", "-c", 'printf %s "$0" > submission.csv; sleep 300', submission(10.5)]
    doomed, run = (cluster.operator.begin(cluster.new_task()) for _ in range(2))
    late, job = doomed.job(write), run.job(write)
    until(lambda: len(sleepers(cluster)) == 2)
    assert (job.cancel().state, run.validate().valid) == ("cancelled", True)
    proxied.in_database(cluster.postgres.url(), tmp_path, doomed, use_up_the_clock)
    assert late.wait().code == "deadline"
    doomed.finish()
    assert cluster.operator.result(doomed.id).score == 25
    until(lambda: not sleepers(cluster))


def test_a_drained_worker_gets_no_job_and_a_workspace_follows_its_run(cluster):
    run, nodes = cluster.operator.begin(cluster.new_task()), []
    for drained in ("worker-0", "worker-1", "worker-0"):
        assert "drained" in cluster.proctor("workers", "drain", drained).stdout
        job = run.job(["sh", "-c", f"echo {drained} >> trail"]).wait()
        nodes.append(node_of(cluster, job))
        cluster.operator.post(f"/v1/workers/{drained}/drain", {"draining": False})
    assert nodes == ["worker-1", "worker-0", "worker-1"]
    assert run.read("trail") == b"worker-0\nworker-1\nworker-0\n"


def test_a_run_stays_on_its_worker_whichever_gateway_it_calls(cluster):
    for drained, home in (("worker-0", "worker-1"), ("worker-1", "worker-0")):
        run = cluster.operator.begin(cluster.new_task())
        cluster.operator.post(f"/v1/workers/{drained}/drain", {"draining": True})
        assert node_of(cluster, run.job(["true"]).wait()) == home
        cluster.operator.post(f"/v1/workers/{drained}/drain", {"draining": False})
        for url in cluster.urls:
            with Client(url, run.token) as client:
                asked, job = time.time(), client.run(run.id).job(["true"]).wait()
            if (node := node_of(cluster, job)) != home:  # only if its worker was too slow to ask for it
                assert job.started_at.timestamp() - asked >= RESERVED_SECONDS
                home = node


def test_a_judged_task_goes_to_the_worker_with_its_runtime_and_is_scored_in_the_graders_sandbox(
    cluster, tmp_path
):
    _, *rows = cluster.proctor("workers", "list").stdout.splitlines()
    assert {row.split()[0]: "marked" in row.split() for row in rows} == {"worker-0": False, "worker-1": True}
    task = cluster.operator.install(judged_task(tmp_path / "judged", runtime="marked"))["id"]
    # One more than that worker has slots for, while the other worker is idle.
    runs = [cluster.operator.begin(task) for _ in range(3)]
    jobs = [run.job(["sh", "-c", f"echo $RUNTIME; echo {SECRET + 3} > guess.txt"]) for run in runs]
    assert [(job.wait().stdout, node_of(cluster, job)) for job in jobs] == [("marked\n", "worker-1")] * 3
    runs[0].evaluate().wait()
    for run in runs:
        run.finish()
    result = cluster.operator.result(runs[0].id)
    assert (result.status, float(result.raw_score)) == ("ok", 3)
    # A verdict that was reached with no sandbox says so among its repairs.
    records = [
        json.loads(file.read_text()) for file in (cluster.folder / "grader/submissions").glob("*.json")
    ]
    verdicts = [each["verdict"] for each in records if each["order"]["grading"] and each["verdict"]]
    assert {tuple(verdict["repairs"]) for verdict in verdicts} == {()}


@pytest.mark.thorough
def test_doctor_tries_the_graders_sandbox_and_fails_only_if_one_was_asked_for(cluster, tmp_path):
    def finding(**env):
        ended = proctor("doctor", "--json", env=cluster.parts["grader"].env | env)
        (found,) = (each for each in json.loads(ended.stdout) if each["check"] == "grader's sandbox")
        return ended.returncode, found["detail"]

    code, detail = finding(PATH=str(tmp_path))
    assert (code, "tasks with a judge cannot be graded" in detail) == (0, True)
    code, detail = finding(PROCTOR_GRADER_SANDBOX="docker")
    assert (code, "set PROCTOR_GRADER_IMAGE" in detail) == (1, True)
    code, detail = finding(
        DOCKER_HOST=cluster.engine.host,
        PROCTOR_GRADER_SANDBOX="docker",
        PROCTOR_GRADER_IMAGE=cluster.engine.image,
        PROCTOR_GRADER_IMAGES='{"marked":"marked:local"}',
    )
    assert (code, f"docker; runtimes: {cluster.engine.image}, marked;" in detail) == (0, True), detail
    assert not list((cluster.folder / "grader").glob("doctor-*"))


def test_a_worker_that_is_told_to_stop_lets_its_job_finish(cluster):
    job = cluster.operator.begin(cluster.new_task()).job(["sh", "-c", f"{HOLD}; sleep 1"])
    until(lambda: held(cluster))
    worker = cluster.parts[node_of(cluster, job)]
    worker.process.terminate()
    until(lambda: "stopping" in [each["event"] for each in worker.events()])
    release(cluster)
    assert (worker.process.wait(90), job.wait().state) == (0, "succeeded")
    worker.start()
    cluster.until_ready()


def test_a_worker_finds_its_gpus_and_gpu_time_is_capped_by_stopping_the_job(cluster, tmp_path):
    worker = cluster.parts["worker-1"]
    worker.stop()
    write_smi(tmp_path, report(entry(GPU)))
    write_driver(cluster.engine.driver)
    worker.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    worker.start()
    cluster.until_ready()
    listed = {
        each["name"]: each["gpus"] for each in json.loads(cluster.proctor("workers", "list", "--json").stdout)
    }
    assert listed == {
        "worker-0": [],
        "worker-1": [{"uuid": GPU.uuid, "model": GPU.model, "memory_mib": GPU.memory_mib}],
    }
    run = cluster.operator.begin(cluster.new_task(tier="medium", gpu_seconds=600))
    job = run.job(["sh", "-c", "echo up; sleep 300"], gpu=True, gpu_memory_mib=12000)
    until(lambda: job.refresh().stdout)
    (container,) = (each for each in cluster.containers() if each["Labels"].get("mlproctor.job") == job.job)
    (request,) = cluster.engine.client.api.inspect_container(container)["HostConfig"]["DeviceRequests"]
    assert request["DeviceIDs"] == [GPU.uuid]
    job.cancel()

    run = cluster.operator.begin(cluster.new_task(tier="medium", gpu_seconds=1))
    job = run.job(["sleep", "300"], gpu=True, gpu_memory_mib=12000)
    assert (job.wait().state, job.usage.hardware.gpu, run.status().gpu_seconds_left) == (
        "timed_out",
        GPU.model,
        0,
    )


def test_readiness_names_what_is_away_and_requests_are_told_to_retry(cluster):
    gateway = cluster.parts["gateway-0"]
    run = cluster.operator.begin(cluster.new_task())
    cluster.postgres.stop()
    try:
        until(lambda: "database" in gateway.get("/readyz").json()["faults"])
        assert (gateway.get("/readyz").status_code, gateway.get("/livez").status_code) == (503, 200)
        with refused("unavailable"):
            run.status()
        assert samples(cluster.parts["controller-0"])["proctor_database_up",] == 0
    finally:
        cluster.postgres.start()
    assert Client(cluster.urls[0], run.token).run(run.id).status().state == "active"
    cluster.until_ready()


def test_metrics_follow_the_work(cluster):
    job = cluster.operator.begin(cluster.new_task(tier="hard")).job(["sh", "-c", "echo up; sleep 300"])
    until(lambda: job.refresh().stdout)
    controller, worker = cluster.parts["controller-0"], cluster.parts[node_of(cluster, job)]
    assert samples(controller)["proctor_jobs", "pool.hard", "running"] == 1
    until(lambda: samples(controller)["proctor_slots", "hard"] == 4)
    until(lambda: samples(worker)["proctor_worker_running_jobs",] == 1)
    assert samples(cluster.parts["gateway-0"])["proctor_request_seconds_count", "job", "/v1/ops", "200"] >= 1
    job.cancel()


def test_a_data_set_of_many_files_is_fetched_in_one_request_and_then_cached(cluster):
    def fetches():
        counted = [samples(cluster.parts[f"gateway-{at}"]) for at in range(2)]
        key = ("proctor_request_seconds_count", "", "/v1/worker/jobs/{job}/fetch", "200")
        return sum(each.get(key, 0) for each in counted)

    run = cluster.operator.begin(cluster.new_task(data={f"parts/{n}.txt": f"{n}\n" for n in range(40)}))
    before = fetches()
    jobs = [run.job(["sh", "-c", "cat /data/parts/* | sort -un | wc -l"]).wait() for _ in range(3)]
    assert {job.stdout for job in jobs} == {"40\n"}
    assert fetches() - before == len({node_of(cluster, job) for job in jobs})


def test_parallel_model_calls_through_both_gateways_keep_one_budget_and_only_the_broker_has_the_key(
    cluster, tmp_path
):
    with ScriptedEndpoint(Reply("Hello.", input_tokens=50, output_tokens=10**6)) as endpoint:
        model = proxied.add_model(cluster.operator, endpoint, "openai")
        assert cluster.operator.models.trial(model).called_tool
        run = cluster.operator.begin(cluster.new_task())
        apply = functools.partial(proxied.in_database, cluster.postgres.url(), tmp_path, run)
        apply(proxied.opening_budget(model, max_tokens=2000))

        def ask(at):
            body = {"messages": [{"role": "user", "content": "Hello."}], "max_tokens": 300, "stream": at < 8}
            route = f"{cluster.urls[at % 2]}/v1/model/v1/chat/completions"
            return http.post(route, json=body, headers={"Authorization": f"Bearer {run.token}"}).status_code

        with httpx.Client(timeout=60, trust_env=False) as http, ThreadPoolExecutor(16) as threads:
            assert set(threads.map(ask, range(16))) == {200, 403}
    run.finish()
    usage = apply(budgets.usage)
    assert (usage.input_tokens, usage.output_tokens) == (endpoint.input_tokens, endpoint.output_tokens)
    assert 1800 < usage.input_tokens + usage.output_tokens <= 2000
    assert [name for name, part in cluster.parts.items() if KEY in part.env.values()] == ["broker-0"]


def test_logs_are_json_with_run_ids_and_hold_no_secret(cluster):
    with cluster.operator.begin(cluster.new_task()) as run:
        run.job(["sh", "-c", 'printf %s "$0" > submission.csv', submission(1)]).wait()
    for event in ("run begun", "job started", "job ended", "evaluation settled", "run finished"):
        until(lambda event=event: run.id in {each["run"] for each in cluster.logged(event)})
    passwords = [
        url.rpartition("@")[0].rpartition(":")[2] for url in (cluster.postgres.url(), cluster.redis.url)
    ]
    hidden = [*cluster.secrets.values(), *passwords, cluster.s3.env["AWS_SECRET_ACCESS_KEY"], run.token, KEY]
    written = "".join(part.log.read_text() for part in cluster.parts.values())
    assert [secret for secret in hidden if secret in written] == []


@pytest.mark.thorough
def test_migrating_again_changes_nothing_and_starter_tasks_are_added_once(cluster):
    before = cluster.operator.get("/v1/audit/keys"), cluster.operator.get("/v1/tokens")
    assert cluster.migrate().returncode == 0
    assert (cluster.operator.get("/v1/audit/keys"), cluster.operator.get("/v1/tokens")) == before
    added = [json.loads(cluster.proctor("task", "add-starters", "--json").stdout) for _ in range(2)]
    assert ("synthetic-linear" in added[0], added[1]) == (True, [])


@pytest.mark.thorough
def test_doctor_passes_a_sound_environment_and_names_each_fault(cluster):
    def findings(env):
        ended = proctor("doctor", "--json", env=env)
        return ended.returncode, {each["check"]: each["ok"] for each in json.loads(ended.stdout)}

    front = cluster.parts["gateway-0"].env
    assert findings(front) == (0, dict.fromkeys(("database", "blobs", "log key", "queue"), True))
    code, checks = findings(cluster.parts["worker-0"].env)
    assert (code, checks["sandbox"], checks["gateway"]) == (0, True, True)
    wrong = {
        "PROCTOR_LOG_SECRET": "x" * 40,
        "PROCTOR_BLOB_URL": "s3://absent",
        "PROCTOR_GRADER_TOKEN": "wrong",
    }
    code, checks = findings(front | wrong)
    assert (code, [name for name, ok in checks.items() if not ok]) == (1, ["blobs", "log key", "grader"])
