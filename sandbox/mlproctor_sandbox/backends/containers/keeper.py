"""A container's first process. It is sent to the image's own Python, with the two modules of ours that it imports.

It starts jobs, relays their output, and ends each at its time limit or when told to. When its standard input
closes, as it does when the worker dies, it exits and the kernel kills the rest. A job cannot kill or stop a
namespace's first process, which is why one process does all of this. Standard input and output carry frames,
and nothing else can write there.

A job's shell adopts that job's orphans, so any other child of this process is left over from a job that has ended.
"""

from __future__ import annotations

import ctypes
import os
import resource
import select
import signal
import socket
import struct
import time

from mlproctor_sandbox.backends.containers import readings
from mlproctor_sandbox.host.open_files import gpu_handles, unlinked_bytes

FRAME = struct.Struct("!cII")
"""A kind, a job's number, and the size of what follows."""
START, END, KILL_LARGEST, GPU_HANDLES = b"S", b"K", b"M", b"G"
"""The last is answered by a frame of the same kind."""
SECONDS = struct.Struct("!d")
"""What comes before the script, in START."""
LIMITS, LIMIT_FIELDS = b"L", struct.Struct("!QQQ")
"""The memory and processes to which this process is to hold its jobs, and the size of their largest file."""
READY, STARTED, STDOUT, STDERR, USAGE, REPORT = b"R", b"S", b"1", b"2", b"U", b"E"
# In the order of Usage and ExitReport in link.py.
USAGE_FIELDS, REPORT_FIELDS = struct.Struct("!ddQQQQQ"), struct.Struct("!id???")
CUT_SHORT, NO_SHELL = -1, -2
"""In place of an exit code: the keeper ended the job, or could not start it and no other job was the cause."""

_SET_DUMPABLE, _SET_SECCOMP, _SET_SUBREAPER, _SECCOMP_FILTER = 4, 22, 36, 2
_SCRIPT_DESCRIPTOR = 9
_CHUNK_BYTES = 64 * 1024
# More than a pipe can hold: only a neighbour that has opened it could keep one going longer.
_MAX_FINAL_CHUNKS = 32
_BACKLOG_BYTES = 256 * 1024
_TICK_SECONDS = 0.1
_GUARD_SECONDS = 0.02
_DYING_SECONDS = 5
_ROUNDS_BEFORE_FREEZING = 4
_REST_FACTOR = 30
_KILLED = 128 + signal.SIGKILL
_NO_FORK = b"mlproctor: the job could not start; other jobs have all the processes that are allowed\n"
_TOO_MANY = b"\nmlproctor: the job was killed for exceeding %d processes\n"

_prctl = ctypes.CDLL(None, use_errno=True).prctl


def keep(environment: dict[str, str], rules: bytes, largest_file: int) -> None:
    _protect(rules)
    # Where cores are piped to a handler on the host, 0 is ignored and only 1 turns them off.
    _set_limit(resource.RLIMIT_CORE, 1)
    # Docker 29 allows 1,024 open files, which a data loader's processes soon pass.
    _set_limit(resource.RLIMIT_NOFILE, 65536)
    _Keeper(environment, largest_file).serve()
    os._exit(0)


class _Job:
    def __init__(self, number: int, seconds: float, *, alone: bool) -> None:
        self.number, self.alone = number, alone
        self.started, self.cpu_before = time.monotonic(), readings.cpu_seconds()
        self.deadline = self.started + seconds
        self.pipes: dict[int, bytes] = {}
        self.channel = -1
        self.processes: dict[int, readings.Process] = {}
        self.cpu_seconds = 0.0
        self.peak_bytes = self.largest_seen_bytes = 0
        self.lacked_memory = self.may_have_lacked_memory = False


class _Keeper:
    def __init__(self, environment: dict[str, str], largest_file: int) -> None:
        self._environment, self._largest_file = environment, largest_file
        self._jobs: dict[int, _Job] = {}
        """By the process id of each one's shell."""
        self._orders, self._backlog = bytearray(), bytearray()
        self._device = os.stat("/work").st_dev
        self._begun = self._kills = 0
        self._look_due = 0.0
        self._most_bytes = self._most_processes = 0
        """Both are 0 where the kernel holds the limits."""
        self._guard_due = float("inf")
        self._victim = (0, 0.0)
        """The last process that was killed for memory, and until when its pages may be waited for."""

    def serve(self) -> None:
        woken, wake = os.pipe()
        # No write may block, or a worker or an engine that froze would suspend the time limits.
        for descriptor in (wake, 1):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._send(READY, 0)
        while True:
            self._flush()
            pipes = {pipe: job for job in self._jobs.values() for pipe in job.pipes}
            for source in self._wait([0, woken, *(pipes if len(self._backlog) < _BACKLOG_BYTES else ())]):
                try:
                    chunk = os.read(source, _CHUNK_BYTES)
                except BlockingIOError:  # A job can read its own pipes, through /proc.
                    continue
                if source == 0:
                    if not chunk:
                        return
                    self._orders += chunk
                elif source in pipes and chunk:
                    self._send(pipes[source].pipes[source], pipes[source].number, chunk)
                elif source in pipes:
                    del pipes[source].pipes[source]
                    os.close(source)
            self._end_those_due()
            self._obey()
            if self._jobs and time.monotonic() >= self._guard_due:
                self._guard()
            if self._jobs and time.monotonic() >= self._look_due:
                self._look()

    def _wait(self, sources: list[int]) -> list[int]:
        poll = select.poll()
        for source in sources:
            poll.register(source, select.POLLIN)
        if self._backlog:
            poll.register(1, select.POLLOUT)
        due = min([self._look_due, self._guard_due, *(job.deadline for job in self._jobs.values())])
        milliseconds = max(0, due - time.monotonic()) * 1000 if self._jobs else None
        return [source for source, _ in poll.poll(milliseconds) if source != 1]

    def _send(self, kind: bytes, number: int, content: bytes = b"") -> None:
        self._backlog += FRAME.pack(kind, number, len(content)) + content

    def _flush(self) -> None:
        try:
            while self._backlog:
                del self._backlog[: os.write(1, self._backlog)]
        except BlockingIOError:
            return

    def _obey(self) -> None:
        while len(self._orders) >= FRAME.size:
            kind, number, size = FRAME.unpack_from(self._orders)
            if len(self._orders) < FRAME.size + size:
                return
            content = bytes(self._orders[FRAME.size : FRAME.size + size])
            del self._orders[: FRAME.size + size]
            if kind == START:
                self._start(number, SECONDS.unpack_from(content)[0], content[SECONDS.size :])
                continue
            if kind == LIMITS:
                self._most_bytes, self._most_processes, self._largest_file = LIMIT_FIELDS.unpack(content)
                self._guard_due = 0.0
                continue
            for shell in [shell for shell, job in self._jobs.items() if job.number == number]:
                if kind == END:
                    self._end(shell, cut_short=True)
                elif kind == KILL_LARGEST:
                    self._kill_largest(shell)
                else:
                    family = readings.families(readings.processes()).get(shell, ())
                    self._send(GPU_HANDLES, number, bytes([gpu_handles([f"/proc/{pid}" for pid in family])]))

    def _start(self, number: int, seconds: float, script: bytes) -> None:
        self._notice_kills()
        job = _Job(number, seconds, alone=not self._jobs)
        self._begun += 1
        self._send(STARTED, number)
        if job.alone:
            self._look_due = job.started + _TICK_SECONDS
        for other in self._jobs.values():
            other.alone = False
        try:
            shell = _spawn(job, script, self._environment, self._largest_file)
        except OSError as error:
            self._send(STDERR, number, str(error).encode() if job.alone else _NO_FORK)
            self._report(job, NO_SHELL if job.alone else 2, could_not_run=False)
        else:
            self._jobs[shell] = job

    def _kill_largest(self, shell: int) -> None:
        processes = readings.processes()
        family = readings.families(processes).get(shell, [shell])
        self._jobs[shell].lacked_memory = True
        try:
            os.kill(max(family, key=lambda pid: processes[pid].resident_bytes), signal.SIGKILL)
        except (KeyError, ProcessLookupError):
            return

    def _guard(self) -> None:
        """A pod's container has no limit on processes, and under cgroup v2 the kernel kills all of it for memory."""
        # This process and a start script are in the container too.
        if readings.tasks() > self._most_processes + 2:
            self._end_most_numerous()
        elif readings.memory_bytes() > self._most_bytes:
            self._free_memory()
        self._guard_due = time.monotonic() + _GUARD_SECONDS

    def _end_most_numerous(self) -> None:
        _signal_all(signal.SIGSTOP)
        processes = readings.processes()
        families = readings.families(processes)
        tasks = {shell: sum(processes[pid].tasks for pid in families.get(shell, ())) for shell in self._jobs}
        # What an operator has started in the container is no job's doing.
        if sum(tasks.values()) > self._most_processes + 1:
            shell = max(tasks, key=tasks.__getitem__)
            self._send(STDERR, self._jobs[shell].number, _TOO_MANY % self._most_processes)
            self._end(shell, cut_short=False)
        _signal_all(signal.SIGCONT)

    def _free_memory(self) -> None:
        processes, (victim, until) = readings.processes(), self._victim
        if victim in processes and not processes[victim].is_dead and time.monotonic() < until:
            return
        families = readings.families(processes)
        owners = {pid: shell for shell in self._jobs for pid in families.get(shell, ())}
        if owners and readings.memory_bytes() > self._most_bytes:
            victim = max(owners, key=lambda pid: processes[pid].resident_bytes)
            self._victim = victim, time.monotonic() + _DYING_SECONDS
            self._kill_largest(owners[victim])

    def _end_those_due(self) -> None:
        while self._jobs and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if ended.si_pid in self._jobs:
                self._end(ended.si_pid, cut_short=False)
            else:
                os.waitpid(ended.si_pid, 0)
        for shell in [shell for shell, job in self._jobs.items() if time.monotonic() >= job.deadline]:
            self._end(shell, cut_short=True)

    def _end(self, shell: int, *, cut_short: bool) -> None:
        self._notice_kills()
        job = self._jobs.pop(shell)
        os.kill(shell, signal.SIGKILL)
        _, status, usage = os.wait4(shell, 0)
        usages = [usage, *_kill_all_but(set(self._jobs))]
        code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
        for pipe, kind in job.pipes.items():
            for _ in range(_MAX_FINAL_CHUNKS):
                if not (chunk := _waiting(pipe)):
                    break
                self._send(kind, job.number, chunk)

        largest = max(each.ru_maxrss for each in usages) * 1024
        job.cpu_seconds = max(job.cpu_seconds, sum(each.ru_utime + each.ru_stime for each in usages))
        job.peak_bytes = max(job.peak_bytes, largest)
        self._send_usage(job, 0, 0, 0, 0)
        if job.may_have_lacked_memory:
            job.lacked_memory |= code == _KILLED or largest > 2 * max(
                job.largest_seen_bytes, readings.own_bytes()
            )
        # The start script reports in, and then speaks only to say that it cannot run the program.
        said = _waiting(job.channel)
        if cut_short:
            code = CUT_SHORT
        elif not said and job.alone and not job.lacked_memory:
            code = NO_SHELL
        self._report(job, code, could_not_run=len(said) > 1)

    def _report(self, job: _Job, code: int, *, could_not_run: bool) -> None:
        for descriptor in {job.channel, *job.pipes} - {-1}:
            os.close(descriptor)
        # After a kill for memory, the engine would give that as the cause of any later end.
        is_spent = not self._jobs and (self._kills > 0 or readings.holds_shared_memory())
        fields = (code, time.monotonic() - job.started, could_not_run, job.lacked_memory, is_spent)
        self._send(REPORT, job.number, REPORT_FIELDS.pack(*fields))

    def _notice_kills(self) -> None:
        """The kernel counts its kills for the whole container. It takes the largest process, so see whose has gone."""
        kills = readings.kills_for_memory()
        fresh, self._kills = kills - self._kills, kills
        if fresh <= 0:
            return
        living = {pid for pid, process in readings.processes().items() if not process.is_dying}
        gone = sorted(
            (process.resident_bytes, shell)
            for shell, job in self._jobs.items()
            for pid, process in job.processes.items()
            if pid not in living and process.resident_bytes > readings.own_bytes()
        )[-fresh:]
        for shell, job in self._jobs.items():
            job.lacked_memory |= len(self._jobs) == 1 or shell in [owner for _, owner in gone]
            # One that came and went between two looks shows in the accounts of its job, when that ends.
            job.may_have_lacked_memory |= len(gone) < fresh

    def _look(self) -> None:
        cost = time.process_time()
        processes = readings.processes()
        self._notice_kills()
        families = readings.families(processes)
        resident = sum(process.resident_bytes for pid, process in processes.items() if pid != 1)
        used = readings.memory_bytes() or resident
        for shell, job in self._jobs.items():
            job.processes = {pid: processes[pid] for pid in families.get(shell, ())}
            own = job.processes.values()
            sizes = [process.resident_bytes for process in own]
            # Forked workers have the same pages, so these sizes only say how to divide what the kernel counts.
            share = used * sum(sizes) // max(1, resident)
            job.peak_bytes = max(job.peak_bytes, share if job.alone else min(share, sum(sizes)))
            job.largest_seen_bytes = max([job.largest_seen_bytes, *sizes])
            job.cpu_seconds = max(job.cpu_seconds, sum(process.cpu_seconds for process in own))
            if len(self._backlog) < _BACKLOG_BYTES:
                unlinked = unlinked_bytes([f"/proc/{pid}" for pid in job.processes], self._device)
                self._send_usage(job, share, sum(process.tasks for process in own), *unlinked)
        self._look_due = time.monotonic() + max(_TICK_SECONDS, _REST_FACTOR * (time.process_time() - cost))

    def _send_usage(self, job: _Job, *now: int) -> None:
        """Sent while the job runs too, so that a container which is killed whole has still been measured."""
        total = readings.cpu_seconds()
        if job.alone:
            job.cpu_seconds = max(job.cpu_seconds, total - job.cpu_before)
        if self._begun == 1:
            job.peak_bytes = max(job.peak_bytes, readings.peak_memory_bytes())
        self._send(USAGE, job.number, USAGE_FIELDS.pack(total, job.cpu_seconds, job.peak_bytes, *now))


def _protect(rules: bytes) -> None:
    """Close this process's memory and files to the jobs, which are the same user, and filter system calls."""
    # With Python's handler in place, a job could interrupt this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    steps = ctypes.create_string_buffer(rules)
    program = ctypes.create_string_buffer(struct.pack("HP", len(rules) // 8, ctypes.addressof(steps)))
    for call in ((_SET_DUMPABLE, 0, 0), (_SET_SECCOMP, _SECCOMP_FILTER, ctypes.addressof(program))):
        if _prctl(*call, 0, 0) != 0:
            raise SystemExit(f"prctl {call[0]} failed: {os.strerror(ctypes.get_errno())}")


def _set_limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.setrlimit(kind, (value, value))


def _spawn(job: _Job, script: bytes, environment: dict[str, str], largest_file: int) -> int:
    theirs: list[int] = []
    try:
        job.channel, far_end = (end.detach() for end in socket.socketpair())
        theirs.append(far_end)
        os.write(job.channel, b"\n")
        for kind in (STDOUT, STDERR):
            ours, far_end = os.pipe()
            os.set_blocking(ours, False)
            job.pipes[ours] = kind
            theirs.append(far_end)
        theirs.append(os.memfd_create("start"))
        with open(theirs[-1], "wb", closefd=False) as file:
            # When memory runs out, the kernel should pick a job's processes and not this one.
            file.write(b"exec %d<&-\necho 1000 >/proc/self/oom_score_adj\n" % _SCRIPT_DESCRIPTOR + script)
        shell = os.fork()
        if shell == 0:
            _become_shell(theirs, environment, largest_file)
        return shell
    finally:
        for descriptor in theirs:
            os.close(descriptor)


def _become_shell(descriptors: list[int], environment: dict[str, str], largest_file: int) -> None:
    try:
        # The script's goes last, since one of the others may have its number.
        for target, source in (*enumerate(descriptors[:3]), (_SCRIPT_DESCRIPTOR, descriptors[3])):
            os.dup2(source, target)
            os.set_inheritable(target, True)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        _set_limit(resource.RLIMIT_FSIZE, largest_file)
        _prctl(_SET_SUBREAPER, 1, 0, 0, 0)
        # So that `kill 0` spares its neighbours.
        os.setpgid(0, 0)
        # The keeper shares their cores, and has to answer however busy they are.
        os.nice(19)
        os.execve("/bin/sh", ["/bin/sh", f"/proc/self/fd/{_SCRIPT_DESCRIPTOR}"], environment)
    except OSError as error:
        os.write(2, f"/bin/sh did not start: {error}".encode())
    finally:
        os._exit(126)


def _kill_all_but(shells: set[int]) -> list[resource.struct_rusage]:
    """Kill every process that is not under one of these, and give what they had used."""
    usages = []
    if not shells:
        try:
            os.kill(-1, signal.SIGKILL)
            while True:
                usages.append(os.wait3(0)[2])
        except (ProcessLookupError, ChildProcessError):
            return usages
    killed: set[int] = set()
    rounds = 0
    while strays := {
        top: pids for top, pids in readings.families(readings.processes()).items() if top not in shells
    }:
        rounds += 1
        if rounds == _ROUNDS_BEFORE_FREEZING:
            _signal_all(signal.SIGSTOP)
        fresh = {pid for pids in strays.values() for pid in pids} - killed
        for pid in fresh:
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:
                continue
        killed |= fresh
        if not fresh:
            usages += [os.wait4(top, 0)[2] for top in strays]
            killed.clear()
    if rounds >= _ROUNDS_BEFORE_FREEZING:
        _signal_all(signal.SIGCONT)
    return usages


def _signal_all(number: int) -> None:
    """No process can escape this by forking."""
    try:
        os.kill(-1, number)
    except ProcessLookupError:
        return


def _waiting(source: int) -> bytes:
    os.set_blocking(source, False)
    try:
        return os.read(source, _CHUNK_BYTES)
    except (BlockingIOError, ConnectionError):
        return b""
