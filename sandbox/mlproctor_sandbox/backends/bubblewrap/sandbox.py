"""The Linux sandbox: namespaces through bubblewrap, limits through cgroups or, failing those, by watching.

A workstation is folders and a cgroup, which holds the limits. Each job has namespaces of its own, and a cgroup inside
that one, which says what the job used and whether it was killed. An idle workstation keeps its groups only while a
sandbox waits for its next job.
"""

import json
import os
import platform
import re
import resource
import shlex
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mlproctor_sandbox.backends.bubblewrap import gpu_mounts
from mlproctor_sandbox.backends.bubblewrap.prewarm import Pace, Prewarmed
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.host.cgroups import Cgroups, JobGroup, SharedGroup
from mlproctor_sandbox.host.devices import Devices
from mlproctor_sandbox.host.process_tree import ProcessTree, Reading
from mlproctor_sandbox.interface import Command, Ending, Limits, Outcome, SandboxError, Workstation
from mlproctor_sandbox.process import agent_port
from mlproctor_sandbox.process.environment import job_environment
from mlproctor_sandbox.process.launch import Launch
from mlproctor_sandbox.process.local import LocalSandbox
from mlproctor_sandbox.process.mounts import hidden_under, largest_file, read_only_files, scratch_sizes
from mlproctor_sandbox.process.seccomp import compile_filter
from mlproctor_sandbox.process.start_script import REPORT_IN, released_script
from mlproctor_sandbox.process.supervision import Job, Termination, shared_excess
from mlproctor_sandbox.process.workstation.local import LocalWorkstation, Member
from mlproctor_sandbox.process.workstation.tmp_folder import TmpFolder
from mlproctor_sandbox.runtimes.cache import Runtime
from mlproctor_sandbox.runtimes.system import JOB_HOME, JOB_ID, LINKS

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--uid", str(JOB_ID), "--gid", str(JOB_ID), "--hostname", "sandbox"),
    *("--cap-drop", "ALL", "--new-session"),
    # This follows the thread that starts bubblewrap: the prewarming one, or one in run() until the job is dead.
    "--die-with-parent",
    # bubblewrap does not wait for an init of its own, which would lose the job's CPU time.
    "--as-pid-1",
)
_PATH = "/usr/local/bin:/usr/bin:/bin"
_NICER_BY = 10
# bubblewrap and the start script are in a job's group too.
_OWN_TASKS = 2


@dataclass(frozen=True)
class _Shared:
    """What a workstation's jobs have in common."""

    tmp: TmpFolder
    group: SharedGroup
    pace: Pace = field(default_factory=Pace)


@dataclass(frozen=True)
class _Plan:
    """All that a sandbox is set up from. Commands with equal plans can have each other's."""

    binds: list[str]
    folders: list[tuple[int, int]]
    """The device and inode of each mounted folder, since any of them may be removed and made again."""
    in_memory: dict[str, int]
    limits: Limits
    gpu_minor: int | None


@dataclass(frozen=True)
class _Shell:
    """A sandbox whose first process is waiting to read the start script."""

    plan: _Plan
    group: JobGroup
    launch: Launch
    info: int
    outside: bool
    """It has yet to be moved into its group."""

    def start(self, command: Command, script: bytes) -> int:
        """Returns the host's id of the first process, which gets the script when it is released."""
        self.launch.await_ready(agent_port.opening_script(command, _PATH) + REPORT_IN, script)
        return int(json.loads(os.pread(self.info, 4096, 0))["child-pid"])


class BubblewrapSandbox(LocalSandbox):
    name = "bubblewrap"

    def __init__(self, program: str, runtime: Runtime, cgroups: Cgroups, hide: Sequence[Path] = ()) -> None:
        super().__init__(runtime)
        self._program = program
        self._cgroups = cgroups
        self._hide = [path.resolve() for path in hide]
        self._options = _optional_features(program)
        self._devices = Devices(runtime.folder.parent)
        self._prewarmed = Prewarmed[_Shell]()
        self._filter = compile_filter(as_root=os.geteuid() == 0)
        # RLIMIT_NPROC never binds root, and before Linux 5.14 it counts the user's processes outside too.
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        self._rlimit_holds_processes = os.geteuid() != 0 and kernel >= (5, 14)

    @property
    def unenforced(self) -> tuple[str, ...]:
        held = {
            "cores": self._cgroups.has("cpu"),
            "memory": self._cgroups.has("memory"),
            "processes": self._cgroups.has("pids") or self._rlimit_holds_processes,
        }
        return tuple(limit for limit, is_held in held.items() if not is_held)

    def run(self, command: Command, stdout: Capture, stderr: Capture, stop: threading.Event) -> Outcome:
        alone = LocalWorkstation(None, self._supervising(partial(self._prepare, None)))
        return alone.run(command, stdout, stderr, stop)

    def workstation(self, scratch: Path) -> Workstation:
        shared = _Shared(TmpFolder(scratch.resolve()), SharedGroup(self._cgroups, own_tasks=_OWN_TASKS))
        return LocalWorkstation(
            shared.tmp,
            self._supervising(partial(self._prepare, shared)),
            prepare=partial(self._expect, shared),
            release=partial(self._prewarmed.cancel, shared.tmp.path),
        )

    def stand_down(self) -> None:
        self._prewarmed.dismiss(everything=True)

    def reap(self) -> None:
        # Jobs die with their caller, and the next start-up removes their empty groups.
        self._prewarmed.dismiss(everything=False)

    def _expect(self, shared: _Shared, command: Command) -> None:
        if _is_ordinary(command):
            build = partial(self._set_up, shared, command, self._runtime)
            self._prewarmed.order(shared.tmp.path, build, shared.pace.delay)

    def _prepare(self, shared: _Shared | None, member: Member, runtime: Runtime, held: ExitStack) -> Job:
        command = member.command
        script = _script(command)
        if shared is None:
            return self._job(member, self._set_up(None, command, runtime, held), script, held)
        shared.pace.note_start()
        # Nothing of the job's has run yet, so a sandbox that died or would not start can be replaced.
        with ExitStack() as trial, suppress(SandboxError, OSError):
            shell = self._prewarmed.take(shared.tmp.path, trial)
            orders_early = shell is not None and shared.pace.is_hurried
            # Its first process outlives a bubblewrap that is killed, whose status would pass for the job's.
            if not shell or shell.plan != self._plan(shared, command, runtime) or shell.launch.ends_within(0):
                trial.close()
                shell = self._set_up(shared, command, runtime, trial)
            job = self._job(member, shell, script, trial)
            used = held.enter_context(trial.pop_all())
            if _is_ordinary(command):
                held.callback(self._retire, shared, member, shell, used, orders_early)
            if orders_early:
                self._expect(shared, command)
            return job
        # Other jobs may have all the group's processes or memory, which must not pass for our fault.
        shell = self._set_up(shared, command, runtime, held, outside=True)
        return self._job(member, shell, script, held)

    def _retire(
        self, shared: _Shared, member: Member, shell: _Shell, used: ExitStack, ordered_early: bool
    ) -> None:
        """Once its processes are dead, only empty groups and descriptors are left, and nobody need wait for those."""
        was_brief = shared.pace.note_end()
        # It would keep the workstation's group alive, and what the job left in memory would count against the next.
        if ordered_early and not was_brief:
            self._prewarmed.take(shared.tmp.path, used)
        if shell.launch.is_reaped and not member.stop.is_set():
            self._prewarmed.retire(shared.tmp.path, used.pop_all(), shared.pace.delay)

    def _job(self, member: Member, shell: _Shell, script: bytes, held: ExitStack) -> Job:
        limits, launch = member.command.limits, shell.launch
        first_pid = shell.start(member.command, script)

        _lower(first_pid, resource.RLIMIT_FSIZE, largest_file(limits))
        # Where cores are piped to a handler on the host, 0 is ignored and only 1 turns them off.
        _lower(first_pid, resource.RLIMIT_CORE, 1)
        if self._rlimit_holds_processes and not self._cgroups.has("pids"):
            _lower(first_pid, resource.RLIMIT_NPROC, limits.processes + 1)

        # A job that starved or killed its worker would end `lost`, as if by our fault.
        # Unless the service is root, a GPU job can undo this, since CUDA has to write to its own part of /proc.
        Path(f"/proc/{first_pid}/oom_score_adj").write_bytes(b"1000")
        if not self._cgroups.has("cpu"):
            niceness = os.getpriority(os.PRIO_PROCESS, first_pid) + _NICER_BY
            os.setpriority(os.PRIO_PROCESS, first_pid, niceness)

        # Unlike its id, this handle can never come to mean another process.
        first = os.open(f"/proc/{first_pid}", os.O_RDONLY | os.O_DIRECTORY)
        held.callback(os.close, first)
        if shell.outside:
            for pid in (launch.pid, first_pid):
                shell.group.take_in(pid)
        root = Path(f"/proc/self/fd/{first}/root")
        needs_watching = self.unenforced or not self._cgroups.has("pids") or "--size" not in self._options
        tree = ProcessTree(root / "proc")
        return Job(
            member,
            launch,
            tree,
            end=partial(_end, launch, first_pid, first),
            group=shell.group,
            check=partial(self._check, member, shell.plan, root) if needs_watching else None,
            gpu_handles=tree.gpu_handles,
        )

    def _plan(self, shared: _Shared | None, command: Command, runtime: Runtime) -> _Plan:
        binds = [
            ("--ro-bind", runtime.folder / "usr", "/usr"),
            ("--ro-bind", runtime.folder / "etc", "/etc"),
            *(("--ro-bind", folder.resolve(), place) for place, folder in command.inputs.items()),
            ("--bind", command.work.resolve(), "/work"),
            *([("--bind", shared.tmp.path, "/tmp")] if shared else []),
            *(("--ro-bind", file, place) for place, file in read_only_files(command).items()),
        ]
        options = []
        for kind, source, target in binds:
            options += [kind, str(source), target]
            for hidden in hidden_under(source, self._hide):
                options += _mask(hidden, f"{target}/{hidden.relative_to(source)}")
        folders = [(found.st_dev, found.st_ino) for found in map(os.stat, _folders(shared, command))]
        minor = command.gpu.minor if command.gpu else None
        in_memory = scratch_sizes(command, own_tmp=shared is None)
        return _Plan(options, folders, in_memory, replace(command.limits, seconds=0), minor)

    def _set_up(
        self,
        shared: _Shared | None,
        command: Command,
        runtime: Runtime,
        held: ExitStack,
        *,
        outside: bool = False,
    ) -> _Shell:
        # While a folder is open, no other can be given its inode.
        for folder in _folders(shared, command):
            held.callback(os.close, os.open(folder, os.O_PATH))
        if command.agent:
            held.enter_context(agent_port.received(command.agent))
        plan = self._plan(shared, command, runtime)
        group = held.enter_context(shared.group.job(plan.limits) if shared else self._cgroups.job())
        group.limit(plan.limits, tasks=plan.limits.processes + _OWN_TASKS)
        rules = _unnamed_file(self._filter, held)
        info = _unnamed_file(b"", held)
        options = [
            *_ISOLATION,
            *(self._options & {"--disable-userns"}),
            *("--seccomp", str(rules), "--info-fd", str(info)),
            *self._mounts(plan, runtime, held),
            *("--remount-ro", "/dev", "--remount-ro", "/"),
        ]
        arguments = _unnamed_file(os.fsencode("\0".join([*options, ""])), held)

        bwrap = [self._program, "--args", str(arguments), "/usr/bin/env", "-i", "/bin/sh", "-s"]
        steps = [f"echo 0 >{shlex.quote(str(entrance))}" for entrance in group.entrances if not outside]
        argv = ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh", *bwrap] if steps else bwrap
        launch = Launch(argv, held, cwd=Path("/"), pass_fds=(rules, info, arguments))
        held.callback(launch.dismiss)
        return _Shell(plan, group, launch, info, outside)

    def _mounts(self, plan: _Plan, runtime: Runtime, held: ExitStack) -> list[str]:
        options = [*self._devices.options(plan.gpu_minor, held)]
        if plan.gpu_minor is None:
            for link, target in LINKS.items():
                options += ["--symlink", target, link]
            # Much of /proc asks only that the writer be the host's root, not that it have capabilities.
            options += ["--proc", "/proc", "--remount-ro", "/proc"]
        else:
            options += gpu_mounts.options(runtime.folder)
        for target, size in plan.in_memory.items():
            options += ["--size", str(size)] if "--size" in self._options else []
            options += ["--tmpfs", target]
        options += plan.binds
        # In a lasting /tmp, bubblewrap would follow whatever a job had put in its place.
        return [*options, "--dir", JOB_HOME] if "/tmp" in plan.in_memory else options

    def _check(self, member: Member, plan: _Plan, root: Path, reading: Reading) -> Termination | None:
        scratch = {}
        for target, size in plan.in_memory.items():
            with suppress(OSError):
                usage = os.statvfs(f"{root}{target}")
                scratch[target] = (usage.f_blocks - usage.f_bfree) * usage.f_frsize
            if scratch.get(target, 0) > size:
                return Termination(Ending.DISK_QUOTA, f"{target} grew past its limit of {size} bytes")
        # Shared memory that is mapped is in both figures, so they cannot be added.
        member.reading = replace(reading, memory_bytes=max(reading.memory_bytes, sum(scratch.values())))
        return shared_excess(
            member, memory=not self._cgroups.has("memory"), processes=not self._cgroups.has("pids")
        )


def _is_ordinary(command: Command) -> bool:
    """Whether its sandbox may outlast it, or wait for it.

    A read-only file could be replaced meanwhile, a runtime rebuilt, and a GPU given to another.
    """
    return not (command.read_only or command.named_runtime or command.gpu or command.agent)


def _folders(shared: _Shared | None, command: Command) -> list[Path]:
    return [command.work, *command.inputs.values(), *([shared.tmp.path] if shared else [])]


def _script(command: Command) -> bytes:
    environment = job_environment(command, path=_PATH, home=JOB_HOME, tmp="/tmp", work="/work", data="/data")
    # conda's Python would look for time zones in the folder where it was installed.
    environment.setdefault("PYTHONTZPATH", "/usr/share/zoneinfo")
    environment |= gpu_mounts.VARIABLES if command.gpu else {}
    return released_script(command, environment)


def _optional_features(program: str) -> set[str]:
    """Which of the options newer than bubblewrap 0.6 can be used here."""
    if os.stat(program).st_mode & stat.S_ISUID:
        return set()
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, env={}).stdout
    features = {"--size", "--disable-userns"} & set(usage.split())
    # It works by writing to /proc/sys. Without it the system call filter refuses nested namespaces.
    if os.statvfs("/proc/sys").f_flag & os.ST_RDONLY:
        features.discard("--disable-userns")
    return features


def _mask(hidden: Path, target: str) -> list[str]:
    return (
        ["--tmpfs", target, "--remount-ro", target] if hidden.is_dir() else ["--ro-bind", os.devnull, target]
    )


def _unnamed_file(content: bytes, held: ExitStack) -> int:
    # A file on a disk costs journal entries, but some builds of Python cannot make one in memory.
    in_memory = hasattr(os, "memfd_create")
    file = held.enter_context(open(os.memfd_create("job"), "r+b") if in_memory else tempfile.TemporaryFile())  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file.fileno()


def _lower(pid: int, kind: int, value: int) -> None:
    _, ceiling = resource.prlimit(pid, kind)
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.prlimit(pid, kind, (value, value))


def _end(launch: Launch, first_pid: int, first: int) -> int:
    """The first process takes the whole PID namespace with it, and is a zombie only once that is empty."""
    if _is_alive(first):
        with suppress(ProcessLookupError):
            os.kill(first_pid, signal.SIGKILL)
    code = launch.reap()
    # bubblewrap has waited for it, unless bubblewrap was itself killed for memory.
    while _is_alive(first):
        time.sleep(0.001)
    return code


def _is_alive(process: int) -> bool:
    try:
        status = Path(f"/proc/self/fd/{process}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return status.rpartition(b")")[2].split()[0] not in (b"Z", b"X")
