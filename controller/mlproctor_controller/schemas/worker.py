"""What workers and the controller say to each other. Workers import this, and never the tables."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, model_validator

from mlproctor._admin.agents import AgentSpec
from mlproctor._admin.fields import Name, Sha256, Size
from mlproctor._admin.hosting import ModelApi, ModelLimits
from mlproctor._admin.pools import CAUSE_LENGTH, FailedGpu, Gpu
from mlproctor.operations import MAX_WAIT_SECONDS, Area, Budget, EntryType, Hardware, JobState
from mlproctor.results import Runtime

Pool = Literal["easy", "medium", "hard"]
"""The names of scoring's tiers, which workers may not import."""

READ_ONLY = 0o1000
"""In the mode of a starter file that its run cannot change. It is never set on a file on disk."""
# Workers report at least every ten seconds.
SILENCE_SECONDS = 30
KUBERNETES = "kubernetes"
"""The sandbox of a dispatcher. Its jobs run in pods, which outlive it."""

_Cause = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=CAUSE_LENGTH)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class FileEntry(Message):
    """One path's value in a manifest."""

    type: EntryType
    sha256: Sha256 | None = None
    size: Size = 0
    mode: Annotated[int, Field(ge=0, le=READ_ONLY | 0o777)] = 0o755
    target: Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type is EntryType.FILE) != (self.sha256 is not None):
            raise ValueError("a file has a hash, and nothing else does")
        if (self.type is EntryType.SYMLINK) != (self.target is not None):
            raise ValueError("a symlink has a target, and nothing else does")
        if self.read_only and self.type is not EntryType.FILE:
            raise ValueError("only a file can be read-only")
        return self

    @property
    def read_only(self) -> bool:
        return bool(self.mode & READ_ONLY)

    @property
    def permissions(self) -> int:
        return self.mode & 0o777


DIRECTORY = FileEntry(type=EntryType.DIRECTORY)


class Changes(Message):
    """The difference between two manifests."""

    put: dict[str, FileEntry] = Field(default_factory=dict, fail_fast=True)
    deleted: list[str] = Field(default_factory=list, fail_fast=True)


class NodeReport(Message):
    """A worker's description of itself, sent when it starts and every few seconds."""

    name: Name
    boot: Name
    """New with each start, which tells the controller that the jobs of the last one are gone."""
    pools: list[Name]
    hardware: Hardware
    slots: Annotated[int, Field(ge=1, le=100_000)]
    gpus: list[Gpu]
    """Those that have passed their test."""
    failed_gpus: list[FailedGpu] = Field(default_factory=list)
    sandbox: Name
    runtime: Runtime
    runtimes: list[Runtime] = Field(default_factory=list)
    """The named ones, beside its usual `runtime`."""
    gpu_runtime: Runtime | None = None
    """What stands in for the usual one in a GPU job, if that differs."""
    packages: dict[Name, dict[str, str]] = Field(default_factory=dict)
    """The versions in each runtime, by its name. The usual one is python-cpu here."""
    gpu_packages: dict[str, str] = Field(default_factory=dict)
    """Those in `gpu_runtime`."""
    images: list[str] = Field(default_factory=list)
    """Those that its operator lists for agents, and that have passed their test."""
    hosts_agents: bool = False
    unenforced: list[Name]
    checkouts: list[Name] = Field(default_factory=list)
    leaving: bool = False
    """It is stopping, and takes jobs only for the runs that are running on it."""
    stopped: bool = False
    trouble: _Cause | None = None
    """Why it is taking no jobs for now."""
    disk_room: Size | None = None
    """The bytes that its disk has free above the reserve."""

    @property
    def takes_jobs(self) -> bool:
        return not self.stopped and not self.trouble

    @property
    def takes_runs(self) -> bool:
        return self.takes_jobs and not self.leaving

    def lack_for(self, agent: AgentSpec) -> str | None:
        """What it would need in order to start the agent."""
        if not self.hosts_agents:
            return "a worker that can host agents, unlike one under gVisor or of an older version"
        if agent.image and agent.image not in self.images:
            return (
                f"a Docker worker that offers the image {agent.image!r}; have an operator list it, spelt the same, "
                "in PROCTOR_AGENT_IMAGES, and read the worker's log if it is listed already"
            )
        if agent.layout and self.sandbox == "none":
            return "a worker with bubblewrap or Docker, since the sandbox `none` cannot give its layout"
        return None

    def runtime_called(self, name: str | None) -> Runtime | None:
        if name is None:
            return self.runtime
        return next((each for each in self.runtimes if each.name == name), None)


class Leased(Message):
    lease: Name
    """Chosen by the worker, so that a claim whose answer was lost can be repeated. It serves one job."""


class RunningJob(Leased):
    job: str
    run: str
    pod: str | None


class NodeOrders(Message):
    gone_runs: list[str]
    """Those of its checkouts whose runs have finished, or have moved to another worker."""
    jobs: list[RunningJob] = Field(default_factory=list)
    """For a dispatcher, which may not be the one that claimed them."""
    stand_by: bool = False
    """Another dispatcher of this name is serving."""


class Preparation(Message):
    """How long a dispatcher took over what it does for a GPU job before it asks for a pod."""

    data_seconds: Annotated[float, Field(ge=0, le=1e9)] = 0
    """Filling the cache with `/data` and `/models`."""
    work_seconds: Annotated[float, Field(ge=0, le=1e9)] = 0
    """Waiting for the run's other pod to save `/work`."""


class Take(Leased):
    pod: Name
    cpu_model: Name | None = None
    preparation: Preparation = Preparation()


class Taken(Message):
    gpu_seconds_left: float
    """It replaces the assignment's, since another job may have spent some while this one waited for its pod."""


class Claim(Leased):
    node: Name
    boot: Name
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0


class HostedAgent(Message):
    """One version of an agent, with its model and limits. It is fixed when the agent is launched."""

    spec: AgentSpec
    sha256: str
    manifest_sha256: str
    model: str | None = None
    model_id: str | None = None
    """Of the model as it had been added then."""
    model_apis: list[ModelApi] = Field(default_factory=list)
    """What the model's endpoint takes."""
    limits: ModelLimits = ModelLimits()


class AgentAssignment(HostedAgent):
    token: str = Field(repr=False)
    """The run's own. It works while this job runs, and must stay outside the sandbox."""
    restarts: int = 0
    """How many times the agent has been started on this run before."""


class Assignment(Message):
    job: str
    run: str
    workstation: int = 0
    """It changes when the run moves, so a worker knows that what it kept from before is out of date."""
    argv: list[str]
    shell_state: str | None = None
    seed: int
    seconds: float
    seconds_to_deadline: float
    lease_seconds: float
    autosave_seconds: float = 86_400
    background: bool = False
    agent: AgentAssignment | None = None
    """Set for the background job that is a hosted run's agent."""
    beside: list[str] = Field(default_factory=list)
    """The run's other jobs that are running."""
    gpu_uuid: str | None = None
    gpu_seconds_left: float = 0
    runtime: str | None = None
    budget: Budget
    hardware: Hardware
    data_sha256: str
    weights_sha256: str | None = None
    input_bytes: int = 0
    """Of `/data` and `/models`, for a job that may need a pod."""
    workspace_version: int
    artifact_path: str
    storable_bytes: int = 2**62
    storable_files: int = 2**62
    listed_files: int = 2**62
    patience_seconds: float = 0
    """How long past its lease the job may go on while no answer comes."""


class Grant(Message):
    """The answer to a claim."""

    assignment: Assignment
    waited_seconds: float
    """The assignment's times count from at least this long after the claim was sent."""


class ManifestRequest(Leased):
    area: Area
    since: Size = 0
    version: Size | None = None
    """Of `/work`, if not the one that the job started from."""


class FetchRequest(Leased):
    area: Area
    paths: list[str]
    version: Size | None = None


class Artifact(Message):
    sha256: Sha256
    size: Size


class Output(Message):
    stdout: str
    stderr: str
    shell_state: Annotated[str, Field(pattern=r"^[^\x00]*$")] | None = None


class Heartbeat(Leased):
    output: Output | None = None
    artifact: Artifact | None = None
    busy: bool = False
    """For an agent's job: its processes have been computing since the last heartbeat, and not only waiting."""


def orders_wait(lease_seconds: float) -> float:
    """The longest that a call for orders waits, and so the time between a silent job's calls."""
    return min(lease_seconds / 2, MAX_WAIT_SECONDS)


class OrdersRequest(Leased):
    run: Name
    """The job's, so that the gateway can listen for its changes before it looks."""
    wait: NonNegativeFloat = 0
    after_sync: Size = 0
    """The number of the last one that the worker has taken."""


class SyncKind(StrEnum):
    """What a call needs of a live `/work`. Each kind first brings the agent's writes there."""

    BEFORE_WRITE = "before_write"
    WRITE = "write"
    LIST = "list"
    READ = "read"
    FREEZE = "freeze"
    """As for a read, unless the file is still being written."""
    SAVE = "save"
    """All of it, for a job in another pod."""


class SyncRequest(Message):
    kind: SyncKind
    path: str = ""
    after: str = ""


class Orders(Message):
    stop: bool
    lease_seconds: float
    """What was left of the lease when the call renewed it."""
    syncs: dict[int, SyncRequest] = Field(default_factory=dict)
    has_other_pod: bool = False
    """Jobs of the run are running in another pod than this one's."""


class JobCode(StrEnum):
    """Why a job ended other than by its own exit."""

    PROGRAM_NOT_FOUND = "program_not_found"
    TIME_LIMIT = "time_limit"
    MEMORY_LIMIT = "memory_limit"
    DISK_LIMIT = "disk_limit"
    GPU_UNAVAILABLE = "gpu_unavailable"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"
    NO_WORKER = "no_worker"
    WORKER_LOST = "worker_lost"
    NODE_FAULT = "node_fault"
    NODE_DISK_FULL = "node_disk_full"
    RUNTIME_MISSING = "runtime_missing"
    CUT_OFF = "cut_off"

    @property
    def state(self) -> JobState:
        return _STATES.get(self, JobState.FAILED)


_STATES = {
    JobCode.TIME_LIMIT: JobState.TIMED_OUT,
    JobCode.DEADLINE: JobState.TIMED_OUT,
    JobCode.MEMORY_LIMIT: JobState.OUT_OF_MEMORY,
    JobCode.CANCELLED: JobState.CANCELLED,
    JobCode.NO_WORKER: JobState.CANCELLED,
    JobCode.WORKER_LOST: JobState.LOST,
    JobCode.NODE_FAULT: JobState.LOST,
    JobCode.NODE_DISK_FULL: JobState.LOST,
    JobCode.RUNTIME_MISSING: JobState.LOST,
}


class DiskRoom(Message):
    """What a worker knows of a disk that ran short under a job."""

    bytes: Size
    """What the job had taken of it."""
    least_bytes: Size
    """With less than this in all, a team has met a full disk, and has not filled it."""
    files: Size = 0
    least_files: Size | None = None
    """The same for inodes, if those were short."""
    stayed_full: bool = False
    """It was still full when every job that could have filled it had been stopped."""
    store_was_full: bool = False
    lacked_data: bool = False
    """It was `/data` that did not fit."""


class Commit(Leased):
    code: JobCode | None = None
    cause: _Cause | None = None
    """What happened to its pod. The agent is shown this."""
    data_seconds: NonNegativeFloat = 0
    """How long it waited for `/data` and `/models`, and for an agent's files and packages."""
    exit_code: Annotated[int, Field(ge=0, le=255)] | None = None
    output: Output | None = None
    changes: Changes = Changes()
    collected: bool = True
    """With `changes`, the manifest has all that is on disk. Not so if the job failed to run, or left others running."""
    skipped: list[str] = Field(default_factory=list, fail_fast=True)
    wall_seconds: NonNegativeFloat = 0
    shared_gpu_seconds: NonNegativeFloat = 0
    gpu_test_seconds: NonNegativeFloat = 0
    """How long it waited for its GPU to be tested, before its command and after."""
    writes_version: Size | None = None
    """For a background job, the version up to which the agent's writes reached it. Later ones win over its changes."""
    cpu_seconds: NonNegativeFloat = 0
    peak_memory_bytes: Size = 0
    concurrent_jobs: Annotated[int, Field(ge=1, le=100_000)] = 1
    runtime: Runtime | None = None
    """If it was another than the worker's usual one, as for a GPU job or an agent's own image."""
    disk_room: DiskRoom | None = None
    """If a disk ran short before the job reached its quota."""
