"""The log's entries. Each is a JSON object with no floats, and its leaf is its canonical JSON.

Numbers that are not whole are strings: a float's `repr`, or a platform's own digits. A later release may add
fields and kinds, so hash an entry as it was read, and never one of these models' rendering of it. A field that
is added needs a default here, since the older entries lack it.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.spec import Direction, Tier, Track

NO_BOARD = "no_board"
FOREIGN_BOARD = "board_of_another_test_set"
EXTERNAL = "external"
HOSTED = "hosted"
ENDED_FROM_OUTSIDE = "ended_from_outside"
LOST_TIME = "lost_time"
BLOCKED_EVALUATION = "blocked_evaluation"


_Dollars = Annotated[str, Field(pattern=r"^[0-9]{1,20}(\.[0-9]{1,20})?(e-[0-9]{1,3})?$")]


class Kind(StrEnum):
    KEY_ADDED = "key_added"
    TASK_ADMITTED = "task_admitted"
    TASK_REFUSED = "task_refused"
    TASK_WITHDRAWN = "task_withdrawn"
    TASK_RETIRED = "task_retired"
    LABELS_OPENED = "labels_opened"
    SNAPSHOT_CORRECTED = "snapshot_corrected"
    PAPERS_ADDED = "papers_added"
    EXPERIMENT_DECLARED = "experiment_declared"
    EXPERIMENT_CLOSED = "experiment_closed"
    EXPERIMENT_AMENDED = "experiment_amended"
    EXPERIMENT_ABANDONED = "experiment_abandoned"
    SUITE_DECLARED = "suite_declared"
    KIT_STORED = "kit_stored"
    PROMOTION_DECLARED = "promotion_declared"
    PROMOTION_DECIDED = "promotion_decided"
    BEGIN = "begin"
    ARTIFACT_FROZEN = "artifact_frozen"
    VERDICT = "verdict"
    RESULT = "result"
    ATTEMPTS_REQUESTED = "attempts_requested"
    ATTEMPT_SCORED = "attempt_scored"
    INTERVENTION = "intervention"  # an operator's action, a cancellation, a review or reported human help


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")


class Entry(Part):
    at: str
    """RFC 3339 in UTC, by the database's clock."""


class TaskWithdrawn(Entry):
    kind: Literal[Kind.TASK_WITHDRAWN] = Kind.TASK_WITHDRAWN
    by: str
    task: str
    task_sha256s: list[str]
    reason: str


class SnapshotCorrected(Entry):
    kind: Literal[Kind.SNAPSHOT_CORRECTED] = Kind.SNAPSHOT_CORRECTED
    by: str
    task: str
    task_sha256s: list[str]
    old_snapshot_sha256: str
    snapshot_sha256: str
    reason: str


class DeclaredTask(Part):
    id: str
    tier: Tier
    track: Track
    test_set_id: str
    task_sha256: str
    snapshot_sha256: str | None
    protocol_sha256: str


class DeclaredHosting(Part):
    """What the service runs on every task and seed. The limits are for one run."""

    agent_id: str
    agent_sha256: str
    model: str | None
    max_cost: _Dollars | None
    max_tokens: int | None
    max_steps: int | None


class Declared(Entry):
    kind: Literal[Kind.EXPERIMENT_DECLARED] = Kind.EXPERIMENT_DECLARED
    experiment: str
    team: str
    system_id: str
    profile_manifest_sha256: str
    protocol_sha256: str
    """The tasks' own if they share one, and otherwise the hash of each task's by its id."""
    track: Track
    tasks: list[DeclaredTask]
    seeds: list[int]
    earlier_experiments: int
    """How many this team had declared before, whatever became of them."""
    runtimes: dict[str, list[str]] | None = None
    """By task, the hashes of the runtimes that the workers offered for it. Null in a declaration of 0.1.0."""
    gpu_runtimes: dict[str, list[str]] | None = None
    """Those of them that only GPU jobs get, for the tasks that have any."""
    hosting: DeclaredHosting | None = None


class Agent(Part):
    mode: str = EXTERNAL
    """An external agent ran outside the service, so the other fields are its harness's word, or null."""
    id: str | None = None
    sha256: str | None = None
    """Of its command and its options; or, if it began as hosted, of its stored files and resolved packages."""
    files_sha256: str | None = None
    """Of the scripts that an external command names, and its kit."""
    image_sha256: Annotated[str | None, Field(exclude_if=lambda digest: digest is None)] = None
    """Only in the result of a hosted agent with an image of its own."""


class ModelLimits(Part):
    """What the proxy held one run to."""

    max_cost: _Dollars | None
    max_tokens: int | None
    max_steps: int | None


_Count = Annotated[int, Field(ge=0, lt=2**63)]


class ModelUsage(Part):
    """What the service itself metered."""

    calls: _Count
    input_tokens: _Count
    output_tokens: _Count
    cost: Annotated[str, Field(pattern=r"^[0-9]{1,12}(\.[0-9]{1,9})?$")] | None
    """In US dollars. Null for a model with no known price."""
    models: list[str]
    """As the endpoint named them in its answers."""
    endpoint: str | None
    transcript_sha256: str | None


class OfRun(Entry):
    """What a run's `begin` and its result both say."""

    run: str
    team: str
    task: str
    seed: int
    attempt: int
    """The team's count of runs on this task, this one included, in experiments or not."""
    model: str | None
    effort: str | None
    experiment: str | None
    experiment_attempt: int | None
    """1, and one more for each rerun of this task and seed after an `infra_failure`."""
    system_id: str | None
    profile_manifest_sha256: str | None
    task_sha256: str
    protocol_sha256: str
    snapshot_sha256: str | None
    """Null for a task with no reference board."""
    deadline: str
    purpose: str = "examination"
    """Or `reward` or `promotion`, for a learning run."""
    suite: str | None = None
    promotion: str | None = None
    kit_sha256: str | None = None
    agent: Agent = Agent()
    weights_sha256: str | None = None
    """Of the manifest of /models, the set of pretrained weights. Null if the run had none."""
    model_limits: ModelLimits | None = None
    """Null unless the run had a model behind the proxy."""


class Begun(OfRun):
    kind: Literal[Kind.BEGIN] = Kind.BEGIN


class Evaluated(Part):
    evaluation: str
    slot: int
    automatic: bool
    status: Literal["scored", "invalid", "blocked"]
    platform: str
    submission_id: str | None
    artifact_sha256: str
    uploaded_sha256: str | None = None
    """Of what the platform was sent, where that is a repaired copy of the artifact."""
    raw_score: str | None
    score: str | None
    """The task score that this raw score gives."""
    submitted_at: str
    settled_at: str
    over_limit: bool = False
    """It is invalid because the grader's disk, memory or time did not suffice, so another machine may score it."""


class Machine(Part):
    cpu_model: str
    cores: int
    memory_bytes: int
    gpu: str | None


class NamedRuntime(Part):
    name: str
    sha256: str


def are_unlike(ours: Sequence[NamedRuntime], theirs: Sequence[NamedRuntime]) -> bool:
    """One side may have run no job, or none in Docker's image for GPUs. That makes no difference of conditions."""
    if not (ours and theirs):
        return False
    shared = {each.name for each in ours} & {each.name for each in theirs}
    x, y = ({each.sha256 for each in side if each.name in shared or not shared} for side in (ours, theirs))
    return x != y


class Spent(Part):
    jobs: int
    wall_seconds: str
    job_seconds: str
    cpu_seconds: str
    gpu_seconds: str
    peak_memory_bytes: int


class Resulted(OfRun):
    kind: Literal[Kind.RESULT] = Kind.RESULT
    status: RunStatus
    blame: str | None
    stop_reason: str
    submission_id: str | None
    artifact_sha256: str | None
    raw_score: str | None
    score: str | None
    """`0.0` for the agent's failures, and null for `infra_failure` and on a task with no board."""
    tier: Tier
    track: Track
    metric: str
    direction: Direction
    evaluations: list[Evaluated]
    workspace_sha256: str
    trajectory_sha256: str
    sandboxes: list[str]
    runtimes: list[NamedRuntime]
    hardware: list[Machine]
    unenforced_limits: list[str]
    most_concurrent_jobs: int
    resources: Spent
    other_runs: int
    """How many other runs of this task the team had begun when this one closed."""
    other_evaluations: int
    """How many evaluations those had asked for by then, and attempts scored afterwards: each is test feedback."""
    outside_runs: int
    outside_evaluations: int
    """The same two counts, without the runs of this run's own experiment."""
    flags: list[str]
    ranked: bool
    """That it was eligible when this was logged. Only its experiment's totals show that it counts."""
    begun_at: str
    finished_at: str
    supersedes: int | None
    """The index of the run's result before an operator's retry or a snapshot's correction."""
    lost_seconds: str | None = None
    """How much of the run's clock the service wasted. Null for a run that 0.1.0 finished, by its own rules."""
    cancelled_by: str | None = None
    cancelled_at: str | None = None
    model_usage: ModelUsage | None = None


class CountedRun(Part):
    run: str
    task: str
    seed: int
    experiment_attempt: int
    begin: int
    result: int
    """The indexes of its two entries."""


class TotalUsage(Part):
    runs: int
    calls: int
    input_tokens: int
    output_tokens: int
    cost: str | None


class Totals(Part):
    status: str
    overall: str | None
    tier_means: dict[str, str]
    expected_runs: int
    missing_runs: int
    withdrawn: list[str]
    """The declared tasks that no longer count."""
    snapshots: dict[str, str | None]
    """The snapshot that each declared task is ranked against, by its id. One with none is not in `overall`."""
    manifest_sha256: str
    tasks_sha256: str
    results_sha256: str
    model_usage: TotalUsage | None = None
    """Over all the runs that were metered, replaced ones too."""


class Totalled(Entry):
    """An experiment's closing, or an amendment of its totals afterwards."""

    kind: Literal[Kind.EXPERIMENT_CLOSED, Kind.EXPERIMENT_AMENDED]
    experiment: str
    by: str
    declaration: int
    previous: int | None
    """The index of the totals that an amendment follows."""
    causes: list[int]
    """The indexes of the withdrawals and corrections, since those totals or the declaration, that touch its tasks."""
    runs: list[CountedRun]
    """Every run that was ever begun in the experiment, reruns and what they replaced alike."""
    other_experiments: int
    """How many others the team had declared by the closing, whatever became of them."""
    totals: Totals
