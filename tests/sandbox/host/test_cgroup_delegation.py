"""How a service takes charge of its v2 group. Each test makes a group of its own to start one in."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from mlproctor_sandbox.host.cgroup_delegation import delegate
from mlproctor_sandbox.host.cgroup_mounts import UNIFIED, own_cgroups
from tests.support.needs import missing

# CI's kernel keeps its controllers in v1.
pytestmark = pytest.mark.thorough

SERVICE = """
import os, pathlib, subprocess, sys
from mlproctor_sandbox.host.cgroups import Cgroups
pathlib.Path(sys.argv[1], "cgroup.procs").write_text("0")
os.setuid(int(sys.argv[2]))
with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
    Cgroups.discover()
    cgroups = Cgroups.discover()
    with cgroups.job() as group:
        for entrance in group.entrances:
            subprocess.run(["sh", "-c", f"echo 0 > {entrance}"], check=True)
    print(*[name for name in ("cpu", "memory", "pids") if cgroups.has(name)])
"""


@pytest.fixture
def scope():
    own = own_cgroups().get(UNIFIED)
    parent, controllers = delegate(own, {"cpu", "memory", "pids"}) if own else (None, ())
    if len(controllers) < 3 or os.geteuid() != 0:
        missing("root and cgroup v2 controllers; scripts/test-cgroup-v2 gives both")
    folder = parent / f"test-{os.getpid()}"
    folder.mkdir()
    yield folder
    with suppress(FileNotFoundError):
        (folder / "mlproctor-service").rmdir()
    folder.rmdir()


@pytest.fixture
def stranger(scope):
    with ExitStack() as held:
        process = held.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        (scope / "cgroup.procs").write_text(str(process.pid))
        yield process.pid


def controllers_of_a_service_in(scope, user=0):
    return subprocess.check_output([sys.executable, "-c", SERVICE, scope, str(user)], text=True).split()


def test_a_service_alone_with_its_children_moves_into_one_leaf(scope):
    assert controllers_of_a_service_in(scope) == ["cpu", "memory", "pids"]
    assert [folder.name for folder in scope.rglob("*") if folder.is_dir()] == ["mlproctor-service"]


def test_a_group_shared_with_a_stranger_is_left_alone(scope, stranger):
    assert controllers_of_a_service_in(scope) == []
    assert (scope / "cgroup.procs").read_text().split() == [str(stranger)]


def test_an_ordinary_user_takes_charge_of_a_delegated_group(scope, stranger):
    for name in (".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
        os.chown(scope / name, 54321, 54321)
    os.setxattr(scope, "user.delegate", b"1")
    assert controllers_of_a_service_in(scope, user=54321) == ["cpu", "memory", "pids"]


def test_an_ordinary_user_without_delegation_goes_without(scope):
    assert controllers_of_a_service_in(scope, user=54321) == []
