"""What every sandbox takes and gives back."""

import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from mlproctor._errors import Error
from mlproctor_sandbox.capture import Capture

DEFAULT_RUNTIME = "python-cpu"
RUNTIME_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
AGENT_ADDRESS = ("127.0.0.1", 8400)
AGENT_FOLDER = "/proctor"
IMAGE_HOME = "home.tar"
"""In the agent's folder: what its image has in /home, when a folder of its own hides that."""


class SandboxError(Error, RuntimeError):
    """The sandbox itself failed, so the command is not to blame."""


class SandboxUnavailable(SandboxError):
    """This machine cannot isolate a command. The message says what to install or change."""


class RuntimeMissing(SandboxError):
    """The sandbox does not have the runtime or image that was asked for."""


class PodFailed(SandboxError):
    """A pod could not be made, or has been lost. The message says why."""


@dataclass(frozen=True)
class Limits:
    seconds: float
    cores: int
    memory_bytes: int
    processes: int
    disk_bytes: int
    """Apparent bytes in the work folder."""
    files: int
    shm_bytes: int


@dataclass(frozen=True)
class Gpu:
    uuid: str
    model: str
    memory_mib: int
    minor: int
    """The N of its /dev/nvidiaN, or -1 where the driver makes no such node."""


@dataclass(frozen=True)
class Content:
    """How much a work folder holds, as `Limits` counts it."""

    disk_bytes: int
    files: int


class DiskUsage(Protocol):
    """A caller's own account of the work folder, which spares the sandbox going through it twice more."""

    @property
    def staged_at_ns(self) -> int:
        """By the file system's clock. What has changed since counts as written, by this command or one beside it."""

    def before(self) -> Content: ...

    def after(self) -> Content | None:
        """Asked once every process of the command is dead. None leaves the counting to the sandbox."""


@dataclass(frozen=True)
class AgentSetup:
    """What a hosted agent has beyond a job. The commands beside it have none of this.

    Without isolation the places and the address differ, and are replaced in its arguments and variables.
    """

    folder: Path
    """It is read-only at AGENT_FOLDER. The sandbox may add files to it."""
    serve: Callable[[socket.socket], AbstractContextManager[object]]
    """Is given the socket that listens at AGENT_ADDRESS, before the program starts, and answers it until the end."""
    folders: Mapping[str, Path] = field(default_factory=dict)
    """More that are read-only, by their places. One that lies in another comes after it."""
    path_before: Sequence[str] = ()
    path_after: Sequence[str] = ()
    """Around the runtime's own PATH."""
    image: str | None = None
    """In place of the runtime. The outcome's `runtime` then has its digest."""
    own_home: bool = False
    """/home is a small folder in memory, which it can write."""
    warning_seconds: float = 0
    """The program gets SIGTERM this long before its time limit."""
    on_cpu: Callable[[float], None] = lambda _: None
    """Is told its processes' CPU time so far, at least every second or so."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]
    """Added to the runtime's own few variables. Nothing is inherited from the caller."""
    work: Path
    data: Path
    limits: Limits
    gpu: Gpu | None = None
    """The one device that the command may use."""
    label: str = ""
    """Tells an operator whose container this is. The command cannot see it."""
    runtime: str | None = None
    """One of the sandbox's `runtimes()`. None, like DEFAULT_RUNTIME, is its usual one."""
    read_only: Sequence[str] = ()
    """Files in `work` to mount read-only, as far as the sandbox can. The caller checks them afterwards."""
    disk_usage: DiskUsage | None = None
    check_room: Callable[[Content], str | None] = lambda _: None
    """Asked while the command runs, with the blocks and files that it has written. A reason ends it as over quota."""
    reclaim: Callable[[], None] = lambda: None
    """Empties the caller's caches, before the command is ended for a /tmp that the disk has no room for."""
    models: Path | None = None
    """Pretrained weights, which it finds read-only at /models."""
    agent: AgentSetup | None = None

    @property
    def named_runtime(self) -> str | None:
        return None if self.runtime == DEFAULT_RUNTIME else self.runtime

    @property
    def inputs(self) -> dict[str, Path]:
        """The folders that it can only read, by their places in the sandbox."""
        agents = {AGENT_FOLDER: self.agent.folder, **self.agent.folders} if self.agent else {}
        return {"/data": self.data} | ({"/models": self.models} if self.models else {}) | agents


class Ending(StrEnum):
    EXITED = "exited"
    PROGRAM_NOT_FOUND = "program_not_found"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    DISK_QUOTA = "disk_quota"
    STOPPED = "stopped"


@dataclass(frozen=True)
class RuntimeIdentity:
    name: str
    sha256: str


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    exit_code: int | None
    """128 plus the signal for a command that a signal ended; None if the sandbox ended it."""
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    runtime: RuntimeIdentity | None = None
    """What the command ran in, if that is not the sandbox's `runtime`."""
    short_of_disk: bool = False
    """It ended over a limit on /tmp that the machine's disk had made less than the quota."""


class Workstation(Protocol):
    """One run's machine. Its commands share /work, /tmp and HOME, and those that overlap share their limits.

    All of its commands have the same `work`, and the same limits but for `seconds`.
    """

    @property
    def held(self) -> Content:
        """What /tmp holds."""

    def run(self, command: Command, stdout: Capture, stderr: Capture, stop: threading.Event) -> Outcome:
        """As `Sandbox.run`. Each command has its own processes, usage and ending."""

    def expect(self, command: Command) -> None:
        """A hint that a command like this one may follow, for which it may prepare. It runs nothing."""

    def empty(self) -> None:
        """Give up what /tmp holds, unless a command is running."""

    def close(self) -> None:
        """With no command running: free everything, and remove its `scratch` folder."""


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def runtime(self) -> RuntimeIdentity: ...

    @property
    def gpu_runtime(self) -> RuntimeIdentity:
        """What stands in for `runtime` when a command has a GPU."""

    @property
    def unenforced(self) -> tuple[str, ...]:
        """What cannot be held here, out of `isolation`, `cores`, `memory`, `processes` and `disk`."""

    def runtimes(self) -> Mapping[str, RuntimeIdentity]:
        """The named runtimes that it has at this moment. Quick enough to ask several times a second."""

    def images(self) -> Sequence[str]:
        """Those that an agent may name, and that have passed their test. As quick as `runtimes`."""

    @property
    def hosts_agents(self) -> bool:
        """Whether it can give an agent its port."""

    def packages(self, runtime: RuntimeIdentity) -> Mapping[str, str]:
        """The versions of Python and its packages in one of its runtimes. Empty if they are not known."""

    def run(self, command: Command, stdout: Capture, stderr: Capture, stop: threading.Event) -> Outcome:
        """Run a command until it ends, passes a limit, or `stop` is set. Safe to call from many threads.

        It has a /tmp of its own.
        On return every process that it started is dead, as they are if the caller's process is killed.
        Raises SandboxError if the command could not be run for a reason that is not its own.
        """

    def workstation(self, scratch: Path) -> Workstation:
        """This starts nothing. `scratch` is a folder on the work folder's disk, which it may make and own."""

    def stand_down(self) -> None:
        """Release whatever idle workstations have prepared."""

    def reap(self) -> None:
        """Remove what killed callers left, and what has long been idle. Raises SandboxError if it cannot."""
