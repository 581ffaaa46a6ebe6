"""A dispatcher and its workstation pods, on a real node."""

import pytest

from mlproctor import operations as ops
from mlproctor._admin.hosting import Hosting
from mlproctor_cli.services import agents
from tests.deploy.dispatched import Dispatched
from tests.deploy.node.api import ADDRESS
from tests.support.agents import write_agent
from tests.support.refusals import refused
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)
thorough = pytest.mark.thorough

GPU = "nvidia.com/gpu"


@pytest.fixture(scope="module")
def site(node, tmp_path_factory):
    with node.namespace() as space, Dispatched(space, tmp_path_factory.mktemp("dispatched")) as site:
        with node.network():
            site.start()
        yield site


@pytest.fixture(autouse=True)
def _in_the_nodes_network(node):
    with node.network():
        yield


def shell(run, line, **options):
    job = run.job(["sh", "-c", line], **options).wait()
    assert job.state == "succeeded", (job.error, job.stderr)
    return job.stdout


def running(run, line, **options):
    """It has done `line`, and goes on until /work/go exists."""
    job = run.job(
        ["sh", "-c", f"{line}; echo started; until [ -e go ]; do sleep 0.1; done"], background=True, **options
    )
    until(lambda: job.refresh().stdout or job.state.final, 120)
    assert job.state == "running", (job.error, job.stderr)
    return job


def launched(site, script, task=None, **keys):
    """The run, and a call that gives its agent's jobs."""
    folder = site.folder / f"agent-{len(list(site.folder.glob('agent-*')))}"
    files = {"main.sh": script, "ready.csv": submission(10.5)}
    agent = agents.ensure(
        site.operator, write_agent(folder, files, command=["sh", "-e", "/agent/main.sh"], **keys)
    )
    launch = site.operator.launches.create(task or site.new_task(), Hosting(agent=agent)).id
    run = until(lambda: site.operator.launches.read(launch).run, 60)

    def jobs():
        return [
            site.operator.call(ops.JobStatus(run=run, job=job))
            for job in site.operator.launches.read(launch).jobs
        ]

    return run, jobs


def ended(jobs):
    until(lambda: jobs()[-1].state.final, 240)
    last = jobs()[-1]
    assert last.state == "succeeded", (last.error, last.stdout, last.stderr)
    return last


def gpus(pod):
    sidecars = (each for each in pod["spec"]["initContainers"] if "restartPolicy" in each)
    return {each["name"]: each["resources"]["limits"].get(GPU) for each in sidecars}


def name(pod):
    return pod["metadata"]["name"]


def logged(dispatcher, text):
    return any(text in each.get("cause", "") for each in dispatcher.events())


def test_a_runs_jobs_share_a_pod_which_goes_with_the_run(site):
    run = site.operator.begin(site.new_task())
    shell(run, "echo kept > /tmp/note; head -1 /data/train.csv > head")
    assert shell(run, "cat /tmp/note") == "kept\n"
    assert run.read("head").startswith(b"id,")
    assert len(site.pods(run.id)) == 1
    run.finish()
    until(lambda: not site.pods(run.id))


def test_a_job_that_floods_the_lease_port_is_killed_and_that_is_no_fault_of_ours(site):
    run = site.operator.begin(site.new_task())
    program = f"""
import socket, sys, time
own = socket.create_server(("", 0), backlog=1000)
held = [socket.create_connection(("127.0.0.2", own.getsockname()[1])) for _ in range(200)]
held += [socket.create_connection(("{ADDRESS}", {site.lease_port})) for _ in range(int(sys.argv[1]))]
time.sleep(int(sys.argv[2]))
"""
    assert run.job(["python3", "-c", program, "10", "2"]).wait().state == "succeeded"
    (pod,) = site.pods(run.id)
    assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    job = run.job(["python3", "-c", program, "500", "60"]).wait()
    assert (job.state, job.exit_code, "connections to the service" in job.stderr) == ("failed", 137, True)
    assert shell(run, "echo on") == "on\n"
    run.finish()


def test_a_hosted_agent_and_its_gpu_job_see_each_others_files(site):
    script = """
mkdir old; echo stale > old/file; echo first > input; echo log > log
proctor gpu -- sh -c 'cat input > result; rm -r old; mkdir empty; ln -s result link
    until [ -e /data/go ]; do sleep 0.1; done'
cat link; ls; grep -q 'share /work with you' $PROCTOR_INSTRUCTIONS
cp /agent/ready.csv submission.csv
"""
    run, jobs = launched(site, script, site.new_task(gpu_seconds=600, data={"gate": ""}))
    (pod,) = until(lambda: site.pods(run, "gpu-jobs"), 120)
    assert gpus(pod) == {"jobs": "1"}
    assert [gpus(each) for each in site.pods(run, "agent")] == [{"jobs": None, "agent": None}]
    assert pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    (gate,) = site.cache.glob("*/files/gate")
    gate.with_name("go").touch()
    assert ended(jobs).stdout.split() == ["first", "empty", "input", "link", "log", "result"]
    until(lambda: not site.pods(run) and site.operator.call(ops.Status(run=run)).state == "finished")
    assert site.operator.result(run).score == 25


@thorough
def test_operations_and_other_jobs_reach_a_background_gpu_job_whose_pod_goes_with_it(site):
    run = site.operator.begin(site.new_task(gpu_seconds=600))
    plain, training = running(run, "echo c > plain"), running(run, "cat plain > log", gpu=True)
    assert [each.name for each in run.list()] == ["log", "plain"]
    assert run.read("log").decode() == shell(run, "cat log") == "c\n"
    run.write("go", "")
    assert [job.wait().state for job in (plain, training)] == ["succeeded"] * 2
    until(lambda: not site.pods(run.id, "gpu-jobs"), 30)
    assert site.pods(run.id, "jobs")
    run.finish()


@thorough
def test_an_agent_has_its_own_image_its_layout_and_a_held_gpu(site):
    image = site.images.runtime({"/opt/mark": "own image\n"})
    script = """
cat /opt/mark; test -f /home/data/description.md; head -c 2 /home/data/train.csv; echo
proctor gpu -- true 2>&1 || true
cp /agent/ready.csv /home/submission/submission.csv; sleep 3
"""
    with site.dispatching(agent_images=image):
        task = site.new_task(gpu_seconds=600)
        run, jobs = launched(site, script, task, image=image, layout="mlebench", gpu="held")
        (pod,) = until(lambda: site.pods(run), 60)
        assert gpus(pod) == {"jobs": None, "agent": "1"}
        said = ended(jobs).stdout
        assert said.startswith("own image\nid\n")
        assert "the agent holds the run's GPU" in said
        until(lambda: not site.pods(run) and site.operator.call(ops.Status(run=run)).state == "finished", 60)
        assert site.operator.result(run).score == 25


@thorough
def test_a_drained_agent_starts_again_in_a_new_pod_on_its_files(site):
    script = """
if [ "$PROCTOR_RESTARTS" = 0 ]; then echo unsaved > progress; echo started; sleep 600; fi
cat progress; cp /agent/ready.csv submission.csv
"""
    run, jobs = launched(site, script)
    until(lambda: jobs()[0].stdout, 120)
    (pod,) = site.pods(run)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}}
    site.space.request("POST", f"pods/{name(pod)}/eviction", json=eviction).raise_for_status()
    until(lambda: len(jobs()) == 2, 60)
    assert ended(jobs).stdout == "unsaved\n"
    assert jobs()[0].state == "lost"
    assert f"{name(pod)} was deleted or evicted" in jobs()[0].error
    until(lambda: not site.pods(run), 60)


@thorough
def test_a_pod_whose_container_is_killed_is_named_long_before_its_lease_would_lapse(site):
    run = site.operator.begin(site.new_task())
    job = running(run, "true")
    (pod,) = site.pods(run.id)
    site.space.node.signal(pod, "KILL")
    assert job.wait().code == "node_fault"  # A lapsed lease gives worker_lost.
    assert f"{name(pod)} lost its container" in job.error
    assert logged(site.dispatcher, name(pod))
    assert shell(run, "echo again") == "again\n"
    run.finish()
    until(lambda: not site.pods(run.id))
    assert site.operator.result(run.id).lost_to["job_lost"] > 0


@thorough
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"pod_gpu_resource": "example.com/none", "pod_start_seconds": 45},
            "could not be placed within 45 s: 0/1 nodes are available",
        ),
        ({"pod_gpu_test": True}, "libcuda.so.1"),
    ],
    ids=["unplaced", "no driver"],
)
def test_a_gpu_that_cannot_be_had_is_our_fault_and_leaves_no_pod(site, settings, cause):
    with site.dispatching(**settings):
        run = site.operator.begin(site.new_task(gpu_seconds=600))
        job = run.job(["touch", "ran"], gpu=True).wait()
        assert (job.state, run.list()) == ("lost", [])
        assert cause in job.error + job.stderr
        until(lambda: not site.pods(run.id))
        run.finish()


@thorough
def test_jobs_start_once_and_go_on_while_their_dispatcher_and_gateway_are_replaced(site):
    going, coming = (site.operator.begin(site.new_task()) for _ in range(2))
    old = running(going, "echo once >> starts")
    killed, site.dispatcher = site.dispatcher, site.new_dispatcher()
    until(site.dispatcher.is_ready, 180)
    new = coming.job(["sh", "-c", "echo once >> starts"])
    until(lambda: site.pods(coming.id), 60)
    # The newer one dies while it waits for the pod, and the one that stood by carries on.
    killed, site.dispatcher = site.dispatcher, killed
    killed.kill()
    assert new.wait().state == "succeeded", new.error
    assert len(site.pods(coming.id)) == 1
    site.gateway.stop()
    site.gateway.start()
    until(site.gateway.is_ready, 120)
    going.write("go", "")
    assert old.wait().state == "succeeded", old.error
    assert going.read("starts") == coming.read("starts") == b"once\n"
    for run in (going, coming):
        run.finish()


@thorough
def test_a_dispatcher_that_fails_its_self_test_says_why_and_no_run_begins(site):
    task, typo = site.new_task(), site.new_dispatcher(runtime_image="mistyped:1")
    until(lambda: "could not pull the image mistyped:1" in typo.log.read_text(), 120)
    assert not typo.is_ready()
    assert site.worker()["state"] == "serving"
    site.dispatcher.stop()
    until(lambda: "could not pull the image mistyped:1" in (site.worker()["trouble"] or ""), 30)
    with refused("no_capacity", "no worker is serving"):
        site.operator.begin(task)
    typo.stop()
    site.dispatcher.start()
    until(site.dispatcher.is_ready, 180)


def test_pods_that_start_together_fetch_a_tasks_data_once_and_cannot_change_it(site):
    task = site.new_task(data={"mark": "of this task alone"})
    runs = [site.operator.begin(task) for _ in range(2)]
    line = "stat -c %i.%z /data/mark; ! { touch /data/new || chmod 666 /data/mark || ls /pod/cache; }"
    jobs = [run.job(["sh", "-ec", line]) for run in runs]
    assert [job.wait().state for job in jobs] == ["succeeded"] * 2
    (cached,) = site.cache.glob("*/files/mark")
    assert jobs[0].stdout == jobs[1].stdout
    assert jobs[0].stdout.startswith(f"{cached.stat().st_ino}.")
    assert sorted(each.name for each in cached.parent.iterdir()) == [
        "mark",
        "sample_submission.csv",
        "test.csv",
        "train.csv",
    ]
    for run in runs:
        run.finish()


@thorough
def test_an_idle_pod_ends_and_its_run_goes_on_in_another_with_no_cache(site):
    with site.dispatching(pod_idle_seconds=1, pod_cache_claim=""):
        run = site.operator.begin(site.new_task())
        shell(run, "head -c 2 /data/train.csv > head")
        until(lambda: not site.pods(run.id))
        assert shell(run, "cat head") == "id"
        run.finish()
