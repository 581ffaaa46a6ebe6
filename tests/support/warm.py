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
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback

_LOADED = (
    "alembic.command",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "httpcore",
    "mlproctor_catalog.builders.starter.rebuild",
    "mlproctor_cli.main",
    "mlproctor_cli.services.installation",
    "mlproctor_cli.services.local_grader",
    "mlproctor_cli.services.embedded.service",
    "mlproctor_runner.experiments",
    "mlproctor_grader.judges.grade",
    "mlproctor_scoring.audit.receipts",
    "uvloop",
)
# What is read once, as an interpreter starts, and so cannot be given to a fork.
_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "GUARD_", "POLARS_", "LD_")


def _read_at_start(env):
    return frozenset(pair for pair in env.items() if pair[0].startswith(_READ_AT_START))


def can_run(command, env, options):
    return (
        not os.environ.get("TEST_COLD_STARTS")
        and command[0] == os.path.join(os.path.dirname(sys.executable), "proctor")
        and options.keys() <= {"cwd", "input"}
        and _read_at_start(env) == _read_at_start(os.environ)
    )


@functools.cache
def _parent(_started_with):
    """It ends when this process does, and so closes the socket."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        # Python notes at its start whether its output can seek, and a fork's may be a pipe.
        return ours, subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.PIPE)


def requests_for(env):
    """The socket on which the parent for this environment takes commands."""
    return _parent(_read_at_start(env))[0]


class Forked:
    """The part of `subprocess.Popen` that the tests use. `streams` are open files."""

    def __init__(self, command, env, streams, cwd=None, cgroups=()):
        requests = requests_for(env)
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        cwd = os.path.abspath(cwd or ".")
        request = json.dumps({"command": command, "env": env, "cwd": cwd, "cgroups": cgroups})
        with theirs:
            socket.send_fds(requests, [request.encode()], [each.fileno() for each in (*streams, theirs)])
        pid, (self._handle,), *_ = socket.recv_fds(ours, 16, 1)
        self.args, self.pid, self.returncode, self._replies = command, int(pid), None, ours

    def terminate(self):
        self._signal(signal.SIGTERM)

    def kill(self):
        self._signal(signal.SIGKILL)

    def wait(self, timeout=None):
        if self.returncode is None:
            ended = select.poll()
            ended.register(self._handle, select.POLLIN)
            if not ended.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._replies:  # A process that is killed sends no status.
                self.returncode = int(self._replies.recv(16) or -signal.SIGKILL)
            os.close(self._handle)
        return self.returncode

    def _signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._handle, number)


def run(command, env, cwd=None, input="", cgroups=()):
    """As `subprocess.run`, with text and captured output. It joins `cgroups` by those files."""
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        streams[0].write(input)
        streams[0].seek(0)
        process = Forked(command, env, streams, cwd, cgroups)
        stack.callback(process.kill)
        status = process.wait()
        for stream in streams:
            stream.seek(0)
        stdout, stderr = (stream.read() for stream in streams[1:])
    assert status >= 0, f"{command} was killed: {stderr}"
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def start(command, env, stderr):
    """As `subprocess.Popen`, with its output as text in a pipe."""
    reading, writing = os.pipe()
    with open(os.devnull) as stdin, open(writing, "w") as stdout:
        process = Forked(command, env, (stdin, stdout, stderr))
    process.stdout = open(reading)  # noqa: SIM115
    return process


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


def _become(descriptors, command, env, cwd, cgroups=()):
    *streams, replies = descriptors
    os.set_inheritable(replies, False)
    replies = socket.socket(fileno=replies)
    socket.send_fds(replies, [b"%d" % os.getpid()], [handle := os.pidfd_open(os.getpid())])
    os.close(handle)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    for entrance in cgroups:
        with open(entrance, "w") as file:
            file.write("0")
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
    replies.send(b"%d" % status)
    os._exit(status)


if __name__ == "__main__":
    _serve()
