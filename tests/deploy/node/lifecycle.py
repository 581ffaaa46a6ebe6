"""Starts and stops a node. Every process, mount and address of it lives in namespaces of its own."""

import contextlib
import fcntl
import os
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

import yaml

from mlproctor_sandbox.host.cgroup_mounts import own_cgroups
from tests.deploy.namespace import FEWER_COLLECTIONS, SEARCHED, tool
from tests.deploy.node.access import Node, Space
from tests.deploy.node.api import DNS
from tests.deploy.node.daemons import CNI_PLUGINS, COMMANDS, RUNTIME_CLASS
from tests.support.needs import missing
from tests.support.repository import ROOT
from tests.support.waiting import until

READY, START_LOG = "Ready in", "start.log"
# Pods are placed by these, and get no device.
_GPUS = {"nvidia.com/gpu": "8"}
_HERE = Path(__file__).parent
_JOIN = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
_UNSHARE = (
    "unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc --propagation private"
)


@contextlib.contextmanager
def shared(folder, owner):
    """The first process to ask starts a node there. It stops when nobody has used it for a while, or `owner` ends."""
    _check_machine()
    folder.mkdir(mode=0o700, exist_ok=True)
    with folder.with_suffix(".users").open("a") as users:
        fcntl.flock(users, fcntl.LOCK_SH)  # This waits for a node that is stopping.
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (log := folder / START_LOG).exists():
                command = [sys.executable, "-m", "tests.deploy.node", folder, "--shared-by", str(owner)]
                with log.open("wb") as output:
                    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                    process = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **streams)
                until(lambda: process.poll() is not None or READY in log.read_text(), 280)
        assert READY in log.read_text(), log.read_text()
        yield


@contextlib.contextmanager
def running(folder):
    """A ready node in an empty folder, where only its logs are left afterwards."""
    _check_machine()
    with contextlib.ExitStack() as stack:
        stack.callback(_clear, folder)
        process = _boot(folder, stack.enter_context(_cgroups()))
        stack.callback(process.wait)
        stack.callback(process.kill)

        def wait(condition):
            until(lambda: process.poll() is not None or condition(), 180)
            assert process.poll() is None, (folder / "node.log").read_text()

        wait((folder / "serving").exists)
        (folder / "pid").write_text(str(process.pid))
        node = stack.enter_context(Node(folder))
        node.images.pause()
        names = {"runtime_class": RUNTIME_CLASS, "dns_address": DNS, "dns_image": node.images.dns()}
        add_ons = Template((_HERE / "add_ons.yaml").read_text()).substitute(names)
        node.apply(*yaml.safe_load_all(add_ons), namespace="kube-system")
        with ThreadPoolExecutor(1) as meanwhile:
            runtime = meanwhile.submit(node.images.runtime)
            system = Space(node, "kube-system")
            wait(lambda: system.get("daemonsets/dns", "apis/apps/v1")["status"]["numberReady"])
            runtime.result()
        node.patch("api/v1/nodes/node/status", {"status": {"capacity": _GPUS, "allocatable": _GPUS}})
        yield node


def _check_machine():
    for name in (*COMMANDS, "coredns", "ctr", "gcc", "ip", "iptables-restore", "kubectl", "runc"):
        tool(name)
    if not (CNI_PLUGINS / "bridge").exists():
        missing("the CNI plugins; run scripts/install-deploy-tools")
    if os.geteuid() != 0 or "memory" not in own_cgroups():
        missing("root and cgroup v1, to run a Kubernetes node")
    if not all(os.access(each.folder, os.W_OK) for each in own_cgroups().values()):
        missing("the right to make cgroups")
    if subprocess.run([*_UNSHARE.split(), "true"], capture_output=True).returncode != 0:
        missing("the right to make namespaces")


def _boot(folder, cgroups):
    command = [
        *("setpriv", "--pdeathsig", "KILL", "sh", "-c", _JOIN, "sh", *cgroups, "--", *_UNSHARE.split()),
        *("bash", _HERE / "boot.sh", sys.executable, "-P", "-m", "tests.deploy.node.daemons"),
    ]
    env = {"PATH": SEARCHED, "HOME": str(folder), "PYTHONPATH": str(ROOT), **FEWER_COLLECTIONS}
    with (folder / "node.log").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams)


@contextlib.contextmanager
def _cgroups():
    """A child of this process's own in every hierarchy."""
    name, own = f"mlproctor-node-{secrets.token_hex(4)}", own_cgroups()
    groups = {each.folder / name for each in own.values()}
    try:
        for group in groups:
            group.mkdir()
        cpuset = own["cpuset"].folder
        for file in ("cpuset.cpus", "cpuset.mems"):
            (cpuset / name / file).write_text((cpuset / file).read_text())
        # At the default, the whole node would compete as one process does.
        (own["cpu"].folder / name / "cpu.shares").write_text("4096")
        yield groups
    finally:
        until(lambda: all(map(_removed, groups)))


def _removed(group):
    for folder, _, _ in os.walk(group, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not group.exists()


def _clear(folder):
    for entry in folder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.suffix != ".log":
            entry.unlink()
