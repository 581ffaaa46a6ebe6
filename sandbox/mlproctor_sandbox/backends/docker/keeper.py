"""A container's first process. Its text is sent to the image's own Python, so it imports nothing of ours.

It starts the job, relays its output, and ends it at the time limit or when its own standard input says
anything or closes, as it does when the worker dies. A job cannot kill or stop a namespace's first process,
which is why one process does all of this. Standard output carries frames, and nothing else can write there.
"""

from __future__ import annotations

import ctypes
import os
import resource
import select
import signal
import socket
import stat
import struct
import time

FRAME = struct.Struct("!cI")
READY, STDOUT, STDERR, USAGE, REPORT = b"R", b"1", b"2", b"U", b"E"
# In the order of Usage and ExitReport in link.py.
USAGE_FIELDS, REPORT_FIELDS = struct.Struct("!dQQ"), struct.Struct("!i??d")
CUT_SHORT = -1
"""In place of an exit code, for a job that the keeper ended."""
OVERDUE_STATUS = 124

_SET_DUMPABLE, _SET_SECCOMP, _SECCOMP_FILTER = 4, 22, 2
_SCRIPT_DESCRIPTOR = 9
_CHUNK_BYTES = 64 * 1024
_TICK_SECONDS = 0.1
_OVERDUE_SECONDS = 1


def keep(script: bytes, environment: dict[str, str], rules: bytes, largest_file: int, seconds: float) -> None:
    _protect(rules)
    channel, far_end = socket.socketpair()
    (out, job_out), (err, job_err) = os.pipe(), os.pipe()
    shell = _start(script, environment, largest_file, (far_end.detach(), job_out, job_err))
    if not channel.recv(1):
        raise SystemExit(os.read(err, _CHUNK_BYTES).decode(errors="replace") or "/bin/sh did not start")
    _send(READY, b"")
    if not os.read(0, 1):
        return
    cpu_before, started = _cpu_seconds(), time.monotonic()
    _exit_when_overdue(started + seconds + _OVERDUE_SECONDS)
    channel.sendall(b"\n")

    pipes = {out: STDOUT, err: STDERR}
    status = _watch(shell, pipes, started + seconds, cpu_before)
    wall_seconds = time.monotonic() - started
    _kill_all()
    for pipe, kind in pipes.items():
        while chunk := _waiting(pipe):
            _send(kind, chunk)
    _send_usage(cpu_before)
    # Once released, the start script speaks only to say that it cannot run the program.
    could_not_run = bool(_waiting(channel.fileno()))
    lacked_memory = _cgroup_number("oom_kill", "memory.events", "memory/memory.oom_control") > 0
    _send(REPORT, REPORT_FIELDS.pack(_exit_code(status), could_not_run, lacked_memory, wall_seconds))


def _protect(rules: bytes) -> None:
    """Close this process's memory and files to the job, which is the same user, and filter system calls."""
    # With Python's handler in place, the job could interrupt this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    steps = ctypes.create_string_buffer(rules)
    program = ctypes.create_string_buffer(struct.pack("HP", len(rules) // 8, ctypes.addressof(steps)))
    for call in ((_SET_DUMPABLE, 0, 0), (_SET_SECCOMP, _SECCOMP_FILTER, ctypes.addressof(program))):
        if prctl(*call, 0, 0) != 0:
            raise SystemExit(f"prctl {call[0]} failed: {os.strerror(ctypes.get_errno())}")


def _start(script: bytes, environment: dict[str, str], largest_file: int, streams: tuple[int, ...]) -> int:
    with open(os.memfd_create("start"), "wb") as file:
        # When memory runs out, the kernel should pick the job's processes and not this one.
        file.write(b"exec %d<&-\necho 1000 >/proc/self/oom_score_adj\n" % _SCRIPT_DESCRIPTOR + script)
        file.flush()
        shell = os.fork()
        if shell == 0:
            for target, source in (*enumerate(streams), (_SCRIPT_DESCRIPTOR, file.fileno())):
                os.dup2(source, target)
                os.set_inheritable(target, True)
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            # Where cores are piped to a handler on the host, 0 is ignored and only 1 turns them off.
            # Docker 29 allows 1,024 open files, which a data loader's processes soon pass.
            for kind, value in (
                (resource.RLIMIT_FSIZE, largest_file),
                (resource.RLIMIT_CORE, 1),
                (resource.RLIMIT_NOFILE, 65536),
            ):
                ceiling = resource.getrlimit(kind)[1]
                value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
                resource.setrlimit(kind, (value, value))
            os.execve("/bin/sh", ["/bin/sh", f"/proc/self/fd/{_SCRIPT_DESCRIPTOR}"], environment)
    for stream in streams:
        os.close(stream)
    return shell


def _exit_when_overdue(moment: float) -> None:
    """Holds the time limit even while a write is blocked, as it is if the worker or the engine freezes."""

    def check(*_: object) -> None:
        if time.monotonic() >= moment:
            os._exit(OVERDUE_STATUS)

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, max(moment - time.monotonic(), _TICK_SECONDS), _TICK_SECONDS)


def _watch(shell: int, pipes: dict[int, bytes], deadline: float, cpu_before: float) -> int | None:
    """Relay output until the shell ends, and return its status. None if the job has to be ended."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    sources = [0, woken, *pipes]
    look_due = time.monotonic() + _TICK_SECONDS
    while True:
        # Orphans are collected too, or they would use up the process limit.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == shell:
                return ended[1]
        now = time.monotonic()
        if now >= deadline:
            return None
        if now >= look_due:
            _send_usage(cpu_before)
            look_due = now + max(2 * _TICK_SECONDS, 50 * (time.monotonic() - now))
        for source in select.select(sources, [], [], min(deadline - now, _TICK_SECONDS))[0]:
            if source == 0:
                return None
            chunk = os.read(source, _CHUNK_BYTES)
            if not chunk:
                sources.remove(source)
            elif source in pipes:
                _send(pipes[source], chunk)


def _kill_all() -> None:
    try:
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass


def _exit_code(status: int | None) -> int:
    if status is None:
        return CUT_SHORT
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)


def _waiting(source: int) -> bytes:
    os.set_blocking(source, False)
    try:
        return os.read(source, _CHUNK_BYTES)
    except (BlockingIOError, ConnectionError):
        return b""


def _send_usage(cpu_before: float) -> None:
    """Sent while the job runs too, so that a container which is killed whole has still been measured."""
    peak = _cgroup_number(None, "memory.peak", "memory/memory.max_usage_in_bytes")
    peak = peak or resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    _send(USAGE, USAGE_FIELDS.pack(_cpu_seconds() - cpu_before, peak, _unlinked_bytes()))


def _send(kind: bytes, content: bytes) -> None:
    rest = memoryview(FRAME.pack(kind, len(content)) + content)
    while rest:
        rest = rest[os.write(1, rest) :]


def _unlinked_bytes() -> int:
    """The size of files in /work that are deleted but still open, which no scan would find."""
    device, sizes = os.stat("/work").st_dev, {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            names = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            continue
        for name in names:
            try:
                status = os.stat(f"/proc/{pid}/fd/{name}")
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 0 and status.st_dev == device:
                sizes[status.st_ino] = status.st_size
    return min(sum(sizes.values()), 2**63)


def _cpu_seconds() -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        _cgroup_number("usage_usec", "cpu.stat") / 1e6
        or _cgroup_number(None, "cpuacct/cpuacct.usage") / 1e9
        or ended.ru_utime + ended.ru_stime
    )


def _cgroup_number(key: str | None, *names: str) -> int:
    """From the first of the container's cgroup files that has it (v2 and v1 differ), or else 0."""
    for name in names:
        try:
            with open(f"/sys/fs/cgroup/{name}", "rb") as file:
                words = file.read().split()
            return int(words[words.index(key.encode()) + 1 if key else 0])
        except (OSError, ValueError):
            continue
    return 0
