"""A `proctor` for a page's shell that runs in a fork, as the other tests' commands do. See tests/support/warm.py."""

import sys

from tests.support import warm
from tests.support.service import PROCTOR

PROGRAM = """#!{python} -IS
import json, os, socket, sys

request = dict(command=[{proctor!r}, *sys.argv[1:]], env=dict(os.environ), cwd=os.getcwd(), cgroups=[])
ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
with theirs:
    socket.send_fds(socket.socket(fileno={requests}), [json.dumps(request).encode()], [0, 1, 2, theirs.fileno()])
_pid, status = ours.recv(16), ours.recv(16)
sys.exit(int(status))
"""


def write_proctor(folder, env):
    """Gives the descriptor that the program must inherit."""
    requests = warm.requests_for(env).fileno()
    program = folder / "proctor"
    program.write_text(PROGRAM.format(python=sys.executable, proctor=PROCTOR, requests=requests))
    program.chmod(0o700)
    return requests
