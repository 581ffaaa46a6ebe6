"""A run's result, as its team, an operator or an auditor reads it."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from mlproctor.operations import EvaluationReply, Hardware, Purpose, Reply, RunState, StopReason


class RunStatus(StrEnum):
    OK = "ok"
    AGENT_FAILURE = "agent_failure"
    INVALID_SUBMISSION = "invalid_submission"
    BUDGET_EXCEEDED = "budget_exceeded"
    INFRA_FAILURE = "infra_failure"


class Blame(StrEnum):
    AGENT = "agent"
    SERVICE = "service"
    PLATFORM = "platform"
    OPERATOR = "operator"


class LossCause(StrEnum):
    OUTAGE = "outage"
    JOB_LOST = "job_lost"
    WAITED_FOR_WORKER = "waited_for_worker"
    WAITED_FOR_DATA = "waited_for_data"
    STORAGE_FULL = "storage_full"
    MODEL_OUTAGE = "model_outage"


class Rank(Reply):
    """Where the standing raw score falls on the task's frozen board."""

    raw_score: str
    reference_count: int
    beaten: int
    tied: int
    better: int
    percentile: float
    quadratic_score: float
    midrank_if_inserted: float


class BenchmarkFigures(Reply):
    """What the benchmark that the task comes from says of this run alone. Another benchmark's figures are null."""

    name: str
    task: str
    reason: str | None = None
    """Why there are no figures."""
    reference: float | None = None
    """MLAgentBench's reference, MLGym's baseline or AIRS-Bench's state of the art."""
    improvement_percent: float | None = None
    success: bool | None = None
    beats_baseline: bool | None = None
    normalised_score: float | None = None
    """By the march of nines."""
    normalised_score_identity: float | None = None
    medal: str | None = None
    above_median: bool | None = None


class EvaluationRecord(EvaluationReply):
    """An evaluation with the provenance that its agent never sees."""

    submission_id: str | None
    uploaded_sha256: str | None = None
    """Of what the platform was sent, where that is a repaired or zipped copy of the artifact."""
    snapshot_sha256: str | None
    platform: str
    platform_message: str | None
    settled_at: datetime | None


class Runtime(Reply):
    name: str
    sha256: str


class Conditions(Reply):
    """What the run's jobs ran on, each distinct value once."""

    sandboxes: list[str]
    runtimes: list[Runtime]
    hardware: list[Hardware]
    unenforced_limits: list[str]
    below_tier: bool
    most_concurrent_jobs: int


class Resources(Reply):
    jobs: int
    wall_seconds: float
    job_seconds: float
    cpu_seconds: float
    gpu_seconds: float
    peak_memory_bytes: int


class Superseded(Reply):
    """An earlier result of the run, from before a retry or a correction of its snapshot."""

    log_index: int
    status: RunStatus
    score: float | None
    snapshot_sha256: str | None


class Agent(Reply):
    mode: str = "external"
    """`hosted` if the service ran it and nothing else acted on the run. An `external` one's fields are its harness's
    word, or null, unless it began as hosted and was ended from outside."""
    id: str | None = None
    sha256: str | None = None
    """Of its command and its options; or, if it began as hosted, of its stored files and resolved packages."""
    files_sha256: str | None = None
    """Of the scripts that an external command names, and its kit."""
    image_sha256: str | None = None
    """Of a hosted agent's own image."""


class EnforcedLimits(Reply):
    """What the service's proxy holds the run's model calls to."""

    max_cost: float | None = None
    max_tokens: int | None = None
    max_steps: int | None = None


class ModelUsage(Reply):
    """What the service itself metered."""

    calls: int
    input_tokens: int
    """Cached ones too."""
    output_tokens: int
    cost: float | None
    """In US dollars. Null for a model with no known price."""
    models: list[str] = Field(default_factory=list)
    """As the endpoint named them in its answers."""
    endpoint: str | None = None
    """Its host."""
    transcript_sha256: str | None = None


class Result(Reply):
    """Everything from `status` on is null or empty until the run is finished."""

    run: str
    state: RunState
    task: str
    tier: str
    track: str
    metric: str
    direction: str
    team: str
    model: str | None
    effort: str | None
    seed: int
    attempt: int
    experiment: str | None
    experiment_attempt: int | None
    system_id: str | None
    profile_manifest_sha256: str | None
    task_sha256: str
    protocol_sha256: str
    snapshot_sha256: str | None
    """Null for a task with no reference board. Its runs have a `raw_score`, and never a `score` or a `rank`."""
    purpose: Purpose = Purpose.EXAMINATION
    suite: str | None = None
    promotion: str | None = None
    kit_sha256: str | None = None
    agent: Agent = Field(default_factory=Agent)
    model_usage: ModelUsage | None = None
    """So far, while the run is live."""
    model_limits: EnforcedLimits | None = None
    weights_sha256: str | None = None
    """Of the set of pretrained weights that its jobs had. Null if they had none."""
    begun_at: datetime
    deadline: datetime
    stop_reason: StopReason | None
    released: bool
    superseded: list[Superseded]
    status: RunStatus | None = None
    blame: Blame | None = None
    lost_seconds: float | None = None
    """How much of the run's clock the service wasted, counting overlaps once. Null for a result of 0.1.0."""
    lost_to: dict[LossCause, float] = Field(default_factory=dict)
    """The seconds by their cause. They may overlap."""
    cancelled_by: str | None = None
    cancelled_at: datetime | None = None
    score: float | None = None
    raw_score: str | None = None
    submission_id: str | None = None
    artifact_sha256: str | None = None
    rank: Rank | None = None
    benchmark: BenchmarkFigures | None = None
    ranked: bool = False
    flags: list[str] = Field(default_factory=list)
    evaluations: list[EvaluationRecord] = Field(default_factory=list)
    conditions: Conditions | None = None
    resources: Resources | None = None
    workspace_sha256: str | None = None
    trajectory_sha256: str | None = None
    log_index: int | None = None
    finished_at: datetime | None = None
