"""A service that is not root and has no cgroups, as on most desktops."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mlproctor_sandbox.runtimes.cache import prepare_runtime

# Everything is imported first, because the other user may be unable to read this Python's files.
SERVICE = """
import json, os, shutil, sys, tempfile, threading
from pathlib import Path
from mlproctor_sandbox.backends.bubblewrap.sandbox import BubblewrapSandbox
from mlproctor_sandbox.host.cgroups import Cgroups
from mlproctor_sandbox.interface import Capture, Command, Limits
from mlproctor_sandbox.runtimes.cache import Runtime
from mlproctor_sandbox.process.self_test import prove_isolation

runtime = Runtime(Path(sys.argv[1]))
cgroups = Cgroups({})
if os.geteuid() == 0:
    os.setgroups([])
    os.setgid(54321)
    os.setuid(54321)
    cgroups = Cgroups.discover()
sandbox = BubblewrapSandbox(shutil.which("bwrap"), runtime, cgroups)
prove_isolation(sandbox, [])
report = {"unenforced": sandbox.unenforced}
for name, script in json.loads(sys.argv[2]).items():
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as data:
        limits = Limits(60, 1, 2**26, 10, 2**20, 100, 2**20)
        command, output = Command(["sh", "-c", script], {}, Path(work), Path(data), limits), Capture()
        outcome = sandbox.run(command, output, Capture(), threading.Event())
        report[name] = [outcome.ending, output.text(), outcome.cpu_seconds > 0, outcome.peak_memory_bytes > 0]
print(json.dumps(report))
"""
JOBS = {
    "memory": """python3 -c "import time; held = b'x' * 200 * 2**20; time.sleep(50)" """,
    "processes": "for n in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 50 & printf '%s ' $n; done",
    "disk": "mkdir d; truncate -s 1000000 d/a d/b; chmod 0 d .",
    "locking": """timeout 0.6 python3 -c "import os\nwhile True: os.chmod('/work', 0)" """,
}


def test_an_ordinary_user_gets_isolation_and_watched_limits(bubblewrap):
    runtime = prepare_runtime(None, isolated=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as readable:
        os.chmod(readable, 0o755)
        copy = Path(readable, "runtime")
        copy.mkdir()
        # Other tests keep their images beside these, and may be making one now.
        parts = [runtime.folder / name for name in ("etc", "sha256", "usr")]
        if subprocess.run(["cp", "-al", *parts, copy], capture_output=True).returncode != 0:
            subprocess.run(["cp", "-a", "--remove-destination", *parts, copy], check=True)
        argv = [sys.executable, "-c", SERVICE, copy, json.dumps(JOBS)]
        report = json.loads(subprocess.check_output(argv, env=os.environ | {"TMPDIR": "/tmp"}))
    assert report == {
        "unenforced": ["cores", "memory"],
        "memory": ["out_of_memory", "", True, True],
        "processes": ["exited", "1 2 3 4 5 6 7 8 9 ", True, True],
        "disk": ["disk_quota", "", True, True],
        "locking": ["exited", "", True, True],
    }
