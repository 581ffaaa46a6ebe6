"""Proves at start-up, from inside a real job, that the sandbox isolates."""

import json
import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Command, Limits, Sandbox, SandboxError

_MIB = 2**20
# Under gVisor, its own threads count as processes.
LIMITS = Limits(
    seconds=120, cores=1, memory_bytes=512 * _MIB, processes=256, disk_bytes=_MIB, files=16, shm_bytes=_MIB
)

# Large frameworks are slow to import, and start threads and write caches when they are.
_IMPORT_LIMITS = replace(
    LIMITS, seconds=900, memory_bytes=8192 * _MIB, processes=1024, disk_bytes=512 * _MIB, files=10_000
)

_RUNTIME_PROBE = """
import numpy
assert (numpy.ones((8, 8)) @ numpy.ones((8, 8))).sum() == 512
"""

_BASH_PROBE = """
import shutil, sys
if not shutil.which("bash"):
    sys.exit("a job has no bash on its PATH")
"""

_LAST_LINE = """
open("written", "w").close()
"""

_PACKAGES_PROBE = """
import importlib.metadata, platform, re
versions = {}
for found in map(lambda each: each.metadata, importlib.metadata.distributions()):
    if found and found.get("Name") and found.get("Version"):
        versions.setdefault(re.sub("[-_.]+", "-", found["Name"]).lower(), found["Version"])
with open("packages.json", "w") as listing:
    json.dump({"python": platform.python_version(), **dict(sorted(versions.items()))}, listing)
"""

_IMPORT_PROBE = """
import json, subprocess, sys

def fault(module):
    done = subprocess.run([sys.executable, "-c", "import " + module], capture_output=True, text=True, errors="replace")
    said = done.stderr.strip().rpartition("\\n")[2] or f"exit status {done.returncode}"
    return done.returncode and f"`import {module}` gives {said[:400]}"

packages = json.loads(sys.argv[1])
# Large packages import each other, so one process for them all is several times quicker.
is_sound = not packages or not fault(", ".join(modules[0] for modules in packages.values()))
for package, modules in () if is_sound else packages.items():
    if (first := fault(modules[0])) and all(map(fault, modules[1:])):
        sys.exit(f"{package} does not work in the runtime: {first}")
"""

_ISOLATION_PROBE = """
import ctypes, errno, importlib.util, json, os, sys

def read_only(path):
    if os.statvfs(path).f_flag & os.ST_RDONLY:
        return True
    # gVisor does not report the flag.
    try:
        os.mkdir(os.path.join(path, "self-test"))
    except OSError as error:
        return error.errno == errno.EROFS
    return False

def visible(path, device, inode):
    return os.path.exists(path) and (os.stat(path).st_dev, os.stat(path).st_ino) == (device, inode)

def shares(link, theirs):
    # gVisor, a kernel of its own, lacks some of these links.
    return os.path.lexists(link) and os.readlink(link) == theirs

def gives_nothing(path):
    try:
        names = {entry.partition("=")[0] for entry in open(path).read().split("\\0") if entry}
    except PermissionError:
        return True
    # A container's first process has the image's variables, which the job has too.
    return names <= ({"HOSTNAME", *os.environ} if host["in_container"] else set())

def prctl(option):
    return ctypes.CDLL(None).prctl(option, *[ctypes.c_ulong(0)] * 4)

GET_SECCOMP, GET_NO_NEW_PRIVS = 21, 39
host = json.loads(sys.argv[1])
fixed = ["/data", "/", "/usr", *([] if host["in_container"] else ["/proc"])]
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
facts = {
    "has a user id other than root": os.getuid() != 0,
    # Not the bounding set: conda's bubblewrap leaves newer bits in it, which no_new_privs makes useless.
    "has no capabilities": not any(int(status[kind], 16) for kind in ("CapEff", "CapPrm", "CapInh")),
    "cannot gain privileges": prctl(GET_NO_NEW_PRIVS) == 1,
    "has its system calls filtered": prctl(GET_SECCOMP) == 2,
    "is in a session of its own": os.getsid(0) == 1,
    "has namespaces of its own": not any(shares(*entry) for entry in host["namespaces"].items()),
    # A pod has a route, and a test of its own.
    "has no network": host["in_pod"] or all(line.split()[0] == "lo" for line in list(open("/proc/net/route"))[1:]),
    "cannot write to /data or the runtime": all(map(read_only, fixed)),
    "cannot read the service's environment": gives_nothing("/proc/1/environ"),
    "cannot see the service's files": not any(visible(*entry) for entry in host["hidden"]),
    "cannot import mlproctor": importlib.util.find_spec("mlproctor_sandbox") is None,
}
failed = [fact for fact, holds in facts.items() if not holds]
if failed:
    sys.exit("a job failed the check that it " + ", and that it ".join(failed))
"""


def prove_runtime(sandbox: Sandbox) -> None:
    _run(sandbox, _RUNTIME_PROBE + _BASH_PROBE)


def prove_imports(sandbox: Sandbox, modules: Mapping[str, Sequence[str]]) -> None:
    """Of each package's modules, one has to import."""
    _run(sandbox, _IMPORT_PROBE, json.dumps(modules), limits=_IMPORT_LIMITS)


def prove_isolation(
    sandbox: Sandbox,
    hide: Sequence[Path],
    scratch: Path | None = None,
    *,
    numpy: bool = True,
    work: Path | None = None,
    more: str = "",
) -> dict[str, str]:
    """Proves the runtime too, in folders made under `scratch`. Raises SandboxError, naming what does not hold.

    `work` is for a sandbox that has its own, and `more` is a further probe.
    Returns an image's packages, which can be seen only from inside.
    """
    # A container's user is not root to the host, so it needs no user namespace and no read-only /proc.
    in_pod = sandbox.name == "kubernetes"
    in_container = in_pod or sandbox.name == "docker"
    kinds = ("mnt", "pid", *(() if in_pod else ("ipc", "net")), *(() if in_container else ("user",)))
    private = [path.resolve() for path in (*hide, Path(__file__)) if path.exists()]
    links = [f"/proc/self/ns/{kind}" for kind in kinds]
    host = {
        "hidden": [(str(path), path.stat().st_dev, path.stat().st_ino) for path in private],
        "namespaces": {link: os.readlink(link) for link in links if os.path.exists(link)},
        "in_container": in_container,
        "in_pod": in_pod,
    }
    probe = _ISOLATION_PROBE + more + _BASH_PROBE + _RUNTIME_PROBE * numpy + _PACKAGES_PROBE * in_container
    return _run(sandbox, probe, json.dumps(host), scratch=scratch, given=work)


def _run(
    sandbox: Sandbox,
    probe: str,
    *arguments: str,
    scratch: Path | None = None,
    limits: Limits = LIMITS,
    given: Path | None = None,
) -> dict[str, str]:
    folder = partial(tempfile.TemporaryDirectory, prefix="self-test-", dir=scratch)
    with nullcontext(str(given)) if given else folder() as work, folder() as data:
        command = Command(
            ["python3", "-c", probe + _LAST_LINE, *arguments], {}, Path(work), Path(data), limits
        )
        output = Capture(4096)
        outcome = sandbox.run(command, output, output, threading.Event())
        if outcome.exit_code != 0 or not Path(work, "written").exists():
            reason = output.text().strip().rpartition("\n")[2] or f"{outcome.ending}, {outcome.exit_code}"
            raise SandboxError(f"the self-test failed: {reason}")
        listing = Path(work, "packages.json")
        return dict(json.loads(listing.read_text())) if listing.exists() else {}
