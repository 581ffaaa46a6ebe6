"""A bench on which to run jobs in any sandbox."""

import dataclasses
import itertools
import json
import secrets
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Command, Limits, Outcome
from tests.support import docker
from tests.support.needs import missing, reaches_for
from tests.support.processes import processes_with

MIB = 2**20
LIMITS = Limits(
    seconds=120,
    cores=2,
    memory_bytes=1024 * MIB,
    processes=64,
    disk_bytes=8 * MIB,
    files=200,
    shm_bytes=4 * MIB,
)


@dataclasses.dataclass
class Result:
    outcome: Outcome
    stdout: str
    stderr: str

    @property
    def ended(self):
        return self.outcome.ending, self.outcome.exit_code


class Bench:
    def __init__(self, sandbox, folder):
        self.sandbox = sandbox
        self.workstation = None
        """With one, jobs run in it."""
        self.work, self.data = folder / "work", folder / "data"
        self.scratch = folder / "scratch"
        self.work.mkdir()
        self.data.mkdir()
        self.stop = threading.Event()
        self.stdout = Capture()
        self.pool = ThreadPoolExecutor()
        # A length of time that no other process on the machine is sleeping for.
        self.nap = f"90.{secrets.randbelow(10**12):012}"

    def run(self, *argv, env=None, gpu=None, stdout=None, label="", stop=None, **limits):
        limits = dataclasses.replace(LIMITS, **limits)
        command = Command(argv, env or {}, self.work, self.data, limits, gpu, label)
        stdout, stderr = stdout or Capture(), Capture()
        return Result(self.execute(command, stdout, stderr, stop or self.stop), stdout.text(), stderr.text())

    def with_workstation(self):
        self.workstation = self.sandbox.workstation(self.scratch)
        return self

    def sh_with(self, script, **fields):
        """With other fields of the command. Gives the outcome, and both streams as one text."""
        command, output = Command(["sh", "-c", script], {}, self.work, self.data, LIMITS, **fields), Capture()
        return self.execute(command, output, output, self.stop), output.text()

    def execute(self, *arguments):
        """Until its container is gone too, so that no test meets what is left of an earlier job."""
        outcome = (self.workstation or self.sandbox).run(*arguments)
        for thread in threading.enumerate():
            if thread.name == "remove container" and thread.is_alive():
                thread.join()
        return outcome

    def sh(self, script, **options):
        return self.run("sh", "-c", script, **options)

    def python(self, code, **options):
        return self.run("python3", "-c", code, **options)

    def output(self, script, **options):
        """What a shell script prints. It has to succeed."""
        result = self.sh(script, **options)
        assert result.ended == ("exited", 0), result
        return result.stdout.strip()

    def sampled(self, code):
        """The outcome of Python code that stays, once it has run, until the sandbox has looked at it a few times."""
        ran, looks = self.work / "ran", itertools.count()

        def look(_):
            if ran.exists() and next(looks) == 8:
                ran.unlink()

        stay = "import os, time\nopen('ran', 'w').close()\nwhile os.path.exists('ran'): time.sleep(0.02)"
        return self.sh_with(shlex.join(["python3", "-c", f"{code}\n{stay}"]), check_room=look)[0]

    def errno(self, statement):
        """The name of the error that a Python statement meets, or `allowed`."""
        return self.errnos(statement)[0]

    def errnos(self, *statements):
        """The same for each of several, in one job."""
        attempts = (
            f"try: {statement}\nexcept OSError as error: print(errno.errorcode[error.errno])\nelse: print('allowed')\n"
            for statement in statements
        )
        result = self.python(
            "import ctypes, errno, os, socket\n"
            "libc = ctypes.CDLL(None, use_errno=True)\n"
            "def call(code):\n"
            "    if code == -1: raise OSError(ctypes.get_errno(), '')\n" + "".join(attempts)
        )
        assert result.ended == ("exited", 0), result
        return result.stdout.split()

    def start(self, script, **options):
        return self.pool.submit(self.sh, script, stdout=self.stdout, **options)

    def in_another_process(self, script, **limits):
        """A service, for the test to kill, that is running a script."""
        code = (
            "import json, sys, threading, pathlib\n"
            "from mlproctor_sandbox.interface import Capture, Command, Limits\n"
            "from mlproctor_sandbox.open import DockerOptions, open_sandbox\n"
            "name, script, work, data, limits, *scratch = sys.argv[1:]\n"
            "folders = map(pathlib.Path, (work, data))\n"
            "command = Command(['sh', '-c', script], {}, *folders, Limits(*json.loads(limits)))\n"
            f"options = DockerOptions('another', {docker.IMAGE!r})\n"
            "sandbox = open_sandbox(name, docker=options)\n"
            "place = sandbox.workstation(pathlib.Path(*scratch)) if scratch else sandbox\n"
            "place.run(command, Capture(), Capture(), threading.Event())"
        )
        limits = json.dumps(dataclasses.astuple(dataclasses.replace(LIMITS, **limits)))
        scratch = [self.scratch] if self.workstation else []
        return subprocess.Popen(
            [sys.executable, "-c", code, self.sandbox.name, script, self.work, self.data, limits, *scratch]
        )

    def nappers(self):
        """The host's ids of the live processes that run `sleep NAP`."""
        if not Path("/proc/self/cmdline").exists():
            found = subprocess.run(["pgrep", "-fx", f"sleep {self.nap}"], capture_output=True, text=True)
            return list(map(int, found.stdout.split()))
        return processes_with(f"sleep\0{self.nap}\0")

    def close(self):
        self.stop.set()
        self.pool.shutdown()
        if self.workstation:
            self.workstation.close()

    def needs(self, limit):
        """CI has cgroups, so there a sandbox that says it does not enforce the limit fails the test."""
        reaches_for("cgroups")
        if limit in self.sandbox.unenforced:
            missing(f"a cgroup for the {limit} limit, which the sandbox says that it does not enforce")
