"""Every sandbox, each on a bench. A new sandbox joins the suite in OPENERS, and in the fixtures at the end."""

import functools
import shutil

import pytest

from mlproctor_sandbox.backends.bubblewrap.sandbox import BubblewrapSandbox
from mlproctor_sandbox.host.cgroups import Cgroups
from mlproctor_sandbox.open import DockerOptions, open_sandbox
from mlproctor_sandbox.runtimes.cache import prepare_runtime
from tests.sandbox.bench import Bench
from tests.support import docker
from tests.support.needs import missing


def without_cgroups():
    return BubblewrapSandbox(shutil.which("bwrap"), prepare_runtime(None, isolated=True), Cgroups({}))


OPENERS = {
    "bubblewrap": lambda: open_sandbox("bubblewrap"),
    "no-cgroups": without_cgroups,
    "docker": lambda: open_sandbox("docker", docker=DockerOptions("suite", docker.IMAGE)),
    "none": lambda: open_sandbox("none"),
}


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if chosen := item.get_closest_marker("ci_sandboxes"):
            (name,) = (
                item.callspec.params[each]
                for each in {"bench", "isolated", "limited"} & item.callspec.params.keys()
            )
            if name not in chosen.args:
                item.add_marker("thorough")


@pytest.fixture(autouse=True)
def no_other_engine(monkeypatch):
    """Unless a test starts an engine, there is none, whatever runs on this machine."""
    for name in ("DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_HOST", "unix:///dev/null/no-engine.sock")


@pytest.fixture(scope="session")
def shared_engine(tmp_path_factory):
    """It gives containers as few open files as Docker 29 does."""
    with docker.engine(tmp_path_factory.mktemp("engine"), ["--default-ulimit=nofile=1024:4096"]) as running:
        yield running


@pytest.fixture
def engine(shared_engine, no_other_engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", shared_engine.host)
    return shared_engine


@pytest.fixture(scope="module")
def shared_pods(node, tmp_path_factory):
    from tests.sandbox import pod_bench

    with pod_bench.shared_pods(node, tmp_path_factory) as pods:
        yield pods


@functools.cache
def opened(name):
    if name not in ("docker", "none") and not shutil.which("bwrap"):
        missing("bubblewrap")
    return OPENERS[name]()


def bench_for(names):
    @pytest.fixture(params=names)
    def fixture(request, tmp_path):
        if request.param == "docker":
            request.getfixturevalue("engine")
        if request.param == "kubernetes":
            bench = request.getfixturevalue("shared_pods").bench(request.node.originalname, tmp_path)
        else:
            bench = Bench(opened(request.param), tmp_path)
        yield bench
        bench.close()

    return fixture


# backends/test_kubernetes.py has a sample of these for CI.
PODS = pytest.param("kubernetes", marks=pytest.mark.thorough)
# Having no cgroups changes only how jobs are measured and limited.
bench = bench_for(
    ["bubblewrap", pytest.param("no-cgroups", marks=pytest.mark.thorough), "docker", "none", PODS]
)
metered = bench_for([*OPENERS, PODS])
limited = bench_for(["bubblewrap", "no-cgroups", "docker", PODS])
isolated = bench_for(["bubblewrap", "docker", PODS])
contained = bench_for(["docker"])
bubblewrap = bench_for(["bubblewrap"])
ungrouped = bench_for(["no-cgroups"])
unisolated = bench_for(["none"])
native_or_not = bench_for(["bubblewrap", "none"])
