"""A network namespace with nothing but loopback, and the programs that a test runs inside it."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.support.needs import missing, reaches_for
from tests.support.services import TOOLS
from tests.support.waiting import until

SEARCHED = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin", str(TOOLS / "deploy/bin")])
# Kubernetes and its tools are written in Go, and would spend much of their start on collecting garbage.
FEWER_COLLECTIONS = {"GOGC": "400"}
CLONE_NEWNET = 0x40000000


def tool(name):
    reaches_for(name)
    return shutil.which(name, path=SEARCHED) or missing(f"{name}; run scripts/install-deploy-tools")


@contextlib.contextmanager
def network_of(pid):
    """Puts this thread in the network of a process for a while."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as before, open(f"/proc/{pid}/ns/net") as inside:
        assert setns(inside.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert setns(before.fileno(), CLONE_NEWNET) == 0


class Namespace(contextlib.ExitStack):
    """One thread lives in the namespace. What it starts, and the sockets that it opens, are in there too."""

    def __init__(self, folder, engine=None, pid=None):
        """A new namespace, or the one that a test's engine or the process `pid` has made for itself."""
        super().__init__()
        self.folder = folder
        # Nothing is inherited, so no program finds the developer's engine, cluster or proxy.
        self.env = {
            "PATH": SEARCHED,
            "HOME": str(folder),
            "DOCKER_HOST": engine.host if engine else f"unix://{folder}/absent.sock",
            "KUBECONFIG": str(folder / "kubeconfig"),
            "AWS_EC2_METADATA_DISABLED": "true",
            **FEWER_COLLECTIONS,
        }
        self._thread = self.enter_context(ThreadPoolExecutor(1))
        libc = ctypes.CDLL(None)
        if pid := engine.process.pid if engine else pid:
            with open(f"/proc/{pid}/ns/net") as theirs:
                assert not os.path.samefile(theirs.name, "/proc/self/ns/net")
                assert self.call(libc.setns, theirs.fileno(), CLONE_NEWNET) == 0
        elif self.call(libc.unshare, CLONE_NEWNET) != 0:
            self.close()
            missing("root, to make a network namespace")
        self.run(tool("ip"), "link", "set", "lo", "up")

    def call(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def popen(self, *command, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "cwd": self.folder, **options}
        return self.call(subprocess.Popen, list(map(str, command)), env=self.env | (env or {}), **options)

    def attempt(self, *command, **options):
        process = self.popen(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        try:
            output = process.communicate()
        finally:
            process.kill()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def run(self, *command, **options):
        ended = self.attempt(*command, **options)
        assert ended.returncode == 0, ended.stdout[-4000:] + ended.stderr[-4000:]
        return ended.stdout

    def serve(self, name, *arguments, ready=lambda: True):
        """Starts a server, which is killed when the namespace closes."""
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            process = self.popen(tool(name), *arguments, stdout=output, stderr=output)
        self.callback(process.wait)
        self.callback(process.kill)
        until(lambda: process.poll() is not None or ready(), 180)
        assert process.poll() is None, log.read_text()[-4000:]
