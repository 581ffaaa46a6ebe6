"""Keeps a Kubernetes node running until it is interrupted. Tests use it if TEST_NODE names its folder."""

import argparse
import fcntl
import os
import select
import signal
import sys
import time
from pathlib import Path

from tests.deploy.namespace import tool
from tests.deploy.node.lifecycle import READY, START_LOG, running

IDLE_SECONDS = 30


def try_to_lock(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


parser = argparse.ArgumentParser(prog="python -m tests.deploy.node", description=__doc__)
parser.add_argument("folder", type=Path, nargs="?", default="/tmp/mlproctor-node")
parser.add_argument("--shared-by", type=int, metavar="PID", help="stop when it ends, or its tests are done")
arguments = parser.parse_args()
folder, owner = arguments.folder.resolve(), os.pidfd_open(arguments.shared_by or os.getpid())
folder.mkdir(mode=0o700, parents=True, exist_ok=True)
if any(entry.suffix != ".log" for entry in folder.iterdir()):
    parser.error(f"{folder} is not empty; name another folder, or remove it if no node runs there")
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: sys.exit())

began = time.monotonic()
with running(folder) as node:
    sys.stderr.write(
        f"{READY} {time.monotonic() - began:.0f} s.\nexport TEST_NODE={folder}\n"
        f"alias kubectl='nsenter -n -t {node.pid} {tool('kubectl')} --kubeconfig {node.kubeconfig}'\n"
    )
    users = arguments.shared_by and os.open(folder.with_suffix(".users"), os.O_RDONLY)
    used_at = time.monotonic()
    while not select.select([owner], [], [], 1)[0]:
        if not node.root.exists():
            sys.exit(f"The node has stopped; see {folder}/node.log")
        if not users or not try_to_lock(users):
            used_at = time.monotonic()
        elif time.monotonic() - used_at < IDLE_SECONDS:
            fcntl.flock(users, fcntl.LOCK_UN)
        else:  # The lock is held until this process has ended. The next test then starts another node.
            (folder / START_LOG).unlink()
            break
