"""Runs `proctor` in a fork of a process that has already imported it, since imports are most of a command's time.

A command still has a process, an environment and standard streams of its own. This file is also that parent.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback

_LOADED = (
    "mlproctor_catalog.builders.starter.rebuild",
    "mlproctor_cli.main",
    "mlproctor_cli.services.installation",
    "mlproctor_cli.services.local_grader",
    "mlproctor_cli.services.embedded.service",
    "mlproctor_runner.experiments",
    "mlproctor_grader.judges.grade",
    "mlproctor_scoring.audit.receipts",
)
# What is read once, as an interpreter starts, and so cannot be given to a fork.
_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "GUARD_", "POLARS_", "LD_")


def _read_at_start(env):
    return frozenset(pair for pair in env.items() if pair[0].startswith(_READ_AT_START))


def can_run(command, env, options):
    return (
        command[0] == os.path.join(os.path.dirname(sys.executable), "proctor")
        and options.keys() <= {"cwd", "input"}
        and _read_at_start(env) == _read_at_start(os.environ)
    )


@functools.cache
def _parent(_started_with):
    """It ends when this process does, and so closes the socket."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.DEVNULL
        )


def run(command, env, cwd=None, input=""):
    """As `subprocess.run`, with text and captured output."""
    requests, _ = _parent(_read_at_start(env))
    ours, theirs = socket.socketpair()
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        streams[0].write(input)
        streams[0].seek(0)
        request = json.dumps({"command": command, "env": env, "cwd": os.path.abspath(cwd or ".")})
        with theirs:
            socket.send_fds(requests, [request.encode()], [each.fileno() for each in (*streams, theirs)])
        with ours, ours.makefile() as replies:
            pid = int(replies.readline())
            try:
                status = replies.readline()
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise
        for stream in streams:
            stream.seek(0)
        stdout, stderr = (stream.read() for stream in streams[1:])
    assert status, f"{command} was killed: {stderr}"
    return subprocess.CompletedProcess(command, int(status), stdout, stderr)


def _serve():
    gc.disable()
    for name in _LOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, lambda *_: _reap())
    requests = socket.socket(fileno=os.dup(0))
    while (received := socket.recv_fds(requests, 2**20, 4))[0]:
        request, descriptors, *_ = received
        if os.fork() == 0:
            try:
                requests.close()
                _become(descriptors, **json.loads(request))
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _reap():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _become(descriptors, command, env, cwd):
    *streams, replies = descriptors
    os.set_inheritable(replies, False)
    os.write(replies, b"%d\n" % os.getpid())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, tempfile.tempdir, status = command, None, 0
    try:
        sys.modules["mlproctor_cli.main"].main()
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    # What the interpreter does as it ends.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os.write(replies, b"%d\n" % status)


if __name__ == "__main__":
    _serve()
