"""Real pods: what is particular to them, and a sample of the behaviour suite, of which the rest is `thorough`."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from mlproctor_sandbox.backends.kubernetes import faults, network
from mlproctor_sandbox.backends.kubernetes.plan import PORT, SECRET_VARIABLE, PodPlan, Sibling
from mlproctor_sandbox.backends.kubernetes.pods import PodFailed
from mlproctor_sandbox.backends.kubernetes.self_test import prove
from mlproctor_sandbox.backends.kubernetes.settings import PodSettings
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import SandboxError
from tests.deploy.node.daemons import RUNTIME_CLASS
from tests.sandbox.backends import test_agents as agents
from tests.sandbox.backends import test_isolation as isolation
from tests.sandbox.backends import test_limits as limits
from tests.sandbox.backends import test_running as running
from tests.sandbox.backends import test_task_files as task_files
from tests.sandbox.backends import test_workstation as workstation
from tests.sandbox.backends.test_agents import PROBES, printed, run_agent
from tests.sandbox.bench import LIMITS, MIB
from tests.sandbox.pod_bench import PodBench
from tests.support import pods as support
from tests.support.nvidia import SMALL
from tests.support.waiting import until

gateway = agents.gateway

# Our container, with nothing to do but answer.
SERVING = """
from mlproctor_sandbox.backends.kubernetes.sandbox import PodSandbox
from mlproctor_sandbox.backends.kubernetes.server import serve_until_orphaned
serve_until_orphaned(PodSandbox.here(), {"/echo": lambda call: call.json()})
"""


@pytest.fixture
def pod(shared_pods, request, tmp_path):
    bench = shared_pods.bench(request.node.originalname, tmp_path)
    yield bench
    bench.close()


@pytest.fixture
def make(node, space, monkeypatch):
    """Gives a maker of pods in a namespace of the test's own, and checks that it leaves none."""
    with support.as_maker(node, monkeypatch):
        yield lambda **more: support.maker(space, **more)
    assert support.remaining(space) == []


def plan(node, image=None, **more):
    sibling = Sibling("jobs", image or node.images.runtime(), LIMITS, **more)
    return PodPlan(
        "workstation", ["python3", "-c", SERVING], [sibling], labels={"run": "r1"}, grace_seconds=1
    )


@contextmanager
def failing(pods, cause):
    with pods as maker, pytest.raises(PodFailed, match=cause):
        yield maker


@pytest.mark.parametrize(
    "behaviour",
    [
        running.test_output_streams_and_exit_code_come_back_apart,
        running.test_a_job_starts_in_the_work_folder_and_reads_the_data,
        running.test_a_job_inherits_no_other_open_file,
        running.test_stop_ends_a_running_job,
        running.test_background_children_die_with_the_job,
        running.test_cpu_time_counts_a_child,
        isolation.test_only_work_and_scratch_space_are_writable,
        isolation.test_a_job_cannot_take_over_its_first_process,
        isolation.test_a_job_that_signals_every_process_is_still_held_to_its_time,
        limits.test_a_job_over_its_memory_is_ended,
        limits.test_a_job_that_survives_its_childs_lack_of_memory_succeeds,
        limits.test_no_file_grows_far_past_the_quota,
        task_files.test_links_into_data_work_and_are_left_naming_data,
        workstation.test_jobs_that_overlap_see_each_others_files_and_keep_their_own_output,
        workstation.test_jobs_share_their_memory_and_only_the_one_that_is_killed_is_out_of_it,
        workstation.test_shared_memory_does_not_outlast_the_jobs,
    ],
    ids=lambda behaviour: behaviour.__name__.removeprefix("test_"),
)
def test_a_pod_behaves_as_every_sandbox_does(pod, behaviour):
    behaviour(pod.with_workstation())


def test_an_agent_for_mle_bench_finds_its_layout(pod, gateway, tmp_path):
    agents.test_an_agent_for_mle_bench_finds_its_layout(pod, gateway, tmp_path, "submission.csv")


def test_an_outcome_names_the_digest_of_the_image_that_ran(pod):
    (status,) = (each for each in pod.real.status()["initContainerStatuses"] if each["name"] == "jobs")
    assert status["imageID"].endswith(f"sha256:{pod.run('true').outcome.runtime.sha256}")


def test_a_job_with_too_many_processes_is_killed_and_its_neighbour_is_not(pod):
    neighbour = workstation.beside(pod.with_workstation(), processes=20)
    result = pod.sh("for n in $(seq 60); do setsid sleep 90 & done; wait", processes=20)
    assert (result.ended, "exceeding 20 processes" in result.stderr) == (("exited", 137), True)
    assert workstation.finish(pod, neighbour).ended == ("exited", 0)


def test_a_job_at_the_pods_own_memory_limit_is_ended_before_the_kernel_would_end_its_container(pod):
    """Under cgroup v2 the kernel would kill the neighbour and the keeper too."""
    neighbour = workstation.beside(pod.with_workstation())
    kills = "grep '^oom_kill ' /sys/fs/cgroup/memory/memory.oom_control"
    before = pod.output(kills)
    assert pod.run("tail", "/dev/zero").outcome.ending == "out_of_memory"
    assert pod.output(kills) == before
    assert workstation.finish(pod, neighbour).ended == ("exited", 0)


def test_a_job_finds_no_way_to_our_container_or_to_the_agents_secret(pod, gateway):
    said = Capture()
    script = 'echo "$PROCTOR_TOKEN"; exec sleep 100'
    agent = pod.pool.submit(run_agent, pod.with_workstation(), gateway, "sh", "-c", script, stdout=said)
    secret = until(lambda: said.text().strip() or (agent.done() and agent.result()))
    probe = """
files = [*glob.glob('/proc/[0-9]*/environ'), *glob.glob('/proc/[0-9]*/cmdline')]
logs = ["/dev/termination-log", "/dev/mqueue/closed/termination-log"]
print(json.dumps({
    "agent's port": ask("/v1/models", "a guess", "http://127.0.0.1:8400"),
    "folders": [os.path.exists(each) for each in ("/pod", "/proctor", "/var/run/secrets")],
    "termination log": [os.access(each, os.W_OK) for each in logs],
    "seen": [open(each).read() for each in files if os.access(each, os.R_OK)],
}))"""
    found = printed(pod.python(PROBES + probe))
    seen = str(found.pop("seen"))
    tokens = json.loads(pod.real.variables["MLPROCTOR_POD_SIBLINGS"])
    assert "PROCTOR_WORK=" in seen
    assert not [
        each for each in (secret, pod.real.variables[SECRET_VARIABLE], *tokens, "KUBERNETES_") if each in seen
    ]
    assert found == {"agent's port": 401, "folders": [False] * 3, "termination log": [False] * 2}
    assert pod.errno("call(libc.shmget(0, 4096, 0o1600))") == "ENOSYS"
    pod.stop.set()
    assert agent.result().ended == ("stopped", None)


def test_no_job_can_take_the_agents_port_or_the_keepers_socket(pod):
    assert pod.errno("socket.create_server(('127.0.0.1', 8400), reuse_port=True)") == "EADDRINUSE"
    assert pod.errno("socket.socket(socket.AF_UNIX).bind('\\0keepers')") == "EADDRINUSE"


def test_a_job_that_leaves_our_container_no_port_is_killed_and_the_next_is_not(pod):
    take = """
import socket, time
first, last = map(int, open("/proc/sys/net/ipv4/ip_local_port_range").read().split())
held = []
for port in range(first + {}, last + 1, 2):
    held.append(socket.socket())
    try: held[-1].bind(("", port))
    except OSError: pass
time.sleep(90)
"""
    jobs = [pod.pool.submit(pod.python, take.format(n)) for n in range(2)]
    (first, *_), _ = wait(jobs, return_when=FIRST_COMPLETED)
    assert (first.result().ended, "network ports" in first.result().stderr) == (("exited", 137), True)
    pod.stop.set()
    wait(jobs)
    assert pod.sh("sleep 1.2", stop=threading.Event()).ended == ("exited", 0)


def test_a_container_that_the_kernel_kills_whole_is_its_jobs_failure_and_comes_back(pod):
    """The test node has cgroup v1, so the test does what v2 would. Before that, the job poses as the next keeper."""
    pose = (
        "import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0keepers'); s.send(b'[0, {}, {}]\\n')"
    )
    pod.with_workstation().output(f'touch /tmp/kept; python3 -c "{pose}"')
    job = pod.start(f"touch /dev/shm/left; sleep {pod.nap}")
    (pid,) = until(pod.nappers)
    while (status := Path(f"/proc/{pid}/status").read_text()).split("NSpid:")[1].split("\n")[0].split()[
        -1
    ] != "1":
        pid = int(status.split("PPid:")[1].split()[0])
    os.kill(pid, signal.SIGKILL)
    assert job.result().ended == ("out_of_memory", 137)
    assert pod.output("ls /tmp/kept /dev/shm/*; true") == "/tmp/kept"
    with pod.real.space.node.network():
        assert pod.real.pod.fault() is None


@pytest.mark.thorough
def test_data_is_mounted_from_the_claim_even_if_it_is_renamed_into_place(
    shared_pods, node, tmp_path, monkeypatch
):
    space = shared_pods.space
    space.claim("cache")
    with support.as_maker(node, monkeypatch), support.maker(space, pod_cache_claim="cache") as maker:
        real = shared_pods.new(
            [Sibling("jobs", node.images.runtime(), LIMITS, cached={"/data": "sets/a"})], maker
        )
    bench = PodBench(real, tmp_path)
    bench.data = real.root / "cache/sets/a"
    (partial := bench.data.with_name("partial")).mkdir()
    (partial / "train.csv").write_text("rows")
    partial.rename(bench.data)
    assert bench.output("cat /data/train.csv; touch /data/new; ls /data | wc -l") == "rows1"
    assert (bench.data / "train.csv").stat().st_nlink == 1
    shared_pods.retire(real)


@pytest.mark.thorough
def test_an_agent_runs_in_its_own_image_which_keeps_what_it_has_in_home(shared_pods, node, gateway, tmp_path):
    image = node.images.runtime({"/home/notes.txt": "notes", "/home/agent/built.txt": "built"})
    places = ("/data", "/proctor", "/home/data")
    own = Sibling(
        "agent", image, LIMITS, agent=True, own_home=True, own_image=True, shares="jobs", places=places
    )
    real = shared_pods.new([Sibling("jobs", node.images.runtime(), LIMITS), own])
    bench, spec = PodBench(real, tmp_path), {"image": image, "layout": "mlebench"}
    for _ in range(2):
        result = run_agent(
            bench, gateway, "sh", "-c", "cat /home/notes.txt /home/agent/built.txt; ls /home/data", spec=spec
        )
        assert result.stdout == "notesbuiltdescription.md\n", result
    assert result.outcome.runtime.name == image
    assert result.outcome.runtime.sha256 != bench.run("true").outcome.runtime.sha256
    shared_pods.retire(real)


@pytest.mark.thorough
def test_an_agent_and_the_jobs_beside_it_share_the_cores_and_the_memory(shared_pods, node, gateway, tmp_path):
    small = replace(LIMITS, cores=1, memory_bytes=128 * MIB)
    real = shared_pods.new(shared_pods.workstation(small))
    bench, bounds = PodBench(real, tmp_path).with_workstation(), {"cores": 1, "memory_bytes": 128 * MIB}
    most = real.space.get(f"pods/{real.pod.name}")["spec"]["resources"]["limits"]
    assert most == {"cpu": "1250m", "memory": str((128 + 256 + 2048) * MIB)}
    busy = bench.pool.submit(
        run_agent, bench, gateway, "sh", "-c", "yes >/dev/null", bounds=bounds | {"seconds": 3}
    )
    job = bench.sh("yes >/dev/null", seconds=3, **bounds)
    assert 0 < job.outcome.cpu_seconds + busy.result().outcome.cpu_seconds < 4.6
    said = Capture()
    agent = bench.pool.submit(
        run_agent, bench, gateway, "sh", "-c", workstation.HOLD.format(40, 90), stdout=said, bounds=bounds
    )
    until(lambda: said.total or agent.done())
    assert bench.sh(workstation.HOLD.format(90, 30), **bounds).outcome.ending == "out_of_memory"
    assert not agent.done()
    bench.close()
    shared_pods.retire(real)


@pytest.mark.thorough
def test_only_the_container_with_a_gpu_asks_for_one(shared_pods, node, tmp_path):
    real = shared_pods.new([Sibling("jobs", node.images.runtime(), LIMITS, gpu=True)])
    spec = real.space.get(f"pods/{real.pod.name}")["spec"]
    asking = {
        each["name"]: each["resources"]["limits"].get("nvidia.com/gpu")
        for each in (*spec["initContainers"], *spec["containers"])
    }
    assert asking == {"lay-out": None, "jobs": "1", "proctor": None}
    assert PodBench(real, tmp_path).output('echo "[$NVIDIA_VISIBLE_DEVICES]"', gpu=SMALL) == "[]"
    shared_pods.retire(real)


def test_a_pod_is_guaranteed_all_that_it_may_use(make, node, space):
    jobs = Sibling("jobs", node.images.runtime(), replace(LIMITS, cores=3, memory_bytes=1024 * MIB))
    siblings = [jobs, replace(jobs, name="agent", agent=True, shares="jobs")]
    with make(pod_requests={}, pod_template={"spec": {"nodeSelector": {"pool": "absent"}}}) as pods:
        pod = pods.create(replace(plan(node), siblings=siblings))
        made = space.get(f"pods/{pod.name}")
        pod.remove()
    spec, whole = made["spec"], {"cpu": "3250m", "memory": str((1024 + 256 + 2048) * MIB)}
    assert (spec["resources"], made["status"]["qosClass"]) == (
        {"requests": whole, "limits": whole},
        "Guaranteed",
    )
    for each in (*spec["initContainers"], *spec["containers"]):
        assert len({amounts["ephemeral-storage"] for amounts in each["resources"].values()}) == 1


@pytest.mark.thorough
def test_a_gpu_image_is_not_proven_by_the_network_of_pods_without_a_gpu(make, node):
    with (
        make(gpu_pod_template={"metadata": {"labels": {"is": "in-no-policy"}}}) as pods,
        pytest.raises(SandboxError, match="its network is open"),
    ):
        prove(pods, node.images.runtime(), gpu=True)


def test_the_self_test_passes_in_a_closed_pod_and_surveys_its_runtime(make, node):
    template = {"metadata": {"labels": support.LABELS}, "spec": {"runtimeClassName": RUNTIME_CLASS}}
    with make(pod_template=template) as pods:
        proven = prove(pods, node.images.runtime())
    assert (len(proven.sha256), {"python", "numpy"} <= proven.packages.keys()) == (64, True)


def test_a_pod_whose_network_is_open_runs_nothing_and_names_the_plugin(make, node):
    impatient = f"import {network.__name__} as network; network.PATIENCE_SECONDS = 0{SERVING}"
    with failing(make(pod_template={}), r"reached the API server.*network plugin") as pods:
        pods.create(replace(plan(node), command=["python3", "-c", impatient])).wait(threading.Event())


@pytest.mark.thorough
def test_the_self_test_fails_if_a_policy_lets_a_pod_reach_one_service(make, node, space):
    space.start_pod("store", "python3", "-m", "http.server", "8000", labels={"is": "store"})
    address = space.wait_for("store")["status"]["podIP"]
    to_store = [{"to": [{"podSelector": {"matchLabels": {"is": "store"}}}]}]
    spec = {"podSelector": {"matchLabels": support.LABELS}, "policyTypes": ["Egress"], "egress": to_store}
    space.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "gap"},
            "spec": spec,
        }
    )
    with (
        make(pod_unreachable=[f"{address}:8000"]) as pods,
        pytest.raises(SandboxError, match=f"reached {address}") as failed,
    ):
        prove(pods, node.images.runtime())
    assert "API server" not in str(failed.value)
    space.request("DELETE", "pods/store")


def test_a_pod_is_found_and_called_by_the_next_maker_and_its_eviction_is_named(make, node, space):
    with make() as first:
        made = first.create(plan(node))
        assert made.wait(threading.Event())
    with make() as second:
        assert second.find({"run": "r2"}) == []
        (pod,) = second.find({"run": "r1"})
        assert pod.wait(threading.Event())
        assert (pod.call("/echo", [1]), pod.fault()) == ([1], None)
        assert node.http("POST", f"http://{pod.address}:{PORT}/echo", json=1).status_code == 401
        call = f"import socket; print(socket.create_connection(({pod.address!r}, {PORT})).recv(1))"
        assert space.kubectl("exec", pod.name, "-c", "jobs", "--", "python3", "-c", call).strip() == "b''"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        space.request("POST", f"pods/{pod.name}/eviction", json=eviction).raise_for_status()
        assert "was evicted" in pod.fault()
        until(lambda: not second.find({"run": "r1"}))
        with pytest.raises(PodFailed, match="was evicted"):
            pod.call("/echo")


def test_a_pod_that_cannot_be_placed_is_named_and_removed(make, node):
    template = {"spec": {"nodeSelector": {"pool": "absent"}}}
    with failing(
        make(pod_template=template, pod_start_seconds=0.1), r"not be placed within 0\.1 s.*selector"
    ) as pods:
        pod = pods.create(plan(node))
        until(lambda: pod.fault() or pod.is_unplaced)
        pod.wait(threading.Event())


def test_a_failed_pull_is_named_and_its_pod_removed(make, node):
    with failing(make(pod_pull_policy="Never"), r"could not pull the image test\.invalid/mistyped") as pods:
        pods.create(plan(node, "test.invalid/mistyped:1")).wait(threading.Event())


@pytest.mark.thorough
def test_an_image_with_no_python_is_named_and_its_pod_removed(make, node):
    with failing(make(), "needs python3 on its PATH") as pods:
        pods.create(plan(node, node.images.dns())).wait(threading.Event())


def test_a_refusal_is_named(make, node, space):
    with failing(
        make(pod_template={"spec": {"priorityClassName": "absent"}}), "cluster refused a pod.*absent"
    ) as pods:
        pods.create(plan(node))
    space.apply(
        {
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": "none"},
            "spec": {"hard": {"pods": "0"}},
        }
    )
    until(lambda: space.get("resourcequotas/none")["status"].get("used"))
    with failing(make(), "quota has no room") as pods:
        pods.create(plan(node))


def _conditions(**statuses):
    return [{"type": kind, "status": status} for kind, status in statuses.items()]


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (
            {"phase": "Running", "conditions": _conditions(Ready="False", ContainersReady="True")},
            "lost with its node",
        ),
        ({"phase": "Running", "conditions": _conditions(Ready="False", ContainersReady="False")}, None),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."},
            "evicted by its node: The node",
        ),
        ({"phase": "Failed", "reason": "OutOfcpu"}, "turned away or ended by its node (OutOfcpu)"),
        (
            {
                "conditions": [
                    {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
                ]
            },
            "preempted",
        ),
    ],
)
def test_what_the_one_test_node_cannot_be_made_to_report_is_named_too(status, said):
    found = faults.fault({"metadata": {}, "spec": {}, "status": status})
    assert said in found if said else found is None


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("PROCTOR_POD_TEMPLATE", '{"spec": {"hostNetwork": true}}', "cannot set spec.hostNetwork"),
        ("PROCTOR_POD_UNREACHABLE", "grader:8751,postgres", "'postgres' is not a host with a port"),
    ],
)
def test_a_setting_that_would_weaken_a_pod_or_its_test_is_refused(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=cause):
        PodSettings()


def test_the_check_waits_for_a_policy_that_comes_late(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = {"ours": listener.getsockname()}
        monkeypatch.setattr(network, "PATIENCE_SECONDS", 0)
        with pytest.raises(SandboxError, match="reached ours"):
            network.require_closed(addresses, 1)
        monkeypatch.setattr(network, "PATIENCE_SECONDS", 60)
        threading.Timer(0.3, listener.close).start()
        network.require_closed(addresses, 1)
        assert listener.fileno() == -1
